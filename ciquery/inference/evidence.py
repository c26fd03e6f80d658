"""Which names say that a job or a step builds or tests the product?

This is the only guess that counts in a release's favour, so every doubt counts against it.
"""

import functools
import re

from ciquery.core.config import Project
from ciquery.core.text import matches, shorten
from ciquery.inference.guess import Guess
from ciquery.inference.words import fine_kind, name_parts, names_a_test, sounds_like

PROVING_STEPS = ("test", "build")
"""The answers of `step_work` that count as evidence."""
_BUILDS = r"\b(cmake|ms?build|builds?|compile|ninja|mvnw?|maven|gradlew?)\b|^(run )?make$|^run make\b"
_ALSO_TESTS = r"\b(tox|nox|jest|mocha|rspec|phpunit)\b|(^| / )(unit|integration|acceptance|regression|smoke)( \(|$)"
"""Programs that run tests, and kinds of test where they are a whole name."""
_ONLY_SUPPORTS_WORK = (
    r"^(run )?(upload|publish|download|restore|install|set ?up|prepare|generate|collect|detect|find|get|list|trigger"
    r"|skip|echo|update|cache|save|store|dump|show|print|no|bump|start|stop|create|delete|remove)\b|@"
    r"|\b(matrix|results?|summary|status|passed|logs?|connection|connectivity|list of)\b|\bclean$"
    r"|\b(pip3?|pipx|apt|apt-get|npm|pnpm|yarn|brew|choco|conda|yum|dnf|apk|go|cargo|gem|tool) (install|add)\b"
)
"""Names that mention building or testing but do neither, such as "Upload tests" or "Build matrix".

A name with "@" is an action's, which may do anything.
"""
_COMMAND_OPTION = r" --?\w\S*"


def _part_is_beside_the_product(part: str) -> bool:
    return any(sounds_like(kind, part) for kind in ("aside", "chore", "report", "message", "wait"))


@functools.lru_cache(4096)
def is_beside_the_product(name: str) -> bool:
    """Whether every part of the name is about documents, style, scans, housekeeping, messages or waiting."""
    return all(map(_part_is_beside_the_product, name_parts(name)))


@functools.lru_cache(4096)
def work_named(name: str) -> str | None:
    """`test` or `build`, if a part of the name says that and nothing against it."""
    parts = [part.strip() for part in name_parts(re.sub(_COMMAND_OPTION, "", name))]
    parts = [
        part for part in parts if not _part_is_beside_the_product(part) and not re.search(_ONLY_SUPPORTS_WORK, part)
    ]
    if any(names_a_test(part) or re.search(_ALSO_TESTS, part) for part in parts):
        return "test"
    return "build" if any(re.search(_BUILDS, part) for part in parts) else None


def job_work(job: str) -> str:
    """`test`, `build`, `lint` (which may build the product first), `aside` (it is beside the product) or `other`."""
    if named := work_named(job):
        return named
    if not is_beside_the_product(job):
        return "other"
    return "lint" if all("lint" in part and "doc" not in part for part in name_parts(job)) else "aside"


@functools.lru_cache(4096)
def step_work(step: str) -> str | None:
    """`test`, `build`, `lint` (it checks documents or style) or `other`. None if it only prepares, waits or reports."""
    if (kind := fine_kind(step)) == "set-up":
        return None
    if named := work_named(step):
        return named
    if kind in ("checkout", "upload", "download", "install"):
        return None
    if sounds_like("aside", step):
        return "lint"
    return None if is_beside_the_product(step) else "other"


def can_prove(pipeline: str, job: str) -> bool:
    """Whether a pass of this job may count as evidence.

    The more the pipeline's name speaks of something else than the product, the clearer the job's own name must be.
    """
    if is_beside_the_product(pipeline):
        return job_work(job) == "test"
    if all(sounds_like("delivery", part) for part in name_parts(pipeline)):
        return job_work(job) in ("test", "build")
    return job_work(job) != "aside"


def explained(project: Project, pipeline: str, steps_by_job: dict[str, list[str]], runs: int) -> Guess | None:
    """What the names of its jobs and steps let a pass of this pipeline prove. None if the config says."""
    if matches(pipeline, project.evidence + project.not_chores + project.not_evidence):
        return None
    jobs = [job for job in steps_by_job if can_prove(pipeline, job)]
    signs = [f'job "{shorten(job)}"' for job in jobs if work_named(job)]
    signs += [
        f'step "{shorten(step)}"' for job in jobs for step in steps_by_job[job] if step_work(step) in PROVING_STEPS
    ]
    if signs:
        reason = f"Its {signs[0]} is named for building or testing."
        decision = "counts as evidence for a release"
        return Guess("evidence", pipeline, decision, reason, key="not_evidence", value=[pipeline], runs=runs)
    if is_beside_the_product(pipeline):
        reason = "It is named for documents, style, scans or messages, which do not show that the product works."
    else:
        reason = "No job or step of it is known that is named for building or testing the product."
    decision = "is no evidence for a release"
    return Guess("evidence", pipeline, decision, reason, key="evidence", value=[pipeline], runs=runs)
