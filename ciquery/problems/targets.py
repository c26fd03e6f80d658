"""Does each figure meet the target that the config states for it?"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import pandas as pd

from ciquery.core.text import amount, duration, is_missing, matches
from ciquery.core.times import Period
from ciquery.inference.guess import NOTABLE_SHARE
from ciquery.metrics.common import frame_of
from ciquery.metrics.outages import decided_tracks
from ciquery.metrics.queues import queue_times
from ciquery.problems import figures
from ciquery.problems.figures import Figure, Reading, about, rows_by_period
from ciquery.problems.listing import period_of_selection
from ciquery.problems.scope import Scope
from ciquery.query import Query

Bounds = tuple[float, float]


@dataclass(frozen=True)
class Target:
    project: str
    name: str
    figure: Figure
    limit: float
    bounds: Callable[[Period, Reading], Bounds]
    """Gives the two values between which the true one lies."""

    def is_met(self, period: Period) -> bool | None:
        """None if the figure is not known, or may lie on either side."""
        if not (reading := self.figure.readings.get(period)):
            return None
        low, high = self.bounds(period, reading)
        return True if high <= self.limit else False if low > self.limit else None

    def texts(self, period: Period) -> tuple[str, str]:
        """The figure and the limit, in words. Rounding must not hide which is larger."""
        now, limit = self.figure.readings.get(period), self.figure.show(self.limit)
        if self.name == "trunk_failure_rate":
            limit = f"{self.limit * 100:g}%"
        if not now:
            return "not known", limit
        if self.figure.show(now.value) != self.figure.show(self.limit) or now.value == self.limit:
            return now.text, limit
        return f"{now.text} (just {'over' if now.value > self.limit else 'under'})", limit


def _of_median(period: Period, reading: Reading) -> Bounds:
    doubt = NOTABLE_SHARE if reading.row.estimate or reading.row.partial else 0
    return reading.value * (1 - doubt), reading.value * (1 + doubt)


def _of_rate(period: Period, reading: Reading) -> Bounds:
    """Cancelled runs whose details are not known may have timed out."""
    row = reading.row
    high = (row.failed + row.maybe_failed) / (row.failed + row.maybe_failed + row.passed)
    return (row.rate_low, max(high, row.rate_high)) if row.partial else (reading.value, high)


def _of_total(scope: Scope, period: Period, reading: Reading) -> Bounds:
    """What is missing can only add to a total. A small hole may have been twice as busy as the rest of the time."""
    row, scale = reading.row, reading.value / reading.row.runner_h
    is_open = period.end > scope.query.now or not reading.is_comparable or is_missing(row.high_h)
    room = 1 + 2 * (1 - scope.covered(row.project, period))
    low = scale * (row.measured_h if is_missing(row.low_h) else row.low_h)
    return low, math.inf if is_open else scale * row.high_h * room


def _of_cost(scope: Scope, period: Period, reading: Reading) -> Bounds:
    low, high = _of_total(scope, period, reading)
    return low, math.inf if reading.row.unpriced_h > 0 else high


def _cost(scope: Scope, hours: Figure) -> Figure:
    def show(cost: Any) -> str:
        return f"{amount(cost)} {scope.query.config.currency}"

    priced = {period: one.row for period, one in hours.readings.items() if not is_missing(one.row.cost)}
    readings = {
        period: Reading(row.cost, about(row.estimate) + show(row.cost), "", row, hours.readings[period].is_comparable)
        for period, row in priced.items()
    }
    return Figure("Cost", readings, "no job with a price_per_minute is known", show)


def _recovery(scope: Scope, project: str) -> Figure:
    """The median time for which the trunk's pipelines stayed red.

    One that is still red counts for as long as it has been, but the upper bound takes it to last for ever.
    """
    tracks = [
        one for one in decided_tracks(scope.query) if (one.names["project"], one.names["lane"]) == (project, "trunk")
    ]
    readings = {}
    for period in scope.trend_periods:
        end = min(period.end, scope.query.now)
        if tracks and not scope.is_well_covered(project, period):
            end = min(end, max(track.runs[-1].created_at for track in tracks))
        outages = [
            one
            for track in tracks
            for one in track.outages
            if one.since <= end and end >= period.start and one.until(end) >= period.start
        ]
        if lengths := [(min(one.until(end), end) - one.since).total_seconds() for one in outages]:
            longest = [
                own if one.end and one.until(end) <= end else math.inf
                for one, own in zip(outages, lengths, strict=True)
            ]
            text = ("at least " if median(longest) > median(lengths) else "") + duration(median(lengths))
            readings[period] = Reading(median(lengths), text, "", (median(lengths), median(longest)))
    return Figure("Time to recover on the trunk", readings, "no pipeline is known to have been red", duration)


def _pool_waits(scope: Scope, project: str, limits: dict[str, float]) -> Iterator[Target]:
    waits = scope.trend(queue_times, by="pool").query("project == @project")
    in_use = list(waits.loc[waits["period"] == scope.period.start, "pool"])
    covered = set[str]()
    for pattern, limit in limits.items():
        fitting = [pool for pool in in_use if any(matches(name, [pattern]) for name in (pool, *pool.split(", ")))]
        for pool in (pool for pool in fitting or [pattern] if pool not in covered):
            covered.add(pool)
            rows = rows_by_period(scope, waits[waits["pool"] == pool], project)
            readings = {one: Reading(row.median_s, duration(row.median_s), "", row) for one, row in rows.items()}
            figure = Figure(f"Median wait for the pool “{pool}”", readings, "no wait for it is known", duration)
            yield Target(project, f"pool_wait: {pool}", figure, limit, _of_median)


def targets_of(scope: Scope, project: str) -> list[Target]:
    stated = scope.query.config.project(project).targets
    if not stated.model_fields_set:
        return []
    headline = {figure.label: figure for figure in figures.figures_of(scope, project)}
    # For each target: its figure, a factor for its limit, and its bounds. Hours and cost are stated for a week.
    kinds: dict[str, tuple[Callable[[], Figure], float, Callable[[Period, Reading], Bounds]]] = {
        "trunk_failure_rate": (lambda: headline[figures.TRUNK_RATE], 1, _of_rate),
        "contributor_wait": (lambda: headline[figures.WAIT], 1, _of_median),
        "time_to_recover": (lambda: _recovery(scope, project), 1, lambda period, reading: reading.row),
        "runner_hours": (lambda: headline[figures.HOURS], scope.weeks, partial(_of_total, scope)),
        "cost": (lambda: _cost(scope, headline[figures.HOURS]), scope.weeks, partial(_of_cost, scope)),
    }
    found = []
    for name, (figure, scale, bounds) in kinds.items():
        if (limit := getattr(stated, name)) is not None:
            found.append(Target(project, name, figure(), limit * scale, bounds))
    return found + list(_pool_waits(scope, project, stated.pool_wait) if stated.pool_wait else ())


def targets_frame(scope: Scope, found: list[Target]) -> pd.DataFrame:
    rows = []
    for one in found:
        trend = [reading and float(reading.value) for reading in map(one.figure.readings.get, scope.trend_periods)]
        value, limit = one.texts(scope.period)
        rows.append(
            {"project": one.project, "name": one.name, "value": trend[-1], "target": one.limit, "trend": trend}
            | {"met": one.is_met(scope.period), "periods": list(map(str, scope.trend_periods))}
            | {"text": f"{one.figure.label}: {value}, against a target of {limit}"}
        )
    columns = "project name value target met text trend periods"
    return frame_of(rows, columns, float64="value target", boolean="met", object="trend periods")


def targets(query: Query, period: str | None) -> pd.DataFrame:
    scope = Scope.of(query, period_of_selection(query, period))
    projects = (name for name in query.config.projects if query.accepts("project", name))
    frame = targets_frame(scope, [one for project in projects for one in targets_of(scope, project)])
    frame.attrs["window"] = str(scope.period)
    return frame
