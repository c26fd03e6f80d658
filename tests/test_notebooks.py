"""Notebooks on a real kernel, and their tables."""

import re
from pathlib import Path

import nbformat
import pandas as pd
from matplotlib import pyplot

from ciquery import answers, charts
from ciquery.notebook import on_lanes, recent, show, table, worst_first
from ciquery.report.document import PLAIN_HTML, plain_text
from ciquery.report.notebooks import execute
from tests.builders import FAIL, NOW, PASS, ROOT, Page, commit, sha
from tests.payloads import DAY, HOUR, MONDAY, WEEK, job, run

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
OPEN_ONCE = "import ciquery, functools; ciquery.open = functools.cache(ciquery.open)"


def outputs_of(paths, monkeypatch, data, explores=False):
    """By notebook. One kernel runs them all on one open history, so that nothing is worked out twice."""
    monkeypatch.setenv("CIQUERY_DATA", str(data))
    cells = [cell | {"id": f"{path.stem[:2]}-{cell.id}"} for path in paths for cell in nbformat.read(path, 4).cells]
    cells = [cell for cell in cells if explores or not cell["source"].startswith("Explorer(")]
    cells.insert(0, nbformat.v4.new_code_cell(OPEN_ONCE, id="open-once"))
    nbformat.write(nbformat.from_dict(nbformat.v4.new_notebook() | {"cells": cells}), "all.ipynb")
    outputs = {path.stem[:2]: [] for path in paths}
    for cell in execute(Path("all.ipynb"), {}).cells:
        assert [output for output in cell.get("outputs", ()) if output.output_type == "stream"] == []
        outputs.get(cell.id[:2], []).extend(output.data for output in cell.get("outputs", ()))
    return outputs


def openings(outputs):
    return {number: Page(own[0][PLAIN_HTML]).text for number, own in outputs.items()}


def test_no_notebook_is_saved_with_outputs():
    assert not any(cell.get("outputs") for path in NOTEBOOKS for cell in nbformat.read(path, 4).cells)


def test_on_the_sample_each_notebook_opens_with_its_answer_and_says_that_it_is_simulated(sample, monkeypatch):
    # The third runs in the browser's test, and the last is the report.
    outputs = outputs_of([*NOTEBOOKS[:2], *NOTEBOOKS[3:6]], monkeypatch, sample.query.cache.root)
    assert all(text.startswith("Simulated data") for text in openings(outputs).values())
    assert "not ready: openvino releases/2026/4; ready:" in openings(outputs)["02"]
    assert all(any("image/png" in data for data in own) for own in outputs.values())


def test_the_notebooks_run_on_an_empty_cache_without_a_chart(home, monkeypatch):
    home.load()
    outputs = outputs_of(NOTEBOOKS, monkeypatch, home.data)
    assert all(re.search("has no runs", text) for text in openings(outputs).values())
    assert sum("image/png" in data for own in outputs.values() for data in own) == 1  # The tour's own job.


def test_the_notebooks_show_one_run_of_long_ago(home, monkeypatch):
    home.load_runs(
        (made := run(7, MONDAY, FAIL), job(made, steps=[("Clone", 236)]), job(made, "test", FAIL, [("Check", 60)]))
    )
    told = openings(outputs_of(NOTEBOOKS, monkeypatch, home.data, explores=True))
    assert told["01"].startswith("build in CI takes the most runner time: 0.1 runner-hours.")
    assert "1 run of acme/widget, 8 Dec 2025 to 2 Mar 2026" in told["01"]
    assert told["02"].startswith("As of 2 March 2026, not ready: main.")
    assert told["03"].startswith("Slowdowns were not checked")
    assert told["04"].startswith("100% of 1 trunk run failed.")
    assert told["05"].startswith("CI used 0.1 runner-hours, 20% of them in jobs that failed")
    assert re.match("Run 7 of CI, of 2 March 2026, failed after 4m0.s. test failed, in the step Check.", told["06"])
    assert "CI report, 2026-W10" in told["07"]


def test_a_slowdown_names_its_commit(home):
    runs = [run(day + 1, MONDAY + day * DAY, sha=sha(day + 1)) for day in range(14)]
    ci = recent(
        home.load_runs(*((made, job(made, steps=[("Compile", 1200 if made["id"] > 8 else 600)])) for made in runs))
    )
    assert plain_text(answers.got_slower(ci, ci.slowdowns(level="any"))) == (
        "The step “Compile” of build in CI got slower on 10 March, from 10m00s to 20m00s. "
        "The cause is most likely “Change 9”. That costs 1.2 runner-hours a week."
    )


def test_only_a_cache_that_is_not_fresh_is_cut_off_and_lanes_without_runs_are_not_chosen(home):
    old = recent(home.load(run(1, NOW - 9 * WEEK), run(2, NOW - 5 * WEEK, event="pull_request")), "2w")
    assert (list(old.runs()["run_id"]), int(old.now.timestamp())) == (["2"], NOW - 5 * WEEK + 1)
    assert len(on_lanes(old, "trunk").runs()) == 1
    fresh = recent(home.load(*commit(3, at=NOW - HOUR, test=PASS)), "6w")
    assert fresh.query.until is None
    assert list(on_lanes(fresh, "trunk", "nightly").runs()["run_id"]) == ["3"]


def test_tables_show_durations_links_and_colours_and_lose_no_row():
    jobs = pd.DataFrame({"job": range(30), "outcome": [PASS] * 29 + [FAIL], "duration_s": 236, "error": None})
    markup = table(worst_first(jobs.assign(url="https://x.example/1"))).html()
    shown, _, folded = markup.partition("<summary>And 20 more</summary>")
    assert re.search('>29<.*?<span class="bad">failure.*?>3m56s<.*?<a href="https://x.example/1"', shown)
    assert (shown.count("3m56s"), folded.count("3m56s")) == (10, 20)
    assert "error" not in markup


def test_a_chart_of_nothing_becomes_a_sentence(home, monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.display", lambda *objects: shown.extend(objects))
    show(home.load(run(1, conclusion="cancelled")).failure_rates(), charts.failure_rates, if_empty="No verdicts.")
    assert [item.markdown() for item in shown] == ["No verdicts."]
    assert pyplot.get_fignums() == []
