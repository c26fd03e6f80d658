"""A project's key figures for one week, as numbers and as the words that show them."""

from typing import Any

import pandas as pd

from ciquery.report.findings import about
from ciquery.report.results import Results
from ciquery.schema import LANES, Row
from ciquery.text import MISSING, amount, duration, is_missing, percent, plural
from ciquery.times import Week


def _in_week(frame: pd.DataFrame, week: Week) -> Any:
    return frame[frame["period"] == week.start].itertuples()


def key_figures(results: Results, project: str, week: Week) -> dict[str, str]:
    figures: Row = {}
    coverage = results.of("coverage", project)
    hours = next(_in_week(results.of("weekly_hours", project), week), None)
    coverage = coverage[coverage["week"] == str(week)]
    is_partial = hours.partial if hours else (coverage["gap_h"] > 0).any()
    runs = coverage["runs"].sum()
    figures["Runs"] = MISSING if is_partial and not runs else f"{'at least ' if is_partial else ''}{amount(runs)}"
    rates = {row.lane: row for row in _in_week(results.of("weekly_rates", project), week)}
    for lane in LANES:
        if row := rates.get(lane):
            name = lane.replace("_", " ").capitalize()
            if row.failed + row.passed or row.cancelled:
                figures[f"{name} failure rate"] = rate_text(row)
            if lane in ("trunk", "nightly") and not is_missing(row.first_try_failure_rate):
                counts = f"{amount(row.first_try_failed)} of {amount(row.first_try_failed + row.first_try_passed)}"
                figures[f"{name}, first try"] = f"{about(row.estimate)}{percent(row.first_try_failure_rate)} ({counts})"
    if hours and not is_missing(hours.runner_h):
        figures["Runner-hours"] = (
            f"{about(hours.estimate)}{amount(hours.runner_h)}{' or more' if hours.partial else ''}"
        )
    if queue := next(_in_week(results.of("weekly_queues", project), week), None):
        figures["Queue time, median"] = (
            f"{duration(queue.median_s)} (p90 {duration(queue.p90_s)}, {plural(queue.n, 'wait')})"
        )
    return figures


def rate_text(row: Any) -> str:
    counts = f"{amount(row.failed)} of {amount(row.failed + row.passed)}"
    counts += f", {amount(row.cancelled)} cancelled" if row.cancelled else ""
    return f"{about(row.maybe_failed > 0 and row.failed + row.passed > 0)}{percent(row.failure_rate)} ({counts})"


def side_by_side(columns: list[dict[str, str]]) -> list[list[str]]:
    """A row per figure that any column has."""
    lanes = [lane.replace("_", " ").capitalize() for lane in LANES]
    order = [
        "Runs",
        *(f"{lane}{kind}" for lane in lanes for kind in (" failure rate", ", first try")),
        "Runner-hours",
        "Queue time, median",
    ]
    return [
        [name, *(column.get(name, MISSING) for column in columns)]
        for name in order
        if any(name in column for column in columns)
    ]
