"""What broke for everybody."""

from typing import Any

import pandas as pd

from ciquery.core.text import WHOLE_NAME, amount, duration, is_missing, listed
from ciquery.metrics.stats.bursts import MIN_PARTIES
from ciquery.report.topic import Blocks, Columns, Tables, Topic, name


class Breakages(Topic):
    definitions = "Breakage: a job that usually passes suddenly fails on at least four unrelated branches."
    looks_for = "jobs that broke for everybody"

    def tables(self) -> Tables:
        return {"breakages": self.results.shown(self.results.scope.breakages)}

    def obstacle(self, project: str) -> str | None:
        reviews = self.results.of("weekly_rates", project, self.results.period).query("lane == 'pull_request'")
        is_thin = reviews.eval("passed + failed").sum() < MIN_PARTIES
        return super().obstacle(project) or ("too few pull request runs are known" if is_thin else None)

    def _causes(self, project: str) -> pd.DataFrame:
        """One row for each cause: that of the job which failed most, with the times and names of all its jobs."""
        found = self.results.of("breakages", project)
        causes = found.assign(name=list(map(self.results.jobs.of, found.itertuples()))).groupby("cause")
        goes_on = causes["ended_at"].transform("count") < causes["job"].transform("size")
        start, end = causes["started_at"].transform("min"), causes["ended_at"].transform("max").mask(goes_on)
        names = {key: found["cause"].map(causes[key].unique()) for key in ("name", "pipeline")}
        whole = found.assign(jobs=names["name"], pipelines=names["pipeline"], started_at=start, ended_at=end)
        return whole.drop_duplicates("cause")

    def _when(self, row: Any) -> str:
        start = self.results.day(row.started_at)
        start += f" at {row.started_at.tz_convert(self.results.period.start.tzinfo):%H:%M}"
        if is_missing(row.ended_at):
            return f"since {start}"
        return f"on {start}, for {duration((row.ended_at - row.started_at).total_seconds())}"

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Jobs": lambda row: name(", ".join(row.jobs), row.url, 4 * WHOLE_NAME),
            "Pipeline": lambda row: listed(list(row.pipelines), "pipeline"),
            "When": self._when,
            "Branches": lambda row: amount(row.branches),
            "Runs hit": lambda row: ("at least " if row.estimate else "") + amount(row.cause_runs),
            "Cause": lambda row: name(row.message, width=400),
        }
        return self.top("Broken for everybody", self._causes(project), columns)
