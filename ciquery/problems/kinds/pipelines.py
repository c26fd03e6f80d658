"""Pipelines that fail far too often, or that never get to their end."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ciquery.core.text import Exact, plural
from ciquery.core.times import DAY
from ciquery.inference.guess import ENOUGH_CASES, MOST, NEARLY_ALL, NOTABLE_SHARE
from ciquery.metrics.stats.bursts import MIN_PARTIES
from ciquery.model.rows import KEY_LANES
from ciquery.problems.blame import blame_for
from ciquery.problems.course import Course, follow, is_worse
from ciquery.problems.failure_wording import against_earlier, last_in_a_row, recovered, so_many_of
from ciquery.problems.problem import ANY, FAILING, Picture, Problem, bad_hours, bad_runs, filters_of
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Place, Tries, bad_branches, decided, joined, marked

_RUNS_OF = {"nightly": "nightly run", "pull_request": "pull request run", "merge_queue": "merge queue run"}


def _fails_too_often(tries: Tries, lane: str, risen: Any) -> bool:
    """Where all code has been reviewed, little should fail. Some failing pull requests are CI doing its job."""
    if lane in KEY_LANES:
        is_red_nightly = lane == "nightly" and tries.bad[-1]
        return bool((tries.bad.sum() >= 2 and tries.bad.mean() >= NOTABLE_SHARE) or is_red_nightly)
    limit = min(MOST, (risen.failure_rate_before + risen.failure_rate_after) / 2) if risen else MOST
    failures_by_branch = Counter(tries.party[tries.bad])
    if len(tries) < 2 * ENOUGH_CASES or len(failures_by_branch) < MIN_PARTIES:
        return False
    # One or two authors' many attempts must not decide it.
    others = tries[~np.isin(tries.party, [branch for branch, _ in failures_by_branch.most_common(2)])]
    return bool(min(tries.bad.mean(), others.bad.mean()) > limit)


def _eased(scope: Scope, tries: Tries, is_problem: Callable[[Tries], bool]) -> tuple[Course, Tries] | None:
    """Like `follow`, for a pipeline that has not recovered, but fails so much less that it is no problem now."""
    now, before = scope.within(tries), scope.before.within(tries)
    if now.bad.any() and before.bad.any() and is_problem(before) and is_worse(before, now):
        return Course(scope.period.start, ended_at=scope.period.start), now
    return None


def _failing_pipeline(scope: Scope, place: Place, runs: Tries, risen: Any) -> Problem | None:
    """`risen` is the pipeline's row of `rate_changes`, if its failure rate has really risen."""
    is_problem = partial(_fails_too_often, lane=place.lane, risen=risen)
    tries = runs[~runs.never_started]  # Runs that could not start are a problem of their own.
    if not len(tries) or not (followed := follow(scope, tries, is_problem) or _eased(scope, tries, is_problem)):
        return None
    course, shown = followed
    noun = _RUNS_OF.get(place.lane, "run")
    subject = place.pipeline + (f" on {place.branch}" if place.branch else "")
    blame = blame_for(scope, place, bad_runs(shown))
    failed = f"failed {so_many_of(shown, noun)}"
    if scope.idle_passes[place.project, place.pipeline, place.lane] > NOTABLE_SHARE * len(shown):
        failed += " that did any work"
    elif scope.within(runs).never_started.any():
        failed += " that could start"
    if not course.ended_at:
        branches = "" if place.branch else f", on {plural(bad_branches(shown), 'branch')}"
        text = (
            failed
            + branches
            + last_in_a_row(shown)
            + against_earlier(scope, course, tries)
            + course.easing()
            + blame.clause
        )
    elif course.is_improvement:
        text = f"fails less often: it {failed}{against_earlier(scope, course, tries)}"
    else:
        text = recovered(scope, course, tries, shown, noun)
    kind = "failures" if place.branch else "rate"
    # Many failures of pull requests are their authors' own, and no fix of CI would spare them.
    usual_rate = min(MOST, risen.failure_rate_before) if risen else MOST
    authors_failures = 0 if place.branch else min(round(usual_rate * len(shown)), int(shown.bad.sum()))
    return Problem(
        kind="chronic" if course.was_there_before and shown.bad.mean() > MOST else kind,
        family=FAILING,
        project=place.project,
        subject=subject,
        predicate=text,
        course=course,
        run_keys=bad_runs(shown),
        picture=Picture(tries, f"{noun.capitalize()}s of {subject}", "failed"),
        runner_h=bad_hours(shown),
        pipelines=[place.pipeline],
        leading_jobs=blame.jobs,
        filters=filters_of(place, "pipeline", "lane", "branch"),
        extra_failed_runs=-authors_failures,
        is_fixable=not blame.is_mended,
        aside=f"{subject} {failed}" if shown.bad.all() and not course.ended_at else "",
    )


