"""Steps, jobs and pipelines that got slower. A large speed-up is good news, like a problem that ended."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np

from ciquery.core.inline import Inline
from ciquery.core.text import duration, is_missing
from ciquery.core.times import DAY, Stretch, from_ms, to_ms
from ciquery.inference.guess import NOTABLE_SHARE
from ciquery.metrics.commits import with_trunk_ranges
from ciquery.metrics.slowdowns.rows import RATE_DAYS
from ciquery.problems.change_wording import WeeklyCost, change_predicate, commits_link, subject_in_place, weekly_cost
from ciquery.problems.course import Course
from ciquery.problems.problem import SLOW, Picture, Problem, filters_of, float_or_none
from ciquery.problems.scope import TRIVIAL_SHARE, Scope
from ciquery.problems.tries import tries_of

LARGE_SPEEDUP = 0.2
MINOR_S, MINOR_SHARE = 300, 0.05
"""A change of fewer seconds than this must cost this share of all runner-hours to reach the first screen."""


def _growth(row: Any) -> float:
    """As a share. Where work moved, it is that of the whole run: of its length, or else of its jobs' sum."""
    if row.kind != "moved":
        return float(row.after_s / max(row.before_s, 1) - 1)
    shares = np.nan_to_num([row.run_after_s / row.run_before_s - 1, row.total_after_s / row.total_before_s - 1])
    return next((float(share) for share in shares if abs(share) >= NOTABLE_SHARE), 0)


def _course_of(row: Any, is_slower: bool) -> Course:
    """A speed-up has ended as soon as it came: nothing about it is left to fix."""
    ended_at = None if is_missing(row.ended_at) else row.ended_at
    times, _ = row.points
    # A drift that began with the first run that was looked at may be older.
    is_start_known = row.kind != "drift" or to_ms(row.changed_at) > times[0] + DAY
    return Course(
        since=row.changed_at,
        ended_at=ended_at if is_slower else row.changed_at,
        is_start_known=is_start_known,
        is_just_noticed=row.is_new,
    )


def _are_runs_missing(scope: Scope, row: Any) -> bool:
    """Whether the weeks from which the cost is worked out have large gaps."""
    end = scope.period.end
    start = max(end - timedelta(days=RATE_DAYS), from_ms(int(row.points[0][0])).astimezone(end.tzinfo))
    return not scope.is_well_covered(row.project, Stretch.between(start, end))


def _predicate(scope: Scope, row: Any, course: Course) -> Inline:
    if not is_missing(row.ended_at):
        text = f"is no longer slow since {scope.day(row.ended_at)}. It had gone from {duration(row.before_s)}"
        return f"{text} to {duration(row.after_s)} on {scope.day(row.changed_at)}"
    day = course.since_in_words(scope).removeprefix("since ")
    text = change_predicate(scope.names, row, day)
    commits = commits_link(scope.query, row)
    return [text, ". The cause is ", commits] if commits else text


def _gain(row: Any, cost: WeeklyCost | None) -> str:
    if cost:
        return f"Going back to the old speed would save {cost.hours} {cost.unit} a week{cost.company}."
    lost_s = max(min(row.after_s, row.newest_s) - row.before_s, 0)
    return f"Going back to the old speed would save {duration(lost_s)} each time."


def _cost_note(row: Any, cost: WeeklyCost | None) -> str:
    if not cost or not is_missing(row.ended_at):
        return ""
    return f"That {'saves' if row.hours_per_week < 0 else 'costs'} {cost.hours} {cost.unit} a week{cost.company}"


def _problem(scope: Scope, row: Any, hours: float | None, is_slower: bool) -> Problem:
    course = _course_of(row, is_slower)
    changes = scope.changes[scope.changes["cause"] == row.cause]
    subject = subject_in_place(scope.names, row)
    times, seconds = row.points
    points = tries_of(at=times, run_key=np.zeros(len(times)), bad=np.zeros(len(times), bool), seconds=seconds)
    least_share = MINOR_SHARE if abs(row.after_s - row.before_s) < MINOR_S else TRIVIAL_SHARE
    cost = weekly_cost(scope.names, row, scope.changes, _are_runs_missing(scope, row))
    return Problem(
        kind="slowdown" if is_slower else "speedup",
        family=SLOW,
        project=row.project,
        subject=subject,
        predicate=_predicate(scope, row, course),
        course=course,
        run_keys=set(row.run_keys),
        picture=Picture(points, f"How long {subject} took"),
        runner_h=None if row.level == "pipeline" else hours,
        waited_h=hours if row.level == "pipeline" else None,
        pipelines=list(changes["pipeline"].unique()),
        leading_jobs=list(changes["job"].dropna()),
        filters=filters_of(row, "pipeline", "lane", "job", "step"),
        is_fixable=row.kind != "moved",
        is_minor=row.kind != "moved" and abs(hours or 0) < least_share * scope.runner_hours_of(row.project),
        cost_note=_cost_note(row, cost),
        predict_gain=partial(_gain, row, cost),
    )


def changes(scope: Scope) -> Iterator[Problem]:
    for row in with_trunk_ranges(scope.query, scope.duration_causes).itertuples():
        hours = float_or_none(row.hours_per_week * scope.weeks)
        if row.kind == "moved":  # Somebody meant it, so it is news once, whatever it costs.
            is_worth_telling = row.is_new
        else:
            is_worth_telling = hours is None or not scope.is_trivial(row.project, hours)
        growth = _growth(row)
        if is_worth_telling and (growth > 0 or (growth <= -LARGE_SPEEDUP and row.is_new)):
            yield _problem(scope, row, hours, is_slower=growth > 0)
