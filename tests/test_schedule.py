"""The workflow that users copy: its own commands, against a local remote and the loopback server."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import ciquery
from tests.builders import LAST_WEEK, ROOT, add_simple

WORKFLOW = ROOT / "examples/ci-report.yml"
JOB = yaml.safe_load(WORKFLOW.read_text())["jobs"]["report"]
SCRIPTS = {step["name"]: step["run"] for step in JOB["steps"] if "run" in step}


def git(*arguments):
    return subprocess.run(["git", *map(str, arguments)], check=True, capture_output=True, text=True).stdout


class Runner:
    """A fresh machine with a fresh checkout."""

    def __init__(self, home, name):
        self.checkout, temp = home.path / name, home.path / f"{name}-temp"
        temp.mkdir()
        git("clone", "-q", (home.path / "remote.git").as_uri(), self.checkout)
        self.summary = temp / "summary.md"
        self.environment = os.environ | {
            "BRANCH": JOB["env"]["BRANCH"],
            "STORE": JOB["env"]["STORE"].replace("${{ github.workspace }}", str(self.checkout)),
            "RUNNER_TEMP": str(temp),
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "MAX_REQUESTS": "6",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }

    def succeeds(self, step):
        command = ["bash", "-eo", "pipefail", "-c", SCRIPTS[step]]
        return subprocess.run(command, cwd=self.checkout, env=self.environment).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="the workflow runs on Linux")
def test_the_cache_survives_from_day_to_day_and_a_failed_restore_never_overwrites_it(home, server):
    git("init", "-q", "--bare", "remote.git")
    for run_id in range(1, 9):
        add_simple(server, run_id, LAST_WEEK + run_id)
    monday, tuesday, broken = (Runner(home, name) for name in ("monday", "tuesday", "broken"))
    assert broken.succeeds("Restore")  # It saw no saved copy, and must not replace the one made meanwhile.
    assert all(map(monday.succeeds, ("Restore", "Sync", "Report", "Save")))
    assert "5 of 8 runs" in monday.summary.read_text(encoding="utf-8")
    assert all(map(tuesday.succeeds, ("Restore", "Sync", "Save")))
    assert len(server.asked("jobs$")) == 8

    assert broken.succeeds("Sync")
    assert not broken.succeeds("Save")
    git("-C", broken.checkout, "remote", "set-url", "origin", home.path / "unreachable")
    assert not broken.succeeds("Restore")

    git("clone", "-q", "--branch", "ciquery-data", "remote.git", "colleague")
    assert ciquery.open("colleague/data").runs()["has_details"].sum() == 8
    assert (home.path / "colleague/reports/index.html").exists()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_it():
    result = subprocess.run(["actionlint", str(WORKFLOW)], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")
