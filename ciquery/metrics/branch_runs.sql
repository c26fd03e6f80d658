-- What the jobs and steps of the runs in `watched` show. branch_runs.py describes the columns of `listed_runs`.
-- Lists and texts are gathered only from the few rows that need them, because that is most of the cost.

-- A step that is allowed to fail may be reported as a pass with an error.
watched_steps AS NOT MATERIALIZED (
    SELECT run_key, job_id, attempt, number, step, duration_s, step_work(step) AS work,
           if(outcome = 'success' AND error IS NOT NULL, 'failure', outcome) AS outcome
    FROM stored_steps SEMI JOIN watched USING (run_key) WHERE is_group IS NOT true),

step_sums AS (
    SELECT run_key, job_id, attempt,
           bool_or(outcome = 'success' AND work IN ('test', 'build', 'lint')) AS runs_work,
           coalesce(sum(duration_s) FILTER (outcome = 'success' AND work IN ('test', 'build', 'other')), 0) AS steps_s,
           max(duration_s) FILTER (outcome = 'success' AND work IN ('test', 'build')) AS proving_step_s
    FROM watched_steps GROUP BY ALL),

odd_steps AS (
    SELECT run_key, job_id, attempt, arg_min(step, number) FILTER (outcome = 'failure') AS failed_step,
           bool_or(work NOT IN ('', 'other')) AS skips_work,
           list(step) FILTER (work = 'test') AS skipped_tests,
           list(step) FILTER (work <> '') AS skipped_steps
    FROM watched_steps WHERE outcome = 'failure' OR (outcome = 'skipped' AND work <> '') GROUP BY ALL),

-- `work_s` is the time in steps that may be the job's work. Where steps are not known, it is the job's own time.
judged AS MATERIALIZED (
    SELECT * REPLACE (last_failed AND NOT is_stated_gate AS last_failed),
           coalesce(steps_s, duration_s, 0) AS work_s, outcome = 'success' AS has_passed,
           has_passed AND (duration_s < shortest_work_s
                           OR (skips_work AND NOT runs_work AND work_s < {shortest_work_s})) IS true AS did_no_work,
           has_passed AND NOT did_no_work AND NOT is_gate AND named <> 'aside' AS may_prove,
           skips_work IS NOT true AND work_s >= {shortest_work_s} AS is_long,
           steps_s >= {shortest_step_s} AND skipped_steps IS NULL AS is_whole,
           may_prove AND named IN ('test', 'build') AND (proving_step_s IS NOT NULL OR is_long OR is_whole) IS true
               AS proves_by_name,
           proves_by_name OR (may_prove AND proving_step_s >= {shortest_step_s}) IS true AS proves,
           proves OR (may_prove AND named <> 'lint' AND is_long) AS has_worked,
           if(runs_work, skipped_tests, skipped_steps) AS left_out
    FROM (SELECT *, job_work(job) AS named
          FROM (FROM final_jobs WHERE {jobs_of}) JOIN (SELECT run_key, pipeline_key FROM watched) USING (run_key))
    LEFT JOIN step_sums USING (run_key, job_id, attempt) LEFT JOIN odd_steps USING (run_key, job_id, attempt)),

-- A group of shards counts as one job.
grouped AS (
    SELECT run_key, job_group AS job, bool_or(last_failed) AS failed, bool_or(outcome = 'failure') AS ends_failed,
           bool_and(has_passed) AND NOT bool_and(did_no_work) AS passed,
           bool_or(outcome = 'cancelled' AND unchecked) AS is_cut_off,
           bool_or(failed) OVER same_job AS ever_failed,
           bool_or(failed OR bool_or(has_passed)) OVER same_job AS ever_ran,
           passed AND bool_or(shortest_work_s IS NOT NULL) AS work_passed,
           list(stable_job) FILTER (stable_job <> job_group) AS shards
    FROM judged WHERE NOT is_stated_gate GROUP BY run_key, pipeline_key, job_group
    WINDOW same_job AS (PARTITION BY pipeline_key, job_group)),

job_lists AS (
    SELECT run_key, list_sort(list(job) FILTER (failed)) AS failed, list(job) FILTER (passed AND ever_failed) AS passed,
           list(job) FILTER (NOT passed AND NOT failed) AS undecided,
           list(job) FILTER (NOT passed AND NOT failed AND ever_ran) AS omitted,
           list(job) FILTER (failed AND NOT ends_failed) AS unfixed, list(job) FILTER (is_cut_off) AS cut_off,
           count(*) FILTER (passed) AS passes, bool_or(work_passed) AS work_passed,
           flatten(list(shards) FILTER (ever_failed AND shards IS NOT NULL)) AS shards
    FROM grouped GROUP BY run_key),

failure_lists AS (
    SELECT run_key, list(struct_pack(job := job_group, names, url, is_echo, steps, duration_s)) AS failures
    FROM (SELECT run_key, job_group, list([job, stable_job]) AS names, arg_min(url, job) AS url,
                 bool_and(is_echo) AS is_echo, list(failed_step) FILTER (failed_step IS NOT NULL) AS steps,
                 max(duration_s) FILTER (NOT timed_out) AS duration_s
          FROM judged WHERE last_failed GROUP BY run_key, job_group)
    GROUP BY run_key),

light_lists AS (
    SELECT run_key, list(struct_pack(job, stable_job, duration_s, did_no_work, has_worked, is_gate,
                                     ran_work := runs_work IS true, skipped_steps := left_out, failed_step)) AS light_passes
    FROM judged WHERE has_passed AND (NOT has_worked OR left_out IS NOT NULL) GROUP BY run_key),

-- Of a run's jobs that prove something, the one with the plainest name, and then the longest.
proofs AS (
    SELECT run_key, max(struct_pack(is_test := named = 'test', is_build := named = 'build',
                                    duration_s := coalesce(duration_s, 0), job)) AS proof
    FROM judged WHERE proves GROUP BY run_key),

listed_runs AS (
    FROM watched LEFT JOIN job_lists USING (run_key) LEFT JOIN failure_lists USING (run_key)
    LEFT JOIN light_lists USING (run_key) LEFT JOIN proofs USING (run_key))
