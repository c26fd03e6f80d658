"""What each chart draws is what its frame holds."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure

from ciquery import charts
from ciquery.notebook import notable_run
from tests import hostile
from tests.builders import PAGE
from tests.payloads import MONDAY, WEEK, azure_job, build, job, run, timeline

FRAMES = {
    "azp_requests": lambda ci: ci.azp_requests(),
    "branch_health": lambda ci: ci.branch_health(),
    "breakages": lambda ci: ci.breakages(),
    "chronic_failures": lambda ci: ci.chronic_failures(),
    "comparison": lambda ci: ci.compare({"lane": "pull_request"}, {"lane": "release"}),
    "coverage": lambda ci: ci.coverage(),
    "duration_trend": lambda ci: ci.step_durations(freq="D"),
    "failing_tests": lambda ci: ci.failing_tests(),
    "failure_causes": lambda ci: ci.failure_causes(),
    "failure_heatmap": lambda ci: ci.failure_rates(by="job", freq="W"),
    "failure_rates": lambda ci: ci.failure_rates(),
    "failure_split": lambda ci: ci.failure_split(),
    "failure_trend": lambda ci: ci.failure_rates(freq="W"),
    "feedback_times": lambda ci: ci.feedback_times(by="pipeline"),
    "feedback_trend": lambda ci: ci.feedback_times(freq="W"),
    "flaky_jobs": lambda ci: ci.flaky_jobs(),
    "hours_trend": lambda ci: ci.runner_hours(freq="W"),
    "job_steps": lambda ci: ci.steps().head(20),
    "critical_path": lambda ci: ci.critical_path(),
    "machine_failures": lambda ci: ci.machine_failures(),
    "machines": lambda ci: ci.machines(),
    "runner_load": lambda ci: ci.runner_load(),
    "targets": lambda ci: ci.targets(),
    "what_if": lambda ci: ci.what_if(),
    "queue_by_hour": lambda ci: ci.queue_times(by="hour"),
    "queue_times": lambda ci: ci.queue_times(),
    "queue_trend": lambda ci: ci.queue_times(freq="W"),
    "runner_hours": lambda ci: ci.runner_hours(),
    "slowdowns": lambda ci: ci.slowdowns(),
    "slowest_steps": lambda ci: ci.step_durations(),
    "step_stack": lambda ci: ci.step_durations(freq="M"),
    "step_history": lambda ci: ci.steps().head(500),
    "timeline": lambda ci: ci.timeline(notable_run(ci)),
    "timeout_headroom": lambda ci: ci.timeout_headroom(),
}
DAY_1, DAY_8, DAY_15 = pd.date_range("2026-03-02", periods=3, freq="7D", tz="UTC")
SHARED = {"project": "p", "pipeline": "CI", "lane": "trunk", "estimate": False, "partial": False, "n": 9}


def draw(chart, **columns):
    return getattr(charts, chart)(pd.DataFrame(SHARED | columns), ax=Figure().add_subplot())


def by_row(ax, pairs):
    """Each row's name, with the numbers drawn in it."""
    names = [label.get_text().splitlines()[0] for label in ax.get_yticklabels()]
    return [(name, *(x for x, y in pairs if round(y) == row)) for row, name in enumerate(names)]


def marks(ax):
    """Where bars end, then where lines end, then the dots."""
    bars = [(bar.get_x() + bar.get_width(), bar.get_center()[1]) for bar in ax.patches]
    lines = [
        end
        for item in ax.collections
        if isinstance(item, LineCollection)
        for ends in item.get_segments()
        for end in ends
    ]
    dots = [dot for item in ax.collections if isinstance(item, PathCollection) for dot in item.get_offsets()]
    return by_row(ax, bars + lines + dots)


def cells(ax):
    """Of a heat map: row, column and value."""
    names, columns = (
        [label.get_text().splitlines()[0] for label in axis.get_ticklabels()] for axis in (ax.yaxis, ax.xaxis)
    )
    values = np.ndenumerate(ax.images[0].get_array().filled(np.nan))
    return {(names[row], columns[column], value) for (row, column), value in values if not np.isnan(value)}


def states(ax):
    return by_row(ax, [(text.get_text(), text.get_position()[1]) for text in ax.texts[1:]])


def lines(ax):
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    return {
        name: {pd.Timestamp(day).day: value for day, value in zip(*line.get_data(), strict=True) if value == value}
        for name, line in zip(names, ax.lines, strict=True)
    }


