"""Why jobs failed."""

from typing import Any

import pandas as pd

from ciquery.core.text import percent, plural, spoken
from ciquery.report.document import Bullets
from ciquery.report.topic import Blocks, Columns, Tables, Topic, lane_name, logs_note, name


def _message(row: Any) -> Any:
    message = row.example if row.from_log else row.message
    return spoken(message) if message == "startup_failure" else message


def _split(lane: pd.DataFrame) -> str:
    """A sentence from one lane's three rows of `failure_split`."""
    infrastructure, code, unknown = lane.itertuples()
    text = (
        f"{lane_name(code).capitalize()}: of {plural(lane['failures'].sum(), 'failed job')}, "
        f"{percent(infrastructure.share)} were the infrastructure, {percent(code.share)} the code and "
        f"{percent(unknown.share)} unknown"
    )
    if lane["wasted_h"].sum():
        shares = (percent(row.wasted_share) for row in (infrastructure, code, unknown))
        text += "; of their {}, {}, {} and {}".format(plural(lane["wasted_h"].sum(), "runner-hour"), *shares)
    return text + "."


class Causes(Topic):
    looks_for = "causes of failures"
    tells_of_none = False

    def tables(self) -> Tables:
        week = self.results.during
        return {
            "failure_causes": week.failure_causes(),
            "failure_split": week.failure_split(freq=None).assign(
                period=self.results.period.start, partial=self.results.scope.in_progress
            ),
        }

    def obstacle(self, project: str) -> str | None:
        failed = self.results.of("weekly_rates", project, self.results.period)["failed"].sum()
        return "no log was read" if failed or len(self.results.of("failure_causes", project)) else None

    def section(self, project: str) -> Blocks:
        causes = self.results.of("failure_causes", project).dropna(subset=["step", "message"], how="all")
        columns: Columns = {
            "Cause": lambda row: name(_message(row), row.url, 400),
            "Step": lambda row: name(row.step, row.url),
            "Kind": lambda row: row.category,
            "Lane": lambda row: "" if row.lane == "other" else lane_name(row),
            "Hit": lambda row: f"{plural(row.runs, 'run')} on {plural(row.branches, 'branch')}",
            "Since": lambda row: self.results.day(row.first_seen),
        }
        note = logs_note(causes) if causes["from_log"].any() else "No log was read."
        yield from self.top("Failure causes", causes, columns, note)
        split = self.results.of("failure_split", project)
        if split.query("origin != 'unknown'")["failures"].sum():
            yield Bullets([_split(lane) for _, lane in split.groupby("lane")])
