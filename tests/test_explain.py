"""`ciquery explain` on files: real tools' output, the runners' marks, and logs as people save them."""

import gzip
import io
import json
import random
import re
import zipfile

import pytest
from click.testing import CliRunner

from ciquery.cli import main
from ciquery.core.text import linear_regex
from ciquery.logs import Digest, blocks, digests, files, rules_with, scan
from tests.builders import ROOT
from tests.payloads import azure_task, job_log, script_step, timed

GTESTS = ["Area.OfASquare", "Area.Throws", "Typed/1.IsWide", "Small/Sides.AreEven/1"]
PYTESTS = [f"tests/test_io.py::{name}" for name in ("test_read", "test_name[a b - c]", "TestStore::test_save")]
GO_TESTS = ["TestArea", "TestArea/square", "TestName"]
UNITTESTS = [f"{name} (test_u.Sums.{name})" for name in ("test_key", "test_add", "test_sub")]
# A part of the headline, the category, a part of the excerpt, and the failing tests.
RECORDED = {
    "asan": ("AddressSanitizer: heap-use-after-free", "test", "SUMMARY", []),
    "assert": ("Assertion `n > 1' failed", "other", "Aborted", []),
    "cargo-build": ("error[E0308]", "build", "src/lib.rs", []),
    "cargo-test": ("tests::square", "test", "test result: FAILED", ["tests::square"]),
    "clang-make": ("no member named 'push'", "build", "sides.push(3)", []),
    "cmake": ("CMake Error at CMakeLists.txt:5", "build", "FindNowhere.cmake", []),
    "ctest": ("Area.OfASquare", "test", "Which is: 5", [*GTESTS, "slow_tests", "Crash.OnNull"]),
    "ctest-quiet": ("shape_tests", "test", "3 tests failed", ["shape_tests", "crash_tests", "slow_tests"]),
    "ctest-retry": ("slow_tests", "timeout", "Timeout", ["slow_tests"]),
    "ctest-verbose": ("Area.OfASquare", "test", "Which is: 5", GTESTS),
    "disk": ("No space left", "infrastructure", "cp:", []),
    "eslint": ("'b' is not defined", "test", "2 problems", []),
    "gcc-ninja": ("has no member named", "build", "FAILED: CMakeFiles", []),
    "git": ("did not match", "other", "nowhere", []),
    "go-build": ("undefined: g", "build", "a.go", []),
    "go-panic": ("nil map", "test", "TestPanic", ["TestPanic"]),
    "go-test": ("TestArea", "test", "got 5, want 4", GO_TESTS),
    "go-test-quiet": ("TestArea", "test", "got 5, want 4", GO_TESTS),
    "gtest": ("Area.OfASquare", "test", "shape_tests.cpp:4: Failure", GTESTS),
    "gtest-crash": ("Segmentation fault", "test", "Crash.OnNull", ["Crash.OnNull"]),
    "javac": ("cannot find symbol", "build", "return g()", []),
    "jest": ("of a square", "test", "Expected: 4", ["area › of a square", "./broken.test.js"]),
    "ld": ("undefined reference to `area(int)'", "build", "FAILED: shapes", []),
    "lld": ("undefined symbol: area(int)", "build", "referenced by", []),
    "memory": ("MemoryError", "infrastructure", "MemoryError", []),
    "mocha": ("5 == 4", "test", "1) area", ["area of a square is right"]),
    "mypy": ('"y" is not defined', "test", "Found 1 error", []),
    "node": ("Cannot find module", "other", "nowhere", []),
    "node-test": ("not ok 1", "test", "1 == 2", ["adds"]),
    "npm": ("can only install with", "build", "npm-shrinkwrap.json", []),
    "pip": ("nowhere==9", "build", "No matching distribution", []),
    "pip-build": ("libfoo headers were not found", "other", "subprocess-exited-with-error", []),
    "prettier": ("e.js", "test", "Code style issues", []),
    "pytest": ("test_read - AssertionError", "test", "2 failed", PYTESTS),
    "pytest-no-summary": (
        "no database",
        "test",
        "test_save",
        ["TestStore.test_save", "test_read", "test_name[a b - c]"],
    ),
    "pytest-verbose": ("no database", "test", "2 failed", PYTESTS),
    "ruff": ("I001", "test", "m.py:1:1", []),
    "ruff-format": ("would be reformatted", "test", "m.py", []),
    "shell": ("command not found", "other", "nowhere", []),
    "terminate": ("terminate called", "other", "no device", []),
    "tsan": ("data race", "test", "SUMMARY", []),
    "ubsan": ("signed integer overflow", "test", "a.cpp:2", []),
    "unittest": ("test_key", "test", "KeyError: 'k'", UNITTESTS),
    "vitest": ("of a square", "test", "expected 5 to be 4", ["area.test.js > area > of a square"]),
}
# Tools that do not run everywhere. These are written after their formats: the output, the headline's line in it,
# the category and the failing tests.
WRITTEN = {
    "msvc": (
        "  ops.cpp\n3>D:\\a\\w\\ops.cpp(7,3): warning C4244: loss of data [D:\\a\\ops.vcxproj]\n"
        "3>D:\\a\\My Work\\ops.cpp(12,5): error C2065: 'x': undeclared identifier [D:\\a\\ops.vcxproj]\n"
        "Build FAILED.\n    1 Error(s)\n"
        "subprocess.CalledProcessError: Command 'cmake' returned non-zero exit status 1",
        *(3, "build", []),
    ),
    "link": (
        "a.obj : error LNK2019: unresolved external symbol f\na.exe : fatal error LNK1120: 1 unresolved",
        1,
        "build",
        [],
    ),
    "nvcc": ('k.cu(31): error: identifier "half2" is undefined\n1 error detected in "k.cu".', 1, "build", []),
    "tsc": ("src/a.ts(3,7): error TS2322: Type 'string' is not assignable\nnpm error code 2", 1, "build", []),
    "killed": (
        "c++: fatal error: Killed signal terminated program cc1plus\nninja: build stopped",
        1,
        "infrastructure",
        [],
    ),
    "maven": (
        "[ERROR] Tests run: 2, Failures: 1, Errors: 1, Skipped: 0, Time elapsed: 0.1 s <<< FAILURE! - in a.SumTest\n"
        "[ERROR] adds  Time elapsed: 0.01 s  <<< FAILURE!\njava.lang.AssertionError: expected:<3>\n"
        "[ERROR] a.SumTest.lucky -- Time elapsed: 0.01 s <<< ERROR!\n[WARNING] Flakes: \n"
        "[WARNING] a.SumTest.lucky\n[ERROR] Failed to execute goal surefire:test: There are test failures.",
        *(2, "test", ["a.SumTest.adds"]),
    ),
    "maven compiler": (
        "[ERROR] COMPILATION ERROR : \n[ERROR] /w/src/A.java:[3,9] cannot find symbol\n[INFO] BUILD FAILURE\n"
        "[ERROR] Failed to execute goal compiler:compile: Compilation failure\n[ERROR] -> [Help 1]",
        *(2, "build", []),
    ),
    "gradle": (
        "SumTest > lucky() FAILED\nSumTest > adds() FAILED\n    java.lang.AssertionError at SumTest.java:9\n"
        "SumTest > lucky() PASSED\n> Task :test FAILED\nExecution failed for task ':test'.\nBUILD FAILED in 3s",
        *(2, "test", ["SumTest > adds()"]),
    ),
    "docker": (
        "#8 [3/4] RUN apt-get install -y nowhere\n#8 0.912 E: Unable to locate package nowhere\n"
        '#8 ERROR: process "/bin/sh -c apt-get" did not complete successfully: exit code: 100\n------\n'
        'ERROR: failed to solve: process "/bin/sh -c apt-get" did not complete successfully: exit code: 100',
        *(2, "build", []),
    ),
    "network": (
        "Cloning into 'x'...\nfatal: unable to access 'https://git.example/x/': Could not resolve host: git.example",
        *(2, "infrastructure", []),
    ),
    "xdist": (
        "[gw1] [ 50%] FAILED tests/test_a.py::test_b[x y] \n[gw0] [100%] PASSED tests/test_a.py::test_c ",
        *(1, "test", ["tests/test_a.py::test_b[x y]"]),
    ),
    "dotnet": ("  Failed Acme.SumTests.Adds(a: 1) [12 ms]\n  Error Message:", 1, "test", ["Acme.SumTests.Adds(a: 1)"]),
    "a worker's output as a list": (
        "INFO:runner:"
        + str(
            [f"[{word:^10}] A.T{n}\n" for n in range(300) for word in ("RUN     ", "      OK")]
            + ["[ RUN      ] A.Bad/x=[1]\n", "a.cc:7: Failure\n", "[  FAILED  ] A.Bad/x=[1] (3 ms)\n"]
        )
        + "\nERROR:test_runner:Run is not successful",
        *(1, "test", ["A.Bad/x=[1]"]),
    ),
    "failures as a set": (
        "ERROR:runner:Unexpected failures: {'A.B/x=(1,2)', 'A.C'}",
        1,
        "test",
        ["A.B/x=(1,2)", "A.C"],
    ),
    "a crashed xdist worker": (
        "=== FAILURES ===\n____ tests/test_a.py ____\nworker 'gw1' crashed while running 'tests/test_a.py::test_b'\n"
        "=== short test summary info ===\nFAILED tests/test_a.py::test_b - worker 'gw1' crashed",
        *(5, "test", ["tests/test_a.py::test_b"]),
    ),
    "unknown tool": (
        "checking 212 files\nschema.cue: field `port` must be a number\n"
        + "".join(f"uploading part {n}\n" for n in range(16))
        + "took 3 s",
        *(2, "other", []),
    ),
}


