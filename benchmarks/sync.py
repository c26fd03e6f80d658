"""Requests, time, memory and sampling error of a sync from the loopback server: python -m benchmarks.sync [PART...]"""

import importlib.util
import math
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import mean

import ciquery
from benchmarks.measure import measure, typical
from benchmarks.traffic import days_ago, serve
from ciquery.core.times import Period, from_ms, now_ms
from tests.payloads import stamp

RUNS, LATENCY_S, WORKERS, REPEATS = 2000, 0.05, 8, 3


def sync(data: Path, *options: object, expect: int = 0):
    return measure("-m", "ciquery", "sync", "--data", data, *options, expect=expect)


def speed(folder: Path) -> None:
    server = serve(folder, RUNS, days_ago(34), days_ago(0.1))
    server.jobs.update({run_id: server.jobs[run_id] for run_id in server.runs})
    server.latency = LATENCY_S
    cold = typical([sync(folder / f"cold{turn}") for turn in range(REPEATS)])
    requests, errors = len(server.log) // REPEATS, len(server.asked("annotations|logs$")) // REPEATS
    floor = math.ceil(RUNS / 100) + RUNS + errors
    steps = ciquery.open(folder / "cold0").sql("SELECT count(*) FROM steps").iloc[0, 0]
    print(f"cold: {RUNS} runs, {steps} steps, {requests} requests = {requests / floor:.3f} x the floor of {floor}")
    latency_floor = requests * LATENCY_S / WORKERS
    print(f"time: {cold.seconds:.1f} s = {cold.seconds / latency_floor:.2f} x the latency floor; {cold.peak_mb:.0f} MB")

    server.log.clear()
    quota = server.remaining
    sync(folder / "cold0")
    in_window = sum(run["created_at"] >= stamp(days_ago(30)) for run in server.runs.values())
    print(
        f"unchanged: {len(server.log)} requests = {100 * len(server.log) / in_window:.2f} per 100 runs in the window, "
        f"{len(server.asked('jobs$'))} for details, {quota - server.remaining} of the quota"
    )
    if not importlib.util.find_spec("dlt"):
        return print("dlt: not installed (pip install -e '.[benchmark]')")
    for options in (["--errors"], []):
        server.log.clear()
        folders = (folder / f"dlt{len(options)}{turn}" for turn in range(REPEATS))
        rival = typical([measure("-m", "benchmarks.with_dlt", target, *options) for target in folders])
        print(
            f"dlt {'with' if options else 'without'} error messages: {rival.seconds:.1f} s = "
            f"{rival.seconds / cold.seconds:.2f} x ours; "
            f"{len(server.log) // REPEATS} requests, {rival.stdout.strip()} steps"
        )


def memory(folder: Path) -> None:
    for runs in (RUNS, 10 * RUNS):
        serve(folder, runs, days_ago(34), days_ago(0.1)).latency = LATENCY_S
        result = sync(folder / f"memory{runs}")
        print(f"memory: {runs} runs, {result.peak_mb:.0f} MB, {result.seconds:.0f} s")


def sampling(folder: Path, noise: float) -> None:
    start, end = Period.containing(from_ms(now_ms())).shifted(-1).span
    for seed in range(REPEATS):
        serve(folder, 10_000, start / 1000, end / 1000, seed, noise)
        sync(folder / f"full{seed}")
        sync(folder / f"part{seed}", "--max-requests", 1000, expect=3)
        full, part = (ciquery.open(folder / f"{name}{seed}") for name in ("full", "part"))
        costliest = full.step_durations().nlargest(10, "total_h")
        both = costliest.merge(part.step_durations(), "left", ["pipeline", "lane", "job", "step"])
        errors = (both["median_s_y"] / both["median_s_x"] - 1).abs()
        hours = [history.runner_hours(by="project")["runner_h"].item() for history in (part, full)]
        key_runs = part.runs(lane=["trunk", "release"])
        print(
            f"{noise:.0%} noise, seed {seed}: {len(part.runs())} runs, "
            f"{key_runs['has_details'].sum()} of {len(key_runs)} "
            f"key runs detailed, "
            f"medians off by {mean(errors):.1%}, hours by {hours[0] / hours[1] - 1:+.1%}"
        )


if __name__ == "__main__":
    parts = {"speed": speed, "memory": memory}
    parts |= {f"sampling{percent}": partial(sampling, noise=percent / 100) for percent in (10, 18)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
