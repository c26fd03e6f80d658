"""Why does it fail?"""

import functools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from ciquery.core.config import Config
from ciquery.core.text import one_line
from ciquery.inference.words import fine_kind
from ciquery.logs.category import failure_category
from ciquery.metrics.common import frame_of
from ciquery.model.rows import Json
from ciquery.query import Query

MAX_CHARS = 300
"""A masked message is cut to this length."""
_MASKS: tuple[tuple[str, Any], ...] = (
    (r"https?://[^\s\"')\]>]+", "<url>"),
    (r" \(\d+(?:\.\d+)? ?m?s\)$", ""),
    # A source file's name tells errors apart, and is the same on every machine.
    (
        r"(?<![\w>])(?:[A-Za-z]:|\.{0,2}|~|[\w.-]+)(?:[\\/][\w.@+~-]+)+[\\/]([\w.@+~-]+)(?=(::|:\d+:|\(\d)?)",
        lambda match: f"<path>/{match[1]}" if match[2] else "<path>",
    ),
    (r"(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(?:0x)?(?=[a-f]*\d)[0-9a-f]{7,}\b", "<id>"),
    (r"(?i)\b(runner:?|agent) (?!lost |has |is |was ).{1,80}?(?= (?:has|ran|lost) |\. |$)", r"\1 <name>"),
    # Digits inside a name, as in int8 or C2143, are part of it. A server's status tells errors apart too.
    (
        r"((?i:error|status|code|HTTP):? \(?[45]\d\d\b)|(?<![A-Za-z_\d])\d+(?:[.hm]\d+)*",
        lambda match: match[1] or "<n>",
    ),
)
"""Patterns for what differs from run to run in a message, each with its replacement."""
_ONLY_AN_EXIT_CODE = re.compile(
    r"(?i)^\W*(?:\S+ ){0,4}(?:exit(ed with)? code|operation was cancel)|failed with exit code"
)
BRANCH_OF_RUN = """
    hash(source, coalesce(pr_number::TEXT, max(pr_number) OVER (PARTITION BY source, head_branch, sha)::TEXT,
                          head_branch))"""
"""SQL for an id of a run's branch. It prefers the pull request's number, since forks can share a branch's name."""
LOGS_READ = """
    SELECT project, logs_read, failed_jobs, logs_read < failed_jobs OR lacks_jobs IS true AS estimate
    FROM (SELECT project, count(*) FILTER (has_log) AS logs_read, count(*) AS failed_jobs
          FROM jobs WHERE is_cause GROUP BY ALL)
    LEFT JOIN (SELECT project, bool_or(lacks_details AND (outcome = 'failure' OR rerun)) AS lacks_jobs
               FROM all_runs GROUP BY ALL) USING (project)"""
"""SQL for how many of each project's failed jobs have a log in the cache."""
# Only the message tells that a job timed out; its log says that it was cancelled.
_HEADLINE = "if(timed_out AND failed.error IS NOT NULL, NULL, log_cause(log)) AS headline"
CULPRITS = """
    SELECT run_key, job_id, attempt,
           arg_min(struct_pack(step, stable_step := {stable_step}, error), (outcome <> 'failure', number)) AS culprit
    FROM {steps} SEMI JOIN failed USING (run_key, job_id, attempt)
    WHERE NOT is_group AND (outcome IN ('failure', 'cancelled') OR (outcome = 'unknown' AND started_at IS NOT NULL))
    GROUP BY ALL"""
"""SQL for the step in which each job of `failed` failed. Stable names cost a look at every step, so they are optional.
"""
FAILURE = f"""
    culprit.step AS step, culprit.stable_step AS stable_step, timed_out,
    concat_ws(chr(10), failed.error, culprit.error) AS error, {_HEADLINE},
    log_category(log) AS logged_category, failed_tests"""
"""The SQL columns that a job's category rests on. They are selected from `failed` and its `culprits`."""
_FAILURES = f"""
    WITH failed AS MATERIALIZED (FROM jobs_with_logs WHERE is_cause),
    culprits AS ({CULPRITS.format(steps="named_steps", stable_step="stable_step")}),
    branches AS (SELECT run_key, created_at, period_of(created_at, $freq) AS period, url, {BRANCH_OF_RUN} AS branch_id
                 FROM all_runs)
    SELECT failed.project, failed.lane, failed.pipeline, stable_job, run_key, {FAILURE}, failed.duration_s, runner,
           period, branch_id, branches.created_at, coalesce(failed.url, branches.url) AS url
    FROM failed LEFT JOIN culprits USING (run_key, job_id, attempt) JOIN branches USING (run_key)
    UNION ALL BY NAME
    SELECT project, lane, pipeline, run_key, coalesce(error, conclusion) AS error, branch_id, runs.created_at, runs.url,
           period
    FROM runs JOIN branches USING (run_key) WHERE outcome = 'failure' AND has_details AND job_count = 0
    ORDER BY created_at NULLS FIRST, url"""
_OF_RUNS = f"""
    SELECT run_key, job, attempt, stable_job, job_group, error, {_HEADLINE} FROM jobs_with_logs failed
    WHERE outcome = 'failure' AND run_key IN (SELECT unnest($runs::BIGINT[])) AND (has_log OR error IS NOT NULL)
    ORDER BY attempt, job_id"""


