-- What every query reads. stored_* are the files of the selected weeks, and the variable `chosen` holds the filters.
-- The macros that the config decides (local_time, is_trunk, is_gate and others) come from views.py,
-- and the tables of what rules decide (job_names, job_roles, run_traits, pipeline_traits and others) from traits.py.

CREATE MACRO accepts(pattern, name) AS pattern IS NULL OR regexp_full_match(name, pattern::TEXT);
CREATE MACRO period_of(moment, freq) AS
    CASE freq WHEN 'D' THEN date_trunc('day', local_time(moment))
              WHEN 'W' THEN date_trunc('week', local_time(moment)) END::TIMESTAMP;
-- A build that fails in ten seconds is not fast.
CREATE MACRO is_timed_success(outcome, duration_s) AS outcome = 'success' AND duration_s IS NOT NULL;

-- A job that a re-run took over from an earlier attempt, with its old times.
CREATE MACRO is_copy(outcome, created_at, finished_at) AS outcome <> 'skipped' AND coalesce(finished_at < created_at, false);
CREATE MACRO plus(a, b) AS coalesce(a + b, a, b);
CREATE MACRO seconds(start, finish) AS (epoch_ms(finish) - epoch_ms(start)) / 1000;

-- What a run's own row implies. Azure takes a forced schedule or a merge queue's branch for no event that we know.
CREATE VIEW read_runs AS
SELECT * EXCLUDE (queued, pull_number, pull_base) REPLACE (
           CASE WHEN queued.base <> '' THEN 'merge_queue' WHEN trigger = 'scheduleForced' THEN 'schedule' ELSE event END AS event,
           coalesce(nullif(queued.base, ''), branch, pull_base) AS branch,
           coalesce(pr_number, try_cast(queued.number AS BIGINT), pull_number) AS pr_number,
           has_details OR (attempt = 1 AND if(provider = 'github', conclusion = 'skipped',
                                              reported_outcome = 'cancelled' AND reported_started_at IS NULL)) IS true
               AS has_details),
       catalog_key(provider, server, source, source_id, project, repo, pipeline_id, pipeline) AS catalog_key
FROM (SELECT *, regexp_extract(if(provider = 'azure', head_branch, NULL), '^gh-readonly-queue/(.+)/pr-(\d+)-',
                               ['base', 'number']) AS queued FROM stored_runs) LEFT JOIN run_pulls USING (run_key);

CREATE VIEW named_runs AS
SELECT stored.* EXCLUDE (project, source, repo, pipeline) REPLACE (
           -- A schedule always starts on the default branch, so its sha says nothing of another that it tests.
           coalesce(tested_branch(event, catalog.project, catalog.pipeline), branch) AS branch,
           if(tested_branch(event, catalog.project, catalog.pipeline) <> branch, NULL, sha) AS sha),
       stored.pipeline AS run_name,
       catalog.project, catalog.source, catalog.repo, catalog.pipeline, pipeline_key,
       -- Known without details too, since a finished run is seldom updated again.
       seconds(coalesce(reported_started_at, created_at), coalesce(reported_finished_at, updated_at)) AS elapsed_s
FROM read_runs stored JOIN catalog USING (catalog_key);

-- The selected runs, whatever the job and step filters say, with the provider's outcome.
CREATE VIEW chosen_runs AS
SELECT *, is_trunk(project, branch) AS on_trunk, is_release(project, branch) AS on_release,
       CASE WHEN event = 'schedule' THEN 'nightly'
            WHEN event IN ('pull_request', 'merge_queue') THEN event
            WHEN event = 'push' AND on_trunk THEN 'trunk'
            WHEN event IN ('push', 'manual') AND on_release THEN 'release'
            ELSE 'other' END AS lane,
       lane IN ('trunk', 'release', 'nightly') AS is_key_lane
FROM named_runs
WHERE accepts(getvariable('chosen').project, project) AND accepts(getvariable('chosen').pipeline, pipeline)
  AND accepts(getvariable('chosen').lane, lane) AND accepts(getvariable('chosen').branch, branch)
  AND (getvariable('chosen').since IS NULL OR created_at >= make_timestamptz(getvariable('chosen').since::BIGINT))
  AND (getvariable('chosen').until IS NULL OR created_at < make_timestamptz(getvariable('chosen').until::BIGINT));

CREATE VIEW all_runs AS
SELECT * EXCLUDE (is_called_off) REPLACE (
           if(is_called_off, 'cancelled', outcome) AS outcome,
           if(is_called_off AND NOT rerun, 'cancelled', first_outcome) AS first_outcome,
           maybe_timed_out OR (is_called_off AND has_unread_cancel) AS maybe_timed_out,
           rerun OR has_copies IS true AS rerun, is_chore IS true AS is_chore, tests_code IS true AS tests_code),
       CASE WHEN outcome = 'skipped' THEN false
            WHEN outcome IN ('failure', 'cancelled') THEN true
            WHEN outcome = 'success' AND has_details THEN skipped_work IS NOT true
            WHEN outcome = 'success' AND elapsed_s < too_quick_s AND NOT rerun THEN false END AS did_work,
       period_of(created_at, 'W') AS week,
       outcome <> 'running' AND jobless IS NOT true AS can_have_jobs,
       can_have_jobs AND NOT has_details AS lacks_details,
       lacks_details AND gone IS NOT true AS can_get_details,
       can_have_jobs AND outcome <> 'skipped' AS uses_runners
FROM (SELECT *, outcome = 'failure' AND has_details AND only_gate_failed IS true AS is_called_off
      FROM chosen_runs LEFT JOIN run_traits USING (run_key) LEFT JOIN pipeline_traits USING (pipeline_key));

