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
"""The verdicts, from best to worst."""
State = Literal["met", "failed", "unknown"]
CONDITIONS = {
    "subject_known": "We know what is judged",
    "requirements_known": "We know what is required",
    "runs_known": "We know what ran",
    "required_passed": "Each required thing passed",
    "tested": "Something built or tested this commit",
    "nothing_hidden": "Nothing is hidden",
}
"""Each condition's name for programs, and its title for people."""
FETCH = "; use check --fetch"
"""The advice for a doubt that fetching would settle."""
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
        return Blocker(
            pipeline=last.pipeline,
            job=outage.job,
            lane=last.lane,
            since=outage.since,
            runs=len(outage.failures),
            url=url,
            first_bad_sha=first.sha,
            last_bad_sha=last.sha,
            last_good_sha=outage.last_good.sha if outage.last_good else None,
            run_key=last.run_key,
        )


@dataclass(eq=False)
class Result:
    """One fact that bears on a condition. A result whose state is unknown is called a doubt."""

    state: State
    reason: str
    advice: str = ""
    """What would settle a doubt. It is appended to the reason, so it starts with its own punctuation."""
    pipeline: str | None = None
    job: str | None = None
    run: BranchRun | None = None
    url: str | None = None
    status_sha: str | None = None
    """The commit on which another service reported this result. Such a result has no run."""
    blockers: list[Blocker] = field(default_factory=list)
    wants: list[Want] = field(default_factory=list)
    """What a fetch should read to settle or explain this result."""
    is_waived: bool = False
    is_unfinished: bool = False
    is_unread: bool = False
    """The provider has the answer, which may be a failure, but it was not fetched or was refused."""
    is_remark: bool = False
    """The result is met, but `check` still prints it."""

    @property
    def verdict(self) -> str:
        return WAIVED if self.is_waived else {"met": READY, "unknown": UNKNOWN, "failed": NOT_READY}[self.state]

    @property
    def link(self) -> str | None:
        return self.url or (self.run.url if self.run else None)

    @property
    def sha(self) -> str | None:
        """The commit that this result was seen on, which may not be the judged one."""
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
        if "failed" in states:
            return "failed"
        return "met" if states == {"met"} else "unknown"

    @property
    def verdict(self) -> str:
        return worst(result.verdict for result in self.results)

    @property
    def reason(self) -> str:
        """The texts of the results that are not met, failures first. If all are met, the texts of all."""
        shown = [result for result in self.results if self.state == "met" or result.state != "met"]
        shown.sort(key=lambda result: result.state != "failed")
        return "; ".join(result.text for result in shown) or "not looked at, as there is no commit to judge"

    @property
    def url(self) -> str | None:
        return next((result.link for result in self.results if result.state == self.state and result.link), None)

    def as_json(self) -> dict[str, str | None]:
        return {"name": self.name, "state": self.state, "reason": self.reason, "url": self.url}


def all_conditions(**results: list[Result]) -> list[Condition]:
    """Every condition, with the results given under its name. One that gets no result stays unknown."""
    return [Condition(name, results.get(name, [])) for name in CONDITIONS]


def worst(verdicts: Iterable[str]) -> str:
    return max(verdicts, key=VERDICTS.index, default=UNKNOWN)


def job_label(pipeline: str | None, job: str | None) -> str:
    return " / ".join(shorten(name, WHOLE_NAME) for name in (pipeline, job) if name)


def details_of(runs: Iterable[BranchRun]) -> list[Want]:
    """Wants for the details of the first of these runs that can still be fetched or are still running."""
    lacking = [run for run in dict.fromkeys(runs) if run.is_fetchable or run.outcome == "running"]
    return [RunDetails(run.repo, run.run_key) for run in lacking[:RUNS_WANTED_AT_ONCE]]


def unread(reason: str, runs: list[BranchRun], pipeline: str | None = None, job: str | None = None) -> Result:
    """A doubt that the jobs of these runs would settle."""
    can_fetch = any(run.is_fetchable for run in runs)
    advice = FETCH if can_fetch else "; import that run's jobs, run the pipeline again in full, or waive it"
    return Result(
        "unknown", reason, advice, pipeline=pipeline, job=job, run=runs[0], wants=details_of(runs), is_unread=can_fetch
    )


def undecided(run: BranchRun, outcome: str, where: str, job: str | None = None) -> Result:
    """The doubt over a required run, or a job of it, that has neither passed nor failed."""
    if run.conclusion == "action_required":
        reason, advice = "was never run, as nobody approved it", "; approve it, or start it by hand"
    elif outcome == "running":
        reason, advice = outcome, "; wait for it to finish"
    elif run.was_never_started:
        reason, advice = "was never run", "; run it again"
    else:
        reason, advice = outcome, "; run it again"
    return Result(
        "unknown",
        reason + where,
        advice,
        pipeline=run.pipeline,
        job=job,
        run=run,
        wants=details_of([run]),
        is_unfinished=outcome == "running",
    )
