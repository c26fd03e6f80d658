"""Cause before consequence: did trouble with the infrastructure, or a time limit, lead to a step's failure?

Blaming the infrastructure wrongly costs a useless re-run and hides a real fault, so trouble has to lead to the failure,
and nothing in the step may show a fault of the code.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from ciquery.core.config import LEVELS
from ciquery.logs.rules import BOUNDARIES, PLAIN, Tagged

MAX_BLANK_LINES = 3
MAX_ORDINARY_LINES = 3
"""After more lines of ordinary output, the step has got over the trouble."""
MAX_REACH = 60
_OWN_REASON = re.compile(r" - [\w.]*(?:Error|Exception): ")


@dataclass
class Trace:
    cause: Tagged | None = None
    """The trouble behind the failure. Where the failure is itself trouble that explains nothing, the real fault."""
    grounds: list[Tagged] = field(default_factory=list)
    """The lines that this answer rests on."""
    companions: dict[int, list[Tagged]] = field(default_factory=dict)
    """By the number of a line about a failed test: the lines without which it would look unexplained."""


def _is_error(line: Tagged) -> bool:
    return line.weight >= LEVELS["vague" if line.is_trouble else "error"]


def _is_own_failure(line: Tagged) -> bool:
    return line.rule.role == "verdict" and line.weight >= LEVELS["summary"] and not line.origin


def _is_ordinary(line: Tagged) -> bool:
    """It shows that work went on. An indented line belongs to the one before it."""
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
        if (ordinary := ordinary + _is_ordinary(step[index])) > most_ordinary:
            return


def _trouble_around(step: list[Tagged], place: int) -> Trace:
    """Trouble that was only mentioned, or was tried again, counts only if a failure to get something comes next."""
    failure = step[place]
    before, after = list(_stretch(step, place, -1, MAX_ORDINARY_LINES)), list(_stretch(step, place, 1, 0))
    last_try = list(takewhile(lambda line: line.rule.role != "retry", (line for line, _ in before)))
    own_report = [failure, *(line for line, _ in after)]
    found = [line for line in own_report if line.is_trouble and line.weight]
    found += [line for line in last_try if line.is_trouble and line.weight and line.rule is not PLAIN]
    if not found and (failure.blames == "earlier" or failure.weight <= LEVELS["plain"]):
        found = [line for line, ordinary in before if line.is_trouble and not ordinary]
    if not found:
        return Trace()
    # The most telling line decides: a download that failed is no trouble if the next line says 404.
    faults = [line for line in (*own_report, *last_try) if line.origin and line.blames == "code"]
    deciding = min((*found, *faults), key=lambda line: line.origin.rank if line.origin else 0)
    # Trouble in the clean-up after a failure is not its cause.
    first = min(line.number for line in found)
    deciding = next((line for line in last_try if line.number < first and _is_own_failure(line)), deciding)
    start, end = sorted((deciding.number, failure.number))
    grounds = [line for line, _ in (*before, *after) if start <= line.number <= end]
    return Trace(deciding if deciding.is_trouble or failure.is_trouble else None, grounds)


def _begins_a_section(line: Tagged) -> bool:
    return bool(line.rule.opens) and line.text.startswith("=")


def _reports(step: list[Tagged]) -> Iterator[tuple[Tagged, list[Tagged]]]:
    """Each line that names a failed test, and that test's output: since its start, or else up to the next result."""
    edges = [index for index, line in enumerate(step) if line.rule.role in BOUNDARIES or _begins_a_section(line)]
    edges = [-1, *(index for index in edges if step[index].rule.role != "retry"), len(step)]
    for before, place, after in zip(edges, edges[1:], edges[2:], strict=False):
        if step[place].rule.role == "verdict" and step[place].has("test"):
            has_start = before >= 0 and step[before].rule.role == "start"
            yield step[place], step[before + 1 : place + 1] if has_start else step[place:after]


def _short_name(result: Tagged) -> str:
    """A tool may name a test with its file and class, and again without."""
    name, bracket, parameters = (result.captured("test") or "").partition("[")
    return re.split(r"::|\.", name)[-1] + bracket + parameters


def _first_mishap(result: Tagged, report: list[Tagged]) -> Tagged | None:
    """The first thing that went wrong in a test, where more is said than that it failed."""
    said = [line for line in report if line is not result or line.is_trouble or _OWN_REASON.search(line.text)]
    errors = [line for line in said if _is_error(line)]
    warned = [line for line in said if line.is_trouble] if errors else []
    return next((line for line in errors if line.blames != "earlier"), None) or next(iter(warned), None)


def _trouble_in_tests(step: list[Tagged], reports: list[tuple[Tagged, list[Tagged]]]) -> Trace:
    """It has to explain the first test, and no other may have failed for a reason of its own."""
    troubled: dict[str, list[Tagged]] = {}
    unexplained: dict[str, list[Tagged]] = {}
    first = reports[0][0]
    lead_up = _trouble_around(step[: step.index(first) + 1], step.index(first))
    if lead_up.cause and lead_up.cause.is_trouble and lead_up.cause is not first:
        troubled[_short_name(first)] = [first, lead_up.cause]
    for result, report in reports:
        if mishap := _first_mishap(result, report):
            (troubled if mishap.is_trouble else unexplained).setdefault(_short_name(result), [result, mishap])
    if own_reasons := [lines for name, lines in unexplained.items() if name not in troubled]:
        return Trace(None, own_reasons[0])
    own = (lines for name, lines in troubled.items() if f"{name}/".startswith(f"{_short_name(first)}/"))  # Subtests.
    if grounds := next(own, None):
        companions = {line.number: troubled.get(_short_name(result), []) for result, own in reports for line in own}
        return Trace(grounds[1], [first, *grounds, *lead_up.grounds], companions)
    return Trace(None, [first])


def trace(step: list[Tagged], place: int, standing: list[Tagged]) -> Trace:
    """What led to the line at `place`. `standing` are the step's lines that nothing has excused, the best first."""
    failure = step[place]
    if failure.weight >= LEVELS["decisive"] or not any(line.is_trouble for line in step):
        return Trace()
    reports = list(_reports(step))
    mishaps = [_first_mishap(*report) for report in reports] if reports else standing
    for line in (*mishaps, *(line for line in standing if line.weight >= LEVELS["report"])):
        if line and line.origin and line.origin.overrules and line.weight >= LEVELS["error"]:
            return Trace(line, [*(result for result, report in reports if line in report), line])
    if faults := [line for line in standing if line.blames == "code" and line.weight >= LEVELS["summary"]]:
        found = Trace(None, faults[:1])
    else:
        found = _trouble_in_tests(step, reports) if reports else _trouble_around(step, place)
    if failure.is_trouble and not found.cause and found.grounds:
        found.cause = found.grounds[0]
    return found
