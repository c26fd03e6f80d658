"""The facts of one snapshot under one config: the runs and jobs of facts.sql, and the names that they rest on."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from ciquery.cache.snapshot import Snapshot
from ciquery.core.config import Config
from ciquery.core.times import from_ms
from ciquery.model.ledger import Ledger, ledgers
from ciquery.model.rows import Json
from ciquery.model.schema import TABLES
from ciquery.query import catalog, source_names, step_names, store, traits
from ciquery.query.connection import Connection, connect, registered, to_arrow
from ciquery.query.declared import Declared, declared_jobs
from ciquery.query.explained import Explainer
from ciquery.query.stored import ParquetFiles, empty_select, stored_views
from ciquery.query.views import VIEWS, Views, views_read_by, with_views

Result = TypeVar("Result")
Run = Callable[[Connection, str], Result]
"""A function that runs a whole statement, and returns its rows."""
KEPT_TABLES = ("fact_runs", "fact_jobs", "job_names")
_KEPT_VIEWS = {name: f"FROM kept.{name}" for name in KEPT_TABLES}
_KEPT_VIEWS["run_names"] = VIEWS["run_names"].replace("laned_runs", "kept.fact_runs")
_WITHOUT_RULES = {name: empty_select(schema) for name, schema in traits.SCHEMAS.items()}
"""Until a rule has been applied, its table is empty."""


@dataclass(eq=False)
class Facts:
    """The facts of one snapshot. `LiveFacts` and `KeptFacts` are the two ways of holding them."""

    snapshot: Snapshot
    config: Config
    remembered: dict[object, Any] = field(default_factory=dict, init=False)
    """Costly results that rest on these facts."""
    catalog: list[Json] = field(default_factory=list, init=False)
    guesses: list[Json] = field(default_factory=list, init=False)
    """What the rules of traits.py decided."""
    horizon: datetime | None = field(default=None, init=False)
    """The rules see no weeks before it."""
    _files: ParquetFiles = field(default_factory=ParquetFiles, init=False)
    _meta: dict[str, Json] = field(default_factory=dict, init=False)

    @cached_property
    def ledgers(self) -> dict[str, Ledger]:
        return ledgers(self.snapshot.meta("sync"))

    @cached_property
    def _repository_names(self) -> dict[str, str]:
        return source_names.repository_names(self.catalog, self.config, self.ledgers)

    def meta(self, name: str) -> Json:
        """The entries of one of the cache's JSON files, with each repository under the name that queries show."""
        if name not in self._meta:
            self._meta[name] = source_names.under_shown_names(self.snapshot.meta(name), self._repository_names)
        return self._meta[name]

    @cached_property
    def declared(self) -> Declared:
        project_of = partial(source_names.project_of, config=self.config, entries=self.catalog)
        return declared_jobs(self.meta("workflows").values(), self.catalog, project_of)

    @cached_property
    def views(self) -> Views:
        return VIEWS | stored_views(self.snapshot)

    @cached_property
    def pipelines(self) -> dict[int, tuple[str, str]]:
        """The project and name of each pipeline, by its key."""
        return {entry["pipeline_key"]: (entry["project"], entry["pipeline"]) for entry in self.catalog}

    @cached_property
    def step_names(self) -> Json:
        """The `rows` of the table step_names, and the `guesses` behind them."""

        def work_out() -> Json:
            run = partial(to_arrow, parameters={})
            histories = self.select(step_names.HISTORIES, views={}, since=self.horizon, until=None, run=run)
            return step_names.step_names(histories.to_pylist(), self.pipelines, self.config)

        return self.kept_result("step_names", work_out)

    @cached_property
    def step_names_table(self) -> pa.Table:
        return pa.Table.from_pylist(self.step_names["rows"], step_names.SCHEMA)

    def select(
        self,
        sql: str,
        views: Views,
        since: datetime | None,
        until: datetime | None,
        run: Run[Result],
        **tables: pa.Table,
    ) -> Result:
        """Runs SQL that may also read these `views` and `tables`. It reads only the period's files of the cache."""
        views = self.views | views
        read = views_read_by(sql, views | {f"files_{table}": "" for table in TABLES})
        paths = {table: self.snapshot.paths(table, since, until) for table in TABLES if f"files_{table}" in read}
        views |= {f"files_{table}": self._files.select(table, files) for table, files in paths.items()}
        if "fact_named_steps" in read:
            tables["step_names"] = self.step_names_table

        def run_with_tables(connection: Connection, statement: str) -> Result:
            with registered(connection, tables):
                return run(connection, statement)

        result = self._execute(with_views(sql, views), run_with_tables)
        self.snapshot.raise_if_overtaken(path for files in paths.values() for path in files)
        return result

    def kept_result(self, name: str, compute: Callable[[], Result]) -> Result:
        """The result of `compute`. Facts that are kept between processes keep it too, under this name."""
        return compute()

    def _execute(self, sql: str, run: Run[Result]) -> Result:
        raise NotImplementedError


