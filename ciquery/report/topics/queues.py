"""Where work waited for a runner."""

from ciquery import charts
from ciquery.core.text import amount, duration, plural, shorten
from ciquery.core.times import Week
from ciquery.report.document import Text
from ciquery.report.topic import (
    TREND_WEEKS,
    Blocks,
    Charts,
    Columns,
    Finding,
    Findings,
    Tables,
    Topic,
    name,
    top,
    trend,
)


class Queues(Topic):
    definitions = "Starved: one wait in ten for the pool took 15 minutes or more."

    def tables(self) -> Tables:
        weekly = self.results.last_weeks(TREND_WEEKS).queue_times(by="project", freq="W")
        return {"weekly_queues": weekly, "queue_times": self.results.last_weeks().queue_times()}

    def findings(self) -> Findings:
        for row in self.results.of("queue_times").query("starved").itertuples():
            text = f" ({shorten(row.project)}) waited a median of {duration(row.median_s)} for a runner, "
            text += f"and one in ten over {duration(row.p90_s)}: "
            text += f"{'at least ' if row.estimate else ''}{amount(row.waited_h)} hours of waiting."
            pool = name(row.pool, row.url)
            yield Finding("queue", row.project, ["Work for the pool ", pool, text], row.waited_h, row.url)

    def figures(self, project: str, week: Week) -> dict[str, str | None]:
        row = next(self.results.of("weekly_queues", project, week).itertuples(), None)
        text = row and f"{duration(row.median_s)} (p90 {duration(row.p90_s)}, {plural(row.n, 'wait')})"
        return {"Queue time, median": text}

    def trends(self, project: str) -> Charts:
        return trend(self.results.of("weekly_queues", project), "p90_s", charts.queue_trend, "p90 queue time", duration)

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Pool": lambda row: [name(row.pool, row.url), [" ", Text("starved", tone="bad")] if row.starved else ""],
            "Median wait": lambda row: duration(row.median_s),
            "p90": lambda row: duration(row.p90_s),
            "Waits": lambda row: amount(row.n),
        }
        return top("Queues", self.results.of("queue_times", project), columns, "no waits are known.")
