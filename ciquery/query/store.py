"""Keeps the facts between processes: one DuckDB file for each state of the cache, the config and the code.

A file is written aside and renamed, and never changes after that, so processes share it without a lock. DuckDB checks
each block's checksum as it reads. Whatever goes wrong here, the caller works the facts out again.
"""

import gzip
import hashlib
import json
import os
import re
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import platformdirs

from ciquery.cache.snapshot import Snapshot
from ciquery.core.config import Config
from ciquery.model.ledger import ledgers
from ciquery.query.connection import Connection
from ciquery.query.views import literal

MAX_FILES = 8
"""The store keeps the facts of this many states: those that were used last."""
ROWS_PER_GROUP = 16_384
"""DuckDB skips whole groups of rows by their dates, and gives each thread a group at a time."""
_BACKUP_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n# ciquery makes these files again when it needs them.\n"
"""By the Cache Directory Tagging Specification, backup programs pass over a folder that holds this."""


def _code_fingerprint() -> str:
    package = Path(__file__).parents[1]
    fingerprint = hashlib.sha256(duckdb.__version__.encode())
    for path in sorted(path for path in package.rglob("*") if path.suffix in (".py", ".sql", ".toml")):
        fingerprint.update(path.read_bytes())
    return fingerprint.hexdigest()


# It is taken on import, because a notebook goes on running the old code after an upgrade has replaced the files.
_CODE = _code_fingerprint()


def folder() -> Path:
    chosen = os.environ.get("CIQUERY_FACTS")
    base = Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path()
    return base / "ciquery-facts"


def file_for(snapshot: Snapshot, config: Config) -> Path:
    """The store's file for these facts. Its name is a hash of all that they rest on.

    So a commit that changes none of that, such as that of an idle sync, leaves the file valid.
    """
    sources = {
        key: (ledger.project, ledger.identities, ledger.default_branch)
        for key, ledger in ledgers(snapshot.meta("sync")).items()
    }
    # Sync reads the list of pipelines again and again, and the facts do not rest on when it did.
    pipelines = {key: entry | {"seen_at": None} for key, entry in snapshot.meta("pipelines").items()}
    notes = [pipelines, snapshot.meta("workflows"), snapshot.meta("pull_requests")]
    state = hashlib.sha256(repr((snapshot.rows_state, sources, notes, config, _CODE)).encode())
    return folder() / f"{state.hexdigest()[:32]}.duckdb"


def attach(connection: Connection, path: Path) -> str | None:
    """Attaches the file as the database `kept`, and returns the note that `write` stored in it.

    Returns None if the file is missing, or was written under another name.
    """
    try:
        connection.execute(f"ATTACH {_quoted(path)} AS kept (TYPE duckdb, READ_ONLY)")
        notes = connection.execute(f"SELECT note FROM kept.label WHERE file_name = {literal(path.name)}").fetchall()
    except duckdb.Error:
        notes = []
    if not notes:
        connection.execute("DETACH DATABASE IF EXISTS kept")
        return None
    with suppress(OSError):
        os.utime(path)  # The files that were used last are the ones to keep.
    return notes[0][0]


def write(connection: Connection, path: Path, fill: Callable[[], None], note: str) -> bool:
    """Writes the file, whose tables `fill` creates in the database `kept`. Returns whether that succeeded."""
    draft = path.with_name(f"{uuid.uuid4().hex}.duckdb")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path.parent / "CACHEDIR.TAG").write_text(_BACKUP_TAG, encoding="utf-8")
        connection.execute(f"ATTACH {_quoted(draft)} AS kept (ROW_GROUP_SIZE {ROWS_PER_GROUP})")
        connection.execute("SET write_buffer_row_group_count = 1")  # Else it holds five groups before it writes any.
        fill()
        connection.execute("CREATE TABLE kept.label AS SELECT ? AS file_name, ? AS note", [path.name, note])
        connection.execute("CHECKPOINT kept; DETACH kept")
        draft.replace(path)
    except (OSError, duckdb.Error):
        return False
    finally:
        for leftover in (draft, draft.with_suffix(".duckdb.wal")):
            with suppress(OSError):
                leftover.unlink()
    with suppress(OSError):
        _remove_old_files(path.parent)
    return True


def _result_file(path: Path, name: str) -> Path:
    return path.with_suffix(f".{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:16]}.json.gz")


def kept_result(path: Path, name: str, compute: Callable[[], Any]) -> Any:
    """A small result that rests on the facts at `path`, kept beside them as JSON. gzip's checksum shows any damage."""
    file = _result_file(path, name)
    with suppress(OSError, EOFError, zlib.error, ValueError, LookupError, TypeError):
        return json.loads(gzip.decompress(file.read_bytes()))[file.name]
    result = compute()
    with suppress(OSError):
        file.write_bytes(gzip.compress(json.dumps({file.name: result}).encode()))
    return result


def _quoted(path: Path) -> str:
    """The path as an SQL string without the brackets of `literal`, which ATTACH does not accept."""
    return literal(path)[1:-1]


def _remove_old_files(place: Path) -> None:
    """Removes all but the newest files, and the results beside them. Drafts of killed processes count as files."""
    newest = sorted(place.glob("*.duckdb"), key=lambda path: path.stat().st_mtime, reverse=True)[:MAX_FILES]
    for path in place.glob("*.*"):
        state = path.name.partition(".")[0]
        if re.fullmatch(r"[\da-f]{32}", state) and place / f"{state}.duckdb" not in newest:
            path.unlink(missing_ok=True)
