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
    at: datetime
    is_push: bool = False
    title: str | None = None
    dropped_at: float = math.inf
    """The place of the reset that took it off the branch."""


@dataclass
class Lineage:
    """One branch of one repository."""

    names: Json
    commits: list[Landing]
    runs: list[BranchRun]
    """By the `place` of their commit, and then by their latest attempt."""

    @cached_property
    def places(self) -> dict[str | None, int]:
        return {commit.sha: commit.place for commit in self.commits}

    @cached_property
    def runs_on(self) -> dict[int, list[BranchRun]]:
        grouped = defaultdict(list)
        for run in self.runs:
            grouped[run.place].append(run)
        return grouped

    def up_to(self, place: int | None = None) -> "Lineage":
        """As seen from one commit, by default the newest. What passed on a commit that was dropped fixes nothing."""
        commits, runs = self.commits[: None if place is None else place + 1], []
        for run in (run for run in self.runs if run.place < len(commits)):
            if commits[run.place].dropped_at >= len(commits):
                runs.append(run)
            elif run.outcome == "failure" or run.unfixed or (run.failed and run.outcome != "success"):
                runs.append(replace(run, passed=[], undecided=run.undecided + run.passed))
        return Lineage(self.names, commits, runs)

    def with_head(self, sha: str, seen_at: datetime) -> "Lineage":
        """With a newest commit on which nothing has run."""
        return Lineage(self.names, [*self.commits, Landing(sha, len(self.commits), seen_at)], self.runs)


def _lineage(names: Json, runs: list[BranchRun]) -> Lineage:
    commits: list[Landing] = []
    on_branch: list[Landing] = []
    landed: dict[str | None, Landing] = {}
    pushed: set[tuple[str, str | None]] = set()
    placed = []
    for run in runs:
        sha, is_push = run.sha, run.event == "push"
        starts_on_head = conventions_of(run.provider).runs_start_on_head
        commit = landed.get(sha) if sha or not commits else commits[-1]
        if commit is None and not run.is_key_lane and not starts_on_head:
            continue  # It may have been started on any old commit.
        if commit and commit is not commits[-1] and is_push:
            is_late = starts_on_head and run.created_at - commits[-1].at >= SAME_PUSH
            if is_late or (run.pipeline, sha) in pushed:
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
    grouped, latest = defaultdict(list), query.clock + CLOCK_SLACK
    for run in branch_runs(query, _WATCHED, jobs_of="lane NOT IN ('pull_request', 'merge_queue')"):
        if run.created_at <= latest or run.outcome == "failure":  # A wrong date must not hide what is red.
            grouped[run.project, run.branch, run.repo].append(run)
    keys = ("project", "branch", "repo")
    found = (_lineage(dict(zip(keys, names, strict=True)), runs) for names, runs in sorted(grouped.items()))
    return [lineage for lineage in found if lineage.runs]


def lineages(query: Query) -> list[Lineage]:
    """Runs of the trunk, release and nightly lanes, each with what it says of the jobs that ever failed there."""
    whole = query.without("project").shared(_lineages)  # A check asks of one project after another.
    return [lineage for lineage in whole if query.accepts("project", lineage.names["project"])]