def explain(text):
    (digest,) = digests(io.BytesIO(text if isinstance(text, bytes) else text.encode()).read, rules_with())
    return digest.explain(rules_with()), digest


def cause(text):
    return explain(text)[0].cause


def answers(home, *arguments, expect=0):
    return json.loads(home.cli("explain", *arguments, "--format", "json", expect=expect).stdout)


def recorded_output(name):
    return (ROOT / "tests" / "logs" / f"{name}.log").read_text(encoding="utf-8")


def in_every_wrapping(output):
    noise = script_step("error: this step prints errors\nFAILED tests/test_x.py::test_y - and passes")
    return output, job_log(noise, output), timed([*azure_task("error: fine"), *azure_task(output, 1)])


@pytest.mark.parametrize("name", RECORDED)
def test_real_tools_are_explained_alone_and_under_either_runner(home, name):
    headline, category, detail, tests = RECORDED[name]
    texts = in_every_wrapping(recorded_output(name))
    for text, answer in zip(texts, answers(home, *(home.save(text, ".log") for text in texts)), strict=True):
        assert headline in answer["headline"]["text"]
        assert (answer["category"], answer["tests"]) == (category, tests)
        assert answer["headline"]["line"] in [line["line"] for line in answer["excerpt"]]
        assert answer["headline"]["rule"] and len(answer["excerpt"]) <= 15
        assert any(detail in line["text"] for line in answer["excerpt"])
        assert headline.split()[-1] in text.split("\n")[answer["headline"]["line"] - 1]


