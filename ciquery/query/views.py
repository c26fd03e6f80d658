"""The SQL that turns stored rows into the tables that queries see."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, tzinfo

from ciquery.config import Config, Project
from ciquery.query.catalog import KEY_SQL
from ciquery.text import pattern_regex
from ciquery.times import to_ms

_FROM_RUN = "project, provider, source, run_id, pipeline, lane, branch"
_RESULT = "outcome, conclusion, started_at, finished_at, duration_s"
COLUMNS = {
    "runs": """project, provider, source, run_id, pipeline_id, pipeline, event, lane, branch, head_branch, sha,
        pr_number, title, attempt, outcome, first_outcome, conclusion, created_at, started_at, finished_at, duration_s,
        has_details, url, rerun, pool, queue_s, error, repo, run_name, server, run_key""",
    "jobs": f"{_FROM_RUN}, job_id, job, attempt, {_RESULT}, pool, queue_s, error, url, timeout_s, is_gate, run_key",
    "steps": f"{_FROM_RUN}, job_id, job, attempt, number, step, {_RESULT}, error, raw_step, is_group, run_key",
}
"""What users get. Metrics see every stored column."""


def literal(value: object) -> str:
    if isinstance(value, datetime):
        return f"to_timestamp(0) + to_milliseconds({to_ms(value)})"
    return "('" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


class Exact(str):
    """A name in which `*` is just a star."""


def matching(column: str, names: Iterable[str]) -> str:
    patterns = [name for name in names if "*" in name and not isinstance(name, Exact)]
    exact = [name for name in names if name not in patterns]
    tests = [f"{column} IN ({', '.join(map(literal, exact))})"] if exact else []
    if patterns:
        tests.append(f"regexp_full_match({column}, {literal(pattern_regex(patterns))})")
    return f"({' OR '.join(tests) or 'false'})"


def local_time(column: str, zone: tzinfo) -> str:
    return f"make_timestamp(epoch_us({column}))" if zone is UTC else f"timezone({literal(zone)}, {column})"


def _per_project(config: Config, column: str, patterns: Callable[[Project], tuple[str, ...]]) -> str:
    cases = "".join(
        f"WHEN project = {literal(name)} THEN {matching(column, patterns(project))} "
        for name, project in config.projects.items()
    )
    return f"coalesce(CASE WHEN false THEN false {cases}ELSE {matching(column, patterns(Project('')))} END, false)"


def runs_view(stored: str, config: Config) -> str:
    on_trunk = _per_project(config, "branch", lambda project: project.trunk)
    on_release = _per_project(config, "branch", lambda project: project.release_branches + project.release_tags)
    return f"""
        SELECT *, CASE WHEN event = 'schedule' THEN 'nightly'
                       WHEN event IN ('pull_request', 'merge_queue') THEN event
                       WHEN event = 'push' AND {on_trunk} THEN 'trunk'
                       WHEN event IN ('push', 'manual') AND {on_release} THEN 'release'
                       ELSE 'other' END AS lane,
               {on_trunk} AS on_trunk, {on_release} AS on_release,
               date_trunc('week', {local_time("created_at", config.timezone)})::TIMESTAMP AS week
        FROM (SELECT stored.* EXCLUDE (project, source, repo, pipeline), stored.pipeline AS run_name,
                     catalog.project, catalog.source, catalog.repo, catalog.pipeline
              FROM (SELECT *, {KEY_SQL} AS catalog_key FROM {stored}) stored JOIN catalog USING (catalog_key))"""


def detail_view(stored: str, runs: str, config: Config) -> str:
    """Jobs or steps, with what they take from their run."""
    is_gate = _per_project(config, "job", lambda project: project.gate_jobs)
    return f"""
        SELECT stored.*, project, source, pipeline, lane, branch, {is_gate} AS is_gate
        FROM {stored} stored
        JOIN (SELECT run_key, project, source, pipeline, lane, branch FROM {runs}) USING (run_key)"""
