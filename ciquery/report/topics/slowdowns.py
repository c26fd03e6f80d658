"""What got slower or faster."""

from datetime import timedelta
from functools import cached_property, partial
from typing import Any

import pandas as pd

from ciquery.core.text import Exact, amount, duration, is_missing, shorten
from ciquery.history import History
from ciquery.metrics.commits import with_trunk_ranges
from ciquery.metrics.slowdowns import by_cause, first_detectable, series_filters
from ciquery.model.rows import KEY_LANES
from ciquery.report.document import Figures
from ciquery.report.results import TREND_WEEKS, Results
from ciquery.report.topic import (
    Blocks,
    Columns,
    Finding,
    Findings,
    Tables,
    Topic,
    about,
    drawing,
    filters_of,
    name,
    pipeline_name,
)
from ciquery.report.topics.change_wording import change_clause, commits_link, subject_of

LARGE_SPEEDUP = 0.2
NEWS_LASTS = timedelta(weeks=3)
"""A change late in one week can only be told from a bad day in the next, and one of a rare job later still."""


def _levels(row: Any) -> str:
    remarks = {"moved": ", as work moved", "drift": ", slowly"}.get(row.kind, "")
    return f"{duration(row.before_s)} to {duration(row.after_s)}{remarks}" + (
        f" (sum of {row.shards} shards)" if row.shards > 1 else ""
    )


def _changes(results: Results, pipelines: list[Exact] | None = None) -> pd.DataFrame:
    history = History(results.last_weeks(TREND_WEEKS).query.where(pipeline=pipelines))
    return history.slowdowns(speedups=True, level="any", drifts=True)


class Slowdowns(Topic):
    definitions = """Slowdown: a lasting rise in the median of a step, job or pipeline, by at least 10% and 10 s. \
Durations are of successes only, and shards are summed. The cause may also lie outside the commits that are named."""
    looks_for = "slowdowns"

    @cached_property
    def _changes(self) -> pd.DataFrame:
        return _changes(self.results)

    def tables(self) -> Tables:
        results, changes, start = self.results, self._changes, self.results.week.start
        series = pd.DataFrame(changes.attrs["by_project"], columns=["project", "checked", "too_thin"])
        found = by_cause(changes).loc[lambda own: ~(own["ended_at"] < start) & (own["last_seen"] >= start)]
        is_recent = found["changed_at"] >= start - NEWS_LASTS
        is_new = is_recent & found["ended_at"].isna()
        if (is_new & (found["changed_at"] < start)).any():
            # Could last week's report have told them? Only their pipelines need that second look.
            candidates = changes[changes["cause"].isin(found.loc[is_new, "cause"])]
            earlier = _changes(results.before, list(map(Exact, candidates["pipeline"].unique())))
            is_new &= found["cause"].isin(first_detectable(candidates, earlier))
        found, is_slower = found.assign(is_new=is_new), found["after_s"] > found["before_s"]
        return {"slowdowns": found[is_slower], "speedups": found[~is_slower & is_recent], "slowdown_series": series}

    def obstacle(self, project: str) -> str | None:
        return None if self.results.of("slowdown_series", project)["checked"].sum() else "too little history"

    def _notable(self, table: str, project: str | None = None) -> pd.DataFrame:
        found = with_trunk_ranges(self.results.history.query, self.results.of(table, project))
        return found.loc[[not self.results.is_trivial(row.project, row.hours_per_week) for row in found.itertuples()]]

    def findings(self) -> Findings:
        results, speedups = self.results, self._notable("speedups").query(f"after_s <= {1 - LARGE_SPEEDUP} * before_s")
        for kind, found in {"slowdown": self._notable("slowdowns"), "speedup": speedups}.items():
            for row in found.query("is_new").itertuples():
                clause = change_clause(results.jobs, row, self._changes, results.day(row.changed_at))
                commits = commits_link(results.history, row)
                cost, filters = abs(row.hours_per_week), filters_of(row, "pipeline", "lane", "job", "step")
                yield Finding(
                    kind, row.project, [clause, [" (", commits, ")"] if commits else ""], cost, row.url, filters=filters
                )

    def section(self, project: str) -> Blocks:
        results, day, found = self.results, self.results.day, self._notable("slowdowns", project)
        columns: Columns = {
            "What": lambda row: [
                name(subject_of(results.jobs, row), row.url),
                f" (the costliest of {row.jobs} jobs)" if row.jobs > 1 else "",
            ],
            "Pipeline": pipeline_name,
            "Median": _levels,
            "Since": lambda row: (
                day(row.changed_at) + ("" if is_missing(row.ended_at) else f", until {day(row.ended_at)}")
            ),
            "Commits": partial(commits_link, results.history),
            "Hours a week": lambda row: (
                about(row.estimate and abs(row.hours_per_week) >= 0) + amount(abs(row.hours_per_week))
            ),
        }
        checked, too_thin = results.of("slowdown_series", project)[["checked", "too_thin"]].sum()
        note = f"{amount(too_thin)} of {amount(checked + too_thin)} series of durations are too short to check."
        yield from self.top("Slowdowns", found, columns, note if too_thin else "")
        yield from self.top("Recent speed-ups", speedups := self._notable("speedups", project), columns)
        # The chart is of the news, if there is any.
        found = pd.concat([found, speedups.query("is_new")]).sort_values("is_new", ascending=False, kind="stable")
        for row in found.head(1).itertuples():
            branch = None if is_missing(row.branch) or row.lane not in KEY_LANES else Exact(row.branch)
            timings = results.last_weeks(TREND_WEEKS).where(branch=branch).timings(row.level, **series_filters(found))
            subject = subject_of(results.jobs, row)
            timings["job"] = None if row.level == "pipeline" else results.jobs.of(row)
            alt = f"Chart of each run of {shorten(subject)}: from {_levels(row)}."
            yield Figures([(drawing("step_history", timings, found.head(1)), alt)])
