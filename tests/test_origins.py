"""Cause before consequence: when a failure is the infrastructure's, and when it only looks so."""

import json

import pytest

from tests.payloads import job_log

RETRY = "WARNING: Retrying (Retry(total={})) after connection broken by 'Network is unreachable': /simple/x/\n"
NO_VERSION = (
    "ERROR: Could not find a version that satisfies the requirement x\nERROR: No matching distribution found for x"
)
DOWNLOAD = "E   requests.exceptions.ConnectionError: HTTPSConnectionPool(host='models.example'): Max retries exceeded\n"
WRAPPED = "\nThe above exception was the direct cause of the following exception:\n\nE   RuntimeError: no model\n"


def pytest_report(**reports):
    sections = "".join(f"____ {name} ____\n    def {name}():\n{report}" for name, report in reports.items())
    summary = "".join(f"FAILED t.py::{name} - RuntimeError: no model\n" for name in reports)
    return f"=== FAILURES ===\n{sections}=== short test summary info ===\n{summary}"


# The output, its category, and a part of the headline.
CASES = {
    "a full disk that a passing test logs": (
        "ERROR root: No space left on device\nPASSED   [ 50%]\nFAILED t.py::test_a - assert 1 == 3",
        *("test", "test_a"),
    ),
    "a Go test that wants an error": ("--- FAIL: TestA\n    a_test.go:3: got Bad Gateway, want OK", "test", "TestA"),
    "an index that answered in the end": (
        RETRY.format(4) + "ERROR: Could not find a version that satisfies x==9 (from versions: 1.0)",
        *("build", "Could not find"),
    ),
    "a commit's title": ("Retry on Bad Gateway\nci.sh: line 4: biuld.sh: No such file or directory", "other", "biuld"),
    "a mistyped command in a container": (
        'docker: Error response from daemon: exec: "pytset": executable file not found',
        *("other", "pytset"),
    ),
    "a download in unittest": (
        f"{'=' * 70}\nERROR: test_a (t.M.test_a)\n{'-' * 70}\nHTTPError: HTTP Error 503: Service Unavailable",
        *("infrastructure", "503"),
    ),
    "pip without a network": (
        "".join(map(RETRY.format, range(4, -1, -1))) + NO_VERSION,
        "infrastructure",
        "unreachable",
    ),
    "pip gets over it": (RETRY.format(4) + "Collecting y\n" + NO_VERSION, "build", "Could not find"),
    "a download of CMake": (
        "CMake Error at dl.cmake:163 (message):\n  Each download failed!\n\n    Operation timed out after 60000 ms\n"
        "-- Configuring incomplete, errors occurred!",
        *("infrastructure", "timed out"),
    ),
    "a download that does not exist": (
        "CMake Error at dl.cmake:163 (message):\n  Each download failed!\n    The requested URL returned error: 404",
        *("build", "CMake Error"),
    ),
    "an archive that never came": (
        "curl: (6) Could not resolve host: x.example\ntar: x.tgz: Cannot open: No such file or directory",
        *("infrastructure", "curl"),
    ),
    "tried again, and overcome": (
        "curl: (7) Failed to connect\nRetrying in 5 s\nerror: the lock file is stale",
        *("other", "stale"),
    ),
    "work went on": ("curl: (7) Failed to connect\n" + "checking\n" * 5 + "error: stale lock", "other", "stale"),
    "a compiler's error stands": ("fatal: early EOF\na.c:1:2: error: expected ';'", "build", "a.c"),
    "a model that did not come": (pytest_report(test_a=DOWNLOAD + WRAPPED), "infrastructure", "ConnectionError"),
    "a hundred such tests": (
        pytest_report(**{f"test_{n}": DOWNLOAD + "    frame\n" * 4 + WRAPPED for n in range(100)}),
        *("infrastructure", "ConnectionError"),
    ),
    "one of them has another reason": (
        pytest_report(**{f"test_{n}": (DOWNLOAD if n != 70 else "") + WRAPPED for n in range(100)}),
        *("test", "test_0"),
    ),
    "trouble in a test's captured log": (
        pytest_report(test_a="E   RuntimeError: bad shape\n--- Captured log ---\nERROR telemetry: Connection reset\n"),
        *("test", "test_a"),
    ),
    "a test of error handling": (
        "FAILED t.py::test_a - AssertionError: assert 'Connection refused' in 'Bad Gateway'",
        *("test", "test_a"),
    ),
    "a test named for trouble": ("not ok 3 - survives 502 Bad Gateway", "test", "not ok"),
    "the job's own server": (
        pytest_report(test_a=DOWNLOAD.replace("models.example", "localhost")),
        *("test", "test_a"),
    ),
    "an upload after a failure": ("RuntimeError: shard 1 failed!\nFailed to upload: Bad Gateway", "other", "shard 1"),
    "a full disk in a test": (
        "E   OSError: [Errno 28] No space left on device\nFAILED t.py::test_b - assert 0 == 1",
        *("infrastructure", "No space"),
    ),
    "pytest's time limit": (
        "FAILED t.py::test_a - Failed: Timeout (>180.0s) from pytest-timeout.",
        "timeout",
        "test_a",
    ),
    "Jest's time limit": ('FAIL a.test.js\n  ● loads\n    thrown: "Exceeded timeout of 5000 ms', "timeout", "Exceeded"),
    "Go's time limit": ("panic: test timed out after 10m0s\nFAIL\tshapes\t600.1s", "timeout", "panic"),
    "a spending limit": (
        "##[error]The job was not started because your spending limit is low",
        "infrastructure",
        "job",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_category_follows_from_the_whole_step(home, name):
    output, category, headline = CASES[name]
    (answer,) = json.loads(home.cli("explain", home.save(job_log(output), ".log"), "--format", "json").stdout)
    assert answer["category"] == category and headline in answer["headline"]["text"], answer


def test_the_cause_is_shown_with_what_it_led_to_and_its_rule(home):
    told = home.cli("explain", home.save(job_log(RETRY.format(0) + NO_VERSION), ".log")).stdout.splitlines()
    assert ":7: infrastructure: WARNING: Retrying" in told[0]
    assert told[1].startswith("It led to line 8: ERROR: Could not find a version")
    assert told[-1] == "Chosen by the rule: a connection that failed"
