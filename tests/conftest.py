import gc
import json
import os
import subprocess
import sys

import duckdb
import matplotlib
import pytest
from click.testing import CliRunner
from filelock import FileLock
from hypothesis import settings

import ciquery
from ciquery.cli import main
from ciquery.core import config
from ciquery.ingest.sync import Sync
from ciquery.providers import http
from ciquery.query import Query, connection
from ciquery.sample import ensure_sample
from tests import payloads
from tests.builders import GITHUB_CONFIG, ROOT, TOKEN
from tests.server import Providers

matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
ONE_THREAD = {"threads": 1} | ({} if duckdb.__version__.startswith("1.") else {"async_threads": 0})


class Home:
    """A user's folder, with a config and a cache."""

    def __init__(self, path):
        self.path, self.data = path, path / "data"
        self._files = 0

    def configure(self, text):
        (self.path / "ciquery.toml").write_text(text, encoding="utf-8")

    def cli(self, *arguments, expect=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert expect is None or result.exit_code == expect, result.output
        return result

    def start(self, *arguments, **options):
        """The command as a process of its own."""
        command = [sys.executable, "-m", "ciquery", *map(str, arguments)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)

    def save(self, content, suffix=".json"):
        self._files += 1
        path = self.path / f"saved-{self._files}{suffix}"
        path.write_bytes(
            content
            if isinstance(content, bytes)
            else (content if isinstance(content, str) else json.dumps(content)).encode()
        )
        return path

    def load(self, *documents):
        self.cli("import", self.save(list(documents)))
        return self.open()

    def load_runs(self, *runs_with_jobs):
        return self.load(*(item for run, *jobs in runs_with_jobs for item in (run, payloads.job_list(jobs))))

    def open(self):
        return ciquery.open()

    def stored(self):
        """The history without any rule applied. It is several times as quick, for tests of what the cache holds."""
        return ciquery.History(Query.live(self.data, config.load()))

    def contents(self):
        return {
            path.relative_to(self.data): path.read_bytes()
            for path in self.data.rglob("*")
            if path.is_file() and path.name != ".lock"
        }


def pytest_collection_finish():
    """What has been imported stays until the end, so the garbage collector need not look through it again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    """The workers fill every core already. Commands and kernels in processes of their own still use all."""
    connect = duckdb.connect
    monkeypatch.setattr(duckdb, "connect", lambda *path, config=(): connect(*path, config=dict(config) | ONE_THREAD))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def _no_needless_waits(monkeypatch):
    """No test cuts the power or runs short of memory. Commands in processes of their own still do both of these."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(connection, "GIVE_MEMORY_BACK", "")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test works in an awkwardly named folder of its own, with no way to the real services."""
    path = tmp_path / "Bob's CI [1] files"
    path.mkdir()
    monkeypatch.chdir(path)
    for name in list(os.environ):
        if name.startswith(("CIQUERY_", "GITHUB_", "GH_", "AZURE_", "SYSTEM_ACCESS")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CIQUERY_FACTS", str(tmp_path))
    monkeypatch.setenv("GITHUB_API_URL", "unset-in-this-test")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    monkeypatch.setattr(http, "BACKOFF_S", 0.001)
    return Home(path)


@pytest.fixture
def server(home, monkeypatch):
    providers = Providers()
    monkeypatch.setenv("GITHUB_API_URL", providers.url)
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    home.configure(GITHUB_CONFIG)
    providers.azure_line = f'azure = ["{providers.url}/acme/widget"]\n'
    yield providers
    providers.close()


@pytest.fixture
def no_questions(monkeypatch):
    """Sync ends by looking for commits to fetch, which is most of a small sync's time. test_fetch.py covers that."""
    monkeypatch.setattr(Sync, "_answer_questions", lambda self: None)


@pytest.fixture
def azure(server, home):
    home.configure(f"[projects.widget]\n{server.azure_line}")
    return server


@pytest.fixture(scope="session")
def sample_folder(tmp_path_factory):
    """Ends with 2026-W51. Parallel workers share one."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "sample"
    return ensure_sample(folder, end=(payloads.MONDAY + 42 * payloads.WEEK) * 1000)


@pytest.fixture
def sample(sample_folder, monkeypatch):
    monkeypatch.setenv("CIQUERY_FACTS", str(sample_folder.parent))  # All tests share its facts.
    return ciquery.open(sample_folder)


@pytest.fixture
def sample_report(home, sample, sample_folder, monkeypatch):
    """The folder of what `report` writes without a cache. The first test to ask writes it, with notes, for all."""
    monkeypatch.setattr("ciquery.history.ensure_sample", {home.path / "data-sample": sample_folder}.__getitem__)
    folder = sample_folder.parent / "reports/2026-W51"
    with FileLock(sample_folder.parent / "report.lock"):
        if not folder.exists():
            (home.path / "notes").mkdir()
            notes = "We **ship** Friday. ![chart](https://x.example/a.png) <script>x</script>"
            (home.path / "notes/2026-W51.md").write_text(notes)
            assert "Simulated" in home.cli("report", "--out", folder).stderr
            assert not home.data.exists()
    return folder


@pytest.fixture
def recorded():
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the recorded API responses are not beside this checkout")
    return folder
