"""Gives each stored source its project, and each pipeline one stable name."""

from collections import Counter, defaultdict
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from ciquery.core.config import USUAL_TRUNKS, Config, Project
from ciquery.inference.trunk import guessed_trunk
from ciquery.model.ledger import Ledger
from ciquery.model.rows import PASTED, Json
from ciquery.providers.conventions import conventions_of

UNKNOWN_PIPELINE = "(unknown pipeline)"
UNKNOWN_SOURCE = "(unknown source)"

SCHEMA = pa.schema(
    dict.fromkeys(("catalog_key", "pipeline_key"), pa.int64())
    | dict.fromkeys(("project", "source", "repo", "pipeline", "guessed_trunk"), pa.string())
)
SUMMARY = f"""
    SELECT catalog_key(provider, server, source, source_id, project, repo, pipeline_id, pipeline) AS catalog_key,
           provider, server, source, source_id, project, repo, pipeline_id,
           max(epoch_ms(created_at)) AS newest, min(epoch_ms(created_at)) AS oldest,
           arg_max(pipeline, (created_at, run_key))
               FILTER (pipeline IS DISTINCT FROM title AND pipeline IS DISTINCT FROM pipeline_path) AS own_name,
           min(pipeline) AS first_name, max(pipeline) AS last_name,
           arg_max(pipeline_path, (created_at, run_key)) AS path,
           bool_or(event = 'push' AND branch IN {USUAL_TRUNKS}) AS has_usual_trunk,
           bool_or(event = 'push') AS has_pushes, bool_or(pool_id IS NOT NULL) AS has_pool_ids,
           arg_max(branch, (created_at, run_key)) FILTER (starts_on_default_branch(provider, trigger)) AS default_branch
    FROM stored_runs GROUP BY ALL ORDER BY newest NULLS FIRST, catalog_key"""


def resolve(entries: list[Json], config: Config, ledgers: dict[str, Ledger], pipelines: dict[str, Json]) -> list[Json]:
    """`entries` are the rows of SUMMARY. They come back with the names that queries show."""
    _resolve_sources(entries, config, ledgers)
    _resolve_pipelines(entries, config, pipelines)
    _resolve_trunks(entries, config, ledgers)
    keys: dict[tuple[str, str], int] = {}
    for entry in entries:
        entry["pipeline_key"] = keys.setdefault((entry["project"], entry["pipeline"]), len(keys))
    return entries


def _resolve_trunks(entries: list[Json], config: Config, ledgers: dict[str, Ledger]) -> None:
    """What the provider said of the default branch counts before what the runs show of it."""
    with_usual_trunk = {entry["project"] for entry in entries if entry["has_usual_trunk"]}
    defaults = {entry["project"]: entry["default_branch"] for entry in entries if entry["default_branch"]}
    defaults |= {ledger.project: ledger.default_branch for ledger in ledgers.values() if ledger.default_branch}
    for entry in entries:
        project = config.project(entry["project"])
        entry["guessed_trunk"] = guessed_trunk(project, project.name in with_usual_trunk, defaults.get(project.name))


def _repositories(project: Project) -> list[str]:
    return [source.name for source in project.sources if conventions_of(source.provider).hosts_repository]


def _origin(provider: str, source: str) -> str:
    """What tells a pipeline from a namesake that comes from elsewhere."""
    conventions = conventions_of(provider)
    return source if conventions.hosts_repository else conventions.title


def project_of(source: str, config: Config, entries: list[Json]) -> str:
    """The project of a repository that may have no runs in the cache."""
    configured = (
        name for name, project in config.projects.items() if source.lower() in map(str.lower, _repositories(project))
    )
    cached = (entry["project"] for entry in entries if entry["source"] == source != PASTED)
    return next(configured, None) or next(cached, source)


