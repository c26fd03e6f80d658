"""What several metrics share: their arguments, and frames with fixed columns."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import pandas as pd

from ciquery.core.errors import UsageError
from ciquery.core.times import Period
from ciquery.model.rows import Json
from ciquery.query import Query

UNKNOWN_POOL = "(unknown pool)"
TIME = "datetime64[us, UTC]"


def choose(name: str, value: Any, options: Iterable[Any]) -> None:
    if value not in (options := list(options)):
        raise UsageError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def pick_week(query: Query, week: str | Period | None) -> Period:
    """By default the last complete one."""
    zone = query.config.timezone
    if isinstance(week, Period):
        return week
    return Period.parse(week, zone) if week else Period.containing(query.now, zone).shifted(-1)


def newest_run(query: Query) -> datetime | None:
    return query.rows("SELECT max(created_at) AS at FROM all_runs WHERE created_at <= $now", now=query.now)[0]["at"]


def default_week(query: Query) -> Period:
    """The last complete one. Of imported history that ended earlier, the last that is whole, if it has runs."""
    week, newest = pick_week(query, None), newest_run(query)
    if not newest or newest >= week.start or any(ledger.listed for ledger in query.ledgers.values()):
        return week
    last = Period.containing(newest, query.config.timezone)
    before = newest_run(query.where(until=last.start))
    is_cut = last.end - newest > timedelta(hours=query.config.fresh_hours)
    return last.shifted(-1) if is_cut and before and before >= last.shifted(-1).start else last


def frame_of(rows: list[Json], columns: str, **dtypes: str) -> pd.DataFrame:
    """A frame that has these columns even when it has no rows. They are text, but for those named after a dtype."""
    dtype_of = {name: TIME if dtype == "time" else dtype for dtype, names in dtypes.items() for name in names.split()}
    kinds = dict.fromkeys(columns.split(), "str") | dtype_of
    return pd.DataFrame({name: pd.Series([row.get(name) for row in rows], dtype=kind) for name, kind in kinds.items()})
