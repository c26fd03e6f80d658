"""Which tests failed in a step?"""

import re
from bisect import bisect
from collections.abc import Iterator
from itertools import pairwise

from ciquery.logs.origins import MAX_BLANK_LINES
from ciquery.logs.rules import Line, Tagged, own_words
from ciquery.logs.steps import is_error

MAX_WRAPPED_LINES = 8


def _name(lines: list[Tagged], index: int) -> str | None:
    """The name of the test that the line at `index` speaks of, with its scope and any wrapped rest."""
    line = lines[index]
    rule = line.rule
    if (name := line.captured("test")) is None:
        return None
    if rule.wraps_until:
        parts = [name, *(own_words(later.text) for later in lines[index + 1 : index + MAX_WRAPPED_LINES])]
        last = next((place for place, part in enumerate(parts) if part.endswith(rule.wraps_until)), None)
        if last is None or any(later.rule is rule for later in lines[index + 1 : index + last + 1]):
            return None
        name = " ".join(parts[: last + 1]).removesuffix(rule.wraps_until)
    if rule.joiner and rule.joiner not in name:
        scope = line.captured("scope") or (line.opener and line.opener.captured("scope"))
        name = rule.joiner.join(filter(None, (scope, name)))
    return name or None


def _unfinished(lines: list[Tagged]) -> Iterator[Tagged]:
    """The starts of tests that never ended, since their program crashed or hung."""
    running = None
    has_crashed = False
    for before, line in pairwise([*lines[:1], *lines]):
        if line.number - before.number > MAX_BLANK_LINES and not has_crashed:
            running = None  # Its end may be among the lines that were not read.
        has_crashed = has_crashed or line.rule.crash
        is_next_program = line.rule.coarse or (line.rule.role == "start" and not line.has("test"))
        is_cut_off = line is lines[-1] and (has_crashed or is_error(line.text))
        if running and (is_next_program or is_cut_off):
            yield running
        if is_next_program or line.has("test"):
            running = line if line.rule.role == "start" and not is_next_program else None
            has_crashed = False


def _wrappers(lines: list[Tagged], single_test_lines: list[Tagged]) -> set[str | None]:
    """Programs or classes whose own failing tests are known.

    A runner passes their output on as it comes, behind a prefix, or else prints it after their result.
    """
    coarse = [line for line in lines if line.rule.coarse]
    numbers = [line.number for line in coarse]
    owners = set()
    for line in single_test_lines:
        next_result = bisect(numbers, line.number)
        has_prefix = own_words(line.text) != line.text.lstrip()
        owners.add(next_result if has_prefix else next_result - 1)
    return {coarse[index].captured("test") for index in owners if 0 <= index < len(coarse)}


def failed_tests(lines: list[Tagged]) -> tuple[list[str], set[Line]]:
    """The names of the failed tests, and the lines that name tests which passed on a later try."""
    mentions: dict[str, list[Tagged]] = {}
    passed_later: set[Line] = set()
    settled: set[str] = set()  # No later pass excuses these tests.
    for index, line in enumerate(lines):
        if line.rule.final:
            settled |= mentions.keys()
        elif line.rule.role == "pass" and mentions and (name := line.captured("test") or "") not in settled:
            passed_later.update(Line(mention.number, mention.text) for mention in mentions.pop(name, ()))
        elif line.has("tests"):
            for _, listed in re.findall(r"""(['"])(.+?)\1(?=[,\]}])""", line.captured("tests") or ""):
                mentions.setdefault(listed, []).append(line)
        elif line.rule.role in ("verdict", "cause") and (failed := _name(lines, index)):
            mentions.setdefault(failed, []).append(line)
    for line in _unfinished(lines):
        mentions.setdefault(line.captured("test") or "", []).append(line)
    single_test_lines = [line for its_lines in mentions.values() for line in its_lines if not line.rule.coarse]
    single_tests = {name for name, its_lines in mentions.items() if not all(line.rule.coarse for line in its_lines)}
    wrappers = _wrappers(lines, single_test_lines) - single_tests
    return _without_short_forms([name for name in mentions if name not in wrappers]), passed_later


def _without_short_forms(names: list[str]) -> list[str]:
    """Drops each name that is a short form of another: the same test without its file or package, or its file alone."""
    dotted = {name: name.replace("::", ".") for name in names}
    endings = {
        name[dot.end() :] for name in dotted.values() for dot in re.finditer(r"[./]", name.partition("[")[0][:300])
    }
    files = {name.partition("::")[0] for name in names if "::" in name}
    return [name for name in names if dotted[name] not in endings and name not in files]
