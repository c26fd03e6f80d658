"""A series of durations, day by day. A day's runs share its luck, so days are the evidence for a change."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

MIN_DAYS = 4
"""So many days with runs make a level."""
CLIP = 2.5
"""No day counts for more standard deviations than this."""
OFFSET_S = 5
"""It is added before the logarithm, to tame zeros and the rounding of short steps."""


@dataclass(frozen=True)
class Daily:
    when: Floats  # of each run, in days since the epoch
    seconds: Floats
    logs: Floats  # of those seconds
    edges: Ints  # day d has the runs edges[d]:edges[d + 1]
    levels: Floats  # two rows: each day's usual mode, and its mean, which also sees the mix of modes change
    errors: Floats  # the standard deviation of each of those
    run_noise: float
    day_noise: float
    strays: float  # share of runs outside their day's usual mode

    @property
    def days(self) -> int:
        return len(self.edges) - 1

    def day_of(self, run: int) -> int:
        return int(self.edges.searchsorted(run, "right")) - 1


def median(values: Floats) -> float:
    ordered = np.sort(values)  # several times faster than np.median on arrays this small
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _spread(values: Floats, focus: float, floor: float) -> float:
    """The standard deviation within a mode, from neighbours. A higher `focus` is blinder to jumps between modes."""
    squares = (values[1:] - values[:-1]) ** 2 / 2
    variance = median(squares) / focus + floor**2
    for _ in range(5):
        weights = np.exp(squares * (-focus / 2 / variance))
        variance = max((1 + focus) * (weights @ squares) / weights.sum(), floor**2)
    return float(variance**0.5)


def summarise(when: Floats, seconds: Floats) -> Daily | None:
    """`when` are ascending days since the epoch. Returns None if there are too few days for two levels."""
    edges = np.array([0, *(np.flatnonzero(np.diff(np.floor(when))) + 1).tolist(), len(when)])
    if len(edges) <= 2 * MIN_DAYS:
        return None
    logs = np.log(seconds + OFFSET_S)
    starts, counts = edges[:-1], np.diff(edges)
    day = np.arange(len(starts)).repeat(counts)
    run_noise = _spread(logs, 2, max(0.01, np.exp(-median(logs))))  # no finer than a whole second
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
        levels -= weekend * median(np.diff(levels[0])[turns] * np.where(weekend[turns], -1, 1))
    day_variance = max(_spread(levels[0], 0.5, 0.01) ** 2 - run_noise**2 * median(1 / sizes[0]), run_noise**2 / 25)
    errors = np.sqrt(day_variance + np.array([[run_noise**2], [mixed_variance]]) / sizes)
    return Daily(when, seconds, logs, edges, levels, errors, run_noise, day_variance**0.5, 1 - usual.sum() / len(usual))
