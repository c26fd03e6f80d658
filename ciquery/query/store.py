"""Keeps the facts between processes: one DuckDB file for each state of the cache, the config and the code.

A file is written aside and renamed, and never changes after that, so processes share it without a lock. DuckDB checks
each block's checksum as it reads. Whatever goes wrong here, the caller works the facts out again.
"""

import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import duckdb
import platformdirs

from ciquery.cache.snapshot import Snapshot
from ciquery.core.config import Config
from ciquery.query.connection import Connection
from ciquery.query.views import literal

MAX_FILES = 8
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
    state = hashlib.sha256(repr((snapshot.fingerprint, config, _CODE)).encode())
    return folder() / f"{state.hexdigest()[:32]}.duckdb"


def attach(connection: Connection, path: Path) -> bool:
    """Makes the file the database `kept`. Returns False if it is missing, or is not what its name says."""
    try:
        connection.execute(f"ATTACH {_quoted(path)} AS kept (TYPE duckdb, READ_ONLY)")
        if connection.execute("FROM kept.file_name").fetchall() != [(path.name,)]:
            return False
    except duckdb.Error:
        return False
    with suppress(OSError):
        os.utime(path)  # The files that were used last are the ones to keep.
    return True


def write(connection: Connection, path: Path, fill: Callable[[], None]) -> bool:
    """`fill` creates the tables in the database `kept`. Returns False if that or the writing failed."""
    draft = path.with_name(f"{uuid.uuid4().hex}.duckdb")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path.parent / "CACHEDIR.TAG").write_text(_BACKUP_TAG, encoding="utf-8")
        connection.execute(f"ATTACH {_quoted(draft)} AS kept")
        fill()
        connection.execute(f"CREATE TABLE kept.file_name AS SELECT {literal(path.name)}")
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


def _quoted(path: Path) -> str:
    """ATTACH takes only a plain string."""
    return literal(path)[1:-1]


def _remove_old_files(place: Path) -> None:
    """The drafts of killed processes go the same way."""
    for path in sorted(place.glob("*.duckdb*"), key=lambda path: path.stat().st_mtime, reverse=True)[MAX_FILES:]:
        path.unlink()
