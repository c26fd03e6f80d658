"""Why does it fail?"""

import re

import pandas as pd

from ciquery.core.config import FailureRule
from ciquery.core.text import one_line
from ciquery.query import Query
from ciquery.query.kinds import fine_kind

MESSAGE_RULES = (
    FailureRule(category="timeout", message=r"maximum (execution )?time|has timed out"),
    FailureRule(
        category="infrastructure",
        message=r"lost communication|stopped hearing from agent|shutdown signal|deprovision|provisioning resources"
        r"|not acquired by runner|no space left|disk space|could not resolve host|connection (reset|refused|timed out)"
        r"|rate limit|docker (pull|create|start)|unable to download|failed to download",
    ),
    FailureRule(category="infrastructure", step=r"^(set up (job|runner)|initialize (job|containers)|stop containers)"),
)
CATEGORY_OF_KIND = {"build": "build", "test": "test"}
CATEGORY_OF_KIND |= dict.fromkeys(("checkout", "download", "upload"), "infrastructure")
_MASKS = (
    (r"https?://\S+", "<url>"),
    (r"(?<![\w>])(?:[A-Za-z]:|\.{0,2}|~|[\w.-]+)(?:[\\/][\w.@+~-]+){2,}", "<path>"),
    (r"(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(?:0x)?(?=[a-f]*\d)[0-9a-f]{7,}\b", "<id>"),
    (r"(?i)\b(runner:?|agent) (?!lost |has |is |was ).{1,80}?(?= (?:has|ran|lost) |\. |$)", r"\1 <name>"),
    (r"\d+(?:\.\d+)*", "<n>"),
)
_ONLY_AN_EXIT_CODE = re.compile(r"(?i)exit(ed with)? code|operation was cancel")
_FAILURES = """
    WITH failed AS MATERIALIZED (FROM jobs WHERE outcome = 'failure' AND NOT is_gate),
    culprits AS (
        SELECT run_key, job_id, attempt,
               arg_min({step: step, error: error}, (outcome <> 'failure', number)) AS culprit
        FROM steps SEMI JOIN failed USING (run_key, job_id, attempt)
        WHERE NOT is_group
          AND (outcome IN ('failure', 'cancelled') OR (outcome = 'unknown' AND started_at IS NOT NULL))
        GROUP BY ALL)
    SELECT failed.project, failed.lane, failed.pipeline, run_key, culprit.step AS step, timed_out,
           concat_ws(chr(10), failed.error, culprit.error) AS error,
           runs.created_at, coalesce(failed.url, runs.url) AS url
    FROM failed LEFT JOIN culprits USING (run_key, job_id, attempt) JOIN all_runs runs USING (run_key)
    UNION ALL BY NAME
    SELECT project, lane, pipeline, run_key, coalesce(error, conclusion) AS error, created_at, url
    FROM runs WHERE outcome = 'failure' AND has_details AND job_count = 0
    ORDER BY created_at NULLS FIRST, url"""


def masked(message: str) -> str:
    """The most telling line, without what differs from run to run."""
    lines = [line for line in map(one_line, message.splitlines()) if line] or [""]
    line = next((line for line in lines if not _ONLY_AN_EXIT_CODE.search(line)), lines[0])[:300]
    for pattern, mask in _MASKS:
        line = re.sub(pattern, mask, line)
    return line


def category(step: str, message: str, own_rules: tuple[FailureRule, ...] = ()) -> str:
    for rule in (*own_rules, *MESSAGE_RULES):
        if re.search(rule.step, step, re.IGNORECASE) and re.search(rule.message, message, re.IGNORECASE):
            return rule.category
    return CATEGORY_OF_KIND.get(fine_kind(step), "other")


def failure_causes(query: Query) -> pd.DataFrame:
    failures = query.without("step").frame(_FAILURES)
    failures = failures.loc[[query.accepts("step", step) for step in failures["step"].fillna("")]]
    pairs = list(zip(failures["step"].fillna(""), failures["error"].fillna(""), strict=True))
    described = {pair: (category(*pair, query.config.failure_rules), masked(pair[1]) or None) for pair in set(pairs)}
    failures["category"] = pd.Series([described[pair][0] for pair in pairs], failures.index, "str")
    failures["message"] = pd.Series([described[pair][1] for pair in pairs], failures.index, "str")
    failures.loc[failures["timed_out"].eq(True).fillna(False) & failures["message"].isna(), "category"] = "timeout"
    causes = failures.groupby(["project", "lane", "category", "step", "message"], dropna=False, as_index=False).agg(
        failures=("run_key", "size"),
        runs=("run_key", "nunique"),
        pipelines=("pipeline", "nunique"),
        first_seen=("created_at", "min"),
        last_seen=("created_at", "max"),
        url=("url", "last"),
    )
    return causes.sort_values("failures", ascending=False, kind="stable", ignore_index=True)
