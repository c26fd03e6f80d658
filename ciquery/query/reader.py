"""Runs SQL on the cache's files as they are now."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from ciquery.cache.layout import Cache, raise_if_any
from ciquery.cache.upgrade import migrate_if_needed
from ciquery.core.config import Config
from ciquery.core.errors import CiqueryError
from ciquery.core.times import UNDATED, from_ms, now_ms, partition_of, to_ms
from ciquery.model.ledger import Ledger, ledgers
from ciquery.model.rows import Json
from ciquery.model.schema import TABLES
from ciquery.query import catalog, views
from ciquery.query.declared import declared_jobs
from ciquery.query.explained import Explainer
from ciquery.query.fetch import fetch
from ciquery.query.traits import Inference

Result = TypeVar("Result")
READ_TRIES = 10
# The empty table supplies the columns that are newer than the files.
_STORED = "CREATE OR REPLACE VIEW stored_{table} AS SELECT {columns} FROM ((FROM no_{table} LIMIT 0) {files})"
_FILES = " UNION ALL BY NAME FROM read_parquet([{}], hive_partitioning = false)"


@dataclass
class Snapshot:
    """One commit of the cache."""

    version: tuple[Any, ...] = ()
    files: dict[str, dict[str, Path]] = field(default_factory=dict)
    ledgers: dict[str, Ledger] = field(default_factory=dict)
    catalog: list[Json] = field(default_factory=list)
    declared: dict[tuple[str, str], list[Json]] = field(default_factory=dict)
    lookups: dict[str, pa.Table] = field(default_factory=dict)
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)
    in_view: dict[str, list[str]] = field(default_factory=dict)
    is_inferred: bool = False
    remembered: dict[object, Any] = field(default_factory=dict)

    def paths(self, table: str, since: datetime | None, until: datetime | None) -> list[str]:
        """Newest first, and without the weeks that cannot matter."""
        first = partition_of(max(to_ms(since), 0)) if since else ""
        last = partition_of(max(to_ms(until) - 1, 0)) if until else "9999" if since else UNDATED
        return [str(path) for week, path in reversed(self.files[table].items()) if first <= week <= last]


@dataclass
class Reader:
    cache: Cache
    config: Config
    infers: bool = True
    """Without it, no rule of traits.py applies, and no job is read until a query asks for one."""
    horizon: datetime | None = None
    """Weeks before it are read neither by rules nor by queries."""
    _snapshot: Snapshot = field(default_factory=Snapshot)

    @cached_property
    def connection(self) -> duckdb.DuckDBPyConnection:
        return views.connect(self.config, self.explainer)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.config)

    def show_weeks(self, table: str, since: datetime | None, until: datetime | None) -> None:
        """Points the view stored_<table> at the files of these weeks."""
        if self._snapshot.in_view.get(table) != (paths := self._snapshot.paths(table, since, until)):
            # Files with the same columns are read together: union_by_name would open every file for every query.
            alike: dict[tuple[str, ...], list[str]] = {}
            for path in paths:
                if path not in self._snapshot.columns:
                    self._snapshot.columns[path] = tuple(pq.read_schema(path).names)
                escaped = re.sub(r"[*?\[]", r"[\g<0>]", path)  # DuckDB takes these for wildcards.
                alike.setdefault(self._snapshot.columns[path], []).append(views.literal(escaped))
            files = "".join(_FILES.format(", ".join(group)) for group in alike.values())
            columns = ", ".join(TABLES[table].schema.names)
            self.connection.execute(views.unchecked(_STORED).format(table=table, columns=columns, files=files))
            self._snapshot.in_view[table] = paths

    def _refresh(self, version: tuple[Any, ...]) -> None:
        if self.cache.missing():
            raise OSError("a file is missing")
        files = {table: self.cache.files(table) for table in TABLES}
        snapshot = self._snapshot = Snapshot((), files, ledgers(self.cache.meta("sync")))
        self.show_weeks("runs", None, None)
        latest = from_ms(self.cache.simulated_until or now_ms()) + catalog.CLOCK_SLACK
        entries = fetch(self.connection, catalog.SUMMARY, latest=latest).to_pylist()
        snapshot.catalog = catalog.resolve(entries, self.config, snapshot.ledgers, self.cache.meta("pipelines"))
        self._register("catalog", pa.Table.from_pylist(snapshot.catalog, catalog.SCHEMA))
        snapshot.version = version

    def _infer(self, snapshot: Snapshot) -> None:
        project_of = partial(catalog.project_of, config=self.config, entries=snapshot.catalog)
        snapshot.declared = declared_jobs(self.cache.meta("workflows").values(), snapshot.catalog, project_of)
        pulls = list(self.cache.meta("pull_requests").values())
        for name, rows in self.inference(snapshot, self.horizon).tables(pulls):
            self._register(name, rows)
        snapshot.is_inferred = True

    def inference(self, snapshot: Snapshot, since: datetime | None) -> Inference:
        for table in TABLES:
            self.show_weeks(table, since, None)
        pipelines = {entry["pipeline_key"]: (entry["project"], entry["pipeline"]) for entry in snapshot.catalog}
        return Inference(self.connection, self.config, pipelines, snapshot.declared)

    def _register(self, name: str, rows: pa.Table) -> None:
        self._snapshot.lookups[name] = rows
        views.fill(self.connection, name, rows)

    def read(self, action: Callable[[Snapshot], Result]) -> Result:
        """Readers take no lock. One that a commit overtakes starts again, so it never mixes old and new files."""
        for _ in range(READ_TRIES):
            migrate_if_needed(self.cache)
            version = self.cache.version()
            try:
                if version != self._snapshot.version:
                    self._refresh(version)
                if self.infers and not self._snapshot.is_inferred:
                    self._infer(self._snapshot)
                result = action(self._snapshot)
            except duckdb.OutOfMemoryException:
                raise CiqueryError("That needs more memory than there is; narrow it with since or project.") from None
            except (duckdb.Error, pa.ArrowException, OSError):
                if self.cache.version() == version:
                    raise_if_any(self.cache.damaged() or self.cache.damaged(thorough=True))
                    raise
            else:
                if self.cache.version() == version:
                    return result
        raise CiqueryError(f"{self.cache.root} kept changing under this query. Narrow it, or let the sync finish.")
