"""The requests to GitHub for single runs, their jobs and logs, and for workflows and comments."""

import base64
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Self
from urllib.parse import quote

from ciquery.core.text import matches
from ciquery.core.times import DAY, iso, parse_ms
from ciquery.logs import Digest
from ciquery.model.rows import Job, Json
from ciquery.providers.github import rows, workflows
from ciquery.providers.github.comments import request_entries
from ciquery.providers.github.listing import Listing
from ciquery.providers.http import Read, RequestError
from ciquery.providers.logs import LogTask
from ciquery.providers.tasks import Backlog, Batch, DetailsTask, Need, RunTask, StateTask, Task
from ciquery.providers.values import ShapeError, expecting, text

GONE = (404, 410)
UNAVAILABLE = (403, *GONE)
WORKFLOW_FILES_LAST = 3 * DAY
"""How long workflows, their files and the default branch are trusted before they are asked for again."""
FILES_MEMO = "files-3"
"""The memo's key for workflow files. Change it whenever more is read from them, so that all are fetched again."""


def _run_path(task: RunTask) -> str:
    return task.remote.path("actions", "runs", task.run.run_id)


class State(StateTask):
    def fetch(self) -> Batch:
        body = self.remote.client.get(_run_path(self), allow=GONE).body
        return Batch([self.run.gone() if body is None else rows.run_row(body, self.run.server)])


class Jobs(DetailsTask):
    def fetch(self) -> Batch:
        try:
            jobs = self._pages(per_page=100, tries=2)
        except RequestError as error:
            if error.status == HTTPStatus.GONE:
                return Batch([self.run.gone()])
            if error.status is not None and error.status < 500:
                raise
            jobs = self._pages(per_page=30, tries=3)  # A big run can be too much for GitHub at 100 a page.
        if jobs is None or (not jobs and self.run.reported_outcome == "success"):
            return Batch([self.missing()])
        run = replace(self.run.sighting(), jobs=jobs)
        # A later attempt than the listed one may still be creating jobs, so it does not count as listed.
        if not self.is_settling([job for job in jobs if job.attempt <= self.run.attempt]):
            run.listed_attempts = list(range(1, self.run.attempt + 1))
        follow_ups: list[Task] = []
        for job in (job for job in jobs if job.error_ref):
            comes_with_log = job.outcome == "failure" and self.remote.reads_logs
            if matches(job.job, self.remote.project.gate_jobs):
                job.error_checked = True  # A gate's message only says that another job failed.
            elif not job.carried_over and not comes_with_log:
                follow_ups.append(Annotations(self.remote, self.run, job))
        follow_ups += Log.following(self, jobs)
        return Batch([run], follow_ups=follow_ups)

    def _pages(self, per_page: int, tries: int) -> list[Job] | None:
        """Returns the jobs of all the run's attempts, or None if GitHub does not find the run."""
        url: str | None = f"{_run_path(self)}/jobs?filter=all&per_page={per_page}"
        jobs: dict[str, Job] = {}
        total = 0
        while url:
            reply = self.remote.client.get(url, allow=[HTTPStatus.NOT_FOUND], tries=tries)
            if reply.body is None:
                return None
            with expecting("GitHub's list of jobs"):
                total = int(reply.body["total_count"])
                before = len(jobs)
                jobs |= {job.job_id: job for job in map(rows.job_row, reply.body["jobs"])}
            url = reply.next_url if len(jobs) > before else None
        if len(jobs) < total:
            raise RequestError(f"GitHub sent {len(jobs)} of {total} jobs.")
        return list(jobs.values())


@dataclass
class Annotations(RunTask):
    """The error messages of one job, which GitHub keeps as annotations of its check run."""

    need = Need.MESSAGES
    if_forbidden = (
        "the token lacks `checks: read`, which fine-grained tokens cannot have. "
        "Sync goes on with logs alone, so timeouts look like cancels."
    )
    job: Job

    @classmethod
    def due(cls, remote: Listing, backlog: Backlog) -> Iterable[Self]:
        # Cancels first: they may be timeouts, which changes a rate.
        unread = sorted(backlog.unread_messages(), key=lambda messages: messages.job.outcome != "cancelled")
        return [cls(remote, run, job) for run, job in unread]

    def fetch(self) -> Batch:
        path = f"{self.remote.root}/check-runs/{self.job.error_ref}/annotations"
        notes = self.remote.client.get(path, {"per_page": 100}, allow=GONE).body or []
        return Batch([replace(self.run.sighting(), jobs=[rows.with_annotations(self.job, notes)])])


class Log(LogTask):
    def download(self, consume: Callable[[Read], Digest]) -> Digest | None:
        return self.remote.client.download(
            self.remote.path("actions", "jobs", self.job.job_id, "logs"), consume, linked=True
        )


class DefaultBranch(Task):
    """The repository's default branch. It is asked for only where the trunk has to be guessed."""

    need = Need.HEADS

    @classmethod
    def due(cls, remote: Listing, backlog: Backlog) -> Iterable[Self]:
        is_fresh = remote.now - remote.ledger.memo.get("default_branch_at", 0) < WORKFLOW_FILES_LAST
        return [] if is_fresh or not backlog.lacks_trunk() else [cls(remote)]

    def fetch(self) -> Batch:
        body = self.remote.client.get(self.remote.root, allow=UNAVAILABLE).body or {}
        with expecting("A GitHub repository"):
            return Batch(
                memo={"default_branch": text(body.get("default_branch")), "default_branch_at": self.remote.now}
            )


