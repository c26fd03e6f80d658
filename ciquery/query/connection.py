"""Opens a DuckDB connection with the macros that queries use, and gets results out of it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from datetime import UTC
from typing import TYPE_CHECKING

import duckdb
import pyarrow as pa

from ciquery.cache.masking import masked
from ciquery.cache.sql_functions import register_text_function
from ciquery.core.config import Config, Project
from ciquery.core.text import pattern_regex
from ciquery.core.times import FREQUENCIES
from ciquery.inference.evidence import job_work, step_work
from ciquery.model.rows import MIN_SAMPLE
from ciquery.providers.conventions import CONVENTIONS, Conventions, Triggers
from ciquery.query.explained import Explainer
from ciquery.query.views import literal

if TYPE_CHECKING:
    import pandas as pd

Connection = duckdb.DuckDBPyConnection
_TURNED_OFF = ("autoinstall_known_extensions", "python_enable_replacements", "enable_external_file_cache")
GIVE_MEMORY_BACK = """SET allocator_background_threads = true; SET allocator_flush_threshold = '1MB';
    SET allocator_bulk_deallocation_flush_threshold = '1MB'"""
"""Settings that make DuckDB return freed memory to the system soon."""
_HOLD_ALL_STEPS = "window_self_join, common_subplan"
"""These optimizers turn a window into a join, or keep a view that is read twice. Both put every step into memory."""
_PERIOD_STARTS = " ".join(
    f"WHEN '{key}' THEN date_trunc('{frequency.unit}', local_time(moment))" for key, frequency in FREQUENCIES.items()
)
_MACROS = {
    "period_of(moment, freq)": f"CASE freq {_PERIOD_STARTS} END::TIMESTAMP",
    # Only successes are timed, since a build that fails in ten seconds is not fast.
    "is_timed_success(outcome, duration_s)": "outcome = 'success' AND duration_s IS NOT NULL",
    # A sum that is null only if both parts are.
    "plus(a, b)": "coalesce(a + b, a, b)",
    "seconds(start, finish)": "(epoch_ms(finish) - epoch_ms(start)) / 1000",
    "min_sample()": str(MIN_SAMPLE),
}


def _config_macros(config: Config) -> dict[str, str]:
    """The macros that answer from the config, such as `is_trunk(project, name)`: each signature with its body."""

    def matching(patterns: Callable[[Project], tuple[str, ...]]) -> str:
        def test(project: Project) -> str:
            configured = patterns(project)
            return f"regexp_full_match(name, {literal(pattern_regex(configured))})" if configured else "false"

        cases = "".join(f"WHEN {literal(name)} THEN {test(project)} " for name, project in config.projects.items())
        return f"coalesce(CASE project WHEN NULL THEN false {cases}ELSE {test(Project())} END, false)"

    def has_label(pattern: str) -> str:
        """A pool is its labels, joined by commas; a price may name all of them or one."""
        return f"regexp_full_match(coalesce(pool, ''), {literal(f'(.*, )?({pattern_regex([pattern])})(, .*)?')})"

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
    }


def _convention_macros() -> dict[str, str]:
    """A macro for each yes-or-no convention, such as `bills_whole_minutes(provider)`, and each list of triggers."""
    macros = {}
    for name in (item.name for item in fields(Conventions) if item.type is bool):
        tests = [f"provider = {literal(key)}" for key, rules in CONVENTIONS.items() if getattr(rules, name)]
        macros[f"{name}(provider)"] = " OR ".join(tests) or "false"
    for name in (item.name for item in fields(Conventions) if item.type == Triggers):
        lists = {key: ", ".join(map(literal, getattr(rules, name))) for key, rules in CONVENTIONS.items()}
        tests = [f"(provider = {literal(key)} AND word IN ({words}))" for key, words in lists.items() if words]
        macros[f"{name}(provider, word)"] = f"({' OR '.join(tests) or 'false'}) IS true"
    hosted = {key: literal(rules.hosted_runners) for key, rules in CONVENTIONS.items() if rules.hosted_runners}
    tests = [f"(provider = {literal(key)} AND regexp_full_match(name, {names}))" for key, names in hosted.items()]
    return macros | {"is_hosted(provider, name)": " OR ".join(tests)}


def connect(config: Config, explainer: Explainer) -> Connection:
    """Opens a database in memory, which has the macros and functions but no tables."""
    connection = duckdb.connect(config={"temp_directory": "", **dict.fromkeys(_TURNED_OFF, False)})
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    connection.execute(f"SET disabled_optimizers = '{_HOLD_ALL_STEPS}'; {GIVE_MEMORY_BACK}")
    macros = _config_macros(config) | _convention_macros() | _MACROS
    connection.execute("".join(f"CREATE MACRO {name} AS {body};" for name, body in macros.items()))
    explainer.register(connection)
    for rule in (job_work, step_work, masked):
        register_text_function(connection, rule)
    return connection


@contextmanager
def registered(connection: Connection, tables: dict[str, pa.Table]) -> Iterator[None]:
    """Lets SQL read these Arrow tables by their names."""
    for name, rows in tables.items():
        connection.register(name, rows)
    try:
        yield
    finally:
        for name in tables:
            connection.unregister(name)


def to_frame(connection: Connection, sql: str, parameters: dict[str, object]) -> "pd.DataFrame":
    return connection.execute(sql, parameters).df()


def to_large_arrow(connection: Connection, sql: str, parameters: dict[str, object]) -> pa.Table:
    """Saves a copy of the rows compared with `to_arrow`, but plans the query twice."""
    return connection.sql(sql, params=parameters).to_arrow_table()


def to_arrow(connection: Connection, sql: str, parameters: dict[str, object]) -> pa.Table:
    """Plans the query only once. It therefore ignores DuckDB's advice to use `connection.sql`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
        return connection.execute(sql, parameters).to_arrow_table()
