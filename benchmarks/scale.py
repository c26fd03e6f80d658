"""Queries, sync and report on 3 and 30 million simulated steps: python -m benchmarks.scale FOLDER [PART...]

The caches are generated into FOLDER once, which takes some minutes.
"""

import os
import random
import shutil
import sys
import tempfile
import uuid
from dataclasses import asdict
from pathlib import Path
from statistics import median

import nbformat

from benchmarks.measure import measure, new_facts, typical
from benchmarks.traffic import JOBS, LANES, PIPELINES, STEPS, days_ago, serve, usual_seconds
from ciquery.cache import writing
from ciquery.core.times import DAY, Period, from_ms, now_ms
from ciquery.model.ledger import Ledger
from ciquery.model.rows import Job, Run, Step

RUNS_PER_DAY = 165
REPEATS = 5
OURS = "import ciquery; ci = ciquery.open({data!r}); frame = ci.step_durations({filters})"
PANDAS = """
steps = pd.read_parquet({data!r} + "/steps", columns=["run_key", "job", "step", "outcome", "duration_s"])
runs = pd.read_parquet({data!r} + "/runs", columns=["run_key", "pipeline", "event", "branch"])
runs["lane"] = runs.pop("event").where(runs.pop("branch") == "main", "release")
groups = steps[steps.outcome == "success"].merge(runs).groupby(["pipeline", "lane", "job", "step"]).duration_s
frame = groups.agg(["size", "median", "sum"]).assign(p90=groups.quantile(0.9))
"""
TIMED = """import time, pandas as pd, ciquery.history
start = time.perf_counter()
{}
print(time.perf_counter() - start, len(frame))"""


def simulated_run(at: int, provider: str, rng: random.Random) -> Run:
    """Azure's times have milliseconds, and its ids are GUIDs; GitHub's have whole seconds."""
    pipeline = f"Pipeline {rng.randrange(PIPELINES // 2) * 2 + (provider == 'azure')}"
    tick, fails = 1 if provider == "azure" else 1000, rng.random() < 0.1
    jobs, at = [], at // tick * tick
    for index in range(JOBS):
        clock = started_at = at + int(rng.expovariate(1 / 30_000)) // tick * tick
        steps = []
        for number, usual in enumerate(usual_seconds(pipeline, index), 1):
            start = clock + int(rng.expovariate(1 / 150)) // tick * tick
            clock = start + int(usual * rng.gauss(1000, 150)) // tick * tick
            name, times = f"Step {number} of the build", {"started_at": start, "finished_at": clock}
            steps.append(
                Step(
                    number=number,
                    step=name,
                    raw_step=name,
                    outcome="success",
                    duration_s=(clock - start) / 1000,
                    **times,
                )
            )
        steps[-1].outcome = outcome = "failure" if fails and index == at % 7 else "success"
        job_id = str(
            uuid.UUID(int=rng.getrandbits(128)) if provider == "azure" else at * 10 + rng.randrange(999) * 10 + index
        )
        job = Job(job_id=job_id, job=f"Job {index}", pool=f"pool-{index % 3}", outcome=outcome, steps=steps)
        job.created_at, job.started_at, job.finished_at = at, started_at, clock
        job.duration_s, job.queue_s = (clock - started_at) / 1000, (started_at - at) / 1000
        jobs.append(job)
    lane = rng.choices(list(LANES), list(LANES.values()))[0]
    return Run(
        provider,
        "github.com" if provider == "github" else "dev.azure.com/acme",
        str(at),
        source="acme/widget",
        project="widget",
        pipeline_id=pipeline,
        pipeline=pipeline,
        event={"release": "push", "merge_group": "merge_queue"}.get(lane, lane),
        branch="rel/1" if lane == "release" else "main",
        sha=f"{rng.getrandbits(160):040x}",
        reported_attempt=1,
        reported_outcome="failure" if fails else "success",
        reported_created_at=at,
        reported_started_at=at,
        listed_attempts=[1],
        jobs=jobs,
    )


def fill(data: Path, start: int, end: int, providers: list[str], per_day: int = RUNS_PER_DAY) -> None:
    """One commit a day, as daily syncs would make."""
    with writing(data) as writer:
        for day in range(start, end, DAY):
            rng = random.Random(day)
            times = sorted(rng.sample(range(day, day + DAY, 1000), per_day))
            writer.add(simulated_run(at + rng.randrange(1000), rng.choice(providers), rng) for at in times)
            writer.commit()
        listed = Ledger(since=start, listed=[(start, now_ms() - DAY)], last_good_sync=now_ms() - DAY)
        writer.meta("sync")["github:acme/widget"] = asdict(listed)
        writer.commit()


