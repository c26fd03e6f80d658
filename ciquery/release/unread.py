"""Which job lists would show that a job of a green pipeline has failed, and has not passed since?

A run's own outcome does not tell: a later run can pass by skipping the job that failed.
"""

from dataclasses import dataclass
from functools import cached_property

from ciquery.metrics.branch_runs import BranchRun
from ciquery.metrics.outages import Track

RECENT_RUNS = 20
"""A job that is only created at times can still be due if it failed within this many runs."""
RUNS_BEFORE_A_FAILURE = 10
"""If a failed job seems to have left its pipeline, the runs are read from this many before its last failure."""


def _is_listed(run: BranchRun) -> bool:
    """Whether the run passed or failed, did work, and has a known list of jobs."""
    return run.has_details and bool(run.job_count and run.did_work) and run.outcome in ("success", "failure")


def _skipped(run: BranchRun) -> set[str]:
    return {*run.undecided, *run.skipped_groups}


def _may_hide_a_failure(run: BranchRun) -> bool:
    if run.has_details or run.is_invalid:
        return False
    return run.outcome == "failure" or (run.is_fetchable and (run.outcome != "success" or run.rerun))


@dataclass
class UnreadRuns:
    """Chooses the runs of one pipeline whose jobs must be read before its pass is believed."""

    track: Track
    allowance: int
    """How many of the newest failed runs are read even where nothing points to them."""
    can_ask: bool
    """Whether the provider can be asked for more, which is not so for imported runs."""

    @cached_property
    def _listed(self) -> list[BranchRun]:
        return [run for run in self.track.runs if _is_listed(run)]

    @cached_property
    def _suspects(self) -> list[BranchRun]:
        """The runs that may have failed and whose jobs are not known, newest first."""
        return [run for run in reversed(self.track.runs) if _may_hide_a_failure(run)]

    @cached_property
    def _unproven_after(self) -> dict[BranchRun, set[str] | None]:
        """For each run, the jobs that every later job list skips. None if no later list is known."""
        unproven: dict[BranchRun, set[str] | None] = {}
        skipped = None
        for run in reversed(self.track.runs):
            unproven[run] = skipped
            if _is_listed(run):
                skipped = _skipped(run) if skipped is None else skipped & _skipped(run)
        return unproven

    @cached_property
    def never_run(self) -> set[str]:
        """The jobs that are taken never to run on this branch, such as one that deploys tags.

        Every known job list must skip them. If no suspect run can be fetched, that takes two lists. If one can, a
        single list is enough, as the newest failure is always fetched. But then the newest list must have no brief job
        that could have chosen to skip them for this commit alone.
        """
        can_fetch = any(run.is_fetchable for run in self._suspects)
        if len(self._listed) < (1 if can_fetch else 2):
            return set()
        newest = self._listed[-1]
        if can_fetch and any(not job.has_worked and not job.is_gate for job in newest.light_passes):
            return set()
        return set.intersection(*map(_skipped, self._listed)) - set(newest.omitted)

    @cached_property
    def passed_over(self) -> list[BranchRun]:
        """The failed runs that are left unread, because only the jobs in `never_run` could still be failing in them."""
        skipping = (run for run in self._suspects if self._unproven_after[run])
        return [run for run in skipping if run not in self.needed]

    def needed_first(self, trusts_passes: bool) -> list[BranchRun]:
        """The newest pass, if its own jobs are not known and something before it did not pass."""
        passes = [run for run in self.track.decided_runs if run.outcome == "success" and run.did_work is not False]
        if not passes or passes[-1].has_details:
            return []
        since_listed = [run for run, unproven in self._unproven_after.items() if unproven is None]
        troubled = [run for run in since_listed if _may_hide_a_failure(run) or run.was_never_started]
        if passes[-1].is_fetchable:
            has_trouble = any(run.outcome not in ("success", "skipped") for run in self.track.runs)
            return passes[-1:] if troubled or has_trouble else []
        return passes[-1:] if any(run.outcome == "failure" for run in troubled) and not trusts_passes else []

    @cached_property
    def needed(self) -> list[BranchRun]:
        """The earlier runs that must be read, newest first."""
        runs = self.track.runs
        needed = dict.fromkeys(self._passes_that_may_have_skipped_a_failed_job())
        recent = set(runs[-RECENT_RUNS:])
        suspects = set(self._suspects)
        failed = [run for run in reversed(runs) if (run.outcome == "failure" and run.job_count) or run in suspects]
        sampled = set(failed[: self.allowance])
        for run in self._suspects:
            unproven = self._unproven_after[run]
            if unproven is None:
                continue
            is_worth_sampling = unproven or (run in recent and not run.was_missed)
            is_sampled = run.is_fetchable and run in sampled and is_worth_sampling
            if unproven - self.never_run or is_sampled:
                needed[run] = None
        # Only a cancelled job's message tells that it failed by timing out.
        for run in runs if self.can_ask else ():
            if (self._unproven_after[run] or set()).intersection(run.cut_off) - self.never_run:
                needed[run] = None
        return [*needed, *self._around_absent_jobs(recent)]

    def _passes_that_may_have_skipped_a_failed_job(self) -> list[BranchRun]:
        """The unread passes in which a failing job is only assumed to have passed.

        One real pass of the job ends the doubt, so the first is read alone. If that did not settle it, all the later
        ones are read together.
        """
        runs = self.track.runs
        assumed = self.track.assumed
        passes = list(assumed.values())
        for job, first in assumed.items():
            start, end = runs.index(self.track.job_outages[job][-1].failures[-1]), runs.index(first)
            if any(run.has_details for run in runs[start + 1 : end]):
                passes += [run for run in runs[end:] if run.is_fetchable and run.outcome == "success"]
        return passes

    def _around_absent_jobs(self, recent: set[BranchRun]) -> list[BranchRun]:
        """The unread runs that would show whether a failed job has left, or is only created at times."""
        outages = (of_job[-1] for job, of_job in self.track.job_outages.items() if job)
        failures = [outage.failures[-1] for outage in outages if outage.was_removed and outage.failures[-1] in recent]
        if not failures:
            return []
        start = max(0, min(map(self.track.runs.index, failures)) - RUNS_BEFORE_A_FAILURE)
        return [run for run in reversed(self.track.runs[start:]) if run.is_fetchable]
