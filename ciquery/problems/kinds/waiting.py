"""Work that is starved of runners: a fleet, a pool or, where the pool is not known, a job with its shards."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ciquery.core.text import Exact, amount, duration, percent, plural
from ciquery.core.times import DAY, to_ms
from ciquery.inference.guess import ENOUGH_CASES, MOST, NOTABLE_SHARE
from ciquery.metrics.machines import machines
from ciquery.metrics.queues import STARVED_S
from ciquery.metrics.shortages import is_starved
from ciquery.metrics.what_if import what_if
from ciquery.problems.course import Course, baseline_of, follow, is_worse
from ciquery.problems.failure_wording import so_many_of
from ciquery.problems.problem import WAITING, Picture, Problem, bad_runs
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Job, Tries, marked, tries_of

LONG = f"{STARVED_S // 60} minutes or more"
AT_ONCE_S = 10
WORSE_WAITS = 2
"""Waits swing more than failures do, so they must double."""
MINOR_SHARE = 0.02
"""Waits are too small for the first screen if their hours are less than this share of all runner-hours."""


class Starved(NamedTuple):
    """What one problem is about."""

    project: str
    subject: str
    waits: pd.DataFrame
    """Its waits in the period, and in the weeks before."""
    pools: list[str]
    fleet: str | None = None
    incident: str | None = None
    """The name of the jobs without a known pool that wait at the same times."""

    @property
    def parts(self) -> set[tuple[str, str]]:
        return {(self.project, part) for part in self.pools or [self.subject]}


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


def _for_pools(scope: Scope, project: str, pools: list[str]) -> pd.DataFrame:
    return scope.waits[(scope.waits["project"] == project) & scope.waits["pool"].isin(pools)]


def waits_for_pools(scope: Scope, project: str, pools: list[str]) -> Tries:
    return _as_tries(_for_pools(scope, project, pools))


def _machines_of(scope: Scope, project: str, fleet: str | None) -> list[str]:
    """The fleet's machines that worked in the period, the busiest first."""
    found = scope.during.shared(machines).query("project == @project and fleet == @fleet")
    return list(found.sort_values("busy_h", ascending=False, kind="stable")["runner"])


def _starved_pools(scope: Scope, shortage: Any) -> Starved:
    project, pools = shortage.project, shortage.pools
    fleet = shortage.name if shortage.kind == "fleet" else None
    subject = f"Jobs for the pool “{pools[0]}”"
    if len(pools) > 1:
        working = _machines_of(scope, project, fleet)
        subject = f"Jobs for {len(pools)} pools that share {plural(len(working), 'machine') if working else 'machines'}"
        subject += f" ({'such as ' if len(working) > 1 else ''}{working[0]})" if working else ""
    return Starved(project, subject, _for_pools(scope, project, pools), pools, fleet)


def _starved_jobs(scope: Scope, shortage: Any) -> Iterator[Starved]:
    """Jobs that differ only in a version go by one name, so what is said of that name must hold for them all."""
    for pipeline, job in shortage.members:
        waits = scope.waits_by_pipeline[shortage.project, pipeline]
        for name in waits["job_group"][waits["job"] == job].tail(1):
            group = Job(shortage.project, pipeline, name, name)
            own = waits[waits["job_group"].isin(scope.names.twins(group))]
            yield Starved(shortage.project, scope.names.in_pipeline(group), own, pools=[], incident=shortage.name)


def _starved_in(scope: Scope, shortages: pd.DataFrame) -> list[Starved]:
    found: dict[tuple[str, str], Starved] = {}
    for shortage in shortages.itertuples():
        for one in _starved_jobs(scope, shortage) if shortage.kind == "jobs" else [_starved_pools(scope, shortage)]:
            found.setdefault(min(one.parts), one)
    return list(found.values())


def _is_mostly_in_vain(waits: Tries) -> bool:
    """Whether most of the long waits ended without a runner. That is a runner missing, rather than too few."""
    return bool(waits.never_served.sum() > MOST * waits.bad.sum())


def _take_turns(scope: Scope, starved: Starved) -> bool:
    """Whether most long waits ended the moment that a job ended which had been asked for with them, in their run."""
    if starved.pools:
        return False  # A pool's machine takes the next job just as quickly.
    long_waits = starved.waits.query("queue_s >= @STARVED_S and run_at >= @scope.period.start").reset_index()
    pairs = long_waits.merge(scope.waits, on="run_key", suffixes=("", "_other"))
    asked_apart = (pairs["asked_at"] - pairs["asked_at_other"]).dt.total_seconds()
    after_its_end = asked_apart + pairs["queue_s"] - pairs["queue_s_other"] - pairs["duration_s"]
    follows = (asked_apart.abs() <= AT_ONCE_S) & after_its_end.between(0, AT_ONCE_S)
    return bool(pairs.loc[follows, "index"].nunique() > MOST * len(long_waits))


def _one_more_machine(scope: Scope, starved: Starved, waits: Tries) -> str | None:
    during = scope.during.where(project=Exact(starved.project))
    for busiest in _machines_of(scope, starved.project, starved.fleet)[:1]:
        replays = what_if(during, {}, {busiest: 1}).query("is_changed")
        if len(replays) and replays["after_waited_h"].notna().all():
            share = 1 - replays["after_waited_h"].sum() / replays["replayed_waited_h"].sum()
            if share >= NOTABLE_SHARE:
                hours = f"{amount(waits.seconds.sum() / 3600)} hours that these jobs waited"
                return f"One more machine like {busiest} would cut the {hours} by about {percent(share)}."
    return None


