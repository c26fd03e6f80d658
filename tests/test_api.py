"""Filters, SQL, config and thin data."""

import csv
import inspect
import io
import json
import re
from datetime import UTC, date, datetime
from pathlib import Path

import pandas as pd
import pytest

import ciquery
from ciquery.cache import Cache
from ciquery.core import config
from ciquery.core.sources import Source, github_source
from ciquery.history import History
from tests.builders import GITHUB_CONFIG, NOW, PAGE, ROOT, rows
from tests.payloads import DAY, MONDAY, REPO, build, job, run

METHODS = [
    name
    for name, member in vars(History).items()
    if callable(member)
    and not name.startswith("_")
    and name not in ("where", "sql", "timeline", "compare", "commits", "suspects")
]


@pytest.fixture
def ci(home):
    home.configure(GITHUB_CONFIG)
    made = [
        run(1, name="Linux (x86) [gcc]"),
        run(2, MONDAY + DAY, name="Windows", branch="rel/a/b"),
        run(3, NOW - DAY, name="O'Mac"),
    ]
    return home.load_runs(*((item, job(item, f"job {item['id']}", steps=[(f"step {item['id']}", 9)])) for item in made))


FILTERS = [
    ({"pipeline": "Linux (x86) [gcc]"}, "1"),
    ({"pipeline": ["*[gcc]", "O'Mac"]}, "13"),
    ({"pipeline": []}, ""),
    ({"branch": "rel/*", "lane": "release"}, "2"),
    ({"job": "job 2"}, "2"),
    ({"step": "* 3", "project": "widget"}, "3"),
    ({"since": "2026-03-03"}, "23"),
    ({"until": date(2026, 3, 3)}, "1"),
    ({"since": "2026-W10", "until": "2026-W11"}, "12"),
    ({"since": pd.Timestamp("2026-03-02T01:00:01+01:00"), "until": datetime(2026, 4, 1, tzinfo=UTC)}, "2"),
    ({"since": "2d"}, "3"),
]


def test_filters_mean_the_same_for_every_table(ci):
    for filters, expected in FILTERS:
        by_sql = ci.where(**filters).sql("FROM runs ORDER BY run_id")
        frames = ci.runs(**filters), ci.jobs(**filters), ci.steps(**filters), by_sql
        assert {"".join(frame["run_id"]) for frame in frames} == {expected}, filters


@pytest.mark.parametrize(
    ("key", "name", "nearest"),
    [("pipeline", "Windoze", "Windows"), ("step", "stp 2", "step 2"), ("lane", "trunc", "trunk")],
)
def test_an_unknown_name_warns_and_suggests(ci, key, name, nearest):
    with pytest.warns(ciquery.CiqueryWarning, match=f"Did you mean '{nearest}'"):
        assert ci.step_durations(**{key: name}).empty


def test_wrong_arguments_name_themselves(ci):
    with pytest.raises(TypeError, match="Did you mean 'pipeline'"):
        ci.runs(pipline="x")
    with pytest.raises(ValueError, match="last tuesday"):
        ci.runs(since="last tuesday")
    with pytest.raises(ValueError, match="freq must be"):
        ci.step_durations(freq="Y")
    with pytest.raises(ciquery.CiqueryError, match=r"3 steps.*Narrow it"):
        ci.steps(max_rows=2)


def test_lanes_and_projects_follow_todays_config(ci, home):
    home.configure(
        f'[projects.other]\ngithub = "{REPO}"\ntrunk = "rel/a/b"\npipeline_aliases = {{ "O\'Mac" = "Windows" }}'
    )
    assert rows(home.open().steps().tail(2), "project lane pipeline") == [
        ("other", "trunk", "Windows"),
        ("other", "other", "Windows"),
    ]


def test_two_pipelines_never_share_a_name_and_a_renamed_one_keeps_its_history(home):
    home.configure(GITHUB_CONFIG + 'azure = "https://dev.azure.com/acme/widget"')
    same = [
        run(1, workflow_id=1, path="a.yml"),
        run(2, MONDAY + 1, workflow_id=2, path="b.yml"),
        build(3, MONDAY + 2, name="CI"),
    ]
    renamed = [run(4, MONDAY + 3, name="Old", workflow_id=9), run(5, MONDAY + 4, name="New", workflow_id=9)]
    assert list(home.load(*same, *renamed).runs()["pipeline"]) == [
        "CI (a.yml)",
        "CI (b.yml)",
        "CI (Azure)",
        "New",
        "New",
    ]


@pytest.fixture
def usual_columns(sample, sample_folder):
    """Each method's columns on the sample. The first test to ask saves them for all workers."""
    path = sample_folder.parent / "columns.json"
    if not path.exists():
        recent = sample.where(since="2d")
        (draft := Path("columns.json")).write_text(
            json.dumps({name: list(getattr(recent, name)()) for name in METHODS})
        )
        draft.replace(path)
    return json.loads(path.read_text())


@pytest.mark.parametrize("content", ["nothing", "one run", "undated page"])
def test_thin_data_gives_the_right_columns_and_no_exception(home, usual_columns, content):
    if content != "nothing":
        home.cli("import", home.save(run(1, conclusion=None)) if content == "one run" else home.save(PAGE, ".txt"))
    thin = home.open()
    for name in METHODS:
        frame = getattr(thin, name)()
        assert list(frame.columns) == usual_columns[name], name
        assert isinstance(frame.index, pd.RangeIndex), name
        assert type(frame) is pd.DataFrame
        assert frame.empty or content != "nothing", name
    assert thin.failure_rates(freq="W")["failure_rate"].isna().all()
    assert thin.runner_hours(by="kind", freq="D").empty
    assert thin.timeline("404").empty


