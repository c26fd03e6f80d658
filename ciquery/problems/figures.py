"""The headline figures. Each keeps its meaning from one period to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ciquery.core.text import WHOLE_NAME, amount, duration, percent, plural, shorten
from ciquery.core.times import Period
from ciquery.inference.guess import ENOUGH_CASES, NOTABLE_SHARE
from ciquery.metrics.cost import wasted_share
from ciquery.problems.scope import Scope
from ciquery.problems.tries import pass_rate

TRUNK_RATE, REVIEW_RATE = "Failure rate on the trunk", "Failure rate of pull requests"
WAIT, HOURS, WASTE = "A contributor's wait", "Runner-hours", "Share of them wasted"
OTHER_RATE = "Failure rate of other runs"
FEW_PUSH_RUNS = 4
"""Where the nightly runs are this many times those of pushes, the testing is taken to be done at night."""
WIDE_RANGE = 0.5
"""An estimate's range is shown if it is wider than this share of the estimate."""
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
    caveat: str = ""
    """What must be said wherever its text is shown."""


@dataclass(frozen=True)
class Figure:
    label: str
    readings: dict[Period, Reading]
    why_unknown: str
    """What to say if this period has no reading."""
    show: Callable[[Any], str]
    remark: str = ""
    """What the reader should know beside this period's reading."""


def about(is_estimate: object) -> str:
    return "about " if is_estimate else ""


def rows_by_period(scope: Scope, frame: pd.DataFrame, project: str) -> dict[Period, Any]:
    rows = {row.period: row for row in frame[frame["project"] == project].itertuples()}
    return {one: rows[one.start] for one in scope.trend_periods if one.start in rows}


def _rate_reading(row: Any) -> Reading:
    runs = row.passed + row.failed
    if runs < ENOUGH_CASES:  # A share of so few would say too much.
        return Reading(row.failure_rate, f"{row.failed} of {runs}", "failed", row)
    text = about(row.maybe_failed or (row.refused and row.estimate)) + percent(row.failure_rate)
    return Reading(row.failure_rate, text, f"of {plural(runs, 'run')}", row)


def _lane_rows(scope: Scope, project: str, lane: str) -> dict[Period, Any]:
    return rows_by_period(scope, scope.lane_rates[scope.lane_rates["lane"] == lane], project)


def _rate(scope: Scope, project: str, label: str, lane: str) -> Figure:
    rows = _lane_rows(scope, project, lane)
    readings = {period: _rate_reading(row) for period, row in rows.items() if row.passed + row.failed}
    why_unknown = "no push started a run that passed or failed" if lane == "trunk" else "no such run passed or failed"
    remarks = []
    if scope.period in rows and (refused := rows[scope.period].refused):
        why_unknown = "every run was refused"
        remarks.append(f"not counted: {plural(refused, 'run')} that a gate refused before any work")
    # The trunk's rate leaves out the nightly runs, though a project may do all its testing in those.
    nightly = _lane_rows(scope, project, "nightly").get(scope.period) if lane == "trunk" else None
    if nightly and nightly.failed:
        runs = nightly.passed + nightly.failed
        remarks.append(f"not counted: {plural(runs, 'nightly run')}, of which {nightly.failed:,} failed")
        now = readings.get(scope.period)
        if now and now.row.passed + now.row.failed < runs / FEW_PUSH_RUNS:
            del readings[scope.period]
            why_unknown = f"pushes started only {plural(now.row.passed + now.row.failed, 'run')}"
    return Figure(label, readings, why_unknown, percent, f"({'; '.join(remarks)})" if remarks else "")


