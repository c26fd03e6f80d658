"""Replays each pipeline's runs on a branch, to tell which jobs were failing when."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby, takewhile

import numpy as np

from ciquery.model.rows import Json
from ciquery.query import Query

RECENT_RUNS = 3
MIN_CANCELS, CANCELS_SPAN = 5, timedelta(days=6)
STALE_FACTOR = 3
STALE_AT_LEAST = timedelta(days=3)
STALE_WITHOUT_HISTORY = timedelta(days=30)
_BRANCH_RUNS = """
    WITH watched AS (FROM runs WHERE is_key_lane AND branch IS NOT NULL AND created_at IS NOT NULL),
    results AS (
        SELECT run_key, job_group AS job, bool_or(outcome = 'failure') AS failed,
               bool_and(outcome = 'success') AS passed,
               bool_or(failed) OVER (PARTITION BY pipeline_key, job_group) AS ever_failed,
               list([final_jobs.job, stable_job]) FILTER (outcome = 'failure') AS members
        FROM final_jobs JOIN (SELECT run_key, pipeline_key FROM watched) USING (run_key)
        WHERE lane IN ('trunk', 'release', 'nightly') GROUP BY run_key, pipeline_key, job_group),
    lists AS (
        SELECT run_key, list(job) FILTER (failed) AS failed, list(job) FILTER (passed AND ever_failed) AS passed,
               list(job) FILTER (NOT passed AND NOT failed) AS undecided, count(*) FILTER (passed) AS passes,
               list({job: job, names: members}) FILTER (failed) AS members
        FROM results GROUP BY run_key)
    SELECT project, repo, source, branch, lane, pipeline, event, sha, outcome, first_outcome, rerun, has_details,
           created_at, finished_at, url, on_trunk OR on_release AS is_shipped,
           list_sort(coalesce(failed, [])) AS failed,
           coalesce(passed, []) AS passed, coalesce(undecided, []) AS undecided,
           coalesce(skipped_groups, []) AS skipped_groups, coalesce(passes, 0) AS passes, members
    FROM watched LEFT JOIN lists USING (run_key) ORDER BY created_at, length(run_id), run_id"""


@dataclass
class Outage:
    """A streak of failures of one job or, with no job, of a pipeline."""

    job: str | None
    failures: list[Json]
    end: Json | None = None
    left: bool = False
    """It ended because the job left the pipeline."""
    absences: int = 0
    """Failed runs since its last failure that did not have the job at all."""

    @property
    def since(self) -> datetime:
        return self.failures[0]["created_at"]

    def until(self, now: datetime) -> datetime:
        return self.end["created_at"] if self.end else now


@dataclass
class Track:
    """One pipeline in one lane of one branch."""

    runs: list[Json]
    """Of all outcomes, in the order of their creation."""
    branch_active_at: datetime
    outages: list[Outage] = field(default_factory=list)
    job_outages: list[Outage] = field(default_factory=list)
    last_green: Json | None = None
    red_after: dict[str | None, bool] = field(default_factory=dict)
    """By commit."""
    unverified: bool = False
    """A failing job is taken to have passed, in a successful run whose jobs are not known."""
    failing: dict[str | None, Outage] = field(default_factory=dict)

    @cached_property
    def verdicts(self) -> list[Json]:
        return [run for run in self.runs if run["outcome"] in ("success", "failure")]

    @property
    def names(self) -> Json:
        return {name: self.runs[-1][name] for name in ("project", "repo", "branch", "lane", "pipeline")}

    def replayed(self) -> "Track":
        unseen: set[str | None] = set()
        for run in self.verdicts:
            unseen |= self._close_outages(run)
            unseen = {job for job in unseen if not run["has_details"] or _fate(job, run) in ("skipped", "absent")}
            if run["outcome"] == "failure":
                for job in run["failed"] or [None]:
                    if job not in self.failing:
                        self.job_outages.append(Outage(job, []))
                        self.failing[job] = self.job_outages[-1]
                    self.failing[job].failures.append(run)
                    self.failing[job].absences = 0
                if not self.is_red:
                    self.outages.append(Outage(None, []))
                self.outages[-1].failures.append(run)
            elif not self.failing:
                self.last_green = run
                if self.is_red:
                    self.outages[-1].end = run
            self.red_after[run["sha"]] = self.is_red
        self.unverified = bool(unseen)
        return self

    def _close_outages(self, run: Json) -> set[str | None]:
        """Returns the jobs that were closed without being seen to pass."""
        assumed = set()
        for job, outage in list(self.failing.items()):
            fate = _fate(job, run)
            if fate in ("passed", "assumed", "left"):
                outage.end, outage.left = run, fate == "left"
                del self.failing[job]
            outage.absences += fate == "absent"
            if fate == "assumed":
                assumed.add(job)
        return assumed

    @property
    def is_red(self) -> bool:
        return bool(self.outages) and self.outages[-1].end is None

    @property
    def cancelled_since(self) -> datetime | None:
        """Set if its runs have long all been cancelled, so that it tests nothing."""
        tried = [run for run in self.runs if run["outcome"] in ("success", "failure", "cancelled")]
        streak = list(takewhile(lambda run: run["outcome"] == "cancelled", reversed(tried)))
        is_long = len(streak) >= MIN_CANCELS and streak[0]["created_at"] - streak[-1]["created_at"] >= CANCELS_SPAN
        return streak[-1]["created_at"] if is_long else None

    @property
    def is_stale(self) -> bool:
        times = [run["created_at"] for run in (self.runs if self.cancelled_since else self.verdicts)]
        gaps = np.diff([time.timestamp() for time in times])
        usual = timedelta(seconds=np.quantile(gaps, 0.9)) if len(gaps) >= 2 else STALE_WITHOUT_HISTORY / STALE_FACTOR
        return self.branch_active_at - times[-1] > max(STALE_AT_LEAST, STALE_FACTOR * usual)

    @property
    def state(self) -> str:
        if self.is_stale:
            return "stale"
        if self.is_red:
            return "red"
        if self.cancelled_since:
            return "cancelled"
        recent = self.verdicts[-RECENT_RUNS:]
        needed_rerun = any(run["rerun"] and run["first_outcome"] != "success" for run in recent)
        return "flaky" if needed_rerun or any(run["outcome"] == "failure" for run in recent) else "green"


def _fate(job: str | None, run: Json) -> str:
    """What a run says of a job that was failing. `None` stands for a failure whose job is not known."""
    passed = run["outcome"] == "success"
    if job is None:
        return "passed" if passed else "absent" if run["failed"] else "skipped"
    if job in run["failed"] or job in run["undecided"]:
        return "skipped"
    if job in run["passed"]:
        return "passed"
    if not run["has_details"]:
        return "assumed" if passed else "skipped"
    if any(_stands_for(name, job) for name in run["undecided"]):
        return "skipped"
    if any(f" {name} " in f" {job} " for name in run["skipped_groups"]):
        return "skipped"
    # A failed run may have ended before it created the job.
    return "left" if passed else "absent"


def _stands_for(skipped: str, job: str) -> bool:
    """A skipped matrix or reusable workflow shows as one job, under the start of its members' names."""
    stem, has_expression, _ = skipped.partition("${{")
    return job.startswith(stem) if has_expression else job.startswith((f"{stem} (", f"{stem} / "))


def _branch_runs(query: Query) -> list[Json]:
    return query.rows(_BRANCH_RUNS)


def branch_runs(query: Query) -> list[Json]:
    """Runs of the trunk, release and nightly lanes, each with what it says of the jobs that ever failed there."""
    return query.shared(_branch_runs)


def tracks(runs: list[Json]) -> list[Track]:
    active_at = {(run["project"], run["repo"], run["branch"]): run["created_at"] for run in runs}

    def key(run: Json) -> tuple[str, ...]:
        return run["project"], run["branch"], run["lane"], run["pipeline"]

    groups = (list(group) for _, group in groupby(sorted(runs, key=key), key))
    return [Track(own, active_at[own[-1]["project"], own[-1]["repo"], own[-1]["branch"]]).replayed() for own in groups]


def decided_tracks(query: Query) -> list[Track]:
    """The pipeline and lane filters come last, because whether a branch moved on depends on all its runs."""
    found = tracks(branch_runs(query.without("pipeline", "lane")))
    found = [track for track in found if track.verdicts or track.cancelled_since]
    return [track for track in found if all(query.accepts(key, track.names[key]) for key in ("pipeline", "lane"))]
