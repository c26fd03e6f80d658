"""Results by day or week, and which of those were seen only in part."""

from datetime import datetime

import pandas as pd

from ciquery.core.times import to_ms
from ciquery.metrics.common import choose
from ciquery.metrics.sources import SourceState, source_states
from ciquery.query import Query


def is_partial(query: Query, project: str, start: datetime, end: datetime, sources: list[SourceState]) -> bool:
    """In progress, cut by a filter, or with a hole in one of the project's sources."""
    own = [state for state in sources if state.project == project and state.is_in_use(end)]
    has_gap = any(state.holes_in((to_ms(start), to_ms(end))) for state in own)
    return has_gap or end > query.now or start < (query.since or start)


def by_period(query: Query, sql: str, freq: str | None, **parameters: object) -> pd.DataFrame:
    """Runs SQL that has `period_of(created_at, $freq) AS period`, and marks the `partial` periods."""
    choose("freq", freq, (None, "D", "W"))
    frame = query.frame(sql, freq=freq, **parameters)
    if not freq:
        return frame.drop(columns="period")
    frame = frame[frame["period"].notna()].reset_index(drop=True)
    starts, ends = (
        moments.dt.tz_localize(query.config.timezone, ambiguous=True, nonexistent="shift_forward")
        for moments in (frame["period"], frame["period"] + pd.Timedelta(days=7 if freq == "W" else 1))
    )
    periods, sources = list(zip(frame["project"], starts, ends, strict=True)), source_states(query)
    partial = {key: is_partial(query, *key, sources) for key in set(periods)}
    return frame.assign(period=starts, partial=pd.Series(map(partial.get, periods), dtype=bool))
