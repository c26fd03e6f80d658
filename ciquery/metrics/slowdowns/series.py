"""The series of durations in which a change is looked for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ciquery.core.times import DAY
from ciquery.metrics.common import choose
from ciquery.metrics.stats import daily
from ciquery.model.rows import Json
from ciquery.query import Query

LEVELS = ("step", "job", "pipeline")
"""The deepest first."""
MIN_DAYS = 2 * daily.MIN_DAYS
"""With runs."""
JOBS_PER_PASS = 200_000
_ARRAYS = ("times", "seconds", "run_keys", "starts", "shards")
# Pull requests can number thousands a day; a fair sample of 50 dates a change just as well.
RUNS = """
    SELECT run_key, project, pipeline, lane, created_at, epoch_ms(created_at) AS at, sha, url, repo, repo_url, branch,
           job_count, estimate, is_key_lane, has_details, outcome,
           if(outcome = 'success' AND NOT rerun, duration_s, NULL) AS run_s,
           weight * if(is_key_lane, 1, greatest(count(*) OVER day / 50, 1)) AS weight
    FROM sampled_runs WHERE created_at IS NOT NULL AND job_count > 0 AND did_work IS NOT false AND NOT is_chore
    WINDOW day AS (PARTITION BY pipeline_key, lane, epoch_ms(created_at) // 86_400_000)
    QUALIFY is_key_lane OR row_number() OVER (day ORDER BY run_key) <= 50"""
# Shards are summed, in the runs in which all of them passed in the end.
_SHARDS = """
    SELECT run_key, job_id, attempt FROM (
        FROM jobs SEMI JOIN (FROM sample WHERE has_details) USING (run_key) WHERE shard_group IS NOT NULL
        QUALIFY attempt = max(attempt) OVER (PARTITION BY run_key, job))
    QUALIFY bool_and(is_timed_success(outcome, duration_s)) OVER (PARTITION BY run_key, shard_group)"""
_TIMINGS = """
    WITH timed AS NOT MATERIALIZED (
        SELECT run_key, job_id, attempt, project, pipeline, lane, job_group AS job, shard_group, pool,
               duration_s, started_at, {columns}
        FROM {table} WHERE is_timed_success(outcome, duration_s) AND NOT is_gate
          AND hash(job_group) % $passes = $part {only})
    SELECT * EXCLUDE (job_id, attempt, shard_group), 1 AS shards FROM timed WHERE shard_group IS NULL
    UNION ALL BY NAME
    SELECT run_key, project, pipeline, lane, job, step, occurrence, max(pool) AS pool, sum(duration_s) AS duration_s,
           min(started_at) AS started_at, count(*) AS shards
    FROM timed SEMI JOIN ({shards}) USING (run_key, job_id, attempt) WHERE shard_group IS NOT NULL GROUP BY ALL"""
_TIMINGS_OF = {
    "step": _TIMINGS.format(
        table="named_steps", columns="stable_step AS step, occurrence", only="AND NOT is_group", shards=_SHARDS
    ),
    "job": _TIMINGS.format(table="jobs", columns="NULL AS step, 1 AS occurrence", only="", shards=_SHARDS),
    "pipeline": """
        SELECT run_key, project, pipeline, lane, NULL AS job, NULL AS step, 1 AS occurrence, '' AS pool,
               run_s AS duration_s, created_at AS started_at, 1 AS shards
        FROM sample JOIN (SELECT run_key, pipeline_key FROM runs) USING (run_key)
        WHERE run_s IS NOT NULL AND pipeline_key % $passes = $part""",
}
# Each lane, pool and release branch is a series of its own, so that a change in their mix is no shift.
_SERIES = """
    WITH sample AS MATERIALIZED ({runs})
    SELECT project, pipeline, job, step, lane, occurrence, branch,
           list(epoch_ms(created_at)) AS times, list(duration_s) AS seconds, list(run_key) AS run_keys,
           list(epoch_ms(coalesce(started_at, created_at))) AS starts, list(shards) AS shards
    FROM ({timings}) JOIN (SELECT run_key, created_at, if(is_key_lane, branch, NULL) AS branch FROM sample)
    USING (run_key)
    GROUP BY project, pipeline, job, step, lane, pool, occurrence, branch
    ORDER BY project, pipeline, job, step, lane, occurrence, branch"""
_POINTS = """
    WITH sample AS MATERIALIZED ({runs})
    SELECT project, pipeline, lane, job::TEXT AS job, step::TEXT AS step, created_at AS started_at, duration_s,
           'success' AS outcome, url, shards
    FROM ({timings}) JOIN (SELECT run_key, created_at, url FROM sample) USING (run_key) ORDER BY ALL"""


class Subject(NamedTuple):
    """What takes the time."""

    project: str
    pipeline: str
    job: str | None
    step: str | None

    @property
    def level(self) -> str:
        return "step" if self.step is not None else "job" if self.job is not None else "pipeline"


@dataclass(eq=False)
class Series:
    """One subject's successes in one lane, pool and branch, in the order of their runs. Times are milliseconds."""

    subject: Subject
    lane: str
    times: np.ndarray
    seconds: np.ndarray
    run_keys: np.ndarray
    starts: np.ndarray
    """When the work itself began. In a re-run, that is long after its run was created."""
    shards: np.ndarray
    pool_changes: tuple[int, ...] = ()
    """The times at which one pool took over from another for good. The series goes on across them."""

    @cached_property
    def daily(self) -> daily.Daily | None:
        """None if it is too thin to check."""
        return daily.summarise(self.times / DAY, self.seconds)


def sampled_runs(query: Query) -> dict[int, Json]:
    return {run["run_key"]: run for run in query.rows(RUNS)}


def _chained(in_pools: list[Series]) -> list[Series]:
    chains: list[Series] = []
    for series in sorted(in_pools, key=lambda one: (one.times[0], one.seconds.sum())):
        if earlier := next((one for one in chains if one.times[-1] < series.times[0]), None):
            earlier.pool_changes += (int(series.times[0]),)
            for name in _ARRAYS:
                setattr(earlier, name, np.concatenate([getattr(earlier, name), getattr(series, name)]))
        else:
            chains.append(series)
    return chains


def series_by_subject(query: Query, level: str, runs: dict[int, Json]) -> Iterator[list[Series]]:
    """A long history is read in several passes, to bound memory."""
    passes = math.ceil(sum(run["job_count"] for run in runs.values()) / JOBS_PER_PASS)
    for part in range(passes):
        table = query.table(_SERIES.format(runs=RUNS, timings=_TIMINGS_OF[level]), passes=passes, part=part)
        found: dict[Subject, dict[object, list[Series]]] = {}
        for index, names in enumerate(table.drop_columns(list(_ARRAYS)).to_pylist()):
            arrays = [table[name][index].values.to_numpy() for name in _ARRAYS]
            order, subject = (
                np.lexsort((arrays[1], arrays[2], arrays[0])),
                Subject._make(names[name] for name in Subject._fields),
            )
            series = Series(
                subject, names["lane"], **{name: own[order] for name, own in zip(_ARRAYS, arrays, strict=True)}
            )
            place = names["lane"], names["occurrence"], names["branch"]
            found.setdefault(subject, {}).setdefault(place, []).append(series)
        for own in found.values():
            yield [series for in_pools in own.values() for series in _chained(in_pools)]


def timings(query: Query, level: str) -> pd.DataFrame:
    choose("level", level, LEVELS)
    return query.frame(_POINTS.format(runs=RUNS, timings=_TIMINGS_OF[level]), passes=1, part=0)