def caches(folder: Path) -> list[Path]:
    small, large, week = folder / "13-weeks", folder / "130-weeks", Period.containing(from_ms(now_ms()))
    if not (folder / "ready").exists():
        fill(small, week.shifted(-13).span[0], week.span[0], ["github", "azure"])
        shutil.copytree(small, large)
        fill(large, week.shifted(-130).span[0], week.shifted(-13).span[0], ["github", "azure"])
        (folder / "ready").touch()
    return [small, large]


def timed(code: str, **values: object) -> tuple[float, float, str]:
    """Seconds after the imports, peak memory, and the number of rows."""
    result = measure("-c", TIMED.format(code.format(**values)))
    seconds, rows = result.stdout.split()
    return float(seconds), result.peak_mb, rows


def query(folder: Path) -> None:
    data = str(caches(folder)[1])
    seconds, peak_mb, _ = timed(OURS, data=data, filters="")
    print(f"without the facts: {seconds:.1f} s, {peak_mb:.0f} MB")
    turns = [(timed(OURS, data=data, filters=""), timed(PANDAS, data=data)) for _ in range(3)]
    ours, rival = (sorted(side)[1] for side in zip(*turns, strict=True))
    print(f"all {130 * 7 * RUNS_PER_DAY * JOBS * STEPS} steps: {ours[0]:.1f} s, {ours[1]:.0f} MB, {ours[2]} rows")
    print(f"pandas: {rival[0]:.1f} s = {rival[0] / ours[0]:.1f} x ours, {rival[1]:.0f} MB, {rival[2]} rows")


def growth(folder: Path) -> None:
    week = Period.containing(from_ms(now_ms())).shifted(-1)
    with tempfile.TemporaryDirectory() as scratch:
        serve(Path(scratch), RUNS_PER_DAY, days_ago(1), days_ago(0.01)).latency = 0.05

        def one_week(data: Path):
            return measure(
                "-c", TIMED.format(OURS.format(data=str(data), filters=f"since='{week}', until='{week.shifted(1)}'"))
            )

        def one_week_without_facts(data: Path):
            with new_facts():
                return one_week(data)

        def one_day(data: Path):
            copy = shutil.copytree(data, Path(scratch, uuid.uuid4().hex), copy_function=os.link)
            return measure("-m", "ciquery", "sync", "--data", copy)

        def report(data: Path):
            return measure("-m", "ciquery", "report", "--data", data, "--out", Path(scratch, "out"))

        for data in caches(folder):
            one_week(data)  # This keeps the facts.
        for task in (one_week, one_week_without_facts, report, one_day):
            turns = list(zip(*([task(data) for data in caches(folder)] for _ in range(REPEATS)), strict=True))
            small, large = (typical(list(side)) for side in turns)
            print(
                f"{task.__name__}: {small.seconds:.2f} s, then {large.seconds:.2f} s "
                f"= {large.seconds / small.seconds:.2f} x; "
                f"{large.peak_mb:.0f} MB"
            )
            if task is one_week:
                before, after = (median(float(item.stdout.split()[0]) for item in side) for side in turns)
                print(f"  without imports: {before:.3f} s, then {after:.3f} s = {after / before:.2f} x")


def size(folder: Path) -> None:
    start = Period.parse("2026-W02").span[0]
    with tempfile.TemporaryDirectory() as scratch:
        for provider in ("github", "azure"):
            fill(data := Path(scratch, provider), start, start + 14 * DAY, [provider])
            stored = sum(path.stat().st_size for path in (data / "steps").rglob("*.parquet"))
            print(f"{provider}: {stored / (14 * RUNS_PER_DAY * JOBS * STEPS):.1f} bytes per step")
        fill(data := Path(scratch, "year"), start, start + 364 * DAY, ["github"], per_day=2)
        print(f"a year of daily commits: {len(list(data.rglob('*.parquet')))} parquet files")


def sample_report(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        cell = nbformat.v4.new_code_cell("import pandas as pd\npd.Series([1, 3, 2]).plot();")
        nbformat.write(nbformat.v4.new_notebook(cells=[cell]), notebook := Path(scratch, "plot.ipynb"))
        measure("-m", "ciquery", "demo", "--data", data := Path(scratch, "sample"))
        turns = [
            (
                measure("-m", "ciquery", "report", "--data", data, "--out", scratch),
                measure("-m", "nbconvert", "--execute", "--to", "html", notebook),
            )
            for _ in range(REPEATS)
        ]
        ours, baseline = (typical(list(side)).seconds for side in zip(*turns, strict=True))
        kilobytes = Path(scratch, "report.html").stat().st_size / 1000
        print(f"sample report: {ours:.1f} s = {ours / baseline:.2f} x a one-plot notebook; {kilobytes:.0f} kB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (query, growth, size, sample_report)}
    for name in sys.argv[2:] or parts:
        with new_facts():  # It also undoes what the part changes in the environment.
            parts[name](Path(sys.argv[1]).absolute())
