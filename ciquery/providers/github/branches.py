"""What a verdict needs of GitHub: a branch's head and rules, a commit's pull request, and the commits in a range."""

from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import quote, urlsplit

from ciquery.core.text import matches
from ciquery.core.times import HOUR
from ciquery.model import wants
from ciquery.model.rows import Json
from ciquery.providers.github import rows
from ciquery.providers.github.listing import MAX_PAGES, PER_PAGE, Listing
from ciquery.providers.github.tasks import UNAVAILABLE, workflow_entry
from ciquery.providers.http import RequestError
from ciquery.providers.tasks import Backlog, Batch, Need, Task, WantTask
from ciquery.providers.values import count, expecting, identifier, text

ACTIONS_APP = 15368
"""The id of the GitHub Actions app on github.com."""
NO_ANSWER = (*UNAVAILABLE, 422)


@dataclass
class BranchState(Task):
    """A branch's head, and the checks that classic protection and rulesets require. Neither takes admin rights.

    `known` is what the ledger's memo holds of the branch. The helpers return changes to it.
    """

    need = Need.HEADS
    branch: str

    @classmethod
    def due(cls, remote: Listing, backlog: Backlog) -> Iterable[Self]:
        def is_due(known: Json, newest_run_at: int) -> bool:
            if known.get("refused"):
                return known["at"] < remote.now
            if known.get("sha"):
                return known["at"] < (remote.ledger.round_started_at or remote.now)
            # A branch that is gone is asked for again after a new run, and before the answer goes stale.
            return known.get("at", 0) < max(newest_run_at, remote.now - remote.config.fresh_hours * HOUR // 2)

        if not remote.reaches_now:
            return []
        known = remote.ledger.memo.get("branches", {})
        in_use = backlog.branches()
        return [cls(remote, name) for name, newest in in_use.items() if is_due(known.get(name, {}), newest)]

    def fetch(self) -> Batch:
        remote = self.remote
        # What was read before is kept through a refusal, so that its checks stay required.
        known = remote.ledger.memo.get("branches", {}).get(self.branch, {}) | {"at": remote.now, "refused": None}
        known |= self._head(known)
        if known["sha"]:
            known |= self._rules(known)
        required = known.get("classic", {}) | known.get("rules", {})
        checks = [{"name": name, "by": by, "app": known.get("apps", {}).get(name)} for name, by in required.items()]
        entry = {"source": remote.source.name, "branch": self.branch, "sha": known["sha"], "seen_at": remote.now}
        meta = {f"{remote.source.key}:{self.branch}": entry | {"checks": checks, "refused": known["refused"]}}
        return Batch(meta={"branches": meta}, memo={"branches": {self.branch: known}})

    def _head(self, known: Json) -> Json:
        path = self.remote.path("branches", self.branch)
        reply = self.remote.client.get(path, etag=known.get("etag"), allow=UNAVAILABLE)
        if reply.status == HTTPStatus.NOT_MODIFIED:
            return {}
        with expecting("A GitHub branch"):
            # A renamed branch redirects to its new name.
            if reply.body is None or reply.body.get("name", self.branch) != self.branch:
                return {
                    "sha": None,
                    "etag": None,
                    "refused": "branch" if reply.status == HTTPStatus.FORBIDDEN else None,
                }
            classic = (reply.body.get("protection") or {}).get("required_status_checks") or {}
            checks = [*({"context": name} for name in classic.get("contexts") or ()), *(classic.get("checks") or ())]
            head = {"sha": identifier(reply.body["commit"]["sha"]), "etag": reply.headers.get("etag")}
            return head | self._required("classic", checks, "app_id", known)

    def _rules(self, known: Json) -> Json:
        url = f"{self.remote.path('rules', 'branches', self.branch)}?per_page={PER_PAGE}"
        try:
            replies = [self.remote.client.get(url, etag=known.get("rules_etag"))]
        except RequestError as error:
            if error.status not in UNAVAILABLE:
                raise
            return {"rules": {}, "rules_etag": None} if self._has_no_rulesets(error) else {"refused": "rules"}
        if replies[0].status == HTTPStatus.NOT_MODIFIED:
            return {}
        while replies[-1].next_url and len(replies) < MAX_PAGES:
            replies.append(self.remote.client.get(replies[-1].next_url))
        with expecting("GitHub's rules for a branch"):
            rules = [rule for reply in replies for rule in reply.body if rule["type"] == "required_status_checks"]
            checks = [check for rule in rules for check in rule["parameters"]["required_status_checks"]]
            etag = replies[0].headers.get("etag") if len(replies) == 1 else None
            return self._required("rules", checks, "integration_id", known) | {"rules_etag": etag}

    def _has_no_rulesets(self, error: RequestError) -> bool:
        """Whether the error means that there are no rulesets, and not that the token may not read them.

        A free plan has none for private repositories, and an older Enterprise server does not know the request.
        """
        is_enterprise_server = not matches(
            urlsplit(self.remote.client.base_url).hostname or "", self.remote.paced_hosts
        )
        return "upgrade to github" in str(error).lower() or (
            error.status == HTTPStatus.NOT_FOUND and is_enterprise_server
        )

    def _required(self, kind: str, checks: list[Json], app_key: str, known: Json) -> Json:
        """Under `kind`, who must report each check: "ci", "other" or None for anyone. Under `apps`, the others' ids."""

        def reporter(app: Any) -> str | None:
            if app == ACTIONS_APP:
                return "ci"
            is_other = app and app > 0 and not self.remote.source.url  # An Enterprise server numbers its apps itself.
            return "other" if is_other else None

        apps = {identifier(check["context"]): check.get(app_key) for check in checks}
        others = {name: app if reporter(app) == "other" else None for name, app in apps.items()}
        return {kind: {name: reporter(app) for name, app in apps.items()}, "apps": known.get("apps", {}) | others}


class PullRequestOf(WantTask):
    answers = wants.PullRequestOf

    def fetch(self) -> Batch:
        remote, sha = self.remote, self.want.sha
        body = remote.client.get(remote.path("commits", sha, "pulls"), allow=NO_ANSWER).body
        with expecting("GitHub's pull requests of a commit"):
            merged = [pull for pull in body or () if pull.get("merged_at")]
            pulls = [
                {
                    "number": count(pull["number"]),
                    "head_sha": identifier(pull["head"]["sha"]),
                    "base": text(pull["base"]["ref"]),
                }
                for pull in merged
            ]
        entry = {
            "source": remote.source.name,
            "sha": sha,
            "pulls": pulls,
            "seen_at": remote.now,
            "refused": body is None,
        }
        return Batch(meta={"pulls": {f"{remote.source.key}:{sha}": entry}})


class Trigger(WantTask):
    answers = wants.Trigger

    def fetch(self) -> Batch:
        remote, want = self.remote, self.want
        reply = remote.client.get(f"{remote.root}/contents/{quote(want.path)}", {"ref": want.sha}, allow=UNAVAILABLE)
        if reply.status == 404 and self._is_missing_from_its_folder():
            pushes: Json | None = {"branches": [], "but": []}  # No push starts a deleted workflow.
        else:
            pushes = reply.body and workflow_entry(reply.body).get("pushes")
        entry = {"source": remote.source.name, "seen_at": remote.now, "pushes": pushes, "refused": reply.status == 403}
        entry |= {"branch": want.branch, "path": want.path, "sha": want.sha}
        return Batch(meta={"triggers": {f"{remote.source.key}:{want.branch}:{want.path}": entry}})

    def _is_missing_from_its_folder(self) -> bool:
        """Whether the file is really deleted. A token that may not read files gets a 404 too."""
        path = f"{self.remote.root}/contents/.github/workflows"
        files = self.remote.client.get(path, {"ref": self.want.sha}, allow=UNAVAILABLE).body
        with expecting("GitHub's list of workflow files"):
            return files is not None and all(file["path"] != self.want.path for file in files)


class CommitRange(WantTask):
    """The commits between two shas. The answer never changes, so even that they cannot be compared is kept."""

    answers = wants.CommitRange

    def fetch(self) -> Batch:
        remote = self.remote
        span = f"{self.want.base}...{self.want.head}"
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
