"""The Python API: each method applies the filters and hands over to one metric."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from ciquery.cache import Cache
from ciquery.core.config import FILE_NAME, Config, load
from ciquery.core.errors import CiqueryError
from ciquery.metrics import (
    assumptions,
    azp,
    breakages,
    causes,
    chronic,
    commits,
    comparison,
    cost,
    coverage,
    critical_path,
    durations,
    failing_tests,
    failure_split,
    feedback,
    flakes,
    health,
    machines,
    pool_outages,
    queues,
    rates,
    releases,
    shortages,
    slowdowns,
    tables,
    timeline,
    timeouts,
    what_if,
)
from ciquery.problems import problems
from ciquery.problems.targets import targets
from ciquery.query import Filters, Query
from ciquery.query.names import warn_of_unknown_names
from ciquery.release import readiness
from ciquery.sample import ensure_sample

MAX_ROWS = 5_000_000
"""About 2 GB of memory."""


def for_users(frame: pd.DataFrame, query: Query, freq: str | None, is_own_sql: bool = False) -> pd.DataFrame:
    """A metric's frame without its columns for internal use, and with what a chart's subtitle needs."""
    if not is_own_sql:
        frame = frame.drop(columns=["run_keys", "points", "members", "spares_a_lane"], errors="ignore")
        frame = frame.assign(stable_job=frame["job"]) if "job" in frame and "stable_job" not in frame else frame
    zone = query.config.timezone
    moments = {"since": query.since, "until": query.until, "now": query.now}
    frame.attrs |= {name: moment and moment.astimezone(zone).isoformat() for name, moment in moments.items()}
    frame.attrs |= {"simulated": query.simulated_until is not None, "lane": query.names.get("lane")}
    frame.attrs |= {"timezone": str(zone), "freq": freq, "currency": query.config.currency}
    return frame


@dataclass(frozen=True, eq=False)
class History:
    """A cache of CI runs. Every method returns a plain DataFrame, and none touches the network.

    All take the filters project, pipeline, job, step, lane and branch (a name, a list, or a pattern with `*`), and
    since and until (a date, a timestamp, an ISO week, a month, a quarter, an age such as "8w", or a tag). `freq` is
    "D", "W", "M" or "Q", and a `week` may be a month or a quarter too. Columns in _s are seconds and
    those in _h hours. `estimate` marks a row that rests on part of the runs, and `url` links to evidence.
    """

    query: Query

    @property
    def path(self) -> Path:
        return self.query.cache.root

    @property
    def config(self) -> Config:
        return self.query.config

    @property
    def simulated(self) -> bool:
        return self.query.simulated_until is not None

    @property
    def now(self) -> datetime:
        return self.query.now

    @property
    def projects(self) -> list[str]:
        """The projects with runs in the cache, the configured ones first."""
        cached = sorted({entry["project"] for entry in self.query.catalog})
        names = dict.fromkeys([*self.config.projects, *cached])
        return [name for name in names if name in cached and self.query.accepts("project", name)]

    def __repr__(self) -> str:
        kind = "SIMULATED sample history" if self.simulated else "CI history"
        return f"<{kind}: {', '.join(self.projects) or 'empty'}>"

    def where(self, **filters: Unpack[Filters]) -> "History":
        """The same history with default filters. A call's own filter replaces the default of the same name."""
        query = self.query.where(**filters)
        warn_of_unknown_names(query, [key for key, value in filters.items() if value is not None])
        return History(query)

    def _ask(self, metric: Callable[..., pd.DataFrame], filters: Filters, **arguments: Any) -> pd.DataFrame:
        query = self.where(**filters).query
        frame = query.at_one_commit(partial(metric, **arguments))
        if frame.empty and query.names.get("lane") == ("trunk",):
            assumptions.warn_of_idle_trunks(query)
        return for_users(frame, query, arguments.get("freq"), is_own_sql=metric is Query.user_sql)

    def runs(self, *, max_rows: int | None = MAX_ROWS, **filters: Unpack[Filters]) -> pd.DataFrame:
        """One row per run or build, oldest first. More than `max_rows` is an error; None allows any number.

        Main columns: project, pipeline, run_id, lane, branch, sha, outcome, created_at, duration_s, has_details, url.
        """
        return self._ask(tables.table_rows, filters, table="runs", max_rows=max_rows)

    def jobs(self, *, max_rows: int | None = MAX_ROWS, **filters: Unpack[Filters]) -> pd.DataFrame:
        """One row per job in any attempt, up to `max_rows`.

        Main columns: project, pipeline, run_id, job, attempt, outcome, duration_s, pool, runner, queue_s, error,
        cause, url.
        """
        return self._ask(tables.table_rows, filters, table="jobs", max_rows=max_rows)

    def steps(self, *, max_rows: int | None = MAX_ROWS, **filters: Unpack[Filters]) -> pd.DataFrame:
        """One row per step of such a job, up to `max_rows`.

        Main columns: project, pipeline, run_id, job, attempt, number, step, outcome, duration_s, error.
        """
        return self._ask(tables.table_rows, filters, table="steps", max_rows=max_rows)

    def sql(self, query: str, **filters: Unpack[Filters]) -> pd.DataFrame:
        """`query` is one read-only DuckDB SELECT over the filtered runs, jobs and steps, which join on run_key."""
        return self._ask(Query.user_sql, filters, sql=query)

    def step_durations(self, freq: str | None = None, by: str = "job", **filters: Unpack[Filters]) -> pd.DataFrame:
        """How long each step's successes take. `freq` adds period and partial.

        With `by` "step" there is one row for a step across all jobs and lanes, with jobs, pipelines and measured_h.

        Columns: project, pipeline, lane, job, stable_job, step, n, median_s, p90_s, total_h, estimate,
        per_job (how often a passed job runs it), shard_group.
        """
        return self._ask(durations.step_durations, filters, freq=freq, by=by)

    def job_durations(self, freq: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """How long each job's successes take. `freq` adds period and partial.

        Columns: project, pipeline, lane, job, stable_job, n, median_s, p90_s, total_h, estimate.
        """
        return self._ask(durations.job_durations, filters, freq=freq)

    def run_durations(self, freq: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """How long runs take that do their work and pass at once. `freq` adds period and partial.

        Columns: project, pipeline, lane, n, median_s, p90_s.
        """
        return self._ask(durations.run_durations, filters, freq=freq)

    def failure_rates(self, by: str = "pipeline", freq: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """failed / (passed + failed), `by` "pipeline", "job", "step", "branch" or "lane", and with `freq` by period.

        By lane, chores are left out unless a pipeline filter asks for them.

        Columns: project, pipeline, lane, passed, failed, cancelled, unknown, failure_rate, rate_low, rate_high (95%),
        first_try_failure_rate, first_try_passed, first_try_failed, unresolved, maybe_failed, in_breakages, is_chore,
        skipped_work (not counted), cancelled_failing (cancelled after a job failed), estimate, url,
        refused (pull request runs that were not admitted; not counted).
        """
        return self._ask(rates.failure_rates, filters, by=by, freq=freq)

    def rate_changes(self, week: str | None = None, by: str = "pipeline", **filters: Unpack[Filters]) -> pd.DataFrame:
        """`week` (default: the last complete one) against the four before, `by` "pipeline", "job" or "lane".

        Columns: those of `compare`, and partial and partial_before.
        """
        return self._ask(comparison.rate_changes, filters, week=week, by=by)

    def compare(
        self, before: Filters, after: Filters, by: str = "pipeline", **filters: Unpack[Filters]
    ) -> pd.DataFrame:
        """Two selections, `before` and `after`, each a dict of filters, `by` "pipeline", "job" or "lane".

        Columns: project, pipeline, lane; passed, failed, maybe_failed, failure_rate and median_s, each with _before and
        _after; change, p_value, changed (beyond doubt), newly_failing (it only passed before), estimate, url.
        """
        old, new = (self.where(**filters).where(**side).query for side in (before, after))
        return self._ask(
            lambda own: comparison.compare(own.with_filters_of(old), own.with_filters_of(new), by), filters
        )

    def failure_changes(self, week: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """New, ongoing and fixed failures of `week` (default: the last complete one) on trunk, release and nightly.

        Columns: project, branch, lane, pipeline, job, stable_job, status, red, chronic, failures, failures_before,
        since, url, repo, last_good_sha, first_bad_sha.
        """
        return self._ask(health.failure_changes, filters, week=week)

    def chronic_failures(self, week: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Pipelines that were red or cancelled all through `week` (default: the last complete one) and the two before.

        Columns: project, branch, lane, pipeline, state, since, never_passed, runs, job_pass_rate,
        job_pass_rate_before, newly_failing, newly_passing (lists of jobs), url.
        """
        return self._ask(chronic.chronic_failures, filters, week=week)

    def breakages(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Times in which a job suddenly failed on many unrelated branches, those that hit the most runs first.

        Columns: project, pipeline, job, stable_job, started_at, ended_at, last_seen, failures, tries, branches, runs,
        cause (shared by jobs that broke together), cause_runs, estimate, url, message (what most of their logs say),
        with_message, cause_h (runner-hours of the runs that the cause hit).
        """
        return self._ask(breakages.breakages, filters)

    def feedback_times(self, by: str = "project", freq: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """From a pull request's push to its last result, `by` "project" or "pipeline"; `freq` adds periods.

        Columns: project, n, median_s, p90_s, waiting_s, running_s (medians), unanswered (pushes left out),
        share (of all pushes), regular, estimate, url.
        """
        return self._ask(feedback.feedback_times, filters, by=by, freq=freq)

    def failure_causes(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Failed jobs, grouped by the line of their log that explains them, or else by their step and message.

        Columns: project, lane, category, step, message (with what varies masked), failures, runs, pipelines,
        first_seen, last_seen, url, branches, job, stable_job, example, from_log, logs_read, failed_jobs, estimate.
        """
        return self._ask(causes.failure_causes, filters)

    def failure_split(self, freq: str | None = "W", **filters: Unpack[Filters]) -> pd.DataFrame:
        """How much of each lane's failures is the infrastructure, the code, or unknown. `freq` None gives one total.

        Columns: project, lane, origin, period, failures (jobs), share, wasted_h (of those jobs), wasted_share,
        estimate, url, partial.
        """
        return self._ask(failure_split.failure_split, filters, freq=freq)

    def failing_tests(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """The tests that failed jobs' logs name, those that failed on the most commits first.

        Columns: project, test, failures, commits, branches, flakes (commits on which the job also passed), wasted_h,
        first_seen, last_seen, url, job, stable_job, logs_read, failed_jobs, estimate.
        """
        return self._ask(failing_tests.failing_tests, filters)

    def flaky_jobs(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Jobs that both failed and passed on one commit, most costly first.

        Columns: project, pipeline, job, stable_job, flakes, commits, flake_rate, wasted_h, waited_h, last_seen, url,
        estimate.
        """
        return self._ask(flakes.flaky_jobs, filters)

    def slowdowns(
        self, speedups: bool = False, level: str = "step", drifts: bool = False, **filters: Unpack[Filters]
    ) -> pd.DataFrame:
        """Lasting rises in durations, most costly first; with `speedups` the falls too, and with `drifts` slow growth.

        `level` is "step", "job", "pipeline", or "any" for each change once, at the deepest level that explains it.
        Shards are summed under their group's name. The frame's attrs count the series: "checked" and "too_thin".

        Columns: project, pipeline, job, step, lane, branch, changed_at, before_s, after_s, n_before, n_after, ended_at,
        last_seen, last_good_sha, first_bad_sha, compare_url, hours_per_week, cause, estimate, url,
        level, repo, stable_job, last_good_at, first_bad_at, kind (shift, moved or drift), runs_per_week,
        likely_sha, likely_title, likely_chance, likely_url, is_outside (the cause is probably no commit),
        shards, shard_before_s, shard_after_s (of one shard),
        moved_with, total_before_s, total_after_s, run_before_s, run_after_s (these five of a move),
        rate_per_month, drifted_until (these two of a drift), changed_again_at, newest_s.
        """
        return self._ask(slowdowns.slowdowns, filters, speedups=speedups, level=level, drifts=drifts)

    def timings(self, level: str = "step", **filters: Unpack[Filters]) -> pd.DataFrame:
        """The durations in which `slowdowns` looks for a change at this `level`: one per run, with shards summed.

        Columns: project, pipeline, lane, job, stable_job, step, started_at (of the run), duration_s, outcome, url,
        shards.
        """
        return self._ask(slowdowns.timings, filters, level=level)

    def branch_health(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Green, red, flaky, stale or (always) cancelled, for each pipeline on each trunk and release branch.

        Columns: project, repo, branch, lane, pipeline, state, red_since, failing_jobs, last_green_sha, last_sha,
        last_run_at, runs, outages, time_to_recover_s, estimate, url.
        """
        return self._ask(health.branch_health, filters)

    def problems(self, period: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """What is wrong in a `period`, or between since and until: what blocks a release, and then what costs most.

        The period is a week, a month, a quarter or "TAG..TAG". By default it is the weekly report's week.

        Columns: project, kind, subject, state (new, worse, ongoing or ended), since, ended_at, runner_h, waited_h,
        runs_failed, owner, text, url, run_ids, blocks_release, symptoms.
        """
        return self._ask(problems, filters, period=period)

    def targets(self, period: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Each target that the config states, in a `period` as `problems` takes it. Times are in seconds.

        Columns: project, name, value, target, met (null where it cannot be told), text, trend (oldest first), periods.
        """
        return self._ask(targets, filters, period=period)

    def readiness(self, sha: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """The release verdict for each branch's newest commit, or for `sha`: a tag, or seven characters or more.

        Columns: project, repo, branch, sha, verdict, reason, last_ready_sha, last_run_at, url,
        evidence (commit, merge queue, pull request or earlier commit), evidence_at, also_red (not required), notes,
        why (the reason in brief, and without advice).
        """
        return self._ask(readiness.readiness, filters, sha=sha)

    def blockers(self, sha: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """The jobs that make `readiness` of the same `sha` say "not ready", the newest first.

        Columns: project, repo, branch, sha, lane, pipeline, job, stable_job, since, runs, url, last_good_sha,
        first_bad_sha, last_bad_sha, on_trunk (of a release branch's job: fails, fixed or passes), trunk_bad_sha,
        trunk_fix_sha, trunk_url, trunk_text, cause, owner.
        """
        return self._ask(readiness.blockers, filters, sha=sha)

    def required_results(self, sha: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """What `readiness` of the same `sha` rests on: one row per required pipeline or job, or gap in the data.

        Columns: project, repo, branch, sha, pipeline, verdict, reason, result_sha, url, job, stable_job.
        """
        return self._ask(readiness.required_results, filters, sha=sha)

    def conditions(self, sha: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """The six conditions behind `readiness` of the same `sha`. A commit is ready when all are met.

        Columns: project, repo, branch, sha, name, state (met, failed or unknown), reason, url.
        """
        return self._ask(readiness.conditions, filters, sha=sha)

    def commits(self, base: str, head: str, **filters: Unpack[Filters]) -> pd.DataFrame:
        """The commits after `base` up to `head`, oldest first. Each is a tag, or seven characters or more of a sha.

        Columns: sha, title, pr_number, url, project, pr_url, estimate (sync has not fetched this range in full, so
        commits that started no run are missing).
        """
        return self._ask(commits.commits, filters, base=base, head=head)

    def suspects(self, changes: pd.DataFrame, **filters: Unpack[Filters]) -> pd.DataFrame:
        """The commits in the range of each of the `changes`: rows of `slowdowns`, `blockers` or `failure_changes`.

        Columns: pipeline, job, stable_job, step, last_good_sha, first_bad_sha, and those of `commits`.
        """
        return self._ask(commits.suspects, filters, changes=changes)

    def compare_releases(
        self, before: str | None = None, after: str | None = None, by: str = "pipeline", **filters: Unpack[Filters]
    ) -> pd.DataFrame:
        """Two release branches, or the periods that led up to two tags, `by` "pipeline", "job" or "lane".

        `after` defaults to the newest release, and `before` to the one before it.

        Columns: those of `compare`, and before and after (the releases' names).
        """
        return self._ask(releases.compare_releases, filters, before=before, after=after, by=by)

    def queue_times(self, by: str = "pool", freq: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Waits for a runner, `by` "pool", "hour" (and pool), "job" or "project", and with `freq` by period.

        Columns: project, pool, n, median_s, p90_s, waited_h, never_served, starved, is_chore, estimate, url.
        """
        return self._ask(queues.queue_times, filters, by=by, freq=freq)

    def critical_path(self, by: str = "job", **filters: Unpack[Filters]) -> pd.DataFrame:
        """The jobs, or `by` "step" the steps, that decide when a pipeline's runs end.

        Columns: project, pipeline, job, stable_job, share (of the runs on whose path it is), waiting_s, running_s
        (what it spends there), gain_s (how much shorter the median run would be without it), starts_at_s,
        median_s (of the runs), runs, url.
        """
        return self._ask(critical_path.critical_path, filters, by=by)

    def what_if(
        self,
        durations: Mapping[str, float] | None = None,
        add_runners: Mapping[str, int] | None = None,
        **filters: Unpack[Filters],
    ) -> pd.DataFrame:
        """Replays the real runs with a change. `durations` has a factor for each job, of which 0 removes it, and
        `add_runners` how many more machines there are like each one.

        Columns: project, pipeline, median_s (of passed runs), replayed_s (unchanged), after_s, waited_h,
        replayed_waited_h, after_waited_h, runs, is_changed (the change bears on it),
        no_prediction (why an after is null).
        """
        return self._ask(what_if.what_if, filters, durations=durations or {}, add_runners=add_runners or {})

    def machines(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """The runners that last. Those that are linked by the pools which they serve are one fleet.

        Columns: project, runner, fleet, jobs, busy_h, first_seen, last_seen, bad_jobs (that fail on it alone), pools.
        """
        return self._ask(machines.machines, filters)

    def machine_failures(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Jobs that fail on one machine far more often than elsewhere.

        Columns: project, pipeline, job, stable_job, runner, failures, tries, failures_elsewhere, tries_elsewhere,
        since, last_seen, wasted_h, url.
        """
        return self._ask(machines.machine_failures, filters)

    def shortages(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """What work is starved of, each told once, the longest waited for first.

        Columns: project, kind (fleet, pool, or jobs that wait together), name, machines, pools, jobs, n, median_s,
        p90_s, waited_h, busy_h, never_served, estimate, url.
        """
        return self._ask(shortages.shortages, filters)

    def runner_load(self, name: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """How many jobs ran and waited over time, for a `name` of `shortages`. Default: the one most waited for.

        Columns: project, name, estimate, at, waiting, running.
        """
        return self._ask(shortages.runner_load, filters, name=name)

    def pool_outages(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Stretches in which pools had no machine while their work waited.

        Columns: project, fleet, pools, started_at, ended_at, hours, jobs, longest_wait_s, waited_h, url, run_ids.
        """
        return self._ask(pool_outages.pool_outages, filters)

    def runner_hours(self, by: str = "pipeline", freq: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Runner time `by` "pipeline", "project", "job", "outcome", "pool" or "kind" of step; `freq` adds periods.

        By "overhead", it is the time of steps for set-up, checkout, caches and artifacts, beside the work itself.

        Columns: project, pipeline, lane, runner_h (scaled up to all runs), low_h, high_h (95%), measured_h, runs,
        with_details, estimate, cost (where the config has a price), unpriced_h, share (of the project's time).
        """
        return self._ask(cost.runner_hours, filters, by=by, freq=freq)

    def timeline(self, run_id: str | int | None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """The jobs of the run with this `run_id`.

        Columns: project, pipeline, run_id, job, stable_job, attempt, outcome, queued_at, started_at, finished_at,
        queue_s, duration_s, ended_last, url, on_path (of the jobs that decided when its attempt ended).
        """
        return self._ask(timeline.timeline, filters, run_id=run_id)

    def timeout_headroom(self, level: str = "job", **filters: Unpack[Filters]) -> pd.DataFrame:
        """Each "job" with a known timeout, and how much of it the job uses; or at the `level` "step", each step.

        Columns: project, pipeline, job, timeout_s, p90_s, max_s, n, used, at_risk, timeouts, lost_h, steps,
        masked_steps, pool, url, step, stable_job.
        """
        return self._ask(timeouts.timeout_headroom, filters, level=level)

    def masked_steps(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Steps whose failure is hidden, so that success means nothing.

        Columns: project, pipeline, job, stable_job, step, mask.
        """
        return self._ask(timeouts.masked_steps, filters)

    def azp_requests(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Each pipeline that an `/azp run` comment asked for, and the build that followed.

        Columns: project, pr_number, pipeline, run_id, state (ran, missing, unknown), outcome, requested_at, url,
        comment_url.
        """
        return self._ask(azp.azp_requests, filters)

    def assumptions(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Each guess that changes an answer, the most consequential first. Only the filter `project` applies.

        Columns: project, kind, subject, decision, reason, override (the config that reverses the decision).
        """
        return self._ask(assumptions.assumptions, filters)

    def coverage(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """What the cache holds and lacks, per source and week.

        Columns: project, provider, source, week, runs, with_details, gone, running, gap_h (never listed), doubtful,
        partial, requests_needed, last_good_sync, optional, passed_over (chores whose details are only sampled),
        implied (of those with details: runs in which no job ran), decided_without_details,
        decided (runs that passed or failed and are no chores), covered (the share of the week's time outside holes).
        """
        return self._ask(coverage.coverage, filters)


def open_history(data_dir: str | Path | None, config_path: str | Path | None, sample: bool | str) -> History:
    config = load(config_path)
    root = config.data if data_dir is None else Path(data_dir).expanduser().absolute()
    if sample is True or (sample == "auto" and data_dir is None and not Cache(root).exists):
        root = ensure_sample(config.home / "data-sample" if data_dir is None else root)
    elif data_dir is not None and not root.exists():
        raise CiqueryError(f"{root} does not exist. `ciquery sync`, `import` or `demo` creates a cache.")
    if Cache(root).simulated_until is not None and (config_path is None or data_dir is None):
        # The sample brings its own projects; notes and reports stay in the user's folder.
        config = load(root / FILE_NAME).model_copy(update={"path": config.home / FILE_NAME})
    return History(Query.on(root, config))
