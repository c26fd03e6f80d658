"""Joins two sightings of a run, so that their order does not matter, and derives what jobs decide."""

from collections.abc import Callable, Iterable
from typing import Any

from ciquery.schema import RUN_FACTS, RUN_REPORT, Row, update_of
from ciquery.times import seconds_between

# A timeout is first seen as a cancel, so failure outranks cancelled.
_RANK = {None: 0, "running": 1, "unknown": 2, "skipped": 3, "cancelled": 4, "success": 5, "failure": 6}


def _combine(first: Row, second: Row, version: Callable[[Row], Any], names: Iterable[str]) -> Row:
    """The later version's values, with its nulls filled. A tie takes the larger value, to stay symmetric."""
    older, newer = sorted((first, second), key=version)
    tied = version(older) == version(newer)
    row = {}
    for name in names:
        old, new = older.get(name), newer.get(name)
        row[name] = old if new is None else max(old, new) if tied and old is not None else new
    return row


def _run_version(run: Row) -> tuple[Any, ...]:
    outcome = run.get("reported_outcome")
    return outcome is not None, run.get("reported_attempt") or 0, run.get("updated_at") or 0, _RANK[outcome]


def _result_version(row: Row) -> tuple[int, int]:
    return _RANK[row["outcome"]], row.get("finished_at") or 0


def _extreme(pick: Callable[..., Any], values: Iterable[Any]) -> Any:
    return pick((value for value in values if value is not None), default=None)


def _same_attempt(older: Row, newer: Row) -> bool:
    if older.get("reported_attempt") != newer.get("reported_attempt"):
        return False
    # Azure does not number attempts: a build that had finished and now says otherwise was re-run.
    return older.get("reported_finished_at") in (None, newer.get("reported_finished_at"))


def merge(first: Row, second: Row) -> Row:
    older, newer = sorted((first, second), key=_run_version)
    run = update_of(first, **_combine(older, newer, _run_version, RUN_FACTS))
    run |= _combine(older if _same_attempt(older, newer) else {}, newer, _run_version, RUN_REPORT)
    for name, pick in (("reported_created_at", min), ("jobs_expected", max), ("details_until", max)):
        run[name] = _extreme(pick, (first.get(name), second.get(name)))
    run["listed_attempts"] = sorted({*(first.get("listed_attempts") or ()), *(second.get("listed_attempts") or ())})
    run["jobs"] = first["jobs"] + second["jobs"]
    return run


def _merge_step(first: Row, second: Row) -> Row:
    return _combine(first, second, _result_version, {*first, *second})


def _merge_job(first: Row, second: Row) -> Row:
    job = _combine(first, second, _result_version, {*first, *second} - {"steps"})
    job["steps"] = _unique(first["steps"] + second["steps"], lambda step: step["number"], _merge_step)
    return job


def _unique(rows: list[Row], identity: Callable[[Row], Any], join: Callable[[Row, Row], Row]) -> list[Row]:
    found: dict[Any, Row] = {}
    for row in rows:
        key = identity(row)
        found[key] = join(found[key], row) if key in found else row
    return [found[key] for key in sorted(found)]


def _without_copies(jobs: list[Row]) -> list[Row]:
    """Re-running part of a run copies its other jobs into the new attempt, with their old times."""
    kept: list[Row] = []
    originals: dict[tuple[Any, ...], Row] = {}
    for job in jobs:
        original = job
        may_be_copy = job.get("carried_over") is not None  # Null where the provider makes no copies.
        if may_be_copy and job.get("started_at") and job.get("finished_at"):
            original = originals.setdefault((job["job"], job["started_at"], job["finished_at"]), job)
        if original["attempt"] == job["attempt"]:
            kept.append(job)
        elif not original["steps"]:
            original["steps"] = job["steps"]
    return kept


def _settle_jobs(run: Row) -> list[Row]:
    jobs = _without_copies(_unique(run["jobs"], lambda job: (job["attempt"], job["job_id"]), _merge_job))
    # An earlier attempt can arrive without the stage that qualifies its name.
    latest_name = {job["job_ref"]: job["job"] for job in jobs if job.get("job_ref")}
    for job in jobs:
        job["job"] = latest_name.get(job.get("job_ref"), job["job"])
        job["pool"] = job.get("pool") or run.get("pool")
        job["steps"] = _unique(job["steps"], lambda step: step["number"], _merge_step)
        seen: dict[str, int] = {}
        for step in job["steps"]:
            step["occurrence"] = seen[step["step"]] = seen.get(step["step"], 0) + 1
            if step["outcome"] == "running" and job["outcome"] != "running":
                step["outcome"] = "unknown"
        if job["outcome"] == "failure" and job.get("error"):
            failed: Row = next((step for step in job["steps"] if step["outcome"] == "failure"), {})
            failed["error"] = failed.get("error") or job["error"]
    return jobs


