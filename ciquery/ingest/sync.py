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

ROUND_LASTS = 12 * HOUR
"""While a sync is unfinished, later calls trust its listings for this long."""
ANONYMOUS_QUOTA = 60
KEPT_FOR_DETAILS = 25
QUESTIONED_DAYS = 91
OLDER_WEEKS_SHARE = 0.2
MAX_PROBLEMS_TOLD = 20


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
    sources, now = chosen_sources(config, projects), now_ms()
    start, end = (
        None if value is None else max(0, to_ms(parse_moment(value, from_ms(now), config.timezone))) // SECOND * SECOND
        for value in (since, until)
    )
    end = min(now // SECOND * SECOND, now if end is None else end)
    if start is not None and start >= end:
        raise UsageError(f"--since ({since}) must be before {f'--until ({until})' if until else 'now'}.")
    with session(config, data, now, end, Budget(max_requests, config.concurrency), wait, reserve) as running:
        with running.connected():
            for project, source in sources:
                running.connect(project, source, start)
            running.run()
        return running.finish()


@contextmanager
def session(
    config: Config, data: Path, now: int, end: int, budget: Budget, wait: bool, reserve: int = 0
) -> Iterator["Sync"]:
    """Holds the cache's lock."""
    for path in repair(data) if Cache(data).lost_weeks() else ():
        say(f"{path} is damaged or missing. What the provider still has is fetched again.")
    pool = ThreadPoolExecutor(config.concurrency * 2)  # While some workers parse, others keep every slot busy.
    # pyarrow loads pandas at the first save. Starting now hides that behind the wait for the first answers.
    (loading := threading.Thread(target=importlib.import_module, args=["pandas"])).start()
    with writing(data) as writer:
        connections = Connections(config, budget, wait, reserve)
        yield Sync(config, writer, ledgers(writer.meta("sync")), pool, budget, connections, now, end, loading)


def chosen_sources(config: Config, projects: list[str]) -> list[tuple[Project, Source]]:
    for name in projects:
        check_project(name, list(config.projects))
    chosen = [project for name, project in config.projects.items() if name in projects or not projects]
    if not (sources := [(project, source) for project in chosen for source in project.sources]):
        where = f"{config.path} names no source" if config.path else "No ciquery.toml was found"
        raise CiqueryError(f"{where}, so there is nothing to sync. `ciquery init OWNER/REPO` writes one.")
    return sources


def _branch_states(feed: Feed) -> list[list[object]]:
    """The heads and rules that were read, without the time of reading."""
    known = feed.remote.ledger.memo.get("branches", {})
    return [[name, *map(known[name].get, ("sha", "classic", "rules"))] for name in sorted(known)]


@dataclass
class Sync:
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
    ask: Callable[[], list[Want]] = list
    """What the metrics want to know, given what is cached."""
    _has_news: bool = True
    """Something has arrived since the last commit."""
    _has_told_cost: bool = False
    _asked: tuple[object, list[Want]] = (None, [])

    @contextmanager
    def connected(self) -> Iterator[None]:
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
        """Later syncs keep the earliest start that was asked for."""
        if start is None:
            start = ledger.since if ledger.since is not None and ledger.since < self.end else self.default_start
            start = min([start, *(lost_from for lost_from, _ in ledger.lost)])
        if self.end > self.now - SECOND:
            ledger.since = min(start, ledger.since or start)
        return start

    @property
    def default_start(self) -> int:
        return (self.end - FIRST_SYNC_DAYS * DAY) // DAY * DAY

    def connect(self, project: Project, source: Source, start: int | None, needs_all: bool = False) -> None:
        try:
            client = self.connections.client(source)
        except CiqueryError as error:
            say(f"{source.name}: {error}")
            self.unconnected += [] if project.sources[source] else [(project, source)]
            return
        ledger = self.ledgers.setdefault(source.key, Ledger())
        if ledger.memo.get("host") != (host := client.base_url.split("/")[2].partition(":")[0]):
            ledger.memo = {"host": host}
        ledger.project = project.name
        start = self.default_start if needs_all else self._wanted_start(ledger, start)
        provider, window = PROVIDERS[source.provider], (start, self.end)
        remote = provider(self.config, project, source, client, ledger, self.pool, self.keep, self.now, window)
        self.feeds.append(Feed(remote, needs_all))

    @cached_property
    def query(self) -> Query:
        return Query.live(self.writer.cache.root, self.config)

    def _wanted(self) -> list[Want]:
        if self._asked[0] != (state := (self.ask, self.budget.used)):
            self._asked = (state, self.ask())
        return self._asked[1]

    @property
    def active(self) -> list[Feed]:
        return [feed for feed in self.feeds if feed.is_active]

    def keep(self, batch: Batch) -> None:
        self.writer.add(batch.runs)
        self.writer.note(batch.meta)
        self._has_news = True
        if self.writer.is_due:
            self.save()

    def save(self) -> Query:
        self.loading_pandas.join()
        if self.writer.cache.exists or self.writer.has_rows or any(ledger.listed for ledger in self.ledgers.values()):
            self.writer.meta("sync").update({key: asdict(ledger) for key, ledger in self.ledgers.items()})
            self.writer.commit()
        self._has_news = False
        pa.default_memory_pool().release_unused()
        return self.query

    def _saved(self) -> Query:
        return self.save() if self._has_news else self.query

    def _of(self, feed: Feed) -> Outstanding:
        return Outstanding(feed, self._saved, self._wanted, self.end, self.writer.query_results)

    def run(self) -> None:
        resumed = [feed for feed in self.feeds if feed.remote.ledger.round_started_at is not None]
        for feed in self.feeds:
            with feed.guard():
                self._begin(feed)
        self._catch_up(resumed)
        self._fetch_all(resumed)
        # The quota's window may have rolled over while other sources were fetched.
        if [feed for feed in self.feeds if feed.remote.ledger.listed and feed.gate.quota and feed.resume()]:
            self._fetch_all([])

    def _catch_up(self, resumed: list[Feed]) -> None:
        """Where sync keeps running out of requests, the recent weeks would take them all for ever."""
        older, left = (0, self.last_week.span[0]), self._requests_left()
        if not resumed or left == math.inf:
            return
        ledger = resumed[0].remote.ledger
        owed = ledger.memo.get("older_weeks", 0) + left * OLDER_WEEKS_SHARE
        ledger.memo["older_weeks"] = owed % 1
        if owed >= 1 and self._is_budget_small((0, self.end)):
            with self.budget.capped(int(owed)):
                self._list(older, again=False)
                self._lacking(older)
                self.spend(Round(Need.DETAILS, levels_weeks=True), older)
            for feed in self.feeds:
                feed.resume()

    def _fetch_all(self, resumed: list[Feed]) -> None:
        recent, everything = (self.last_week.span[0], self.end), (0, self.end)
        self._list(recent, leave_some=True)
        if self._is_budget_small(recent):
            self._fetch_missing(recent)
        self._list(recent)
        self._list(everything)
        # The listing holds no run of a head that is read hours later.
        if not self._is_budget_small(everything, spare=KEPT_FOR_DETAILS):
            self.spend(Round(Need.HEADS), everything)
        self._fetch_missing(everything)
        # Listings from before this call may have gone stale, so spare requests go on checking them.
        spare = [f for f in resumed if f.is_active and 0 < 2 * f.remote.relisting_cost(self.now) <= f.gate.left]
        for feed in spare:
            feed.remote.ledger.round_started_at = self.now
        if spare:
            self._list(everything)
            self._fetch_missing(everything)
        for need in (Need.HEADS, Need.EXTRAS):
            self.spend(Round(need), everything)
        self._answer_questions()

    def _answer_questions(self) -> None:
        """Finding them takes seconds, so it waits until there are requests to spare and runs that it has not seen."""
        feeds = [feed for feed in self.active if any(kind.need is Need.ANSWERS for kind in feed.remote.tasks)]
        if not (feeds := [feed for feed in feeds if feed.gate.left > 0]):
            return
        seen = [[self._of(feed).held()["fingerprint"], _branch_states(feed)] for feed in self.active]
        if not any(fingerprint or states for fingerprint, states in seen):
            return
        if any(feed.remote.ledger.memo.get("questioned") != seen for feed in feeds):
            from ciquery.ingest.questions import open_questions, verdict_questions

            # An answer can raise the next question: a pull request has statuses, and a job list shows what was skipped.
            questions, used = self._ask_and_fetch(open_questions), None
            while used != self.budget.used and self._may_lead_further(questions):
                used, questions = self.budget.used, self._ask_and_fetch(verdict_questions)
            must_ask_again = any(isinstance(want, CommitStatuses) or self._was_refused(want) for want in questions)
            for feed in (feed for feed in feeds if feed.gate.left > 0 and feed.has_all_answers and not must_ask_again):
                feed.remote.ledger.memo["questioned"] = seen

    def _ask_and_fetch(self, find_questions: Callable[[Query], list[Want]]) -> list[Want]:
        root, horizon = self.save().cache.root, from_ms(self.now - QUESTIONED_DAYS * DAY)
        self.writer.query_results.clear()  # What follows needs the memory.
        with warnings.catch_warnings(action="ignore", category=CiqueryWarning):
            questions = Query.live(root, self.config, True, horizon).at_one_commit(find_questions)
        self.ask = lambda: questions
        self.spend(Round(Need.ANSWERS), (0, self.end))
        if any(isinstance(want, RunDetails) for want in questions):  # A chore can hold a required check.
            self.spend(Round(Need.DETAILS), (0, self.end))
        return questions

    def _may_lead_further(self, questions: list[Want]) -> bool:
        kinds = set(map(type, questions))
        return self._requests_left() > 0 and (RunDetails in kinds or {PullRequestOf, CommitStatuses} <= kinds)

    def _was_refused(self, want: Want) -> bool:
        entries = (*self.writer.meta("pulls").values(), *self.writer.meta("triggers").values())
        return any(entry.get("refused") and entry["sha"] == getattr(want, "sha", None) for entry in entries)

    def _begin(self, feed: Feed) -> None:
        remote, ledger = feed.remote, feed.remote.ledger
        if ledger.round_started_at is None:
            ledger.round_started_at = self.now
        remote.begin()
        left = remote.client.gate.remaining
        quota = "no quota stated" if left == math.inf else f"{amount(left)} requests left of the quota"
        say(f"{feed.name}: {'token accepted' if remote.client.has_token else 'no token'}, {quota}.")

    def _list(self, window: Span, leave_some: bool = False, again: bool = True) -> None:
        turns: deque[tuple[Feed, Iterator[None]]] = deque()
        for feed in self.active:
            remote = feed.remote
            inside = (max(window[0], remote.window[0]), window[1])
            listed_since = max(remote.ledger.round_started_at or 0, self.now - ROUND_LASTS) if again else 0
            turns.append((feed, remote.list_runs(inside, listed_since)))
        with progress("Listing runs", None, delay=0.5) as bar:
            while turns:
                feed, listing = turns.popleft()
                gate, used = feed.gate, self.budget.used
                # Without a token, listing alone could use the whole hour and leave not one step to look at.
                if leave_some and (gate.quota or math.inf) <= ANONYMOUS_QUOTA and gate.left < KEPT_FOR_DETAILS:
                    continue
                with feed.guard():
                    if next(listing, True) is None:
                        turns.append((feed, listing))
                bar.update(self.budget.used - used)

    def _lacking(self, window: Span) -> dict[str, list[CachedRun]]:
        return {feed.name: self._of(feed).lacking_details(window) for feed in self.active}

    def _is_budget_small(self, window: Span, spare: int = 0) -> bool:
        if (left := self._requests_left() - spare) == math.inf:
            return False
        listing = sum(self._of(feed).listing_cost() for feed in self.active)
        return left < listing + sum(map(len, self._lacking(window).values()))

    def _rounds(self, window: Span) -> list[Round]:
        """Before the first of them, it says what they will cost."""
        lacking, unknown = self._lacking(window), Counter[str]()
        for feed in self.active:
            if lacking[feed.name] and not self._has_told_cost:
                everything = self._of(feed).lacking_details() if window[0] else lacking[feed.name]
                say(f"{feed.name}: {self._of(feed).forecast(everything, self.last_week).told(feed.gate)}")
            work = (run.pipeline for run in lacking[feed.name] if not run.is_chore)
            unknown.update(name for name in work if name not in feed.profile.widths)
        self._has_told_cost |= any(lacking.values())
        without_waiting = min([self._requests_left(), *(feed.gate.unreserved for feed in self.active)])
        return rounds(sum(map(len, lacking.values())), without_waiting, unknown)

    def _fetch_missing(self, window: Span) -> None:
        self.spend(Round(Need.STATE), window)
        for round in self._rounds(window):
            self.spend(round, window)
            if round.scouting:
                for feed in self.feeds:
                    feed.profiled.clear()
                self._lacking(window)

    def spend(self, round: Round, window: Span) -> None:
        """Until nothing new is due: one answer can make further tasks so."""
        limit = self.budget.used + self._requests_left() * round.share if round.share < 1 else math.inf
        while self._spend_once(round, window, limit - self.budget.used) and not round.scouting:
            pass

    def _spend_once(self, round: Round, window: Span, allowance: float) -> bool:
        failing = {key for feed in self.feeds for key in feed.remote.ledger.stubborn}
        due = [task for f in self.active for task in self._of(f).due(round.need, window) if task.key not in f.tried]
        if tasks := plan(due, round, allowance, self.last_week.start.date(), failing):
            execute(tasks, round, self.feeds, self.config.concurrency)
        return bool(tasks)

    def _requests_left(self) -> float:
        return min((feed.gate.left for feed in self.active), default=math.inf)

    def finish(self) -> SyncResult:
        self.result.failed = bool(self.unconnected)
        for feed in self.feeds:
            outstanding, ledger = self._of(feed), feed.remote.ledger
            held, lacking = outstanding.held(), outstanding.lacking_details()
            missing = lacking or outstanding.due(Need.MESSAGES)
            for problem in list(feed.remote.unreadable)[:MAX_PROBLEMS_TOLD]:
                say(f"{feed.name}: {problem}")
            is_done = feed.is_active and not missing and not feed.has_failures
            line = f"{feed.name}: {plural(held['runs'], 'run')}, {amount(held['detailed'])} with details."
            if held["missed"]:
                line += f" {amount(held['missed'])} had no job list yet, and will be asked for again."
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
                ledger.last_good_sync, ledger.stubborn = self.now, []
            if not feed.stopped:
                ledger.round_started_at = None
            self.result.summary.append(line)
        self.save()
        self.result.summary.append(f"Used {plural(self.budget.used, 'request')}.")
        return self.result
