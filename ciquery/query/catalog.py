"""Gives each stored source its project, and each pipeline one stable name."""

from collections import Counter, defaultdict
from pathlib import PurePosixPath
from typing import NamedTuple

import pyarrow as pa

from ciquery.core.config import USUAL_TRUNKS, Config
from ciquery.inference.trunk import guessed_trunk
from ciquery.model.ledger import Ledger
from ciquery.model.rows import Json
from ciquery.providers.conventions import conventions_of
from ciquery.query.source_names import resolve_sources
from ciquery.query.views import CATALOG_KEY

UNKNOWN_PIPELINE = "(unknown pipeline)"

SCHEMA = pa.schema(
    dict.fromkeys(("catalog_key", "pipeline_key"), pa.int64())
    | dict.fromkeys(("project", "source", "repo", "pipeline", "guessed_trunk"), pa.string())
)
SUMMARY = f"""
    SELECT {CATALOG_KEY} AS catalog_key, provider, server, source, source_id, project, repo, pipeline_id,
           source AS stored_source,
           max(epoch_ms(created_at)) AS newest, min(epoch_ms(created_at)) AS oldest,
           arg_max(pipeline, (created_at, run_key))
               FILTER (pipeline IS DISTINCT FROM title AND pipeline IS DISTINCT FROM pipeline_path) AS own_name,
           min(pipeline) AS first_name, max(pipeline) AS last_name,
           arg_max(pipeline_path, (created_at, run_key)) AS path,
           bool_or(event = 'push' AND branch IN {USUAL_TRUNKS}) AS has_usual_trunk,
           bool_or(event = 'push') AS has_pushes, bool_or(pool_id IS NOT NULL) AS has_pool_ids,
           arg_max(branch, (created_at, run_key)) FILTER (starts_on_default_branch(provider, trigger)) AS default_branch
    FROM stored_runs stored GROUP BY ALL ORDER BY newest NULLS FIRST, catalog_key"""
"""SQL for the catalog's entries: one for each pipeline under each name that its source has had, oldest first."""


def resolve(entries: list[Json], config: Config, ledgers: dict[str, Ledger], pipelines: dict[str, Json]) -> list[Json]:
    """Completes the rows of SUMMARY with the names that queries show, and returns them.

    Each entry gets its final `project`, `source`, `repo` and `path`, its `pipeline` and `pipeline_key`, the
    `guessed_trunk`, and a `plain_name`: the pipeline's name without an alias, and without what tells it from its
    namesakes. `pipelines` is the providers' own list of pipelines.
    """
    resolve_sources(entries, config, ledgers)
    _resolve_pipelines(entries, config, pipelines)
    _resolve_trunks(entries, config, ledgers)
    keys: dict[tuple[str, str], int] = {}
    for entry in entries:
        entry["pipeline_key"] = keys.setdefault((entry["project"], entry["pipeline"]), len(keys))
    return entries


def _resolve_trunks(entries: list[Json], config: Config, ledgers: dict[str, Ledger]) -> None:
    """Sets `guessed_trunk`. The default branch that the provider named wins over the one that the runs show."""
    with_usual_trunk = {entry["project"] for entry in entries if entry["has_usual_trunk"]}
    defaults = {entry["project"]: entry["default_branch"] for entry in entries if entry["default_branch"]}
    defaults |= {ledger.project: ledger.default_branch for ledger in ledgers.values() if ledger.default_branch}
    for entry in entries:
        project = config.project(entry["project"])
        entry["guessed_trunk"] = guessed_trunk(project, project.name in with_usual_trunk, defaults.get(project.name))


def _origin(provider: str, source: str) -> str:
    """The words that tell a pipeline from a namesake of another source."""
    conventions = conventions_of(provider)
    return source if conventions.hosts_repository else conventions.title


class _PipelineId(NamedTuple):
    project: str
    provider: str
    source: str
    id: str


def _best_name(sightings: list[Json], listed: Json) -> str:
    """A pipeline's name: as the provider lists it, or else as its runs have it, or else from its file.

    A run's name that equals its title may come from `run-name`, and one that equals the path from an invalid file.
    Those count only if all runs have the same name.
    """
    if listed.get("name"):
        return listed["name"]
    own_names = [entry["own_name"] for entry in sightings if entry["own_name"]]
    if own_names:
        return own_names[-1]
    names = {entry[key] for entry in sightings for key in ("first_name", "last_name")} - {None}
    if len(names) == 1:
        return names.pop()
    return PurePosixPath(sightings[-1]["path"] or "").stem or f"pipeline {sightings[-1]['pipeline_id']}"


def _distinct_names(plain: dict[_PipelineId, str], groups: dict[_PipelineId, list[Json]]) -> dict[_PipelineId, str]:
    """Tells a project's namesakes apart by their origin or, if that is not enough, by their file or their id."""

    def by_origin(key: _PipelineId) -> str:
        return _origin(key.provider, key.source)

    def by_file(key: _PipelineId) -> str:
        return PurePosixPath(groups[key][-1]["path"] or "").name or by_id(key)

    def by_id(key: _PipelineId) -> str:
        return f"{key.source} {key.id}"

    names = dict(plain)
    for describe in (by_origin, by_file, by_id):
        uses = Counter((key.project, name) for key, name in names.items())
        names |= {key: f"{plain[key]} ({describe(key)})" for key, name in names.items() if uses[key.project, name] > 1}
    return names


def _resolve_pipelines(entries: list[Json], config: Config, listed: dict[str, Json]) -> None:
    """Sets `pipeline`, `plain_name` and `path`."""
    groups = defaultdict(list)
    for entry in entries:
        if entry["pipeline_id"]:
            key = _PipelineId(entry["project"], entry["provider"], entry["source"], entry["pipeline_id"])
            groups[key].append(entry)
    plain = {}
    for key, sightings in groups.items():
        latest = sightings[-1]
        known = listed.get(f"{latest['provider']}:{latest['server']}:{latest['pipeline_id']}", {})
        plain[key] = _best_name(sightings, known)
        for entry in sightings:
            entry["path"] = known.get("path") or latest["path"]
    names = _distinct_names(plain, groups)

    for entry in entries:
        source = (entry["project"], entry["provider"], entry["source"])
        if entry["pipeline_id"]:
            fitting = [_PipelineId(*source, entry["pipeline_id"])]
        else:  # Runs without a pipeline's id join the pipeline of their source that has their name.
            fitting = [key for key in groups if key[:3] == source and plain[key] == entry["first_name"]]
        entry["plain_name"] = plain[fitting[0]] if fitting else entry["first_name"] or UNKNOWN_PIPELINE
        name = names[fitting[0]] if len(fitting) == 1 else entry["plain_name"]
        aliases = config.project(entry["project"]).pipeline_aliases
        entry["pipeline"] = aliases.get(name, name)
