"""Joins two sightings of a run, so that their order does not matter. The columns come from the schema."""

from dataclasses import fields
from operator import attrgetter
from typing import Any

from ciquery.model.rows import LatestAttempt, Run, RunFacts
from ciquery.model.schema import TABLES, Table

# Where two sightings are otherwise alike, the one with the higher rank counts as newer.
# A timeout is first seen as a cancel, so failure outranks cancelled.
_RANK = {None: 0, "running": 1, "unknown": 2, "skipped": 3, "cancelled": 4, "success": 5, "failure": 6}
_ATTEMPT_COLUMNS = {item.name for item in fields(LatestAttempt)} - {item.name for item in fields(RunFacts)}


def _combined(table: Table, older: Any, newer: Any, is_tie: bool) -> Any:
    """The newer row, with its nulls filled and the nested rows of both. A tie takes the larger value of each column."""
    values = {name: getattr(older, name) + getattr(newer, name) for name in table.children}
    for name, combine in table.reported_columns.items():
        old, new = getattr(older, name), getattr(newer, name)
        if old is None or new is None:
            values[name] = old if new is None else new
        elif combine:
            values[name] = combine(old, new)
        else:
            values[name] = max(old, new) if is_tie else new
    return table.row(**values)


def _run_version(run: Run) -> tuple[Any, ...]:
    """A key that sorts the sightings of a run from older to newer."""
    outcome = run.reported_outcome
    return outcome is not None, run.reported_attempt or 0, run.updated_at or 0, _RANK[outcome]


def _row_version(row: Any) -> tuple[int, int]:
    """A key that sorts the sightings of a job or step from older to newer. Rows without an outcome all tie."""
    return _RANK[getattr(row, "outcome", None)], getattr(row, "finished_at", None) or 0


def _is_same_attempt(older: Run, newer: Run) -> bool:
    # Azure does not number attempts: a build that had finished and now says otherwise was re-run.
    same_finish = older.reported_finished_at in (None, newer.reported_finished_at)
    # A run that was marked as gone while it ran, and has ended since, was not gone.
    has_ended = older.gone and older.reported_outcome == "running" and newer.reported_outcome != "running"
    return older.reported_attempt == newer.reported_attempt and same_finish and not has_ended


def merge(first: Run, second: Run) -> Run:
    """Returns one run from two sightings. Its nested rows may still repeat; `merge_nested` joins those."""
    older, newer = sorted((first, second), key=_run_version)
    run = _combined(TABLES["runs"], older, newer, is_tie=_run_version(older) == _run_version(newer))
    if not _is_same_attempt(older, newer):
        for name in _ATTEMPT_COLUMNS:
            setattr(run, name, getattr(newer, name))
    return run


def merge_nested(parent: Any, table: Table = TABLES["runs"]) -> None:
    """Joins the nested rows of `parent` that have the same key, at every depth, and sorts them by that key."""
    for name in table.children:
        child = TABLES[name]
        key_of = attrgetter(*(column for column in child.key if column in child.own_columns))
        rows_by_key: dict[Any, Any] = {}
        for row in getattr(parent, name):
            key = key_of(row)
            known = rows_by_key.setdefault(key, row)
            if known is not row:
                older, newer = sorted((known, row), key=_row_version)
                rows_by_key[key] = _combined(child, older, newer, is_tie=_row_version(older) == _row_version(newer))
        setattr(parent, name, [rows_by_key[key] for key in sorted(rows_by_key)])
        if child.children:
            for row in rows_by_key.values():
                merge_nested(row, child)
