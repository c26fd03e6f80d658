"""What syncing a real history costs: python -m benchmarks.replay FOLDER [whole] [first]

FOLDER holds vLLM Ascend's saved runs and jobs, which the loopback server serves with the clock set back. It has no
logs, so every failed job gets the same short one.
"""

import bisect
import gzip
import json
import os
import re
import sys
import tempfile
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path

import ciquery
from benchmarks.measure import measure
from benchmarks.real_history import events
from tests.payloads import job_log
from tests.server import Providers

SYNC_AT = "import sys, ciquery.ingest.sync as s; s.now_ms = lambda: {}; from ciquery.cli import main; main()"
W12 = {"since": "2026-W12", "until": "2026-W13"}


class Replay(Providers):
    def __init__(self, folder: Path, now: str) -> None:
        super().__init__()
        runs = (json.loads(gzip.decompress(path.read_bytes()))["workflow_runs"] for path in folder.glob("*-runs.*"))
        self.runs = {run["id"]: run for week in runs for run in week if run["created_at"] < now}
        self.ordered = sorted(self.runs.values(), key=lambda run: (run["created_at"], run["id"]))
        self.jobs, log = defaultdict(list), job_log("FAILED tests/test_a.py::test_b - AssertionError")
        for path in folder.glob("*-jobs.*"):
            for job in (job for line in gzip.open(path) for job in json.loads(line)["jobs"]):  # noqa: SIM115
                self.jobs[job["run_id"]].append(job)
                if job["conclusion"] == "failure":
                    self.add_log(job, log)
        self.jobs = {key: self.jobs.get(key) for key in self.runs}  # What was not collected answers 404.
        self.repos = {self.ordered[0]["repository"]["full_name"]}
        self.now_ms = int(datetime.fromisoformat(now).timestamp() * 1000)

    def _list_runs(self, request, repo, workflow=None):
        if "created" not in request.query:
            return self._page(request, "workflow_runs", self.ordered[::-1])
        first, last = request.query["created"].split("..")
        start = bisect.bisect_left(self.ordered, first, key=lambda run: run["created_at"])
        runs = self.ordered[start : bisect.bisect_right(self.ordered, last, key=lambda run: run["created_at"])][::-1]
        return self._page(request, "workflow_runs", runs[:1000], len(runs))

    def sync(self, scratch: Path, *options: object, expect: int = 0):
        (config := scratch / "ciquery.toml").write_text(f'[projects.p]\ngithub = "{min(self.repos)}"\n')
        os.environ.update(GITHUB_API_URL=self.url, GITHUB_TOKEN="benchmark-token", NO_PROXY="127.0.0.1")
        os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # The command sets it, but SYNC_AT imports Arrow before.
        result = measure("-c", SYNC_AT.format(self.now_ms), "sync", "--config", config, *options, expect=expect)
        return result, ciquery.open(config=config)


def hours(history: ciquery.History, **filters: str) -> float:
    return history.runner_hours(by="project", **filters)["runner_h"].item()


def whole(folder: Path, scratch: Path, imported: ciquery.History) -> None:
    server = Replay(folder, "2026-05-01T06:00:00Z")
    result, synced = server.sync(scratch, "--since", "2026-01-30")
    messages = len(server.asked("/logs$|annotations$"))
    print(f"{(len(server.log) - messages) / len(server.runs):.3f} requests a run, and {messages} for logs")
    told = int(re.search(r"About ([\d,]+) more", result.stderr)[1].replace(",", ""))
    print(f"announced: {told / (len(server.log) - len(server.asked('/runs$'))) - 1:+.0%} off; {result.peak_mb:.0f} MB")
    print(f"{len(synced.runs())} runs; hours {hours(synced) / hours(imported) - 1:+.2%} from the import's")
    events(synced)


def first(folder: Path, scratch: Path, imported: ciquery.History) -> None:
    server = Replay(folder, "2026-03-23T06:00:00Z")
    result, synced = server.sync(scratch, "--max-requests", 1000, expect=3)
    print(*re.findall(r"About .*", result.stderr))
    wanted = Counter(run["conclusion"] for run in server.ordered if "2026-03-16" <= run["created_at"] < "2026-03-23")
    print(f"run counts are exact: {Counter(synced.runs(**W12)['conclusion']) == wanted}")
    costliest = imported.job_durations(**W12).nlargest(10, "total_h")
    both = costliest.merge(synced.job_durations(**W12), "left", ["pipeline", "lane", "job"])
    errors = (both["median_s_y"] / both["median_s_x"] - 1).abs().fillna(1)
    print(f"hours {hours(synced, **W12) / hours(imported, **W12) - 1:+.1%}; medians off by {errors.mean():.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as top:
        measure("-m", "ciquery", "import", sys.argv[1], "--data", Path(top, "imported"))
        for name in sys.argv[2:] or ("first", "whole"):
            Path(top, name).mkdir()
            {"whole": whole, "first": first}[name](
                Path(sys.argv[1]), Path(top, name), ciquery.open(Path(top, "imported"))
            )
