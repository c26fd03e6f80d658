"""One sync, from checking tokens to saying what is left."""

import importlib
import math
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from ciquery.cache import Writer
from ciquery.config import Config, Project, Source, check_project
from ciquery.errors import CiqueryError, UsageError
from ciquery.ledger import Ledger, ledgers
from ciquery.query import Query, Reader
from ciquery.sources.batch import Batch
from ciquery.sources.http import Budget
from ciquery.sync.backlog import Backlog
from ciquery.sync.console import progress, say
from ciquery.sync.feeds import PROVIDERS, Connections, Feed, chosen_sources
from ciquery.sync.fetcher import Want, fetch_all
from ciquery.text import amount, plural
from ciquery.times import DAY, HOUR, SECOND, Moment, Span, Week, from_ms, holes, length, now_ms, parse_moment, to_ms

FIRST_SYNC_DAYS = 35
ROUND_LASTS = 12 * HOUR
"""While a sync is unfinished, later calls trust its listings for this long."""
ANONYMOUS_QUOTA = 60
KEPT_FOR_DETAILS = 25
AMPLE_REQUESTS_PER_RUN = 3
SIDE_SHARE = 0.05


@dataclass
class SyncResult:
    summary: list[str] = field(default_factory=list)
    failed: bool = False
    incomplete: bool = False


