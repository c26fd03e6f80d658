"""The lists that show what decides a verdict, without listing every run of the repository."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

from ciquery.core.times import DAY, MINUTE, SECOND, iso
from ciquery.model import wants
from ciquery.model.ledger import FIRST_SYNC_DAYS
from ciquery.model.rows import Json, Run
from ciquery.providers.github import rows
from ciquery.providers.github.listing import MAX_PAGES, PER_PAGE, Listing
from ciquery.providers.github.tasks import GONE
from ciquery.providers.http import RequestError
from ciquery.providers.tasks import Backlog, Batch, WantTask
from ciquery.providers.values import expecting, identifier

COMMITS_LISTED = 10
"""How many of a branch's newest commits are listed. An earlier commit's pass counts as evidence within this many."""
PAGES_OF_A_COMMIT = 3


def _page(remote: Listing, path: str, number: int, filters: Json, allow: Iterable[int]) -> tuple[list[Run], bool]:
    """Returns the runs on one page, and whether there may be more."""
    reply = remote.client.get(path, filters | {"per_page": PER_PAGE, "page": number}, allow=tuple(allow))
    with expecting("GitHub's list of runs"):
        records = reply.body["workflow_runs"] if reply.body else []
        runs = remote.readable(records, lambda run: rows.run_row(run, remote.server))
    return runs, bool(reply.next_url) or (number == MAX_PAGES and len(records) == PER_PAGE)


def _pages(
    remote: Listing, until: int | None = None, workflow: str | None = None, allow: Iterable[int] = (), **filters: str
) -> Iterator[list[Run]]:
    """Yields pages of runs, newest first.

    GitHub cuts a filtered list at 1,000 runs, so it is asked again from there.
    """
    path = remote.path("actions", "workflows", workflow, "runs") if workflow else remote.path("actions", "runs")
    while True:
        window = {"created": f"{iso(0)}..{iso(until)}"} if until else {}
        for number in range(1, MAX_PAGES + 1):
            runs, has_more = _page(remote, path, number, filters | window, allow)
            yield runs
            if not has_more:
                return
        oldest = min(map(_created_at, runs), default=until)
        if oldest == until:
            raise RequestError("GitHub lists over 1,000 runs in one second, and shows no more.")
        until = oldest


def _created_at(run: Run) -> int:
    return run.reported_created_at or 0


def _newest_pushes(remote: Listing, branch: str, until: int | None) -> tuple[list[Run], bool]:
    """The runs of the branch's last few pushes, and whether those are all that it has had."""
    runs: list[Run] = []
    for page in _pages(remote, until, branch=branch, event="push"):
        runs += page
        if len(page) == PER_PAGE and len({run.sha for run in runs}) > COMMITS_LISTED:
            return runs, False
    return runs, True


def _unsettled_before(remote: Listing, branch: str, until: int | None, seen: list[Run]) -> Iterator[Run]:
    """What the newest pushes do not show: runs in which a job may have failed, and pipelines that seldom run."""
    start = (until or remote.now) - FIRST_SYNC_DAYS * DAY
    for status in ("failure", "cancelled"):
        for page in _pages(remote, until, branch=branch, status=status):
            yield from page
            if any(_created_at(run) < start for run in page):
                break
    for workflow in sorted(remote.active_workflows - {run.pipeline_id for run in seen}):
        yield from next(_pages(remote, until, workflow, branch=branch, event="push"))


def list_branch(remote: Listing, branch: str, until: int | None, exists: bool, is_trunk: bool) -> None:
    """Fetches the runs that decide the verdict on a branch, up to `until`."""
    pushes, are_all_pushes = _newest_pushes(remote, branch, until)
    remote.emit(Batch(pushes))
    if not pushes and not exists:
        return
    if not are_all_pushes:
        remote.emit(Batch(list(_unsettled_before(remote, branch, until, pushes))))
    if not is_trunk:  # On trunk, a run that was started by hand speaks only of its own commit.
        remote.emit(Batch(next(_pages(remote, until, branch=branch, event="workflow_dispatch"))))
    remote.emit(Batch(next(_pages(remote, until, event="schedule"))))
    newest = [run for run in pushes if run.sha == pushes[0].sha]
    _catch_up(remote, min(map(_created_at, newest), default=0) - MINUTE)


