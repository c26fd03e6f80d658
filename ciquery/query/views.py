"""Sets up a DuckDB connection: the macros that the config decides, and the views of views.sql."""

import re
from collections.abc import Callable
from datetime import UTC
from importlib.resources import files

import duckdb
import pyarrow as pa

from ciquery.core.config import Config, Project
from ciquery.core.text import pattern_regex
from ciquery.model.rows import MIN_SAMPLE
from ciquery.model.schema import TABLES
from ciquery.query import catalog, traits
from ciquery.query.explained import Explainer

NAME_FILTERS = ("project", "pipeline", "lane", "branch", "job", "step")
_FROM_RUN = "project, provider, source, run_id, pipeline, lane, branch"
_RESULT = "outcome, conclusion, started_at, finished_at, duration_s"
PUBLIC_COLUMNS = {
    "runs": """project, provider, source, run_id, pipeline_id, pipeline, event, lane, branch, head_branch, sha,
        pr_number, title, attempt, outcome, first_outcome, conclusion, created_at, started_at, finished_at, duration_s,
        has_details, url, rerun, pool, queue_s, error, repo, run_name, server, run_key, trigger,
        is_chore, did_work""",
    "jobs": f"""{_FROM_RUN}, job_id, job, attempt, {_RESULT}, pool, queue_s, error, url, timeout_s, is_gate, run_key,
        stable_job, shard_group, log_cause(log) AS cause, log_excerpt(log) AS excerpt, failed_tests""",
    "steps": f"""{_FROM_RUN}, job_id, job, attempt, number, step, {_RESULT}, error, raw_step, is_group, run_key,
        stable_job""",
}
_TURNED_OFF = ("autoinstall_known_extensions", "python_enable_replacements", "enable_external_file_cache")


def literal(value: object) -> str:
    return "('" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def _macros(config: Config) -> dict[str, object]:
    def matching(patterns: Callable[[Project], tuple[str, ...]]) -> str:
        def test(project: Project) -> str:
            return f"regexp_full_match(name, {literal(pattern_regex(own))})" if (own := patterns(project)) else "false"

        cases = "".join(f"WHEN {literal(name)} THEN {test(project)} " for name, project in config.projects.items())
        return f"coalesce(CASE project WHEN NULL THEN false {cases}ELSE {test(Project())} END, false)"

    def has_label(pattern: str) -> str:
        """A pool is its labels, joined by commas; a price may name all of them or one."""
        return f"regexp_full_match(pool, {literal(f'(.*, )?({pattern_regex([pattern])})(, .*)?')})"

    prices = "".join(
        f"WHEN project = {literal(name)} AND {has_label(pool)} THEN {price} "
        for name, project in config.projects.items()
        for pool, price in project.price_per_minute.items()
    )
    tested = "".join(
        f"WHEN project = {literal(name)} AND regexp_full_match(pipeline, {literal(pattern_regex([pipeline]))}) "
        f"THEN {literal(branch)} "
        for name, project in config.projects.items()
        for pipeline, branch in project.tests_branch.items()
    )
    zoned = f"timezone({literal(config.timezone)}, moment)"
    return {
        "local_time(moment)": "make_timestamp(epoch_us(moment))" if config.timezone is UTC else zoned,
        "is_trunk(project, name)": matching(lambda project: project.trunk),
        "is_release(project, name)": matching(lambda project: project.release_branches + project.release_tags),
        "is_gate(project, name)": matching(lambda project: project.gate_jobs),
        "price_per_minute(project, pool)": f"CASE WHEN false THEN 0 {prices}END::DOUBLE",
        "tested_branch(event, project, pipeline)": f"if(event = 'schedule', CASE WHEN false THEN '' {tested}END, NULL)",
        "min_sample()": MIN_SAMPLE,
    }


def connect(config: Config, explainer: Explainer, for_users: bool = False) -> duckdb.DuckDBPyConnection:
    """With empty tables and no filter. Users' SQL sees only the public columns."""
    connection = duckdb.connect(config={"temp_directory": "", **dict.fromkeys(_TURNED_OFF, False)})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    connection.execute("SET VARIABLE chosen = ?", [dict.fromkeys((*NAME_FILTERS, "since", "until"))])
    for name, schema in (traits.SCHEMAS | {"catalog": catalog.SCHEMA}).items():
        connection.from_arrow(schema.empty_table()).create(name)
    for name, table in TABLES.items():
        connection.register(f"no_{name}", table.schema.empty_table())
        connection.execute(f"CREATE VIEW stored_{name} AS FROM no_{name}")
    connection.execute("".join(f"CREATE MACRO {name} AS {body};" for name, body in _macros(config).items()))
    explainer.register(connection)
    script = catalog.KEY_MACRO + files("ciquery.query").joinpath("views.sql").read_text(encoding="utf-8")
    for name, columns in PUBLIC_COLUMNS.items():
        script += f"CREATE VIEW {name} AS SELECT {columns if for_users else '*'} FROM selected_{name};"
    connection.execute(script if for_users else unchecked(script))
    return connection


def unchecked(script: str) -> str:
    """Checking a view when it is created takes as long as a query on it, which checks it again."""
    if duckdb.__version__.startswith("1."):
        return script
    return re.sub(r"CREATE (OR REPLACE )?VIEW \S+", r"\g<0> WITH (defer_binding)", script)


def fill(connection: duckdb.DuckDBPyConnection, table: str, rows: pa.Table) -> None:
    connection.execute(f"DELETE FROM {table}").from_arrow(rows).insert_into(table)