def sync(
    config: Config,
    data: Path,
    projects: list[str],
    since: Moment | None = None,
    until: Moment | None = None,
    max_requests: int | None = None,
    wait: bool = False,
) -> SyncResult:
    for name in projects:
        check_project(name, list(config.projects))
    sources = chosen_sources(config, projects)
    now = now_ms()
    start, end = (
        None if value is None else max(0, to_ms(parse_moment(value, from_ms(now), config.timezone))) // SECOND * SECOND
        for value in (since, until)
    )
    end = min(now // SECOND * SECOND, now if end is None else end)
    if start is not None and start >= end:
        raise UsageError(f"--since ({since}) must be before {f'--until ({until})' if until else 'now'}.")
    budget = Budget(max_requests, config.concurrency)
    connections = Connections(config, budget, wait, say)
    pool = ThreadPoolExecutor(config.concurrency * 2)  # While some workers parse, others keep every slot busy.
    with Writer(data) as writer:
        session = _Session(config, writer, pool, budget, now, end)
        try:
            for project, source in sources:
                session.connect(project, source, connections, start)
            session.run()
        except KeyboardInterrupt:
            budget.stopped.set()
            for feed in session.feeds:
                feed.stopped = "Interrupted."
        finally:
            budget.stopped.set()
            pool.shutdown(wait=False, cancel_futures=True)
            connections.close()
        return session.finish()


class _Session:
    def __init__(
        self, config: Config, writer: Writer, pool: ThreadPoolExecutor, budget: Budget, now: int, end: int
    ) -> None:
        self.config, self.writer, self.pool, self.budget, self.now, self.end = config, writer, pool, budget, now, end
        self.ledgers = ledgers(writer.meta("sync"))
        self.last_week = Week.containing(from_ms(end), config.timezone).shifted(-1)
        self.feeds: list[Feed] = []
        self.result = SyncResult()
        # pyarrow loads pandas at the first save. Starting now hides that behind the wait for the first answers.
        self._loading = threading.Thread(target=importlib.import_module, args=["pandas"])
        self._loading.start()

    def connect(self, project: Project, source: Source, connections: Connections, start: int | None) -> None:
        try:
            client = connections.client(source)
        except CiqueryError as error:
            say(f"{source.name}: {error}")
            self.result.failed |= source.key not in project.optional
            return
        ledger = self.ledgers.setdefault(source.key, Ledger())
        if ledger.memo.get("host") != (host := client.base_url.split("/")[2].partition(":")[0]):
            ledger.memo = {"host": host}
        default_start = (self.end - FIRST_SYNC_DAYS * DAY) // DAY * DAY
        if start is None:
            start = ledger.since if ledger.since is not None and ledger.since < self.end else default_start
        if self.end > self.now - SECOND:
            ledger.since = min(start, ledger.since or start)
        ledger.project = project.name
        remote = PROVIDERS[source.provider](
            project, source, client, ledger, self.pool, self.keep, self.now, (start, self.end)
        )
        self.feeds.append(Feed(remote))

    @cached_property
    def query(self) -> Query:
        return Query(Reader(self.writer.cache.root, self.config))

    @property
    def active(self) -> list[Feed]:
        return [feed for feed in self.feeds if feed.is_active]

    def keep(self, batch: Batch) -> None:
        self.writer.add(batch.runs)
        self.writer.note(batch.meta)
        if self.writer.is_due:
            self.save()

    def save(self) -> None:
        self._loading.join()
        if self.writer.cache.exists or self.writer.has_rows or any(ledger.listed for ledger in self.ledgers.values()):
            self.writer.meta("sync").update({key: asdict(ledger) for key, ledger in self.ledgers.items()})
            self.writer.commit()

    def backlog(self, window: Span, feeds: list[Feed] | None = None) -> Backlog:
        self.save()
        remotes = [feed.remote for feed in (self.feeds if feeds is None else feeds)]
        start = max(window[0], min((remote.window[0] for remote in remotes), default=0))
        return Backlog(self.query, remotes, (min(start, window[1]), window[1]), self.last_week.start)

    def run(self) -> None:
        recent, everything = (self.last_week.span[0], self.end), (0, self.end)
        resumed = [feed for feed in self.feeds if feed.remote.ledger.round_started_at is not None]
        for feed in self.feeds:
            with feed.guard():
                self._begin(feed)
        self._list(recent, leave_some=True)
        if self._is_budget_small(recent):
            self._fetch_missing(recent)
        self._list(recent)
        self._list(everything)
        self._fetch_missing(everything)
        # Listings from before this call may have gone stale, so spare requests go on checking them.
        spare = [
            f for f in resumed if f.is_active and 0 < 2 * f.remote.relisting_cost(self.now) <= f.remote.client.gate.left
        ]
        for feed in spare:
            feed.remote.ledger.round_started_at = self.now
        if spare:
            self._list(everything)
            self._fetch_missing(everything)
        self._extras(share=1)

    def _begin(self, feed: Feed) -> None:
        remote, ledger = feed.remote, feed.remote.ledger
        if ledger.round_started_at is None:
            ledger.round_started_at = self.now
        remote.begin()
        gate = remote.client.gate
        quota = (
            f"{amount(gate.remaining)} requests left of the quota" if gate.remaining < math.inf else "no quota stated"
        )
        new_runs = (remote.runs_per_day or 0) * length(holes(remote.window, ledger.listed)) / DAY
        cost = f"; roughly {amount(round(new_runs * 1.01))} requests for runs not yet listed" if new_runs >= 1 else ""
        say(f"{feed.name}: {'token accepted' if remote.client.has_token else 'no token'}, {quota}{cost}.")

    def _list(self, window: Span, leave_some: bool = False) -> None:
        turns: deque[tuple[Feed, Iterator[None]]] = deque()
        for feed in self.active:
            remote = feed.remote
            inside = (max(window[0], remote.window[0]), window[1])
            listed_since = max(remote.ledger.round_started_at or 0, self.now - ROUND_LASTS)
            turns.append((feed, remote.list_runs(inside, listed_since)))
        with progress("Listing runs", None, delay=0.5) as bar:
            while turns:
                feed, listing = turns.popleft()
                gate, used = feed.remote.client.gate, self.budget.used
                # Without a token, listing alone could use the whole hour and leave not one step to look at.
                if leave_some and (gate.quota or math.inf) <= ANONYMOUS_QUOTA and gate.left < KEPT_FOR_DETAILS:
                    continue
                with feed.guard():
                    if next(listing, True) is None:
                        turns.append((feed, listing))
                bar.update(self.budget.used - used)

    def _is_budget_small(self, recent: Span) -> bool:
        if (left := self._requests_left()) == math.inf:
            return False
        return left < self.backlog(recent).held()["lack_details"] + sum(
            self._listing_cost(feed) for feed in self.active
        )

    def _listing_cost(self, feed: Feed) -> int:
        remote = feed.remote
        return math.ceil(self._unlisted_runs(feed) / 100) + remote.relisting_cost(remote.ledger.round_started_at or 0)

    def _unlisted_runs(self, feed: Feed) -> float:
        gaps = length(holes(feed.remote.window, feed.remote.ledger.listed))
        listed = feed.remote.window[1] - feed.remote.window[0] - gaps
        if not gaps or not listed:
            return 0
        return self.backlog((0, self.end), [feed]).held()["runs"] * gaps / listed

    def _fetch_missing(self, window: Span) -> None:
        workers = self.config.concurrency
        fetch_all(Want.STATE, self.backlog(window).unfinished(), self.feeds, workers)
        everything = self.backlog(window).details()
        if self._requests_left() > AMPLE_REQUESTS_PER_RUN * len(everything):
            # With requests to spare, one pass saves writing each failed run twice.
            fetch_all(Want.DETAILS_AND_ERRORS, everything, self.feeds, workers)
        else:
            fetch_all(Want.DETAILS, self.backlog(window).details(key_lanes=True), self.feeds, workers)
            # Messages and workflow files get a share, so that they neither starve the sample nor wait for ever.
            errors = self.backlog(window).errors()
            share = math.ceil(min(len(errors), self._requests_left() * SIDE_SHARE))
            fetch_all(Want.ERROR, errors.slice(0, share), self.feeds, workers)
            self._extras(SIDE_SHARE)
            fetch_all(Want.DETAILS, self.backlog(window).details(key_lanes=False), self.feeds, workers)
        fetch_all(Want.ERROR, self.backlog(window).errors(), self.feeds, workers)

    def _requests_left(self) -> float:
        return min((feed.remote.client.gate.left for feed in self.active), default=math.inf)

    def _extras(self, share: float) -> None:
        for feed in self.active:
            # Names, timeouts and comments are welcome, but the runs are whole without them.
            trial = Feed(feed.remote)
            with trial.guard():
                feed.remote.extras(feed.remote.client.gate.left * share)
            if trial.error and share == 1:
                say(f"{feed.name}: workflow files or comments were not fetched: {trial.error}")

    def finish(self) -> SyncResult:
        for feed in self.feeds:
            backlog = self.backlog((0, self.end), [feed])
            held, ledger = backlog.held(), feed.remote.ledger
            asks_errors = held["lack_errors"] and feed.reads_errors is not False
            missing = held["lack_details"] + (len(backlog.errors()) if asks_errors else 0)
            is_done = feed.is_active and not missing and not feed.failed
            line = f"{feed.name}: {plural(held['runs'], 'run')}, {amount(held['detailed'])} with details."
            ledger.last_error = feed.error
            if feed.error:
                say(f"{feed.name}{' (optional)' if feed.is_optional else ''}: {feed.error}")
                self.result.failed |= not feed.is_optional
            elif not is_done:
                cost = max(1, missing + round(self._unlisted_runs(feed)) + self._listing_cost(feed))
                reason = feed.stopped or "Some runs could not be fetched yet."
                more = f"about {amount(cost)}" if ledger.listed else "an unknown number of"
                say(f"{feed.name}: {reason} The rest needs {more} more requests.")
                self.result.incomplete = True
            if is_done:
                ledger.last_good_sync, ledger.stubborn = self.now, []
            if not feed.stopped:
                ledger.round_started_at = None
            self.result.summary.append(line)
        self.save()
        self.result.summary.append(f"Used {plural(self.budget.used, 'request')}.")
        return self.result
