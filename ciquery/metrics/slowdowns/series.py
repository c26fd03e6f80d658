"""The series of durations in which a change is looked for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ciquery.core.times import DAY, Span
from ciquery.metrics.common import choose
from ciquery.metrics.stats import daily
from ciquery.query import Query

LEVELS = ("step", "job", "pipeline")
"""The levels at which durations are looked at, the deepest first."""
MIN_DAYS = 2 * daily.MIN_DAYS
"""A series needs this many days with runs before a change can be found in it."""
JOBS_PER_PASS = 30_000
"""The steps of more jobs than this are read in several passes, to bound memory."""
_STEPS_PER_JOB = 10
_LISTS = ("seconds", "run_keys", "starts", "shards")
# Pull requests can number thousands a day. A random sample of 50 a day dates a change just as well.
_SAMPLE = """
    SELECT run_key, project, pipeline, lane, created_at, epoch_ms(created_at) AS at, sha, url, repo, repo_url, branch,
           job_count, estimate, is_key_lane, event, has_details, outcome,
           if(outcome = 'success' AND NOT rerun, duration_s, NULL) AS run_s,
           weight * if(is_key_lane, 1, greatest(count(*) OVER day / 50, 1)) AS weight
    FROM sampled_runs WHERE created_at IS NOT NULL AND job_count > 0 AND did_work IS NOT false AND NOT is_chore
    WINDOW day AS (PARTITION BY pipeline_key, lane, epoch_ms(created_at) // 86_400_000)
    QUALIFY is_key_lane OR row_number() OVER (day ORDER BY run_key) <= 50 ORDER BY run_key"""
_BLIND_WEEKS = """
    SELECT project, pipeline, lane, list(DISTINCT epoch_ms(week)) AS starts FROM sampled_runs
    WHERE weight IS NULL AND week IS NOT NULL GROUP BY ALL"""
# Shards are summed, in the runs in which all of them passed in the end.
_SHARDS = """
    SELECT run_key, job_id, attempt FROM (
        FROM jobs SEMI JOIN (FROM sample WHERE has_details) USING (run_key) WHERE shard_group IS NOT NULL
        QUALIFY attempt = max(attempt) OVER (PARTITION BY run_key, job))
    QUALIFY bool_and(is_timed_success(outcome, duration_s)) OVER (PARTITION BY run_key, shard_group)"""
_TIMINGS = """
    WITH timed AS NOT MATERIALIZED (
        SELECT run_key, job_id, attempt, project, pipeline, lane, job_group AS job, shard_group, pool,
               branch, run_created_at AS created_at, duration_s, started_at, {columns}
        FROM {table} WHERE is_timed_success(outcome, duration_s) AND NOT is_gate
          AND hash(job_group) % $passes = $part {only})
    SELECT * EXCLUDE (job_id, attempt, shard_group), 1 AS shards FROM timed WHERE shard_group IS NULL
    UNION ALL BY NAME
    SELECT run_key, project, pipeline, lane, branch, created_at, job, step, occurrence, max(pool) AS pool,
           sum(duration_s) AS duration_s, min(started_at) AS started_at, count(*) AS shards
    FROM timed SEMI JOIN ({shards}) USING (run_key, job_id, attempt) WHERE shard_group IS NOT NULL GROUP BY ALL"""
_TIMINGS_OF = {
    "step": _TIMINGS.format(
        table="named_steps", columns="stable_step AS step, occurrence", only="AND NOT is_group", shards=_SHARDS
    ),
    "job": _TIMINGS.format(table="jobs", columns="NULL AS step, 1 AS occurrence", only="", shards=_SHARDS),
    "pipeline": """
        SELECT run_key, project, pipeline, lane, branch, created_at, NULL AS job, NULL AS step, 1 AS occurrence,
               '' AS pool, run_s AS duration_s, created_at AS started_at, 1 AS shards
        FROM sample JOIN (SELECT run_key, pipeline_key FROM runs) USING (run_key)
        WHERE run_s IS NOT NULL AND pipeline_key % $passes = $part""",
}
# Each lane, pool and pushed branch is a series of its own, so that a change in their mix is no shift.
# `IS true` keeps DuckDB from a join in which it would hold the steps in memory, rather than the runs.
_SERIES = """
    SELECT project, pipeline, job, step, lane, occurrence, branch,
           list(duration_s) AS seconds, list(run_key) AS run_keys,
           list(epoch_ms(coalesce(started_at, created_at))) AS starts, list(shards::SMALLINT) AS shards
    FROM (SELECT * REPLACE (
              if(run_key IN (SELECT run_key FROM sample WHERE is_key_lane OR event = 'push'), branch, NULL) AS branch)
          FROM ({timings}) WHERE (run_key IN (SELECT run_key FROM sample)) IS true)
    GROUP BY project, pipeline, job, step, lane, pool, occurrence, branch
    ORDER BY project, pipeline, job, step, lane, occurrence, branch"""
_POINTS = """
    SELECT project, pipeline, lane, job::TEXT AS job, step::TEXT AS step, created_at AS started_at, duration_s,
           'success' AS outcome, url, shards
    FROM ({timings}) JOIN (SELECT run_key, url FROM sample) USING (run_key) ORDER BY ALL"""


class SampledRun(NamedTuple):
    """A run whose durations are looked at: a row of `_SAMPLE`."""

    run_key: int
    project: str
    pipeline: str
    lane: str
    created_at: datetime
    at: int
    """The same time, in milliseconds since the epoch."""
    sha: str | None
    url: str | None
    repo: str
    repo_url: str | None
    branch: str | None
    job_count: int
    estimate: bool
    is_key_lane: bool
    event: str | None
    has_details: bool
    outcome: str
    run_s: float | None
    """How long it took, if it passed without a re-run."""
    weight: float | None
    """How many runs it stands for. None if too few runs like it have details."""


SampledRuns = dict[int, SampledRun]
"""The sampled runs by their key."""
BlindWeeks = dict[tuple[str, str, str], list[Span]]
"""By project, pipeline and lane: the weeks in which too few runs have details to tell how often a job ran."""


class Subject(NamedTuple):
    """The pipeline, job or step whose duration is measured."""

    project: str
    pipeline: str
    job: str | None
    step: str | None

    @property
    def level(self) -> str:
        if self.step is not None:
            return "step"
        return "job" if self.job is not None else "pipeline"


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
    """How many shards are summed in each duration."""
    pool_changes: tuple[int, ...] = ()
    """The times at which one pool took over from another for good. The series goes on across them."""

    @cached_property
    def daily(self) -> daily.Daily | None:
        """The series day by day, or None if it has too few days to be checked."""
        return daily.summarise(self.times / DAY, self.seconds)


def _sample(query: Query) -> pa.Table:
    """The rows of `_SAMPLE`, in the order of their keys."""
    return query.fetch(_SAMPLE)


def sampled_runs(query: Query) -> SampledRuns:
    return {row["run_key"]: SampledRun(**row) for row in query.shared(_sample).to_pylist()}


def blind_weeks_of(query: Query) -> BlindWeeks:
    return {
        (row["project"], row["pipeline"], row["lane"]): [(start, start + 7 * DAY) for start in sorted(row["starts"])]
        for row in query.rows(_BLIND_WEEKS)
    }


def _chained(in_pools: list[Series]) -> list[Series]:
    """Joins the series of pools that took over from each other. Those that overlap in time stay apart."""
    chains: list[Series] = []
    for series in sorted(in_pools, key=lambda series: (series.times[0], series.seconds.sum())):
        earlier = next((chain for chain in chains if chain.times[-1] < series.times[0]), None)
        if earlier:
            earlier.pool_changes += (int(series.times[0]),)
            for name in ("times", *_LISTS):
                setattr(earlier, name, np.concatenate([getattr(earlier, name), getattr(series, name)]))
        else:
            chains.append(series)
    return chains


def _series_in(table: pa.Table, sample: pa.Table) -> Iterator[list[Series]]:
    """Yields the series of each subject in these rows of `_SERIES`. One subject's at a time are in memory."""
    run_keys, run_times = sample["run_key"].to_numpy(), sample["at"].to_numpy()
    rows = enumerate(table.drop_columns(list(_LISTS)).to_pylist())
    for subject, own in groupby(rows, lambda row: Subject._make(row[1][name] for name in Subject._fields)):
        by_all_but_pool: dict[object, list[Series]] = {}
        for index, names in own:
            arrays = {name: table[name][index].values.to_numpy() for name in _LISTS}
            arrays["times"] = run_times[run_keys.searchsorted(arrays["run_keys"])]
            order = np.lexsort((arrays["seconds"], arrays["run_keys"], arrays["times"]))  # The last key sorts first.
            series = Series(subject, names["lane"], **{name: array[order] for name, array in arrays.items()})
            by_all_but_pool.setdefault((names["lane"], names["occurrence"], names["branch"]), []).append(series)
        yield [series for in_pools in by_all_but_pool.values() for series in _chained(in_pools)]


def series_by_subject(query: Query, level: str) -> Iterator[list[Series]]:
    """Yields the series of each subject at this level."""
    jobs_per_pass = JOBS_PER_PASS if level == "step" else JOBS_PER_PASS * _STEPS_PER_JOB
    sample = query.shared(_sample)
    passes = math.ceil(sample["job_count"].to_numpy().sum() / jobs_per_pass)
    sql = _SERIES.format(timings=_TIMINGS_OF[level])
    for part in range(passes):
        yield from _series_in(query.table(sql, sample=sample, passes=passes, part=part), sample)


def timings(query: Query, level: str) -> pd.DataFrame:
    choose("level", level, LEVELS)
    return query.frame(_POINTS.format(timings=_TIMINGS_OF[level]), sample=query.shared(_sample), passes=1, part=0)
