"""Failures with one cause, whichever jobs they hit: CI that does not start, the infrastructure, or one test."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ciquery.core.text import Exact, plural, shorten
from ciquery.metrics.causes import category_of, masked, telling_line
from ciquery.metrics.stats.bursts import MIN_PARTIES
from ciquery.model.rows import Json
from ciquery.problems.course import Course, follow
from ciquery.problems.kinds.failing import so_many_of
from ciquery.problems.names import some_of
from ciquery.problems.problem import FAILING, Picture, Problem, bad_runs
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Tries, joined, marked

LEAST_RUNS = 3


def _hits_several(tries: Tries) -> bool:
    return bool(tries.bad.sum() >= LEAST_RUNS)


def _runs_of(scope: Scope, project: str, pipelines: Iterable[str]) -> list[Tries]:
    return [own for place, own in scope.runs.items() if place.project == project and place.pipeline in pipelines]


def no_starts(scope: Scope) -> Iterator[Problem]:
    hit = defaultdict[str, Counter[str]](Counter)
    for place, tries in scope.runs.items():
        if count := sum(int(one.within(tries).never_started.sum()) for one in (scope, scope.before)):
            hit[place.project][place.pipeline] += count
    for project, pipelines in hit.items():
        tries = joined(_runs_of(scope, project, pipelines))
        tries = marked(tries, tries.never_started)
        if not (found := follow(scope, tries, _hits_several)):
            continue
        course, shown = found
        names = [
            name
            for name, _ in pipelines.most_common()
            if bad_runs(shown) & set(joined(_runs_of(scope, project, [name])).run_key.tolist())
        ]
        text = f"could not start: {so_many_of(shown, 'run')} failed before any job began"
        if course.ended_at:
            text = (
                f"can start again since {scope.day(course.ended_at)}, after {plural(shown.bad.sum(), 'run')} could not"
            )
        elif course.was_there_before:
            text += f". It has been so {course.since_in_words(scope)}"
        yield Problem(
            "no_start",
            FAILING,
            project,
            some_of(names, "pipeline"),
            text,
            course,
            bad_runs(shown),
            Picture(tries, "Runs of these pipelines", "could not start"),
            pipelines=names,
            filters={"project": Exact(project)},
            blocks=int(not course.ended_at),
        )


def _shared(
    scope: Scope, keys_of: Callable[[Json], Iterable[str]], is_problem: Callable[[Tries], bool]
) -> Iterator[tuple[str, list[Json], Course, Tries]]:
    """For each key that enough failures share: the period's failures, the course, and its pipelines' runs."""
    if not any(key for failure in scope.failures for key in keys_of(failure)):
        return
    groups = defaultdict(list)
    for failure in (*scope.before.failures, *scope.failures):
        for key in keys_of(failure):
            groups[failure["project"], key].append(failure)
    for (project, key), own in groups.items():
        keys = {failure["run_key"] for failure in own}
        if len(keys) >= LEAST_RUNS and (parts := _runs_of(scope, project, {one["pipeline"] for one in own})):
            tries = joined(parts)
            tries = tries[tries.at >= scope.before.period.span[0]]
            tries = marked(tries, np.isin(tries.run_key, list(keys)))
            if found := follow(scope, tries, is_problem):
                shown = bad_runs(found[1])
                yield key, [one for one in own if one["run_key"] in shown], found[0], tries


def _problem(scope: Scope, kind: str, subject: str, failures: list[Json], course: Course, tries: Tries) -> Problem:
    run_keys = {one["run_key"] for one in failures}
    hit = f"{plural(len(run_keys), 'run')} on {plural(len({one['branch_id'] for one in failures}), 'branch')}"
    text = f"{'failed in' if kind == 'test' else 'hit'} {hit}"
    text += f", but not since {scope.day(course.ended_at)}" if course.ended_at else ""
    return Problem(
        kind,
        FAILING,
        failures[0]["project"],
        subject,
        text,
        course,
        run_keys,
        Picture(tries, "Runs of the pipelines that it hit", "hit"),
        sum(one["duration_s"] or 0 for one in failures) / 3600 or None,
        pipelines=[name for name, _ in Counter(one["pipeline"] for one in failures).most_common()],
        jobs=[name for name, _ in Counter(one["stable_job"] for one in failures).most_common() if name],
        filters={"project": Exact(failures[0]["project"])},
    )


def infrastructure(scope: Scope) -> Iterator[Problem]:
    def said(failure: Json) -> str:
        return telling_line(failure["headline"], failure["error"])

    def keys_of(failure: Json) -> list[str]:
        is_infrastructure = said(failure) and category_of(failure, scope.query.config) == "infrastructure"
        return [masked(said(failure))] if is_infrastructure else []

    for _, failures, course, tries in _shared(scope, keys_of, _hits_several):
        subject = f"The infrastructure error “{shorten(said(failures[-1]).rstrip('.'), 100)}”"
        yield _problem(scope, "infrastructure", subject, failures, course, tries)


def failing_tests(scope: Scope) -> Iterator[Problem]:
    """A test that fails for one author is doing its job."""

    def hits_unrelated_branches(tries: Tries) -> bool:
        return len(set(tries.party[tries.bad])) >= MIN_PARTIES

    for test, failures, course, tries in _shared(
        scope, lambda failure: failure["failed_tests"] or (), hits_unrelated_branches
    ):
        problem = _problem(scope, "test", f"The test {shorten(test, 100)}", failures, course, tries)
        problem.tests = [test]
        yield problem
