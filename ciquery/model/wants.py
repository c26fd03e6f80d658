"""What a metric could not tell for want of a fact. Metrics only name these; ingest fetches them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Want:
    """A fact that is missing about one repository."""

    repo: str


@dataclass(frozen=True)
class RunDetails(Want):
    """A run's present state, its jobs and their messages."""

    run_key: int


@dataclass(frozen=True)
class JobLog(Want):
    """The log of one job."""

    run_key: int
    url: str
    """The link to the job, which tells it from the run's other jobs."""


@dataclass(frozen=True)
class CommitRuns(Want):
    """All the runs of one commit."""

    sha: str


@dataclass(frozen=True)
class CommitStatuses(Want):
    """What other services have reported on a commit."""

    sha: str


@dataclass(frozen=True)
class PullRequestOf(Want):
    """The merged pull requests that a commit belongs to."""

    sha: str


@dataclass(frozen=True)
class PipelineRuns(Want):
    """The newest runs on a branch of the pipelines that a pattern names."""

    branch: str
    pipeline: str


@dataclass(frozen=True)
class Trigger(Want):
    """Whether pushes to a branch still start a workflow, as of the branch's commit `sha`."""

    branch: str
    path: str
    sha: str


@dataclass(frozen=True)
class CommitRange(Want):
    """The commits after `base`, up to and including `head`."""

    base: str
    head: str