def test_a_methods_help_names_its_arguments_and_only_columns_that_it_has(ci):
    for name in METHODS:
        method = getattr(ci, name)
        arguments = set(inspect.signature(method).parameters) - {"filters"}
        assert arguments <= set(re.findall(r"`(\w+)`", method.__doc__)), name
        listed = set(re.findall(r"\w+", re.sub(r"\(.*?\)", "", re.split("[Cc]olumns:", method.__doc__)[1])))
        if name not in ("rate_changes", "compare_releases"):  # They refer to the columns of another method.
            columns = set(method().columns)
            assert listed <= columns if name in ("runs", "jobs", "steps") else listed == columns, name


def test_sql_formats(home):
    home.load(run(1, display_title="=SUM(A1)\x1b[31m, é"))
    query = "SELECT title, pr_number, created_at, -1.5 AS n FROM runs"
    assert json.loads(home.cli("sql", query, "--format", "json").stdout) == [
        {"title": "=SUM(A1)\x1b[31m, é", "pr_number": None, "created_at": "2026-03-02T00:00:00+00:00", "n": -1.5}
    ]
    lines = list(csv.reader(io.StringIO(home.cli("sql", query, "--format", "csv").stdout)))
    assert lines[1] == ["'=SUM(A1), é", "", "2026-03-02T00:00:00+00:00", "-1.5"]
    assert home.cli("sql", "SELECT title FROM runs").stdout == "title\n=SUM(A1), é\n"


FORBIDDEN_SQL = [
    "COPY runs TO 'out.csv'",
    "DELETE FROM runs",
    "SELECT 1; COPY runs TO 'out.csv'",
    "ATTACH 'out.db'",
    "EXPLAIN ANALYZE COPY runs TO 'out.csv'",
    "FROM query('COPY runs TO ''out.csv''')",
    "SET enable_external_access = true",
    "FROM read_text('ciquery.toml')",
    "SELEKT 1",
    "SELECT nothing FROM runs",
    "SELECT 'x'::INT FROM runs",
    "",
]


def test_sql_can_only_read_the_three_tables(ci, home):
    before = (home.contents(), set(home.path.iterdir()))
    for query in FORBIDDEN_SQL:
        assert len(home.cli("sql", query, expect=1).stderr.splitlines()) == 1, query
        assert (home.contents(), set(home.path.iterdir())) == before, query


def test_a_mistake_in_sql_does_not_start_a_search_for_damage(ci, monkeypatch):
    monkeypatch.setattr(Cache, "damaged", lambda *_, **__: pytest.fail("the whole cache was read"))
    with pytest.raises(ciquery.CiqueryError, match="Could not convert"):
        ci.sql("SELECT pipeline::INT FROM runs")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[projects.a]\ntrunck = 'x'", "projects.a.trunck. Did you mean 'trunk'"),
        ("data = ", "Invalid value"),
        ("concurrency = 0", "concurrency must be"),
        ("timezone = 'Mars/Olympus'", "timezone must be"),
        ("projects = 3", "projects must be a table"),
        ("[projects.a]\ngithub = ['openvino']", "'openvino' is not a GitHub repository"),
        ("[projects.a]\nazure = ['https://dev.azure.com/org']", "an Azure project is a URL"),
        ("[projects.a]\nazure = ['https://me:hunter2@dev.azure.com/a/b']", "no login"),
        ("[projects.a]\ngithub = 'a/b'\n[projects.b]\ngithub = 'A/b'", "listed twice"),
        ("[projects.a]\noptional = ['a/b']", "optional must be"),
        ("[projects.a]\nwaivers = [{job = 'x', reason = 'y'}]", "expires must be a date"),
        ("[[failure_rules]]\ncategory = 'test'\nstep = '('", "regular expression"),
    ],
)
def test_a_wrong_config_is_one_clear_line(home, text, words):
    home.configure(text)
    (line,) = home.cli("status", expect=1).stderr.splitlines()
    assert "ciquery.toml" in line
    assert words in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    "written",
    [
        "a/b.js",
        "https://github.com/a/b.js/",
        "github.com/a/b.js",
        "git@github.com:a/b.js.git",
        "https://www.github.com/a/b.js/actions?x=1",
        "https://api.github.com/repos/a/b.js",
    ],
)
def test_a_repository_may_be_given_as_a_url(written):
    assert github_source(written) == Source("github", "a/b.js")


def test_the_config_is_found_from_below_and_data_is_relative_to_it(home, monkeypatch):
    (home.path / "ciquery.toml").write_bytes('data\xa0= "kept"\r\n'.encode("utf-16"))
    (home.path / "deep").mkdir()
    monkeypatch.chdir("deep")
    assert ciquery.open().path == home.path / "kept"
    monkeypatch.setenv("CIQUERY_DATA", "elsewhere")
    assert ciquery.open().path == home.path / "deep" / "elsewhere"


def test_the_shipped_config_names_both_projects():
    projects = config.load(ROOT / "ciquery.toml").projects
    assert list(projects) == ["openvino", "onnxruntime"]
    assert [source.key for source, optional in projects["onnxruntime"].sources.items() if optional] == [
        "azure:onnxruntime/onnxruntime"
    ]


def test_a_mistyped_folder_or_project_is_an_error(ci, home):
    assert "dta does not exist" in home.cli("status", "--data", "dta", expect=1).stderr
    assert "Did you mean 'widget'" in home.cli("check", "--project", "widgt", expect=2).stderr
