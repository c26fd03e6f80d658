"""Steps, jobs and pipelines that got slower. A large speed-up is good news, like a problem that ended."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ciquery.core.text import duration, is_missing
from ciquery.core.times import DAY, SECOND
from ciquery.inference.guess import NOTABLE_SHARE
from ciquery.metrics.commits import with_trunk_ranges
from ciquery.problems.change_wording import change_predicate, commits_link, subject_in_place
from ciquery.problems.course import Course
from ciquery.problems.problem import SLOW, Picture, Problem, filters_of, known
from ciquery.problems.scope import Scope
from ciquery.problems.tries import tries_of

LARGE_SPEEDUP = 0.2


def _growth(row: Any) -> float:
    """As a share. Where work moved, it is that of the whole run: of its length, or else of its jobs' sum."""
    if row.kind != "moved":
        return float(row.after_s / max(row.before_s, 1) - 1)
    shares = np.nan_to_num([row.run_after_s / row.run_before_s - 1, row.total_after_s / row.total_before_s - 1])
    return next((float(share) for share in shares if abs(share) >= NOTABLE_SHARE), 0)


def _problem(scope: Scope, row: Any, is_slower: bool) -> Problem:
    is_over = not is_missing(row.ended_at)
    course = Course(row.changed_at, row.ended_at if is_over else None, is_just_noticed=row.is_new)
    course.ended_at = course.ended_at if is_slower else row.changed_at
    course.is_start_known = row.kind != "drift" or row.changed_at.timestamp() * SECOND > row.points[0][0] + DAY
    day = course.since_in_words(scope).removeprefix("since ")
    text: list[Any] = [change_predicate(scope.names, row, scope.changes, day)]
    if is_over:
        text = [f"is no longer slow since {scope.day(row.ended_at)}. It had gone from {duration(row.before_s)}"]
        text.append(f" to {duration(row.after_s)} on {scope.day(row.changed_at)}")
    elif commits := commits_link(scope.query, row):
        text += [". The cause is ", commits]
    hours = None if (weekly := known(row.hours_per_week)) is None else weekly * scope.weeks
    own, subject = scope.changes[scope.changes["cause"] == row.cause], subject_in_place(scope.names, row)
    times, seconds = row.points
    points = tries_of(at=times, run_key=np.zeros(len(times)), bad=np.zeros(len(times), bool), seconds=seconds)
    return Problem(
        "slowdown" if is_slower else "speedup",
        SLOW,
        row.project,
        subject,
        text,
        course,
        set(row.run_keys),
        Picture(points, f"How long {subject} took"),
        runner_h=None if row.level == "pipeline" else hours,
        waited_h=hours if row.level == "pipeline" else None,
        pipelines=list(own["pipeline"].unique()),
        remedy="" if row.kind == "moved" else "Undoing it",
        leading_jobs=list(own["job"].dropna()),
        filters=filters_of(row, "pipeline", "lane", "job", "step"),
    )


def changes(scope: Scope) -> Iterator[Problem]:
    for row in with_trunk_ranges(scope.query, scope.causes).itertuples():
        growth = _growth(row)
        is_cheap = not is_missing(row.hours_per_week) and scope.is_trivial(
            row.project, row.hours_per_week * scope.weeks
        )
        if row.kind == "moved" and not row.is_new:
            continue  # Somebody meant it, so it is news once, and nothing to fix.
        if (growth > 0 or (growth <= -LARGE_SPEEDUP and row.is_new)) and (row.kind == "moved" or not is_cheap):
            yield _problem(scope, row, growth > 0)
