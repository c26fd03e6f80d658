"""Did the Azure pipelines that a comment asked for run?"""

from collections import defaultdict
from datetime import datetime, timedelta

import pandas as pd

from ciquery.core.times import from_ms, holes, to_ms
from ciquery.metrics.common import frame_of
from ciquery.metrics.sources import source_states
from ciquery.model.rows import PASTED, Json
from ciquery.query import Query

CLOCK_SKEW = timedelta(seconds=30)
"""A build may seem this much older than the comment that asked for it, since their clocks differ."""
FOLLOWS_WITHIN = timedelta(hours=24)
ALL_PIPELINES = "(all)"
_PULL_REQUEST_BUILDS = """
    SELECT project, repo, pr_number, pipeline, run_name, run_id, outcome, created_at, url FROM runs
    WHERE answers_azp_comments(provider) AND pr_number IS NOT NULL AND created_at IS NOT NULL ORDER BY created_at"""


def azp_requests(query: Query) -> pd.DataFrame:
    asked = [request for request in _requests(query) if query.accepts("project", request["project"])]
    times = [request["requested_at"] for request in asked if request["requested_at"]]
    builds = defaultdict(list)
    if times:
        everything = query.unfiltered().where(since=min(times) - CLOCK_SKEW)
        for build in everything.rows(_PULL_REQUEST_BUILDS):
            builds[build["project"], build["pr_number"]].append(build)
    azure_sources = [state for state in source_states(query) if state.conventions.answers_azp_comments]
    rows = []
    for request in asked:
        at = request["requested_at"]
        answers = [build for build in builds[request["project"], request["pr_number"]] if _follows(build, request)]
        ledgers = [state.ledger for state in azure_sources if state.project == request["project"]]
        span = at and (to_ms(at), to_ms(at + FOLLOWS_WITHIN))
        all_builds_known = span and ledgers and not any(holes(span, ledger.listed) for ledger in ledgers)
        # A comment that names no pipeline asks for all of them.
        names = request["pipelines"] or dict.fromkeys(build["pipeline"] for build in answers) or [ALL_PIPELINES]
        for name in names:
            build = next((answer for answer in answers if _is_named(answer, name)), {})
            if build:
                state = "ran"
            elif all_builds_known:
                state = "missing"
            else:
                state = "unknown"
            of_build = {"run_id": build.get("run_id"), "outcome": build.get("outcome"), "url": build.get("url")}
            if query.accepts("pipeline", name):
                rows.append(request | of_build | {"pipeline": name, "state": state, "comment_url": request["url"]})
    columns = "project pr_number pipeline run_id state outcome requested_at url comment_url"
    return frame_of(rows, columns, Int64="pr_number", time="requested_at")


def _is_named(build: Json, name: str) -> bool:
    return name.lower() in (build["pipeline"].lower(), (build["run_name"] or "").lower())


def _follows(build: Json, request: Json) -> bool:
    """Whether the build can be an answer to the comment: it is of the same repository, and came soon after."""
    at: datetime | None = request["requested_at"]
    in_time = at is not None and at - CLOCK_SKEW <= build["created_at"] <= at + FOLLOWS_WITHIN
    return in_time and build["repo"].lower() == (request["source"] or "").lower()


def _requests(query: Query) -> list[Json]:
    """The comments of the selected time that ask for builds, oldest first."""
    requests = []
    for entry in query.meta("requests").values():
        at = from_ms(entry["requested_at"]) if entry["requested_at"] else None
        if query.since and (at is None or at < query.since):
            continue
        if query.until and (at is None or at >= query.until):
            continue
        project = entry.get("project") or query.project_of(entry["source"] or PASTED)
        requests.append(entry | {"project": project, "requested_at": at})
    return sorted(requests, key=lambda request: to_ms(request["requested_at"]) if request["requested_at"] else 0)
