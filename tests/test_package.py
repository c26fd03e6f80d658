"""Installing, importing and the shape of the code."""

import ast
import os
import re
import subprocess
import sys
import tomllib
import zipfile

import yaml

from ciquery.core import config
from tests.builders import ROOT
from tests.payloads import job, run

LAYERS = [
    "core",
    "model logs",
    "providers cache inference",
    "query",
    "metrics sample",
    "release",
    "ingest problems",
    "history",
    "charts",
    "report",
    "lab",
    "notebook answers explore",
    "__init__",
    "cli",
    "__main__",
]


def test_imports_run_one_way():
    layer = {name: index for index, names in enumerate(LAYERS) for name in names.split()}
    for path in (ROOT / "ciquery").rglob("*.py"):
        own = path.relative_to(ROOT / "ciquery").parts[0].removesuffix(".py")
        imported = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ciquery"):
                if node.module == "ciquery.providers.conventions" and layer[own] >= layer["providers"]:
                    continue
                imported |= {node.module.split(".")[1]} if "." in node.module else {alias.name for alias in node.names}
        assert [name for name in imported - {own} if layer[name] >= layer[own]] == [], path
        assert "providers" not in imported or own in ("providers", "ingest"), path
        assert own != "charts" or imported <= {"charts", "core"}, path


def test_only_providers_name_a_provider_and_they_hold_no_sql():
    """The config has a key for each provider, and a migration describes the past."""
    exceptions = {"core/config.py", "core/sources.py", "cache/migrations.py", "ingest/feeds.py"}
    for path in (path for path in (ROOT / "ciquery").rglob("*") if path.suffix in (".py", ".sql")):
        name, text = path.relative_to(ROOT / "ciquery").as_posix(), path.read_text(encoding="utf-8")
        if name.startswith("providers/"):
            assert not re.search(r"\b(SELECT|WHERE|IS (NOT )?NULL)\b", text), name
        elif name not in exceptions and not name.startswith("sample/"):
            assert not re.search(r"""["'](github|azure)[:"']""", text), name


def test_no_test_module_imports_another():
    assert [
        path.name for path in ROOT.glob("tests/*.py") if re.search(r"tests\.(test_|conftest)", path.read_text("utf-8"))
    ] == []


def test_help_and_import_load_neither_pandas_nor_matplotlib():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ciquery", "--help"], capture_output=True, text=True
    )
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "sync" in result.stdout
    assert modules & {"ciquery", "pandas", "matplotlib", "duckdb", "pydantic", "scipy"} == {"ciquery"}


def test_environment_yml_is_in_step_with_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    as_on_pypi = {item.removeprefix("python-").replace("-base", "") for item in listed if isinstance(item, str)}
    wanted = {*project["dependencies"], *project["optional-dependencies"]["test"]}
    assert as_on_pypi == wanted | {"python" + project["requires-python"], "pip"}


def test_the_wheel_works_outside_the_checkout(home):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home.path], cwd=ROOT, check=True)
    site = home.path.parent / "site"
    zipfile.ZipFile(next(home.path.glob("*.whl"))).extractall(site)
    assert (site / "ciquery/py.typed").exists()
    (site / "ciquery/notebooks/marker.ipynb").write_text("{}")
    made = run(1, repo="acme/Widget.js")
    for arguments in (
        ["init", "https://github.com/acme/Widget.js"],
        ["import", home.save([made, job(made)])],
        ["report"],
    ):
        process = home.start(*arguments, env=os.environ | {"PYTHONPATH": str(site)})
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
    assert len(list((home.path / "notebooks").iterdir())) == 7 + 1
    assert list(config.load().projects) == ["widget.js"]
    assert "widget.js: CI report" in (home.path / "reports/2026-W10/report.html").read_text(encoding="utf-8")


def test_init_overwrites_nothing(home):
    home.configure("# mine")
    assert "already exists" in home.cli("init", "a/b", expect=1).stderr
    assert (home.path / "ciquery.toml").read_text() == "# mine"


def test_real_and_simulated_data_never_share_a_folder(home, sample_folder):
    home.load(run(1))
    before = home.contents()
    assert "never shares a folder" in home.cli("demo", "--data", "data", expect=1).stderr
    assert home.contents() == before
    assert "never mix" in home.cli("import", home.save(run(1)), "--data", sample_folder, expect=1).stderr
    assert "Simulated" in home.cli("sql", "SELECT 1", "--data", sample_folder).stderr


def test_a_key_that_is_set_twice_is_called_so(home):
    home.configure('[projects.a]\ntrunk = ["main"]\ntrunk = ["next"]\n')
    assert "line 3" in (error := home.cli("assumptions", expect=1).stderr) and "in the file twice" in error
