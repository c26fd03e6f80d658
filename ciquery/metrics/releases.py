"""Is this release better than the last?"""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

import pandas as pd

from ciquery.core.errors import UsageError
from ciquery.core.text import Exact, matches, suggest
from ciquery.core.times import Period, Stretch, parse_period
from ciquery.metrics.comparison import compare
from ciquery.query import Query

SAME_MOMENT = timedelta(minutes=5)
"""Tags this close in time count as pushed together, as those of two lines of releases often are."""
_REFS = """
    SELECT project, branch AS name, min(created_at) AS at, on_trunk, on_release
    FROM all_runs WHERE event IN ('push', 'manual') AND branch IS NOT NULL AND created_at IS NOT NULL
    GROUP BY ALL ORDER BY 3, 2"""


@dataclass
class _Ref:
    """A branch or tag that started a run."""

    project: str
    name: str
    at: datetime
    """When its first run was created."""
    on_trunk: bool
    on_release: bool
    kind: str
    """Only refs of one kind follow each other: "branch", "tag" for release tags, or "tag PREFIX" for any other."""


def _refs(query: Query) -> list[_Ref]:
    """Every branch and tag that started a run, oldest first. Those that the config does not name count as tags."""
    refs = []
    for row in query.without("pipeline", "lane", "branch", "job", "step", "since").rows(_REFS):
        if row["on_trunk"] or matches(row["name"], query.config.project(row["project"]).release_branches):
            kind = "branch"
        elif row["on_release"]:
            kind = "tag"
        else:
            prefix = re.sub(r"\d.*", "", row["name"])
            kind = f"tag {prefix}"
        refs.append(_Ref(**row, kind=kind))
    return refs


def _previous(ref: _Ref, refs: list[_Ref]) -> _Ref | None:
    """The release before this one: the newest older ref of the same project and kind."""
    alike = (other for other in reversed(refs) if (other.project, other.kind) == (ref.project, ref.kind))
    return next((other for other in alike if other.at < ref.at - SAME_MOMENT and not other.on_trunk), None)


def _selection(query: Query, ref: _Ref, previous: _Ref | None) -> Query:
    """The runs that stand for a release: those of its branch or, for a tag, those since the previous one."""
    query = query.where(project=Exact(ref.project))
    if ref.kind == "branch":
        return query.where(branch=Exact(ref.name))
    return query.without("since").where(since=previous and previous.at, until=ref.at)


def compare_releases(query: Query, before: str | None, after: str | None, by: str) -> pd.DataFrame:
    refs = _refs(query)
    by_project = defaultdict[str, dict[str | None, _Ref]](dict)
    for ref in refs:
        by_project[ref.project][ref.name] = ref
        if ref.on_release:
            by_project[ref.project][None] = ref  # Without a name, the newest release is meant.
    for name in filter(None, (before, after)):
        if not any(name in named for named in by_project.values()):
            raise UsageError(f"No run is of a branch or tag {name!r}.{suggest(name, (ref.name for ref in refs))}")
    frames = []
    for named in by_project.values():
        new = named.get(after)
        if not new:
            continue
        old = named.get(before) if before else _previous(new, refs)
        if not old:
            continue
        # Tags between the two may be of another line of releases, so the newer period starts at the older tag.
        start = old if old.kind != "branch" and old.at < new.at else _previous(new, refs)
        frame = compare(_selection(query, old, _previous(old, refs)), _selection(query, new, start), by)
        frames.append(frame.assign(before=old.name, after=new.name))
    nothing = query.where(project=[])
    return pd.concat(frames or [compare(nothing, nothing, by).assign(before="", after="")], ignore_index=True)


def period_named(query: Query, label: str) -> Period:
    """The period that a label names: a week, a month, a quarter, or TAG..TAG.

    The period before TAG..TAG is the time since the tag before, if there is one.
    """
    zone = query.config.timezone
    if ".." not in label:
        return parse_period(label, zone)
    refs = _refs(query)
    names = label.split("..", 1)
    moments = []
    for name in names:
        tag = query.tag(name)
        if not tag or not tag["at"]:
            tags = [ref.name for ref in refs if ref.kind != "branch"]
            hint = suggest(name, tags) or " Give two tags whose pushes started a run, as in v1.2..v1.3."
            raise UsageError(f"In the period {label!r}, no run is of a tag {name!r}.{hint}")
        projects = sorted(set(map(query.project_of, query.tags(name))))
        if len(projects) > 1:
            raise UsageError(f"Several projects have a tag {name!r}. Choose one, as in --project {projects[0]}.")
        moments.append(tag["at"].astimezone(zone) + SAME_MOMENT)  # A tag's own runs belong to the time before it.
    if moments[0] == moments[1]:
        raise UsageError(f"No time lies between the tags of {label!r}. Give two, the older first, as in v1.2..v1.3.")
    if moments[0] > moments[1]:
        raise UsageError(f"In the period {label!r}, the first tag must be the older, as in {names[1]}..{names[0]}.")
    older = next((_previous(ref, refs) for ref in refs if ref.name == names[0] and ref.kind != "branch"), None)
    previous = None
    if older:
        previous = Stretch.between(older.at.astimezone(zone) + SAME_MOMENT, moments[0], f"{older.name}..{names[0]}")
    return Stretch.between(moments[0], moments[1], label, previous)
