"""Finds what is judged: the commit that a branch, a tag or a sha means in each repository."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from ciquery.core.errors import CiqueryWarning, UsageError
from ciquery.core.text import matches
from ciquery.metrics.lineage import Lineage, lineages
from ciquery.metrics.sources import misdated_runs
from ciquery.query import Query
from ciquery.release.branch import Branch
from ciquery.release.required import Requirements, stated_branches

CLOCK_BEHIND = timedelta(minutes=10)
"""How far our clock may be behind the provider's."""


class _Head(NamedTuple):
    """The commit that the provider named as a branch's head, and when it did."""

    sha: str
    seen_at: datetime


def branches(query: Query, sha: str | None) -> list[Branch]:
    """The shipped branches that have the commit or tag `sha`. Without one, all of them, each at its newest commit."""
    # Filters that hide a required pipeline, a failed job or an old failure would turn a red branch green.
    query = query.without("pipeline", "lane", "job", "step", "since")
    for line in misdated_runs(query):
        warnings.warn(line, CiqueryWarning, stacklevel=2)
    if not sha:
        # Without an end date the answer depends on the clock, so it cannot be remembered.
        return query.shared(_newest_commits) if query.until else _newest_commits(query)
    tags = query.tags(sha)
    if not tags and re.fullmatch(r"(?i)[\da-f]{1,6}", sha):
        raise UsageError(f"Give a tag, or at least seven characters of the commit, not {sha!r}.")
    if any(tag["at"] for tag in tags.values()):
        query = query.with_release_tag(sha)
    found = []
    for required, trunks in _shipped(query):
        lineage = required.lineage
        prefix = tags[required.repo]["sha"] if required.repo in tags else sha.lower()
        places = [place for full_sha, place in lineage.places.items() if full_sha and full_sha.startswith(prefix)]
        if len(places) > 1:
            raise UsageError(f"Several commits start with {sha}.")
        found += [Branch(required, lineage.commits[place], trunks, asked_as=sha) for place in places]
    return found


def _newest_commits(query: Query) -> list[Branch]:
    found = []
    for required, trunks in _shipped(query):
        lineage = required.lineage
        head = _real_head(required)
        commit = lineage.commits[lineage.places[head.sha]] if head else lineage.commits[-1]
        found.append(Branch(required, commit, trunks))
    return found


def _shipped(query: Query) -> Iterator[tuple[Requirements, list[Requirements]]]:
    """Each selected trunk, release branch and release tag, with the trunks that it may have been cut from."""
    all_branches = query.without("branch")  # A verdict also reads the trunk, the merge queue and pull requests.
    known = [
        _with_real_head(Requirements(all_branches, lineage))
        for lineage in (*lineages(all_branches), *_without_runs(all_branches))
    ]
    for required in known:
        patterns = required.project.trunk + required.project.release_branches + required.project.release_tags
        if matches(required.branch, patterns) and query.accepts("branch", required.branch):
            trunks = (
                []
                if required.is_trunk
                else [other for other in known if other.is_trunk and other.repo == required.repo]
            )
            yield required, trunks


def _with_real_head(required: Requirements) -> Requirements:
    """Adds the branch's head to its commits, if nothing has run on that head."""
    head = _real_head(required)
    if head and head.sha not in required.lineage.places:
        return Requirements(required.query, required.lineage.with_head(head.sha, head.seen_at))
    return required


def _without_runs(query: Query) -> Iterator[Lineage]:
    """The branches that only the provider knows of. A branch has no runs where all tests run before the merge."""
    known = [lineage.names for lineage in lineages(query)]
    for (repo, branch), stated in stated_branches(query).items():
        names = {"project": query.project_of(repo), "branch": branch, "repo": repo}
        is_selected = query.accepts("project", names["project"]) and stated.seen_at <= query.now
        if stated.sha and names not in known and is_selected:
            yield Lineage(names, commits=[], runs=[]).with_head(stated.sha, stated.seen_at)


def _real_head(required: Requirements) -> _Head | None:
    """The head that the provider named. None if a commit has landed since, or the question is about an earlier time."""
    stated = required.stated
    newest = required.lineage.commits[-1]
    if not stated or not stated.sha or stated.seen_at > required.query.now:
        return None
    # Our clock may be behind, which must not hide a head that has no runs yet.
    slack = timedelta() if stated.sha in required.lineage.places else CLOCK_BEHIND
    return _Head(stated.sha, stated.seen_at) if newest.at <= stated.seen_at + slack else None
