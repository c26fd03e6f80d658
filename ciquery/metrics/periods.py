"""Results by day, week, month or quarter, and which of those were seen only in part."""

from datetime import datetime

import pandas as pd

from ciquery.core.times import FREQUENCIES, to_ms
from ciquery.metrics.common import choose
from ciquery.metrics.sources import SourceState, source_states
from ciquery.query import Query


def is_partial(query: Query, project: str, start: datetime, end: datetime, sources: list[SourceState]) -> bool:
    """Whether a period is still in progress, is cut by a filter, or has a hole in one of the project's sources."""
    in_use = [state for state in sources if state.project == project and state.is_in_use(end)]
    has_gap = any(state.lacking_in((to_ms(start), to_ms(end))) for state in in_use)
    return has_gap or end > query.now or start < (query.since or start)


def check_frequency(freq: str | None) -> None:
    choose("freq", freq, (None, *FREQUENCIES))


def by_period(query: Query, sql: str, freq: str | None, **parameters: object) -> pd.DataFrame:
    """Runs SQL that has `period_of(created_at, $freq) AS period`, and marks the `partial` periods."""
    check_frequency(freq)
    return with_periods(query, query.frame(sql, freq=freq, **parameters), freq)


def with_periods(query: Query, frame: pd.DataFrame, freq: str | None) -> pd.DataFrame:
    """Gives the frame's `period` its time zone, and adds the column `partial`. Without `freq`, it drops `period`.

    The frame must have `period` as a local time without a zone, as `period_of` gives it.
    """
    if not freq:
        return frame.drop(columns="period")
    frame = frame[frame["period"].notna()].reset_index(drop=True)
    starts, ends = (
        moments.dt.tz_localize(query.config.timezone, ambiguous=True, nonexistent="shift_forward")
        for moments in (frame["period"], frame["period"] + pd.DateOffset(**FREQUENCIES[freq].length))
    )
    periods = list(zip(frame["project"], starts, ends, strict=True))
    sources = source_states(query)
    partial = {key: is_partial(query, *key, sources) for key in set(periods)}
    return frame.assign(period=starts, partial=pd.Series(map(partial.get, periods), dtype=bool))
