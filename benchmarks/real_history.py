"""What ciquery says of vLLM Ascend's CI from 30 January to 30 April 2026, against values counted apart from it.

Usage: python -m benchmarks.real_history FOLDER, where FOLDER holds that history's saved runs and jobs.
"""

import re
import shutil
import sys
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median

import pandas as pd
import pyarrow as pa

import ciquery
from benchmarks.measure import measure, new_facts
from ciquery.cache import parquet, writing
from ciquery.cache.layout import Cache
from ciquery.model.schema import TABLES
from ciquery.report import weekly

# A part of the job's name, the day, and the minutes before and after.
CHANGES = [
    ("pre-commit", "02-11", 8.2, 2.3),
    ("unit test (", "02-11", 21.8, 17),
    ("singlecard-full", "02-26", 190, 276),
    ("multicard-4-full", "02-26", 118, 193),
    ("310p multicards 4cards", "03-06", 29, 38),
    ("unit test (", "03-11", 17, 3.5),
    ("singlecard-light", "04-21", 25, 17),
    ("multicard-2-light", "04-21", 25.5, 17.7),
]
BREAKAGES = [("singlecard-light", "02-12 06:00"), ("singlecard-full", "03-19 09:00"), ("unit test (", "03-20 05:00")]
MEASURED_H = {"success": 22_086, "failure": 3_843, "cancelled": 4_569}
SEEDS = TURNS = 5
SIMPLE_METHODS = ("job_durations", "queue_times", "failure_rates")
TIMED_METHOD = """import time, pandas, ciquery.history
ci = ciquery.open({cache!r})
start = time.perf_counter()
ci.{method}()
print(time.perf_counter() - start)"""


def nearest(frame: pd.DataFrame, column: str, job: str, when: str) -> tuple[pd.Series, float]:
    own = frame[frame["job"].str.contains(job, regex=False, na=False)]
    hours = (own[column] - pd.Timestamp(f"2026-{when}", tz="UTC")).dt.total_seconds() / 3600
    return own.loc[hours.abs().idxmin()], hours[hours.abs().idxmin()]


def events(ci: ciquery.History) -> None:
    changes, breakages = ci.slowdowns(speedups=True, level="any"), ci.breakages()
    print(f"{len(changes)} changes of {changes['cause'].nunique()} causes; {changes.attrs['checked']} series checked")
    for job, day, before, after in CHANGES:
        row, hours = nearest(changes, "changed_at", job, f"{day} 12:00")
        levels = f"{row.before_s / 60 / before - 1:+.0%} and {row.after_s / 60 / after - 1:+.0%}"
        print(f"  {job}, {day}: {hours / 24:+.1f} days, levels {levels}")
    _, hours = nearest(changes, "changed_at", "singlecard-full", "03-16")
    print(f"  shard rebalance of 03-16: nearest change {hours / 24:+.0f} days")
    print(f"{len(breakages)} breakages of {breakages['cause'].nunique()} causes")
    for job, moment in BREAKAGES:
        print(f"  {job}, {moment}: {nearest(breakages, 'started_at', job, moment)[1]:+.1f} h")
    for row in ci.runner_hours(by="outcome").itertuples():
        print(f"measured hours, {row.outcome}: {row.measured_h / MEASURED_H[row.outcome] - 1:+.2%}")


def thinned(cache: Path, target: Path, keep: float, seed: int) -> ciquery.History:
    """The runs that have details, of which a random share keeps them."""
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(cache, target)
    with writing(target):
        for week, path in Cache(target).files("runs").items():
            runs = pd.read_parquet(path, dtype_backend="pyarrow").query("has_details")
            runs["has_details"] = runs.index.isin(runs.sample(frac=keep, random_state=seed).index)
            jobs = pd.read_parquet(jobs_path := Cache(target).files("jobs")[week], dtype_backend="pyarrow")
            jobs = jobs[jobs["run_key"].isin(runs.loc[runs["has_details"], "run_key"])]
            for table, frame, file in (("runs", runs, path), ("jobs", jobs, jobs_path)):
                parquet.write(file, table, [pa.Table.from_pandas(frame, TABLES[table].schema, False)])
    return ciquery.open(target)


def estimates(cache: Path, scratch: Path) -> None:
    truth = thinned(cache, scratch, 1, 0).runner_hours("project", "W")["runner_h"]
    for keep in (0.5, 0.1):
        weeks = pd.concat(
            thinned(cache, scratch, keep, seed).runner_hours("project", "W").assign(truth=truth)
            for seed in range(SEEDS)
        )
        errors = weeks["runner_h"] / weeks["truth"] - 1
        covered = weeks["truth"].between(weeks["low_h"], weeks["high_h"]).mean()
        print(
            f"weekly hours from {keep:.0%} of the details: median error {errors.abs().median():.1%}, "
            f"bias {weeks['runner_h'].sum() / weeks['truth'].sum() - 1:+.1%}, "
            f"{covered:.0%} of {len(weeks)} within low_h to high_h"
        )


def reports(ci: ciquery.History) -> None:
    for week in ("2026-W10", "2026-W12", "2026-W17"):
        summary = re.sub(r"\]\(http.*?\)|\[", "", weekly(ci, week).summary().markdown())
        findings = re.search(r"(?s)## What changed(.*?)(Below: |\Z)", summary)[1]
        print(f"{week}: {len(findings.split())} words of findings{findings}")


def speed(cache: Path, out: Path) -> None:
    """Each turn measures everything once, so that a slow minute of the machine hits the baseline too."""
    report = ("-m", "ciquery", "report", "--data", cache, "--week", "2026-W12", "--out", out)
    ratios, peak_mb = defaultdict(list), 0.0
    for _ in range(TURNS):
        with new_facts():
            results = {"report without the facts": measure(*report), "report with the facts kept": measure(*report)}
            peak_mb = max(peak_mb, *(result.peak_mb for result in results.values()))
            seconds = {name: result.seconds for name, result in results.items()}
            for method, label in product(SIMPLE_METHODS, ("first process", "later process")):
                code = TIMED_METHOD.format(cache=str(cache), method=method)
                seconds[f"{method}, {label}"] = float(measure("-c", code).stdout)
        baseline = measure("-c", f"import pandas; pandas.read_parquet({str(cache / 'jobs')!r})").seconds
        for name, own in seconds.items():
            ratios[name].append(own / baseline)
    for name, own in ratios.items():
        print(f"{name}: {median(own):.2f} x loading the jobs in pandas ({min(own):.2f} to {max(own):.2f})")
    print(f"the report's peak memory: {peak_mb:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, new_facts():
        cache = Path(folder, "cache")
        measure("-m", "ciquery", "import", sys.argv[1], "--data", cache)
        events(ciquery.open(cache))
        reports(ciquery.open(cache))
        estimates(cache, Path(folder, "thinned"))
        speed(cache, Path(folder, "report"))
