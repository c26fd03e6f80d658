"""What broke for everybody?"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import pandas as pd

from ciquery.core.times import DAY, HOUR, from_ms
from ciquery.metrics.causes import BRANCH_OF_RUN, generalized, known_causes
from ciquery.metrics.common import frame_of
from ciquery.metrics.cost import hours_of_runs
from ciquery.metrics.stats.bursts import MIN_PARTIES, find_bursts
from ciquery.model.rows import Json
from ciquery.query import Query

LOOKBACK = timedelta(weeks=2)
"""This much history before the selection shows how a job usually does."""
LONGEST_LULL = 2 * HOUR
"""Bursts of failures that are at most this far apart are one breakage."""
PASSES_THAT_END_IT = 2
MANY_FAILURES = 8
SUDDEN = 2 * DAY
"""With fewer than MANY_FAILURES, the first MIN_PARTIES failures must come within this time, or they may be chance."""
SAME_CAUSE = timedelta(hours=3)
SAME_COMMITS = 0.25
"""Breakages have one cause if they begin within SAME_CAUSE, and have this share of their commits in common."""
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
        SELECT run_key, project, pipeline, url, estimate, {BRANCH_OF_RUN} AS party,
               if(sha IS NULL, party, hash(sha)) AS commit_key
        FROM sampled_runs WHERE NOT is_chore)
    SELECT project, pipeline, job_group AS job, bool_or(estimate) AS estimate,
           list(start) AS starts, list(run_key) AS run_keys, list(failed_at) AS failed_at, list(party) AS branches,
           list(commit_key) AS commit_keys, list(if(failed, coalesce(job_url, url), NULL)) AS urls
    FROM trials JOIN branches USING (run_key) GROUP BY project, pipeline, job_group
    HAVING count(DISTINCT party) FILTER (failed) >= $min_branches ORDER BY ALL"""


@dataclass
class Breakage:
    """A stretch of time in which one job, or group of shards, failed on unrelated branches."""

    project: str
    pipeline: str
    job: str
    estimate: bool
    """Some runs of the pipeline lack their jobs, so there may have been more failures."""
    started_at: datetime
    last_seen: datetime
    """When its last failure ended."""
    ended_at: datetime | None
    """The same as `last_seen`, once enough passes have followed."""
    url: str | None
    """The link to its first failure."""
    failures: int
    tries: int
    branches: int
    """On how many branches it failed."""
    run_keys: set[int]
    """The runs in which it failed."""
    commit_keys: set[int]
    """A number for each commit on which it failed. Where that is not known, the branch stands in."""


def _joined_bursts(bursts: list[tuple[int, int]], starts: Sequence[int]) -> list[tuple[int, int]]:
    """Joins bursts that follow each other closely. Each is a range of tries, and `starts` has each try's start."""
    joined: list[tuple[int, int]] = []
    for start, end in bursts:
        if joined and starts[start] - starts[joined[-1][1] - 1] <= LONGEST_LULL:
            joined[-1] = (joined[-1][0], end)
        else:
            joined.append((start, end))
    return joined


def _breakages_of(job: Json) -> Iterator[Json]:
    """The breakages in one row of `_TRIALS`."""
    trials = zip(job["starts"], job["run_keys"], job["failed_at"], job["branches"], job["urls"], strict=True)
    starts, run_keys, failed_at, branches, urls = zip(*sorted(trials, key=lambda trial: trial[:2]), strict=True)
    commit_of = dict(zip(job["run_keys"], job["commit_keys"], strict=True))
    bursts = find_bursts([at is not None for at in failed_at], branches)
    for start, end in _joined_bursts(bursts, starts):
        failed = sorted((index for index in range(start, end) if failed_at[index]), key=failed_at.__getitem__)
        first_at, last_at = failed_at[failed[0]], failed_at[failed[-1]]
        if len(failed) < MANY_FAILURES and failed_at[failed[MIN_PARTIES - 1]] - first_at > SUDDEN:
            continue
        passes_since = failed_at[end:].count(None)
        yield {
            "project": job["project"],
            "pipeline": job["pipeline"],
            "job": job["job"],
            "estimate": job["estimate"],
            "started_at": first_at,
            "last_seen": last_at,
            "ended_at": last_at if passes_since >= PASSES_THAT_END_IT else None,
            "url": urls[failed[0]],
            "failures": len(failed),
            "tries": end - start,
            "branches": len({branches[index] for index in failed}),
            "run_keys": sorted({run_keys[index] for index in failed}),
            "commit_keys": sorted({commit_of[run_keys[index]] for index in failed}),
        }


