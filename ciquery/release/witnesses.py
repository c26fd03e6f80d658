"""Finds the runs on a branch's commits that ran elsewhere: on other branches, in the merge queue, in pull requests."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from ciquery.core.times import holes, to_ms
from ciquery.core.titles import pull_request_number
from ciquery.metrics.branch_runs import BranchRun, branch_runs
from ciquery.metrics.lineage import Landing, Lineage, lineages
from ciquery.model.rows import Json
from ciquery.model.wants import CommitRuns, PullRequestOf, Want
from ciquery.query import Query
from ciquery.release.conditions import FETCH, Result
from ciquery.release.required import Requirements, stated_branches

COMMITS_SEARCHED = 200
LONGEST_REVIEW = timedelta(days=90)
"""A commit's related runs are looked for from this long before it landed."""
_RELATED = """
    created_at <= $clock AND (
        sha IN (SELECT unnest($shas))
        OR (tests_another_commit(provider, trigger) AND outcome = 'failure' AND reported_sha IN (SELECT unnest($shas)))
        OR (event = 'pull_request' AND head_branch IN (
            SELECT head_branch FROM runs WHERE event = 'pull_request' AND list_contains($numbers, pr_number))))"""


def _related_to(query: Query, commits: list[Landing]) -> list[BranchRun]:
    """The runs on these commits and on their pull requests, in the order in which they were tried."""
    shas = {commit.sha for commit in commits if commit.sha}
    pulls = (entry for entry in query.meta("pulls").values() if entry["sha"] in shas)
    shas |= {pull["head_sha"] for entry in pulls for pull in entry["pulls"]}
    numbers = {number for commit in commits if (number := pull_request_number(commit.title))}
    chosen = {"shas": [*shas, ""], "numbers": [*numbers, 0], "clock": query.clock}
    query = query.where(since=min(commit.at for commit in commits) - LONGEST_REVIEW)
    return sorted(branch_runs(query, _RELATED, jobs_of=None, **chosen), key=lambda run: run.tried_at)


def _related_to_all_branches(query: Query) -> list[BranchRun]:
    """The runs related to the newest commits of every branch, and to heads without runs, in one query."""
    commits = [commit for lineage in lineages(query) for commit in lineage.commits[-COMMITS_SEARCHED:]]
    heads = [
        Landing(stated.sha, place=0, at=min(stated.seen_at, query.now)) for stated in stated_branches(query).values()
    ]
    return _related_to(query, commits + heads)


