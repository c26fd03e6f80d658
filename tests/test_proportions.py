"""Our few lines of statistics against SciPy's."""

import random

import pytest

from ciquery.metrics.stats.proportions import chance_of_at_least, fisher_p, wilson_interval


@pytest.mark.parametrize("most", [3, 30, 5_000])
def test_intervals_tails_and_tests_agree_with_scipy(most):
    from scipy import stats  # It takes seconds, so only the worker that runs this test imports it.

    chance = random.Random(most)
    for _ in range(40):
        a, b, c, d = (chance.randint(0, most) for _ in range(4))
        assert fisher_p(a, b, c, d) == pytest.approx(stats.fisher_exact([[a, b], [c, d]]).pvalue, rel=1e-8, abs=1e-250)
        assert fisher_p(a, b, b, a) == pytest.approx(stats.fisher_exact([[a, b], [b, a]]).pvalue, rel=1e-8, abs=1e-250)
        total, rate = a + b + 1, chance.uniform(0.001, 0.5)
        assert wilson_interval(a, total) == pytest.approx(stats.binomtest(a, total).proportion_ci(method="wilson"))
        assert chance_of_at_least(a, total, rate) == pytest.approx(stats.binom.sf(a - 1, total, rate), 1e-8, 1e-250)
