"""Pipelines whose failures block a release."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import pandas as pd

from ciquery.core.text import is_missing, matches, plural
from ciquery.core.times import to_ms
from ciquery.model.rows import KEY_LANES
from ciquery.problems.course import Course
from ciquery.problems.names import some_of
from ciquery.problems.problem import FAILING, Picture, Problem, bad_hours, bad_runs, filters_of
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Tries, decided, joined, marked, run_tries

IDLE_AFTER = timedelta(days=30)
BLOCKS = "blocks a release"


def _is_idle(scope: Scope, blocker: Any) -> bool:
    """Nobody is waiting to release from a branch on which nothing has run for long."""
    on_branch = (
        tries
        for place, tries in scope.runs.items()
        if (place.project, place.branch) == (blocker.project, blocker.branch)
    )
    is_in_use = any(tries.at[-1] > to_ms(scope.query.now - IDLE_AFTER) for tries in on_branch)
    return not is_in_use and not matches(blocker.branch, scope.query.project(blocker.project).trunk)


def _runs_of(scope: Scope, blocker: Any) -> list[Tries]:
    """The pipeline's runs on the branch, by lane. They go back to its first failure, however old that is."""
    places = scope.runs
    if blocker.since < scope.with_lookback.since:
        filters = filters_of(blocker, "pipeline", "branch")
        branch = scope.query.unfiltered().where(until=scope.period.end, lane=KEY_LANES, **filters)
        places = run_tries(branch.where(since=blocker.since))
    key = blocker.project, blocker.pipeline, blocker.branch
    return [tries for place, tries in places.items() if (place.project, place.pipeline, place.branch) == key]


def _predicate(scope: Scope, rows: pd.DataFrame, oldest: Any, course: Course, failures: int) -> str:
    """Only the jobs that began to fail first share its date, so only they are named."""
    first_jobs = sorted(rows.loc[rows["since"] == oldest.since, "job"].dropna())
    names = list(dict.fromkeys(scope.names.of(oldest, job) for job in first_jobs))
    jobs = some_of(names, "job") or "it"
    text = f"{BLOCKS}: {jobs} failed on {scope.day(oldest.since)}"
    if failures > 1:
        text = f"{BLOCKS}: {jobs} {'have' if len(names) > 1 else 'has'} been failing {course.since_in_words(scope)}"
    if later := len(set(rows["job"].dropna()) - set(first_jobs)):
        text += f", and {plural(later, 'other job')} {'fail' if later > 1 else 'fails'} too"
    if (rows["last_bad_sha"] != rows["sha"]).all():
        text += "; there is no result for the newest commit"
    return text


def blockers(scope: Scope) -> Iterator[Problem]:
    for _, rows in scope.blockers.groupby(["project", "repo", "branch", "pipeline"], sort=False, dropna=False):
        oldest: Any = next(rows.sort_values("since", kind="stable").itertuples())
        if is_missing(oldest.since) or _is_idle(scope, oldest) or not (lanes := _runs_of(scope, oldest)):
            continue
        course = Course(oldest.since, is_start_known=not is_missing(oldest.last_good_sha))
        tries = joined(lanes)
        since_then = tries[tries.at >= to_ms(oldest.since)]
        # A cancelled run blocks too, if a job in it had failed.
        since_then = marked(since_then, since_then.bad | (since_then.seconds > 0))
        in_period = scope.within(since_then)
        shown = in_period if in_period.bad.any() else since_then
        yield Problem(
            kind="failures",
            family=FAILING,
            project=oldest.project,
            subject=f"{oldest.pipeline} on {oldest.branch}",
            predicate=_predicate(scope, rows, oldest, course, failures=since_then.bad.sum()),
            course=course,
            run_keys=bad_runs(shown),
            picture=Picture(decided(tries), f"Runs of {oldest.pipeline} on {oldest.branch}", "failed"),
            runner_h=bad_hours(shown),
            pipelines=[oldest.pipeline],
            leading_jobs=list(rows.sort_values(["since", "job"])["job"].dropna()),
            filters=filters_of(oldest, "pipeline", "branch"),
            blocks_release=True,
            repo=oldest.repo,
        )
