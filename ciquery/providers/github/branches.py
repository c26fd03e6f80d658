"""What a verdict needs of GitHub: a branch's head and rules, its deciding runs, and the commits in a range."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

from ciquery.core.times import DAY
from ciquery.model import wants
from ciquery.model.ledger import FIRST_SYNC_DAYS
from ciquery.model.rows import Json, Run
from ciquery.providers.github import rows
from ciquery.providers.github.listing import MAX_PAGES, PER_PAGE, Listing
from ciquery.providers.github.tasks import GONE, UNAVAILABLE, workflow_entry
from ciquery.providers.tasks import Backlog, Batch, Need, Task, WantTask
from ciquery.providers.values import count, expecting, identifier, text

ACTIONS_APP = 15368
REFUSAL_LASTS = 3 * DAY
NO_ANSWER = (*UNAVAILABLE, 422)


def _pages(remote: Listing, path: str, allow: Iterable[int] = (), **filters: str) -> Iterator[list[Run]]:
    for number in range(1, MAX_PAGES + 1):
        reply = remote.client.get(path, filters | {"per_page": PER_PAGE, "page": number}, allow=tuple(allow))
        with expecting("GitHub's list of runs"):
            records = reply.body["workflow_runs"] if reply.body else []
            runs = remote.readable(records, lambda run: rows.run_row(run, remote.server))
        yield runs
        if not reply.next_url:
            return


def deciding_runs(remote: Listing, branch: str) -> Iterator[Run]:
    """The newest pushes, and whatever did not pass before them: a pipeline that seldom runs may be red since then."""
    path, start = f"{remote.root}/actions/runs", remote.now - FIRST_SYNC_DAYS * DAY
    yield from (pushes := next(_pages(remote, path, branch=branch, event="push")))
    if len(pushes) < PER_PAGE:
        return
    for page in _pages(remote, path, branch=branch, status="failure"):
        yield from page
        if any((run.reported_created_at or 0) < start for run in page):
            break
    for status in ("startup_failure", "cancelled", "in_progress"):
        yield from next(_pages(remote, path, [422], branch=branch, event="push", status=status))


def scheduled_runs(remote: Listing) -> list[Run]:
    return next(_pages(remote, f"{remote.root}/actions/runs", event="schedule"))


def commit_runs(remote: Listing, sha: str) -> list[Run]:
    return [run for page in _pages(remote, f"{remote.root}/actions/runs", head_sha=sha) for run in page]


def commit_named(remote: Listing, name: str) -> Batch:
    """The runs of the commit that a tag or the start of a sha names."""
    if re.fullmatch(r"(?i)[\da-f]{40}", name):
        return Batch(commit_runs(remote, name.lower()))
    body = remote.client.get(remote.path("compare", f"{name}...{name}"), allow=NO_ANSWER).body
    if body is None:
        return Batch(next(_pages(remote, f"{remote.root}/actions/runs", branch=name)))
    with expecting("GitHub's comparison"):
        sha = identifier(body["merge_base_commit"]["sha"])
    tag = {"source": remote.source.name, "name": name, "sha": sha, "seen_at": remote.now}
    tags = {} if sha.startswith(name.lower()) else {"tags": {f"{remote.source.key}:{name}": tag}}
    return Batch(commit_runs(remote, sha), tags)


@dataclass
class BranchState(Task):
    """Its head, and the checks that classic protection and rulesets require. Neither takes admin rights."""

    need = Need.HEADS
    branch: str

    @classmethod
    def due(cls, remote: Listing, backlog: Backlog) -> Iterable[Self]:
        def is_due(known: Json) -> bool:
            since = remote.ledger.round_started_at or remote.now
            return known.get("at", 0) < (since if "sha" in known else remote.now - REFUSAL_LASTS)

        known = remote.ledger.memo.get("branches", {})
        return [cls(remote, name) for name in backlog.branches() if remote.reaches_now and is_due(known.get(name, {}))]

    def fetch(self) -> Batch:
        remote = self.remote
        known = remote.ledger.memo.get("branches", {}).get(self.branch, {}) | {"at": remote.now}
        reply = remote.client.get(remote.path("branches", self.branch), etag=known.get("etag"), allow=UNAVAILABLE)
        with expecting("A GitHub branch"):
            if reply.status != 304:
                # A renamed branch redirects to its new name.
                if reply.body is None or reply.body.get("name", self.branch) != self.branch:
                    return Batch(memo={"branches": {self.branch: {"at": remote.now}}})
                classic = (reply.body.get("protection") or {}).get("required_status_checks") or {}
                checks = [
                    *({"context": name} for name in classic.get("contexts") or ()),
                    *(classic.get("checks") or ()),
                ]
                known |= {"sha": identifier(reply.body["commit"]["sha"]), "etag": reply.headers.get("etag")}
                known["classic"] = self._reporters(checks, "app_id")
        known |= self._rules(known)
        checks = [{"name": name, "by": by} for name, by in (known["classic"] | known.get("rules", {})).items()]
        entry = {"source": remote.source.name, "branch": self.branch, "sha": known["sha"], "seen_at": remote.now}
        meta = {"branches": {f"{remote.source.key}:{self.branch}": entry | {"checks": checks}}}
        return Batch(meta=meta, memo={"branches": {self.branch: known}})

    def _rules(self, known: Json) -> Json:
        if self.remote.now - known.get("rules_refused_at", 0) < REFUSAL_LASTS:
            return {}
        url, etag = (
            f"{self.remote.path('rules', 'branches', self.branch)}?per_page={PER_PAGE}",
            known.get("rules_etag"),
        )
        replies = [self.remote.client.get(url, etag=etag, allow=UNAVAILABLE)]
        if replies[0].body is None:
            return {} if replies[0].status == 304 else {"rules_refused_at": self.remote.now}
        while replies[-1].next_url and len(replies) < MAX_PAGES:
            replies.append(self.remote.client.get(replies[-1].next_url))
        with expecting("GitHub's rules for a branch"):
            rules = [rule for reply in replies for rule in reply.body if rule["type"] == "required_status_checks"]
            checks = [check for rule in rules for check in rule["parameters"]["required_status_checks"]]
            etag = replies[0].headers.get("etag") if len(replies) == 1 else None
            return {"rules": self._reporters(checks, "integration_id"), "rules_etag": etag}

    def _reporters(self, checks: list[Json], key: str) -> dict[str, str | None]:
        def reporter(app: Any) -> str | None:
            is_other = app and app > 0 and not self.remote.source.url  # An Enterprise server numbers its apps itself.
            return "ci" if app == ACTIONS_APP else "other" if is_other else None

        return {identifier(check["context"]): reporter(check.get(key)) for check in checks}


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
            cls(remote, want, own) for want in backlog.wants(cls.answers) for own in backlog.pipeline_ids(want.pipeline)
        ]

    def fetch(self) -> Batch:
        path = self.remote.path("actions", "workflows", self.pipeline_id, "runs")
        runs = next(_pages(self.remote, path, GONE, branch=self.want.branch))
        # Pull requests from forks' branches of the same name can fill a page.
        for event in ("push", "schedule", "workflow_dispatch") if len(runs) == PER_PAGE else ():
            runs += next(_pages(self.remote, path, GONE, branch=self.want.branch, event=event))
        return Batch(runs)


class PullRequestOf(WantTask):
    answers = wants.PullRequestOf

    def fetch(self) -> Batch:
        remote, sha = self.remote, self.want.sha
        body = remote.client.get(remote.path("commits", sha, "pulls"), allow=NO_ANSWER).body
        if body is None:
            return Batch()
        with expecting("GitHub's pull requests of a commit"):
            merged = [pull for pull in body if pull.get("merged_at")]
            pulls = [
                {
                    "number": count(pull["number"]),
                    "head_sha": identifier(pull["head"]["sha"]),
                    "base": text(pull["base"]["ref"]),
                }
                for pull in merged
            ]
        entry = {"source": remote.source.name, "sha": sha, "pulls": pulls, "seen_at": remote.now}
        return Batch(meta={"pulls": {f"{remote.source.key}:{sha}": entry}})


class Trigger(WantTask):
    answers = wants.Trigger

    def fetch(self) -> Batch:
        remote, want = self.remote, self.want
        reply = remote.client.get(f"{remote.root}/contents/{quote(want.path)}", {"ref": want.sha}, allow=UNAVAILABLE)
        is_deleted = reply.status == 404 and self._is_folder_readable()
        pushes = {"branches": [], "but": []} if is_deleted else reply.body and workflow_entry(reply.body).get("pushes")
        entry = {"source": remote.source.name, "seen_at": remote.now, "pushes": pushes}
        entry |= {"branch": want.branch, "path": want.path, "sha": want.sha}
        return Batch(meta={"triggers": {f"{remote.source.key}:{want.branch}:{want.path}": entry}})

    def _is_folder_readable(self) -> bool:
        """A token that may not read files gets a 404 too."""
        path = f"{self.remote.root}/contents/.github/workflows"
        return self.remote.client.get(path, {"ref": self.want.sha}, allow=UNAVAILABLE).body is not None


class CommitRange(WantTask):
    """The answer for two shas never changes, so even a refusal to compare them is kept."""

    answers = wants.CommitRange

    def fetch(self) -> Batch:
        remote, span = self.remote, f"{self.want.base}...{self.want.head}"
        reply = remote.client.get(remote.path("compare", span), allow=NO_ANSWER)
        if reply.status == 403:
            return Batch()
        with expecting("GitHub's comparison"):
            listed = reply.body["commits"] if reply.body else []
            commits = [[identifier(item["sha"]), rows.title_of(item["commit"].get("message"))] for item in listed]
            total = count((reply.body or {}).get("total_commits"), default=len(commits))
        entry = {"source": remote.source.name, "repo_url": f"https://{remote.server}/{remote.source.name}"}
        entry |= {"base": self.want.base, "head": self.want.head, "commits": commits, "total": total}
        return Batch(meta={"commits": {f"{remote.source.key}:{span}": entry}})
