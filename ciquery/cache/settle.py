"""Works out a run's derived columns, such as `outcome`, `rerun` and `has_details`, from what was reported."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ciquery.cache.merge import merge_nested
from ciquery.core.times import seconds_between
from ciquery.model.rows import Job, Run
from ciquery.model.schema import TABLES
from ciquery.providers.conventions import conventions_of


def _earliest(times: Iterable[int | None]) -> int | None:
    return min((time for time in times if time is not None), default=None)


def _latest(times: Iterable[int | None]) -> int | None:
    return max((time for time in times if time is not None), default=None)


def _without_copies(jobs: list[Job]) -> list[Job]:
    """Leaves out the copies that a partial re-run makes of the other jobs.

    A copy has the name and times of its original.
    """
    kept: list[Job] = []
    originals: dict[tuple[Any, ...], Job] = {}
    for job in jobs:
        original = job
        if job.carried_over is not None and job.started_at and job.finished_at:
            original = originals.setdefault((job.job, job.started_at, job.finished_at), job)
        if original.attempt == job.attempt:
            kept.append(job)
        else:
            for name in TABLES["jobs"].children:
                setattr(original, name, getattr(original, name) or getattr(job, name))
    return kept


def _job_labels(jobs: list[Job]) -> set[str]:
    """Names each job as "attempt id", the form that `Run.copies` stores."""
    return {f"{job.attempt} {job.job_id}" for job in jobs}


def _attempts_complete_by_count(run: Run) -> set[int]:
    """The finished attempts of which as many jobs are known as a saved page gave for its total.

    A page's total may count the jobs of one attempt, or those of all attempts together.
    """
    known_jobs = Counter(int(label.split()[0]) for label in (*_job_labels(run.jobs), *(run.copies or ())))
    pages = [(int(attempt), int(total)) for attempt, total in map(str.split, run.list_totals or ())]
    attempts_by_total = Counter(total for _, total in pages)
    is_total_of_several = attempts_by_total[known_jobs.total()] > 1
    is_only_total = set(attempts_by_total) == {known_jobs.total()} and not run.listed_attempts
    if is_total_of_several or is_only_total:
        complete = set(known_jobs)
    else:
        complete = {attempt for attempt, total in pages if known_jobs[attempt] == total}
    return complete - {job.attempt for job in run.jobs if job.outcome == "running"}


def _settle_jobs(run: Run) -> list[Job]:
    """Returns the run's jobs without copies, and fills in what their rows and their steps' rows lack."""
    jobs = _without_copies(run.jobs)
    run.copies = sorted({*(run.copies or ()), *_job_labels(run.jobs)} - _job_labels(jobs)) or None
    # An earlier attempt can arrive without the stage that qualifies its name.
    latest_name = {job.job_ref: job.job for job in jobs if job.job_ref}
    for job in jobs:
        job.job = latest_name.get(job.job_ref or "", job.job)
        job.pool = job.pool or run.pool
        ended_before_creation = bool(job.created_at and job.finished_at and job.finished_at < job.created_at)
        job.is_copy = ended_before_creation and job.outcome != "skipped"
        if job.had_runner is False:  # It only waited. This is done after the merge, in which a null never wins.
            for row in (job, *job.steps):
                row.duration_s = None
        seen: Counter[str] = Counter()
        for step in job.steps:
            step.occurrence = seen[step.step] = seen.get(step.step, 0) + 1
            if step.outcome == "running" and job.outcome != "running":
                step.outcome = "unknown"
        if job.outcome == "failure" and (failed := [step for step in job.steps if step.outcome == "failure"]):
            failed[0].error = failed[0].error or job.error
    return jobs


def _has_details(run: Run) -> bool:
    """Whether the run's list of jobs is known to be complete, for all its attempts."""
    if run.jobless or (run.never_started and run.attempt == 1):
        return True
    if run.reported_outcome == "running":
        return False
    listed_attempts = set(run.listed_attempts or ())
    if run.list_totals:
        listed_attempts |= _attempts_complete_by_count(run)
    has_every_attempt = listed_attempts >= set(range(1, run.attempt + 1))
    has_every_job = len(run.jobs) >= (run.jobs_expected or 0)
    ended_after_listing = (
        run.reported_finished_at and run.details_until and run.reported_finished_at > run.details_until
    )
    return has_every_attempt and has_every_job and not ended_after_listing


