"""Stretches in which nearly every trial fails, for many independent parties, where most passed before."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from scipy.special import bdtrc

MIN_PARTIES = 4
MIN_BEFORE, BEFORE = 5, 150
"""Trials that tell how things usually go."""
MAX_USUAL_RATE = 0.5
CHANCE = 1e-5
_PASS_COSTS, _REPEAT_GAINS, _ENDS_AFTER = 2.0, 0.5, 6.0


def _stretches(failed: Sequence[bool], parties: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """From a failure to where its running score peaks. One party that fails again and again adds little."""
    start = 0
    while start < len(failed):
        score, best, end, seen = 0.0, 0.0, start + 1, Counter[Hashable]()
        for index in range(start, len(failed)):
            score += _REPEAT_GAINS ** seen[parties[index]] if failed[index] else -_PASS_COSTS
            seen[parties[index]] += failed[index]
            if failed[index] and score >= best:
                best, end = score, index + 1
            if score <= max(0, best - _ENDS_AFTER):
                break
        if best:
            yield start, end
        start = end


def _failing_parties(failed: Sequence[bool], parties: Sequence[Hashable]) -> tuple[float, int]:
    """Each party counts once, with the share of its trials that failed."""
    trials, failures = Counter(parties), Counter(party for party, own in zip(parties, failed, strict=True) if own)
    return sum(count / trials[party] for party, count in failures.items()), len(trials)


def find_bursts(failed: Sequence[bool], parties: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The first index of each, and the one after its last failure. The trials are in time order."""
    bursts: list[tuple[int, int]] = []
    ordinary: list[int] = []
    covered = 0
    for start, end in _stretches(failed, parties):
        ordinary += range(covered, start)
        covered = start
        failing, count = _failing_parties(failed[start:end], parties[start:end])
        if round(failing) >= MIN_PARTIES and len(before := ordinary[-BEFORE:]) >= MIN_BEFORE:
            failing_before, count_before = _failing_parties([failed[i] for i in before], [parties[i] for i in before])
            usual = (failing_before + 0.5) / (max(count_before, len(before) / 3) + 1)
            if usual <= MAX_USUAL_RATE and bdtrc(round(failing) - 1, count, usual) <= CHANCE:
                bursts.append((start, end))
                covered = end
    return bursts
