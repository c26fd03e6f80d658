"""Why jobs failed."""

from ciquery.core.text import plural
from ciquery.report.document import Paragraph, Text
from ciquery.report.topic import Blocks, Columns, Tables, Topic, lane_name, logs_note, name, top


class Causes(Topic):
    def tables(self) -> Tables:
        return {"failure_causes": self.results.last_weeks().failure_causes()}

    def section(self, project: str) -> Blocks:
        failures = self.results.of("failure_causes", project)
        causes = failures.dropna(subset=["step", "message"], how="all")
        if len(failures) and causes.empty:
            return [Paragraph([Text("Failure causes: ", tone="label"), "not checked, since no log was read."], "note")]
        columns: Columns = {
            "Cause": lambda row: name(row.example if row.from_log else row.message, row.url, 120),
            "Step": lambda row: name(row.step),
            "Kind": lambda row: row.category,
            "Lane": lane_name,
            "Hit": lambda row: f"{plural(row.runs, 'run')} on {plural(row.branches, 'branch')}",
            "Since": lambda row: self.results.day(row.first_seen),
        }
        note = logs_note(causes) if causes["from_log"].any() else ""
        return top("Failure causes", causes, columns, self.results.none_found(project), note)
