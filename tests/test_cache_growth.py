"""A cache outlives the release that wrote it, and knows which files it should have."""

import itertools
import json
import shutil
import sys

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

import ciquery
from ciquery.cache import migrations, parquet, writing
from ciquery.model.rows import Job, Run, Step
from tests.builders import GITHUB_CONFIG, NOW, Killed, add_build, add_simple, fail_at, make_older, rows, stored_steps
from tests.payloads import DAY, MONDAY, WEEK, job, run

pytestmark = pytest.mark.usefixtures("no_questions")

TWO_WEEKS = (run(1, conclusion="failure"), run(2, MONDAY + WEEK))
JOBS = [("1", "failure", 60), ("2", "success", 60)]


@pytest.fixture
def older(home):
    home.load_runs(*((made, job(made, conclusion=made["conclusion"])) for made in TWO_WEEKS))
    make_older(home.data, "jobs", "pool", "queue_s")
    return home


def test_old_files_read_with_nulls_and_repair_leaves_them_alone(older):
    before = older.contents()
    assert rows(older.open().jobs(), "run_id outcome duration_s pool") == [(*row, None) for row in JOBS]
    assert rows(older.open().sql("FROM jobs ORDER BY run_id"), "pool") == [(None,), (None,)]
    older.cli("status")
    assert older.cli("repair").stdout == "Every file reads well.\n"
    assert older.contents() == before


def test_repairing_one_old_file_keeps_the_others_whole(older):
    min((older.data / "steps").glob("*/*.parquet")).write_bytes(b"rot")
    older.cli("repair")
    assert rows(older.open().jobs(), "run_id outcome duration_s") == JOBS
    assert rows(older.open().steps(), "run_id") == [("2",)]


def test_plain_readers_see_a_new_column_beside_old_weeks(older):
    older.load_runs((made := run(3, MONDAY + 2 * WEEK), job(made)))
    expected = [("1", None), ("2", None), ("3", "linux")]
    assert rows(pd.read_parquet("data/jobs"), "run_id pool") == expected
    assert duckdb.sql("SELECT run_id, pool FROM 'data/jobs/*/*.parquet' ORDER BY 1").fetchall() == expected


def test_a_table_newer_than_the_cache_is_empty_not_missing(older):
    shutil.rmtree(older.data / "steps")
    (older.data / "format.json").write_text(json.dumps({"format": 2, "tables": ["runs", "jobs"]}))
    assert older.cli("repair").stdout == "Every file reads well.\n"
    assert older.open().steps().empty
    assert rows(older.load(job(run(3, MONDAY + 2 * WEEK))).steps(), "run_id") == [("3",)]
    assert len(pd.read_parquet("data/steps")) == 1


def test_a_column_from_a_later_release_is_read_past_but_never_dropped(home):
    home.load(run(1))
    (path,) = home.data.glob("runs/*/*.parquet")
    pq.write_table(pq.ParquetFile(path).read().append_column("later", [["kept"]]), path)
    before = home.contents()
    assert len(home.stored().runs()) == 1
    assert "runs.later" in home.cli("import", home.save(run(2)), expect=1).stderr
    assert home.contents() == before


def test_a_migration_happens_exactly_once_wherever_it_is_killed(older, monkeypatch):
    doubled = {
        table: f"SELECT * REPLACE (2 * duration_s AS duration_s) FROM {{{table}}}" for table in ("jobs", "steps")
    }
    monkeypatch.setitem(migrations.MIGRATIONS, 2, doubled)
    (older.data / "format.json").write_text('{"format": 1}')
    before = older.contents()
    assert list(older.open().steps()["duration_s"]) == [120, 120]
    assert older.contents() == before
    for count in itertools.count():
        copy = shutil.copytree(older.data, older.path / f"cache{count}")
        with monkeypatch.context() as patch:
            fail_at(patch, count, Killed())
            try:
                with writing(copy):
                    break
            except Killed:
                pass
        assert stored_steps(copy) == [("1", 120), ("2", 120)]
    assert count > 15
    assert list(pd.read_parquet(copy / "jobs")["duration_s"]) == [120, 120]
    assert list(ciquery.open(copy).jobs()["duration_s"]) == [120, 120]


@pytest.mark.parametrize("repair_first", [False, True])
def test_a_deleted_week_is_named_and_fetched_again(home, server, repair_first):
    home.configure(GITHUB_CONFIG + server.azure_line)
    add_build(server, 1, NOW - 20 * DAY, "failed")
    add_simple(server, 2, NOW - 20 * DAY)
    add_simple(server, 3, NOW - 3600)
    home.cli("sync")
    expected, week = home.stored().steps(), min(home.data.glob("runs/*")).name
    home.cli("check", expect=1)
    for table in ("runs", "jobs", "steps"):
        shutil.rmtree(home.data / table / week)
    for command in ("status", "check"):
        assert week in home.cli(command, expect=1).stderr
    if repair_first:
        assert week in home.cli("repair").stdout
        assert "lost runs" in home.cli("check", expect=3).stdout
    home.cli("sync")
    pd.testing.assert_frame_equal(home.stored().steps(), expected)
    assert "Verdict: not ready" in home.cli("check", expect=1).stdout


def test_a_deleted_ledger_is_missed_too(home, server):
    add_simple(server, 1)
    home.cli("sync")
    (home.data / "meta/sync.json").unlink()
    assert "sync.json is damaged or missing" in home.cli("check", expect=1).stderr


@pytest.mark.parametrize("row", [Run("github", "github.com", "1"), Job(job_id="1", job="a"), Step(number=1, step="a")])
def test_a_row_refuses_a_misspelt_column(row):
    with pytest.raises(AttributeError):
        row.durration_s = 1
    with pytest.raises(TypeError, match="durration_s"):
        type(row)(durration_s=1)


def test_runs_that_were_read_are_freed_at_once(older):
    """A sync reads thousands for each commit, and the garbage collector may come many commits later."""
    paths = {table: next((older.data / table).rglob("*.parquet")) for table in ("runs", "jobs")}
    (stored,) = parquet.read_runs(paths)
    unshared = Run("github", "github.com", "1")
    assert sys.getrefcount(stored) == sys.getrefcount(unshared)
