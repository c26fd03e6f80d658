"""Kills, full disks, damage and other writers: the cache stays whole, and the next sync ends at the truth."""

import errno
import itertools
import os
import random
import shutil
import signal
import threading
import time

import duckdb
import pandas as pd
import pytest

from ciquery.cache import writing
from tests.builders import GITHUB_CONFIG, NOW, Killed, add_jobless, add_simple, fail_at, heed_ctrl_c, rows, stored_steps
from tests.payloads import DAY, MONDAY, REPO, WEEK, azure_job, build, copy_of, job, job_log, pull, run, timeline
from tests.server import CUT_CONNECTION, CUT_JSON, answer

pytestmark = pytest.mark.usefixtures("no_questions")


def assert_no_false_claims(home):
    """Every job in these tests has steps, and every run that ran has jobs."""
    ci = home.stored()
    runs, jobs, steps = ci.runs(), ci.jobs(), ci.steps()
    assert not runs.duplicated(["provider", "run_id"]).any()
    claimed = runs[runs["has_details"] & (runs["outcome"] != "skipped")]
    assert set(rows(claimed, "provider run_id attempt")) <= set(rows(jobs, "provider run_id attempt"))
    assert set(rows(jobs, "run_id job_id")) == set(rows(steps, "run_id job_id"))


class World:
    """Changes the server at random, and keeps its own account of what is true."""

    def __init__(self, server, rng):
        self.server, self.rng = server, rng
        self.ids = itertools.count(1)
        self.outcomes, self.executions, self.created = {}, {}, {}

    def change(self):
        if self.created and self.rng.random() < 0.5:
            key = self.rng.choice(sorted(self.created))
        else:
            key = (self.rng.choice(["github", "github", "azure"]), next(self.ids))
            self.created[key], self.executions[key] = NOW - self.rng.randrange(3600, 27 * DAY), []
            if key[0] == "azure" and self.server.log:
                self.created[key] = NOW - self.rng.randrange(1500, 3000)  # New builds are never queued in the past.
        self.advance(key, self.rng.choice(["success", "failure", "running"]))

    def advance(self, key, outcome):
        (provider, number), at, done = key, self.created[key], self.executions[key]
        attempt = len(done) + 1
        if outcome == "running" and done and provider == "azure":
            return  # A re-run shows in Azure's list only once it has finished.
        self.outcomes[key] = outcome
        if outcome != "running":
            done.append(outcome)
        (self._github if provider == "github" else self._azure)(number, at, attempt, outcome)

    def _github(self, number, at, attempt, outcome):
        made = run(number, at, None if outcome == "running" else outcome, attempt=attempt)
        if number % 2:
            made |= {"event": "pull_request", "head_branch": f"topic-{number}"}
        jobs = self.server.jobs.get(number, [])
        if outcome != "running":
            lint = copy_of(jobs[0], attempt, at + 200 * attempt) if jobs else job(made, "lint")
            jobs = [*jobs, lint, job(made, "test", outcome, at=at + 200 * attempt, attempt=attempt)]
            self.server.annotations[jobs[-1]["id"]] = [f"broken {attempt}"]
            if outcome == "failure" and number % 3:
                self.server.add_log(jobs[-1], job_log([f"##[error]broken {attempt}"]))
        self.server.add(made, jobs)

    def _azure(self, number, at, attempt, outcome):
        result = {"success": "succeeded", "failure": "failed", "running": None}[outcome]
        earlier = [{"attempt": n, "timelineId": f"t{n}"} for n in range(1, attempt)]
        error = f"broken {attempt}" if outcome == "failure" else None
        records = azure_job(f"j{attempt}", "test", result, at, error=error, attempt=attempt, previousAttempts=earlier)
        self.server.add_build(
            build(number, at, result, takes=600 if attempt == 1 else NOW - at - 99 + attempt), timeline(number, records)
        )
        self.server.timelines[number, f"t{attempt}"] = timeline(number, records, f"t{attempt}")

    def expected_tests(self):
        return sorted(
            (provider, str(number), attempt, outcome, f"broken {attempt}" if outcome == "failure" else None)
            for (provider, number), done in self.executions.items()
            for attempt, outcome in enumerate(done, 1)
        )


