"""Jobs that broke for everybody at once."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from ciquery.core.text import duration, percent, plural
from ciquery.core.times import to_ms
from ciquery.inference.guess import ENOUGH_CASES, NOTABLE_SHARE
from ciquery.problems.course import LONG_RECOVERY, Course, is_worse
from ciquery.problems.failure_wording import usual_error
from ciquery.problems.names import some_of
from ciquery.problems.problem import FAILING, Picture, Problem, bad_hours, bad_runs, filters_of
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Job, Tries, failed_in, joined, marked


def _broken_jobs(scope: Scope, rows: list[Any]) -> dict[Job, Tries]:
    """The tries of each job that it hit, of which only the failures in this breakage are bad."""
    members = {
        job: failed_in(tries, row.run_keys)
        for row in rows
        for job, tries in scope.jobs.items()
        if (job.project, job.pipeline, job.job_group) == (row.project, row.pipeline, row.job)
    }
    return {job: tries for job, tries in members.items() if tries.bad.any()}


def _when(scope: Scope, began: datetime, ended: datetime) -> str:
    first, last = scope.day(began), scope.day(ended)
    return (
        f"within {duration((ended - began).total_seconds())} on {first}" if first == last else f"from {first} to {last}"
    )


class Aftermath(NamedTuple):
    """How the jobs fared after a burst of failures, and a clause that says so."""

    clause: str
    is_over: bool = True
    has_recovered: bool = False


def _starts_of_breakages(scope: Scope, jobs: list[Job]) -> list[datetime]:
    groups = {(job.project, job.pipeline, job.job_group) for job in jobs}
    return [row.started_at for row in scope.breakages.itertuples() if (row.project, row.pipeline, row.job) in groups]


def _aftermath(scope: Scope, jobs: list[Job], began: datetime, ended: datetime) -> Aftermath:
    """A job that still fails often has not recovered, but its breakage is over if it always failed as often."""
    tries = joined(scope.jobs[job] for job in jobs)
    tries = tries[~np.isin(tries.run_key, list(scope.breakages["run_keys"].explode()))]
    # A run counts once, and as failed if any shard did, as it does in the breakage itself.
    firsts = np.sort(np.unique(tries.run_key, return_index=True)[1])
    tries = marked(tries, np.isin(tries.run_key, tries.run_key[tries.bad]))[firsts]
    before = tries[(tries.at >= scope.before.period.span[0]) & (tries.at < to_ms(began))]
    after = tries[tries.at > to_ms(ended)]
    # A few passes show little of a job that often failed anyway.
    usual = after if len(after) >= LONG_RECOVERY else joined([before, after])
    if len(after) and not after.bad[-1] and usual.bad.mean() <= 2 * NOTABLE_SHARE:
        broke_again = [day for day in _starts_of_breakages(scope, jobs) if day > ended]
        again = f", but broke again on {scope.day(min(broke_again))}" if broke_again else ""
        return Aftermath(f", and then recovered{again}", has_recovered=not broke_again)
    if after.bad.sum() < ENOUGH_CASES:
        return Aftermath("", is_over=len(after) > 0)  # Late re-runs of older commits do not show that it is over.
    clause = f". Since then it has failed in {percent(after.bad.mean())} of the other runs"
    clause += f", against {percent(before.bad.mean())} before" if len(before) else ""
    return Aftermath(clause, is_over=not is_worse(after, before))


def breakages(scope: Scope) -> Iterator[Problem]:
    for _, frame in scope.breakages.groupby("cause"):
        rows: list[Any] = list(frame.itertuples())
        if not (broken := _broken_jobs(scope, rows)):
            continue
        goes_on = bool(frame["ended_at"].isna().any())
        began = frame["started_at"].min()
        course = Course(began, None if goes_on else frame["ended_at"].max())
        tries = joined(broken.values())
        in_period = scope.within(tries)
        shown = in_period if goes_on and in_period.bad.any() else tries
        run_keys, jobs = bad_runs(shown), [job.job for job in broken]
        subject = some_of(list(map(scope.names.in_pipeline, rows)), "job", most=1)
        failed = f"failed in {plural(len(run_keys), 'run')} on {plural(len(set(shown.party[shown.bad])), 'branch')}"
        error = usual_error(scope, run_keys, jobs)
        is_minor = False
        if course.ended_at:
            aftermath = _aftermath(scope, list(broken), began, course.ended_at)
            text = f"{failed} {_when(scope, began, course.ended_at)}{error}{aftermath.clause}"
            # The end of a breakage is no good news if the job still fails a lot, or has broken again.
            is_minor = aftermath.is_over and not aftermath.has_recovered
            course.ended_at = course.ended_at if aftermath.is_over else None
        else:
            text = f"broke on {scope.day(began)}, and {failed} {scope.this_period}{error}"
        yield Problem(
            kind="breakage",
            family=FAILING,
            project=rows[0].project,
            subject=subject,
            predicate=text,
            course=course,
            run_keys=run_keys,
            picture=Picture(tries, f"Tries of {subject}", "failed in this breakage"),
            runner_h=bad_hours(shown),
            pipelines=list(frame["pipeline"].unique()),
            jobs=jobs,
            filters=filters_of(rows[0], "pipeline", "job"),
            hits_everybody=goes_on,
            is_minor=is_minor,
        )
