"""Puts each branch's commits in order from its runs alone, since the cache has no git history."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from ciquery.core.times import CLOCK_SLACK
from ciquery.core.titles import commit_title
from ciquery.metrics.branch_runs import BranchRun, branch_runs
from ciquery.model.rows import Json
from ciquery.providers.conventions import conventions_of
from ciquery.query import Query

SAME_PUSH = timedelta(minutes=1)
"""GitHub creates the runs of a push within this time. Azure may build a commit much later."""
_WATCHED = "(is_key_lane OR (event = 'manual' AND on_trunk)) AND branch IS NOT NULL AND created_at IS NOT NULL"


@dataclass
class Landing:
    """A commit becoming the branch's head. After a reset, one commit has landed twice."""

    sha: str | None
    place: int
    """Its index in `Lineage.commits`."""
    at: datetime
    """When its first run was created."""
    is_push: bool = False
    """A push started a run on it. Otherwise it is known only from other runs, such as scheduled ones."""
    title: str | None = None
    dropped_at: float = math.inf
    """The place of the reset that took it off the branch."""


@dataclass
class Lineage:
    """The commits and runs of one branch of one repository, oldest first."""

    names: Json
    """Its `project`, `branch` and `repo`."""
    commits: list[Landing]
    runs: list[BranchRun]
    """They are sorted by the `place` of their commit, and then by the time of their latest attempt."""

    @cached_property
    def places(self) -> dict[str | None, int]:
        """The place of each commit, by its sha. A commit that landed twice has its later place."""
        return {commit.sha: commit.place for commit in self.commits}

    @cached_property
    def runs_on(self) -> dict[int, list[BranchRun]]:
        """The runs of each commit, by its place."""
        grouped = defaultdict(list)
        for run in self.runs:
            grouped[run.place].append(run)
        return grouped

    def up_to(self, place: int | None = None) -> "Lineage":
        """The branch as it was at the commit at `place`, by default the newest.

        Of the commits that a reset has dropped, only the failures are kept, because a pass there fixes nothing.
        """
        commits = self.commits[: None if place is None else place + 1]
        runs = []
        for run in (run for run in self.runs if run.place < len(commits)):
            if commits[run.place].dropped_at >= len(commits):
                runs.append(run)
            elif run.outcome == "failure" or run.unfixed or (run.failed and run.outcome != "success"):
                runs.append(replace(run, passed=[], undecided=run.undecided + run.passed))
        return Lineage(self.names, commits, runs)

    def with_head(self, sha: str, seen_at: datetime) -> "Lineage":
        """A copy with one more commit at the end, on which nothing has run."""
        return Lineage(self.names, [*self.commits, Landing(sha, len(self.commits), seen_at)], self.runs)


def _in_first_order(runs: list[BranchRun]) -> list[BranchRun]:
    """The runs as they were first created.

    A re-run whose date has moved is stored with that of its first job, which may have waited until later runs existed.
    It is then dated just before them.
    """
    created_before: dict[str, datetime] = {}  # For each source, a bound on its runs with lower ids.
    movable = (run for run in runs if conventions_of(run.provider).reruns_move_creation)
    for run in sorted(movable, key=lambda run: (len(run.run_id), run.run_id), reverse=True):
        latest = min(run.created_at, created_before.get(run.source, run.created_at))
        if run.rerun:
            run.created_at = latest
        created_before[run.source] = latest - timedelta(milliseconds=1)
    return sorted(runs, key=lambda run: run.created_at)


def _lineage(names: Json, runs: list[BranchRun]) -> Lineage:
    """Orders one branch's commits by their first runs, and sets each run's `place`. The runs come oldest first."""
    commits: list[Landing] = []
    on_branch: list[Landing] = []
    landed: dict[str | None, Landing] = {}
    pushed: set[tuple[str, str | None]] = set()
    placed = []
    for run in runs:
        sha = run.sha
        is_push = run.event == "push"
        starts_on_head = conventions_of(run.provider).runs_start_on_head
        commit = landed.get(sha) if sha or not commits else commits[-1]
        if commit is None and not run.is_key_lane and not starts_on_head:
            continue  # It may have been started on any old commit.
        if commit and commit is not commits[-1] and is_push:
            is_late = starts_on_head and run.created_at - commits[-1].at >= SAME_PUSH
            if is_late or (run.pipeline, sha) in pushed:
                # An older commit was pushed again, so the branch was reset to it.
                while commit.dropped_at == math.inf and on_branch[-1] is not commit:
                    on_branch.pop().dropped_at = len(commits)
                commit = None
        if commit is None:
            commit = landed[sha] = Landing(sha, len(commits), run.created_at)
            commits.append(commit)
            on_branch.append(commit)
        if is_push:
            pushed.add((run.pipeline, sha))
        commit.is_push |= is_push
        commit.title = commit.title or (commit_title(run.title) if sha else None)
        run.place = commit.place
        placed.append(run)
    return Lineage(names, commits, sorted(placed, key=lambda run: (run.place, run.tried_at)))


def _lineages(query: Query) -> list[Lineage]:
    latest = query.clock + CLOCK_SLACK
    by_branch = defaultdict(list)
    for run in branch_runs(query, _WATCHED, jobs_of="lane NOT IN ('pull_request', 'merge_queue')"):
        if run.created_at <= latest or run.outcome == "failure":  # A wrong date must not hide what is red.
            by_branch[run.project, run.branch, run.repo].append(run)
    branches = (
        _lineage({"project": project, "branch": branch, "repo": repo}, _in_first_order(runs))
        for (project, branch, repo), runs in sorted(by_branch.items())
    )
    return [lineage for lineage in branches if lineage.runs]


def lineages(query: Query) -> list[Lineage]:
    """The lineage of each branch, from the trunk, release and nightly lanes and from manual runs on the trunk."""
    # A check asks about one project after another, so all are read at once.
    of_all_projects = query.without("project").shared(_lineages)
    return [lineage for lineage in of_all_projects if query.accepts("project", lineage.names["project"])]
