"""Cause before consequence: did trouble with the infrastructure, or a time limit, lead to a step's failure?

Blaming the infrastructure wrongly costs a useless re-run and hides a real fault, so trouble has to lead to the failure,
and nothing in the step may show a fault of the code.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from ciquery.core.config import LEVELS
from ciquery.logs.rules import BOUNDARIES, PLAIN, Tagged

MAX_BLANK_LINES = 3
"""Blank lines are never kept. A wider gap than this between kept lines is taken for lines that were not read."""
MAX_ORDINARY_LINES = 3
"""After more lines of ordinary output, the step has got over the trouble."""
MAX_REACH = 60
"""Trouble is looked for within this many kept lines of the failure."""
_OWN_REASON = re.compile(r" - [\w.]*(?:Error|Exception): ")


@dataclass
class Trace:
    """What was found out about the trouble behind a failure. origins.toml says what counts as trouble."""

    cause: Tagged | None = None
    """The trouble behind the failure. Where the failure is itself trouble that explains nothing, the real fault."""
    grounds: list[Tagged] = field(default_factory=list)
    """The lines that this answer rests on."""
    companions: dict[int, list[Tagged]] = field(default_factory=dict)
    """By the number of a line about a failed test: the lines without which it would look unexplained."""


class _TestReport(NamedTuple):
    """What a log says of one failed test."""

    result: Tagged
    """The line that names the test."""
    output: list[Tagged]
    """The test's lines since its start or, if the log marks no start, up to the next result."""


def _is_error(line: Tagged) -> bool:
    return line.weight >= LEVELS["vague" if line.is_trouble else "error"]


def _is_own_failure(line: Tagged) -> bool:
    """Whether the line is a tool's report of a failure that has no known origin."""
    return line.rule.role == "verdict" and line.weight >= LEVELS["summary"] and not line.origin


def _is_ordinary(line: Tagged) -> bool:
    """Whether the line shows that work went on. An indented line does not: it belongs to the one before it."""
    is_plain = line.rule.role == "cause" and line.weight <= LEVELS["plain"]
    return line.rule.role == "progress" or (is_plain and not line.text[:1].isspace() and not line.origin)


def _stretch(step: list[Tagged], place: int, direction: int, most_ordinary: int) -> Iterator[tuple[Tagged, int]]:
    """The lines that lead up to one or follow from it, each with the number of ordinary lines in between."""
    ordinary = 0
    for index in range(place + direction, place + direction * MAX_REACH, direction):
        if not 0 <= index < len(step) or step[index].rule.role in ("pass", "start"):
            return
        if abs(step[index].number - step[index - direction].number) > MAX_BLANK_LINES + 1:
            return
        yield step[index], ordinary
        if _is_ordinary(step[index]):
            ordinary += 1
        if ordinary > most_ordinary:
            return


def _trouble_around(step: list[Tagged], place: int) -> Trace:
    """Looks for trouble next to the failure at `place`.

    Trouble that was only mentioned, or was tried again, counts only if a failure to get something comes next.
    """
    failure = step[place]
    before = list(_stretch(step, place, direction=-1, most_ordinary=MAX_ORDINARY_LINES))
    after = list(_stretch(step, place, direction=1, most_ordinary=0))
    last_try = list(takewhile(lambda line: line.rule.role != "retry", (line for line, _ in before)))
    own_report = [failure, *(line for line, _ in after)]
    trouble = [line for line in own_report if line.is_trouble and line.weight]
    trouble += [line for line in last_try if line.is_trouble and line.weight and line.rule is not PLAIN]
    if not trouble and (failure.blames == "earlier" or failure.weight <= LEVELS["plain"]):
        trouble = [line for line, ordinary in before if line.is_trouble and not ordinary]
    if not trouble:
        return Trace()
    # The most telling line decides: a download that failed is no trouble if the next line says 404.
    faults = [line for line in (*own_report, *last_try) if line.origin and line.blames == "code"]
    deciding = min((*trouble, *faults), key=lambda line: line.origin.rank if line.origin else 0)
    # Trouble in the clean-up after a failure is not its cause.
    first = min(line.number for line in trouble)
    deciding = next((line for line in last_try if line.number < first and _is_own_failure(line)), deciding)
    start, end = sorted((deciding.number, failure.number))
    grounds = [line for line, _ in (*before, *after) if start <= line.number <= end]
    return Trace(deciding if deciding.is_trouble or failure.is_trouble else None, grounds)


