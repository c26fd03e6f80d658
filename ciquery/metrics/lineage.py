"""Puts each branch's commits in order from its runs alone, since the cache has no git history."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from ciquery.core.sources import Source
from ciquery.core.times import CLOCK_SLACK
from ciquery.core.titles import commit_title
from ciquery.model.rows import Json
from ciquery.providers.conventions import conventions_of
from ciquery.query import Query

SAME_PUSH = timedelta(minutes=1)
"""GitHub creates the runs of a push within this time. Azure may build a commit much later."""
RUN_COLUMNS = """
    run_key, provider, project, repo, repo_url, source, branch, head_branch, lane, pipeline, pipeline_path, event, sha,
    pr_number, outcome, first_outcome, rerun, has_details, can_get_details, tests_code, created_at, url,
    did_work OR is_refused AS did_work,  -- To a verdict, a refusal is a failure like any other.
    greatest(reported_started_at, created_at) AS tried_at"""
_BRANCH_RUNS = f"""
    WITH watched AS (
        FROM runs WHERE (is_key_lane OR (event = 'manual' AND on_trunk)) AND branch IS NOT NULL
        AND created_at IS NOT NULL),
    results AS (
        SELECT run_key, job_group AS job, bool_or(last_failed) AS failed, bool_or(outcome = 'failure') AS ends_failed,
               bool_and(outcome = 'success' AND (is_idle AND duration_s < shortest_work_s) IS NOT true) AS passed,
               bool_or(failed) OVER same_job AS ever_failed, bool_or(failed OR passed) OVER same_job AS ever_ran,
               passed AND bool_or(shortest_work_s IS NOT NULL) AS work_passed,
               list(stable_job) FILTER (stable_job <> job_group) AS shards,
               bool_and(is_echo) FILTER (last_failed) AS is_echo,
               list([final_jobs.job, stable_job]) FILTER (last_failed) AS members,
               arg_min(url, final_jobs.job) FILTER (last_failed) AS url
        FROM final_jobs JOIN (SELECT run_key, pipeline_key, did_work IS false AS is_idle FROM watched) USING (run_key)
        WHERE lane IN ('trunk', 'release', 'nightly', 'other') AND NOT is_stated_gate
        GROUP BY run_key, pipeline_key, job_group
        WINDOW same_job AS (PARTITION BY pipeline_key, job_group)),
    lists AS (
        SELECT run_key, list(job) FILTER (failed) AS failed, list(job) FILTER (passed AND ever_failed) AS passed,
               list(job) FILTER (NOT passed AND NOT failed) AS undecided, count(*) FILTER (passed) AS passes,
               list(job) FILTER (NOT passed AND NOT failed AND ever_ran) AS dodged, bool_or(work_passed) AS work_passed,
               list(job) FILTER (failed AND NOT ends_failed) AS unfixed,
               flatten(list(shards) FILTER (ever_failed)) AS shards,
               list({{job: job, names: members, url: url, is_echo: is_echo}}) FILTER (failed) AS members
        FROM results GROUP BY run_key)
    SELECT {RUN_COLUMNS}, job_count, is_key_lane, on_trunk,
           coalesce(commit_title, if(event = 'push' AND title <> run_name, title, NULL)) AS title,
           coalesce(run_name = pipeline_path AND outcome = 'failure' AND job_count = 0, false) AS is_invalid,
           list_sort(coalesce(failed, [])) AS failed, coalesce(passed, []) AS passed,
           coalesce(undecided, []) AS undecided, coalesce(dodged, []) AS dodged, coalesce(unfixed, []) AS unfixed,
           coalesce(skipped_groups, []) AS skipped_groups, coalesce(passes, 0) AS passes, members, work_passed,
           coalesce(shards, []) AS shards
    FROM watched LEFT JOIN lists USING (run_key) ORDER BY created_at, length(run_id), run_id"""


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
    runs: list[Json]
    """By the `place` of their commit, and then by their latest attempt."""

    @cached_property
    def places(self) -> dict[str | None, int]:
        return {commit.sha: commit.place for commit in self.commits}

    @cached_property
    def runs_on(self) -> dict[int, list[Json]]:
        grouped = defaultdict(list)
        for run in self.runs:
            grouped[run["place"]].append(run)
        return grouped

    def up_to(self, place: int | None = None) -> "Lineage":
        """As seen from one commit, by default the newest. What passed on a commit that was dropped fixes nothing."""
        commits, runs = self.commits[: None if place is None else place + 1], []
        for run in (run for run in self.runs if run["place"] < len(commits)):
            if commits[run["place"]].dropped_at >= len(commits):
                runs.append(run)
            elif run["outcome"] == "failure" or run["unfixed"] or (run["failed"] and run["outcome"] != "success"):
                runs.append(run | {"passed": [], "undecided": run["undecided"] + run["passed"]})
        return Lineage(self.names, commits, runs)

    def with_head(self, sha: str, seen_at: datetime) -> "Lineage":
        """With a newest commit on which nothing has run."""
        return Lineage(self.names, [*self.commits, Landing(sha, len(self.commits), seen_at)], self.runs)


def _lineage(names: Json, runs: list[Json]) -> Lineage:
    commits: list[Landing] = []
    on_branch: list[Landing] = []
    landed: dict[str | None, Landing] = {}
    pushed: set[tuple[str, str]] = set()
    placed = []
    for run in runs:
        sha, is_push = run["sha"], run["event"] == "push"
        starts_on_head = conventions_of(run["provider"]).runs_start_on_head
        commit = landed.get(sha) if sha or not commits else commits[-1]
        if commit is None and not run["is_key_lane"] and not starts_on_head:
            continue  # It may have been started on any old commit.
        if commit and commit is not commits[-1] and is_push:
            is_late = starts_on_head and run["created_at"] - commits[-1].at >= SAME_PUSH
            if is_late or (run["pipeline"], sha) in pushed:
                while commit.dropped_at == math.inf and on_branch[-1] is not commit:
                    on_branch.pop().dropped_at = len(commits)
                commit = None
        if commit is None:
            commit = landed[sha] = Landing(sha, len(commits), run["created_at"])
            commits.append(commit)
            on_branch.append(commit)
        if is_push:
            pushed.add((run["pipeline"], sha))
        commit.is_push |= is_push
        commit.title = commit.title or (commit_title(run["title"]) if sha else None)
        placed.append(run | {"place": commit.place})
    return Lineage(names, commits, sorted(placed, key=lambda run: (run["place"], run["tried_at"])))


def _lineages(query: Query) -> list[Lineage]:
    grouped, latest, ledgers = defaultdict(list), query.clock + CLOCK_SLACK, query.ledgers
    for run in query.rows(_BRANCH_RUNS):
        if run["created_at"] <= latest or run["outcome"] == "failure":  # A wrong date must not hide what is red.
            grouped[run["project"], run["branch"], run["repo"]].append(with_reach(run, ledgers))
    keys = ("project", "branch", "repo")
    found = (_lineage(dict(zip(keys, names, strict=True)), runs) for names, runs in sorted(grouped.items()))
    return [lineage for lineage in found if lineage.runs]


def with_reach(run: Json, ledgers: Json) -> Json:
    """Says whether a sync can still bring the run's details. Of a source that is only imported, none can."""
    ledger = ledgers.get(Source(run["provider"], run["source"]).key)
    return run | {"is_fetchable": bool(run["can_get_details"] and ledger and ledger.listed)}


def lineages(query: Query) -> list[Lineage]:
    """Runs of the trunk, release and nightly lanes, each with what it says of the jobs that ever failed there."""
    return query.shared(_lineages)
