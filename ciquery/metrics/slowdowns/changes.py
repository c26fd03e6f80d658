"""Finds the shifts and drifts of each subject, and reports each once, for all its lanes and levels."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np

from ciquery.core.times import DAY, Span
from ciquery.inference.guess import MOST, NOTABLE_SHARE
from ciquery.metrics.slowdowns.series import LEVELS, Series, Subject
from ciquery.metrics.stats.daily import MIN_DAYS, Daily
from ciquery.metrics.stats.drifts import Drift, drifts_in, is_small
from ciquery.metrics.stats.shifts import Shift, date_fits, levels_around, shifts_in
from ciquery.model.rows import LANES

MIN_SECONDS = 10
"""A smaller change is not reported."""
LEVEL_DAYS = 10
LEVEL_RUNS = 60
"""The level on each side of a change is measured over LEVEL_DAYS or over LEVEL_RUNS, whichever has more runs."""
NEWEST_RUNS = 10
MOVED_ON = 0.075
"""The newest level, of a week and at least NEWEST_RUNS, differs from a change's own if it is off by this share."""
SAME_TIME = 3 * DAY
"""Changes that are at most this far apart may be the same change."""
UNDONE = 1 / 3
"""A change has ended once less than this share of it is left."""
ECHO_RUNS = 3
SPARED_SHARE = 0.25
EXPLAINS = {"job": MOST, "pipeline": 0.25}
"""By level: the share of a change that a change of one of its parts must have, to be reported in its place.

It is lower for a pipeline, because queues stretch a pipeline by more than its jobs grew.
"""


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
    """The index of the run with which the series is about back at the old level."""
    drift: Drift | None = None

    @property
    def daily(self) -> Daily:
        assert self.series.daily
        return self.series.daily

    @property
    def days(self) -> tuple[int, int, int]:
        """`lo`, `index` and `hi`, counted in days with runs instead of in runs."""
        hi = self.daily.days if self.hi == len(self.series.times) else self.daily.day_of(self.hi)
        return self.daily.day_of(self.lo), self.daily.day_of(self.index), hi

    @cached_property
    def fits(self) -> tuple[int, np.ndarray]:
        """The index of a first run, and from there on each run's log likelihood of being the first at the new level."""
        return date_fits(self.daily, *self.days)

    def nearest(self, index: int | None = None) -> tuple[slice, slice]:
        """The runs just before the change and those just after it. Runs further away may have drifted.

        With `index`, the change is taken to begin with that run instead.
        """
        times = self.series.times
        if index is None:
            index = self.index
        start, end = times.searchsorted([times[index] - LEVEL_DAYS * DAY, times[index] + LEVEL_DAYS * DAY + 1])
        before = slice(max(self.lo, min(start, index - LEVEL_RUNS)), index)
        after = slice(index, min(self.hi, max(end, index + LEVEL_RUNS)))
        return before, after

    def levels(self, index: int | None = None) -> tuple[float, float]:
        """The usual seconds before and after the change."""
        if self.drift:
            return self.drift.before, self.drift.after
        before, after = (float(np.median(self.series.seconds[side])) for side in self.nearest(index))
        return before, after

    def newest_level(self, after_s: float) -> float:
        """The usual seconds of the series' last week, if they clearly differ from `after_s`; and else that."""
        times = self.series.times
        first = max(self.index, min(int(times.searchsorted(times[-1] - 7 * DAY)), len(times) - NEWEST_RUNS))
        newest = float(np.median(self.series.seconds[first:]))
        return newest if abs(newest - after_s) > MOVED_ON * after_s and not self.drift else after_s

    @property
    def share_left(self) -> float:
        """The share of the change that is left at the newest level. One that has ended counts in full."""
        before, after = self.levels()
        return 1 if self.undone_at else float(np.clip((self.newest_level(after) - before) / (after - before), 0, 1))

    @cached_property
    def size_s(self) -> float:
        """How many seconds slower it got. This is negative for a speed-up."""
        before, after = self.levels()
        return after - before


