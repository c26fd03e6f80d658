"""What sync remembers of a source between calls. Losing it costs requests, never rows."""

from dataclasses import dataclass, field
from typing import Any

from ciquery.core.times import DAY, Span, holes, subtract, union

FIRST_SYNC_DAYS = 35
COMMITS_REMEMBERED = 20


@dataclass
class Ledger:
    project: str | None = None
    since: int | None = None
    """Where the wanted history starts."""
    listed: list[Span] = field(default_factory=list)
    doubtful: list[Span] = field(default_factory=list)
    """Listed when the provider may already have deleted runs, or could not show them all."""
    lost: list[Span] = field(default_factory=list)
    """Listed once, but the files were damaged or deleted, and it has not been listed again."""
    round_started_at: int | None = None
    """Set while a sync is unfinished, so that the next call does not spend its budget on listing again."""
    last_good_sync: int | None = None
    last_error: str | None = None
    identity: dict[str, Any] = field(default_factory=dict)
    """The provider's own server, label and id for the source, which differ from the config after a rename."""
    stubborn: list[int] = field(default_factory=list)
    """The keys of the runs whose details could not be fetched last time. They go last. Caches store this name."""
    fetched: dict[str, int] = field(default_factory=dict)
    """When `check --fetch` last read the runs that decide a commit, by branch and sha."""
    memo: dict[str, Any] = field(default_factory=dict)
    """The provider client's cursors and ETags."""

    @property
    def default_branch(self) -> str | None:
        """Set if the provider was asked for it."""
        return self.memo.get("default_branch")

    def mark_listed(self, span: Span, now: int, retention_days: int) -> None:
        expired = holes((span[0], min(span[1], now - retention_days * DAY)), self.listed)
        self.doubtful = union([*self.doubtful, *expired])
        self.listed = union([*self.listed, span])
        self.lost = subtract(self.lost, [span])

    def forget(self, spans: list[Span]) -> None:
        kept = subtract(self.listed, spans)
        self.lost, self.listed, self.memo = union([*self.lost, *subtract(self.listed, kept)]), kept, {}
        self.fetched = {}

    def mark_fetched(self, commit: dict[str, Any], now: int) -> None:
        fetched = self.fetched | {_commit_key(commit): now}
        self.fetched = dict(sorted(fetched.items(), key=lambda item: item[1])[-COMMITS_REMEMBERED:])

    def fetched_at(self, commit: dict[str, Any]) -> int:
        return self.fetched.get(_commit_key(commit), 0)

    def was_listed(self, moment: int) -> bool:
        return any(start <= moment < end for start, end in self.listed)

    @property
    def listed_until(self) -> int | None:
        return self.listed[-1][1] if self.listed else None


def _commit_key(commit: dict[str, Any]) -> str:
    return f"{commit['branch']} {commit['sha']}"


def ledgers(saved: dict[str, Any]) -> dict[str, Ledger]:
    known = Ledger.__dataclass_fields__
    return {key: Ledger(**{name: entry[name] for name in entry if name in known}) for key, entry in saved.items()}
