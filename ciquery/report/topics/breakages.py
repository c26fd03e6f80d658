"""What broke for everybody."""

from typing import Any

from ciquery.core.text import amount, duration, is_missing, plural, shorten
from ciquery.report.topic import Blocks, Columns, Finding, Findings, Tables, Topic, name, pipeline_name, top


class Breakages(Topic):
    definitions = "Breakage: a job that usually passes suddenly fails on at least four unrelated branches."

    def tables(self) -> Tables:
        return {"breakages": self.results.last_weeks().breakages()}

    def _causes(self, project: str) -> Any:
        """Each under the job that failed most, from the first failure of any."""
        found = self.results.of("breakages", project)
        causes = found.groupby("cause")
        goes_on = causes["ended_at"].transform("count") < (jobs := causes["job"].transform("size"))
        start, end = causes["started_at"].transform("min"), causes["ended_at"].transform("max").mask(goes_on)
        return found.assign(jobs=jobs, started_at=start, ended_at=end).drop_duplicates("cause")

    def _when(self, row: Any) -> str:
        start = f"{self.results.day(row.started_at)} {row.started_at.tz_convert(self.results.week.start.tzinfo):%H:%M}"
        if is_missing(row.ended_at):
            return f"since {start}"
        return f"from {start}, for {duration((row.ended_at - row.started_at).total_seconds())}"

    def findings(self) -> Findings:
        for project in self.results.projects:
            causes = self._causes(project)
            news = causes[(causes["started_at"] >= self.results.week.start) | causes["ended_at"].isna()]
            for row in news.head(1).itertuples():
                text = f" and {plural(row.jobs - 1, 'other job')}" * (row.jobs > 1)
                text += f" of {shorten(project)} broke for everybody {self._when(row)}: "
                text += f"{plural(row.cause_runs, 'run')} on at least {amount(row.branches)} branches failed"
                text += "." if is_missing(row.message) else f", with: {shorten(row.message, 120)}"
                yield Finding("breakage", project, [name(row.job, row.url), text], url=row.url, stops_everybody=True)

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Job": lambda row: [name(row.job, row.url), f" and {amount(row.jobs - 1)} more" * (row.jobs > 1)],
            "Pipeline": pipeline_name,
            "When": self._when,
            "Branches": lambda row: amount(row.branches),
            "Runs hit": lambda row: ("at least " if row.estimate else "") + amount(row.cause_runs),
        }
        if (causes := self._causes(project))["message"].notna().any():
            columns["Cause"] = lambda row: name(row.message, width=100)
        return top("Broken for everybody", causes, columns, self.results.none_found(project))