@dataclass(eq=False)
class Change:
    """One subject got slower or faster."""

    sightings: list[Sighting]
    """One for each series in which it was found. That of the most reliable lane comes first."""
    witnesses: list[Sighting] = field(default_factory=list)
    """Other series that show it, though too weakly to prove it. They help to date it."""
    echoes: list[Sighting] = field(default_factory=list)
    """Other series whose medians show it, however few days they have. They add to its cost."""
    spares_a_lane: bool = False
    """Over SPARED_SHARE of the subject's later runs are in series that do not show it."""
    is_part_of_drift: bool = False
    """It is a small shift within a drift, and is reported only if it has one cause with other changes."""

    @property
    def leader(self) -> Sighting:
        """The sighting that gives the change its size."""
        return self.sightings[0]

    @property
    def subject(self) -> Subject:
        return self.leader.series.subject

    @property
    def size_s(self) -> float:
        return self.leader.size_s

    def is_sighted_in(self, series: Series) -> bool:
        return any(sighting.series is series for sighting in self.sightings)


def _is_alike(one: Sighting, other: Sighting) -> bool:
    """Whether the two go the same way at about the same time."""
    if (one.size_s > 0) != (other.size_s > 0) or bool(one.drift) != bool(other.drift):
        return False
    apart = abs(one.series.times[one.index] - other.series.times[other.index])
    return apart <= SAME_TIME or (one.span[0] < other.span[1] and other.span[0] < one.span[1])


def _lies_within(shift: Change, drift: Change) -> bool:
    """Whether the first is a shift during the second, a drift of the same work in the same direction."""
    one, other = shift.leader, drift.leader
    if one.drift or not other.drift or (one.size_s > 0) != (other.size_s > 0) or shift.subject.job != drift.subject.job:
        return False
    steps = {shift.subject.step, drift.subject.step}
    margin = -SAME_TIME if is_small(one.daily, one.index) else SAME_TIME
    is_during = other.span[0] + margin < one.series.times[one.index] < other.span[1] - margin
    return is_during and (None in steps or len(steps) == 1)


def _sightings(series: Series, shifts: list[Shift]) -> list[Sighting]:
    """The series' shifts that are large enough and not due to a change of pool, and its drifts."""
    assert series.daily
    times = series.times.tolist()
    bounds = [0, *(shift.index for shift in shifts), len(series.times)]
    sightings = []
    for place, shift in enumerate(shifts):
        size_s = shift.after - shift.before
        undoing = (later for later in shifts[place + 1 :] if (later.after - shift.before) / size_s < UNDONE)
        undone_at = next((later.index for later in undoing), None)
        span = times[shift.earliest - 1], times[shift.latest]
        sighting = Sighting(
            series, lo=bounds[place], index=shift.index, hi=bounds[place + 2], span=span, undone_at=undone_at
        )
        if any(span[0] - DAY <= moment <= span[1] + DAY for moment in series.pool_changes):
            continue  # Another pool has other machines.
        if np.sign(size_s) * sighting.size_s >= max(NOTABLE_SHARE * sighting.levels()[0], MIN_SECONDS):
            sightings.append(sighting)
    for drift in drifts_in(series.daily, shifts, NOTABLE_SHARE, MIN_SECONDS):
        span = times[drift.first], times[drift.last]
        sightings.append(Sighting(series, lo=drift.first, index=drift.first, hi=drift.last + 1, span=span, drift=drift))
    return sightings


def _witness(series: Series, shifts: list[Shift], seen: Sighting) -> Sighting | None:
    """The change that was `seen` elsewhere as this series shows it, if it shows at least half of it."""
    index = int(series.times.searchsorted(seen.series.times[seen.index]))
    lo = max((shift.index for shift in shifts if shift.index <= index), default=0)
    hi = min((shift.index for shift in shifts if shift.index > index), default=len(series.times))
    if not lo < index < hi:
        return None
    witness = Sighting(series, lo, index, hi, seen.span)
    first, cut, last = witness.days
    if min(cut - first, last - cut) < MIN_DAYS:
        return None
    shown, expected = (np.diff(levels_around(sighting.daily, *sighting.days))[0] for sighting in (witness, seen))
    return witness if shown * np.sign(expected) >= MOST * abs(expected) else None