@dataclass(eq=False)
class LiveFacts(Facts):
    """Facts that each query works out from the files. That suits sync, which asks little between its commits."""

    connection: Connection

    def __post_init__(self) -> None:
        self.connection = self.connection.cursor()  # Its temporary tables are its own, and go when it does.
        self.views |= _WITHOUT_RULES
        entries = self._table(None, catalog.SUMMARY).to_pylist()
        self.catalog = catalog.resolve(entries, self.config, self.ledgers, self.snapshot.meta("pipelines"))
        self._register("catalog", pa.Table.from_pylist(self.catalog, catalog.SCHEMA))

    def inference(self, horizon: datetime | None) -> traits.Inference:
        """The rules, looking at the weeks from `horizon` on."""

        def select(sql: str, since: int = 0, **parameters: object) -> pa.Table:
            return self._table(from_ms(since) if since else horizon, sql, **parameters)

        return traits.Inference(select, self.config, self.pipelines)

    def apply_rules(self, since: datetime | None = None) -> None:
        """Fills the tables of traits.py from the weeks from `since` on."""
        pulls = list(self.snapshot.meta("pull_requests").values())
        self.horizon = since
        if not self.catalog:
            return
        inference = self.inference(since)
        has_pool_ids = any(entry["has_pool_ids"] for entry in self.catalog)
        for name, rows in inference.tables(pulls, self.declared, has_pool_ids):
            if len(rows):
                self._register(name, rows)
                self.views.pop(name, None)
        self.guesses = inference.guesses

    def keep(self) -> None:
        """Writes the facts into the database `kept`."""
        self._keep_table("job_names", {})
        self._keep_table("fact_runs", {})
        self._keep_table("fact_jobs", {"run_names": _KEPT_VIEWS["run_names"]})

    def _keep_table(self, name: str, views: Views) -> None:
        def create(connection: Connection, sql: str) -> None:
            connection.execute(f"CREATE TABLE kept.{name} AS {sql}")

        self.select(f"FROM {name}", views, since=None, until=None, run=create)

    def _table(self, since: datetime | None, sql: str, **parameters: object) -> pa.Table:
        return self.select(sql, views={}, since=since, until=None, run=partial(to_arrow, parameters=parameters))

    def _register(self, name: str, rows: pa.Table) -> None:
        with registered(self.connection, {"new_rows": rows}):
            self.connection.execute(f"CREATE TEMP TABLE {name} AS FROM new_rows")

    def _execute(self, sql: str, run: Run[Result]) -> Result:
        return run(self.connection, sql)


@dataclass(eq=False)
class KeptFacts(Facts):
    """Facts that are worked out once and kept in the store, or in memory if the store cannot be written."""

    explainer: Explainer

    def __post_init__(self) -> None:
        self._file = store.file_for(self.snapshot, self.config)
        self._connection = connect(self.config, self.explainer)
        if not self._open():
            self._work_out()

    @cached_property
    def views(self) -> Views:
        return super().views | _KEPT_VIEWS

    def _open(self) -> bool:
        """Attaches the store's file for these facts, and returns whether there is one."""
        note = store.attach(self._connection, self._file)
        self.catalog, self.guesses = json.loads(note or "[[], []]")
        self._is_on_disk = note is not None
        return self._is_on_disk

    def _work_out(self) -> None:
        live = self._live()
        note = json.dumps([live.catalog, live.guesses])
        if store.write(live.connection, self._file, live.keep, note) and self._open():
            return
        self._connection = connect(self.config, self.explainer)  # A failed write can leave it unusable.
        live = self._live()
        live.connection.execute("ATTACH ':memory:' AS kept")
        live.keep()
        self.catalog = live.catalog
        self.guesses = live.guesses
        self._is_on_disk = False

    def _live(self) -> LiveFacts:
        live = LiveFacts(self.snapshot, self.config, self._connection)
        live.apply_rules()
        return live

    def run_with_repair(self, action: Callable[[], Result]) -> Result:
        """Runs the action. If DuckDB fails, it writes the store's file anew and runs the action once more.

        Damage to that file shows only when the damaged block is read.
        """
        try:
            return action()
        except duckdb.Error:
            self.snapshot.raise_if_overtaken()
            if not self._is_on_disk:
                raise
        self._connection = connect(self.config, self.explainer)  # The error can leave it unusable.
        self._work_out()
        return action()

    def kept_result(self, name: str, compute: Callable[[], Result]) -> Result:
        return store.kept_result(self._file, name, compute) if self._is_on_disk else compute()

    def lend_to(self, connection: Connection) -> None:
        """Gives another connection the database `kept`."""
        if self._is_on_disk and store.attach(connection, self._file):
            return
        connection.execute("ATTACH ':memory:' AS kept")
        for name in KEPT_TABLES:
            connection.from_arrow(to_arrow(self._connection, _KEPT_VIEWS[name], {})).create(f"kept.{name}")

    def _execute(self, sql: str, run: Run[Result]) -> Result:
        return self.run_with_repair(lambda: run(self._connection.cursor(), sql))
