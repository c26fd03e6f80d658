"""Asks the metrics for everything that one week's report shows."""

from dataclasses import dataclass
from datetime import timedelta

import pandas as pd

from ciquery.config import check_project
from ciquery.errors import UsageError
from ciquery.history import History
from ciquery.metrics.common import pick_week
from ciquery.metrics.slowdowns import by_cause
from ciquery.query import Exact
from ciquery.text import matches
from ciquery.times import Week

TREND_WEEKS = 12
TIMEOUT_WEEKS = 4
IDLE_AFTER = timedelta(days=30)


@dataclass(frozen=True)
class Results:
    week: Week
    history: History
    """Cut off at the week's end."""
    projects: list[str]
    tables: dict[str, pd.DataFrame]

    @property
    def in_progress(self) -> bool:
        return self.history.now < self.week.end

    def of(self, table: str, project: str) -> pd.DataFrame:
        frame = self.tables[table]
        return frame[frame["project"] == project]


def compute(history: History, week: str | None, project: str | None) -> Results:
    config = history.query.config
    if project is not None:
        check_project(project, list(dict.fromkeys([*config.projects, *history.projects])))
    chosen = pick_week(history.query, week)
    if chosen.start > history.now:
        raise UsageError(f"{chosen} has not begun{' in the sample history' if history.simulated else ''}.")
    past = History(history.query.where(project=project and Exact(project), until=chosen.end))
    trend = past.where(since=chosen.shifted(1 - TREND_WEEKS).start)
    this_week = past.where(since=chosen.start)

    # A branch can have been red for longer than the trends go back, so these three look at all history.
    verdicts, health, changes = past.readiness(), past.branch_health(), past.failure_changes(str(chosen))
    is_trunk = [matches(row.branch, config.project(row.project).trunk) for row in verdicts.itertuples()]
    verdicts = verdicts.assign(is_trunk=pd.Series(is_trunk, dtype=bool))
    is_shown = verdicts["is_trunk"] | (verdicts["last_run_at"] > past.now - IDLE_AFTER)
    idle = pd.MultiIndex.from_frame(verdicts.loc[~is_shown, ["project", "repo", "branch"]])
    health = health[~pd.MultiIndex.from_frame(health[["project", "repo", "branch"]]).isin(idle)]

    slowdowns = by_cause(trend.slowdowns())
    slowdowns = slowdowns[slowdowns["ended_at"].isna() | (slowdowns["ended_at"] >= chosen.start)]
    tables = {
        "verdicts": verdicts[is_shown].sort_values(["is_trunk", "branch"], ascending=False, kind="stable"),
        "branch_health": health,
        "failure_changes": changes.merge(health[["project", "branch", "lane", "pipeline"]]),
        "branch_rates": this_week.failure_rates(by="branch"),
        "weekly_rates": trend.failure_rates(by="lane", freq="W"),
        "weekly_hours": trend.runner_hours(by="project", freq="W"),
        "weekly_queues": trend.queue_times(by="project", freq="W"),
        "rate_changes": past.rate_changes(str(chosen)).query("changed"),
        "slowdowns": slowdowns[slowdowns["last_seen"] >= chosen.start],
        "flaky_jobs": this_week.flaky_jobs(),
        "failure_causes": this_week.failure_causes(),
        "queue_times": this_week.queue_times(),
        "timeouts": past.timeout_headroom(since=chosen.shifted(1 - TIMEOUT_WEEKS).start).query("at_risk"),
        "masked_steps": past.masked_steps(),
        "coverage": trend.coverage(),
    }
    _mark_weeks_with_gaps(tables)
    coverage = tables["coverage"]
    active = set(coverage.loc[coverage["runs"] > 0, "project"])
    projects = [name for name in past.projects if name in active]
    for name, frame in tables.items():
        if name != "coverage":
            tables[name] = frame[frame["project"].isin(projects)]
    return Results(chosen, past, projects, tables)


def _mark_weeks_with_gaps(tables: dict[str, pd.DataFrame]) -> None:
    """A total over a week that was not listed in full is partial, like one over a week in progress."""
    coverage = tables["coverage"]
    has_runs = coverage.groupby(["project", "provider", "source"])["runs"].transform("sum") > 0
    gaps = coverage[(coverage["gap_h"] > 0) & (has_runs | ~coverage["optional"])]
    with_gaps = set(zip(gaps["project"], gaps["week"], strict=True))
    hours = tables["weekly_hours"]
    hours["partial"] |= pd.Series(
        [(row.project, f"{row.period:%G-W%V}") in with_gaps for row in hours.itertuples()], dtype=bool
    )
