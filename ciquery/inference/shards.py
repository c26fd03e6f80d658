"""Which of one pipeline's jobs are shards: parts of one job that do the same thing?"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ciquery.inference.guess import ENOUGH_CASES, MOST
from ciquery.inference.renames import JobHistory, Steps, are_comparable

_SHARD = re.compile(
    r"(?i)(?:(?P<word>shard|split|part|partition|chunk|slice|batch|group)[ _=:#-]*|(?<![a-z\d.]))(?P<index>\d{1,3})"
    r"(?P<of> ?(?:(?P<says_of>/|[ _-]?of[ _-]?)|,|-) ?(?P<total>\d{1,3}|<n>)(?![a-z\d.]))?(?![\d.])"
    r"(?(word)|(?![ _-]?[a-z]))"
)
_STARTS_MATRIX_VALUE = re.compile(r"[(\[,]\s*$")
_INSIDE_BRACKETS = re.compile(r"[(\[][^)\]]*$")


class _Reading(NamedTuple):
    """One way to read a job's name as that of a shard."""

    has_total: bool
    """The number is followed by a total, as in "2 of 4", and the group's name has neither."""
    group: str
    is_explicit: bool
    """The name shows that the number counts shards: by a word such as "shard", by "of", or as a value of a matrix."""


def _without(name: str, start: int, end: int) -> str:
    """The name without this part of it, and without the separators and empty brackets that would be left."""
    before, after = name[:start].rstrip(" ,_-#=:"), name[end:]
    if before.endswith(("(", "[")) or not before:
        after = after.lstrip(" ,_-")
    return re.sub(r" ?(\(\)|\[\])", "", before + after).strip() or name[:start] + "<n>"


def _candidates(names: list[str]) -> list[tuple[_Reading, dict[str, int]]]:
    """Each possible group, with the number of each of its members. The better reading of a name comes later."""
    members: dict[_Reading, dict[str, int]] = defaultdict(dict)
    for name in names:
        for match in filter(None, (_SHARD.match(name, start.start()) for start in re.finditer(r"\w", name))):
            index, total = int(match["index"]), match["total"]
            before = name[: match.start()]
            is_explicit = bool(match["word"] or match["says_of"] or _STARTS_MATRIX_VALUE.search(before))
            if not is_explicit and _INSIDE_BRACKETS.search(before):
                continue  # The number belongs to the word before it, as a library's version does.
            group = _without(name, match.start(), match.end("index"))
            members[_Reading(has_total=False, group=group, is_explicit=is_explicit)][name] = index
            if total and (total == "<n>" or index <= int(total) <= len(names)):
                group = _without(name, *match.span())
                members[_Reading(has_total=True, group=group, is_explicit=is_explicit)][name] = index
    best_last = sorted(members, key=lambda reading: (reading.has_total, len(members[reading]), -len(reading.group)))
    return [(reading, members[reading]) for reading in best_last]


def _doing_the_same(steps: dict[str, Steps], is_explicit: bool) -> list[str]:
    """The jobs that spend most of their time in steps that most of the others have too."""

    def key(step: str) -> str:
        return re.sub(r"\d+", "", step) if is_explicit else step  # A shard's steps may carry its number.

    known = [job_steps for job_steps in steps.values() if job_steps]
    if len(known) < 2:
        return list(steps) if is_explicit else []
    lengths = [sum(job_steps.values()) for job_steps in known]
    if not is_explicit and not are_comparable(min(lengths), max(lengths)):
        return []
    jobs_with_step = Counter(name for job_steps in known for name in set(map(key, job_steps)))
    shared = {name for name, count in jobs_with_step.items() if count > MOST * len(known)}
    return [
        job
        for job, job_steps in steps.items()
        if sum(seconds for step, seconds in job_steps.items() if key(step) in shared) >= MOST * sum(job_steps.values())
    ]


def _mostly_fails(job: JobHistory) -> bool:
    return job.failures >= ENOUGH_CASES and job.failures > MOST * (job.failures + job.passes)


def shard_groups(jobs: dict[str, JobHistory], steps_of: Callable[[str], Steps]) -> dict[str, str]:
    """The group of each job that is a shard.

    Shards run together, and differ only in a number that counts up from 0 or 1, perhaps "of" a total. A member that
    mostly fails, while most others do not, stays out, so that the group does not hide it.
    """
    groups: dict[str, str] = {}
    for reading, members in _candidates(list(jobs)):
        indexes = set(members.values())
        counts_up = len(indexes) > 1 and min(indexes) <= 1 and max(indexes) - min(indexes) == len(indexes) - 1
        if not counts_up:
            continue
        members_in_lineup = Counter(lineup for name in members for lineup in jobs[name].lineups)
        if max(members_in_lineup.values()) <= 1:
            continue
        alike = _doing_the_same({name: steps_of(name) for name in members}, reading.is_explicit)
        healthy = [name for name in alike if not _mostly_fails(jobs[name])]
        shards = healthy if len(healthy) >= MOST * len(alike) else alike
        if len(shards) > 1:
            groups |= dict.fromkeys(shards, reading.group)
    return groups