def failing_pipelines(scope: Scope) -> Iterator[Problem]:
    risen = {
        (row.project, row.pipeline, row.lane): row
        for row in scope.rate_changes.query("changed and change > 0").itertuples()
    }
    for place, tries in scope.runs.items():
        if place.is_chore or place.lane == "other":
            continue
        own_rise = risen.get((place.project, place.pipeline, place.lane))
        if problem := _failing_pipeline(scope, place, decided(tries), own_rise):
            yield problem


def _since_last_pass(tries: Tries) -> Tries:
    return tries[np.flatnonzero(~tries.bad).max(initial=-1) + 1 :]


def _never_passes(tries: Tries) -> bool:
    """New pushes cancel many runs, so after a pass it takes ten cancelled ones in a row, over a day."""
    if tries.bad.all():
        return bool(tries.is_cancelled.mean() > MOST and len(tries) >= ENOUGH_CASES)
    last = _since_last_pass(tries)
    return bool(len(last) >= 2 * ENOUGH_CASES and last.is_cancelled.mean() >= NEARLY_ALL and np.ptp(last.at) >= DAY)


def _how_they_ended(scope: Scope, runs: Tries) -> str:
    text = "all were cancelled" if runs.is_cancelled.all() else f"{runs.is_cancelled.sum():,} were cancelled"
    unserved = np.isin(runs.run_key, scope.waits.loc[scope.waits["never_served"].astype(bool), "run_key"]).sum()
    if unserved:
        text += f", at least {unserved:,} after waiting in vain for a runner"
    return text


def cancelled_pipelines(scope: Scope) -> Iterator[Problem]:
    """A pipeline that never gets to its end tests nothing, though it never fails."""
    pipelines = dict.fromkeys((place.project, place.pipeline) for place in scope.runs if not place.is_chore)
    for project, pipeline in pipelines:
        tries = joined(scope.runs_of(project, [pipeline]))
        tries = marked(tries, tries.bad | tries.is_cancelled)
        if not (followed := follow(scope, tries, _never_passes)):
            continue
        course, shown = followed
        last = "" if shown.bad.all() or course.ended_at else "last "
        shown = _since_last_pass(shown) if last else shown
        passed_none = f"passed none of its {last}{plural(len(shown), 'run')}"
        text = f"{passed_none}: {_how_they_ended(scope, shown)}"
        if course.ended_at:
            text = f"passes again since {scope.day(course.ended_at)}, after its runs had mostly been cancelled"
        elif course.was_there_before:
            text += f". It has not passed {course.since_in_words(scope)}"
        yield Problem(
            kind="chronic",
            family=ANY,
            project=project,
            subject=pipeline,
            predicate=text,
            course=course,
            run_keys=bad_runs(shown),
            picture=Picture(tries, f"Runs of {pipeline}", "cancelled or failed"),
            runner_h=bad_hours(shown),
            pipelines=[pipeline],
            filters={"project": Exact(project), "pipeline": Exact(pipeline)},
            extra_failed_runs=len(shown),
            aside=f"{pipeline} {passed_none}",
            predict_gain=lambda: "Until that is mended, it checks nothing.",
        )
