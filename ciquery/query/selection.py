"""A cache with filters applied: what every metric starts from."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import duckdb
import pyarrow as pa

from ciquery.cache import Cache
from ciquery.core.config import Config
from ciquery.core.errors import CiqueryError, UsageError
from ciquery.core.text import matches, pattern_regex, suggest
from ciquery.core.times import Moment, from_ms, parse_moment, to_ms
from ciquery.model.ledger import Ledger
from ciquery.model.rows import Json
from ciquery.model.schema import TABLES
from ciquery.query import catalog, views
from ciquery.query.fetch import fetch
from ciquery.query.reader import Reader, Result, Snapshot

if TYPE_CHECKING:
    import pandas as pd

Names = str | Iterable[str] | None
MAX_REMEMBERED = 4
_PUSHES = """
    SELECT sha, min(created_at) AS at FROM chosen_runs WHERE head_branch = $name AND sha IS NOT NULL
    AND created_at IS NOT NULL AND (event = 'push' OR trigger IN ('release', 'create')) GROUP BY sha ORDER BY 2 DESC"""


class Filters(TypedDict, total=False):
    project: Names
    pipeline: Names
    job: Names
    step: Names
    lane: Names
    branch: Names
    since: Moment | None
    until: Moment | None


@dataclass(frozen=True)
class Query:
    """Runs SQL as written, against `runs`, `jobs`, `steps` and the other views of views.sql."""

    _reader: Reader
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None

    @staticmethod
    def on(root: Path, config: Config, infers: bool = True) -> "Query":
        return Query(Reader(Cache(root), config, infers))

    def frugally(self) -> "Query":
        """For a long process that has other work to do: one thread, and memory is given back."""
        thresholds = (f"SET allocator_{kind}_threshold = '1MB';" for kind in ("flush", "bulk_deallocation_flush"))
        self._reader.connection.execute(
            "SET threads = 1; SET allocator_background_threads = true;" + "".join(thresholds)
        )
        return self

    @contextmanager
    def inferring(self, horizon: datetime | None = None) -> Iterator["Query"]:
        """Turns on, for a while, the rules that a query was opened without. With a `horizon`, on later weeks only."""
        self._reader.infers, self._reader.horizon = True, horizon
        try:
            yield self
        finally:
            self._reader.infers, self._reader.horizon = False, None

    @property
    def config(self) -> Config:
        return self._reader.config

    @property
    def cache(self) -> Cache:
        return self._reader.cache

    @property
    def catalog(self) -> list[Json]:
        return self._reader.read(lambda snapshot: snapshot.catalog)

    @property
    def ledgers(self) -> dict[str, Ledger]:
        return self._reader.read(lambda snapshot: snapshot.ledgers)

    @property
    def declared(self) -> dict[tuple[str, str], list[Json]]:
        """The jobs of workflow files, by project and pipeline."""
        found = self._reader.read(lambda snapshot: snapshot.declared)
        return {
            key: jobs
            for key, jobs in found.items()
            if self.accepts("project", key[0]) and self.accepts("pipeline", key[1])
        }

    @property
    def clock(self) -> datetime:
        """The sample's stops where its history ends."""
        return datetime.now(UTC) if (end := self.cache.simulated_until) is None else from_ms(end)

    @property
    def now(self) -> datetime:
        """The moment of which the selection speaks."""
        return min(self.clock, self.until) if self.until else self.clock

    def chores(self) -> set[tuple[str, str]]:
        """Projects and pipelines, going by the selected weeks. For a query that was opened without the rules."""
        return self._reader.read(lambda snapshot: self._reader.inference(snapshot, self.since).chores())

    def project_of(self, source: str) -> str:
        return catalog.project_of(source, self.config, self.catalog)

    def where(self, **filters: Any) -> "Query":
        """The same query with these filters replaced. None leaves a filter as it is."""
        names, moments = dict(self.names), dict[str, Any]()
        for key, value in filters.items():
            if key not in Filters.__annotations__:
                raise TypeError(f"Unknown filter {key!r}.{suggest(key, Filters.__annotations__)}")
            if value is not None and key in views.NAME_FILTERS:
                values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
                names[key] = tuple(item if isinstance(item, str) else str(item) for item in values)
            elif value is not None:
                moments[key] = replace(self, names=names)._moment(value)
        if len(moments) == 2 and moments["since"] > moments["until"]:
            raise UsageError(f"since ({filters['since']}) is after until ({filters['until']}).")
        return replace(self, names=names, **moments)

    def _moment(self, value: Moment) -> datetime:
        try:
            return parse_moment(value, self.clock, self.config.timezone)
        except UsageError:
            if (tag := self.tag(str(value))) and tag["at"]:
                return tag["at"]
            raise

    def tag(self, name: str) -> Json | None:
        """Its `sha`, and when it was pushed (`at`) if that started a run. A run does not say that its ref is a tag."""
        scope = Query(self._reader, {key: own for key, own in self.names.items() if key == "project"})
        stated = [item for item in self.cache.meta("tags").values() if item["name"] == name]
        stated = [item for item in stated if self.accepts("project", self.project_of(item["source"]))]
        pushed = scope.rows(_PUSHES, name=name)
        for item in stated[:1]:  # A tag can be moved, before it was looked up or after.
            pushed = [row for row in pushed if row["sha"] == item["sha"] or to_ms(row["at"]) > item["seen_at"]]
        return next(iter(pushed or [item | {"at": None} for item in stated]), None)

    def with_release_tag(self, name: str) -> "Query":
        """As if the config named this tag, so that the runs which it started are judged too."""
        projects = {
            own: self.config.project(own) for own in {*self.config.projects, *(e["project"] for e in self.catalog)}
        }
        if all(matches(name, item.release_tags) for own, item in projects.items() if self.accepts("project", own)):
            return self
        tagged = {
            own: item.model_copy(update={"release_tags": (*item.release_tags, name)}) for own, item in projects.items()
        }
        return replace(self, _reader=Reader(self.cache, self.config.model_copy(update={"projects": tagged})))

    def without(self, *keys: str) -> "Query":
        names = {key: value for key, value in self.names.items() if key not in keys}
        moments: dict[str, Any] = {key: None for key in keys if key in ("since", "until")}
        return replace(self, names=names, **moments)

    def unfiltered(self) -> "Query":
        return Query(self._reader)

    def accepts(self, key: str, name: str | None) -> bool:
        """The name filters, for rows that do not come from SQL."""
        return key not in self.names or (name is not None and matches(name, self.names[key]))

    @property
    def _chosen(self) -> Json:
        patterns = {key: pattern_regex(self.names[key]) if key in self.names else None for key in views.NAME_FILTERS}
        return patterns | {key: (moment := getattr(self, key)) and to_ms(moment) * 1000 for key in ("since", "until")}

    def _connection(self) -> duckdb.DuckDBPyConnection:
        since = max(filter(None, (self.since, self._reader.horizon)), default=None)
        for table in TABLES:
            self._reader.show_weeks(table, since, self.until)
        return self._reader.connection.execute("SET VARIABLE chosen = ?", [self._chosen])

    def frame(self, sql: str, **parameters: Any) -> "pd.DataFrame":
        return self._reader.read(lambda _: self._connection().execute(sql, parameters).df())

    def table(self, sql: str, **parameters: Any) -> pa.Table:
        return self._reader.read(lambda _: self._connection().sql(sql, params=parameters).to_arrow_table())

    def rows(self, sql: str, **parameters: Any) -> list[Json]:
        return self.fetch(sql, **parameters).to_pylist()

    def fetch(self, sql: str, **parameters: Any) -> pa.Table:
        """Quicker than `table`, but for millions of rows."""
        return self._reader.read(lambda _: fetch(self._connection(), sql, **parameters))

    def shared(self, compute: Callable[["Query"], Result]) -> Result:
        """A costly result that several metrics ask for in a row. Do not change it."""

        def recall(snapshot: Snapshot) -> Result:
            key, remembered = (compute, *self._chosen.values()), snapshot.remembered
            remembered[key] = result = remembered.pop(key) if key in remembered else compute(self)
            if len(remembered) > MAX_REMEMBERED:
                del remembered[next(iter(remembered))]
            return result

        return self._reader.read(recall)

    def user_sql(self, sql: str) -> "pd.DataFrame":
        """A user's SELECT, on a connection that can open no file: pyarrow hands it the tables."""
        from pyarrow.dataset import dataset

        def run(snapshot: Snapshot) -> "pd.DataFrame":
            with views.connect(self.config, self._reader.explainer, for_users=True) as connection:
                for name, table in TABLES.items():
                    paths = snapshot.paths(name, self.since, self.until)
                    connection.register(f"no_{name}", dataset(paths, table.schema))
                for name, rows in snapshot.lookups.items():
                    views.fill(connection, name, rows)
                connection.execute("SET VARIABLE chosen = ?", [self._chosen])
                connection.execute("SET enable_external_access = false; SET lock_configuration = true")
                try:
                    if [statement.type.name for statement in connection.extract_statements(sql)] != ["SELECT"]:
                        raise CiqueryError("SQL is read-only: give exactly one SELECT statement.")
                    return connection.execute(sql).df()
                except duckdb.Error as error:
                    if re.search("arrow_scan|reading the stream", message := str(error).partition("\n\nLINE")[0]):
                        raise  # A file would not read. Any other error is the query's own.
                    raise CiqueryError(" ".join(message.split())) from None

        return self._reader.read(run)
