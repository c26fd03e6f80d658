"""Runs a user's SELECT on a connection of its own, which can open no file."""

import re
from datetime import datetime
from typing import TYPE_CHECKING

import duckdb

from ciquery.core.errors import CiqueryError
from ciquery.model.schema import TABLES
from ciquery.query.connection import connect
from ciquery.query.facts import KeptFacts
from ciquery.query.step_names import SCHEMA as STEP_NAMES
from ciquery.query.views import PUBLIC_COLUMNS, PUBLIC_SOURCES, Views, with_views

if TYPE_CHECKING:
    import pandas as pd

_USER_ERRORS = (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError, duckdb.PermissionException)
"""The errors that a mistake in the user's SQL can cause."""


def run_user_sql(
    facts: KeptFacts, views: Views, since: datetime | None, until: datetime | None, sql: str
) -> "pd.DataFrame":
    """Runs one SELECT on the public columns of `runs`, `jobs` and `steps`. pyarrow reads the cache's files for it."""
    from pyarrow.dataset import dataset

    paths = {table: facts.snapshot.paths(table, since, until) for table in TABLES}

    # Stable names of steps are costly, and only SQL that says "steps" can read them.
    step_names = facts.step_names_table if "steps" in sql.lower() else STEP_NAMES.empty_table()

    def run() -> "pd.DataFrame":
        with connect(facts.config, facts.explainer) as connection:
            facts.lend_to(connection)
            connection.register("step_names", step_names)
            for table, files in paths.items():
                connection.register(f"files_{table}", dataset(list(map(str, files)), TABLES[table].schema, "parquet"))
            for name, columns in PUBLIC_COLUMNS.items():
                select = with_views(f"SELECT {columns} FROM {PUBLIC_SOURCES[name]}", facts.views | views)
                connection.execute(f"CREATE VIEW {name} AS {select}")
            connection.execute("SET enable_external_access = false; SET lock_configuration = true")
            try:
                if [statement.type.name for statement in connection.extract_statements(sql)] != ["SELECT"]:
                    raise CiqueryError("SQL is read-only: give exactly one SELECT statement.")
                return connection.execute(sql).df()
            except duckdb.Error as error:
                message = str(error).partition("\n\nLINE")[0]
                if not isinstance(error, _USER_ERRORS) or re.search("arrow_scan|reading the stream", message):
                    raise  # A file would not read, or memory ran out.
                facts.snapshot.raise_if_overtaken()
                raise CiqueryError(" ".join(message.split())) from None

    frame = facts.run_with_repair(run)
    facts.snapshot.raise_if_overtaken(path for files in paths.values() for path in files)
    return frame
