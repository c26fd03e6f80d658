"""Failures with one cause, whichever jobs they hit: CI that does not start, the infrastructure, or one test."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ciquery.core.text import Exact, plural, shorten
from ciquery.metrics.causes import category_of, generalized, most_informative_line
from ciquery.metrics.stats.bursts import MIN_PARTIES
from ciquery.model.rows import Json
from ciquery.problems.course import Course, follow
from ciquery.problems.failure_wording import so_many_of
from ciquery.problems.names import some_of
from ciquery.problems.problem import FAILING, Picture, Problem, bad_runs
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Tries, bad_branches, hits_more_than_authors, joined, marked

LEAST_RUNS = 3
MAX_NAME = 100


class SharedCause(NamedTuple):
    """An error or a test that several failures have in common."""

    name: str
    failures: list[Json]
    """Those that show the problem."""
    course: Course
    runs: Tries
    """All runs of the pipelines that it hit. Those that it hit are bad."""


def _hits_several(runs: Tries) -> bool:
    return bool(runs.bad.sum() >= LEAST_RUNS)


def _hits_unrelated_branches(runs: Tries) -> bool:
    return bad_branches(runs) >= MIN_PARTIES


def _failed_starts(scope: Scope) -> dict[str, Counter[str]]:
    """By project and pipeline: how many runs could not start, in this period and in the one before."""
    counts = defaultdict[str, Counter[str]](Counter)
    for place, runs in scope.runs.items():
        if count := sum(int(period.within(runs).never_started.sum()) for period in (scope, scope.before)):
            counts[place.project][place.pipeline] += count
    return counts


def no_starts(scope: Scope) -> Iterator[Problem]:
    for project, pipelines in _failed_starts(scope).items():
        runs = joined(scope.runs_of(project, pipelines))
        runs = marked(runs, runs.never_started)
        if not (followed := follow(scope, runs, _hits_several)):
            continue
        course, shown = followed
        names = [
            name
            for name, _ in pipelines.most_common()
            if bad_runs(shown) & set(joined(scope.runs_of(project, [name])).run_key.tolist())
        ]
        text = f"could not start: {so_many_of(shown, 'run')} failed before any job began"
        if course.ended_at:
            failed = plural(shown.bad.sum(), "run")
            text = f"can start again since {scope.day(course.ended_at)}, after {failed} could not"
        elif course.was_there_before:
            text += f". It has been so {course.since_in_words(scope)}"
        yield Problem(
            kind="no_start",
            family=FAILING,
            project=project,
            subject=some_of(names, "pipeline"),
            predicate=text,
            course=course,
            run_keys=bad_runs(shown),
            picture=Picture(runs, "Runs of these pipelines", "could not start"),
            pipelines=names,
            filters={"project": Exact(project)},
            hits_everybody=not course.ended_at,
            is_minor=not hits_more_than_authors(shown),
            predict_gain=lambda: "Until that is mended, such runs check nothing.",
        )


def _shared_causes(
    scope: Scope, causes_of: Callable[[Json], Iterable[str]], is_problem: Callable[[Tries], bool]
) -> Iterator[SharedCause]:
    """The causes that enough failures have in common. `causes_of` names those of one failed job."""
    if not any(cause for failure in scope.failures for cause in causes_of(failure)):
        return
    by_cause = defaultdict(list)
    for failure in (*scope.before.failures, *scope.failures):
        for cause in causes_of(failure):
            by_cause[failure["project"], cause].append(failure)
    for (project, cause), failures in by_cause.items():
        run_keys = {failure["run_key"] for failure in failures}
        if len(run_keys) < LEAST_RUNS:
            continue
        if not (lanes := scope.runs_of(project, {failure["pipeline"] for failure in failures})):
            continue
        runs = joined(lanes)
        runs = runs[runs.at >= scope.before.period.span[0]]
        runs = marked(runs, np.isin(runs.run_key, list(run_keys)))
        if followed := follow(scope, runs, is_problem):
            course, shown = followed
            shown_keys = bad_runs(shown)
            yield SharedCause(cause, [one for one in failures if one["run_key"] in shown_keys], course, runs)


def _problem(scope: Scope, kind: str, subject: str, cause: SharedCause) -> Problem:
    failures, course = cause.failures, cause.course
    project = failures[0]["project"]
    run_keys = {failure["run_key"] for failure in failures}
    branches = {failure["branch_id"] for failure in failures}
    text = f"{'failed in' if kind == 'test' else 'hit'} {plural(len(run_keys), 'run')}"
    text += f" on {plural(len(branches), 'branch')}"
    text += f", but not since {scope.day(course.ended_at)}" if course.ended_at else ""
    return Problem(
        kind=kind,
        family=FAILING,
        project=project,
        subject=subject,
        predicate=text,
        course=course,
        run_keys=run_keys,
        picture=Picture(cause.runs, "Runs of the pipelines that it hit", "hit"),
        runner_h=sum(failure["duration_s"] or 0 for failure in failures) / 3600 or None,
        pipelines=[name for name, _ in Counter(failure["pipeline"] for failure in failures).most_common()],
        jobs=[name for name, _ in Counter(failure["stable_job"] for failure in failures).most_common() if name],
        tests=[cause.name] if kind == "test" else [],
        filters={"project": Exact(project)},
    )


def infrastructure(scope: Scope) -> Iterator[Problem]:
    def message_of(failure: Json) -> str:
        return most_informative_line(failure["headline"], failure["error"])

    def errors_of(failure: Json) -> list[str]:
        is_infrastructure = message_of(failure) and category_of(failure, scope.query.config) == "infrastructure"
        return [generalized(message_of(failure))] if is_infrastructure else []

    for cause in _shared_causes(scope, errors_of, _hits_several):
        message = shorten(message_of(cause.failures[-1]).rstrip("."), MAX_NAME)
        yield _problem(scope, "infrastructure", f"The infrastructure error “{message}”", cause)


def failing_tests(scope: Scope) -> Iterator[Problem]:
    """A test that fails for one author is doing its job, so it must fail on unrelated branches."""
    for cause in _shared_causes(scope, lambda failure: failure["failed_tests"] or (), _hits_unrelated_branches):
        yield _problem(scope, "test", f"The test {shorten(cause.name, MAX_NAME)}", cause)
