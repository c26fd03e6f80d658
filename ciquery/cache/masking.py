"""The one place where text from CI loses its secrets: on its way into the cache, and out of an older one."""

import functools
from typing import Any

import pyarrow as pa

from ciquery.core.secrets import without_secrets
from ciquery.model.schema import TABLES

MASKED_SINCE_FORMAT = 4
OWN_STATE = "sync"
"""The one JSON file that ciquery words itself. Masking could spoil the addresses in it."""
_LONGEST_NAME = 300
_name_without_secrets = functools.lru_cache(20_000)(without_secrets)


def masked(value: Any) -> Any:
    """A text, or all the texts in JSON. Names recur in every run, so their results are remembered."""
    if isinstance(value, str):
        return _name_without_secrets(value) if len(value) <= _LONGEST_NAME else without_secrets(value)
    if isinstance(value, list | tuple):
        return [masked(item) for item in value]
    if isinstance(value, dict):
        return {key: masked(item) for key, item in value.items()}
    return value


def mask_row(row: Any, table: str = "runs") -> None:
    """Changes it in place, with the rows that are nested in it."""
    for column in TABLES[table].free_text:
        if value := getattr(row, column):
            setattr(row, column, masked(value))
    for child in TABLES[table].children:
        for nested in getattr(row, child):
            mask_row(nested, child)


def masked_entries(name: str, entries: Any, stored_format: int) -> Any:
    """The content of the JSON file of this name, as today's format would hold it."""
    return entries if stored_format >= MASKED_SINCE_FORMAT or name == OWN_STATE else masked(entries)


def masking_select(table: str) -> str:
    """The migration of one table. Its connection needs `masked` as an SQL function."""
    own = TABLES[table]
    repeated = [name for name in own.inherited if own.parent and name in TABLES[own.parent].free_text]
    changes = [
        f"[masked(item) FOR item IN {name}] AS {name}"
        if pa.types.is_list(own.schema.field(name).type)
        else f"masked({name}) AS {name}"
        for name in (*own.free_text, *repeated)
    ]
    return f"SELECT * REPLACE ({', '.join(changes)}) FROM {{{table}}}"
