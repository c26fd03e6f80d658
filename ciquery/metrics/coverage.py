"""What does the cache hold, what does it lack, and how fresh is it?"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

import pandas as pd

from ciquery.ledger import Ledger
from ciquery.metrics.common import TIME, frame_of, texts
from ciquery.query import Query
from ciquery.schema import Row
from ciquery.text import plural
from ciquery.times import DAY, HOUR, UNDATED, Week, from_ms, holes, length, to_ms

RETENTION_NOTICE_DAYS = 7
AZURE_PULL_REQUEST_DAYS = 10
OPTIONAL_SOURCE_IDLE = 7 * DAY
"""An optional source that has been silent this long no longer holds up a verdict."""


@dataclass
class SourceState:
    project: str
    provider: str
    source: str
    ledger: Ledger
    is_optional: bool = False
    entries: list[Row] = field(default_factory=list)

    def extreme(self, pick: Callable[..., int | None], key: str) -> int | None:
        return pick((entry[key] for entry in self.entries if entry[key] is not None), default=None)

    @property
    def known_until(self) -> int | None:
        """The end of the listings or, for a source that was only imported, its last sign of life."""
        return self.ledger.listed_until or self.extreme(max, "updated")


def source_states(query: Query) -> list[SourceState]:
    ledgers, states = query.reader.ledgers, {}
    for project in query.config.projects.values():
        for source in project.sources:
            ledger, is_optional = ledgers.get(source.key, Ledger()), source.key in project.optional
            states[project.name, source.key] = SourceState(
                project.name, source.provider, source.name, ledger, is_optional
            )
    for entry in query.reader.catalog:
        key = f"{entry['provider']}:{entry['source'].lower()}"
        state = SourceState(entry["project"], entry["provider"], entry["source"], ledgers.get(key, Ledger()))
        states.setdefault((entry["project"], key), state).entries.append(entry)
    return [state for state in states.values() if query.accepts("project", state.project)]


def coverage(query: Query) -> pd.DataFrame:
    counted = query.rows("""
        SELECT project, provider, source, coalesce(strftime(week, '%G-W%V'), 'undated') AS week, count(*) AS runs,
               count(*) FILTER (has_details) AS with_details, count(*) FILTER (gone AND NOT has_details) AS gone,
               count(*) FILTER (outcome = 'running') AS running,
               count(*) FILTER (NOT has_details AND gone IS NOT true OR errors_pending) AS requests_needed
        FROM runs GROUP BY ALL""")
    counts: dict[tuple[str, ...], Row] = {
        (row["project"], row["provider"], row["source"], row["week"]): row for row in counted
    }
    zero = dict.fromkeys(("runs", "with_details", "gone", "running", "requests_needed"), 0)
    rows = []
    for state in source_states(query):
        names: Row = {"project": state.project, "provider": state.provider, "source": state.source}
        common = {"optional": state.is_optional, "last_good_sync": _moment(state.ledger.last_good_sync)}
        weeks: list[Row] = [names | zero | common | week for week in _weeks(query, state)]
        weeks = [row | counts.get((*names.values(), row["week"]), {}) for row in weeks]
        listed_h = sum(row["listed_h"] for row in weeks)
        for row in weeks:
            unlisted_runs = sum(week["runs"] for week in weeks) * row["wanted_h"] / listed_h if listed_h else 0
            is_unknown = row["gap_h"] and not listed_h
            row["requests_needed"] = None if is_unknown else row["requests_needed"] + round(unlisted_runs * 1.01)
        if undated := counts.get((*names.values(), UNDATED)):
            weeks.append(undated | common | {"doubtful": False, "partial": False, "requests_needed": None})
        rows += weeks
    return frame_of(
        rows,
        **texts("project provider source week"),
        **dict.fromkeys(("runs", "with_details", "gone", "running"), "int64"),
        gap_h="float64",
        doubtful="bool",
        partial="bool",
        requests_needed="Int64",
        last_good_sync=TIME,
        optional="bool",
    )


def _moment(millis: int | None) -> datetime | None:
    return None if millis is None else from_ms(millis)


def _weeks(query: Query, state: SourceState) -> list[Row]:
    ledger, now = state.ledger, to_ms(query.now)
    starts = [state.extreme(min, "oldest"), ledger.since, *(start for start, _ in ledger.listed[:1])]
    first = to_ms(query.since) if query.since else min(filter(None, starts), default=None)
    is_live = query.until or query.since or ledger.listed
    last = now - 1 if is_live else state.extreme(max, "newest")
    if first is None or last is None:
        if state.entries:
            return []
        first = last = now - 1
    week, rows = Week.containing(from_ms(first), query.config.timezone), []
    while week.span[0] <= last:
        span = (week.span[0], min(week.span[1], now))
        gap = length(holes(span, ledger.listed))
        rows.append(
            {
                "week": str(week),
                "gap_h": gap / HOUR,
                "wanted_h": length(holes((max(span[0], ledger.since or 0), span[1]), ledger.listed)) / HOUR,
                "listed_h": (length([span]) - gap) / HOUR,
                "doubtful": holes(span, ledger.doubtful) != [span],
                "partial": week.span[1] > now,
            }
        )
        week = week.shifted(1)
    return rows


def blind_spots(query: Query, project: str, repo: str, since: datetime, fresh_until: datetime) -> list[str]:
    """Why runs of this repository might be missing from `since` on."""
    problems = []
    for state in source_states(query):
        serves_repo = state.source == repo or any(entry["repo"] == repo for entry in state.entries)
        if state.project != project or not (serves_repo or (state.provider == "azure" and not state.entries)):
            continue
        if state.is_optional and (state.extreme(max, "newest") or 0) < to_ms(fresh_until) - OPTIONAL_SOURCE_IDLE:
            continue
        known_until = state.known_until
        if known_until is None:
            problems.append(f"{state.source} was never synced")
        elif known_until < to_ms(fresh_until):
            problems.append(f"{state.source} is only known up to {from_ms(known_until):%Y-%m-%d %H:%M} UTC")
        elif state.ledger.listed and holes((to_ms(since), min(known_until, to_ms(query.now))), state.ledger.listed):
            problems.append(f"{state.source} was not listed without a gap since {since:%Y-%m-%d}")
    return problems


def retention_warnings(query: Query) -> list[str]:
    """Unsynced history that the provider will soon delete."""
    now, warnings = to_ms(query.now), []
    states = [state for state in source_states(query) if state.ledger.listed]
    for state in states:
        days = query.config.project(state.project).retention_days[state.provider]
        limits = {"runs": days}
        if state.provider == "azure" and days > AZURE_PULL_REQUEST_DAYS:
            limits["pull request builds"] = AZURE_PULL_REQUEST_DAYS
        for what, kept_days in limits.items():
            notice = min(RETENTION_NOTICE_DAYS, kept_days // 3)
            expiring = (now - kept_days * DAY, now - (kept_days - notice) * DAY)
            lacking = query.where(since=from_ms(expiring[0]), until=from_ms(expiring[1])).rows(
                f"""SELECT source, count(*) AS runs FROM runs WHERE NOT has_details AND gone IS NOT true
                    AND {"true" if what == "runs" else "lane = 'pull_request'"} GROUP BY ALL"""
            )
            count = sum(row["runs"] for row in lacking if row["source"] == state.source)
            unlisted = holes((max(expiring[0], state.ledger.since or now), expiring[1]), state.ledger.listed)
            if count or unlisted:
                subject = "history that was never listed" if unlisted else f"the details of {plural(count, 'run')}"
                warnings.append(
                    f"{state.source}: {subject} may be deleted within {plural(notice, 'day')} "
                    f"({what} are kept for about {kept_days} days). Sync soon."
                )
    return warnings
