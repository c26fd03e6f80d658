"""Jobs as workflow files declare them, and which of the jobs that ran each one stands for."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath

from ciquery.model.rows import PASTED, Json

MAX_CALL_DEPTH = 4


def declared_jobs(
    workflows: Iterable[Json], catalog: list[Json], project_of: Callable[[str], str]
) -> dict[tuple[str, str], list[Json]]:
    """By project and pipeline, oldest file first."""
    files = sorted(workflows, key=lambda file: file.get("seen_at") or 0)
    by_path = {(file["source"], file.get("path")): file for file in files}
    called = {(file["source"], (job["calls"] or "").removeprefix("./")) for file in files for job in file["jobs"]}
    github = [entry for entry in catalog if entry["provider"] == "github"]
    declared: dict[tuple[str, str], list[Json]] = defaultdict(list)
    for file in files:
        own = [entry for entry in github if file["source"] in (entry["source"], PASTED)]
        own = [entry for entry in own if file.get("project") in (None, entry["project"])]
        homes = [entry for entry in own if file.get("path") and entry["path"] == file["path"]]
        homes = homes or [entry for entry in own if entry["plain_name"] == file["name"]]
        pipelines = {(entry["project"], entry["pipeline"]) for entry in homes}
        if not pipelines and (file["source"], file.get("path")) not in called:
            project = file.get("project") or project_of(file["source"])
            pipelines = {(project, file["name"] or PurePosixPath(file.get("path") or "").stem)}
        for pipeline in sorted(pipelines):
            declared[pipeline] += _expand(file, by_path, "", 0)
    return declared


def _expand(file: Json, by_path: dict[tuple[str, str | None], Json], prefix: str, depth: int) -> Iterator[Json]:
    for job in file["jobs"]:
        name = f"{prefix}{job['job']}"
        callee = by_path.get((file["source"], (job["calls"] or "").removeprefix("./")))
        if callee and depth < MAX_CALL_DEPTH:
            yield from _expand(callee, by_path, f"{name} / ", depth + 1)
        else:
            yield job | {"job": name}


def _names_job(declared: str, actual: str) -> bool:
    """A matrix adds its values in brackets, and an expression can stand for anything."""
    parts = (".*".join(map(re.escape, re.split(r"\$\{\{.*?\}\}", part, maxsplit=4))) for part in declared.split(" / "))
    return re.fullmatch(" / ".join(rf"{part}(?: \(.*\))?" for part in parts), actual) is not None


def declaration(declared: list[Json], job: str, key: str) -> Json:
    """Of several that fit, none can be trusted unless they agree on `key`."""
    exact = [item for item in declared if item["job"] == job]
    fitting = exact[-1:] or [item for item in declared if _names_job(item["job"], job)]
    return fitting[-1] if len({item.get(key) for item in fitting}) == 1 else {}
