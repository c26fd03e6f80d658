"""Brings an older cache's files up to today's tables, so that plain parquet readers find one schema in all weeks."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from ciquery.cache import parquet
from ciquery.cache.commit import commit, staged
from ciquery.cache.layout import FORMAT, Cache, meta_file, table_file
from ciquery.cache.masking import masked, masked_entries
from ciquery.cache.migrations import migrated
from ciquery.cache.sql_functions import register_text_function
from ciquery.model.schema import TABLES

_AS_STORED = {table: f"FROM stored_{table}" for table in TABLES}


def upgrade(cache: Cache, broken: Collection[Path] = ()) -> None:
    """Rewrites the files that are out of date, except the `broken` ones. Call it with the lock held.

    It makes one commit, so a kill leaves the old cache or the new one.
    """
    header = cache.header()
    if unknown := set(header.get("tables", ())) - TABLES.keys():
        raise cache.too_new(f"has the table {min(unknown)}, which this ciquery would not keep up")
    is_behind = bool(header) and (header["format"], header.get("tables")) != (FORMAT, list(TABLES))
    selects = migrated(_AS_STORED, header.get("format", FORMAT))
    with commit(cache, upgrades=is_behind):
        if is_behind:
            _mask_meta_files(cache, header["format"], broken)
        for week in {*header.get("weeks", ())}.union(*map(cache.files, TABLES)):
            paths = cache.intact_files(week, broken)
            for table, path in paths.items():
                stored = set(pq.read_schema(path).names) if path.exists() else set()
                columns = set(TABLES[table].schema.names)
                if unknown := stored - columns:
                    raise cache.too_new(f"has the column {table}.{min(unknown)}, which this ciquery would lose")
                if selects[table] != _AS_STORED[table]:
                    rows = _run_migration(selects[table], paths).cast(TABLES[table].schema)
                    parquet.write(staged(cache, table_file(table, week)), table, [rows])
                elif stored != columns:
                    parquet.write(staged(cache, table_file(table, week)), table, _batches_if_any(path, table))


def _mask_meta_files(cache: Cache, stored_format: int, broken: Collection[Path]) -> None:
    """Stages the JSON files that still hold secrets, without them."""
    for name, path in cache.meta_files().items():
        if path in broken:
            continue
        entries = masked_entries(name, cache.meta(name), stored_format)
        if entries != cache.meta(name):
            staged(cache, meta_file(name)).write_text(json.dumps(entries, sort_keys=True), encoding="utf-8")


def _batches_if_any(path: Path | None, table: str) -> Iterable[pa.Table]:
    return parquet.batches(path, table) if path and path.exists() else ()


def _run_migration(sql: str, paths: dict[str, Path]) -> pa.Table:
    """Runs a migration on one week's files."""
    with duckdb.connect(config={"threads": 1}) as connection:
        register_text_function(connection, masked)
        for table in (table for table in TABLES if _AS_STORED[table] in sql):
            parts = [TABLES[table].schema.empty_table(), *_batches_if_any(paths.get(table), table)]
            connection.register(f"stored_{table}", pa.concat_tables(parts))
        return connection.sql(sql).to_arrow_table()
