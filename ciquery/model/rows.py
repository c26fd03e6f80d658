"""Runs, jobs and steps. Each annotated field is a parquet column; one that is added must default to None."""

import functools
import hashlib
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

Json = dict[str, Any]

PASTED = "pasted"
"""The source, and the server, of what came from a page or file that names neither."""
LANES = ("trunk", "release", "nightly", "merge_queue", "pull_request", "other")
KEY_LANES = LANES[:3]
"""The lanes in which a failure is a problem rather than CI doing its job."""
HOSTED_POOL = r"(ubuntu|windows|macos)-(latest|slim|\d+(\.\d+)?)(-(arm|intel|x?large))?"
"""GitHub's own runners."""
MIN_SAMPLE = 5
"""How many runs of a pipeline, lane and week need details before a total is estimated from them."""


@dataclass(slots=True, kw_only=True)
class Result:
    outcome: Name = "unknown"
    conclusion: Text = None
    started_at: Time = None
    finished_at: Time = None
    duration_s: Seconds = None
    error: Text = None


@dataclass(slots=True, kw_only=True)
class Step(Result):
    number: Ordinal
    step: Name
    raw_step: Text = None
    is_group: Flag = False
    occurrence: Count = None


@dataclass(slots=True, kw_only=True)
class Job(Result):
    job_id: Name
    job: Name
    attempt: Ordinal = 1
    pool: Text = None
    created_at: Time = None
    queue_s: Seconds = None
    url: Text = None
    timeout_s: Seconds = None
    timed_out: Flag = None
    carried_over: Flag = None  # Null where the provider makes no copies.
    job_ref: Text = None
    error_ref: Text = None
    error_checked: Flag = None
    had_runner: Flag = None
    pool_id: Text = None
    log_ref: Text = None
    log_checked: Flag = None
    log: Text = None  # The few lines that are kept of it.
    failed_tests: Texts = None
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
    pipeline: Text = None
    pipeline_path: Text = None
    event: Text = None
    trigger: Text = None
    branch: Text = None
    head_branch: Text = None
    sha: Text = None
    pr_number: Annotated[int | None, pa.int64()] = None
    title: Text = None
    commit_title: Text = None
    head_repo_id: Text = None
    url: Text = None
    skipped_groups: Texts = None

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.provider, self.server, self.run_id

    @property
    def run_key(self) -> int:
        """A cheap join key, and a random but repeatable order for sampling."""
        return _hash(self.provider, self.server, self.run_id)


@dataclass(slots=True, kw_only=True)
class LatestAttempt(RunFacts):
    """What the provider said of it. This is kept so that the derived columns can be worked out again."""

    reported_attempt: Count = None
    reported_outcome: Text = None
    reported_started_at: Time = None
    reported_finished_at: Time = None
    reported_queue_s: Seconds = None
    updated_at: Time = None
    conclusion: Text = None
    pool: Text = None
    error: Text = None
    pool_id: Text = None
    jobless: Flag = None
    gone: Flag = None


@dataclass(slots=True, kw_only=True)
class Run(LatestAttempt):
    """One sighting of a run: it may know only a part, and the cache merges it with the others."""

    reported_created_at: Time = None
    jobs: list[Job] = field(default_factory=list)
    # How far the job list is known to be complete:
    listed_attempts: Annotated[list[int] | None, pa.list_(pa.int32())] = None
    jobs_expected: Count = None
    details_until: Time = None
    list_totals: Texts = None  # "attempt total", from each saved page that held only a part of its list.
    copies: Texts = None  # "attempt id" of the copied jobs, which count towards those totals.
    # How often the provider had no answer of it, and when last:
    misses: Count = None
    missed_at: Time = None
    # The cache derives the rest:
    attempt: Ordinal = 1
    outcome: Text = None
    first_outcome: Text = None
    created_at: Time = None
    started_at: Time = None
    finished_at: Time = None
    duration_s: Seconds = None
    queue_s: Seconds = None
    has_details: Flag = None
    rerun: Flag = None
    job_count: Count = None
    maybe_timed_out: Flag = None
    errors_pending: Flag = None
