"""Gathers the problems of all kinds, merges the symptoms of one cause, and ranks what is left."""

from datetime import timedelta

import pandas as pd

from ciquery.core.errors import UsageError
from ciquery.core.times import Period, Stretch, from_ms
from ciquery.inference.guess import MOST, NEARLY_ALL
from ciquery.metrics.common import default_week, frame_of
from ciquery.metrics.releases import period_named
from ciquery.problems.kinds import KINDS, unexplained
from ciquery.problems.presence import has_left
from ciquery.problems.problem import FAILING, SLOW, WAITING, Problem, ShownRun
from ciquery.problems.scope import Scope
from ciquery.query import Query

_RUNS = """
    SELECT run_key, run_id, url, created_at, outcome, pipeline FROM all_runs
    WHERE run_key IN (SELECT unnest($keys::BIGINT[])) ORDER BY created_at DESC, run_id DESC"""


def _is_same_in_another_lane(problem: Problem, cause: Problem) -> bool:
    """A pipeline's pushes and nightlies on one branch test the same code, though they share no run."""
    are_whole_runs = not (problem.jobs or cause.jobs) and problem.family == FAILING
    are_alike = (problem.project, problem.subject, problem.state) == (cause.project, cause.subject, cause.state)
    return are_whole_runs and are_alike and not (problem.has_ended or problem.blocks_release or problem.hits_everybody)


def _is_part_of_blocker(problem: Problem, blocker: Problem, share: float) -> bool:
    """Only a bare count of the same failures is. Any other kind says why it fails, and so is worth its own sentence."""
    is_bare_count = problem.kind in ("failures", "chronic") and set(problem.jobs) <= set(blocker.leading_jobs)
    return is_bare_count and share > (NEARLY_ALL if problem.jobs else MOST)


def _is_same_incident(problem: Problem, cause: Problem) -> bool:
    """News must not vanish behind what is old, nor what goes on behind what has ended."""
    if problem.incident is None or (problem.kind, problem.incident) != (cause.kind, cause.incident):
        return False
    return problem.state == cause.state or (not cause.has_ended and (cause.is_new or not problem.is_new))


def _is_due_to_waits(problem: Problem, cause: Problem) -> bool:
    """Whole runs got slower or quicker, though no job did, while their jobs waited for runners."""
    is_of_whole_runs = problem.family == SLOW and not problem.leading_jobs
    shares_pipeline = problem.project == cause.project and not set(problem.pipelines).isdisjoint(cause.pipelines)
    return is_of_whole_runs and cause.family == WAITING and shares_pipeline


def _least_share(problem: Problem, cause: Problem) -> float:
    """More than this share of a problem's runs must show the cause too.

    Where their states differ, that must be nearly all of them.
    """
    if problem.state == cause.state or (problem.state == "ongoing" and not cause.has_ended):
        return MOST
    return NEARLY_ALL if cause.is_new else 1


def _is_symptom(problem: Problem, cause: Problem) -> bool:
    """Whether the cause's sentence tells the problem too. In the main, that is so if they show in the same runs."""
    if any(test(problem, cause) for test in (_is_same_in_another_lane, _is_same_incident, _is_due_to_waits)):
        return True
    share = problem.share_in(cause)
    if problem.blocks_release or not share:
        return False
    if cause.blocks_release:
        return _is_part_of_blocker(problem, cause, share)
    if set(problem.jobs) & set(cause.jobs):
        goes_on_alone = cause.has_ended and not problem.has_ended
        return share > NEARLY_ALL if goes_on_alone else max(share, cause.share_in(problem)) > MOST
    if problem.family == WAITING and (problem.pools or cause.pools):
        return share > MOST and bool(set(problem.pools) & set(cause.pools))
    if problem.family == SLOW:  # Jobs that differ only in a version go by one name.
        return share > MOST and (problem.kind, problem.subject) == (cause.kind, cause.subject)
    is_sibling = (problem.kind, problem.pipelines) == (cause.kind, cause.pipelines)
    is_of_whole_runs = not (problem.jobs or problem.incident)
    ends = problem.course.ended_at, cause.course.ended_at
    if is_of_whole_runs and ends[0] and ends[1] and abs(ends[0] - ends[1]) < timedelta(days=1):
        share = max(share, cause.share_in(problem))  # They ended together, though one may be told from further back.
    return (is_sibling or is_of_whole_runs) and share > _least_share(problem, cause)


