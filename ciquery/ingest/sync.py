"""One sync, from checking tokens to saying what is left."""

import importlib
import math
import threading
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from ciquery.cache import Cache, Writer, repair, writing
from ciquery.core.config import Config, Project, check_project
from ciquery.core.errors import CiqueryError, CiqueryWarning, UsageError
from ciquery.core.sources import Source
from ciquery.core.text import amount, plural
from ciquery.core.times import DAY, HOUR, SECOND, Period, Span, from_ms, now_ms, parse_moment, to_ms
from ciquery.ingest.executor import execute
from ciquery.ingest.feeds import PROVIDERS, Connections, Feed, progress, say
from ciquery.ingest.outstanding import Outstanding
from ciquery.ingest.planner import Round, plan, rounds
from ciquery.model.ledger import FIRST_SYNC_DAYS, Ledger, ledgers
from ciquery.model.wants import CommitStatuses, PullRequestOf, RunDetails, Want
from ciquery.providers.limits import Budget
from ciquery.providers.tasks import Batch, CachedRun, Need
from ciquery.query import Query

LISTINGS_TRUSTED_FOR = 12 * HOUR
"""While a sync is unfinished, later calls trust its listings for this long."""
ANONYMOUS_QUOTA = 60
"""GitHub's requests per hour without a token."""
KEPT_FOR_DETAILS = 25
"""Where requests are scarce, this many are kept back for details."""
QUESTIONED_DAYS = 91
"""Open questions are looked for in this many of the last days."""
OLDER_WEEKS_SHARE = 0.2
"""The part of a small budget that an unfinished sync spends on the weeks before the last complete one."""
MAX_SKIPPED_RUNS_SHOWN = 20


@dataclass
class SyncResult:
    summary: list[str] = field(default_factory=list)
    failed: bool = False
    incomplete: bool = False


