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
from ciquery.model.schema import TABLES


@contextmanager
def locked(cache: Cache) -> Iterator[None]:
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
    """Where to write a file, within `commit`."""
    (cache.staging / relative).parent.mkdir(parents=True, exist_ok=True)
    return cache.staging / relative


@contextmanager
def commit(cache: Cache, upgrades: bool = False) -> Iterator[None]:
    """The files staged in the block all take effect, or none does."""
    try:
        _recover(cache)
        yield
        if upgrades or _staged_files(cache):
            header = cache.header()
            if upgrades or not header:
                header |= {"format": FORMAT, "tables": list(TABLES)}
            paths = [path for root in (cache.root, cache.staging) for path in root.glob("*/*/part.parquet")]
            header["weeks"] = sorted({*header.get("weeks", ()), *map(week_of, paths)})
            paths = [path for root in (cache.root, cache.staging) for path in root.glob("meta/*.json")]
            header["meta"] = sorted({*header.get("meta", ()), *(path.stem for path in paths)})
            staged(cache, HEADER).write_text(json.dumps(header), encoding="utf-8")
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


def _staged_files(cache: Cache) -> list[Path]:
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
    for _ in range(300 if os.name == "nt" else 0):
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(0.1)  # Windows cannot replace a file while a query has it open.
    source.replace(target)
