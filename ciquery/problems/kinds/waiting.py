"""Work that is starved of runners. A fleet, or a group of jobs that wait together, is one problem."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ciquery.core.text import Exact, amount, duration, percent, plural
from ciquery.core.times import DAY, to_ms
from ciquery.inference.guess import ENOUGH_CASES, MOST, NOTABLE_SHARE
from ciquery.metrics.machines import machines
from ciquery.metrics.queues import STARVED_S
from ciquery.metrics.shortages import is_starved
from ciquery.metrics.what_if import what_if
from ciquery.problems.course import LONG_RECOVERY, Course, baseline_of, follow, is_worse
from ciquery.problems.failure_wording import so_many_of
from ciquery.problems.names import some_of
from ciquery.problems.problem import WAITING, Picture, Problem, bad_runs
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Job, Tries, marked, tries_of

LONG = f"{STARVED_S // 60} minutes or more"
AT_ONCE_S = 10
WORSE_WAITS = 2
"""Waits swing more than failures do, so their median must double."""


def _as_tries(waits: pd.DataFrame) -> Tries:
    """A wait is bad if it is long."""
    waits = waits.dropna(subset="run_at")
    seconds = waits["queue_s"].to_numpy(float)
    return tries_of(
        at=waits["run_at"].dt.as_unit("ms").astype("int64"),
        run_key=waits["run_key"],
        bad=seconds >= STARVED_S,
        seconds=seconds,
        never_served=waits["never_served"].to_numpy(bool),
    )


def waits_for_pools(scope: Scope, project: str, pools: list[str]) -> Tries:
    return _as_tries(scope.waits[(scope.waits["project"] == project) & scope.waits["pool"].isin(pools)])


def _waits_of(scope: Scope, shortage: Any) -> Tries:
    if shortage.kind != "jobs":
        return waits_for_pools(scope, shortage.project, shortage.pools)
    members = pd.DataFrame(shortage.members, columns=["pipeline", "job"]).assign(project=shortage.project)
    return _as_tries(scope.waits[scope.waits["job"].isin(members["job"])].merge(members))


def _is_mostly_in_vain(waits: Tries) -> bool:
    """Whether most of the long waits ended without a runner. That is a runner missing, rather than too few."""
    return bool(waits.never_served.sum() > MOST * waits.bad.sum())


def _take_turns(scope: Scope, shortage: Any) -> bool:
    """Whether most long waits ended the moment that a job ended which had been asked for with them, in their run."""
    if shortage.kind != "jobs":
        return False  # A pool's machine takes the next job just as quickly.
    waits = scope.waits[(scope.waits["project"] == shortage.project) & (scope.waits["run_at"] >= scope.period.start)]
    own = waits.merge(pd.DataFrame(shortage.members, columns=["pipeline", "job"]))
    long_waits = own[own["queue_s"] >= STARVED_S].reset_index()
    pairs = long_waits.merge(waits, on="run_key", suffixes=("", "_other"))
    asked_apart = (pairs["asked_at"] - pairs["asked_at_other"]).dt.total_seconds()
    after_its_end = asked_apart + pairs["queue_s"] - pairs["queue_s_other"] - pairs["duration_s_other"]
    follows = (asked_apart.abs() <= AT_ONCE_S) & after_its_end.between(0, AT_ONCE_S)
    return bool(pairs.loc[follows, "index"].nunique() > MOST * len(long_waits))


def _one_more_machine(scope: Scope, fleet: Any) -> str | None:
    during = scope.during.where(project=Exact(fleet.project))
    for busiest in machines(during).query("fleet == @fleet.name").nlargest(1, "busy_h")["runner"]:
        replays = what_if(during, {}, {busiest: 1}).query("is_changed")
        if len(replays) and replays["after_waited_h"].notna().all():
            share = 1 - replays["after_waited_h"].sum() / replays["replayed_waited_h"].sum()
            if share >= NOTABLE_SHARE:
                hours = f"{amount(fleet.waited_h)} hours that its jobs waited"
                return f"One more machine like {busiest} would cut the {hours} by about {percent(share)}."
    return None


def _gain(scope: Scope, shortage: Any, waits: Tries, take_turns: bool) -> str:
    if _is_mostly_in_vain(waits):
        return "Until a runner takes these jobs, they give no result."
    if shortage.kind == "fleet" and (predicted := _one_more_machine(scope, shortage)):
        return predicted
    hours = plural(waits.seconds.sum() / 3600, "hour")
    if take_turns:
        return f"Running side by side would cut the {hours} that they waited {scope.this_period}."
    # Without a pool, little else tells a lack of runners from a limit that the workflow sets itself.
    doubt = ", unless the workflow itself makes them take turns" if shortage.kind == "jobs" else ""
    return f"More runners would cut the {hours} that these jobs waited {scope.this_period}{doubt}."


def _subject(scope: Scope, shortage: Any) -> str:
    if shortage.kind == "jobs":
        jobs = (Job(shortage.project, pipeline, job, job) for pipeline, job in shortage.members)
        pipelines = len({pipeline for pipeline, _ in shortage.members})
        spread = f" of {pipelines} pipelines" if pipelines > 2 else ""
        return some_of(list(map(scope.names.in_pipeline, jobs)), "job", most=1) + spread
    if len(shortage.pools) == 1:
        return f"Jobs for the pool “{shortage.pools[0]}”"
    return (
        f"Jobs for {len(shortage.pools)} pools that share {plural(len(shortage.machines), 'machine')} ({shortage.name})"
    )


def _median(waits: Tries) -> str:
    return duration(float(np.median(waits.seconds)))


def _still_waits(scope: Scope, course: Course, tries: Tries, awaited: str) -> str:
    """Tells the median wait where that is long, and else how many waited long."""
    now = scope.within(tries)
    before, label = baseline_of(scope, tries)
    unserved = int(now.never_served.sum())
    if _is_mostly_in_vain(now):
        text = f"got no runner in {so_many_of(marked(now, now.never_served), 'try')}"
        text += f", which were given up after {_median(now[now.never_served])}"
        earlier, unserved = f"{before.never_served.sum():,} of {len(before):,}", 0
    elif np.median(now.seconds) >= STARVED_S:
        text = f"waited a median of {_median(now)} for {awaited}"
        earlier = _median(before) if len(before) else ""
    else:
        text = f"waited {LONG} for {awaited} in {so_many_of(now, 'try')}"
        earlier = f"{before.bad.sum():,} of {len(before):,}"
    if len(before) >= ENOUGH_CASES and (course.has_grown or not course.was_there_before):
        text += f" ({label}: {earlier})"
    text += f"; {plural(unserved, 'try')} never got one" if unserved else ""
    last_long = np.flatnonzero(now.bad)[-1]
    if (later := len(now) - last_long - 1) >= LONG_RECOVERY:
        text += f"; none of the last {later:,} waited long, from {scope.day(now.at[last_long + 1])} on"
    return text


def _is_served_again(course: Course, now: Tries) -> bool:
    """Queues empty every weekend, so it takes days, and a good part of the work, to show that a shortage is over.

    A runner that was missing is back as soon as every job gets one.
    """
    if not course.ended_at:
        return False
    calm = now[now.at >= to_ms(course.ended_at)]
    if _is_mostly_in_vain(now):
        return not calm.never_served.any()
    return bool(len(calm) >= len(now) / 3 and np.ptp(calm.at) >= 2 * DAY)


def _waits_have_grown(now: Tries, before: Tries) -> bool:
    """It goes by the figure that the sentence shows: the median where that is long, and else the long waits' share."""
    if len(before) < ENOUGH_CASES:
        return False
    if np.median(now.seconds) >= STARVED_S:
        return bool(np.median(now.seconds) >= WORSE_WAITS * np.median(before.seconds))
    return is_worse(now, before)


