"""The one writer: merges sightings into the stored runs, and commits them."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ciquery.cache import parquet
from ciquery.cache.commit import commit, locked, staged
from ciquery.cache.layout import Cache, meta_file, raise_if_any, table_file
from ciquery.cache.masking import mask_row, masked
from ciquery.cache.merge import merge
from ciquery.cache.settle import settle
from ciquery.cache.upgrade import upgrade
from ciquery.core.errors import CiqueryError
from ciquery.core.times import partition_of
from ciquery.model.rows import Json, Run
from ciquery.model.schema import TABLES

MAX_BUFFERED_ROWS = 60_000
MAX_LOADED_JOBS = 1_000
# Until it is saved, a run's or a job's own row takes about as much memory as this many steps.
ROWS_PER_RUN = 12
ROWS_PER_JOB = 4
MIN_COMMIT_GAP_S = 2
COMMIT_GAP_FACTOR = 8
"""A commit rewrites whole weeks, so the next one waits this many times as long as the last one took."""

RunsByWeek = dict[str, dict[int, Run]]
"""Stored runs, by their week and then by their key."""


class _WriteBatch(NamedTuple):
    """The sightings that one commit saves, and the stored runs with which they must be merged."""

    stored_runs: RunsByWeek
    sightings: list[Run]


def _entry_version(entry: Json) -> tuple[int, str]:
    """A key that sorts the versions of a JSON entry from older to newer. The content breaks a tie."""
    return entry.get("seen_at") or 0, json.dumps(entry, sort_keys=True)


@contextmanager
def writing(root: Path) -> Iterator["Writer"]:
    """Locks a cache of real runs, and brings it up to date."""
    cache = Cache(root)
    if cache.simulated_until is not None:
        raise CiqueryError(f"{root} holds the sample, and real and simulated data never mix. Choose another --data.")
    with locked(cache):
        raise_if_any(cache.damaged())
        upgrade(cache)
        yield Writer(cache)


@dataclass
class Writer:
    """Collects sightings and JSON entries in memory. Only `commit` saves them."""

    cache: Cache
    query_results: dict[Any, Any] = field(default_factory=dict)
    """A place for the caller to remember results of queries on the rows. It is emptied whenever those change."""
    _pending: dict[int, Run] = field(default_factory=dict)
    _pending_rows: int = 0
    _meta: dict[str, Json] = field(default_factory=dict)
    _next_commit_at: float = field(default_factory=lambda: time.monotonic() + MIN_COMMIT_GAP_S)

    def add(self, runs: Iterable[Run]) -> None:
        for run in runs:
            mask_row(run)
            known = self._pending.get(run.run_key)
            self._pending[run.run_key] = merge(known, run) if known else run
            if not known:
                self._pending_rows += ROWS_PER_RUN
            self._pending_rows += sum(ROWS_PER_JOB + len(job.steps) for job in run.jobs)

    def meta(self, name: str) -> Json:
        """A JSON file's entries, to change in place; they are saved after the rows added so far."""
        if name not in self._meta:
            self._meta[name] = self.cache.meta(name)
        return self._meta[name]

    def note(self, entries_by_file: dict[str, dict[str, Json]]) -> None:
        """Adds entries to the JSON files. Of two with one key the later seen wins, but a known project is kept."""
        for name, entries in entries_by_file.items():
            known = self.meta(name)
            for key, entry in masked(entries).items():
                older, newer = sorted((known.get(key, entry), entry), key=_entry_version)
                known[key] = newer | {"project": newer.get("project") or older.get("project")}

    @property
    def has_rows(self) -> bool:
        return bool(self._pending)

    @property
    def is_full(self) -> bool:
        return self._pending_rows >= MAX_BUFFERED_ROWS

    @property
    def is_due(self) -> bool:
        """Whether it is time to commit."""
        return self.is_full or time.monotonic() >= self._next_commit_at

    def commit(self) -> None:
        """Saves the pending rows, in one commit for each batch, and after them the JSON files."""
        started_at = time.monotonic()
        with commit(self.cache):  # This stages nothing, but explains a damaged file as any commit does.
            batches = list(self._batches())
        for batch in batches:
            self.query_results.clear()
            with commit(self.cache):
                self._stage_runs(batch.stored_runs, batch.sightings)
        with commit(self.cache, upgrades=not self.cache.exists):
            for name, entries in self._meta.items():
                text = json.dumps(entries, sort_keys=True)
                if json.loads(text) != self.cache.meta(name):
                    staged(self.cache, meta_file(name)).write_text(text, encoding="utf-8")
        self._pending = {}
        self._pending_rows = 0
        took_s = time.monotonic() - started_at
        self._next_commit_at = time.monotonic() + max(MIN_COMMIT_GAP_S, COMMIT_GAP_FACTOR * took_s)

    def _stored_versions(self) -> dict[int, tuple[str, Run]]:
        """The week and the stored row, without its jobs, of each pending run that the cache already has."""
        stored: dict[int, tuple[str, Run]] = {}
        if not self._pending:
            return stored
        pending_keys = pa.array(self._pending, pa.int64())
        for week, path in self.cache.files("runs").items():
            if pc.any(pc.is_in(parquet.read_keys(path), pending_keys)).as_py():
                stored |= {run.run_key: (week, run) for run in parquet.read_runs({"runs": path}, self._pending)}
        return stored

    def _batches(self) -> Iterator[_WriteBatch]:
        """Splits the sightings that tell something new into batches whose stored jobs fit in memory."""
        stored = self._stored_versions()
        batch = _WriteBatch(stored_runs=defaultdict(dict), sightings=[])
        jobs_to_load = 0
        for key, sighting in self._pending.items():
            if key in stored:
                week, old = stored[key]
                # A merge clears the derived columns, so the stored run goes through one too before they are compared.
                if not sighting.jobs and merge(old, sighting) == merge(old, old):
                    continue
                batch.stored_runs[week][key] = old
                jobs_to_load += old.job_count or 0
            batch.sightings.append(sighting)
            if jobs_to_load >= MAX_LOADED_JOBS:
                yield batch
                batch = _WriteBatch(stored_runs=defaultdict(dict), sightings=[])
                jobs_to_load = 0
        if batch.sightings:
            yield batch

    def _stage_runs(self, leaving: RunsByWeek, sightings: list[Run]) -> None:
        """Stages the files that change when the `leaving` runs are replaced by their merges with the sightings.

        A run can move to another week, when its creation becomes known.
        """
        root = self.cache.root
        stored_weeks = self.cache.files("runs")
        for week, runs in leaving.items():
            # Only the jobs are counted in a run's row, so the rows of any other nested table must be looked for.
            has_other_tables = TABLES["runs"].children != ["jobs"]
            if with_nested := [key for key, run in runs.items() if run.job_count or has_other_tables]:
                paths = {table: root / table_file(table, week) for table in TABLES}
                runs |= {run.run_key: run for run in parquet.read_runs(paths, with_nested)}
        before = {week: parquet.to_tables(runs.values()) for week, runs in leaving.items()}
        stored = {key: run for runs in leaving.values() for key, run in runs.items()}
        arriving: dict[str, list[Run]] = defaultdict(list)
        for sighting in sightings:
            run = settle(merge(stored.get(sighting.run_key, Run(*sighting.identity)), sighting))
            arriving[partition_of(run.created_at)].append(run)
        for week in {*leaving, *arriving}:
            for table, rows in parquet.to_tables(arriving[week]).items():
                relative = table_file(table, week)
                is_changed = not rows.equals(before[week][table]) if week in before else len(rows) > 0
                is_stored = week in stored_weeks
                if is_changed or not is_stored:
                    kept = parquet.without_runs(root / relative, table, leaving.get(week, ())) if is_stored else ()
                    parquet.write(staged(self.cache, relative), table, chain(kept, [rows]))
