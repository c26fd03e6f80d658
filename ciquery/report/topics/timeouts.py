"""Jobs that are close to their timeout, and steps that cannot fail."""

from ciquery.core.text import amount, duration, is_missing, percent, plural, shorten
from ciquery.report.topic import Blocks, Columns, Finding, Findings, Tables, Topic, name, pipeline_name, top

WEEKS = 4


class Timeouts(Topic):
    definitions = "At risk: the job timed out, or its p90 is 80% of its limit."

    def tables(self) -> Tables:
        at_risk = self.results.last_weeks(WEEKS).timeout_headroom().query("at_risk")
        return {"timeouts": at_risk, "masked_steps": self.results.history.masked_steps()}

    def findings(self) -> Findings:
        for row in self.results.of("timeouts").itertuples():
            limit, used = duration(row.timeout_s), percent(row.used)
            hit = "hit its timeout" + ("" if is_missing(row.timeout_s) else f" of {limit}")
            hit += f" {plural(row.timeouts, 'time')} in {WEEKS} weeks"
            close = f"is close to timing out: its p90 is {duration(row.p90_s)}, {used} of the {limit} allowed"
            text = f" ({shorten(row.project)}, {shorten(row.pipeline)}) {hit if row.timeouts else close}."
            cost = None if is_missing(row.lost_h) else row.lost_h / WEEKS
            yield Finding("timeout", row.project, [name(row.job, row.url), text], cost, row.url)

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Job": lambda row: name(row.job, row.url),
            "Pipeline": pipeline_name,
            "p90": lambda row: f"{duration(row.p90_s)} (n={amount(row.n)})",
            "Timeout": lambda row: duration(row.timeout_s),
            "Timed out": lambda row: plural(row.timeouts, "time"),
        }
        none, note = "none among the jobs whose timeout is known.", f"Over the last {WEEKS} weeks."
        yield from top("Timeouts at risk", self.results.of("timeouts", project), columns, none, note)
        columns = {"Step": lambda row: name(row.step), "Pipeline": pipeline_name, "Masked by": lambda row: row.mask}
        yield from top("Steps whose success means nothing", self.results.of("masked_steps", project), columns)
