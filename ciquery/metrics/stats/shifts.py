"""Lasting shifts in durations. A day's runs share its luck, so days are the evidence for a shift; runs only date it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

_MIN_DAYS = 4  # days with runs that make a level
_MIN_SPAN, _MIN_SPAN_NEWEST = 5.5, 3.5  # calendar days; a five-day-old level may have no runs at either end
_CLIP = 2.5  # no day counts for more standard deviations than this
# Scores are twice the log likelihood ratio. A spell needs more than a step: chance has more places to put one.
_STEP_SCORE, _SPELL_SCORE, _KEEP_SCORE = 18, 25, 15
_WIDTHS = np.array([5, 6, 7, 8, 10, 12, 14, 17, 20, 24, 28, 10**6])[:, None]  # of spells in days; the last is a step
_LUCK = np.linspace(-4, 4, 13)[:, None]  # how good or bad a day may be, in standard deviations
_LUCK_PRIOR = -3 * np.log1p(_LUCK**2 / 5)  # Student's t


@dataclass(frozen=True)
class Shift:
    index: int  # first observation at the new level
    before: float  # median seconds of the level before
    after: float  # median seconds of the level after, up to the next shift or the end
    earliest: int  # the first observation at the new level lies in earliest..latest, about 95 times in 100
    latest: int


@dataclass(frozen=True)
class _Daily:
    logs: Floats  # of each run
    edges: Ints  # day d has the runs edges[d]:edges[d + 1]
    levels: Floats  # two rows: each day's usual mode, and its mean, which also sees the mix of modes change
    errors: Floats  # the standard deviation of each of those
    run_noise: float
    day_noise: float
    strays: float  # share of runs outside their day's usual mode


def find_shifts(
    days: ArrayLike, seconds: ArrayLike, *, min_ratio: float = 0.10, min_seconds: float = 10.0
) -> list[Shift]:
    """Lasting shifts up or down, in time order, each of at least `min_ratio` of the level before and `min_seconds`.

    `days` are ascending days since the epoch. NaNs are passed over, but keep their place in the returned positions.
    """
    when, took = np.asarray(days, dtype=float), np.asarray(seconds, dtype=float)
    known = np.flatnonzero(np.isfinite(when) & np.isfinite(took) & (took >= 0))
    when, took = when[known], took[known]
    edges = np.array([0, *(np.flatnonzero(np.diff(np.floor(when))) + 1).tolist(), len(when)])
    if len(edges) <= 2 * _MIN_DAYS or np.ptp(took) < min_seconds:
        return []
    daily = _summarise(when, np.log(took + 5), edges)  # the offset tames zeros and the rounding of short steps
    cuts = _split(daily, 0, len(edges) - 1)
    while cuts:  # drop the weakest until all pass: each removal changes its neighbours' levels
        triples = [(lo, cut, hi) for (lo, cut), (_, hi) in pairwise(pairwise([0, *cuts, len(edges) - 1]))]
        evidence = np.array([_evidence(daily, *triple) for triple in triples])
        margins = abs(evidence) / _KEEP_SCORE
        if margins.min() >= 1:
            dates = np.array([_date(daily, *triple) for triple in triples])
            medians = np.array([_median(part) for part in np.split(took, dates[:, 0])])
            sizes = np.sign(evidence) * np.diff(medians) / np.maximum(min_ratio * medians[:-1], max(min_seconds, 1e-9))
            spans = np.diff(when[[0, *dates[:, 0], -1]]) / ([_MIN_SPAN] * len(cuts) + [_MIN_SPAN_NEWEST])
            margins = np.min([sizes, spans[:-1], spans[1:]], axis=0)
            if margins.min() >= 1:
                found = zip(known[dates].tolist(), pairwise(medians.tolist()), strict=True)
                return [Shift(index, a, b, earliest, latest) for (index, earliest, latest), (a, b) in found]
        del cuts[margins.argmin()]
    return []


def _median(values: Floats) -> float:
    ordered = np.sort(values)  # several times faster than np.median on arrays this small
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _spread(values: Floats, focus: float, floor: float) -> float:
    """The standard deviation within a mode, from neighbours. A higher `focus` is blinder to jumps between modes."""
    squares = (values[1:] - values[:-1]) ** 2 / 2
    variance = _median(squares) / focus + floor**2
    for _ in range(5):
        weights = np.exp(squares * (-focus / 2 / variance))
        variance = max((1 + focus) * (weights @ squares) / weights.sum(), floor**2)
    return float(variance**0.5)


def _summarise(when: Floats, logs: Floats, edges: Ints) -> _Daily:
    starts, counts = edges[:-1], np.diff(edges)
    day = np.arange(len(starts)).repeat(counts)
    run_noise = _spread(logs, 2, max(0.01, np.exp(-_median(logs))))  # no finer than a whole second
    # A median flips between cache hits and misses. Follow whichever quantile is steadiest from day to day.
    anchors = logs[np.argsort(day * 1000 + logs)][starts + (np.array([[0.15], [0.5], [0.85]]) * counts).astype(int)]
    anchor = anchors[np.minimum(abs(np.diff(anchors)), 6 * run_noise).sum(axis=1).argmin()]
    usual = abs(logs - anchor[day]) <= 3.5 * run_noise
    sizes = np.array([np.bincount(day, usual), counts])
    levels = np.add.reduceat(np.array([usual * logs, logs]), starts, axis=1) / sizes
    mixed_variance = max(run_noise**2, ((logs - levels[1][day]) ** 2).mean())
    weekend = (when[starts] + 3) % 7 >= 5  # the epoch was a Thursday
    turns = np.flatnonzero(weekend[1:] != weekend[:-1])
    if len(turns) >= 8:  # take out the usual difference between a weekend and the days beside it
        levels -= weekend * _median(np.diff(levels[0])[turns] * np.where(weekend[turns], -1, 1))
    day_variance = max(_spread(levels[0], 0.5, 0.01) ** 2 - run_noise**2 * _median(1 / sizes[0]), run_noise**2 / 25)
    errors = np.sqrt(day_variance + np.array([[run_noise**2], [mixed_variance]]) / sizes)
    return _Daily(logs, edges, levels, errors, run_noise, day_variance**0.5, 1 - usual.sum() / len(usual))


def _scores(daily: _Daily, lo: int, hi: int, starts: Ints, ends: Ints) -> Floats:
    """For each row of levels, how much better days lo:hi fit if starts:ends, counted from lo, have their own level."""
    levels, errors = daily.levels[:, lo:hi], daily.errors[:, lo:hi]
    z = ((levels - [[_median(row)] for row in levels]) / errors).clip(-_CLIP, _CLIP)
    weights, sums = np.zeros((2, 2, hi - lo + 1))
    weights[:, 1:] = (errors**-2).cumsum(axis=1)
    total = weights[:, -1:]
    z -= (z / errors).sum(axis=1, keepdims=True) / total / errors
    # Four days of usual scatter are added, so that a short stretch cannot look sure by being quiet by chance.
    sums[:, 1:] = (z / errors).cumsum(axis=1) / np.sqrt(total * ((z * z).sum(axis=1, keepdims=True) + 4))
    share, excess = (a.take(ends, axis=1) - a[:, None, starts] for a in (weights / total, sums))
    return -(hi - lo + 1) * np.log1p(-(excess**2) / (share * (1 - share)))


def _split(daily: _Daily, lo: int, hi: int) -> list[int]:
    """The days between lo and hi on which a level may begin, by circular binary segmentation."""
    n = hi - lo
    if n < 2 * _MIN_DAYS:
        return []
    starts = np.arange(_MIN_DAYS, n - _MIN_DAYS + 1)
    ends = np.where(starts + _WIDTHS > n - _MIN_DAYS, n, starts + _WIDTHS)
    excess = _scores(daily, lo, hi, starts, ends).max(axis=0) - np.where(ends == n, _STEP_SCORE, _SPELL_SCORE)
    row, column = divmod(int(excess.argmax()), len(starts))
    if excess[row, column] < 0:
        return []
    bounds = sorted({lo, lo + int(starts[column]), lo + int(ends[row, column]), hi})
    return [cut for a, b in pairwise(bounds) for cut in (a, *_split(daily, a, b))][1:]


def _evidence(daily: _Daily, lo: int, cut: int, hi: int) -> float:
    """The score of a cut between its neighbours, negative for a speed-up."""
    scores = _scores(daily, lo, hi, np.array([cut - lo]), np.array([[hi - lo]])).ravel()
    before, after = daily.levels[scores.argmax(), lo:cut], daily.levels[scores.argmax(), cut:hi]
    old, new = _median(before), _median(after)
    gaps = np.sort(np.sign(new - old) * (after - old if len(after) < len(before) else new - before))
    if len(gaps) < 8 and _median(gaps[:-2]) < 0.4 * gaps[-2]:  # a short level must outlive its two worst days
        return 0
    return scores.max() * max(-1, min(1, (new - old) / 0.17))  # a run of luck mostly fakes small shifts


def _date(daily: _Daily, lo: int, cut: int, hi: int) -> Ints:
    """The first run of the level that begins near the day `cut`: its posterior's median, and both ends of a range."""
    first = (lo + cut) // 2 if lo else 1  # halfway to a neighbour, so that two shifts never cross
    last = (cut + hi) // 2 if hi < len(daily.edges) - 1 else hi - 1
    edges = daily.edges[max(first, cut - 14) : min(last, cut + 14) + 1]
    starts, day = edges[:-1] - edges[0], np.arange(len(edges) - 1).repeat(np.diff(edges))
    pair = np.reshape([_median(daily.levels[0, lo:cut]), _median(daily.levels[0, cut:hi])], (2, 1, 1))
    z = (daily.logs[edges[0] : edges[-1]] - pair - _LUCK * daily.day_noise) / daily.run_noise
    fits = np.log(np.exp(-z * z / 2) + daily.strays + 0.002)  # level x luck x run; a stray run fits any level
    whole_days = np.add.reduceat(fits, starts, axis=2) + _LUCK_PRIOR
    as_old, as_new = np.logaddexp.reduce(whole_days, axis=1)
    gain = (fits[0] - fits[1]).cumsum(axis=1) - (fits[0] - fits[1])  # from the earlier runs being at the old level
    split_day = np.logaddexp.reduce(whole_days[1][:, day] + gain - gain[:, starts[day]])
    fit = split_day + ((as_old - as_new).cumsum() - as_old)[day]
    odds = np.exp(fit - fit.max()).cumsum()
    return edges[0] + odds.searchsorted(odds[-1] * np.array([0.5, 0.025, 0.975]))
