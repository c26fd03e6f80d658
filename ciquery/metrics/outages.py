"""Replays each pipeline's runs on a branch, to tell which jobs were failing when."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import cached_property
from itertools import islice, takewhile, zip_longest
from typing import Literal

import numpy as np

from ciquery.inference.guess import ENOUGH_CASES
from ciquery.inference.renames import differ_in_values, sound_alike
from ciquery.metrics.branch_runs import BranchRun, FailedJob
from ciquery.metrics.lineage import Lineage, lineages
from ciquery.model.rows import Json
from ciquery.query import Query
from ciquery.query.declared import fits_declared_name

RECENT_RUNS = 3
"""A pipeline that is not red is flaky if one of this many latest runs failed or needed a re-run."""
CANCELS_SPAN = timedelta(days=6)
"""A pipeline counts as always cancelled once its runs have been cancelled for this long."""
STALE_FACTOR = 3
"""A pipeline is stale if its branch has gone on without it for this many times its usual longest gap between runs."""
STALE_AT_LEAST = timedelta(days=3)
STALE_WITHOUT_HISTORY = timedelta(days=30)
"""A pipeline with too few runs to have a usual gap is stale after this long."""
ABSENT_RUNS = 3
"""A failed run may stop before it creates every job, so it takes this many to show that a job was removed."""


PAUSE_FACTOR = 2
"""A job that only some runs create counts as removed once it is missing for this many times its longest pause."""

Ending = Literal["passed", "assumed", "tolerated", "left", "mended"]
"""How an outage ended.

passed: the job passed.
assumed: a run passed whose jobs are not known.
tolerated: the job failed in a run that passed, so it is allowed to fail.
left: the job was removed from the pipeline.
mended: the pipeline's invalid workflow file was corrected.
"""


class _Fate(Enum):
    """What a run says of a job that was failing. The first three end its outage, as described at `Ending`."""

    PASSED = auto()
    ASSUMED = auto()
    TOLERATED = auto()
    ABSENT = auto()
    """The run does not have the job at all."""
    UNCHANGED = auto()
    """The job failed again or was skipped, or the run says nothing of it."""


@dataclass
class Outage:
    """A streak of failures of one job or, with no job, of a pipeline."""

    job: str | None
    failures: list[BranchRun]
    last_good: BranchRun | None = None
    end: BranchRun | None = None
    """The run that ended it. None while it lasts."""
    ending: Ending | None = None
    absences: int = 0
    """How many runs since its last failure did not have the job at all."""

    @property
    def since(self) -> datetime:
        return self.failures[0].created_at

    @property
    def failed_job(self) -> FailedJob | None:
        """The job as it was in its last failure."""
        return self.failures[-1].failure_of(self.job)

    @property
    def members(self) -> list[list[str]]:
        """The provider's name and the stable name of the job, or of its shards, in each failure."""
        return [names for failure in self.failures for names in _failed_members(failure, self.job)]

    @property
    def is_echo(self) -> bool:
        """Whether the job is taken for a gate, and its last failure only followed from another job's."""
        return bool(self.failed_job and self.failed_job.is_echo)

    @property
    def was_removed(self) -> bool:
        """Whether it ended because the job was removed."""
        return self.ending == "left"

    def until(self, now: datetime) -> datetime:
        """When it ended, or `now` if it still lasts."""
        return self.end.created_at if self.end else now


def worth_naming(outages: list[Outage]) -> list[Outage]:
    """The outages to name to the user: those that are no echo of another, or all if there are only echoes.

    An echo still counts as a failure, since it is only a guess that its job is a gate.
    """
    return [outage for outage in outages if not outage.is_echo] or outages


