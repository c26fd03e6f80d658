"""The facts are worked out once, and whatever happens to the place where they are kept changes no answer."""

import gzip
import os
import shutil
from collections import Counter
from datetime import timedelta

import pytest

import ciquery
from ciquery.cache import snapshot
from ciquery.core.times import CLOCK_SLACK
from ciquery.ingest.importer import import_files
from ciquery.metrics import breakages, sources
from ciquery.query import facts, store
from ciquery.report import weekly
from tests.builders import FAIL, GITHUB_CONFIG, NOW, PASS, add_simple, rows
from tests.payloads import HOUR, MONDAY, WEEK, job, job_list, run

JOBS = [("1", "trunk", "build", 60), ("2", "other", "build", 90)]


@pytest.fixture
def builds(monkeypatch):
    """An entry for each time that the facts were worked out."""
    done, keep = [], facts.LiveFacts.keep
    monkeypatch.setattr(facts.LiveFacts, "keep", lambda self: done.append(1) or keep(self))
    return done


@pytest.fixture
def loaded(home):
    first, second = run(1), run(2, MONDAY + WEEK, branch="dev")
    home.load_runs((first, job(first)), (second, job(second, steps=[("Compile", 90)])))
    return home


def jobs_of(ci):
    return rows(ci.jobs(), "run_id lane job duration_s")


def kept_files():
    return sorted(store.folder().glob("*.duckdb"))


def add_run(home, run_id):
    import_files([home.save([made := run(run_id, MONDAY + run_id), job_list([job(made)])])], home.data)


def test_they_are_kept_outside_the_cache_until_the_cache_the_config_or_the_code_changes(loaded, builds, monkeypatch):
    before = loaded.contents()
    assert jobs_of(loaded.open()) == jobs_of(loaded.open()) == JOBS
    assert (len(builds), len(kept_files()), loaded.contents()) == (1, 1, before)
    assert (store.folder() / "CACHEDIR.TAG").read_text().startswith("Signature: 8a477f597d28d172789f06886806bc55")

    loaded.configure(GITHUB_CONFIG + 'trunk = "dev"')
    assert list((ci := loaded.open()).jobs()["lane"]) == ["other", "trunk"]
    add_run(loaded, 3)
    assert list(ci.jobs()["run_id"]) == ["1", "3", "2"]
    monkeypatch.setattr(store, "_CODE", "another release")
    assert len(loaded.open().jobs()) == 3
    assert len(builds) == 4


def test_they_outlast_a_sync_that_reads_the_same_again(home, server, builds, monkeypatch, no_questions):
    add_simple(server, 1)
    for token in ("first-token", "second-token"):  # ETags do not hold across tokens.
        monkeypatch.setenv("GITHUB_TOKEN", token)
        home.cli("sync")
        assert jobs_of(home.open()) == JOBS[:1]
    assert (len(server.asked("workflows$")), len(builds)) == (2, 1)


def test_a_file_that_is_restored_from_a_backup_is_noticed(loaded):
    shutil.copytree(loaded.data, "backup")
    add_run(loaded, 3)
    assert len(loaded.open().jobs()) == 3
    for table in ("runs", "jobs", "steps"):
        shutil.copytree(f"backup/{table}", loaded.data / table, dirs_exist_ok=True)
    assert jobs_of(loaded.open()) == JOBS


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps no second time of change")
def test_a_file_that_is_overwritten_with_the_same_size_and_time_is_noticed(loaded, builds):
    assert jobs_of(loaded.open()) == JOBS
    path = next((loaded.data / "jobs").rglob("*.parquet"))
    shutil.copy2(shutil.copy2(path, "saved.parquet"), path)
    assert jobs_of(loaded.open()) == JOBS
    assert len(builds) == 2


def test_names_that_hold_sql_select_like_any_other(home):
    made, name = run(1), "Copy FROM runs -- it's JOIN jobs"
    ci = home.load_runs((made, job(made, name, steps=[(name, 60)], wait=20), job(made, "other", wait=90)))
    for key in ("job", "step"):
        assert rows(ci.queue_times(**{key: name}), "n median_s") == [(1, 20)]


