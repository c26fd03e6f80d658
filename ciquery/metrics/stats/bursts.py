"""Stretches in which nearly every trial fails, for many independent parties, where most passed before."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import filterfalse, islice

from ciquery.metrics.stats.proportions import chance_of_at_least

MIN_PARTIES = 4
MIN_BEFORE, BEFORE = 5, 150
"""Trials that tell how things usually go. Early in a history, later ones make up their number."""
MAX_USUAL_RATE = 0.5
CHANCE = 1e-5
_PASS_COSTS, _REPEAT_GAINS, _ENDS_AFTER = 2.0, 0.5, 6.0


def _stretches(failed: Sequence[bool], parties: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """From a failure to where its running score peaks. One party that fails again and again adds little."""
    start = 0
    while start < len(failed):
        if not failed[start]:
            start += 1
            continue
        score, best, end, seen = 0.0, 0.0, start + 1, Counter[Hashable]()
        for index in range(start, len(failed)):
            score += _REPEAT_GAINS ** seen[parties[index]] if failed[index] else -_PASS_COSTS
            seen[parties[index]] += failed[index]
            if failed[index] and score >= best:
                best, end = score, index + 1
            if score <= max(0, best - _ENDS_AFTER):
                break
        yield start, end
        start = end


def _failing_parties(failed: Sequence[bool], parties: Sequence[Hashable]) -> tuple[float, int]:
    """Each party counts once, with the share of its trials that failed."""
    trials, failures = Counter(parties), Counter(party for party, own in zip(parties, failed, strict=True) if own)
    return sum(count / trials[party] for party, count in failures.items()), len(trials)


def find_bursts(failed: Sequence[bool], parties: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The first index of each, and the one after its last failure. The trials are in time order."""

    def count(indexes: Sequence[int]) -> tuple[float, int]:
        return _failing_parties([failed[index] for index in indexes], [parties[index] for index in indexes])

    def rate(indexes: Sequence[int]) -> float:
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
        covered, before = stretch.start, ordinary[-BEFORE:]
        later = filterfalse(suspected.__contains__, range(stretch.stop, len(failed)))
        usual = max(rate(before), rate([*before, *islice(later, BEFORE - len(before))]))
        failing, total = count(stretch)
        usually_passes = len(before) >= MIN_BEFORE and usual <= MAX_USUAL_RATE
        if usually_passes and chance_of_at_least(round(failing), total, usual) <= CHANCE:
            bursts.append((stretch.start, covered := stretch.stop))
    return bursts
