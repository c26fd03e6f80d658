"""Results by day or week, and which of those were seen only in part."""

from datetime import datetime

import pandas as pd

from ciquery.core.times import holes, to_ms
from ciquery.metrics.common import choose
from ciquery.metrics.sources import SourceState, source_states
from ciquery.query import Query


def is_partial(query: Query, sources: list[SourceState], start: datetime, end: datetime) -> bool:
    """In progress, cut by a filter, or not listed in full by a source that is synced."""
    has_gap = any(state.ledger.listed and holes((to_ms(start), to_ms(end)), state.ledger.listed) for state in sources)
    return has_gap or end > query.now or start < (query.since or start)


def sources_by_project(query: Query) -> dict[str, list[SourceState]]:
    states = source_states(query)
    return {
        item.project: [s for s in states if s.project == item.project and s.is_in_use(query.now)] for item in states
    }


def by_period(query: Query, sql: str, freq: str | None) -> pd.DataFrame:
    """Runs SQL that has `period_of(created_at, $freq) AS period`, and marks the `partial` periods."""
    choose("freq", freq, (None, "D", "W"))
    frame = query.frame(sql, freq=freq)
    if not freq:
        return frame.drop(columns="period")
    frame = frame[frame["period"].notna()].reset_index(drop=True)
    starts, ends = (
        moments.dt.tz_localize(query.config.timezone, ambiguous=True, nonexistent="shift_forward")
        for moments in (frame["period"], frame["period"] + pd.Timedelta(days=7 if freq == "W" else 1))
    )
    periods, sources = list(zip(frame["project"], starts, ends, strict=True)), sources_by_project(query)
    partial = {key: is_partial(query, sources[key[0]], *key[1:]) for key in set(periods)}
    return frame.assign(period=starts, partial=pd.Series(map(partial.get, periods), dtype=bool))
