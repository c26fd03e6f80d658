"""What sync remembers of a source between calls. Losing it costs requests, never rows."""

from dataclasses import dataclass, field
from typing import Any

from ciquery.core.times import DAY, Span, holes, subtract, union

FIRST_SYNC_DAYS = 35
COMMITS_REMEMBERED = 20


@dataclass
class Ledger:
    """What sync remembers of one source. The field names are keys in the cache, so they must not change."""

    project: str | None = None
    since: int | None = None
    """Where the wanted history starts."""
    listed: list[Span] = field(default_factory=list)
    """The spans of time whose runs have been listed."""
    doubtful: list[Span] = field(default_factory=list)
    """The spans that were listed when the provider may already have deleted runs, or could not show them all."""
    lost: list[Span] = field(default_factory=list)
    """The spans that were listed once, but whose files were damaged or deleted. Listing them again clears this."""
    round_started_at: int | None = None
    """When an unfinished sync began. While it is set, the next call does not spend its budget on listing again."""
    last_good_sync: int | None = None
    last_error: str | None = None
    identity: dict[str, Any] = field(default_factory=dict)
    """The provider's own server, label and id for the source, which differ from the config after a rename."""
    former_identities: list[dict[str, Any]] = field(default_factory=list)
    """What `identity` was before each rename, oldest first."""
    stubborn: list[int] = field(default_factory=list)
    """The keys of the runs whose details could not be fetched last time. They go last. Caches store this name."""
    fetched: dict[str, int] = field(default_factory=dict)
    """When `check --fetch` last read the runs that decide a commit, by branch and sha."""
    memo: dict[str, Any] = field(default_factory=dict)
    """The provider client's cursors and ETags."""

    @property
    def default_branch(self) -> str | None:
        """The repository's default branch, or None if the provider was never asked for it."""
        return self.memo.get("default_branch")

    @property
    def identities(self) -> list[dict[str, Any]]:
        """The former identities, and then the present one."""
        return [identity for identity in (*self.former_identities, self.identity) if identity]

    def identify(self, identity: dict[str, Any]) -> None:
        self.former_identities = [former for former in self.identities if former != identity]
        self.identity = identity

    def mark_listed(self, span: Span, now: int, retention_days: int) -> None:
        """Notes that a span was listed. A newly listed part that is older than the retention is also doubtful."""
        expired = holes((span[0], min(span[1], now - retention_days * DAY)), self.listed)
        self.doubtful = union([*self.doubtful, *expired])
        self.listed = union([*self.listed, span])
        self.lost = subtract(self.lost, [span])

    def forget(self, spans: list[Span]) -> None:
        """Notes that the rows of these spans are lost, so that sync lists them again."""
        still_listed = subtract(self.listed, spans)
        self.lost = union([*self.lost, *subtract(self.listed, still_listed)])
        self.listed = still_listed
        self.memo = {}
        self.fetched = {}

    def mark_fetched(self, commit: dict[str, Any], now: int) -> None:
        """Notes that the runs which decide a commit were read. `commit` has the keys `branch` and `sha`."""
        fetched = self.fetched | {_commit_key(commit): now}
        self.fetched = dict(sorted(fetched.items(), key=lambda item: item[1])[-COMMITS_REMEMBERED:])

    def fetched_at(self, commit: dict[str, Any]) -> int:
        """When the runs that decide a commit were last read, or 0 if that is not remembered."""
        return self.fetched.get(_commit_key(commit), 0)

    def was_listed(self, moment: int) -> bool:
        return any(start <= moment < end for start, end in self.listed)

    @property
    def listed_until(self) -> int | None:
        return self.listed[-1][1] if self.listed else None


def _commit_key(commit: dict[str, Any]) -> str:
    return f"{commit['branch']} {commit['sha']}"


def ledgers(saved: dict[str, Any]) -> dict[str, Ledger]:
    """Reads each source's ledger from the saved JSON. Keys that this release does not know are dropped."""
    known = Ledger.__dataclass_fields__
    return {key: Ledger(**{name: entry[name] for name in entry if name in known}) for key, entry in saved.items()}
