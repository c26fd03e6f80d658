"""Where work waited for a runner."""

import pandas as pd

from ciquery.core.text import amount, duration, plural
from ciquery.core.times import Period
from ciquery.metrics.queues import pools_or_jobs, queue_times
from ciquery.report.topic import Blocks, Charts, Columns, Tables, Topic, name, pipeline_name, trend


class Queues(Topic):
    definitions = (
        "Starved: one wait in ten for the pool, or for the job where its pool is not known, took 15 minutes or more."
    )
    looks_for = "long waits for a runner"

    def tables(self) -> Tables:
        weekly = self.results.shown(self.results.scope.trend(queue_times, by="project"))
        week = self.results.during
        return {"weekly_queues": weekly, "queue_times": week.queue_times(), "job_queues": week.queue_times(by="job")}

    def obstacle(self, project: str) -> str | None:
        return None if len(self.results.of("queue_times", project)) else "no wait is known"

    def _starved(self, project: str) -> pd.DataFrame:
        queues = pools_or_jobs(self.results.of("queue_times", project), self.results.of("job_queues", project))
        return queues.query("starved")

    def figures(self, project: str, week: Period) -> dict[str, str | None]:
        row = next(self.results.of("weekly_queues", project, week).itertuples(), None)
        text = row and f"{duration(row.median_s)} (p90 {duration(row.p90_s)}, {plural(row.n, 'wait')})"
        return {"Queue time, median": text}

    def trends(self, project: str) -> Charts:
        return trend(self.results.of("weekly_queues", project), "p90_s", "queue_trend", "p90 queue time", duration)

    def section(self, project: str) -> Blocks:
        starved = self._starved(project)
        columns: Columns = (
            {"Job": self.job, "Pipeline": pipeline_name}
            if "job" in starved
            else {"Pool": lambda row: name(row.pool, row.url)}
        )
        columns |= {
            "Median wait": lambda row: duration(row.median_s),
            "p90": lambda row: duration(row.p90_s),
            "Waits": lambda row: amount(row.n) + (f", {amount(row.never_served)} in vain" if row.never_served else ""),
            "Hours of waiting": lambda row: ("at least " if row.estimate else "") + amount(row.waited_h),
        }
        return self.top("Starved of runners", starved, columns)
