"""Gets a query's result out of DuckDB."""

import warnings

import duckdb
import pyarrow as pa


def fetch(connection: duckdb.DuckDBPyConnection, sql: str, **parameters: object) -> pa.Table:
    """DuckDB advises `connection.sql`, which saves a copy of the rows but plans each query twice."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
        return connection.execute(sql, parameters).to_arrow_table()
