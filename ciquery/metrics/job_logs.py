"""What is stored of the log of the job that a link or an id names?"""

import re
from urllib.parse import parse_qs, urlsplit

from ciquery.core.errors import CiqueryError
from ciquery.metrics.causes import CULPRITS, FAILURE
from ciquery.model.rows import Json
from ciquery.query import Query

_JOBS = f"""
    WITH failed AS MATERIALIZED (
        FROM jobs_with_logs
        WHERE url = $asked OR CASE WHEN $bare THEN $asked IN (job_id, run_id)
                                   ELSE coalesce(job_id = $job, true) AND coalesce(run_id = $run, true)
                                        AND coalesce($job, $run) IS NOT NULL END)
    SELECT run_key, pipeline, job, outcome, failed.error AS message, log, log_checked, is_gate, {FAILURE}
    FROM failed LEFT JOIN ({CULPRITS.format(steps="steps", stable_step="step")})
    USING (run_key, job_id, attempt) ORDER BY attempt, job"""


def _ids(link: str) -> tuple[str | None, str | None]:
    """The ids of the run and of the job in a link to Azure or GitHub. Each is None if the link does not have it."""
    try:
        url = urlsplit(link)
    except ValueError:
        return None, None
    parameters = parse_qs(url.query)
    if build_ids := parameters.get("buildId"):
        job_ids = parameters.get("j") or parameters.get("jobId")
        return build_ids[0], job_ids[0] if job_ids else None
    run = re.search(r"/actions/runs/(\d+)", url.path)
    job = re.search(r"/jobs?/(\d+)|(?<!/actions)/runs/(\d+)", url.path)
    return run and run[1], job and (job[1] or job[2])


def failed_jobs(query: Query, asked: str) -> list[Json]:
    """The failed jobs that a link or an id names, with their logs. That of a run stands for all its failed jobs."""
    run, job = _ids(asked)
    jobs = query.rows(_JOBS, asked=asked, bare="://" not in asked, run=run and str(run), job=job and str(job))
    if not jobs:
        raise CiqueryError("no such file, and no such job or run in the cache.")
    if len({row["run_key"] for row in jobs}) > 1:
        raise CiqueryError("jobs of several runs have this id; give the job's link.")
    failed = [row for row in jobs if row["outcome"] == "failure" or row["log"]]
    failed = [row for row in failed if not row["is_gate"]] or failed
    if not failed:
        raise CiqueryError("no job failed there.")
    if not any(row["log"] is not None or row["message"] for row in failed):
        gone = all(row["log_checked"] for row in failed)
        raise CiqueryError(
            "the provider no longer has the log." if gone else "the log is not cached; run `ciquery sync`."
        )
    return failed