@pytest.mark.parametrize("name", WRITTEN)
def test_other_tools_are_explained(home, name):
    output, line, category, tests = WRITTEN[name]
    (answer,) = answers(home, home.save(job_log(output), ".log"))
    assert (answer["headline"]["line"], answer["category"], answer["tests"]) == (6 + line, category, tests)


def test_a_hint_finds_every_line_that_its_rule_matches():
    rules = rules_with()
    outputs = [*map(recorded_output, RECORDED), *(case[0] for case in WRITTEN.values())]
    lines = scan.without_colours("\n".join(outputs).encode()).decode().split("\n")
    hinted = [line for line in rules.tag(enumerate(map(str.rstrip, lines))) if line.rule.hint]
    assert len(hinted) > 200
    assert [line.text for line in hinted if not linear_regex(scan.anywhere(line.rule)).search(line.text)] == []


@pytest.mark.parametrize("name", ["gcc-ninja", "gtest", "ctest", "pytest", "asan", "ld", "unittest", "jest"])
def test_a_cause_is_found_far_from_the_end_of_a_log_of_many_blocks(monkeypatch, name):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 30_000)
    monkeypatch.setattr(blocks, "MARGIN_BYTES", 5_000)
    monkeypatch.setattr(scan, "BLOCKS_WITHOUT_COLOURS", 1)
    filler = "".join(f"copying file {n}\n" for n in range(1500))
    text = job_log(filler + recorded_output(name) + filler)
    found, digest = explain(text)
    assert RECORDED[name][0] in found.cause and digest.tests == RECORDED[name][3]
    assert RECORDED[name][0].split()[-1] in text.split("\n")[found.headline.number - 1]


