"""Pipelines that have long been red or cancelled, and which of their jobs changed."""

from typing import Any

from ciquery.core.text import is_missing, listed, percent, spoken
from ciquery.metrics.chronic import chronic_failures
from ciquery.report.topic import Blocks, Columns, Tables, Topic, name

TITLE = "Chronic trouble"


def _passing(row: Any) -> str:
    before = "" if is_missing(row.job_pass_rate_before) else f" (before: {percent(row.job_pass_rate_before)})"
    return percent(row.job_pass_rate) + before


class Chronic(Topic):
    definitions = "Chronic: red, or always cancelled, in this period and for nearly all of the two before."

    def tables(self) -> Tables:
        return {"chronic_failures": self.results.shown(chronic_failures(self.results.scope.query, self.results.period))}

    def _jobs(self, row: Any, jobs: list[str]) -> str:
        return listed(sorted({self.results.jobs.of(row, job) for job in jobs}), "job")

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
