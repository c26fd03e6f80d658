"""The widgets that lead from a finding to a run's cause."""

from matplotlib import pyplot

from ciquery.core.workspace import forget_explorers
from ciquery.explore import Explorer
from ciquery.lab import explorer as explore
from tests.builders import FAIL, PASS, Page, commit
from tests.payloads import DAY, HOUR, MONDAY, WEEK, azure_job, build, job, run, timeline


def run_ids(explorer):
    return [value for _, value in explorer.choices["run"].options[1:]]


def text(widget):
    return Page(widget.value.partition("</style>")[2]).text


def test_a_finding_leads_to_its_pool_its_runs_a_timeline_and_a_cause(home):
    documents = []
    for number in range(1, 8):
        at, result, wait = (
            MONDAY + (number - 1) * DAY + 20 * HOUR,
            "failed" if number == 3 else "succeeded",
            1000 + 100 * (number % 4),
        )
        own = azure_job("j", "Test", result, at + wait, error="No space left on device" if number == 3 else None)
        documents += [build(number, at, result, wait=wait, queue={"name": "gpu"}), timeline(number, own)]
    explorer = Explorer(home.load(*documents, build(50, MONDAY + DAY, name="Docs")), "findings")
    assert len(run_ids(explorer)) == 8
    (label, _) = explorer.finding.options[1]
    assert "Jobs for the pool “gpu” waited" in label
    explorer.finding.index = 1
    assert (explorer.view.value, explorer.choices["pool"].value) == ("queues", "gpu")
    assert run_ids(explorer) == list("7362514")
    assert explorer.choices["run"].options[2][0].startswith("2026-03-04 20:00 · failure · took 10m00s · waited 21m40s")
    explorer.choices["run"].value = "3"
    assert "Test failed, in the step Compile: No space left on device" in text(explorer.output)
    assert "21m40s" in text(explorer.output) and "<img" in explorer.output.value
    assert pyplot.get_fignums() == []


def test_each_control_narrows_the_runs_and_none_is_dropped(home, monkeypatch):
    monkeypatch.setattr(explore, "MAX_OPTIONS", 3)
    first, second, third = run(1), run(2, MONDAY + HOUR, event="pull_request"), run(3, MONDAY + 2 * HOUR, name="Docs")
    home.load_runs(
        (first, job(first), job(first, "test", FAIL, [("Fetch", 5), ("Check", 9)])),
        (second, job(second), job(second, "test", steps=[("Fetch", 5)])),
        (third, job(third)),
    )
    explorer = Explorer(home.load(run(4, MONDAY + 3 * HOUR, branch="topic")))
    assert run_ids(explorer) == ["4", "3", "2"]
    explorer.page.value = 2
    assert (run_ids(explorer), text(explorer.count)[:6]) == (["1"], "4 runs")
    steps = [("branch", "main", "31"), ("branch", "", "432"), ("job", "test", "21"), ("step", "Check", "1")]
    for level, value, expected in [*steps, ("lane", "pull_request", "2")]:
        explorer.choices[level].value = value
        assert run_ids(explorer) == list(expected), level
    assert [explorer.choices[level].value for level in ("job", "step")] == ["test", ""]
    explorer.view.value = "failures"
    assert "<img" in explorer.output.value


def test_the_period_changes_no_red_since_and_an_empty_one_says_so(home, monkeypatch):
    drawn, draw = [], explore.charts.branch_health
    monkeypatch.setattr(explore.charts, "branch_health", lambda health: drawn.append(health) or draw(health))
    weeks = (commit(n + 1, at=MONDAY + n * WEEK, test=FAIL if n else PASS) for n in range(6))
    explorer = Explorer(home.load(*weeks, run(99, MONDAY, name="Retired")), "health")
    explorer.period.value = "2w"
    assert [list(health.dropna(subset="red_since")["red_since"].dt.day) for health in drawn] == [[9], [9]]
    assert [len(health) for health in drawn] == [2, 1]
    explorer.period.value = None
    explorer.choices["pipeline"].value = "Retired"
    explorer.period.value = "2w"
    assert text(explorer.count) == "No runs in this selection, 23 Mar to 6 Apr 2026."
    assert (explorer.choices["pipeline"].value, text(explorer.output)) == ("Retired", "Nothing ran in this period.")


def test_only_an_explorer_is_taken_out_of_a_notebook_that_is_saved(home):
    own, other = Explorer(home.open())._repr_mimebundle_(), {"text/plain": "A slider", "text/html": "<p>"}
    outputs = [{"data": dict(own)}, {"data": dict(other)}, {"text": "printed"}]
    forget_explorers({"type": "notebook", "content": {"cells": [{"outputs": outputs}, {}]}}, path="a.ipynb")
    assert len(own) == 2
    assert outputs == [{"data": {"text/plain": "Run the notebook to explore."}}, {"data": other}, {"text": "printed"}]
