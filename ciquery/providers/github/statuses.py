"""What other services report on a commit. They do it in two ways: as a status, or as a check run."""

from typing import TypedDict

from ciquery.core.times import parse_ms
from ciquery.model import wants
from ciquery.model.rows import Json
from ciquery.providers.github.branches import ACTIONS_APP, NO_ANSWER
from ciquery.providers.github.listing import PER_PAGE
from ciquery.providers.github.rows import OUTCOMES
from ciquery.providers.tasks import Batch, WantTask
from ciquery.providers.values import count, expecting, identifier, text

_STATES = {"success": "success", "failure": "failure", "error": "failure", "pending": "running"}
_CONCLUSIONS = OUTCOMES | {"action_required": "waiting for an action", "stale": "stale"}


class CheckResult(TypedDict):
    """One status or check run, as the cache stores it."""

    name: str
    outcome: str
    app: int | None
    """The id of the app that reported a check run."""
    url: str | None
    at: int | None


def _from_status(status: Json) -> CheckResult:
    return CheckResult(
        name=identifier(status["context"]),
        outcome=_STATES.get(status["state"], "unknown"),
        app=None,
        url=text(status.get("target_url")),
        at=parse_ms(status.get("updated_at")),
    )


def _from_check_run(check: Json) -> CheckResult:
    is_finished = check["status"] == "completed"
    app = (check.get("app") or {}).get("id")
    outcome = _CONCLUSIONS.get(check.get("conclusion") or "", "unknown") if is_finished else "running"
    return CheckResult(
        name=identifier(check["name"]),
        outcome=outcome,
        app=app and count(app),
        url=text(check.get("html_url") or check.get("details_url")),
        at=parse_ms(check.get("completed_at") or check.get("started_at")),
    )


def _is_actions_job(check: Json) -> bool:
    """Whether a check run is a job of GitHub Actions. An Enterprise server gives that app another id."""
    app = check.get("app") or {}
    return app.get("id") == ACTIONS_APP or app.get("slug") == "github-actions"


class CommitStatuses(WantTask):
    answers = wants.CommitStatuses

    def fetch(self) -> Batch:
        remote, sha = self.remote, self.want.sha
        with expecting("GitHub's statuses and checks of a commit"):
            statuses = self._all_pages("status", "statuses")
            checks = self._all_pages("check-runs", "check_runs")
            # A check that was run again can be listed twice, and the higher id is the newer.
            others = [check for check in checks or () if not _is_actions_job(check)]
            others.sort(key=lambda check: check.get("id") or 0)
            newest = {(result["name"], result["app"]): result for result in map(_from_check_run, others)}
            results = [*map(_from_status, statuses or ()), *newest.values()]
        refused = [permission for permission, items in (("statuses", statuses), ("checks", checks)) if items is None]
        entry = {
            "source": remote.source.name,
            "sha": sha,
            "seen_at": remote.now,
            "results": results,
            "refused": refused,
        }
        return Batch(meta={"statuses": {f"{remote.source.key}:{sha}": entry}})

    def _all_pages(self, path: str, key: str) -> list[Json] | None:
        """Returns the items under `key` on every page, or None if GitHub refuses or does not know the commit."""
        url: str | None = f"{self.remote.path('commits', self.want.sha, path)}?per_page={PER_PAGE}"
        items: list[Json] = []
        while url:
            if (reply := self.remote.client.get(url, allow=NO_ANSWER)).body is None:
                return None
            items += reply.body[key]
            url = reply.next_url if reply.body[key] and reply.next_url != url else None
        return items
