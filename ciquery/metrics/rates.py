"""How often does it fail?"""

import pandas as pd

from ciquery.metrics.breakages import BROKEN, broken_jobs
from ciquery.metrics.common import choose
from ciquery.metrics.periods import by_period
from ciquery.metrics.stats.proportions import wilson_interval
from ciquery.query import Query

_GROUPS = {
    "lane": "lane",
    "branch": "branch, pipeline, lane",
    "pipeline": "pipeline, lane",
    "job": "pipeline, lane, job",
    "step": "pipeline, lane, job, step",
}
# Every run is known, so its rate is an estimate only where missing details could hide a timeout or a re-run.
_RUN_RESULTS = f"""
    SELECT *, lacks_details AND rerun AS hides_first_try, lacks_details AND outcome = 'cancelled' AS hides_outcome,
           lacks_details AND ((reported_attempt IS NULL AND outcome <> 'unknown') OR is_refused) AS estimate,
           outcome = 'success' AND did_work IS false AS is_idle, false AS is_gate
    FROM runs LEFT JOIN (SELECT run_key, bool_and(is_broken IS true) AS is_broken
                         FROM jobs LEFT JOIN {BROKEN} USING (run_key, job_group)
                         WHERE is_cause GROUP BY run_key) USING (run_key)
    WHERE outcome <> 'running'"""
_JOB_RESULTS = f"""
    SELECT project, pipeline, runs.lane, stable_job AS job, created_at, jobs.outcome, jobs.first_outcome, estimate,
           starts_late AND NOT has_details AS hides_first_try, false AS hides_outcome, is_chore, is_broken,
           false AS is_idle, false AS has_failed_job, is_gate, first_refused,
           is_refused OR (has_refused AND jobs.outcome = 'failure') AS is_refused,
           jobs.outcome = 'cancelled' AND unchecked AS maybe_timed_out, coalesce(jobs.url, runs.url) AS url
    FROM final_jobs jobs JOIN sampled_runs runs USING (run_key) LEFT JOIN {BROKEN} USING (run_key, job_group)
    WHERE NOT (is_echo AND jobs.outcome = 'failure')"""
# A step counts in the runs in which it ran. One that was cut off by its job's time limit has failed.
_STEP_RESULTS = f"""
    WITH tries AS (
        SELECT run_key, job, stable_job, job_group, stable_step AS step, attempt, url,
               if(timed_out AND outcome = 'cancelled', 'failure', outcome) AS result
        FROM named_steps JOIN (SELECT run_key, job_id, attempt, url, timed_out FROM jobs WHERE NOT is_echo)
        USING (run_key, job_id, attempt) WHERE outcome IN ('success', 'failure', 'cancelled') AND NOT is_group),
    last_tries AS (
        SELECT run_key, job, stable_job, job_group, step, arg_max(url, attempt) AS url,
               arg_max(result, (attempt, result = 'failure')) AS outcome,
               arg_min(result, (attempt, result <> 'failure')) AS first_outcome
        FROM tries GROUP BY ALL)
    SELECT project, pipeline, lane, stable_job AS job, step, created_at, own.outcome, own.first_outcome, estimate,
           false AS hides_first_try, false AS hides_outcome, is_chore, is_broken, false AS is_idle,
           false AS has_failed_job, false AS is_gate, first_refused, is_refused, false AS maybe_timed_out,
           coalesce(own.url, runs.url) AS url
    FROM last_tries own JOIN sampled_runs runs USING (run_key) LEFT JOIN {BROKEN} USING (run_key, job_group)"""
# A gate is listed only where it alone failed.
# Runs with an unknown outcome stay out of the first-try counts. Only their re-runs would count, each as a failure.
_COUNTS = """
    SELECT project, {keys}, period_of(created_at, $freq) AS period,
           count(*) FILTER (outcome = 'success' AND is_counted) AS passed,
           count(*) FILTER (outcome = 'failure' AND is_counted) AS failed,
           count(*) FILTER (outcome = 'cancelled') AS cancelled,
           count(*) FILTER (hides_first_try OR hides_outcome) AS unresolved,
           count(*) FILTER (outcome = 'unknown') AS unknown,
           count(*) FILTER (hides_outcome OR maybe_timed_out) AS maybe_failed,
           count(*) FILTER (is_known AND first_outcome = 'success' AND NOT hides_first_try) AS first_try_passed,
           count(*) FILTER (is_known AND (first_outcome = 'failure' OR hides_first_try)) AS first_try_failed,
           count(*) FILTER (is_idle) AS skipped_work,
           count(*) FILTER (outcome = 'cancelled' AND has_failed_job) AS cancelled_failing,
           count(*) FILTER (outcome = 'failure' AND is_broken) AS in_breakages, bool_and(is_chore) AS is_chore,
           bool_or(estimate OR hides_first_try OR hides_outcome OR maybe_timed_out) AS estimate,
           arg_max(url, (created_at, url)) FILTER (outcome = 'failure' AND is_counted) AS url,
           count(*) FILTER (is_refused) AS refused
    FROM (SELECT *, NOT is_idle AND NOT is_refused AS is_counted,
                 outcome <> 'unknown' AND NOT is_idle AND NOT first_refused AS is_known
          FROM ({results}) WHERE $with_chores OR NOT is_chore)
    GROUP BY ALL HAVING failed > 0 OR NOT bool_and(is_gate) ORDER BY project, {keys}, period"""


def failure_rates(query: Query, by: str, freq: str | None = None, finds_breakages: bool = True) -> pd.DataFrame:
    choose("by", by, _GROUPS)
    sql = _COUNTS.format(keys=_GROUPS[by], results={"job": _JOB_RESULTS, "step": _STEP_RESULTS}.get(by, _RUN_RESULTS))
    broken = broken_jobs(query if finds_breakages else None)
    frame = by_period(query, sql, freq, with_chores=by != "lane" or "pipeline" in query.names, **broken)
    decided = frame["passed"] + frame["failed"]
    tried = frame["first_try_passed"] + frame["first_try_failed"]
    intervals = map(wilson_interval, frame["failed"], decided)
    rates = {
        "failure_rate": frame["failed"] / decided.where(decided > 0),
        "first_try_failure_rate": frame["first_try_failed"] / tried.where(tried > 0),
    } | dict(pd.DataFrame(intervals, columns=["rate_low", "rate_high"], dtype="float64"))
    for offset, (name, values) in enumerate(rates.items(), 1):
        frame.insert(frame.columns.get_loc("unresolved") + offset, name, values)
    return frame
