"""Where the cache keeps what, which files it should have, and how to read it while a writer is at work."""

import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from ciquery.cache import parquet
from ciquery.core.errors import CiqueryError
from ciquery.model.rows import Json
from ciquery.model.schema import TABLES

FORMAT = 4
HEADER = Path("format.json")
FIRST_TABLES = ("runs", "jobs", "steps")
"""The tables of a cache whose header names none."""
REPAIR_HINT = "Restore it, or run `ciquery repair` to set it aside and keep the rest."


def table_file(table: str, week: str) -> Path:
    return Path(table, f"week={week}", "part.parquet")


def week_of(path: Path) -> str:
    return path.parent.name.removeprefix("week=")


def meta_file(name: str) -> Path:
    return Path("meta", f"{name}.json")


def parse_entries(path: Path, content: bytes, advice: str) -> Json:
    """The content of one of the cache's JSON files. `advice` says what to do if it is damaged."""
    try:
        entries = json.loads(content)
    except ValueError:
        entries = None
    if not isinstance(entries, dict):
        raise CiqueryError(f"{path} is damaged. {advice}")
    return entries


@dataclass(frozen=True)
class Cache:
    """One file per table and week, a few JSON files under meta/, and a header that lists them all.

    A writer prepares files under .staging/, then creates .staging/COMMIT, then moves them into place.
    From that moment the staged files are the truth, so a crash halfway through the moves tears nothing.
    """

    root: Path

    @property
    def staging(self) -> Path:
        return self.root / ".staging"

    @property
    def commit_mark(self) -> Path:
        """The file whose presence says that the staged files are complete, and count."""
        return self.staging / "COMMIT"

    @property
    def exists(self) -> bool:
        return bool(self.header())

    @property
    def simulated_until(self) -> int | None:
        """The end of the sample history; None for real data."""
        return self.header().get("simulated_until")

    def header(self) -> Json:
        """The content of format.json, or an empty dict if there is no cache. A damaged or newer one raises."""
        if self.root.exists() and not self.root.is_dir():
            raise CiqueryError(f"{self.root} is a file, not a cache folder.")
        advice = "If this version of ciquery wrote the cache, delete that file; the runs are safe."
        header = self._read_json(HEADER, advice)
        if header is None:
            return {"format": 1} if self.files("runs") else {}
        lists = (header.get(key, []) for key in ("tables", "weeks", "meta"))
        if type(header.get("format")) is not int or not all(isinstance(names, list) for names in lists):
            raise CiqueryError(f"{self.root / HEADER} is damaged. {advice}")
        if header["format"] > FORMAT:
            raise self.too_new(f"has cache format {header['format']}, and this ciquery reads up to {FORMAT}")
        return header

    def too_new(self, sign: str) -> CiqueryError:
        """The error for a cache that a later release wrote. `sign` says how that shows."""
        return CiqueryError(f"{self.root} {sign}. It was left untouched; upgrade ciquery.")

    def _roots(self) -> list[Path]:
        """The folders that hold current files. A file in the later one replaces that in the earlier."""
        return [self.root, self.staging] if self.commit_mark.exists() else [self.root]

    def files(self, table: str) -> dict[str, Path]:
        """The table's current file for each week, oldest first."""
        paths = {week_of(path): path for root in self._roots() for path in root.glob(str(table_file(table, "*")))}
        return dict(sorted(paths.items()))

    def intact_files(self, week: str, broken: Collection[Path]) -> dict[str, Path]:
        """The path of each table's file for a week, leaving out the broken ones."""
        paths = {table: self.root / table_file(table, week) for table in TABLES}
        return {table: path for table, path in paths.items() if path not in broken}

    def meta_files(self) -> dict[str, Path]:
        """Each JSON file's current path, by its name."""
        paths = {path.stem: path for root in self._roots() for path in root.glob(str(meta_file("*")))}
        return dict(sorted(paths.items()))

    def meta(self, name: str) -> Json:
        """The entries of the JSON file of this name under meta/, or none if it does not exist."""
        return self._read_json(meta_file(name), REPAIR_HINT) or {}

    def _read_json(self, relative: Path, advice: str) -> Json | None:
        for root in reversed(self._roots()):
            try:
                return parse_entries(root / relative, (root / relative).read_bytes(), advice)
            except FileNotFoundError:
                continue
        return None

    def version(self) -> tuple[Any, ...]:
        """A value that changes with every commit, and with every file that a commit moves."""
        try:
            stamp = (self.root / "meta" / "commit").read_bytes()
        except OSError:
            stamp = None
        moving = [name for _, _, names in os.walk(self.staging) for name in names] if self.commit_mark.exists() else []
        return stamp, len(moving)

    def lost_weeks(self) -> list[str]:
        """The weeks that the header lists, but of which no file is left."""
        return sorted({*self.header().get("weeks", ())}.difference(*map(self.files, TABLES)))

    def missing(self) -> list[Path]:
        """The files that should exist and do not. A table that is newer than the cache is not missed."""
        header = self.header()
        files = {table: self.files(table) for table in TABLES}
        weeks = sorted({*header.get("weeks", ())}.union(*files.values()))
        tables = [table for table in TABLES if table in header.get("tables", FIRST_TABLES)]
        lacking = [table_file(table, week) for week in weeks for table in tables if week not in files[table]]
        meta = map(meta_file, header.get("meta", ()))
        lacking += [path for path in meta if not any((root / path).exists() for root in self._roots())]
        return [self.root / path for path in lacking]

    def damaged(self, thorough: bool = False) -> list[Path]:
        """Files that are missing or cannot be read. Only a thorough check reads past the footers."""
        broken = self.missing()
        broken += [
            path for table in TABLES for path in self.files(table).values() if not _is_readable(path, table, thorough)
        ]
        for path in self.root.glob(str(meta_file("*"))):
            try:
                self.meta(path.stem)
            except CiqueryError:
                broken.append(path)
        return broken


def raise_if_any(broken: list[Path]) -> None:
    """Raises an error that names the first of these damaged files, if there is one."""
    if broken:
        more = f" (and {len(broken) - 1} more)" if len(broken) > 1 else ""
        raise CiqueryError(f"{broken[0]} is damaged or missing{more}. {REPAIR_HINT}")


def _is_readable(path: Path, table: str, thorough: bool) -> bool:
    """Whether the file can be read, and holds this table.

    Columns are only ever added, so an older file has some of today's columns and a newer one has all of them.
    """
    try:
        with parquet.open_file(path) as file:
            stored, known = set(file.schema_arrow.names), set(TABLES[table].schema.names)
            if thorough:
                for _ in file.iter_batches():
                    pass  # Reading a page verifies its checksum.
        return stored >= set(TABLES[table].key) and (stored <= known or stored >= known)
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, ValueError):
        return False