@dataclass
class Workflows(Task):
    """The workflows' own names, the paths of their files, and which are disabled."""

    need = Need.STATE  # The config requires pipelines by name, so no budget may leave this for later.
    may_be_refused: bool = True

    @classmethod
    def due(cls, remote: Listing, backlog: Backlog) -> Iterable[Self]:
        is_fresh = remote.now - remote.ledger.memo.get("workflows_at", 0) < WORKFLOW_FILES_LAST
        return [] if is_fresh else [cls(remote)]

    def fetch(self) -> Batch:
        remote = self.remote
        server = remote.ledger.identity.get("server")
        entries: dict[str, Json] = {}
        url = f"{remote.root}/actions/workflows?per_page=100"
        while url and server:
            reply = remote.client.get(url, allow=UNAVAILABLE if self.may_be_refused else ())
            before = len(entries)
            with expecting("GitHub's list of workflows"):
                for workflow in reply.body["workflows"] if reply.body else ():
                    key, entry = rows.pipeline_entry(workflow, server)
                    entries[key] = entry | {"seen_at": remote.now, "source": remote.source.name}
            url = reply.next_url if len(entries) > before else ""
        paths = sorted(entry["path"] for entry in entries.values() if (entry["path"] or "").startswith(".github/"))
        return Batch(meta={"pipelines": entries}, memo={"workflows_at": remote.now, "paths": paths})


def workflow_entry(file: Json) -> Json:
    """Reads a workflow file from GitHub's answer for its contents."""
    try:
        with expecting("A workflow file"):
            return workflows.from_yaml(base64.b64decode(file["content"]).decode("utf-8-sig"))
    except ShapeError:
        return {"name": None, "jobs": []}  # GitHub keeps broken files too; they declare nothing.


@dataclass
class WorkflowFile(Task):
    need = Need.EXTRAS
    path: str
    etag: str | None

    @classmethod
    def due(cls, remote: Listing, backlog: Backlog) -> Iterable[Self]:
        memo = remote.ledger.memo
        known = memo.get(FILES_MEMO, {})
        # The list of workflows may lack those that are only called by others.
        called = (path for file in known.values() for path in file.get("calls", ()))
        files = [known.get(path, {"at": 0}) | {"path": path} for path in sorted({*memo.get("paths", ()), *called})]
        old = [file for file in files if remote.now - file["at"] > WORKFLOW_FILES_LAST]
        old.sort(key=lambda file: file["at"])
        return [cls(remote, file["path"], file.get("etag")) for file in old]

    def fetch(self) -> Batch:
        remote = self.remote
        reply = remote.client.get(f"{remote.root}/contents/{quote(self.path)}", etag=self.etag, allow=UNAVAILABLE)
        etag = self.etag if reply.body is None else reply.headers.get("etag")
        memo = remote.ledger.memo.get(FILES_MEMO, {}).get(self.path, {}) | {"at": remote.now, "etag": etag}
        batch = Batch(memo={FILES_MEMO: {self.path: memo}})
        if reply.body is not None:
            entry: Json = workflow_entry(reply.body) | {
                "source": remote.source.name,
                "path": self.path,
                "seen_at": remote.now,
            }
            calls = (
                re.fullmatch(r"[.$]/(\.github/workflows/[\w-][\w. -]*)", job["calls"] or "") for job in entry["jobs"]
            )
            memo["calls"] = sorted({call[1] for call in calls if call})
            batch.meta["workflows"] = {f"{remote.source.key}:{self.path}": entry}
        return batch


@dataclass
class Comments(Task):
    """One page of comments, for their `/azp run` commands."""

    need = Need.EXTRAS
    start: int
    """The time from which comments are wanted."""
    cursor: int
    """The time from which this page lists them."""

    @classmethod
    def due(cls, remote: Listing, backlog: Backlog) -> Iterable[Self]:
        if not remote.project.azure:
            return []
        start = remote.window[0]
        memo = remote.ledger.memo.get("comments")
        if memo and memo["from"] <= start:
            return [cls(remote, start=memo["from"], cursor=memo["cursor"])]
        return [cls(remote, start=start, cursor=start)]

    def fetch(self) -> Batch:
        remote = self.remote
        etag = remote.ledger.memo.get("comments", {}).get("etag")
        params = {"since": iso(self.cursor), "sort": "updated", "direction": "asc", "per_page": 100}
        reply = remote.client.get(f"{remote.root}/issues/comments", params, etag=etag, allow=UNAVAILABLE)
        memo = {"from": self.start, "cursor": self.cursor, "etag": reply.headers.get("etag") or etag}
        entries = request_entries(reply.body or [], remote.ledger.identity.get("server") or "github.com")
        with expecting("A GitHub comment"):
            stamps = [parse_ms(item.get("updated_at") or item["created_at"]) or 0 for item in reply.body or ()]
        if reply.next_url and max(stamps, default=0) > self.cursor:  # The last page is asked again, for its ETag.
            memo |= {"cursor": max(stamps), "etag": None}
        requests = {key: entry | {"source": remote.source.name} for key, entry in entries.items()}
        return Batch(meta={"requests": requests}, memo={"comments": memo})
