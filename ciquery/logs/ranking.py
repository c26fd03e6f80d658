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
"""About how far the weights of two neighbouring levels lie apart."""
PROOF = LEVELS["vague"] - 3
"""Where the runner does not say that a step failed, a line must score this much: a vague word at the very end."""
STRONG = LEVELS["error"] + 1
"""Only a tool's own report can outrank the first step that failed: later steps tend to fail because it did."""
_CLOSE_SCORE = 10
"""A line that scores at most this much below the headline is worth showing with it."""
_NOTABLE_SCORE = 20
"""Another rule's best line is worth showing if it scores this much, however high the headline does."""
_OTHER_RULES_FIRST = 5
"""The best lines of this many other rules come before the step's last words."""


class Candidate(NamedTuple):
    """A line that may be the headline: the one at `place` in `step`."""

    score: float
    step: list[Tagged]
    place: int
    around: tuple[int, ...]
    """The places of the lines that its score rests on."""
    is_excused: bool = False
    """It is in the output of a test that passed, or of a try that was repeated."""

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
        if before >= 0:
            yield before, (), False
        if after == before + 1:
            continue
        roles = [step[edge].rule.role if 0 <= edge < len(step) else None for edge in (before, after)]
        # Some tools print a failed test's name first and the reason after it.
        is_excused = roles[1] in ("pass", "retry") and not (roles[0] == "verdict" and step[before].rule.first)
        # The end of a test that passed may be among the lines that were not read.
        is_cut = after < len(step) and step[after].number - step[after - 1].number > 1
        is_excused = is_excused or (roles == ["start", "start"] and is_cut)
        around = tuple(edge for edge in (before, after) if 0 <= edge < len(step))
        for index in range(before + 1, after):
            yield index, around, is_excused


def _finals(step: list[Tagged]) -> list[Tagged]:
    return [line for line in step if line.rule.final]


def _candidates(step: list[Tagged]) -> list[Candidate]:
    """The step's lines that have a weight, each with its score.

    The score is the weight, less a penalty for the distance from the failure. The heavier the line, the smaller that
    penalty is.
    """
    places = [(index, around, is_excused) for index, around, is_excused in _neighbours(step) if step[index].weight]
    last_of = {id(step[index].rule): index for index, _, is_excused in places if not is_excused}
    has_failed = is_error(step[-1].text)
    candidates = []
    ends = [line.number for line in step if line.rule.ends] or [step[-1].number]
    first_with_text: dict[tuple[int, str], int] = {}
    for index, around, is_excused in places:
        line = step[index]
        weight = line.weight
        if is_excused and not has_failed:
            continue
        # Of a compiler's errors the first tells most, and it is as near the end as the last.
        anchor = last_of[id(line.rule)] if line.rule.first and not is_excused else index
        next_end = ends[min(bisect_left(ends, step[anchor].number), len(ends) - 1)]
        distance = next_end - step[anchor].number
        score = weight - (100 - weight) / 12 * math.log2(1 + abs(distance) / 4)
        if distance < 0:  # It is part of the clean-up.
            score /= 3
        if is_excused:
            score -= 3 * ONE_LEVEL
        candidates.append(Candidate(score, step, index, (*around, anchor), is_excused))
        # Where a summary quotes a line, the original has the context.
        if not is_excused and weight > LEVELS["plain"]:
            original = first_with_text.setdefault((id(line.rule), own_words(line.text)), len(candidates) - 1)
            if candidates[original].score < score:
                candidates[original] = candidates[original]._replace(score=score)
    return candidates


def ranked(steps: list[list[Tagged]]) -> list[Candidate]:
    """The candidates of all steps, the best first. The list is empty if nothing shows a failure."""
    rescored: list[Candidate] = []
    for order, step in enumerate(filter(None, steps)):
        is_first = order == 0
        candidates = _candidates(step)
        if not is_error(step[-1].text):  # The runner does not say that the step failed, so its lines must.
            ends_badly = is_first and any(line.rule.role == "verdict" for line in step[-3:] + _finals(step))
            least_score = PROOF if is_first else STRONG
            if not ends_badly and not any(candidate.score >= least_score for candidate in candidates):
                continue
        for candidate in candidates:
            is_doubtful = not is_first and candidate.score < STRONG
            score = candidate.score / 8 if is_doubtful else candidate.score - ONE_LEVEL * order
            rescored.append(candidate._replace(score=score))
    return sorted(rescored, key=lambda candidate: (-candidate.score, candidate.tagged.number))


