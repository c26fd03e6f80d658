"""What the topics of one week's report share: its tables, and how it names days and jobs."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from ciquery.core.labels import job_names, twin_mark
from ciquery.core.text import is_missing
from ciquery.core.times import Period
from ciquery.history import History
from ciquery.inference.guess import NEARLY_ALL

TREND_WEEKS = 12
TRIVIAL_HOURS, TRIVIAL_SHARE = 1, 0.01
_JOBS = "SELECT DISTINCT project, pipeline, stable_job, job_group FROM jobs WHERE outcome <> 'skipped'"


@dataclass
class JobNames:
    history: History

    @cached_property
    def _by_pipeline(self) -> dict[tuple[str, str], dict[str, str]]:
        jobs = defaultdict[tuple[str, str], set[str]](set)
        for row in self.history.query.rows(_JOBS):
            jobs[row["project"], row["pipeline"]] |= {row["stable_job"], row["job_group"]}
        return {key: job_names(own) for key, own in jobs.items()}

    def of(self, row: Any, job: str | None = None) -> str:
        """The row's job, or another of its pipeline."""
        named, whole = self._by_pipeline.get((row.project, row.pipeline), {}), job or row.job
        return named.get(whole) or job_names([*named, whole])[whole]

    def twins(self, row: Any) -> list[str]:
        """The jobs that go by the same name, with the row's own."""
        named, own = self._by_pipeline.get((row.project, row.pipeline), {}), self.of(row)
        return sorted({row.job, *(job for job, name in named.items() if name == own)})


@dataclass
class Results:
    week: Period
    history: History
    """Cut off at the week's end."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def in_progress(self) -> bool:
        return self.history.now < self.week.end

    def last_weeks(self, count: int = 1) -> History:
        return self.history.where(since=self.week.shifted(1 - count).start)

    @cached_property
    def before(self) -> "Results":
        """What the report of the week before had to go on."""
        return Results(self.week.shifted(-1), self.history.where(until=self.week.start))

    @cached_property
    def projects(self) -> list[str]:
        """Those with runs in the weeks of the trends."""
        return [name for name in self.history.projects if self.of("coverage", name)["runs"].sum()]

    @cached_property
    def has_past(self) -> bool:
        coverage = self.of("coverage")
        return bool(coverage.loc[coverage["week"] < str(self.week), "runs"].sum())

    def of(self, table: str, project: str | None = None, week: Period | None = None) -> pd.DataFrame:
        frame = self.tables[table]
        if week:
            frame = frame[frame["week"] == str(week) if "week" in frame else frame["period"] == week.start]
        return frame[frame["project"] == project] if project else frame

    def both_weeks(self, frame: pd.DataFrame) -> tuple[Any, Any]:
        """A weekly table's row of this week and of the one before. A week in progress is not compared."""
        now, before = (
            next(frame[frame["period"] == week.start].itertuples(), None) for week in (self.week, self.week.shifted(-1))
        )
        return now, None if self.in_progress else before

    def is_well_covered(self, project: str, week: Period) -> bool:
        """Whether a total of that week says something of the project, and not just of what the cache lacks."""
        return bool((self.of("coverage", project, week).query("runs > 0")["covered"] >= NEARLY_ALL).all())

    def day(self, moment: pd.Timestamp) -> str:
        local = moment.tz_convert(self.week.start.tzinfo)
        return f"{local.day} {local:%B}" + ("" if local.year == self.week.end.year else f" {local.year}")

    def is_trivial(self, project: str, cost_h: float | None) -> bool:
        weekly_h = self.of("weekly_hours", project, self.week)["runner_h"].sum()
        return not is_missing(cost_h) and abs(cost_h or 0) < min(TRIVIAL_HOURS, TRIVIAL_SHARE * weekly_h)

    @cached_property
    def jobs(self) -> JobNames:
        return JobNames(self.last_weeks())

    def job_label(self, row: Any) -> str:
        """For a table, in which twins must differ."""
        if is_missing(row.job):
            return "(whole run)"
        marks = list(map(twin_mark, self.jobs.twins(row)))
        return self.jobs.of(row) + twin_mark(row.job) * (len(marks) > 1) if len(set(marks)) == len(marks) else row.job