@dataclass(eq=False)
class Track:
    """The history of one pipeline in one lane of one branch. `replayed` fills in the fields after `lineage`."""

    runs: list[BranchRun]
    """All its runs, whatever their outcome, in the order of the lineage."""
    lineage: Lineage
    outages: list[Outage] = field(default_factory=list)
    """The times in which the pipeline as a whole was red."""
    job_outages: dict[str | None, list[Outage]] = field(default_factory=dict)
    """The outages of each job. The key None stands for failures whose job is not known."""
    failing: dict[str | None, Outage] = field(default_factory=dict)
    """Each job's outage that still lasts."""
    last_green: BranchRun | None = None
    red_after: dict[int, bool] = field(default_factory=dict)
    """Whether the pipeline was red after the runs of a commit, by the commit's place."""
    tolerated: set[str] = field(default_factory=set)
    """Jobs that have failed in a run that passed, so they are allowed to."""
    assumed: dict[str, BranchRun] = field(default_factory=dict)
    """Failing jobs that are taken to have passed, each with the successful run whose jobs are not known."""
    _tolerated_members: set[str] = field(default_factory=set)
    """The stable names of the tolerated jobs or shards. That one shard may fail does not allow the others to."""
    _seemingly_removed: dict[str, Outage] = field(default_factory=dict)
    """Outages that were closed because failed runs lacked the job. A later run may reopen them."""
    _last_pass: dict[str | None, BranchRun] = field(default_factory=dict)
    _job_lists: int = 0
    """How many runs so far have shown a full list of jobs. Pauses are counted in such runs."""
    _last_listed: dict[str, int] = field(default_factory=dict)
    """For each job, the number of the last of those runs that had it."""
    _longest_pause: dict[str, int] = field(default_factory=dict)
    """For each job, the most runs in a row that lacked it before it came back."""

    @cached_property
    def decided_runs(self) -> list[BranchRun]:
        """The runs that passed or failed. One that was cancelled or still runs counts once a job of it has failed."""
        return [run for run in self.runs if run.outcome in ("success", "failure") or run.failed]

    @property
    def names(self) -> Json:
        return {name: getattr(self.runs[0], name) for name in ("project", "repo", "branch", "lane", "pipeline")}

    def replayed(self) -> "Track":
        """Goes through the runs in order, opens and closes the outages, and returns this track."""
        for run, following in zip_longest(self.decided_runs, self.decided_runs[1:]):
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

    def _close(self, job: str | None, run: BranchRun, ending: Ending) -> None:
        outage = self.failing.pop(job)
        outage.end = run
        outage.ending = ending

    def _close_outages(self, run: BranchRun) -> None:
        """Ends the outages of the jobs that this run shows to be fixed, tolerated or removed."""
        lists_jobs = run.has_details and run.job_count
        if run.outcome == "success" and lists_jobs:
            allowed = set(run.failed) - set(run.unfixed)
            self.tolerated.update(allowed)
            self._tolerated_members.update(stable for job in allowed for _, stable in _failed_members(run, job))
        self._reopen_outages(run)
        self.assumed = {
            job: passed_run
            for job, passed_run in self.assumed.items()
            if not lists_jobs or _fate(self.job_outages[job][-1], run) is _Fate.UNCHANGED
        }
        for job, outage in list(self.failing.items()):
            fate = _fate(outage, run)
            if fate is _Fate.PASSED and self._awaits_shard(outage, run):
                outage.absences += 1
            elif fate is _Fate.PASSED:
                self._close(job, run, "passed")
            elif fate is _Fate.TOLERATED:
                self._close(job, run, "tolerated")
            elif fate is _Fate.ASSUMED:
                self._close(job, run, "assumed")
                if job:
                    self.assumed[job] = run
            elif fate is _Fate.ABSENT:
                self._note_absence(outage, run)
        self._last_pass |= dict.fromkeys(run.passed, run)
        if lists_jobs and run.did_work and run.is_key_lane and run.outcome != "cancelled":
            self._note_listed(run)

    def _note_absence(self, outage: Outage, run: BranchRun) -> None:
        """Counts a run that lacks the failing job, and ends the outage if the job now seems removed."""
        outage.absences += 1
        if job := outage.job:
            passed = run.outcome == "success"
            absences_needed = PAUSE_FACTOR * self._longest_pause.get(job, 0) + (1 if passed else ABSENT_RUNS)
            if outage.absences < absences_needed:
                return
            if not passed:
                self._seemingly_removed[job] = outage
        self._close(job, run, "left")

    def _awaits_shard(self, outage: Outage, run: BranchRun) -> bool:
        """Whether the run lacks a failed shard that only some runs create. The other shards' passes do not fix it."""
        missing = {stable for _, stable in outage.members} - {outage.job, *run.shards}
        return any(outage.absences < PAUSE_FACTOR * self._longest_pause.get(shard, 0) for shard in missing)

    def _reopen_outages(self, run: BranchRun) -> None:
        """Reopens the outage of a job that seemed removed, if this run lists it.

        A failed run may stop before it creates every job. A run that passed settles the question for all jobs.
        """
        shows_all_jobs = run.outcome == "success" and run.has_details and run.did_work
        jobs = list(self._seemingly_removed) if shows_all_jobs else (*run.undecided, *run.failed, *run.passed)
        for job in jobs:
            outage = self._seemingly_removed.pop(job, None)
            if outage and _fate(outage, run) is not _Fate.ABSENT:
                outage.end = outage.ending = None
                self.failing[job] = outage

    def _note_listed(self, run: BranchRun) -> None:
        """Updates each job's longest pause from the jobs that this run has."""
        self._job_lists += 1
        for job in (*run.passed, *run.failed, *run.undecided, *run.shards):
            pause = self._job_lists - self._last_listed.get(job, self._job_lists - 1) - 1
            self._longest_pause[job] = max(pause, self._longest_pause.get(job, 0))
            self._last_listed[job] = self._job_lists

    def _is_tolerated(self, job: str, run: BranchRun) -> bool:
        return job in self.tolerated and all(name in self._tolerated_members for _, name in _failed_members(run, job))

    def _note_failure(self, run: BranchRun) -> None:
        """Opens or extends the outage of each job that failed in this run, and that of the pipeline."""
        # A re-run can pass by skipping the job that failed.
        failed = run.unfixed if run.outcome == "success" else run.failed
        jobs = [job for job in failed if not self._is_tolerated(job, run)]
        if not jobs and run.outcome != "failure":
            return
        if not jobs and run.has_details:  # Nothing else failed, so they are no longer allowed to.
            jobs = run.failed
            self.tolerated -= set(jobs)
        failing: list[str | None] = [*jobs] or [None]
        for job in failing:
            if job not in self.failing:
                self.failing[job] = Outage(job, failures=[], last_good=self._last_pass.get(job, self.last_green))
                self.job_outages.setdefault(job, []).append(self.failing[job])
            self.failing[job].failures.append(run)
            self.failing[job].absences = 0
            self.assumed.pop(job or "", None)
        if not self.is_red:
            self.outages.append(Outage(job=None, failures=[], last_good=self.last_green))
        self.outages[-1].failures.append(run)

    def _mend(self, run: BranchRun, following: BranchRun | None) -> None:
        """Ends the outage of an invalid workflow file, if the next push started no run of the pipeline.

        GitHub fails an invalid file on every push, whatever its triggers. So after a push without that, it is valid.
        """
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
        """Whether a job is only assumed to have passed again."""
        return bool(self.assumed)

    @property
    def cancelled_since(self) -> datetime | None:
        """Since when all its runs have been cancelled, so that it tests nothing. None unless that has lasted long."""
        tried = (run for run in reversed(self.runs) if run.outcome in ("success", "failure", "cancelled"))
        streak = list(takewhile(lambda run: run.outcome == "cancelled", tried))
        is_long = len(streak) >= ENOUGH_CASES and streak[0].created_at - streak[-1].created_at >= CANCELS_SPAN
        return streak[-1].created_at if is_long else None

    @cached_property
    def is_stale(self) -> bool:
        """Whether the pipeline seems to have stopped running, while others on its branch went on."""
        times = sorted(run.created_at for run in (self.runs if self.cancelled_since else self.decided_runs))
        gaps = np.diff([time.timestamp() for time in times])
        usual = timedelta(seconds=np.quantile(gaps, 0.9)) if len(gaps) >= 2 else STALE_WITHOUT_HISTORY / STALE_FACTOR
        return self.lineage.runs[-1].created_at - times[-1] > max(STALE_AT_LEAST, STALE_FACTOR * usual)

    @property
    def state(self) -> str:
        """One of stale, red, cancelled, flaky and green."""
        if self.is_stale:
            return "stale"
        if self.is_red and (not self.cancelled_since or self.outages[-1].since < self.cancelled_since):
            return "red"
        if self.cancelled_since:
            return "cancelled"
        recent = self.decided_runs[-RECENT_RUNS:]
        needed_rerun = any(run.rerun and run.first_outcome != "success" for run in recent)
        return "flaky" if needed_rerun or any(run.outcome == "failure" for run in recent) else "green"


