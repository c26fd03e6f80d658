"""Which pipelines are chores, and which count as evidence for a release?"""

from dataclasses import dataclass

from ciquery.core.config import Project
from ciquery.core.text import matches
from ciquery.inference.guess import BRIEF_S, Guess
from ciquery.inference.words import builds_or_tests, fine_kind, is_aside, may_check_code, sounds_like, works_on_code

LONGEST_CHORE_S = 600
"""Of a chore that a change of the code starts."""


@dataclass
class Pipeline:
    name: str
    usual_s: float | None
    """Of its passed runs."""
    jobs: dict[str, float | None]
    """How long each job usually takes to pass."""
    starts_on_changes: bool
    """Pushes, pull requests or a merge queue have started it."""
    starts_on_housekeeping: bool
    """Only issues, comments, labels and the like have started it."""
    is_the_providers: bool
    """The provider starts it by itself, without a file in the repository."""

    @property
    def longest_s(self) -> float | None:
        return max((seconds for seconds in self.jobs.values() if seconds is not None), default=self.usual_s)


def chore_reason(pipeline: Pipeline) -> str | None:
    """Why it is a chore; None if it is not. The caller still looks for a step that builds or tests."""
    names, longest_s = [pipeline.name, *pipeline.jobs], pipeline.longest_s
    if any(map(builds_or_tests if pipeline.starts_on_changes else works_on_code, names)):
        return None
    if pipeline.is_the_providers:
        return "The provider starts it by itself, and nothing in it is named for building or testing."
    checks_code = any(map(may_check_code, names))
    jobs_are_chores = bool(pipeline.jobs) and all(sounds_like("chore", job) for job in pipeline.jobs)
    is_named = sounds_like("chore", pipeline.name) or jobs_are_chores
    # Where the code starts it, a monitor or a report may be a part of the product.
    if not pipeline.starts_on_changes and (is_named or sounds_like("report", pipeline.name)):
        return "Its name says so, no change of the code starts it, and nothing in it is named for building or testing."
    if is_named and (longest_s or 0) < (BRIEF_S if checks_code else LONGEST_CHORE_S):
        return "Its name says so, it is short, and nothing in it is named for building or testing."
    if pipeline.starts_on_housekeeping and not checks_code and longest_s is not None and longest_s < BRIEF_S:
        return "Only issues, comments, labels and the like start it, and it is brief."
    return None


def _evidence_reason(pipeline: Pipeline) -> tuple[bool, str]:
    """Whether a pass is evidence for a release, and why. Unlike with chores, the doubt counts against it."""
    name, jobs = pipeline.name, {job: seconds for job, seconds in pipeline.jobs.items() if not is_aside(job)}
    if is_aside(name):
        if any(fine_kind(job) == "test" for job in jobs):
            return True, "One of its jobs is named for testing."
        return False, "It is named for documents, style or scans, which do not show that the product works."
    if sounds_like("main CI", name) or any(map(builds_or_tests, (name, *jobs))):
        return True, "It or one of its jobs is named for building, testing or CI."
    if sounds_like("chore", name) or sounds_like("delivery", name):
        return False, "It is named for housekeeping or delivery, and none of its jobs for building or testing."
    if any(
        seconds is None or seconds >= BRIEF_S for seconds in (jobs.values() if pipeline.jobs else [pipeline.usual_s])
    ):
        return True, "Its names tell nothing, but it is not brief."
    return False, "Its names tell nothing, and it is brief."


def decided(project: Project, pipeline: Pipeline, reason: str | None, runs: int) -> tuple[bool, bool, Guess | None]:
    """Whether it is a chore, whether it is evidence, and the guess if the config does not say.

    `reason` is why it looks like a chore, if it does.
    """
    name, may_count = pipeline.name, not matches(pipeline.name, project.not_evidence)
    if matches(name, project.not_chores):
        return False, may_count, None
    if matches(name, project.chores):
        return True, False, None
    if reason:
        return True, False, Guess("chore", name, "is a chore", reason, "not_chores", [name], runs)
    if not may_count:
        return False, False, None
    counts, reason = _evidence_reason(pipeline)
    decision = "counts as evidence for a release" if counts else "is no evidence for a release"
    key = "not_evidence" if counts else "not_chores"
    return False, counts, Guess("evidence", name, decision, reason, key, [name], runs)
