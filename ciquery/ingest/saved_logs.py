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
"""How far a log's first and last line may lie from its job's start and end."""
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
        """Returns a sighting of the log's job, with the log. Raises unless exactly one cached job fits."""
        candidates = self._candidates(name, digest)
        if len(candidates) != 1:
            problem = (
                "a log that fits several cached jobs" if candidates else "a log of no cached job; import its job too"
            )
            raise CiqueryError(f"{problem}. A job's id in the file's name tells whose it is.")
        row = candidates[0]
        job = Job(**{key: row[key] for key in ("job_id", "job", "attempt", "outcome", "error")})
        return Run(row["provider"], row["server"], row["run_id"], jobs=[with_log(job, digest)])

    def _candidates(self, name: str, digest: Digest) -> list[Json]:
        """The jobs that fit a log: by an id in the file's name, or else by the job's name and the log's times."""
        times = (parse_ms(time) for time in (digest.first_time, digest.last_time))
        first, last = (None if time is None else from_ms(time) for time in times)
        ids = _ID.findall(name)
        jobs = self._query.rows(_JOBS, ids=ids, first=first and first + SLACK, last=last and last - SLACK)

        def ran_during_log(job: Json) -> bool:
            start, end = job["started_at"], job["finished_at"]
            return bool(first and last and start and end and start - SLACK <= first and last <= end + SLACK)

        def has_name_in_log(job: Json) -> bool:
            return digest.job in (job["job"], job["job"].rpartition(" / ")[2], *(job["steps"] or ()))

        def is_covered_by_log(job: Json) -> bool:
            return first - job["started_at"] <= SLACK and job["finished_at"] - last <= SLACK

        by_id = [job for job in jobs if job["job_id"] in ids]
        if len(by_id) == 1 and conventions_of(by_id[0]["provider"]).has_unique_job_ids:
            return by_id
        candidates = [job for job in by_id or jobs if not first or ran_during_log(job)]
        if not by_id:
            fits = has_name_in_log if digest.job else is_covered_by_log
            candidates = [job for job in candidates if fits(job)]
        if digest.errors and len(candidates) > 1:
            candidates = [job for job in candidates if job["outcome"] in ("failure", "cancelled")]
        if len(candidates) > 1 and first:
            candidates = [job for job in candidates if is_covered_by_log(job)] or candidates
        return candidates
