"""Picks the line that explains a failure, and the lines to show with it."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import NamedTuple

from ciquery.core.config import LEVELS
from ciquery.logs.origins import Trace, trace
from ciquery.logs.rules import BOUNDARIES, ERROR_MARK, Line, Tagged, own_words
from ciquery.logs.steps import is_error

EXCERPT_LINES = 15
ONE_LEVEL = 16
"""About how far two levels lie apart."""
PROOF = LEVELS["vague"] - 3
"""Where the runner does not say that a step failed, a line must score this much: a vague word at the very end."""
STRONG = LEVELS["error"] + 1
"""Only a tool's own report can outrank the first step that failed: later steps tend to fail because it did."""


class Candidate(NamedTuple):
    score: float
    step: list[Tagged]
    place: int
    around: tuple[int, ...]
    """The places of the lines that its score rests on."""
    is_excused: bool = False

    @property
    def tagged(self) -> Tagged:
        return self.step[self.place]


@dataclass(frozen=True)
class Explanation:
    headline: Line | None = None
    category: str | None = None
    """None where the line does not tell."""
    excerpt: list[Line] = field(default_factory=list)
    rule: str | None = None
    """The name of the rule that chose the headline."""
    led_to: Line | None = None
    """The failure that followed, where the headline is the trouble behind it."""
    cause: str | None = None
    """The headline without what wrappers put before it, and with its message if that stands on the next line."""

    @property
    def excerpt_text(self) -> str:
        return "\n".join(line.text for line in self.excerpt)


def _neighbours(step: list[Tagged]) -> Iterator[tuple[int, tuple[int, ...], bool]]:
    """Each line's place, those of the results around it, and whether something that passed printed it."""
    edges = [-1, *(index for index, line in enumerate(step) if line.rule.role in BOUNDARIES), len(step)]
    for before, after in pairwise(edges):
        if after == before + 1:
            yield from [(before, (), False)] if before >= 0 else ()
            continue
        roles = [step[edge].rule.role if 0 <= edge < len(step) else None for edge in (before, after)]
        # Some tools print a failed test's name first and the reason after it.
        is_excused = roles[1] in ("pass", "retry") and not (roles[0] == "verdict" and step[before].rule.first)
        # The end of a test that passed may be among the lines that were not read.
        is_cut = after < len(step) and step[after].number - step[after - 1].number > 1
        is_excused = is_excused or (roles == ["start", "start"] and is_cut)
        around = tuple(edge for edge in (before, after) if 0 <= edge < len(step))
        if before >= 0:
            yield before, (), False
        for index in range(before + 1, after):
            yield index, around, is_excused


def _finals(step: list[Tagged]) -> list[Tagged]:
    return [line for line in step if line.rule.final]


def _candidates(step: list[Tagged]) -> list[Candidate]:
    """A line's score is its weight, which fades with the distance from the failure. A heavy line fades slowly."""
    places = [place for place in _neighbours(step) if step[place[0]].weight]
    last_of = {id(step[index].rule): index for index, _, is_excused in places if not is_excused}
    has_failed, found = is_error(step[-1].text), []
    ends = [line.number for line in step if line.rule.ends] or [step[-1].number]
    first_said: dict[tuple[int, str], int] = {}
    for index, around, is_excused in places:
        line, weight = step[index], step[index].weight
        if is_excused and not has_failed:
            continue
        # Of a compiler's errors the first tells most, and it is as near the end as the last.
        anchor = last_of[id(line.rule)] if line.rule.first and not is_excused else index
        distance = ends[min(bisect_left(ends, step[anchor].number), len(ends) - 1)] - step[anchor].number
        score = weight - (100 - weight) / 12 * math.log2(1 + abs(distance) / 4)
        if distance < 0:  # It is part of the clean-up.
            score /= 3
        if is_excused:
            score -= 3 * ONE_LEVEL
        found.append(Candidate(score, step, index, (*around, anchor), is_excused))
        # Where a summary quotes a line, the original has the context.
        if not is_excused and weight > LEVELS["plain"]:
            original = first_said.setdefault((id(line.rule), own_words(line.text)), len(found) - 1)
            if found[original].score < score:
                found[original] = found[original]._replace(score=score)
    return found


def ranked(steps: list[list[Tagged]]) -> list[Candidate]:
    """The best first. None, if nothing shows a failure."""
    found: list[Candidate] = []
    for order, step in enumerate(filter(None, steps)):
        own = _candidates(step)
        if not is_error(step[-1].text):
            ends_badly = not order and any(line.rule.role == "verdict" for line in step[-3:] + _finals(step))
            own = own if ends_badly or any(one.score >= (STRONG if order else PROOF) for one in own) else []
        for one in own:
            is_doubtful = order and one.score < STRONG
            found.append(one._replace(score=one.score / 8 if is_doubtful else one.score - ONE_LEVEL * order))
    return sorted(found, key=lambda one: (-one.score, one.tagged.number))