def sync(
    config: Config,
    data: Path,
    projects: list[str],
    since: str | None = None,
    until: str | None = None,
    max_requests: int | None = None,
    wait: bool = False,
    reserve: int = 0,
) -> SyncResult:
    """Fetches what the cache lacks of these projects, or of all. `reserve` is a percentage of the quota."""
    sources = chosen_sources(config, projects)
    now = now_ms()
    start = _parse_bound(since, now, config)
    end = _parse_bound(until, now, config)
    end = min(now // SECOND * SECOND, now if end is None else end)
    if start is not None and start >= end:
        raise UsageError(f"--since ({since}) must be before {f'--until ({until})' if until else 'now'}.")
    budget = Budget(max_requests, config.concurrency)
    with session(config, data, now=now, end=end, budget=budget, wait=wait, reserve=reserve) as running:
        with running.connected():
            for project, source in sources:
                running.connect(project, source, start)
            running.run()
        return running.finish()


def _parse_bound(value: str | None, now: int, config: Config) -> int | None:
    """Reads --since or --until as a time in milliseconds, rounded down to a second."""
    if value is None:
        return None
    moment = to_ms(parse_moment(value, from_ms(now), config.timezone))
    return max(0, moment) // SECOND * SECOND


@contextmanager
def session(
    config: Config, data: Path, now: int, end: int, budget: Budget, wait: bool, reserve: int = 0
) -> Iterator["Sync"]:
    """Gives a `Sync` with no source connected yet, and holds the cache's lock meanwhile."""
    if Cache(data).lost_weeks():
        for path in repair(data):
            say(f"{path} is damaged or missing. What the provider still has is fetched again.")
    pool = ThreadPoolExecutor(config.concurrency * 2)  # While some workers parse, others keep every slot busy.
    # pyarrow loads pandas at the first save. Starting now hides that behind the wait for the first answers.
    loading_pandas = threading.Thread(target=importlib.import_module, args=["pandas"])
    loading_pandas.start()
    with writing(data) as writer:
        connections = Connections(config, budget, wait, reserve)
        yield Sync(
            config=config,
            writer=writer,
            ledgers=ledgers(writer.meta("sync")),
            pool=pool,
            budget=budget,
            connections=connections,
            now=now,
            end=end,
            loading_pandas=loading_pandas,
        )


def chosen_sources(config: Config, projects: list[str]) -> list[tuple[Project, Source]]:
    """The sources of the named projects, or of all if none is named."""
    for name in projects:
        check_project(name, list(config.projects))
    chosen = [project for name, project in config.projects.items() if name in projects or not projects]
    sources = [(project, source) for project in chosen for source in project.sources]
    if not sources:
        where = f"{config.path} names no source" if config.path else "No ciquery.toml was found"
        raise CiqueryError(f"{where}, so there is nothing to sync. `ciquery init OWNER/REPO` writes one.")
    return sources


def _branch_states(feed: Feed) -> list[list[object]]:
    """The heads and rules that were read, without the time of reading."""
    known = feed.remote.ledger.memo.get("branches", {})
    return [[name, *map(known[name].get, ("sha", "classic", "rules"))] for name in sorted(known)]


@dataclass
class Sync:
    """The state of one sync, and the order in which it spends its requests."""

    config: Config
    writer: Writer
    ledgers: dict[str, Ledger]
    pool: ThreadPoolExecutor
    budget: Budget
    connections: Connections
    now: int
    end: int
    loading_pandas: threading.Thread
    feeds: list[Feed] = field(default_factory=list)
    result: SyncResult = field(default_factory=SyncResult)
    unconnected: list[tuple[Project, Source]] = field(default_factory=list)
    """The sources that are not optional, and for which no client could be made."""
    ask: Callable[[], list[Want]] = list
    """Returns what the metrics want to know, given what is cached."""
    _has_unsaved: bool = True
    """Something has arrived since the last commit."""
    _has_shown_cost: bool = False
    _wants: list[Want] = field(default_factory=list)
    _wants_state: object = None
    """The `ask` and the number of requests used when `_wants` was made. It is made anew when either changes."""

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Stops the workers and closes the connections after the block.

        Ctrl-C in it only marks the feeds as stopped.
        """
        try:
            yield
        except KeyboardInterrupt:
            for feed in self.feeds:
                feed.stopped = "Interrupted."
        finally:
            self.budget.stopped.set()
            self.pool.shutdown(wait=False, cancel_futures=True)
            self.connections.close()

    @property
    def last_week(self) -> Period:
        return Period.containing(from_ms(self.end), self.config.timezone).shifted(-1)

    def _wanted_start(self, ledger: Ledger, start: int | None) -> int:
        """Where a source's window starts. The ledger keeps the earliest start that was asked for, for later syncs."""
        if start is None:
            start = ledger.since if ledger.since is not None and ledger.since < self.end else self.default_start
            start = min([start, *(lost_from for lost_from, _ in ledger.lost)])
        if self.end > self.now - SECOND:
            ledger.since = min(start, ledger.since or start)
        return start

    @property
    def default_start(self) -> int:
        return (self.end - FIRST_SYNC_DAYS * DAY) // DAY * DAY

    def connect(self, project: Project, source: Source, start: int | None, is_for_verdict: bool = False) -> None:
        """Adds a feed for the source. If no client can be made for it, it says why."""
        try:
            client = self.connections.client(source)
        except CiqueryError as error:
            say(f"{source.name}: {error}")
            is_optional = project.sources[source]
            if not is_optional:
                self.unconnected.append((project, source))
            return
        ledger = self.ledgers.setdefault(source.key, Ledger())
        host = client.base_url.split("/")[2].partition(":")[0]
        if ledger.memo.get("host") != host:  # Another server's cursors and ETags mean nothing here.
            ledger.memo = {"host": host}
        ledger.project = project.name
        start = self.default_start if is_for_verdict else self._wanted_start(ledger, start)
        remote = PROVIDERS[source.provider](
            config=self.config,
            project=project,
            source=source,
            client=client,
            ledger=ledger,
            pool=self.pool,
            keep=self.keep,
            now=self.now,
            window=(start, self.end),
        )
        self.feeds.append(Feed(remote, is_for_verdict=is_for_verdict))

    @cached_property
    def query(self) -> Query:
        return Query.live(self.writer.cache.root, self.config)

    def _wanted(self) -> list[Want]:
        state = (self.ask, self.budget.used)
        if self._wants_state != state:
            self._wants = self.ask()
            self._wants_state = state
        return self._wants

    @property
    def active(self) -> list[Feed]:
        return [feed for feed in self.feeds if feed.is_active]

    def keep(self, batch: Batch) -> None:
        """Takes a batch for the cache, and commits if it is time to."""
        self.writer.add(batch.runs)
        self.writer.note(batch.meta)
        self._has_unsaved = True
        if self.writer.is_due:
            self.save()

    def save(self) -> Query:
        """Commits the rows and the ledgers, and returns a query on them.

        It makes no cache while nothing has arrived.
        """
        self.loading_pandas.join()
        if self.writer.cache.exists or self.writer.has_rows or any(ledger.listed for ledger in self.ledgers.values()):
            self.writer.meta("sync").update({key: asdict(ledger) for key, ledger in self.ledgers.items()})
            self.writer.commit()
        self._has_unsaved = False
        pa.default_memory_pool().release_unused()
        return self.query

    def _saved(self) -> Query:
        return self.save() if self._has_unsaved else self.query

    def _outstanding(self, feed: Feed) -> Outstanding:
        return Outstanding(feed, self._saved, self._wanted, self.end, self.writer.query_results)

    def run(self) -> None:
        resumed = [feed for feed in self.feeds if feed.remote.ledger.round_started_at is not None]
        for feed in self.feeds:
            with feed.guard():
                self._begin(feed)
        self._fetch_older_weeks(resumed)
        self._fetch_all(resumed)
        # The quota's window may have rolled over while other sources were fetched.
        reopened = [feed for feed in self.feeds if feed.remote.ledger.listed and feed.limiter.quota and feed.resume()]
        if reopened:
            self._fetch_all(resumed=[])

    def _fetch_older_weeks(self, resumed: list[Feed]) -> None:
        """Spends a share of a small budget on the older weeks.

        Where sync keeps running out of requests, the recent weeks would otherwise take them all for ever.
        """
        older = (0, self.last_week.span[0])
        left = self._requests_left()
        if not resumed or left == math.inf:
            return
        ledger = resumed[0].remote.ledger
        owed = ledger.memo.get("older_weeks", 0) + left * OLDER_WEEKS_SHARE
        ledger.memo["older_weeks"] = owed % 1  # A fraction of a request is carried over to the next call.
        if owed >= 1 and self._is_budget_small((0, self.end)):
            with self.budget.capped(int(owed)):
                self._list(older, again=False)
                self._lacking(older)  # This renews the profiles.
                self.spend(Round(Need.DETAILS, levels_weeks=True), older)
            for feed in self.feeds:
                feed.resume()

    def _fetch_all(self, resumed: list[Feed]) -> None:
        """Lists and fetches everything, recent weeks first. `resumed` are the feeds whose last sync was cut short."""
        recent = (self.last_week.span[0], self.end)
        everything = (0, self.end)
        self._list(recent, leave_some=True)
        if self._is_budget_small(recent):
            self._fetch_missing(recent)
        self._list(recent)
        self._list(everything)
        # Heads are read right after the listing, which would hold no run of a head that was read hours later.
        if not self._is_budget_small(everything, spare=KEPT_FOR_DETAILS):
            self.spend(Round(Need.HEADS), everything)
        self._fetch_missing(everything)
        # Listings from before this call may have gone stale, so spare requests go on checking them.
        to_relist = [
            feed
            for feed in resumed
            if feed.is_active and 0 < 2 * feed.remote.relisting_cost(self.now) <= feed.limiter.left
        ]
        for feed in to_relist:
            feed.remote.ledger.round_started_at = self.now
        if to_relist:
            self._list(everything)
            self._fetch_missing(everything)
        for need in (Need.HEADS, Need.EXTRAS):
            self.spend(Round(need), everything)
        self._answer_questions()

    def _answer_questions(self) -> None:
        """Fetches the commits, pull requests and statuses that the metrics want.

        Finding these questions takes seconds, so it is done only with requests to spare, and only if the runs or the
        branches have changed since all were last answered.
        """
        can_answer = [feed for feed in self.active if any(kind.need is Need.ANSWERS for kind in feed.remote.tasks)]
        feeds = [feed for feed in can_answer if feed.limiter.left > 0]
        if not feeds:
            return
        # These are lists, so that they compare equal to what the ledger's JSON gives back.
        state = [[self._outstanding(feed).run_counts().fingerprint, _branch_states(feed)] for feed in self.active]
        if not any(fingerprint or branches for fingerprint, branches in state):
            return
        if all(feed.remote.ledger.memo.get("questioned") == state for feed in feeds):
            return
        from ciquery.ingest.questions import open_questions, verdict_questions

        questions = self._ask_and_fetch(open_questions)
        # An answer can raise the next question: a pull request has statuses, and a job list shows what was skipped.
        used = None
        while used != self.budget.used and self._may_lead_further(questions):
            used = self.budget.used
            questions = self._ask_and_fetch(verdict_questions)
        must_ask_again = any(isinstance(want, CommitStatuses) or self._was_refused(want) for want in questions)
        for feed in feeds:
            if feed.limiter.left > 0 and feed.has_all_answers and not must_ask_again:
                feed.remote.ledger.memo["questioned"] = state

    def _ask_and_fetch(self, find_questions: Callable[[Query], list[Want]]) -> list[Want]:
        """Finds the questions on what is cached now, fetches their answers, and returns the questions."""
        root = self.save().cache.root
        horizon = from_ms(self.now - QUESTIONED_DAYS * DAY)
        self.writer.query_results.clear()  # What follows needs the memory.
        with warnings.catch_warnings(action="ignore", category=CiqueryWarning):
            questions = Query.live(root, self.config, applies_rules=True, horizon=horizon).at_one_commit(find_questions)
        self.ask = lambda: questions
        self.spend(Round(Need.ANSWERS), (0, self.end))
        if any(isinstance(want, RunDetails) for want in questions):  # A chore can hold a required check.
            self.spend(Round(Need.DETAILS), (0, self.end))
        return questions

    def _may_lead_further(self, questions: list[Want]) -> bool:
        """Whether the answers to these questions may raise others, and requests are left for those."""
        kinds = set(map(type, questions))
        return self._requests_left() > 0 and (RunDetails in kinds or {PullRequestOf, CommitStatuses} <= kinds)

    def _was_refused(self, want: Want) -> bool:
        entries = (*self.writer.meta("pulls").values(), *self.writer.meta("triggers").values())
        return any(entry.get("refused") and entry["sha"] == getattr(want, "sha", None) for entry in entries)

    def _begin(self, feed: Feed) -> None:
        remote = feed.remote
        ledger = remote.ledger
        if ledger.round_started_at is None:
            ledger.round_started_at = self.now
        remote.begin()
        left = remote.client.limiter.remaining
        quota = "no quota stated" if left == math.inf else f"{amount(left)} requests left of the quota"
        say(f"{feed.name}: {'token accepted' if remote.client.has_token else 'no token'}, {quota}.")

    def _list(self, window: Span, leave_some: bool = False, again: bool = True) -> None:
        """Lists the runs in a window. The feeds take turns, so that one cannot use up the budget.

        With `leave_some`, a tiny quota is not used up. With `again`, stale listings are repeated.
        """
        turns: deque[tuple[Feed, Iterator[None]]] = deque()
        for feed in self.active:
            remote = feed.remote
            inside = (max(window[0], remote.window[0]), window[1])
            listed_since = max(remote.ledger.round_started_at or 0, self.now - LISTINGS_TRUSTED_FOR) if again else 0
            turns.append((feed, remote.list_runs(inside, listed_since)))
        with progress("Listing runs", None, delay=0.5) as bar:
            while turns:
                feed, listing = turns.popleft()
                limiter = feed.limiter
                used = self.budget.used
                # Without a token, listing alone could use the whole hour and leave not one step to look at.
                if leave_some and (limiter.quota or math.inf) <= ANONYMOUS_QUOTA and limiter.left < KEPT_FOR_DETAILS:
                    continue
                with feed.guard():
                    has_more = next(listing, "ended") != "ended"
                    if has_more:
                        turns.append((feed, listing))
                bar.update(self.budget.used - used)

    def _lacking(self, window: Span) -> dict[str, list[CachedRun]]:
        """The runs whose details are due, by the name of their feed."""
        return {feed.name: self._outstanding(feed).lacking_details(window) for feed in self.active}

    def _is_budget_small(self, window: Span, spare: int = 0) -> bool:
        """Whether the requests that are left, less `spare`, are too few for the listing and the window's details."""
        left = self._requests_left() - spare
        if left == math.inf:
            return False
        listing = sum(self._outstanding(feed).listing_cost() for feed in self.active)
        return left < listing + sum(map(len, self._lacking(window).values()))

    def _rounds(self, window: Span) -> list[Round]:
        """The rounds that fetch a window's details and messages. The first time, it says what they will cost."""
        lacking = self._lacking(window)
        unknown: Counter[str] = Counter()
        for feed in self.active:
            if lacking[feed.name] and not self._has_shown_cost:
                everything = self._outstanding(feed).lacking_details() if window[0] else lacking[feed.name]
                forecast = self._outstanding(feed).forecast(everything, self.last_week)
                say(f"{feed.name}: {forecast.describe(feed.limiter)}")
            pipelines = (run.pipeline for run in lacking[feed.name] if not run.is_chore)
            unknown.update(name for name in pipelines if name not in feed.profile.widths)
        self._has_shown_cost |= any(lacking.values())
        without_waiting = min([self._requests_left(), *(feed.limiter.unreserved for feed in self.active)])
        return rounds(sum(map(len, lacking.values())), without_waiting, unknown)

    def _fetch_missing(self, window: Span) -> None:
        self.spend(Round(Need.STATE), window)
        for round in self._rounds(window):
            self.spend(round, window)
            if round.scouting:
                for feed in self.feeds:
                    feed.profiled.clear()
                self._lacking(window)  # This renews the profiles, from what the scouting found.

    def spend(self, round: Round, window: Span) -> None:
        """Fetches a round's tasks until nothing new is due, since one answer can make further tasks due."""
        limit = self.budget.used + self._requests_left() * round.share if round.share < 1 else math.inf
        while self._spend_once(round, window, limit - self.budget.used) and not round.scouting:
            pass

    def _spend_once(self, round: Round, window: Span, allowance: float) -> bool:
        """Fetches the round's tasks that are due now. Returns whether there were any."""
        failing = {key for feed in self.feeds for key in feed.remote.ledger.stubborn}
        due = [
            task
            for feed in self.active
            for task in self._outstanding(feed).due(round.need, window)
            if task.key not in feed.tried
        ]
        if tasks := plan(due, round, allowance, self.last_week.start.date(), failing):
            execute(tasks, round, self.feeds, self.config.concurrency)
        return bool(tasks)

    def _requests_left(self) -> float:
        return min((feed.limiter.left for feed in self.active), default=math.inf)

    def finish(self) -> SyncResult:
        self.result.failed = bool(self.unconnected)
        for feed in self.feeds:
            self._finish_feed(feed)
        self.save()
        self.result.summary.append(f"Used {plural(self.budget.used, 'request')}.")
        return self.result

    def _finish_feed(self, feed: Feed) -> None:
        """Says how a source's sync ended, and notes that in its ledger and in the result."""
        outstanding = self._outstanding(feed)
        ledger = feed.remote.ledger
        counts = outstanding.run_counts()
        lacking = outstanding.lacking_details()
        missing = lacking or outstanding.due(Need.MESSAGES)
        for problem in list(feed.remote.unreadable)[:MAX_SKIPPED_RUNS_SHOWN]:
            say(f"{feed.name}: {problem}")
        is_done = feed.is_active and not missing and not feed.has_failures
        line = f"{feed.name}: {plural(counts.runs, 'run')}, {amount(counts.with_details)} with details."
        if counts.missed:
            line += f" {amount(counts.missed)} had no job list yet, and will be asked for again."
        ledger.last_error = feed.error
        if feed.error:
            say(f"{feed.name}{' (optional)' if feed.is_optional else ''}: {feed.error}")
            self.result.failed |= not feed.is_optional
        elif not is_done:
            cost = max(1, outstanding.forecast(lacking, self.last_week).total)
            reason = feed.stopped or "Some runs could not be fetched yet."
            more = f"about {amount(cost)}" if ledger.listed else "an unknown number of"
            say(f"{feed.name}: {reason} The rest needs {more} more requests.")
            self.result.incomplete = True
        if is_done:
            ledger.last_good_sync = self.now
            ledger.stubborn = []
        if not feed.stopped:
            ledger.round_started_at = None
        self.result.summary.append(line)
