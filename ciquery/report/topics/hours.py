"""Where the runner time went."""

from ciquery import charts
from ciquery.core.text import amount
from ciquery.core.times import Week
from ciquery.report.topic import TREND_WEEKS, Charts, Tables, Topic, about, trend
from ciquery.report.topics.coverage import may_lack_runs


class Hours(Topic):
    definitions = "Runner-hours: the durations of all jobs, whatever their outcome or attempt."

    def tables(self) -> Tables:
        return {"weekly_hours": self.results.last_weeks(TREND_WEEKS).runner_hours(by="project", freq="W")}

    def figures(self, project: str, week: Week) -> dict[str, str | None]:
        row = next(self.results.of("weekly_hours", project, week).dropna(subset="runner_h").itertuples(), None)
        bound = " or more" if may_lack_runs(self.results, project, week) else ""
        return {"Runner-hours": row and f"{about(row.estimate)}{amount(row.runner_h)}{bound}"}

    def trends(self, project: str) -> Charts:
        return trend(self.results.of("weekly_hours", project), "runner_h", charts.hours_trend, "runner-hours", amount)
