"""The stored columns, and the rows that sources hand to the cache.

A run is a dict of RUNS columns with a list under "jobs"; a job is a dict of JOBS columns with a list under "steps".
A missing key is null.
"""

import hashlib
from typing import Any

import pyarrow as pa

Row = dict[str, Any]

TEXT = pa.string()
TIME = pa.timestamp("ms", tz="UTC")
SECONDS = pa.float64()
COUNT = pa.int32()
FLAG = pa.bool_()

_IDENTITY = {"run_key": pa.int64(), "provider": TEXT, "server": TEXT, "run_id": TEXT}
_RESULT = {"outcome": TEXT, "conclusion": TEXT, "started_at": TIME, "finished_at": TIME, "duration_s": SECONDS}
_JOB = {"job_id": TEXT, "job": TEXT, "attempt": COUNT, "pool": TEXT}

RUN_FACTS = {
    "project": TEXT,
    "source": TEXT,
    "source_id": TEXT,
    "repo": TEXT,
    "repo_url": TEXT,
    "pipeline_id": TEXT,
    "pipeline": TEXT,
    "pipeline_path": TEXT,
    "event": TEXT,
    "branch": TEXT,
    "head_branch": TEXT,
    "sha": TEXT,
    "pr_number": pa.int64(),
    "title": TEXT,
    "url": TEXT,
    "skipped_groups": pa.list_(TEXT),
}
"""What stays the same from one attempt of a run to the next."""

RUN_REPORT = {
    "reported_attempt": COUNT,
    "reported_outcome": TEXT,
    "reported_started_at": TIME,
    "reported_finished_at": TIME,
    "reported_queue_s": SECONDS,
    "updated_at": TIME,
    "conclusion": TEXT,
    "pool": TEXT,
    "error": TEXT,
    "jobless": FLAG,
    "gone": FLAG,
}
"""What the provider said of the latest attempt. It is kept so that the derived columns can be worked out again."""

RUN_EVIDENCE = {"listed_attempts": pa.list_(COUNT), "jobs_expected": COUNT, "details_until": TIME}
"""How far the stored job list is known to be complete."""

RUNS = pa.schema(
    _IDENTITY
    | RUN_FACTS
    | {"attempt": COUNT, "first_outcome": TEXT, "created_at": TIME}
    | _RESULT
    | {"queue_s": SECONDS, "has_details": FLAG, "rerun": FLAG, "job_count": COUNT, "maybe_timed_out": FLAG}
    | {"errors_pending": FLAG, "reported_created_at": TIME}
    | RUN_REPORT
    | RUN_EVIDENCE
)
JOBS = pa.schema(
    _IDENTITY
    | _JOB
    | _RESULT
    | {"created_at": TIME, "queue_s": SECONDS, "error": TEXT, "url": TEXT, "timeout_s": SECONDS, "timed_out": FLAG}
    | {"carried_over": FLAG, "job_ref": TEXT, "error_ref": TEXT, "error_checked": FLAG}
)
STEPS = pa.schema(
    _IDENTITY
    | _JOB
    | {"number": COUNT, "step": TEXT, "raw_step": TEXT}
    | _RESULT
    | {"error": TEXT, "is_group": FLAG, "occurrence": COUNT}
)
TABLES = {"runs": RUNS, "jobs": JOBS, "steps": STEPS}

PASTED = "pasted"
"""The source, and the server, of what came from a page or file that names neither."""

LANES = ("trunk", "release", "nightly", "merge_queue", "pull_request", "other")
KEY_LANES = LANES[:3]
"""The lanes in which a failure is a problem rather than CI doing its job."""
MIN_SAMPLE = 5
"""How many runs of a pipeline, lane and week need details before a total is estimated from them."""


def new_run(provider: str, server: str, run_id: object, **columns: Any) -> Row:
    """`run_key` is a hash of the identity: a cheap join key, and a random but repeatable order for sampling."""
    digest = hashlib.blake2b(f"{provider}\n{server}\n{run_id}".encode(), digest_size=8).digest()
    key = int.from_bytes(digest) >> 1
    return {"run_key": key, "provider": provider, "server": server, "run_id": str(run_id), "jobs": [], **columns}


def update_of(run: Row, **columns: Any) -> Row:
    """A row that adds to a known run."""
    return new_run(run["provider"], run["server"], run["run_id"], **columns)
