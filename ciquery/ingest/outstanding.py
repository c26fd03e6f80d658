"""What one source still lacks, and what fetching that would cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ciquery.core.times import DAY, Period, Span, holes, length
from ciquery.ingest.backlog import CacheBacklog, RunCounts
from ciquery.ingest.feeds import Feed
from ciquery.ingest.forecast import SAMPLE_FOR_A_REPORT, Forecast
from ciquery.model.rows import MIN_SAMPLE
from ciquery.model.wants import Want
from ciquery.providers.tasks import CachedRun, Need, RunTask, Task
from ciquery.query import Query

PROFILED_DAYS = 14
"""A profile also draws on this many days before the oldest run that lacks details."""
RUNS_PER_PAGE = 100


@dataclass(frozen=True)
class Outstanding:
    """The work that is left for one source. `CacheBacklog` explains `saved`, `wanted` and `query_results`."""

    feed: Feed
    saved: Callable[[], Query]
    wanted: Callable[[], list[Want]]
    end: int
    query_results: dict[Any, Any]

    def _backlog(self, window: Span | None = None) -> CacheBacklog:
        return CacheBacklog(
            saved=self.saved,
            remote=self.feed.remote,
            window=window or (0, self.end),
            wanted=self.wanted,
            only_wanted=self.feed.is_for_verdict,
            profile=self.feed.profile,
            query_results=self.query_results,
        )

    def run_counts(self) -> RunCounts:
        return self._backlog().run_counts()

    def due(self, need: Need, window: Span | None = None) -> list[Task]:
        remote = self.feed.remote
        kinds = [kind for kind in remote.tasks if kind.need is need and remote.permitted.get(kind, True)]
        return [task for kind in kinds for task in kind.due(remote, self._backlog(window))]

    def _lacking(self, window: Span | None) -> list[CachedRun]:
        return [task.run for task in self.due(Need.DETAILS, window) if isinstance(task, RunTask)]

    def lacking_details(self, window: Span | None = None) -> list[CachedRun]:
        """The runs whose details are due.

        If a pipeline that has no profile yet would be sampled, the profile is renewed first. That may show it to be a
        chore, of which a few runs are enough.
        """
        feed = self.feed
        runs = self._lacking(window)
        if {run.pipeline for run in runs if run.place > MIN_SAMPLE} - feed.profiled:
            feed.profiled |= {run.pipeline for run in runs}
            feed.profile = self._backlog().profiled(min(run.created_at for run in runs) - PROFILED_DAYS * DAY)
            if feed.profile.chores:
                return self._lacking(window)
        return runs

    def _unlisted_ratio(self) -> float:
        """The time that is not listed yet, as a multiple of the time that is."""
        start, end = self.feed.remote.window
        unlisted = length(holes((start, end), self.feed.remote.ledger.listed))
        listed = end - start - unlisted
        return unlisted / listed if listed else 0

    def listing_cost(self) -> int:
        """An estimate of the requests that the rest of the listing takes."""
        remote = self.feed.remote
        unlisted = self._unlisted_ratio()
        pages = math.ceil(unlisted * self.run_counts().runs / RUNS_PER_PAGE) if unlisted else 0
        return pages + remote.relisting_cost(remote.ledger.round_started_at or 0)

    def forecast(self, lacking: list[CachedRun], last_week: Period) -> Forecast:
        """Estimates the requests that are still needed. What is not yet listed is taken to be like what is."""
        rates = self.feed.profile.messages_per_run
        counts = self.run_counts()
        unlisted = self._unlisted_ratio()

        retained = (run for run in lacking if run.created_at > self.feed.remote.kept_since)
        messages = sum(rates.get(run.reported_outcome or "", 0) for run in retained)
        messages += unlisted * (rates["failure"] * counts.failed + rates["cancelled"] * counts.cancelled)
        if counts.with_details:
            messages += len(self.due(Need.MESSAGES))

        non_chores = [run for run in lacking if not run.is_chore]
        to_sample = sum(run.week.date() == last_week.start.date() and not run.is_key_lane for run in non_chores)
        if to_sample:
            sampled = self._backlog(last_week.span).sampled_runs()
            to_sample = min(to_sample, max(0, SAMPLE_FOR_A_REPORT - len(sampled)))
        return Forecast(
            runs_and_jobs=self.listing_cost() + len(lacking) + unlisted * counts.worth_details,
            messages=messages,
            for_a_report=sum(run.is_key_lane for run in non_chores) + to_sample,
            is_extrapolated=unlisted > 0,
        )
