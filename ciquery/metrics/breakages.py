"""What broke for everybody?"""

from collections import Counter
from datetime import timedelta

import pandas as pd

from ciquery.core.times import DAY, HOUR, from_ms
from ciquery.metrics.causes import BRANCH_OF_RUN, known_causes, masked
from ciquery.metrics.common import frame_of
from ciquery.metrics.cost import hours_of_runs
from ciquery.metrics.stats.bursts import MIN_PARTIES, find_bursts
from ciquery.model.rows import Json
from ciquery.query import Query

LOOKBACK = timedelta(weeks=2)
LONGEST_LULL = 2 * HOUR
PASSES_THAT_END_IT = 2
SUDDEN, MANY_FAILURES = 2 * DAY, 8
"""A few failures in a row that are spread over longer than this are too often chance."""
SAME_CAUSE = timedelta(hours=3)
_TIMES = "started_at ended_at last_seen"
# One trial per run, attempt and job, with its shards taken together.
_TRIALS = f"""
    WITH trials AS (
        SELECT pipeline_key, job_group, run_key, bool_or(outcome = 'failure') AS failed,
               min(epoch_ms(started_at)) AS start,
               min(epoch_ms(finished_at)) FILTER (outcome = 'failure') AS failed_at,
               max(url) FILTER (outcome = 'failure') AS job_url
        FROM jobs WHERE outcome IN ('success', 'failure') AND NOT is_gate AND NOT is_refusal
          AND started_at IS NOT NULL AND finished_at IS NOT NULL
        GROUP BY pipeline_key, job_group, run_key, attempt),
    branches AS (
        SELECT run_key, project, pipeline, url, estimate, {BRANCH_OF_RUN} AS branch
        FROM sampled_runs WHERE NOT is_chore)
    SELECT project, pipeline, job_group AS job, bool_or(estimate) AS estimate,
           list(start) AS starts, list(run_key) AS run_keys, list(failed_at) AS failed_at, list(branch) AS branches,
           list(if(failed, coalesce(job_url, url), NULL)) AS urls
    FROM trials JOIN branches USING (run_key) GROUP BY project, pipeline, job_group
    HAVING count(DISTINCT branch) FILTER (failed) >= $min_branches ORDER BY ALL"""


def _detect(query: Query) -> list[Json]:
    """Its times are in milliseconds, so that the result is plain JSON."""
    found = []
    for job in query.rows(_TRIALS, min_branches=MIN_PARTIES):
        trials = zip(*map(job.pop, ("starts", "run_keys", "failed_at", "branches", "urls")), strict=True)
        starts, keys, failed_at, branches, urls = zip(*sorted(trials, key=lambda trial: trial[:2]), strict=True)
        spells: list[list[int]] = []
        for start, end in find_bursts([at is not None for at in failed_at], branches):
            if not spells or starts[start] - starts[spells[-1][1] - 1] > LONGEST_LULL:
                spells.append([start, end])
            spells[-1][1] = end
        for start, end in spells:
            hit = sorted((index for index in range(start, end) if failed_at[index]), key=failed_at.__getitem__)
            if len(hit) < MANY_FAILURES and failed_at[hit[MIN_PARTIES - 1]] - failed_at[hit[0]] > SUDDEN:
                continue
            first, last = failed_at[hit[0]], failed_at[hit[-1]]
            has_ended = failed_at[end:].count(None) >= PASSES_THAT_END_IT
            found.append(
                job
                | {"started_at": first, "last_seen": last, "ended_at": last if has_ended else None, "url": urls[hit[0]]}
                | {"failures": len(hit), "tries": end - start, "branches": len({branches[index] for index in hit})}
                | {"run_keys": sorted({keys[index] for index in hit})}
            )
    return sorted(found, key=lambda row: (row["project"], row["started_at"]))


def _overlapping(query: Query) -> list[Json]:
    """Whether a job broke for everybody is judged on all branches, and against the time before the selection."""
    wide = query.without("lane", "branch", "step").where(since=query.since and query.since - LOOKBACK)
    found: list[Json] = [
        row | {name: row[name] and from_ms(row[name]) for name in _TIMES.split()} | {"run_keys": set(row["run_keys"])}
        for row in wide.shared(_detect, keep=True)
    ]
    return [row for row in found if not query.since or row["last_seen"] >= query.since]


def broken_jobs(query: Query | None) -> dict[str, list[object]]:
    """The parameters of `BROKEN`."""
    pairs = [(key, row["job"]) for row in (_overlapping(query) if query else ()) for key in row["run_keys"]]
    return {"broken_runs": [key for key, _ in pairs], "broken_jobs": [job for _, job in pairs]}


BROKEN = (
    "(SELECT unnest($broken_runs::BIGINT[]) AS run_key, unnest($broken_jobs::TEXT[]) AS job_group, true AS is_broken)"
)
"""The failures that were part of a breakage."""


def _message(breakage: Json, told: list[Json]) -> Json:
    """What most of its failures say, of those that say anything."""
    own = [
        row["cause"] for row in told if row["run_key"] in breakage["run_keys"] and row["job_group"] == breakage["job"]
    ]
    for message, count in Counter(map(masked, own)).most_common(1):
        if 2 * count > len(own):
            return {"message": next(cause for cause in own if masked(cause) == message), "with_message": count}
    return {"with_message": 0}


def breakages(query: Query) -> pd.DataFrame:
    found = _overlapping(query)
    hit = {key for row in found for key in row["run_keys"]}
    told, hours = known_causes(query, hit), hours_of_runs(query.without("lane", "branch", "job", "step", "since"), hit)
    rows = [row | {"runs": len(row["run_keys"])} | _message(row, told) for row in found]
    causes: list[list[Json]] = []
    for row in rows:
        leader = causes[-1][0] if causes else None
        if not leader or leader["project"] != row["project"] or row["started_at"] - leader["started_at"] > SAME_CAUSE:
            causes.append([])
        causes[-1].append(row)
    for number, cause in enumerate(causes, 1):
        keys = set().union(*(row["run_keys"] for row in cause))
        for row in cause:
            row |= {"cause": number, "cause_runs": len(keys), "cause_h": sum(hours.get(key, 0) for key in keys)}
    rows.sort(key=lambda row: (-row["cause_runs"], row["cause"], -row["failures"]))
    columns = """project pipeline job started_at ended_at failures branches url last_seen tries runs cause cause_runs
        estimate message with_message cause_h"""
    counts = "failures branches tries runs cause cause_runs with_message"
    return frame_of(rows, columns, object="run_keys", time=_TIMES, int64=counts, float64="cause_h", bool="estimate")
