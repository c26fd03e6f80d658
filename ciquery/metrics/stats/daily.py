"""A series of durations, day by day. A day's runs share its conditions, so days are the evidence for a change."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

MIN_DAYS = 4
"""A level must last for this many days with runs."""
CLIP = 2.5
"""No day counts for more standard deviations than this."""
OFFSET_S = 5
"""This is added to each duration before the logarithm, so that zeros and rounded short steps do no harm."""


_ANCHOR_QUANTILES = np.array([[0.15], [0.5], [0.85]])
"""One of these quantiles of a day's runs marks its usual mode."""
_MODE_WIDTH = 3.5
"""A run within this many standard deviations of that quantile is in the usual mode."""
_MIN_WEEKEND_TURNS = 8
"""The effect of weekends is measured only with this many changes between a weekday and a weekend."""


@dataclass(frozen=True)
class Daily:
    """A series with a summary of each day that has runs. Levels, errors and noise are in logarithms of seconds.

    Durations often gather around several values, called modes: for example with and without a cache hit.
    """

    when: Floats
    """The time of each run, in days since the epoch."""
    seconds: Floats
    logs: Floats
    """The logarithm of each run's seconds plus OFFSET_S."""
    edges: Ints
    """Day d has the runs edges[d]:edges[d + 1]."""
    levels: Floats
    """Row 0 has each day's mean in its usual mode. Row 1 has its full mean, which also follows the mix of modes."""
    errors: Floats
    """The standard deviation of each of the levels."""
    run_noise: float
    """The standard deviation between runs in one mode."""
    day_noise: float
    """The standard deviation between days, beyond what the noise of their runs explains."""
    strays: float
    """The share of runs outside their day's usual mode."""

    @property
    def days(self) -> int:
        return len(self.edges) - 1

    def day_of(self, run: int) -> int:
        return int(self.edges.searchsorted(run, "right")) - 1


def median(values: Floats) -> float:
    ordered = np.sort(values)  # several times faster than np.median on arrays this small
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _spread(values: Floats, focus: float, floor: float) -> float:
    """The standard deviation within a mode, estimated from the differences between neighbours. It is at least `floor`.

    With a higher `focus`, jumps between modes count for less.
    """
    squares = (values[1:] - values[:-1]) ** 2 / 2
    variance = median(squares) / focus + floor**2
    for _ in range(5):
        weights = np.exp(squares * (-focus / 2 / variance))
        variance = max((1 + focus) * (weights @ squares) / weights.sum(), floor**2)
    return float(variance**0.5)


def summarise(when: Floats, seconds: Floats) -> Daily | None:
    """Sums up each day, or returns None if there are too few days. `when` must be ascending days since the epoch."""
    edges = np.array([0, *(np.flatnonzero(np.diff(np.floor(when))) + 1).tolist(), len(when)])
    if len(edges) <= 2 * MIN_DAYS:
        return None
    logs = np.log(seconds + OFFSET_S)
    starts = edges[:-1]
    counts = np.diff(edges)
    day = np.arange(len(starts)).repeat(counts)
    run_noise = _spread(logs, focus=2, floor=max(0.01, np.exp(-median(logs))))  # no finer than a whole second
    # A median flips between cache hits and misses. Follow whichever quantile is steadiest from day to day.
    sorted_within_days = logs[np.argsort(day * 1000 + logs)]
    anchors = sorted_within_days[starts + (_ANCHOR_QUANTILES * counts).astype(int)]
    anchor = anchors[np.minimum(abs(np.diff(anchors)), 6 * run_noise).sum(axis=1).argmin()]
    usual = abs(logs - anchor[day]) <= _MODE_WIDTH * run_noise
    sizes = np.array([np.bincount(day, usual), counts])
    levels = np.add.reduceat(np.array([usual * logs, logs]), starts, axis=1) / sizes
    mixed_variance = max(run_noise**2, ((logs - levels[1][day]) ** 2).mean())
    weekend = (when[starts] + 3) % 7 >= 5  # the epoch was a Thursday
    turns = np.flatnonzero(weekend[1:] != weekend[:-1])
    if len(turns) >= _MIN_WEEKEND_TURNS:  # Take out the usual difference between a weekend and the days beside it.
        levels -= weekend * median(np.diff(levels[0])[turns] * np.where(weekend[turns], -1, 1))
    level_variance = _spread(levels[0], focus=0.5, floor=0.01) ** 2
    day_variance = max(level_variance - run_noise**2 * median(1 / sizes[0]), run_noise**2 / 25)
    errors = np.sqrt(day_variance + np.array([[run_noise**2], [mixed_variance]]) / sizes)
    return Daily(
        when=when,
        seconds=seconds,
        logs=logs,
        edges=edges,
        levels=levels,
        errors=errors,
        run_noise=run_noise,
        day_noise=day_variance**0.5,
        strays=1 - usual.sum() / len(usual),
    )
