"""Which commits lie between two, and so may have caused a change?"""

import re
from datetime import datetime
from typing import Any

import pandas as pd

from ciquery.core.errors import UsageError
from ciquery.core.text import is_missing
from ciquery.core.titles import pull_request_number
from ciquery.metrics.common import frame_of
from ciquery.metrics.lineage import Landing, Lineage, lineages
from ciquery.model.rows import Json
from ciquery.query import Query

_COLUMNS = "sha title pr_number url project pr_url estimate"
_KINDS = {"Int64": "pr_number", "bool": "estimate"}


def commits(query: Query, base: str, head: str) -> pd.DataFrame:
    ends = [name if re.fullmatch(r"(?i)[\da-f]{7,64}", name) else _tagged(query, name) for name in (base, head)]
    return frame_of(between(query, *map(str.lower, ends)), _COLUMNS, **_KINDS)


def _tagged(query: Query, name: str) -> str:
    """The sha of the tag with this name."""
    if tag := query.tag(name):
        return tag["sha"]
    raise UsageError(f"{name!r} is neither a tag in the cache nor seven or more characters of a commit.")


def _row(project: str, repo_url: str | None, sha: str, title: str | None, is_partial: bool) -> Json:
    number = pull_request_number(title)
    links = {"url": f"{repo_url}/commit/{sha}", "pr_url": number and f"{repo_url}/pull/{number}"} if repo_url else {}
    return {"project": project, "sha": sha, "title": title, "pr_number": number, "estimate": is_partial} | links


def _index_of(prefix: str, shas: list[str]) -> int | None:
    return next((index for index, sha in enumerate(shas) if sha.startswith(prefix)), None)


def fetched_range(query: Query, base: str, head: str) -> list[Json] | None:
    """The commits after `base` up to `head`, from a range that sync fetched. None if no such range holds them.

    The list is empty if the provider could not compare the two.
    """
    for known in query.meta("commits").values():
        listed = known["commits"]
        is_cut = known["total"] > len(listed)
        if not (known["base"].startswith(base) and known["head"].startswith(head)):
            shas = [known["base"], *(sha for sha, _ in listed)]
            start, end = _index_of(base, shas), _index_of(head, shas)
            if start is None or end is None or start >= end or is_cut:
                continue
            listed = listed[start:end]
        project = query.project_of(known["source"])
        if query.accepts("project", project):
            return [_row(project, known["repo_url"], sha, title, is_cut) for sha, title in listed]
    return None


def _whole_branches(query: Query) -> list[Lineage]:
    return lineages(query.without("pipeline", "lane", "job", "step", "branch", "since"))


def _last_landing(lineage: Lineage, prefix: str) -> Landing | None:
    return next((commit for commit in reversed(lineage.commits) if (commit.sha or "").startswith(prefix)), None)


def between(query: Query, base: str, head: str) -> list[Json]:
    """The commits after `base` up to `head`, oldest first.

    Without a fetched range they come from the runs. Those show only the last commit of each push that started a run,
    so the list is then marked as an estimate.
    """
    if fetched := fetched_range(query, base, head):
        return fetched
    for lineage in _whole_branches(query):
        first, last = _last_landing(lineage, base), _last_landing(lineage, head)
        if first and last and first.place < last.place:
            project = lineage.names["project"]
            repo_url = lineage.runs[-1].repo_url
            return [
                _row(project, repo_url, commit.sha, commit.title, is_partial=True)
                for commit in lineage.commits[first.place + 1 : last.place + 1]
                if commit.sha and commit.dropped_at > last.place
            ]
    return []


def has_range(change: Any) -> bool:
    """Whether a frame's row names two different commits as its last good and first bad one."""
    ends = (change.last_good_sha, change.first_bad_sha)
    return not any(map(is_missing, ends)) and ends[0] != ends[1]


def _pushed_head(lineage: Lineage, moment: datetime) -> str | None:
    """The sha that had last been pushed to the branch at this moment."""
    return next((commit.sha for commit in reversed(lineage.commits) if commit.is_push and commit.at <= moment), None)


def with_trunk_ranges(query: Query, changes: pd.DataFrame) -> pd.DataFrame:
    """Gives each change without a range of commits what reached the trunk meanwhile, and marks it as `meanwhile`.

    That is for slowdowns of pull requests, whose commits make no range.
    """
    lacking = changes[changes["last_good_sha"].isna()]
    branches = _whole_branches(query) if len(lacking) else []
    trunks = {branch.names["repo"]: branch for branch in branches if branch.runs[0].on_trunk}
    changes = changes.assign(meanwhile=False)
    ranges = {}
    for row in lacking[lacking["repo"].isin(trunks)].itertuples():
        trunk = trunks[row.repo]
        good, bad = _pushed_head(trunk, row.last_good_at), _pushed_head(trunk, row.first_bad_at)
        repo_url = trunk.runs[-1].repo_url
        if good and bad and good != bad and repo_url:
            ranges[row.Index] = (good, bad, f"{repo_url}/compare/{good}...{bad}", True)
    if ranges:
        columns = ["last_good_sha", "first_bad_sha", "compare_url", "meanwhile"]
        for column, values in zip(columns, zip(*ranges.values(), strict=True), strict=True):
            changes.loc[list(ranges), column] = list(values)
    return changes


def suspects(query: Query, changes: pd.DataFrame) -> pd.DataFrame:
    """The commits in the range of each slowdown, blocker or failure."""
    names = [name for name in ("pipeline", "job", "step", "last_good_sha", "first_bad_sha") if name in changes]
    rows = [
        {name: getattr(change, name) for name in names} | commit
        for change in changes.drop_duplicates(names).itertuples()
        if has_range(change)
        for commit in between(query, change.last_good_sha, change.first_bad_sha)
    ]
    return frame_of(rows, f"pipeline job step last_good_sha first_bad_sha {_COLUMNS}", **_KINDS)
