"""Fetches from GitHub Actions."""

import base64
import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

from ciquery.config import Source
from ciquery.errors import CiqueryError
from ciquery.schema import Row, update_of
from ciquery.sources import github_rows, workflows
from ciquery.sources.batch import Batch
from ciquery.sources.comments import request_entries
from ciquery.sources.github_listing import Listing
from ciquery.sources.http import RequestError
from ciquery.sources.remote import Remote, gone, token_from
from ciquery.sources.values import ShapeError, expecting
from ciquery.times import DAY, Span, iso, parse_ms

PUBLIC_API = "https://api.github.com"
GONE = (404, 410)
WORKFLOW_FILES_LAST = 3 * DAY


def api_url(source: Source) -> str:
    url = os.environ.get("GITHUB_API_URL", "").strip().rstrip("/") or PUBLIC_API
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname or urlsplit(url).username:
        raise CiqueryError("GITHUB_API_URL must be a URL such as https://github.example.com/api/v3, with no login.")
    if source.url and url == PUBLIC_API:
        raise CiqueryError(f"it is on {source.url}; set GITHUB_API_URL to that server's API.")
    return url


def credentials(url: str) -> tuple[str | None, dict[str, str]]:
    _, token = token_from("GITHUB_TOKEN", "GH_TOKEN")
    if not token and (gh := shutil.which("gh")):
        command = [gh, "auth", "token", "--hostname", urlsplit(url).netloc.removeprefix("api.")]
        try:
            token = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.strip()
        except (OSError, subprocess.SubprocessError):
            token = None
    headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
    return token, headers | ({"Authorization": f"Bearer {token}"} if token else {})


