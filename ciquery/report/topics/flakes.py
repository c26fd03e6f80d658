"""Jobs that fail and pass on one commit."""

from ciquery.core.text import amount, plural, shorten
from ciquery.report.topic import Blocks, Columns, Finding, Findings, Tables, Topic, name, pipeline_name, rate, top


class Flakes(Topic):
    definitions = "Flaky: the same job both failed and passed on one commit."

    def tables(self) -> Tables:
        return {"flaky_jobs": self.results.last_weeks().flaky_jobs()}

    def findings(self) -> Findings:
        for project, flakes in self.results.of("flaky_jobs").query("flakes >= 2").groupby("project"):
            row = next(flakes.fillna({"wasted_h": 0, "waited_h": 0}).itertuples())
            text = f" ({shorten(project)}, {shorten(row.pipeline)}) failed and passed on {row.flakes} of "
            text += f"{plural(row.commits, 'commit')}: {'at least ' if row.estimate else ''}{amount(row.wasted_h)} "
            text += f"runner-hours wasted and {amount(row.waited_h)} hours of waiting."
            text += f" Also flaky: {plural(len(flakes) - 1, 'other job')}." if len(flakes) > 1 else ""
            yield Finding("flaky", project, [name(row.job, row.url), text], row.wasted_h + row.waited_h, row.url)

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Job": lambda row: name(row.job, row.url),
            "Pipeline": pipeline_name,
            "Flaky commits": lambda row: rate(row.flakes, row.commits - row.flakes),
            "Runner-hours wasted": lambda row: amount(row.wasted_h),
            "Hours of waiting": lambda row: amount(row.waited_h),
        }
        return top("Flaky jobs", self.results.of("flaky_jobs", project), columns, self.results.none_found(project))
