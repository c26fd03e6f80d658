"""Gives the catalog's entries their source, project and repository. A source is known by its id, whatever its name."""

from typing import Any, NamedTuple

from ciquery.core.config import Config, Project
from ciquery.core.sources import Source
from ciquery.model.ledger import Ledger
from ciquery.model.rows import PASTED, Json
from ciquery.providers.conventions import conventions_of

UNKNOWN_SOURCE = "(unknown source)"
_Id = tuple[str, str]


class _Home(NamedTuple):
    """The name under which a source is shown, and its project if that is known."""

    source: Any
    project: str | None


def _repositories(project: Project) -> list[str]:
    return [source.name for source in project.sources if conventions_of(source.provider).hosts_repository]


def _is_repository(entry: Json) -> bool:
    return conventions_of(entry["provider"]).hosts_repository


def _id(named: Json) -> _Id:
    """What identifies the source of an entry, or of a ledger's identity. Without an id, that is its name."""
    return named["server"], named["source_id"] or named["source"]


def _key(entry: Json) -> str:
    """The entry's source as the config and the ledgers key it."""
    return Source(entry["provider"], entry["source"]).key


def project_of(source: str, config: Config, entries: list[Json]) -> str:
    """The project of a repository that may have no runs in the cache."""
    configured = (
        name for name, project in config.projects.items() if source.lower() in map(str.lower, _repositories(project))
    )
    cached = (entry["project"] for entry in entries if entry["source"] == source != PASTED)
    return next(configured, None) or next(cached, source)


def resolve_sources(entries: list[Json], config: Config, ledgers: dict[str, Ledger]) -> None:
    """Sets `source`, `project` and `repo` in the catalog's entries, which come oldest first."""
    ids = {(entry["server"], entry["source"]): entry["source_id"] for entry in entries if entry["source_id"]}
    for entry in entries:
        # A run that is known only from its jobs has just the name that its repository had then.
        entry["source_id"] = entry["source_id"] or ids.get((entry["server"], entry["source"]))
        entry["source"] = entry["source"] or UNKNOWN_SOURCE
        if _has_lost_its_name(entry, ledgers):
            entry["source"] += f" (id {entry['source_id']})"
    imported_as = {}
    for entry, (source, project) in zip(entries, _homes(entries, config, ledgers), strict=True):
        if entry["project"] and entry["server"] != PASTED:
            imported_as[entry["provider"], source] = entry["project"]
        entry["source"] = source
        entry["project"] = project or entry["project"]
    names = repository_names(entries, config, ledgers)
    for entry in entries:
        entry["project"] = entry["project"] or imported_as.get((entry["provider"], entry["source"]), entry["source"])
        if _is_repository(entry):
            entry["repo"] = entry["source"]
        elif entry["repo"]:
            entry["repo"] = names.get(entry["repo"].lower(), entry["repo"])
        else:
            entry["repo"] = next(iter(_repositories(config.project(entry["project"]))), entry["source"])


def _has_lost_its_name(entry: Json, ledgers: dict[str, Ledger]) -> bool:
    """Whether sync has seen another repository take the entry's name. Ids in imported files may be made up."""
    ledger = ledgers.get(_key(entry))
    if not ledger or not _is_repository(entry) or not ledger.identity.get("source_id"):
        return False
    is_same_server = ledger.identity["server"] == entry["server"]
    return is_same_server and _id(entry) in set(map(_id, ledger.former_identities)) - {_id(ledger.identity)}


def _homes(entries: list[Json], config: Config, ledgers: dict[str, Ledger]) -> list[_Home]:
    """The home of each entry: by its name if the config has that, and otherwise by its id."""
    by_name = {
        source.key: _Home(source.name, name) for name, project in config.projects.items() for source in project.sources
    }
    by_id = _homes_from_runs(entries, by_name)
    identities = {key: ledger.identity for key, ledger in ledgers.items() if ledger.identity}
    for key, identity in identities.items():
        # Without a config, the project's name at the last sync is the best there is.
        home = by_name.get(key) or (None if config.path else _Home(identity["source"], ledgers[key].project))
        if home:  # If the config has both an old name and the present one, the present one wins.
            present_key = Source(key.partition(":")[0], str(identity["source"])).key
            by_name[key] = by_id[_id(identity)] = by_name.setdefault(present_key, home)
    return [by_name.get(_key(entry)) or by_id.get(_id(entry)) or _Home(entry["source"], None) for entry in entries]


def _homes_from_runs(entries: list[Json], configured: dict[str, _Home]) -> dict[_Id, _Home]:
    """The home of each id: one of its names that the config has, or else its newest name."""
    with_ids = [entry for entry in entries if entry["source_id"]]
    # An entry without a pipeline is known only from its jobs, and its name may be a bare GUID.
    homes = {_id(entry): _Home(entry["source"], None) for entry in with_ids if entry["pipeline_id"]}
    homes |= {_id(entry): configured[_key(entry)] for entry in with_ids if _key(entry) in configured}
    made_up = _shared_ids([entry for entry in with_ids if _is_repository(entry) and entry["oldest"]])
    return {key: home for key, home in homes.items() if key not in made_up}


def _shared_ids(entries: list[Json]) -> set[_Id]:
    """The ids that two names had at the same time, which no rename explains. Some collectors give all the same id."""
    shared = set()
    latest: dict[_Id, Json] = {}  # For each id, the entry that has reached furthest so far.
    for entry in sorted(entries, key=lambda entry: entry["oldest"]):
        before = latest.setdefault(_id(entry), entry)
        if _key(before) != _key(entry) and entry["oldest"] < before["newest"]:
            shared.add(_id(entry))
        latest[_id(entry)] = max(before, entry, key=lambda entry: entry["newest"])
    return shared


def repository_names(entries: list[Json], config: Config, ledgers: dict[str, Ledger]) -> dict[str, str]:
    """The name under which each repository is shown, by each name that it is known to have had, in lower case."""
    hosted = list(filter(_is_repository, entries))
    names = {entry["stored_source"].lower(): entry["source"] for entry in hosted if entry["stored_source"]}
    by_id = {_id(entry): entry["source"] for entry in hosted}
    # A listing after a rename can replace the old name in every run, but the ledgers remember it.
    for key, ledger in ledgers.items():
        for identity in (identity for identity in ledger.identities if _id(identity) in by_id):
            names[key.partition(":")[2]] = names[str(identity["source"]).lower()] = by_id[_id(identity)]
    configured = (name for project in config.projects.values() for name in _repositories(project))
    return names | {name.lower(): name for name in (*(entry["source"] for entry in hosted), *configured)}


def under_shown_names(notes: Json, names: dict[str, str]) -> Json:
    """The entries of one of the cache's JSON files, with each `source` as `repository_names` shows it.

    An entry's key may hold its source. If several names then have the same entry, the newest stays.
    """
    renamed: Json = {}
    for key, note in notes.items():
        source = note.get("source") or ""
        shown = names.get(source.lower(), source)
        key = key.replace(f":{source.lower()}:", f":{shown.lower()}:", 1)
        if (note.get("seen_at") or 0) >= (renamed.get(key, {}).get("seen_at") or 0):
            renamed[key] = note if shown == source else note | {"source": shown}
    return renamed
