"""Lists a repository's runs without losing any to GitHub's cap, its lagging index or its silent re-runs.

The newest runs come from the unfiltered list, which never lags. Older ones come from *segments*: filtered queries of
up to ten pages, each starting where the one before was cut off. A segment is asked again word for word, so that its
ETags hold, until its runs are too old to be re-run. Its span is then *closed*, and is never listed again.

The ledger's memo holds the unfiltered list's first page as `head`, the open `segments`, and the `closed` spans.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict, cast
from urllib.parse import quote, urlsplit

from ciquery.core.times import DAY, MINUTE, SECOND, Span, holes, iso, union
from ciquery.model.rows import Json, Run
from ciquery.providers.github.rows import run_row
from ciquery.providers.http import RequestError
from ciquery.providers.limits import OutOfRequests
from ciquery.providers.remote import Remote
from ciquery.providers.values import expecting

PER_PAGE = 100
MAX_PAGES = 10
"""GitHub cuts a filtered list off after this many pages."""
MAX_UNFILTERED_PAGES = 390
RERUN_WINDOW = 30 * DAY
"""GitHub allows a re-run for this long after a run was created."""
SMALL_SEGMENT_RUNS = 500
CLOCK_SKEW = 10 * MINUTE


class PageMemo(TypedDict):
    """What the ledger keeps of a page. It stands in for the page when GitHub answers that it is unchanged."""

    etag: str | None
    count: int
    skipped: NotRequired[int]
    """How many of its records could not be read."""
    total: int
    """How many runs the whole list has, by GitHub's count."""
    more: bool
    """Whether it links to a next page."""
    oldest: int | None
    newest: int | None
    running: list[int]
    """The keys of its unfinished runs."""


# The query asked for `query_from` to `to`. Its pages reach back to `from`, which is later if they were cut off.
Segment = TypedDict("Segment", {"query_from": int, "from": int, "to": int, "listed_at": int, "pages": list[PageMemo]})


@dataclass
class Page:
    memo: PageMemo
    runs: list[Run] | None
    """None if GitHub answered that the page is unchanged."""


