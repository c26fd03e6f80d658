"""The period in which problems are looked for, and the facts about it that are worked out only once."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import pandas as pd

from ciquery.core.text import Exact
from ciquery.core.times import Period, Stretch, from_ms, length, to_ms
from ciquery.inference.guess import NEARLY_ALL
from ciquery.metrics import breakages, causes, comparison, cost, feedback, flakes, rates, shortages, slowdowns, timeouts
from ciquery.metrics.periods import is_partial
from ciquery.metrics.sources import SourceState, source_states
from ciquery.model.rows import Json
from ciquery.problems.names import JobNames
from ciquery.problems.tries import Job, Place, Tries, job_tries, run_tries
from ciquery.query import Query
from ciquery.release import readiness

LOOKBACK = timedelta(weeks=11)
"""How far before the period a problem's start, and a change of duration, is looked for."""
NEWS_LASTS = timedelta(weeks=1)
"""A change late in one week can only be told from a bad day in the next."""
TREND_PERIODS = {"W": 12, "M": 6, "Q": 4}
TIMEOUT_WINDOW = timedelta(weeks=4)
TRIVIAL_HOURS, TRIVIAL_SHARE = 1, 0.01
_IDLE = """
    SELECT project, pipeline, lane, count(*) AS runs FROM runs
    WHERE outcome = 'success' AND NOT did_work GROUP BY ALL"""
# A job that is skipped even when the run passes was not kept from running by a failure.
_FAILED_JOBS = """
    WITH placed AS (
        FROM final_jobs JOIN (SELECT run_key, pipeline_key, outcome AS run_outcome FROM runs) USING (run_key)),
    passes AS (
        SELECT pipeline_key, lane, count(DISTINCT run_key) AS passes FROM placed
        WHERE run_outcome = 'success' GROUP BY ALL),
    idle AS (
        SELECT pipeline_key, lane, stable_job, true AS is_idle FROM placed JOIN passes USING (pipeline_key, lane)
        WHERE run_outcome = 'success' AND outcome = 'skipped' GROUP BY pipeline_key, lane, stable_job, passes
        HAVING count(*) >= $nearly_all * passes)
    SELECT run_key,
           list(DISTINCT stable_job) FILTER (outcome = 'failure' AND NOT is_echo AND NOT has_refused) AS failed,
           list(stable_job) FILTER (outcome = 'cancelled' AND run_outcome = 'failure') AS cancelled,
           bool_or(outcome IN ('skipped', 'cancelled') AND NOT is_gate AND is_idle IS NULL) AS is_cut_short
    FROM placed LEFT JOIN idle USING (pipeline_key, lane, stable_job)
    GROUP BY ALL HAVING failed IS NOT NULL OR cancelled IS NOT NULL"""
_GATES = "SELECT DISTINCT stable_job FROM jobs WHERE is_gate AND outcome = 'failure'"


