"""The examples in the docs run, and the docs name everything."""

import functools
import importlib
import re
import shlex
import shutil

import pytest
from matplotlib import pyplot

import ciquery
from ciquery import charts
from ciquery.cli import main
from ciquery.core import config
from ciquery.history import History
from tests.builders import ROOT
from tests.payloads import run

PAGES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(language):
    return [block for text in PAGES.values() for block in re.findall(rf"```{language}\n(.*?)```", text, re.S)]


@pytest.mark.filterwarnings("error::ciquery.CiqueryWarning")
def test_python_examples_run(home, sample, sample_folder, monkeypatch):
    monkeypatch.setattr(ciquery, "open", functools.cache(ciquery.open))  # The examples then share their work.
    shutil.copytree(sample_folder, home.data)
    examples = [block for block in blocks("python") if "pyspark" not in block]
    assert len(examples) >= 4
    names = {}
    for example in examples:
        exec(example, names)
    pyplot.close("all")


def test_config_examples_load(home):
    assert len(blocks("toml")) >= 2
    for example in blocks("toml"):
        home.configure(example)
        assert config.load().projects


def test_command_examples_run(home, server):
    """In order, in a new folder, with GitHub on loopback."""
    (home.path / "ciquery.toml").unlink()
    (home.path / "saved").mkdir()
    home.save(run(1)).rename("saved/runs.json")
    example = re.search(r"```sh\n(.*?)```", PAGES[ROOT / "docs/commands.md"], re.S)[1]
    for line in example.splitlines():
        arguments = shlex.split(line, comments=True)[1:]
        home.cli(*arguments, expect=3 if arguments[0] == "check" else 0)
    assert server.log


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
            assert (path.parent / target).exists(), (path, target)


def test_each_command_has_a_row_with_all_its_flags():
    rows = dict(re.findall(r"(?m)^\| `(\w+)(.*?)` \|", PAGES[ROOT / "docs/commands.md"]))
    for name, command in main.commands.items():
        flags = {option for item in command.params for option in item.opts if option[0] == "-"}
        assert set(re.findall(r"--[\w-]+", rows[name])) == flags - {"--config", "--data"}, name


def test_each_method_chart_and_config_key_is_documented():
    code = set(re.findall(r"`(\w+)[`(]", PAGES[ROOT / "docs/python.md"]))
    assert {name for name in (*vars(History), *charts.__all__) if name[0] != "_"} - code == set()
    example = max(blocks("toml"), key=len)
    for table in (config.Config, config.Project, config.Waiver, config.FailureRule):
        keys = [name for name, field in table.model_fields.items() if not field.exclude]
        assert [key for key in keys if not re.search(rf"(?m)^{key} =|[\[.]{key}[\].]", example)] == []


def test_the_tables_page_names_every_column(home):
    code = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGES[ROOT / "docs/tables.md"]))))
    ci = home.open()
    assert {*ci.runs(), *ci.jobs(), *ci.steps()} - code == set()


def test_the_files_that_the_docs_name_exist():
    for path, text in PAGES.items():
        for name in re.findall(r"`([\w/]+\.(?:py|sql))`", text):
            assert any(ROOT.glob(f"ciquery/**/{name}")) or (ROOT / name).exists(), (path, name)


def test_the_table_of_thresholds_is_true_of_the_code():
    table = PAGES[ROOT / "docs/metrics.md"].partition("## Thresholds")[2]
    rows = re.findall(r"\| (\d+) ?(%|minutes|seconds)? \| `([\w.]+)\.(\w+)` \|", table)
    assert len(rows) == table.count("\n| ") - 1
    for number, unit, module, name in rows:
        stated = int(number) * {"%": 0.01, "minutes": 60}.get(unit, 1)
        assert getattr(importlib.import_module(f"ciquery.{module}"), name) == pytest.approx(stated), name