def test_an_open_history_notices_files_that_change_without_a_commit(loaded):
    backup, ci = shutil.copytree(loaded.data, loaded.path / "backup"), loaded.open()
    add_run(loaded, 9)
    assert len(jobs_of(ci)) == len(JOBS) + 1
    for table in ("runs", "jobs", "steps"):
        shutil.copytree(backup / table, loaded.data / table, dirs_exist_ok=True)
    assert jobs_of(ci) == JOBS
    shutil.rmtree(next((loaded.data / "runs").iterdir()))
    with pytest.raises(ciquery.CiqueryError, match="damaged"):
        ci.failure_rates()


def flip_every_block(content):
    return bytes(byte ^ 1 if place > 12_288 and place % 4_096 == 99 else byte for place, byte in enumerate(content))


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[: len(old) // 2], flip_every_block])
def test_a_damaged_file_is_replaced(loaded, builds, damage):
    assert jobs_of(ci := loaded.open()) == JOBS
    (path,) = kept_files()
    path.write_bytes(damage(path.read_bytes()))
    assert jobs_of(loaded.open()) == jobs_of(loaded.open()) == JOBS
    assert len(builds) == 2
    assert jobs_of(ci) == JOBS


def test_damage_to_a_file_that_is_already_open_is_mended(loaded, builds):
    assert jobs_of(loaded.open()) == JOBS
    (path,), ci = kept_files(), loaded.open()
    assert ci.projects == ["acme/widget"]  # This has read the label, but no job.
    path.write_bytes(flip_every_block(path.read_bytes()))
    assert rows(ci.sql("SELECT sum(duration_s) AS total FROM jobs"), "total") == [(150,)]
    assert jobs_of(ci) == JOBS


def test_sql_mends_damage_to_any_one_block(loaded):
    sql = "FROM jobs JOIN runs USING (run_key) ORDER BY job_id"
    expected = loaded.open().sql(sql)
    (path,) = kept_files()
    whole = path.read_bytes()
    for start in range(20_000, len(whole), 256 * 1024):
        path.write_bytes(whole[:start] + b"sixteen bad byte" + whole[start + 16 :])
        assert loaded.open().sql(sql).equals(expected)


def test_the_facts_of_another_state_are_not_taken_for_these(loaded):
    loaded.open().jobs()
    (old,) = kept_files()
    add_run(loaded, 3)
    loaded.open().jobs()
    shutil.copyfile(old, next(path for path in kept_files() if path != old))
    assert len(loaded.open().jobs()) == 3


@pytest.mark.parametrize("trouble", ["deleted", "unwritable"])
def test_without_the_store_everything_still_works(loaded, monkeypatch, trouble):
    if trouble == "unwritable":  # Permissions would not stop root.
        monkeypatch.setenv("CIQUERY_FACTS", str(loaded.save("a file, not a folder")))
    assert (ci := loaded.open()).projects == ["acme/widget"]
    shutil.rmtree(store.folder(), ignore_errors=True)
    assert jobs_of(ci) == JOBS
    assert rows(ci.sql("SELECT count(*) AS n FROM steps JOIN jobs USING (job_id)", lane="trunk"), "n") == [(1,)]
    assert rows(ci.failure_rates(by="lane"), "lane passed") == [("other", 1), ("trunk", 1)]


def test_processes_that_start_together_share_one_file(loaded):
    command = ("sql", "SELECT sum(duration_s)::INT AS total FROM jobs", "--format", "csv")
    processes = [loaded.start(*command) for _ in range(2)]
    assert [process.communicate()[0].split() for process in processes] == [["total", "150"]] * 2
    assert len(kept_files()) == 1


def test_only_the_files_used_last_are_kept(loaded, monkeypatch):
    monkeypatch.setattr(store, "MAX_FILES", 2)
    loaded.open().failure_rates()
    (oldest,) = kept_files()
    os.utime(oldest, (0, 0))
    (store.folder() / "mine.txt").write_text("not ciquery's")
    for run_id in (3, 4):
        add_run(loaded, run_id)
        loaded.open().jobs()
    assert {path.name for path in store.folder().iterdir()} == {"CACHEDIR.TAG", "mine.txt"} | {
        path.name for path in kept_files()
    }
    assert len(kept_files()) == 2 and oldest not in kept_files()


def test_the_breakages_of_the_whole_history_are_kept_and_checked(home, monkeypatch):
    outcomes = [PASS] * 40 + [FAIL] * 8 + [PASS] * 4
    runs = [run(n, MONDAY + n * 600, own, event="pull_request", branch=f"b{n}") for n, own in enumerate(outcomes, 1)]
    home.load_runs(*((made, job(made, conclusion=made["conclusion"])) for made in runs))
    assert rows(home.open().breakages(), "failures branches") == [(8, 8)]
    with monkeypatch.context() as patch:
        patch.setattr(breakages, "find_bursts", None)
        assert rows(home.open().failure_rates(), "failed in_breakages") == [(8, 8)]
    (path,) = store.folder().glob("*.gz")
    for content in (path.read_bytes()[:-5], b"", gzip.compress(b'{"another": []}')):
        path.write_bytes(content)
        assert rows(home.open().failure_rates(), "failed in_breakages") == [(8, 8)]


def test_kept_facts_do_not_remember_the_clock(home, monkeypatch):
    assert list(sources.misdated_runs(home.load(run(1, NOW + 5 * HOUR)).query))
    monkeypatch.setattr(sources, "CLOCK_SLACK", CLOCK_SLACK + timedelta(hours=6))
    assert not list(sources.misdated_runs(home.open().query))


@pytest.fixture
def commit_after_every_query(loaded, monkeypatch):
    """As on a machine so busy that each query takes longer than the gap between a sync's commits."""
    run_ids, check = list(range(3, 99)), snapshot.Snapshot.raise_if_overtaken

    def commit_first(self, paths=None):
        add_run(loaded, run_ids.pop(0))
        check(self, paths)

    monkeypatch.setattr(snapshot.Snapshot, "raise_if_overtaken", commit_first)


@pytest.mark.usefixtures("commit_after_every_query")
def test_a_method_that_every_commit_overtakes_still_answers_from_one_commit(loaded):
    def counts(query):
        return [query.rows(f"SELECT count(*) AS n FROM {table}")[0]["n"] for table in ("runs", "steps", "jobs")]

    assert loaded.open().query.at_one_commit(counts) == [3, 3, 3]


def test_a_commit_during_the_copy_is_caught_up_with(loaded, monkeypatch):
    copy, waiting = shutil.copyfile, [3]

    def copy_then_commit(source, target):
        copy(source, target)
        if waiting:
            add_run(loaded, waiting.pop())

    monkeypatch.setattr(shutil, "copyfile", copy_then_commit)
    private = snapshot.take_private_snapshot(loaded.open().query.cache)
    live = snapshot.take_snapshot(private.cache)
    for table in ("runs", "jobs", "steps"):
        assert [path.read_bytes() for path in private.paths(table)] == [path.read_bytes() for path in live.paths(table)]
    folder = private.paths("runs")[0].parent
    del private
    assert not folder.exists()


def test_a_report_stays_with_the_runs_that_it_began_with(loaded):
    report = weekly(loaded.open(), "2026-W10")
    add_run(loaded, 3)
    assert list(report.results.history.runs()["run_id"]) == ["1"]
    assert list(report.results.history.steps()["run_id"]) == ["1", "3"]  # The earlier file is gone.


def test_a_report_asks_nothing_twice(sample, monkeypatch):
    asked, select = Counter(), ciquery.query.Query._select

    def counted(query, sql, parameters, run):
        asked[sql, repr(parameters), repr(query.names), query.since, query.until] += 1
        return select(query, sql, parameters, run)

    monkeypatch.setattr(ciquery.query.Query, "_select", counted)
    report = weekly(sample)
    report.summary(), report.projects(), report.side_by_side(), report.coverage(), report.to_dict()
    assert len(asked) > 20
    assert [key for key, count in asked.items() if count > 1] == []