def _wait(scope: Scope, project: str) -> Figure:
    """The wait for one pipeline: the slowest over the whole trend, of those that still run regularly."""
    regular = scope.pipeline_feedback.query("project == @project and regular")
    current = regular[regular["pipeline"].isin(regular.loc[regular["period"] == regular["period"].max(), "pipeline"])]
    slowest = current.groupby("pipeline")["median_s"].median().nlargest(1).index
    reviews = [
        runs
        for place, runs in scope.runs.items()
        if (place.project, place.lane) == (project, "pull_request") and place.pipeline in slowest
    ]

    def reading(row: Any) -> Reading:
        text = about(row.estimate) + duration(row.median_s)
        of = f"median time from a push to the result of {shorten(row.pipeline, WHOLE_NAME)}"
        if row.unanswered > row.n / 2:
            pushes = plural(row.n + row.unanswered, "push")
            of += f"; not counted: {row.unanswered:,} of {pushes}, whose runs were cancelled, re-run or unfinished"
        return Reading(row.median_s, text, of, row)

    def none_passed(period: Period) -> bool:
        """A failure comes sooner than a pass, so a wait without any pass says nothing."""
        runs = [some for runs in reviews if len(some := scope.within(runs, period))]
        return bool(runs) and not any(map(pass_rate, runs))

    rows = rows_by_period(scope, regular[regular["pipeline"].isin(slowest)], project)
    readings = {period: reading(row) for period, row in rows.items() if not none_passed(period)}
    why_unknown = "too few pull requests got a result"
    if scope.period in rows:
        why_unknown = f"no run of {shorten(rows[scope.period].pipeline, WHOLE_NAME)} passed"
    return Figure(WAIT, readings, why_unknown, duration)


def _total_reading(scope: Scope, period: Period, row: Any) -> Reading:
    is_whole = scope.is_well_covered(row.project, period)
    is_lower_bound = pd.isna(row.high_h) or (row.partial and not row.estimate)
    text = ("at least " if is_lower_bound else about(row.estimate)) + amount(row.runner_h)
    remarks = (
        [] if is_whole else [f"in the {percent(scope.covered(row.project, period))} of the {period.unit} that is known"]
    )
    if row.high_h - row.low_h > WIDE_RANGE * row.runner_h:
        remarks.append(f"(a rough estimate: between {amount(row.low_h)} and {amount(row.high_h)})")
    return Reading(row.runner_h, text, " ".join(remarks), row, is_comparable=is_whole)


def _hours(scope: Scope, project: str) -> list[Figure]:
    """The runner-hours, and the share of them that was wasted."""
    totals, wasted = {}, {}
    for period, row in rows_by_period(scope, scope.hours.query("measured_h > 0 and with_details > 0"), project).items():
        totals[period] = _total_reading(scope, period, row)
        outcomes = scope.outcome_hours.query("project == @project and period == @row.period")
        if row.measured_h >= NOTABLE_SHARE * row.runner_h and (share := wasted_share(outcomes)) is not None:
            text = about(row.estimate) + percent(share)
            caveat = f"of only {plural(row.with_details, 'run')}" if row.with_details < ENOUGH_CASES else ""
            wasted[period] = Reading(share, text, "went to jobs that failed or were cancelled", row, caveat=caveat)
    runs = [scope.within(runs) for place, runs in scope.runs.items() if place.project == project]
    none_started = any(map(len, runs)) and all(some.never_started.all() for some in runs)
    no_details = "no run could start" if none_started else "no run has a complete job list"
    why_no_share = "too few runs have their job lists" if scope.period in totals else no_details
    return [Figure(HOURS, totals, no_details, amount), Figure(WASTE, wasted, why_no_share, percent)]


def figures_of(scope: Scope, project: str) -> list[Figure]:
    """In the order of `LABELS`."""
    rates = [_rate(scope, project, TRUNK_RATE, "trunk"), _rate(scope, project, REVIEW_RATE, "pull_request")]
    # A project that has neither goes by its busiest lane.
    lanes = scope.lane_rates.query("project == @project").eval("runs = passed + failed").groupby("lane")["runs"].sum()
    lane = "" if any(one.readings for one in rates) or lanes.empty else lanes.idxmax()
    return [*rates, _rate(scope, project, OTHER_RATE, lane), _wait(scope, project), *_hours(scope, project)]
