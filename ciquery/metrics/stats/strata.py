"""Do some tries fail more often than the others that were made at about the same time?"""

from math import comb

import numpy as np
from numpy.typing import NDArray

TRIES_COMPARED = 20


def chance_of_so_many(has_failed: NDArray[np.bool_], is_suspect: NDArray[np.bool_]) -> float:
    """The chance that the suspects get at least their failures, if those of each stretch of tries fall at random.

    The tries are in the order of time. This is Fisher's exact test, with a table for each stretch.
    """
    chances = np.ones(1)
    for start in range(0, len(has_failed), TRIES_COMPARED):
        stretch = slice(start, start + TRIES_COMPARED)
        tries, failures, suspects = (
            len(has_failed[stretch]),
            int(has_failed[stretch].sum()),
            int(is_suspect[stretch].sum()),
        )
        ways = [
            comb(failures, own) * comb(tries - failures, suspects - own) for own in range(min(failures, suspects) + 1)
        ]
        chances = np.convolve(chances, np.array(ways) / comb(tries, suspects))
    return float(chances[(has_failed & is_suspect).sum() :].sum())


def worst_stretch(has_failed: NDArray[np.bool_], rate: float) -> slice:
    """The tries in a row that have the most failures beyond those which this rate would give."""
    excess = np.append(0, np.cumsum(has_failed - rate))
    end = int(np.argmax(excess - np.minimum.accumulate(excess)))
    return slice(int(np.argmin(excess[: end + 1])), end)
