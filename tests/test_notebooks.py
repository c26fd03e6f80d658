"""Notebooks on a real kernel, and their widgets."""

import nbformat
import pytest
from matplotlib import pyplot

from ciquery.explore import VIEWS, Explorer
from ciquery.notebook import table
from ciquery.report.publish import execute
from tests.builders import NOW, ROOT
from tests.payloads import WEEK, job, run

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def outputs_of(path, data):
    outputs = [output for cell in execute(path, {"data": str(data)}).cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.output_type == "stream"] == []
    return [output.data for output in outputs]


def test_no_notebook_is_saved_with_outputs():
    assert not any(cell.get("outputs") for path in NOTEBOOKS for cell in nbformat.read(path, 4).cells)


# The last one is the report, which test_report.py runs on the sample.
@pytest.mark.parametrize("path", NOTEBOOKS[:-1], ids=lambda path: path.stem)
def test_each_notebook_runs_on_the_sample_and_says_that_it_is_simulated(sample_folder, path):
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
