"""Warns of a filter that matches nothing, which is most often a typing mistake."""

import warnings
from collections.abc import Iterable

from ciquery.core.errors import CiqueryWarning
from ciquery.core.text import matches, suggest
from ciquery.model.rows import LANES
from ciquery.query.selection import Query


def warn_of_unknown_names(query: Query, keys: Iterable[str]) -> None:
    """Checks the names in each of the filters `keys`."""
    everything = query.unfiltered()
    filters = [(key, name) for key in keys for name in query.names.get(key, ())]
    for key, name in filters:
        if key == "lane":
            known = list(LANES)
        elif key in ("project", "pipeline"):
            known = [entry[key] for entry in query.catalog]
        else:
            table = f"{key}s" if key in ("job", "step") else "runs"
            # The selected time is tried first, because it is quicker to read.
            scopes = (everything.where(since=query.since, until=query.until), everything)
            if any(scope.where(**{key: name}).rows(f"SELECT 1 FROM {table} LIMIT 1") for scope in scopes):
                continue
            known = everything.fetch(f"SELECT DISTINCT {key} FROM {table}")[key].drop_null().to_pylist()
        known += _declared_names(query, key)
        if not any(matches(candidate, [name]) for candidate in known):
            message = f"No {key} in the cache matches {name!r}.{suggest(name, known)}"
            warnings.warn(message, CiqueryWarning, stacklevel=5)


def _declared_names(query: Query, key: str) -> list[str]:
    """Names that workflow files and comments mention, though no run may have them."""
    files = query.meta("workflows").values()
    requests = query.meta("requests").values()
    jobs = [job for file in files for job in file["jobs"]]
    names = {
        "project": (entry.get("project") or query.project_of(entry["source"] or "") for entry in (*files, *requests)),
        "pipeline": [*(file["name"] for file in files), *(name for item in requests for name in item["pipelines"])],
        "job": (job["job"] for job in jobs),
        "step": (step["step"] for job in jobs for step in job["masked"]),
    }
    return [name for name in names.get(key, ()) if name]
