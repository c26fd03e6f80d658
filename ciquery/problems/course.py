"""When did a problem begin, has it ended, and so what is its state?"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from ciquery.core.times import DAY, from_ms
from ciquery.inference.guess import ENOUGH_CASES, NEARLY_ALL
from ciquery.metrics.stats.proportions import fisher_p
from ciquery.metrics.stats.strata import worst_stretch
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Tries

WORSE = 1.5
"""A problem is worse if it is this many times as large as it was before."""
SIGNIFICANCE = 0.01
SIGNIFICANCE_OF_NEWS = 0.05
"""A subject that had some bad tries before is only news if chance would add so many less often than this."""
PASSES_THAT_END_IT = 2
LONG_RECOVERY = 20
"""So many tries must follow a stretch in which only some were bad, before it counts as over."""
ENOUGH_TO_COMPARE = 20


@dataclass
class Course:
    """How a problem went over time."""

    since: datetime | None
    ended_at: datetime | None = None
    is_start_known: bool = True
    """False if it was there from the first run that was looked at."""
    was_there_before: bool = False
    """It was a problem before this period too."""
    has_grown: bool = False
    is_like_before: bool = False
    """It has only now crossed the line that makes it a problem, by a step that may be chance."""
    calm: Tries | None = None
    """The newest tries, if they are clearly better than the bad stretch, though not enough to end it."""
    is_just_noticed: bool = False
    """It began shortly before the period, and could not be told from chance until now."""

    @property
    def is_improvement(self) -> bool:
        """Whether it is only good news, such as a speed-up. Such news ends as soon as it begins."""
        return self.ended_at is not None and self.since == self.ended_at

    def state(self, scope: Scope, project: str) -> str:
        """One of new, worse, ongoing and ended."""
        if self.ended_at:
            return "ended"
        began_long_ago = self.since and self.since < scope.before.period.start and not self.is_just_noticed
        if self.was_there_before or began_long_ago:
            return "worse" if self.has_grown else "ongoing"
        began_in_period = self.since and self.since >= scope.period.start and not self.is_like_before
        is_news = self.is_just_noticed or self.has_grown or began_in_period
        return "new" if is_news and (self.is_start_known or scope.has_past(project)) else "ongoing"

    def easing(self) -> str:
        """A sentence to add for a problem that was better at the period's end than its whole figure suggests."""
        if self.calm is None:
            return ""
        return f". It has eased lately, to {self.calm.bad.sum():,} of the last {len(self.calm):,}"

    def since_in_words(self, scope: Scope, is_gradual: bool = False) -> str:
        """What only happens often has no sharp start, and may be much older than it seems."""
        assert self.since
        return f"since {'' if self.is_start_known and not is_gradual else 'at least '}{scope.day(self.since)}"


class Baseline(NamedTuple):
    """The earlier tries with which a period's tries are compared, and what a sentence calls them."""

    tries: Tries
    label: str


def baseline_of(scope: Scope, tries: Tries) -> Baseline:
    """The tries of the period before or, if those are too few to compare with, the newest ones before this period."""
    now, before = scope.within(tries), scope.before.within(tries)
    earlier = tries[: tries.at.searchsorted(scope.period.span[0])]
    needed = np.clip(len(now) / 2, ENOUGH_CASES, ENOUGH_TO_COMPARE)
    if len(before) >= min(needed, len(earlier)):
        return Baseline(before, f"{scope.period.unit} before")
    return Baseline(earlier[-max(len(now), ENOUGH_TO_COMPARE) :], f"in earlier {scope.period.unit}s")


def differs(one: Tries, other: Tries, significance: float = SIGNIFICANCE) -> bool:
    """Whether their shares of bad tries differ beyond chance."""
    counts = [int(count) for tries in (one, other) for count in (tries.bad.sum(), (~tries.bad).sum())]
    return fisher_p(*counts) < significance