-- Details are sampled per pipeline, lane and week. A figure is an `estimate` if such a group lacks some, and `weight`
-- is how many runs each known one stands for: null if too few are known.
CREATE VIEW sampled_runs AS
SELECT *, bool_or(uses_runners AND lacks_details) OVER peers AS estimate,
       count(*) FILTER (uses_runners AND (has_details OR job_count > 0)) OVER peers AS known_peers,
       count(*) FILTER (uses_runners) OVER peers AS all_peers,
       CASE WHEN NOT uses_runners OR known_peers = all_peers THEN 1
            WHEN known_peers >= min_sample() THEN all_peers / known_peers END AS weight
FROM all_runs WINDOW peers AS (PARTITION BY pipeline_key, lane, week);

-- `place` is a run's random rank among those peers. Of a chore's runs, a few are enough.
CREATE MACRO placed_runs(rows, chores) AS TABLE
SELECT * REPLACE (is_small AS is_chore),
       row_number() OVER (PARTITION BY pipeline_key, lane, week, uses_runners
                          ORDER BY is_small AND NOT has_details, run_key) AS place,
       can_get_details AND is_small AND place > min_sample() AND NOT (is_key_lane AND outcome = 'failure') AS is_passed_over
FROM (SELECT *, is_chore OR list_contains(chores::TEXT[], pipeline) AS is_small FROM query_table(rows));

CREATE VIEW run_names AS SELECT run_key, project, source, pipeline, pipeline_key, lane, branch FROM chosen_runs;
CREATE MACRO is_chosen_job(job, stable_job, shard_group) AS accepts(getvariable('chosen').job, job)
    OR accepts(getvariable('chosen').job, stable_job) OR accepts(getvariable('chosen').job, shard_group);
-- `job_group` is what fails or slows down as one: all of a job's shards, or else the job.
CREATE MACRO with_names(rows) AS TABLE
SELECT * REPLACE (coalesce(stable_job, job) AS stable_job), coalesce(shard_group, stable_job, job) AS job_group,
       is_gate(project, job) AS is_gate
FROM query_table(rows) JOIN run_names USING (run_key) LEFT JOIN job_names USING (pipeline_key, job)
WHERE is_chosen_job(job, stable_job, shard_group);

CREATE VIEW selected_steps AS FROM with_names('stored_steps') WHERE accepts(getvariable('chosen').step, step);
-- Older files do not say whether a job had a runner. Where the provider's record named no pool, its times tell.
CREATE VIEW timed_jobs AS
SELECT *, outcome <> 'skipped' AND coalesce(had_runner, duration_s IS NOT NULL
              OR (outcome = 'cancelled' AND pool IS NULL AND started_at NOT IN (created_at, finished_at)), false) AS ran,
       -- GitHub looks for a runner for a day, or for one of its own until it says that it stopped.
       NOT ran AND outcome IN ('cancelled', 'failure') AND coalesce(seconds(created_at, finished_at) >= 86_100
           OR regexp_matches(error, '(?i)awaiting a runner|not acquired by runner'), false) AS never_served
FROM stored_jobs;
CREATE VIEW named_jobs AS
SELECT * REPLACE (
    CASE WHEN ran AND finished_at >= started_at THEN coalesce(duration_s, seconds(started_at, finished_at))
         WHEN ran THEN duration_s END AS duration_s,
    CASE WHEN needs_approval OR is_copy(outcome, created_at, finished_at) THEN NULL
         WHEN never_served THEN seconds(created_at, finished_at)
         WHEN ran AND started_at > created_at THEN seconds(created_at, started_at) ELSE queue_s END AS queue_s,
    CASE WHEN pool_id IS NULL THEN pool ELSE coalesce(pool_name, 'queue ' || pool_id) END AS pool)
FROM with_names('timed_jobs') LEFT JOIN azure_pools USING (source, pool_id);

-- A step filter also selects the jobs that have such a step, and a job or step filter the runs.
CREATE VIEW jobs_with_step AS FROM named_jobs SEMI JOIN selected_steps USING (run_key, job_id, attempt);
CREATE VIEW selected_jobs AS FROM query_table(if(getvariable('chosen').step IS NULL, 'named_jobs', 'jobs_with_step'));
CREATE VIEW runs_with_job AS FROM all_runs SEMI JOIN selected_jobs USING (run_key);
CREATE VIEW selected_runs AS
FROM query_table(if(getvariable('chosen').job IS NULL AND getvariable('chosen').step IS NULL, 'all_runs', 'runs_with_job'));

-- Each job of each run once, with its first and last result. Of namesakes, the failed one was re-run.
CREATE VIEW final_jobs AS
SELECT run_key, lane, job, stable_job, job_group, arg_max(outcome, attempt) AS outcome, arg_min(outcome, attempt) AS first_outcome,
       arg_max(url, attempt) AS url, arg_max(duration_s, attempt) AS duration_s,
       arg_max(outcome, attempt) FILTER (outcome IN ('success', 'failure')) IS NOT DISTINCT FROM 'failure' AS last_failed,
       min(attempt) > 1 AND NOT arg_min(coalesce(carried_over, false), attempt) AS starts_late,
       arg_max(error_ref IS NOT NULL AND error_checked IS NOT true, attempt) AS unchecked
FROM (SELECT *, row_number() OVER (PARTITION BY lane, run_key, job, attempt
                                   ORDER BY outcome <> 'failure', outcome <> 'cancelled', job_id) AS namesake
      FROM selected_jobs WHERE NOT is_gate)
GROUP BY run_key, lane, job, stable_job, job_group, namesake;
