"""A large change in a headline figure that no other problem explains."""

from collections.abc import Iterator
from statistics import median

from ciquery.core.text import Exact, plural
from ciquery.inference.guess import MOST
from ciquery.metrics.stats.proportions import fisher_p
from ciquery.problems import figures
from ciquery.problems.course import SIGNIFICANCE, Course
from ciquery.problems.figures import Figure, Reading
from ciquery.problems.problem import FAILING, Picture, Problem, bad_runs
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Place, Tries, decided, joined, pass_rate

LARGE_RATE_CHANGE, LARGE_RATIO = 0.1, 1.5
LEAST_CHANGE = {figures.WAIT: 600, figures.HOURS: 10}
"""In seconds and in hours."""
LEAST_PUSHES = 20
_RATES = (figures.TRUNK_RATE, figures.REVIEW_RATE)
_LANE_OF = {figures.TRUNK_RATE: "trunk", figures.REVIEW_RATE: "pull_request", figures.WAIT: "pull_request"}
_SUBJECTS = {
    figures.TRUNK_RATE: "The failure rate on the trunk",
    figures.REVIEW_RATE: "The failure rate of pull requests",
    figures.WAIT: "A contributor's wait",
    figures.HOURS: "The use of runners",
}


def _is_large(label: str, before: Reading, now: Reading) -> bool:
    change = abs(now.value - before.value)
    if label not in _RATES:
        is_sure = label != figures.WAIT or min(before.row.n, now.row.n) >= LEAST_PUSHES
        return is_sure and change >= max(LEAST_CHANGE[label], (LARGE_RATIO - 1) * min(now.value, before.value))
    p_value = fisher_p(before.row.failed, before.row.passed, now.row.failed, now.row.passed)
    return change >= LARGE_RATE_CHANGE and p_value < SIGNIFICANCE


def _is_explained(label: str, before: Reading, now: Reading, run_keys: set[int], news: list[Problem]) -> bool:
    """Whether the problems that push the figure the same way account for most of its change."""
    change = abs(now.value - before.value)
    if label == figures.HOURS:
        return sum(abs(one.runner_h or 0) for one in news) > MOST * change
    if label == figures.WAIT:
        return any(one.family != FAILING and now.row.pipeline in one.pipelines for one in news)
    hit = set[int]().union(*(part.run_keys for one in news if one.family == FAILING for part in (one, *one.siblings)))
    return len(hit & run_keys) > MOST * change * min(one.row.failed + one.row.passed for one in (before, now))


def _bears_on(scope: Scope, problem: Problem, has_risen: bool) -> bool:
    """Whether the problem can have moved a figure this way.

    One that came in the middle of the period before, or that came and went in this one, has raised it too.
    """
    is_recent = problem.is_new or (problem.course.since or scope.period.start) >= scope.before.period.start
    return is_recent and (problem.kind != "speedup" if has_risen else problem.has_ended)


def _where_rates_changed(scope: Scope, places: dict[Place, Tries], change: float) -> str | None:
    """A clause on which pipelines fail more or less; None if they fail as they did, and only their mix changed."""
    sides = {place.pipeline: (scope.before.within(own), scope.within(own)) for place, own in places.items()}
    runs = sum(len(now) for _, now in sides.values())
    shares = {
        name: (now.bad.mean() - before.bad.mean()) * len(now) / runs / change
        for name, (before, now) in sides.items()
        if len(before) and len(now)
    }
    if sum(shares.values()) <= MOST:
        return None
    leader = max(shares, key=shares.__getitem__)
    return f", mostly in {leader}" if shares[leader] > MOST else ", across several pipelines"


def _runs_behind(scope: Scope, project: str, label: str, pipeline: str | None) -> dict[Place, Tries]:
    """The runs from which a figure is worked out."""
    return {
        place: decided(runs) if label in _RATES else runs
        for place, runs in scope.runs.items()
        if place.project == project and not place.is_chore
        if _LANE_OF.get(label) in (None, place.lane) and pipeline in (None, place.pipeline)
    }


def _is_back_to_normal(figure: Figure, before: Reading, now: Reading) -> bool:
    """Whether it has only risen because the period before was unusually low."""
    earlier = [one.value for one in list(figure.readings.values())[:-2] if one.is_comparable]
    return len(earlier) >= 3 and now.value > before.value and median(earlier) > (before.value + now.value) / 2


def _problem(scope: Scope, project: str, figure: Figure, listed: list[Problem]) -> Problem | None:
    label = figure.label
    before, now = map(figure.readings.get, scope.trend_periods[-2:])
    if not (before and now and before.is_comparable and now.is_comparable and _is_large(label, before, now)):
        return None
    is_mostly_known = all(scope.covered(project, period) > MOST for period in scope.trend_periods[-2:])
    if not is_mostly_known or _is_back_to_normal(figure, before, now):
        return None
    change = now.value - before.value
    pipeline = now.row.pipeline if label == figures.WAIT else None
    if not (places := _runs_behind(scope, project, label, pipeline)):
        return None
    tries = joined(places.values())
    news = [problem for problem in listed if problem.project == project and _bears_on(scope, problem, change > 0)]
    if _is_explained(label, before, now, set(tries.run_key.tolist()), news):
        return None
    shown, earlier = scope.within(tries), scope.before.within(tries)
    if pipeline and abs(pass_rate(shown) - pass_rate(earlier)) > 2 * LARGE_RATE_CHANGE:
        return None  # A failure comes sooner than a pass, so the wait follows the failure rate.
    text = f"{'rose' if change > 0 else 'fell'} to {now.text}{' hours' if label == figures.HOURS else ''}"
    text += f" for {pipeline}" if pipeline else ""
    text += f", from {before.text} the {scope.period.unit} before"
    if label == figures.HOURS:
        text += f", with {plural(len(shown), 'run')} against {len(earlier):,}"
    if label in _RATES:
        if (where := _where_rates_changed(scope, places, change)) is None:
            return None
        text += where
    return Problem(
        kind="figure",
        family="figure",
        project=project,
        subject=_SUBJECTS[label],
        predicate=text,
        course=Course(scope.period.start, ended_at=None if change > 0 else scope.period.start),
        run_keys=bad_runs(shown) if label in _RATES and change > 0 else set(shown.run_key.tolist()),
        picture=Picture(decided(tries), "These runs", "failed"),
        runner_h=change if label == figures.HOURS else None,
        waited_h=change * now.row.n / 3600 if pipeline else None,
        pipelines=[pipeline] if pipeline else [],
        filters={"project": Exact(project)},
        is_fixable=False,
        # Runners are also used less in a quiet week, or when a failure stops the runs early.
        is_minor=label == figures.HOURS and change < 0,
        extra_failed_runs=round(abs(change) * len(shown)) if label in _RATES else 0,
    )


def unexplained(scope: Scope, listed: list[Problem]) -> Iterator[Problem]:
    """The large changes that the `listed` problems do not account for."""
    if scope.in_progress:
        return
    for project in dict.fromkeys(place.project for place in scope.runs):
        for figure in figures.figures_of(scope, project):
            if figure.label in _SUBJECTS and (problem := _problem(scope, project, figure, listed)):
                yield problem