@pytest.mark.parametrize("seed", range(int(os.environ.get("CONVERGENCE_SEEDS", "1"))))
def test_any_mix_of_changes_faults_budgets_and_kills_converges_on_the_truth(home, server, monkeypatch, seed):
    rng = random.Random(seed)
    home.configure(GITHUB_CONFIG + server.azure_line)
    server.azure_page = 4
    background = rng.choice([0, 150, 1200])
    add_jobless(server, background, every=rng.choice([1, 2000]), first_id=10_000)
    server.add_log({"id": 0}, "")
    server.pull_requests = [pull(number, REPO, f"topic-{number}", NOW - 30 * DAY) for number in range(1, 250)]
    world = World(server, rng)
    for _ in range(4):
        for _ in range(rng.randrange(12)):
            world.change()
        fault_rate, faults = rng.choice([0, 0.1, 0.5]), random.Random(rng.random())
        kinds = [answer(500), answer(502), CUT_CONNECTION, CUT_JSON]
        server.fault = lambda _, rate=fault_rate, dice=faults, kinds=kinds: dice.random() < rate and dice.choice(kinds)
        server.storage.fault = server.fault
        budget, before = rng.choice([3, 8, 20, 1000]), len(server.log)
        with monkeypatch.context() as patch:
            error = rng.choice([Killed(), OSError(errno.ENOSPC, "full"), None])
            if error:
                fail_at(patch, rng.randrange(60), error)
            try:
                home.cli("sync", "--max-requests", budget, expect=None)
            except Killed:
                time.sleep(0.05)  # Unlike a real kill, this leaves requests on their way.
        assert len(server.log) - before <= budget
        assert_no_false_claims(home)
    for key in [key for key, outcome in world.outcomes.items() if outcome == "running"]:
        world.advance(key, "success")
    server.fault = server.storage.fault = lambda _: None
    home.cli("sync")

    ci = home.open()
    runs = ci.runs()
    assert runs["has_details"].all()
    assert (runs["outcome"] == "skipped").sum() == background
    assert sorted(rows(runs[runs["outcome"] != "skipped"], "provider run_id outcome first_outcome")) == sorted(
        (provider, str(number), done[-1], done[0]) for (provider, number), done in world.executions.items()
    )
    jobs = ci.jobs()
    assert sorted(rows(jobs[jobs["job"] == "test"], "provider run_id attempt outcome error")) == world.expected_tests()
    reviews = runs[runs["lane"] == "pull_request"]
    assert list(reviews["pr_number"]) == list(map(int, reviews["run_id"]))
    assert (jobs["job"] == "lint").sum() == sum(provider == "github" for provider, _ in world.executions)
    assert len(pd.read_parquet(home.data / "steps")) == len(jobs)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize(("how", "status"), [("SIGKILL", -9), ("SIGINT", 3)])
def test_a_real_signal_loses_little_and_breaks_nothing(home, server, how, status):
    for run_id in range(1, 401):
        add_simple(server, run_id, NOW - run_id * 3000)
    server.latency = 0.1
    process = home.start("sync", preexec_fn=heed_ctrl_c)
    while len(server.asked("jobs$")) < 280 and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(getattr(signal, how))
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert_no_false_claims(home)
    # How much a kill leaves depends on how fast this machine saves.
    assert (200 if how == "SIGINT" else 0) < home.stored().runs()["has_details"].sum() < 400
    server.latency = 0
    home.cli("sync")
    assert sorted(int(run_id) for run_id, _ in stored_steps(home.data)) == list(range(1, 401))


def test_a_kill_at_every_point_of_a_move_between_weeks_shows_the_run_once(home, monkeypatch):
    made = run(1, MONDAY - 10)
    jobs, dated = home.save(job(made, at=MONDAY + 10)), home.save(made)
    home.cli("import", jobs)
    for count in itertools.count():
        shutil.copytree(home.data, f"cache{count}")
        with monkeypatch.context() as patch:
            fail_at(patch, count, Killed())
            try:
                home.cli("import", dated, "--data", f"cache{count}")
                break
            except Killed:
                assert len(stored_steps(f"cache{count}")) == 1
        home.cli("import", dated, "--data", f"cache{count}")
        assert rows(pd.read_parquet(f"cache{count}/steps"), "week") == [("2026-W09",)]
    assert count > 12


def two_weeks(home):
    return home.load_runs(*((made, job(made)) for made in (run(1), run(2, MONDAY + WEEK))))


