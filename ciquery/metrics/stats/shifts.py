"""Lasting shifts in durations. Days are the evidence for a shift, and runs only date it.

A cut is a day on which a new level may begin. `lo` and `hi` are the days that bound the stretch around it. A step is a
change that stays, and a spell is one that goes back after some days.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from ciquery.metrics.stats.daily import CLIP, MIN_DAYS, Daily, Floats, Ints, median, summarise

_MIN_SPAN = 5.5
"""A level must last for this many calendar days."""
_MIN_SPAN_NEWEST = 3.5
"""The newest level may be shorter, since one that is five days old may have no runs at either end."""
_DATING_DAYS = 14
"""A shift is dated within this many days with runs on each side of its cut."""
# Scores are twice the log likelihood ratio. A spell needs more than a step: chance has more places to put one.
_STEP_SCORE = 18
_SPELL_SCORE = 25
_KEEP_SCORE = 15
"""Once all cuts are found, each must still have this score between its neighbours."""
_FULL_WEIGHT_SIZE = 0.17
"""The score of a smaller shift, in logarithms, is scaled down, because chance mostly fakes small shifts."""
_WIDTHS = np.array([5, 6, 7, 8, 10, 12, 14, 17, 20, 24, 28, 10**6])[:, None]
"""The lengths of the spells that are tried, in days. The last one stands for a step."""
_LUCK = np.linspace(-4, 4, 13)[:, None]  # how good or bad a day may be, in standard deviations
_LUCK_PRIOR = -3 * np.log1p(_LUCK**2 / 5)  # Student's t
_SCATTER_BINS = np.linspace(-60, 60, 602)  # for a run's distance from its level, in standard deviations
_SCATTER = (_SCATTER_BINS[1:] + _SCATTER_BINS[:-1]) / 2
_SMOOTHING = np.exp(-((np.linspace(-3, 3, 31) / 0.6) ** 2) / 2) / 0.6
_ASSUMED_RUNS = 10  # a normal scatter counts for this many runs


@dataclass(frozen=True)
class Shift:
    index: int  # first observation at the new level
    before: float  # median seconds of the level before
    after: float  # median seconds of the level after, up to the next shift or the end
    earliest: int  # the first observation at the new level lies in earliest..latest, about 95 times in 100
    latest: int


def find_shifts(
    days: ArrayLike, seconds: ArrayLike, *, min_ratio: float = 0.10, min_seconds: float = 10.0
) -> list[Shift]:
    """Lasting shifts up or down, in time order, each of at least `min_ratio` of the level before and `min_seconds`.

    `days` are ascending days since the epoch. NaNs are passed over, but keep their place in the returned positions.
    """
    when, took = np.asarray(days, dtype=float), np.asarray(seconds, dtype=float)
    known = np.flatnonzero(np.isfinite(when) & np.isfinite(took) & (took >= 0))
    daily = summarise(when[known], took[known])
    return [
        Shift(int(known[shift.index]), shift.before, shift.after, int(known[shift.earliest]), int(known[shift.latest]))
        for shift in (shifts_in(daily, min_ratio, min_seconds) if daily else ())
    ]


def shifts_in(daily: Daily, min_ratio: float, min_seconds: float) -> list[Shift]:
    """As `find_shifts`, for a series that is already summed up by day."""
    when, seconds, edges = daily.when, daily.seconds, daily.edges
    if np.ptp(seconds) < min_seconds:
        return []
    cuts = _split(daily, 0, len(edges) - 1)
    while cuts:  # drop the weakest until all pass: each removal changes its neighbours' levels
        triples = [(lo, cut, hi) for (lo, cut), (_, hi) in pairwise(pairwise([0, *cuts, len(edges) - 1]))]
        evidence = np.array([_evidence(daily, *triple) for triple in triples])
        margins = abs(evidence) / _KEEP_SCORE
        if margins.min() >= 1:
            dates = np.array([_date(daily, *triple) for triple in triples])
            medians = np.array([median(part) for part in np.split(seconds, dates[:, 0])])
            sizes = np.sign(evidence) * np.diff(medians) / np.maximum(min_ratio * medians[:-1], max(min_seconds, 1e-9))
            spans = np.diff(when[[0, *dates[:, 0], -1]]) / ([_MIN_SPAN] * len(cuts) + [_MIN_SPAN_NEWEST])
            margins = np.min([sizes, spans[:-1], spans[1:]], axis=0)
            if margins.min() >= 1:
                dated = zip(dates.tolist(), pairwise(medians.tolist()), strict=True)
                return [
                    Shift(index, before, after, earliest, latest)
                    for (index, earliest, latest), (before, after) in dated
                ]
        del cuts[margins.argmin()]
    return []


def _scores(daily: Daily, lo: int, hi: int, starts: Ints, ends: Ints) -> Floats:
    """For each row of levels, how much better days lo:hi fit if starts:ends, counted from lo, have their own level."""
    levels, errors = daily.levels[:, lo:hi], daily.errors[:, lo:hi]
    z = ((levels - [[median(row)] for row in levels]) / errors).clip(-CLIP, CLIP)
    weights, sums = np.zeros((2, 2, hi - lo + 1))
    weights[:, 1:] = (errors**-2).cumsum(axis=1)
    total = weights[:, -1:]
    z -= (z / errors).sum(axis=1, keepdims=True) / total / errors
    # Four days of usual scatter are added, so that a short stretch cannot look sure by being quiet by chance.
    sums[:, 1:] = (z / errors).cumsum(axis=1) / np.sqrt(total * ((z * z).sum(axis=1, keepdims=True) + 4))
    share, excess = (a.take(ends, axis=1) - a[:, None, starts] for a in (weights / total, sums))
    return -(hi - lo + 1) * np.log1p(-(excess**2) / (share * (1 - share)))


def _split(daily: Daily, lo: int, hi: int) -> list[int]:
    """The days between lo and hi on which a level may begin, by circular binary segmentation."""
    n = hi - lo
    if n < 2 * MIN_DAYS:
        return []
    starts = np.arange(MIN_DAYS, n - MIN_DAYS + 1)
    ends = np.where(starts + _WIDTHS > n - MIN_DAYS, n, starts + _WIDTHS)
    excess = _scores(daily, lo, hi, starts, ends).max(axis=0) - np.where(ends == n, _STEP_SCORE, _SPELL_SCORE)
    row, column = divmod(int(excess.argmax()), len(starts))
    if excess[row, column] < 0:
        return []
    bounds = sorted({lo, lo + int(starts[column]), lo + int(ends[row, column]), hi})
    return [cut for a, b in pairwise(bounds) for cut in (a, *_split(daily, a, b))][1:]


def _evidence(daily: Daily, lo: int, cut: int, hi: int) -> float:
    """The score of a cut between its neighbours, negative for a speed-up."""
    scores = _scores(daily, lo, hi, np.array([cut - lo]), np.array([[hi - lo]])).ravel()
    before, after = daily.levels[scores.argmax(), lo:cut], daily.levels[scores.argmax(), cut:hi]
    old, new = median(before), median(after)
    gaps = np.sort(np.sign(new - old) * (after - old if len(after) < len(before) else new - before))
    if len(gaps) < 8 and median(gaps[:-2]) < 0.4 * gaps[-2]:  # a short level must outlive its two worst days
        return 0
    return scores.max() * max(-1, min(1, (new - old) / _FULL_WEIGHT_SIZE))


def _date(daily: Daily, lo: int, cut: int, hi: int) -> Ints:
    """The first run of the level that begins near the day `cut`: its median estimate, and the ends of a 95% range."""
    first, fits = date_fits(daily, lo, cut, hi)
    odds = np.exp(fits - fits.max()).cumsum()
    return first + odds.searchsorted(odds[-1] * np.array([0.5, 0.025, 0.975]))


def levels_around(daily: Daily, lo: int, cut: int, hi: int) -> tuple[float, float]:
    """The levels before and after a cut, as logarithms. Only nearby days count, since others may have drifted."""
    reach = 2 * _DATING_DAYS
    return median(daily.levels[0, max(lo, cut - reach) : cut]), median(daily.levels[0, cut : min(hi, cut + reach)])


def run_fits(daily: Daily, days: tuple[int, int, int], runs: slice, luck: Floats | float = 0.0) -> Floats:
    """The log likelihood of each run at the level before a cut and after it, and with each `luck`.

    Real durations have a sharp floor and a long tail: one quick run rules the slower level out, while one slow run
    proves little. So the shape of the scatter is learnt from the runs around, as far as there are enough.
    """
    lo, cut, hi = days
    levels = levels_around(daily, lo, cut, hi)
    edges = daily.edges[[max(lo, cut - 2 * _DATING_DAYS), cut - 1, cut + 1, min(hi, cut + 2 * _DATING_DAYS)]]
    misses = np.concatenate([daily.logs[edges[0] : edges[1]] - levels[0], daily.logs[edges[2] : edges[3]] - levels[1]])
    seen = np.histogram(misses / daily.run_noise, _SCATTER_BINS)[0]
    learnt = np.convolve(seen, _SMOOTHING, "same")
    assumed = np.exp(-(_SCATTER**2) / 2) + daily.strays  # A stray run fits any level.
    shape = np.log((learnt + _ASSUMED_RUNS * assumed) / (len(misses) + _ASSUMED_RUNS) + 0.002)
    z = (daily.logs[runs] - np.reshape(levels, (2, 1, 1)) - luck * daily.day_noise) / daily.run_noise
    return np.interp(z, _SCATTER, shape)


def date_fits(daily: Daily, lo: int, cut: int, hi: int) -> tuple[int, Floats]:
    """Weighs each run near the day `cut` as the first run of the new level.

    Returns the index of the first run that was weighed, and the log likelihood of each run from there on.
    """
    first = (lo + cut) // 2 if lo else 1  # halfway to a neighbour, so that two shifts never cross
    last = (cut + hi) // 2 if hi < daily.days else hi - 1
    edges = daily.edges[max(first, cut - _DATING_DAYS) : min(last, cut + _DATING_DAYS) + 1]
    starts = edges[:-1] - edges[0]
    day = np.arange(len(edges) - 1).repeat(np.diff(edges))
    fits = run_fits(daily, (lo, cut, hi), slice(edges[0], edges[-1]), _LUCK)  # level x luck x run
    whole_days = np.add.reduceat(fits, starts, axis=2) + _LUCK_PRIOR
    as_old, as_new = np.logaddexp.reduce(whole_days, axis=1)
    gain = (fits[0] - fits[1]).cumsum(axis=1) - (fits[0] - fits[1])  # from the earlier runs being at the old level
    split_day = np.logaddexp.reduce(whole_days[1][:, day] + gain - gain[:, starts[day]])
    return int(edges[0]), split_day + ((as_old - as_new).cumsum() - as_old)[day]