def _catch_up(remote: Listing, since: int) -> None:
    """Reads the unfiltered list back to `since`, because filtered lists lag.

    Where that is a long way, it stops at a page whose runs the filtered lists have too.
    """
    while (oldest := remote.unfiltered_back_to) and oldest >= since:
        runs = remote.next_unfiltered_page()
        if runs and remote.unfiltered_pages % MAX_PAGES == 0:
            newest = max(map(_created_at, runs))
            indexed = set()
            for page in islice(_pages(remote, newest + SECOND), 2):
                indexed |= {run.run_key for run in page}
            if all(run.run_key in indexed for run in runs):
                return


def commit_runs(remote: Listing, sha: str) -> list[Run]:
    """Fetches the runs of a commit. Where it has very many, it leaves out older ones that cannot matter."""
    pages = list(islice(_pages(remote, head_sha=sha), PAGES_OF_A_COMMIT))
    if len(pages) == PAGES_OF_A_COMMIT and len(pages[-1]) == PER_PAGE:
        # Runs that comments and other runs start all carry the trunk's head. Of those, only failures matter.
        pages += [page for event in rows.EVENTS for page in _pages(remote, head_sha=sha, event=event)]
        pages.append(next(_pages(remote, head_sha=sha, status="failure")))
    return [run for page in pages for run in page]


def commit_named(remote: Listing, name: str) -> Batch:
    """The runs of the commit that a tag or the start of a sha names."""
    if re.fullmatch(r"(?i)[\da-f]{40}", name):
        return Batch(commit_runs(remote, name.lower()))
    reply = remote.client.get(remote.path("compare", f"{name}...{name}"), allow=(403, *GONE, 422))
    if reply.status == 403:
        raise RequestError(f"the token may not look up {name} (it needs `contents: read`).", 403)
    if reply.body is None:
        pushed = next(_pages(remote, branch=name))
        pushed_sha = pushed[0].sha if pushed else None
        return Batch([*pushed, *commit_runs(remote, pushed_sha)] if pushed_sha else pushed)
    with expecting("GitHub's comparison"):
        sha = identifier(reply.body["merge_base_commit"]["sha"])
    tag = {"source": remote.source.name, "name": name, "sha": sha, "seen_at": remote.now}
    tags = {} if sha.startswith(name.lower()) else {"tags": {f"{remote.source.key}:{name}": tag}}
    return Batch(commit_runs(remote, sha), meta=tags)


class CommitRuns(WantTask):
    answers = wants.CommitRuns

    def fetch(self) -> Batch:
        return Batch(commit_runs(self.remote, self.want.sha))


@dataclass
class PipelineRuns(WantTask):
    answers = wants.PipelineRuns
    pipeline_id: str = ""

    @classmethod
    def due(cls, remote: Listing, backlog: Backlog) -> Iterable[Self]:
        return [
            cls(remote, want, pipeline_id)
            for want in backlog.wants(cls.answers)
            for pipeline_id in backlog.pipeline_ids(want.pipeline)
        ]

    def fetch(self) -> Batch:
        runs = self._first_page()
        if len(runs) == PER_PAGE:  # Pull requests from forks' branches of the same name can fill a page.
            for event in ("push", "schedule", "workflow_dispatch"):
                runs += self._first_page(event=event)
        return Batch(runs)

    def _first_page(self, **filters: str) -> list[Run]:
        pages = _pages(
            self.remote, until=None, workflow=self.pipeline_id, allow=GONE, branch=self.want.branch, **filters
        )
        return next(pages)
