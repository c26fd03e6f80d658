"""Where the runner time went, and how much of it was wasted."""

from typing import Any

import pandas as pd

from ciquery import charts
from ciquery.core.text import amount, is_missing, percent
from ciquery.core.times import Week
from ciquery.metrics.cost import UNKNOWN_POOL, wasted_share
from ciquery.report.topic import (
    TREND_WEEKS,
    Blocks,
    Charts,
    Columns,
    Tables,
    Topic,
    about,
    name,
    pipeline_name,
    top,
    trend,
)
from ciquery.report.topics.coverage import may_lack_runs


def _hours(row: Any) -> str:
    if is_missing(row.high_h):
        return f"at least {amount(row.runner_h)}"
    is_doubtful = row.high_h - row.low_h > 0.02 * row.runner_h
    return about(row.estimate) + amount(row.runner_h) + f" ({amount(row.low_h)} to {amount(row.high_h)})" * is_doubtful


class Hours(Topic):
    definitions = """Runner-hours: the time for which jobs held a runner, whatever their outcome or attempt, with a \
95% range where some are not known. Wasted: that of jobs that failed or were cancelled."""

    def tables(self) -> Tables:
        history, start = self.results.last_weeks(TREND_WEEKS), self.results.week.start
        jobs, pools = (
            history.runner_hours(by, "W").loc[lambda frame: frame["period"] == start] for by in ("job", "pool")
        )
        weekly = {
            "weekly_hours": history.runner_hours("project", "W"),
            "outcome_hours": history.runner_hours("outcome", "W"),
        }
        return weekly | {"job_hours": jobs, "pool_hours": pools}

    def _money(self, row: Any) -> str | None:
        unpriced = f", and {amount(row.unpriced_h)} hours without a price" if row.unpriced_h > 0 else ""
        currency = self.results.history.config.currency
        return None if is_missing(row.cost) else f"{about(row.estimate)}{amount(row.cost)} {currency}{unpriced}"

    def figures(self, project: str, week: Week) -> dict[str, str | None]:
        row = next(self.results.of("weekly_hours", project, week).dropna(subset="runner_h").itertuples(), None)
        bound = " or more" if row and may_lack_runs(self.results, project, week) and not is_missing(row.high_h) else ""
        wasted = wasted_share(self.results.of("outcome_hours", project, week))
        return {
            "Runner-hours": row and _hours(row) + bound,
            "Share wasted": row and (None if wasted is None else about(row.estimate) + percent(wasted)),
            "Cost": row and self._money(row),
        }

    def trends(self, project: str) -> Charts:
        return trend(self.results.of("weekly_hours", project), "runner_h", charts.hours_trend, "runner-hours", amount)

    def _costliest(self, table: str, project: str) -> pd.DataFrame:
        used = self.results.of(table, project).query("runner_h > 0")
        return used.sort_values("runner_h", ascending=False, kind="stable")

    def section(self, project: str) -> Blocks:
        jobs, pools = (self._costliest(table, project) for table in ("job_hours", "pool_hours"))
        amounts: Columns = {"Runner-hours": _hours} | ({"Cost": self._money} if pools["cost"].notna().any() else {})
        yield from top("Costliest jobs", jobs, {"Job": lambda row: name(row.job), "Pipeline": pipeline_name, **amounts})
        if set(pools["pool"]) != {UNKNOWN_POOL}:
            yield from top("Costliest pools", pools, {"Pool": lambda row: name(row.pool), **amounts})