def test_thousands_of_errors_from_passing_tests_hide_no_failure_and_200_lines_are_kept():
    noisy = "".join(
        f"[ RUN      ] A.T{n}\na.cc:1: error: expected {n}\n[       OK ] A.T{n} (0 ms)\n" for n in range(4500)
    )
    found, digest = explain(job_log(noisy + "[ RUN      ] A.Bad\n[  FAILED  ] A.Bad (1 ms)\n" + noisy))
    assert (found.headline.number, digest.tests) == (6 + 13_502, ["A.Bad"])
    assert 60 < sum(map(len, digest.steps)) <= 200
    assert Digest.from_text(digest.as_text()).steps == digest.steps


def test_what_is_not_the_cause():
    real = "config.yml is out of date"
    echoed = script_step(real, 1, script='test -f x || echo "fatal: error: no such file"')
    assert cause(job_log(echoed)) == real
    assert cause(timed(azure_task(real, 1, script='echo "error: no such file"'))) == real
    assert (
        cause(job_log(f"{real}\na.c:1:2: warning: error: unused\n+ echo 'error: x'\nWARNING: failed to cache")) == real
    )
    assert cause(job_log(f"curl: (7) Failed to connect\nRetrying in 5 s\ndownloaded\n{real}")) == real
    assert cause(job_log(f"ValueError: expected\ntests/a.py::test_a PASSED\n{real}")) == real
    assert cause(job_log(real, script_step("Error: no files to upload", 1))) == real
    assert cause(f"{real}\n+ exit 1\n+ tidy\n" + "cache statistics\n" * 30 + "upload failed") == real
    assert cause(job_log(f"##[group]Run the checks\nerror: {real}\n##[endgroup]\nbye")) == f"error: {real}"


def test_a_test_that_passes_on_a_retry_is_not_failing():
    tries = "[  FAILED  ] A.Lucky (1 ms)\n[ RUN      ] A.Lucky\n[       OK ] A.Lucky (1 ms)\ncoverage must be 80%"
    found, digest = explain(job_log(tries))
    assert (found.cause, digest.tests) == ("coverage must be 80%", [])
    elsewhere = "t.py::test_a FAILED\npy311: exit 1 (0.2 seconds) pytest\nt.py::test_a PASSED\npy311: FAIL code 1"
    assert explain(job_log(elsewhere))[1].tests == ["t.py::test_a"]


def test_a_silent_step_fails_for_the_tests_before_it():
    found, digest = explain(job_log(script_step("FAILED tests/a.py::test_b - assert 0"), script_step("", 1)))
    assert (found.headline.number, digest.tests) == (7, ["tests/a.py::test_b"])
    assert cause(job_log(script_step("fine"), script_step("", 1, "test -f dist/a.whl"))) == "Run test -f dist/a.whl"


