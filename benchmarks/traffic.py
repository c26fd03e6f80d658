"""Simulated traffic for the loopback server. Jobs are made when asked for, so that any number of runs fits."""

import functools
import math
import os
import random
import time
from pathlib import Path

from tests import payloads
from tests.server import Providers

JOBS, STEPS = 10, 20
PIPELINES = 20
LANES = {"pull_request": 0.85, "merge_group": 0.1, "push": 0.045, "release": 0.005}
PADDING = "x" * 10_000
"""A real run object weighs about 11 kB, mostly repository and commit."""


@functools.cache
def usual_seconds(pipeline: str, job: int) -> list[float]:
    """Pipelines differ in cost by a factor of ten or so, and a few steps dominate each job."""
    scale, rng = random.Random(pipeline).lognormvariate(0, 0.7), random.Random(f"{pipeline}{job}")
    return [scale * rng.lognormvariate(2.5, 1.5) for _ in range(STEPS)]


class _Jobs(dict):
    def __init__(self, runs: dict, seed: int, noise: float) -> None:
        self.runs, self.seed, self.noise = runs, seed, noise

    def __missing__(self, run_id: int) -> list[dict]:
        run, rng = self.runs[run_id], random.Random(run_id * 1000 + self.seed)
        luck = rng.lognormvariate(0, self.noise * 0.55) * (
            rng.uniform(0.05, 0.9) if run["conclusion"] == "cancelled" else 1
        )
        jobs = []
        for index in range(JOBS):
            conclusion = run["conclusion"] if index == JOBS - 1 else "success"
            steps = [
                (f"Step {number}", round(usual * luck * rng.lognormvariate(0, self.noise * 0.835)))
                for number, usual in enumerate(usual_seconds(run["name"], index))
            ]
            jobs.append(payloads.job(run, f"Job {index}", conclusion, steps, id=run_id * 100 + index))
        return jobs


def serve(folder: Path, runs: int, start: float, end: float, seed: int = 0, noise: float = 0.18) -> Providers:
    """Starts a server with that many runs, and points the environment and a config in `folder` at it.

    `noise` is a step's spread between runs; a part of it is shared by all steps of a run.
    """
    server, rng = Providers(), random.Random(seed)
    for index in range(runs):
        lane = rng.choices(list(LANES), list(LANES.values()))[0]
        made = payloads.run(
            (seed + 1) * 10**7 + index,
            math.floor(start + (end - start) * index / runs),
            rng.choices(["success", "failure", "cancelled"], [0.8, 0.1, 0.1])[0],
            name=f"Pipeline {rng.randrange(PIPELINES)}",
            event="push" if lane == "release" else lane,
            branch="rel/1" if lane == "release" else "main",
            padding=PADDING,
        )
        server.runs[made["id"]] = made
        if made["conclusion"] == "failure":
            server.add_log({"id": made["id"] * 100 + JOBS - 1}, payloads.job_log("error: it failed", at=end))
    server.jobs = _Jobs(server.runs, seed, noise)
    server.limit(10**6)
    os.environ.update(GITHUB_API_URL=server.url, GITHUB_TOKEN="benchmark-token", NO_PROXY="127.0.0.1")
    config = f'[projects.widget]\ngithub = "{payloads.REPO}"\nrelease_branches = "rel/*"\n'
    (folder / "ciquery.toml").write_text(config, encoding="utf-8")
    os.environ["CIQUERY_CONFIG"] = str(folder / "ciquery.toml")
    return server


def days_ago(days: float) -> float:
    return time.time() - days * payloads.DAY
