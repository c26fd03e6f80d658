"""Notebooks on a real kernel, their charts, and their widgets."""

import io
import warnings

import nbformat
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from ciquery import charts
from ciquery.explore import VIEWS, Explorer
from ciquery.notebook import notable_run, table
from ciquery.report.publish import execute
from tests import hostile
from tests.builders import NOW, PAGE, ROOT
from tests.payloads import MONDAY, WEEK, job, run

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
FRAMES = {
    "azp_requests": lambda ci: ci.azp_requests(),
    "branch_health": lambda ci: ci.branch_health(),
    "comparison": lambda ci: ci.compare({"lane": "pull_request"}, {"lane": "release"}),
    "coverage": lambda ci: ci.coverage(),
    "duration_trend": lambda ci: ci.step_durations(freq="D"),
    "failure_causes": lambda ci: ci.failure_causes(),
    "failure_heatmap": lambda ci: ci.failure_rates(by="job", freq="W"),
    "failure_rates": lambda ci: ci.failure_rates(),
    "failure_trend": lambda ci: ci.failure_rates(freq="W"),
    "flaky_jobs": lambda ci: ci.flaky_jobs(),
    "hours_trend": lambda ci: ci.runner_hours(freq="W"),
    "job_steps": lambda ci: ci.steps().head(20),
    "queue_by_hour": lambda ci: ci.queue_times(by="hour"),
    "queue_times": lambda ci: ci.queue_times(),
    "queue_trend": lambda ci: ci.queue_times(freq="W"),
    "runner_hours": lambda ci: ci.runner_hours(),
    "slowdowns": lambda ci: ci.slowdowns(),
    "slowest_steps": lambda ci: ci.step_durations(),
    "step_history": lambda ci: ci.steps().head(500),
    "timeline": lambda ci: ci.timeline(notable_run(ci)),
    "timeout_headroom": lambda ci: ci.timeout_headroom(),
}


def outputs_of(path, data):
    outputs = [output for cell in execute(path, {"data": str(data)}).cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.output_type == "stream"] == []
    return [output.data for output in outputs]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_each_notebook_runs_on_the_sample_and_says_that_it_is_simulated(sample_folder, path):
    assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells)
    outputs = outputs_of(path, sample_folder)
    assert "Simulated data" in outputs[0]["text/html"]
    assert any("image/png" in data or "<img" in data.get("text/html", "") for data in outputs)


@pytest.mark.parametrize("runs", [0, 1])
def test_the_notebooks_run_on_almost_nothing(home, runs):
    home.load_runs(*[(made := run(1, NOW - WEEK), job(made))] * runs)
    together = nbformat.v4.new_notebook()
    for path in NOTEBOOKS:  # One kernel for all of them, to save starting six more.
        for cell in nbformat.read(path, 4).cells:
            together.cells.append(cell | {"id": f"{path.stem}-{cell.id}"})
    nbformat.write(nbformat.from_dict(together), "all.ipynb")
    text = "".join(data.get("text/html", "") for data in outputs_of(home.path / "all.ipynb", home.data))
    assert "Simulated" not in text
    assert ("The cache has no runs in this selection" in text) == (runs == 0)


@pytest.mark.parametrize("content", ["sample", "hostile", "undated", "empty"])
def test_every_chart_draws_on_the_users_axes_without_a_warning(home, sample, content):
    if content == "undated":
        home.cli("import", home.save(PAGE, ".txt"))
    ci = (
        sample.where(since="4w") if content == "sample" else hostile.load(home) if content == "hostile" else home.open()
    )
    assert sorted(FRAMES) == charts.__all__
    for name, frame_of in FRAMES.items():
        ax, frame = Figure(figsize=(9.5, 6), layout="constrained").add_subplot(), frame_of(ci)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert getattr(charts, name)(frame, ax=ax) is ax
            ax.figure.savefig(io.BytesIO(), dpi=30)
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


def test_tables_show_durations_and_links(home):
    ci = home.load_runs((made := run(1), job(made, steps=[("Clone", 236)])))
    markup = table(ci.jobs(), "duration_s url").html()
    assert ">3m56s<" in markup
    assert '<a href="https://github.com/acme/widget/actions/runs/1/job/' in markup


@pytest.mark.parametrize("view", VIEWS)
def test_widgets_drill_down_from_pipeline_to_run(sample, view):
    explorer = Explorer(sample.where(since="2w"), view)
    pictures = [explorer.output.value]
    for level, value in (("pipeline", "Windows"), ("job", "Build"), ("step", "Clone OpenVINO")):
        explorer.choices[level].value = value
        pictures.append(explorer.output.value)
    explorer.choices["run"].index = 1
    assert "C++ unit tests" in explorer.output.value
    assert len(set(pictures)) >= (4 if view == "durations" else 2)
    explorer.choices["project"].value = "onnxruntime"
    assert [explorer.choices[level].value for level in ("pipeline", "job", "step", "run")] == [""] * 4
    assert pyplot.get_fignums() == []
