"""Jobs that are close to their timeout, and steps that cannot fail."""

from ciquery.core.text import amount, duration, plural
from ciquery.report.topic import Blocks, Columns, Tables, Topic, name, pipeline_name


class Timeouts(Topic):
    definitions = "At risk: the job timed out, or its p90 is 80% of its limit."
    looks_for = "jobs close to their time limit"

    def tables(self) -> Tables:
        return {
            "timeouts": self.results.shown(self.results.scope.headroom.query("at_risk")),
            "masked_steps": self.results.history.masked_steps(),
        }

    def obstacle(self, project: str) -> str | None:
        return None if (self.results.scope.headroom["project"] == project).any() else "no job's limit is known"

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Job": self.job,
            "Pipeline": pipeline_name,
            "p90": lambda row: f"{duration(row.p90_s)} (n={amount(row.n)})",
            "Timeout": lambda row: duration(row.timeout_s),
            "Timed out": lambda row: plural(row.timeouts, "time"),
        }
        note = "Over the last 4 weeks." if self.results.scope.weeks <= 4 else ""
        yield from self.top("Timeouts at risk", self.results.of("timeouts", project), columns, note)
        columns = {"Step": lambda row: name(row.step), "Pipeline": pipeline_name, "Masked by": lambda row: row.mask}
        yield from self.top("Steps whose success means nothing", self.results.of("masked_steps", project), columns)