def test_a_hung_test_is_named_and_a_lost_runner_is_infrastructure():
    hung = [*script_step("[ RUN      ] A.Hangs"), "##[error]The operation was canceled."]
    assert explain(job_log(hung))[1].tests == ["A.Hangs"]
    lost = [*script_step("Error: flaky"), "##[error]The runner has received a shutdown signal.", hung[-1]]
    assert explain(job_log(lost))[0].category == "infrastructure"


@pytest.mark.parametrize(
    "text",
    [
        job_log(script_step("error: tolerated\nFAILED tests/a.py::test_b - retried")),
        timed(azure_task("error: tolerated")),
        "ERROR:root:connection refused\nValueError: expected\n=== 5 passed, 1 warning in 0.1s ===\n",
        timed(["[1/2] Building CXX object error.cpp.o", "a.c:1:2: warning: unused", "0 errors, 1 warning"]),
    ],
)
def test_a_log_without_a_failure_says_so(home, text):
    path = home.save(text, ".log")
    assert answers(home, path) == [{"name": str(path), "category": None, "tests": [], "headline": None, "excerpt": []}]
    assert "the log shows no failure" in home.cli("explain", path).stdout


def test_other_text_is_not_said_to_show_no_failure(home):
    assert "may not be a log" in home.cli("explain", home.save("Dear all,\nthe party is on Friday.", ".txt")).stdout


def test_more_failing_tests_than_are_kept_are_not_counted(home):
    path = home.save(job_log("".join(f"FAILED t.py::test_{n} - no\n" for n in range(6000))), ".log")
    assert "Over 5,000 failing tests" in home.cli("explain", path).stdout


