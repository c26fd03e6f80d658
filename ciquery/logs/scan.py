"""Finds the lines of a log that may matter, in one pass.

Python looks only at lines that one combined pattern finds. A rule that has matched often enough leaves that pattern,
so no log, however full of errors, takes much longer than reading it.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import re2

from ciquery.core.config import LogRule
from ciquery.core.text import MATCHER_BYTES, linear_regex, pattern_set, plain_spaces
from ciquery.logs.blocks import GH_PREFIX, MAX_LINE_BYTES, Read, Window, blocks, by_job, windows
from ciquery.logs.folded import unfolded
from ciquery.logs.rules import Rules

LINES_BEFORE, LINES_AFTER, TAIL_LINES = 4, 8, 300
HITS_WITH_CONTEXT, TAILS = 100, 12
MAX_CAUSES, MAX_MARKS, MAX_TESTS = 200, 2_000, 5_001
HITS_THAT_PAY_FOR_A_NEW_PATTERN = 1_000
BLOCKS_WITHOUT_COLOURS = 12
"""Taking colours out is the slowest part. Later blocks keep them, which hides only words with a colour inside."""
_EXIT = LogRule(role="start", match=(r"Process completed with exit code| exited with code|peration was cancel",))
_ERROR = LogRule(role="start", match=(r"##\[error\]",))
_RUNNER = LogRule(
    role="start",
    match=(
        r"##\[(?:group\]Run |endgroup\]|section\](?:Start|Finish)ing: )| Starting Command Output ",
        r"^(?:shell: |with:$|env:$|Script contents:|Post job cleanup|Cleaning up orphan processes|Complete job name: )",
    ),
)
_CODE = r"\[[0-9;?]*[A-Za-z]"
_COLOUR, _COLOUR_OF_GH = re.compile(rf"\x1b{_CODE}".encode()), re.compile(rf"\^\[{_CODE}".encode())
_LINE_START, _LINE_END = rf"(?:^|GMT|[\s\]>\x{{feff}}]|[\x1b\[]{_CODE})", r"(?:\s*$|\x1b|\^\[)"
_TOKEN = re.compile(r"(?s)\\Q.*?(?:\\E|$)|\\[pP]\{\^?\w+\}|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]|.")
"""The parts of a pattern. Inside an escape or a class of characters, ^ and $ are no anchors."""
_TIME = re.compile(r"(?:(\d{4}-\d\d-\d\dT[\d:.]{8,18}Z)(?: |$)|\w{3}, \d\d \w{3} \d{4} [\d:]{8} GMT[ \t]?)?")
"""As a runner writes it, or as a browser shows it."""
_RUNNERS_TIME = re.compile(r"(\d{4}-\d\d-\d\dT[\d:]{8}\.\d{7}Z) ")


class RawLine(NamedTuple):
    number: int
    text: str
    time: str | None


def without_colours(data: bytes) -> bytes:
    data = _COLOUR.sub(b"", data) if b"\x1b" in data else data
    return _COLOUR_OF_GH.sub(b"", data) if b"^" in data else data


def anywhere(rule: LogRule) -> str:
    """The rule for lines that still have their times and prefixes."""
    patterns = [rule.hint] if rule.hint else rule.match
    loosened = {"^": _LINE_START, r"\A": _LINE_START, "$": _LINE_END, r"\z": _LINE_END}
    return "|".join(f"(?:{_TOKEN.sub(lambda token: loosened.get(token[0], token[0]), own)})" for own in patterns)


def _any_of(rules: Iterable[LogRule]) -> Any:
    pattern = "(?m)" + ("|".join(map(anywhere, rules)) or r"[^\s\S]")
    found = linear_regex(pattern.encode(), never_capture=True, never_nl=True, max_mem=MATCHER_BYTES)
    re2.purge()  # Its own cache would keep a hundred of these.
    return found


@functools.lru_cache(4)
def _searched(rules: Rules) -> tuple[list[LogRule], Any, Any]:
    searched = [_EXIT, _ERROR, _RUNNER, *rules.searched]
    return searched, pattern_set(map(anywhere, searched)), _any_of(searched)


def _quota(rule: LogRule) -> int:
    if rule.role in ("pass", "retry", "start", "noise", "progress"):
        return MAX_MARKS if rule.role == "start" else MAX_MARKS // 2
    return MAX_TESTS if any("<test>" in pattern for pattern in rule.match) else MAX_CAUSES


class Scanner:
    """Of one job's log. `number` is that of the next line."""

    def __init__(self, rules: Rules, number: int) -> None:
        self._rules, self._which, self._any_rule = _searched(rules)
        self._quotas = list(map(_quota, self._rules))
        self._found: dict[int, bytes] = {}
        self.number = number
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._hits, self._needless_hits, self._pattern = Counter[int](), 0, self._any_rule

    def lines(self, own: Iterable[bytes]) -> dict[int, bytes]:
        plain = (without_colours(block) if index < BLOCKS_WITHOUT_COLOURS else block for index, block in enumerate(own))
        for window in windows(plain):
            if not self._found:
                self._keep(window.data, 0, 0, 1)
            if window.is_last:
                self._start_afresh()
            self._scan(window)
        self._keep(window.data, window.end, TAIL_LINES, -1)
        return self._found

    def _scan(self, window: Window) -> None:
        data, position, end, _ = window
        while position < end and (hit := self._pattern.search(data, position, end)) and (at := hit.start()) < end:
            start = data.rfind(b"\n", position, at) + 1 or position
            self.number += data.count(b"\n", position, start)
            position = data.index(b"\n", start) + 1
            self._note(data, start, position - 1)
            self.number += 1
        self.number += data.count(b"\n", position, end)

    def _note(self, data: bytes, start: int, end: int) -> None:
        before, after = 0, -1
        for index in self._which.Match(data[start:end]) or ():
            hits = self._hits[index] = self._hits[index] + 1
            if hits <= HITS_WITH_CONTEXT:
                is_end = (self._rules[index] is _EXIT or self._rules[index] is _ERROR) and hits <= TAILS
                before, after = max(before, TAIL_LINES if is_end else LINES_BEFORE), LINES_AFTER
            elif hits <= self._quotas[index]:
                after = max(after, LINES_AFTER if self._rules[index].wraps_until else 0)
        if after >= 0:
            return self._keep(data, start, before, after)
        self._needless_hits += 1
        if self._needless_hits % HITS_THAT_PAY_FOR_A_NEW_PATTERN == 0:
            self._pattern = _any_of(rule for i, rule in enumerate(self._rules) if self._hits[i] < self._quotas[i])

    def _keep(self, data: bytes, start: int, before: int, after: int) -> None:
        number = self.number
        while start and self.number - number < before:
            start, number = data.rfind(b"\n", 0, start - 1) + 1, number - 1
        while number <= self.number + after and (end := data.find(b"\n", start)) >= 0:
            if number not in self._found:  # The parts of a folded line share its number.
                self._found[number] = b"\n".join(unfolded(line := data[start:end])) or line[:MAX_LINE_BYTES]
            start, number = end + 1, number + 1


def _parsed(number: int, raw: bytes, job: str | None) -> RawLine:
    text = without_colours(raw[prefix.end() :] if job and (prefix := GH_PREFIX.match(raw)) else raw)
    line = (text.decode() if text.isascii() else plain_spaces(text.decode(errors="replace"))).rstrip()
    time: Any = _TIME.match(line)
    if not time.end() and "Z " in line:  # A copy may have line numbers or quotation marks before the runner's time.
        time = _RUNNERS_TIME.search(line, 0, 700) or time
    # A terminal shows what follows the last carriage return.
    return RawLine(number, line[time.end() :].rpartition("\r")[2], time[1])


def scan(read: Read, rules: Rules) -> Iterator[tuple[str | None, list[RawLine]]]:
    """Each job's name, where the text holds several, and its lines."""
    number = 1
    for job, own in groupby(by_job(blocks(read)), key=lambda pair: pair[0]):
        scanner = Scanner(rules, number)
        found = scanner.lines(block for _, block in own)
        number = scanner.number
        yield job, [_parsed(place, part, job) for place, line in sorted(found.items()) for part in line.split(b"\n")]
