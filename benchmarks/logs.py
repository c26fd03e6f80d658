"""How well and how fast `explain` reads real logs: python -m benchmarks.logs FOLDER [accuracy] [categories] [speed]

FOLDER has a labels.json, which gives each gzipped log's right `lines`, as ranges, or its `failing_tests`. Its *.jsonl
files hold fragments of logs, each with its `date`, `lines`, `category` and `tests`.
"""

import gzip
import io
import itertools
import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import mean

from benchmarks.measure import measure, typical
from ciquery.cli.explain import Answer
from ciquery.core.config import Config
from ciquery.logs import read_logs, rules_with

SIZE, REPEATS = 200_000_000, 3
BARE_LOOP = "import sys\nfor line in open(sys.argv[1], 'rb'): line.decode(errors='replace').strip()"
GREP = re.compile(r"(?i)\b(error|failed|failure|fatal|exception|panic)\b")
TRAVIS_CLONE = re.compile(rb"\$ git clone .*github.com/(\S+?)(?:\.git)?\s")
TIME = b"2026-01-01T00:00:00.0000000Z "


def explained(log: bytes) -> dict:
    ((name, digest),) = read_logs("log", io.BytesIO(log), rules_with())
    return Answer.of(name, digest, Config()).as_dict()


def picks(log: bytes) -> dict[str, list[int]]:
    """Each method's lines, its headline last."""
    lines = re.sub(r"\x1b\[[\d;]*m", "", log.decode(errors="replace")).split("\n")
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    end = next((n for n in numbers if "Process completed with exit code" in lines[n - 1]), numbers[-1] + 1)
    answer = explained(log)
    return {
        "tail": numbers[-15:],
        "grep": [n for n in numbers if n < end and GREP.search(lines[n - 1])][-15:],
        "ciquery": [line["line"] for line in (*answer["excerpt"], answer["headline"]) if line],
    }


def is_same_test(label: str, name: str) -> bool:
    """The labels have a spelling of their own, so all their words must be in the name, in any order."""
    wanted, given = (set(re.findall(r"[^\W\d]\w*", text)) for text in (label, name))
    return wanted <= given


def sets_of(logs: dict[str, bytes]) -> dict[str, list[str]]:
    """Logs that begin with a clone are from Travis. Those of every third project were set aside."""
    clones = {name: found[1] for name, log in logs.items() if (found := TRAVIS_CLONE.search(log))}
    aside = list(dict.fromkeys(clones.values()))[2::3]
    return {
        "Actions": [name for name in logs if name not in clones],
        "Travis, used for the rules": [name for name in clones if clones[name] not in aside],
        "Travis, set aside": [name for name in clones if clones[name] in aside],
    }


def accuracy(folder: Path) -> None:
    labels = json.loads((folder / "labels.json").read_text(encoding="utf-8"))
    logs = {name: gzip.decompress((folder / name).read_bytes()) for name in sorted(labels)}
    for title, names in sets_of({name: log for name, log in logs.items() if "lines" in labels[name]}).items():
        right: dict[str, list[list[bool]]] = {}
        for name in names:
            for method, numbers in picks(logs[name]).items():
                right.setdefault(method, []).append(
                    [any(a <= n <= b for a, b in labels[name]["lines"]) for n in numbers]
                )
        for method, own in right.items():
            headlines, excerpts = sum(any(lines[-1:]) for lines in own), sum(map(any, own))
            print(f"{title}, {method}: of {len(own)} logs, {headlines} headlines and {excerpts} excerpts are right")
    found, correct = [], []
    for name in (name for name in logs if "failing_tests" in labels[name]):
        wanted = {label for label in labels[name]["failing_tests"] if re.search(r"[^\W\d]", label)}
        given = explained(logs[name])["tests"]
        found.append(mean(any(is_same_test(label, one) for one in given) for label in wanted))
        correct += [mean(any(is_same_test(label, one) for label in wanted) for one in given)] if given else []
    print(f"In {len(found)} logs, {mean(found):.0%} of the tests found, {mean(correct):.0%} right")


def as_failed_step(lines: list[str]) -> bytes:
    return "\n".join([*lines, "##[error]Process completed with exit code 1."]).encode()


def categories(folder: Path) -> None:
    """The newest third was set aside. Fragments that are labelled `unclear` count only as false alarms."""
    rows = [json.loads(row) for path in folder.glob("*.jsonl") for row in path.read_text("utf-8").splitlines()]
    rows.sort(key=lambda row: row["date"])
    first_aside = len(rows) - len(rows) // 3
    for title, own in {"Fragments, used for the rules": rows[:first_aside], "Set aside": rows[first_aside:]}.items():
        pairs = [(row["category"], explained(as_failed_step(row["lines"]))["category"]) for row in own]
        clear = [label == given for label, given in pairs if label != "unclear"]
        found = [given == label for label, given in pairs if label == "infrastructure"]
        false = [given != label for label, given in pairs if given == "infrastructure"]
        print(
            f"{title}: {sum(clear)} of {len(clear)} categories right, {sum(found)} of {len(found)} failures of the "
            f"infrastructure found, and {sum(false)} of {len(false)} wrongly blamed on it"
        )


def speed(folder: Path) -> None:
    real = b"".join(gzip.decompress(path.read_bytes()) for path in sorted(folder.rglob("*.gz")))
    kinds = {
        "the real logs, repeated": lambda n: real,
        "a build": lambda n: TIME + b"[%d/99999] Building CXX object src/CMakeFiles/core.dir/error_%d.cpp.o\n" % (n, n),
        "coloured passes": lambda n: (
            TIME + b"tests/test_a.py::test_%d \x1b[32mPASSED\x1b[0m\x1b[32m [ 9%%]\x1b[0m\r\n" % n
        ),
        "only failures": lambda n: TIME + b"FAILED tests/test_a.py::test_%d - AssertionError: no\n" % n,
    }
    with tempfile.TemporaryDirectory() as scratch:
        for kind, part in kinds.items():
            with (path := Path(scratch, "big.log")).open("wb") as file:
                file.writelines(map(part, itertools.takewhile(lambda _: file.tell() < SIZE, itertools.count())))
                file.write(b"\n" + TIME + b"##[error]Process completed with exit code 1.\n")
            pairs = [
                (measure("-c", BARE_LOOP, path), measure("-m", "ciquery", "explain", path)) for _ in range(REPEATS)
            ]
            bare, ours = (typical(list(own)) for own in zip(*pairs, strict=True))
            print(f"{kind}: {ours.seconds / bare.seconds:.1f} x the bare loop, {ours.peak_mb:.0f} MB")


if __name__ == "__main__":
    for part in sys.argv[2:] or ("accuracy", "categories", "speed"):
        {"accuracy": accuracy, "categories": categories, "speed": speed}[part](Path(sys.argv[1]))
