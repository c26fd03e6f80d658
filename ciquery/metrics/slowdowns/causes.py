"""Joins the changes that happened at one moment into one cause."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ciquery.core.times import DAY
from ciquery.metrics.slowdowns.changes import Change, Sighting
from ciquery.metrics.slowdowns.series import SampledRuns, Subject
from ciquery.model.rows import Json

WINDOW = 14 * DAY
"""The runs within this time on each side of a change are its surroundings."""
MIN_MOMENTS = 40
"""However few runs surround a change, it is assumed that it could have come at this many moments."""
TRUST = 0.75
"""Real series scatter in more ways than the model knows, so their evidence counts for only this share."""
MOST_DOUBT = -15.0
"""No single series can rule out a moment more firmly than by this log likelihood."""
ODDS_IF_RELATED = 3
"""Related changes have one cause if it is this many times likelier that they came at one moment than at two."""
ODDS_IF_UNRELATED = 50
"""Changes that have nothing else in common need these odds."""


class Clue(NamedTuple):
    """What one series says of when something changed.

    `fits[k]` is the log likelihood that it changed between `times[k]` and `times[k + 1]`.
    """

    times: np.ndarray
    run_keys: np.ndarray
    fits: np.ndarray

    @staticmethod
    def of(sighting: Sighting) -> "Clue":
        first, fits = sighting.fits
        runs = slice(first - 1, first + len(fits))
        return Clue(sighting.series.times[runs], sighting.series.run_keys[runs], fits)


def chances(clues: Iterable[Clue], moments: np.ndarray) -> np.ndarray:
    """For each of the moments, the chance that the change came with it, going by all the clues together."""
    total = np.zeros(len(moments))
    for clue in clues:
        fits = np.maximum(np.pad(TRUST * (clue.fits - clue.fits.max()), 1, constant_values=MOST_DOUBT), MOST_DOUBT)
        total += fits[clue.times.searchsorted(moments)]
    odds = np.exp(total - total.max())
    return odds / odds.sum()


@dataclass(eq=False)
class Cause:
    """Changes that happened at one moment.

    `moment` is the likeliest time for that, in milliseconds, and `sureness` is the chance that it is the right one.
    """

    changes: list[Change]
    clues: list[Clue]
    moments: np.ndarray
    """When the project's runs began. A change can come with any of them, so busy times are the likelier."""
    repo: str | None
    moved: Json = field(default_factory=dict)
    """The columns that say where its work went, if it moved."""

    def __post_init__(self) -> None:
        self._weigh()

    def _weigh(self) -> None:
        """Sets `moment` and `sureness` from the clues."""
        start, end = self.moments.searchsorted(self.span_of_clues)
        near = self.moments[start : end + 1]
        likelihoods = chances(self.clues, near)
        self.moment = int(near[likelihoods.argmax()])
        self.sureness = float(likelihoods.max())

    @property
    def span_of_clues(self) -> tuple[int, int]:
        return min(clue.times[0] for clue in self.clues), max(clue.times[-1] for clue in self.clues)

    @property
    def subjects(self) -> list[Subject]:
        return [change.subject for change in self.changes]

    @property
    def is_slower(self) -> bool:
        return self.changes[0].size_s > 0

    def odds_of_coinciding(self, clues: list[Clue]) -> float:
        """How much likelier it is that these clues' change came at this cause's moment than at another near it."""
        start, end = self.span_of_clues
        others = np.concatenate([clue.times[[0, -1]] for clue in clues])
        if others.min() >= end or others.max() <= start:
            return 0
        first, last = self.moments.searchsorted([min(start, others.min()), max(end, others.max())])
        near = self.moments[first : last + 1]
        around = np.diff(self.moments.searchsorted([self.moment - WINDOW, self.moment + WINDOW]))[0]
        return max(around, MIN_MOMENTS) * float(chances(self.clues, near) @ chances(clues, near))

    def add(self, changes: list[Change], clues: list[Clue]) -> None:
        self.changes = self.changes + changes
        self.clues = self.clues + clues
        self._weigh()


def _are_related(one: Change, other: Change) -> bool:
    """Whether the two share a pipeline's, job's or step's name, and are of about the same size.

    One cause adds about the same time to each job, or about the same share. "About" is within a factor of two.
    """
    shares_a_name = any(
        name and name == other_name for name, other_name in zip(one.subject[1:], other.subject[1:], strict=True)
    )
    sizes = np.array([[change.size_s, change.size_s / max(*change.leader.levels())] for change in (one, other)])
    return shares_a_name and bool((abs(np.log(sizes[0] / sizes[1])) <= np.log(2)).any())


def _fit(cause: Cause, single: Cause) -> float:
    """How well a cause with a single change fits into another cause. From 1 on, they are the same cause.

    The more related changes a cause has, the likelier it is to have one more.
    """
    (change,) = single.changes
    if cause.is_slower != single.is_slower or change.subject in cause.subjects or cause.repo != single.repo:
        return 0
    related = sum(_are_related(change, other) for other in cause.changes)
    return cause.odds_of_coinciding(single.clues) * max(related / ODDS_IF_RELATED, 1 / ODDS_IF_UNRELATED)


def causes_of(shifts: list[Change], runs: SampledRuns) -> list[Cause]:
    """Groups the shifts into causes.

    The shifts with the surest dates are placed first. Each joins the cause that it fits best, or begins a new one.
    """
    times_by_project = defaultdict(list)
    for run in runs.values():
        times_by_project[run.project].append(run.at)
    causes: list[Cause] = []
    for project, times in sorted(times_by_project.items()):
        moments = np.unique(times)
        singles = [
            Cause(
                changes=[change],
                clues=[Clue.of(sighting) for sighting in (*change.sightings, *change.witnesses)],
                moments=moments,
                repo=runs[change.leader.series.run_keys[0]].repo,
            )
            for change in shifts
            if change.subject.project == project
        ]
        joined: list[Cause] = []
        for single in sorted(singles, key=lambda cause: (-cause.sureness, cause.moment, str(cause.subjects))):
            fits = [_fit(cause, single) for cause in joined]
            if max(fits, default=0) >= 1:
                joined[fits.index(max(fits))].add(single.changes, single.clues)
            else:
                joined.append(single)
        causes += [cause for cause in joined if not all(change.is_part_of_drift for change in cause.changes)]
    return causes