def _end_if_jobs_have_left(scope: Scope, problem: Problem) -> None:
    """Nothing is left to mend in a job that its pipeline no longer has."""
    own = (job for job in scope.jobs if job.project == problem.project and job.pipeline in problem.pipelines)
    jobs = [job for job in own if job.job in problem.jobs]
    if jobs and not problem.course.ended_at and all(has_left(scope, job) for job in jobs):
        problem.course.ended_at = from_ms(int(max(scope.jobs[job].at[-1] for job in jobs)))
        problem.predicate = [problem.predicate, f". It has not run since {scope.day(problem.course.ended_at)}"]


def _complete(scope: Scope, problems: list[Problem]) -> list[Problem]:
    """Gives each problem its runs, its state and its owner."""
    keys = set[int]().union(*(problem.run_keys for problem in problems))
    rows = scope.query.unfiltered().rows(_RUNS, keys=list(map(int, keys))) if keys else []
    runs = [ShownRun(**row) for row in rows]
    for problem in problems:
        problem.runs = [run for run in runs if run.run_key in problem.run_keys]
        _end_if_jobs_have_left(scope, problem)
        problem.state = problem.course.state(scope, problem.project)
        problem.owner = scope.query.config.project(problem.project).team_of(
            tests=problem.tests,
            jobs=problem.jobs or problem.leading_jobs,
            pools=problem.pools,
            pipelines=problem.pipelines,
        )
    return problems


def problems_of(scope: Scope) -> list[Problem]:
    """All problems of a period. What blocks a release comes first, and then what costs most."""
    # The kinds come in the order in which they explain each other.
    by_kind = [list(find(scope)) for find in KINDS]
    _complete(scope, [problem for of_kind in by_kind for problem in of_kind])
    listed: list[Problem] = []
    for of_kind in by_kind:
        for problem in sorted(of_kind, key=lambda one: -one.weight):
            causes = (one for one in listed if any(_is_symptom(problem, part) for part in (one, *one.siblings)))
            if cause := next(causes, None):
                cause.symptoms.append(problem)
                if problem.worsens_cause and not cause.is_new:
                    cause.state = "worse"
            else:
                listed.append(problem)
    listed += _complete(scope, list(unexplained(scope, listed)))
    return sorted(listed, key=lambda one: (not one.blocks_release, -one.weight, one.project, one.subject))


def period_of_selection(query: Query, period: str | None) -> Period:
    """The period that is named, or that the filters give, or else that of the weekly report."""
    if period and query.since:
        raise UsageError("Give either a period or since, not both.")
    if period:
        return period_named(query, period)
    if not (query.since or query.until):
        return default_week(query)
    zone = query.config.timezone
    end = (query.until or query.now).astimezone(zone)
    return Stretch.between((query.since or end - timedelta(weeks=1)).astimezone(zone), end)


def problems(query: Query, period: str | None) -> pd.DataFrame:
    scope = Scope.of(query, period_of_selection(query, period))
    attributes = "project kind subject state runner_h waited_h runs_failed owner text url blocks_release"
    rows = [
        {
            **{name: getattr(problem, name) for name in attributes.split()},
            "since": problem.course.since,
            "ended_at": problem.course.ended_at,
            "run_ids": [run.run_id for run in problem.runs],
            "symptoms": [symptom.text for symptom in problem.symptoms],
        }
        for problem in problems_of(scope)
    ]
    columns = """project kind subject state since ended_at runner_h waited_h runs_failed owner text url run_ids
        blocks_release symptoms"""
    kinds = {"time": "since ended_at", "float64": "runner_h waited_h", "object": "run_ids symptoms"}
    frame = frame_of(rows, columns, int64="runs_failed", bool="blocks_release", **kinds)
    frame.attrs["window"] = str(scope.period)
    return frame
