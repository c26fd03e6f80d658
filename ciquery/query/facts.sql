-- The facts: each run and job with the config and every rule applied. They do not depend on a query's filters.
--
-- stored_* are the cache's tables. catalog comes from catalog.py, and the tables of what rules decide (run_pulls,
-- run_traits, pipeline_traits, job_names, job_roles and pool_names) from traits.py. connection.py has the macros.

-- Each run with its pipeline. It is quicker than named_runs, for the rules that need no more.
keyed_runs AS (
    FROM (SELECT run_key, event, created_at, attempt, outcome, skipped_groups, {catalog_key} AS catalog_key
          FROM stored_runs stored)
    JOIN (SELECT catalog_key, pipeline_key, project FROM catalog) USING (catalog_key)
);

named_runs AS (
    SELECT stored.* EXCLUDE (project, source, repo, pipeline) REPLACE (
               coalesce(tested_branch(event, catalog.project, catalog.pipeline), branch, pull_base) AS branch,
               -- A schedule always starts on the default branch, so its sha says nothing of another that it tests.
               if(tested_branch(event, catalog.project, catalog.pipeline) <> branch
                  OR tests_another_commit(provider, trigger), NULL, sha) AS sha,
               coalesce(pr_number, pull_number) AS pr_number),
           stored.pipeline AS run_name, stored.sha AS reported_sha, created_at AS run_created_at,
           catalog.project, catalog.source, catalog.repo, catalog.pipeline, catalog_key, pipeline_key, guessed_trunk,
           -- Known without details too, since a finished run is seldom updated again.
           seconds(coalesce(reported_started_at, created_at), coalesce(reported_finished_at, updated_at)) AS elapsed_s
    FROM stored_runs stored LEFT JOIN run_pulls USING (run_key) JOIN catalog ON catalog_key = {catalog_key}
);

laned_runs AS (
    SELECT *, is_trunk(project, branch) OR (branch = guessed_trunk) IS true AS on_trunk,
           is_release(project, branch) AS on_release,
           CASE WHEN event = 'schedule' THEN 'nightly'
                WHEN event IN ('pull_request', 'merge_queue') THEN event
                WHEN event = 'push' AND on_trunk THEN 'trunk'
                WHEN event IN ('push', 'manual') AND on_release THEN 'release'
                ELSE 'other' END AS lane,
           lane IN ('trunk', 'release', 'nightly') AS is_key_lane
    FROM named_runs
);

-- The cache decides a run's outcome. It is overruled in one case: a run was called off, and the only job that
-- failed is a gate that saw the others cancelled. A refused run stays a failure, so that no verdict overlooks it.
fact_runs AS (
    SELECT * EXCLUDE (is_called_off) REPLACE (
               if(is_called_off, 'cancelled', outcome) AS outcome,
               if(is_called_off AND (attempt = 1 OR NOT rerun), 'cancelled', first_outcome) AS first_outcome,
               maybe_timed_out OR (is_called_off AND has_unread_cancel) AS maybe_timed_out,
               is_chore IS true AS is_chore,
               first_refused IS true OR is_refused AS first_refused),
           CASE WHEN outcome = 'skipped' OR is_refused THEN false
                WHEN outcome IN ('failure', 'cancelled') THEN true
                WHEN outcome = 'success' AND has_details THEN skipped_work IS NOT true
                WHEN outcome = 'success' AND elapsed_s < too_quick_s AND attempt = 1 THEN false END AS did_work,
           period_of(created_at, 'W') AS week,
           outcome <> 'running' AND jobless IS NOT true AS can_have_jobs,
           can_have_jobs AND NOT has_details AS lacks_details,
           lacks_details AND gone IS NOT true AS can_get_details,
           can_have_jobs AND outcome <> 'skipped' AS uses_runners
    FROM (SELECT *, outcome = 'failure' AND has_details AND only_gate_failed IS true AS is_called_off,
                 -- Without details, a failure that is as quick as the pipeline's refusals is taken for one.
                 (outcome = 'failure' AND event = 'pull_request'
                  AND if(has_details, was_refused, attempt = 1 AND elapsed_s <= refusal_s)) IS true AS is_refused
          FROM laned_runs LEFT JOIN run_traits USING (run_key) LEFT JOIN pipeline_traits USING (pipeline_key))
);

