"""Where work waited for a runner."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import pandas as pd

from ciquery.core.text import amount, duration, is_missing, plural
from ciquery.core.times import Period
from ciquery.metrics.queues import STARVED_S, pools_or_jobs
from ciquery.report.document import Inline
from ciquery.report.results import TREND_WEEKS
from ciquery.report.topic import (
    Blocks,
    Charts,
    Columns,
    Finding,
    Findings,
    Tables,
    Topic,
    filters_of,
    name,
    pipeline_name,
    trend,
)


def _waited(row: Any) -> str:
    """By the median where that is long, and else by the longest waits."""
    is_usual = row.median_s >= STARVED_S
    median, tail = duration(row.median_s), duration(row.p90_s)
    text = (
        f" waited a median of {median} for a runner"
        if is_usual
        else f" waited over {tail} for a runner one time in ten"
    )
    if row.is_new and not is_missing(before_s := row.median_s_before if is_usual else row.p90_s_before):
        text += f" (week before: {duration(before_s)})"
    text += f", and one time in ten over {tail}" * (is_usual and row.is_new)
    return text + f"; {plural(row.never_served, 'job')} never got one" * bool(row.never_served)


class Queues(Topic):
    definitions = (
        "Starved: one wait in ten for the pool, or for the job where its pool is not known, took 15 minutes or more."
    )
    looks_for = "long waits for a runner"

    def tables(self) -> Tables:
        weekly = self.results.last_weeks(TREND_WEEKS).queue_times(by="project", freq="W")
        week = self.results.last_weeks()
        return {"weekly_queues": weekly, "queue_times": week.queue_times(), "job_queues": week.queue_times(by="job")}

    def obstacle(self, project: str) -> str | None:
        return None if len(self.results.of("queue_times", project)) else "no wait is known"

    def _starved(self, project: str) -> pd.DataFrame:
        queues = pools_or_jobs(self.results.of("queue_times", project), self.results.of("job_queues", project))
        return queues.query("starved")

    @cached_property
    def _waits_before(self) -> Callable[[str], pd.DataFrame]:
        """By pool or by job, each asked once for all projects."""
        return cache(self.results.before.last_weeks().queue_times)

    def _with_week_before(self, starved: pd.DataFrame) -> pd.DataFrame:
        keys = [key for key in ("project", "pipeline", "job", "pool") if key in starved]
        before = self._waits_before(keys[-1])[[*keys, "median_s", "p90_s"]]
        both = starved.merge(before, how="left", on=keys, suffixes=("", "_before"))
        has_doubled = (both["p90_s"] >= 2 * both["p90_s_before"]) | (
            both["median_s"] >= (2 * both["median_s_before"]).clip(lower=STARVED_S)
        )
        return both.assign(is_new=~(both["p90_s_before"] >= STARVED_S) | has_doubled)

    def findings(self) -> Findings:
        for starved in filter(len, map(self._starved, self.results.projects)):
            found, by_job = self._with_week_before(starved), "job" in starved
            if by_job:  # Many wait for the same runners, so the one that usually waits tells the story.
                found["waited_h"] = found["waited_h"].sum()
                found = found.sort_values("median_s", key=lambda median: median < STARVED_S, kind="stable").head(1)
            for row in found.itertuples():
                subject: Inline = (
                    [self.job_in_words(row), " in ", name(row.pipeline)]
                    if by_job
                    else ["Work for ", name(row.pool, row.url)]
                )
                filters, pool = (filters_of(row, "pipeline", "job"), None) if by_job else (filters_of(row), row.pool)
                yield Finding(
                    "queue", row.project, [subject, _waited(row)], row.waited_h, row.url, row.is_new, 0, filters, pool
                )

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
            "Waits": lambda row: amount(row.n) + f", {amount(row.never_served)} in vain" * bool(row.never_served),
            "Hours of waiting": lambda row: "at least " * row.estimate + amount(row.waited_h),
        }
        return self.top("Starved of runners", starved, columns)
