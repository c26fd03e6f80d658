"""A verdict is a closed list of conditions. Each is unknown until results that can be cited settle it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from ciquery.core.text import WHOLE_NAME, shorten
from ciquery.metrics.branch_runs import BranchRun
from ciquery.metrics.outages import Outage
from ciquery.model.wants import RunDetails, Want

READY, WAIVED, UNKNOWN, NOT_READY = VERDICTS = ("ready", "ready with waivers", "not enough data", "not ready")
"""From best to worst."""
State = Literal["met", "failed", "unknown"]
CONDITIONS = {
    "subject_known": "We know what is judged",
    "requirements_known": "We know what is required",
    "runs_known": "We know what ran",
    "required_passed": "Each required thing passed",
    "tested": "Something built or tested this commit",
    "nothing_hidden": "Nothing is hidden",
}
"""Their names for programs, and for people."""
FETCH = "; use check --fetch"
RUNS_WANTED_AT_ONCE = 64


@dataclass
class Blocker:
    """A job that has failed and not passed since. Without a `job`, it is not known which of the pipeline's did."""

    pipeline: str
    job: str | None
    lane: str
    since: datetime
    runs: int
    url: str | None
    first_bad_sha: str | None
    last_bad_sha: str | None
    last_good_sha: str | None = None
    run_key: int | None = None

    @staticmethod
    def of(outage: Outage) -> "Blocker":
        first, last = outage.failures[0], outage.failures[-1]
        url = (outage.failed_job and outage.failed_job.url) or last.url
        shas = first.sha, last.sha, outage.last_good.sha if outage.last_good else None
        return Blocker(
            last.pipeline, outage.job, last.lane, outage.since, len(outage.failures), url, *shas, last.run_key
        )


@dataclass(eq=False)
class Result:
    """One thing that is known, or one thing that is not, which bears on a condition."""

    state: State
    reason: str
    advice: str = ""
    """What would settle it. It is for whoever runs ciquery, and follows the reason as it is."""
    pipeline: str | None = None
    job: str | None = None
    run: BranchRun | None = None
    url: str | None = None
    status_sha: str | None = None
    """Set if it is another service's result, which has no run."""
    blockers: list[Blocker] = field(default_factory=list)
    wants: list[Want] = field(default_factory=list)
    is_waived: bool = False
    is_unfinished: bool = False
    is_unread: bool = False
    """The provider has the answer, which may be a failure, but it was not fetched or was refused."""
    is_remark: bool = False
    """It is met, but `check` still prints it."""

    @property
    def verdict(self) -> str:
        return WAIVED if self.is_waived else {"met": READY, "unknown": UNKNOWN, "failed": NOT_READY}[self.state]

    @property
    def link(self) -> str | None:
        return self.url or (self.run.url if self.run else None)

    @property
    def sha(self) -> str | None:
        """The commit that it is a result of."""
        return self.run.sha if self.run else self.status_sha

    @property
    def text(self) -> str:
        return ": ".join(filter(None, (job_label(self.pipeline, self.job), self.reason + self.advice)))


@dataclass
class Condition:
    name: str
    results: list[Result]

    @property
    def state(self) -> State:
        states = {result.state for result in self.results}
        return "failed" if "failed" in states else "met" if states == {"met"} else "unknown"

    @property
    def verdict(self) -> str:
        return worst(result.verdict for result in self.results)

    @property
    def reason(self) -> str:
        """Of a condition that is not met, all that stands in the way."""
        told = [result for result in self.results if self.state == "met" or result.state != "met"]
        told.sort(key=lambda result: result.state != "failed")
        return "; ".join(result.text for result in told) or "not looked at, as there is no commit to judge"

    @property
    def url(self) -> str | None:
        return next((result.link for result in self.results if result.state == self.state and result.link), None)

    def as_json(self) -> dict[str, str | None]:
        return {"name": self.name, "state": self.state, "reason": self.reason, "url": self.url}


def all_conditions(**results: list[Result]) -> list[Condition]:
    """Those that get no result stay unknown."""
    return [Condition(name, results.get(name, [])) for name in CONDITIONS]


def worst(verdicts: Iterable[str]) -> str:
    return max(verdicts, key=VERDICTS.index, default=UNKNOWN)


def job_label(pipeline: str | None, job: str | None) -> str:
    return " / ".join(shorten(name, WHOLE_NAME) for name in (pipeline, job) if name)


def details_of(runs: Iterable[BranchRun]) -> list[Want]:
    lacking = [run for run in dict.fromkeys(runs) if run.is_fetchable or run.outcome == "running"]
    return [RunDetails(run.repo, run.run_key) for run in lacking[:RUNS_WANTED_AT_ONCE]]


def unread(reason: str, runs: list[BranchRun], pipeline: str | None = None, job: str | None = None) -> Result:
    """A doubt that the jobs of these runs would settle."""
    can_fetch = any(run.is_fetchable for run in runs)
    advice = FETCH if can_fetch else "; import that run's jobs, run the pipeline again in full, or waive it"
    return Result("unknown", reason, advice, pipeline, job, runs[0], wants=details_of(runs), is_unread=can_fetch)


def undecided(run: BranchRun, outcome: str, where: str, job: str | None = None) -> Result:
    """The doubt over a required run, or a job of it, that has neither passed nor failed."""
    if run.conclusion == "action_required":
        reason, advice = "was never run, as nobody approved it", "; approve it, or start it by hand"
    elif outcome == "running":
        reason, advice = outcome, "; wait for it to finish"
    else:
        reason, advice = "was never run" if run.was_never_started else outcome, "; run it again"
    result = Result("unknown", reason + where, advice, run.pipeline, job, run, is_unfinished=outcome == "running")
    result.wants = details_of([run])
    return result
