"""How long does work wait for a runner?"""

import pandas as pd

from ciquery.inference.guess import ENOUGH_CASES
from ciquery.metrics.common import UNKNOWN_POOL, choose
from ciquery.metrics.periods import by_period
from ciquery.query import Query

STARVED_S = 15 * 60
"""A pool or job is starved if the 90th percentile of its waits is at least this long."""
_GROUPS = {
    "pool": "project, pool",
    "hour": "project, pool, hour",
    "project": "project",
    "job": "project, pipeline, job",
}
# One row for each wait. Where the provider reports only a run's wait, that counts for the pool of its first job.
WAITS = """
    WITH first_jobs AS (
        SELECT run_key, arg_min_null(pool, started_at) AS job_pool, arg_min(stable_job, (started_at, job)) AS job,
               arg_min(duration_s, (started_at, job)) AS job_s
        FROM jobs WHERE tells_only_run_waits(provider) AND duration_s IS NOT NULL GROUP BY run_key),
    waits AS (
        SELECT project, pipeline, stable_job AS job, pool, queue_s, run_at AS created_at, coalesce(url, run_url) AS url,
               jobs.created_at AS asked_at, estimate, never_served, is_chore, duration_s, run_key, job_group
        FROM jobs JOIN (SELECT run_key, created_at AS run_at, url AS run_url, estimate, is_chore FROM sampled_runs
                        WHERE NOT is_refused) USING (run_key)
        UNION ALL
        SELECT project, pipeline, job, coalesce(job_pool, pool), queue_s, created_at, url,
               created_at, false, false, is_chore, job_s, run_key, job
        FROM runs LEFT JOIN first_jobs USING (run_key)
        WHERE tells_only_run_waits(provider) AND NOT is_refused
          AND NOT (outcome = 'cancelled' AND job IS NULL AND (has_details OR gone IS true)))
    SELECT * REPLACE (coalesce(pool, $unknown) AS pool), hour(local_time(asked_at)) AS hour
    FROM waits WHERE queue_s IS NOT NULL"""
_SUMMARY = """
    SELECT {keys}, period_of(created_at, $freq) AS period, count(*) AS n,
           median(queue_s) AS median_s, quantile_cont(queue_s, 0.9) AS p90_s, sum(queue_s) / 3600 AS waited_h,
           count(*) FILTER (never_served) AS never_served, n >= $enough AND p90_s >= $starved_s AS starved,
           bool_or(estimate) AS estimate, arg_max(url, (queue_s, url)) AS url, bool_and(is_chore) AS is_chore
    FROM ({waits}) GROUP BY {keys}, period ORDER BY {first} {keys}, period"""


def queue_times(query: Query, by: str, freq: str | None) -> pd.DataFrame:
    choose("by", by, _GROUPS)
    worst_first = "p90_s DESC," if by in ("pool", "job") and not freq else ""
    sql = _SUMMARY.format(waits=WAITS, keys=_GROUPS[by], first=worst_first)
    return by_period(query, sql, freq, unknown=UNKNOWN_POOL, starved_s=STARVED_S, enough=ENOUGH_CASES)


def pools_or_jobs(pools: pd.DataFrame, jobs: pd.DataFrame) -> pd.DataFrame:
    """The waits by pool or, if most name no pool, by job. The starved come first, by the hours that they waited."""
    most_name_a_pool = 2 * pools.loc[pools["pool"] == UNKNOWN_POOL, "n"].sum() <= pools["n"].sum()
    queues = pools if most_name_a_pool else jobs.query("not is_chore")
    return queues.sort_values(["starved", "waited_h"], ascending=False, kind="stable")
