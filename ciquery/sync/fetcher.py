"""Works through a backlog: workers fetch and parse, the calling thread saves."""

import math
from collections import deque
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from enum import Enum

import pyarrow as pa

from ciquery.schema import Row
from ciquery.sources.batch import Batch
from ciquery.sources.http import AuthError, OutOfRequests, RequestError
from ciquery.sources.values import ShapeError
from ciquery.sync.console import progress, say
from ciquery.sync.feeds import Feed
from ciquery.text import matches

MAX_FAILURES_IN_A_ROW = 12
MAX_STUBBORN_RUNS = 200
QUEUED_PER_WORKER = 16


class Want(Enum):
    STATE = "Unfinished runs"
    DETAILS = "Jobs"
    DETAILS_AND_ERRORS = "Jobs and errors"
    ERROR = "Error messages"


def fetch_all(want: Want, items: pa.Table, feeds: list[Feed], concurrency: int) -> None:
    under_way: deque[tuple[Feed, Row, Future[list[Row]]]] = deque()
    has_work = len(items) and any(feed.is_active for feed in feeds)
    with progress(want.value, len(items), delay=0 if has_work else math.inf) as bar:
        for item in (row for batch in items.to_batches(1000) for row in batch.to_pylist()):
            feed = feeds[item["remote"]]
            # Near the end of a budget, many half-fetched runs would use it up and finish none.
            room = max(1, min(QUEUED_PER_WORKER * concurrency, feed.remote.client.gate.left / 4))
            while len(under_way) >= room:
                bar.update(_collect(want, *under_way.popleft()))
            if want is Want.STATE and item["run_key"] in feed.remote.seen:
                bar.update()
            elif feed.is_active and _identity(want, item) not in feed.failed:
                under_way.append((feed, item, feed.remote.pool.submit(_fetch, want, feed, item)))
        while under_way:
            bar.update(_collect(want, *under_way.popleft()))


def _identity(want: Want, item: Row) -> tuple[object, ...]:
    return want is Want.STATE, item["run_key"], item.get("job_id")


def _fetch(want: Want, feed: Feed, item: Row) -> list[Row]:
    if want is Want.STATE:
        return [feed.remote.fetch_run(item)]
    if want is Want.ERROR:
        return _fetch_error(feed, item)
    sightings = [feed.remote.fetch_details(item)]
    for job in filter(lambda job: job.get("error_ref"), sightings[0]["jobs"]):
        if matches(job["job"], feed.remote.project.gate_jobs):
            job["error_checked"] = True  # A gate's message only says that another job failed.
        elif want is Want.DETAILS_AND_ERRORS and not job.get("carried_over"):
            with suppress(OutOfRequests, RequestError, ShapeError):  # A later pass asks again.
                sightings += _fetch_error(feed, item | job)
    return sightings


def _fetch_error(feed: Feed, job: Row) -> list[Row]:
    # One request at a time, until one has shown whether the token may read them at all.
    with feed.probe if feed.reads_errors is None else nullcontext():
        if feed.reads_errors is False:
            return []
        try:
            sighting = feed.remote.fetch_error(job)
        except RequestError as error:
            if error.status != 403:
                raise
            feed.reads_errors = False
            say(f"{feed.name}: the token lacks `checks: read`, so causes stay unknown and timeouts look like cancels.")
            return []
        feed.reads_errors = True
        return [sighting]


def _collect(want: Want, feed: Feed, item: Row, future: Future[list[Row]]) -> int:
    """Returns 1 if the item was saved."""
    if feed.error and future.cancel():
        return 0
    with feed.guard():
        try:
            sightings = future.result()
        except (RequestError, ShapeError) as error:
            _note_failure(want, feed, item, error)
            return 0
        feed.failures_in_a_row = 0
        if want is Want.STATE:
            feed.remote.seen.add(item["run_key"])
        feed.remote.emit(Batch(sightings))
        return 1
    return 0


def _note_failure(want: Want, feed: Feed, item: Row, error: Exception) -> None:
    ledger, key = feed.remote.ledger, item["run_key"]
    feed.failed.add(_identity(want, item))
    if key not in ledger.stubborn:
        feed.failures_in_a_row += 1
        ledger.stubborn = [*ledger.stubborn[-MAX_STUBBORN_RUNS:], key]
    if isinstance(error, AuthError) or feed.failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
        raise error
    say(f"{feed.name}: run {item['run_id']}: {error}")
