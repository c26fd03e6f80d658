"""The parquet tables, as they follow from the typed rows."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import pyarrow as pa

from ciquery.model import rows
from ciquery.model.rows import Job, Run, Step


@dataclass(frozen=True)
class Table:
    """One parquet table. In memory, its rows are in a list that has the table's name, in each row of the parent."""

    row: Any
    key: tuple[str, ...]
    parent: str | None = None
    inherited: tuple[str, ...] = ()
    """Columns of the parent that are repeated, so that plain parquet readers need fewer joins."""

    @cached_property
    def own_columns(self) -> dict[str, pa.DataType]:
        """The type of each column that the row class declares, which leaves out the inherited ones."""
        annotations = {item.name: getattr(item.type, "__metadata__", None) for item in fields(self.row)}
        return {name: annotation[0] for name, annotation in annotations.items() if annotation}

    @cached_property
    def reported_columns(self) -> dict[str, Callable[[Any, Any], Any] | None]:
        """The columns that a merge keeps, each with its own way to combine two values if it has one."""
        kept = (item for item in fields(self.row) if item.name in self.own_columns and not item.metadata.get("derived"))
        return {item.name: item.metadata.get("combine") for item in kept}

    @cached_property
    def free_text(self) -> list[str]:
        """The names of its own columns that may hold a secret."""
        return [item.name for item in fields(self.row) if rows.FREE_TEXT in getattr(item.type, "__metadata__", ())]

    @cached_property
    def children(self) -> list[str]:
        """The tables whose rows are nested in this one's."""
        return [name for name, table in TABLES.items() if table.parent and TABLES[table.parent] is self]

    @cached_property
    def schema(self) -> pa.Schema:
        inherited = [TABLES[self.parent].schema.field(name) for name in self.inherited if self.parent]
        return pa.schema([*(inherited or [("run_key", pa.int64())]), *self.own_columns.items()])


_RUN = ("run_key", "provider", "server", "run_id")
_JOB_KEY = ("run_key", "attempt", "job_id")
TABLES = {
    "runs": Table(Run, ("run_key",)),
    "jobs": Table(Job, _JOB_KEY, "runs", _RUN),
    "steps": Table(Step, (*_JOB_KEY, "number"), "jobs", (*_RUN, "job_id", "job", "attempt", "pool")),
}