@dataclass
class Scope:
    """What every kind of problem is given to look at."""

    period: Period
    query: Query
    """It is cut off at the period's end."""

    @staticmethod
    def of(query: Query, period: Period) -> "Scope":
        return Scope(period, query.without("since").where(until=period.end))

    @cached_property
    def before(self) -> "Scope":
        """The scope of the period before."""
        return Scope.of(self.query, self.period.shifted(-1))

    @cached_property
    def during(self) -> Query:
        return self.query.where(since=self.period.start)

    @cached_property
    def with_lookback(self) -> Query:
        return self.query.where(since=min(self.period.start - LOOKBACK, self.period.shifted(-1).start))

    @property
    def in_progress(self) -> bool:
        return self.query.now < self.period.end

    @property
    def this_period(self) -> str:
        return f"this {self.period.unit}"

    @property
    def weeks(self) -> float:
        return (self.period.end - self.period.start) / timedelta(weeks=1)

    def day(self, moment: datetime | int) -> str:
        """A moment, or milliseconds since 1970, as "3 March". The year is added if it is not the period's."""
        local = (moment if isinstance(moment, datetime) else from_ms(int(moment))).astimezone(self.period.start.tzinfo)
        return f"{local.day} {local:%B}" + ("" if local.year == self.period.last_day.year else f" {local.year}")

    def within(self, tries: Tries, period: Period | None = None) -> Tries:
        """The tries of this period, or of another."""
        first, last = tries.at.searchsorted((period or self.period).span)
        return tries[first:last]

    @cached_property
    def names(self) -> JobNames:
        return JobNames(self.during)

    @cached_property
    def runs(self) -> dict[Place, Tries]:
        """Each pipeline's runs in each lane, in this period and in the weeks before it."""
        return run_tries(self.with_lookback)

    @cached_property
    def jobs(self) -> dict[Job, Tries]:
        """Each job's tries, in this period and in the weeks before it."""
        return job_tries(self.with_lookback)

    def runs_of(self, project: str, pipelines: Collection[str]) -> list[Tries]:
        """The runs of these pipelines, with an array for each lane."""
        return [runs for place, runs in self.runs.items() if place.project == project and place.pipeline in pipelines]

    def tries_of_job(self, project: str, pipeline: str, job: str) -> Tries | None:
        key = project, pipeline, job
        return next((tries for one, tries in self.jobs.items() if (one.project, one.pipeline, one.job) == key), None)

    @cached_property
    def waits(self) -> pd.DataFrame:
        """Each job's wait for a runner, in this period and in the weeks before it."""
        return self.with_lookback.shared(shortages.all_waits)

    @cached_property
    def waits_by_pipeline(self) -> dict[tuple[str, str], pd.DataFrame]:
        """The `waits` by project and pipeline, with only the columns that a job's own waits need."""
        columns = ["pipeline", "job", "job_group", "run_key", "run_at", "asked_at", "queue_s", "never_served"]
        return {key: own[columns] for key, own in self.waits.groupby(["project", "pipeline"])}

    @cached_property
    def gates(self) -> set[str]:
        """The failed jobs that only sum up others or wait for them. They are never to blame."""
        return {row["stable_job"] for row in self.during.without("job", "step").rows(_GATES)}

    def has_past(self, project: str) -> bool:
        """The cache has runs of the project from before the period."""
        return any(tries.at[0] < self.period.span[0] for place, tries in self.runs.items() if place.project == project)

    @cached_property
    def _runs_with_failures(self) -> list[Json]:
        query = self.query.without("job", "step").where(since=self.period.shifted(-1).start)
        return query.rows(_FAILED_JOBS, nearly_all=NEARLY_ALL)

    @cached_property
    def failed_jobs(self) -> dict[int, list[str]]:
        """By run whose jobs are known: those that failed in the end. A gate that repeats a failure is left out.

        In a failed run without a failed job, a single cancelled one is the cause. It may have run out of time.
        """
        return {
            row["run_key"]: sorted(row["failed"] or (row["cancelled"] if len(row["cancelled"]) == 1 else ()))
            for row in self._runs_with_failures
        }

    @cached_property
    def runs_cut_short(self) -> set[int]:
        """The runs in which a job failed, and another did not get to its result."""
        return {row["run_key"] for row in self._runs_with_failures if row["is_cut_short"]}

    @cached_property
    def idle_passes(self) -> Counter[tuple[str, ...]]:
        """By project, pipeline and lane: the period's runs that passed by skipping the work. They are no tries."""
        return Counter({(row["project"], row["pipeline"], row["lane"]): row["runs"] for row in self.during.rows(_IDLE)})

    @cached_property
    def failures(self) -> list[Json]:
        return self.during.shared(causes.failures)

    @cached_property
    def blockers(self) -> pd.DataFrame:
        return readiness.blockers(self.query, None)

    @cached_property
    def breakages(self) -> pd.DataFrame:
        return breakages.breakages(self.during)

    @cached_property
    def flakes(self) -> pd.DataFrame:
        return flakes.flaky_jobs(self.during)

    @cached_property
    def changes(self) -> pd.DataFrame:
        return slowdowns.slowdowns(self.with_lookback, speedups=True, level="any", drifts=True)

    @cached_property
    def duration_causes(self) -> pd.DataFrame:
        """The causes of the `changes` that bear on the period.

        A cause `is_new` if the report of the period before could not have told it.
        """
        start = self.period.start
        found = slowdowns.by_cause(self.changes)
        found = found[~(found["ended_at"] < start) & (found["last_seen"] >= start)]
        is_new = (found["changed_at"] >= start - NEWS_LASTS) & found["ended_at"].isna()
        if len(late := found[is_new & (found["changed_at"] < start)]):
            candidates = self.changes[self.changes["cause"].isin(late["cause"])]
            query = self.before.with_lookback.where(pipeline=list(map(Exact, candidates["pipeline"].unique())))
            unseen = slowdowns.first_detectable(candidates, slowdowns.slowdowns(query, True, "any", drifts=True))
            is_new &= (found["changed_at"] >= start) | found["cause"].isin(unseen)
        return found.assign(is_new=is_new)

    @cached_property
    def shortages(self) -> pd.DataFrame:
        return shortages.shortages(self.during)

    @cached_property
    def headroom(self) -> pd.DataFrame:
        since = min(self.period.start, self.period.end - TIMEOUT_WINDOW)
        return timeouts.timeout_headroom(self.query.where(since=since))

    @cached_property
    def rate_changes(self) -> pd.DataFrame:
        return comparison.rate_changes(self.query, self.period, "pipeline")

    @cached_property
    def trend_periods(self) -> list[Period]:
        """The period and those before it, the oldest first. A stretch is only compared with the one before."""
        return [self.period.shifted(-back) for back in reversed(range(TREND_PERIODS.get(self.period.freq, 2)))]

    def trend(self, metric: Callable[..., pd.DataFrame], **arguments: Any) -> pd.DataFrame:
        """A metric's rows for each of the `trend_periods`."""
        if not isinstance(self.period, Stretch):
            return metric(self.query.where(since=self.trend_periods[0].start), freq=self.period.freq, **arguments)
        frames = (
            metric(self.query.where(since=one.start, until=one.end), freq=None, **arguments).assign(
                period=one.start,
                partial=lambda rows, one=one: [
                    is_partial(self.query, name, one.start, one.end, self._sources) for name in rows["project"]
                ],
            )
            for one in self.trend_periods
        )
        return pd.concat(frames, ignore_index=True)

    @cached_property
    def lane_rates(self) -> pd.DataFrame:
        return self.trend(rates.failure_rates, by="lane")

    @cached_property
    def pipeline_feedback(self) -> pd.DataFrame:
        return self.trend(feedback.feedback_times, by="pipeline")

    @cached_property
    def hours(self) -> pd.DataFrame:
        return self.trend(cost.runner_hours, by="project")

    @cached_property
    def outcome_hours(self) -> pd.DataFrame:
        return self.trend(cost.runner_hours, by="outcome")

    @cached_property
    def _sources(self) -> list[SourceState]:
        return source_states(self.query)

    def covered(self, project: str, period: Period) -> float:
        """The share of the period's time whose runs are known."""
        span = period.span[0], min(period.span[1], to_ms(self.query.now))
        holes = (
            length(one.lacking_in(span))
            for one in self._sources
            if one.project == project and one.entries and one.is_in_use(period.end)
        )
        return 1 - max(holes, default=0) / max(length([span]), 1)

    def is_well_covered(self, project: str, period: Period) -> bool:
        """Whether a total of that period says something of the project, and not just of what the cache lacks."""
        return self.covered(project, period) >= NEARLY_ALL

    def runner_hours_of(self, project: str) -> float:
        """What the project used in this period."""
        is_asked = (self.hours["project"] == project) & (self.hours["period"] == self.period.start)
        return float(self.hours.loc[is_asked, "runner_h"].sum())

    def is_trivial(self, project: str, cost_h: float) -> bool:
        """Whether so small a cost makes no problem."""
        return abs(cost_h) < min(TRIVIAL_HOURS * self.weeks, TRIVIAL_SHARE * self.runner_hours_of(project))
