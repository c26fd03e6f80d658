"""Intervals and tests for shares.

SciPy has all three, and the tests hold these to its results. Importing it would add a quarter to a report's time.
"""

import math
from statistics import NormalDist

import numpy as np

_Z_95 = NormalDist().inv_cdf(0.975)
_ROUNDING = 1e-7
"""Tables whose probabilities differ by less than this share are equally likely."""


def wilson_interval(failed: int, total: int) -> tuple[float, float]:
    """The 95% interval of the share that failed."""
    if not total:
        return math.nan, math.nan
    middle = (failed + _Z_95**2 / 2) / (total + _Z_95**2)
    margin = _Z_95 * math.sqrt(failed * (total - failed) / total + _Z_95**2 / 4) / (total + _Z_95**2)
    return 0.0 if failed == 0 else middle - margin, 1.0 if failed == total else middle + margin


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def chance_of_at_least(failed: int, total: int, rate: float) -> float:
    """The binomial chance of this many failures or more, at a `rate` between 0 and 1."""
    return sum(
        math.exp(_log_choose(total, count) + count * math.log(rate) + (total - count) * math.log1p(-rate))
        for count in range(failed, total + 1)
    )


def fisher_p(failed_a: int, passed_a: int, failed_b: int, passed_b: int) -> float:
    """Fisher's exact test, two-sided: the chance of a split of the failures that is as unlikely as this one."""
    size_a, size_b, failed = failed_a + passed_a, failed_b + passed_b, failed_a + failed_b
    possible = range(max(0, failed - size_b), min(size_a, failed) + 1)
    logs = np.array([_log_choose(size_a, in_a) + _log_choose(size_b, failed - in_a) for in_a in possible])
    weights = np.exp(logs - logs.max())
    as_unlikely = logs <= logs[possible.index(failed_a)] + _ROUNDING
    return float(weights[as_unlikely].sum() / weights.sum())
