"""Is this release better than the last?"""

import re
from collections import defaultdict
from datetime import timedelta

import pandas as pd

from ciquery.core.errors import UsageError
from ciquery.core.text import Exact, matches, suggest
from ciquery.core.times import Period, Stretch, parse_period
from ciquery.metrics.comparison import compare
from ciquery.model.rows import Json
from ciquery.query import Query

SAME_MOMENT = timedelta(minutes=5)
"""Two lines of releases are often tagged together, and nothing happens in between."""
_REFS = """
    SELECT project, branch AS name, min(created_at) AS at, on_trunk, on_release
    FROM all_runs WHERE event IN ('push', 'manual') AND branch IS NOT NULL AND created_at IS NOT NULL
    GROUP BY ALL ORDER BY 3, 2"""


def _refs(query: Query) -> list[Json]:
    """Every branch and tag that started a run, oldest first. Those that the config does not name count as tags."""
    refs = query.without("pipeline", "lane", "branch", "job", "step", "since").rows(_REFS)
    for ref in refs:
        is_branch = ref["on_trunk"] or matches(ref["name"], query.config.project(ref["project"]).release_branches)
        unnamed = re.sub(r"\d.*", "", ref["name"])
        ref["kind"] = "branch" if is_branch else "tag" if ref["on_release"] else f"tag {unnamed}"
    return refs


def _previous(ref: Json, refs: list[Json]) -> Json | None:
    alike = (one for one in reversed(refs) if (one["project"], one["kind"]) == (ref["project"], ref["kind"]))
    return next((one for one in alike if one["at"] < ref["at"] - SAME_MOMENT and not one["on_trunk"]), None)


def _selection(query: Query, ref: Json, previous: Json | None) -> Query:
    query = query.where(project=Exact(ref["project"]))
    if ref["kind"] == "branch":
        return query.where(branch=Exact(ref["name"]))
    return query.without("since").where(since=previous and previous["at"], until=ref["at"])


def compare_releases(query: Query, before: str | None, after: str | None, by: str) -> pd.DataFrame:
    refs, by_project = _refs(query), defaultdict[str, dict[str | None, Json]](dict)
    for ref in refs:
        by_project[ref["project"]] |= {ref["name"]: ref} | ({None: ref} if ref["on_release"] else {})
    for name in filter(None, (before, after)):
        if not any(name in named for named in by_project.values()):
            raise UsageError(f"No run is of a branch or tag {name!r}.{suggest(name, (ref['name'] for ref in refs))}")
    frames = []
    for named in by_project.values():
        if (new := named.get(after)) and (old := named.get(before) if before else _previous(new, refs)):
            # Tags between the two may be of another line of releases, so the newer period starts at the older tag.
            start = old if old["kind"] != "branch" and old["at"] < new["at"] else _previous(new, refs)
            frame = compare(_selection(query, old, _previous(old, refs)), _selection(query, new, start), by)
            frames.append(frame.assign(before=old["name"], after=new["name"]))
    nothing = query.where(project=[])
    return pd.concat(frames or [compare(nothing, nothing, by).assign(before="", after="")], ignore_index=True)


def period_named(query: Query, label: str) -> Period:
    """A week, a month, a quarter, or TAG..TAG. That is compared with the time since the tag before, if there is one."""
    zone = query.config.timezone
    if ".." not in label:
        return parse_period(label, zone)
    refs, names, moments = _refs(query), label.split("..", 1), []
    for name in names:
        if not (tag := query.tag(name)) or not tag["at"]:
            tags = [ref["name"] for ref in refs if ref["kind"] != "branch"]
            hint = suggest(name, tags) or " Give two tags whose pushes started a run, as in v1.2..v1.3."
            raise UsageError(f"In the period {label!r}, no run is of a tag {name!r}.{hint}")
        if len(projects := sorted(set(map(query.project_of, query.tags(name))))) > 1:
            raise UsageError(f"Several projects have a tag {name!r}. Choose one, as in --project {projects[0]}.")
        moments.append(tag["at"].astimezone(zone) + SAME_MOMENT)  # A tag's own runs belong to the time before it.
    if moments[0] == moments[1]:
        raise UsageError(f"No time lies between the tags of {label!r}. Give two, the older first, as in v1.2..v1.3.")
    if moments[0] > moments[1]:
        raise UsageError(f"In the period {label!r}, the first tag must be the older, as in {names[1]}..{names[0]}.")
    older = next((_previous(ref, refs) for ref in refs if ref["name"] == names[0] and ref["kind"] != "branch"), None)
    previous = older and Stretch.between(
        older["at"].astimezone(zone) + SAME_MOMENT, moments[0], f"{older['name']}..{names[0]}"
    )
    return Stretch.between(moments[0], moments[1], label, previous or None)
