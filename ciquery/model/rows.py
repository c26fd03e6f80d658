"""Runs, jobs and steps. Each annotated field is a parquet column; one that is added must default to None."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any

import pyarrow as pa

Text = Annotated[str | None, pa.string()]
Name = Annotated[str, pa.string()]
Time = Annotated[int | None, pa.timestamp("ms", tz="UTC")]
Seconds = Annotated[float | None, pa.float64()]
Count = Annotated[int | None, pa.int32()]
Ordinal = Annotated[int, pa.int32()]
Texts = Annotated[list[str] | None, pa.list_(pa.string())]
Flag = Annotated[bool | None, pa.bool_()]

FREE_TEXT = "free text"
"""Marks a column that people or their programs wrote. It may hold a secret, so the cache masks it."""
Words = Annotated[Text, FREE_TEXT]
Title = Annotated[Name, FREE_TEXT]
Titles = Annotated[Texts, FREE_TEXT]

Json = dict[str, Any]

PASTED = "pasted"
"""The source, and the server, of what came from a page or file that names neither."""
LANES = ("trunk", "release", "nightly", "merge_queue", "pull_request", "other")
KEY_LANES = LANES[:3]
"""Trunk, release and nightly: the lanes in which a failure is a problem rather than CI doing its job."""
HOSTED_POOL = r"(ubuntu|windows|macos)-(latest|slim|\d+(\.\d+)?)(-(arm|intel|x?large))?"
"""A pattern for the pools of GitHub's own runners."""
MIN_SAMPLE = 5
"""How many runs of a pipeline, lane and week need details before a total is estimated from them."""


def gathered(combine: Callable[[Any, Any], Any]) -> Any:
    """Declares a column whose values are combined when two sightings meet. In other columns the newer value wins."""
    return field(default=None, metadata={"combine": combine})


def derived(default: Any = None) -> Any:
    """Declares a column that the cache works out from the others after each merge."""
    return field(default=default, metadata={"derived": True})


def _union(first: list[Any], second: list[Any]) -> list[Any]:
    return sorted({*first, *second})


@dataclass(slots=True, kw_only=True)
class Result:
    """The columns that jobs and steps share. `outcome` is in our words, and `conclusion` in the provider's."""

    outcome: Name = "unknown"
    conclusion: Text = None
    started_at: Time = None
    finished_at: Time = None
    duration_s: Seconds = None
    error: Words = None


@dataclass(slots=True, kw_only=True)
class Step(Result):
    number: Ordinal
    step: Title
    raw_step: Words = None
    is_group: Flag = False
    occurrence: Count = None


@dataclass(slots=True, kw_only=True)
class Job(Result):
    job_id: Name
    job: Title
    attempt: Ordinal = 1
    pool: Words = None
    created_at: Time = None
    queue_s: Seconds = None
    url: Text = None
    timeout_s: Seconds = None
    timed_out: Flag = None
    carried_over: Flag = None  # Null where the provider makes no copies.
    job_ref: Text = None  # Azure's identifier for it, which is the same in every attempt.
    error_ref: Text = None  # The id by which its error messages can be requested.
    error_checked: Flag = None  # Its error messages need not be requested any more.
    had_runner: Flag = None
    pool_id: Text = None
    log_ref: Text = None  # The id by which its log can be requested, where that is not the job's id.
    log_checked: Flag = None  # Its log was read, or cannot be had.
    log: Words = None  # The few lines that are kept of the log.
    failed_tests: Titles = None
    runner: Words = None
    is_copy: Flag = derived()  # A re-run took it over from an earlier attempt, with its old times.
    steps: list[Step] = field(default_factory=list)


@functools.lru_cache(1024)
def _hash(*identity: str) -> int:
    return int.from_bytes(hashlib.blake2b("\n".join(identity).encode(), digest_size=8).digest()) >> 1


@dataclass(slots=True)
class RunFacts:
    """What stays the same from one attempt of a run to the next."""

    provider: Name
    server: Name
    run_id: Name
    _: KW_ONLY
    project: Text = None
    source: Text = None
    source_id: Text = None
    repo: Text = None
    repo_url: Text = None
    pipeline_id: Text = None
    pipeline: Words = None
    pipeline_path: Words = None
    event: Text = None
    trigger: Text = None
    branch: Words = None
    head_branch: Words = None
    sha: Text = None
    pr_number: Annotated[int | None, pa.int64()] = None
    title: Words = None
    commit_title: Words = None
    head_repo_id: Text = None
    url: Text = None
    skipped_groups: Titles = None

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.provider, self.server, self.run_id

    @property
    def run_key(self) -> int:
        """A cheap join key, and a random but repeatable order for sampling."""
        return _hash(self.provider, self.server, self.run_id)


@dataclass(slots=True, kw_only=True)
class LatestAttempt(RunFacts):
    """What the provider said of a run's latest attempt. It is kept so that derived columns can be worked out again."""

    reported_attempt: Count = None
    reported_outcome: Text = None
    reported_started_at: Time = None
    reported_finished_at: Time = None
    reported_queue_s: Seconds = None
    updated_at: Time = None
    conclusion: Text = None
    pool: Words = None
    error: Words = None
    pool_id: Text = None
    jobless: Flag = None  # It is known to have no jobs, for example because its definition is invalid.
    gone: Flag = None  # The provider no longer has it.
    never_started: Flag = None  # It ended before any job could start, so its job list would tell nothing.


@dataclass(slots=True, kw_only=True)
class Run(LatestAttempt):
    """One sighting of a run: what one answer or file said of it, which may be only a part.

    The cache merges all the sightings of a run into one row.
    """

    reported_created_at: Time = gathered(min)
    jobs: list[Job] = field(default_factory=list)
    # How far the job list is known to be complete:
    listed_attempts: Annotated[list[int] | None, pa.list_(pa.int32())] = gathered(_union)
    jobs_expected: Count = gathered(max)
    details_until: Time = gathered(max)
    list_totals: Texts = gathered(_union)  # "attempt total", from each saved page that held only a part of its list.
    copies: Texts = gathered(_union)  # "attempt id" of the copied jobs, which count towards those totals.
    # How often the provider had no job list for it, and when that last happened:
    misses: Count = gathered(max)
    missed_at: Time = gathered(max)
    # See cache/settle.py:
    attempt: Ordinal = derived(1)
    outcome: Text = derived()
    first_outcome: Text = derived()
    created_at: Time = derived()
    started_at: Time = derived()
    finished_at: Time = derived()
    duration_s: Seconds = derived()
    queue_s: Seconds = derived()
    has_details: Flag = derived()
    rerun: Flag = derived()
    job_count: Count = derived()
    maybe_timed_out: Flag = derived()
    errors_pending: Flag = derived()
