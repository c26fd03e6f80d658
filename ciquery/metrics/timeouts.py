"""What is about to time out, and which steps cannot fail?"""

import re
from collections.abc import Iterator
from datetime import timedelta

import pandas as pd

from ciquery.metrics.common import choose, frame_of
from ciquery.model.rows import HOSTED_POOL, Json
from ciquery.query import Query
from ciquery.query.declared import declaration

AT_RISK_SHARE = 0.8
MIN_RUNS = 3
MESSAGES_HOLD_FOR = timedelta(weeks=12)
HOSTED_LIMIT_S, OWN_RUNNER_LIMIT_S = 6 * 3600, 5 * 86400
"""GitHub stops a job there, whatever its file says. The first is also the default."""
_USE = """
    arg_max(job, started_at) AS newest_name, count(*) FILTER (is_timed_success(outcome, duration_s)) AS n,
    quantile_cont(duration_s, 0.9) FILTER (is_timed_success(outcome, duration_s)) AS p90_s,
    max(duration_s) FILTER (is_timed_success(outcome, duration_s)) AS max_s,
    count(*) FILTER (hit_limit) AS timeouts, sum(duration_s) FILTER (hit_limit) / 3600 AS lost_h"""
# `timed_out` also marks a lost agent, and in older files a job that no runner took.
_OBSERVED = f"""
    SELECT project, pipeline, stable_job AS job, {_USE},
           coalesce(arg_max(pool, started_at), max(pool)) AS pool, arg_max(url, (duration_s, url)) AS url
    FROM (SELECT *, NOT never_served AND (timeout_s IS NOT NULL OR (timed_out AND timeouts_are_limits(provider)))
                        AS hit_limit FROM jobs)
    WHERE NOT is_gate GROUP BY ALL"""
_OBSERVED_STEPS = f"""
    SELECT project, pipeline, stable_job AS job, stable_step AS step, arg_max(step, started_at) AS newest_step, {_USE},
           arg_max(url, (duration_s, url)) AS url
    FROM (SELECT *, outcome = 'failure' AND error LIKE '%' || step || '%has timed out after%' AS hit_limit
          FROM named_steps)
    JOIN (SELECT run_key, job_id, attempt, url FROM jobs) USING (run_key, job_id, attempt) GROUP BY ALL"""
_LIMITS_IN_MESSAGES = """
    SELECT project, pipeline, stable_job AS job, arg_max(timeout_s, finished_at) AS timeout_s FROM jobs
    WHERE timeout_s IS NOT NULL AND NOT never_served GROUP BY ALL"""


def _declared_jobs(query: Query) -> dict[tuple[str, str, str], Json]:
    return {
        (project, pipeline, job["job"]): job | {"project": project, "pipeline": pipeline}
        for (project, pipeline), jobs in query.declared.items()
        for job in jobs
    }


def _enforced(declared_s: float | None, pool: str | None) -> float | None:
    is_hosted = re.fullmatch(HOSTED_POOL, pool or "")
    return declared_s and min(declared_s, HOSTED_LIMIT_S if is_hosted else OWN_RUNNER_LIMIT_S)


def _job_rows(query: Query) -> list[Json]:
    declared = query.declared
    lookback = query.since and min(query.since, query.now - MESSAGES_HOLD_FOR)
    earlier = query.without("lane", "branch").where(since=lookback).rows(_LIMITS_IN_MESSAGES)
    from_messages = {(row["project"], row["pipeline"], row["job"]): row["timeout_s"] for row in earlier}
    rows, used = [], set()
    for job in query.rows(_OBSERVED):
        item = declaration(
            declared.get((job["project"], job["pipeline"]), []), job["newest_name"] or job["job"], "timeout_s"
        )
        used.add((job["project"], job["pipeline"], item.get("job")))
        message_timeout = from_messages.get((job["project"], job["pipeline"], job["job"]))
        if message_timeout and (job["max_s"] or 0) > message_timeout * 1.1:
            message_timeout = None  # The job has since passed a limit that an old message named, so it was raised.
        limit = _enforced(item.get("timeout_s"), job["pool"] or item.get("pool")) or message_timeout
        # Listing every quick job with the default would bury the others.
        has_default = item.get("has_default_timeout") or re.fullmatch(HOSTED_POOL, job["pool"] or "")
        if not limit and has_default and HOSTED_LIMIT_S / 2 <= (job["p90_s"] or 0) <= HOSTED_LIMIT_S:
            limit = HOSTED_LIMIT_S
        rows.append(job | _limits(item) | {"timeout_s": limit})
    for key, item in _declared_jobs(query).items():
        if key not in used and query.accepts("job", item["job"]):
            limit = _enforced(item["timeout_s"], item["pool"])
            rows.append(item | _limits(item) | {"n": 0, "timeouts": 0, "timeout_s": limit})
    return rows


def _step_rows(query: Query) -> Iterator[Json]:
    declared = query.declared
    for step in query.rows(_OBSERVED_STEPS):
        jobs = declared.get((step["project"], step["pipeline"]), [])
        limits = declaration(jobs, step["newest_name"] or step["job"], "step_limits").get("step_limits", [])
        limit = declaration(limits, step["newest_step"] or step["step"], "timeout_s", of="step").get("timeout_s")
        yield step | {"timeout_s": limit and min(limit, HOSTED_LIMIT_S)}


def timeout_headroom(query: Query, level: str = "job") -> pd.DataFrame:
    choose("level", level, ("job", "step"))
    rows = _job_rows(query) if level == "job" else list(_step_rows(query))
    columns = "project pipeline job timeout_s p90_s max_s n timeouts lost_h steps masked_steps pool url step"
    numbers = {"float64": "timeout_s p90_s max_s lost_h", "int64": "n timeouts", "Int64": "steps masked_steps"}
    rows = [row for row in rows if row["timeout_s"] or row["timeouts"]]
    frame = frame_of(rows, columns, **numbers).sort_values(["project", "pipeline", "job"])
    frame.insert(5, "used", frame["p90_s"] / frame["timeout_s"])
    frame.insert(6, "at_risk", ((frame["used"] >= AT_RISK_SHARE) & (frame["n"] >= MIN_RUNS)) | (frame["timeouts"] > 0))
    return frame.sort_values(["at_risk", "used"], ascending=False, kind="stable", ignore_index=True)


def _limits(item: Json) -> Json:
    return {"steps": item["steps"], "masked_steps": len(item["masked"])} if item else {}


def masked_steps(query: Query) -> pd.DataFrame:
    rows = [job | step for job in _declared_jobs(query).values() for step in job["masked"]]
    rows = [row for row in rows if query.accepts("job", row["job"]) and query.accepts("step", row["step"])]
    return frame_of(rows, "project pipeline job step mask")
