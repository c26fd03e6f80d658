"""Which jobs go on under a new name in words: moved into a called workflow, or renamed beyond doubt?"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ciquery.inference.guess import ENOUGH_CASES, MOST, NOTABLE_SHARE
from ciquery.inference.job_names import heyday
from ciquery.inference.words import fine_kind

Steps = dict[str, float]
"""The seconds of each step in one passed run of a job. It is empty where they are not known."""
CLOCK_NOISE_S = 2
_CALL = " / "


@dataclass
class JobHistory:
    """When one job name appeared, and how its runs went."""

    lineups: set[int]
    """The line-ups that had this job. job_names.py says what a line-up is."""
    passes: int = 0
    failures: int = 0
    passed_s: float = 0
    """The time of all its passes together."""

    @staticmethod
    def joined(parts: list["JobHistory"]) -> "JobHistory":
        return JobHistory(
            lineups=set().union(*(part.lineups for part in parts)),
            passes=sum(part.passes for part in parts),
            failures=sum(part.failures for part in parts),
            passed_s=sum(part.passed_s for part in parts),
        )

    @property
    def has_run(self) -> bool:
        return bool(self.passes or self.failures)

    @property
    def usual_s(self) -> float | None:
        return self.passed_s / self.passes if self.passes >= ENOUGH_CASES else None


def take_as_long(one_s: float | None, other_s: float | None) -> bool:
    """Whether both times are known, and so close that joining their histories cannot look like a slowdown."""
    if one_s is None or other_s is None:
        return False
    return abs(one_s - other_s) <= NOTABLE_SHARE * max(one_s, other_s) + CLOCK_NOISE_S


def are_comparable(one_s: float | None, other_s: float | None) -> bool:
    """Whether neither is known to take over twice as long as the other."""
    return one_s is None or other_s is None or min(one_s, other_s) >= MOST * max(one_s, other_s)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower()))


def sound_alike(one: str, other: str) -> bool:
    """Words were only added or dropped, or replaced by others for the same work, as "build" is by "compile"."""
    gone, new = (" ".join(sorted(_words(a) - _words(b) - {"run", "execute"})) for a, b in ((one, other), (other, one)))
    return not gone or not new or fine_kind(gone) == fine_kind(new) != "other"


def differ_in_values(one: str, other: str) -> bool:
    """Whether the names hold different numbers or matrix values. That is other work, however alike it looks."""
    numbers = [re.findall(r"\d+", name) for name in (one, other)]
    values = [_words(name.partition("(")[2]) for name in (one, other)]
    return (all(numbers) and numbers[0] != numbers[1]) or bool(values[0] - values[1] and values[1] - values[0])


def _follows(old: JobHistory, new: JobHistory) -> bool:
    """Whether the new name took over from the old one, and never shared a run with it.

    Open pull requests go on using the old name for a while, so only the two heydays must lie apart in time.
    """
    return old.lineups.isdisjoint(new.lineups) and heyday(old.lineups)[1] < heyday(new.lineups)[0]


def _moves(jobs: dict[str, JobHistory]) -> Iterator[tuple[str, str]]:
    """Pairs of names, in both orders, where a job may have moved into or out of a called workflow.

    A called workflow's jobs are named "caller / job", and either part may be the job's other name.
    """
    pairs = [
        (plain, name)
        for name in jobs
        for plain in {name.partition(_CALL)[2], name.rpartition(_CALL)[0]} & jobs.keys()
        # A call that was skipped shows under the caller's name alone, which is no name of a job.
        if jobs[plain].has_run or not jobs[name].has_run
    ]
    moved_along = Counter(name.partition(_CALL)[0] for _, name in pairs)
    for plain, name in pairs:
        if moved_along[name.partition(_CALL)[0]] > 1 or are_comparable(jobs[plain].usual_s, jobs[name].usual_s):
            yield from ((plain, name), (name, plain))


def _swaps(jobs: dict[str, JobHistory]) -> Iterator[tuple[str, str]]:
    """Pairs of an old and a new name, where the new one's first line-up differs from a recent one only in that."""
    names_in = defaultdict(set)
    for name, job in jobs.items():
        for lineup in job.lineups:
            names_in[lineup].add(name)
    for name, job in jobs.items():
        first = min(job.lineups)
        for earlier in range(first - 1, max(first - 1 - ENOUGH_CASES, 0), -1):
            gone = names_in[earlier] - names_in[first]
            if len(gone) == 1 and names_in[first] - names_in[earlier] == {name}:
                yield gone.pop(), name


def newest_names(pairs: set[tuple[str, str]]) -> dict[str, str]:
    """Follows each old name to its last successor. A name with two successors or two forerunners is left alone."""
    olds, news = Counter(old for old, _ in pairs), Counter(new for _, new in pairs)
    successor = {old: new for old, new in pairs if olds[old] == news[new] == 1}
    newest = {}
    for old, new in successor.items():
        while new in successor:  # Each is later than the one before, so there is no circle.
            new = successor[new]
        newest[old] = new
    return newest


def renamed_jobs(jobs: dict[str, JobHistory]) -> dict[str, str]:
    """The newest name of each job that had another."""

    def is_same_work(old: str, new: str) -> bool:
        takes_as_long = take_as_long(jobs[old].usual_s, jobs[new].usual_s)
        return takes_as_long and sound_alike(old, new) and not differ_in_values(old, new)

    moves = {(old, new) for old, new in _moves(jobs) if _follows(jobs[old], jobs[new])}
    swaps = {(old, new) for old, new in _swaps(jobs) if _follows(jobs[old], jobs[new]) and is_same_work(old, new)}
    return newest_names(moves | swaps)
