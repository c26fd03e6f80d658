"""What was released keeps working. Add to the files under released/; never change or remove what is there."""

import inspect
import json
import shutil

import pandas as pd
import pytest

import ciquery
import ciquery.report
from ciquery import answers, charts, explore, notebook, sample
from ciquery.cli import main
from ciquery.core import config
from tests.builders import FAIL, GITHUB_CONFIG, PASS, ROOT, rows, sha
from tests.payloads import job, quirks, run

RELEASED = ROOT / "tests/released"
ARGUMENTS = {"sql": ("FROM runs",), "timeline": ("1",), "compare": ({}, {})}
ARGUMENTS |= {"commits": ("a" * 7, "b" * 7), "suspects": (pd.DataFrame({"last_good_sha": [], "first_bad_sha": []}),)}


def public_names(ci):
    """Lists that may only grow at the end (arguments), or anywhere (the rest)."""

    def arguments(function):
        return [item.name for item in inspect.signature(function).parameters.values() if item.kind != item.VAR_KEYWORD]

    methods = {name: getattr(ci, name) for name in dir(ci) if inspect.ismethod(getattr(ci, name)) and name[0] != "_"}
    functions = {f"History.{name}": method for name, method in methods.items()}
    functions |= {f"charts.{name}": getattr(charts, name) for name in charts.__all__}
    others = (
        ciquery.open,
        ciquery.report.weekly,
        explore.Explorer,
        sample.openvino_job,
        notebook.banner,
        notebook.table,
    )
    helpers = """first_step first_timings series_checked notable_run longest_job_steps failed_jobs recent on_lanes show
        worst_first"""
    functions |= {item.__name__: item for item in (*others, *(getattr(notebook, name) for name in helpers.split()))}
    sentences = "verdicts can_ship slowest lasting got_slower what_fails time_spent one_run"
    functions |= {f"answers.{name}": getattr(answers, name) for name in sentences.split()}
    report = ciquery.report.weekly(ci, "2026-W10")
    results = report.to_dict()
    return {
        "arguments": {name: arguments(function) for name, function in functions.items()},
        "columns": {
            name: list(method(*ARGUMENTS.get(name, ()))) for name, method in methods.items() if name != "where"
        },
        "commands": {
            name: [option for item in command.params for option in item.opts] for name, command in main.commands.items()
        },
        "report": {
            "methods": [name for name in dir(type(report)) if name[0] != "_"],
            "json": list(results),
            "tables": list(results["tables"]),
        },
    }


@pytest.fixture
def released_cache(home):
    shutil.copytree(RELEASED / "cache-1", home.data)
    shutil.copy(RELEASED / "ciquery.toml", home.path)
    return home.open()


def test_public_names_arguments_and_columns_are_all_still_there(released_cache):
    today = public_names(released_cache)
    for kind, entries in json.loads((RELEASED / "names.json").read_text()).items():
        for name, items in entries.items():
            assert set(items) <= set(today[kind][name]), (kind, name)
            assert kind != "arguments" or today[kind][name][: len(items)] == items, name


def test_every_released_config_key_is_still_read():
    settings = config.load(RELEASED / "ciquery.toml")
    project = settings.projects["widget"]
    assert (settings.concurrency, settings.timeout_seconds, settings.fresh_hours, str(settings.timezone)) == (
        4,
        30,
        48,
        "Europe/London",
    )
    assert (project.required_on("rel/1"), project.waivers[0].job, project.retention_days.azure) == (["CI"], "gpu*", 60)


def test_a_cache_of_format_1_opens_whole_and_takes_more(released_cache, home):
    ci = released_cache
    expected_runs = [
        ("github", "1", "trunk", 2, "success", "failure", 1805, True),
        ("github", "2", "pull_request", 1, "running", "running", None, False),
        ("azure", "7", "trunk", 1, "failure", "failure", 600, True),
    ]
    columns = "provider run_id lane attempt outcome first_outcome duration_s has_details"
    assert rows(ci.runs(project="widget", until="2027-01-01"), columns) == expected_runs
    assert rows(ci.jobs(until="2027-01-01"), "job attempt duration_s error") == [
        ("test", 1, 1800, "2 tests failed"),
        ("test", 2, 1800, None),
        ("Build", 1, 600, "ran longer than the maximum time of 10 minutes"),
    ]
    assert list(ci.steps()["duration_s"]) == [1800, 1800, 600, 2, 0, 3723, 0, 120]
    assert rows(ci.timeout_headroom(), "job timeout_s") == [("Build", 600), ("test", 3600)]
    assert rows(ci.azp_requests(), "pr_number pipeline") == [(42, "Packaging")]
    assert rows(ci.coverage(since="2026-W10", until="2026-W11").head(2), "runs gap_h") == [(2, 0), (1, 0)]
    assert rows(home.load(job(run(1), "late", attempt=2)).runs().head(1), columns) == expected_runs[:1]
    assert len(ci.steps()) == 9


def test_a_cache_of_format_2_opens_with_its_branches_tags_and_commits(home):
    shutil.copytree(RELEASED / "cache-2", home.data)
    home.configure(GITHUB_CONFIG)
    ci = home.open()
    assert rows(ci.steps(), "run_id job outcome") == [("1", "gpu", FAIL), ("3", "gpu", PASS), ("9", "gpu", FAIL)]
    assert rows(ci.commits(sha(1), sha(3)), "title pr_number") == [("Two (#2)", 2), ("Three", None)]
    assert rows(ci.blockers("v1"), "branch job trunk_fix_sha") == [("rel/1", "gpu", sha(3))]
    assert "codecov" in set(ci.required_results(branch="rel/1")["job"])


@pytest.mark.parametrize("cache", ["cache-2-quirks", "cache-3", "cache-4", None])
def test_old_and_new_caches_and_their_plain_files_agree_on_what_a_run_was(home, cache):
    """The caches hold `quirks()`, as their releases imported them."""
    if cache:
        shutil.copytree(RELEASED / cache, home.data)
    else:
        home.load(*quirks())
    columns = "run_id event branch has_details rerun first_outcome"
    expected = [
        ("1", "push", "main", True, False, "skipped"),
        ("2", "push", "main", True, True, "success"),
        ("3", "push", "main", True, False, "cancelled"),
        ("4", "schedule", "main", False, False, "success"),
        ("5", "merge_queue", "rel/1", False, False, "success"),
    ]
    before = home.contents()
    assert rows(home.open().runs(), columns) == expected
    assert rows(home.open().runs().tail(1), "pr_number") == [(12,)]
    assert rows(home.open().jobs(), "job queue_s") == [("lint", None), ("test", 5)]
    assert home.contents() == before
    assert rows(home.load().runs(), columns) == expected
    assert sorted(rows(pd.read_parquet("data/runs"), columns)) == expected
