"""The Python API: each method applies the filters and hands over to one metric."""

from datetime import datetime
from pathlib import Path
from typing import Unpack

import pandas as pd

from ciquery.errors import CiqueryError
from ciquery.metrics import (
    azp,
    causes,
    comparison,
    cost,
    coverage,
    durations,
    flakes,
    health,
    queues,
    rates,
    readiness,
    slowdowns,
    timeline,
    timeouts,
)
from ciquery.query import Filters, Query
from ciquery.query.views import COLUMNS

MAX_ROWS = 5_000_000
"""Rows that `runs`, `jobs` and `steps` return at most, unless told otherwise: about 2 GB of memory."""
_ORDER = {"runs": "", "jobs": ", attempt, started_at, job_id", "steps": ", attempt, job_id, number"}


class History:
    """A cache of CI runs. Every method returns a plain DataFrame, and none touches the network."""

    def __init__(self, query: Query) -> None:
        self.query = query

    @property
    def path(self) -> Path:
        return self.query.reader.cache.root

    @property
    def simulated(self) -> bool:
        return self.query.reader.cache.simulated_until is not None

    @property
    def now(self) -> datetime:
        return self.query.now

    @property
    def projects(self) -> list[str]:
        """Those with runs in the cache, the configured ones first."""
        cached = sorted({entry["project"] for entry in self.query.reader.catalog})
        names = dict.fromkeys([*self.query.config.projects, *cached])
        return [name for name in names if name in cached and self.query.accepts("project", name)]

    def __repr__(self) -> str:
        kind = "SIMULATED sample history" if self.simulated else "CI history"
        return f"<{kind}: {', '.join(self.projects) or 'empty'}>"

    def where(self, **filters: Unpack[Filters]) -> "History":
        """The same history with default filters. A call's own filter replaces the default of the same name."""
        return History(self._select(filters))

    def _select(self, filters: Filters) -> Query:
        query = self.query.where(**filters)
        query.warn_of_unknown_names([key for key, value in filters.items() if value is not None])
        return query

    def _label(self, frame: pd.DataFrame, query: Query, freq: str | None = None) -> pd.DataFrame:
        """Notes on the frame what a chart's subtitle needs."""
        zone = query.config.timezone
        since, until = (moment and moment.astimezone(zone).isoformat() for moment in (query.since, query.until))
        frame.attrs = {"simulated": self.simulated, "since": since, "until": until, "lane": query.names.get("lane")}
        frame.attrs |= {"timezone": str(zone), "freq": freq}
        return frame

    def _table(self, table: str, max_rows: int | None, query: Query) -> pd.DataFrame:
        if max_rows is not None and (count := query.rows(f"SELECT count(*) AS n FROM {table}")[0]["n"]) > max_rows:
            raise CiqueryError(
                f"That selects {count:,} {table}, more than {max_rows:,}. Narrow it with since, project, pipeline, job "
                "or step; summarise it with step_durations() or sql(); or pass max_rows=None if you have the memory."
            )
        sql = f"""SELECT {COLUMNS[table]} FROM {table} JOIN (SELECT run_key, created_at AS run_at FROM all_runs)
                  USING (run_key) ORDER BY run_at, run_key{_ORDER[table]}"""
        return self._label(query.frame(sql), query)

    def runs(self, *, max_rows: int | None = MAX_ROWS, **filters: Unpack[Filters]) -> pd.DataFrame:
        """One row per run or build, oldest first."""
        return self._table("runs", max_rows, self._select(filters))

    def jobs(self, *, max_rows: int | None = MAX_ROWS, **filters: Unpack[Filters]) -> pd.DataFrame:
        """One row per job in any attempt."""
        return self._table("jobs", max_rows, self._select(filters))

    def steps(self, *, max_rows: int | None = MAX_ROWS, **filters: Unpack[Filters]) -> pd.DataFrame:
        """One row per step of such a job."""
        return self._table("steps", max_rows, self._select(filters))

    def sql(self, query: str, **filters: Unpack[Filters]) -> pd.DataFrame:
        """One read-only DuckDB SELECT over `runs`, `jobs` and `steps`."""
        selection = self._select(filters)
        return self._label(selection.user_sql(query), selection)

    def step_durations(self, freq: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Median and p90 of each step's successes; per day or week with `freq="D"` or `"W"`."""
        query = self._select(filters)
        return self._label(durations.step_durations(query, freq), query, freq)

    def job_durations(self, freq: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """The same for jobs."""
        query = self._select(filters)
        return self._label(durations.job_durations(query, freq), query, freq)

    def run_durations(self, freq: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """The same for runs that passed without a re-run."""
        query = self._select(filters)
        return self._label(durations.run_durations(query, freq), query, freq)

    def failure_rates(self, by: str = "pipeline", freq: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """failed / (passed + failed), by `"pipeline"`, `"job"`, `"branch"` or `"lane"`."""
        query = self._select(filters)
        return self._label(rates.failure_rates(query, by, freq), query, freq)

    def rate_changes(self, week: str | None = None, by: str = "pipeline", **filters: Unpack[Filters]) -> pd.DataFrame:
        """A week's failure rates against the four weeks before; `changed` marks the real changes."""
        query = self._select(filters)
        return self._label(comparison.rate_changes(query, week, by), query)

    def failure_changes(self, week: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """New, ongoing and fixed failures in the trunk, release and nightly lanes."""
        query = self._select(filters)
        return self._label(health.failure_changes(query, week), query)

    def failure_causes(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Failed jobs, grouped by their first failing step and its message."""
        query = self._select(filters)
        return self._label(causes.failure_causes(query), query)

    def flaky_jobs(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Jobs that both failed and passed on one commit, most costly first."""
        query = self._select(filters)
        return self._label(flakes.flaky_jobs(query), query)

    def slowdowns(self, speedups: bool = False, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Lasting shifts in step durations, most costly first."""
        query = self._select(filters)
        return self._label(slowdowns.slowdowns(query, speedups), query)

    def branch_health(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Green, red, flaky or stale, for each pipeline on each trunk and release branch."""
        query = self._select(filters)
        return self._label(health.branch_health(query), query)

    def readiness(self, sha: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """The release verdict for each branch's newest commit, or for `sha`."""
        query = self._select(filters)
        return self._label(readiness.readiness(query, sha), query)

    def required_results(self, sha: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """What `readiness` rests on: one row per required pipeline."""
        query = self._select(filters)
        return self._label(readiness.required_results(query, sha), query)

    def queue_times(self, by: str = "pool", freq: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Waits for a runner, by `"pool"`, `"hour"` (and pool) or `"project"`."""
        query = self._select(filters)
        return self._label(queues.queue_times(query, by, freq), query, freq)

    def runner_hours(self, by: str = "pipeline", freq: str | None = None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Runner time by `"pipeline"`, `"project"` or `"kind"` of step."""
        query = self._select(filters)
        return self._label(cost.runner_hours(query, by, freq), query, freq)

    def timeline(self, run_id: str | int | None, **filters: Unpack[Filters]) -> pd.DataFrame:
        """One run's jobs, with their waits and attempts."""
        query = self._select(filters)
        return self._label(timeline.timeline(query, run_id), query)

    def timeout_headroom(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Each job with a known timeout, and how much of it the job uses."""
        query = self._select(filters)
        return self._label(timeouts.timeout_headroom(query), query)

    def masked_steps(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Steps whose failure is hidden, so that their success means nothing."""
        query = self._select(filters)
        return self._label(timeouts.masked_steps(query), query)

    def azp_requests(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Each pipeline that an `/azp run` comment asked for, and the build that followed."""
        query = self._select(filters)
        return self._label(azp.azp_requests(query), query)

    def coverage(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Per source and week: runs listed, runs with details, and gaps."""
        query = self._select(filters)
        return self._label(coverage.coverage(query), query)

    def compare(
        self, before: Filters, after: Filters, by: str = "pipeline", **filters: Unpack[Filters]
    ) -> pd.DataFrame:
        """Failure rates and durations of any two selections, such as two periods or two release branches."""
        query = self._select(filters)
        shared = History(query)
        return self._label(comparison.compare(shared._select(before), shared._select(after), by), query)
