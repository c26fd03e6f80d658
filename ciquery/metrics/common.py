"""What several metrics share: their arguments, and frames with fixed columns."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import pandas as pd

from ciquery.core.errors import UsageError
from ciquery.core.times import Period
from ciquery.query import Query

UNKNOWN_POOL = "(unknown pool)"
TIME = "datetime64[us, UTC]"


def choose(name: str, value: Any, options: Iterable[Any]) -> None:
    """Raises a UsageError unless the argument `name` has one of the allowed values."""
    if value not in (options := list(options)):
        raise UsageError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def pick_week(query: Query, week: str | Period | None) -> Period:
    """The period that `week` names. By default it is the last complete week."""
    zone = query.config.timezone
    if isinstance(week, Period):
        return week
    return Period.parse(week, zone) if week else Period.containing(query.now, zone).shifted(-1)


def newest_run(query: Query) -> datetime | None:
    """When the newest selected run was created. Runs that are dated in the future do not count."""
    return query.rows("SELECT max(created_at) AS at FROM all_runs WHERE created_at <= $now", now=query.now)[0]["at"]


def default_week(query: Query) -> Period:
    """The week to report on if the user names none, which is usually the last complete week.

    If all history was imported and ends before that week, it is the week of the newest run. If the history stops well
    before that week's end, it is the week before, provided that this has runs.
    """
    week = pick_week(query, None)
    newest = newest_run(query)
    if not newest or newest >= week.start or any(ledger.listed for ledger in query.ledgers.values()):
        return week
    last_week = Period.containing(newest, query.config.timezone)
    week_before = last_week.shifted(-1)
    newest_before = newest_run(query.where(until=last_week.start))
    stops_early = last_week.end - newest > timedelta(hours=query.config.fresh_hours)
    if stops_early and newest_before and newest_before >= week_before.start:
        return week_before
    return last_week


def frame_of(rows: Sequence[Mapping[str, Any]], columns: str, **dtypes: str) -> pd.DataFrame:
    """A frame that has these columns even when it has no rows. Other keys of the rows are left out.

    Columns are text unless a keyword gives their dtype, as in `int64="runs failures"` or `time="since"`. A column that
    only a keyword names is added at the end.
    """
    dtype_of = {name: TIME if dtype == "time" else dtype for dtype, names in dtypes.items() for name in names.split()}
    kinds = dict.fromkeys(columns.split(), "str") | dtype_of
    return pd.DataFrame({name: pd.Series([row.get(name) for row in rows], dtype=kind) for name, kind in kinds.items()})
