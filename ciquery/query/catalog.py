"""Gives each stored source its project, and each pipeline one stable name."""

from collections import Counter, defaultdict
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa

from ciquery.core.config import USUAL_TRUNKS, Config, Project
from ciquery.inference.trunk import guessed_trunk
from ciquery.model.ledger import Ledger
from ciquery.model.rows import PASTED, Json
from ciquery.providers.conventions import conventions_of
from ciquery.query.views import CATALOG_KEY

UNKNOWN_PIPELINE = "(unknown pipeline)"
UNKNOWN_SOURCE = "(unknown source)"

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
    _resolve_sources(entries, config, ledgers)
    _resolve_repositories(entries, config, ledgers)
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


def _repositories(project: Project) -> list[str]:
    return [source.name for source in project.sources if conventions_of(source.provider).hosts_repository]


def _origin(provider: str, source: str) -> str:
    """The words that tell a pipeline from a namesake of another source."""
    conventions = conventions_of(provider)
    return source if conventions.hosts_repository else conventions.title


def project_of(source: str, config: Config, entries: list[Json]) -> str:
    """The project of a repository that may have no runs in the cache."""
    configured = (
        name for name, project in config.projects.items() if source.lower() in map(str.lower, _repositories(project))
    )
    cached = (entry["project"] for entry in entries if entry["source"] == source != PASTED)
    return next(configured, None) or next(cached, source)


class _Home(NamedTuple):
    """The name under which a source is shown, and its project if that is known."""

    source: Any
    project: str | None


def _resolve_sources(entries: list[Json], config: Config, ledgers: dict[str, Ledger]) -> None:
    """Sets `source` and `project`. A source that was renamed is recognised by its id."""
    configured = {
        source.key: _Home(source.name, name) for name, project in config.projects.items() for source in project.sources
    }
    by_id: dict[tuple[str, str], _Home] = {}
    for entry in entries:  # Oldest first, so that the newest label wins; a bare GUID is no label.
        entry["source"] = entry["source"] or UNKNOWN_SOURCE
        if entry["source_id"] and entry["pipeline_id"]:
            by_id[entry["server"], entry["source_id"]] = _Home(entry["source"], None)
    for entry in entries:
        key = f"{entry['provider']}:{entry['source'].lower()}"
        if entry["source_id"] and key in configured:
            by_id[entry["server"], entry["source_id"]] = configured[key]
    for key, ledger in ledgers.items():
        identity = ledger.identity
        known = configured.get(key)
        if not known and not config.path:
            # Without a config, the project's name at the last sync is the best there is.
            known = _Home(identity.get("source"), ledger.project)
        if known and identity:
            configured.setdefault(f"{key.partition(':')[0]}:{str(identity['source']).lower()}", known)
            by_id[identity["server"], identity["source_id"] or key] = known

    # A run that is known only from its jobs has just the name that its repository had then.
    ids = {(entry["server"], entry["source"]): entry["source_id"] for entry in entries if entry["source_id"]}
    imported_as = {}
    for entry in entries:
        entry["source_id"] = entry["source_id"] or ids.get((entry["server"], entry["source"]))
        by_name = configured.get(f"{entry['provider']}:{entry['source'].lower()}")
        source, project = by_name or by_id.get((entry["server"], entry["source_id"])) or _Home(entry["source"], None)
        if entry["project"] and entry["server"] != PASTED:
            imported_as[entry["provider"], source] = entry["project"]
        entry["source"] = source
        entry["project"] = project or entry["project"]
    for entry in entries:
        entry["project"] = entry["project"] or imported_as.get((entry["provider"], entry["source"]), entry["source"])


def repository_names(entries: list[Json], config: Config, ledgers: dict[str, Ledger]) -> dict[str, str]:
    """The name under which each repository is shown, by each name that it is known to have had, in lower case."""
    hosted = [entry for entry in entries if conventions_of(entry["provider"]).hosts_repository]
    names = {entry["stored_source"].lower(): entry["source"] for entry in hosted if entry["stored_source"]}
    by_id = {(entry["server"], entry["source_id"]): entry["source"] for entry in hosted if entry["source_id"]}
    # A listing after the rename can replace the old name in every run, but that name's ledger stays.
    for key, ledger in ledgers.items():
        if shown := by_id.get((ledger.identity.get("server"), ledger.identity.get("source_id"))):
            names[key.partition(":")[2]] = names[str(ledger.identity["source"]).lower()] = shown
    configured = (name for project in config.projects.values() for name in _repositories(project))
    return names | {name.lower(): name for name in (*(entry["source"] for entry in hosted), *configured)}


def _resolve_repositories(entries: list[Json], config: Config, ledgers: dict[str, Ledger]) -> None:
    """Sets `repo`. A build that names none is taken to be of its project's first."""
    names = repository_names(entries, config, ledgers)
    for entry in entries:
        if conventions_of(entry["provider"]).hosts_repository:
            entry["repo"] = entry["source"]
        elif entry["repo"]:
            entry["repo"] = names.get(entry["repo"].lower(), entry["repo"])
        else:
            entry["repo"] = next(iter(_repositories(config.project(entry["project"]))), entry["source"])


def under_shown_names(notes: Json, names: dict[str, str]) -> Json:
    """The entries of one of the cache's JSON files, with each `source` as `repository_names` shows it.

    An entry's key may hold its source. If both names then have an entry, that of the shown name stays.
    """
    renamed, others = {}, {}
    for key, note in notes.items():
        source = note.get("source") or ""
        shown = names.get(source.lower(), source)
        if shown == source:
            others[key] = note
        else:
            renamed[key.replace(f":{source.lower()}:", f":{shown.lower()}:", 1)] = note | {"source": shown}
    return renamed | others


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
