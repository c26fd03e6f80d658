"""Logs in the cache: how they get there, and what the metrics make of them."""

import gzip
import json
import re

import pytest

from ciquery.metrics.causes import generalized
from tests.builders import AT, FAIL, GITHUB_CONFIG, NOW, PASS, TODAY, TOKEN, YESTERDAY, add_build, rows, sha
from tests.payloads import DAY, azure_task, job, job_list, job_log, record, run, script_step, timed
from tests.server import CUT_CONNECTION, SIGNATURE, answer

FAILED_TEST = "FAILED tests/test_io.py::test_read - AssertionError: assert 3 == 4"


def fails(server, run_id, output=FAILED_TEST, at=TODAY, name="build", **fields):
    made = run(run_id, at, FAIL, **fields)
    server.add(made, [failed := job(made, name, FAIL)])
    if output:
        server.add_log(failed, job_log(output, at=at + 10))
    return failed


def column(home, name):
    return [None if value != value else value for value in home.stored().jobs()[name]]


def test_sync_keeps_what_explains_a_failure_and_no_token_follows_the_link(home, server):
    filler = "".join(f"step {n} of the build\n" for n in range(1000))
    failed = fails(server, 1, f"{filler}using {TOKEN} as someone@corp.example\n{FAILED_TEST}")
    output = home.cli("sync").output
    (row,) = home.open().sql("SELECT cause, excerpt, failed_tests, error FROM jobs").itertuples()
    assert (row.cause, list(row.failed_tests)) == (FAILED_TEST, ["tests/test_io.py::test_read"])
    assert FAILED_TEST in row.excerpt and row.error == "Process completed with exit code 1."
    (download,) = server.storage.log
    assert "authorization" not in download.headers and not server.asked("annotations")
    stored = home.open().query.rows("SELECT log FROM logs")[0]["log"]
    assert len(stored.splitlines()) <= 200 and "using" in stored
    assert not [secret for secret in (TOKEN, "someone@", SIGNATURE) if secret in stored + output]

    home.cli("sync")
    assert len(server.asked("/logs")) == 1
    for asked in (failed["id"], failed["html_url"] + "?pr=3#step:2:9", failed["html_url"].partition("/job")[0]):
        (told,) = json.loads(home.cli("explain", asked, "--format", "json").stdout)
        assert (told["name"], told["headline"]["line"], told["category"]) == ("CI / build", 1008, "test")
    assert "no such job" in home.cli("explain", "999", expect=1).stderr
    assert FAILED_TEST in home.cli("check", expect=1).stdout
    assert list(home.open().blockers()["cause"]) == [FAILED_TEST]

    home.configure(f"[[log_rules]]\nmatch = '^step 999 '\n{GITHUB_CONFIG}")
    assert column(home, "cause") == ["step 999 of the build"]


def test_a_missing_log_is_noted_once_and_the_message_is_fetched_in_its_place(home, server):
    lost = fails(server, 1, output=None)
    server.annotations[lost["id"]] = ["The runner lost communication with the server."]
    fails(server, 2, at=NOW - 100 * DAY)
    for _ in range(2):
        home.cli("sync", "--since", "20w")
    assert (len(server.asked("/logs")), len(server.asked("annotations"))) == (1, 2)
    assert column(home, "cause") == [None, None]
    assert "infrastructure: The runner lost communication" in home.cli("explain", lost["id"]).stdout