def _failed_members(run: BranchRun, job: str | None) -> list[list[str]]:
    return failure.names if (failure := run.failure_of(job)) else []


def _fate(outage: Outage, run: BranchRun) -> _Fate:
    """What a run says of a job that was failing. An outage without a job is a failure whose job is not known."""
    job = outage.job
    passed = run.outcome == "success"
    if job in run.passed:
        return _Fate.UNCHANGED if _passes_without_work(outage, run) else _Fate.PASSED
    if job in run.failed and run.has_details:
        return _Fate.TOLERATED if passed and job not in run.unfixed else _Fate.UNCHANGED
    # A manual run on the trunk may have been told to run a part only.
    if run.did_work is False or run.outcome not in ("success", "failure") or not run.is_key_lane:
        return _Fate.UNCHANGED
    if job is None:
        if passed:
            return _Fate.PASSED
        return _Fate.ABSENT if run.failed and run.has_details else _Fate.UNCHANGED
    if not run.has_details and job not in run.undecided:
        return _Fate.ASSUMED if passed else _Fate.UNCHANGED
    if not run.job_count or any(f" {name} " in f" {job} " for name in run.skipped_groups):
        return _Fate.UNCHANGED
    return _Fate.UNCHANGED if any(_may_stand_for(name, outage) for name in run.undecided) else _Fate.ABSENT


