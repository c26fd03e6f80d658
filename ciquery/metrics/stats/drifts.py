"""Growth without a jump: a stretch that a line fits better than any one step."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ciquery.metrics.stats.daily import CLIP, MIN_DAYS, OFFSET_S, Daily, Floats, median
from ciquery.metrics.stats.shifts import Shift

MIN_SPAN_DAYS = 42
"""A drift must last for this many calendar days."""
MIN_DAYS_WITH_RUNS = 16
DAYS_A_MONTH = 30.44
# Scores are twice the log likelihood ratio against one constant level.
_DRIFT_SCORE = 22
_BETTER_THAN_A_STEP = 2
SMALL_SHIFT = 1.14
"""A shift by less than this ratio is small. Seen from close by, a drift looks like small shifts in a row."""
_COST_OF_A_BEND = 6
_SHARE_FOR_A_BEND = 0.15
"""A drift may begin or end within a stretch, if that improves its score by _COST_OF_A_BEND and by this share."""
_PLACES = np.linspace(0, 1, 9)
"""Where in a stretch a drift may begin or end, as shares of its length."""


@dataclass(frozen=True)
class Drift:
    first: int
    """The index of its first run."""
    last: int
    before: float
    """The seconds on the fitted line at its first run."""
    after: float
    rate: float
    """The growth in a month, as a share."""


class _Stretch:
    """The days lo:hi of a series."""

    def __init__(self, daily: Daily, lo: int, hi: int) -> None:
        self.daily = daily
        self.when = daily.when[daily.edges[lo:hi]]
        self.weights = daily.errors[0, lo:hi] ** -2
        # A day counts for no more than CLIP beyond the days around it, so that a bad one bends no line.
        levels = daily.levels[0, lo:hi]
        around = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(levels, 3, "reflect"), 7), axis=1)
        reach = CLIP * daily.errors[0, lo:hi]
        self.levels = levels.clip(around - reach, around + reach)
        self.excess = self.levels - np.average(self.levels, weights=self.weights)
        self.scatter = self.weights @ self.excess**2 + 4

    def _scores(self, explained: Floats) -> Floats:
        """The scores of models that explain this much of the scatter."""
        return -(len(self.when) + 1) * np.log1p(-explained / self.scatter)

    def step_score(self) -> float:
        """The score of the single step that fits best."""
        share = self.weights.cumsum() / self.weights.sum()
        sums = (self.weights * self.excess).cumsum()
        inner = slice(MIN_DAYS - 1, -MIN_DAYS)
        return float(self._scores(sums[inner] ** 2 / (share * (1 - share) * self.weights.sum())[inner]).max())

    def best_line(self) -> tuple[float, Drift]:
        """The line that fits best, with its score. It is flat before its start and after its end."""
        places = self.when[0] + _PLACES * np.ptp(self.when)
        ends = np.array([(a, b) for a in places for b in places if b - a >= MIN_SPAN_DAYS - 1e-6])
        ramps = self.when.clip(ends[:, :1], ends[:, 1:])
        middles = ramps @ self.weights / self.weights.sum()
        ramps -= middles[:, None]
        spreads = np.maximum(ramps**2 @ self.weights, 1e-9)
        slopes = ramps @ (self.weights * self.excess) / spreads
        bends = (ends != places[[0, -1]]).sum(axis=1)
        scores = self._scores(slopes**2 * spreads)
        best = int((scores - bends * max(_COST_OF_A_BEND, _SHARE_FOR_A_BEND * scores.max())).argmax())
        logs = np.average(self.levels, weights=self.weights) + slopes[best] * (ends[best] - middles[best])
        before, after = np.maximum(np.exp(logs) - OFFSET_S, 1).tolist()
        first, last = self.daily.when.searchsorted(ends[best] - 1e-6).tolist()
        rate = (after / before) ** (DAYS_A_MONTH / np.ptp(ends[best])) - 1
        return float((scores - _COST_OF_A_BEND * bends).max()), Drift(first, last, before, after, float(rate))


def _line(daily: Daily, lo: int, hi: int) -> Drift | None:
    """A line through the days lo:hi, if it is no chance and fits better than any one step."""
    if hi - lo < MIN_DAYS_WITH_RUNS or np.ptp(daily.when[daily.edges[[lo, hi - 1]]]) < MIN_SPAN_DAYS:
        return None
    stretch = _Stretch(daily, lo, hi)
    step_score = stretch.step_score()
    if step_score < _DRIFT_SCORE / 2:  # Where a line fits well, a step fits fairly well too.
        return None
    score, drift = stretch.best_line()
    return drift if score >= max(_DRIFT_SCORE, step_score + _BETTER_THAN_A_STEP) else None


def is_small(daily: Daily, run: int) -> bool:
    """Whether the shift that begins with this run may be small, going by two weeks on each side.

    It is also small if the series climbs so steeply on both sides that this explains most of it.
    """
    day = daily.day_of(run)
    around = daily.when.searchsorted(daily.when[run] + np.array([-14, 14]))
    fewest = daily.edges[[max(day - MIN_DAYS, 0), min(day + MIN_DAYS, daily.days)]]
    sides = daily.logs[min(around[0], fewest[0]) : run], daily.logs[run : max(around[1], fewest[1])]
    error = np.sqrt(sum(side.var() / len(side) for side in sides))
    jump = median(sides[1]) - median(sides[0])
    halves = [[median(half) for half in np.array_split(side, 2)] for side in sides]
    climb = 2 * min((late - early) * np.sign(jump) for early, late in halves)
    return bool(abs(jump) - 1.5 * error < np.log(SMALL_SHIFT) or climb > abs(jump) / 2)


def drifts_in(daily: Daily, shifts: list[Shift], min_ratio: float, min_seconds: float) -> list[Drift]:
    """The drifts of at least `min_ratio` and `min_seconds`. A drift may span small shifts, but no others."""
    cuts = [daily.day_of(shift.index) for shift in shifts if not is_small(daily, shift.index)]
    lines = filter(None, (_line(daily, lo, hi) for lo, hi in pairwise([0, *cuts, daily.days])))
    return [line for line in lines if abs(line.after - line.before) >= max(min_ratio * line.before, min_seconds)]
