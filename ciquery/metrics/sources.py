"""Each source's state: how far it is known, and why runs of it might be missing."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from ciquery.core.sources import Source
from ciquery.core.text import plural
from ciquery.core.times import CLOCK_SLACK, DAY, HOUR, Span, from_ms, holes, length, to_ms, union
from ciquery.inference.holes import FIRST_MONDAY, find_holes
from ciquery.model.ledger import FIRST_SYNC_DAYS, Ledger
from ciquery.model.rows import Json
from ciquery.providers.conventions import Conventions, conventions_of
from ciquery.query import Query

OPTIONAL_SOURCE_IDLE = 7 * DAY
"""An optional source without a run for this long is no longer in use."""
FETCH = "; sync, or use check --fetch"
"""The advice that follows most blind spots."""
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
"""Time before the first or after the last imported run counts as missing only if it is longer than this."""


@dataclass
class SourceState:
    """What the cache knows of one source of a project. Its times are milliseconds since the epoch."""

    project: str
    provider: str
    source: str
    ledger: Ledger
    is_optional: bool = False
    entries: list[Json] = field(default_factory=list)
    """Its entries in the catalog, which has about one for each pipeline. Without runs there are none."""
    silences: list[Span] = field(default_factory=list)
    """The times without a run in which it usually has many. They count only if it was never synced."""

    @property
    def conventions(self) -> Conventions:
        return conventions_of(self.provider)

    @property
    def inner_silences(self) -> list[Span]:
        """The silences between its first and last run, if it was never synced."""
        first, last = self.oldest or 0, self.newest or 0
        return [span for span in self.silences if first < span[0] < last and not self.ledger.listed]

    def holes_in(self, window: Span) -> list[Span]:
        """The parts of the window that were not listed or, if it was never synced, that are silences."""
        if self.ledger.listed:
            return holes(window, self.ledger.listed)
        return union((max(start, window[0]), min(end, window[1])) for start, end in self.silences)

    def lacking_in(self, window: Span) -> list[Span]:
        """The window's holes, and its parts far beyond the ends of imported history. A few quiet days do not count."""
        oldest, newest = self.oldest, self.newest
        if self.ledger.listed or not oldest or not newest or length([window]) < 2 * QUIET_EDGE:
            return self.holes_in(window)
        edges = [edge for edge in holes(window, [(oldest, newest + 1)]) if length([edge]) > QUIET_EDGE]
        return union([*self.holes_in(window), *edges])

    def _times(self, key: str) -> Iterator[int]:
        return (entry[key] for entry in self.entries if entry[key] is not None)

    @property
    def oldest(self) -> int | None:
        """When its oldest run was created."""
        return min(self._times("oldest"), default=None)

    @property
    def newest(self) -> int | None:
        """When its newest run was created."""
        return max(self._times("newest"), default=None)

    @property
    def known_until(self) -> int | None:
        """The end of the listings or, for a source that was only imported, the last update of a run."""
        return self.ledger.listed_until or max(self._times("updated"), default=None)

    def is_in_use(self, now: datetime) -> bool:
        """False for an optional source that has long had no run. What it lacks then does not matter."""
        return not self.is_optional or (self.newest or 0) >= to_ms(now) - OPTIONAL_SOURCE_IDLE


def _silences(query: Query) -> dict[tuple[str, str], list[Span]]:
    """The silences of each source, by its project and its key."""
    silences: dict[tuple[str, str], list[Span]] = defaultdict(list)
    for row in query.rows(_HOURLY):
        if not query.config.project(row["project"]).complete_imports:
            key = row["project"], Source(row["provider"], row["source"]).key
            silences[key] += find_holes(row["hours"], row["starts"])
    return silences


