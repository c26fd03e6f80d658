"""Carries out a plan: workers fetch and parse, the calling thread saves."""

from collections import deque
from concurrent.futures import Future, wait
from contextlib import nullcontext, suppress
from typing import NamedTuple

from ciquery.ingest.feeds import Feed, progress, say
from ciquery.ingest.planner import Round
from ciquery.providers.http import AuthError, DownloadError, RequestError
from ciquery.providers.limits import OutOfRequests
from ciquery.providers.tasks import Batch, RunTask, Task
from ciquery.providers.values import ShapeError

MAX_FAILURES_IN_A_ROW = 12
MAX_FAILED_DOWNLOADS = 5
MAX_FAILED_RUNS_REMEMBERED = 200
QUEUED_PER_WORKER = 16
REQUESTS_KEPT_PER_TASK = 4
"""Near the end of a budget, many half-fetched runs would use it up and finish none. So fewer are started at once."""
GRACE_S = 1
"""After Ctrl-C, the requests that were already sent get this long to finish."""


class Started(NamedTuple):
    """A task that was handed to the workers, and is not saved yet."""

    feed: Feed
    task: Task
    future: Future[list[Batch]]


def execute(tasks: list[Task], round: Round, feeds: list[Feed], concurrency: int) -> None:
    """Fetches the tasks on the workers, and saves their results in the order of the list."""
    feed_of = {feed.remote.source: feed for feed in feeds}
    under_way: deque[Started] = deque()
    is_bulk = isinstance(tasks[-1], RunTask) and not feeds[0].is_for_verdict
    with progress(round.need.value, len(tasks), delay=0 if is_bulk else 0.5) as bar:
        try:
            for task in tasks:
                feed = feed_of[task.remote.source]
                room = max(1, min(QUEUED_PER_WORKER * concurrency, feed.limiter.left / REQUESTS_KEPT_PER_TASK))
                while len(under_way) >= room:
                    bar.update(_save_oldest(under_way))
                if feed.is_active:
                    feed.tried.add(task.key)
                    future = feed.remote.pool.submit(_fetch_with_follow_ups, feed, task, round)
                    under_way.append(Started(feed, task, future))
            while under_way:
                bar.update(_save_oldest(under_way))
        except KeyboardInterrupt:
            feeds[0].limiter.budget.stopped.set()
            _save_finished(under_way)
            raise


def _save_finished(under_way: deque[Started]) -> None:
    """After Ctrl-C: cancels the tasks that have not begun, and saves those that finish in time."""
    running = [started.future for started in under_way if not started.future.cancel()]
    wait(running, GRACE_S)
    for feed, _, future in under_way:
        if future.done() and not future.cancelled() and not future.exception():
            for batch in future.result():
                feed.remote.emit(batch)


def _save_oldest(under_way: deque[Started]) -> int:
    """Saves the oldest task as `_save` does. It stays in the queue until then, so that Ctrl-C cannot lose it."""
    done = _save(*under_way[0])
    under_way.popleft()
    return done


def _fetch_with_follow_ups(feed: Feed, task: Task, round: Round) -> list[Batch]:
    batches = [_fetch(feed, task)]
    if not round.with_follow_ups:
        return batches
    for follow_up in batches[0].follow_ups:
        with suppress(OutOfRequests, RequestError, ShapeError):  # It is due again in its own round.
            batches.append(_fetch(feed, follow_up))
    return batches


def _fetch(feed: Feed, task: Task) -> Batch:
    """Fetches a task. A kind of task that the token may not make, or whose downloads keep failing, is given up."""
    kind = type(task)
    # One request at a time, until one has shown whether the token may make them at all.
    may_be_forbidden = task.if_forbidden and kind not in feed.permitted
    with feed.first_request_lock if may_be_forbidden else nullcontext():
        try:
            batch = task.fetch() if feed.permitted.get(kind, True) else Batch()
            feed.failed_downloads[kind] = 0
        except DownloadError as error:
            # A firewall may let the API through and not its storage. The runs are whole without their logs.
            batch = Batch()
            feed.failed_downloads[kind] = feed.failed_downloads.get(kind, 0) + 1
            if feed.failed_downloads[kind] >= MAX_FAILED_DOWNLOADS and feed.permitted.get(kind, True):
                feed.permitted[kind] = False
                say(f"{feed.name}: logs were not fetched: {error}")
        except RequestError as error:
            if error.status != 403 or not task.if_forbidden:
                raise
            batch = Batch()
            feed.permitted[kind] = False
            if task.if_forbidden not in feed.remote.client.warned:
                feed.remote.client.warned.add(task.if_forbidden)
                say(f"{feed.name}: {task.if_forbidden}")
        feed.permitted.setdefault(kind, True)
        return batch


def _save(feed: Feed, task: Task, future: Future[list[Batch]]) -> int:
    """Waits for a task and saves its result. Returns how many tasks the progress bar should count: 1 or 0."""
    if feed.error and future.cancel():
        return 0
    # The runs are whole without the extras, so running out of requests for those leaves nothing incomplete.
    with feed.guard() if isinstance(task, RunTask) or feed.is_for_verdict else suppress(OutOfRequests):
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
    """Reports a failed task. Raises if the source should be given up, as after many failures in a row."""
    feed.last_failure = str(error)
    if not isinstance(task, RunTask):
        if feed.permitted.get(type(task), True):
            say(f"{feed.name}: {task.need.value.lower()} were not fetched: {error}")
        feed.permitted[type(task)] = False
        return
    feed.has_failures = True
    ledger = feed.remote.ledger
    if task.run.run_key not in ledger.stubborn:
        feed.failures_in_a_row += 1
        ledger.stubborn = [*ledger.stubborn[-MAX_FAILED_RUNS_REMEMBERED:], task.run.run_key]
    if isinstance(error, AuthError) or feed.failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
        raise error
    say(f"{feed.name}: run {task.run.run_id}: {error}")
