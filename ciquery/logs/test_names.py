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
    line, rule = lines[index], lines[index].rule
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
    running, has_crashed = None, False
    for before, line in pairwise([*lines[:1], *lines]):
        if line.number - before.number > MAX_BLANK_LINES and not has_crashed:
            running = None  # Its end may be among the lines that were not read.
        has_crashed = has_crashed or line.rule.crash
        is_next_program = line.rule.coarse or (line.rule.role == "start" and not line.has("test"))
        if (
            running
            and (is_next_program or line is lines[-1])
            and (is_next_program or has_crashed or is_error(line.text))
        ):
            yield running
        if is_next_program or line.has("test"):
            running, has_crashed = line if line.rule.role == "start" and not is_next_program else None, False


def _wrappers(lines: list[Tagged], fine: list[Tagged]) -> set[str | None]:
    """Programs or classes whose own failing tests are known.

    A runner passes their output on as it comes, behind a prefix, or else prints it after their result.
    """
    coarse = [line for line in lines if line.rule.coarse]
    numbers = [line.number for line in coarse]
    owners = {bisect(numbers, line.number) - (own_words(line.text) == line.text.lstrip()) for line in fine}
    return {coarse[index].captured("test") for index in owners if 0 <= index < len(coarse)}


def failed_tests(lines: list[Tagged]) -> tuple[list[str], set[Line]]:
    """Their names, and the lines that name tests which passed on a later try."""
    mentions: dict[str, list[Tagged]] = {}
    pardoned, standing = set[Line](), set[str]()
    for index, line in enumerate(lines):
        if line.rule.final:
            standing |= mentions.keys()
        elif line.rule.role == "pass" and mentions and (name := line.captured("test") or "") not in standing:
            pardoned.update(Line(own.number, own.text) for own in mentions.pop(name, ()))
        elif line.has("tests"):
            for _, listed in re.findall(r"""(['"])(.+?)\1(?=[,\]}])""", line.captured("tests") or ""):
                mentions.setdefault(listed, []).append(line)
        elif line.rule.role in ("verdict", "cause") and (failed := _name(lines, index)):
            mentions.setdefault(failed, []).append(line)
    for line in _unfinished(lines):
        mentions.setdefault(line.captured("test") or "", []).append(line)
    fine = [line for own in mentions.values() for line in own if not line.rule.coarse]
    wrappers = _wrappers(lines, fine) - {name for name, own in mentions.items() if not all(o.rule.coarse for o in own)}
    return _without_short_forms([name for name in mentions if name not in wrappers]), pardoned


def _without_short_forms(names: list[str]) -> list[str]:
    """A tool may name a test twice, with its file or package and without, or by its file alone."""
    dotted = {name: name.replace("::", ".") for name in names}
    endings = {
        name[dot.end() :] for name in dotted.values() for dot in re.finditer(r"[./]", name.partition("[")[0][:300])
    }
    files = {name.partition("::")[0] for name in names if "::" in name}
    return [name for name in names if dotted[name] not in endings and name not in files]
