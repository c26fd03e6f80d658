"""Judges one commit of one branch by what its runs show."""

from dataclasses import dataclass, replace
from functools import cached_property

from ciquery.core.text import WHOLE_NAME, first_few, shorten
from ciquery.metrics.branch_runs import BranchRun
from ciquery.metrics.lineage import Landing
from ciquery.release.checks import Checks, JobResult, named_jobs
from ciquery.release.conditions import Result
from ciquery.release.evidence import Evidence, EvidenceSearch
from ciquery.release.pipelines import Pipelines
from ciquery.release.required import RequiredCheck, Requirements
from ciquery.release.waivers import Waivers
from ciquery.release.witnesses import COMMITS_SEARCHED, Witnesses

MAX_NAMED = 20
"""At most this many of a commit's other failures are named."""
_STARTED_BY = {
    "push": "a push to {branch}",
    "manual": "started by hand on {branch}",
    "schedule": "a nightly",
    "pull_request": "a pull request",
    "merge_queue": "the merge queue",
}


@dataclass
class Case:
    """What the judgements of a branch's commits share. It covers the commit in the place `newest` and those before."""

    required: Requirements
    newest: int
    trunks: list[Requirements]
    """The trunks that a release branch or a tag may have been cut from. A trunk has none."""

    @staticmethod
    def around(trunk: Requirements, place: int) -> "Case":
        """A case that covers the trunk's commit in this place.

        It is that of the trunk's newest commit where possible, because the runs for that one have been queried already.
        """
        newest = len(trunk.lineage.commits) - 1
        return Case(trunk, newest if newest - place < COMMITS_SEARCHED else place, trunks=[])

    @cached_property
    def witnesses(self) -> Witnesses:
        return Witnesses(self.required, self.newest)

    @cached_property
    def named_jobs(self) -> dict[RequiredCheck, list[JobResult]]:
        return named_jobs(self.required)


@dataclass
class Judgement:
    """The results for one commit: of its pipelines, its checks and its evidence, and of what else failed on it."""

    case: Case
    commit: Landing
    waivers: Waivers

    @cached_property
    def pipelines(self) -> Pipelines:
        return Pipelines(self.case.required, self.commit, self.waivers)

    @cached_property
    def _checks(self) -> Checks:
        return Checks(self.case.required, self.case.witnesses, self.commit, self.waivers, self.case.named_jobs)

    @cached_property
    def evidence(self) -> Evidence:
        return EvidenceSearch(self.case.required, self.case.witnesses, self.commit, self.waivers, self._checks).evidence

    @cached_property
    def required_results(self) -> list[Result]:
        """A result for each required pipeline and check. A check's failure is left out if its run's is there."""

        def is_failure(result: Result) -> bool:
            return result.is_waived or bool(result.blockers)

        results = self.pipelines.results
        reported_runs = {result.run.run_key for result in results if result.run and is_failure(result)}
        return results + [
            result
            for result in self._checks.results
            if not (is_failure(result) and result.run and result.run.run_key in reported_runs)
        ]

    @cached_property
    def on_trunks(self) -> list["Judgement"]:
        """The judgement of this same commit on each trunk that has it. The waivers are still this branch's."""
        places = ((trunk, trunk.lineage.places.get(self.commit.sha)) for trunk in self.case.trunks)
        return [
            Judgement(Case.around(trunk, place), trunk.lineage.commits[place], self.waivers)
            for trunk, place in places
            if place is not None
        ]

    @cached_property
    def inherited(self) -> list[Result]:
        """What the trunk requires of this commit and has not passed."""
        inherited = []
        for trunk in self.on_trunks:
            for result in (trunk.case.required.known, *trunk.required_results):
                blockers = [
                    blocker
                    for blocker in result.blockers
                    if not self._has_passed_here(blocker.pipeline, blocker.job, result.run)
                ]
                # A run that was cancelled may have timed out, and has in any case not tested the commit.
                is_open = (
                    result.state == "unknown"
                    and result.run
                    and not self._has_passed_here(result.run.pipeline, None, result.run)
                )
                may_yet_fail = is_open or result.is_unread or result.is_unfinished
                if blockers or may_yet_fail or result.is_waived:
                    reason = f"on {shorten(trunk.case.required.branch)}, which has this commit too: {result.reason}"
                    inherited.append(replace(result, reason=reason, blockers=blockers))
        return inherited

    def _has_passed_here(self, pipeline: str, job: str | None, failure: BranchRun | None) -> bool:
        """Whether the job, or else the whole pipeline, has since passed on this branch, with its work done."""
        commit_runs = self.case.required.lineage.runs_on[self.commit.place]
        later = (run for run in commit_runs if failure and run.pipeline == pipeline and run.tried_at > failure.tried_at)
        if not job:
            return any(run.outcome == "success" and run.did_work for run in later)
        return any(job in run.passed and not run.light_pass(job) for run in later)

    @cached_property
    def other_failures(self) -> list[BranchRun]:
        """The runs that failed on this commit, on any branch and by any trigger, and that no result tells of."""
        reported_runs = {result.run.run_key for result in (*self.required_results, *self.inherited) if result.run}
        tried = (run for run in self.case.witnesses.on_commit(self.commit) if run.did_work is not False)
        decided = (run for run in tried if run.outcome in ("success", "failure") or run.has_failed_job)
        newest = {(run.pipeline, run.branch, run.event): run for run in decided}
        return [run for run in newest.values() if run.outcome != "success" and run.run_key not in reported_runs]

    @property
    def hidden_results(self) -> list[Result]:
        """The results of the condition `nothing_hidden`: those from the trunk, and one on all other failures."""
        runs = self.other_failures
        reported_jobs = {result.job for result in (*self.required_results, *self.inherited)}
        names = [f"{shorten(run.pipeline, WHOLE_NAME)} ({_how_started(run)})" for run in runs]
        names += [
            f"{shorten(name)} (another service)" for name in self._checks.failed_statuses if name not in reported_jobs
        ]
        if not names:
            return [*self.inherited, Result("met", "nothing else failed on this commit")]
        reason = f"also failed on this commit: {first_few(names, width=200, most=MAX_NAMED)}"
        return [*self.inherited, Result("met", reason, run=next(iter(runs), None), is_remark=True)]


def _how_started(run: BranchRun) -> str:
    if not run.sha:
        return "started by another run, so it may have tested another commit"
    if run.event in _STARTED_BY:
        return _STARTED_BY[run.event].format(branch=shorten(run.branch or "a fork"))
    return f"started by {shorten(run.trigger or 'an unknown event')}"
