"""Brings an older cache's files up to today's tables, so that plain parquet readers find one schema in all weeks."""

from collections.abc import Callable, Collection
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ciquery.cache import parquet
from ciquery.cache.commit import commit, locked, staged
from ciquery.cache.layout import FORMAT, Cache, raise_if_any, table_file
from ciquery.model.schema import TABLES

Migration = Callable[[str, pa.Table], pa.Table]
MIGRATIONS: dict[int, Migration] = {}
"""By the format that it leads to: a change to a table's stored rows. New columns and tables need none."""


def _pending(cache: Cache) -> list[Migration]:
    stored = cache.header().get("format", FORMAT)
    return [migration for leads_to, migration in sorted(MIGRATIONS.items()) if leads_to > stored]


def migrate_if_needed(cache: Cache) -> None:
    """For readers, which otherwise take an older cache as it is."""
    if MIGRATIONS and _pending(cache):
        with locked(cache):
            raise_if_any(cache.damaged())
            upgrade(cache)


def upgrade(cache: Cache, broken: Collection[Path] = ()) -> None:
    """One commit, so a kill leaves the old cache or the new one. Call it with the lock held."""
    header, migrations = cache.header(), _pending(cache)
    if unknown := set(header.get("tables", ())) - TABLES.keys():
        raise cache.too_new(f"has the table {min(unknown)}, which this ciquery would not keep up")
    is_behind = bool(header) and (header["format"], header.get("tables")) != (FORMAT, list(TABLES))
    weeks = {*header.get("weeks", ())}.union(*map(cache.files, TABLES))
    with commit(cache, upgrades=is_behind):
        for table, week in ((table, week) for table in TABLES for week in weeks):
            path, columns = cache.root / table_file(table, week), set(TABLES[table].schema.names)
            if path in broken:
                continue
            stored = set(pq.read_schema(path).names) if path.exists() else set()
            if unknown := stored - columns:
                raise cache.too_new(f"has the column {table}.{min(unknown)}, which this ciquery would lose")
            if migrations or stored != columns:
                parts = list(parquet.batches(path, table)) if stored else []
                for migration in migrations:
                    parts = [migration(table, part) for part in parts]
                parquet.write(staged(cache, table_file(table, week)), table, parts)
