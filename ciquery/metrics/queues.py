"""How long does work wait for a runner?"""

import pandas as pd

from ciquery.metrics.common import choose, period_sql, with_period
from ciquery.query import Query
from ciquery.query.views import local_time

STARVED_P90_S = 15 * 60
STARVED_MIN_WAITS = 5
_GROUPS = {"pool": "project, pool", "hour": "project, pool, hour", "project": "project"}


def queue_times(query: Query, by: str = "pool", freq: str | None = None) -> pd.DataFrame:
    choose("by", by, _GROUPS)
    zone = query.config.timezone
    frame = query.frame(f"""
        WITH waits AS (
            SELECT jobs.project, jobs.pool, jobs.queue_s, runs.created_at, coalesce(jobs.url, runs.url) AS url,
                   hour({local_time("jobs.created_at", zone)}) AS hour, is_sample
            FROM jobs JOIN (SELECT *, bool_or(NOT has_details AND outcome <> 'running')
                                      OVER (PARTITION BY project, pipeline, week) AS is_sample
                            FROM all_runs) runs USING (run_key)
            UNION ALL
            SELECT project, pool, queue_s, created_at, url, hour({local_time("created_at", zone)}), false FROM runs)
        SELECT {_GROUPS[by]}, {period_sql(query, freq)} AS period, count(*) AS n,
               median(queue_s) AS median_s, quantile_cont(queue_s, 0.9) AS p90_s, sum(queue_s) / 3600 AS waited_h,
               n >= {STARVED_MIN_WAITS} AND p90_s >= {STARVED_P90_S} AS starved, bool_or(is_sample) AS estimate,
               arg_max(url, (queue_s, url)) AS url
        FROM (SELECT * REPLACE (coalesce(pool, '(unknown pool)') AS pool) FROM waits WHERE queue_s IS NOT NULL)
        GROUP BY {_GROUPS[by]}, period
        ORDER BY {"p90_s DESC," if by == "pool" and not freq else ""} {_GROUPS[by]}, period""")
    return with_period(frame, query, freq)
