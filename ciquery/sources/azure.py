"""Fetches from Azure Pipelines."""

import base64
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from ciquery.schema import Row, update_of
from ciquery.sources import azure_rows
from ciquery.sources.http import RequestError
from ciquery.sources.remote import Remote, gone, token_from
from ciquery.sources.values import expecting
from ciquery.times import DAY, HOUR, MINUTE, SECOND, Span, holes, iso

VERSION = {"api-version": "7.1"}
PAGE_SIZE = 1000
GONE = (204, 404, 410)
OVERLAP = HOUR
"""Listed again each time, in case the server's clock is behind ours or a build showed up late."""


def credentials() -> tuple[str | None, dict[str, str]]:
    variable, token = token_from("AZURE_DEVOPS_EXT_PAT", "SYSTEM_ACCESSTOKEN")
    headers = {"Accept": "application/json"}
    if variable == "AZURE_DEVOPS_EXT_PAT":
        headers["Authorization"] = "Basic " + base64.b64encode(f":{token}".encode()).decode()
    elif token:
        headers["Authorization"] = f"Bearer {token}"
    return token, headers


class Azure(Remote):
    def begin(self) -> None:
        self.ledger.memo.setdefault("changes_from", self.ledger.listed[0][0] if self.ledger.listed else self.now)
        start, end = self.window
        if self.ledger.listed_until is not None:
            start = max(start, min(self.ledger.listed_until, end) - OVERLAP)
        for runs, reached in self._pages((start, end), "queueTime", "reported_created_at"):
            self.mark_listed((reached, end))
            self.runs_per_day = len(runs) * DAY / max(end - reached, MINUTE)
            if reached < end:
                return

    def list_runs(self, window: Span, listed_since: int) -> Iterator[None]:
        for hole in reversed(holes(window, self.ledger.listed)):
            for _, reached in self._pages(hole, "queueTime", "reported_created_at"):
                self.mark_listed((reached, hole[1]))
                yield
        if self.relisting_cost(listed_since):
            # A re-run keeps its place in the queue order, but finishes anew.
            changed = (self.ledger.memo["changes_from"] - OVERLAP, self.now + OVERLAP)
            for _ in self._pages(changed, "finishTime", "reported_finished_at"):
                yield
            self.ledger.memo["changes_from"] = self.now

    def relisting_cost(self, listed_since: int) -> int:
        return int(self.ledger.memo["changes_from"] < listed_since)

    def _pages(self, window: Span, order: str, column: str) -> Iterator[tuple[list[Row], int]]:
        """Delivers pages, newest first, and yields each with the time back to which the window is now listed."""
        start, end = window
        reached, token = end, None
        seen_keys: set[int] = set()
        tokens: set[str] = set()
        while True:
            params = {"minTime": iso(start - SECOND), "maxTime": iso(end + SECOND), "$top": PAGE_SIZE}
            params |= {"queryOrder": f"{order}Descending", "continuationToken": token}
            reply = self.client.get("/_apis/build/builds", VERSION | params)
            with expecting("Azure's list of builds"):
                runs = [azure_rows.build_row(build, self.client.base_url) for build in reply.body["value"]]
            self.deliver(runs)
            token = reply.headers.get("x-ms-continuationtoken")
            if not token:
                yield runs, start
                return
            keys = {run["run_key"] for run in runs}
            reached = min([reached, *(run[column] + 1 for run in runs if run[column])])
            yield runs, max(start, reached)
            if token in tokens or (keys and keys <= seen_keys):
                if reached >= end:
                    raise RequestError("Azure's list of builds keeps leading back to the same page.")
                end, token, tokens, seen_keys = reached, None, set(), set()
            else:
                tokens.add(token)
                seen_keys |= keys

    def _get(self, run: Row, *path: str) -> Any:
        parts = "/".join(quote(part, safe="") for part in (run["run_id"], *path))
        return self.client.get(f"/_apis/build/builds/{parts}", VERSION, allow=GONE).body

    def fetch_run(self, run: Row) -> Row:
        build = self._get(run)
        return gone(run) if build is None else azure_rows.build_row(build, self.client.base_url)

    def fetch_details(self, run: Row) -> Row:
        timeline = self._get(run, "timeline")
        if timeline is None:
            return gone(run)
        jobs = azure_rows.job_rows(timeline, run["url"])
        if self.is_settling(run, jobs):
            return update_of(run, jobs=jobs)
        details = update_of(run, details_until=run["reported_finished_at"], **azure_rows.evidence(timeline, jobs))
        waiting, fetched = azure_rows.earlier_timelines(timeline), set()
        while waiting:
            fetched.add(timeline_id := waiting.pop())
            if (earlier := self._get(run, "timeline", timeline_id)) is not None:
                jobs += azure_rows.job_rows(earlier, run["url"])
                waiting |= azure_rows.earlier_timelines(earlier) - fetched
        if len({(job["job_id"], job["attempt"]) for job in jobs}) < details["jobs_expected"]:
            details |= gone(run)
        return details | {"jobs": jobs}
