"""Each source's state: how far it is known, and why runs of it might be missing."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ciquery.core.times import CLOCK_SLACK, DAY, HOUR, Span, from_ms, holes, length, to_ms, union
from ciquery.inference.holes import FIRST_MONDAY, find_holes
from ciquery.model.ledger import FIRST_SYNC_DAYS, Ledger
from ciquery.model.rows import Json
from ciquery.providers.conventions import Conventions, conventions_of
from ciquery.query import Query

OPTIONAL_SOURCE_IDLE = 7 * DAY
FETCH = "; sync, or use check --fetch"
_HOURLY = f"""
    SELECT project, provider, source, list(hour) AS hours, list(starts) AS starts
    FROM (SELECT project, provider, source, (epoch_ms(created_at) - {FIRST_MONDAY}) // {HOUR} AS hour,
                 count(DISTINCT epoch_ms(created_at) // 60_000) AS starts
          FROM all_runs WHERE created_at IS NOT NULL GROUP BY ALL) GROUP BY ALL"""
_ACTIVITY = """
    SELECT catalog_key, max(epoch_ms(coalesce(updated_at, created_at))) FILTER (NOT is_misdated) AS updated,
           max(run_id) FILTER (is_misdated) AS misdated
    FROM (SELECT *, coalesce(greatest(created_at, updated_at) > $latest, false) AS is_misdated FROM all_runs)
    GROUP BY ALL"""

QUIET_EDGE = 7 * DAY


@dataclass
class SourceState:
    project: str
    provider: str
    source: str
    ledger: Ledger
    is_optional: bool = False
    entries: list[Json] = field(default_factory=list)
    silences: list[Span] = field(default_factory=list)
    """Of a source that was only imported: times without a run in which it usually has many."""

    @property
    def conventions(self) -> Conventions:
        return conventions_of(self.provider)

    @property
    def inner_silences(self) -> list[Span]:
        """Those between its first and last run, if it was never synced."""
        first, last = self.extreme(min, "oldest") or 0, self.extreme(max, "newest") or 0
        return [span for span in self.silences if first < span[0] < last and not self.ledger.listed]

    def holes_in(self, window: Span) -> list[Span]:
        if self.ledger.listed:
            return holes(window, self.ledger.listed)
        return union((max(start, window[0]), min(end, window[1])) for start, end in self.silences)

    def lacking_in(self, window: Span) -> list[Span]:
        """Its holes, and the time far beyond the ends of imported history. A few quiet days there are no sign."""
        oldest, newest = self.extreme(min, "oldest"), self.extreme(max, "newest")
        if self.ledger.listed or not oldest or not newest or length([window]) < 2 * QUIET_EDGE:
            return self.holes_in(window)
        edges = [edge for edge in holes(window, [(oldest, newest + 1)]) if length([edge]) > QUIET_EDGE]
        return union([*self.holes_in(window), *edges])

    def extreme(self, pick: Callable[..., int | None], key: str) -> int | None:
        return pick((entry[key] for entry in self.entries if entry[key] is not None), default=None)

    @property
    def known_until(self) -> int | None:
        """The end of the listings or, for a source that was only imported, its last sign of life."""
        return self.ledger.listed_until or self.extreme(max, "updated")

    def is_in_use(self, now: datetime) -> bool:
        """An optional source that has long been silent holds nothing up."""
        return not self.is_optional or (self.extreme(max, "newest") or 0) >= to_ms(now) - OPTIONAL_SOURCE_IDLE


def _silences(query: Query) -> dict[tuple[str, str], list[Span]]:
    found: dict[tuple[str, str], list[Span]] = defaultdict(list)
    for row in query.rows(_HOURLY):
        if not query.config.project(row["project"]).complete_imports:
            key = row["project"], f"{row['provider']}:{row['source'].lower()}"
            found[key] += find_holes(row["hours"], row["starts"])
    return found


def _dated_catalog(query: Query) -> list[Json]:
    """Each entry with its last sign of life, and a run of it that is dated in the future. Both depend on the clock."""
    activity = {row["catalog_key"]: row for row in query.rows(_ACTIVITY, latest=query.clock + CLOCK_SLACK)}
    return [entry | activity.get(entry["catalog_key"], {"updated": None, "misdated": None}) for entry in query.catalog]


def source_states(query: Query) -> list[SourceState]:
    ledgers, states = query.ledgers, {}
    for project in query.config.projects.values():
        for source, optional in project.sources.items():
            ledger = ledgers.get(source.key, Ledger())
            states[project.name, source.key] = SourceState(project.name, source.provider, source.name, ledger, optional)
    for entry in query.unfiltered().shared(_dated_catalog):
        key = f"{entry['provider']}:{entry['source'].lower()}"
        state = SourceState(entry["project"], entry["provider"], entry["source"], ledgers.get(key, Ledger()))
        states.setdefault((entry["project"], key), state).entries.append(entry)
    if any(state.entries and not state.ledger.listed for state in states.values()):
        for source_key, spans in query.unfiltered().shared(_silences).items():
            states[source_key].silences = spans
    return [state for state in states.values() if query.accepts("project", state.project)]


def misdated_runs(query: Query) -> Iterator[str]:
    for entry in query.unfiltered().shared(_dated_catalog):
        if entry["misdated"] and query.accepts("project", entry["project"]):
            yield f"{entry['source']}: run {entry['misdated']} is dated in the future, so only a failure of it counts."


def blind_spots(query: Query, commit: Json, since: datetime) -> Iterator[tuple[str, str]]:
    """Why runs that decide this commit might be missing, and what to do. The oldest known one is from `since`."""
    fresh_until, repo = query.now - timedelta(hours=query.config.fresh_hours), commit["repo"]
    for state in source_states(query):
        serves_repo = state.source == repo or any(entry["repo"] == repo for entry in state.entries)
        may_serve_repo = not state.conventions.hosts_repository and not state.entries
        if state.project != commit["project"] or not (serves_repo or may_serve_repo):
            continue
        ledger, known_until = state.ledger, state.known_until
        was_fetched = ledger.fetched_at(commit) >= to_ms(fresh_until)
        if not state.is_in_use(fresh_until) or (was_fetched and not ledger.lost):
            continue
        # A pipeline that seldom runs may have failed in any gap.
        start = min(to_ms(since), max(ledger.since or 0, to_ms(query.now) - FIRST_SYNC_DAYS * DAY))
        if ledger.lost:
            yield f"{state.source} lost runs from {from_ms(ledger.lost[0][0]):%Y-%m-%d} on", "; sync again"
        elif known_until is None:
            yield f"{state.source} was never synced", FETCH
        elif known_until < to_ms(fresh_until):
            yield f"{state.source} is only known up to {from_ms(known_until):%Y-%m-%d %H:%M} UTC", FETCH
        elif ledger.listed and holes((start, min(known_until, to_ms(query.now))), ledger.listed):
            yield f"{state.source} was not listed without a gap since {from_ms(start):%Y-%m-%d}", FETCH
        elif gaps := [span for span in state.inner_silences if span[1] > to_ms(since) and span[0] < to_ms(query.now)]:
            advice = "; import those runs, or set `complete_imports = true` if there were none"
            yield (
                f"the import of {state.source} seems to lack runs from {from_ms(gaps[-1][0]):%Y-%m-%d %H:%M} UTC",
                advice,
            )
