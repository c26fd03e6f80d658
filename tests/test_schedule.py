"""The workflow that users copy: its own commands, against a local remote and the loopback server."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import ciquery
from tests.builders import LAST_WEEK, ROOT, YESTERDAY, add_simple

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
            "GITHUB_OUTPUT": str(temp / "output"),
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
    assert "50% of the 8 runs" in monday.summary.read_text(encoding="utf-8")
    assert all(map(tuesday.succeeds, ("Restore", "Sync", "Save")))
    assert len(server.asked("jobs$")) == 8

    assert broken.succeeds("Sync")
    assert not broken.succeeds("Save")
    git("-C", broken.checkout, "remote", "set-url", "origin", home.path / "unreachable")
    assert not broken.succeeds("Restore")

    git("clone", "-q", "--branch", "ciquery-data", "remote.git", "colleague")
    assert ciquery.open("colleague/data").runs()["has_details"].sum() == 8
    assert (home.path / "colleague/reports/index.html").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="the workflow runs on Linux")
@pytest.mark.parametrize(("tests", "status"), [("success", 0), ("failure", 1)])
def test_the_release_workflow_judges_its_own_commit_while_it_runs(home, server, tests, status):
    released = add_simple(server, 1, conclusion=tests, branch="rel/1")["head_sha"]
    add_simple(
        server, 2, YESTERDAY + 600, None, branch="rel/1", name="Release", event="workflow_dispatch", sha=released
    )
    server.heads["rel/1"] = add_simple(server, 3, YESTERDAY + 900, branch="rel/1")["head_sha"]
    script = yaml.safe_load((ROOT / "examples/release.yml").read_text())["jobs"]["verdict"]["steps"][-1]["run"]
    environment = os.environ | {"GITHUB_REF_NAME": "rel/1", "GITHUB_SHA": released, "RUNNER_TEMP": str(home.path)}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert subprocess.run(["bash", "-e", "-c", script], env=environment).returncode == status


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_examples():
    result = subprocess.run(["actionlint", *ROOT.glob("examples/*.yml")], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")
