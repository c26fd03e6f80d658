"""Which of one pipeline's step names are the same step?"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from ciquery.inference.guess import ENOUGH_CASES
from ciquery.inference.job_names import shape, shared_label
from ciquery.inference.renames import differ_in_values, newest_names, sound_alike, take_as_long


@dataclass
class StepHistory:
    """When and in which position one step name appeared in one job. Times are those of its runs' creation."""

    job: str
    step: str
    first_at: int
    last_at: int
    first_number: int
    last_number: int
    passes: int
    passed_s: float

    @property
    def usual_s(self) -> float | None:
        return self.passed_s / self.passes if self.passes >= ENOUGH_CASES else None


def _run_side_by_side(steps: list[StepHistory]) -> bool:
    """Whether two of these steps were in one job at one time, in different positions."""
    ordered = sorted(steps, key=lambda step: (step.job, step.first_at))
    return any(
        one.job == other.job and other.first_at <= one.last_at and other.first_number != one.last_number
        for one, other in pairwise(ordered)
    )


def _labels(steps: list[StepHistory]) -> dict[str, str]:
    """A label for each step name, which the names of one step share.

    Names that differ only in a date, sha or id are one step. So are those whose versions replaced one another.
    """
    labels: dict[str, str] = {}
    for with_versions in (False, True):
        by_shape = defaultdict(list)
        for step in steps:
            by_shape[shape(step.step, with_versions)].append(step)
        for alike in by_shape.values():
            names = sorted({step.step for step in alike})
            jobs = [step.job for step in alike]
            # Jobs of a matrix may each have a version of their own, and then nothing was replaced.
            if not with_versions or (len(set(jobs)) < len(jobs) and not _run_side_by_side(alike)):
                labels |= dict.fromkeys(names, shared_label(names))
    return labels


def _merged(steps: list[StepHistory], label: str) -> StepHistory:
    first, last = min(steps, key=lambda step: step.first_at), max(steps, key=lambda step: step.last_at)
    return StepHistory(
        job=first.job,
        step=label,
        first_at=first.first_at,
        last_at=last.last_at,
        first_number=first.first_number,
        last_number=last.last_number,
        passes=sum(step.passes for step in steps),
        passed_s=sum(step.passed_s for step in steps),
    )


def _renames(steps: list[StepHistory]) -> Iterator[tuple[str, str]]:
    """Pairs of an old and a new name, where a step took another's place, takes as long, and sounds like it."""
    by_number = defaultdict(list)
    for step in (step for step in steps if step.usual_s is not None):
        by_number[step.first_number].append(step)
    for old in (step for step in steps if step.usual_s is not None):
        # Open pull requests go on using the old name for a while, so the two may overlap in time.
        later = [new for new in by_number[old.last_number] if new.first_at > old.first_at and new.last_at > old.last_at]
        if later:
            new = min(later, key=lambda step: step.first_at)
            is_alike = take_as_long(old.usual_s, new.usual_s) and not differ_in_values(old.step, new.step)
            if is_alike and sound_alike(old.step, new.step):
                yield old.step, new.step


def stable_steps(steps: list[StepHistory]) -> dict[tuple[str, str], str]:
    """The stable names by job and step name. A step whose stable name is its own is left out."""
    labels = _labels(steps)
    by_job: dict[str, dict[str, list[StepHistory]]] = defaultdict(lambda: defaultdict(list))
    for step in steps:
        by_job[step.job][labels[step.step]].append(step)
    stable: dict[tuple[str, str], str] = {}
    for job, by_label in by_job.items():
        newest = newest_names(set(_renames([_merged(namesakes, label) for label, namesakes in by_label.items()])))
        stable |= {
            (job, step.step): newest.get(label, label) for label, namesakes in by_label.items() for step in namesakes
        }
    return {(job, step): name for (job, step), name in stable.items() if name != step}
