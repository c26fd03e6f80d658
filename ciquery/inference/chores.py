"""Which pipelines are chores?"""

from dataclasses import dataclass

from ciquery.core.config import Project
from ciquery.core.text import matches
from ciquery.inference.guess import BRIEF_S, Guess
from ciquery.inference.words import builds_or_tests, may_check_code, sounds_like, works_on_code

LONGEST_CHORE_S = 600
"""A pipeline that changes of the code start must be shorter than this to be a chore by its name."""


@dataclass
class Pipeline:
    """What the chore rule needs to know of a pipeline."""

    name: str
    usual_s: float | None
    """How long its passed runs usually take."""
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
        """The usual time of its longest job, or of a whole run if no job's time is known."""
        return max((seconds for seconds in self.jobs.values() if seconds is not None), default=self.usual_s)


def chore_reason(pipeline: Pipeline) -> str | None:
    """Why it is a chore; None if it is not. The caller still looks for a step that builds or tests."""
    names = [pipeline.name, *pipeline.jobs]
    longest_s = pipeline.longest_s
    is_named_for_work = builds_or_tests if pipeline.starts_on_changes else works_on_code
    if any(map(is_named_for_work, names)):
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
    is_brief = longest_s is not None and longest_s < BRIEF_S
    if pipeline.starts_on_housekeeping and is_brief and not checks_code:
        return "Only issues, comments, labels and the like start it, and it is brief."
    return None


def decided(project: Project, name: str, reason: str | None, runs: int) -> tuple[bool, Guess | None]:
    """Whether the pipeline is a chore, and the guess if the config does not say. `reason` is why it looks like one."""
    if matches(name, project.not_chores + project.evidence):
        return False, None
    if matches(name, project.chores):
        return True, None
    if not reason:
        return False, None
    return True, Guess("chore", name, "is a chore", reason, key="not_chores", value=[name], runs=runs)
