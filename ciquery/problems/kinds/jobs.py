"""Jobs that fail most of their tries."""

from collections.abc import Iterator

import numpy as np

from ciquery.core.text import plural
from ciquery.inference.guess import BRIEF_S, ENOUGH_CASES, MOST
from ciquery.inference.words import builds_or_tests, sounds_like
from ciquery.problems.course import Course, follow
from ciquery.problems.failure_wording import against_earlier, last_in_a_row, recovered, so_many_of, usual_error
from ciquery.problems.presence import has_new_name
from ciquery.problems.problem import FAILING, Picture, Problem, bad_hours, bad_runs, filters_of
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Job, Tries, bad_branches, has_turned_bad, hits_more_than_authors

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


def _still_fails(scope: Scope, job: Job, course: Course, tries: Tries) -> str:
    shown = scope.within(tries)
    branches = bad_branches(shown)
    is_in_review = not shown.is_key_lane[shown.bad].all()
    text = f"failed {so_many_of(shown, 'try')}" + (f" on {plural(branches, 'branch')}" if is_in_review else "")
    text += (
        last_in_a_row(shown) + usual_error(scope, bad_runs(shown), [job.job]) + against_earlier(scope, course, tries)
    )
    if has_new_name(scope, job):
        text += f" since it first ran under this name, on {scope.day(tries.at[0])}"
    return text + course.easing()


def _is_minor(scope: Scope, job: Job, tries: Tries, shown: Tries) -> bool:
    is_barely_known = has_new_name(scope, job) and len(tries) < 2 * ENOUGH_CASES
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
