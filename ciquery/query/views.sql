-- What every query reads. stored_* are the files of the selected weeks, and the variable `chosen` holds the filters.
-- The macros that the config decides (local_time, is_trunk, is_release, is_gate) come from views.py.

CREATE MACRO accepts(pattern, name) AS pattern IS NULL OR regexp_full_match(name, pattern::TEXT);
CREATE MACRO period_of(moment, freq) AS
    CASE freq WHEN 'D' THEN date_trunc('day', local_time(moment))
              WHEN 'W' THEN date_trunc('week', local_time(moment)) END::TIMESTAMP;
-- A build that fails in ten seconds is not fast.
CREATE MACRO is_timed_success(outcome, duration_s) AS outcome = 'success' AND duration_s IS NOT NULL;

-- The selected runs, whatever the job and step filters say.
CREATE VIEW all_runs AS
SELECT *, is_trunk(project, branch) AS on_trunk, is_release(project, branch) AS on_release,
       CASE WHEN event = 'schedule' THEN 'nightly'
            WHEN event IN ('pull_request', 'merge_queue') THEN event
            WHEN event = 'push' AND on_trunk THEN 'trunk'
            WHEN event IN ('push', 'manual') AND on_release THEN 'release'
            ELSE 'other' END AS lane,
       lane IN ('trunk', 'release', 'nightly') AS is_key_lane,
       period_of(created_at, 'W') AS week,
       outcome <> 'running' AND jobless IS NOT true AS can_have_jobs,
       can_have_jobs AND NOT has_details AS lacks_details,
       lacks_details AND gone IS NOT true AS can_get_details
FROM (SELECT stored.* EXCLUDE (project, source, repo, pipeline), stored.pipeline AS run_name,
             catalog.project, catalog.source, catalog.repo, catalog.pipeline
      FROM (SELECT *, catalog_key(provider, server, source, source_id, project, repo, pipeline_id, pipeline)
                      AS catalog_key FROM stored_runs) stored JOIN catalog USING (catalog_key))
WHERE accepts(getvariable('chosen').project, project) AND accepts(getvariable('chosen').pipeline, pipeline)
  AND accepts(getvariable('chosen').lane, lane) AND accepts(getvariable('chosen').branch, branch)
  AND (getvariable('chosen').since IS NULL OR created_at >= make_timestamptz(getvariable('chosen').since::BIGINT))
  AND (getvariable('chosen').until IS NULL OR created_at < make_timestamptz(getvariable('chosen').until::BIGINT));

-- Details are sampled per pipeline, lane and week. A figure is an `estimate` if such a group lacks some, and `weight`
-- is how many runs each known one stands for: null if too few are known.
CREATE MACRO scale_up(known, total) AS CASE WHEN known = total THEN 1 WHEN known >= min_sample() THEN total / known END;
CREATE VIEW sampled_runs AS
SELECT *, bool_or(lacks_details) OVER peers AS estimate,
       CASE WHEN NOT can_have_jobs THEN 1
            ELSE scale_up(count(*) FILTER (can_have_jobs AND (has_details OR job_count > 0)) OVER peers,
                          count(*) FILTER (can_have_jobs) OVER peers) END AS weight,
       -- A part of a job list is enough to time those jobs, but not to cost the run.
       CASE WHEN NOT can_have_jobs THEN 1
            ELSE scale_up(count(*) FILTER (can_have_jobs AND has_details) OVER peers,
                          count(*) FILTER (can_have_jobs) OVER peers) END AS whole_run_weight
FROM all_runs WINDOW peers AS (PARTITION BY project, pipeline, lane, week);

CREATE VIEW run_names AS SELECT run_key, project, source, pipeline, lane, branch FROM all_runs;
CREATE VIEW selected_steps AS
SELECT *, is_gate(project, job) AS is_gate FROM stored_steps JOIN run_names USING (run_key)
WHERE accepts(getvariable('chosen').job, job) AND accepts(getvariable('chosen').step, step);
CREATE VIEW named_jobs AS
SELECT *, is_gate(project, job) AS is_gate FROM stored_jobs JOIN run_names USING (run_key)
WHERE accepts(getvariable('chosen').job, job);

-- A step filter also selects the jobs that have such a step, and a job or step filter the runs.
CREATE VIEW jobs_with_step AS FROM named_jobs SEMI JOIN selected_steps USING (run_key, job_id, attempt);
CREATE VIEW selected_jobs AS FROM query_table(if(getvariable('chosen').step IS NULL, 'named_jobs', 'jobs_with_step'));
CREATE VIEW runs_with_job AS FROM all_runs SEMI JOIN selected_jobs USING (run_key);
CREATE VIEW selected_runs AS
FROM query_table(if(getvariable('chosen').job IS NULL AND getvariable('chosen').step IS NULL, 'all_runs', 'runs_with_job'));

-- Each job of each run once, with its first and last result. Of namesakes, the failed one was re-run.
CREATE VIEW final_jobs AS
SELECT run_key, lane, job, arg_max(outcome, attempt) AS outcome, arg_min(outcome, attempt) AS first_outcome,
       arg_max(url, attempt) AS url,
       min(attempt) > 1 AND NOT arg_min(coalesce(carried_over, false), attempt) AS starts_late,
       arg_max(error_ref IS NOT NULL AND error_checked IS NOT true, attempt) AS unchecked
FROM (SELECT *, row_number() OVER (PARTITION BY lane, run_key, job, attempt
                                   ORDER BY outcome <> 'failure', outcome <> 'cancelled', job_id) AS namesake
      FROM selected_jobs WHERE NOT is_gate)
GROUP BY run_key, lane, job, namesake;