@dataclass
class Listing(Remote):
    """The part of the GitHub remote that lists runs."""

    active_workflows: set[str] = field(default_factory=set)
    """The ids of the enabled workflows, once a fetch for a verdict has asked for them."""
    unfiltered_pages: int = 0
    """How many pages of the unfiltered list have been read."""
    unfiltered_back_to: int | None = None
    """The time of the oldest run on the pages that have been read. None once the list has ended."""
    _head: Page = field(default_factory=lambda: Page(cast(PageMemo, {}), None))
    """The first unfiltered page. It is empty until `begin` has fetched it."""
    _head_span: Span = (0, 0)
    """The span of time that the first unfiltered page covers in full."""
    _cross_checked: bool = False
    """Whether this sync has compared a filtered list with the unfiltered one."""
    _new_name: str | None = None

    @property
    def root(self) -> str:
        return f"/repos/{self._new_name or self.source.name}"

    def path(self, *parts: str) -> str:
        return "/".join([self.root, *(quote(part, safe="") for part in parts)])

    @property
    def server(self) -> str:
        api_host = urlsplit(self.client.base_url).hostname or ""
        return self.ledger.identity.get("server") or api_host.removeprefix("api.")

    @property
    def _memo(self) -> Json:
        return self.ledger.memo

    def _page(self, number: int, query: Span | None, known: PageMemo | None = None) -> Page:
        """Fetches a page of the runs created in `query`, or of the unfiltered list. `known` is its last memo."""
        params: Json = {"per_page": PER_PAGE, "page": number}
        if query:
            params["created"] = f"{iso(query[0])}..{iso(query[1] - 1)}"
        etag = known["etag"] if known else None
        reply = self.client.get(f"{self.root}/actions/runs", params, etag=etag or None)
        if known and reply.status == 304:
            return Page(known, None)
        with expecting("GitHub's list of runs"):
            records = reply.body["workflow_runs"]
            runs = self.readable(records, lambda run: run_row(run, self.server))
            created = [run.reported_created_at or 0 for run in runs]
            memo: PageMemo = {
                "etag": reply.headers.get("etag"),
                "count": len(records),
                "skipped": len(records) - len(runs),
                "total": int(re.sub(r"\D", "", str(reply.body.get("total_count"))) or 0),
                "more": bool(reply.next_url),
                "oldest": min(created, default=None),
                "newest": max(created, default=None),
                "running": [run.run_key for run in runs if run.reported_outcome == "running"],
            }
        return Page(memo, runs)

    def _deliver_page(self, page: Page) -> None:
        self.deliver(page.runs or [])
        self.seen_running.update(page.memo["running"])
        if page.runs:  # Any new run may be of a new or renamed workflow, so their names are due again.
            self._memo.pop("workflows_at", None)

    def begin(self) -> None:
        self.ledger.memo = {"segments": [], "closed": []} | self._memo
        known = self._memo.get("head")
        # Runs outside the window were not kept, so "unchanged" only counts if the window has not grown.
        if known and holes((max(self.window[0], known["from"]), (known["newest"] or 0) + 1), self.ledger.listed):
            known = None
        self._head = head = self._page(1, None, known)
        self._deliver_page(head)
        self._note_unfiltered(head)
        has_every_run = head.memo["count"] < PER_PAGE and not head.memo["more"]
        start = 0 if has_every_run or head.memo["oldest"] is None else head.memo["oldest"] + SECOND
        self._head_span = (start, self.now)
        self._memo["head"] = {**head.memo, "from": head.memo["oldest"] or 0}
        self.mark_listed(self._head_span)
        # After a rename, the new name saves a redirect on every request.
        name = self.ledger.identity.get("source") or ""
        if re.fullmatch(r"[\w-][\w.-]*/[\w.-]*[\w-]", name):
            self._new_name = name

    def _note_unfiltered(self, page: Page) -> None:
        self.unfiltered_pages += 1
        self.unfiltered_back_to = page.memo["oldest"] if page.memo["count"] == PER_PAGE else None

    def next_unfiltered_page(self) -> list[Run]:
        page = self._page(self.unfiltered_pages + 1, None)
        self._deliver_page(page)
        self._note_unfiltered(page)
        return page.runs or []

    def _listed_before(self, listed_since: int) -> list[Segment]:
        return [segment for segment in self._memo.get("segments", ()) if segment["listed_at"] < listed_since]

    def relisting_cost(self, listed_since: int) -> int:
        return sum(len(segment["pages"]) for segment in self._listed_before(listed_since))

    def list_runs(self, window: Span, listed_since: int) -> Iterator[None]:
        self._drop_small_last_segment(window)
        while True:
            stale = self._stale_segments(window, listed_since)
            gaps = self._holes(window)
            newest = max(stale, key=lambda segment: segment["to"], default=None)
            if gaps and (newest is None or gaps[-1][1] > newest["to"]):
                self._list_hole(gaps[-1])
            elif newest:
                self._list_segment((newest["query_from"], newest["to"]), newest)
            else:
                return
            yield

    def _stale_segments(self, window: Span, listed_since: int) -> list[Segment]:
        """The segments in the window that must be listed again, unless the first unfiltered page covers them."""
        stale = []
        for segment in self._listed_before(listed_since):
            is_in_window = segment["from"] < window[1] and segment["to"] > window[0]
            if is_in_window and holes((segment["from"], segment["to"]), [self._head_span]):
                stale.append(segment)
        return stale

    def _holes(self, window: Span) -> list[Span]:
        """The parts of the window that no segment, no closed span and not the first unfiltered page covers."""
        covered = [(segment["from"], segment["to"]) for segment in self._memo["segments"]]
        return holes(window, [*covered, *self._memo["closed"], self._head_span])

    def _drop_small_last_segment(self, window: Span) -> None:
        """Forgets a small segment that ends where the newest hole starts, so that one query lists both.

        Frequent syncs would otherwise leave many segments, each with a half-empty last page.
        """
        for start, _ in self._holes(window)[-1:]:
            for segment in self._listed_before(self.ledger.round_started_at or 0):
                is_small = sum(page["count"] for page in segment["pages"]) < SMALL_SEGMENT_RUNS
                if is_small and segment["to"] == start and segment["from"] >= window[0]:
                    self._memo["segments"].remove(segment)

    def _list_hole(self, hole: Span) -> None:
        # Overlapping the unfiltered page shows whether the search index is behind.
        at_head = not self._cross_checked and hole[1] >= self._head_span[0] and self.reaches_now
        self._cross_checked |= at_head
        query = (hole[0], self.window[1]) if at_head else hole
        self._list_segment(query, None, cross_check=at_head)

    def _fetch_pages(self, query: Span, floor: int, known: list[PageMemo], pages: list[Page]) -> None:
        """Fills `pages` with an unbroken series from the first on, even if a later one raises."""
        while len(pages) < MAX_PAGES and not (pages and self._are_enough(pages, floor)):
            expected = len(known) or (math.ceil(pages[0].memo["total"] / PER_PAGE) if pages else 0)
            pages_left = min(expected, MAX_PAGES) - len(pages)
            count = max(1, int(min(pages_left, self.client.limiter.left)))
            futures = [
                self.pool.submit(self._page, index + 1, query, known[index] if index < len(known) else None)
                for index in range(len(pages), len(pages) + count)
            ]
            for future in futures:
                pages.append(future.result())
                self._deliver_page(pages[-1])

    def _are_enough(self, pages: list[Page], floor: int) -> bool:
        """Whether no further page is needed: the list has ended, or all that is older, back to `floor`, is closed."""
        oldest = pages[-1].memo["oldest"]
        return (
            self._reach_end_of_list(pages)
            or oldest is None
            or not holes((floor, oldest + SECOND), self._memo["closed"])
        )

    @staticmethod
    def _reach_end_of_list(pages: list[Page]) -> bool:
        """Whether these pages hold the query's whole list, and were not cut off."""
        last = pages[-1].memo
        count = sum(page.memo["count"] for page in pages)
        if last["more"] or count >= MAX_PAGES * PER_PAGE:
            return False
        return last["count"] < PER_PAGE or count >= pages[0].memo["total"]

    def _list_segment(self, query: Span, old: Segment | None, cross_check: bool = False) -> None:
        """Lists the runs created in `query`, and records that as a segment in place of `old`.

        With `cross_check`, the unfiltered list supplies the runs that a lagging search index leaves out.
        """
        floor = old["from"] if old else query[0]
        known = [page for page in (old["pages"] if old else ()) if self._is_open(floor, page)]
        pages: list[Page] = []
        try:
            self._fetch_pages(query, floor, known, pages)
            if self._have_missed_runs(pages):
                first_keys = _run_keys(pages)
                pages = []
                self._fetch_pages(query, floor, [], pages)
                if len(first_keys | _run_keys(pages)) < _expected_runs(pages) and query[0] < self.now - RERUN_WINDOW:
                    self._mark_doubtful((query[0], min(query[1], self.now - RERUN_WINDOW)))
        except (OutOfRequests, RequestError):
            if pages and not (cross_check and self._lags(self._head, pages, query)):
                self._record_segment(query, pages, old, finished=False)
            raise
        if cross_check:
            self._follow_unfiltered(pages, query)
        self._record_segment(query, pages, old, finished=True)

    def _is_open(self, floor: int, page: PageMemo) -> bool:
        """Whether a known page, or one after it, may hold runs whose span is not closed."""
        return page["newest"] is None or bool(holes((floor, page["newest"] + SECOND), self._memo["closed"]))

    def _have_missed_runs(self, pages: list[Page]) -> bool:
        """Whether a whole list that was just read has fewer runs than GitHub counted.

        Pages shift when runs come or go while they are read, and the index differs between calls.
        """
        all_fresh = all(page.runs is not None for page in pages)
        return all_fresh and self._reach_end_of_list(pages) and len(_run_keys(pages)) < _expected_runs(pages)

    def _start_of(self, query: Span, pages: list[Page]) -> int:
        """The time back to which these pages list every run.

        A cut-off listing may have split its oldest second, so that second is left for the next segment.
        """
        oldest = min((page.memo["oldest"] for page in pages if page.memo["oldest"]), default=None)
        return (
            query[0]
            if oldest is None or self._reach_end_of_list(pages)
            else max(query[0], min(oldest + SECOND, query[1]))
        )

    def _lags(self, unfiltered: Page, pages: list[Page], query: Span) -> bool:
        """Whether the filtered pages lack runs that an unfiltered page has, which means that the index is behind."""
        start = self._start_of(query, pages)
        listed = _run_keys(pages)
        inside = (run for run in unfiltered.runs or () if start <= (run.reported_created_at or 0) < query[1])
        # The very newest runs may be a moment ahead of even a healthy index.
        return any(run.run_key not in listed for run in list(inside)[-PER_PAGE // 2 :])

    def _follow_unfiltered(self, pages: list[Page], query: Span) -> None:
        """Reads on in the unfiltered list for as long as it shows runs that the filtered pages lack."""
        page = self._head
        number = 1
        if page.runs is None:
            page = self._page(1, None)
            self._deliver_page(page)
        while self._lags(page, pages, query) and page.memo["count"] == PER_PAGE:
            number += 1
            if number > MAX_UNFILTERED_PAGES:
                self._mark_doubtful((query[0], cast(int, page.memo["oldest"])))  # A full page has an oldest run.
                return
            page = self._page(number, None)
            self._deliver_page(page)

    def _mark_doubtful(self, span: Span) -> None:
        self.ledger.doubtful = union([*self.ledger.doubtful, span])

    def _record_segment(self, query: Span, pages: list[Page], old: Segment | None, finished: bool) -> None:
        """Notes in the ledger what these pages cover, and closes the part that is too old to be re-run."""
        start = self._start_of(query, pages)
        if start >= query[1] and finished:
            start = query[1] - SECOND  # More runs in one second than GitHub will show.
            self._mark_doubtful((start, query[1]))
        segments: list[Segment] = [item for item in self._memo["segments"] if item is not old]
        if start < query[1]:
            memos = [page.memo for page in pages]
            segments.append(
                {"query_from": query[0], "from": start, "to": query[1], "listed_at": self.now, "pages": memos}
            )
        final_before = (self.now - RERUN_WINDOW - CLOCK_SKEW) // SECOND * SECOND
        newly_closed = (max(start, self.window[0]), min(query[1], self.window[1], final_before))
        closed = self._memo["closed"] = union([*self._memo["closed"], newly_closed])
        self._memo["segments"] = [item for item in segments if holes((item["from"], item["to"]), closed)]
        self.mark_listed((start, query[1]))


def _run_keys(pages: list[Page]) -> set[int]:
    return {run.run_key for page in pages for run in page.runs or ()}


def _expected_runs(pages: list[Page]) -> int:
    """How many runs the pages should hold together: GitHub's count, less the records that could not be read."""
    return pages[0].memo["total"] - sum(page.memo.get("skipped", 0) for page in pages)
