"""What one source still lacks, and what fetching that would cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ciquery.core.times import DAY, Period, Span, holes, length
from ciquery.ingest.backlog import CacheBacklog
from ciquery.ingest.feeds import Feed
from ciquery.ingest.forecast import SAMPLE_FOR_A_REPORT, Forecast
from ciquery.model.rows import MIN_SAMPLE, Json
from ciquery.model.wants import Want
from ciquery.providers.tasks import CachedRun, Need, RunTask, Task
from ciquery.query import Query

PROFILED_DAYS = 14
RUNS_TO_A_PAGE = 100


@dataclass(frozen=True)
class Outstanding:
    feed: Feed
    saved: Callable[[], Query]
    wanted: Callable[[], list[Want]]
    end: int
    answers: dict[Any, Any]

    def _backlog(self, window: Span | None = None) -> CacheBacklog:
        feed = self.feed
        return CacheBacklog(
            self.saved, feed.remote, window or (0, self.end), self.wanted, feed.needs_all, feed.profile, self.answers
        )

    def held(self) -> Json:
        return self._backlog().held()

    def due(self, need: Need, window: Span | None = None) -> list[Task]:
        remote = self.feed.remote
        kinds = [kind for kind in remote.tasks if kind.need is need and remote.permitted.get(kind, True)]
        return [task for kind in kinds for task in kind.due(remote, self._backlog(window))]

    def _lacking(self, window: Span | None) -> list[CachedRun]:
        return [task.run for task in self.due(Need.DETAILS, window) if isinstance(task, RunTask)]

    def lacking_details(self, window: Span | None = None) -> list[CachedRun]:
        """Where some would be sampled, it first looks at what the pipelines are."""
        feed, runs = self.feed, self._lacking(window)
        if {run.pipeline for run in runs if run.place > MIN_SAMPLE} - feed.profiled:
            feed.profiled |= {run.pipeline for run in runs}
            feed.profile = self._backlog().profiled(min(run.created_at for run in runs) - PROFILED_DAYS * DAY)
            if feed.profile.chores:
                return self._lacking(window)
        return runs

    def _unlisted_share(self) -> float:
        """Of what is listed."""
        start, end = window = self.feed.remote.window
        gaps = length(holes(window, self.feed.remote.ledger.listed))
        return gaps / listed if (listed := end - start - gaps) else 0

    def listing_cost(self) -> int:
        remote, share = self.feed.remote, self._unlisted_share()
        pages = math.ceil(share * self.held()["runs"] / RUNS_TO_A_PAGE) if share else 0
        return pages + remote.relisting_cost(remote.ledger.round_started_at or 0)

    def forecast(self, lacking: list[CachedRun], last_week: Period) -> Forecast:
        """What is not yet listed is taken to be like what is."""
        rates, held, unlisted = self.feed.profile.messages_per_run, self.held(), self._unlisted_share()
        kept = (run for run in lacking if run.created_at > self.feed.remote.kept_since)
        messages = sum(rates.get(run.reported_outcome or "", 0) for run in kept)
        messages += unlisted * sum(rate * held[outcome] for outcome, rate in rates.items())
        messages += len(self.due(Need.MESSAGES)) if held["detailed"] else 0
        work = [run for run in lacking if not run.is_chore]
        to_sample = sum(run.week.date() == last_week.start.date() and not run.is_key_lane for run in work)
        if to_sample:
            sampled = self._backlog(last_week.span).sampled_runs()
            to_sample = min(to_sample, max(0, SAMPLE_FOR_A_REPORT - len(sampled)))
        first = sum(run.is_key_lane for run in work) + to_sample
        return Forecast(self.listing_cost() + len(lacking) + unlisted * held["costly"], messages, first, unlisted > 0)
