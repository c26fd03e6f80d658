"""The one writer: merges sightings into the stored runs and commits all the files that change at once."""

import json
import os
import shutil
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import filelock
import pyarrow as pa
import pyarrow.compute as pc

from ciquery.cache import parquet
from ciquery.cache.layout import FORMAT, Cache
from ciquery.cache.merge import merge, settle
from ciquery.errors import CiqueryError
from ciquery.schema import TABLES, Row
from ciquery.times import partition_of

MAX_BUFFERED_ROWS = 60_000
MAX_LOADED_JOBS = 1_000
ROWS_PER_RUN = 20
"""A run's own row takes about as much memory as this many steps."""


class Writer:
    """Use it in a `with` block. Nothing is saved but by `commit`."""

    def __init__(self, root: Path, simulated_until: int | None = None) -> None:
        self.cache = Cache(root)
        self._simulated_until = simulated_until
        self._lock = filelock.FileLock(root / ".lock", timeout=0)
        self._pending: dict[int, Row] = {}
        self._pending_rows = 0
        self._meta: dict[str, dict[str, Any]] = {}
        self._keys: dict[str, pa.ChunkedArray] | None = None
        self._next_commit_at = time.monotonic() + 2

    def __enter__(self) -> Self:
        root = self.cache.root
        if self.cache.exists and (self.cache.simulated_until is None) != (self._simulated_until is None):
            held = "real runs" if self.cache.simulated_until is None else "the simulated sample"
            raise CiqueryError(f"{root} holds {held}, and real and simulated data never mix. Choose another --data.")
        root.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise CiqueryError(f"Another ciquery is writing to {root}. Try again when it has finished.") from None
        self._recover()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._lock.release()

    def add(self, runs: Iterable[Row]) -> None:
        for run in runs:
            key = run["run_key"]
            self._pending[key] = merge(self._pending[key], run) if key in self._pending else run
            self._pending_rows += ROWS_PER_RUN + sum(1 + len(job["steps"]) for job in run["jobs"])

    def meta(self, name: str) -> dict[str, Any]:
        """A JSON file's entries, to change in place; they are saved after the rows added so far."""
        if name not in self._meta:
            self._meta[name] = self.cache.meta(name)
        return self._meta[name]

    def note(self, entries_by_file: dict[str, dict[str, Row]]) -> None:
        """Of two entries with one key the later seen wins, and a known project is kept."""
        for name, entries in entries_by_file.items():
            known = self.meta(name)
            for key, entry in entries.items():
                both = sorted(
                    (known.get(key, entry), entry),
                    key=lambda item: (item.get("seen_at") or 0, json.dumps(item, sort_keys=True)),
                )
                known[key] = both[1] | {"project": both[1].get("project") or both[0].get("project")}

    @property
    def has_rows(self) -> bool:
        return bool(self._pending)

    @property
    def is_full(self) -> bool:
        return self._pending_rows >= MAX_BUFFERED_ROWS

    @property
    def is_due(self) -> bool:
        return self.is_full or time.monotonic() >= self._next_commit_at

    def commit(self) -> None:
        started_at = time.monotonic()
        try:
            self._recover()
            self._write_header()
            for changes in self._changes():
                self._stage_runs(changes)
                self.publish()
            for name, entries in self._meta.items():
                if json.loads(text := json.dumps(entries, sort_keys=True)) != self.cache.meta(name):
                    self.staged(self.cache.meta_file(name)).write_text(text, encoding="utf-8")
            self.publish()
        except (OSError, pa.ArrowException) as error:
            self._keys = None
            if not self.cache.commit_mark.exists():
                shutil.rmtree(self.cache.staging, ignore_errors=True)
            self.cache.raise_if_damaged(thorough=True)
            reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
            raise CiqueryError(f"Cannot write to {self.cache.root}: {reason}. What was saved before is safe.") from None
        except KeyboardInterrupt:
            self._keys = None
            raise
        self._pending, self._pending_rows = {}, 0
        # A commit rewrites whole weeks, so large ones are spaced out.
        self._next_commit_at = time.monotonic() + max(2, 8 * (time.monotonic() - started_at))

    def _write_header(self) -> None:
        path = self.cache.root / "format.json"
        if not path.exists():
            simulated = {} if self._simulated_until is None else {"simulated_until": self._simulated_until}
            self.staged(Path(path.name)).write_text(json.dumps({"format": FORMAT, **simulated}), encoding="utf-8")
            _flush(self.cache.staging / path.name)
            _replace(self.cache.staging / path.name, path)

    def _stored_runs(self) -> dict[int, Row]:
        files = self.cache.files("runs")
        if self._keys is None:
            self._keys = {week: parquet.read_keys(path) for week, path in files.items()}
        wanted = pa.array(self._pending, pa.int64())
        weeks = [week for week, keys in self._keys.items() if pc.any(pc.is_in(keys, wanted)).as_py()]
        return {
            run["run_key"]: run | {"jobs": [], "week": week}
            for week in weeks
            for run in parquet.read_rows(files[week], self._pending)
        }

    def _changes(self) -> Iterator[list[tuple[Row | None, Row]]]:
        """Pairs of a stored run and its new sighting, in batches whose stored jobs fit in memory."""
        stored = self._stored_runs() if self._pending else {}
        batch: list[tuple[Row | None, Row]] = []
        jobs_to_load = 0
        for key, sighting in self._pending.items():
            old = stored.get(key)
            if old and not sighting["jobs"] and merge(old, sighting) == merge(old, old):
                continue
            batch.append((old, sighting))
            jobs_to_load += old["job_count"] if old else 0
            if jobs_to_load >= MAX_LOADED_JOBS:
                yield batch
                batch, jobs_to_load = [], 0
        if batch:
            yield batch

    def _stage_runs(self, changes: list[tuple[Row | None, Row]]) -> None:
        files = {table: self.cache.files(table) for table in TABLES}
        leaving: dict[str, dict[int, Row]] = defaultdict(dict)
        for old, _ in changes:
            if old:
                leaving[old["week"]][old["run_key"]] = old
        had_jobs = {week for week, runs in leaving.items() if any(run["job_count"] for run in runs.values())}
        for week in had_jobs:
            paths = (self.cache.root / self.cache.table_file(table, week) for table in ("jobs", "steps"))
            parquet.attach(leaving[week], *(parquet.read_rows(path, leaving[week]) for path in paths))

        before = {week: _as_tables(runs.values()) for week, runs in leaving.items()}
        arriving: dict[str, list[Row]] = defaultdict(list)
        for old, sighting in changes:
            run = settle(merge(old, sighting) if old else sighting)
            arriving[partition_of(run["created_at"])].append(run)
        for week in {*leaving, *arriving}:
            is_new_week = not any(week in weeks for weeks in files.values())
            for table, rows in _as_tables(arriving[week]).items():
                relative = self.cache.table_file(table, week)
                is_same = rows.equals(before[week][table]) if week in before else not len(rows)
                if is_new_week or not is_same:
                    old_file = None if is_new_week else self.cache.root / relative
                    parquet.rewrite(old_file, self.staged(relative), leaving.get(week, ()), rows)
                    if table == "runs" and self._keys is not None:
                        self._keys[week] = parquet.read_keys(self.staged(relative))

    def staged(self, relative: Path) -> Path:
        """Where to write a file that the next `publish` puts in place."""
        path = self.cache.staging / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _staged_files(self) -> list[Path]:
        # Runs move last, so that even a plain parquet reader never sees details claimed before they exist.
        paths = [path for path in self.cache.staging.rglob("*") if path.is_file() and path != self.cache.commit_mark]
        order = ("steps", "jobs", "runs", "meta")
        return sorted(paths, key=lambda path: order.index(path.relative_to(self.cache.staging).parts[0]))

    def publish(self) -> None:
        if self._staged_files():
            self.staged(Path("meta", "commit")).write_text(uuid.uuid4().hex, encoding="utf-8")
            for path in self._staged_files():
                _flush(path)
            self.cache.commit_mark.touch()
        self._recover()

    def _recover(self) -> None:
        """Finish a commit that was marked, and drop one that was not."""
        if self.cache.commit_mark.exists():
            for path in self._staged_files():
                _replace(path, self.cache.root / path.relative_to(self.cache.staging))
            self.cache.commit_mark.unlink()
        if self.cache.staging.exists():
            shutil.rmtree(self.cache.staging)


def _as_tables(runs: Iterable[Row]) -> dict[str, pa.Table]:
    """Runs of one pipeline lie together, which compresses best."""
    return parquet.to_tables(
        sorted(runs, key=lambda run: (run["pipeline"] or "", run["created_at"] or 0, run["run_key"]))
    )


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _replace(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    for _ in range(300):
        try:
            source.replace(target)
            return
        except PermissionError:
            if os.name != "nt":
                break
            time.sleep(0.1)  # Windows cannot replace a file while a query has it open.
    source.replace(target)
