"""Named SELECTs that queries read like tables. Each query carries the views that it needs, so none is ever shared."""

import re
from importlib.resources import files

Views = dict[str, str]

_FROM_RUN = "project, provider, source, run_id, pipeline, lane, branch"
_RESULT = "outcome, conclusion, started_at, finished_at, duration_s"
PUBLIC_COLUMNS = {
    "runs": """project, provider, source, run_id, pipeline_id, pipeline, event, lane, branch, head_branch, sha,
        pr_number, title, attempt, outcome, first_outcome, conclusion, created_at, started_at, finished_at, duration_s,
        has_details, url, rerun, pool, queue_s, error, repo, run_name, server, run_key, trigger,
        is_chore, did_work, is_refused""",
    "jobs": f"""{_FROM_RUN}, job_id, job, attempt, {_RESULT}, pool, queue_s, error, url, timeout_s, is_gate, run_key,
        stable_job, shard_group, log_cause(log) AS cause, log_excerpt(log) AS excerpt, failed_tests, runner""",
    "steps": f"""{_FROM_RUN}, job_id, job, attempt, number, step, {_RESULT}, error, raw_step, is_group, run_key,
        stable_job, stable_step""",
}
PUBLIC_SOURCES = {"runs": "runs", "jobs": "jobs_with_logs", "steps": "named_steps"}
"""The view that has each table's public columns."""
_READ_NAME = re.compile(r"--.*|'[^']*'|\b(?:FROM|JOIN)\s+(\w+)")
"""It passes over comments and strings, since a filter or a path may hold any words."""
CATALOG_KEY = """
    (hash(stored.provider, stored.server, stored.source, stored.source_id, stored.project, stored.repo,
          stored.pipeline_id, CASE WHEN stored.pipeline_id IS NULL THEN stored.pipeline END) >> 1)::BIGINT"""
"""SQL for the key of the catalog's entry that a row of `stored_runs stored` belongs to."""


def load_views(file_name: str, **values: object) -> Views:
    """Reads the views of an SQL file, and fills in the `values` in braces.

    Each view begins with a line `name AS (` and ends with a line `);`.
    """
    text = files("ciquery.query").joinpath(file_name).read_text(encoding="utf-8").format(**values)
    return dict(re.findall(r"(?ms)^(\w+) AS \($(.*?)^\);$", text))


VIEWS = load_views("facts.sql", catalog_key=CATALOG_KEY) | load_views("views.sql")


def literal(value: object) -> str:
    """The value as an SQL expression for a string."""
    return "('" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def views_read_by(sql: str, views: Views) -> list[str]:
    """The views that the SQL names after FROM or JOIN, and theirs in turn. Each comes after those that it reads."""
    ordered: list[str] = []
    seen: set[str] = set()

    def visit(text: str) -> None:
        for name in _READ_NAME.findall(text):
            if name in views and name not in seen:
                seen.add(name)
                visit(views[name])
                ordered.append(name)

    visit(sql)
    return ordered


def _without_detours(view: str, views: Views) -> str:
    """Skips a layer that only passes rows on, since DuckDB plans every column of every layer."""
    start = re.match(r"FROM (\w+)", view)
    if not start or start[1] not in views:
        return view
    source = _without_detours(views[start[1]], views)
    clauses = view[start.end() :]
    is_bare_table = re.fullmatch(r"FROM [\w.]+\s*", source)
    return source + clauses if is_bare_table or not clauses.strip() else view


def with_views(sql: str, views: Views) -> str:
    """Puts a WITH clause in front of the SQL, which defines the views that it reads."""
    sql = _without_detours(sql, views)
    views = {name: _without_detours(view, views) for name, view in views.items()}
    definitions = ", ".join(f"{name} AS NOT MATERIALIZED ({views[name]})" for name in views_read_by(sql, views))
    if not definitions:
        return sql
    existing_with = re.match(r"\s*WITH\b", sql)
    return f"WITH {definitions}, {sql[existing_with.end() :]}" if existing_with else f"WITH {definitions} {sql}"