def _passes_without_work(outage: Outage, run: BranchRun) -> bool:
    """Whether the job passed in this run without doing the work in which it had failed.

    Each of the failures counts, since a later one may have ended before the step in which an earlier one failed.
    """
    failures = filter(None, (failed.failure_of(outage.job) for failed in reversed(outage.failures)))
    pairs = ((failure, run.light_pass(stable)) for failure in failures for _, stable in failure.names)
    return any(light and light.leaves(failure) for failure, light in pairs)


def _may_stand_for(skipped: str, outage: Outage) -> bool:
    """Whether the skipped job may be the one that failed, or the matrix or called workflow that it belongs to."""
    stem, has_expression, _ = skipped.partition("${{")
    # A job that was already skipped beside the failure is not the failed one under a new or unfilled name.
    is_new = skipped not in outage.failures[-1].undecided
    for name in {str(outage.job), *(provider_name for provider_name, _ in outage.members)}:
        if has_expression and not stem:
            callers = (name.rsplit(" / ", depth)[0] for depth in range(name.count(" / ") + 1))
            fits = is_new and any(fits_declared_name(skipped, caller) for caller in callers)
        elif has_expression:
            fits = name.startswith(stem)
        else:
            is_renamed = is_new and sound_alike(skipped, name) and not differ_in_values(skipped, name)
            fits = name == skipped or name.startswith((f"{skipped} (", f"{skipped} / ")) or is_renamed
        if fits:
            return True
    return False


def tracks(lineage: Lineage) -> list[Track]:
    """The replayed tracks of a branch. A pipeline's nightly runs are a track apart from its other runs.

    A manual run on the trunk speaks of its own commit alone, so it counts only on the newest commit. It joins a track
    that its pipeline already has, if possible the one that is not nightly.
    """
    grouped: dict[tuple[str, bool], list[BranchRun]] = defaultdict(list)
    automatic = {(run.pipeline, run.lane == "nightly") for run in lineage.runs if run.is_key_lane}
    newest_place = len(lineage.commits) - 1
    for run in lineage.runs:
        key = (run.pipeline, run.lane == "nightly")
        if run.is_key_lane:
            grouped[key].append(run)
        elif run.place == newest_place:
            nightly_key = (run.pipeline, True)
            if key in automatic:
                grouped[key].append(run)
            elif nightly_key in automatic:
                grouped[nightly_key].append(run)
    replayed = (Track(runs, lineage).replayed() for runs in grouped.values())
    return sorted(replayed, key=lambda track: (track.names["lane"], track.names["pipeline"]))


def decided_tracks(query: Query) -> list[Track]:
    """The selected tracks that have a pass or a failure, or whose runs are always cancelled.

    The pipeline and lane filters come last, because whether a branch moved on depends on all its runs.
    """
    all_tracks = (track for lineage in lineages(query.without("pipeline", "lane")) for track in tracks(lineage.up_to()))
    decided = [track for track in all_tracks if track.decided_runs or track.cancelled_since]
    return [track for track in decided if all(query.accepts(key, track.names[key]) for key in ("pipeline", "lane"))]
