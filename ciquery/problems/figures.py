"""The headline figures. Each keeps its meaning from one period to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ciquery.core.text import WHOLE_NAME, amount, duration, percent, plural, shorten
from ciquery.core.times import Period
from ciquery.inference.guess import ENOUGH_CASES
from ciquery.metrics.cost import wasted_share
from ciquery.problems.scope import Scope

TRUNK_RATE, REVIEW_RATE = "Failure rate on the trunk", "Failure rate of pull requests"
WAIT, HOURS, WASTE = "A contributor's wait", "Runner-hours", "Share of them wasted"
OTHER_RATE = "Failure rate of other runs"
LABELS = (TRUNK_RATE, REVIEW_RATE, OTHER_RATE, WAIT, HOURS, WASTE)


@dataclass(frozen=True)
class Reading:
    """A figure in one period."""

    value: float
    text: str
    of: str
    """What it is a figure of."""
    row: Any
    """The metric's own row."""
    is_comparable: bool = True


@dataclass(frozen=True)
class Figure:
    label: str
    readings: dict[Period, Reading]
    why_unknown: str
    """If this period has no reading."""
    show: Callable[[Any], str]


def about(is_estimate: object) -> str:
    return "about " if is_estimate else ""


def rows_by_period(scope: Scope, frame: pd.DataFrame, project: str) -> dict[Period, Any]:
    rows = {row.period: row for row in frame[frame["project"] == project].itertuples()}
    return {one: rows[one.start] for one in scope.trend_periods if one.start in rows}


def _rate(scope: Scope, project: str, label: str, lane: str) -> Figure:
    readings, rows = {}, rows_by_period(scope, scope.lane_rates[scope.lane_rates["lane"] == lane], project)
    for period, row in ((period, row) for period, row in rows.items() if row.passed + row.failed):
        text = about(row.maybe_failed or (row.refused and row.estimate)) + percent(row.failure_rate)
        apart = f"; {amount(row.refused)} more were refused before any work" if row.refused else ""
        of = f"of {plural(row.passed + row.failed, 'run')}"
        if row.passed + row.failed < ENOUGH_CASES:  # A share of so few would say too much.
            text, of = f"{row.failed} of {row.passed + row.failed}", "failed"
        readings[period] = Reading(row.failure_rate, text, of + apart, row)
    is_refused = scope.period in rows and rows[scope.period].refused
    return Figure(label, readings, "every run was refused" if is_refused else "no such run passed or failed", percent)


def _wait(scope: Scope, project: str) -> Figure:
    """For the pipeline that is the slowest over the whole trend, of those that ran regularly in its latest period."""
    regular = scope.pipeline_feedback.query("project == @project and regular")
    current = regular[regular["pipeline"].isin(regular.loc[regular["period"] == regular["period"].max(), "pipeline"])]
    slowest = current.groupby("pipeline")["median_s"].median().nlargest(1).index
    readings = {
        period: Reading(
            row.median_s,
            about(row.estimate) + duration(row.median_s),
            f"the median, for {shorten(row.pipeline, WHOLE_NAME)}",
            row,
        )
        for period, row in rows_by_period(scope, regular[regular["pipeline"].isin(slowest)], project).items()
    }
    return Figure(WAIT, readings, "too few pull requests got a result", duration)


def _hours(scope: Scope, project: str) -> list[Figure]:
    totals, wasted = {}, {}
    for period, row in rows_by_period(scope, scope.hours.query("measured_h > 0 and with_details > 0"), project).items():
        is_whole = scope.is_well_covered(project, period)
        is_bound = pd.isna(row.high_h) or (row.partial and not row.estimate)
        text = ("at least " if is_bound else about(row.estimate)) + amount(row.runner_h)
        of = "" if is_whole else f"in the known {percent(scope.covered(project, period))} of the {period.unit}"
        totals[period] = Reading(row.runner_h, text, of, row, is_whole)
        outcomes = scope.outcome_hours.query("project == @project and period == @row.period")
        if (share := wasted_share(outcomes)) is not None:
            wasted[period] = Reading(share, about(row.estimate) + percent(share), "in failed or cancelled jobs", row)
    why = "no run has a complete job list"
    return [Figure(HOURS, totals, why, amount), Figure(WASTE, wasted, why, percent)]


def figures_of(scope: Scope, project: str) -> list[Figure]:
    """In the order of `LABELS`."""
    rates = [_rate(scope, project, TRUNK_RATE, "trunk"), _rate(scope, project, REVIEW_RATE, "pull_request")]
    # A project that has neither goes by its busiest lane.
    lanes = scope.lane_rates.query("project == @project").eval("runs = passed + failed").groupby("lane")["runs"].sum()
    lane = "" if any(one.readings for one in rates) or lanes.empty else lanes.idxmax()
    return [*rates, _rate(scope, project, OTHER_RATE, lane), _wait(scope, project), *_hours(scope, project)]
