"""Replaces several files at once, under the cache's one lock."""

import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import pyarrow as pa

from ciquery.cache.layout import FORMAT, HEADER, Cache, raise_if_any, week_of
from ciquery.core.errors import CiqueryError
from ciquery.model.rows import Json
from ciquery.model.schema import TABLES

WINDOWS_REPLACE_TRIES = 300


@contextmanager
def locked(cache: Cache) -> Iterator[None]:
    """Holds the cache's lock, and first finishes or drops a commit that was interrupted."""
    cache.header()  # A newer format is refused before anything is touched.
    cache.root.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(cache.root / ".lock", timeout=0).acquire()
    except filelock.Timeout:
        raise CiqueryError(f"Another ciquery is writing to {cache.root}. Try again when it has finished.") from None
    with lock:
        _recover(cache)
        yield


def staged(cache: Cache, relative: Path) -> Path:
    """Returns the path at which to write a file's new content. Call it inside a `commit` block."""
    (cache.staging / relative).parent.mkdir(parents=True, exist_ok=True)
    return cache.staging / relative


@contextmanager
def commit(cache: Cache, upgrades: bool = False) -> Iterator[None]:
    """Makes all the files that are staged in the block take effect, or none of them.

    With `upgrades`, the header gets today's format and tables, even if nothing is staged.
    """
    try:
        _recover(cache)
        yield
        if upgrades or _staged_files(cache):
            staged(cache, HEADER).write_text(json.dumps(_next_header(cache, upgrades)), encoding="utf-8")
            staged(cache, Path("meta", "commit")).write_text(uuid.uuid4().hex, encoding="utf-8")
            for path in _staged_files(cache):
                _flush(path)
            cache.commit_mark.touch()
        _recover(cache)
    except (OSError, pa.ArrowException) as error:
        if not cache.commit_mark.exists():
            shutil.rmtree(cache.staging, ignore_errors=True)
        raise_if_any(cache.damaged(thorough=True))
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise CiqueryError(f"Cannot write to {cache.root}: {reason}. What was saved before is safe.") from None


def _next_header(cache: Cache, upgrades: bool) -> Json:
    """The header as it must be once the staged files are in place. It never forgets a week or a JSON file."""
    header = cache.header()
    if upgrades or not header:
        header |= {"format": FORMAT, "tables": list(TABLES)}
    roots = (cache.root, cache.staging)
    weeks = {week_of(path) for root in roots for path in root.glob("*/*/part.parquet")}
    header["weeks"] = sorted({*header.get("weeks", ()), *weeks})
    meta_names = {path.stem for root in roots for path in root.glob("meta/*.json")}
    header["meta"] = sorted({*header.get("meta", ()), *meta_names})
    return header


def _staged_files(cache: Cache) -> list[Path]:
    """The staged files, in the order in which they must be moved into place."""
    # The header moves first, to stop older releases. Runs follow their details, so that even a plain parquet
    # reader never sees details claimed before they exist.
    paths = [path for path in cache.staging.rglob("*") if path.is_file() and path != cache.commit_mark]
    order = {HEADER.name: -1, "runs": 1, "meta": 2}
    return sorted(paths, key=lambda path: order.get(path.relative_to(cache.staging).parts[0], 0))


def _recover(cache: Cache) -> None:
    """Finish a commit that was marked, and drop one that was not."""
    if cache.commit_mark.exists():
        for path in _staged_files(cache):
            _replace(path, cache.root / path.relative_to(cache.staging))
        cache.commit_mark.unlink()
    if cache.staging.exists():
        shutil.rmtree(cache.staging)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _replace(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    for _ in range(WINDOWS_REPLACE_TRIES if os.name == "nt" else 0):
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(0.1)  # Windows cannot replace a file while a query has it open.
    source.replace(target)
