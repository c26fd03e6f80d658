"""What does the cache hold, what does it lack, and how fresh is it?"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import pandas as pd

from ciquery.core.text import plural
from ciquery.core.times import DAY, HOUR, UNDATED, Period, from_ms, holes, length, to_ms
from ciquery.metrics.common import frame_of
from ciquery.metrics.periods import is_partial
from ciquery.metrics.sources import SourceState, source_states
from ciquery.model.rows import Json
from ciquery.query import Query

RETENTION_NOTICE_DAYS = 7
"""Sync warns at most this many days before the provider deletes history that the cache lacks."""
_LISTING_REQUESTS_PER_RUN = 0.01
"""One request lists a hundred runs."""
_COUNTED = "runs with_details gone running passed_over implied decided decided_without_details"
_COUNTS = """
    SELECT project, provider, source, coalesce(strftime(week, '%G-W%V'), 'undated') AS week, count(*) AS runs,
           count(*) FILTER (has_details) AS with_details, count(*) FILTER (gone AND lacks_details) AS gone,
           count(*) FILTER (outcome = 'running') AS running,
           count(*) FILTER (has_details AND NOT uses_runners) AS implied,
           count(*) FILTER (is_passed_over) AS passed_over,
           count(*) FILTER (outcome IN ('success', 'failure') AND NOT is_chore) AS decided,
           count(*) FILTER (outcome IN ('success', 'failure') AND NOT is_chore AND lacks_details)
               AS decided_without_details,
           count(*) FILTER (can_get_details OR outcome = 'running' OR errors_pending) - passed_over AS requests_needed
    FROM placed_runs GROUP BY ALL"""
_EXPIRING = "SELECT count(*) AS runs FROM runs WHERE can_get_details AND NOT is_chore AND source = $source"


def coverage(query: Query) -> pd.DataFrame:
    counts = {
        (row["project"], row["provider"], row["source"], row["week"]): row for row in query.rows(_COUNTS, chores=[])
    }
    zero = dict.fromkeys((*_COUNTED.split(), "requests_needed"), 0)
    rows = []
    for state in source_states(query):
        names: Json = {"project": state.project, "provider": state.provider, "source": state.source}
        synced_at = state.ledger.last_good_sync
        common = {"optional": state.is_optional, "last_good_sync": synced_at and from_ms(synced_at)}
        weeks: list[Json] = [names | zero | common | week for week in _weeks(query, state)]
        weeks = [row | counts.get((state.project, state.provider, state.source, row["week"]), {}) for row in weeks]
        listed_h = sum(row["listed_h"] for row in weeks)
        runs = sum(week["runs"] for week in weeks)
        share_not_fetched = sum(week["passed_over"] + week["implied"] for week in weeks) / max(runs, 1)
        requests_per_run = 1 + _LISTING_REQUESTS_PER_RUN - share_not_fetched
        for row in weeks:
            unlisted_runs = runs * row["wanted_h"] / listed_h if listed_h else 0
            if row["gap_h"] and not listed_h:  # Nothing shows how many runs the gap has.
                row["requests_needed"] = None
            else:
                row["requests_needed"] += round(unlisted_runs * requests_per_run)
        if undated := counts.get((state.project, state.provider, state.source, UNDATED)):
            weeks.append(undated | common | {"doubtful": False, "partial": False, "requests_needed": None})
        rows += weeks
    return _frame(rows)


def _frame(rows: list[Json]) -> pd.DataFrame:
    columns = """project provider source week runs with_details gone running gap_h doubtful partial requests_needed
        last_good_sync optional passed_over implied decided decided_without_details covered"""
    numbers = {"int64": _COUNTED, "Int64": "requests_needed", "float64": "gap_h covered"}
    return frame_of(rows, columns, bool="doubtful partial optional", time="last_good_sync", **numbers)


def _weeks(query: Query, state: SourceState) -> Iterator[Json]:
    """The `_listing` of each selected week. Without filters, the weeks begin with the source's history."""
    ledger = state.ledger
    now = to_ms(query.now)
    starts = [state.oldest, ledger.since, *(start for start, _ in ledger.listed[:1])]
    first = to_ms(query.since) if query.since else min(filter(None, starts), default=None)
    reaches_now = query.until or query.since or ledger.listed
    last = now - 1 if reaches_now else state.newest
    if first is None or last is None:
        if state.entries:
            return
        first = last = now - 1
    week = Period.containing(from_ms(first), query.config.timezone)
    while week.span[0] <= last:
        yield _listing(query, state, week)
        week = week.shifted(1)


def _listing(query: Query, state: SourceState, week: Period) -> Json:
    """How much of a period the source was listed for."""
    ledger = state.ledger
    now = to_ms(query.now)
    span = (week.span[0], min(week.span[1], now))
    gap = length(holes(span, ledger.listed))
    return {
        "week": str(week),
        "gap_h": gap / HOUR,
        "wanted_h": length(holes((max(span[0], ledger.since or 0), span[1]), ledger.listed)) / HOUR,
        "listed_h": (length([span]) - gap) / HOUR,
        "covered": 1 - length(state.lacking_in(span)) / max(length([span]), 1) if state.entries or ledger.listed else 0,
        "doubtful": holes(span, ledger.doubtful) != [span],
        "partial": is_partial(query, state.project, week.start, week.end, [state]),
    }


def coverage_in(query: Query, period: Period) -> pd.DataFrame:
    """As `coverage`, with one row for each source over the whole period."""
    counts = defaultdict[tuple[str, ...], Counter[str]](Counter)
    for row in query.where(since=period.start, until=period.end).rows(_COUNTS, chores=[]):
        counts[row["project"], row["provider"], row["source"]].update({name: row[name] for name in _COUNTED.split()})
    rows = []
    for state in source_states(query):
        of_source = counts[state.project, state.provider, state.source]
        synced_at = state.ledger.last_good_sync
        rows.append(
            {"project": state.project, "provider": state.provider, "source": state.source}
            | {"optional": state.is_optional, "last_good_sync": synced_at and from_ms(synced_at)}
            | {name: of_source[name] for name in _COUNTED.split()}
            | _listing(query, state, period)
        )
    return _frame(rows)


def retention_warnings(query: Query) -> Iterator[str]:
    """Warnings about history that the cache lacks, and that the provider will soon delete."""
    now = to_ms(query.now)
    for state in (state for state in source_states(query) if state.ledger.listed):
        days = getattr(query.config.project(state.project).retention_days, state.provider)
        limits = {"runs": days}
        fewer_days = state.conventions.pull_request_retention_days
        if fewer_days and days > fewer_days:
            limits["pull request builds"] = fewer_days
        for what, kept_days in limits.items():
            notice = min(RETENTION_NOTICE_DAYS, kept_days // 3)
            expiring = (now - kept_days * DAY, now - (kept_days - notice) * DAY)
            lane = None if what == "runs" else "pull_request"
            selected = query.where(since=from_ms(expiring[0]), until=from_ms(expiring[1]), lane=lane)
            count = selected.rows(_EXPIRING, source=state.source)[0]["runs"]
            unlisted = holes((max(expiring[0], state.ledger.since or now), expiring[1]), state.ledger.listed)
            if count or unlisted:
                subject = "history that was never listed" if unlisted else f"the details of {plural(count, 'run')}"
                kept = f"{what} are kept for about {kept_days} days"
                yield f"{state.source}: {subject} may be deleted within {plural(notice, 'day')} ({kept}). Sync soon."
