"""Each source's state: how far it is known, and why runs of it might be missing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ciquery.core.times import DAY, from_ms, holes, to_ms
from ciquery.model.ledger import Ledger
from ciquery.model.rows import Json
from ciquery.query import Query

OPTIONAL_SOURCE_IDLE = 7 * DAY


@dataclass
class SourceState:
    project: str
    provider: str
    source: str
    ledger: Ledger
    is_optional: bool = False
    entries: list[Json] = field(default_factory=list)

    def extreme(self, pick: Callable[..., int | None], key: str) -> int | None:
        return pick((entry[key] for entry in self.entries if entry[key] is not None), default=None)

    @property
    def known_until(self) -> int | None:
        """The end of the listings or, for a source that was only imported, its last sign of life."""
        return self.ledger.listed_until or self.extreme(max, "updated")

    def is_in_use(self, now: datetime) -> bool:
        """An optional source that has long been silent holds nothing up."""
        return not self.is_optional or (self.extreme(max, "newest") or 0) >= to_ms(now) - OPTIONAL_SOURCE_IDLE


def source_states(query: Query) -> list[SourceState]:
    ledgers, states = query.ledgers, {}
    for project in query.config.projects.values():
        for source, optional in project.sources.items():
            ledger = ledgers.get(source.key, Ledger())
            states[project.name, source.key] = SourceState(project.name, source.provider, source.name, ledger, optional)
    for entry in query.catalog:
        key = f"{entry['provider']}:{entry['source'].lower()}"
        state = SourceState(entry["project"], entry["provider"], entry["source"], ledgers.get(key, Ledger()))
        states.setdefault((entry["project"], key), state).entries.append(entry)
    return [state for state in states.values() if query.accepts("project", state.project)]


def blind_spots(query: Query, project: str, repo: str, since: datetime) -> Iterator[str]:
    """Why runs of this repository might be missing from `since` on."""
    fresh_until = query.now - timedelta(hours=query.config.fresh_hours)
    for state in source_states(query):
        serves_repo = state.source == repo or any(entry["repo"] == repo for entry in state.entries)
        if state.project != project or not (serves_repo or (state.provider == "azure" and not state.entries)):
            continue
        if not state.is_in_use(fresh_until):
            continue
        known_until = state.known_until
        if state.ledger.lost:
            yield f"{state.source} lost runs from {from_ms(state.ledger.lost[0][0]):%Y-%m-%d} on; sync again"
        elif known_until is None:
            yield f"{state.source} was never synced"
        elif known_until < to_ms(fresh_until):
            yield f"{state.source} is only known up to {from_ms(known_until):%Y-%m-%d %H:%M} UTC"
        elif state.ledger.listed and holes((to_ms(since), min(known_until, to_ms(query.now))), state.ledger.listed):
            yield f"{state.source} was not listed without a gap since {since:%Y-%m-%d}"