def test_a_full_disk_is_explained_and_changes_nothing(home, monkeypatch):
    two_weeks(home)
    before = home.contents()
    fail_at(monkeypatch, 1, OSError(errno.ENOSPC, "full"))
    assert "No space left" in home.cli("import", home.save(job(run(3))), expect=1).stderr
    assert home.contents() == before


def test_a_second_writer_is_refused_while_readers_go_on(home):
    two_weeks(home)
    with writing(home.data):
        process = home.start("import", home.save(run(3)))
        assert "Another ciquery is writing" in process.communicate()[1]
        assert len(home.stored().runs()) == 2
    assert process.returncode == 1


def test_readers_see_whole_commits_while_a_writer_works(home):
    ci = two_weeks(home)
    files = [home.save([made := run(run_id), job(made)]) for run_id in range(3, 23)]

    def write():
        from ciquery.ingest.importer import import_files

        for path in files:
            import_files([path], home.data)
            time.sleep(0.25)

    thread = threading.Thread(target=write)
    thread.start()
    seen = set()
    while thread.is_alive():
        seen.add(rows(ci.query.frame("SELECT (SELECT count(*) FROM runs) AS a, count(*) AS b FROM steps"), "a b")[0])
    assert len(seen) > 3
    assert all(runs == steps for runs, steps in seen)


@pytest.mark.parametrize(("table", "damage"), [("runs", "cut"), ("jobs", "deleted"), ("steps", "cut")])
def test_a_damaged_file_is_named_repaired_and_fetched_again(home, server, table, damage):
    add_simple(server, 1, NOW - 33 * DAY)
    add_simple(server, 2, NOW - DAY)
    home.cli("sync")
    expected = home.stored().steps()
    path = min((home.data / table).glob("*/*.parquet"))
    path.write_bytes(path.read_bytes()[:-20]) if damage == "cut" else path.unlink()
    for command in (["status"], ["sql", f"FROM {table}"]):
        assert f"{path} is damaged" in home.cli(*command, expect=1).stderr
    home.cli("repair")
    assert list(home.stored().runs()["has_details"]) == [False, True]
    assert len(home.stored().steps()) == (1 if table == "steps" else 2)
    assert len(list((home.data / "damaged").rglob("*.parquet"))) == (damage == "cut")
    home.cli("sync")
    pd.testing.assert_frame_equal(home.stored().steps(), expected)


def test_a_writer_never_overwrites_a_file_that_it_cannot_read(home):
    two_weeks(home)
    path = min((home.data / "steps").glob("*/*.parquet"))
    raw = bytearray(path.read_bytes())
    raw[30:34] = b"rot!"
    path.write_bytes(raw)
    assert f"{path} is damaged" in home.cli("import", home.save(job(run(3))), expect=1).stderr
    assert path.read_bytes() == raw


def test_damaged_sync_state_costs_no_rows(home, server):
    add_simple(server, 1)
    home.cli("sync")
    (home.data / "meta" / "sync.json").write_text("{")
    assert "sync.json is damaged" in home.cli("sync", expect=1).stderr
    home.cli("repair")
    home.cli("sync")
    assert len(server.asked("jobs$")) == len(home.stored().jobs()) == 1


def test_a_newer_format_is_refused_untouched(home):
    two_weeks(home)
    (home.data / "format.json").write_text('{"format": 99}')
    before = home.contents()
    for command in (["status"], ["import", home.save(run(3))], ["repair"], ["demo", "--data", home.data]):
        assert "upgrade ciquery" in home.cli(*command, expect=1).stderr
    assert home.contents() == before


def test_plain_readers_see_every_row_once(home):
    two_weeks(home)
    home.load(run(1, conclusion="failure", attempt=2), run(3, MONDAY + 2 * WEEK))
    assert sorted(rows(pd.read_parquet("data/runs"), "run_id week")) == [
        ("1", "2026-W10"),
        ("2", "2026-W11"),
        ("3", "2026-W12"),
    ]
    assert duckdb.sql("SELECT count(*), sum(duration_s) FROM 'data/steps/*/*.parquet'").fetchall() == [(2, 120)]
    assert {path.suffix for table in ("runs", "jobs", "steps") for path in (home.data / table).glob("*/*")} == {
        ".parquet"
    }
