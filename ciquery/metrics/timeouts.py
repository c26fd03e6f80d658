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
"""A job is at risk if its 90th percentile takes this share of its time limit, and it has passed MIN_RUNS times."""
MIN_RUNS = 3
MESSAGES_HOLD_FOR = timedelta(weeks=12)
"""Messages of timeouts name the limit. They are read this far back, even if the selection is shorter."""
OVERRUN_FACTOR = 1.1
"""A job that passed after this many times the limit in an old message shows that the limit was raised."""
HOSTED_LIMIT_S = 6 * 3600
"""GitHub stops a job on its own runners after this time, whatever its file says. It is also the default limit."""
SELF_HOSTED_LIMIT_S = 5 * 86400
"""GitHub stops a job on any other runner after this time."""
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
    """The declared limit, or GitHub's own for this pool if that is lower."""
    is_hosted = re.fullmatch(HOSTED_POOL, pool or "")
    return declared_s and min(declared_s, HOSTED_LIMIT_S if is_hosted else SELF_HOSTED_LIMIT_S)


def _job_rows(query: Query) -> list[Json]:
    """A row for each job that ran or is declared. Its limit comes from its file, else a message, else the default."""
    declared = query.declared
    lookback = query.since and min(query.since, query.now - MESSAGES_HOLD_FOR)
    earlier = query.without("lane", "branch").where(since=lookback).rows(_LIMITS_IN_MESSAGES)
    from_messages = {(row["project"], row["pipeline"], row["job"]): row["timeout_s"] for row in earlier}
    rows, used = [], set()
    for job in query.rows(_OBSERVED):
        declared_job = declaration(
            declared.get((job["project"], job["pipeline"]), []), job["newest_name"] or job["job"], "timeout_s"
        )
        used.add((job["project"], job["pipeline"], declared_job.get("job")))
        message_timeout = from_messages.get((job["project"], job["pipeline"], job["job"]))
        if message_timeout and (job["max_s"] or 0) > message_timeout * OVERRUN_FACTOR:
            message_timeout = None
        limit = _enforced(declared_job.get("timeout_s"), job["pool"] or declared_job.get("pool")) or message_timeout
        # Listing every quick job with the default would bury the others.
        has_default = declared_job.get("has_default_timeout") or re.fullmatch(HOSTED_POOL, job["pool"] or "")
        if not limit and has_default and HOSTED_LIMIT_S / 2 <= (job["p90_s"] or 0) <= HOSTED_LIMIT_S:
            limit = HOSTED_LIMIT_S
        rows.append(job | _step_counts(declared_job) | {"timeout_s": limit})
    for key, declared_job in _declared_jobs(query).items():
        if key not in used and query.accepts("job", declared_job["job"]):
            limit = _enforced(declared_job["timeout_s"], declared_job["pool"])
            rows.append(declared_job | _step_counts(declared_job) | {"n": 0, "timeouts": 0, "timeout_s": limit})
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


def _step_counts(declared_job: Json) -> Json:
    """How many steps a declared job has, and how many of them cannot fail."""
    return {"steps": declared_job["steps"], "masked_steps": len(declared_job["masked"])} if declared_job else {}


def masked_steps(query: Query) -> pd.DataFrame:
    rows = [job | step for job in _declared_jobs(query).values() for step in job["masked"]]
    rows = [row for row in rows if query.accepts("job", row["job"]) and query.accepts("step", row["step"])]
    return frame_of(rows, "project pipeline job step mask")
