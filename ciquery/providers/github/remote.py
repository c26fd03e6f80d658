"""How to reach GitHub Actions."""

import os
import shutil
import subprocess
from urllib.parse import urlsplit

from ciquery.core.errors import CiqueryError
from ciquery.core.sources import Source
from ciquery.core.text import matches
from ciquery.providers.github import branches, deciding, pulls, statuses, tasks
from ciquery.providers.github.listing import Listing
from ciquery.providers.remote import token_from

PUBLIC_API = "https://api.github.com"


class GitHub(Listing):
    token_hint = "Check GITHUB_TOKEN."
    paced_hosts = ("api.github.com", "*.ghe.com")
    has_request_quota = True
    tasks = (
        *(tasks.State, tasks.Jobs, tasks.Annotations, tasks.Log),
        *(tasks.DefaultBranch, tasks.Workflows, tasks.Comments, tasks.WorkflowFile, pulls.Pulls),
        *(branches.BranchState, deciding.CommitRuns, deciding.PipelineRuns, branches.PullRequestOf),
        *(branches.Trigger, branches.CommitRange),
        statuses.CommitStatuses,
    )

    @property
    def reads_logs(self) -> bool:
        """Whether logs are fetched. Even a public repository's logs need a token."""
        return self.project.logs and self.client.has_token and self.permitted.get(tasks.Log, True)

    def fetch_branch(self, name: str, until: int | None) -> None:
        if not self.active_workflows:
            self._fetch_workflows()
        is_trunk = matches(name, self.project.trunk)
        is_tag = not is_trunk and matches(name, self.project.release_tags)
        exists = True
        if not is_tag:
            state = branches.BranchState(self, name).fetch()
            self.emit(state)
            exists = bool(state.memo["branches"][name]["sha"])
        deciding.list_branch(self, name, until, exists=exists, is_trunk=is_trunk)

    def _fetch_workflows(self) -> None:
        """Finds the enabled workflows. A refusal is an error here, since a workflow that is not known might be red."""
        listed = tasks.Workflows(self, may_be_refused=False).fetch()
        self.emit(listed)
        self.active_workflows = {
            key.rpartition(":")[2]
            for key, entry in listed.meta["pipelines"].items()
            if (entry["path"] or "").startswith(".github/") and not entry["is_disabled"]
        }

    def fetch_commit(self, name: str) -> None:
        self.emit(deciding.commit_named(self, name))

    @staticmethod
    def api_url(source: Source) -> str:
        url = os.environ.get("GITHUB_API_URL", "").strip().rstrip("/") or PUBLIC_API
        if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname or urlsplit(url).username:
            raise CiqueryError("GITHUB_API_URL must be a URL such as https://github.example.com/api/v3, with no login.")
        if source.url and url == PUBLIC_API:
            raise CiqueryError(f"it is on {source.url}; set GITHUB_API_URL to that server's API.")
        return url

    @staticmethod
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
