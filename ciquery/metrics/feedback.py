"""How long does a contributor wait for results?"""

import pandas as pd
import pyarrow as pa

from ciquery.inference.guess import BRIEF_S, ENOUGH_CASES
from ciquery.metrics.common import choose
from ciquery.metrics.periods import by_period
from ciquery.query import Query

REGULAR_SHARE = 0.05
"""A pipeline is regular if it runs on at least this share of the pushes to pull requests."""
_GROUPS = {"project": "project", "pipeline": "project, pipeline"}
# `path` sums up the critical path. It runs back from the job that ended last, each time to the last one that had ended
# when that job was ready. Here and below, `+ 0 * x` makes a value null where x is null.
_ANSWERS = """
    WITH asked AS MATERIALIZED (
        SELECT run_key, project, pipeline, outcome, has_details, rerun, created_at, url, did_work,
               -- A job that sums up comes last. Where it is missing, so are other jobs, and only the run tells its end.
               NOT rerun AND run_key NOT IN (SELECT run_key FROM jobs WHERE sums_up)
                   AND (created_at BETWEEN first_summed AND last_summed) IS true AS lacks_last_job,
               -- The first try of such a re-run is not known.
               run_key IN (SELECT run_key FROM jobs WHERE is_copy AND attempt = 1) AS has_copies,
               hash(project, repo, coalesce(sha, run_key::TEXT)) AS push, elapsed_s,
               -- A run that waited for approval starts when it gets it.
               epoch_ms(if(attempt > 1 AND NOT rerun, coalesce(reported_started_at, created_at), created_at)) AS start,
               epoch_ms(coalesce(reported_finished_at, updated_at)) AS reported_end
        FROM runs
        LEFT JOIN (SELECT pipeline_key, min(run_created_at) AS first_summed, max(run_created_at) AS last_summed
                   FROM fact_jobs WHERE sums_up GROUP BY ALL) USING (pipeline_key)
        WHERE lane = 'pull_request' AND NOT is_chore AND did_work IS NOT false AND NOT first_refused
          AND created_at IS NOT NULL AND jobless IS NOT true),
    first_tries AS (
        FROM jobs SEMI JOIN (FROM asked WHERE has_details) USING (run_key) WHERE outcome <> 'skipped'
        QUALIFY attempt = min(attempt) OVER (PARTITION BY run_key)),
    paths AS (
        SELECT run_key, max(epoch_ms(finished_at)) FILTER (duration_s IS NOT NULL) AS last_end,
               list_reduce(list(link ORDER BY finished_at DESC, started_at) FILTER (is_link),
                   lambda later, earlier: if(earlier.finish > later.ready + 2000, later, {
                       ready: earlier.ready, finish: later.finish, running: later.running + earlier.running,
                       for_person: later.for_person + earlier.for_person})) AS path
        FROM (SELECT run_key, started_at, finished_at, duration_s,
                     started_at <= finished_at AND (duration_s IS NOT NULL OR outcome = 'success') AND finished_at
                         <= max(finished_at) FILTER (duration_s IS NOT NULL) OVER (PARTITION BY run_key) AS is_link,
                     {ready: epoch_ms(least(created_at, started_at)), finish: epoch_ms(finished_at),
                      running: coalesce(duration_s, 0),
                      for_person: CASE WHEN needs_approval THEN greatest(seconds(created_at, started_at), 0)
                                       WHEN duration_s IS NULL THEN seconds(started_at, finished_at) ELSE 0 END
                     } AS link
              FROM first_tries)
        GROUP BY run_key),
    answers AS (
        SELECT *, outcome IN ('success', 'failure') AS is_result,
               CASE WHEN is_result AND NOT has_copies
                    THEN coalesce(greatest(last_end, if(lacks_last_job, reported_end, NULL))
                                      - (1000 * coalesce(path.for_person, 0))::BIGINT,
                                  if(rerun, NULL, reported_end)) END AS finish,
               CASE WHEN NOT lacks_last_job
                    THEN greatest((finish - start) / 1000 - path.running, 0) + 0 * path.running END AS waiting_s
        FROM asked LEFT JOIN paths USING (run_key)
        -- A run that was called off at once kept nobody waiting.
        WHERE is_result OR outcome <> 'cancelled' OR elapsed_s >= $brief_s
        QUALIFY row_number() OVER (PARTITION BY push, pipeline ORDER BY is_result DESC, start, run_key) = 1)
    SELECT run_key, project, pipeline, push, created_at, start, finish, waiting_s, has_details, is_result, url,
           push IN (SELECT hash(project, repo, sha) FROM runs WHERE first_refused) AS is_partly_refused
    FROM answers"""
# Time in which none of a push's runs was under way, such as until someone added a label, does not count.
# A push of which one run was refused has no full result, however soon its other pipelines answered.
_FEEDBACK = """
    WITH pushes AS (
        SELECT {keys}, push, period_of(min(created_at), $freq) AS period,
               CASE WHEN bool_and(coalesce(finish >= start, false))
                    THEN sum(greatest(finish - greatest(start, busy_until), 0)) / 1000 END AS total_s,
               arg_max_null(waiting_s, finish) + 0 * total_s AS waiting_s, arg_max(url, finish) AS url,
               bool_or(NOT has_details AND is_result) AS estimate
        FROM (SELECT *, max(finish) OVER (PARTITION BY {keys}, push ORDER BY start, run_key
                                          ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS busy_until
              FROM answers WHERE $by_pipeline OR NOT is_partly_refused)
        GROUP BY {keys}, push),
    totals AS (SELECT project, period, count(DISTINCT push) AS all_pushes FROM pushes GROUP BY ALL)
    SELECT {keys}, pushes.period, count(total_s) AS n,
           median(total_s) AS median_s, quantile_cont(total_s, 0.9) AS p90_s,
           median(waiting_s) AS waiting_s, median(total_s - waiting_s) AS running_s, count(*) - n AS unanswered,
           count(*) / any_value(all_pushes) AS share, share >= $regular_share AND n >= $min_pushes AS regular,
           bool_or(estimate) AS estimate, arg_max(url, (total_s, url)) FILTER (total_s IS NOT NULL) AS url
    FROM pushes JOIN (SELECT project AS of_project, period AS of_period, all_pushes FROM totals)
      ON project = of_project AND period IS NOT DISTINCT FROM of_period
    GROUP BY {keys}, period HAVING n > 0 ORDER BY {first} {keys}, period"""


def _answers(query: Query) -> pa.Table:
    """For each push and pipeline, the run that first gave a result."""
    return query.fetch(_ANSWERS, brief_s=BRIEF_S)


def feedback_times(query: Query, by: str, freq: str | None) -> pd.DataFrame:
    choose("by", by, _GROUPS)
    sql = _FEEDBACK.format(keys=_GROUPS[by], first="" if freq else "regular DESC, median_s DESC,")
    answers = query.without("job", "step").shared(_answers)
    limits = {"regular_share": REGULAR_SHARE, "min_pushes": ENOUGH_CASES}
    return by_period(query, sql, freq, answers=answers, by_pipeline=by == "pipeline", **limits)