def _is_rerun(run: Run) -> bool:
    # Some collectors call every attempt the first. A job that ended before it was created still shows a re-run.
    if any(job.attempt == 1 and job.is_copy for job in run.jobs):
        return True
    # An attempt that only waited for approval has no jobs, and does not count.
    return any(job.attempt < run.attempt for job in run.jobs) if run.has_details else run.attempt > 1


def _first_outcome(run: Run) -> str | None:
    """How the run ended before any re-run, or None if that needs details which are missing."""
    if not run.rerun or run.attempt == 1:
        return run.outcome
    if not run.has_details:
        return None
    # A job that still fails in a run that passed is allowed to fail.
    last_outcomes = {job.job: job.outcome for job in run.jobs}
    tolerated = {name for name, outcome in last_outcomes.items() if outcome == "failure" and run.outcome == "success"}
    first_outcomes = {
        job.outcome for job in run.jobs if job.attempt == run.jobs[0].attempt and job.job not in tolerated
    }
    return next((outcome for outcome in ("failure", "cancelled", "unknown") if outcome in first_outcomes), "success")


def _derive_times(run: Run) -> None:
    """Sets the run's times: from its jobs where it has details, and otherwise as they were reported."""
    run.started_at, run.finished_at = run.reported_started_at, run.reported_finished_at
    ran = [job for job in run.jobs if job.duration_s is not None and job.started_at]
    if run.has_details and ran:
        earlier_start = _earliest(job.started_at for job in ran if job.attempt < run.attempt)
        if run.started_at is None or (earlier_start and run.started_at <= earlier_start):
            run.started_at = _earliest(job.started_at for job in ran if job.attempt == run.attempt)
        run.finished_at = _latest(job.finished_at for job in ran)
    run.duration_s = None if run.outcome in ("skipped", "running") else seconds_between(run.started_at, run.finished_at)
    # A re-run moves the start but may keep the time of queueing, so the time between them is not a wait.
    run.queue_s = None if run.rerun else run.reported_queue_s
    job_times = (time for job in run.jobs for time in (job.created_at, job.started_at))
    may_have_moved = run.rerun and conventions_of(run.provider).reruns_move_creation
    is_trusted = run.reported_created_at and not may_have_moved
    run.created_at = run.reported_created_at if is_trusted else _earliest([run.reported_created_at, *job_times])


def settle(run: Run) -> Run:
    """Makes the run as it is stored: each job once, and the derived columns filled in."""
    merge_nested(run)
    run.jobs = _settle_jobs(run)
    run.listed_attempts = sorted(set(run.listed_attempts or ()))
    run.job_count = len(run.jobs)
    attempts_with_jobs = {job.attempt for job in run.jobs}
    run.attempt = max(run.reported_attempt or 1, *attempts_with_jobs, *run.listed_attempts, 1)
    run.has_details = _has_details(run)
    run.rerun = _is_rerun(run)

    last_attempt = {job.job: job.attempt for job in run.jobs}
    knows_latest_attempt = run.has_details or run.attempt in attempts_with_jobs
    final_jobs = [job for job in run.jobs if knows_latest_attempt and job.attempt == last_attempt[job.job]]
    outcome = run.reported_outcome or "unknown"
    if outcome == "cancelled" and any(job.timed_out for job in final_jobs):
        outcome = "failure"
    run.outcome = "unknown" if outcome == "running" and run.gone else outcome
    jobs_with_unread_errors = [job for job in run.jobs if job.error_ref and not job.error_checked]
    run.errors_pending = bool(jobs_with_unread_errors)
    run.maybe_timed_out = outcome == "cancelled" and any(
        job.outcome == outcome and job in final_jobs for job in jobs_with_unread_errors
    )
    run.first_outcome = _first_outcome(run)
    _derive_times(run)
    return run
