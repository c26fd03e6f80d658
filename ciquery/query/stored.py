"""The views stored_runs, stored_jobs and stored_steps: a snapshot's files, in today's columns and format."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq

from ciquery.cache.migrations import migrated
from ciquery.cache.snapshot import Snapshot
from ciquery.model.schema import TABLES
from ciquery.query.connection import Connection
from ciquery.query.views import Views, literal


def create_empty_tables(connection: Connection) -> None:
    """They supply the columns that are newer than the files."""
    for name, table in TABLES.items():
        connection.from_arrow(table.schema.empty_table()).create(f"no_{name}")


def stored_views(snapshot: Snapshot) -> Views:
    """They read files_runs, files_jobs and files_steps, which the caller defines."""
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
        if list(alike) != [tuple(columns)]:
            parts.insert(0, f"(FROM no_{table} LIMIT 0)")
        return f"SELECT {', '.join(columns)} FROM ({' UNION ALL BY NAME '.join(parts)})"
