"""The examples in the docs run, and the docs name everything."""

import re
import shlex
import shutil

import pytest
from matplotlib import pyplot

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
def test_python_examples_run(home, sample_folder):
    shutil.copytree(sample_folder, home.data)
    examples = [block for block in blocks("python") if "pyspark" not in block]
    assert len(examples) >= 4
    names = {}
    for example in examples:
        exec(example, names)
    pyplot.close("all")


def test_config_examples_load(home):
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


def test_links_lead_somewhere_and_nothing_public_is_undocumented():
    for path, text in PAGES.items():
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
            assert (path.parent / target).exists(), (path, target)
    commands, api = PAGES[ROOT / "docs/commands.md"], PAGES[ROOT / "docs/python.md"]
    flags = [
        option
        for command in main.commands.values()
        for item in command.params
        for option in item.opts
        if option[0] == "-"
    ]
    assert [name for name in (*main.commands, *flags) if name not in commands] == []
    assert [name for name in (*vars(History), *charts.__all__) if name[0] != "_" and name not in api] == []
