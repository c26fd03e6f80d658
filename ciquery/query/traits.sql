-- What the rules of inference/ look at. traits.py runs each of these, and fills in the values in braces.

-- A pull request has only its last push's sha, so the others are known by their repository, branch and time.
-- One branch can be offered to two targets at once; then the run's is not known.
run_pulls AS (
    SELECT run_key, min(number) AS pull_number, min(base) AS pull_base
    FROM stored_runs run JOIN pull_requests pull USING (source_id, head_branch)
    WHERE hosts_repository(provider) AND event = 'pull_request' AND pr_number IS NULL
      AND (run.sha = pull.head_sha OR run.head_repo_id = pull.head_repo_id)
      AND epoch_ms(created_at) BETWEEN opened_at - 60_000 AND coalesce(closed_at + 300_000, epoch_ms(created_at))
    GROUP BY run_key HAVING count(*) = 1
);

pool_names AS (
    SELECT source, pool_id, arg_max(pool, created_at) AS pool_name
    FROM named_runs WHERE pool_id IS NOT NULL GROUP BY ALL
);

-- Runs of one day with the same jobs are one line-up. `example` is the newest run in which the job passed.
job_histories AS (
    WITH dated AS MATERIALIZED (SELECT run_key, pipeline_key, created_at FROM keyed_runs),
    signed AS (SELECT run_key, attempt, sum(hash(job)) AS signature FROM stored_jobs GROUP BY ALL),
    examples AS (
        SELECT pipeline_key, min((run_key, attempt)) AS example, min(created_at) AS created_at
        FROM signed JOIN dated USING (run_key) GROUP BY pipeline_key, signature, epoch_ms(created_at) // 86_400_000),
    numbered AS (
        SELECT example[1] AS run_key, example[2] AS attempt,
               row_number() OVER (PARTITION BY pipeline_key ORDER BY created_at, example) AS lineup FROM examples)
    SELECT pipeline_key, job, list(lineup) FILTER (lineup IS NOT NULL) AS lineups,
           count(duration_s) FILTER (outcome = 'success') AS passes, count(*) FILTER (outcome = 'failure') AS failures,
           coalesce(sum(duration_s) FILTER (outcome = 'success'), 0) AS passed_s,
           max(struct_pack(at := coalesce(epoch_ms(dated.created_at), 0), run_key)) FILTER (outcome = 'success') AS example
    FROM stored_jobs JOIN dated USING (run_key) LEFT JOIN numbered USING (run_key, attempt)
    GROUP BY ALL ORDER BY pipeline_key, job
);

example_steps AS (
    SELECT run_key, job, step, coalesce(sum(duration_s), 0) AS seconds FROM stored_steps
    WHERE run_key IN (SELECT unnest($keys)) AND is_group IS NOT true GROUP BY ALL
);

failed_steps AS (
    SELECT DISTINCT run_key, step FROM stored_steps WHERE outcome = 'failure' AND job IN (SELECT unnest($jobs))
);

-- The columns from `runs` on are those of Behaviour in inference/roles.py.
job_behaviour AS (
    WITH attempts AS (
        SELECT run_key, attempt, min(finished_at) FILTER (outcome IN ('failure', 'cancelled')) AS first_trouble,
               max(started_at) FILTER (duration_s >= {brief_s}) AS last_work_start,
               max(finished_at) FILTER (duration_s >= {brief_s}) AS last_work_end
        FROM stored_jobs GROUP BY ALL),
    placed AS (
        SELECT pipeline_key, run_key, run_at, job, outcome, duration_s, outcome IN ('success', 'failure') AS is_decided,
               event = 'pull_request' AND outcome = 'failure' AS fails_review, started_at >= last_work_end AS follows_work,
               (first_trouble < finished_at) IS true AS follows_trouble,
               (last_work_start >= finished_at) IS true AS precedes_work
        FROM stored_jobs
        JOIN (SELECT run_key, pipeline_key, event, coalesce(epoch_ms(created_at), 0) AS run_at FROM keyed_runs)
        USING (run_key) JOIN attempts USING (run_key, attempt))
    SELECT pipeline_key, coalesce(stable_job, job) AS job, list(DISTINCT job) AS raw_names,
           max(struct_pack(at := run_at, run_key, job)) FILTER (outcome = 'success') AS example,
           quantile_disc(duration_s, 0.75) FILTER (outcome = 'success') AS usual_s,
           count(*) FILTER (is_decided) AS runs, count(*) FILTER (is_decided AND duration_s < {brief_s}) AS brief_runs,
           count(*) FILTER (outcome = 'failure') AS failures,
           count(*) FILTER (outcome = 'failure' AND follows_trouble) AS echoes,
           count(follows_work) FILTER (is_decided) AS runs_with_work,
           count(*) FILTER (is_decided AND follows_work) AS runs_after_work,
           count(*) FILTER (outcome = 'success' AND precedes_work) AS passes_before_work,
           count(*) FILTER (fails_review) AS review_failures,
           count(*) FILTER (fails_review AND NOT precedes_work AND NOT follows_trouble) AS review_stops
    FROM placed LEFT JOIN job_names USING (pipeline_key, job) GROUP BY 1, 2 ORDER BY 1, 2
);

-- `lone_gate` is the first gate to fail, in a run that failed for no other visible reason. `broken` are the runs
-- in which an admitting job failed while it prepared itself.
run_traits AS (
    WITH flagged AS (
        SELECT run_key, job, attempt, outcome, finished_at, run_failed, skips_groups, attempt = last_attempt AS is_last,
               is_gate(project, job) AS is_stated_gate, is_stated_gate OR (sums_up OR waits) IS true AS is_gate,
               is_stated_gate OR (sums_up AND event = 'pull_request') IS true AS sees_cancels,
               (outcome = 'failure' AND admits AND event = 'pull_request' AND coalesce(duration_s, 0) < {brief_s}
                AND NOT list_contains($broken::BIGINT[], run_key)) IS true AS is_refusal,
               outcome = 'failure' AND NOT is_gate AND NOT is_refusal AS is_real_failure,
               error_ref IS NOT NULL AND error_checked IS NOT true AS is_unread,
               shortest_work_s IS NOT NULL AND outcome <> 'skipped' AND (is_last OR outcome = 'success') AS is_work,
               is_work AND coalesce(duration_s < shortest_work_s, false) AS did_no_work
        FROM stored_jobs
        JOIN (SELECT run_key, pipeline_key, project, event, attempt AS last_attempt, outcome = 'failure' AS run_failed,
                     skipped_groups IS NOT NULL AS skips_groups FROM keyed_runs) USING (run_key)
        LEFT JOIN job_roles USING (pipeline_key, job)),
    summed AS (
        SELECT run_key,
               NOT bool_or(is_work AND NOT did_no_work) AND bool_or(outcome = 'skipped' OR did_no_work OR skips_groups)
                   AS skipped_work,
               bool_or(is_real_failure AND is_last) AS has_failed_job,
               NOT bool_or(outcome = 'failure' AND NOT sees_cancels AND is_last)
                   AND bool_or(outcome = 'failure' AND is_last)
                   AND bool_or(outcome = 'cancelled' AND is_last) AS only_gate_failed,
               bool_or(outcome = 'cancelled' AND is_unread) AS has_unread_cancel,
               bool_or(is_refusal AND is_last) AND NOT bool_or(is_real_failure) AS was_refused,
               bool_or(is_refusal AND attempt = 1) AND NOT bool_or(is_real_failure AND attempt = 1) AS first_refused,
               bool_or(is_refusal) AS has_refusal,
               CASE WHEN bool_or(run_failed) AND NOT only_gate_failed AND NOT has_failed_job AND NOT has_refusal
                    THEN arg_min(job, (finished_at, job)) FILTER (outcome = 'failure' AND is_last) END AS lone_gate
        FROM flagged GROUP BY run_key)
    FROM summed
    WHERE skipped_work OR has_failed_job OR only_gate_failed OR has_refusal OR lone_gate IS NOT NULL
);

-- Anything can also be started by hand, so that says nothing of what starts a pipeline.
pipeline_behaviour AS (
    SELECT pipeline_key, project, pipeline, count(*) FILTER (outcome <> 'skipped') AS runs,
           bool_or(event IN ('push', 'pull_request', 'merge_queue') OR event IS NULL) AS starts_on_changes,
           bool_and(is_housekeeping(provider, trigger)) FILTER (trigger IS NOT NULL AND event <> 'manual') IS true
               AS starts_on_housekeeping,
           bool_and(is_started_by_provider(provider, trigger)) IS true AS is_the_providers,
           bool_or(is_key_lane) AS may_be_evidence,
           median(elapsed_s) FILTER (outcome = 'success') AS usual_s,
           max(struct_pack(at := coalesce(epoch_ms(created_at), 0), run_key))
               FILTER (outcome = 'success' AND job_count > 0) AS example,
           count(*) FILTER (outcome = 'success' AND has_details AND skipped_work) AS skipped_runs,
           quantile_disc(elapsed_s, 0.02) FILTER (outcome = 'success' AND has_details AND skipped_work IS NOT true)
               AS quickest_s,
           quantile_disc(elapsed_s, {nearly_all}) FILTER (outcome = 'success' AND has_details AND skipped_work)
               AS skipping_s,
           quantile_disc(elapsed_s, {nearly_all}) FILTER (outcome = 'failure' AND was_refused) AS refusal_s
    FROM laned_runs LEFT JOIN run_traits USING (run_key) GROUP BY ALL ORDER BY pipeline_key
);
