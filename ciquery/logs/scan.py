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

LINES_BEFORE, LINES_AFTER = 4, 8
"""The context that is kept around a hit: a line that a rule matches."""
HITS_WITH_CONTEXT = 100
"""A rule's later hits are kept without context, up to its quota."""
TAIL_LINES = 300
"""This many lines are kept before the end of the log, and before the end of a failed step."""
MAX_TAILS = 12
"""Only this many exit codes, and as many of the runner's errors, are taken for the end of a failed step."""
MAX_CAUSES = 200
MAX_MARKS = 2_000
MAX_TESTS = 5_001
HITS_THAT_PAY_FOR_A_NEW_PATTERN = 1_000
"""After this many hits beyond their quotas, the pattern is compiled anew without the rules that are used up."""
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
_COLOUR = re.compile(rf"\x1b{_CODE}".encode())
_COLOUR_OF_GH = re.compile(rf"\^\[{_CODE}".encode())
_LINE_START = rf"(?:^|GMT|[\s\]>\x{{feff}}]|[\x1b\[]{_CODE})"
_LINE_END = r"(?:\s*$|\x1b|\^\[)"
_TOKEN = re.compile(r"(?s)\\Q.*?(?:\\E|$)|\\[pP]\{\^?\w+\}|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]|.")
"""The parts of a pattern. Inside an escape or a class of characters, ^ and $ are no anchors."""
_TIME = re.compile(r"(?:(\d{4}-\d\d-\d\dT[\d:.]{8,18}Z)(?: |$)|\w{3}, \d\d \w{3} \d{4} [\d:]{8} GMT[ \t]?)?")
"""The time at the start of a line, as a runner writes it or as a browser shows it."""
_RUNNERS_TIME = re.compile(r"(\d{4}-\d\d-\d\dT[\d:]{8}\.\d{7}Z) ")


class RawLine(NamedTuple):
    number: int
    text: str
    time: str | None


def without_colours(data: bytes) -> bytes:
    data = _COLOUR.sub(b"", data) if b"\x1b" in data else data
    return _COLOUR_OF_GH.sub(b"", data) if b"^" in data else data


def anywhere(rule: LogRule) -> str:
    """The rule as one pattern with loose anchors, for lines that still have their times, prefixes and colours."""
    patterns = [rule.hint] if rule.hint else rule.match
    loosened = {"^": _LINE_START, r"\A": _LINE_START, "$": _LINE_END, r"\z": _LINE_END}
    return "|".join(
        f"(?:{_TOKEN.sub(lambda token: loosened.get(token[0], token[0]), pattern)})" for pattern in patterns
    )


def _any_of(rules: Iterable[LogRule]) -> Any:
    pattern = "(?m)" + ("|".join(map(anywhere, rules)) or r"[^\s\S]")
    found = linear_regex(pattern.encode(), never_capture=True, never_nl=True, max_mem=MATCHER_BYTES)
    re2.purge()  # Its own cache would keep a hundred of these.
    return found


@functools.lru_cache(4)
def _searched(rules: Rules) -> tuple[list[LogRule], Any, Any]:
    """The rules to search for, a set that tells which of them match a line, and one pattern for any of them."""
    searched = [_EXIT, _ERROR, _RUNNER, *rules.searched]
    return searched, pattern_set(map(anywhere, searched)), _any_of(searched)


def _quota(rule: LogRule) -> int:
    """How many of a rule's hits are kept."""
    if rule.role in ("pass", "retry", "start", "noise", "progress"):
        return MAX_MARKS if rule.role == "start" else MAX_MARKS // 2
    return MAX_TESTS if any("<test>" in pattern for pattern in rule.match) else MAX_CAUSES


