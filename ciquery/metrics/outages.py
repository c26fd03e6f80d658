"""Replays each pipeline's runs on a branch, to tell which jobs were failing when."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice, takewhile, zip_longest

import numpy as np

from ciquery.inference.guess import ENOUGH_CASES
from ciquery.inference.renames import differ_in_values, sound_alike
from ciquery.metrics.branch_runs import BranchRun, FailedJob
from ciquery.metrics.lineage import Lineage, lineages
from ciquery.model.rows import Json
from ciquery.query import Query
from ciquery.query.declared import names_it

RECENT_RUNS = 3
CANCELS_SPAN = timedelta(days=6)
STALE_FACTOR = 3
STALE_AT_LEAST = timedelta(days=3)
STALE_WITHOUT_HISTORY = timedelta(days=30)
ABSENT_RUNS = 3
"""A failed run may have ended before it created a job, so it takes this many to show that the job has left."""


@dataclass
class Outage:
    """A streak of failures of one job or, with no job, of a pipeline."""

    job: str | None
    failures: list[BranchRun]
    last_good: BranchRun | None = None
    end: BranchRun | None = None
    how: str | None = None
    """It ended: passed, assumed (in a pass whose jobs are not known), tolerated, left, or mended (its file)."""
    absences: int = 0
    """Runs since its last failure that did not have the job at all."""

    @property
    def since(self) -> datetime:
        return self.failures[0].created_at

    @property
    def failed_job(self) -> FailedJob | None:
        """As it was in its last failure."""
        return self.failures[-1].failure_of(self.job)

    @property
    def members(self) -> list[list[str]]:
        """The provider's name and the stable name of the job, or of its shards, in each failure."""
        return [names for failure in self.failures for names in _failed_members(failure, self.job)]

    @property
    def is_echo(self) -> bool:
        """The job is taken to sum up or wait for others, and one of those failed with it last time."""
        return bool(self.failed_job and self.failed_job.is_echo)

    @property
    def left(self) -> bool:
        return self.how == "left"

    def until(self, now: datetime) -> datetime:
        return self.end.created_at if self.end else now


def worth_naming(outages: list[Outage]) -> list[Outage]:
    """An echo still counts as a failure, since its job's role is only a guess. It is named if nothing else is."""
    return [outage for outage in outages if not outage.is_echo] or outages


