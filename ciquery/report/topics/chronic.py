"""Pipelines that have long been red or cancelled, and which of their jobs changed."""

from typing import Any

from ciquery.core.text import is_missing, listed, percent, spoken
from ciquery.report.document import Inline, Text
from ciquery.report.topic import (
    TRACK,
    Blocks,
    Columns,
    Finding,
    Findings,
    Tables,
    Topic,
    among,
    anchor,
    filters_of,
    name,
)

TITLE = "Chronic trouble"


def _passing(row: Any) -> str:
    before = "" if is_missing(row.job_pass_rate_before) else f" (week before: {percent(row.job_pass_rate_before)})"
    return percent(row.job_pass_rate) + before


class Chronic(Topic):
    definitions = "Chronic: red, or always cancelled, this week and for nearly all of the two weeks before."

    def tables(self) -> Tables:
        return {"chronic_failures": self.results.history.chronic_failures(str(self.results.week))}

    def _jobs(self, row: Any, jobs: list[str]) -> str:
        return listed(sorted({self.results.jobs.of(row, job) for job in jobs}), "job")

    def findings(self) -> Findings:
        chronic = self.results.of("chronic_failures")
        for row in (row for row in chronic.itertuples() if row.newly_failing):
            text = f" has long been red, but {self._jobs(row, row.newly_failing)} began to fail only this week"
            filters = filters_of(row, *TRACK[1:])
            yield Finding("chronic", row.project, [name(row.pipeline, row.url), text], url=row.url, filters=filters)
        for project, own in chronic[~among(chronic, self.results.of("blockers"))].groupby("project"):
            if own["newly_failing"].map(bool).all():
                continue
            pipelines, url = list(own["pipeline"].unique()), own["url"].iloc[0]
            states = " or ".join(sorted(set(own["state"]), reverse=True))
            clause: Inline = [
                Text(listed(pipelines, "pipeline"), url, anchor=anchor(project, TITLE)),
                f" {'has' if len(pipelines) == 1 else 'have'} long been {states}",
            ]
            filters = filters_of(next(own.itertuples()), *(key for key in TRACK[1:] if own[key].nunique() == 1))
            yield Finding("chronic", project, clause, url=url, is_new=False, filters=filters)

    def _state(self, row: Any) -> str:
        state = "always cancelled" if row.state == "cancelled" else "red"
        return f"{state} since {'at least ' if row.never_passed else ''}{self.results.day(row.since)}"

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Pipeline": lambda row: [name(row.pipeline, row.url), " (", name(row.branch), f", {spoken(row.lane)})"],
            "State": self._state,
            "Jobs that pass": _passing,
            "Began to fail": lambda row: self._jobs(row, row.newly_failing),
            "Passing again": lambda row: self._jobs(row, row.newly_passing),
        }
        return self.top(TITLE, self.results.of("chronic_failures", project), columns)
