"""What sync needs of a provider."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import ClassVar

from ciquery.core.config import Config, Project
from ciquery.core.errors import CiqueryError
from ciquery.core.sources import Source
from ciquery.core.times import DAY, SECOND, Span
from ciquery.model.ledger import Ledger
from ciquery.model.rows import Json, Run
from ciquery.providers.conventions import conventions_of
from ciquery.providers.http import Client
from ciquery.providers.tasks import Batch, Task
from ciquery.providers.values import ShapeError


def token_from(*variables: str) -> tuple[str, str] | tuple[None, None]:
    """Returns the name and the value of the first of these environment variables that is set."""
    for variable in variables:
        if token := os.environ.get(variable, "").strip():
            if not (token.isascii() and token.isprintable()):
                raise CiqueryError(f"{variable} holds characters that no token has.")
            return variable, token
    return None, None


@dataclass
class Remote(ABC):
    """One source during one sync. It hands rows to `keep` before it writes in the ledger that it has them."""

    tasks: ClassVar[tuple[type[Task], ...]]
    token_hint: ClassVar[str]
    """The advice to add to an authentication error."""
    paced_hosts: ClassVar[tuple[str, ...]] = ()
    """The hosts whose limits per minute we keep to without being told."""
    has_request_quota: ClassVar[bool] = False
    needs_log_ref: ClassVar[bool] = False
    """Whether a log is asked for by the job's `log_ref`, and not by its id."""
    config: Config
    project: Project
    source: Source
    client: Client
    ledger: Ledger
    pool: Executor
    keep: Callable[[Batch], None]
    now: int
    window: Span
    """The span of time whose runs this sync wants."""
    seen_running: set[int] = field(default_factory=set)
    """Keys of the unfinished runs that this sync has already found unchanged or listed."""
    unreadable: dict[str, None] = field(default_factory=dict)
    """What was wrong with each listed record that was skipped. The dict serves as an ordered set."""
    permitted: dict[type[Task], bool] = field(default_factory=dict)
    """For each kind of request that this sync has tried, True if it worked and False if it was given up."""

    @property
    def retention_days(self) -> int:
        return getattr(self.project.retention_days, self.source.provider)

    @property
    def hosts_repository(self) -> bool:
        return conventions_of(self.source.provider).hosts_repository

    @property
    def kept_since(self) -> int:
        """The time back to which the provider is expected to keep runs and logs."""
        return self.now - self.retention_days * DAY

    @property
    def reads_logs(self) -> bool:
        return self.project.logs

    @property
    def reaches_now(self) -> bool:
        """Whether the window ends at the present moment."""
        return self.window[1] > self.now - SECOND

    @staticmethod
    @abstractmethod
    def api_url(source: Source) -> str: ...

    @staticmethod
    @abstractmethod
    def credentials(url: str) -> tuple[str | None, dict[str, str]]:
        """Returns the token, and the headers of every request."""

    @abstractmethod
    def begin(self) -> None:
        """Check access, and fetch the newest runs."""

    @abstractmethod
    def list_runs(self, window: Span, listed_since: int) -> Iterator[None]:
        """List what is new, and again what was last listed before `listed_since`. Yields to give others a turn."""

    @abstractmethod
    def relisting_cost(self, listed_since: int) -> int:
        """How many requests it would take to list again what was last listed before `listed_since`."""

    @abstractmethod
    def fetch_branch(self, name: str, until: int | None) -> None:
        """Fetch what decides the verdict on this branch: at its head, or at the commit that landed by `until`."""

    def fetch_commit(self, name: str) -> None:  # noqa: B027 - not every provider can
        """Fetch the runs of the commit that a tag or sha names."""

    def emit(self, batch: Batch) -> None:
        """Hands a batch to the cache, and then adds its memo to the ledger."""
        self.keep(batch)
        memo = self.ledger.memo
        for key, value in batch.memo.items():
            memo[key] = (memo.get(key, {}) | value) if isinstance(value, dict) else value

    def readable(self, records: list[Json], to_row: Callable[[Json], Run]) -> list[Run]:
        """Turns records into runs, and skips those that cannot be read.

        If there are several and none can be read, the API has changed, and the error is raised.
        """
        runs = []
        for place, record in enumerate(records, 1):
            try:
                runs.append(to_row(record))
            except ShapeError as error:
                have_all_failed = not runs and place == len(records)
                if have_all_failed and len(records) > 1:
                    raise
                run_id = record.get("id") if isinstance(record, dict) else None
                self.unreadable[f"skipped run {run_id}: {error}"] = None
        return runs

    def deliver(self, runs: list[Run]) -> None:
        """Pass on the listed runs that are wanted."""
        start, end = self.window
        if runs:
            self.ledger.identify({name: getattr(runs[0], name) for name in ("server", "source", "source_id")})
        wanted = []
        for run in runs:
            created_at = run.reported_created_at or start
            # A run from just after our clock's "now" is wanted too.
            is_in_window = start <= created_at and (created_at < end or self.reaches_now)
            if is_in_window or self.ledger.was_listed(created_at):
                run.source = run.source or self.source.name
                wanted.append(run)
                if run.reported_outcome == "running":
                    self.seen_running.add(run.run_key)
        self.emit(Batch(wanted))

    def mark_listed(self, span: Span) -> None:
        """Notes in the ledger that the part of this span inside the window has been listed."""
        inside = (max(span[0], self.window[0]), min(span[1], self.window[1]))
        self.ledger.mark_listed(inside, self.now, self.retention_days)
