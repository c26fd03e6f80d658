"""The one writer: merges sightings into the stored runs, and commits them."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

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
ROWS_PER_RUN, ROWS_PER_JOB = 12, 4
"""Their own rows take about as much memory, until they are saved, as this many steps."""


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
    """Nothing is saved but by `commit`."""

    cache: Cache
    answers: dict[Any, Any] = field(default_factory=dict)
    """For the caller's results of queries on the rows. It is emptied whenever those change."""
    _pending: dict[int, Run] = field(default_factory=dict)
    _pending_rows: int = 0
    _meta: dict[str, Json] = field(default_factory=dict)
    _next_commit_at: float = field(default_factory=lambda: time.monotonic() + 2)

    def add(self, runs: Iterable[Run]) -> None:
        for run in runs:
            mask_row(run)
            known = self._pending.get(run.run_key)
            self._pending[run.run_key] = merge(known, run) if known else run
            self._pending_rows += (0 if known else ROWS_PER_RUN) + sum(
                ROWS_PER_JOB + len(job.steps) for job in run.jobs
            )

    def meta(self, name: str) -> Json:
        """A JSON file's entries, to change in place; they are saved after the rows added so far."""
        if name not in self._meta:
            self._meta[name] = self.cache.meta(name)
        return self._meta[name]

    def note(self, entries_by_file: dict[str, dict[str, Json]]) -> None:
        """Of two entries with one key the later seen wins, and a known project is kept."""
        for name, entries in entries_by_file.items():
            known = self.meta(name)
            for key, entry in masked(entries).items():
                pair = (known.get(key, entry), entry)
                older, newer = sorted(pair, key=lambda one: (one.get("seen_at") or 0, json.dumps(one, sort_keys=True)))
                known[key] = newer | {"project": newer.get("project") or older.get("project")}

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
        with commit(self.cache):
            batches = list(self._batches())
        for stored_in, sightings in batches:
            self.answers.clear()
            with commit(self.cache):
                self._stage_runs(stored_in, sightings)
        with commit(self.cache, upgrades=not self.cache.exists):
            for name, entries in self._meta.items():
                if json.loads(text := json.dumps(entries, sort_keys=True)) != self.cache.meta(name):
                    staged(self.cache, meta_file(name)).write_text(text, encoding="utf-8")
        self._pending, self._pending_rows = {}, 0
        # A commit rewrites whole weeks, so large ones are spaced out.
        self._next_commit_at = time.monotonic() + max(2, 8 * (time.monotonic() - started_at))

    def _batches(self) -> Iterator[tuple[dict[str, dict[int, Run]], list[Run]]]:
        """The sightings that tell something new, and their stored runs by week, in batches whose jobs fit in memory."""
        wanted, stored = pa.array(self._pending, pa.int64()), dict[int, tuple[str, Run]]()
        for week, path in self.cache.files("runs").items() if self._pending else ():
            if pc.any(pc.is_in(parquet.read_keys(path), wanted)).as_py():
                stored |= {run.run_key: (week, run) for run in parquet.read_runs({"runs": path}, self._pending)}
        stored_in: dict[str, dict[int, Run]] = defaultdict(dict)
        sightings, jobs_to_load = [], 0
        for key, sighting in self._pending.items():
            if key in stored:
                week, old = stored[key]
                if not sighting.jobs and merge(old, sighting) == merge(old, old):
                    continue
                stored_in[week][key] = old
                jobs_to_load += old.job_count or 0
            sightings.append(sighting)
            if jobs_to_load >= MAX_LOADED_JOBS:
                yield stored_in, sightings
                stored_in, sightings, jobs_to_load = defaultdict(dict), [], 0
        if sightings:
            yield stored_in, sightings

    def _stage_runs(self, leaving: dict[str, dict[int, Run]], sightings: list[Run]) -> None:
        """A run can move to another week, when its creation becomes known."""
        root, weeks = self.cache.root, self.cache.files("runs")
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
                if week not in weeks or (not rows.equals(before[week][table]) if week in before else len(rows)):
                    kept = parquet.without_runs(root / relative, table, leaving.get(week, ())) if week in weeks else ()
                    parquet.write(staged(self.cache, relative), table, chain(kept, [rows]))
