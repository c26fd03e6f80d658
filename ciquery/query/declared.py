"""Jobs as workflow files declare them, and which of the jobs that ran each one stands for."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

from ciquery.model.rows import PASTED, Json
from ciquery.providers.conventions import conventions_of

MAX_CALL_DEPTH = 10
MAX_JOBS = 2_000
"""No more jobs than this are taken from one workflow, with all that it calls."""
_MAX_TEXT = 1_000
"""Text is cut to this length once its inputs are filled in, so that nested calls cannot make it grow without end."""
CUT_AT = 97
"""GitHub cuts a name of over 100 characters here, and adds three dots."""
_EXPRESSION = re.compile(r"\$\{\{.*?\}\}")
_INPUT = re.compile(
    r"\$\{\{\s*(?:fromJSON\(\s*)?inputs\.([\w-]+)\s*\)?\s*(?:\|\|\s*'?([\w.-]+)'?\s*)?\}\}", re.IGNORECASE
)
Declared = dict[tuple[str, str], list[Json]]
"""The jobs of workflow files, by project and pipeline."""
Files = dict[tuple[str, str | None], Json]
"""Workflow files, by source and path."""


class _Place(NamedTuple):
    """Where a job stands in one workflow file."""

    key: str | None
    needs: set[str] | None
    """The keys of the jobs that it needs, directly or not. None if that was not read."""


def _callee(file: Json, job: Json) -> tuple[str, str]:
    """The source and path of the workflow file that this job calls. The path is empty if it calls none."""
    calls = job["calls"] or ""
    if other := re.fullmatch(r"([\w-][\w.-]*/[\w.-]+)/(\.github/[^@]+)@.+", calls):
        return other[1].lower(), other[2]
    return file["source"].lower(), calls.removeprefix("./").removeprefix("$/")


def declared_jobs(workflows: Iterable[Json], catalog: list[Json], project_of: Callable[[str], str]) -> Declared:
    """The jobs that the workflow files declare for each pipeline, those of the oldest file first."""
    files = sorted(workflows, key=lambda file: file.get("seen_at") or 0)
    by_path = {(file["source"].lower(), file.get("path")): file for file in files}
    called = {_callee(file, job) for file in files for job in file["jobs"]}
    hosted = [entry for entry in catalog if conventions_of(entry["provider"]).hosts_repository]
    declared: Declared = defaultdict(list)
    for file in files:
        candidates = [entry for entry in hosted if file["source"] in (entry["source"], PASTED)]
        candidates = [entry for entry in candidates if file.get("project") in (None, entry["project"])]
        matching = [entry for entry in candidates if file.get("path") and entry["path"] == file["path"]]
        matching = matching or [entry for entry in candidates if entry["plain_name"] == file["name"]]
        pipelines = {(entry["project"], entry["pipeline"]) for entry in matching}
        if not pipelines and (file["source"].lower(), file.get("path")) not in called:
            project = file.get("project") or project_of(file["source"])
            pipelines = {(project, file["name"] or PurePosixPath(file.get("path") or "").stem)}
        for pipeline in sorted(pipelines):
            declared[pipeline] += islice(_expand([file], by_path, "", {}), MAX_JOBS)
    return declared


def _filled(text: str, inputs: dict[str, str]) -> str:
    """The text with each expression for a known input replaced by its value, or by its default if that is empty."""

    def value(match: re.Match[str]) -> str:
        given = inputs.get(match[1].lower())
        if given is None:
            return match[0]
        return given or match[2] or ""

    return _INPUT.sub(value, text)[:_MAX_TEXT]


def _with_limit(item: Json, inputs: dict[str, str]) -> Json:
    """The job or step with its `timeout_s`, which may come from an input. It is None if no limit is known."""
    minutes = _filled(item.get("timeout") or "", inputs)
    is_number = re.fullmatch(r"\d{1,6}(\.\d+)?", minutes, re.ASCII)
    if is_number:
        return item | {"timeout_s": float(minutes) * 60 or None}
    return {"timeout_s": None} | item


def _needed_keys(jobs: list[Json], job: Json) -> set[str] | None:
    """The keys of the jobs in its file that it needs, directly or not. None if that was not read."""
    if job.get("needs") is None:
        return None
    needs = {other["key"]: other["needs"] for other in jobs}
    needed: set[str] = set()
    unseen = list(job["needs"])
    while unseen:
        key = unseen.pop()
        if key not in needed:
            needed.add(key)
            unseen += needs.get(key, ())
    return needed


def _expand(callers: list[Json], by_path: Files, prefix: str, inputs: dict[str, str]) -> Iterator[Json]:
    """The jobs of the last file in `callers`. A job that calls another workflow is replaced by that one's jobs."""
    for job in callers[-1]["jobs"]:
        name = prefix + _filled(job["job"], inputs)
        callee = by_path.get(_callee(callers[-1], job))
        place = _Place(job.get("key"), _needed_keys(callers[-1]["jobs"], job))
        if callee and len(callers) < MAX_CALL_DEPTH and not any(callee is file for file in callers):
            given = {key: _filled(value, inputs) for key, value in job.get("with", {}).items()}
            for called in _expand([*callers, callee], by_path, f"{name} / ", callee.get("inputs", {}) | given):
                yield called | {"places": [place, *called["places"]]}
        else:
            limits = [_with_limit(step, inputs) for step in job.get("step_limits", ())]
            pool = job["pool"] and _filled(job["pool"], inputs)
            yield _with_limit(job, inputs) | {"job": name, "pool": pool, "step_limits": limits, "places": [place]}