class _CauseKey(NamedTuple):
    """What the failures in one row of `failure_causes` share."""

    project: str
    lane: str
    message: str | None
    """It is masked."""
    step_and_category: tuple[str | None, str] | None
    """None if the message is a line of a log, which means the same in whichever step it was printed."""


def most_informative_line(*messages: str | None) -> str:
    """The first line of the messages that says more than an exit code, or else their first line."""
    lines = [line for message in messages for line in map(one_line, (message or "").splitlines()) if line] or [""]
    return next((line for line in lines if not _ONLY_AN_EXIT_CODE.search(line)), lines[0])


@functools.lru_cache(4096)
def generalized(message: str) -> str:
    """The most telling line, without what differs from run to run."""
    line = most_informative_line(message)[: 2 * MAX_CHARS]
    for pattern, mask in _MASKS:
        line = re.sub(pattern, mask, line)
    return line[:MAX_CHARS]


def _full_message(failure: Json) -> str:
    """The log's headline and the provider's message, one below the other."""
    return "\n".join(filter(None, (failure["headline"], failure["error"])))


def telling_cause(failure: Json) -> str | None:
    """The log's headline, unless it says no more than an exit code."""
    return None if _ONLY_AN_EXIT_CODE.search(failure["headline"] or "") else failure["headline"]


def has_known_cause(failure: Json) -> bool:
    """Whether the failure's log or message says more than that it failed."""
    message = most_informative_line(failure["error"])
    cause = telling_cause(failure)
    if cause and cause.startswith("Run "):  # A step that printed nothing has only its command to show.
        cause = None
    return bool(cause or failure["failed_tests"] or (message and not _ONLY_AN_EXIT_CODE.search(message)))


def category_of(failure: Json, config: Config) -> str:
    """The category of a failure, such as "test" or "infrastructure". The row must have the columns of `FAILURE`."""
    if failure["timed_out"] and not _full_message(failure):
        return "timeout"
    cause = telling_cause(failure)
    logged = failure["logged_category"] if failure["headline"] else None
    has_failed_tests = bool(failure["failed_tests"])
    message = failure["error"] or ""
    step = failure["step"] or ""
    return failure_category(config, cause, logged, has_failed_tests, message, step, fine_kind(step))


def known_causes(query: Query, run_keys: Iterable[int]) -> list[Json]:
    """The failed jobs of these runs whose cause is known, in the order of their attempts.

    The rows have the columns of `_OF_RUNS`, and the `cause`: the first line that says more than an exit code.
    """
    keys = list(run_keys)
    if not keys:
        return []
    known = []
    for row in query.unfiltered().rows(_OF_RUNS, runs=keys):
        cause = most_informative_line(row["headline"], row["error"])
        if cause and not _ONLY_AN_EXIT_CODE.search(cause):
            known.append(row | {"cause": cause})
    return known


def _commonest(values: Iterable[Any]) -> Any:
    return next((value for value, _ in Counter(filter(None, values)).most_common(1)), None)


def failures(query: Query, freq: str | None = None) -> list[Json]:
    """Each job that failed in its own right, and each run that failed without a job, oldest first.

    The rows have the columns of `_FAILURES`, which include those of `FAILURE`.
    """
    rows = query.without("step").rows(_FAILURES, freq=freq)
    return [row for row in rows if any(query.accepts("step", row[name] or "") for name in ("step", "stable_step"))]


def logs_read(query: Query) -> list[Json]:
    return query.rows(LOGS_READ)


def _cause_row(key: _CauseKey, alike: list[Json]) -> Json:
    """Sums up the failures of one cause, which come oldest first."""
    newest = alike[-1]
    return {
        "project": key.project,
        "lane": key.lane,
        "category": _commonest(row["category"] for row in alike),
        "step": _commonest(row["stable_step"] for row in alike),
        "message": key.message,
        "failures": len(alike),
        "runs": len({row["run_key"] for row in alike}),
        "pipelines": len({row["pipeline"] for row in alike}),
        "first_seen": next((row["created_at"] for row in alike if row["created_at"]), None),
        "last_seen": newest["created_at"],
        "url": newest["url"],
        "branches": len({row["branch_id"] for row in alike}),
        "job": _commonest(row["stable_job"] for row in alike),
        "example": most_informative_line(_full_message(newest)) or None,
        "from_log": key.step_and_category is None,
    }


def failure_causes(query: Query) -> pd.DataFrame:
    groups: dict[_CauseKey, list[Json]] = {}
    for row in query.shared(failures):
        category = category_of(row, query.config)
        key = _CauseKey(
            project=row["project"],
            lane=row["lane"],
            message=generalized(_full_message(row)) or None,
            step_and_category=None if telling_cause(row) else (row["stable_step"], category),
        )
        groups.setdefault(key, []).append(row | {"category": category})
    log_counts = {row["project"]: row for row in query.shared(logs_read)}
    no_logs = {"logs_read": 0, "failed_jobs": 0, "estimate": False}
    causes = [log_counts.get(key.project, no_logs) | _cause_row(key, alike) for key, alike in groups.items()]
    order = ("project", "lane", "category", "step", "message")
    causes.sort(key=lambda row: (-row["failures"], *((row[name] is None, row[name]) for name in order)))
    columns = f"""{" ".join(order)} failures runs pipelines first_seen last_seen url branches job example from_log
        logs_read failed_jobs estimate"""
    counts = "failures runs pipelines branches logs_read failed_jobs"
    return frame_of(causes, columns, int64=counts, time="first_seen last_seen", bool="from_log estimate")
