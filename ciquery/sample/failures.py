"""Made-up logs for the sample's failed jobs. They are read as real ones are."""

import functools
import io
from random import Random

from ciquery.logs import Digest, digests, rules_with
from ciquery.model.rows import Job

_TESTS = ("Reshape.KeepsLayout", "Conv2D.HandlesPadding", "Quantize.RoundsToEven", "ModelCache.SurvivesRestart")
_ERRORS = (
    "graph.cpp:214:9: error: 'output_shape' was not declared in this scope",
    "ops.cpp:88:31: error: expected ';'",
)


def _gtest(*tests: str) -> list[str]:
    report = ("[ RUN      ] {}", "src/tests/core.cpp:52: Failure", "Value of: is_close(a, b)", "[  FAILED  ] {} (9 ms)")
    return [line.format(test) for test in tests for line in report]


def _output(step: str, message: str, random: Random) -> list[str]:
    """What a step prints that fails with this message."""
    if message.startswith("test_"):
        test, _, reason = message.partition(": ")
        return [f"FAILED tests/test_runtime.py::{test} - TimeoutError: {reason}"]
    if "tests failed" in message:
        return _gtest(*_TESTS[:3])
    if "exit code" not in message:
        return [f"error: {message}"]
    if "lint" in step:
        return ["tools/build.py:12:1: F401 'os' imported but unused"]
    if step.startswith("Run"):
        return _gtest(*random.choices(_TESTS, weights=(5, 3, 1, 1)))
    return [f"src/{random.choice(_ERRORS)}"]


@functools.cache
def _digest(text: str) -> Digest:
    return digests(io.BytesIO(text.encode()).read, rules_with())[0]


def add_log(job: Job, step: str) -> None:
    """Gives the failed job a log that fits its error and the step in which it failed."""
    lines = ["Simulated log", *_output(step, job.error or "", Random(job.job_id))]
    digest = _digest("\n".join([*lines, "##[error]Process completed with exit code 1."]))
    job.log = digest.as_text()
    job.failed_tests = digest.tests
    job.log_checked = True