def is_worse(now: Tries, before: Tries, significance: float = SIGNIFICANCE) -> bool:
    """Whether the share of bad tries has grown much, and beyond chance."""
    return len(before) > 0 and now.bad.mean() >= WORSE * before.bad.mean() and differs(now, before, significance)


def _has_recovered(bad_stretch: Tries, after: Tries) -> bool:
    """A lull is no recovery: bad tries must have become rare, and the newest must be good."""
    if len(after) < PASSES_THAT_END_IT or after.bad[-PASSES_THAT_END_IT:].any():
        return False
    # What only fails often has lucky streaks, and more of them than chance alone would give.
    is_long = len(after) >= LONG_RECOVERY and np.ptp(after.at) >= 2 * DAY
    if bad_stretch.bad.mean() < NEARLY_ALL and not is_long:
        return False
    return bool(after.bad.mean() <= bad_stretch.bad.mean() / 4) and differs(bad_stretch, after)


def _reach_back(earlier: Tries, least_rate: float, tries_per_period: int) -> int:
    """How many of the newest of these tries belong to the bad stretch that follows them."""
    excess = np.append(0, np.cumsum(earlier.bad[::-1] - least_rate))
    # The stretch does not reach across a good spell, which shows as a deep fall of the excess.
    is_broken_off = np.maximum.accumulate(excess) - excess > max(ENOUGH_CASES, least_rate * tries_per_period / 4)
    return int(excess[: is_broken_off.argmax() or None].argmax())


def _is_start_known(tries: Tries, start: int, stop: int) -> bool:
    """A start is only known if better tries came before it, for long enough to tell."""
    earlier, stretch = tries[:start], tries[start:stop]
    if not start or tries.at[start] - tries.at[0] < min(DAY, np.ptp(tries.at) / 4):
        return False
    is_clear_cut = not earlier.bad.any() and stretch.bad.all()
    return bool(is_clear_cut or is_worse(stretch, earlier, SIGNIFICANCE_OF_NEWS))


def follow(scope: Scope, tries: Tries, is_problem: Callable[[Tries], object]) -> tuple[Course, Tries] | None:
    """Returns the course of a subject, and the tries that show it; or None if there is nothing to tell.

    There is something to tell if `is_problem` holds for the period's tries, or if it held for the earlier ones and the
    subject recovered in this period. The tries that show it are the period's or, once it has ended, those of its bad
    stretch. That stretch lasts for as long as tries are bad at least half as often as in the period.
    """
    now, before = scope.within(tries), baseline_of(scope, tries).tries
    is_now = bool(now.bad.any() and is_problem(now))
    was_before = bool(before.bad.any() and is_problem(before))
    if not len(now) or not (is_now or was_before):
        return None
    bad_period = now if is_now else before
    least_rate = bad_period.bad.mean() / 2
    offset = int(tries.at.searchsorted(bad_period.at[0]))
    stretch = worst_stretch(tries.bad[offset:], least_rate)
    start, stop = offset + stretch.start, offset + stretch.stop
    worst, after = tries[start:stop], tries[stop:]
    start -= _reach_back(tries[:start], least_rate, max(len(now), len(before)))
    course = Course(
        since=from_ms(int(tries.at[start])),
        is_start_known=_is_start_known(tries, start, stop),
        was_there_before=was_before,
    )
    if _has_recovered(tries[start:stop], after) and after.at[0] >= scope.period.span[0]:
        course.ended_at = from_ms(int(after.at[0]))
        return course, tries[start:stop]
    course.has_grown = is_worse(now, before)
    if len(after) >= ENOUGH_CASES and after.at[0] >= scope.period.span[0] and is_worse(worst, after):
        course.calm = after
    # The worst stretch was picked for being bad, so more is asked of it than of the whole period.
    stands_out = is_worse(now, before, SIGNIFICANCE_OF_NEWS) or is_worse(worst, before)
    too_few_to_tell = 0 < len(before) < ENOUGH_CASES
    was_clean = not before.bad.any() and not too_few_to_tell
    course.is_like_before = not (was_clean or stands_out)
    return (course, now) if is_now else None
