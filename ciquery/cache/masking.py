"""The one place where text from CI loses its secrets: on its way into the cache, and out of an older one."""

import functools
from typing import Any

import pyarrow as pa

from ciquery.core.secrets import without_secrets
from ciquery.model.schema import TABLES

MASKED_SINCE_FORMAT = 4
LEDGER_FILE = "sync"
"""The one JSON file whose text is ciquery's own. It is not masked, which could spoil the addresses in it."""
_LONGEST_NAME = 300
_name_without_secrets = functools.lru_cache(20_000)(without_secrets)


def masked(value: Any) -> Any:
    """Returns a text, or all the texts in JSON, without secrets. Names recur, so short texts are remembered."""
    if isinstance(value, str):
        return _name_without_secrets(value) if len(value) <= _LONGEST_NAME else without_secrets(value)
    if isinstance(value, list | tuple):
        return [masked(item) for item in value]
    if isinstance(value, dict):
        return {key: masked(item) for key, item in value.items()}
    return value


def mask_row(row: Any, table: str = "runs") -> None:
    """Masks the free text of a row in place, and that of the rows which are nested in it."""
    for column in TABLES[table].free_text:
        if value := getattr(row, column):
            setattr(row, column, masked(value))
    for child in TABLES[table].children:
        for nested in getattr(row, child):
            mask_row(nested, child)


def masked_entries(name: str, entries: Any, stored_format: int) -> Any:
    """The content of the JSON file of this name, as today's format would hold it."""
    return entries if stored_format >= MASKED_SINCE_FORMAT or name == LEDGER_FILE else masked(entries)


def masking_select(table: str) -> str:
    """The SELECT that masks one table of an older cache. Its connection needs `masked` as an SQL function."""
    definition = TABLES[table]
    repeated = [
        name for name in definition.inherited if definition.parent and name in TABLES[definition.parent].free_text
    ]
    changes = [
        f"[masked(item) FOR item IN {name}] AS {name}"
        if pa.types.is_list(definition.schema.field(name).type)
        else f"masked({name}) AS {name}"
        for name in (*definition.free_text, *repeated)
    ]
    return f"SELECT * REPLACE ({', '.join(changes)}) FROM {{{table}}}"
