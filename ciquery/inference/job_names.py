"""Which of one pipeline's job names are the same job with another date, sha, id, version or number?"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile
from operator import eq

import numpy as np

# From what changes fastest to what changes least. Each pass lets one more of them differ.
_VALUE = re.compile(
    r"(?P<date>(?<!\d)20\d\d[-.]?[01]\d[-.]?[0-3]\d(?:[T _.-]?\d\d[:-]?\d\d(?:[:-]?\d\d)?Z?)?(?![\da-f]))"
    r"|(?P<sha>(?<![A-Za-fh-z\d])(?=[a-f]*\d)[\da-f]{7,64}(?![A-Za-z\d]))"
    r"|(?P<id>(?<=#)\d+|(?<![\d.])\d{5,}(?![\d.]))"
    r"|(?P<version>(?:\bv)?\d+(?:\.\d+)+(?:[-.]?(?:rc|a|b|alpha|beta|dev|post)\.?\d+)*)"
    r"|(?P<n>\d+)"
)
_WORD = re.compile(r"[\w.-]+")
_PASS = {"date": 0, "sha": 0, "id": 0, "version": 1, "n": 2}
TRIAL_SHARE = 0.05
"""Two values may meet in this share of runs, as when one pull request tries out the next version."""
MIN_TURNS = 8


def heyday(lineups: set[int]) -> tuple[int, int]:
    """The line-ups between which the middle half of these lie."""
    ordered = sorted(lineups)
    return ordered[len(ordered) // 4], ordered[len(ordered) * 3 // 4]


def _masked(name: str, stage: int) -> str:
    return _VALUE.sub(lambda value: "\0" if _PASS[str(value.lastgroup)] <= stage else value[0], name)


def shape(name: str, with_versions: bool) -> str:
    """The name without its dates, shas and ids, and perhaps its versions."""
    return _masked(name, _PASS["version" if with_versions else "sha"])


@dataclass
class Lineage:
    """Names taken to be one job, the commonest first, and the line-ups that had one of them."""

    names: list[str]
    lineups: set[int]

    @cached_property
    def heyday(self) -> tuple[int, int]:
        return heyday(self.lineups)

    def joined_by(self, other: "Lineage") -> "Lineage":
        return Lineage(self.names + other.names, self.lineups | other.lineups)


class Namesakes:
    """The lineages whose names have one shape. There can be thousands, so their dates are compared all at once."""

    def __init__(self, most: int) -> None:
        self.lineages: list[Lineage] = []
        self._heyday_starts, self._ends = np.zeros((2, most), int)

    def put(self, place: int, lineage: Lineage) -> None:
        """Replaces the lineage at this place or, just past the last, adds one."""
        self.lineages[place : place + 1] = [lineage]
        self._heyday_starts[place], self._ends[place] = lineage.heyday[0], max(lineage.lineups)

    def apart_in_time(self, new: Lineage) -> list[int]:
        """The places of those that ended before the new one's heyday, or had theirs after it ended."""
        heyday_starts, ends = self._heyday_starts[: len(self.lineages)], self._ends[: len(self.lineages)]
        return np.flatnonzero((ends <= new.heyday[0]) | (heyday_starts >= max(new.lineups))).tolist()


def _side_by_side(one: Lineage, other: Lineage, stage: int) -> bool:
    fewest = min(len(one.lineups), len(other.lineups))
    if len(one.lineups & other.lineups) >= TRIAL_SHARE * fewest:
        return True
    if stage != _PASS["version"] or fewest < MIN_TURNS:
        return False
    (start, end), (other_start, other_end) = sorted((one.heyday, other.heyday))
    return 2 * (min(end, other_end) - other_start) > max(end, other_end) - start


@lru_cache(4096)
def _values(name: str) -> list[str]:
    return [value[0] for value in _VALUE.finditer(name)]


@lru_cache(4096)
def _words(name: str) -> list[str]:
    return _WORD.findall(name)


def _likeness(one: str, other: str) -> tuple[int, int]:
    """How many values are the same, and how many characters they start with alike."""
    pairs = list(zip(_values(one), _values(other), strict=True))
    return sum(a == b for a, b in pairs), sum(sum(takewhile(bool, map(eq, a, b))) for a, b in pairs)


def _words_meet(one: str, other: str, words: dict[str, set[int]]) -> bool:
    """In any of the pipeline's jobs, as "2-gpu" and "4-gpu" do."""
    pairs = zip(_words(one), _words(other), strict=False)
    return any(a != b and not words[a].isdisjoint(words[b]) and not _VALUE.fullmatch(a) for a, b in pairs)


def _joined_namesakes(lineages: list[Lineage], stage: int, words: dict[str, set[int]]) -> list[Lineage]:
    """Each lineage joins the most similar earlier one that it did not run side by side with."""
    alike = Namesakes(len(lineages))
    known = alike.lineages
    for new in lineages:
        name = new.names[0]
        if stage == _PASS["n"]:  # A bare number says little, so one must have ended before the other took over.
            places = [old for old in alike.apart_in_time(new) if not _words_meet(known[old].names[0], name, words)]
        else:
            places = list(range(len(known)))
        if free := [old for old in places if not _side_by_side(known[old], new, stage)]:
            best = max(free, key=lambda old: _likeness(known[old].names[0], name))
            alike.put(best, known[best].joined_by(new))
        else:
            alike.put(len(known), new)
    return known


def _joined(lineages: list[Lineage], stage: int, words: dict[str, set[int]]) -> list[Lineage]:
    by_shape: dict[str, list[Lineage]] = defaultdict(list)
    for lineage in sorted(lineages, key=lambda lineage: (-len(lineage.lineups), lineage.names[0])):
        by_shape[_masked(lineage.names[0], stage)].append(lineage)
    return [lineage for alike in by_shape.values() for lineage in _joined_namesakes(alike, stage, words)]


def shared_label(names: list[str]) -> str:
    """For names of one shape. What differs between them shows as <sha>, <version> or the like."""
    values = iter(zip(*map(_values, names), strict=True))
    return _VALUE.sub(lambda value: value[0] if len(set(next(values))) == 1 else f"<{value.lastgroup}>", names[0])


def stable_names(lineups: dict[str, set[int]]) -> dict[str, str]:
    """A line-up is the jobs of one run, numbered in time order. `lineups` has those in which each name appears."""
    lineages = [Lineage([name], set(own)) for name, own in lineups.items()]
    words: dict[str, set[int]] = defaultdict(set)
    for name, own in lineups.items():
        for word in _WORD.findall(name):
            words[word] |= own
    for stage in sorted(set(_PASS.values())):
        lineages = _joined(lineages, stage, words)
    labels = [shared_label(lineage.names) for lineage in lineages]
    uses, stable = Counter(labels), dict[str, str]()
    for lineage, label in zip(lineages, labels, strict=True):
        newest = max(lineage.names, key=lambda name: max(lineups[name]))
        stable |= dict.fromkeys(lineage.names, label if uses[label] == 1 else newest)
    return stable
