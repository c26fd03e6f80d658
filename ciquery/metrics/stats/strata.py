"""Do some tries fail more often than the others that were made at about the same time?"""

from math import comb

import numpy as np
from numpy.typing import NDArray

TRIES_COMPARED = 20
"""Tries are compared in stretches of this many, so that a bad time for everybody blames no suspect."""


def chance_of_so_many(has_failed: NDArray[np.bool_], is_suspect: NDArray[np.bool_]) -> float:
    """The chance that the suspects get at least their failures, if those of each stretch of tries fall at random.

    The tries are in the order of time. This is Fisher's exact test, with a table for each stretch.
    """
    chances = np.ones(1)
    for start in range(0, len(has_failed), TRIES_COMPARED):
        stretch = slice(start, start + TRIES_COMPARED)
        tries = len(has_failed[stretch])
        failures = int(has_failed[stretch].sum())
        suspects = int(is_suspect[stretch].sum())
        # For each number of failures that the suspects could get: in how many ways they could.
        ways = [
            comb(failures, count) * comb(tries - failures, suspects - count)
            for count in range(min(failures, suspects) + 1)
        ]
        chances = np.convolve(chances, np.array(ways) / comb(tries, suspects))
    return float(chances[(has_failed & is_suspect).sum() :].sum())


def worst_stretch(has_failed: NDArray[np.bool_], rate: float) -> slice:
    """The tries in a row that have the most failures beyond those which this rate would give."""
    excess = np.append(0, np.cumsum(has_failed - rate))
    end = int(np.argmax(excess - np.minimum.accumulate(excess)))
    return slice(int(np.argmin(excess[: end + 1])), end)