@dataclass(eq=False)
class Track:
    """One pipeline in one lane of one branch."""

    runs: list[BranchRun]
    """Of all outcomes, in the order of the lineage."""
    lineage: Lineage
    outages: list[Outage] = field(default_factory=list)
    job_outages: dict[str | None, list[Outage]] = field(default_factory=dict)
    failing: dict[str | None, Outage] = field(default_factory=dict)
    last_green: BranchRun | None = None
    red_after: dict[int, bool] = field(default_factory=dict)
    """By the place of a commit."""
    tolerated: set[str] = field(default_factory=set)
    """Jobs that have failed in a run that passed, so they are allowed to."""
    assumed: dict[str, BranchRun] = field(default_factory=dict)
    """Failing jobs that are taken to have passed, each with the successful run whose jobs are not known."""
    _tolerated_members: set[str] = field(default_factory=set)
    """What one shard is allowed, the others are not."""
    _dormant: dict[str, Outage] = field(default_factory=dict)
    _last_pass: dict[str | None, BranchRun] = field(default_factory=dict)
    _job_lists: int = 0
    _last_listed: dict[str, int] = field(default_factory=dict)
    _longest_pause: dict[str, int] = field(default_factory=dict)

    @cached_property
    def verdicts(self) -> list[BranchRun]:
        """A run that was cancelled, or is still going, counts once one of its jobs has failed."""
        return [run for run in self.runs if run.outcome in ("success", "failure") or run.failed]

    @property
    def names(self) -> Json:
        return {name: getattr(self.runs[0], name) for name in ("project", "repo", "branch", "lane", "pipeline")}

    def replayed(self) -> "Track":
        for run, following in zip_longest(self.verdicts, self.verdicts[1:]):
            self._close_outages(run)
            self._note_failure(run)
            if run.is_invalid:
                self._mend(run, following)
            if run.outcome == "success" and not self.failing:
                self.last_green = run
                if self.is_red:
                    self.outages[-1].end = run
            self.red_after[run.place] = self.is_red
        return self

    def _close(self, job: str | None, run: BranchRun, how: str) -> None:
        outage = self.failing.pop(job)
        outage.end, outage.how = run, how

    def _close_outages(self, run: BranchRun) -> None:
        passed, is_listed = run.outcome == "success", run.has_details and run.job_count
        if passed and is_listed:
            self.tolerated.update(allowed := set(run.failed) - set(run.unfixed))
            self._tolerated_members.update(stable for job in allowed for _, stable in _failed_members(run, job))
        self._wake_dormant(run)
        self.assumed = {
            job: by
            for job, by in self.assumed.items()
            if not is_listed or _fate(self.job_outages[job][-1], run) == "skipped"
        }
        for job, outage in list(self.failing.items()):
            fate = _fate(outage, run)
            if fate == "passed" and self._awaits_shard(outage, run):
                outage.absences += 1
                continue
            if fate == "absent":
                outage.absences += 1
                # A job that is only created at times has left when it stays away much longer than it ever did.
                if job and outage.absences < 2 * self._longest_pause.get(job, 0) + (1 if passed else ABSENT_RUNS):
                    continue
                self._dormant |= {job: outage} if job and not passed else {}
            if fate != "skipped":
                self._close(job, run, "left" if fate == "absent" else fate)
            if fate == "assumed" and job:
                self.assumed[job] = run
        self._last_pass |= dict.fromkeys(run.passed, run)
        if is_listed and run.did_work and run.is_key_lane and run.outcome != "cancelled":
            self._note_listed(run)

    def _awaits_shard(self, outage: Outage, run: BranchRun) -> bool:
        """A shard that failed is missing, and is only created at times. The other shards' passes do not fix it."""
        missing = {stable for _, stable in outage.members} - {outage.job, *run.shards}
        return any(outage.absences < 2 * self._longest_pause.get(shard, 0) for shard in missing)

    def _wake_dormant(self, run: BranchRun) -> None:
        """A job that only failed runs were without has not left if a run now skips it."""
        is_telling = run.outcome == "success" and run.has_details and run.did_work
        for job in list(self._dormant) if is_telling else (*run.undecided, *run.failed, *run.passed):
            if (outage := self._dormant.pop(job, None)) and _fate(outage, run) != "absent":
                outage.end = outage.how = None
                self.failing[job] = outage

    def _note_listed(self, run: BranchRun) -> None:
        self._job_lists += 1
        for job in (*run.passed, *run.failed, *run.undecided, *run.shards):
            pause = self._job_lists - self._last_listed.get(job, self._job_lists - 1) - 1
            self._longest_pause[job] = max(pause, self._longest_pause.get(job, 0))
            self._last_listed[job] = self._job_lists

    def _is_tolerated(self, job: str, run: BranchRun) -> bool:
        return job in self.tolerated and all(name in self._tolerated_members for _, name in _failed_members(run, job))

    def _note_failure(self, run: BranchRun) -> None:
        # A re-run can pass by skipping the job that failed.
        failed = run.unfixed if run.outcome == "success" else run.failed
        jobs = [job for job in failed if not self._is_tolerated(job, run)]
        if not jobs and run.outcome != "failure":
            return
        if not jobs and run.has_details:  # Nothing else failed, so they are no longer allowed to.
            self.tolerated -= set(jobs := run.failed)
        failing: list[str | None] = [*jobs] or [None]
        for job in failing:
            if job not in self.failing:
                self.failing[job] = Outage(job, [], self._last_pass.get(job, self.last_green))
                self.job_outages.setdefault(job, []).append(self.failing[job])
            self.failing[job].failures.append(run)
            self.failing[job].absences = 0
            self.assumed.pop(job or "", None)
        if not self.is_red:
            self.outages.append(Outage(None, [], self.last_green))
        self.outages[-1].failures.append(run)

    def _mend(self, run: BranchRun, following: BranchRun | None) -> None:
        """GitHub fails an invalid file on every push, whatever its triggers, so a push without that has mended it."""
        push = next((commit for commit in islice(self.lineage.commits, run.place + 1, None) if commit.is_push), None)
        is_only_fault = all(failure.is_invalid for failure in self.failing[None].failures)
        if push and is_only_fault and (not following or following.place > push.place):
            end = replace(run, created_at=push.at, sha=push.sha, outcome="skipped", url=None)
            self._close(None, end, "mended")
            self.outages[-1].end = None if self.failing else end

    @property
    def is_red(self) -> bool:
        return bool(self.outages) and self.outages[-1].end is None

    @property
    def unverified(self) -> bool:
        return bool(self.assumed)

    @property
    def cancelled_since(self) -> datetime | None:
        """Set if its runs have long all been cancelled, so that it tests nothing."""
        tried = (run for run in reversed(self.runs) if run.outcome in ("success", "failure", "cancelled"))
        streak = list(takewhile(lambda run: run.outcome == "cancelled", tried))
        is_long = len(streak) >= ENOUGH_CASES and streak[0].created_at - streak[-1].created_at >= CANCELS_SPAN
        return streak[-1].created_at if is_long else None

    @cached_property
    def is_stale(self) -> bool:
        times = sorted(run.created_at for run in (self.runs if self.cancelled_since else self.verdicts))
        gaps = np.diff([time.timestamp() for time in times])
        usual = timedelta(seconds=np.quantile(gaps, 0.9)) if len(gaps) >= 2 else STALE_WITHOUT_HISTORY / STALE_FACTOR
        return self.lineage.runs[-1].created_at - times[-1] > max(STALE_AT_LEAST, STALE_FACTOR * usual)

    @property
    def state(self) -> str:
        if self.is_stale:
            return "stale"
        if self.is_red and (not self.cancelled_since or self.outages[-1].since < self.cancelled_since):
            return "red"
        if self.cancelled_since:
            return "cancelled"
        recent = self.verdicts[-RECENT_RUNS:]
        needed_rerun = any(run.rerun and run.first_outcome != "success" for run in recent)
        return "flaky" if needed_rerun or any(run.outcome == "failure" for run in recent) else "green"


