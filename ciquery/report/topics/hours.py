"""Where the runner time went, and how much of it was wasted."""

from typing import Any

import pandas as pd

from ciquery.core.text import amount, is_missing
from ciquery.core.times import Period
from ciquery.metrics.cost import runner_hours
from ciquery.problems.figures import about
from ciquery.report.topic import Blocks, Charts, Columns, Tables, Topic, name, pipeline_name, trend


def _is_doubtful(row: Any) -> bool:
    """Whether the estimate's range is wide enough to be worth showing."""
    return row.high_h - row.low_h > 0.02 * row.runner_h


def _hours(row: Any) -> str:
    if is_missing(row.high_h):
        return f"at least {amount(row.runner_h)}"
    span = f" ({amount(row.low_h)} to {amount(row.high_h)})" if _is_doubtful(row) else ""
    return about(row.estimate) + amount(row.runner_h) + span


class Hours(Topic):
    definitions = """Runner-hours: the time for which jobs held a runner, whatever their outcome or attempt, with a \
95% range where some are not known. Wasted: that of jobs that failed or were cancelled."""

    def tables(self) -> Tables:
        results, scope = self.results, self.results.scope
        tables = {"weekly_hours": scope.hours, "outcome_hours": scope.outcome_hours}
        for by in ("job", "pool"):
            hours = scope.trend(runner_hours, by=by)
            tables[f"{by}_hours"] = hours[hours["period"] == scope.period.start]
        return {name: results.shown(frame) for name, frame in tables.items()}

    def _money(self, row: Any) -> str | None:
        unpriced = f", and {amount(row.unpriced_h)} hours without a price" if row.unpriced_h > 0 else ""
        currency = self.results.history.config.currency
        return None if is_missing(row.cost) else f"{about(row.estimate)}{amount(row.cost)} {currency}{unpriced}"

    def _measured(self, table: str, project: str, week: Period | None = None) -> pd.DataFrame:
        """Without the rows that are nothing but a guess."""
        return self.results.of(table, project, week).query("runner_h > 0 and measured_h > 0")

    def _weeks(self, project: str) -> pd.DataFrame:
        return self._measured("weekly_hours", project).query("with_details > 0")

    def figures(self, project: str, week: Period) -> dict[str, str | None]:
        row = next(self._measured("weekly_hours", project, week).itertuples(), None)
        has_range = row and _is_doubtful(row) and self.results.scope.is_well_covered(project, week)
        span = f"{amount(row.low_h)} to {amount(row.high_h)}" if row and has_range else None
        return {"Runner-hours, 95% range": span, "Cost": row and self._money(row)}

    def trends(self, project: str) -> Charts:
        weeks = self._weeks(project)
        weeks = weeks.loc[
            [
                self.results.scope.is_well_covered(project, Period(start, self.results.period.freq))
                for start in weeks["period"]
            ]
        ]
        return trend(
            weeks, "runner_h", "hours_trend", "runner-hours", amount, self.results.limit(project, "runner_hours")
        )

    def _costliest(self, table: str, project: str) -> pd.DataFrame:
        return self._measured(table, project).sort_values("runner_h", ascending=False, kind="stable")

    def section(self, project: str) -> Blocks:
        jobs, pools = (self._costliest(table, project) for table in ("job_hours", "pool_hours"))
        amounts: Columns = {"Runner-hours": _hours, "Cost": self._money}
        yield from self.top("Costliest jobs", jobs, {"Job": self.job, "Pipeline": pipeline_name, **amounts})
        if pools["pool"].nunique() > 1:
            yield from self.top("Costliest pools", pools, {"Pool": lambda row: name(row.pool), **amounts})