def _has_details(run: Row, jobs: list[Row]) -> bool:
    if run.get("jobless"):
        return True
    finished_at, details_until = run.get("reported_finished_at"), run.get("details_until")
    return (
        run.get("reported_outcome") != "running"
        and set(run.get("listed_attempts") or ()) >= set(range(1, run["attempt"] + 1))
        and len(jobs) >= (run.get("jobs_expected") or 0)
        and not (finished_at and details_until and finished_at > details_until)
    )


def _first_outcome(run: Row, jobs: list[Row]) -> str | None:
    if not run["rerun"]:
        return run["outcome"]
    if not run["has_details"]:
        return None
    # A job that still fails in a run that passed is allowed to fail.
    last = {job["job"]: job["outcome"] for job in jobs}
    tolerated = {name for name, outcome in last.items() if outcome == "failure" and run["outcome"] == "success"}
    first_try = {job["outcome"] for job in jobs if job["attempt"] == jobs[0]["attempt"] and job["job"] not in tolerated}
    return next((outcome for outcome in ("failure", "cancelled", "unknown") if outcome in first_try), "success")


def _derive_times(run: Row, jobs: list[Row]) -> None:
    started_at, finished_at = run.get("reported_started_at"), run.get("reported_finished_at")
    ran = [job for job in jobs if job.get("duration_s") is not None and job.get("started_at")]
    if run["has_details"] and ran:
        latest_start = _extreme(min, (job["started_at"] for job in ran if job["attempt"] == run["attempt"]))
        earlier_start = _extreme(min, (job["started_at"] for job in ran if job["attempt"] < run["attempt"]))
        if started_at is None or (earlier_start and started_at <= earlier_start):
            started_at = latest_start
        finished_at = _extreme(max, (job["finished_at"] for job in ran))
    run["started_at"], run["finished_at"] = started_at, finished_at
    run["duration_s"] = None if run["outcome"] in ("skipped", "running") else seconds_between(started_at, finished_at)
    # A re-run moves the start and may leave the queue time, so their distance is no wait.
    run["queue_s"] = None if run["rerun"] else run.get("reported_queue_s")
    job_times = (job.get(name) for job in jobs for name in ("created_at", "started_at"))
    run["created_at"] = run.get("reported_created_at") or _extreme(min, job_times)


def _error_pending(job: Row) -> bool:
    return bool(job.get("error_ref")) and not job.get("error_checked")


def settle(sighting: Row) -> Row:
    """The run as it is stored: each job once, and the derived columns filled in."""
    run = merge(sighting, update_of(sighting))
    jobs = run["jobs"] = _settle_jobs(run)
    run["job_count"] = len(jobs)
    tries = {job["attempt"] for job in jobs}
    run["attempt"] = max(run.get("reported_attempt") or 1, *tries, *run["listed_attempts"], 1)
    run["has_details"] = _has_details(run, jobs)
    # An attempt that only waited for approval has no jobs, and is no try.
    tried_earlier = any(attempt < run["attempt"] for attempt in tries)
    run["rerun"] = tried_earlier if run["has_details"] else run["attempt"] > 1

    last_attempt = {job["job"]: job["attempt"] for job in jobs}
    current = run["has_details"] or run["attempt"] in tries
    final_jobs = [job for job in jobs if current and job["attempt"] == last_attempt[job["job"]]]
    outcome = run.get("reported_outcome") or "unknown"
    if outcome == "cancelled" and any(job.get("timed_out") for job in final_jobs):
        outcome = "failure"
    run["outcome"] = "unknown" if outcome == "running" and run.get("gone") else outcome
    run["errors_pending"] = any(map(_error_pending, jobs))
    run["maybe_timed_out"] = outcome == "cancelled" and any(
        job["outcome"] == "cancelled" and _error_pending(job) for job in final_jobs
    )
    run["first_outcome"] = _first_outcome(run, jobs)
    _derive_times(run, jobs)
    return run
