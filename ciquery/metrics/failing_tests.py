"""Which tests fail, and what does that cost?"""

import pandas as pd

from ciquery.metrics.breakages import broken_jobs
from ciquery.metrics.causes import BRANCH_OF_RUN, LOGS_READ
from ciquery.metrics.flakes import TRIES
from ciquery.metrics.machines import bad_pairs
from ciquery.query import Query

# The tests that fail in one job share its time, so that the hours add up.
_TESTS = f"""
    WITH tries AS ({TRIES}),
    flaky AS (
        FROM tries
        QUALIFY failed AND bool_or(NOT failed) OVER (PARTITION BY project, pipeline, job, commit_id, occasion)),
    failures AS (
        SELECT jobs.project, unnest(failed_tests) AS test, jobs.run_key, stable_job, flaky.failed IS true AS flaked,
               coalesce(sha, jobs.run_key::TEXT) AS commit_id, branch_id,
               jobs.duration_s / len(failed_tests) AS share_s,
               coalesce(jobs.finished_at, runs.created_at) AS seen_at, coalesce(jobs.url, runs.url) AS url
        FROM jobs JOIN (SELECT *, {BRANCH_OF_RUN} AS branch_id FROM all_runs) runs USING (run_key)
        LEFT JOIN (SELECT run_key, job, attempt, failed FROM flaky) flaky
               ON (flaky.run_key, flaky.job, flaky.attempt) = (jobs.run_key, jobs.job, jobs.attempt)
        WHERE is_cause AND len(failed_tests) > 0),
    counted AS (
        SELECT project, test, count(*) AS failures, count(DISTINCT commit_id) AS commits,
               count(DISTINCT branch_id) AS branches, count(DISTINCT commit_id) FILTER (flaked) AS flakes,
               sum(share_s) / 3600 AS wasted_h, min(seen_at) AS first_seen, max(seen_at) AS last_seen,
               arg_max(url, (seen_at, url)) AS url, arg_max(stable_job, (seen_at, url)) AS job
        FROM failures GROUP BY ALL)
    FROM counted JOIN ({LOGS_READ}) USING (project)
    ORDER BY commits DESC, failures DESC, wasted_h DESC, project, test"""


def failing_tests(query: Query) -> pd.DataFrame:
    has_tests = query.rows("SELECT 1 FROM jobs WHERE len(failed_tests) > 0 LIMIT 1")
    # Breakages and bad machines are costly to find, and without a failed test they change nothing.
    searched = query if has_tests else None
    return query.frame(_TESTS, **broken_jobs(searched), **bad_pairs(searched))