@pytest.mark.parametrize("why", ["turned off", "no token", "forbidden", "storage is blocked"])
def test_without_logs_sync_goes_on_with_messages(home, server, monkeypatch, why):
    for number in range(1, 8):
        server.annotations[fails(server, number)["id"]] = ["Too bad."]
    if why == "turned off":
        home.configure(GITHUB_CONFIG + "logs = false\n")
    elif why == "no token":
        monkeypatch.delenv("GITHUB_TOKEN")
        monkeypatch.setenv("PATH", "")
    elif why == "forbidden":
        server.fault = lambda request: request.path.endswith("/logs") and answer(403, {"message": "No."})
    else:
        server.storage.fault = lambda request: CUT_CONNECTION
    said = home.cli("sync").stderr
    assert column(home, "error") == ["Too bad."] * 7
    assert said.count("may not read logs") + said.count("logs were not fetched") == (
        why in ("forbidden", "storage is blocked")
    )
    assert SIGNATURE not in said and (why == "storage is blocked" or len(server.asked("/logs")) == (why == "forbidden"))


def test_a_stale_link_is_asked_for_again_and_a_step_that_may_fail_is_not_the_cause(home, server):
    made = run(1, TODAY, FAIL)
    server.add(made, [failed := job(made, conclusion=FAIL, steps=[("Optional", 30), ("Check", 30)])])
    tolerated, real = script_step(FAILED_TEST, 1), script_step("error: stale lock file", 1)
    server.add_log(failed, gzip.compress((timed(tolerated, TODAY + 20) + timed(real, TODAY + 50)).encode()))
    replies = [answer(200, server.logs[failed["id"]], content_encoding="gzip"), answer(403)]
    server.storage.fault = lambda request: replies.pop()
    home.cli("sync")
    assert len(server.asked("/logs")) == 2
    assert column(home, "cause") == ["error: stale lock file"] and home.open().failing_tests().empty


def test_a_small_budget_reads_the_trunks_logs_first_and_counts_say_that_they_are_a_sample(home, server):
    for number in range(1, 9):
        fails(server, number, at=TODAY + number, event="push" if number < 3 else "pull_request")
    home.configure(GITHUB_CONFIG + "logs = false\n")
    home.cli("sync")
    home.configure(GITHUB_CONFIG)
    home.cli("sync", "--max-requests", 5, expect=3)
    read = [cause is not None for cause in column(home, "cause")]
    assert read[:2] == [True, True] and sum(read) < 8
    (test,) = home.open().failing_tests().itertuples()
    assert (test.estimate, test.failures, test.logs_read, test.failed_jobs) == (True, sum(read), sum(read), 8)


def test_check_fetch_reads_the_blockers_log(home, server):
    fails(server, 1, sha=sha(1))
    server.heads["main"] = sha(1)
    assert FAILED_TEST in home.cli("check", "--fetch", expect=1).stdout


def test_azure_gives_the_failed_tasks_log(home, azure):
    tasks = [record("Task", "t1", "Build", "j1", at=AT, log={"id": 4})]
    tasks += [record("Task", "t2", "Test", "j1", "failed", AT, error="Bash exited with code '1'.", log={"id": 5})]
    add_build(
        azure, 7, result="failed", records=[*tasks, record("Job", "j1", "Linux", None, "failed", AT, log={"id": 9})]
    )
    azure.logs[7, 5] = timed(azure_task("[  FAILED  ] Conv.Pads (3 ms)", 1))
    home.cli("sync")
    assert list(home.open().failing_tests()["test"]) == ["Conv.Pads"]
    link = "https://dev.azure.com/acme/widget/_build/results?buildId=7&view=logs&j=j1&t=t2"
    assert "Conv.Pads" in home.cli("explain", link).stdout


def saved(home, run_id, output, name="build", at=None, seconds=3600, attempt=1, **fields):
    """Saves a run with one job, which fails with this output or else passes."""
    made = run(run_id, at := at or TODAY + run_id * 100, FAIL if output else PASS, attempt=attempt, **fields)
    one = job(made, name, made["conclusion"], [(f"Run {name}", seconds)], attempt=attempt)
    (home.path / "saved").mkdir(exist_ok=True)
    (home.path / "saved" / f"run-{one['id']}.json").write_text(json.dumps([made, job_list([one])]))
    if output:
        (home.path / "saved" / f"{one['id']}.log").write_text(job_log(output, name=name, at=at + 9), encoding="utf-8")


