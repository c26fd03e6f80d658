"""Rows to parquet and back, one batch at a time so that memory does not grow with a week's size."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ciquery.cache.layout import open_parquet
from ciquery.schema import TABLES, TIME, Row

ROW_GROUP_ROWS = 61_440
_RUN_IDENTITY = ("run_key", "provider", "server", "run_id")
_FROM_JOB = ("job_id", "job", "attempt", "pool")


def _with_millis(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field.with_type(pa.int64()) if field.type == TIME else field for field in schema])


def to_tables(runs: list[Row]) -> dict[str, pa.Table]:
    jobs = [job for run in runs for job in run["jobs"]]
    steps = [step for job in jobs for step in job["steps"]]
    run_table = _table("runs", runs)
    run_of_job = pa.array([index for index, run in enumerate(runs) for _ in run["jobs"]], pa.int32())
    job_table = _table("jobs", jobs, run_table.select(_RUN_IDENTITY).take(run_of_job))
    job_of_step = pa.array([index for index, job in enumerate(jobs) for _ in job["steps"]], pa.int32())
    step_table = _table("steps", steps, job_table.select(_RUN_IDENTITY + _FROM_JOB).take(job_of_step))
    return {"runs": run_table, "jobs": job_table, "steps": step_table}


def _table(name: str, rows: list[Row], inherited: pa.Table | None = None) -> pa.Table:
    schema = TABLES[name]
    columns = dict(zip(inherited.column_names, inherited.columns, strict=True)) if inherited is not None else {}
    own = [field for field in _with_millis(schema) if field.name not in columns]
    columns |= zip((field.name for field in own), pa.array(rows, pa.struct(own)).flatten(), strict=True)
    return pa.table({column: columns[column] for column in schema.names}).cast(schema)


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    with open_parquet(path) as file:
        for group in range(file.num_row_groups):
            yield from file.iter_batches(8_192, row_groups=[group], use_threads=False)


def read_keys(path: Path) -> pa.ChunkedArray:
    with open_parquet(path) as file:
        return file.read(["run_key"], use_threads=False)["run_key"]


def read_rows(path: Path, run_keys: Iterable[int] | None = None) -> list[Row]:
    wanted = None if run_keys is None else pa.array(run_keys, pa.int64())
    rows = []
    for batch in _batches(path):
        if wanted is not None:
            batch = batch.filter(pc.is_in(batch["run_key"], wanted))
        rows += batch.cast(_with_millis(batch.schema)).to_pylist()
    return rows


def attach(runs: dict[int, Row], jobs: list[Row], steps: list[Row]) -> None:
    """Nest stored jobs and steps under their runs again."""
    by_identity = {}
    for job in jobs:
        job["steps"] = []
        by_identity[job["run_key"], job["job_id"], job["attempt"]] = job
        runs[job["run_key"]]["jobs"].append(job)
    for step in steps:
        if (identity := (step["run_key"], step["job_id"], step["attempt"])) in by_identity:
            by_identity[identity]["steps"].append(step)


def rewrite(old: Path | None, new: Path, replaced: Iterable[int], added: pa.Table) -> None:
    """Write the old file's rows, less those of the replaced runs, and then the added ones."""
    times = [field.name for field in added.schema if field.type == TIME]
    replaced_keys = pa.array(replaced, pa.int64())
    new.parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(
        new,
        added.schema,
        compression="zstd",
        use_dictionary=[name for name in added.column_names if name not in (*times, "job_id")],
        column_encoding=dict.fromkeys(times, "DELTA_BINARY_PACKED"),
        write_statistics=["run_key", *times],
        write_page_checksum=True,
    ) as writer:
        group = added.slice(0, 0)
        for batch in _batches(old) if old else ():
            kept = batch.filter(pc.invert(pc.is_in(batch["run_key"], replaced_keys)))
            group = pa.concat_tables([group, pa.table(kept).cast(added.schema)])
            if len(group) >= ROW_GROUP_ROWS:
                writer.write_table(group.slice(0, ROW_GROUP_ROWS))
                group = group.slice(ROW_GROUP_ROWS)
        writer.write_table(pa.concat_tables([group, added]), row_group_size=ROW_GROUP_ROWS)
