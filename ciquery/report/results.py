"""What the topics of one report share: its period, its tables, and its problems."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from ciquery.core.labels import twin_mark
from ciquery.core.text import is_missing
from ciquery.core.times import Period
from ciquery.history import History, for_users
from ciquery.metrics.coverage import coverage_in
from ciquery.problems import Problem, Scope, problems_of
from ciquery.problems.names import JobNames
from ciquery.problems.targets import Target, targets_of


@dataclass
class Results:
    scope: Scope
    team: str | None = None
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def period(self) -> Period:
        return self.scope.period

    @cached_property
    def history(self) -> History:
        """The history up to the period's end."""
        return History(self.scope.query)

    @cached_property
    def during(self) -> History:
        return History(self.scope.during)

    @cached_property
    def with_lookback(self) -> History:
        return History(self.scope.with_lookback)

    def shown(self, frame: pd.DataFrame) -> pd.DataFrame:
        """One of the scope's frames, as its method gives it to users."""
        return for_users(frame, self.scope.with_lookback, self.period.freq)

    @cached_property
    def projects(self) -> list[str]:
        """The projects that have runs in the weeks of the trends."""
        return [name for name in self.history.projects if self.of("coverage", name)["runs"].sum()]

    @cached_property
    def all_problems(self) -> list[Problem]:
        return problems_of(self.scope) if self.projects else []

    @cached_property
    def problems(self) -> list[Problem]:
        """The team's problems, or all if the report is for no team."""
        return [one for one in self.all_problems if self.team in (None, one.owner)]

    @cached_property
    def targets(self) -> list[Target]:
        return [one for project in self.projects for one in targets_of(self.scope, project)]

    def limit(self, project: str, name: str) -> float | None:
        """The limit of the project's target of this name, if it has one."""
        return next((one.limit for one in self.targets if (one.project, one.name) == (project, name)), None)

    @cached_property
    def _sources(self) -> dict[Period, pd.DataFrame]:
        return {one: coverage_in(self.scope.query, one) for one in (self.period, self.period.shifted(-1))}

    def sources(self, project: str | None = None, period: Period | None = None) -> pd.DataFrame:
        """What the cache holds of each source, in this period or in the one before."""
        frame = self._sources[period or self.period]
        return frame[frame["project"] == project] if project else frame

    def has_runs(self, project: str | None = None) -> bool:
        return bool(self.sources(project)["runs"].sum())

    def of(self, table: str, project: str | None = None, period: Period | None = None) -> pd.DataFrame:
        """The rows of a topic's table for one project and period, or for all."""
        frame = self.tables[table]
        frame = frame[frame["period"] == period.start] if period else frame
        return frame[frame["project"] == project] if project else frame

    def day(self, moment: pd.Timestamp) -> str:
        return self.scope.day(moment)

    @property
    def jobs(self) -> JobNames:
        return self.scope.names

    def job_label(self, row: Any) -> str:
        """A job's name for a table. Jobs that share a short name must differ there, so each gets a mark."""
        if is_missing(row.job):
            return "(whole run)"
        marks = list(map(twin_mark, self.jobs.twins(row)))
        if len(set(marks)) < len(marks):
            return str(row.job)
        return self.jobs.of(row) + (twin_mark(row.job) if len(marks) > 1 else "")
