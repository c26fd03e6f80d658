"""How well and how fast `explain` reads real logs: python -m benchmarks.logs FOLDER [accuracy] [speed]

FOLDER has a labels.json, which gives each gzipped log's right `lines`, as ranges, or its `failing_tests`.
"""

import gzip
import itertools
import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import mean

from benchmarks.measure import measure, typical

SIZE, REPEATS = 200_000_000, 3
BARE_LOOP = "import sys\nfor line in open(sys.argv[1], 'rb'): line.decode(errors='replace').strip()"
GREP = re.compile(r"(?i)\b(error|failed|failure|fatal|exception|panic)\b")
TIME = b"2026-01-01T00:00:00.0000000Z "


def explained(path: Path) -> dict:
    return json.loads(measure("-m", "ciquery", "explain", path, "--format", "json").stdout)[0]


def picks(path: Path) -> dict[str, list[int]]:
    """Each method's lines, its headline last."""
    lines = re.sub(r"\x1b\[[\d;]*m", "", gzip.decompress(path.read_bytes()).decode(errors="replace")).split("\n")
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    end = next((n for n in numbers if "Process completed with exit code" in lines[n - 1]), numbers[-1] + 1)
    answer = explained(path)
    return {
        "tail": numbers[-15:],
        "grep": [n for n in numbers if n < end and GREP.search(lines[n - 1])][-15:],
        "ciquery": [line["line"] for line in (*answer["excerpt"], answer["headline"]) if line],
    }


def is_same_test(label: str, name: str) -> bool:
    """The labels have a spelling of their own, so all their words must be in the name, in any order."""
    wanted, given = (set(re.findall(r"[^\W\d]\w*", text)) for text in (label, name))
    return wanted <= given


def accuracy(folder: Path) -> None:
    labels = json.loads((folder / "labels.json").read_text(encoding="utf-8"))
    aside = sorted(labels)[2::3]
    for title, names in {
        "used for the rules": [name for name in labels if name not in aside],
        "set aside": aside,
    }.items():
        right: dict[str, list[list[bool]]] = {}
        found, correct = [], []
        for name in names:
            if ranges := labels[name].get("lines"):
                for method, numbers in picks(folder / name).items():
                    right.setdefault(method, []).append([any(a <= n <= b for a, b in ranges) for n in numbers])
            else:
                wanted = {label for label in labels[name]["failing_tests"] if re.search(r"[^\W\d]", label)}
                given = explained(folder / name)["tests"]
                found.append(mean(any(is_same_test(label, one) for one in given) for label in wanted))
                correct += [mean(any(is_same_test(label, one) for label in wanted) for one in given)] if given else []
        for method, logs in right.items():
            headlines, excerpts = sum(any(own[-1:]) for own in logs), sum(map(any, logs))
            print(f"{title}, {method}: of {len(logs)} logs, {headlines} headlines and {excerpts} excerpts are right")
        print(f"{title}: in {len(found)} logs, {mean(found):.0%} of the tests found, {mean(correct):.0%} right")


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
    for part in sys.argv[2:] or ("accuracy", "speed"):
        {"accuracy": accuracy, "speed": speed}[part](Path(sys.argv[1]))
