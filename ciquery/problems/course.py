"""When did a problem begin, has it ended, and so what is its state?"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from ciquery.core.times import DAY, from_ms
from ciquery.inference.guess import ENOUGH_CASES, NEARLY_ALL
from ciquery.metrics.stats.proportions import fisher_p
from ciquery.metrics.stats.strata import worst_stretch
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Tries

WORSE = 1.5
"""A problem is worse if it is this many times as large as in the period before."""
SIGNIFICANCE = 0.01
PASSES_THAT_END_IT, LONG_RECOVERY = 2, 20


@dataclass
class Course:
    since: datetime | None
    ended_at: datetime | None = None
    is_start_known: bool = True
    """False if it was there from the first run that was looked at."""
    was_there_before: bool = False
    """The period before had it too."""
    has_grown: bool = False
    is_just_noticed: bool = False
    """It began shortly before the period, and could not be told from chance until now."""

    def state(self, scope: Scope, project: str) -> str:
        if self.ended_at:
            return "ended"
        if self.was_there_before or (
            self.since and self.since < scope.before.period.start and not self.is_just_noticed
        ):
            return "worse" if self.has_grown else "ongoing"
        has_begun = self.is_just_noticed or self.has_grown or bool(self.since and self.since >= scope.period.start)
        return "new" if has_begun and (self.is_start_known or scope.has_past(project)) else "ongoing"

    def since_in_words(self, scope: Scope) -> str:
        assert self.since
        return f"since {'' if self.is_start_known else 'at least '}{scope.day(self.since)}"


def differs(one: Tries, other: Tries) -> bool:
    """Their shares of bad tries differ beyond chance."""
    counts = [int(count) for own in (one, other) for count in (own.bad.sum(), (~own.bad).sum())]
    return fisher_p(*counts) < SIGNIFICANCE


def _has_recovered(bad_stretch: Tries, after: Tries) -> bool:
    """A lull is no recovery: bad tries must have become rare, and the newest must be good."""
    if len(after) < PASSES_THAT_END_IT or after.bad[-PASSES_THAT_END_IT:].any():
        return False
    # What only fails often has lucky streaks, and more of them than chance alone would give.
    is_long = len(after) >= LONG_RECOVERY and np.ptp(after.at) >= 2 * DAY
    if bad_stretch.bad.mean() < NEARLY_ALL and not is_long:
        return False
    return bool(after.bad.mean() <= bad_stretch.bad.mean() / 4) and differs(bad_stretch, after)


def follow(scope: Scope, tries: Tries, is_problem: Callable[[Tries], object]) -> tuple[Course, Tries] | None:
    """The course of a subject that `is_problem` in this period or was so in the last, and the tries that show it.

    Those are the period's or, if it has ended, those of its bad stretch. A stretch lasts for as long as tries are bad
    at least half as often as in the period.
    """
    now, before = scope.within(tries), scope.before.within(tries)
    is_now, was_before = (bool(own.bad.any() and is_problem(own)) for own in (now, before))
    if not len(now) or not (is_now or was_before):
        return None
    rate = (now if is_now else before).bad.mean() / 2
    offset = int(tries.at.searchsorted((now if is_now else before).at[0]))
    stretch = worst_stretch(tries.bad[offset:], rate)
    start, stop = offset + stretch.start, offset + stretch.stop
    shown, after = tries[start:stop], tries[stop:]
    excess = np.append(0, np.cumsum(tries.bad[:start][::-1] - rate))
    # It does not reach back across a good spell.
    is_broken_off = np.maximum.accumulate(excess) - excess > max(ENOUGH_CASES, rate * max(len(now), len(before)) / 4)
    start -= int(excess[: is_broken_off.argmax() or None].argmax())
    # Its start is only known if good tries came before it, for long enough to tell.
    good = ~tries.bad[:start]
    is_start_known = (good.all() or good.sum() * rate >= 1) and tries.at[start] - tries.at[0] >= min(
        DAY, np.ptp(tries.at) / 4
    )
    course = Course(from_ms(int(tries.at[start])), None, bool(start and is_start_known), was_before)
    if _has_recovered(shown, after) and after.at[0] >= scope.period.span[0]:
        course.ended_at = from_ms(int(after.at[0]))
        return course, tries[start:stop]
    course.has_grown = len(before) > 0 and now.bad.mean() >= WORSE * before.bad.mean() and differs(now, before)
    return (course, now) if is_now else None
