"""How long does work wait for a runner?"""

import pandas as pd

from ciquery.metrics.common import choose
from ciquery.metrics.periods import by_period
from ciquery.query import Query

_GROUPS = {"pool": "project, pool", "hour": "project, pool, hour", "project": "project"}
_WAITS = """
    WITH waits AS (
        SELECT jobs.project, jobs.pool, jobs.queue_s, runs.created_at, coalesce(jobs.url, runs.url) AS url,
               hour(local_time(jobs.created_at)) AS hour, estimate
        FROM jobs JOIN sampled_runs runs USING (run_key)
        UNION ALL
        SELECT project, pool, queue_s, created_at, url, hour(local_time(created_at)), false FROM runs)
    SELECT {keys}, period_of(created_at, $freq) AS period, count(*) AS n,
           median(queue_s) AS median_s, quantile_cont(queue_s, 0.9) AS p90_s, sum(queue_s) / 3600 AS waited_h,
           n >= 5 AND p90_s >= 15 * 60 AS starved, bool_or(estimate) AS estimate, arg_max(url, (queue_s, url)) AS url
    FROM (SELECT * REPLACE (coalesce(pool, '(unknown pool)') AS pool) FROM waits WHERE queue_s IS NOT NULL)
    GROUP BY {keys}, period ORDER BY {first} {keys}, period"""


def queue_times(query: Query, by: str, freq: str | None) -> pd.DataFrame:
    choose("by", by, _GROUPS)
    worst_first = "p90_s DESC," if by == "pool" and not freq else ""
    return by_period(query, _WAITS.format(keys=_GROUPS[by], first=worst_first), freq)
