"""What is about to time out, and which steps cannot fail?"""

import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import PurePosixPath

import pandas as pd

from ciquery.metrics.common import frame_of
from ciquery.model.rows import PASTED, Json
from ciquery.query import Query

AT_RISK_SHARE = 0.8
MIN_RUNS = 3
MESSAGES_HOLD_FOR = timedelta(weeks=12)
MAX_CALL_DEPTH = 4
_OBSERVED = """
    SELECT project, pipeline, job, count(*) FILTER (is_timed_success(outcome, duration_s)) AS n,
           quantile_cont(duration_s, 0.9) FILTER (is_timed_success(outcome, duration_s)) AS p90_s,
           max(duration_s) FILTER (is_timed_success(outcome, duration_s)) AS max_s, count(timeout_s) AS timeouts,
           sum(duration_s) FILTER (timeout_s IS NOT NULL) / 3600 AS lost_h,
           max(pool) AS pool, arg_max(url, (duration_s, url)) AS url
    FROM jobs WHERE NOT is_gate GROUP BY ALL"""
_LIMITS_IN_MESSAGES = """
    SELECT project, pipeline, job, arg_max(timeout_s, finished_at) AS timeout_s FROM jobs
    WHERE timeout_s IS NOT NULL GROUP BY ALL"""


def _declared_jobs(query: Query) -> list[Json]:
    """Jobs as workflow files declare them, oldest file first, each with the pipeline that it belongs to."""
    files = sorted(query.cache.meta("workflows").values(), key=lambda file: file.get("seen_at") or 0)
    by_path = {(file["source"], file.get("path")): file for file in files}
    called = {(file["source"], (job["calls"] or "").removeprefix("./")) for file in files for job in file["jobs"]}
    github = [entry for entry in query.catalog if entry["provider"] == "github"]
    declared = []
    for file in files:
        own = [entry for entry in github if file["source"] in (entry["source"], PASTED)]
        own = [entry for entry in own if file.get("project") in (None, entry["project"])]
        homes = [entry for entry in own if file.get("path") and entry["path"] == file["path"]]
        homes = homes or [entry for entry in own if entry["plain_name"] == file["name"]]
        pipelines = {(entry["project"], entry["pipeline"]) for entry in homes}
        if not pipelines and (file["source"], file.get("path")) not in called:
            project = file.get("project") or query.project_of(file["source"])
            pipelines = {(project, file["name"] or PurePosixPath(file.get("path") or "").stem)}
        for project, pipeline in sorted(pipelines):
            if query.accepts("project", project) and query.accepts("pipeline", pipeline):
                declared += [job | {"project": project, "pipeline": pipeline} for job in _expand(file, by_path, "", 0)]
    return declared


def _expand(file: Json, by_path: dict[tuple[str, str | None], Json], prefix: str, depth: int) -> Iterator[Json]:
    for job in file["jobs"]:
        name = f"{prefix}{job['job']}"
        callee = by_path.get((file["source"], (job["calls"] or "").removeprefix("./")))
        if callee and depth < MAX_CALL_DEPTH:
            yield from _expand(callee, by_path, f"{name} / ", depth + 1)
        else:
            yield job | {"job": name}


def _names_job(declared: str, actual: str) -> bool:
    """A matrix adds its values in brackets, and an expression can stand for anything."""
    parts = (".*".join(map(re.escape, re.split(r"\$\{\{.*?\}\}", part, maxsplit=4))) for part in declared.split(" / "))
    return re.fullmatch(" / ".join(rf"{part}(?: \(.*\))?" for part in parts), actual) is not None


def _declaration(declared: list[Json], job: Json) -> Json | None:
    own = [item for item in declared if (item["project"], item["pipeline"]) == (job["project"], job["pipeline"])]
    exact = [item for item in own if item["job"] == job["job"]]
    fitting = exact[-1:] or [item for item in own if _names_job(item["job"], job["job"])]
    # Of several that fit, none can be trusted unless they agree.
    return fitting[-1] if len({item["timeout_s"] for item in fitting}) == 1 else None


def timeout_headroom(query: Query) -> pd.DataFrame:
    declared = _declared_jobs(query)
    observed = query.rows(_OBSERVED)
    lookback = query.since and min(query.since, query.now - MESSAGES_HOLD_FOR)
    earlier = query.without("lane", "branch").where(since=lookback).rows(_LIMITS_IN_MESSAGES)
    from_messages = {(row["project"], row["pipeline"], row["job"]): row["timeout_s"] for row in earlier}
    rows, used = [], set()
    for job in observed:
        item = _declaration(declared, job) or {}
        used.add((job["project"], job["pipeline"], item.get("job")))
        message_timeout = from_messages.get((job["project"], job["pipeline"], job["job"]))
        if message_timeout and (job["max_s"] or 0) > message_timeout * 1.1:
            message_timeout = None  # The job has since passed a limit that an old message named, so it was raised.
        rows.append(job | _limits(item) | {"timeout_s": item.get("timeout_s") or message_timeout})
    unused = {(item["project"], item["pipeline"], item["job"]): item for item in declared}
    for key, item in unused.items():
        if key not in used and query.accepts("job", item["job"]):
            rows.append(item | _limits(item) | {"n": 0, "timeouts": 0})
    columns = "project pipeline job timeout_s p90_s max_s n timeouts lost_h steps masked_steps pool url"
    numbers = {"float64": "timeout_s p90_s max_s lost_h", "int64": "n timeouts", "Int64": "steps masked_steps"}
    frame = frame_of(rows, columns, **numbers).dropna(subset="timeout_s").sort_values(["project", "pipeline", "job"])
    frame.insert(5, "used", frame["p90_s"] / frame["timeout_s"])
    frame.insert(6, "at_risk", ((frame["used"] >= AT_RISK_SHARE) & (frame["n"] >= MIN_RUNS)) | (frame["timeouts"] > 0))
    return frame.sort_values(["at_risk", "used"], ascending=False, kind="stable", ignore_index=True)


def _limits(item: Json) -> Json:
    return {"steps": item["steps"], "masked_steps": len(item["masked"])} if item else {}


def masked_steps(query: Query) -> pd.DataFrame:
    jobs = {(job["project"], job["pipeline"], job["job"]): job for job in _declared_jobs(query)}
    rows = [job | step for job in jobs.values() for step in job["masked"]]
    rows = [row for row in rows if query.accepts("job", row["job"]) and query.accepts("step", row["step"])]
    return frame_of(rows, "project pipeline job step mask")