def _gain(scope: Scope, starved: Starved, waits: Tries) -> str:
    if _is_mostly_in_vain(waits):
        if waits.never_served[-1]:
            return "Until a runner takes these jobs, they give no result."
        return "Those tries gave no result, but the newest one got a runner."
    hours = f"{plural(waits.seconds.sum() / 3600, 'hour')} of waiting, added up over {plural(len(waits), 'try')}"
    return (starved.fleet and _one_more_machine(scope, starved, waits)) or f"A fix could have saved up to {hours}."


def _median(waits: Tries) -> str:
    return duration(float(np.median(waits.seconds)))


def _stranded_since(tries: Tries) -> int | None:
    """The time from which no try has got a runner, if those are enough to tell and an earlier one did."""
    served = np.flatnonzero(~tries.never_served)
    return int(tries.at[served[-1] + 1]) if len(served) and len(tries) - served[-1] > ENOUGH_CASES else None


def _still_waits(scope: Scope, tries: Tries, awaited: str) -> str:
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
        ((day, count),) = Counter(map(scope.day, now.at[now.bad])).most_common(1)
        text += f", most of them on {day}" if count > MOST * now.bad.sum() else ""
    if len(before) >= ENOUGH_CASES:
        text += f" ({label}: {earlier})"
    text += f". {plural(unserved, 'try')} never got a runner" if unserved else ""
    if stranded_since := _stranded_since(tries):
        text += f". None has got one since {scope.day(stranded_since)}"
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
    """It goes by the figure that the sentence shows."""
    if _is_mostly_in_vain(now):
        return is_worse(marked(now, now.never_served), marked(before, before.never_served))
    if np.median(now.seconds) >= STARVED_S:
        return bool(np.median(now.seconds) >= WORSE_WAITS * np.median(before.seconds))
    return bool(now.bad.mean() >= WORSE_WAITS * before.bad.mean()) and is_worse(now, before)


def _problem(scope: Scope, starved: Starved, is_over: bool) -> Problem | None:
    """It was `starved` in this period or, if that `is_over`, only in the period before."""
    tries = _as_tries(starved.waits)
    now, before = scope.within(tries), scope.before.within(tries)

    def is_problem(waits: Tries) -> bool:
        is_now = len(now) and waits.at[0] == now.at[0]
        return not is_over if is_now else is_starved(pd.Series(waits.seconds))

    # A few long waits of single jobs tell nothing of any runner.
    long_ones = (before if is_over else now).bad
    if not starved.pools and long_ones.sum() < max(ENOUGH_CASES, NOTABLE_SHARE * len(long_ones)):
        return None
    if not (followed := follow(scope, tries, is_problem)):
        return None
    course, shown = followed
    if is_over and not course.ended_at:
        return None
    if is_over:
        shown = before
        text = f"got runners quickly again, with a median wait of {_median(now)}"
        text += f"; the {scope.period.unit} before, {so_many_of(before, 'try')} waited {LONG}"
    elif _is_served_again(course, now):
        shown = shown[shown.at >= scope.before.period.span[0]]  # Queues come and go, so older ones are another matter.
        if not shown.bad.any():
            return None
        first, last = scope.day(shown.at[shown.bad][0]), scope.day(shown.at[-1])
        when = f"on {first}" if first == last else f"from {first} to {last}"
        if _is_mostly_in_vain(shown):
            text = f"got no runner in {plural(shown.never_served.sum(), 'try')} {when}. All have got one since"
        else:
            hours = plural(shown.seconds.sum() / 3600, "hour")
            text = f"waited {LONG} in {plural(shown.bad.sum(), 'try')} {when}, {hours} in all. That is over"
    else:
        shown = now
        course.ended_at = None
        course.is_like_before |= not scope.has_past(starved.project)  # Queues come and go from day to day.
        earlier = baseline_of(scope, tries).tries
        course.has_grown = len(earlier) >= ENOUGH_CASES and _waits_have_grown(now, earlier)
        course.has_grown |= (_stranded_since(tries) or 0) >= scope.period.span[0]
        course.is_like_before |= len(earlier) >= ENOUGH_CASES and not course.has_grown
        awaited = "its turn after another job of the same run" if _take_turns(scope, starved) else "a runner"
        text = _still_waits(scope, tries, awaited)
    own = starved.waits[starved.waits["run_at"] >= scope.before.period.start]
    pipelines = list(own.groupby("pipeline")["queue_s"].sum().sort_values(ascending=False, kind="stable").index)
    jobs = [] if starved.pools else sorted(set(own["job"]))
    filters: Any = {"project": Exact(starved.project)}
    if jobs:
        filters |= {"pipeline": Exact(pipelines[0]), "job": Exact(own["job_group"].iloc[-1])}
    waited_h = float(shown.seconds.sum()) / 3600
    return Problem(
        kind="queue",
        family=WAITING,
        project=starved.project,
        subject=starved.subject,
        predicate=text,
        course=course,
        run_keys=bad_runs(shown),
        picture=Picture(tries, "How long each job waited"),
        waited_h=waited_h,
        pipelines=pipelines,
        leading_jobs=jobs,
        pools=starved.pools,
        filters=filters,
        incident=starved.incident and (starved.project, starved.incident),
        is_minor=waited_h < MINOR_SHARE * scope.runner_hours_of(starved.project),
        predict_gain=partial(_gain, scope, starved, shown),
    )


def shortages(scope: Scope) -> Iterator[Problem]:
    current = _starved_in(scope, scope.shortages)
    parts = set[tuple[str, str]]().union(*(one.parts for one in current))
    past = [one for one in _starved_in(scope, scope.before.shortages) if not one.parts & parts]
    yield from filter(None, (_problem(scope, one, is_over=False) for one in current))
    yield from filter(None, (_problem(scope, one, is_over=True) for one in past))
