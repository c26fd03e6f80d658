"""What sync needs of a provider."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field

from ciquery.config import Project, Source
from ciquery.errors import CiqueryError
from ciquery.ledger import Ledger
from ciquery.schema import Row, update_of
from ciquery.sources.batch import Batch
from ciquery.sources.http import Client
from ciquery.times import DAY, SECOND, Span


def token_from(*variables: str) -> tuple[str, str] | tuple[None, None]:
    """The first of these variables that is set, and its value."""
    for variable in variables:
        if token := os.environ.get(variable, "").strip():
            if not (token.isascii() and token.isprintable()):
                raise CiqueryError(f"{variable} holds characters that no token has.")
            return variable, token
    return None, None


def gone(run: Row) -> Row:
    """Notes that the provider no longer has this attempt, so that it is not asked for again."""
    return update_of(run, gone=True, **{name: run[name] for name in ("reported_attempt", "reported_finished_at")})


@dataclass
class Remote(ABC):
    """One source during one sync. It hands rows to `emit` before it writes in the ledger that it has them."""

    project: Project
    source: Source
    client: Client
    ledger: Ledger
    pool: Executor
    emit: Callable[[Batch], None]
    now: int
    window: Span
    seen: set[int] = field(default_factory=set)
    """Keys of the unfinished runs that this sync has already found unchanged or listed."""
    runs_per_day: float | None = None
    """A first impression, from the newest runs."""

    @property
    def reaches_now(self) -> bool:
        return self.window[1] > self.now - SECOND

    @abstractmethod
    def begin(self) -> None:
        """Check access, and fetch the newest runs."""

    @abstractmethod
    def list_runs(self, window: Span, listed_since: int) -> Iterator[None]:
        """List what is new, and again what was last listed before `listed_since`. Yields to give others a turn."""

    @abstractmethod
    def relisting_cost(self, listed_since: int) -> int:
        """Requests that listing again would take."""

    @abstractmethod
    def fetch_run(self, run: Row) -> Row:
        """The present state of a run that was cached unfinished."""

    @abstractmethod
    def fetch_details(self, run: Row) -> Row:
        """The run's jobs and steps, of all attempts."""

    def fetch_error(self, job: Row) -> Row:
        """The message of a job that has an `error_ref`."""
        raise NotImplementedError

    def extras(self, allowance: float) -> None:  # noqa: B027 - optional
        """Anything beside runs, within about this many requests."""

    def is_settling(self, run: Row, jobs: list[Row]) -> bool:
        """A finished run can still show a running job. After a day, that job will never finish."""
        return any(job["outcome"] == "running" for job in jobs) and self.now - (run["updated_at"] or 0) < DAY

    def deliver(self, runs: list[Row]) -> None:
        """Pass on the listed runs that are wanted."""
        start, end = self.window
        if runs:
            self.ledger.identity = {name: runs[0].get(name) for name in ("server", "source", "source_id")}
        wanted = []
        for run in runs:
            created_at = run["reported_created_at"] or start
            # A run from just after our clock's "now" is wanted too.
            if (start <= created_at and (created_at < end or self.reaches_now)) or self.ledger.was_listed(created_at):
                wanted.append(run | {"source": run["source"] or self.source.name})
                if run["reported_outcome"] == "running":
                    self.seen.add(run["run_key"])
        self.emit(Batch(wanted))

    def mark_listed(self, span: Span) -> None:
        inside = (max(span[0], self.window[0]), min(span[1], self.window[1]))
        self.ledger.mark_listed(inside, self.now, self.project.retention_days[self.source.provider])