def _begins_a_section(line: Tagged) -> bool:
    return bool(line.rule.opens) and line.text.startswith("=")


def _reports(step: list[Tagged]) -> Iterator[_TestReport]:
    edges = [index for index, line in enumerate(step) if line.rule.role in BOUNDARIES or _begins_a_section(line)]
    edges = [-1, *(index for index in edges if step[index].rule.role != "retry"), len(step)]
    for before, place, after in zip(edges, edges[1:], edges[2:], strict=False):
        if step[place].rule.role == "verdict" and step[place].has("test"):
            has_start = before >= 0 and step[before].rule.role == "start"
            yield _TestReport(step[place], step[before + 1 : place + 1] if has_start else step[place:after])


def _short_name(result: Tagged) -> str:
    """The test's name without its file and class, since a tool may name it both with and without them."""
    name, bracket, parameters = (result.captured("test") or "").partition("[")
    return re.split(r"::|\.", name)[-1] + bracket + parameters


def _first_error(result: Tagged, output: list[Tagged]) -> Tagged | None:
    """The first thing that went wrong in a test, where more is said than that it failed."""
    informative = [line for line in output if line is not result or line.is_trouble or _OWN_REASON.search(line.text)]
    errors = [line for line in informative if _is_error(line)]
    warned = [line for line in informative if line.is_trouble] if errors else []
    return next((line for line in errors if line.blames != "earlier"), None) or next(iter(warned), None)


def _trouble_in_tests(step: list[Tagged], reports: list[_TestReport]) -> Trace:
    """Looks for trouble that explains the first failed test. No other test may have failed for a reason of its own."""
    troubled: dict[str, list[Tagged]] = {}
    unexplained: dict[str, list[Tagged]] = {}
    first = reports[0].result
    lead_up = _trouble_around(step[: step.index(first) + 1], step.index(first))
    if lead_up.cause and lead_up.cause.is_trouble and lead_up.cause is not first:
        troubled[_short_name(first)] = [first, lead_up.cause]
    for result, output in reports:
        if error := _first_error(result, output):
            by_test = troubled if error.is_trouble else unexplained
            by_test.setdefault(_short_name(result), [result, error])
    if own_reasons := [lines for name, lines in unexplained.items() if name not in troubled]:
        return Trace(grounds=own_reasons[0])
    # A subtest is named after its test, behind a slash.
    of_first_test = (lines for name, lines in troubled.items() if f"{name}/".startswith(f"{_short_name(first)}/"))
    if grounds := next(of_first_test, None):
        companions = {
            line.number: troubled.get(_short_name(result), []) for result, output in reports for line in output
        }
        return Trace(cause=grounds[1], grounds=[first, *grounds, *lead_up.grounds], companions=companions)
    return Trace(grounds=[first])


def trace(step: list[Tagged], place: int, unexcused: list[Tagged]) -> Trace:
    """What led to the line at `place`. `unexcused` are the step's candidates that still count, the best first."""
    failure = step[place]
    if failure.weight >= LEVELS["decisive"] or not any(line.is_trouble for line in step):
        return Trace()
    reports = list(_reports(step))
    errors = [_first_error(*report) for report in reports] if reports else unexcused
    for line in (*errors, *(line for line in unexcused if line.weight >= LEVELS["report"])):
        if line and line.origin and line.origin.overrules and line.weight >= LEVELS["error"]:
            return Trace(line, [*(result for result, report in reports if line in report), line])
    if faults := [line for line in unexcused if line.blames == "code" and line.weight >= LEVELS["summary"]]:
        found = Trace(grounds=faults[:1])
    else:
        found = _trouble_in_tests(step, reports) if reports else _trouble_around(step, place)
    if failure.is_trouble and not found.cause and found.grounds:
        found.cause = found.grounds[0]
    return found
