"""Finds the cached job that a saved log belongs to."""

import re
from datetime import timedelta
from pathlib import Path

from ciquery.core.config import Config
from ciquery.core.errors import CiqueryError
from ciquery.core.times import from_ms, parse_ms
from ciquery.logs import Digest
from ciquery.model.rows import Job, Json, Run
from ciquery.providers.conventions import conventions_of
from ciquery.providers.logs import with_log
from ciquery.query import Query

SLACK = timedelta(seconds=15)
_ID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{5,}")
_JOBS = """
    WITH found AS (
        SELECT provider, server, run_id, run_key, job_id, job, attempt, outcome, error, started_at, finished_at
        FROM stored_jobs WHERE outcome <> 'running' AND (list_contains($ids::TEXT[], job_id)
           OR (started_at <= $first::TIMESTAMPTZ AND finished_at >= $last::TIMESTAMPTZ)))
    SELECT *, (SELECT list(raw_step) FROM stored_steps step
               WHERE (step.run_key, step.job_id, step.attempt) = (found.run_key, found.job_id, found.attempt)) AS steps
    FROM found"""


class SavedLogs:
    def __init__(self, data: Path, config: Config) -> None:
        self._query = Query.live(data, config)

    def attach(self, name: str, digest: Digest) -> Run:
        """By a job's id in the file's name, or else by the job's name and the times that the log holds."""
        times = (parse_ms(time) for time in (digest.first_time, digest.last_time))
        first, last = (None if time is None else from_ms(time) for time in times)
        ids = _ID.findall(name)
        jobs = self._query.rows(_JOBS, ids=ids, first=first and first + SLACK, last=last and last - SLACK)

        def ran_then(job: Json) -> bool:
            start, end = job["started_at"], job["finished_at"]
            return bool(first and last and start and end and start - SLACK <= first and last <= end + SLACK)

        def is_namesake(job: Json) -> bool:
            return digest.job in (job["job"], job["job"].rpartition(" / ")[2], *(job["steps"] or ()))

        def spans_it(job: Json) -> bool:
            return first - job["started_at"] <= SLACK and job["finished_at"] - last <= SLACK

        named = [job for job in jobs if job["job_id"] in ids]
        found = named if len(named) == 1 and conventions_of(named[0]["provider"]).has_unique_job_ids else []
        found = found or [job for job in named or jobs if not first or ran_then(job)]
        found = found if named else [job for job in found if (is_namesake if digest.job else spans_it)(job)]
        if digest.errors and len(found) > 1:
            found = [job for job in found if job["outcome"] in ("failure", "cancelled")]
        if len(found) > 1 and first:
            found = [job for job in found if spans_it(job)] or found
        if len(found) != 1:
            problem = "a log that fits several cached jobs" if found else "a log of no cached job; import its job too"
            raise CiqueryError(f"{problem}. A job's id in the file's name tells whose it is.")
        job = Job(**{key: found[0][key] for key in ("job_id", "job", "attempt", "outcome", "error")})
        return Run(found[0]["provider"], found[0]["server"], found[0]["run_id"], jobs=[with_log(job, digest)])