def _dated_catalog(query: Query) -> list[Json]:
    """The catalog, with each entry's last update (`updated`) and the id of a run from the future (`misdated`).

    Both depend on the clock, so they are not kept with the facts.
    """
    activity = {row["catalog_key"]: row for row in query.rows(_ACTIVITY, latest=query.clock + CLOCK_SLACK)}
    return [entry | activity.get(entry["catalog_key"], {"updated": None, "misdated": None}) for entry in query.catalog]


def source_states(query: Query) -> list[SourceState]:
    """The state of each source of the selected projects, whether the config names it or only the cache has it."""
    ledgers = query.ledgers
    states = {}
    for project in query.config.projects.values():
        for source, optional in project.sources.items():
            ledger = ledgers.get(source.key, Ledger())
            states[project.name, source.key] = SourceState(project.name, source.provider, source.name, ledger, optional)
    for entry in query.unfiltered().shared(_dated_catalog):
        key = Source(entry["provider"], entry["source"]).key
        state = SourceState(entry["project"], entry["provider"], entry["source"], ledgers.get(key, Ledger()))
        states.setdefault((entry["project"], key), state).entries.append(entry)
    if any(state.entries and not state.ledger.listed for state in states.values()):
        for source_key, spans in query.unfiltered().shared(_silences).items():
            states[source_key].silences = spans
    return [state for state in states.values() if query.accepts("project", state.project)]


def misdated_runs(query: Query) -> Iterator[str]:
    """Warnings about runs that are dated in the future."""
    for entry in query.unfiltered().shared(_dated_catalog):
        if entry["misdated"] and query.accepts("project", entry["project"]):
            yield f"{entry['source']}: run {entry['misdated']} is dated in the future, so only a failure of it counts."


class BlindSpot(NamedTuple):
    reason: str
    """Why runs might be missing."""
    advice: str
    """What to do about it, written to follow the reason directly."""


def _length(span: Span) -> str:
    return plural((span[1] - span[0]) / HOUR, "hour")


def _moment(ms: int) -> str:
    moment = from_ms(ms)
    return f"{moment.day} {moment:%B %Y, %H:%M} UTC"


def blind_spots(query: Query, commit: Json, since: datetime) -> Iterator[BlindSpot]:
    """Why runs that decide this commit might be missing. The oldest such run that is known is from `since`."""
    now = to_ms(query.now)
    fresh_until = query.now - timedelta(hours=query.config.fresh_hours)
    repo = commit["repo"]
    for state in source_states(query):
        serves_repo = state.source == repo or any(entry["repo"] == repo for entry in state.entries)
        may_serve_repo = not state.conventions.hosts_repository and not state.entries
        if state.project != commit["project"] or not (serves_repo or may_serve_repo):
            continue
        ledger = state.ledger
        was_fetched = ledger.fetched_at(commit) >= to_ms(fresh_until)
        if not state.is_in_use(fresh_until) or (was_fetched and not ledger.lost):
            continue
        known_until = state.known_until
        # A pipeline that seldom runs may have failed in any gap.
        start = min(to_ms(since), max(ledger.since or 0, now - FIRST_SYNC_DAYS * DAY))
        if ledger.lost:
            yield BlindSpot(f"{state.source} lost runs from {from_ms(ledger.lost[0][0]):%Y-%m-%d} on", "; sync again")
        elif known_until is None:
            yield BlindSpot(f"{state.source} was never synced", FETCH)
        elif known_until < to_ms(fresh_until):
            yield BlindSpot(f"{state.source} is only known up to {_moment(known_until)}", FETCH)
        elif ledger.listed and holes((start, min(known_until, now)), ledger.listed):
            yield BlindSpot(f"{state.source} was not listed without a gap since {from_ms(start):%Y-%m-%d}", FETCH)
        elif gaps := [span for span in state.inner_silences if span[1] > to_ms(since) and span[0] < now]:
            yield BlindSpot(
                f"the import of {state.source} seems to lack {_length(gaps[-1])} of runs from {_moment(gaps[-1][0])}",
                "; import those runs, or set `complete_imports = true` if there were none",
            )
