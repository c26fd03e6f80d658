"""Gathers the problems of all kinds, merges the symptoms of one cause, and ranks what is left."""

from datetime import timedelta

import pandas as pd

from ciquery.core.errors import UsageError
from ciquery.core.text import amount, percent, plural
from ciquery.core.times import Period, Stretch
from ciquery.inference.guess import MOST, NEARLY_ALL
from ciquery.metrics.common import default_week, frame_of
from ciquery.metrics.releases import period_named
from ciquery.problems.kinds import KINDS, unexplained
from ciquery.problems.problem import ANY, FAILING, SLOW, WAITING, Problem
from ciquery.problems.scope import Scope
from ciquery.query import Query

_RUNS = """
    SELECT run_key, run_id, url, created_at, outcome, pipeline FROM all_runs
    WHERE run_key IN (SELECT unnest($keys::BIGINT[])) ORDER BY created_at DESC, run_id DESC"""


def _share_in(one: Problem, other: Problem) -> float:
    """Of the runs that show the one, the share that also show the other."""
    is_comparable = one.family in (other.family, ANY)
    return len(one.run_keys & other.run_keys) / max(len(one.run_keys), 1) if is_comparable else 0


def _is_symptom(one: Problem, cause: Problem) -> bool:
    share = _share_in(one, cause)
    # A pipeline's pushes and nightlies on one branch test the same code.
    is_other_lane = not (one.jobs or cause.jobs) and one.family == FAILING and one.project == cause.project
    if (
        is_other_lane
        and (one.subject, one.state) == (cause.subject, cause.state)
        and one.state != "ended"
        and not one.blocks
    ):
        return True
    if one.blocks == 2 or not share:
        return False
    if cause.blocks == 2:  # Any other kind says why it fails, and so is worth its own sentence.
        is_same = one.kind in ("failures", "chronic") and set(one.jobs) <= set(cause.leading_jobs)
        return is_same and share > (NEARLY_ALL if one.jobs else MOST)
    if set(one.jobs) & set(cause.jobs):
        goes_on_alone = cause.state == "ended" and one.state != "ended"
        return share > NEARLY_ALL if goes_on_alone else max(share, _share_in(cause, one)) > MOST
    if one.family == WAITING:
        return share > MOST and bool(set(one.pools) & set(cause.pools))
    if one.family == SLOW:  # Twins, which differ only in a version, go by one name.
        return share > MOST and (one.kind, one.subject) == (cause.kind, cause.subject)
    # What is news must not vanish behind what is not, nor what goes on behind what has ended, unless that is all of it.
    fits_state = one.state == cause.state or (one.state == "ongoing" and cause.state != "ended")
    is_part = not one.jobs or (one.kind, one.pipelines) == (cause.kind, cause.pipelines)
    return is_part and share > (MOST if fits_state else NEARLY_ALL if cause.is_new else 1)


def _complete(scope: Scope, found: list[Problem]) -> list[Problem]:
    keys = set[int]().union(*(one.run_keys for one in found))
    runs = scope.query.unfiltered().rows(_RUNS, keys=list(map(int, keys))) if keys else []
    for one in found:
        one.runs = [run for run in runs if run["run_key"] in one.run_keys]
        one.state = one.course.state(scope, one.project)
        one.owner = scope.query.config.project(one.project).team_of(
            tests=one.tests, jobs=one.jobs or one.leading_jobs, pools=one.pools, pipelines=one.pipelines
        )
    return found


def problems_of(scope: Scope) -> list[Problem]:
    """What blocks a release comes first, and then what costs most."""
    told: list[Problem] = []
    # The kinds come in the order in which they explain each other.
    by_kind = [list(find(scope)) for find in KINDS]
    _complete(scope, [one for own in by_kind for one in own])
    for one in (one for own in by_kind for one in sorted(own, key=lambda one: -one.weight)):
        cause = next((other for other in told if _is_symptom(one, other)), None)
        (cause.symptoms if cause else told).append(one)
    told += _complete(scope, list(unexplained(scope, told)))
    return sorted(told, key=lambda one: (one.blocks < 2, -one.weight, one.project, one.subject))


