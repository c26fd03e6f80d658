"""Where work waited for a runner."""

import pandas as pd

from ciquery import charts
from ciquery.core.text import amount, duration, plural, shorten
from ciquery.core.times import Week
from ciquery.metrics.cost import UNKNOWN_POOL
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
    definitions = (
        "Starved: one wait in ten for the pool, or for the job where its pool is not known, took 15 minutes or more."
    )

    def tables(self) -> Tables:
        weekly = self.results.last_weeks(TREND_WEEKS).queue_times(by="project", freq="W")
        week = self.results.last_weeks()
        return {"weekly_queues": weekly, "queue_times": week.queue_times(), "job_queues": week.queue_times(by="job")}

    def _queues(self, project: str) -> pd.DataFrame:
        """Pools or, where most waits name none, jobs."""
        pools = self.results.of("queue_times", project)
        if 2 * pools.loc[pools["pool"] == UNKNOWN_POOL, "n"].sum() <= pools["n"].sum():
            return pools.assign(noun="pool", queue=pools["pool"])
        jobs = self.results.of("job_queues", project).query("not is_chore")
        return jobs.assign(noun="job", queue=jobs["job"]).sort_values(
            ["starved", "waited_h"], ascending=False, kind="stable"
        )

    def findings(self) -> Findings:
        for project in self.results.projects:
            starved = self._queues(project).query("starved")
            for row in starved.head(1 if "job" in starved else None).itertuples():
                text = f" ({shorten(project)}) waited a median of {duration(row.median_s)} for a runner, "
                text += f"and one in ten over {duration(row.p90_s)}: "
                text += f"{'at least ' if row.estimate else ''}{amount(row.waited_h)} hours of waiting."
                text += f" {plural(row.never_served, 'job')} never got one." * bool(row.never_served)
                subject = ["Work for the pool " if row.noun == "pool" else "The job ", name(row.queue, row.url)]
                yield Finding("queue", project, [subject, text], row.waited_h, row.url)

    def figures(self, project: str, week: Week) -> dict[str, str | None]:
        row = next(self.results.of("weekly_queues", project, week).itertuples(), None)
        text = row and f"{duration(row.median_s)} (p90 {duration(row.p90_s)}, {plural(row.n, 'wait')})"
        return {"Queue time, median": text}

    def trends(self, project: str) -> Charts:
        return trend(self.results.of("weekly_queues", project), "p90_s", charts.queue_trend, "p90 queue time", duration)

    def section(self, project: str) -> Blocks:
        queues = self._queues(project)
        columns: Columns = {
            "Job" if "job" in queues else "Pool": lambda row: [
                name(row.queue, row.url),
                [" ", Text("starved", tone="bad")] if row.starved else "",
            ],
            "Median wait": lambda row: duration(row.median_s),
            "p90": lambda row: duration(row.p90_s),
            "Waits": lambda row: amount(row.n) + f", {amount(row.never_served)} in vain" * bool(row.never_served),
        }
        return top("Queues", queues, columns, "no waits are known.")
