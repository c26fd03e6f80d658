"""Jobs that fail most of their tries."""

from collections.abc import Iterator

import numpy as np

from ciquery.core.text import plural
from ciquery.core.times import DAY, from_ms, to_ms
from ciquery.inference.guess import BRIEF_S, ENOUGH_CASES, MOST
from ciquery.inference.words import builds_or_tests, sounds_like
from ciquery.problems.course import Course, follow
from ciquery.problems.failure_wording import after_failing, against_earlier, recovered, so_many_of, usual_error
from ciquery.problems.problem import FAILING, Picture, Problem, bad_hours, bad_runs, filters_of
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Job, Tries, has_turned_bad, hits_more_than_authors

MANY_TRIES = 20
"""So many tries show that a job mostly fails, even if they are all of one pull request."""


def _has_just_turned(tries: Tries) -> bool:
    """In a nightly that is always red, nothing else would show that one more job has begun to fail."""
    return has_turned_bad(tries, least=2) and bool(tries.is_nightly[tries.bad].all())


def _mostly_fails(tries: Tries) -> bool:
    is_general = hits_more_than_authors(tries) or len(tries) >= MANY_TRIES
    return bool(tries.bad.mean() > MOST and is_general) or _has_just_turned(tries)


def _is_brief(tries: Tries) -> bool:
    return bool(np.median(tries.seconds) < BRIEF_S)


def _sounds_like_housekeeping(job: Job) -> bool:
    return (sounds_like("chore", job.job) or sounds_like("report", job.job)) and not builds_or_tests(job.job)


def _harms_nobody(scope: Scope, shown: Tries) -> bool:
    """Whether the job does no real work, and its runs pass all the same."""
    if not _is_brief(shown):
        return False
    return not any(np.isin(runs.run_key[runs.bad], shown.run_key[shown.bad]).any() for runs in scope.runs.values())


def _run_times(scope: Scope, job: Job) -> np.ndarray:
    """When the job's pipeline had runs whose jobs are known."""
    times = [
        tries.at
        for other, tries in scope.jobs.items()
        if (other.project, other.pipeline) == (job.project, job.pipeline)
    ]
    return np.unique(np.concatenate(times))


def _has_left(scope: Scope, job: Job, tries: Tries) -> bool:
    """Whether the pipeline has gone on without the job, for two days and ten runs in which it was to be expected."""
    times = _run_times(scope, job)
    runs_in_its_time = ((times >= tries.at[0]) & (times <= tries.at[-1])).sum()
    expected_since = (times > tries.at[-1]).sum() * len(np.unique(tries.at)) / runs_in_its_time
    if expected_since < 2 * ENOUGH_CASES or times[-1] - tries.at[-1] <= 2 * DAY:
        return False
    # A job that has waited since is still there, though it gets no runner or is cancelled.
    waits = scope.waits.query("project == @job.project and pipeline == @job.pipeline and job == @job.job")
    return not (waits["run_at"] > from_ms(int(tries.at[-1]))).any()


def _has_new_name(scope: Scope, job: Job, tries: Tries) -> bool:
    """Whether it first ran in this period, though its pipeline is older. It may have failed under another name."""
    return bool(_run_times(scope, job)[0] < scope.period.span[0] <= tries.at[0])


def _still_fails(scope: Scope, job: Job, course: Course, tries: Tries) -> str:
    shown = scope.within(tries)
    branches = len(set(shown.party[shown.bad]))
    is_in_review = not shown.is_key_lane[shown.bad].all()
    text = f"failed {so_many_of(shown, 'try')}" + (f" on {plural(branches, 'branch')}" if is_in_review else "")
    text += usual_error(scope, bad_runs(shown), [job.job]) + against_earlier(scope, course, tries)
    if _has_new_name(scope, job, tries):
        text += f" since it first ran under this name, on {scope.day(tries.at[0])}"
    return text + course.easing()


def _is_minor(scope: Scope, job: Job, tries: Tries, shown: Tries) -> bool:
    is_barely_known = _has_new_name(scope, job, tries) and len(tries) < 2 * ENOUGH_CASES
    is_housekeeping = _is_brief(shown) and _sounds_like_housekeeping(job)
    return is_barely_known or is_housekeeping or not (hits_more_than_authors(shown) or _has_just_turned(shown))


def failing_jobs(scope: Scope) -> Iterator[Problem]:
    for job, tries in scope.jobs.items():
        if not (followed := follow(scope, tries, _mostly_fails)):
            continue
        course, shown = followed
        if _harms_nobody(scope, shown):
            continue
        if course.ended_at:
            text = recovered(scope, course, tries, shown, "try")
        elif _has_left(scope, job, tries):
            course.ended_at = from_ms(int(tries.at[-1]))
            shown = tries[tries.at >= to_ms(course.since or scope.period.start)]
            text = f"has not run since {scope.day(course.ended_at)}, {after_failing(scope, course, shown, 'try')}"
        else:
            text = _still_fails(scope, job, course, tries)
        subject = scope.names.of_one_variant(job)
        yield Problem(
            kind="chronic",
            family=FAILING,
            project=job.project,
            subject=subject,
            predicate=text,
            course=course,
            run_keys=bad_runs(shown),
            picture=Picture(tries, f"Tries of {subject}", "failed"),
            runner_h=bad_hours(shown),
            pipelines=[job.pipeline],
            jobs=[job.job],
            is_minor=_is_minor(scope, job, tries, shown),
            filters=filters_of(job, "pipeline", "job"),
        )