class Scanner:
    """Collects the lines of one job's log that may matter. `number` is the number of the next line."""

    def __init__(self, rules: Rules, number: int) -> None:
        self._rules, self._each_rule, self._any_rule = _searched(rules)
        self._quotas = list(map(_quota, self._rules))
        self._kept: dict[int, bytes] = {}
        self.number = number
        self._reset_quotas()

    def _reset_quotas(self) -> None:
        self._hits = Counter[int]()
        self._needless_hits = 0
        self._pattern = self._any_rule

    def lines(self, job_blocks: Iterable[bytes]) -> dict[int, bytes]:
        """The lines that may matter, by their numbers."""
        plain = (
            without_colours(block) if index < BLOCKS_WITHOUT_COLOURS else block
            for index, block in enumerate(job_blocks)
        )
        for window in windows(plain):
            if not self._kept:
                self._keep(window.data, 0, before=0, after=1)
            if window.is_last:
                self._reset_quotas()
            self._scan(window)
        self._keep(window.data, window.end, before=TAIL_LINES, after=-1)
        return self._kept

    def _scan(self, window: Window) -> None:
        data, position, end, _ = window
        while position < end:
            hit = self._pattern.search(data, position, end)
            at = hit.start() if hit else end
            if at >= end:
                break
            start = data.rfind(b"\n", position, at) + 1 or position
            self.number += data.count(b"\n", position, start)
            position = data.index(b"\n", start) + 1
            self._take_hit(data, start, position - 1)
            self.number += 1
        self.number += data.count(b"\n", position, end)

    def _take_hit(self, data: bytes, start: int, end: int) -> None:
        """Counts the line against each rule that it matches, and keeps it with the most context that any one asks."""
        before, after = 0, -1  # While `after` is -1, no rule wants the line.
        for index in self._each_rule.Match(data[start:end]) or ():
            hits = self._hits[index] = self._hits[index] + 1
            if hits <= HITS_WITH_CONTEXT:
                is_end = (self._rules[index] is _EXIT or self._rules[index] is _ERROR) and hits <= MAX_TAILS
                before = max(before, TAIL_LINES if is_end else LINES_BEFORE)
                after = LINES_AFTER
            elif hits <= self._quotas[index]:
                after = max(after, LINES_AFTER if self._rules[index].wraps_until else 0)
        if after >= 0:
            return self._keep(data, start, before, after)
        self._needless_hits += 1
        if self._needless_hits % HITS_THAT_PAY_FOR_A_NEW_PATTERN == 0:
            self._pattern = _any_of(rule for i, rule in enumerate(self._rules) if self._hits[i] < self._quotas[i])

    def _keep(self, data: bytes, start: int, before: int, after: int) -> None:
        """Keeps the line at `start`, with this many lines around it. With `after` at -1, only those before it."""
        number = self.number
        while start and self.number - number < before:
            start, number = data.rfind(b"\n", 0, start - 1) + 1, number - 1
        while number <= self.number + after and (end := data.find(b"\n", start)) >= 0:
            if number not in self._kept:  # The parts of a folded line share its number.
                line = data[start:end]
                self._kept[number] = b"\n".join(unfolded(line)) or line[:MAX_LINE_BYTES]
            start, number = end + 1, number + 1


def _parsed(number: int, raw: bytes, job: str | None) -> RawLine:
    prefix = GH_PREFIX.match(raw) if job else None
    text = without_colours(raw[prefix.end() :] if prefix else raw)
    line = (text.decode() if text.isascii() else plain_spaces(text.decode(errors="replace"))).rstrip()
    time: Any = _TIME.match(line)
    if not time.end() and "Z " in line:  # A copy may have line numbers or quotation marks before the runner's time.
        time = _RUNNERS_TIME.search(line, 0, 700) or time
    # A terminal shows what follows the last carriage return.
    return RawLine(number, line[time.end() :].rpartition("\r")[2], time[1])


def scan(read: Read, rules: Rules) -> Iterator[tuple[str | None, list[RawLine]]]:
    """Each job's name, where the text holds several, and its lines."""
    number = 1
    for job, pairs in groupby(by_job(blocks(read)), key=lambda pair: pair[0]):
        scanner = Scanner(rules, number)
        kept = scanner.lines(block for _, block in pairs)
        number = scanner.number
        yield job, [_parsed(place, part, job) for place, line in sorted(kept.items()) for part in line.split(b"\n")]
