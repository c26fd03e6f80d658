"""How long contributors waited for results."""

from typing import Any

import pandas as pd

from ciquery.core.text import amount, duration, percent
from ciquery.core.times import Period
from ciquery.metrics.feedback import feedback_times
from ciquery.problems.figures import about
from ciquery.report.topic import Blocks, Charts, Columns, Tables, Topic, name, trend


def _median(row: Any) -> str:
    return about(row.estimate) + duration(row.median_s)


class Feedback(Topic):
    definitions = """A contributor's wait: from a pull request's push to the first full result, for the slowest \
pipeline that runs regularly. Pushes that a newer one cancelled are left out."""

    def tables(self) -> Tables:
        results = self.results
        return {
            "weekly_feedback": results.shown(results.scope.trend(feedback_times, by="project")),
            "pipeline_feedback": results.shown(results.scope.pipeline_feedback),
        }

    def _regular(self, project: str) -> pd.DataFrame:
        pipelines = self.results.of("pipeline_feedback", project, self.results.period).query("regular")
        return pipelines.sort_values("median_s", ascending=False, kind="stable")

    def _of_slowest(self, project: str) -> pd.DataFrame:
        """Each period's wait for the pipeline that is now the slowest."""
        weeks = self.results.of("pipeline_feedback", project)
        return weeks[weeks["pipeline"].isin(self._regular(project)["pipeline"].head(1))]

    def figures(self, project: str, week: Period) -> dict[str, str | None]:
        overall = next(self.results.of("weekly_feedback", project, week).itertuples(), None)
        return {"From any push to its result, median": overall and _median(overall)}

    def trends(self, project: str) -> Charts:
        return trend(
            self._of_slowest(project),
            "median_s",
            "feedback_trend",
            "wait for results",
            duration,
            self.results.limit(project, "contributor_wait"),
        )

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
