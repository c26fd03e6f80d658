"""Times a command in a process of its own, with its peak memory. Needs Linux or macOS."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from unittest.mock import patch

# A child starts with its parent's peak memory on its account, so a small go-between starts it.
_GO_BETWEEN = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
print(json.dumps([time.perf_counter() - start, peak, done.returncode, done.stdout, done.stderr]))
"""


@dataclass
class Measured:
    seconds: float
    peak_mb: float
    stdout: str
    stderr: str = ""


def measure(*arguments: object, expect: int = 0) -> Measured:
    command = [sys.executable, "-c", _GO_BETWEEN, sys.executable, *map(str, arguments)]
    seconds, peak_mb, status, stdout, stderr = json.loads(subprocess.check_output(command))
    if status != expect:
        raise RuntimeError(f"{arguments} exited with {status}:\n{stderr}")
    return Measured(seconds, peak_mb, stdout, stderr)


@contextmanager
def new_facts() -> Iterator[None]:
    """What runs inside finds no facts from before, and leaves none behind."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, CIQUERY_FACTS=folder):
        yield


def typical(results: list[Measured]) -> Measured:
    """The median time and the highest peak."""
    return Measured(median(item.seconds for item in results), max(item.peak_mb for item in results), results[0].stdout)