def _most_grown_first(scope: Scope, shortage: Any) -> list[tuple[str, str]]:
    """News of a group of jobs is told by the name of its first member, so that must be one that changed."""
    is_asked = (scope.waits["project"] == shortage.project) & (scope.waits["run_at"] >= scope.before.period.start)
    long_waits = scope.waits[is_asked & (scope.waits["queue_s"] >= STARVED_S)]
    signs = pd.Series(np.where(long_waits["run_at"] >= scope.period.start, 1, -1), long_waits.index)
    growth = signs.groupby([long_waits["pipeline"], long_waits["job"]]).sum()
    return sorted(shortage.members, key=lambda member: -growth.get(member, 0))


def _problem(scope: Scope, shortage: Any, is_over: bool) -> Problem | None:
    """The `shortage` is a row of this period's shortages or, if it `is_over`, of those of the period before."""
    tries = _waits_of(scope, shortage)
    now, before = scope.within(tries), scope.before.within(tries)

    def is_problem(waits: Tries) -> bool:
        is_now = len(now) and waits.at[0] == now.at[0]
        return not is_over if is_now else is_starved(pd.Series(waits.seconds))

    # A few long waits of single jobs tell nothing of any runner.
    if shortage.kind == "jobs" and (before if is_over else now).bad.sum() < ENOUGH_CASES:
        return None
    if not (followed := follow(scope, tries, is_problem)):
        return None
    course, shown = followed
    if is_over and not course.ended_at:
        return None
    take_turns = False
    if is_over:
        shown = before
        text = f"got runners quickly again, with a median wait of {_median(now)}"
        text += f"; the {scope.period.unit} before, {so_many_of(before, 'try')} waited {LONG}"
    elif _is_served_again(course, now):
        text = f"got runners quickly again after {scope.day(shown.at[-1])}; until then, "
        if _is_mostly_in_vain(shown):
            text += f"{so_many_of(marked(shown, shown.never_served), 'try')} had got none"
        else:
            text += f"{so_many_of(shown, 'try')} had waited {LONG}"
    else:
        shown = now
        course.ended_at = None
        course.is_like_before |= not scope.has_past(shortage.project)  # Queues come and go from day to day.
        course.has_grown = _waits_have_grown(now, baseline_of(scope, tries).tries)
        take_turns = _take_turns(scope, shortage)
        awaited = "their turn after another job of the same run" if take_turns else "a runner"
        text = _still_waits(scope, course, tries, awaited)
        if shortage.kind == "jobs" and (course.has_grown or not course.was_there_before):
            shortage = shortage._replace(members=_most_grown_first(scope, shortage))
    filters: Any = {"project": Exact(shortage.project)}
    if shortage.kind == "jobs":
        pipeline, job = shortage.members[0]
        filters |= {"pipeline": Exact(pipeline), "job": Exact(job)}
    return Problem(
        kind="queue",
        family=WAITING,
        project=shortage.project,
        subject=_subject(scope, shortage),
        predicate=text,
        course=course,
        run_keys=bad_runs(shown),
        picture=Picture(tries, "How long each job waited"),
        waited_h=float(shown.seconds.sum()) / 3600,
        pipelines=list(dict.fromkeys(pipeline for pipeline, _ in shortage.members)),
        leading_jobs=[job for _, job in shortage.members] if shortage.kind == "jobs" else [],
        pools=shortage.pools,
        filters=filters,
        predict_gain=partial(_gain, scope, shortage, shown, take_turns),
    )


