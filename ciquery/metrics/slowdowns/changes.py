"""Finds the shifts and drifts of each subject, and tells each once, for all its lanes and levels."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ciquery.core.times import DAY, Span
from ciquery.inference.guess import MOST, NOTABLE_SHARE
from ciquery.metrics.slowdowns.series import LEVELS, Series, Subject
from ciquery.metrics.stats.daily import MIN_DAYS, Daily
from ciquery.metrics.stats.drifts import Drift, drifts_in, is_small
from ciquery.metrics.stats.shifts import Shift, date_fits, levels_around, shifts_in
from ciquery.model.rows import LANES

MIN_SECONDS = 10
LEVEL_DAYS, LEVEL_RUNS = 10, 60
SAME_TIME = 3 * DAY
UNDONE = 1 / 3
"""A change has ended once less than this share of it is left."""
EXPLAINS = {"job": MOST, "pipeline": 0.25}
"""The share of a change that a deeper one must have. Queues stretch a pipeline by more than its jobs grew."""


@dataclass(eq=False)
class Sighting:
    """A change as one series shows it. The runs lo:index are at the old level, and index:hi at the new one."""

    series: Series
    lo: int
    index: int
    hi: int
    span: Span
    """When it may have happened. For a drift, when it went on."""
    undone_at: int | None = None
    """The run with which a later level is about back at the old one."""
    share_left: float = 1
    """Of the change, after later ones that took a part of it back."""
    drift: Drift | None = None

    @property
    def daily(self) -> Daily:
        assert self.series.daily
        return self.series.daily

    @property
    def days(self) -> tuple[int, int, int]:
        """lo, index and hi as days with runs."""
        hi = self.daily.days if self.hi == len(self.series.times) else self.daily.day_of(self.hi)
        return self.daily.day_of(self.lo), self.daily.day_of(self.index), hi

    @cached_property
    def fits(self) -> tuple[int, np.ndarray]:
        return date_fits(self.daily, *self.days)

    def nearest(self, index: int | None = None) -> tuple[slice, slice]:
        """The runs nearest to the change on each side, since a long stretch may have drifted."""
        times, index = self.series.times, self.index if index is None else index
        start, end = times.searchsorted([times[index] - LEVEL_DAYS * DAY, times[index] + LEVEL_DAYS * DAY + 1])
        return slice(max(self.lo, min(start, index - LEVEL_RUNS)), index), slice(
            index, min(self.hi, max(end, index + LEVEL_RUNS))
        )

    def levels(self, index: int | None = None) -> tuple[float, float]:
        if self.drift:
            return self.drift.before, self.drift.after
        before, after = (float(np.median(self.series.seconds[side])) for side in self.nearest(index))
        return before, after

    @cached_property
    def size_s(self) -> float:
        """Negative for a speed-up."""
        before, after = self.levels()
        return after - before


@dataclass(eq=False)
class Change:
    """One subject got slower or faster."""

    sightings: list[Sighting]
    """The most reliable lane's comes first."""
    witnesses: list[Sighting] = field(default_factory=list)
    """Series in which it could not be proven, but which show it. They help to date it, and bear its cost too."""
    is_a_stair: bool = False
    """It is a small part of a drift, and only worth telling together with other changes."""

    @property
    def leader(self) -> Sighting:
        return self.sightings[0]

    @property
    def subject(self) -> Subject:
        return self.leader.series.subject

    @property
    def size_s(self) -> float:
        return self.leader.size_s


def _is_alike(one: Sighting, other: Sighting) -> bool:
    """They go the same way at about the same time."""
    if (one.size_s > 0) != (other.size_s > 0) or bool(one.drift) != bool(other.drift):
        return False
    apart = abs(one.series.times[one.index] - other.series.times[other.index])
    return apart <= SAME_TIME or (one.span[0] < other.span[1] and other.span[0] < one.span[1])


def _lies_within(shift: Change, drift: Change) -> bool:
    """Both are of the same work, and go the same way."""
    one, other = shift.leader, drift.leader
    if one.drift or not other.drift or (one.size_s > 0) != (other.size_s > 0) or shift.subject.job != drift.subject.job:
        return False
    steps = {shift.subject.step, drift.subject.step}
    margin = -SAME_TIME if is_small(one.daily, one.index) else SAME_TIME
    is_during = other.span[0] + margin < one.series.times[one.index] < other.span[1] - margin
    return is_during and (None in steps or len(steps) == 1)


