"""What got slower, and with which commits."""

from datetime import timedelta
from functools import partial
from typing import Any

import pandas as pd

from ciquery import charts
from ciquery.core.text import MISSING, Exact, amount, duration, is_missing, plural, short_sha, shorten
from ciquery.metrics.slowdowns import by_cause, series_filters
from ciquery.model.rows import KEY_LANES
from ciquery.report.document import Figures, Inline, Text
from ciquery.report.topic import TREND_WEEKS, Blocks, Columns, Finding, Findings, Tables, Topic, about, name, top

LARGE_SPEEDUP = 0.2


def _commits(row: Any) -> Inline:
    shas = f"{short_sha(row.last_good_sha)} and {short_sha(row.first_bad_sha)}"
    return None if is_missing(row.compare_url) else Text(shas, row.compare_url)


def _subject(row: Any) -> str:
    return str(getattr(row, row.level))


def _levels(row: Any) -> str:
    return f"{duration(row.before_s)} to {duration(row.after_s)}"


class Slowdowns(Topic):
    definitions = """Slowdown: a lasting rise in the median of a step, job or pipeline, by at least 10% and 10 s. \
Durations are of successes only, and shards are summed."""

    def tables(self) -> Tables:
        history, start = self.results.last_weeks(TREND_WEEKS), self.results.week.start
        changes = history.slowdowns(speedups=True, level="any")
        series = pd.DataFrame(changes.attrs["by_project"], columns=["project", "checked", "too_thin"])
        found = by_cause(changes).loc[lambda own: ~(own["ended_at"] < start) & (own["last_seen"] >= start)]
        is_slower, is_recent = found["after_s"] > found["before_s"], found["changed_at"] >= start - timedelta(weeks=1)
        return {"slowdowns": found[is_slower], "speedups": found[~is_slower & is_recent], "slowdown_series": series}

    def findings(self) -> Findings:
        # A change late in one week can only be told from a bad day in the next.
        speedups = self.results.of("speedups").query(f"after_s <= {1 - LARGE_SPEEDUP} * before_s")
        for row in (*self.results.of("slowdowns").itertuples(), *speedups.itertuples()):
            if row.changed_at >= self.results.week.shifted(-1).start and is_missing(row.ended_at):
                is_faster = row.after_s < row.before_s
                change = f" {'got faster,' if is_faster else 'went'} from {_levels(row)}"
                change += f" on {self.results.day(row.changed_at)}"
                commits = [", between ", _commits(row)] if _commits(row) else ""
                cost = None if is_missing(row.hours_per_week) else abs(row.hours_per_week)
                unit = "hours of waiting" if row.level == "pipeline" else "runner-hours"
                price = (
                    ""
                    if cost is None
                    else f": {about(row.estimate)}{amount(cost)} {unit} a week" + " saved" * is_faster
                )
                others = f", with {plural(row.jobs - 1, 'other job')}" * (row.jobs > 1)
                places = {
                    "step": f", in {plural(row.jobs, 'job')} of",
                    "job": f"{others} in {shorten(row.pipeline)} of",
                }
                where = f"{places.get(row.level, ' in')} {shorten(row.project)}{price}."
                yield Finding(
                    "speedup" if is_faster else "slowdown",
                    row.project,
                    [name(_subject(row), row.url), change, commits, where],
                    cost,
                    row.url,
                )

    def section(self, project: str) -> Blocks:
        results, day, found = self.results, self.results.day, self.results.of("slowdowns", project)
        columns: Columns = {
            "What": lambda row: [name(_subject(row), row.url), f" ({row.level})"],
            "Median": _levels,
            "Since": lambda row: (
                day(row.changed_at) + ("" if is_missing(row.ended_at) else f", until {day(row.ended_at)}")
            ),
            "Between": lambda row: _commits(row) or MISSING,
            "Jobs": lambda row: amount(row.jobs),
            "Hours a week": lambda row: (
                about(row.estimate and abs(row.hours_per_week) >= 0) + amount(abs(row.hours_per_week))
            ),
        }
        checked, too_thin = results.of("slowdown_series", project)[["checked", "too_thin"]].sum()
        note = f"{amount(checked)} series of durations checked; {amount(too_thin)} had too little history."
        nothing = f"none found. {note}" if checked else "not checked: no step, job or pipeline has enough history."
        yield from top("Slowdowns", found, columns, nothing, note)
        for row in found.head(1).itertuples():
            branch = None if is_missing(row.branch) or row.lane not in KEY_LANES else Exact(row.branch)
            timings = results.last_weeks(TREND_WEEKS).where(branch=branch).timings(row.level, **series_filters(found))
            alt = f"Chart of each run of {shorten(_subject(row))}: from {_levels(row)}."
            yield Figures([(partial(charts.step_history, timings, found.head(1)), alt)], size=(5.2, 2.7))
        yield from top("Recent speed-ups", results.of("speedups", project), columns)
