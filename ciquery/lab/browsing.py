"""What there is to choose from in a selection, and its runs, a page at a time."""

from dataclasses import dataclass, fields
from datetime import datetime

import pandas as pd

from ciquery.metrics.common import UNKNOWN_POOL
from ciquery.query import Query

ORDERS = {
    "newest": "",
    "failed first": "outcome = 'failure' DESC,",
    "slowest": "whole_s DESC,",
    "longest wait": "queue_s DESC,",
}
_NAMES = """
    SELECT DISTINCT runs.project, runs.lane, runs.branch, runs.pipeline,
           coalesce(jobs.pool, runs.pool, $unknown) AS pool, unnest([stable_job, job_group]) AS job
    FROM runs LEFT JOIN jobs USING (run_key)"""
# Where jobs or steps were chosen, a run is described by them, in its worst attempt.
_RUNS = """
    WITH chosen AS (
        SELECT run_key, max(duration_s) AS duration_s, max(queue_s) AS queue_s, min(rank) AS worst,
               arg_min(outcome, rank) AS outcome
        FROM (SELECT *, list_position(['failure', 'cancelled', 'running', 'success', 'skipped', 'unknown'], outcome)
                        AS rank FROM ({work}))
        WHERE $pool = '' OR coalesce(pool, $unknown) = $pool GROUP BY run_key, attempt
        QUALIFY row_number() OVER (PARTITION BY run_key ORDER BY worst, attempt DESC) = 1)
    SELECT *, count(*) OVER () AS total FROM (
        SELECT run_id, project, pipeline, title, created_at, greatest(chosen.queue_s, runs.queue_s) AS queue_s,
               if($of_jobs, chosen.outcome, runs.outcome) AS outcome,
               if($of_jobs, chosen.duration_s, runs.duration_s) AS duration_s,
               if($of_jobs, chosen.duration_s, coalesce(seconds(created_at, finished_at), runs.duration_s)) AS whole_s
        FROM runs LEFT JOIN chosen USING (run_key)
        WHERE ($pool = '' OR chosen.run_key IS NOT NULL OR runs.pool = $pool)
          AND (len($only::BIGINT[]) = 0 OR list_contains($only::BIGINT[], run_key)))
    ORDER BY {order} created_at DESC, run_id, project, pipeline LIMIT $size OFFSET $skipped"""
_STEPS = """
    SELECT run_key, attempt, steps.outcome, steps.duration_s, jobs.pool, queue_s
    FROM steps JOIN jobs USING (run_key, job_id, attempt)"""


@dataclass(frozen=True)
class ListedRun:
    """A run in the explorer's list. Where jobs or steps were chosen, the outcome and the durations are theirs."""

    run_id: str
    project: str
    pipeline: str
    title: str | None
    created_at: datetime | None
    outcome: str
    queue_s: float | None
    duration_s: float | None


def names_in_use(query: Query) -> pd.DataFrame:
    return query.frame(_NAMES, unknown=UNKNOWN_POOL)


def steps_in_use(query: Query) -> set[str]:
    return {row["step"] for row in query.rows("SELECT DISTINCT stable_step AS step FROM named_steps")}


def runs(query: Query, pool: str, order: str, size: int, page: int, only: list[int]) -> tuple[list[ListedRun], int]:
    """One page of runs, counted from 1, and the number of runs on all pages.

    If `only` is not empty, just the runs with those keys are listed.
    """
    sql = _RUNS.format(work=_STEPS if "step" in query.names else "FROM jobs", order=ORDERS[order])
    of_jobs = bool(query.names.keys() & {"job", "step"})
    rows = query.rows(
        sql, pool=pool, unknown=UNKNOWN_POOL, of_jobs=of_jobs, only=only, size=size, skipped=size * (page - 1)
    )
    listed = [ListedRun(**{field.name: row[field.name] for field in fields(ListedRun)}) for row in rows]
    return listed, rows[0]["total"] if rows else 0
