"""Jobs that fail now and then through no fault of the change: they flake, or run into their time limit."""

from collections.abc import Iterator
from typing import Any

from ciquery.core.text import duration, is_missing, percent, plural
from ciquery.core.times import from_ms
from ciquery.metrics.timeouts import AT_RISK_SHARE
from ciquery.problems.course import Course, follow, is_worse
from ciquery.problems.problem import FAILING, Picture, Problem, bad_hours, bad_runs, filters_of, float_or_none
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Tries, failed_in, marked

MIN_FLAKES = 2


def _course_of(scope: Scope, tries: Tries) -> Course | None:
    """Such failures are too rare for a few passes to show that they are over, so the course has no end."""
    if not (followed := follow(scope, tries, is_problem=lambda _: True)):
        return None
    course, _ = followed
    course.ended_at = None
    return course


def _flaked_in(scope: Scope, row: Any) -> list[int]:
    """The keys of the runs in which the job flaked, in this period and in the one before."""
    earlier = scope.before.flakes.merge(scope.flakes.loc[[row.Index], ["project", "pipeline", "job"]])
    return [*row.run_keys, *earlier["run_keys"].explode()]


def _how_it_flaked(row: Any) -> str:
    return f"it both failed and passed on {row.flakes:,} of {plural(row.commits, 'commit')}"


def flakes(scope: Scope) -> Iterator[Problem]:
    for row in scope.flakes.query("flakes >= @MIN_FLAKES").itertuples():
        runner_h, waited_h = float_or_none(row.wasted_h), float_or_none(row.waited_h)
        tries = scope.tries_of_job(row.project, row.pipeline, row.job)
        if tries is None or scope.is_trivial(row.project, (runner_h or 0) + (waited_h or 0)):
            continue
        tries = failed_in(tries[tries.at >= scope.before.period.span[0]], _flaked_in(scope, row))
        if not (course := _course_of(scope, tries)):
            continue
        subject = scope.names.in_pipeline(row)
        yield Problem(
            kind="flaky",
            family=FAILING,
            project=row.project,
            subject=subject,
            predicate=f"is flaky: {_how_it_flaked(row)}",
            course=course,
            run_keys=set(map(int, row.run_keys)),
            picture=Picture(tries, f"Tries of {subject}", "flaked"),
            runner_h=runner_h,
            waited_h=waited_h,
            pipelines=[row.pipeline],
            jobs=[row.job],
            filters=filters_of(row, "pipeline", "job"),
        )


def mended_flakes(scope: Scope) -> Iterator[Problem]:
    for row in scope.before.flakes.query("flakes >= @MIN_FLAKES").itertuples():
        if (tries := scope.tries_of_job(row.project, row.pipeline, row.job)) is None:
            continue
        now, before = scope.within(tries), failed_in(scope.before.within(tries), row.run_keys)
        if len(now) and not now.bad.any() and before.bad.any() and is_worse(before, now):
            subject = scope.names.in_pipeline(row)
            earlier = f"The {scope.period.unit} before, {_how_it_flaked(row)}"
            yield Problem(
                kind="flaky",
                family=FAILING,
                project=row.project,
                subject=subject,
                predicate=f"passed all {plural(len(now), 'try')}. {earlier}",
                course=Course(from_ms(int(before.at[before.bad][0])), from_ms(int(now.at[0])), is_start_known=False),
                run_keys=bad_runs(before),
                picture=Picture(tries, f"Tries of {subject}", "failed"),
                runner_h=bad_hours(before),
                pipelines=[row.pipeline],
                jobs=[row.job],
                filters=filters_of(row, "pipeline", "job"),
            )


def timeouts(scope: Scope) -> Iterator[Problem]:
    for row in scope.headroom.query("at_risk").itertuples():
        if (tries := scope.tries_of_job(row.project, row.pipeline, row.job)) is None:
            continue
        has_hit = bool(scope.within(tries).timed_out.any())
        came_close = tries.seconds >= AT_RISK_SHARE * row.timeout_s
        tries = marked(tries, tries.timed_out if has_hit else tries.timed_out | came_close)
        shown = scope.within(tries)
        if not shown.bad.any() or not (course := _course_of(scope, tries)):
            continue
        course.is_like_before |= not has_hit and not scope.has_past(row.project)
        limit = "its time limit" + ("" if is_missing(row.timeout_s) else f" of {duration(row.timeout_s)}")
        if has_hit:
            text = f"ran into {limit} in {shown.bad.sum():,} of {plural(len(shown), 'try')}"
        else:
            text = f"came close to {limit}: its longest try took {percent(shown.seconds.max() / row.timeout_s)} of that"
        subject = scope.names.in_pipeline(row)
        yield Problem(
            kind="timeout",
            family=FAILING if has_hit else "at risk",
            project=row.project,
            subject=subject,
            predicate=text,
            course=course,
            run_keys=bad_runs(shown),
            picture=Picture(tries, f"How long {subject} took"),
            runner_h=bad_hours(shown) if has_hit else None,
            pipelines=[row.pipeline],
            jobs=[row.job],
            filters=filters_of(row, "pipeline", "job"),
        )
