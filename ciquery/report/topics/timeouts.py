"""Jobs that are close to their timeout, and steps that cannot fail."""

from functools import cached_property

import pandas as pd

from ciquery.core.text import amount, duration, is_missing, percent, plural
from ciquery.report.document import Inline
from ciquery.report.topic import Blocks, Columns, Finding, Findings, Tables, Topic, filters_of, name, pipeline_name

WEEKS = 4
_JOB = ["project", "pipeline", "job"]


class Timeouts(Topic):
    definitions = "At risk: the job timed out, or its p90 is 80% of its limit."
    looks_for = "timeouts at risk"

    @cached_property
    def _known(self) -> pd.DataFrame:
        return self.results.last_weeks(WEEKS).timeout_headroom()

    def tables(self) -> Tables:
        return {"timeouts": self._known.query("at_risk"), "masked_steps": self.results.history.masked_steps()}

    def obstacle(self, project: str) -> str | None:
        return None if (self._known["project"] == project).any() else "no job's limit is known"

    def findings(self) -> Findings:
        if (at_risk := self.results.of("timeouts")).empty:
            return
        before = self.results.before.last_weeks(WEEKS).timeout_headroom().query("at_risk")[[*_JOB, "timeouts"]]
        for row in at_risk.merge(before, how="left", on=_JOB, suffixes=("", "_before")).itertuples():
            limit = duration(row.timeout_s)
            hit = "hit its timeout" + ("" if is_missing(row.timeout_s) else f" of {limit}")
            hit += f" {plural(row.timeouts, 'time')} in {WEEKS} weeks"
            close = f"needs over {percent(row.used)} of its {limit} timeout in one run of ten"
            clause: Inline = [self.job_in_words(row), f" {hit if row.timeouts else close}"]
            is_new = is_missing(row.timeouts_before) or row.timeouts > 2 * row.timeouts_before
            filters = filters_of(row, "pipeline", "job")
            yield Finding("timeout", row.project, clause, row.lost_h / WEEKS, row.url, is_new, filters=filters)

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Job": self.job,
            "Pipeline": pipeline_name,
            "p90": lambda row: f"{duration(row.p90_s)} (n={amount(row.n)})",
            "Timeout": lambda row: duration(row.timeout_s),
            "Timed out": lambda row: plural(row.timeouts, "time"),
        }
        note = f"Over the last {WEEKS} weeks."
        yield from self.top("Timeouts at risk", self.results.of("timeouts", project), columns, note)
        columns = {"Step": lambda row: name(row.step), "Pipeline": pipeline_name, "Masked by": lambda row: row.mask}
        yield from self.top("Steps whose success means nothing", self.results.of("masked_steps", project), columns)
