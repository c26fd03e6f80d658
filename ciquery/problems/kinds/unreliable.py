"""Jobs that fail now and then through no fault of the change: they flake, or run into their time limit."""

from collections.abc import Iterator
from typing import Any

from ciquery.core.text import duration, is_missing, percent, plural
from ciquery.metrics.timeouts import AT_RISK_SHARE
from ciquery.problems.course import follow
from ciquery.problems.problem import FAILING, Picture, Problem, bad_hours, bad_runs, filters_of, known
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Tries, failed_in, marked

MIN_FLAKES = 2


def _tries_of(scope: Scope, row: Any) -> Tries | None:
    return next((own for job, own in scope.jobs.items() if job[:3] == (row.project, row.pipeline, row.job)), None)


def flakes(scope: Scope) -> Iterator[Problem]:
    for row in scope.flakes.query("flakes >= @MIN_FLAKES").itertuples():
        runner_h, waited_h = known(row.wasted_h), known(row.waited_h)
        if (tries := _tries_of(scope, row)) is None or scope.is_trivial(row.project, (runner_h or 0) + (waited_h or 0)):
            continue
        earlier = scope.before.flakes.merge(scope.flakes.loc[[row.Index], ["project", "pipeline", "job"]])
        tries = failed_in(
            tries[tries.at >= scope.before.period.span[0]], [*row.run_keys, *earlier["run_keys"].explode()]
        )
        if not (found := follow(scope, tries, lambda own: True)):
            continue
        course, subject = found[0], scope.names.in_pipeline(row)
        course.ended_at = None  # Flakes are too rare for a few passes to show that they are over.
        yield Problem(
            "flaky",
            FAILING,
            row.project,
            subject,
            f"is flaky: it both failed and passed on {row.flakes:,} of {plural(row.commits, 'commit')}",
            course,
            set(map(int, row.run_keys)),
            Picture(tries, f"Tries of {subject}", "flaked"),
            runner_h,
            waited_h,
            pipelines=[row.pipeline],
            jobs=[row.job],
            filters=filters_of(row, "pipeline", "job"),
        )


def timeouts(scope: Scope) -> Iterator[Problem]:
    for row in scope.headroom.query("at_risk").itertuples():
        if (tries := _tries_of(scope, row)) is None:
            continue
        has_hit = bool(scope.within(tries).timed_out.any())
        tries = marked(tries, tries.timed_out | (not has_hit and tries.seconds >= AT_RISK_SHARE * row.timeout_s))
        if not (found := follow(scope, tries, lambda own: True)) or not scope.within(tries).bad.any():
            continue
        course, shown, subject = found[0], scope.within(tries), scope.names.in_pipeline(row)
        course.ended_at = None
        limit = "its time limit" + ("" if is_missing(row.timeout_s) else f" of {duration(row.timeout_s)}")
        if has_hit:
            text = f"ran into {limit} in {shown.bad.sum():,} of {plural(len(shown), 'try')}"
        else:
            text = f"came close to {limit}: its longest try took {percent(shown.seconds.max() / row.timeout_s)} of that"
        yield Problem(
            "timeout",
            FAILING if has_hit else "at risk",
            row.project,
            subject,
            text,
            course,
            bad_runs(shown),
            Picture(tries, f"How long {subject} took"),
            bad_hours(shown) if has_hit else None,
            pipelines=[row.pipeline],
            jobs=[row.job],
            filters=filters_of(row, "pipeline", "job"),
        )
