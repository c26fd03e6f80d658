"""How long do steps, jobs and runs take?"""

import warnings

import pandas as pd

from ciquery.core.errors import CiqueryWarning
from ciquery.metrics.common import choose
from ciquery.metrics.periods import by_period
from ciquery.query import Query

# Millions of rows are grouped by a small number instead of by the run's three names.
_DURATIONS = """
    WITH numbered AS MATERIALIZED (
        SELECT run_key, project, pipeline, lane, period_of(created_at, $freq) AS period, weight, estimate,
               dense_rank() OVER (ORDER BY project, pipeline, lane, period)::INTEGER AS group_id
        FROM sampled_runs WHERE did_work IS NOT false),
    groups AS (
        SELECT group_id, project, pipeline, lane, period, bool_or(weight IS NULL) AS too_few,
               bool_or(estimate) AS estimate FROM numbered GROUP BY ALL),
    timed AS (
        SELECT group_id, stable_job AS job, {stable_step} count(*) AS n,
               quantile_cont(duration_s, [0.5, 0.9]) AS quantiles,
               sum(duration_s * weight) / 3600 AS hours
        FROM {table} JOIN (SELECT run_key, group_id, weight FROM numbered) USING (run_key)
        WHERE is_timed_success(outcome, duration_s) AND NOT {left_out} GROUP BY ALL){more}
    SELECT project, pipeline, lane, job, {step} period, n, quantiles[1] AS median_s, quantiles[2] AS p90_s,
           CASE WHEN NOT too_few THEN hours END AS total_h, estimate{columns}
    FROM timed JOIN groups USING (group_id) {joins} ORDER BY project, pipeline, lane, job, {step} period"""
# A step also passes in jobs that fail later, so its count over the passed jobs alone could be too high.
_OF_STEPS = _DURATIONS.format(
    table="named_steps",
    stable_step="stable_step AS step,",
    step="step,",
    left_out="is_group",
    more=""", hosts AS (
        SELECT group_id, stable_job AS job, min(shard_group) AS shard_group, count(*) AS tries,
               count(*) FILTER (outcome = 'success') AS passes
        FROM jobs JOIN (SELECT run_key, group_id FROM numbered) USING (run_key)
        WHERE outcome <> 'skipped' GROUP BY ALL)""",
    columns=", least(n / nullif(passes, 0), ceil(n / tries)) AS per_job, shard_group",
    joins="LEFT JOIN hosts USING (group_id, job)",
)
_OF_JOBS = _DURATIONS.format(table="jobs", stable_step="", step="", left_out="is_gate", more="", columns="", joins="")
_ACROSS_JOBS = """
    SELECT project, stable_step AS step, period, count(*) AS n, median(duration_s) AS median_s,
           quantile_cont(duration_s, 0.9) AS p90_s,
           CASE WHEN bool_and(weight IS NOT NULL) THEN sum(duration_s * weight) / 3600 END AS total_h,
           sum(duration_s) / 3600 AS measured_h, bool_or(estimate) AS estimate,
           count(DISTINCT hash(pipeline_key, job_group)) AS jobs,
           count(DISTINCT pipeline_key) AS pipelines
    FROM named_steps JOIN (SELECT run_key, period_of(created_at, $freq) AS period, weight, estimate
                           FROM sampled_runs WHERE did_work IS NOT false) USING (run_key)
    WHERE is_timed_success(outcome, duration_s) AND NOT is_group GROUP BY ALL
    ORDER BY if($freq IS NULL, -measured_h, 0), project, step, period"""
# Re-running one failed job makes a short last attempt, which says nothing of the pipeline's speed.
_RUN_DURATIONS = """
    SELECT project, pipeline, lane, period_of(created_at, $freq) AS period, count(*) AS n,
           median(duration_s) AS median_s, quantile_cont(duration_s, 0.9) AS p90_s
    FROM runs WHERE is_timed_success(outcome, duration_s) AND NOT rerun AND did_work IS NOT false
    GROUP BY ALL ORDER BY ALL"""


def step_durations(query: Query, freq: str | None, by: str = "job") -> pd.DataFrame:
    choose("by", by, ("job", "step"))
    frame = by_period(query, _OF_STEPS if by == "job" else _ACROSS_JOBS, freq)
    if frame.empty and query.has_only_jobs:
        warnings.warn("These runs have no steps. job_durations() has their jobs.", CiqueryWarning, stacklevel=2)
    return frame


def job_durations(query: Query, freq: str | None) -> pd.DataFrame:
    return by_period(query, _OF_JOBS, freq)


def run_durations(query: Query, freq: str | None) -> pd.DataFrame:
    return by_period(query, _RUN_DURATIONS, freq)