class GitHub(Remote):
    @cached_property
    def _listing(self) -> Listing:
        return Listing(self)

    @property
    def _root(self) -> str:
        return f"/repos/{self._listing.repository}"

    def begin(self) -> None:
        self._listing.begin()

    def list_runs(self, window: Span, listed_since: int) -> Iterator[None]:
        return self._listing.list_runs(window, listed_since)

    def relisting_cost(self, listed_since: int) -> int:
        return self._listing.relisting_cost(listed_since)

    def fetch_run(self, run: Row) -> Row:
        reply = self.client.get(f"{self._root}/actions/runs/{quote(run['run_id'], safe='')}", allow=GONE)
        return gone(run) if reply.body is None else github_rows.run_row(reply.body, run["server"])

    def fetch_details(self, run: Row) -> Row:
        try:
            jobs = self._jobs(run, per_page=100, tries=2)
        except RequestError as error:
            if error.status is not None and error.status < 500:
                raise
            jobs = self._jobs(run, per_page=30, tries=3)  # A big run can be too much for GitHub at 100 a page.
        if jobs is None or (not jobs and run["reported_outcome"] == "success"):
            return gone(run)
        # A later attempt than the listed one may still be creating jobs, so it is not vouched for.
        if self.is_settling(run, [job for job in jobs if job["attempt"] <= run["attempt"]]):
            return update_of(run, jobs=jobs)
        return update_of(run, jobs=jobs, listed_attempts=list(range(1, run["attempt"] + 1)))

    def _jobs(self, run: Row, per_page: int, tries: int) -> list[Row] | None:
        url: str | None = f"{self._root}/actions/runs/{quote(run['run_id'], safe='')}/jobs"
        params: dict[str, Any] | None = {"filter": "all", "per_page": per_page}
        jobs: dict[str, Row] = {}
        total = 0
        while url:
            reply = self.client.get(url, params, allow=GONE, tries=tries)
            if reply.body is None:
                return None
            with expecting("GitHub's list of jobs"):
                total, before = int(reply.body["total_count"]), len(jobs)
                jobs |= {job["job_id"]: job for job in map(github_rows.job_row, reply.body["jobs"])}
            url, params = reply.next_url if len(jobs) > before else None, None
        if len(jobs) < total:
            raise RequestError(f"GitHub sent {len(jobs)} of {total} jobs.")
        return list(jobs.values())

    def fetch_error(self, job: Row) -> Row:
        path = f"{self._root}/check-runs/{job['error_ref']}/annotations"
        reply = self.client.get(path, {"per_page": 100}, allow=GONE)
        return update_of(job, jobs=[github_rows.with_annotations(job | {"steps": []}, reply.body or [])])

    def extras(self, allowance: float) -> None:
        memo = self.ledger.memo
        if self._listing.pipeline_ids - set(memo.get("pipeline_ids", ())) or self._is_old(memo.get("workflows_at")):
            self._fetch_pipelines()
        if any(source.provider == "azure" for source in self.project.sources):
            self._fetch_comments(allowance / 2)
        files = memo.setdefault("files", {})
        due = [path for path in memo.get("paths", ()) if self._is_old(files.get(path, {}).get("at"))]
        due.sort(key=lambda path: files.get(path, {}).get("at", 0))
        due = due[: int(min(len(due), allowance / 2))]
        for path, (etag, batch) in zip(due, self.pool.map(self._fetch_file, due), strict=True):
            self.emit(batch)
            files[path] = {"at": self.now, "etag": etag}

    def _is_old(self, fetched_at: int | None) -> bool:
        return self.now - (fetched_at or 0) > WORKFLOW_FILES_LAST

    def _fetch_pipelines(self) -> None:
        url: str | None = f"{self._root}/actions/workflows?per_page=100"
        server = self.ledger.identity.get("server")
        entries: dict[str, Row] = {}
        while url and server:
            reply, before = self.client.get(url, allow=(403, *GONE)), len(entries)
            with expecting("GitHub's list of workflows"):
                for workflow in reply.body["workflows"] if reply.body else ():
                    key, entry = github_rows.pipeline_entry(workflow, server)
                    entries[key] = entry | {"seen_at": self.now}
            url = reply.next_url if len(entries) > before else None
        self.emit(Batch(meta={"pipelines": entries}))
        memo = self.ledger.memo
        memo["workflows_at"] = self.now
        memo["pipeline_ids"] = sorted({*memo.get("pipeline_ids", ()), *self._listing.pipeline_ids})
        memo["paths"] = sorted(
            path for entry in entries.values() if (path := entry["path"] or "").startswith(".github/")
        )

    def _fetch_file(self, path: str) -> tuple[str | None, Batch]:
        etag = self.ledger.memo["files"].get(path, {}).get("etag")
        reply = self.client.get(f"{self._root}/contents/{quote(path)}", etag=etag, allow=(403, *GONE))
        if reply.body is None:
            return etag, Batch()
        try:
            with expecting("A workflow file"):
                entry = workflows.from_yaml(base64.b64decode(reply.body["content"]).decode("utf-8-sig"))
        except ShapeError:
            entry = {"name": None, "jobs": []}  # GitHub keeps broken files too; they declare nothing.
        entry |= {"source": self.source.name, "path": path, "seen_at": self.now}
        return reply.headers.get("etag"), Batch(meta={"workflows": {f"{self.source.key}:{path}": entry}})

    def _fetch_comments(self, allowance: float) -> None:
        memo = self.ledger.memo.setdefault("comments", {"from": self.window[0], "cursor": self.window[0]})
        if self.window[0] < memo["from"]:
            memo |= {"from": self.window[0], "cursor": self.window[0]}
        while (allowance := allowance - 1) >= 0:
            params = {"since": iso(memo["cursor"]), "sort": "updated", "direction": "asc", "per_page": 100}
            reply = self.client.get(f"{self._root}/issues/comments", params, etag=memo.get("etag"), allow=(403, *GONE))
            if reply.body is None:
                return
            entries = request_entries(reply.body, self.ledger.identity.get("server") or "github.com")
            self.emit(Batch(meta={"requests": {key: e | {"source": self.source.name} for key, e in entries.items()}}))
            with expecting("A GitHub comment"):
                newest = max(
                    (parse_ms(item.get("updated_at") or item["created_at"]) or 0 for item in reply.body), default=0
                )
            if not reply.next_url or newest <= memo["cursor"]:
                memo["etag"] = reply.headers.get("etag")  # The last page is asked again as it is, for its ETag.
                return
            memo |= {"cursor": newest, "etag": None}