def dots(ax):
    return [(dates.num2date(x).day, y) for x, y in ax.collections[0].get_offsets()]


def trend(column, **others):
    columns = {"pipeline": list("aab"), "period": [DAY_1, DAY_15, DAY_8], column: [0.25, 0.5, 0.75]}
    return columns | others, lines, {"a": {2: 0.25, 16: 0.5}, "b": {9: 0.75}}


def at(*seconds):
    return [DAY_1 + pd.Timedelta(seconds=value) for value in seconds]


AB = ["a", "b"]
SPREAD = {"median_s": [10, 30], "p90_s": [20, 45]}
COUNTS = {"passed": 3, "failed": 1}
DRAWN = {
    "targets": (
        {"name": ["cost"], "target": 50, "trend": [[25, 100]], "periods": [["2026-W10", "2026-W11"]]},
        lambda ax: [list(line.get_ydata()) for line in ax.lines],
        [[0.5, 2], [1, 1]],
    ),
    "critical_path": (
        {"job": AB, "share": 1, "starts_at_s": [60, 0], "waiting_s": [10, 5], "running_s": [30, 55]}
        | {"gain_s": 9, "median_s": 100, "runs": 9},
        marks,
        [("b", 5, 60), ("a", 70, 100)],
    ),
    "machine_failures": (
        {"job": ["a"], "runner": "box", "failures": 9, "tries": 10, "failures_elsewhere": 1, "tries_elsewhere": 20},
        marks,
        [("a", 0.9), ("on all other runners", 0.05)],
    ),
    "machines": (
        {"runner": AB, "busy_h": [2, 7], "jobs": 4, "bad_jobs": [[], ["j"]], "first_seen": DAY_1, "last_seen": DAY_8},
        marks,
        [("b", 7), ("a", 2)],
    ),
    "runner_load": (
        {"name": "gpu", "at": [DAY_1, DAY_8], "running": [2, 1], "waiting": [5, 0]},
        lambda ax: [area.get_paths()[0].vertices[:, 1].max() for area in ax.collections],
        [2, 7],
    ),
    "what_if": (
        {"median_s": [100], "replayed_s": 80, "after_s": 50, "is_changed": True}
        | {"waited_h": 2, "replayed_waited_h": 4, "after_waited_h": None, "no_prediction": "off"},
        lambda ax: [bar.get_width() for bar in ax.patches],
        [1, 0.8, 0.5, 0, 0.5, 1, 0, 0],
    ),
    "step_stack": (
        {"job": "j", "step": list("aab"), "period": [DAY_1, DAY_8, DAY_8], "median_s": [60, 90, 40]}
        | {"per_job": [1, 1, 0.5], "shard_group": None},
        lambda ax: [bar.get_y() + bar.get_height() for bar in ax.patches],
        [60, 90, 60, 110],
    ),
    "failure_split": (
        {"origin": ["infrastructure", "code", "unknown"], "failures": [1, 2, 1], "share": [0.25, 0.5, 0.25]}
        | {"wasted_h": [2, 2, 0], "wasted_share": [0.5, 0.5, 0]},
        marks,
        [("trunk", 0.25, 0.75, 1, 0.5, 1, 1)],
    ),
    "azp_requests": (
        {"pipeline": list("aabbb"), "state": ["ran", "ran", "ran", "missing", "unknown"]},
        marks,
        [("b", 1, 2, 3), ("a", 2, 2, 2)],
    ),
    "branch_health": (
        {
            "pipeline": AB,
            "branch": "main",
            "state": ["green", "red"],
            "red_since": [None, DAY_8],
            "last_run_at": DAY_15,
            "runs": 4,
        },
        states,
        [("b", "red, 09 Mar"), ("a", "green")],
    ),
    "breakages": (
        {"job": list("abc"), "cause": [1, 1, 2], "cause_runs": [30, 30, 8], "started_at": DAY_1, "ended_at": DAY_8},
        marks,
        [("a", 30), ("c", 8)],
    ),
    "chronic_failures": (
        {"pipeline": AB, "state": "red", "job_pass_rate": [0.5, 0.9], "job_pass_rate_before": [0.75, 0.8]}
        | {"newly_failing": [["x"], []]},
        marks,
        [("a", 0.5, 0.75), ("b", 0.9, 0.8)],
    ),
    "comparison": (
        {
            "pipeline": AB,
            "failure_rate_before": [0.1, 0.8],
            "failure_rate_after": [0.2, 0.3],
            "change": [0.1, -0.5],
            "changed": False,
        }
        | {f"{name}_{side}": 1 for name in COUNTS for side in ("before", "after")},
        marks,
        [("b", 0.8, 0.3, 0.8, 0.3), ("a", 0.1, 0.2, 0.1, 0.2)],
    ),
    "coverage": (
        {
            "provider": "github",
            "source": "a/b",
            "week": ["2026-W10", "2026-W11"],
            "runs": [4, 10],
            "with_details": [1, 10],
            "gap_h": 0,
        },
        cells,
        {("a/b", "W10", 0.25), ("a/b", "W11", 1)},
    ),
    "duration_trend": trend("median_s"),
    "failing_tests": (
        {"test": AB, "commits": [7, 2], "flakes": [3, 0], "branches": 1},
        marks,
        [("a", 4, 7), ("b", 2, 2)],
    ),
    "failure_causes": (
        {"step": "x", "message": AB, "category": "test", "failures": [7, 2]},
        marks,
        [("a", 7), ("b", 2)],
    ),
    "failure_heatmap": (
        trend("failure_rate", **COUNTS)[0],
        cells,
        {("a", "02", 0.25), ("a", "16", 0.5), ("b", "09", 0.75)},
    ),
    "failure_rates": (
        {
            "pipeline": AB,
            "failure_rate": [0.2, 0.6],
            "rate_low": [0.1, 0.5],
            "rate_high": [0.3, 0.7],
            "first_try_failure_rate": [0.4, 0.9],
        }
        | COUNTS,
        marks,
        [("b", 0.5, 0.7, 0.9, 0.6), ("a", 0.1, 0.3, 0.4, 0.2)],
    ),
    "failure_trend": trend("failure_rate", **COUNTS),
    "feedback_times": (
        {"pipeline": AB, "regular": True, "waiting_s": [2, 7]} | SPREAD,
        marks,
        [("b", 30, 7, 30, 45), ("a", 10, 2, 10, 20)],
    ),
    "feedback_trend": trend("median_s"),
    "flaky_jobs": (
        {"job": AB, "wasted_h": [3, 1], "waited_h": [4, None], "flakes": 2, "commits": 9},
        marks,
        [("a", 3, 7), ("b", 1, 1)],
    ),
    "hours_trend": trend("runner_h", with_details=4),
    "job_steps": ({"step": AB, "duration_s": [236, 154], "outcome": "success"}, marks, [("a", 236), ("b", 154)]),
    "queue_by_hour": ({"pool": AB, "hour": [0, 23]} | SPREAD, cells, {("a", "0", 10), ("b", "23", 30)}),
    "queue_times": ({"pool": AB, "starved": False} | SPREAD, marks, [("b", 30, 30, 45), ("a", 10, 10, 20)]),
    "queue_trend": trend("p90_s", waited_h=1),
    "runner_hours": (
        {"pipeline": AB, "runner_h": [40, 5], "low_h": [35, 5], "high_h": [44, 5], "with_details": 4},
        marks,
        [("a", 40, 35, 44), ("b", 5, 5, 5)],
    ),
    "slowdowns": (
        {
            "job": "j",
            "step": AB,
            "before_s": [60, 90],
            "after_s": [80, 30],
            "changed_at": DAY_8,
            "ended_at": None,
            "n_after": 9,
            "hours_per_week": 2,
        },
        marks,
        [("a", 60, 80, 60, 80), ("b", 90, 30, 90, 30)],
    ),
    "slowest_steps": ({"step": AB, "total_h": [1, 2]} | SPREAD, marks, [("b", 30, 30, 45), ("a", 10, 10, 20)]),
    "step_history": (
        {
            "step": "a",
            "started_at": [DAY_1, DAY_8, DAY_15],
            "duration_s": [10, 20, 30],
            "outcome": ["success", "failure", "success"],
        },
        dots,
        [(2, 10), (16, 30)],
    ),
    "timeline": (
        {
            "run_id": "1",
            "job": AB,
            "attempt": 1,
            "outcome": "success",
            "ended_last": [False, True],
            "duration_s": [55, 20],
            "queued_at": at(0, 60),
            "started_at": at(5, 70),
            "finished_at": at(60, 90),
        },
        marks,
        [("a", 5, 60), ("b", 70, 90)],
    ),
    "timeout_headroom": (
        {"job": AB, "used": [0.9, 0.25], "at_risk": [True, False], "timeout_s": 600, "p90_s": [540, 150]},
        marks,
        [("a", 1, 0.9), ("b", 1, 0.25)],
    ),
}