def best_of_each_rule(candidates: list[Candidate]) -> list[Candidate]:
    """For each step and each pattern of a rule, the first of these ranked candidates."""
    best: dict[tuple[int, int], Candidate] = {}
    for candidate in candidates:
        best.setdefault((id(candidate.step), id(candidate.tagged.pattern)), candidate)
    return list(best.values())


def near(candidate: Candidate, offsets: range) -> list[Tagged]:
    """The lines at these offsets from the candidate, unless more than blank lines seem to be missing between."""
    places = (candidate.place + offset for offset in offsets if 0 <= candidate.place + offset < len(candidate.step))
    return [
        candidate.step[i]
        for i in places
        if abs(candidate.step[i].number - candidate.tagged.number) <= 2 * abs(i - candidate.place) + 1
    ]


def with_detail(candidate: Candidate) -> list[Tagged]:
    """The candidate's line, and the lines after it that belong to it by its rule's `detail`."""
    return near(candidate, range(1 + candidate.tagged.rule.detail))


def _reason(top: Candidate, candidates: list[Candidate]) -> list[Tagged]:
    """Where the headline names what failed, the best line between it and the results before and after says why."""
    beside = (
        candidate for candidate in candidates if candidate.step is top.step and top.place in candidate.around[:-1]
    )
    best = max(
        beside, key=lambda candidate: (candidate.tagged.rule.weight, -abs(candidate.place - top.place)), default=None
    )
    return with_detail(best) if best and best.tagged.rule.weight > PROOF else []


def by_interest(candidates: list[Candidate]) -> Iterator[Tagged]:
    """The lines for an excerpt, the most useful first. Lines may repeat.

    They are the headline with its details, what other rules found, and the step's last words.
    """
    top, *others = best_of_each_rule(candidates)
    others = [candidate for candidate in others if candidate.score >= min(top.score - _CLOSE_SCORE, _NOTABLE_SCORE)]
    alike = [
        candidate
        for candidate in candidates
        if candidate.step is top.step and candidate.tagged.pattern is top.tagged.pattern
    ]
    end = next((line.number for line in top.step[top.place :] if line.rule.ends), math.inf)
    last_words = [line for line in reversed(top.step) if line.weight and not is_error(line.text)]
    last_words = [line for line in last_words if line.number < end and not line.rule.ends]
    reason = _reason(top, candidates)
    yield from (top.tagged, *reason) if reason else with_detail(top)
    yield from (candidate.tagged for candidate in others[:_OTHER_RULES_FIRST])
    yield from last_words[: 1 if top.score >= STRONG else 2]
    yield from (
        candidate.tagged for candidate in (*alike[1:2], *alike[-1:]) if candidate.score >= top.score - _CLOSE_SCORE
    )
    for candidate in others[:1]:
        yield from near(candidate, range(1 + min(2, candidate.tagged.rule.detail)))
    yield from near(top, range(-1, 2))
    yield from (line for line in top.step[-1:] if is_error(line.text))
    yield from (candidate.tagged for candidate in others[_OTHER_RULES_FIRST:])
    yield from (candidate.tagged for candidate in candidates[:EXCERPT_LINES] if candidate.score > LEVELS["summary"])
    if top.score < STRONG:
        yield from near(top, range(-4, 4))
        yield from last_words[: EXCERPT_LINES // 2]


def _shown(line: Tagged) -> Line:
    return Line(line.number, line.text.removeprefix(ERROR_MARK).removeprefix("##[group]") or line.text)


def traced(candidates: list[Candidate]) -> Trace:
    """Looks for the trouble behind the best of these ranked candidates."""
    top = candidates[0]
    return trace(
        top.step,
        top.place,
        [candidate.tagged for candidate in candidates if candidate.step is top.step and not candidate.is_excused],
    )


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
    """Explains the failure in these steps. The explanation is empty if nothing shows a failure."""
    candidates = ranked(steps)
    if not candidates:
        return Explanation()
    top = candidates[0].tagged
    cause = traced(candidates).cause
    headline = continuation(candidates[0].step, cause or top)
    shown: dict[str, Line] = {}
    for line in (*headline, *by_interest(candidates)):
        shown.setdefault(line.text, _shown(line))
    chosen = headline[0]
    origin = cause.origin if cause and cause.is_trouble else None
    return Explanation(
        headline=_shown(chosen),
        category=origin.blames if origin else chosen.rule.category,
        excerpt=sorted(islice(shown.values(), EXCERPT_LINES)),
        rule=origin.name if origin else (chosen.rule.name or chosen.pattern.pattern),
        led_to=_shown(top) if origin and chosen.text != top.text else None,
        cause=" ".join(map(_words, headline)),
    )
