"""Where the cache keeps what, and how to read it while a writer is at work."""

import json
import os
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ciquery.errors import CiqueryError
from ciquery.schema import TABLES

FORMAT = 1
META_FILES = ("sync", "pipelines", "workflows", "requests")
REPAIR_HINT = "Run `ciquery repair` to set it aside and keep the rest."


class Cache:
    """One file per table and week, and a few JSON files under meta/.

    A writer prepares files under .staging/, then creates .staging/COMMIT, then moves them into place.
    From that moment the staged files are the truth, so a crash halfway through the moves tears nothing.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.staging = root / ".staging"
        self.commit_mark = self.staging / "COMMIT"
        if root.exists() and not root.is_dir():
            raise CiqueryError(f"{root} is a file, not a cache folder.")
        self.header = self._read_header()

    @property
    def exists(self) -> bool:
        return bool(self.header)

    @property
    def simulated_until(self) -> int | None:
        """The end of the sample history; None for real data."""
        return self.header.get("simulated_until")

    def _read_header(self) -> dict[str, Any]:
        path = self.root / "format.json"
        if not path.exists():
            return {"format": FORMAT} if self.files("runs") else {}
        try:
            header = json.loads(path.read_bytes())
            newer = header["format"] > FORMAT
        except (ValueError, KeyError, TypeError):
            raise CiqueryError(
                f"{path} is damaged. If this version of ciquery wrote the cache, delete that file; the runs are safe."
            ) from None
        if newer:
            raise CiqueryError(
                f"{self.root} has cache format {header['format']}, and this ciquery reads up to {FORMAT}. "
                "It was left untouched; upgrade ciquery."
            )
        return header

    @staticmethod
    def table_file(table: str, week: str) -> Path:
        return Path(table, f"week={week}", "part.parquet")

    @staticmethod
    def meta_file(name: str) -> Path:
        return Path("meta", f"{name}.json")

    def _roots(self) -> list[Path]:
        return [self.root, self.staging] if self.commit_mark.exists() else [self.root]

    def files(self, table: str) -> dict[str, Path]:
        """Each week's current file."""
        found = {}
        for root in self._roots():
            for path in root.glob(f"{table}/week=*/part.parquet"):
                found[path.parent.name.removeprefix("week=")] = path
        return dict(sorted(found.items()))

    def meta(self, name: str) -> dict[str, Any]:
        for root in reversed(self._roots()):
            path = root / self.meta_file(name)
            try:
                entries = json.loads(path.read_bytes())
            except FileNotFoundError:
                continue
            except ValueError:
                entries = None
            if not isinstance(entries, dict):
                raise CiqueryError(f"{path} is damaged. {REPAIR_HINT}")
            return entries
        return {}

    def version(self) -> tuple[Any, ...]:
        """Changes with every commit, and with every file that a commit moves."""
        try:
            stamp = (self.root / "meta" / "commit").read_bytes()
        except OSError:
            stamp = None
        moving = [name for _, _, names in os.walk(self.staging) for name in names] if self.commit_mark.exists() else []
        return stamp, len(moving)

    def damaged(self, thorough: bool = False) -> list[Path]:
        """Files that are missing or cannot be read. Only a thorough check reads past the footers."""
        files = {table: self.files(table) for table in TABLES}
        weeks = sorted(set().union(*files.values()))
        paths = {
            files[table].get(week, self.root / self.table_file(table, week)): table
            for week in weeks
            for table in TABLES
        }
        broken = [path for path, table in paths.items() if not _readable(path, TABLES[table], thorough)]
        for name in META_FILES:
            try:
                self.meta(name)
            except CiqueryError:
                broken.append(self.root / self.meta_file(name))
        return broken

    def raise_if_damaged(self, thorough: bool = False) -> None:
        if broken := self.damaged(thorough):
            more = f" (and {len(broken) - 1} more)" if len(broken) > 1 else ""
            raise CiqueryError(f"{broken[0]} is damaged or missing{more}. {REPAIR_HINT}")


def open_parquet(path: Path) -> pq.ParquetFile:
    return pq.ParquetFile(path, page_checksum_verification=True)


def _readable(path: Path, schema: pa.Schema, thorough: bool) -> bool:
    try:
        with open_parquet(path) as file:
            if thorough:
                for _ in file.iter_batches():
                    pass
            return file.schema_arrow.names == schema.names
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, ValueError):
        return False
