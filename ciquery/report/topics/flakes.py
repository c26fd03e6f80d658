"""Jobs that fail and pass on one commit."""

from collections.abc import Iterable

import pandas as pd

from ciquery.core.text import amount, plural, shorten
from ciquery.report.document import Block
from ciquery.report.topic import Columns, Finding, Topic, name, rate, top


class Flakes(Topic):
    definitions = ("Flaky: the same job both failed and passed on one commit.",)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"flaky_jobs": self.results.last_weeks().flaky_jobs()}

    def findings(self) -> Iterable[Finding]:
        for project, flakes in self.results.of("flaky_jobs").query("flakes >= 2").groupby("project"):
            row = next(flakes.fillna({"wasted_h": 0, "waited_h": 0}).itertuples())
            text = f" ({shorten(project)}, {shorten(row.pipeline)}) failed and passed on {row.flakes} of "
            text += f"{plural(row.commits, 'commit')}: {'at least ' if row.estimate else ''}{amount(row.wasted_h)} "
            text += f"runner-hours wasted and {amount(row.waited_h)} hours of waiting."
            text += f" Also flaky: {plural(len(flakes) - 1, 'other job')}." if len(flakes) > 1 else ""
            yield Finding("flaky", project, [name(row.job, row.url), text], row.wasted_h + row.waited_h, row.url)

    def section(self, project: str) -> Iterable[Block]:
        columns: Columns = {
            "Job": lambda row: name(row.job, row.url),
            "Pipeline": lambda row: name(row.pipeline),
            "Flaky commits": lambda row: rate(row.flakes, row.commits - row.flakes),
            "Runner-hours wasted": lambda row: amount(row.wasted_h),
            "Hours of waiting": lambda row: amount(row.waited_h),
        }
        return top("Flaky jobs", self.results.of("flaky_jobs", project), columns, self.results.none_found(project))
