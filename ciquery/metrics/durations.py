"""How long do steps, jobs and runs take?"""

import pandas as pd

from ciquery.metrics.common import HAS_JOBS, period_sql, weight_sql, with_period
from ciquery.query import Query

TIMED_SUCCESS = "outcome = 'success' AND duration_s IS NOT NULL"
"""A build that fails in ten seconds is not fast."""
STATISTICS = "count(*) AS n, quantile_cont(duration_s, [0.5, 0.9]) AS quantiles"
QUANTILES = "quantiles[1] AS median_s, quantiles[2] AS p90_s"


def step_durations(query: Query, freq: str | None = None) -> pd.DataFrame:
    return _durations(query, "steps", "job, step", "NOT is_group", freq)


def job_durations(query: Query, freq: str | None = None) -> pd.DataFrame:
    return _durations(query, "jobs", "job", "NOT is_gate", freq)


def _durations(query: Query, table: str, names: str, counts: str, freq: str | None) -> pd.DataFrame:
    # Millions of rows are grouped by a small number instead of by the run's three names.
    frame = query.frame(f"""
        WITH placed AS MATERIALIZED (
            SELECT *, dense_rank() OVER (ORDER BY project, pipeline, lane, period)::INTEGER AS place
            FROM (SELECT run_key, project, pipeline, lane, {period_sql(query, freq)} AS period,
                         {weight_sql(HAS_JOBS)} AS weight FROM all_runs)),
        places AS (
            SELECT place, project, pipeline, lane, period, bool_or(weight IS NULL) AS too_few,
                   bool_or(weight IS DISTINCT FROM 1) AS estimate FROM placed GROUP BY ALL),
        grouped AS (
            SELECT place, {names}, {STATISTICS}, sum(duration_s * weight) / 3600 AS hours
            FROM {table} JOIN (SELECT run_key, place, weight FROM placed) USING (run_key)
            WHERE {TIMED_SUCCESS} AND {counts} GROUP BY ALL)
        SELECT project, pipeline, lane, {names}, period, n, {QUANTILES},
               CASE WHEN NOT too_few THEN hours END AS total_h, estimate
        FROM grouped JOIN places USING (place) ORDER BY project, pipeline, lane, {names}, period""")
    return with_period(frame, query, freq)


def run_durations(query: Query, freq: str | None = None) -> pd.DataFrame:
    # Re-running one failed job makes a short last attempt, which says nothing of the pipeline's speed.
    frame = query.frame(f"""
        SELECT project, pipeline, lane, period, n, {QUANTILES}
        FROM (SELECT project, pipeline, lane, {period_sql(query, freq)} AS period, {STATISTICS}
              FROM runs WHERE {TIMED_SUCCESS} AND NOT rerun GROUP BY ALL)
        ORDER BY project, pipeline, lane, period""")
    return with_period(frame, query, freq)
