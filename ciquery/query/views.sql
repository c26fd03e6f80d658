-- What several metrics read. filters.py defines the selected `runs`, `jobs` and `steps`, and `all_runs`: the selected
-- runs, whatever the job and step filters say.

-- Details are sampled among peers: the runs of one pipeline, lane and week. A figure is an `estimate` if such a group
-- lacks some, and `weight` is how many runs each known one stands for: null if too few are known.
sampled_runs AS (
    SELECT runs.*, estimate, known_peers, all_peers,
           CASE WHEN NOT uses_runners OR known_peers = all_peers THEN 1
                WHEN known_peers >= min_sample() THEN all_peers / known_peers END AS weight
    FROM all_runs runs JOIN (  -- A window would say the same, and take five times as long.
        SELECT pipeline_key, lane, week, bool_or(uses_runners AND lacks_details) AS estimate,
               count(*) FILTER (uses_runners AND (has_details OR job_count > 0)) AS known_peers,
               count(*) FILTER (uses_runners) AS all_peers
        FROM all_runs GROUP BY ALL) peers
    ON runs.pipeline_key = peers.pipeline_key AND runs.lane = peers.lane AND runs.week IS NOT DISTINCT FROM peers.week
);

-- `place` is a run's random rank among its peers. Sync needs the details of only a few of a chore's runs, and the
-- others are `is_passed_over`. The parameter `chores` names further pipelines to take for chores.
placed_runs AS (
    SELECT * REPLACE (is_small AS is_chore),
           row_number() OVER (stratum ORDER BY is_small AND NOT has_details, run_key) AS place,
           count(*) OVER stratum AS peers, count(*) FILTER (outcome = 'failure') OVER stratum AS peers_failed,
           sum(capped_s) OVER stratum AS peers_capped_s,
           can_get_details AND is_small AND place > min_sample() AND NOT (is_key_lane AND outcome = 'failure')
               AS is_passed_over
    -- An update can come days after a run's end, so its length is capped at 12 hours.
    FROM (SELECT *, is_chore OR list_contains($chores::TEXT[], pipeline) AS is_small,
                 least(greatest(elapsed_s, 1), 43_200) AS capped_s FROM runs)
    WINDOW stratum AS (PARTITION BY pipeline_key, lane, week, uses_runners)
);

jobs_with_logs AS (
    FROM jobs LEFT JOIN logs USING (run_key, job_id, attempt)
);

-- Each job of each run once, with its first and last result. Where jobs of a run share a name, a later
-- attempt is taken to be the re-run of the one that failed.
final_jobs AS (
    SELECT run_key, lane, job, stable_job, job_group, any_value(shortest_work_s) AS shortest_work_s,
           bool_or(is_gate) AS is_gate, bool_or(is_stated_gate) AS is_stated_gate,
           bool_or(is_echo) AND NOT bool_or(is_cause) AS is_echo, bool_or(is_refusal) AS has_refused,
           arg_max(outcome, attempt) AS outcome, arg_min(outcome, attempt) AS first_outcome,
           max(attempt) AS attempt, arg_max(job_id, attempt) AS job_id, bool_or(timed_out) IS true AS timed_out,
           arg_max(url, attempt) AS url, arg_max(duration_s, attempt) AS duration_s,
           arg_max(outcome, attempt) FILTER (outcome IN ('success', 'failure')) IS NOT DISTINCT FROM 'failure'
               AS last_failed,
           min(attempt) > 1 AND NOT arg_min(coalesce(carried_over, false), attempt) AS starts_late,
           arg_max(error_ref IS NOT NULL AND error_checked IS NOT true, attempt) AS unchecked
    FROM (SELECT *, row_number() OVER (PARTITION BY lane, run_key, job, attempt
                                       ORDER BY outcome <> 'failure', outcome <> 'cancelled', job_id) AS namesake
          FROM jobs)
    GROUP BY run_key, lane, job, stable_job, job_group, namesake
);
