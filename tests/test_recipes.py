"""The recipes of docs/architecture.md, applied to a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys

import pandas as pd

from tests.builders import GITHUB_CONFIG, NOW, ROOT, add_simple, rerun, rows
from tests.payloads import DAY, job_list, run, stamp
from tests.server import answer

# One process runs every command, since each start compiles and imports the copy anew.
DRIVER = """
import json, sys
import ciquery
from ciquery.cli import main
from click.testing import CliRunner

for arguments in json.loads(sys.argv[1]):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    if arguments[0] == "sql":
        print(json.dumps([list(row.values()) for row in json.loads(result.stdout)]))
print(json.dumps(ciquery.open().query.rows("SELECT count(*) AS n FROM stored_artifacts")))
"""


def apply_recipes(folder):
    """Each change is a file's name, and lines to keep, remove or add."""
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    changes = "".join(re.findall(r"(?s)```diff\n(.*?)```", page))
    for name, change in re.findall(r"(?m)^--- (.+)\n((?:(?!--- ).*\n)+)", changes):
        lines, path = change.splitlines(keepends=True), folder / name
        before, after = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        text = path.read_text(encoding="utf-8") if before else ""
        assert text.count(before) == 1, f"The recipe no longer fits {name}: {before}"
        path.write_text(text.replace(before, after), encoding="utf-8")


def test_each_recipe_does_what_it_says(home, server):
    site = home.path.parent / "site"
    for name in ("ciquery", "notebooks"):
        shutil.copytree(ROOT / name, site / name)
    apply_recipes(site)

    shutil.copytree(ROOT / "tests/released/cache-2", home.data)
    home.configure(f'{GITHUB_CONFIG}kite = ["{server.url}/flyers"]')
    add_simple(server, 50)
    again, *jobs = rerun(41, display_title="Second time lucky")
    cancelled = [run(60 + number, conclusion="cancelled", name="Slow") for number in range(3)]
    saved = home.save([run(40, artifact_count=7), *cancelled, again, job_list(jobs)])
    kite = {"kite_id": "k1", "team": "flyers", "flow": "Fly", "passed": False, "at": stamp(NOW - DAY)}
    artifacts = {"total_count": 2, "artifacts": [{"name": "wheel", "files": 3}, {"name": "docs", "files": 9}] * 2}
    replies = {"artifacts": answer(200, artifacts), "builds": answer(200, [kite])}
    server.fault = lambda request: replies.get(request.path.rpartition("/")[2])

    def sql(query):
        return ["sql", query, "--format", "json"]

    pools = sql("SELECT DISTINCT pool FROM jobs WHERE run_id = '1'")
    commands = [
        pools,
        ["import", str(saved), str(home.save(kite | {"kite_id": "k2", "passed": True}))],
        ["import", str(home.save(run(40, updated=NOW)))],
        pools,
        ["sync"],
        ["import", str(home.save(run(50, NOW - DAY, updated=NOW)))],
        sql("SELECT run_id, artifact_count FROM runs WHERE run_id IN ('1', '40', '50') ORDER BY 1"),
        sql("SELECT run_id, project, pipeline, outcome FROM runs WHERE provider = 'kite' ORDER BY 1"),
        ["report", "--week", "2026-W10", "--out", "out"],
    ]
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run([sys.executable, "-c", DRIVER, json.dumps(commands)], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()

    as_read, as_saved, counts, kites, artifact_rows = map(json.loads, done.stdout.splitlines())
    assert as_read == as_saved == [["LINUX"]]
    assert json.loads((home.data / "format.json").read_text())["format"] == 5
    assert counts == [["1", None], ["40", 7], ["50", 2]]
    assert rows(pd.read_parquet("data/artifacts"), "run_id name files") == [("50", "docs", 9), ("50", "wheel", 3)]
    assert artifact_rows == [{"n": 2}]
    assert kites == [["k1", "widget", "Fly", "failure"], ["k2", "widget", "Fly", "success"]]
    assert re.search(r"(?s)### Re-runs.*Second time lucky", (home.path / "out/report.md").read_text(encoding="utf-8"))
    assert "was cancelled in 3 of 3 runs" in (home.path / "out/report.md").read_text(encoding="utf-8")
