"""Runs SQL on the cache's files as they are now."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from ciquery.cache import Cache
from ciquery.config import Config
from ciquery.errors import CiqueryError
from ciquery.ledger import Ledger, ledgers
from ciquery.query import catalog, views
from ciquery.schema import PASTED, TABLES, TEXT, Row
from ciquery.times import UNDATED, from_ms, partition_of, to_ms

Result = TypeVar("Result")
READ_TRIES = 10
_CATALOG = pa.schema({"catalog_key": pa.int64(), "project": TEXT, "source": TEXT, "repo": TEXT, "pipeline": TEXT})


@dataclass(frozen=True)
class _Snapshot:
    version: tuple[Any, ...]
    files: dict[str, dict[str, Path]]
    ledgers: dict[str, Ledger]


def _connect() -> duckdb.DuckDBPyConnection:
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    connection = duckdb.connect(config=settings | {"enable_external_file_cache": False, "temp_directory": ""})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


class Reader:
    def __init__(self, root: Path, config: Config) -> None:
        self.cache, self.config = Cache(root), config
        self._connection = _connect()
        for table, schema in TABLES.items():
            self._connection.register(f"no_{table}", schema.empty_table())
        self._snapshot = _Snapshot((), {}, {})
        self._catalog: list[Row] = []
        self.remembered: tuple[str, list[Row]] = ("", [])
        """The last result that a query asked to keep, with its SQL."""

    def now(self) -> datetime:
        """The sample's clock stops where its history ends."""
        until = self.cache.simulated_until
        return datetime.now(UTC) if until is None else from_ms(until)

    @property
    def catalog(self) -> list[Row]:
        return self.read(lambda _: self._catalog)

    @property
    def ledgers(self) -> dict[str, Ledger]:
        return self.read(lambda _: self._snapshot.ledgers)

    def project_of(self, source: str) -> str:
        """The project of a GitHub repository that may have no runs in the cache."""
        key = f"github:{source.lower()}"
        configured = (name for name, item in self.config.projects.items() if key in {own.key for own in item.sources})
        cached = (entry["project"] for entry in self.catalog if entry["source"] == source != PASTED)
        return next(configured, None) or next(cached, source)

    def declared_names(self, key: str) -> list[str]:
        """Names that workflow files and comments mention, though no run may have them."""
        files, requests = self.cache.meta("workflows").values(), self.cache.meta("requests").values()
        jobs = [job for file in files for job in file["jobs"]]
        names = {
            "project": [
                entry.get("project") or self.project_of(entry["source"] or "") for entry in (*files, *requests)
            ],
            "pipeline": [*(file["name"] for file in files), *(name for item in requests for name in item["pipelines"])],
            "job": [job["job"] for job in jobs],
            "step": [step["step"] for job in jobs for step in job["masked"]],
        }
        return [name for name in names.get(key, ()) if name]

    def _refresh(self, version: tuple[Any, ...]) -> None:
        files = {table: self.cache.files(table) for table in TABLES}
        if not files["runs"].keys() == files["jobs"].keys() == files["steps"].keys():
            raise OSError("a week lacks one of its files")
        self.remembered = ("", [])
        self._snapshot = _Snapshot((), files, ledgers(self.cache.meta("sync")))
        summary = self._connection.sql(catalog.SUMMARY_SQL.format(runs=self.stored("runs"))).to_arrow_table()
        self._catalog = catalog.resolve(
            summary.to_pylist(), self.config, self._snapshot.ledgers, self.cache.meta("pipelines")
        )
        self._connection.register("catalog", pa.Table.from_pylist(self._catalog, _CATALOG))
        self._snapshot = _Snapshot(version, files, self._snapshot.ledgers)

    def read(self, action: Callable[[duckdb.DuckDBPyConnection], Result]) -> Result:
        """Readers take no lock. One that a commit overtakes starts again, so it never mixes old and new files."""
        for _ in range(READ_TRIES):
            version = self.cache.version()
            try:
                if version != self._snapshot.version:
                    self._refresh(version)
                result = action(self._connection)
            except duckdb.OutOfMemoryException:
                raise CiqueryError(
                    "That query needs more memory than there is; narrow it with since or project."
                ) from None
            except (
                duckdb.ParserException,
                duckdb.BinderException,
                duckdb.CatalogException,
                duckdb.PermissionException,
            ):
                raise
            except (duckdb.Error, pa.ArrowException, OSError):
                if self.cache.version() == version:
                    self.cache.raise_if_damaged()
                    self.cache.raise_if_damaged(thorough=True)
                    raise
            else:
                if self.cache.version() == version:
                    return result
        raise CiqueryError(f"{self.cache.root} kept changing under this query. Narrow it, or let the sync finish.")

    def _paths(self, table: str, since: datetime | None, until: datetime | None) -> list[str]:
        """Newest first, and without the weeks that cannot matter."""
        first = partition_of(max(to_ms(since), 0)) if since else ""
        last = partition_of(max(to_ms(until) - 1, 0)) if until else "9999" if since else UNDATED
        return [str(path) for week, path in reversed(self._snapshot.files[table].items()) if first <= week <= last]

    def stored(self, table: str, since: datetime | None = None, until: datetime | None = None) -> str:
        """The SQL that reads a table's files."""
        # DuckDB takes these characters in a path for wildcards.
        paths = [re.sub(r"[*?\[]", r"[\g<0>]", path) for path in self._paths(table, since, until)]
        listing = ", ".join(map(views.literal, paths))
        return f"read_parquet([{listing}], hive_partitioning = false)" if paths else f"no_{table}"

    def sandbox(self, since: datetime | None, until: datetime | None) -> duckdb.DuckDBPyConnection:
        """A connection with no access to files, that has the tables as stored_runs, stored_jobs and stored_steps."""
        import pyarrow.dataset

        connection = _connect()
        for table, schema in TABLES.items():
            dataset = pyarrow.dataset.dataset(self._paths(table, since, until), schema, format="parquet")
            connection.register(f"stored_{table}", dataset)
        connection.register("catalog", pa.Table.from_pylist(self._catalog, _CATALOG))
        connection.execute("SET enable_external_access = false; SET lock_configuration = true")
        return connection
