"""A large change in a headline figure that no other problem explains."""

from collections.abc import Iterator

from ciquery.core.text import Exact, plural
from ciquery.inference.guess import MOST
from ciquery.metrics.stats.proportions import fisher_p
from ciquery.problems import figures
from ciquery.problems.course import SIGNIFICANCE, Course
from ciquery.problems.figures import Figure, Reading
from ciquery.problems.problem import FAILING, Picture, Problem
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Place, Tries, joined

LARGE_RATE_CHANGE, LARGE_RATIO = 0.1, 1.5
LEAST_CHANGE = {figures.WAIT: 600, figures.HOURS: 10}
LEAST_PUSHES = 20
_LANE_OF = {figures.TRUNK_RATE: "trunk", figures.REVIEW_RATE: "pull_request", figures.WAIT: "pull_request"}
_SUBJECTS = {
    figures.TRUNK_RATE: "The failure rate on the trunk",
    figures.REVIEW_RATE: "The failure rate of pull requests",
}
_SUBJECTS |= {figures.WAIT: "A contributor's wait", figures.HOURS: "The use of runners"}


def _is_large(label: str, before: Reading, now: Reading) -> bool:
    change = abs(now.value - before.value)
    if label in LEAST_CHANGE:
        is_sure = label != figures.WAIT or min(before.row.n, now.row.n) >= LEAST_PUSHES
        return is_sure and change >= max(LEAST_CHANGE[label], (LARGE_RATIO - 1) * min(now.value, before.value))
    p_value = fisher_p(before.row.failed, before.row.passed, now.row.failed, now.row.passed)
    return change >= LARGE_RATE_CHANGE and p_value < SIGNIFICANCE


def _is_explained(label: str, before: Reading, now: Reading, run_keys: set[int], news: list[Problem]) -> bool:
    """The news that go the same way account for most of it."""
    change = abs(now.value - before.value)
    if label == figures.HOURS:
        return sum(abs(one.runner_h or 0) for one in news) > MOST * change
    if label == figures.WAIT:
        return any(one.family != FAILING and now.row.pipeline in one.pipelines for one in news)
    hit = set[int]().union(*(one.run_keys for one in news if one.family == FAILING))
    return len(hit & run_keys) > MOST * change * min(one.row.failed + one.row.passed for one in (before, now))


def _bears_on(scope: Scope, problem: Problem, has_risen: bool) -> bool:
    """What came in the middle of the period before, or came and went in this one, has raised a figure too."""
    is_recent = problem.is_new or (problem.course.since or scope.period.start) >= scope.before.period.start
    return is_recent and (problem.kind != "speedup" if has_risen else problem.state == "ended")


def _where_rates_changed(scope: Scope, places: dict[Place, Tries], change: float) -> str | None:
    """None if the pipelines fail as they did, and only their mix has changed."""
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


def _problem(scope: Scope, project: str, figure: Figure, told: list[Problem]) -> Problem | None:
    label, (before, now) = figure.label, map(figure.readings.get, scope.trend_periods[-2:])
    if not (before and now and before.is_comparable and now.is_comparable and _is_large(label, before, now)):
        return None
    has_risen, pipeline = now.value > before.value, now.row.pipeline if label == figures.WAIT else None
    places = {
        place: own[~own.is_cancelled] if label not in LEAST_CHANGE else own
        for place, own in scope.runs.items()
        if place.project == project and not place.is_chore and _LANE_OF.get(label, place.lane) == place.lane
        if pipeline in (None, place.pipeline)
    }
    parts, news = (
        list(places.values()),
        [one for one in told if one.project == project and _bears_on(scope, one, has_risen)],
    )
    if not parts or _is_explained(label, before, now, set((tries := joined(parts)).run_key.tolist()), news):
        return None
    shown, earlier = scope.within(tries), scope.before.within(tries)
    if pipeline and abs(shown.bad.mean() - earlier.bad.mean()) > 2 * LARGE_RATE_CHANGE:
        return None  # A failure comes sooner than a pass, so the wait follows the failure rate.
    text = f"{'rose' if has_risen else 'fell'} to {now.text}{' hours' if label == figures.HOURS else ''}"
    text += f" for {pipeline}" if pipeline else ""
    text += f", from {before.text} the {scope.period.unit} before"
    if label == figures.HOURS:
        text += f", with {plural(len(shown), 'run')} against {len(earlier):,}"
    if is_rate := label not in LEAST_CHANGE:
        if (where := _where_rates_changed(scope, places, now.value - before.value)) is None:
            return None
        text += where
    return Problem(
        "figure",
        "figure",
        project,
        _SUBJECTS[label],
        text,
        Course(scope.period.start, None if has_risen else scope.period.start),
        set((shown[shown.bad] if is_rate and has_risen else shown).run_key.tolist()),
        Picture(tries[~tries.is_cancelled], "These runs", "failed"),
        now.value - before.value if label == figures.HOURS else None,
        (now.value - before.value) * now.row.n / 3600 if pipeline else None,
        pipelines=[pipeline] if pipeline else [],
        filters={"project": Exact(project)},
        remedy="",
        other_losses=round(abs(now.value - before.value) * len(shown)) if is_rate else 0,
    )


def unexplained(scope: Scope, told: list[Problem]) -> Iterator[Problem]:
    for project in () if scope.in_progress else dict.fromkeys(place.project for place in scope.runs):
        own = (figure for figure in figures.figures_of(scope, project) if figure.label in _SUBJECTS)
        yield from filter(None, (_problem(scope, project, figure, told) for figure in own))
