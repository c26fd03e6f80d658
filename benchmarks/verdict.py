"""What a verdict costs in requests and time: python -m benchmarks.verdict"""

import json
import os
import random
import tempfile
import time
from pathlib import Path

from benchmarks.measure import measure, typical
from tests.payloads import HOUR, REPO, job, job_list, run
from tests.server import Providers

NOW = int(time.time())
PIPELINES, PUSHES, RUNS_A_WEEK, WEEKS = 12, 60, 10_000, 5


def requests_for_a_green_head(folder: Path, failing: float, skips: bool) -> None:
    """Every pipeline passes on the head. Of the earlier pushes' runs, a share failed."""
    server, chance, pushes = Providers(), random.Random(0), PUSHES * WEEKS
    for index in range((RUNS_A_WEEK - PIPELINES * PUSHES) * WEEKS):
        server.add(run(10**6 + index, NOW - 60 - index * 65, event="pull_request", branch=f"topic-{index}"))
    for push in range(pushes):
        for number in range(PIPELINES):
            outcome = "failure" if push and chance.random() < failing else "success"
            at, sha = NOW - HOUR - push * 168 * HOUR // PUSHES, f"{push:040}"
            made = run(1 + push * PIPELINES + number, at, outcome, name=f"Tests {number}", sha=sha)
            server.add(made, [job(made, "test", outcome), *[job(made, "deploy", "skipped", ())] * skips])
    server.heads["main"] = f"{0:040}"
    os.environ |= {"GITHUB_API_URL": server.url, "GITHUB_TOKEN": "made-up", "NO_PROXY": "127.0.0.1"}
    (config := folder / "ciquery.toml").write_text(f'[projects.widget]\ngithub = "{REPO}"')
    result = measure("-m", "ciquery", "check", "--fetch", "--config", config, "--data", folder / f"{failing}{skips}")
    history = f"{failing:.0%} of earlier runs failed" + ", and a job is always skipped" * skips
    print(f"{history}: {len(server.log)} requests, {result.seconds:.0f} s")
    server.close()


def time_for_failures(folder: Path, count: int) -> float:
    """Each run fails a job whose name no other has, and no rule can join."""
    runs = [run(number, NOW - HOUR - number * 60, "failure") for number in range(1, count + 1)]
    words = ["".join(chr(103 + int(digit)) for digit in str(made["id"])) for made in runs]
    jobs = [job_list([job(made, f"Test ({word})", "failure")]) for made, word in zip(runs, words, strict=True)]
    (saved := folder / f"{count}.json").write_text(json.dumps([*runs, *jobs]))
    measure("-m", "ciquery", "import", saved, "--data", data := folder / str(count))
    command = ("-m", "ciquery", "check", "--project", REPO, "--data", data)
    result = typical([measure(*command, expect=1) for _ in range(3)])
    print(f"{count} failed runs: {result.seconds:.1f} s, {len(result.stdout)} characters")
    return result.seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        few, many = (time_for_failures(Path(scratch), count) for count in (400, 4000))
        print(f"ten times the runs: {many / few:.2f} x the time")
        for failing, skips in ((0, False), (0, True), (0.05, False), (0.05, True)):
            requests_for_a_green_head(Path(scratch), failing, skips)
