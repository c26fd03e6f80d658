"""What got slower or faster."""

from datetime import timedelta
from functools import partial
from typing import Any

import pandas as pd

from ciquery.core.text import amount, duration, is_missing
from ciquery.metrics.commits import with_trunk_ranges
from ciquery.problems.change_wording import commits_link, subject_of
from ciquery.problems.figures import about
from ciquery.report.topic import Blocks, Columns, Tables, Topic, name, pipeline_name

RECENT = timedelta(weeks=3)


def _levels(row: Any) -> str:
    remarks = {"moved": ", as work moved", "drift": ", slowly"}.get(row.kind, "")
    shards = f" (sum of {row.shards} shards)" if row.shards > 1 else ""
    return f"{duration(row.before_s)} to {duration(row.after_s)}{remarks}{shards}"


def _hours(row: Any) -> str:
    return about(row.estimate and not is_missing(row.hours_per_week)) + amount(abs(row.hours_per_week))


class Slowdowns(Topic):
    definitions = """Slowdown: a lasting rise in the median of a step, job or pipeline, by at least 10% and 10 s. \
Durations are of successes only, and shards are summed. The cause may also lie outside the commits that are named."""
    looks_for = "slowdowns"

    def tables(self) -> Tables:
        scope = self.results.scope
        found = self.results.shown(scope.duration_causes)
        series = pd.DataFrame(scope.changes.attrs["by_project"], columns=["project", "checked", "too_thin"])
        is_slower = found["after_s"] > found["before_s"]
        is_recent = found["changed_at"] >= scope.period.start - RECENT
        return {"slowdowns": found[is_slower], "speedups": found[~is_slower & is_recent], "slowdown_series": series}

    def obstacle(self, project: str) -> str | None:
        return None if self.results.of("slowdown_series", project)["checked"].sum() else "too little history"

    def _notable(self, table: str, project: str | None = None) -> pd.DataFrame:
        found = with_trunk_ranges(self.results.history.query, self.results.of(table, project))
        return found.loc[
            [not self.results.scope.is_trivial(row.project, row.hours_per_week) for row in found.itertuples()]
        ]

    def section(self, project: str) -> Blocks:
        results, day = self.results, self.results.day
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
            "Cause": partial(commits_link, results.history.query),
            "Hours a week": _hours,
        }
        checked, too_thin = results.of("slowdown_series", project)[["checked", "too_thin"]].sum()
        note = f"{amount(too_thin)} of {amount(checked + too_thin)} series of durations are too short to check."
        yield from self.top("Slowdowns", self._notable("slowdowns", project), columns, note if too_thin else "")
        yield from self.top("Recent speed-ups", self._notable("speedups", project), columns)
