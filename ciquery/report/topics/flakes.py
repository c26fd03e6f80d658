"""Jobs that fail and pass on one commit."""

import pandas as pd

from ciquery.core.text import amount
from ciquery.problems.kinds.unreliable import MIN_FLAKES
from ciquery.report.topic import Blocks, Columns, Tables, Topic, pipeline_name, rate


class Flakes(Topic):
    definitions = (
        "Flaky: the same job both failed and passed on one commit. One that did so once, or cheaply, is left out."
    )
    looks_for = "flaky jobs"

    def tables(self) -> Tables:
        return {"flaky_jobs": self.results.shown(self.results.scope.flakes)}

    def _notable(self, project: str | None = None) -> pd.DataFrame:
        found = self.results.of("flaky_jobs", project).query(f"flakes >= {MIN_FLAKES}")
        found = found.assign(cost_h=found[["wasted_h", "waited_h"]].sum(axis="columns", min_count=1))
        return found.loc[[not self.results.scope.is_trivial(row.project, row.cost_h) for row in found.itertuples()]]

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Job": self.job,
            "Pipeline": pipeline_name,
            "Flaky commits": lambda row: rate(row.flakes, row.commits - row.flakes),
            "Runner-hours wasted": lambda row: amount(row.wasted_h),
            "Hours of waiting": lambda row: amount(row.waited_h),
        }
        return self.top("Flaky jobs", self._notable(project), columns)