@pytest.mark.parametrize("chart", charts.__all__)
def test_a_chart_draws_its_frames_values_beside_their_names(chart):
    columns, read, expected = DRAWN[chart]
    assert read(draw(chart, **columns)) == expected


def test_a_frame_saved_before_hours_had_a_range_still_draws():
    assert marks(draw("runner_hours", pipeline=AB, runner_h=[40, 5], with_details=4))[0][:2] == ("a", 40)


@pytest.mark.parametrize("content", ["sample", "hostile", "undated", "empty"])
def test_every_chart_draws_on_the_users_axes_without_a_warning(home, sample, content):
    if content == "undated":
        home.cli("import", home.save(PAGE, ".txt"))
    ci = (
        sample.where(since="5w") if content == "sample" else hostile.load(home) if content == "hostile" else home.open()
    )
    assert sorted(FRAMES) == charts.__all__
    for name, frame_of in FRAMES.items():
        ax, frame = Figure(figsize=(9.5, 6), dpi=30, layout="constrained").add_subplot(), frame_of(ci)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert getattr(charts, name)(frame, ax=ax) is ax
            FigureCanvasAgg(ax.figure).draw()
        texts = " ".join(text.get_text() for text in ax.texts)
        assert ("SIMULATED" in texts) == (content == "sample"), name
        assert content not in ("sample", "empty") or ("Nothing to show" in texts) == (content == "empty"), name
        assert all(len(line) <= 60 for label in ax.get_yticklabels() for line in label.get_text().splitlines()), name