def costliest(found: list[Problem], count: int) -> list[Problem]:
    """What to fix first, however old. Of two problems in the same runs, one is enough."""
    chosen: list[Problem] = []
    for one in sorted(found, key=lambda one: -one.weight):
        is_open = one.state != "ended" and one.remedy and one.weight > 0
        if is_open and not any(
            one.family == FAILING and _share_in(one, other) > MOST and one.pipelines == other.pipelines
            for other in chosen
        ):
            chosen.append(one)
    return sorted(chosen[:count], key=lambda one: one.blocks < 2)


def _gain_of_speed(scope: Scope, problem: Problem) -> str:
    """Its sentence has the hours already."""
    hours = scope.hours[(scope.hours["project"] == problem.project) & (scope.hours["period"] == scope.period.start)]
    if (
        problem.runner_h
        and problem.runner_h < hours["runner_h"].sum()
        and scope.is_well_covered(problem.project, scope.period)
    ):
        return f"Undoing it would free {percent(problem.runner_h / hours['runner_h'].sum())} of all runner time."
    return "Undoing it would win that time back."


def gain_of(scope: Scope, problem: Problem) -> str:
    """What mending it would gain, as a sentence."""
    if predicted := problem.predict_gain():
        return predicted
    if problem.family == SLOW:
        return _gain_of_speed(scope, problem)
    gains, own = [], [problem, *problem.siblings]
    jobs, runner_h = {job for one in own for job in one.jobs}, sum(one.runner_h or 0 for one in own)
    # A run in which another job failed too would still have failed.
    failed = [set(scope.failed_jobs[run["run_key"]]) for run in problem.runs if run["outcome"] == "failure"]
    if problem.family == FAILING and (count := sum(not jobs or others <= jobs for others in failed)):
        gains.append(plural(count, "failed run"))
    # Where many runs lack their jobs, the known hours are no upper limit.
    if runner_h >= 1 and (jobs or sum(map(bool, failed)) >= NEARLY_ALL * len(failed)):
        gains.append(f"{amount(runner_h)} wasted runner-hours")
    if problem.waited_h and problem.waited_h >= 1:
        gains.append(f"{amount(problem.waited_h)} hours of waiting")
    return f"{problem.remedy} would have saved up to {' and '.join(gains)} {scope.this_period}." if gains else ""


def period_of_selection(query: Query, period: str | None) -> Period:
    """The one that is named, or that the filters give, or else that of the weekly report."""
    zone = query.config.timezone
    if period and query.since:
        raise UsageError("Give either a period or since, not both.")
    if period or not (query.since or query.until):
        return period_named(query, period) if period else default_week(query)
    end = (query.until or query.now).astimezone(zone)
    return Stretch.between((query.since or end - timedelta(weeks=1)).astimezone(zone), end)


def problems(query: Query, period: str | None) -> pd.DataFrame:
    scope = Scope.of(query, period_of_selection(query, period))
    attributes = ("project", "kind", "subject", "state", "runner_h", "waited_h", "runs_failed", "owner", "text", "url")
    rows = [
        {name: getattr(one, name) for name in attributes}
        | {"since": one.course.since, "ended_at": one.course.ended_at, "run_ids": [run["run_id"] for run in one.runs]}
        | {"blocks_release": one.blocks == 2, "symptoms": [other.text for other in one.symptoms]}
        for one in problems_of(scope)
    ]
    columns = """project kind subject state since ended_at runner_h waited_h runs_failed owner text url run_ids
        blocks_release symptoms"""
    kinds = {"time": "since ended_at", "float64": "runner_h waited_h", "object": "run_ids symptoms"}
    frame = frame_of(rows, columns, int64="runs_failed", bool="blocks_release", **kinds)
    frame.attrs["window"] = str(scope.period)
    return frame
