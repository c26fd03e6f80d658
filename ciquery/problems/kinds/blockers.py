"""Pipelines whose failures block a release."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any

import pandas as pd

from ciquery.core.text import is_missing, matches, plural
from ciquery.core.times import to_ms
from ciquery.model.rows import KEY_LANES
from ciquery.problems.course import Course
from ciquery.problems.names import some_of
from ciquery.problems.problem import FAILING, Picture, Problem, bad_hours, bad_runs, filters_of
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Place, Tries, decided, marked, run_tries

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


def _runs_of(scope: Scope, blocker: Any) -> Tries | None:
    """The pipeline's runs in the blocker's lane. They go back to its first failure, however old that is."""
    places = scope.runs
    if blocker.since < scope.with_lookback.since:
        filters = filters_of(blocker, "pipeline", "branch")
        branch = scope.query.unfiltered().where(until=scope.period.end, lane=KEY_LANES, **filters)
        places = run_tries(branch.where(since=blocker.since))
    key = blocker.project, blocker.pipeline, blocker.lane, blocker.branch
    return next((tries for place, tries in places.items() if place[: len(key)] == key), None)


def _later_nightlies(scope: Scope, blocker: Any, last_failure: Any) -> str:
    """A nightly's pass does not lift the block, but the reader should know that the job or pipeline can pass."""
    if is_missing(blocker.job):
        tries = scope.runs.get(Place(blocker.project, blocker.pipeline, "nightly", blocker.branch, is_chore=False))
        nightlies = None if tries is None else decided(tries)
    else:
        tries = scope.tries_of_job(blocker.project, blocker.pipeline, blocker.job)
        nightlies = None if tries is None else tries[tries.is_nightly & (tries.party == last_failure.party)]
    if nightlies is None:
        return ""
    later = nightlies[nightlies.at > last_failure.at]
    passes = (~later.bad).sum()
    which = "the nightly run that followed" if len(later) == 1 else f"{passes} of {len(later):,} later nightly runs"
    return f". It passed in {which}" if passes else ""


def _leading_blocker(rows: pd.DataFrame) -> Any:
    """Of the jobs that failed on the judged commit, or else of all, the one that has been failing longest."""
    current = rows[rows["job"].notna() & (rows["last_bad_sha"] == rows["sha"])]
    candidates = rows if current.empty else current
    return next(candidates.sort_values("since", kind="stable").itertuples())


def _predicate(scope: Scope, rows: pd.DataFrame, leading: Any, course: Course, failures: Tries) -> str:
    """Only the jobs that began to fail together with the leading one share its date, so only they are named."""
    first_jobs = sorted(rows.loc[rows["since"] == leading.since, "job"].dropna())
    names = list(dict.fromkeys(scope.names.of(leading, job) for job in first_jobs))
    jobs = some_of(names, "job")
    text = f"{BLOCKS}: {jobs or 'a run'} failed on {scope.day(leading.since)}"
    if len(failures) > 1:
        verb = "have" if len(names) > 1 else "has"
        lane = "at night" if leading.lane == "nightly" else "for pushes"
        text = f"{BLOCKS}: {jobs or 'it'} {verb} been failing {lane} {course.since_in_words(scope)}"
        shards = (job for job in scope.jobs if job.job != job.job_group)
        if len(names) == 1 and any((job.pipeline, job.job_group) == (leading.pipeline, leading.job) for job in shards):
            text += ", in at least one of its parallel parts"
    if not names and len(failures) and (cancelled := scope.failed_jobs.get(failures[-1].run_key)):
        text += f", with the job {scope.names.of(leading, cancelled[0])} cut off"
    if later := len(set(rows["job"].dropna()) - set(first_jobs)):
        text += f", and {plural(later, 'other job')} {'block' if later > 1 else 'blocks'} it too"
    if (rows["last_bad_sha"] != rows["sha"]).all():
        text += "; there is no result for the newest commit"
    if len(failures) and len(rows) == 1:
        text += _later_nightlies(scope, leading, failures[-1])
    return text


def _gain(blocker: Any) -> str:
    """The failure may be a flake, so this does not say that something is broken."""
    later = "a later nightly run" if blocker.lane == "nightly" else "a new commit"
    return f"It holds {blocker.branch} back until a re-run or {later} passes."


def blockers(scope: Scope) -> Iterator[Problem]:
    for _, rows in scope.blockers.groupby(["project", "repo", "branch", "pipeline"], sort=False, dropna=False):
        leading = _leading_blocker(rows)
        if is_missing(leading.since) or _is_idle(scope, leading) or (tries := _runs_of(scope, leading)) is None:
            continue
        course = Course(leading.since, is_start_known=not is_missing(leading.last_good_sha))
        since_then = tries[tries.at >= to_ms(leading.since)]
        # A cancelled run blocks too, if a job in it had failed.
        since_then = marked(since_then, since_then.bad | (since_then.seconds > 0))
        in_period = scope.within(since_then)
        shown = in_period if in_period.bad.any() else since_then
        yield Problem(
            kind="failures",
            family=FAILING,
            project=leading.project,
            subject=f"{leading.pipeline} on {leading.branch}",
            predicate=_predicate(scope, rows, leading, course, failures=since_then[since_then.bad]),
            course=course,
            run_keys=bad_runs(shown),
            picture=Picture(decided(tries), f"Runs of {leading.pipeline} on {leading.branch}", "failed"),
            runner_h=bad_hours(shown),
            pipelines=[leading.pipeline],
            leading_jobs=list(rows.sort_values(["since", "job"])["job"].dropna()),
            filters=filters_of(leading, "pipeline", "branch"),
            blocks_release=True,
            predict_gain=partial(_gain, leading),
            repo=leading.repo,
        )
