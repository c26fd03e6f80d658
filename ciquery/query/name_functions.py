"""SQL functions that tell what a job's or a step's name says of its work."""

from collections.abc import Callable

import duckdb
import pyarrow as pa
from duckdb.func import PythonUDFType

from ciquery.inference.evidence import job_work, step_work


def _for_each_distinct(rule: Callable[[str], str | None]) -> Callable[[pa.ChunkedArray], pa.Array]:
    """Millions of steps have only a few names."""

    def apply(names: pa.ChunkedArray) -> pa.Array:
        encoded = names.combine_chunks().dictionary_encode()
        answers = [rule(name) or "" for name in encoded.dictionary.to_pylist()]
        return pa.array(answers, pa.string()).take(encoded.indices)

    return apply


def register_name_functions(connection: duckdb.DuckDBPyConnection) -> None:
    """They give an empty text where their rule gives None."""
    for rule in (job_work, step_work):
        connection.create_function(
            rule.__name__, _for_each_distinct(rule), ["VARCHAR"], "VARCHAR", type=PythonUDFType.ARROW
        )
