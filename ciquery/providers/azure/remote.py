"""How to reach Azure Pipelines, and list its builds."""

import base64
from collections.abc import Iterator
from typing import NamedTuple

from ciquery.core.sources import Source
from ciquery.core.text import matches
from ciquery.core.times import DAY, HOUR, SECOND, Span, holes, iso
from ciquery.model.ledger import FIRST_SYNC_DAYS
from ciquery.providers.azure import rows
from ciquery.providers.azure.tasks import VERSION, Log, State, Timeline
from ciquery.providers.http import RequestError
from ciquery.providers.remote import Remote, token_from
from ciquery.providers.values import expecting

PAGE_SIZE = 1000
OVERLAP = HOUR
"""This much is listed again each time, in case the server's clock is behind ours or a build showed up late."""


class Order(NamedTuple):
    """A time by which builds can be listed: Azure's name for it, and ours."""

    api_field: str
    column: str


BY_QUEUE_TIME = Order("queueTime", "reported_created_at")
BY_FINISH_TIME = Order("finishTime", "reported_finished_at")


class Azure(Remote):
    token_hint = "Check AZURE_DEVOPS_EXT_PAT (scope: Build, read)."
    tasks = (State, Timeline, Log)
    needs_log_ref = True

    @staticmethod
    def api_url(source: Source) -> str:
        return str(source.url)

    @staticmethod
    def credentials(url: str) -> tuple[str | None, dict[str, str]]:
        variable, token = token_from("AZURE_DEVOPS_EXT_PAT", "SYSTEM_ACCESSTOKEN")
        headers = {"Accept": "application/json"}
        if variable == "AZURE_DEVOPS_EXT_PAT":
            headers["Authorization"] = "Basic " + base64.b64encode(f":{token}".encode()).decode()
        elif token:
            headers["Authorization"] = f"Bearer {token}"
        return token, headers

    def begin(self) -> None:
        self.ledger.memo.setdefault("changes_from", self.ledger.listed[0][0] if self.ledger.listed else self.now)
        start, end = self.window
        if self.ledger.listed_until is not None:
            start = max(start, min(self.ledger.listed_until, end) - OVERLAP)
        for reached in self._pages((start, end), BY_QUEUE_TIME):
            self.mark_listed((reached, end))
            if reached < end:
                return

    def list_runs(self, window: Span, listed_since: int) -> Iterator[None]:
        for hole in reversed(holes(window, self.ledger.listed)):
            for reached in self._pages(hole, BY_QUEUE_TIME):
                self.mark_listed((reached, hole[1]))
                yield
        if self.relisting_cost(listed_since):
            # A re-run keeps its place in the queue order, but finishes anew.
            changed = (self.ledger.memo["changes_from"] - OVERLAP, self.now + OVERLAP)
            for _ in self._pages(changed, BY_FINISH_TIME):
                yield
            self.ledger.memo["changes_from"] = self.now

    def relisting_cost(self, listed_since: int) -> int:
        return int(self.ledger.memo["changes_from"] < listed_since)

    def fetch_branch(self, name: str, until: int | None) -> None:
        ref = f"refs/{'tags' if matches(name, self.project.release_tags) else 'heads'}/{name}"
        for reached in self._pages((DAY, self.now), BY_QUEUE_TIME, branchName=ref):
            if reached < (until or self.now) - FIRST_SYNC_DAYS * DAY:
                break

    def _pages(self, window: Span, order: Order, **filters: str) -> Iterator[int]:
        """Delivers pages of builds, newest first. After each, yields the time back to which the window is listed."""
        start, end = window
        reached = end
        token = None
        seen_keys: set[int] = set()
        tokens: set[str] = set()
        while True:
            params = {"minTime": iso(start - SECOND), "maxTime": iso(end + SECOND), "$top": PAGE_SIZE}
            params |= {"queryOrder": f"{order.api_field}Descending", "continuationToken": token}
            reply = self.client.get("/_apis/build/builds", VERSION | params | filters)
            with expecting("Azure's list of builds"):
                runs = self.readable(reply.body["value"], lambda build: rows.build_row(build, self.client.base_url))
            self.deliver(runs)
            token = reply.headers.get("x-ms-continuationtoken")
            if not token:
                yield start
                return
            keys = {run.run_key for run in runs}
            times = (getattr(run, order.column) for run in runs)
            reached = min([reached, *(time + 1 for time in times if time)])
            yield max(start, reached)
            if token in tokens or (keys and keys <= seen_keys):
                if reached >= end:
                    raise RequestError("Azure's list of builds keeps leading back to the same page.")
                # The pages go round in a circle, so the rest of the window is asked for as a new list.
                end = reached
                token = None
                tokens.clear()
                seen_keys.clear()
            else:
                tokens.add(token)
                seen_keys |= keys
