"""Which commits lie between two, and so may have caused a change?"""

import re
from typing import Any

import pandas as pd

from ciquery.core.errors import UsageError
from ciquery.core.text import is_missing
from ciquery.core.titles import pull_request_number
from ciquery.metrics.common import frame_of
from ciquery.metrics.lineage import Lineage, lineages
from ciquery.model.rows import Json
from ciquery.query import Query

_COLUMNS = "sha title pr_number url project pr_url estimate"
_KINDS = {"Int64": "pr_number", "bool": "estimate"}


def commits(query: Query, base: str, head: str) -> pd.DataFrame:
    ends = [name if re.fullmatch(r"(?i)[\da-f]{7,64}", name) else _tagged(query, name) for name in (base, head)]
    return frame_of(between(query, *map(str.lower, ends)), _COLUMNS, **_KINDS)


def _tagged(query: Query, name: str) -> str:
    if tag := query.tag(name):
        return tag["sha"]
    raise UsageError(f"{name!r} is neither a tag in the cache nor seven or more characters of a commit.")


def _row(project: str, repo_url: str | None, sha: str, title: str | None, is_partial: bool) -> Json:
    number = pull_request_number(title)
    links = {"url": f"{repo_url}/commit/{sha}", "pr_url": number and f"{repo_url}/pull/{number}"} if repo_url else {}
    return {"project": project, "sha": sha, "title": title, "pr_number": number, "estimate": is_partial} | links


def fetched_range(query: Query, base: str, head: str) -> list[Json] | None:
    """From a range that sync fetched, or a part of one. It is empty if the provider could not compare the two."""
    for known in query.meta("commits").values():
        listed, is_cut = known["commits"], known["total"] > len(known["commits"])
        if not (known["base"].startswith(base) and known["head"].startswith(head)):
            shas = [known["base"], *(sha for sha, _ in listed)]
            start, end = (next((n for n, sha in enumerate(shas) if sha.startswith(own)), None) for own in (base, head))
            if start is None or end is None or start >= end or is_cut:
                continue
            listed = listed[start:end]
        if query.accepts("project", project := query.project_of(known["source"])):
            return [_row(project, known["repo_url"], sha, title, is_cut) for sha, title in listed]
    return None


def _whole_branches(query: Query) -> list[Lineage]:
    return lineages(query.without("pipeline", "lane", "job", "step", "branch", "since"))


def between(query: Query, base: str, head: str) -> list[Json]:
    """Oldest first. Runs show only the last commit of each push that started one, so their list is an estimate."""
    if fetched := fetched_range(query, base, head):
        return fetched
    for lineage in _whole_branches(query):
        ends = [
            next((one for one in reversed(lineage.commits) if (one.sha or "").startswith(end)), None)
            for end in (base, head)
        ]
        if ends[0] and ends[1] and ends[0].place < ends[1].place:
            landed = lineage.commits[ends[0].place + 1 : ends[1].place + 1]
            project, repo_url = lineage.names["project"], lineage.runs[-1].repo_url
            kept = (one for one in landed if one.dropped_at > ends[1].place)
            return [_row(project, repo_url, one.sha, one.title, True) for one in kept if one.sha]
    return []


def has_range(change: Any) -> bool:
    ends = (change.last_good_sha, change.first_bad_sha)
    return not any(map(is_missing, ends)) and ends[0] != ends[1]


def with_trunk_ranges(query: Query, changes: pd.DataFrame) -> pd.DataFrame:
    """A slowdown of pull requests has no range of its own, so it gets what reached the trunk meanwhile."""
    lacking = changes[changes["last_good_sha"].isna()]
    trunks = {
        one.names["repo"]: one for one in (_whole_branches(query) if len(lacking) else ()) if one.runs[0].on_trunk
    }
    changes, ranges = changes.assign(meanwhile=False), {}
    for row in lacking[lacking["repo"].isin(trunks)].itertuples():
        trunk = trunks[row.repo]
        good, bad = (
            next((one.sha for one in reversed(trunk.commits) if one.is_push and one.at <= moment), None)
            for moment in (row.last_good_at, row.first_bad_at)
        )
        if good and bad and good != bad and (repo_url := trunk.runs[-1].repo_url):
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
