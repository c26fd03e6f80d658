"""How long contributors waited for results."""

from typing import Any

import pandas as pd

from ciquery.core.text import WHOLE_NAME, amount, duration, percent, shorten
from ciquery.core.times import Period
from ciquery.report.results import TREND_WEEKS
from ciquery.report.topic import Blocks, Charts, Columns, Headlines, Tables, Topic, about, name, trend


def _median(row: Any) -> str:
    return about(row.estimate) + duration(row.median_s)


class Feedback(Topic):
    definitions = """A contributor's wait: from a pull request's push to the first full result, for the slowest \
pipeline that runs regularly. Pushes that a newer one cancelled are left out."""

    def tables(self) -> Tables:
        history = self.results.last_weeks(TREND_WEEKS)
        return {
            "weekly_feedback": history.feedback_times(freq="W"),
            "pipeline_feedback": history.feedback_times("pipeline", "W"),
        }

    def _regular(self, project: str) -> pd.DataFrame:
        pipelines = self.results.of("pipeline_feedback", project, self.results.week).query("regular")
        return pipelines.sort_values("median_s", ascending=False, kind="stable")

    def _of_slowest(self, project: str) -> pd.DataFrame:
        weeks = self.results.of("pipeline_feedback", project)
        return weeks[weeks["pipeline"].isin(self._regular(project)["pipeline"].head(1))]

    def headlines(self, project: str) -> Headlines:
        now, before = self.results.both_weeks(self._of_slowest(project))
        if not now:
            return {"A contributor's wait": (None, None, "too few pull requests ran")}
        return {
            "A contributor's wait": (
                _median(now),
                before and _median(before),
                f"for {shorten(now.pipeline, WHOLE_NAME)}",
            )
        }

    def figures(self, project: str, week: Period) -> dict[str, str | None]:
        overall = next(self.results.of("weekly_feedback", project, week).itertuples(), None)
        return {"From any push to its result, median": overall and _median(overall)}

    def trends(self, project: str) -> Charts:
        return trend(self._of_slowest(project), "median_s", "feedback_trend", "wait for results", duration)

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Pipeline": lambda row: name(row.pipeline, row.url),
            "Median": lambda row: f"{_median(row)} (n={amount(row.n)})",
            "p90": lambda row: duration(row.p90_s),
            "Waiting": lambda row: duration(row.waiting_s),
            "Running": lambda row: duration(row.running_s),
            "Share of pushes": lambda row: percent(row.share),
        }
        return self.top("From a push to its result", self._regular(project), columns)