def test_causes_group_across_jobs_and_pipelines_and_a_breakage_shows_its_own(home):
    for number in range(1, 31):
        saved(home, number, None, event="pull_request", branch=f"topic-{number}", seconds=50)
    error = "/w/{0}/src/ops.cpp:{0}:2: error: 'int8' was not declared"
    for number in range(31, 39):
        saved(home, number, error.format(number), event="pull_request", branch=f"topic-{number % 6}", seconds=50)
    saved(home, 40, error.format(1), "wheel", event="pull_request", branch="topic-1", seconds=50)
    saved(home, 41, error.format(1).replace("int8", "int4"), "wheel", event="pull_request", branch="topic-1")
    assert "10 logs" in home.cli("import", "saved").stdout
    big, small = home.open().failure_causes().itertuples()
    assert big.message == "<path>/ops.cpp:<n>:<n>: error: 'int8' was not declared"
    assert (big.runs, big.branches, big.category, big.step, big.estimate, small.runs) == (
        9,
        6,
        "build",
        "Run build",
        False,
        1,
    )
    assert big.first_seen.timestamp() == TODAY + 3100
    (broken,) = home.open().breakages().itertuples()
    assert (generalized(broken.message), broken.with_message) == (big.message, 8)


def test_failing_tests_count_commits_branches_flakes_and_hours(home):
    two = "FAILED t.py::test_a - no\nFAILED t.py::test_b - no"
    saved(home, 1, two, sha=sha(1))
    saved(home, 2, None, sha=sha(1))
    saved(home, 3, "FAILED t.py::test_a - no", branch="other", sha=sha(2))
    saved(home, 4, "FAILED t.py::test_a - no", "gpu", branch="other", sha=sha(2), seconds=1800)
    saved(home, 5, None, "lint", branch="other", sha=sha(2))
    home.cli("import", "saved")
    tests = home.open().failing_tests()
    counts = tests[["test", "failures", "commits", "branches", "flakes", "wasted_h", "estimate"]]
    assert counts.values.tolist() == [
        ["t.py::test_a", 3, 2, 2, 1, 2.0, False],
        ["t.py::test_b", 1, 1, 1, 1, 0.5, False],
    ]
    assert [tests[name][0].timestamp() - TODAY for name in ("first_seen", "last_seen")] == [400 + 1805, 300 + 3605]


def test_a_saved_log_finds_its_job_by_name_and_time_or_says_that_it_cannot(home):
    made = run(1, TODAY, FAIL)
    jobs = [job(made, name, FAIL) for name in ("linux", "windows")]
    log = home.save(gzip.compress(job_log(FAILED_TEST, name="windows", at=TODAY + 30).encode()), ".gz")
    assert "no jobs yet" in home.cli("import", log, expect=1).stderr
    home.cli("import", log, home.save([made, job_list(jobs)]))
    assert column(home, "cause") == [None, FAILED_TEST]
    before = home.contents()
    stray = home.save(job_log(FAILED_TEST, name="linux", at=TODAY + DAY), ".txt")
    assert "a log of no cached job" in home.cli("import", stray, log, expect=1).stderr
    assert home.contents() == before