def best_of_each_rule(candidates: list[Candidate]) -> list[Candidate]:
    best: dict[tuple[int, int], Candidate] = {}
    for one in candidates:
        best.setdefault((id(one.step), id(one.tagged.pattern)), one)
    return list(best.values())


def near(one: Candidate, offsets: range) -> list[Tagged]:
    """Its neighbours, as far as no lines are missing between. Blank ones are never kept."""
    places = (one.place + offset for offset in offsets if 0 <= one.place + offset < len(one.step))
    return [one.step[i] for i in places if abs(one.step[i].number - one.tagged.number) <= 2 * abs(i - one.place) + 1]


def _reason(top: Candidate, candidates: list[Candidate]) -> list[Tagged]:
    """Where the headline names what failed, the best line between it and the results before and after says why."""
    beside = (one for one in candidates if one.step is top.step and top.place in one.around[:-1])
    best = max(beside, key=lambda one: (one.tagged.rule.weight, -abs(one.place - top.place)), default=None)
    return near(best, range(1 + best.tagged.rule.detail)) if best and best.tagged.rule.weight > PROOF else []


def by_interest(candidates: list[Candidate]) -> Iterator[Tagged]:
    """The headline and its details, what other rules found, and the step's last words. Lines may repeat."""
    top, *others = best_of_each_rule(candidates)
    others = [one for one in others if one.score >= min(top.score - 10, 20)]
    alike = [one for one in candidates if one.step is top.step and one.tagged.pattern is top.tagged.pattern]
    end = next((line.number for line in top.step[top.place :] if line.rule.ends), math.inf)
    last_words = [line for line in reversed(top.step) if line.weight and not is_error(line.text)]
    last_words = [line for line in last_words if line.number < end and not line.rule.ends]
    reason = _reason(top, candidates)
    yield from (top.tagged, *reason) if reason else near(top, range(1 + top.tagged.rule.detail))
    yield from (one.tagged for one in others[:5])
    yield from last_words[: 1 if top.score >= STRONG else 2]
    yield from (one.tagged for one in (*alike[1:2], *alike[-1:]) if one.score >= top.score - 10)
    for one in others[:1]:
        yield from near(one, range(1 + min(2, one.tagged.rule.detail)))
    yield from near(top, range(-1, 2))
    yield from (line for line in top.step[-1:] if is_error(line.text))
    yield from (one.tagged for one in others[5:])
    yield from (one.tagged for one in candidates[:EXCERPT_LINES] if one.score > LEVELS["summary"])
    if top.score < STRONG:
        yield from near(top, range(-4, 4))
        yield from last_words[: EXCERPT_LINES // 2]


def _shown(line: Tagged) -> Line:
    return Line(line.number, line.text.removeprefix(ERROR_MARK).removeprefix("##[group]") or line.text)


def traced(candidates: list[Candidate]) -> Trace:
    top = candidates[0]
    return trace(top.step, top.place, [one.tagged for one in candidates if one.step is top.step and not one.is_excused])


def continuation(step: list[Tagged], line: Tagged) -> list[Tagged]:
    """The line, and the next if it holds the message: after a colon, or behind a sign that it goes on."""
    place = step.index(line)
    following = next(iter(step[place + 1 : place + 2]), None)
    if not following or following.number > line.number + 2 or following.rule.role in BOUNDARIES:
        return [line]
    is_open = line.text.endswith((":", ": Failure")) and not line.has("test")
    goes_on = is_open or own_words(following.text).startswith(("what():", "> ", "symbol:"))
    return [line, following] if goes_on and following.rule.role != "progress" else [line]


def _words(line: Tagged) -> str:
    return own_words(_shown(line).text).removeprefix("E ").strip() or _shown(line).text


def explanation(steps: list[list[Tagged]]) -> Explanation:
    if not (candidates := ranked(steps)):
        return Explanation()
    top, cause = candidates[0].tagged, traced(candidates).cause
    headline = continuation(candidates[0].step, cause or top)
    shown: dict[str, Line] = {}
    for line in (*headline, *by_interest(candidates)):
        shown.setdefault(line.text, _shown(line))
    chosen, origin = headline[0], cause.origin if cause and cause.is_trouble else None
    return Explanation(
        _shown(chosen),
        origin.blames if origin else chosen.rule.category,
        sorted(islice(shown.values(), EXCERPT_LINES)),
        origin.name if origin else chosen.rule.name or chosen.pattern.pattern,
        _shown(top) if origin and chosen.text != top.text else None,
        " ".join(map(_words, headline)),
    )
