"""Works out a run's derived columns, such as `outcome`, `rerun` and `has_details`, from what was reported."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ciquery.cache.merge import merge_nested
from ciquery.core.times import seconds_between
from ciquery.model.rows import Job, Run
from ciquery.model.schema import TABLES


def _extreme(pick: Callable[..., Any], values: Iterable[Any]) -> Any:
    return pick((value for value in values if value is not None), default=None)


def _without_copies(jobs: list[Job]) -> list[Job]:
    """Re-running part of a run copies its other jobs into the new attempt, with their old times."""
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


def _labels(jobs: list[Job]) -> set[str]:
    return {f"{job.attempt} {job.job_id}" for job in jobs}


def _counted_attempts(run: Run) -> set[int]:
    """Those of which as many jobs are known as a page said. Its list may be of one attempt, or of all."""
    known = Counter(int(label.split()[0]) for label in (*_labels(run.jobs), *(run.copies or ())))
    pages = [(int(attempt), int(total)) for attempt, total in map(str.split, run.list_totals or ())]
    totals = Counter(total for _, total in pages)
    is_of_all = totals[known.total()] > 1 or (set(totals) == {known.total()} and not run.listed_attempts)
    counted = set(known) if is_of_all else {attempt for attempt, total in pages if known[attempt] == total}
    return counted - {job.attempt for job in run.jobs if job.outcome == "running"}


def _settle_jobs(run: Run) -> list[Job]:
    jobs = _without_copies(run.jobs)
    run.copies = sorted({*(run.copies or ()), *_labels(run.jobs)} - _labels(jobs)) or None
    # An earlier attempt can arrive without the stage that qualifies its name.
    latest_name = {job.job_ref: job.job for job in jobs if job.job_ref}
    for job in jobs:
        job.job, job.pool = latest_name.get(job.job_ref or "", job.job), job.pool or run.pool
        ended_before_creation = bool(job.created_at and job.finished_at and job.finished_at < job.created_at)
        job.is_copy = ended_before_creation and job.outcome != "skipped"
        seen: Counter[str] = Counter()
        for step in job.steps:
            step.occurrence = seen[step.step] = seen.get(step.step, 0) + 1
            if step.outcome == "running" and job.outcome != "running":
                step.outcome = "unknown"
        if job.outcome == "failure" and (failed := [step for step in job.steps if step.outcome == "failure"]):
            failed[0].error = failed[0].error or job.error
    return jobs


def _has_details(run: Run) -> bool:
    if run.jobless or (run.never_started and run.attempt == 1):
        return True
    return (
        run.reported_outcome != "running"
        and {*(run.listed_attempts or ()), *(_counted_attempts(run) if run.list_totals else ())}
        >= set(range(1, run.attempt + 1))
        and len(run.jobs) >= (run.jobs_expected or 0)
        and not (run.reported_finished_at and run.details_until and run.reported_finished_at > run.details_until)
    )


def _is_rerun(run: Run) -> bool:
    # Some collectors call every attempt the first. A job that ended before it was created still gives a re-run away.
    if any(job.attempt == 1 and job.is_copy for job in run.jobs):
        return True
    # An attempt that only waited for approval has no jobs, and is no try.
    return any(job.attempt < run.attempt for job in run.jobs) if run.has_details else run.attempt > 1


def _first_outcome(run: Run) -> str | None:
    if not run.rerun or run.attempt == 1:
        return run.outcome
    if not run.has_details:
        return None
    # A job that still fails in a run that passed is allowed to fail.
    last = {job.job: job.outcome for job in run.jobs}
    tolerated = {name for name, outcome in last.items() if outcome == "failure" and run.outcome == "success"}
    first_try = {job.outcome for job in run.jobs if job.attempt == run.jobs[0].attempt and job.job not in tolerated}
    return next((outcome for outcome in ("failure", "cancelled", "unknown") if outcome in first_try), "success")


def _derive_times(run: Run) -> None:
    run.started_at, run.finished_at = run.reported_started_at, run.reported_finished_at
    ran = [job for job in run.jobs if job.duration_s is not None and job.started_at]
    if run.has_details and ran:
        earlier_start = _extreme(min, (job.started_at for job in ran if job.attempt < run.attempt))
        if run.started_at is None or (earlier_start and run.started_at <= earlier_start):
            run.started_at = _extreme(min, (job.started_at for job in ran if job.attempt == run.attempt))
        run.finished_at = _extreme(max, (job.finished_at for job in ran))
    run.duration_s = None if run.outcome in ("skipped", "running") else seconds_between(run.started_at, run.finished_at)
    # A re-run moves the start and may leave the queue time, so their distance is no wait.
    run.queue_s = None if run.rerun else run.reported_queue_s
    job_times = (time for job in run.jobs for time in (job.created_at, job.started_at))
    run.created_at = run.reported_created_at or _extreme(min, job_times)


def settle(run: Run) -> Run:
    """Makes the run as it is stored: each job once, and the derived columns filled in."""
    merge_nested(run)
    run.jobs, run.listed_attempts = _settle_jobs(run), sorted(set(run.listed_attempts or ()))
    run.job_count = len(run.jobs)
    tries = {job.attempt for job in run.jobs}
    run.attempt = max(run.reported_attempt or 1, *tries, *run.listed_attempts, 1)
    run.has_details = _has_details(run)
    run.rerun = _is_rerun(run)

    last_attempt = {job.job: job.attempt for job in run.jobs}
    is_current = run.has_details or run.attempt in tries
    final_jobs = [job for job in run.jobs if is_current and job.attempt == last_attempt[job.job]]
    outcome = run.reported_outcome or "unknown"
    if outcome == "cancelled" and any(job.timed_out for job in final_jobs):
        outcome = "failure"
    run.outcome = "unknown" if outcome == "running" and run.gone else outcome
    unread = [job for job in run.jobs if job.error_ref and not job.error_checked]
    run.errors_pending = bool(unread)
    run.maybe_timed_out = outcome == "cancelled" and any(job.outcome == outcome and job in final_jobs for job in unread)
    run.first_outcome = _first_outcome(run)
    _derive_times(run)
    return run
