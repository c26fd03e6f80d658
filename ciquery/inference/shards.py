"""Which of one pipeline's jobs are shards: parts of one job that do the same thing?"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

from ciquery.inference.guess import ENOUGH_CASES, MOST
from ciquery.inference.renames import JobHistory, Steps, are_comparable

_SHARD = re.compile(
    r"(?i)(?:(?P<word>shard|split|part|partition|chunk|slice|batch|group)[ _=:#-]*|(?<![a-z\d.]))(?P<index>\d{1,3})"
    r"(?P<of> ?(?:(?P<says_of>/|[ _-]?of[ _-]?)|,|-) ?(?P<total>\d{1,3}|<n>)(?![a-z\d.]))?(?![\d.])"
    r"(?(word)|(?![ _-]?[a-z]))"
)
_STARTS_MATRIX_VALUE = re.compile(r"[(\[,]\s*$")
_INSIDE_BRACKETS = re.compile(r"[(\[][^)\]]*$")


def _without(name: str, start: int, end: int) -> str:
    before, after = name[:start].rstrip(" ,_-#=:"), name[end:]
    if before.endswith(("(", "[")) or not before:
        after = after.lstrip(" ,_-")
    return re.sub(r" ?(\(\)|\[\])", "", before + after).strip() or name[:start] + "<n>"


def _candidates(names: list[str]) -> list[tuple[str, dict[str, int], bool]]:
    """Each possible group with its members' numbers, and whether the names show that those count shards.

    The better reading of a name comes later.
    """
    found: dict[tuple[bool, str, bool], dict[str, int]] = defaultdict(dict)
    for name in names:
        for match in filter(None, (_SHARD.match(name, start.start()) for start in re.finditer(r"\w", name))):
            index, total, before = int(match["index"]), match["total"], name[: match.start()]
            is_plain = bool(match["word"] or match["says_of"] or _STARTS_MATRIX_VALUE.search(before))
            if not is_plain and _INSIDE_BRACKETS.search(before):
                continue  # The number belongs to the word before it, as a library's version does.
            found[False, _without(name, match.start(), match.end("index")), is_plain][name] = index
            if total and (total == "<n>" or index <= int(total) <= len(names)):
                found[True, _without(name, *match.span()), is_plain][name] = index
    ordered = sorted(found.items(), key=lambda item: (item[0][0], len(item[1]), -len(item[0][1])))
    return [(group, members, is_plain) for (_, group, is_plain), members in ordered]


def _doing_the_same(steps: dict[str, Steps], is_plain: bool) -> list[str]:
    """Those that spend most of their time in steps that most of the others have too."""

    def key(step: str) -> str:
        return re.sub(r"\d+", "", step) if is_plain else step  # A shard's steps may carry its number.

    known = [own for own in steps.values() if own]
    if len(known) < 2:
        return list(steps) if is_plain else []
    lengths = [sum(own.values()) for own in known]
    if not is_plain and not are_comparable(min(lengths), max(lengths)):
        return []
    holders = Counter(name for own in known for name in set(map(key, own)))
    shared = {name for name, count in holders.items() if count > MOST * len(known)}
    return [
        job
        for job, own in steps.items()
        if sum(seconds for step, seconds in own.items() if key(step) in shared) >= MOST * sum(own.values())
    ]


def _mostly_fails(job: JobHistory) -> bool:
    return job.failures >= ENOUGH_CASES and job.failures > MOST * (job.failures + job.passes)


def shard_groups(jobs: dict[str, JobHistory], steps_of: Callable[[str], Steps]) -> dict[str, str]:
    """Shards run together, and differ only in a number that counts up from 0 or 1, perhaps "of" a total.

    A member that mostly fails, while most others do not, stays out, so that the group does not hide it.
    """
    groups: dict[str, str] = {}
    for group, members, is_plain in _candidates(list(jobs)):
        indexes = set(members.values())
        counts_up = len(indexes) > 1 and min(indexes) <= 1 and max(indexes) - min(indexes) == len(indexes) - 1
        if counts_up and max(Counter(lineup for name in members for lineup in jobs[name].lineups).values()) > 1:
            alike = _doing_the_same({name: steps_of(name) for name in members}, is_plain)
            sound = [name for name in alike if not _mostly_fails(jobs[name])]
            alike = sound if len(sound) >= MOST * len(alike) else alike
            groups |= dict.fromkeys(alike if len(alike) > 1 else (), group)
    return groups
