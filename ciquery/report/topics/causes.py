"""Why jobs failed."""

from typing import Any

from ciquery.core.text import plural, spoken
from ciquery.report.topic import Blocks, Columns, Tables, Topic, lane_name, logs_note, name


def _said(row: Any) -> Any:
    said = row.example if row.from_log else row.message
    return spoken(said) if said == "startup_failure" else said


class Causes(Topic):
    looks_for = "causes of failures"
    tells_of_none = False

    def tables(self) -> Tables:
        return {"failure_causes": self.results.last_weeks().failure_causes()}

    def obstacle(self, project: str) -> str | None:
        failed = self.results.of("weekly_rates", project, self.results.week)["failed"].sum()
        return "no log was read" if failed or len(self.results.of("failure_causes", project)) else None

    def section(self, project: str) -> Blocks:
        causes = self.results.of("failure_causes", project).dropna(subset=["step", "message"], how="all")
        columns: Columns = {
            "Cause": lambda row: name(_said(row), row.url, 400),
            "Step": lambda row: name(row.step, row.url),
            "Kind": lambda row: row.category,
            "Lane": lambda row: "" if row.lane == "other" else lane_name(row),
            "Hit": lambda row: f"{plural(row.runs, 'run')} on {plural(row.branches, 'branch')}",
            "Since": lambda row: self.results.day(row.first_seen),
        }
        note = logs_note(causes) if causes["from_log"].any() else "No log was read."
        return self.top("Failure causes", causes, columns, note)