def _sightings(series: Series, shifts: list[Shift]) -> list[Sighting]:
    assert series.daily
    times, bounds = series.times.tolist(), [0, *(shift.index for shift in shifts), len(series.times)]
    found = []
    for place, shift in enumerate(shifts):
        sign = np.sign(size_s := shift.after - shift.before)
        left = {later.index: (later.after - shift.before) / size_s for later in shifts[place + 1 :]}
        undone_at = next((index for index, share in left.items() if share < UNDONE), None)
        span = times[shift.earliest - 1], times[shift.latest]
        sighting = Sighting(series, bounds[place], shift.index, bounds[place + 2], span, undone_at)
        sighting.share_left = 1 if undone_at else min([1, *list(left.values())[-1:]])
        if any(span[0] - DAY <= moment <= span[1] + DAY for moment in series.pool_changes):
            continue  # Another pool has other machines.
        if sign * sighting.size_s >= max(NOTABLE_SHARE * sighting.levels()[0], MIN_SECONDS):
            found.append(sighting)
    for drift in drifts_in(series.daily, shifts, NOTABLE_SHARE, MIN_SECONDS):
        span = times[drift.first], times[drift.last]
        found.append(Sighting(series, drift.first, drift.first, drift.last + 1, span, drift=drift))
    return found


def _witness(series: Series, shifts: list[Shift], seen: Sighting) -> Sighting | None:
    index = int(series.times.searchsorted(seen.series.times[seen.index]))
    lo = max((shift.index for shift in shifts if shift.index <= index), default=0)
    hi = min((shift.index for shift in shifts if shift.index > index), default=len(series.times))
    if not lo < index < hi:
        return None
    witness = Sighting(series, lo, index, hi, seen.span)
    first, cut, last = witness.days
    if min(cut - first, last - cut) < MIN_DAYS:
        return None
    own, expected = (np.diff(levels_around(one.daily, *one.days))[0] for one in (witness, seen))
    return witness if own * np.sign(expected) >= MOST * abs(expected) else None


def changes_of(all_series: list[Series]) -> list[Change]:
    """Takes the series of one subject. A change that shows in several lanes is one change."""
    found = {one: shifts_in(one.daily, NOTABLE_SHARE, MIN_SECONDS) for one in all_series if one.daily}
    sightings = [sighting for series, own in found.items() for sighting in _sightings(series, own)]
    changes: list[Change] = []
    for sighting in sorted(sightings, key=lambda one: (LANES.index(one.series.lane), one.index - one.hi, one.span)):
        others = (change for change in changes if all(one.series is not sighting.series for one in change.sightings))
        if same := next((change for change in others if _is_alike(change.leader, sighting)), None):
            same.sightings.append(sighting)
        else:
            changes.append(Change([sighting]))
    for change in (change for change in changes if not change.leader.drift):
        unproven = (series for series in found if all(one.series is not series for one in change.sightings))
        change.witnesses = list(filter(None, (_witness(one, found[one], change.leader) for one in unproven)))
    return changes


def each_told_once(changes: list[Change]) -> list[Change]:
    """A change is told at the deepest level at which one thing explains it."""
    by_pipeline, told = defaultdict(list), set[Change]()
    for change in changes:
        by_pipeline[change.subject[:2]].append(change)
    for own in by_pipeline.values():
        for shift, drift in ((one, other) for one in own for other in own if _lies_within(one, other)):
            if is_small(shift.leader.daily, shift.leader.index):
                shift.is_a_stair = True
            elif drift.leader.series is not shift.leader.series and abs(shift.size_s) >= MOST * abs(drift.size_s):
                # A thinner series took that jump for a drift.
                told.add(drift)
        for outer in (change for level in EXPLAINS for change in own if change.subject.level == level):
            level = outer.subject.level
            inner = [
                change
                for change in own
                if LEVELS.index(change.subject.level) < LEVELS.index(level)
                and outer.subject.job in (None, change.subject.job)
                and any(_is_alike(one, outer.leader) for one in change.sightings)
            ]
            if max((abs(change.size_s) for change in inner), default=0) >= EXPLAINS[level] * abs(outer.size_s):
                told.add(outer)
            elif level == "job":
                told.update(inner)
    return [change for change in changes if change not in told]