def _failed_members(run: BranchRun, job: str | None) -> list[list[str]]:
    return failure.names if (failure := run.failure_of(job)) else []


def _fate(outage: Outage, run: BranchRun) -> str:
    """What a run says of a job that was failing. An outage without a job is a failure whose job is not known."""
    job, passed = outage.job, run.outcome == "success"
    if job in run.passed:
        return "skipped" if _passes_without_work(outage, run) else "passed"
    if job in run.failed and run.has_details:
        return "tolerated" if passed and job not in run.unfixed else "skipped"
    # A manual run on the trunk may have been told to run a part only.
    if run.did_work is False or run.outcome not in ("success", "failure") or not run.is_key_lane:
        return "skipped"
    if job is None:
        return "passed" if passed else "absent" if run.failed and run.has_details else "skipped"
    if not run.has_details and job not in run.undecided:
        return "assumed" if passed else "skipped"
    if not run.job_count or any(f" {name} " in f" {job} " for name in run.skipped_groups):
        return "skipped"
    return "skipped" if any(_may_stand_for(name, outage) for name in run.undecided) else "absent"


def _passes_without_work(outage: Outage, run: BranchRun) -> bool:
    """Each of the failures counts, since a later one may have ended before the step in which an earlier one failed."""
    failures = filter(None, (failed.failure_of(outage.job) for failed in reversed(outage.failures)))
    pairs = ((failure, run.light_pass(stable)) for failure in failures for _, stable in failure.names)
    return any(light and light.leaves(failure) for failure, light in pairs)


def _may_stand_for(skipped: str, outage: Outage) -> bool:
    """Whether the skipped job may be the one that failed, or the matrix or called workflow that it belongs to."""
    stem, has_expression, _ = skipped.partition("${{")
    # A job that was already skipped beside the failure is not the failed one under a new or unfilled name.
    is_new = skipped not in outage.failures[-1].undecided
    for name in {str(outage.job), *(own for own, _ in outage.members)}:
        if has_expression and not stem:
            callers = (name.rsplit(" / ", depth)[0] for depth in range(name.count(" / ") + 1))
            fits = is_new and any(names_it(skipped, caller) for caller in callers)
        elif has_expression:
            fits = name.startswith(stem)
        else:
            is_renamed = is_new and sound_alike(skipped, name) and not differ_in_values(skipped, name)
            fits = name == skipped or name.startswith((f"{skipped} (", f"{skipped} / ")) or is_renamed
        if fits:
            return True
    return False


def tracks(lineage: Lineage) -> list[Track]:
    """A manual run on the trunk speaks of its own commit alone, so only those of the newest count."""
    grouped: dict[tuple[str, bool], list[BranchRun]] = defaultdict(list)
    automatic = {(run.pipeline, run.lane == "nightly") for run in lineage.runs if run.is_key_lane}
    for run in lineage.runs:
        keys = [(run.pipeline, run.lane == "nightly")]
        if not run.is_key_lane:
            is_newest = run.place == len(lineage.commits) - 1
            keys = [key for key in (*keys, (run.pipeline, True)) if key in automatic and is_newest][:1]
        for key in keys:
            grouped[key].append(run)
    found = (Track(runs, lineage).replayed() for runs in grouped.values())
    return sorted(found, key=lambda track: (track.names["lane"], track.names["pipeline"]))


def decided_tracks(query: Query) -> list[Track]:
    """The pipeline and lane filters come last, because whether a branch moved on depends on all its runs."""
    found = (track for lineage in lineages(query.without("pipeline", "lane")) for track in tracks(lineage.up_to()))
    decided = [track for track in found if track.verdicts or track.cancelled_since]
    return [track for track in decided if all(query.accepts(key, track.names[key]) for key in ("pipeline", "lane"))]
