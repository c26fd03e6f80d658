"""What is flaky, and what do its re-runs cost?"""

import pandas as pd

from ciquery.metrics.breakages import BROKEN, broken_jobs
from ciquery.metrics.machines import ON_BAD_MACHINE, bad_pairs
from ciquery.query import Query

# The tries that can show a flake. A failure and a pass make one only if they share a commit and an `occasion`.
# A scheduled run is only compared with its own re-runs: between two nights the world may have changed. So is one
# that a comment or another run started, since it need not test the commit that it carries.
# Checks of a pull request's title or labels are left out, because they pass once a person has changed those.
TRIES = f"""
    SELECT runs.project, runs.pipeline, stable_job, job, run_key, jobs.attempt,
           coalesce(sha, run_key::TEXT) AS commit_id,
           CASE WHEN event IS NULL OR event IN ('schedule', 'other') OR (event = 'pull_request' AND is_brief)
                THEN run_key::TEXT ELSE event END AS occasion,
           bool_or(jobs.outcome = 'failure') AS failed, max(jobs.finished_at) AS finished_at,
           sum(jobs.duration_s) FILTER (jobs.outcome = 'failure') AS failed_s,
           max(coalesce(jobs.url, runs.url)) FILTER (jobs.outcome = 'failure') AS url
    FROM jobs LEFT JOIN {BROKEN} USING (run_key, job_group)
    JOIN all_runs runs USING (run_key)
    WHERE (jobs.outcome = 'success' OR (jobs.outcome = 'failure' AND is_broken IS NULL)) AND NOT is_gate
      AND NOT (jobs.outcome = 'failure' AND {ON_BAD_MACHINE})
      AND NOT (runs.lane = 'pull_request' AND (is_chore OR is_refused OR judges_request IS true OR admits IS true))
    GROUP BY runs.project, runs.pipeline, stable_job, job, run_key, commit_id, occasion, jobs.attempt"""
_FLAKES = f"""
    WITH tries AS ({TRIES}),
    occasions AS (
        SELECT project, pipeline, stable_job, commit_id, bool_or(failed) AND NOT bool_and(failed) AS flaky,
               list(run_key) FILTER (failed) AS run_keys, sum(failed_s) AS failed_s,
               max(finished_at) FILTER (failed) AS failed_at,
               arg_max(url, (finished_at, url)) FILTER (failed) AS url,
               epoch(min(finished_at) FILTER (NOT failed)) - epoch(min(finished_at) FILTER (failed)) AS waited_s
        FROM tries GROUP BY project, pipeline, stable_job, job, commit_id, occasion),
    counted AS (
        SELECT project, pipeline, stable_job AS job, count(DISTINCT commit_id) FILTER (flaky) AS flakes,
               count(DISTINCT commit_id) AS commits, flakes / commits AS flake_rate,
               sum(failed_s) FILTER (flaky) / 3600 AS wasted_h,
               sum(greatest(waited_s, 0)) FILTER (flaky AND waited_s IS NOT NULL) / 3600 AS waited_h,
               max(failed_at) FILTER (flaky) AS last_seen, arg_max(url, (failed_at, url)) FILTER (flaky) AS url,
               flatten(list(run_keys) FILTER (flaky)) AS run_keys
        FROM occasions GROUP BY ALL)
    FROM counted JOIN (SELECT project, pipeline, bool_or(estimate) AS estimate FROM sampled_runs GROUP BY ALL)
    USING (project, pipeline)
    WHERE flakes > 0
    ORDER BY coalesce(wasted_h, 0) + coalesce(waited_h, 0) DESC, project, pipeline, job"""


def flaky_jobs(query: Query) -> pd.DataFrame:
    return query.frame(_FLAKES, **broken_jobs(query), **bad_pairs(query))
