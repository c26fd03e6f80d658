"""The cache as it stood at one commit. Readers take no lock, so a writer may replace its files at any time."""

import hashlib
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from ciquery.cache.layout import FORMAT, REPAIR_HINT, Cache, parse_entries, raise_if_any
from ciquery.cache.masking import masked_entries
from ciquery.core.times import UNDATED, partition_of, to_ms
from ciquery.model.rows import Json
from ciquery.model.schema import TABLES

Stamp = tuple[int, int, int, int]
"""A file's inode, its size and its two times of change. A restore can set the first time back, but not the second."""


class Overtaken(Exception):
    """A commit has replaced a file of the snapshot, so what was read may mix old rows and new ones."""


def _stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The files of one commit.

    It holds the content of the small JSON files, and only the paths of the parquet files.
    """

    cache: Cache
    version: object
    header: Json
    files: dict[str, dict[str, Path]]
    """The parquet files, by table and week."""
    fingerprint: str
    """A hash that is the same in every process, for as long as no file changes."""
    _stamps: dict[Path, Stamp | None]
    _original_stamps: dict[Path, Stamp | None]
    _meta_files: dict[str, tuple[Path, bytes]]
    is_private: bool = False
    """Its parquet files are copies, which no commit can replace."""
    _parsed: dict[str, Json] = field(default_factory=dict)

    @property
    def format(self) -> int:
        return self.header.get("format", FORMAT)

    @property
    def rows_state(self) -> object:
        """A value that changes only when a parquet file does. Copies have the value of their originals."""
        return self.format, self._original_stamps

    def meta(self, name: str) -> Json:
        """The entries of one JSON file. Do not change them."""
        if name not in self._parsed:
            entries = {}
            if name in self._meta_files:
                path, content = self._meta_files[name]
                entries = masked_entries(name, parse_entries(path, content, REPAIR_HINT), self.format)
            self._parsed[name] = entries
        return self._parsed[name]

    def paths(self, table: str, since: datetime | None = None, until: datetime | None = None) -> list[Path]:
        """A table's files, newest first, and without the weeks that lie outside the period."""
        first = partition_of(max(to_ms(since), 0)) if since else ""
        if until:
            last = partition_of(max(to_ms(until) - 1, 0))
        elif since:
            last = "9999"  # It sorts after every week, but before the runs without a date.
        else:
            last = UNDATED
        return [path for week, path in reversed(self.files[table].items()) if first <= week <= last]

    def is_current(self) -> bool:
        """Whether the cache is still as it was. Files also change without a commit, as when someone deletes them."""
        return self.fingerprint == take_snapshot(self.cache).fingerprint

    def raise_if_overtaken(self, paths: Iterable[Path] | None = None) -> None:
        """Raises if one of these files, by default any, has been replaced. Call it after reading them."""
        if any(_stamp(path) != self._stamps[path] for path in (self._stamps if paths is None else paths)):
            raise Overtaken


def take_snapshot(cache: Cache) -> Snapshot:
    """Lists the cache's files until no commit falls in between. That takes milliseconds, so it soon succeeds."""
    while True:
        version = cache.version()
        header, missing = cache.header(), cache.missing()
        files = {table: cache.files(table) for table in TABLES}
        stamps = {path: _stamp(path) for weeks in files.values() for path in weeks.values()}
        meta_files = {}
        for name, path in cache.meta_files().items():
            with suppress(FileNotFoundError):  # A commit has moved it, which the version will show.
                meta_files[name] = (path, path.read_bytes())
        if cache.version() == version:
            if missing:
                raise_if_any(cache.damaged())
            fingerprint = hashlib.sha256(repr((version, header, stamps)).encode())
            for _, content in meta_files.values():
                fingerprint.update(content)
            return Snapshot(
                cache=cache,
                version=version,
                header=header,
                files=files,
                fingerprint=fingerprint.hexdigest(),
                _stamps=stamps,
                _original_stamps=stamps,
                _meta_files=meta_files,
            )


def take_private_snapshot(cache: Cache) -> Snapshot:
    """Copies the parquet files to a temporary folder, for a query that takes longer than the gap between commits."""
    folder = Path(tempfile.mkdtemp(prefix="ciquery-"))
    copied: dict[Path, Stamp | None] = {}
    try:
        while not (snapshot := _copy_changed_files(take_snapshot(cache), folder, copied)):
            pass  # The next round copies only what the commit in between has changed.
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(snapshot, shutil.rmtree, folder, ignore_errors=True)
    return snapshot


def _copy_changed_files(snapshot: Snapshot, folder: Path, copied: dict[Path, Stamp | None]) -> Snapshot | None:
    """Returns the snapshot on its copies, or None if a file was replaced before it had been copied."""
    files = {table: {week: folder / f"{table}-{week}" for week in weeks} for table, weeks in snapshot.files.items()}
    has_every_copy = True
    for table, weeks in snapshot.files.items():
        for week, original in weeks.items():
            copy = files[table][week]
            expected_stamp = snapshot._stamps[original]
            if copy not in copied or copied[copy] != expected_stamp:
                with suppress(FileNotFoundError):
                    shutil.copyfile(original, copy)
                copied[copy] = expected_stamp if _stamp(original) == expected_stamp else None
            has_every_copy &= copied[copy] is not None
    stamps = {copy: _stamp(copy) for weeks in files.values() for copy in weeks.values()}
    return replace(snapshot, files=files, _stamps=stamps, is_private=True) if has_every_copy else None