-- What a job or a step repeats of its run, so that it can be filtered without it.
run_names AS (
    SELECT run_key, project, source, pipeline, pipeline_key, lane, branch, run_created_at FROM laned_runs
);

-- Older files do not say whether a job had a runner. Where the provider's record named no pool, its times tell.
timed_jobs AS (
    SELECT * EXCLUDE (log), log IS NOT NULL AS has_log,
           outcome <> 'skipped' AND coalesce(had_runner, duration_s IS NOT NULL
               OR (outcome = 'cancelled' AND pool IS NULL AND started_at NOT IN (created_at, finished_at)), false) AS ran,
           -- GitHub looks for a runner for a day, or for one of its own until it says that it stopped.
           NOT ran AND outcome IN ('cancelled', 'failure') AND coalesce(seconds(created_at, finished_at) >= 86_100
               OR regexp_matches(error, '(?i)awaiting a runner|not acquired by runner'), false) AS never_served
    FROM stored_jobs
);

-- `job_group` is what fails or slows down as one: all of a job's shards, or else the job. A gate only sums up or waits
-- for other jobs, so its failure is an echo of theirs unless it alone failed. `is_cause` is a failure in its own right.
fact_jobs AS (
    SELECT * REPLACE (
               coalesce(stable_job, job) AS stable_job,
               CASE WHEN ran AND finished_at >= started_at THEN coalesce(duration_s, seconds(started_at, finished_at))
                    WHEN ran THEN duration_s END AS duration_s,
               CASE WHEN needs_approval OR is_copy THEN NULL
                    WHEN never_served THEN seconds(created_at, finished_at)
                    WHEN ran AND started_at > created_at THEN seconds(created_at, started_at) ELSE queue_s END AS queue_s,
               CASE WHEN pool_id IS NULL THEN pool ELSE coalesce(pool_name, 'queue ' || pool_id) END AS pool),
           coalesce(shard_group, stable_job, job) AS job_group,
           is_gate(project, job) AS is_stated_gate, is_stated_gate OR (sums_up OR waits) IS true AS is_gate,
           outcome = 'failure' AND is_gate AND job IS DISTINCT FROM lone_gate AS is_echo,
           outcome = 'failure' AND (admits AND has_refusal) IS true AS is_refusal,
           outcome = 'failure' AND NOT is_echo AND NOT is_refusal AS is_cause
    FROM timed_jobs JOIN run_names USING (run_key) LEFT JOIN job_names USING (pipeline_key, job)
    LEFT JOIN job_roles USING (pipeline_key, job) LEFT JOIN pool_names USING (source, pool_id)
    LEFT JOIN (SELECT run_key, lone_gate, has_refusal FROM run_traits) USING (run_key)
);

-- Steps and logs are too large to keep a second time, so each query reads those of its weeks from the cache.
fact_steps AS (
    SELECT * REPLACE (coalesce(stable_job, job) AS stable_job),
           coalesce(shard_group, stable_job, job) AS job_group, is_gate(project, job) AS is_gate
    FROM stored_steps JOIN run_names USING (run_key) LEFT JOIN job_names USING (pipeline_key, job)
);

-- step_names comes from step_names.py.
fact_named_steps AS (
    SELECT * REPLACE (coalesce(stable_step, step) AS stable_step)
    FROM fact_steps LEFT JOIN step_names USING (pipeline_key, stable_job, step)
);

logs AS (
    SELECT run_key, job_id, attempt, log FROM stored_jobs WHERE log IS NOT NULL
);
