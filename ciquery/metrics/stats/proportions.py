"""Intervals and tests for shares. scipy.stats takes a second to import, so only the queries that need it do."""

import functools
import math


@functools.cache
def wilson_interval(failed: int, total: int) -> tuple[float, float]:
    from scipy.stats import binomtest

    return tuple(binomtest(failed, total).proportion_ci(method="wilson")) if total else (math.nan, math.nan)


def fisher_p(failed_a: int, passed_a: int, failed_b: int, passed_b: int) -> float:
    from scipy.stats import fisher_exact

    return float(fisher_exact([[failed_a, passed_a], [failed_b, passed_b]]).pvalue)
