"""Reads runs for the state of a branch and for the verdict, each with a summary of its jobs and steps."""

from dataclasses import dataclass, field
from datetime import datetime
from importlib.resources import files

from ciquery.core.sources import Source
from ciquery.inference.evidence import job_work
from ciquery.inference.work import SHORTEST_WORK_S
from ciquery.model.rows import Json
from ciquery.query import Query

SHORTEST_STEP_S = 5
"""If only the job's name or only a step's name speaks of building or testing, the work must take this long to count."""
_RUN_COLUMNS = """
    run_key, provider, project, repo, repo_url, source, branch, head_branch, lane, pipeline, event, trigger, sha,
    reported_sha, pr_number, outcome, conclusion, first_outcome, rerun, has_details, is_chore, created_at, url,
    job_count, is_key_lane, on_trunk, can_get_details AS is_fetchable, (misses > 0) IS true AS was_missed,
    has_failed_job IS true AS has_failed_job, split_part(pipeline_path, '@', 1) AS pipeline_path,
    did_work OR is_refused AS did_work,  -- To a verdict, a refusal is a failure like any other.
    greatest(reported_started_at, created_at) AS tried_at, coalesce(skipped_groups, []) AS skipped_groups,
    coalesce(commit_title, if(event = 'push' AND title <> run_name, title, NULL)) AS title,
    coalesce(run_name = pipeline_path AND outcome = 'failure' AND job_count = 0, false) AS is_invalid"""
_RUNS = f"SELECT {_RUN_COLUMNS}, run_id, pipeline_key FROM runs WHERE {{chosen}}"
_IN_ORDER = "SELECT * EXCLUDE (pipeline_key) FROM {} ORDER BY created_at, length(run_id), run_id"
_JOB_LISTS = files("ciquery.metrics").joinpath("branch_runs.sql").read_text(encoding="utf-8")


@dataclass(slots=True)
class FailedJob:
    """A job, or a group of shards, that failed in a run."""

    job: str
    names: list[list[str]]
    """A pair of the provider's name and the stable name, for the job or for each shard that failed."""
    url: str | None
    is_echo: bool
    """The job is a gate, and it failed only because another job did."""
    steps: list[str] | None
    """The first step that failed, in the job or in each shard."""
    duration_s: float | None


@dataclass(slots=True)
class LightPass:
    """A job that passed, but was brief or left out steps."""

    job: str
    stable_job: str
    duration_s: float | None
    did_no_work: bool
    """It skipped its work, or took a fraction of its usual time."""
    has_worked: bool
    """Its name, its steps or its duration show that it did real work."""
    is_gate: bool
    ran_work: bool
    """A step of it that builds, tests or lints passed."""
    skipped_steps: list[str] | None
    """The test steps that did not pass. If no step built, tested or linted, also the others that may be its work."""
    failed_step: str | None
    """The first step that failed although the job passed. Such a step counts as skipped."""

    def leaves(self, failure: FailedJob) -> bool:
        """Whether this pass leaves a failure of the same job unfixed, because it did not do the work that failed."""
        if self.did_no_work or not set(self.skipped_steps or ()).isdisjoint(failure.steps or ()):
            return True
        # Without an earlier pass, only the failure tells how long the work takes.
        is_quick = (self.duration_s or 0) < min(SHORTEST_WORK_S, (failure.duration_s or 0) / 10)
        return is_quick and not self.ran_work and job_work(self.job) in ("test", "build")


@dataclass(slots=True)
class Proof:
    """A job that shows that a run built or tested something: it did its work, and it or a step is named for that."""

    is_test: bool
    is_build: bool
    duration_s: float
    job: str


