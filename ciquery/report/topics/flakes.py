"""Jobs that fail and pass on one commit."""

import pandas as pd

from ciquery.core.text import amount, plural
from ciquery.report.document import Inline
from ciquery.report.topic import (
    Blocks,
    Columns,
    Finding,
    Findings,
    Tables,
    Topic,
    filters_of,
    name,
    pipeline_name,
    rate,
)

MIN_FLAKES = 2
_JOB = ["project", "pipeline", "job"]


class Flakes(Topic):
    definitions = (
        "Flaky: the same job both failed and passed on one commit. One that did so once, or cheaply, is left out."
    )
    looks_for = "flaky jobs"

    def tables(self) -> Tables:
        return {"flaky_jobs": self.results.last_weeks().flaky_jobs()}

    def _notable(self, project: str | None = None) -> pd.DataFrame:
        found = self.results.of("flaky_jobs", project).query("flakes >= @MIN_FLAKES")
        found = found.assign(cost_h=found[["wasted_h", "waited_h"]].sum(axis="columns", min_count=1))
        return found.loc[[not self.results.is_trivial(row.project, row.cost_h) for row in found.itertuples()]]

    def findings(self) -> Findings:
        if (found := self._notable()).empty:
            return
        before = self.results.before.last_weeks().flaky_jobs().query("flakes >= @MIN_FLAKES")
        found = found.merge(before[[*_JOB, "flakes"]], how="left", on=_JOB, suffixes=("", "_before"))
        found["is_new"] = ~(found["flakes"] < 2 * found["flakes_before"])
        for row in found.drop_duplicates(["project", "is_new"]).itertuples():
            text = f" flaked on {row.flakes} of {plural(row.commits, 'commit')}"
            if row.is_new and row.cost_h > 0:
                text += f": {'at least ' * row.estimate}{amount(row.cost_h)} hours of running and waiting"
            clause: Inline = [self.job_in_words(row), " in ", name(row.pipeline), text]
            filters = filters_of(row, "pipeline", "job")
            yield Finding("flaky", row.project, clause, row.cost_h, row.url, row.is_new, filters=filters)

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Job": self.job,
            "Pipeline": pipeline_name,
            "Flaky commits": lambda row: rate(row.flakes, row.commits - row.flakes),
            "Runner-hours wasted": lambda row: amount(row.wasted_h),
            "Hours of waiting": lambda row: amount(row.waited_h),
        }
        return self.top("Flaky jobs", self._notable(project), columns)