def zipped(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def test_every_way_of_saving_a_log_gives_the_same_answer(home):
    text = job_log(recorded_output("gtest"))
    as_gh = "".join(f"build\tUNKNOWN STEP\t{line}\n" for line in text.replace("\x1b", "^[").split("\n")[:-1])
    forms = [text.replace("\n", "\r\n"), text.replace("\n2", "\n\ufeff2"), text[1:].encode("utf-16"), as_gh]
    forms += [gzip.compress(text.encode()), zipped({"0_build.txt": text}), text.rstrip(), as_gh.encode("utf-16")]
    in_a_browser = re.sub(r"(?m)^\S+Z ", "Mon, 02 Mar 2026 00:00:00 GMT ", text)
    forms += [json.dumps({"count": 1, "value": text[1:].splitlines()}), as_gh.replace("\t", " "), in_a_browser]
    found = answers(home, *(home.save(form, ".txt") for form in [text, *forms]))
    for packed in (text.encode(), zipped({"0_build.txt": text})):
        found += json.loads(CliRunner().invoke(main, ["explain", "--format", "json"], input=packed).stdout)
    assert len(found) == 14 and found[0]["tests"] == GTESTS
    assert [answer | {"name": ""} for answer in found] == [found[0] | {"name": ""}] * 14


def test_a_whole_run_gives_one_answer_for_each_job(home):
    logs = {"lint": job_log(script_step("fine")), "build": job_log("error: one"), "test": job_log("error: two")}
    steps = {"build/1_Set up.txt": "", "test/10_Tidy.txt": "", "test/2_Run.txt": logs["test"], "lint/system.txt": "x"}
    run_zip = home.save(zipped({"0_lint.txt": logs["lint"], "1_build.txt": logs["build"]} | steps), ".zip")
    as_gh = "".join(f"{job}\tRun\t{line}\n" for job, text in logs.items() for line in text.splitlines())
    causes = [None, *({"line": 7, "text": f"error: {n}", "rule": "an error line"} for n in ("one", "two"))]
    assert [answer["headline"] for answer in answers(home, run_zip)] == causes
    packed_again = {f"logs_7/{number}_{name}.txt": text for number, (name, text) in enumerate(logs.items())}
    assert [answer["headline"] for answer in answers(home, home.save(zipped(packed_again), ".zip"))] == causes
    together = answers(home, home.save(as_gh, ".txt"))
    copied = answers(home, home.save("$ gh run view --log\n" + as_gh.expandtabs(8), ".txt"))
    assert [answer["name"].rpartition(": ")[2] for answer in together + copied] == list(logs) * 2
    assert [answer["headline"] and answer["headline"]["text"] for answer in copied] == [
        None,
        "error: one",
        "error: two",
    ]
    assert [answer["headline"] and answer["headline"]["line"] for answer in together] == [None, 11 + 7, 11 + 12 + 7]


def test_a_users_rule_comes_first_and_can_name_tests(home):
    path = home.save(job_log("!! case 7 diverged\n" + "progress\n" * 400 + "error: see above\nknown nuisance"), ".log")
    assert answers(home, path)[0]["headline"]["text"] == "error: see above"
    home.configure("[[log_rules]]\nmatch = '^!! (?P<test>case \\d+) diverged'\ncategory = 'test'\n")
    (answer,) = answers(home, path)
    assert (answer["headline"]["line"], answer["category"], answer["tests"]) == (7, "test", ["case 7"])
    home.configure("[[log_rules]]\nname = 'pins'\nlevel = 'report'\nmatch = 'No match for \\S+@[~^]|[$^]\\$'\n")
    (answer,) = answers(home, home.save(job_log("No match for a@^1\n" + "progress\n" * 400), ".log"))
    assert answer["headline"] == {"line": 7, "text": "No match for a@^1", "rule": "pins"}
    home.configure("[[log_rules]]\nmatch = '(?<=x)y'\n")
    assert "log_rules.match must be an RE2 pattern" in home.cli("explain", path, expect=1).stderr


def test_hostile_text_gets_an_answer_that_cannot_steer_a_terminal(home):
    junk = random.Random(1).randbytes(200_000)
    nasty = b"\x1b]0;title\x07\x1b[2Jerror: \xff\xfe bad\x00\x08 \xe2\x80\xae bytes\n"
    long_lines = [unit * (3_000_000 // len(unit)) + b"\n" for unit in (b"a", b"a: error ", b"\x1b[1", b"[", b"x@")]
    for before in (b"start\n" + junk + b"\n", *long_lines):
        text = before + nasty + b"##[error]Process completed with exit code 1.\n"
        output = home.cli("explain", path := home.save(text, ".log")).stdout
        assert all(line.isprintable() for line in output.split("\n") if "bad" in line) and len(output) < 10_000
        assert not {"\x1b", "\x07", "\0", "\u202e"} & set(output)
        assert answers(home, path)[0]["headline"]["line"] == before.count(b"\n") + 1


def test_files_that_cannot_be_read_are_named_and_the_others_answered(home, monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 100_000)
    bomb, whole = b"\0" * 200_000, gzip.compress(job_log("error: x").encode())
    bad = {
        "when unpacked": (gzip.compress(bomb), zipped({"a.txt": bomb})),
        "damaged or cut": (whole[:-20], zipped({"a.txt": "x"})[:-9]),
        "unpack it first": (zipped({"a.zip": zipped({"a.txt": "x"})}), gzip.compress(whole)),
        "carriage returns alone": (job_log("error: x").replace("\n", "\r"),),
        "without logs": (zipped({}),),
        "is empty": ("", "\ufeff\r\n"),
        "a picture": (b"\x89PNG\r\n\x1a\n",),
        "binary data": (b"\x7fELF\2\1",),
        "without its byte order mark": [job_log("error: x")[1:].encode(f"utf-16-{end}") for end in ("le", "be")],
        "not a log: Not Found": ('{"message": "Not Found"}',),
        "JSON": ("[]", '{"count": 2, "value": ["cut'),
        "a web page": ("\n<!DOCTYPE html><title>Error</title>",),
    }
    for problem, contents in bad.items():
        for content in contents:
            result = home.cli("explain", home.save(content), home.save(whole), "--format", "json", expect=1)
            assert problem in result.stderr and len(json.loads(result.stdout)) == 1
    assert "nowhere.log: No such file" in home.cli("explain", "nowhere.log", expect=1).stderr