def _resolve_sources(entries: list[Json], config: Config, ledgers: dict[str, Ledger]) -> None:
    configured: Json = {own.key: (own.name, name) for name, item in config.projects.items() for own in item.sources}
    by_id: dict[tuple[str, str], tuple[Any, str | None]] = {}
    for entry in entries:  # Oldest first, so that the newest label wins; a bare GUID is no label.
        entry["source"] = entry["source"] or UNKNOWN_SOURCE
        if entry["source_id"] and entry["pipeline_id"]:
            by_id[entry["server"], entry["source_id"]] = (entry["source"], None)
    for entry in entries:
        if entry["source_id"] and (key := f"{entry['provider']}:{entry['source'].lower()}") in configured:
            by_id[entry["server"], entry["source_id"]] = configured[key]
    for key, ledger in ledgers.items():
        identity = ledger.identity
        # Without a config, the project's name at the last sync is the best there is.
        known = configured.get(key) or (None if config.path else (identity.get("source"), ledger.project))
        if known and identity:
            configured.setdefault(f"{key.partition(':')[0]}:{str(identity['source']).lower()}", known)
            by_id[identity["server"], identity["source_id"] or key] = known

    # A run that is known only from its jobs has just the name that its repository had then.
    ids = {(entry["server"], entry["source"]): entry["source_id"] for entry in entries if entry["source_id"]}
    imported_as = {}
    for entry in entries:
        entry["source_id"] = entry["source_id"] or ids.get((entry["server"], entry["source"]))
        by_name = configured.get(f"{entry['provider']}:{entry['source'].lower()}")
        source, project = by_name or by_id.get((entry["server"], entry["source_id"]), (entry["source"], None))
        if entry["project"] and entry["server"] != PASTED:
            imported_as[entry["provider"], source] = entry["project"]
        entry["source"], entry["project"] = source, project or entry["project"]
    for entry in entries:
        entry["project"] = entry["project"] or imported_as.get((entry["provider"], entry["source"]), entry["source"])
        if conventions_of(entry["provider"]).hosts_repository:
            entry["repo"] = entry["source"]
        else:
            repositories = _repositories(config.project(entry["project"]))
            same = (name for name in repositories if name.lower() == (entry["repo"] or "").lower())
            entry["repo"] = next(same, None) or entry["repo"] or next(iter(repositories), entry["source"])


def _best_name(sightings: list[Json], listed: Json) -> str:
    """A name that equals the title may come from `run-name`, and a path from an invalid file, so those count last."""
    own_names = [entry["own_name"] for entry in sightings if entry["own_name"]]
    names = {entry[key] for entry in sightings for key in ("first_name", "last_name")} - {None}
    if listed.get("name") or own_names or len(names) == 1:
        return listed.get("name") or (own_names[-1] if own_names else names.pop())
    return PurePosixPath(sightings[-1]["path"] or "").stem or f"pipeline {sightings[-1]['pipeline_id']}"


def _resolve_pipelines(entries: list[Json], config: Config, listed: dict[str, Json]) -> None:
    groups = defaultdict(list)
    for entry in entries:
        if entry["pipeline_id"]:
            groups[entry["project"], entry["provider"], entry["source"], entry["pipeline_id"]].append(entry)
    names = {}
    for key, sightings in groups.items():
        latest = sightings[-1]
        known = listed.get(f"{latest['provider']}:{latest['server']}:{latest['pipeline_id']}", {})
        names[key] = _best_name(sightings, known)
        for entry in sightings:
            entry["path"] = known.get("path") or latest["path"]
    plain = dict(names)
    for describe in (
        lambda key: _origin(key[1], key[2]),
        lambda key: PurePosixPath(groups[key][-1]["path"] or "").name or f"{key[2]} {key[3]}",
        lambda key: f"{key[2]} {key[3]}",
    ):
        uses = Counter((key[0], name) for key, name in names.items())
        names |= {key: f"{plain[key]} ({describe(key)})" for key, name in names.items() if uses[key[0], name] > 1}

    for entry in entries:
        source = (entry["project"], entry["provider"], entry["source"])
        own = [(*source, entry["pipeline_id"])] if entry["pipeline_id"] else []
        own = own or [key for key in groups if key[:3] == source and plain[key] == entry["first_name"]]
        entry["plain_name"] = plain[own[0]] if own else entry["first_name"] or UNKNOWN_PIPELINE
        name = names[own[0]] if len(own) == 1 else entry["plain_name"]
        aliases = config.project(entry["project"]).pipeline_aliases
        entry["pipeline"] = aliases.get(name, name)
