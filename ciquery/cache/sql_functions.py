"""Lets SQL call a Python function of one text."""

from collections.abc import Callable

import duckdb
import pyarrow as pa
from duckdb.func import PythonUDFType


def register_text_function(connection: duckdb.DuckDBPyConnection, rule: Callable[[str], str | None]) -> None:
    """Makes `rule` an SQL function of the same name, which gives an empty text where the rule gives None."""

    def apply(texts: pa.ChunkedArray) -> pa.Array:
        encoded = texts.combine_chunks().dictionary_encode()  # Millions of steps have only a few names.
        answers = [rule(text) or "" for text in encoded.dictionary.to_pylist()]
        return pa.array(answers, pa.string()).take(encoded.indices)

    connection.create_function(rule.__name__, apply, ["VARCHAR"], "VARCHAR", type=PythonUDFType.ARROW)
