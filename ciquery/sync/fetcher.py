"""Works through a backlog: workers fetch and parse, the calling thread saves."""

import math
from collections import deque
from concurrent.futures import Future
from enum import Enum

import pyarrow as pa

from ciquery.schema import Row
from ciquery.sources.batch import Batch
from ciquery.sources.http import AuthError, RequestError
from ciquery.sources.remote import Remote
from ciquery.sources.values import ShapeError
from ciquery.sync.console import progress, say
from ciquery.sync.feeds import Feed
from ciquery.text import matches

MAX_FAILURES_IN_A_ROW = 12
MAX_STUBBORN_RUNS = 200
QUEUED_PER_WORKER = 32


class Want(Enum):
    STATE = "Unfinished runs"
    DETAILS = "Jobs"
    ERROR = "Error messages"


def fetch_all(want: Want, items: pa.Table, feeds: list[Feed], concurrency: int, scope: str = "") -> None:
    under_way: deque[tuple[Feed, Row, Future[Row]]] = deque()
    has_work = len(items) and any(feed.is_active for feed in feeds)
    with progress(want.value + scope, len(items), delay=0 if has_work else math.inf) as bar:
        for item in (row for batch in items.to_batches(1000) for row in batch.to_pylist()):
            feed = feeds[item["remote"]]
            # Near the end of a budget, many half-fetched runs would use it up and finish none.
            room = max(1, min(QUEUED_PER_WORKER * concurrency, feed.remote.client.gate.left / 4))
            if want is Want.ERROR and feed.reads_errors is None:
                room = 1  # One request shows whether the token may read them at all.
            while len(under_way) >= room:
                bar.update(_collect(want, *under_way.popleft()))
            if want is Want.STATE and item["run_key"] in feed.remote.seen:
                bar.update()
            elif feed.is_active and _is_worth_trying(want, feed, item):
                under_way.append((feed, item, feed.remote.pool.submit(_fetch, want, feed.remote, item)))
        while under_way:
            bar.update(_collect(want, *under_way.popleft()))


def _identity(want: Want, item: Row) -> tuple[object, ...]:
    return want, item["run_key"], item.get("job_id")


def _is_worth_trying(want: Want, feed: Feed, item: Row) -> bool:
    return _identity(want, item) not in feed.failed and not (want is Want.ERROR and feed.reads_errors is False)


def _fetch(want: Want, remote: Remote, item: Row) -> Row:
    if want is Want.STATE:
        return remote.fetch_run(item)
    if want is Want.ERROR:
        return remote.fetch_error(item)
    details = remote.fetch_details(item)
    for job in details["jobs"]:
        if job.get("error_ref") and matches(job["job"], remote.project.gate_jobs):
            job["error_checked"] = True  # A gate's message only says that another job failed.
    return details


def _collect(want: Want, feed: Feed, item: Row, future: Future[Row]) -> int:
    """Returns 1 if the item was saved."""
    if feed.error and future.cancel():
        return 0
    with feed.guard():
        try:
            run = future.result()
        except (RequestError, ShapeError) as error:
            _note_failure(want, feed, item, error)
            return 0
        feed.failures_in_a_row = 0
        if want is Want.ERROR:
            feed.reads_errors = True
        elif want is Want.STATE:
            feed.remote.seen.add(item["run_key"])
        feed.remote.emit(Batch([run]))
        return 1
    return 0


def _note_failure(want: Want, feed: Feed, item: Row, error: Exception) -> None:
    if want is Want.ERROR and isinstance(error, RequestError) and error.status == 403:
        if feed.reads_errors is not False:
            say(f"{feed.name}: the token lacks `checks: read`, so causes stay unknown and timeouts look like cancels.")
        feed.reads_errors = False
        return
    ledger, key = feed.remote.ledger, item["run_key"]
    feed.failed.add(_identity(want, item))
    if key not in ledger.stubborn:
        feed.failures_in_a_row += 1
        ledger.stubborn = [*ledger.stubborn[-MAX_STUBBORN_RUNS:], key]
    if isinstance(error, AuthError) or feed.failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
        raise error
    say(f"{feed.name}: run {item['run_id']}: {error}")
