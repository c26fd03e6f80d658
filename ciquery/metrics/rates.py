"""How often does it fail?"""

import numpy as np
import pandas as pd

from ciquery.metrics.common import choose, period_sql, with_period
from ciquery.query import Query

Z_95 = 1.959963984540054
_GROUPS = {
    "lane": "project, lane",
    "branch": "project, branch, pipeline, lane",
    "pipeline": "project, pipeline, lane",
    "job": "project, pipeline, lane, job",
}


def final_jobs(condition: str = "true") -> str:
    """Each job of each run once, with its first and last result. Of namesakes, the failed one was re-run."""
    return f"""
        SELECT run_key, job, arg_max(outcome, attempt) AS outcome, arg_min(outcome, attempt) AS first_outcome,
               arg_max(url, attempt) AS url,
               min(attempt) > 1 AND NOT arg_min(coalesce(carried_over, false), attempt) AS starts_late,
               arg_max(error_ref IS NOT NULL AND error_checked IS NOT true, attempt) AS unchecked
        FROM (SELECT *, row_number() OVER (PARTITION BY run_key, job, attempt
                                           ORDER BY outcome <> 'failure', outcome <> 'cancelled', job_id) AS twin
              FROM jobs WHERE NOT is_gate AND {condition})
        GROUP BY run_key, job, twin"""


_RUN_UNITS = """
    SELECT project, branch, pipeline, lane, created_at, outcome, first_outcome,
           NOT has_details AND rerun AS hides_first_try,
           NOT has_details AND outcome = 'cancelled' AS hides_outcome, maybe_timed_out,
           NOT has_details AND reported_attempt IS NULL AND outcome <> 'unknown' AS in_doubt,
           coalesce(url, '') AS url
    FROM runs WHERE outcome <> 'running'"""

_JOB_UNITS = f"""
    SELECT project, pipeline, lane, job, created_at, final.outcome, final.first_outcome,
           starts_late AND NOT has_details AS hides_first_try, false AS hides_outcome,
           final.outcome = 'cancelled' AND unchecked AS maybe_timed_out, in_doubt,
           coalesce(final.url, runs.url, '') AS url
    FROM ({final_jobs()}) final JOIN (
        SELECT *, bool_or(NOT has_details AND outcome <> 'running') OVER (PARTITION BY project, pipeline, lane, week)
                  AS in_doubt FROM all_runs) runs USING (run_key)"""


def wilson(failed: pd.Series, total: pd.Series) -> tuple[pd.Series, pd.Series]:
    total = total.where(total > 0)
    centre = failed + Z_95**2 / 2
    spread = Z_95 * np.sqrt(failed * (total - failed) / total + Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (total + Z_95**2) for sign in (-1, 1))
    return low.mask((failed == 0) & total.notna(), 0.0), high.mask(failed == total, 1.0)


def failure_rates(query: Query, by: str = "pipeline", freq: str | None = None) -> pd.DataFrame:
    choose("by", by, _GROUPS)
    # Of runs with an unknown outcome only the re-run ones would have a first try, and all of those a failed one.
    frame = query.frame(f"""
        SELECT {_GROUPS[by]}, {period_sql(query, freq)} AS period,
               count(*) FILTER (outcome = 'success') AS passed,
               count(*) FILTER (outcome = 'failure') AS failed,
               count(*) FILTER (outcome = 'cancelled') AS cancelled,
               count(*) FILTER (hides_first_try OR hides_outcome) AS unresolved,
               count(*) FILTER (outcome = 'unknown') AS unknown,
               count(*) FILTER (hides_outcome OR maybe_timed_out) AS maybe_failed,
               count(*) FILTER (is_known AND first_outcome = 'success' AND NOT hides_first_try) AS first_try_passed,
               count(*) FILTER (is_known AND (first_outcome = 'failure' OR hides_first_try)) AS first_try_failed,
               bool_or(hides_first_try OR hides_outcome OR maybe_timed_out OR in_doubt) AS estimate,
               nullif(arg_max(url, (created_at, url)) FILTER (outcome = 'failure'), '') AS url
        FROM (SELECT *, outcome <> 'unknown' AS is_known FROM ({_JOB_UNITS if by == "job" else _RUN_UNITS}))
        GROUP BY ALL ORDER BY {_GROUPS[by]}, period""")
    decided, tried = frame["passed"] + frame["failed"], frame["first_try_passed"] + frame["first_try_failed"]
    low, high = wilson(frame["failed"], decided)
    rates = {
        "failure_rate": frame["failed"] / decided.where(decided > 0),
        "first_try_failure_rate": frame["first_try_failed"] / tried.where(tried > 0),
        "rate_low": low,
        "rate_high": high,
    }
    for offset, (name, values) in enumerate(rates.items(), 1):
        frame.insert(frame.columns.get_loc("unresolved") + offset, name, values)
    return with_period(frame, query, freq)