@dataclass
class Witnesses:
    """The runs from elsewhere for the branch's commit in the place `newest`, and for the commits before it."""

    required: Requirements
    newest: int

    @property
    def _lineage(self) -> Lineage:
        return self.required.lineage

    @cached_property
    def _commits(self) -> list[Landing]:
        return self._lineage.commits[: self.newest + 1][-COMMITS_SEARCHED:]

    @cached_property
    def _pulls(self) -> dict[str | None, Json]:
        """By sha, what the provider said of the pull requests that brought a commit."""
        known = self.required.query.meta("pulls").values()
        return {entry["sha"]: entry for entry in known if entry["source"] == self.required.repo}

    @cached_property
    def _numbers(self) -> dict[int, int]:
        """The pull request's number in each commit's title, by the commit's place.

        Only the first commit with a number counts. A later one that repeats it was not reviewed under it.
        """
        first: dict[int | None, int] = {}
        for commit in self._lineage.commits:
            first.setdefault(pull_request_number(commit.title), commit.place)
        return {place: number for number, place in first.items() if number}

    @cached_property
    def _related(self) -> list[BranchRun]:
        query = self.required.query.without("project")
        is_newest = self.newest == len(self._lineage.commits) - 1
        runs = query.shared(_related_to_all_branches) if is_newest else _related_to(query, self._commits)
        return [run for run in runs if run.repo == self.required.repo]

    def _grouped(self, key: Callable[[BranchRun], Hashable]) -> dict[Hashable, list[BranchRun]]:
        """Groups the related runs by this key, and leaves out those for which it is false."""
        grouped = defaultdict(list)
        for run in (run for run in self._related if key(run)):
            grouped[key(run)].append(run)
        return grouped

    @cached_property
    def _by_sha(self) -> dict[Hashable, list[BranchRun]]:
        return self._grouped(lambda run: run.sha or run.reported_sha)

    @cached_property
    def _by_number(self) -> dict[Hashable, list[BranchRun]]:
        return self._grouped(lambda run: run.event == "pull_request" and run.pr_number)

    @cached_property
    def _by_head_branch(self) -> dict[Hashable, list[BranchRun]]:
        return self._grouped(lambda run: run.event == "pull_request" and run.head_branch)

    @cached_property
    def _with_jobs(self) -> dict[int, BranchRun]:
        """By key, the runs on these commits and on their pull requests' last pushes, with their jobs.

        This reads steps, so it is done once for all commits.
        """
        on_branch = {run.run_key: run for run in self._lineage.runs}
        shas = {sha for commit in self._commits for sha in (commit.sha, self.last_push(commit))}
        runs = [run for sha in shas for run in self._by_sha[sha] if run.job_count and run.run_key not in on_branch]
        if not runs:
            return on_branch
        query = self.required.query.where(since=min(run.created_at for run in runs))
        chosen = f"run_key IN ({', '.join(str(run.run_key) for run in runs)})"
        return on_branch | {run.run_key: run for run in branch_runs(query, chosen, jobs_of=chosen)}

    def _on(self, sha: str | None, *events: str) -> list[BranchRun]:
        runs = [run for run in self._by_sha[sha] if run.event in events and run.sha]
        return [self._with_jobs.get(run.run_key, run) for run in runs]

    def on_commit(self, commit: Landing) -> list[BranchRun]:
        """Every run on the commit, on any branch and by any trigger. Their jobs are not read."""
        return self._by_sha[commit.sha]

    def on_any_branch(self, commit: Landing) -> list[BranchRun]:
        return self._on(commit.sha, "push", "schedule", "manual")

    def in_queue(self, commit: Landing) -> list[BranchRun]:
        return self._on(commit.sha, "merge_queue")

    def in_review(self, commit: Landing) -> list[BranchRun]:
        """The runs on the last push of the commit's pull request."""
        runs = self._on(self.last_push(commit), "pull_request")
        return [run for run in runs if run.branch in (None, self.required.branch)]

    def _is_stated(self, commit: Landing) -> bool:
        """Whether the provider has answered which pull request, if any, brought the commit."""
        return commit.sha in self._pulls and not self._pulls[commit.sha].get("refused")

    def last_push(self, commit: Landing) -> str | None:
        """The sha of the last push to the pull request that brought the commit to this branch, if it is known."""
        branch = self.required.branch
        if self._is_stated(commit):
            return next((pull["head_sha"] for pull in self._pulls[commit.sha]["pulls"] if pull["base"] == branch), None)
        if any(run.event == "pull_request" and run.branch == branch for run in self._by_sha[commit.sha]):
            return commit.sha
        last = max(self._by_number[self._numbers.get(commit.place)], key=lambda run: run.created_at, default=None)
        if not last or last.branch != branch:
            return None
        if self.required.host and holes((to_ms(last.created_at), to_ms(commit.at)), self.required.host.ledger.listed):
            return None  # A later push may be in the gap.
        # Runs lose their number when the pull request is merged, so a later one without a number may be its last push.
        namesakes = self._by_head_branch[last.head_branch]
        later = (run for run in namesakes if not run.pr_number and last.created_at < run.created_at < commit.at)
        return None if any(run.sha != last.sha for run in later) else last.sha

    def review_wants(self, commit: Landing) -> list[Want]:
        """What to fetch to learn the commit's pull request and the runs of its last push."""
        repo = self.required.repo
        wants: list[Want] = []
        if commit.sha and not self._is_stated(commit):
            wants.append(PullRequestOf(repo, commit.sha))
        if last_push := self.last_push(commit):
            wants.append(CommitRuns(repo, last_push))
        return wants

    def review_doubt(self, commit: Landing) -> Result | None:
        """A doubt, if the provider could tell which pull request brought the commit, but has not."""
        if not self.required.host or self._is_stated(commit) or self.last_push(commit):
            return None
        if commit.sha in self._pulls:
            reason = "the token may not look up the commit's pull request (it needs `pull-requests: read`)"
            return Result("unknown", reason, "; give it that, and use check --fetch", is_unread=True)
        return Result("unknown", "the commit's pull request has not been looked up", FETCH, is_unread=True)