def _look_for_echoes(change: Change, all_series: list[Series]) -> None:
    """Sets `echoes` and `spares_a_lane`. An echo has at least half the change's size, as a share of its level."""
    seen = change.leader
    expected = seen.size_s / max(seen.levels()[0], 1)
    later_runs = spared_runs = 0
    for series in all_series:
        index = int(series.times.searchsorted(seen.series.times[seen.index]))
        later = len(series.times) - index
        later_runs += later
        if change.is_sighted_in(series):
            continue
        if not seen.drift and min(index, later) >= ECHO_RUNS:
            echo = Sighting(series, lo=0, index=index, hi=len(series.times), span=seen.span)
            if echo.size_s / max(echo.levels()[0], 1) / expected >= MOST:
                change.echoes.append(echo)
                continue
        spared_runs += later
    change.spares_a_lane = spared_runs > SPARED_SHARE * later_runs


def _reliability_order(sighting: Sighting) -> tuple[int, int, Span]:
    """Sorts by lane, and then puts the sighting with the most runs at its new level first."""
    return LANES.index(sighting.series.lane), sighting.index - sighting.hi, sighting.span


def changes_of(all_series: list[Series]) -> list[Change]:
    """The changes in the series of one subject. A change that shows in several lanes is one change."""
    shifts_of = {series: shifts_in(series.daily, NOTABLE_SHARE, MIN_SECONDS) for series in all_series if series.daily}
    sightings = [sighting for series, shifts in shifts_of.items() for sighting in _sightings(series, shifts)]
    changes: list[Change] = []
    for sighting in sorted(sightings, key=_reliability_order):
        elsewhere = (change for change in changes if not change.is_sighted_in(sighting.series))
        same = next((change for change in elsewhere if _is_alike(change.leader, sighting)), None)
        if same:
            same.sightings.append(sighting)
        else:
            changes.append(Change([sighting]))
    for change in changes:
        if not change.leader.drift:
            unproven = (series for series in shifts_of if not change.is_sighted_in(series))
            witnesses = (_witness(series, shifts_of[series], change.leader) for series in unproven)
            change.witnesses = [witness for witness in witnesses if witness]
        _look_for_echoes(change, all_series)
    return changes


def without_repeats(changes: list[Change]) -> list[Change]:
    """Leaves out the changes that repeat another. Each is kept at the deepest level at which one thing explains it."""
    by_pipeline = defaultdict(list)
    repeats = set[Change]()
    for change in changes:
        by_pipeline[change.subject.project, change.subject.pipeline].append(change)
    for in_pipeline in by_pipeline.values():
        for shift, drift in product(in_pipeline, repeat=2):
            if not _lies_within(shift, drift):
                continue
            if is_small(shift.leader.daily, shift.leader.index):
                shift.is_part_of_drift = True
            elif drift.leader.series is not shift.leader.series and abs(shift.size_s) >= MOST * abs(drift.size_s):
                # A series with fewer runs took that jump for a drift.
                repeats.add(drift)
        for outer in (change for level in EXPLAINS for change in in_pipeline if change.subject.level == level):
            level = outer.subject.level
            inner = [
                change
                for change in in_pipeline
                if LEVELS.index(change.subject.level) < LEVELS.index(level)
                and outer.subject.job in (None, change.subject.job)
                and any(_is_alike(sighting, outer.leader) for sighting in change.sightings)
            ]
            if max((abs(change.size_s) for change in inner), default=0) >= EXPLAINS[level] * abs(outer.size_s):
                repeats.add(outer)
            elif level == "job":
                repeats.update(inner)
    return [change for change in changes if change not in repeats]
