"""What got slower, and with which commits."""

from functools import partial
from typing import Any

from ciquery import charts
from ciquery.core.text import MISSING, Exact, amount, duration, is_missing, plural, short_sha, shorten
from ciquery.metrics.slowdowns import by_cause
from ciquery.report.document import Figures, Inline, Text
from ciquery.report.topic import TREND_WEEKS, Blocks, Columns, Finding, Findings, Tables, Topic, about, name, top


def _commits(row: Any) -> Inline:
    shas = f"{short_sha(row.last_good_sha)} and {short_sha(row.first_bad_sha)}"
    return None if is_missing(row.compare_url) else Text(shas, row.compare_url)


class Slowdowns(Topic):
    definitions = (
        "Slowdown: a lasting rise of a step's median, by at least 10% and 10 s. Durations are of successes only."
    )

    def tables(self) -> Tables:
        found, start = by_cause(self.results.last_weeks(TREND_WEEKS).slowdowns()), self.results.week.start
        return {"slowdowns": found[~(found["ended_at"] < start) & (found["last_seen"] >= start)]}

    def findings(self) -> Findings:
        # A change late in one week can only be told from a bad day in the next.
        for row in self.results.of("slowdowns").itertuples():
            if row.changed_at >= self.results.week.shifted(-1).start and is_missing(row.ended_at):
                change = f" went from {duration(row.before_s)} to {duration(row.after_s)} on "
                change += self.results.day(row.changed_at)
                commits = [", between ", _commits(row)] if _commits(row) else ""
                cost = None if is_missing(row.hours_per_week) else row.hours_per_week
                price = "" if cost is None else f": {about(row.estimate)}{amount(cost)} runner-hours a week"
                where = f", in {plural(row.jobs, 'job')} of {shorten(row.project)}{price}."
                yield Finding("slowdown", row.project, [name(row.step, row.url), change, commits, where], cost, row.url)

    def section(self, project: str) -> Blocks:
        results, day, found = self.results, self.results.day, self.results.of("slowdowns", project)
        columns: Columns = {
            "Step": lambda row: name(row.step, row.url),
            "Median": lambda row: f"{duration(row.before_s)} to {duration(row.after_s)}",
            "Since": lambda row: (
                day(row.changed_at) + ("" if is_missing(row.ended_at) else f", until {day(row.ended_at)}")
            ),
            "Between": lambda row: _commits(row) or MISSING,
            "Jobs": lambda row: amount(row.jobs),
            "Hours a week": lambda row: about(row.estimate and row.hours_per_week >= 0) + amount(row.hours_per_week),
        }
        has_history = results.of("weekly_hours", project)["measured_h"].count() > 1
        yield from top("Slowdowns", found, columns, "none found." if has_history else "too little history to tell.")
        for row in found.head(1).itertuples():
            names: Any = {key: Exact(getattr(row, key)) for key in ("project", "pipeline", "job", "step", "lane")}
            branch = None if is_missing(row.branch) or row.lane not in ("trunk", "release") else Exact(row.branch)
            steps = results.last_weeks(TREND_WEEKS).steps(**names, branch=branch)
            alt = f"Chart of each run of {shorten(row.step)}: from {duration(row.before_s)} to {duration(row.after_s)}."
            yield Figures([(partial(charts.step_history, steps, found.head(1)), alt)], size=(5.2, 2.7))
