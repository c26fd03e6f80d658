"""Stretches in which nearly every trial fails, for many independent parties, where most passed before."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import filterfalse, islice

from ciquery.metrics.stats.proportions import chance_of_at_least

MIN_PARTIES = 4
"""A burst must hit at least this many parties."""
MIN_BEFORE = 5
"""A burst needs at least this many ordinary trials before it."""
BEFORE = 150
"""This many trials show the usual failure rate. Early in a history, later trials make up the number."""
MAX_USUAL_RATE = 0.5
"""What usually fails more often than this has no bursts."""
CHANCE = 1e-5
"""A stretch is a burst if the usual rate would give so many failures with at most this chance."""
# A stretch has a running score. A party's first failure adds 1.
_PASS_COSTS = 2.0
_REPEAT_GAINS = 0.5
"""Each further failure of a party adds this share of what its last one added."""
_ENDS_AFTER = 6.0
"""A stretch is over once its score has fallen this far below its peak."""


def _stretches(failed: Sequence[bool], parties: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """Yields stretches that run from a failure to where the score peaks. One party that keeps failing adds little."""
    start = 0
    while start < len(failed):
        if not failed[start]:
            start += 1
            continue
        score = best = 0.0
        end = start + 1
        failures_of = Counter[Hashable]()
        for index in range(start, len(failed)):
            if failed[index]:
                score += _REPEAT_GAINS ** failures_of[parties[index]]
                failures_of[parties[index]] += 1
                if score >= best:
                    best = score
                    end = index + 1
            else:
                score -= _PASS_COSTS
            if score <= max(0, best - _ENDS_AFTER):
                break
        yield start, end
        start = end


def _failing_parties(failed: Sequence[bool], parties: Sequence[Hashable]) -> tuple[float, int]:
    """How many parties fail, and how many there are. Each counts with the share of its trials that failed."""
    trials = Counter(parties)
    failures = Counter(party for party, has_failed in zip(parties, failed, strict=True) if has_failed)
    return sum(count / trials[party] for party, count in failures.items()), len(trials)


def find_bursts(failed: Sequence[bool], parties: Sequence[Hashable]) -> list[tuple[int, int]]:
    """For each burst, its first index and the index after its last failure. The trials must be in time order."""

    def count(indexes: Sequence[int]) -> tuple[float, int]:
        return _failing_parties([failed[index] for index in indexes], [parties[index] for index in indexes])

    def rate(indexes: Sequence[int]) -> float:
        """The share of parties that fail, smoothed so that it is never 0 or 1."""
        failing, total = count(indexes)
        return (failing + 0.5) / (max(total, len(indexes) / 3) + 1)

    stretches = [range(*bounds) for bounds in _stretches(failed, parties)]
    suspects = [stretch for stretch in stretches if round(count(stretch)[0]) >= MIN_PARTIES]
    suspected = set[int]().union(*suspects)
    bursts: list[tuple[int, int]] = []
    ordinary: list[int] = []
    covered = 0
    for stretch in suspects:
        ordinary += range(covered, stretch.start)
        covered = stretch.start
        before = ordinary[-BEFORE:]
        later = filterfalse(suspected.__contains__, range(stretch.stop, len(failed)))
        usual = max(rate(before), rate([*before, *islice(later, BEFORE - len(before))]))
        failing, total = count(stretch)
        usually_passes = len(before) >= MIN_BEFORE and usual <= MAX_USUAL_RATE
        if usually_passes and chance_of_at_least(round(failing), total, usual) <= CHANCE:
            bursts.append((stretch.start, stretch.stop))
            covered = stretch.stop
    return bursts
