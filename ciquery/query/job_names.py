"""Which of one pipeline's job names are the same job, and which jobs are shards of one another?"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import takewhile
from operator import eq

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
_SHARD = re.compile(
    r"(?i)(?:(?P<word>shard|split|part|partition|chunk|slice|batch|group)[ _=:#-]*|(?<![a-z\d.]))(?P<index>\d{1,3})"
    r"(?P<of> ?(?:/|[ _-]?of[ _-]?|,|-) ?(?P<total>\d{1,3}|<n>)(?![a-z\d.]))?(?![\d.])(?(word)|(?![ _-]?[a-z]))"
)
_NO_SHARD = re.compile(r"(?i)(stage|phase|step|tier|level|version|python|attempt|gpus?|cpus?|cores?|nodes?)[ _=:-]*$")
TRIAL_SHARE = 0.05
"""Two values may meet in this share of runs, as when one pull request tries out the next version."""
MIN_TURNS = 8


@dataclass
class Lineage:
    """Names taken to be one job, the commonest first, and the line-ups that had one of them."""

    names: list[str]
    lineups: set[int]

    @property
    def heyday(self) -> tuple[int, int]:
        ordered = sorted(self.lineups)
        return ordered[len(ordered) // 4], ordered[len(ordered) * 3 // 4]


def _side_by_side(one: Lineage, other: Lineage, stage: int) -> bool:
    fewest = min(len(one.lineups), len(other.lineups))
    if len(one.lineups & other.lineups) >= TRIAL_SHARE * fewest:
        return True
    if stage == _PASS["sha"]:
        return False
    if stage == _PASS["n"]:  # A bare number says little, so one must have ended before the other took over.
        return max(one.lineups) > other.heyday[0] and max(other.lineups) > one.heyday[0]
    if fewest < MIN_TURNS:
        return False
    (start, end), (other_start, other_end) = sorted((one.heyday, other.heyday))
    return 2 * (min(end, other_end) - other_start) > max(end, other_end) - start


def _likeness(one: str, other: str) -> tuple[int, int]:
    pairs = [(a[0], b[0]) for a, b in zip(_VALUE.finditer(one), _VALUE.finditer(other), strict=True)]
    return sum(a == b for a, b in pairs), sum(sum(takewhile(bool, map(eq, a, b))) for a, b in pairs)


def _words_meet(one: str, other: str, words: dict[str, set[int]]) -> bool:
    """In any of the pipeline's jobs, as "2-gpu" and "4-gpu" do."""
    pairs = zip(_WORD.findall(one), _WORD.findall(other), strict=False)
    return any(a != b and not _VALUE.fullmatch(a) and words[a] & words[b] for a, b in pairs)


def _joined(lineages: list[Lineage], stage: int, words: dict[str, set[int]]) -> list[Lineage]:
    by_shape: dict[str, list[Lineage]] = defaultdict(list)
    for new in sorted(lineages, key=lambda lineage: (-len(lineage.lineups), lineage.names[0])):
        name = new.names[0]
        alike = by_shape[_VALUE.sub(lambda value: "\0" if _PASS[str(value.lastgroup)] <= stage else value[0], name)]
        free = [old for old in alike if not _side_by_side(old, new, stage)]
        if free := [old for old in free if stage < _PASS["n"] or not _words_meet(old.names[0], name, words)]:
            old = max(free, key=lambda old: _likeness(old.names[0], name))
            old.names += new.names
            old.lineups |= new.lineups
        else:
            alike.append(new)
    return [lineage for alike in by_shape.values() for lineage in alike]


def _label(names: list[str]) -> str:
    values = iter(zip(*([value[0] for value in _VALUE.finditer(name)] for name in names), strict=True))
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
    labels = [_label(lineage.names) for lineage in lineages]
    uses, stable = Counter(labels), dict[str, str]()
    for lineage, label in zip(lineages, labels, strict=True):
        newest = max(lineage.names, key=lambda name: max(lineups[name]))
        stable |= dict.fromkeys(lineage.names, label if uses[label] == 1 else newest)
    return stable


def _without(name: str, start: int, end: int) -> str:
    before, after = name[:start].rstrip(" ,_-#=:"), name[end:]
    if before.endswith(("(", "[")) or not before:
        after = after.lstrip(" ,_-")
    return re.sub(r" ?(\(\)|\[\])", "", before + after).strip() or name[:start] + "<n>"


def shard_groups(lineups: dict[str, set[int]]) -> dict[str, str]:
    """Shards run together, and differ only in a number that counts up from 0 or 1, perhaps "of" a total."""
    candidates: dict[tuple[bool, str], dict[str, int]] = defaultdict(dict)
    for name in lineups:
        for match in filter(None, (_SHARD.match(name, start.start()) for start in re.finditer(r"\w", name))):
            index, total = int(match["index"]), match["total"]
            if not _NO_SHARD.search(name[: match.start()]):
                candidates[False, _without(name, match.start(), match.end("index"))][name] = index
                if total and (total == "<n>" or index <= int(total) <= len(lineups)):
                    candidates[True, _without(name, *match.span())][name] = index
    groups: dict[str, str] = {}
    for (_, group), members in sorted(
        candidates.items(), key=lambda item: (item[0][0], len(item[1]), -len(item[0][1]))
    ):
        indexes = set(members.values())
        counts_up = len(indexes) > 1 and min(indexes) <= 1 and max(indexes) - min(indexes) == len(indexes) - 1
        if counts_up and max(Counter(lineup for name in members for lineup in lineups[name]).values()) > 1:
            groups |= dict.fromkeys(members, group)
    return groups
