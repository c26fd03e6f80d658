"""What several metrics share: periods, scaling for partial details, and frames with fixed columns."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from ciquery.errors import UsageError
from ciquery.query import Query
from ciquery.query.views import local_time
from ciquery.schema import MIN_SAMPLE, Row
from ciquery.times import Week

TIME = "datetime64[us, UTC]"
_PERIODS = {"D": "day", "W": "week"}


def choose(name: str, value: Any, options: Iterable[Any]) -> None:
    if value not in (options := list(options)):
        raise UsageError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def period_sql(query: Query, freq: str | None) -> str:
    choose("freq", freq, (None, *_PERIODS))
    local = local_time("created_at", query.config.timezone)
    return f"date_trunc('{_PERIODS[freq]}', {local})::TIMESTAMP" if freq else "NULL::TIMESTAMP"


def with_period(frame: pd.DataFrame, query: Query, freq: str | None) -> pd.DataFrame:
    """Gives `period` its time zone, and marks as `partial` one that is in progress or cut by a filter."""
    if not freq:
        return frame.drop(columns="period")

    def localize(moments: pd.Series) -> pd.Series:
        return moments.dt.tz_localize(query.config.timezone, ambiguous=True, nonexistent="shift_forward")

    frame = frame[frame["period"].notna()].reset_index(drop=True)
    start, end = localize(frame["period"]), localize(frame["period"] + pd.Timedelta(days=7 if freq == "W" else 1))
    is_cut = start < query.since if query.since else False
    return frame.assign(period=start, partial=(end > query.now) | is_cut)


def weight_sql(is_known: str = "has_details") -> str:
    """For a row of `all_runs`: how many runs of its pipeline, lane and week it stands for. Null if too few are known.

    Runs that cannot have jobs are known without a request, so they are no part of the sample.
    """
    stratum = "OVER (PARTITION BY project, pipeline, lane, week)"
    eligible = "outcome <> 'running' AND jobless IS NOT true"
    total, known = f"count(*) FILTER ({eligible}) {stratum}", f"count(*) FILTER ({eligible} AND ({is_known})) {stratum}"
    return f"""CASE WHEN {known} = {total} OR NOT ({eligible}) THEN 1
                 WHEN {known} >= {MIN_SAMPLE} THEN {total} / {known} END"""


HAS_JOBS = "has_details OR job_count > 0"


def pick_week(query: Query, week: str | Week | None) -> Week:
    """By default the last complete one."""
    if isinstance(week, Week):
        return week
    zone = query.config.timezone
    return Week.parse(week, zone) if week else Week.containing(query.now, zone).shifted(-1)


def frame_of(rows: list[Row], **dtypes: str) -> pd.DataFrame:
    """A frame that has these columns and types even when it has no rows."""
    columns = {name: [row.get(name) for row in rows] for name in dtypes}
    return pd.DataFrame({name: pd.Series(columns[name], dtype=dtype) for name, dtype in dtypes.items()})


def texts(names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), "str")