def _part_pattern(part: str, may_be_cut: bool) -> str:
    """A regular expression for the names that one part of a declared name can have in a run.

    A matrix adds its values in brackets, and an expression can stand for anything.
    """
    literals = _EXPRESSION.split(part, maxsplit=4)
    uncut = ".*".join(map(re.escape, literals))
    if may_be_cut and (len(literals) > 1 or len(part) >= CUT_AT - 1):
        return rf"(?:{uncut}(?: \(.*\))?|{re.escape(literals[0][:CUT_AT])}.*\.\.\.)"
    return uncut + (r"(?: \(.*(?:\)|\.\.\.))?" if may_be_cut else r"(?: \(.*\))?")


def fits_declared_name(declared: str, actual: str) -> bool:
    """Whether a job or step with the `declared` name in its file can have the `actual` name in a run."""
    may_be_cut = len(actual) > CUT_AT and "..." in actual
    parts = (_part_pattern(part, may_be_cut) for part in declared.split(" / "))
    return re.fullmatch(" / ".join(parts), actual) is not None


def declaration(declared: list[Json], name: str, key: str, of: str = "job") -> Json:
    """The declared job, or with `of` the declared step, that ran under this name. It is empty if there is none.

    It is also empty if several fit the name and they disagree on `key`.
    """
    exact = [item for item in declared if item[of] == name]
    fitting = exact[-1:] or [item for item in declared if fits_declared_name(item[of], name)]
    return fitting[-1] if len({str(item.get(key)) for item in fitting}) == 1 else {}


def needs_of(declared: list[Json]) -> Callable[[str, str], bool | None]:
    """Returns a function that tells by their names whether one job needs another, or None if the files do not say."""

    @functools.cache
    def places(job: str) -> list[_Place]:
        """The job's place in the workflow's file, and then in each file that is called on the way to it."""
        return declaration(declared, job, "places").get("places", [])

    @functools.cache
    def needs(job: str, other: str) -> bool | None:
        for place, other_place in zip(places(job), places(other), strict=False):
            if place.key != other_place.key:
                return None if place.needs is None else other_place.key in place.needs
        # Either one of them is not declared, or both come from one declared job, such as a matrix.
        is_known = places(job) and places(other) and places(job)[-1].needs is not None
        return False if is_known else None

    return needs
