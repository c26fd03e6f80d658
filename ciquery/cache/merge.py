"""Joins two sightings of a run, so that their order does not matter. The columns come from the schema."""

from dataclasses import fields
from operator import attrgetter
from typing import Any

from ciquery.model.rows import LatestAttempt, Run, RunFacts
from ciquery.model.schema import TABLES, Table

# A timeout is first seen as a cancel, so failure outranks cancelled.
_RANK = {None: 0, "running": 1, "unknown": 2, "skipped": 3, "cancelled": 4, "success": 5, "failure": 6}
_ATTEMPT_COLUMNS = {item.name for item in fields(LatestAttempt)} - {item.name for item in fields(RunFacts)}


def _combined(table: Table, older: Any, newer: Any, is_tie: bool) -> Any:
    """The newer row, with its nulls filled and the nested rows of both. A tie takes the larger value of each column."""
    values = {name: getattr(older, name) + getattr(newer, name) for name in table.children}
    for name, combine in table.reported.items():
        old, new = getattr(older, name), getattr(newer, name)
        if old is None or new is None:
            values[name] = old if new is None else new
        elif combine:
            values[name] = combine(old, new)
        else:
            values[name] = max(old, new) if is_tie else new
    return table.row(**values)


def _run_version(run: Run) -> tuple[Any, ...]:
    outcome = run.reported_outcome
    return outcome is not None, run.reported_attempt or 0, run.updated_at or 0, _RANK[outcome]


def _row_version(row: Any) -> tuple[int, int]:
    """Rows of a table without results all tie."""
    return _RANK[getattr(row, "outcome", None)], getattr(row, "finished_at", None) or 0


def _is_same_attempt(older: Run, newer: Run) -> bool:
    # Azure does not number attempts: a build that had finished and now says otherwise was re-run.
    same_finish = older.reported_finished_at in (None, newer.reported_finished_at)
    has_ended = older.gone and older.reported_outcome == "running" != newer.reported_outcome  # So it was not gone.
    return older.reported_attempt == newer.reported_attempt and same_finish and not has_ended


def merge(first: Run, second: Run) -> Run:
    """One run from two sightings. Its nested rows may still repeat; `merge_nested` joins those."""
    older, newer = sorted((first, second), key=_run_version)
    run = _combined(TABLES["runs"], older, newer, _run_version(older) == _run_version(newer))
    if not _is_same_attempt(older, newer):
        for name in _ATTEMPT_COLUMNS:
            setattr(run, name, getattr(newer, name))
    return run


def merge_nested(parent: Any, table: Table = TABLES["runs"]) -> None:
    """Leaves each row that is nested in `parent` once, at every depth, in the order of its key."""
    for name in table.children:
        child = TABLES[name]
        key_of = attrgetter(*(column for column in child.key if column in child.own))
        found: dict[Any, Any] = {}
        for row in getattr(parent, name):
            if (known := found.setdefault(key := key_of(row), row)) is not row:
                older, newer = sorted((known, row), key=_row_version)
                found[key] = _combined(child, older, newer, _row_version(older) == _row_version(newer))
        setattr(parent, name, [found[key] for key in sorted(found)])
        for row in found.values() if child.children else ():
            merge_nested(row, child)
