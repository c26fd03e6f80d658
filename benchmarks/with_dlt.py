"""The rival for the sync benchmark: dlt writes runs, jobs and steps to parquet, with eight workers.

It keeps about the columns that ciquery keeps. With --errors it also fetches the messages of the same jobs.
"""

import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

os.environ.update(RUNTIME__DLTHUB_TELEMETRY="false", EXTRACT__WORKERS="8", EXTRACT__MAX_PARALLEL_ITEMS="256")

import dlt
from dlt.sources.helpers.rest_client import RESTClient
from dlt.sources.helpers.rest_client.paginators import HeaderLinkPaginator

from tests.payloads import REPO

RUN_FIELDS = (
    "id name workflow_id event head_branch head_sha status conclusion run_attempt created_at updated_at html_url"
)
JOB_FIELDS = "id run_id run_attempt name status conclusion created_at started_at completed_at html_url steps"
client = RESTClient(f"{os.environ['GITHUB_API_URL']}/repos/{REPO}/", paginator=HeaderLinkPaginator())


@dlt.resource
def runs():
    for week in range(5):  # A week at a time stays under GitHub's cap at this size.
        end = datetime.now(UTC) - timedelta(weeks=week)
        window = f"{end - timedelta(weeks=1):%Y-%m-%dT%H:%M:%SZ}..{end:%Y-%m-%dT%H:%M:%SZ}"
        for page in client.paginate(
            "actions/runs", params={"per_page": 100, "created": window}, data_selector="workflow_runs"
        ):
            yield from ({name: run[name] for name in RUN_FIELDS.split()} for run in page)


@dlt.transformer(data_from=runs)
@dlt.defer
def jobs(run):
    pages = client.paginate(
        f"actions/runs/{run['id']}/jobs", params={"per_page": 100, "filter": "all"}, data_selector="jobs"
    )
    rows = [{name: job[name] for name in JOB_FIELDS.split()} for page in pages for job in page]
    for job in filter(has_message, rows if "--errors" in sys.argv else ()):
        job["error"] = "\n".join(note["message"] for note in client.get(f"check-runs/{job['id']}/annotations").json())
    return rows


def has_message(job):
    ran = datetime.fromisoformat(job["completed_at"]) - datetime.fromisoformat(job["started_at"])
    return job["conclusion"] == "failure" or (job["conclusion"] == "cancelled" and ran.total_seconds() >= 50)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    target = dlt.destinations.filesystem((folder / "out").as_uri())
    pipeline = dlt.pipeline("ci", str(folder / "work"), destination=target, dataset_name="ci")
    pipeline.run([runs, jobs], loader_file_format="parquet")
    print(pipeline.last_trace.last_normalize_info.row_counts["jobs__steps"])