def _with_twins(scope: Scope, shortages: pd.DataFrame) -> Iterator[Any]:
    """Jobs that differ only in a version go by one name, so what is said of that name must hold for them all."""
    taken = set[tuple[str, str, str]]()
    for shortage in shortages.itertuples():
        if shortage.kind == "jobs":
            twins = dict.fromkeys(
                (pipeline, twin)
                for pipeline, job in shortage.members
                for twin in (job, *scope.names.twins(Job(shortage.project, pipeline, job, job)))
            )
            shortage = shortage._replace(members=[twin for twin in twins if (shortage.project, *twin) not in taken])
            taken.update((shortage.project, *member) for member in shortage.members)
        if shortage.members:
            yield shortage


def shortages(scope: Scope) -> Iterator[Problem]:
    def parts_of(shortage: Any) -> set[tuple[str, Any]]:
        return {(shortage.project, part) for part in shortage.pools or shortage.members}

    current = list(_with_twins(scope, scope.shortages))
    starved = set[tuple[str, Any]]().union(*map(parts_of, current))
    past = [shortage for shortage in _with_twins(scope, scope.before.shortages) if not parts_of(shortage) & starved]
    yield from filter(None, (_problem(scope, shortage, is_over=False) for shortage in current))
    yield from filter(None, (_problem(scope, shortage, is_over=True) for shortage in past))