@dataclass(slots=True, eq=False)
class BranchRun:
    """A run with a summary of its jobs.

    The fields up to `is_invalid` are columns of the facts. Those after `place` come from branch_runs.sql, and are empty
    if the jobs were not read. Their lists name a group of shards as one job.
    """

    run_key: int
    run_id: str
    provider: str
    project: str
    repo: str
    repo_url: str | None
    source: str
    branch: str
    head_branch: str | None
    lane: str
    pipeline: str
    pipeline_path: str | None
    event: str | None
    trigger: str | None
    sha: str | None
    reported_sha: str | None
    pr_number: int | None
    title: str | None
    url: str | None
    outcome: str
    conclusion: str | None
    first_outcome: str | None
    rerun: bool
    did_work: bool | None
    has_details: bool
    has_failed_job: bool
    job_count: int | None
    skipped_groups: list[str]
    is_chore: bool
    is_key_lane: bool
    on_trunk: bool
    created_at: datetime
    tried_at: datetime
    """When its latest attempt began."""
    is_fetchable: bool
    """A sync can still fetch its jobs. This is never so for a source that is only imported."""
    was_missed: bool
    """Its jobs were asked for, and the provider had none."""
    is_invalid: bool
    """It failed because its workflow file could not be read."""
    place: int = -1
    """The index of its commit in the branch's `Lineage.commits`. lineage.py sets it."""
    failed: list[str] = field(default_factory=list)
    """The jobs whose last pass or failure was a failure. `failures` has more about each."""
    failures: list[FailedJob] = field(default_factory=list)
    unfixed: list[str] = field(default_factory=list)
    """The failed jobs that a re-run skipped."""
    passed: list[str] = field(default_factory=list)
    """The jobs that passed. Only those that have failed in some run of the pipeline are listed."""
    undecided: list[str] = field(default_factory=list)
    """Jobs that were skipped or cancelled, or passed without doing their work."""
    omitted: list[str] = field(default_factory=list)
    """Those of the undecided jobs that have run at some time."""
    cut_off: list[str] = field(default_factory=list)
    """Cancelled jobs whose messages are not read, so that they may have timed out."""
    shards: list[str] = field(default_factory=list)
    """The stable names of its shards, for the groups that have failed in some run of the pipeline."""
    light_passes: list[LightPass] = field(default_factory=list)
    passes: int = 0
    """How many jobs passed, whether `passed` lists them or not."""
    work_passed: bool = False
    """One of the jobs that do the pipeline's real work passed."""
    proof: Proof | None = None

    @property
    def was_never_started(self) -> bool:
        """Whether the run should have run but was never started, for example for lack of approval. It is stored as
        skipped.
        """
        return self.conclusion in ("action_required", "stale")

    @property
    def is_attempt(self) -> bool:
        """Whether the run did its work, or may have, or was meant to."""
        return self.did_work is not False or self.was_never_started

    def failure_of(self, job: str | None) -> FailedJob | None:
        return next((failure for failure in self.failures if failure.job == job), None)

    def light_pass(self, job: str) -> LightPass | None:
        return next((light for light in self.light_passes if job in (light.job, light.stable_job)), None)


def branch_runs(query: Query, chosen: str, jobs_of: str | None, **parameters: object) -> list[BranchRun]:
    """The runs that meet the SQL condition `chosen`, oldest first.

    Their jobs are read only if `jobs_of` is given. It is an SQL condition on `lane` or `run_key` that all the chosen
    runs meet, and it saves reading the jobs of other runs.
    """
    watched = _RUNS.format(chosen=chosen)
    if jobs_of:
        lists = _JOB_LISTS.format(shortest_work_s=SHORTEST_WORK_S, shortest_step_s=SHORTEST_STEP_S, jobs_of=jobs_of)
        sql = f"WITH watched AS MATERIALIZED ({watched}), {lists} {_IN_ORDER.format('listed_runs')}"
    else:
        sql = _IN_ORDER.format(f"({watched})")
    rows = query.rows(sql, **parameters)
    synced_sources = {key for key, ledger in query.ledgers.items() if ledger.listed}
    return [_from_row(row, synced_sources) for row in rows]


def _from_row(row: Json, synced_sources: set[str]) -> BranchRun:
    values = {name: value for name, value in row.items() if value is not None or name not in _JOB_FIELDS}
    values["is_fetchable"] = bool(row["is_fetchable"]) and Source(row["provider"], row["source"]).key in synced_sources
    values["failures"] = [FailedJob(**item) for item in values.get("failures", ())]
    values["light_passes"] = [LightPass(**item) for item in values.get("light_passes", ())]
    values["proof"] = Proof(**values["proof"]) if "proof" in values else None
    return BranchRun(**values)


_FIELDS = list(BranchRun.__dataclass_fields__)
_JOB_FIELDS = frozenset(_FIELDS[_FIELDS.index("place") :])
"""The fields that keep their default if SQL gives null."""
