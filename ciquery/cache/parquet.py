"""Rows to parquet and back, one batch at a time so that memory does not grow with a week's size."""

from collections.abc import Collection, Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ciquery.model.rows import Json, Run
from ciquery.model.schema import TABLES

ROW_GROUP_ROWS = 61_440
READ_BATCH_ROWS = 8_192
RowsByKey = dict[str, dict[tuple[Any, ...], Any]]
"""Rows by their table's name, and then by their key."""


def to_tables(runs: Iterable[Run]) -> dict[str, pa.Table]:
    """Turns runs and their nested rows into one Arrow table for each of the cache's tables."""
    # Runs of one pipeline lie together, which compresses best.
    rows = {"runs": sorted(runs, key=lambda run: (run.pipeline or "", run.created_at or 0, run.run_key))}
    tables: dict[str, pa.Table] = {}
    for name, table in TABLES.items():
        columns = {}
        if table.parent:
            children = [getattr(parent, name) for parent in rows[table.parent]]
            rows[name] = [child for siblings in children for child in siblings]
            parents = pa.array([index for index, siblings in enumerate(children) for _ in siblings], pa.int32())
            columns = {column: tables[table.parent][column].take(parents) for column in table.inherited}
        for column in table.schema:
            if column.name not in columns:
                columns[column.name] = pa.array(list(map(attrgetter(column.name), rows[name])), column.type)
        tables[name] = pa.table(columns, table.schema)
    return tables


def open_file(path: Path) -> pq.ParquetFile:
    return pq.ParquetFile(path, page_checksum_verification=True)


def batches(path: Path, table: str) -> Iterator[pa.Table]:
    """Reads a file in batches, with nulls in the columns that it is too old to have."""
    schema = TABLES[table].schema
    with open_file(path) as file:
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(READ_BATCH_ROWS, row_groups=[group], use_threads=False):
                stored = dict(zip(batch.column_names, batch.columns, strict=True))
                yield pa.table([stored.get(name, pa.nulls(len(batch))) for name in schema.names], schema=schema)


def read_keys(path: Path) -> pa.ChunkedArray:
    with open_file(path) as file:
        return file.read(["run_key"], use_threads=False)["run_key"]


def _row_of(rows_by_key: RowsByKey, name: str, values: Json) -> Any:
    """The table's row with these values' key. A new one is entered in `rows_by_key` and in its parent's list."""
    table = TABLES[name]
    key = tuple(values[column] for column in table.key)
    rows = rows_by_key[name]
    if key not in rows:
        rows[key] = table.row(**{column: values[column] for column in table.own_columns if column in values})
        if table.parent:
            parent = _row_of(rows_by_key, table.parent, {column: values[column] for column in table.inherited})
            getattr(parent, name).append(rows[key])
    return rows[key]


def read_runs(paths: dict[str, Path], run_keys: Collection[int] | None = None) -> list[Run]:
    """Reads runs, with the rows of the other tables nested in them. A row whose parent is lost gets a bare one."""
    rows_by_key: RowsByKey = {name: {} for name in TABLES}
    wanted = pa.array(run_keys or (), pa.int64())
    for name, path in paths.items():
        schema_in_ms = pa.schema(
            (item.name, pa.int64() if pa.types.is_timestamp(item.type) else item.type) for item in TABLES[name].schema
        )
        for batch in batches(path, name):
            kept = batch if run_keys is None else batch.filter(pc.is_in(batch["run_key"], wanted))
            for values in kept.cast(schema_in_ms).to_pylist():
                _row_of(rows_by_key, name, values)
    return list(rows_by_key["runs"].values())


def without_runs(path: Path, table: str, run_keys: Collection[int]) -> Iterator[pa.Table]:
    """Reads a file in batches, leaving out the rows of these runs."""
    unwanted = pa.array(run_keys, pa.int64())
    return (batch.filter(pc.invert(pc.is_in(batch["run_key"], unwanted))) for batch in batches(path, table))


def write(path: Path, table: str, parts: Iterable[pa.Table]) -> None:
    schema = TABLES[table].schema
    times = [column.name for column in schema if pa.types.is_timestamp(column.type)]
    with pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        use_dictionary=[name for name in schema.names if name not in (*times, "job_id")],
        column_encoding=dict.fromkeys(times, "DELTA_BINARY_PACKED"),
        write_statistics=["run_key", *times],
        write_page_checksum=True,
    ) as writer:
        group = schema.empty_table()
        for part in parts:
            group = pa.concat_tables([group, part])
            while len(group) > ROW_GROUP_ROWS:
                writer.write_table(group.slice(0, ROW_GROUP_ROWS))
                group = group.slice(ROW_GROUP_ROWS)
        writer.write_table(group)