def test_the_same_words_have_one_category_as_a_message_and_in_a_log(home, server):
    categories = {
        "502 Bad Gateway": "infrastructure",
        "Error: docker pull failed": "infrastructure",
        "main.c:3:5: error: expected ';'": "build",
        "run.targets(7,5): error : A work item has failed": "other",
        "Error: the licence has expired": "timeout",
        "\x1b[31mFAILED\x1b[0m tests/a.py::test_x - assert 1 == 2": "test",
        "SLOW: no space left on device": "timeout",
    }
    rules = '[[failure_rules]]\ncategory = "timeout"\nmessage = "licence"\n'
    home.configure(f'{rules}[[log_rules]]\ncategory = "timeout"\nmatch = "^SLOW"\n{GITHUB_CONFIG}')
    expected = {}
    for run_id, (words, category) in enumerate(categories.items(), 1):
        made = run(run_id, YESTERDAY, "failure")
        with_message, with_log = (job(made, name, "failure", [("Do it", 60)]) for name in ("a", "b"))
        server.add(made, [with_message, with_log])
        server.annotations[with_message["id"]] = [words]
        server.add_log(with_log, job_log(words, at=YESTERDAY + 10))
        expected |= dict.fromkeys((with_message["id"], with_log["id"], home.save(job_log(words), ".log")), category)
    home.cli("sync")
    causes = home.open().failure_causes()
    assert sorted(rows(causes, "example category from_log")) == sorted(
        (re.sub("\x1b.*?m", "", words), category, from_log)
        for words, category in categories.items()
        for from_log in (False, True)
    )
    told = json.loads(home.cli("explain", *expected, "--format", "json").stdout)
    assert [answer["category"] for answer in told] == list(expected.values())


def test_a_proxys_page_in_a_logs_place_is_asked_for_again(home, server):
    fails(server, 1)
    server.storage.fault = lambda request: answer(200, b"<html><h1>Error: access denied</h1></html>")
    home.cli("sync", expect=3)
    assert column(home, "cause") == [None]
    server.storage.fault = lambda request: None
    home.cli("sync")
    assert column(home, "cause") == [FAILED_TEST]


def test_a_cause_keeps_the_words_that_tell_it_from_others(home):
    outputs = [f"CMake Error at /w/{name}.cmake:7 (message):\n  {name} is too old" for name in ("zlib", "zlib", "tbb")]
    outputs += [f"curl: (22) https://a.example/{n}.tgz returned error: {n}" for n in (403, 503)]
    for number, output in enumerate(outputs, 1):
        saved(home, number, output)
    home.cli("import", "saved")
    assert rows(home.open().failure_causes(), "message failures") == [
        ("CMake Error at <path>:<n> (message): zlib is too old", 2),
        ("CMake Error at <path>:<n> (message): tbb is too old", 1),
        ("curl: (<n>) <url> returned error: 403", 1),
        ("curl: (<n>) <url> returned error: 503", 1),
    ]


def test_failures_and_their_hours_are_split_into_infrastructure_code_and_unknown(home):
    saved(home, 1, "fatal: early EOF", seconds=3 * 3600)
    saved(home, 2, FAILED_TEST, seconds=1800)
    saved(home, 3, "error: no idea", "deploy", seconds=900)
    saved(home, 4, "FAILED t.py::test_a - Failed: Timeout >60s", seconds=900)
    saved(home, 5, FAILED_TEST, event="pull_request")
    without_log = run(6, TODAY, FAIL)
    home.cli("import", "saved", home.save([without_log, job(without_log, "test", FAIL, [("Run tests", 1800)])]))
    split = home.open().failure_split()
    assert rows(split, "lane origin failures share wasted_h wasted_share") == [
        ("pull_request", "infrastructure", 0, 0, 0, 0),
        ("pull_request", "code", 1, 1, 1, 1),
        ("pull_request", "unknown", 0, 0, 0, 0),
        ("trunk", "infrastructure", 1, 0.2, 3, 3 / 4.5),
        ("trunk", "code", 1, 0.2, 0.5, 0.5 / 4.5),
        ("trunk", "unknown", 3, 0.6, 1, 1 / 4.5),
    ]
    line = (
        "Trunk: of 5 failed jobs, 20% were the infrastructure, 20% the code and 60% unknown; of their 4.5 runner-hours"
    )
    home.cli("report", "--week", f"{split['period'][0]:%G-W%V}", "--out", "out")
    assert line in (home.path / "out/report.md").read_text(encoding="utf-8")
