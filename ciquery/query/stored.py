"""The views stored_runs, stored_jobs and stored_steps: a snapshot's files, in today's columns and format."""

import functools
import re
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ciquery.cache.migrations import migrated
from ciquery.cache.snapshot import Snapshot
from ciquery.model.schema import TABLES
from ciquery.query.views import Views, literal

_SQL_TYPES = {pa.string(): "TEXT", pa.bool_(): "BOOL", pa.int32(): "INT", pa.int64(): "BIGINT", pa.float64(): "DOUBLE"}


@functools.cache
def empty_select(schema: pa.Schema) -> str:
    """A SELECT with these columns and no rows."""
    return f"SELECT {', '.join(f'NULL::{_sql_type(column.type)} AS {column.name}' for column in schema)} LIMIT 0"


def _sql_type(arrow_type: pa.DataType) -> str:
    if pa.types.is_list(arrow_type):
        return f"{_sql_type(arrow_type.value_type)}[]"
    return "TIMESTAMPTZ" if pa.types.is_timestamp(arrow_type) else _SQL_TYPES[arrow_type]


def stored_views(snapshot: Snapshot) -> Views:
    """The stored_* views. They read files_runs, files_jobs and files_steps, which the caller must define."""
    selects = migrated({table: f"FROM files_{table}" for table in TABLES}, snapshot.format)
    return {f"stored_{table}": sql for table, sql in selects.items()}


@dataclass
class ParquetFiles:
    """Writes the SQL that reads some of a table's files, and remembers which columns each file has."""

    _columns: dict[Path, tuple[str, ...]] = field(default_factory=dict)

    def select(self, table: str, paths: list[Path]) -> str:
        # Files with the same columns are read together: union_by_name would open every file for every query.
        alike: dict[tuple[str, ...], list[str]] = {}
        for path in paths:
            if path not in self._columns:
                self._columns[path] = tuple(pq.read_schema(path).names)
            escaped = re.sub(r"[*?\[]", r"[\g<0>]", str(path))  # DuckDB takes these for wildcards.
            alike.setdefault(self._columns[path], []).append(literal(escaped))
        parts = [f"FROM read_parquet([{', '.join(group)}], hive_partitioning = false)" for group in alike.values()]
        columns = TABLES[table].schema.names
        if list(alike) == [tuple(columns)]:
            return parts[0]
        parts.insert(0, f"({empty_select(TABLES[table].schema)})")  # It adds the columns that older files lack.
        return f"SELECT {', '.join(columns)} FROM ({' UNION ALL BY NAME '.join(parts)})"
