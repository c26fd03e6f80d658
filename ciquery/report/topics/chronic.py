"""Pipelines that have long been red or cancelled, and which of their jobs changed."""

from typing import Any

from ciquery.core.text import amount, is_missing, percent, plural, shorten
from ciquery.report.topic import Blocks, Columns, Finding, Findings, Tables, Topic, name, top


def _jobs(names: list[str]) -> str:
    return shorten(names[0], 50) + f" and {amount(len(names) - 1)} more" * (len(names) > 1) if names else "none"


def _passing(row: Any) -> str:
    before = "" if is_missing(row.job_pass_rate_before) else f" (week before: {percent(row.job_pass_rate_before)})"
    return percent(row.job_pass_rate) + before


class Chronic(Topic):
    definitions = "Chronic: red, or always cancelled, this week and for nearly all of the two weeks before."

    def tables(self) -> Tables:
        return {"chronic_failures": self.results.history.chronic_failures(str(self.results.week))}

    def findings(self) -> Findings:
        for row in self.results.of("chronic_failures").itertuples():
            if row.newly_failing:
                text = f" ({shorten(row.project)}) has long been red, but {plural(len(row.newly_failing), 'job')} "
                text += f"only began to fail this week: {_jobs(row.newly_failing)}."
                yield Finding("chronic", row.project, [name(row.pipeline, row.url), text], url=row.url)

    def _state(self, row: Any) -> str:
        state = "always cancelled" if row.state == "cancelled" else "red"
        return f"{state} since {'at least ' if row.never_passed else ''}{self.results.day(row.since)}"

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Pipeline": lambda row: [name(row.pipeline, row.url), f" ({shorten(row.branch, 30)}, {row.lane})"],
            "State": self._state,
            "Jobs that pass": _passing,
            "Began to fail": lambda row: _jobs(row.newly_failing),
            "Passing again": lambda row: _jobs(row.newly_passing),
        }
        return top("Chronic trouble", self.results.of("chronic_failures", project), columns)
