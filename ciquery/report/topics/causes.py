"""Why jobs failed."""

from ciquery.core.text import amount
from ciquery.report.topic import Blocks, Columns, Tables, Topic, lane_name, name, top


class Causes(Topic):
    def tables(self) -> Tables:
        return {"failure_causes": self.results.last_weeks().failure_causes()}

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Step": lambda row: name(row.step, row.url),
            "Message": lambda row: name(row.message, width=100),
            "Kind": lambda row: row.category,
            "Lane": lane_name,
            "Failures": lambda row: amount(row.failures),
        }
        causes = self.results.of("failure_causes", project)
        return top("Failure causes", causes, columns, self.results.none_found(project))
