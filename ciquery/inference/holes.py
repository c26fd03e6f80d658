"""Where does an imported history lack runs, and where was the project only quiet?"""

import numpy as np

from ciquery.core.times import DAY, HOUR, Span
from ciquery.inference.guess import ENOUGH_CASES

WEEK_HOURS = 168
FIRST_MONDAY = 4 * DAY
"""The start of the first Monday after the epoch, in milliseconds."""
MISSED_STARTS = 10
"""A pause is a hole if runs would usually have started this many times in it. In a small project, a third of a
week's starts is enough."""
_SLOT_OF_HOUR = np.arange(WEEK_HOURS) % 24 + 24 * np.repeat([0, 0, 0, 0, 0, 1, 2], 24)
"""Hours that are alike: the same time of day on any weekday, on a Saturday, or on a Sunday."""


def _usual_starts(starts: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    """How many starts to expect in each hour: the mean of the like hours that were seen, less in quiet weeks."""
    slots = np.resize(_SLOT_OF_HOUR, len(starts))
    usual = (np.bincount(slots, starts * is_seen) / np.maximum(np.bincount(slots, is_seen), 1))[slots]

    def level(actual: np.ndarray, expected: np.ndarray, weeks: int) -> np.ndarray:
        """For each week, the actual starts of the `weeks` around it, as a share of the expected. At most 1."""
        sums = (values.reshape(-1, WEEK_HOURS).sum(axis=1) for values in (actual, expected))
        actual, expected = (np.convolve(by_week, np.ones(weeks))[weeks // 2 :][: len(by_week)] for by_week in sums)
        return np.minimum(np.divide(actual, expected, out=np.ones(len(actual)), where=expected > 0), 1)

    project_size = level(starts * is_seen, usual * is_seen, weeks=3)  # It is low where the project was smaller then.
    # This is low in a week of holidays. It looks at the hours that have a start, so only their further starts tell.
    week_activity = level(np.maximum(starts - 1, 0), np.maximum(usual - 1, 0) * (starts > 0), weeks=1)
    return usual * np.repeat(np.minimum(project_size, week_activity), WEEK_HOURS)


def find_holes(hours: list[int], starts_by_hour: list[int]) -> list[Span]:
    """The spans in which runs seem to be missing.

    `hours` count from FIRST_MONDAY. A push starts many runs at once, so the runs of one minute are one start.

    Holes make the hours in which they recur look quiet. So what is usual is worked out again without the holes that
    were found, until no more turn up.
    """
    if sum(starts_by_hour) < MISSED_STARTS:
        return []  # Nothing is usual yet.
    first = min(hours) // WEEK_HOURS * WEEK_HOURS
    places = np.array(hours) - first
    starts = np.bincount(places, starts_by_hour, (places.max() // WEEK_HOURS + 1) * WEEK_HOURS)
    edges = np.r_[-1, np.flatnonzero(starts), len(starts)]
    pauses = np.c_[edges[:-1] + 1, edges[1:]]
    is_hole = np.zeros(len(pauses), bool)
    is_seen = np.zeros(len(starts), bool)
    is_seen[places.min() : places.max() + 1] = True
    starts_per_week = starts.sum() / (is_seen.sum() / WEEK_HOURS)
    least_missed = np.clip(starts_per_week / 3, ENOUGH_CASES, MISSED_STARTS)
    while True:
        expected_so_far = np.r_[0, _usual_starts(starts, is_seen).cumsum()]
        is_new = (expected_so_far[pauses[:, 1]] - expected_so_far[pauses[:, 0]] >= least_missed) & ~is_hole
        if not is_new.any():
            return [(start, end) for start, end in ((pauses[is_hole] + first) * HOUR + FIRST_MONDAY).tolist()]
        is_hole |= is_new
        for start, end in pauses[is_new]:
            is_seen[start:end] = False