def test_a_week_without_runs_is_a_gap_and_time_reads_as_minutes(home):
    ci = home.load_runs(*((made, job(made, steps=[("Build", 250)])) for made in (run(1), run(2, MONDAY + 2 * WEEK))))
    ax = charts.duration_trend(ci.step_durations(freq="W"))
    assert list(map(str, ax.lines[0].get_ydata())) == ["250.0", "nan", "250.0"]
    assert "4m" in [label.get_text() for label in ax.get_yticklabels()]
    pyplot.close("all")


def subtitle(ax):
    return ax.texts[0].get_text().replace("\n", " · ")


def test_the_axis_spans_the_whole_window(home):
    ci = home.load(run(1, MONDAY + WEEK))
    ax = charts.failure_trend(ci.failure_rates(freq="W", since="2026-W09", until="2026-W14"), Figure().add_subplot())
    assert list(map(str, ax.lines[0].get_ydata())) == ["nan", "nan", "0.0", "nan", "nan"]
    assert "23 Feb to 29 Mar 2026" in subtitle(ax)


def test_the_health_chart_keeps_a_blocked_branch_and_says_what_it_left_out():
    """The blocked branch is the least active of nine, and its pipeline has gone stale."""
    columns = {"branch": [f"rel/{n}" for n in range(9)], "state": ["stale"] + ["green"] * 8, "runs": 1}
    ax = draw("branch_health", red_since=[DAY_1] + [None] * 8, last_run_at=at(*range(9)), **columns)
    assert states(ax) == [("CI", "red, 02 Mar", *["green"] * 6)]
    assert "left out: 2 green" in subtitle(ax)


def test_a_chart_says_how_many_rows_it_left_out_and_gives_each_a_name_of_its_own():
    names = [f"Tests of the storage service in variant {n} with all the optional features enabled" for n in range(30)]
    ax = draw("queue_times", job=names, median_s=range(30), p90_s=40, starved=False)
    assert [re.findall(r"\d+", label.get_text()) for label in ax.get_yticklabels()] == [[str(n)] for n in range(12)][
        ::-1
    ]
    assert "12 of 30 shown" in subtitle(ax)


def test_a_large_azure_runs_timeline_keeps_its_wait_and_its_failure(home):
    records = [azure_job(f"j{n}", f"job {n}", "failed" if n == 1 else "succeeded", MONDAY + 300 + n) for n in range(9)]
    ci = home.load(build(1, wait=300), timeline(1, [record for own in records for record in own]))
    ax = charts.timeline(ci.timeline(1), Figure().add_subplot(), top=3)
    assert marks(ax) == [("job 0", 300, 900), ("job 1", 0, 901), ("job 8", 0, 908)]
