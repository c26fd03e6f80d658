"""A reader with filters applied: what every metric starts from."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypedDict

import duckdb
import pyarrow as pa

from ciquery.config import Config
from ciquery.errors import CiqueryError, CiqueryWarning, UsageError
from ciquery.query import views
from ciquery.query.reader import Reader
from ciquery.query.views import Exact, literal, matching
from ciquery.schema import LANES, Row
from ciquery.text import matches, suggest
from ciquery.times import Moment, parse_moment

if TYPE_CHECKING:
    import pandas as pd

Names = str | Iterable[str] | None
_RUN_FILTERS = ("project", "pipeline", "lane", "branch")
_NAME_FILTERS = (*_RUN_FILTERS, "job", "step")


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
    """Its SQL reads `runs`, `jobs` and `steps`, filtered, and `all_runs`, which ignores the job and step filters."""

    reader: Reader
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None

    @property
    def config(self) -> Config:
        return self.reader.config

    @property
    def now(self) -> datetime:
        """The moment of which the selection speaks."""
        return min(self.reader.now(), self.until) if self.until else self.reader.now()

    def where(self, **filters: Any) -> "Query":
        """The same query with these filters replaced. None leaves a filter as it is."""
        names, moments = dict(self.names), {}
        for key, value in filters.items():
            if key not in Filters.__annotations__:
                raise TypeError(f"Unknown filter {key!r}.{suggest(key, Filters.__annotations__)}")
            if value is not None and key in _NAME_FILTERS:
                values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
                names[key] = tuple(item if isinstance(item, str) else str(item) for item in values)
            elif value is not None:
                moments[key] = parse_moment(value, self.reader.now(), self.config.timezone)
        if len(moments) == 2 and moments["since"] > moments["until"]:
            raise UsageError(f"since ({filters['since']}) is after until ({filters['until']}).")
        return replace(
            self, names=names, since=moments.get("since", self.since), until=moments.get("until", self.until)
        )

    def without(self, *keys: str) -> "Query":
        names = {key: value for key, value in self.names.items() if key not in keys}
        return replace(self, names=names, since=None if "since" in keys else self.since)

    def accepts(self, key: str, name: str | None) -> bool:
        """The name filters, for rows that do not come from SQL."""
        if key not in self.names:
            return True
        patterns = [pattern for pattern in self.names[key] if not isinstance(pattern, Exact)]
        return name is not None and (name in self.names[key] or matches(name, patterns))

    def _test(self, *keys: str) -> str:
        return " AND ".join([matching(key, self.names[key]) for key in keys if key in self.names] or ["true"])

    def _on_files(self, sql: str) -> str:
        stored = (self.reader.stored(table, self.since, self.until) for table in ("runs", "jobs", "steps"))
        return self._with_tables(sql, *stored)

    def _with_tables(self, sql: str, runs: str, jobs: str, steps: str) -> str:
        run_test = self._test(*_RUN_FILTERS)
        run_test += f" AND created_at >= {literal(self.since)}" if self.since else ""
        run_test += f" AND created_at < {literal(self.until)}" if self.until else ""
        with_step = "SEMI JOIN steps USING (run_key, job_id, attempt)" if "step" in self.names else ""
        with_job = "SEMI JOIN jobs USING (run_key)" if {"job", "step"} & self.names.keys() else ""
        body = sql.strip()
        return f"""
            WITH all_runs AS MATERIALIZED (FROM ({views.runs_view(runs, self.config)}) WHERE {run_test}),
            steps AS NOT MATERIALIZED (
                FROM ({views.detail_view(steps, "all_runs", self.config)}) WHERE {self._test("job", "step")}),
            jobs AS NOT MATERIALIZED (
                FROM ({views.detail_view(jobs, "all_runs", self.config)}) {with_step} WHERE {self._test("job")}),
            runs AS NOT MATERIALIZED (FROM all_runs {with_job})
            {"," + body[4:] if body.startswith("WITH") else body}"""

    def frame(self, sql: str) -> "pd.DataFrame":
        return self.reader.read(lambda connection: connection.execute(self._on_files(sql)).df())

    def table(self, sql: str) -> pa.Table:
        return self.reader.read(lambda connection: connection.sql(self._on_files(sql)).to_arrow_table())

    def rows(self, sql: str) -> list[Row]:
        return self.table(sql).to_pylist()

    def shared_rows(self, sql: str) -> list[Row]:
        """Like `rows`, for a costly result that several metrics ask for in a row. Do not change it."""

        def fetch(connection: duckdb.DuckDBPyConnection) -> list[Row]:
            if self.reader.remembered[0] != (full := self._on_files(sql)):
                self.reader.remembered = (full, connection.sql(full).to_arrow_table().to_pylist())
            return self.reader.remembered[1]

        return self.reader.read(fetch)

    def user_sql(self, sql: str) -> "pd.DataFrame":
        """A user's SELECT, on a connection that can open no file: pyarrow hands it the tables."""

        def run(_: object) -> "pd.DataFrame":
            with self.reader.sandbox(self.since, self.until) as connection:
                for table, columns in views.COLUMNS.items():
                    view = self._with_tables(
                        f"SELECT {columns} FROM {table}", "stored_runs", "stored_jobs", "stored_steps"
                    )
                    connection.execute(f"CREATE TEMP VIEW {table} AS {view}")
                kinds = [statement.type for statement in connection.extract_statements(sql)]
                if kinds != [duckdb.StatementType.SELECT]:
                    raise CiqueryError("SQL is read-only: give exactly one SELECT statement.")
                return connection.execute(sql).df()

        try:
            return self.reader.read(run)
        except duckdb.Error as error:
            raise CiqueryError(" ".join(str(error).partition("\n\nLINE")[0].split())) from None

    def warn_of_unknown_names(self, keys: list[str]) -> None:
        for key in self.names.keys() & set(keys):
            for name in self.names[key]:
                known = self._candidates(key, name)
                if known is not None and not any(matches(candidate, [name]) for candidate in known):
                    known += self.reader.declared_names(key)
                    if not any(matches(candidate, [name]) for candidate in known):
                        message = f"No {key} in the cache matches {name!r}.{suggest(name, known)}"
                        warnings.warn(message, CiqueryWarning, stacklevel=4)

    def _candidates(self, key: str, name: str) -> list[str] | None:
        """The names to match it against, or None where a quick look already found it."""
        if key in ("project", "pipeline", "lane"):
            return list(LANES) if key == "lane" else [entry[key] for entry in self.reader.catalog]

        def search(connection: Any) -> list[str] | None:
            table = "runs" if key == "branch" else f"{key}s"
            for stored in (self.reader.stored(table, self.since, self.until), self.reader.stored(table)):
                if connection.execute(f"SELECT 1 FROM {stored} WHERE {matching(key, [name])} LIMIT 1").fetchall():
                    return None
            return [row[0] for row in connection.execute(f"SELECT DISTINCT {key} FROM {stored}").fetchall() if row[0]]

        return self.reader.read(search)
