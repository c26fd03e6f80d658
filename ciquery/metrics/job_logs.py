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
    """The run's and the job's."""
    try:
        url = urlsplit(link)
    except ValueError:
        return None, None
    if build := (asked := parse_qs(url.query)).get("buildId"):
        return build[0], next(iter(asked.get("j") or asked.get("jobId") or ()), None)
    run = re.search(r"/actions/runs/(\d+)", url.path)
    job = re.search(r"/jobs?/(\d+)|(?<!/actions)/runs/(\d+)", url.path)
    return run and run[1], job and (job[1] or job[2])


def failed_jobs(query: Query, asked: str) -> list[Json]:
    """A run's link or id stands for all its failed jobs."""
    run, job = _ids(asked)
    found = query.rows(_JOBS, asked=asked, bare="://" not in asked, run=run and str(run), job=job and str(job))
    if not found:
        raise CiqueryError("no such file, and no such job or run in the cache.")
    if len({row["run_key"] for row in found}) > 1:
        raise CiqueryError("jobs of several runs have this id; give the job's link.")
    failed = [row for row in found if row["outcome"] == "failure" or row["log"]]
    if not (failed := [row for row in failed if not row["is_gate"]] or failed):
        raise CiqueryError("no job failed there.")
    if not any(row["log"] is not None or row["message"] for row in failed):
        gone = all(row["log_checked"] for row in failed)
        raise CiqueryError(
            "the provider no longer has the log." if gone else "the log is not cached; run `ciquery sync`."
        )
    return failed
