"""Jobs as workflow files declare them, and which of the jobs that ran each one stands for."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import PurePosixPath

from ciquery.model.rows import PASTED, Json
from ciquery.providers.conventions import conventions_of

MAX_CALL_DEPTH, MAX_JOBS = 10, 2_000
CUT_AT = 97
"""GitHub cuts a name of over 100 characters here, and adds three dots."""
_EXPRESSION = re.compile(r"\$\{\{.*?\}\}")
_INPUT = re.compile(
    r"\$\{\{\s*(?:fromJSON\(\s*)?inputs\.([\w-]+)\s*\)?\s*(?:\|\|\s*'?([\w.-]+)'?\s*)?\}\}", re.IGNORECASE
)
Declared = dict[tuple[str, str], list[Json]]
"""The jobs of workflow files, by project and pipeline."""
Files = dict[tuple[str, str | None], Json]


def _callee(file: Json, job: Json) -> tuple[str, str]:
    """Its source and path."""
    calls = job["calls"] or ""
    if other := re.fullmatch(r"([\w-][\w.-]*/[\w.-]+)/(\.github/[^@]+)@.+", calls):
        return other[1].lower(), other[2]
    return file["source"].lower(), calls.removeprefix("./").removeprefix("$/")


def declared_jobs(workflows: Iterable[Json], catalog: list[Json], project_of: Callable[[str], str]) -> Declared:
    """Each pipeline's jobs come in the order of their files, oldest first."""
    files = sorted(workflows, key=lambda file: file.get("seen_at") or 0)
    by_path = {(file["source"].lower(), file.get("path")): file for file in files}
    called = {_callee(file, job) for file in files for job in file["jobs"]}
    hosted = [entry for entry in catalog if conventions_of(entry["provider"]).hosts_repository]
    declared: Declared = defaultdict(list)
    for file in files:
        own = [entry for entry in hosted if file["source"] in (entry["source"], PASTED)]
        own = [entry for entry in own if file.get("project") in (None, entry["project"])]
        homes = [entry for entry in own if file.get("path") and entry["path"] == file["path"]]
        homes = homes or [entry for entry in own if entry["plain_name"] == file["name"]]
        pipelines = {(entry["project"], entry["pipeline"]) for entry in homes}
        if not pipelines and (file["source"].lower(), file.get("path")) not in called:
            project = file.get("project") or project_of(file["source"])
            pipelines = {(project, file["name"] or PurePosixPath(file.get("path") or "").stem)}
        for pipeline in sorted(pipelines):
            declared[pipeline] += islice(_expand([file], by_path, "", {}), MAX_JOBS)
    return declared


def _filled(text: str, inputs: dict[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        given = inputs.get(found[1].lower())
        return found[0] if given is None else given or found[2] or ""

    return _INPUT.sub(value, text)[:1_000]


def _with_limit(item: Json, inputs: dict[str, str]) -> Json:
    minutes = _filled(item.get("timeout") or "", inputs)
    is_number = re.fullmatch(r"\d{1,6}(\.\d+)?", minutes, re.ASCII)
    return item | {"timeout_s": float(minutes) * 60 or None} if is_number else {"timeout_s": None} | item


def _needed_keys(jobs: list[Json], job: Json) -> set[str] | None:
    """The keys of the jobs in its file that it needs, directly or not. None if that was not read."""
    if job.get("needs") is None:
        return None
    needs, found, unseen = {one["key"]: one["needs"] for one in jobs}, set[str](), list(job["needs"])
    while unseen:
        if (key := unseen.pop()) not in found:
            found.add(key)
            unseen += needs.get(key, ())
    return found


def _expand(callers: list[Json], by_path: Files, prefix: str, inputs: dict[str, str]) -> Iterator[Json]:
    """The jobs of the last of the `callers`, with those that they call in their place."""
    for job in callers[-1]["jobs"]:
        name, callee = prefix + _filled(job["job"], inputs), by_path.get(_callee(callers[-1], job))
        place = job.get("key"), _needed_keys(callers[-1]["jobs"], job)
        if callee and len(callers) < MAX_CALL_DEPTH and not any(callee is file for file in callers):
            given = {key: _filled(value, inputs) for key, value in job.get("with", {}).items()}
            for called in _expand([*callers, callee], by_path, f"{name} / ", callee.get("inputs", {}) | given):
                yield called | {"places": [place, *called["places"]]}
        else:
            limits = [_with_limit(step, inputs) for step in job.get("step_limits", ())]
            pool = job["pool"] and _filled(job["pool"], inputs)
            yield _with_limit(job, inputs) | {"job": name, "pool": pool, "step_limits": limits, "places": [place]}


def _part_pattern(part: str, may_be_cut: bool) -> str:
    """A matrix adds its values in brackets, and an expression can stand for anything."""
    literals = _EXPRESSION.split(part, maxsplit=4)
    whole = ".*".join(map(re.escape, literals))
    if may_be_cut and (len(literals) > 1 or len(part) >= CUT_AT - 1):
        return rf"(?:{whole}(?: \(.*\))?|{re.escape(literals[0][:CUT_AT])}.*\.\.\.)"
    return whole + (r"(?: \(.*(?:\)|\.\.\.))?" if may_be_cut else r"(?: \(.*\))?")


def names_it(declared: str, actual: str) -> bool:
    may_be_cut = len(actual) > CUT_AT and "..." in actual
    parts = (_part_pattern(part, may_be_cut) for part in declared.split(" / "))
    return re.fullmatch(" / ".join(parts), actual) is not None


def declaration(declared: list[Json], name: str, key: str, of: str = "job") -> Json:
    """Of several that fit, none can be trusted unless they agree on `key`."""
    exact = [item for item in declared if item[of] == name]
    fitting = exact[-1:] or [item for item in declared if names_it(item[of], name)]
    return fitting[-1] if len({str(item.get(key)) for item in fitting}) == 1 else {}


def needs_of(declared: list[Json]) -> Callable[[str, str], bool | None]:
    """Tells whether one job that ran needs another, by their names. None where the files do not say."""

    @functools.cache
    def places(job: str) -> list[tuple[str | None, set[str] | None]]:
        """Its key and needs in the workflow's file, and then in each file that is called on the way to it."""
        return declaration(declared, job, "places").get("places", [])

    @functools.cache
    def needs(job: str, other: str) -> bool | None:
        for (key, needed), (other_key, _) in zip(places(job), places(other), strict=False):
            if key != other_key:
                return None if needed is None else other_key in needed
        return False if places(job) and places(job)[-1][1] is not None and places(other) else None

    return needs
