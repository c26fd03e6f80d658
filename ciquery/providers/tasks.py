"""A task is one kind of request: it says which of them are due, and fetches one."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from ciquery.core.times import DAY, Span
from ciquery.model.rows import Job, Json, Run
from ciquery.model.wants import Want


class Need(Enum):
    """What a request is for. The planner knows no more of it."""

    HEADS = "Branch heads and rules"
    STATE = "Unfinished runs and names"
    DETAILS = "Jobs"
    MESSAGES = "Logs and error messages"
    EXTRAS = "Workflow files and comments"
    ANSWERS = "Commits and pull requests"


@dataclass
class Batch:
    """What was fetched or read, on its way to the cache."""

    runs: list[Run] = field(default_factory=list)
    meta: dict[str, dict[str, Json]] = field(default_factory=dict)
    """Entries for the cache's JSON files, such as `workflows`, by file and key."""
    memo: Json = field(default_factory=dict)
    """Entries for the ledger's memo, which are added once the rest is safe. A dict adds to the one that is there."""
    follow_ups: list["Task"] = field(default_factory=list)
    """Tasks that this answer makes due. With requests to spare they go at once, which saves writing a run twice."""


class CachedRun(NamedTuple):
    """A cached run, as the backlog describes it. Its peers are the runs of the same pipeline, lane and week."""

    provider: str
    server: str
    run_id: str
    run_key: int
    url: str | None
    attempt: int
    reported_attempt: int | None
    reported_outcome: str | None
    reported_finished_at: int | None
    updated_at: int | None
    created_at: int
    is_key_lane: bool
    week: datetime
    place: int
    """Its random rank among its peers, from 1."""
    peers: int
    """How many peers there are, counting itself."""
    pipeline: str
    lane: str
    is_chore: bool
    peers_s: float
    """A guess of the peers' runner time, from how long they took."""
    peers_failed: int
    misses: int | None
    """How often the provider had no job list for it."""

    def sighting(self) -> Run:
        """An empty sighting of this run, for a task to fill in."""
        return Run(self.provider, self.server, self.run_id)

    def gone(self) -> Run:
        """A sighting which says that the provider no longer has this attempt, so that it is not asked for again."""
        return Run(
            self.provider,
            self.server,
            self.run_id,
            gone=True,
            reported_attempt=self.reported_attempt,
            reported_finished_at=self.reported_finished_at,
        )


class UnreadMessages(NamedTuple):
    """A job whose error messages have not been fetched."""

    run: CachedRun
    job: Job


class UnreadLog(NamedTuple):
    """A failed job whose log has not been fetched."""

    run: CachedRun
    job: Job
    failing_since: int | None
    """The start of the first step that failed."""


class Backlog(Protocol):
    """What the cache lacks of one source, and what the metrics want to know of it."""

    def unfinished_runs(self) -> list[CachedRun]: ...

    def runs_without_details(self) -> list[CachedRun]:
        """The finished runs whose job lists are worth asking for now."""

    def runs_without(self, column: str) -> list[CachedRun]:
        """The runs that have their details, but no value in this column."""

    def oldest_run_without_pull_request(self, outside: Span) -> int | None:
        """When the first pull request run that has no number was created, leaving out those within a span."""

    def unread_messages(self) -> list[UnreadMessages]:
        """The jobs whose error messages need a request of their own, since no log will bring them."""

    def unread_logs(self) -> list[UnreadLog]:
        """The failed jobs whose logs are worth asking for."""

    def branches(self) -> dict[str, int]:
        """The trunk and the release branches that are in use, each with the time of its newest run."""

    def lacks_trunk(self) -> bool:
        """Whether the trunk would have to be guessed."""

    def pipeline_ids(self, pattern: str) -> list[str]:
        """The ids of the source's pipelines whose names match a pattern."""

    def wants(self, kind: type[Want]) -> list[Any]:
        """The wants of this kind that the source may be able to answer."""


@dataclass
class Task(ABC):
    """One thing to fetch. `fetch` runs on a worker thread, so it must change nothing but its result."""

    need: ClassVar[Need]
    if_forbidden: ClassVar[str | None] = None
    """What to say, once, if the token may not make this kind of request. The sync goes on without it."""
    remote: Any

    @classmethod
    @abstractmethod
    def due(cls, remote: Any, backlog: Backlog) -> Iterable[Self]:
        """The tasks of this kind that should be fetched now."""

    @abstractmethod
    def fetch(self) -> Batch: ...

    @property
    def key(self) -> Hashable:
        """Identifies the task by its kind and its fields. A sync tries each key once."""
        return type(self), *(_key_part(value) for name, value in vars(self).items() if name != "remote")


def _key_part(value: Any) -> Hashable:
    """What stands for a task's field in its key. A run that has been updated since counts as another."""
    if isinstance(value, CachedRun):
        return value.run_key, value.updated_at
    return value.job_id if isinstance(value, Job) else value


@dataclass
class WantTask(Task):
    """Fetches one kind of thing that a metric wants."""

    need = Need.ANSWERS
    answers: ClassVar[type[Want]]
    want: Any

    @classmethod
    def due(cls, remote: Any, backlog: Backlog) -> Iterable[Self]:
        return [cls(remote, want) for want in backlog.wants(cls.answers)]


@dataclass
class RunTask(Task):
    run: CachedRun


class StateTask(RunTask):
    """The present state of a run that was cached unfinished."""

    need = Need.STATE

    @classmethod
    def due(cls, remote: Any, backlog: Backlog) -> Iterable[Self]:
        return [cls(remote, run) for run in backlog.unfinished_runs() if run.run_key not in remote.seen_running]


class DetailsTask(RunTask):
    """A run's jobs and steps, of all attempts."""

    need = Need.DETAILS

    @classmethod
    def due(cls, remote: Any, backlog: Backlog) -> Iterable[Self]:
        return [cls(remote, run) for run in backlog.runs_without_details()]

    def missing(self) -> Run:
        """What to save when the provider has no job list: that the run is gone, or one more miss.

        A provider can briefly deny what it has, so only a run that is old enough to be gone is taken for gone.
        """
        run, remote = self.run, self.remote
        if remote.now - run.created_at > remote.retention_days * DAY / 2:
            return run.gone()
        return replace(run.sighting(), misses=(run.misses or 0) + 1, missed_at=remote.now)

    def is_settling(self, jobs: list[Job]) -> bool:
        """Whether a job of this finished run still shows as running, and may yet finish. After a day it never will."""
        return any(job.outcome == "running" for job in jobs) and self.remote.now - (self.run.updated_at or 0) < DAY