def _detect(query: Query) -> list[Json]:
    """All breakages, each with the fields of `Breakage` as plain JSON, so that they can be kept between processes."""
    rows = [row for job in query.rows(_TRIALS, min_branches=MIN_PARTIES) for row in _breakages_of(job)]
    return sorted(rows, key=lambda row: (row["project"], row["started_at"]))


def _from_json(row: Json) -> Breakage:
    times: Json = {name: row[name] and from_ms(row[name]) for name in ("started_at", "last_seen", "ended_at")}
    values: Json = row | times | {name: set(row[name]) for name in ("run_keys", "commit_keys")}
    return Breakage(**values)


def _overlapping(query: Query) -> list[Breakage]:
    """The breakages that reach into the selected time, by project and start.

    Whether a job broke for everybody is judged on all branches, and against the time before the selection.
    """
    wide = query.without("lane", "branch", "step").where(since=query.since and query.since - LOOKBACK)
    detected = map(_from_json, wide.shared(_detect, keep=True))
    return [breakage for breakage in detected if not query.since or breakage.last_seen >= query.since]


def broken_jobs(query: Query | None) -> dict[str, list[object]]:
    """The SQL parameters of `BROKEN`. Without a query, they name no failure."""
    selected = _overlapping(query) if query else []
    pairs = [(run_key, breakage.job) for breakage in selected for run_key in breakage.run_keys]
    return {"broken_runs": [run_key for run_key, _ in pairs], "broken_jobs": [job for _, job in pairs]}


BROKEN = (
    "(SELECT unnest($broken_runs::BIGINT[]) AS run_key, unnest($broken_jobs::TEXT[]) AS job_group, true AS is_broken)"
)
"""An SQL table of the failures that were part of a breakage. `broken_jobs` gives its parameters."""


class _Message(NamedTuple):
    text: str | None
    failures: int
    """How many failures have it."""


def _common_message(breakage: Breakage, causes: list[Json]) -> _Message:
    """The message that most of the breakage's failures share, counting only those whose cause is known."""
    messages = [
        row["cause"] for row in causes if row["run_key"] in breakage.run_keys and row["job_group"] == breakage.job
    ]
    for commonest, count in Counter(map(generalized, messages)).most_common(1):
        if 2 * count > len(messages):
            return _Message(next(message for message in messages if generalized(message) == commonest), count)
    return _Message(text=None, failures=0)


def _has_cause_of(breakage: Breakage, group: list[Breakage]) -> bool:
    first = group[0]
    if first.project != breakage.project or breakage.started_at - first.started_at > SAME_CAUSE:
        return False
    commits = set[int]().union(*(other.commit_keys for other in group))
    return len(breakage.commit_keys & commits) >= SAME_COMMITS * min(len(breakage.commit_keys), len(commits))


def _grouped_by_cause(selected: list[Breakage]) -> list[list[Breakage]]:
    """Groups the breakages that seem to have one cause. They must come by project and start."""
    groups: list[list[Breakage]] = []
    for breakage in selected:
        if group := next((group for group in groups if _has_cause_of(breakage, group)), None):
            group.append(breakage)
        else:
            groups.append([breakage])
    return groups


def breakages(query: Query) -> pd.DataFrame:
    selected = _overlapping(query)
    failed_runs = {run_key for breakage in selected for run_key in breakage.run_keys}
    causes = known_causes(query, failed_runs)
    hours = hours_of_runs(query.without("lane", "branch", "job", "step", "since"), failed_runs)
    rows: list[Json] = []
    for number, group in enumerate(_grouped_by_cause(selected), 1):
        run_keys = set[int]().union(*(breakage.run_keys for breakage in group))
        cause = {"cause": number, "cause_runs": len(run_keys), "cause_h": sum(hours.get(key, 0) for key in run_keys)}
        for breakage in group:
            message = _common_message(breakage, causes)
            details = {"runs": len(breakage.run_keys), "message": message.text, "with_message": message.failures}
            rows.append(vars(breakage) | details | cause)
    rows.sort(key=lambda row: (-row["cause_runs"], row["cause"], -row["failures"]))
    columns = """project pipeline job started_at ended_at failures branches url last_seen tries runs cause cause_runs
        estimate message with_message cause_h"""
    counts = "failures branches tries runs cause cause_runs with_message"
    times = "started_at ended_at last_seen"
    return frame_of(rows, columns, object="run_keys", time=times, int64=counts, float64="cause_h", bool="estimate")
