"""Carries out a plan: workers fetch and parse, the calling thread saves."""

from collections import deque
from concurrent.futures import Future, wait
from contextlib import nullcontext, suppress

from ciquery.ingest.feeds import Feed, progress, say
from ciquery.ingest.planner import Round
from ciquery.providers.http import AuthError, DownloadError, RequestError
from ciquery.providers.limits import OutOfRequests
from ciquery.providers.tasks import Batch, RunTask, Task
from ciquery.providers.values import ShapeError

MAX_FAILURES_IN_A_ROW = 12
MAX_FAILED_DOWNLOADS = 5
MAX_STUBBORN_RUNS = 200
QUEUED_PER_WORKER = 16
GRACE_S = 1
UnderWay = deque[tuple[Feed, Task, Future[list[Batch]]]]


def execute(tasks: list[Task], round: Round, feeds: list[Feed], concurrency: int) -> None:
    feed_of = {feed.remote.source: feed for feed in feeds}
    under_way: UnderWay = deque()
    is_bulk = isinstance(tasks[-1], RunTask) and not feeds[0].needs_all
    with progress(round.need.value, len(tasks), delay=0 if is_bulk else 0.5) as bar:
        try:
            for task in tasks:
                feed = feed_of[task.remote.source]
                # Near the end of a budget, many half-fetched runs would use it up and finish none.
                room = max(1, min(QUEUED_PER_WORKER * concurrency, feed.gate.left / 4))
                while len(under_way) >= room:
                    bar.update(_save_oldest(under_way))
                if feed.is_active:
                    feed.tried.add(task.key)
                    under_way.append((feed, task, feed.remote.pool.submit(_fetch_with_follow_ups, feed, task, round)))
            while under_way:
                bar.update(_save_oldest(under_way))
        except KeyboardInterrupt:
            feeds[0].gate.budget.stopped.set()
            wait([future for _, _, future in under_way if not future.cancel()], GRACE_S)
            for feed, _, future in under_way:
                for batch in (
                    future.result() if future.done() and not future.cancelled() and not future.exception() else ()
                ):
                    feed.remote.emit(batch)
            raise


def _save_oldest(under_way: UnderWay) -> int:
    """It stays in line until it is saved, so that Ctrl-C cannot lose it."""
    done = _save(*under_way[0])
    under_way.popleft()
    return done


def _fetch_with_follow_ups(feed: Feed, task: Task, round: Round) -> list[Batch]:
    batches = [_fetch(feed, task)]
    for follow_up in batches[0].follow_ups if round.with_follow_ups else ():
        with suppress(OutOfRequests, RequestError, ShapeError):  # It is due again in its own round.
            batches.append(_fetch(feed, follow_up))
    return batches


def _fetch(feed: Feed, task: Task) -> Batch:
    kind = type(task)
    # One request at a time, until one has shown whether the token may make them at all.
    with feed.probe if task.if_forbidden and kind not in feed.permitted else nullcontext():
        try:
            batch = task.fetch() if feed.permitted.get(kind, True) else Batch()
            feed.failed_downloads[kind] = 0
        except DownloadError as error:
            # A firewall may let the API through and not its storage. The runs are whole without their logs.
            feed.failed_downloads[kind], batch = feed.failed_downloads.get(kind, 0) + 1, Batch()
            if feed.failed_downloads[kind] >= MAX_FAILED_DOWNLOADS and feed.permitted.get(kind, True):
                feed.permitted[kind] = False
                say(f"{feed.name}: logs were not fetched: {error}")
        except RequestError as error:
            if error.status != 403 or not task.if_forbidden:
                raise
            feed.permitted[kind], batch = False, Batch()
            if task.if_forbidden not in feed.remote.client.warned:
                feed.remote.client.warned.add(task.if_forbidden)
                say(f"{feed.name}: {task.if_forbidden}")
        feed.permitted.setdefault(kind, True)
        return batch


def _save(feed: Feed, task: Task, future: Future[list[Batch]]) -> int:
    """Returns 1 if the task was done."""
    if feed.error and future.cancel():
        return 0
    # The runs are whole without the extras, so running out of requests for those leaves nothing incomplete.
    with feed.guard() if isinstance(task, RunTask) or feed.needs_all else suppress(OutOfRequests):
        try:
            batches = future.result()
        except OutOfRequests:
            feed.cut_off.add(task.key)
            raise
        except (RequestError, ShapeError) as error:
            _note_failure(feed, task, error)
            return 0
        feed.failures_in_a_row = 0
        for batch in batches:
            feed.remote.emit(batch)
        return 1
    return 0


def _note_failure(feed: Feed, task: Task, error: Exception) -> None:
    feed.last_failure = str(error)
    if not isinstance(task, RunTask):
        if feed.permitted.get(type(task), True):
            say(f"{feed.name}: {task.need.value.lower()} were not fetched: {error}")
        feed.permitted[type(task)] = False
        return
    ledger, feed.has_failures = feed.remote.ledger, True
    if task.run.run_key not in ledger.stubborn:
        feed.failures_in_a_row += 1
        ledger.stubborn = [*ledger.stubborn[-MAX_STUBBORN_RUNS:], task.run.run_key]
    if isinstance(error, AuthError) or feed.failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
        raise error
    say(f"{feed.name}: run {task.run.run_id}: {error}")
