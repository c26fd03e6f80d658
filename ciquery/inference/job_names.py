"""Which of one pipeline's job names are the same job with another date, sha, id, version or number?

A line-up is the set of jobs of one run. Line-ups are numbered in time order, so they stand for time here. A name's
shape is the name with its values, such as dates and versions, blanked out.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile
from operator import eq

import numpy as np

# From what changes fastest to what changes least. Each stage lets one more of them differ.
_VALUE = re.compile(
    r"(?P<date>(?<!\d)20\d\d[-.]?[01]\d[-.]?[0-3]\d(?:[T _.-]?\d\d[:-]?\d\d(?:[:-]?\d\d)?Z?)?(?![\da-f]))"
    r"|(?P<sha>(?<![A-Za-fh-z\d])(?=[a-f]*\d)[\da-f]{7,64}(?![A-Za-z\d]))"
    r"|(?P<id>(?<=#)\d+|(?<![\d.])\d{5,}(?![\d.]))"
    r"|(?P<version>(?:\bv)?\d+(?:\.\d+)+(?:[-.]?(?:rc|a|b|alpha|beta|dev|post)\.?\d+)*)"
    r"|(?P<n>\d+)"
)
_WORD = re.compile(r"[\w.-]+")
_STAGE = {"date": 0, "sha": 0, "id": 0, "version": 1, "n": 2}
TRIAL_SHARE = 0.05
"""Two values may meet in this share of runs, as when one pull request tries out the next version."""
MIN_LINEUPS_TO_ALTERNATE = 8
"""Two versions must each be in this many line-ups before they can be seen to take turns."""


def heyday(lineups: set[int]) -> tuple[int, int]:
    """When a name was mainly in use: the first and the last of the middle half of its line-ups."""
    ordered = sorted(lineups)
    return ordered[len(ordered) // 4], ordered[len(ordered) * 3 // 4]


def _masked(name: str, stage: int) -> str:
    """The name with every value blanked out that may differ at this stage."""
    return _VALUE.sub(lambda value: "\0" if _STAGE[str(value.lastgroup)] <= stage else value[0], name)


def shape(name: str, with_versions: bool) -> str:
    """The name without its dates, shas and ids, and perhaps its versions."""
    return _masked(name, _STAGE["version" if with_versions else "sha"])


@dataclass
class NameGroup:
    """Names taken to be one job, the commonest first, and the line-ups that had one of them."""

    names: list[str]
    lineups: set[int]

    @cached_property
    def heyday(self) -> tuple[int, int]:
        return heyday(self.lineups)

    def joined_by(self, other: "NameGroup") -> "NameGroup":
        return NameGroup(self.names + other.names, self.lineups | other.lineups)


class Namesakes:
    """The groups whose names have one shape. There can be thousands, so their dates are compared all at once."""

    def __init__(self, most: int) -> None:
        self.groups: list[NameGroup] = []
        self._heyday_starts, self._ends = np.zeros((2, most), int)

    def put(self, place: int, group: NameGroup) -> None:
        """Replaces the group at this place or, just past the last, adds one."""
        self.groups[place : place + 1] = [group]
        self._heyday_starts[place] = group.heyday[0]
        self._ends[place] = max(group.lineups)

    def apart_in_time(self, new: NameGroup) -> list[int]:
        """The places of those that ended before the new one's heyday, or had theirs after it ended."""
        heyday_starts, ends = self._heyday_starts[: len(self.groups)], self._ends[: len(self.groups)]
        return np.flatnonzero((ends <= new.heyday[0]) | (heyday_starts >= max(new.lineups))).tolist()


def _side_by_side(one: NameGroup, other: NameGroup, stage: int) -> bool:
    """Whether both were in use at once: in the same runs or, for versions, in turns over the same time."""
    fewest = min(len(one.lineups), len(other.lineups))
    if len(one.lineups & other.lineups) >= TRIAL_SHARE * fewest:
        return True
    if stage != _STAGE["version"] or fewest < MIN_LINEUPS_TO_ALTERNATE:
        return False
    (start, end), (other_start, other_end) = sorted((one.heyday, other.heyday))
    overlap = min(end, other_end) - other_start
    return 2 * overlap > max(end, other_end) - start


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


def _differing_words_run_together(one: str, other: str, words: dict[str, set[int]]) -> bool:
    """Whether two words in which the names differ, such as "2-gpu" and "4-gpu", appear in one run, in any jobs."""
    pairs = zip(_words(one), _words(other), strict=False)
    return any(a != b and not words[a].isdisjoint(words[b]) and not _VALUE.fullmatch(a) for a, b in pairs)


def _joined_namesakes(groups: list[NameGroup], stage: int, words: dict[str, set[int]]) -> list[NameGroup]:
    """Joins each group to the most similar earlier one that it did not run side by side with."""
    alike = Namesakes(len(groups))
    known = alike.groups
    for new in groups:
        name = new.names[0]
        if stage == _STAGE["n"]:  # A bare number says little, so one must have ended before the other took over.
            places = [
                old
                for old in alike.apart_in_time(new)
                if not _differing_words_run_together(known[old].names[0], name, words)
            ]
        else:
            places = list(range(len(known)))
        if free := [old for old in places if not _side_by_side(known[old], new, stage)]:
            best = max(free, key=lambda old: _likeness(known[old].names[0], name))
            alike.put(best, known[best].joined_by(new))
        else:
            alike.put(len(known), new)
    return known


def _joined(groups: list[NameGroup], stage: int, words: dict[str, set[int]]) -> list[NameGroup]:
    by_shape: dict[str, list[NameGroup]] = defaultdict(list)
    for group in sorted(groups, key=lambda group: (-len(group.lineups), group.names[0])):
        by_shape[_masked(group.names[0], stage)].append(group)
    return [group for alike in by_shape.values() for group in _joined_namesakes(alike, stage, words)]


def shared_label(names: list[str]) -> str:
    """One label for names of one shape. What differs between them shows as <sha>, <version> or the like."""
    values = iter(zip(*map(_values, names), strict=True))
    return _VALUE.sub(lambda value: value[0] if len(set(next(values))) == 1 else f"<{value.lastgroup}>", names[0])


def stable_names(lineups: dict[str, set[int]]) -> dict[str, str]:
    """The stable name of each job name. `lineups` has the line-ups in which each name appears."""
    groups = [NameGroup([name], set(its_lineups)) for name, its_lineups in lineups.items()]
    words: dict[str, set[int]] = defaultdict(set)
    for name, its_lineups in lineups.items():
        for word in _WORD.findall(name):
            words[word] |= its_lineups
    for stage in sorted(set(_STAGE.values())):
        groups = _joined(groups, stage, words)
    labels = [shared_label(group.names) for group in groups]
    uses = Counter(labels)
    stable: dict[str, str] = {}
    for group, label in zip(groups, labels, strict=True):
        newest = max(group.names, key=lambda name: max(lineups[name]))
        stable |= dict.fromkeys(group.names, label if uses[label] == 1 else newest)
    return stable
