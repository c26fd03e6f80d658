"""Sets damaged files aside, keeps every row that can still be read, and lets sync fetch the rest again."""

import json
import shutil
import uuid
from dataclasses import asdict
from pathlib import Path

from ciquery.cache import parquet
from ciquery.cache.commit import commit, locked, staged
from ciquery.cache.layout import Cache, meta_file, table_file, week_of
from ciquery.cache.settle import settle
from ciquery.cache.upgrade import upgrade
from ciquery.core.times import UNDATED, Period
from ciquery.model.ledger import ledgers
from ciquery.model.schema import TABLES


def repair(root: Path) -> list[Path]:
    """Repairs the cache, and returns the files that were damaged or missing. Copies of them stay under damaged/."""
    cache = Cache(root)
    with locked(cache):
        if not (broken := cache.damaged(thorough=True)):
            return []
        weeks = sorted({week_of(path) for path in broken if path.suffix == ".parquet"})
        upgrade(cache, broken)
        backup_folder = root / "damaged" / uuid.uuid4().hex[:8]
        for path in filter(Path.exists, broken):
            copy = backup_folder / path.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        with commit(cache):
            for path in (path for path in broken if path.suffix == ".json"):
                staged(cache, meta_file(path.stem)).write_text("{}", encoding="utf-8")
            if root / meta_file("sync") not in broken:
                _forget(cache, [week for week in weeks if root / table_file("runs", week) in broken])
            for week in weeks:
                _rebuild(cache, week, broken)
        return broken


def _forget(cache: Cache, lost_weeks: list[str]) -> None:
    """Takes the lost weeks out of every ledger, so that sync lists them again."""
    sources = ledgers(cache.meta("sync"))
    for ledger in sources.values():
        ledger.forget([Period.parse(week).span for week in lost_weeks if week != UNDATED])
    text = json.dumps({key: asdict(ledger) for key, ledger in sources.items()}, sort_keys=True)
    staged(cache, meta_file("sync")).write_text(text, encoding="utf-8")


def _rebuild(cache: Cache, week: str, broken: list[Path]) -> None:
    """Stages a week's files anew, from those of them that can still be read."""
    intact = cache.intact_files(week, broken)
    runs = parquet.read_runs(intact)
    has_lost_details = any(table not in intact for table in TABLES if table != "runs")
    if has_lost_details:
        for run in runs:
            run.listed_attempts = run.jobs_expected = run.details_until = None
    for table, rows in parquet.to_tables(map(settle, runs)).items():
        parquet.write(staged(cache, table_file(table, week)), table, [rows])
