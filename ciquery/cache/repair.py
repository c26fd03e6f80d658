"""Sets damaged files aside, keeps every row that can still be read, and lets sync fetch the rest again."""

import shutil
import uuid
from pathlib import Path

from ciquery.cache import parquet
from ciquery.cache.layout import Cache
from ciquery.cache.merge import settle
from ciquery.cache.writer import Writer
from ciquery.schema import RUN_EVIDENCE, TABLES, Row, update_of
from ciquery.times import UNDATED, Week, holes


def repair(root: Path) -> list[Path]:
    """Returns the files that were damaged. Copies of them are kept under damaged/."""
    with Writer(root, Cache(root).simulated_until) as writer:
        broken = writer.cache.damaged(thorough=True)
        shelf = root / "damaged" / uuid.uuid4().hex[:8]
        for path in filter(Path.exists, broken):
            (copy := shelf / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
            if path.suffix == ".json":
                path.unlink()
        weeks = sorted({path.parent.name.removeprefix("week=") for path in broken if path.suffix == ".parquet"})
        # The ledger forgets first: if the repair is cut off, it must not vouch for rows that are gone.
        for entry in writer.meta("sync").values() if broken else ():
            entry["memo"] = {}
            for week in set(weeks) - {UNDATED}:
                if root / Cache.table_file("runs", week) in broken:
                    entry["listed"] = [
                        part for span in entry["listed"] for part in holes(span, [Week.parse(week).span])
                    ]
        writer.commit()
        for week in weeks:
            _rebuild(writer, week, broken)
        return broken


def _rebuild(writer: Writer, week: str, broken: list[Path]) -> None:
    paths = {table: writer.cache.root / Cache.table_file(table, week) for table in TABLES}
    rows = {table: [] if path in broken else parquet.read_rows(path) for table, path in paths.items()}
    if paths["jobs"] in broken:
        rows["jobs"] = _jobs_from_steps(rows["steps"])
    runs: dict[int, Row] = {run["run_key"]: run | {"jobs": []} for run in rows["runs"]}
    for job in rows["jobs"]:
        runs.setdefault(job["run_key"], update_of(job))
    parquet.attach(runs, rows["jobs"], rows["steps"])
    unproven = dict.fromkeys(RUN_EVIDENCE) if paths["jobs"] in broken or paths["steps"] in broken else {}
    settled = [settle(run | unproven) for run in runs.values()]
    for table, table_rows in parquet.to_tables(settled).items():
        parquet.rewrite(None, writer.staged(Cache.table_file(table, week)), [], table_rows)
    writer.publish()


def _jobs_from_steps(steps: list[Row]) -> list[Row]:
    names = ("run_key", "provider", "server", "run_id", "job_id", "job", "attempt", "pool")
    jobs = {(step["run_key"], step["job_id"], step["attempt"]): step for step in steps}
    return [{name: step[name] for name in names} | {"outcome": "unknown"} for step in jobs.values()]
