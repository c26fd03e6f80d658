"""One project's part of the report."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd

from ciquery import charts
from ciquery.document import Block, Figures, Heading, Inline, Paragraph, Table, Text
from ciquery.query import Exact
from ciquery.report.figures import key_figures, side_by_side
from ciquery.report.findings import about, commit_range, day
from ciquery.report.results import TIMEOUT_WEEKS, TREND_WEEKS, Results
from ciquery.text import MISSING, amount, duration, is_missing, percent, plural, shorten

TOP_ROWS = 5
SLOWDOWN_WEEKS = 2
Columns = dict[str, Callable[[Any], Inline]]


def name(value: Any, url: Any = None, width: int = 60) -> Text:
    return Text("(not known)" if is_missing(value) else shorten(value, width), url)


def _top(title: str, frame: pd.DataFrame, columns: Columns, if_empty: str | None, note: str = "") -> Iterator[Block]:
    if frame.empty:
        yield from [Paragraph([Text(f"{title}: ", tone="label"), if_empty], "note")] if if_empty else []
        return
    yield Heading(3, title)
    yield Table(list(columns), [[cell(row) for cell in columns.values()] for row in frame.head(TOP_ROWS).itertuples()])
    more = f"And {amount(len(frame) - TOP_ROWS)} more. " if len(frame) > TOP_ROWS else ""
    if more or note:
        yield Paragraph((more + note).strip(), "note")


def _series_text(frame: pd.DataFrame, column: str, show: Callable[[Any], str]) -> str:
    values = frame[column].dropna()
    return f"between {show(values.min())} and {show(values.max())}, last {show(values.iloc[-1])}"


def _trends(results: Results, project: str) -> Iterator[Block]:
    rates = results.of("weekly_rates", project).dropna(subset="failure_rate")
    by_lane = "; ".join(f"{lane} {_series_text(rows, 'failure_rate', percent)}" for lane, rows in rates.groupby("lane"))
    figures: list[tuple[Callable[[Any], object], str]] = []
    prefix = f"{'Simulated. ' if results.history.simulated else ''}Chart of {shorten(project)}'s weekly"
    if len(rates):
        figures.append((partial(charts.failure_trend, rates), f"{prefix} failure rate: {by_lane}."))
    for table, column, chart, what, show in (
        ("weekly_hours", "runner_h", charts.hours_trend, "runner-hours", amount),
        ("weekly_queues", "p90_s", charts.queue_trend, "p90 queue time", duration),
    ):
        if len(frame := results.of(table, project).dropna(subset=column)):
            figures.append((partial(chart, frame), f"{prefix} {what}: {_series_text(frame, column, show)}."))
    if figures:
        yield Figures(figures)


def _slowdown_chart(results: Results, slowdowns: pd.DataFrame) -> Iterator[Block]:
    for row in slowdowns.head(1).itertuples():
        names: Any = {key: Exact(getattr(row, key)) for key in ("project", "pipeline", "job", "step", "lane")}
        branch = None if is_missing(row.branch) or row.lane not in ("trunk", "release") else Exact(row.branch)
        steps = results.history.steps(**names, branch=branch, since=results.week.shifted(1 - TREND_WEEKS).start)
        alt = f"Chart of each run of {shorten(row.step)}: from {duration(row.before_s)} to {duration(row.after_s)}."
        yield Figures([(partial(charts.step_history, steps, slowdowns.head(1)), alt)], size=(5.2, 2.7))


def _status(row: Any) -> Inline:
    if row.status in ("fixed", "no longer runs"):
        return Text(row.status, tone="good" if row.status == "fixed" else "quiet")
    return [Text(row.status, tone="bad" if row.red else "warn"), ", still red" if row.red else ", passing again"]


def _lane(row: Any) -> str:
    return row.lane.replace("_", " ")


def _rate(failed: int, passed: int, rate: float) -> str:
    return f"{percent(rate)} ({amount(failed)} of {amount(failed + passed)})"


def project_blocks(results: Results, project: str) -> Iterator[Block]:
    def of(table: str) -> pd.DataFrame:
        return results.of(table, project)

    yield Heading(2, shorten(project))
    this_week = of("coverage").query(f"week == '{results.week}'")
    if not this_week["runs"].sum():
        yield Paragraph(f"The cache has no runs of this project in {results.week}.")
        yield from _trends(results, project)
        return
    weeks = [results.week] if results.in_progress else [results.week, results.week.shifted(-1)]
    headers = ["So far this week"] if results.in_progress else ["This week", "Week before"]
    yield Table(["Figure", *headers], side_by_side([key_figures(results, project, week) for week in weeks]), "grid")
    yield from _trends(results, project)

    none = "none found." if this_week["with_details"].sum() else "none found, but no run has a complete job list."
    failures: Columns = {
        "Job": lambda row: name("(whole run)" if is_missing(row.job) else row.job, row.url),
        "Pipeline": lambda row: name(row.pipeline),
        "Branch": lambda row: [name(row.branch), " (nightly)" if row.lane == "nightly" else ""],
        "Status": _status,
        "Failures": lambda row: (
            str(row.failures) + (f" (week before: {row.failures_before})" if row.failures_before else "")
        ),
    }
    yield from _top(
        "New, ongoing and fixed failures", of("failure_changes"), failures, "none on trunk, release or nightly runs."
    )
    rates: Columns = {
        "Pipeline": lambda row: name(row.pipeline, row.url),
        "Lane": _lane,
        "Four weeks before": lambda row: _rate(row.failed_before, row.passed_before, row.failure_rate_before),
        "This week": lambda row: _rate(row.failed_after, row.passed_after, row.failure_rate_after),
    }
    yield from _top("Failure rates that really changed", of("rate_changes"), rates, None)
    slowdowns: Columns = {
        "Step": lambda row: name(row.step, row.url),
        "Median": lambda row: f"{duration(row.before_s)} to {duration(row.after_s)}",
        "Since": lambda row: (
            day(results, row.changed_at) + ("" if is_missing(row.ended_at) else f", until {day(results, row.ended_at)}")
        ),
        "Between": lambda row: commit_range(row) or MISSING,
        "Jobs": lambda row: amount(row.jobs),
        "Hours a week": lambda row: (
            about(row.estimate and not is_missing(row.hours_per_week)) + amount(row.hours_per_week)
        ),
    }
    has_history = of("weekly_hours").dropna(subset="measured_h")["period"].nunique() >= SLOWDOWN_WEEKS
    yield from _top(
        "Slowdowns", of("slowdowns"), slowdowns, "none found." if has_history else "too little history to tell."
    )
    yield from _slowdown_chart(results, of("slowdowns"))
    flakes: Columns = {
        "Job": lambda row: name(row.job, row.url),
        "Pipeline": lambda row: name(row.pipeline),
        "Flaky commits": lambda row: _rate(row.flakes, row.commits - row.flakes, row.flake_rate),
        "Runner-hours wasted": lambda row: amount(row.wasted_h),
        "Hours of waiting": lambda row: amount(row.waited_h),
    }
    yield from _top("Flaky jobs", of("flaky_jobs"), flakes, none)
    causes: Columns = {
        "Step": lambda row: name(row.step, row.url),
        "Message": lambda row: name(row.message, width=100),
        "Kind": lambda row: row.category,
        "Lane": _lane,
        "Failures": lambda row: amount(row.failures),
    }
    yield from _top("Failure causes", of("failure_causes"), causes, none)
    queues: Columns = {
        "Pool": lambda row: [name(row.pool, row.url), [" ", Text("starved", tone="bad")] if row.starved else ""],
        "Median wait": lambda row: duration(row.median_s),
        "p90": lambda row: duration(row.p90_s),
        "Waits": lambda row: amount(row.n),
    }
    yield from _top("Queues", of("queue_times"), queues, "no waits are known.")
    timeouts: Columns = {
        "Job": lambda row: name(row.job, row.url),
        "Pipeline": lambda row: name(row.pipeline),
        "p90": lambda row: f"{duration(row.p90_s)} (n={amount(row.n)})",
        "Timeout": lambda row: duration(row.timeout_s),
        "Timed out": lambda row: plural(row.timeouts, "time"),
    }
    note = f"Over the last {TIMEOUT_WEEKS} weeks."
    yield from _top("Timeouts at risk", of("timeouts"), timeouts, "none among the jobs whose timeout is known.", note)
    masked: Columns = {
        "Step": lambda row: name(row.step),
        "Pipeline": lambda row: name(row.pipeline),
        "Masked by": lambda row: row.mask,
    }
    yield from _top("Steps whose success means nothing", of("masked_steps"), masked, None)
