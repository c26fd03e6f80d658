"""Work that is starved of runners. A fleet, or a group of jobs that wait together, is one problem."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ciquery.core.text import Exact, amount, duration, percent, plural
from ciquery.core.times import DAY, to_ms
from ciquery.inference.guess import BRIEF_S, ENOUGH_CASES, NOTABLE_SHARE
from ciquery.metrics import shortages as found_in
from ciquery.metrics.machines import machines
from ciquery.metrics.queues import STARVED_S
from ciquery.metrics.what_if import what_if
from ciquery.problems.course import Course, follow
from ciquery.problems.names import some_of
from ciquery.problems.problem import WAITING, Picture, Problem
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Job, Tries, tries_of

LONG = f"{STARVED_S // 60} minutes or more"
WORSE_WAITS = 2
"""Waits swing more than failures do, so their mean or their median must double."""


def waits_for(scope: Scope, project: str, column: str, names: list[Any]) -> Tries:
    """Of these pools, or of these pairs of pipeline and job."""
    waits = scope.with_lookback.shared(found_in.all_waits)
    own = waits[
        (waits["project"] == project) & waits[column].isin([one[1] for one in names] if column == "job" else names)
    ]
    own = own.merge(pd.DataFrame(names, columns=["pipeline", "job"])) if column == "job" else own
    own = own.dropna(subset="run_at")
    at = own["run_at"].dt.as_unit("ms").astype("int64")
    seconds = own["queue_s"].to_numpy(float)
    return tries_of(at=at, run_key=own["run_key"], bad=seconds >= STARVED_S, seconds=seconds)


def _one_more_machine(scope: Scope, row: Any) -> str | None:
    during = scope.during.where(project=Exact(row.project))
    for busiest in machines(during).query("fleet == @row.name").nlargest(1, "busy_h")["runner"]:
        replays = what_if(during, {}, {busiest: 1}).query("is_changed")
        if len(replays) and replays["after_waited_h"].notna().all():
            share = 1 - replays["after_waited_h"].sum() / replays["replayed_waited_h"].sum()
            if share >= NOTABLE_SHARE:
                hours = f"{amount(row.waited_h)} hours of waiting"
                return f"One more machine like {busiest} would cut its {hours} by about {percent(share)}."
    return None


def _subject(scope: Scope, row: Any) -> str:
    if row.kind == "jobs":
        names = [scope.names.in_pipeline(Job(row.project, pipeline, job, job)) for pipeline, job in row.members]
        return some_of(names, "job", most=1)
    if len(row.pools) == 1:
        return f"Jobs for the pool “{row.pools[0]}”"
    return f"Jobs for {len(row.pools)} pools that share {plural(len(row.machines), 'machine')} ({row.name})"


def _waits(scope: Scope, course: Course, now: Tries, before: Tries) -> str:
    """By the median where that is long, and else by how many waited long."""
    median_s = pd.Series(now.seconds).median()
    is_usual = median_s >= STARVED_S
    text = f"a median of {duration(median_s)}" if is_usual else LONG
    text = f"waited {text} for a runner" + ("" if is_usual else f" in {now.bad.sum():,} of {plural(len(now), 'try')}")
    if len(before) and (course.has_grown or not course.was_there_before):
        earlier = (
            duration(pd.Series(before.seconds).median()) if is_usual else f"{before.bad.sum():,} of {len(before):,}"
        )
        text += f" ({scope.period.unit} before: {earlier})"
    return text


def _problem(scope: Scope, row: Any, is_over: bool) -> Problem | None:
    tries = waits_for(scope, row.project, *(("job", row.members) if row.kind == "jobs" else ("pool", row.pools)))
    now, before = scope.within(tries), scope.before.within(tries)

    def is_starved(own: Tries) -> bool:
        is_now = len(now) and own.at[0] == now.at[0]
        return not is_over if is_now else found_in.is_starved(pd.Series(own.seconds))

    # A few long waits of single jobs tell nothing of any runner.
    if row.kind == "jobs" and (before if is_over else now).bad.sum() < ENOUGH_CASES:
        return None
    if not (found := follow(scope, tries, is_starved)) or (is_over and not found[0].ended_at):
        return None
    course, shown = found
    # Queues empty every weekend, so it takes days, and a good part of the work, to show that a shortage is over.
    calm = now[now.at >= to_ms(course.ended_at)] if course.ended_at else now[:0]
    if not is_over and len(calm) >= len(now) / 3 and np.ptp(calm.at) >= 2 * DAY:
        text = f"waited {LONG} for a runner in {shown.bad.sum():,} of {plural(len(shown), 'try')}"
        text += f" up to {scope.day(shown.at[-1])}; that has ended"
    elif is_over:
        text = f"got runners quickly again, with a median wait of {duration(pd.Series(now.seconds).median())}"
        text += f"; the {scope.period.unit} before, {before.bad.sum():,} of {len(before):,} waited {LONG}"
        shown = before
    else:
        course.ended_at, shown = None, now
        course.has_grown = len(before) > 0 and any(
            average(now.seconds) >= max(WORSE_WAITS * average(before.seconds), BRIEF_S)
            for average in (np.mean, np.median)
        )
        text = _waits(scope, course, now, before)
        text += f"; {plural(row.never_served, 'job')} never got one" if row.never_served else ""
    filters: Any = {"project": Exact(row.project)}
    if row.kind == "jobs":
        filters |= {"pipeline": Exact(row.members[0][0]), "job": Exact(row.members[0][1])}
    return Problem(
        "queue",
        WAITING,
        row.project,
        _subject(scope, row),
        text,
        course,
        set(shown.run_key[shown.bad].tolist()),
        Picture(tries, "How long each job waited"),
        waited_h=float(shown.seconds.sum()) / 3600,
        pipelines=list(dict.fromkeys(pipeline for pipeline, _ in row.members)),
        leading_jobs=[job for _, job in row.members if row.kind == "jobs"],
        pools=row.pools,
        filters=filters,
        remedy="More runners",
        predict_gain=partial(_one_more_machine, scope, row) if row.kind == "fleet" else lambda: None,
    )


def _with_twins(scope: Scope, found: pd.DataFrame) -> Iterator[Any]:
    """Jobs that differ only in a version go by one name, so what is said of that name must hold for them all."""
    told = set[tuple[str, str, str]]()
    for row in found.itertuples():
        if row.kind == "jobs":
            twins = (
                (pipeline, twin)
                for pipeline, job in row.members
                for twin in (job, *scope.names.twins(Job(row.project, pipeline, job, job)))
            )
            row = row._replace(members=[one for one in dict.fromkeys(twins) if (row.project, *one) not in told])
            told.update((row.project, *one) for one in row.members)
        if row.members:
            yield row


def shortages(scope: Scope) -> Iterator[Problem]:
    now = list(_with_twins(scope, scope.shortages))
    starved = {(row.project, part) for row in now for part in row.pools or row.members}
    yield from filter(None, (_problem(scope, row, is_over=False) for row in now))
    for row in _with_twins(scope, scope.before.shortages):
        if not any((row.project, part) in starved for part in row.pools or row.members):
            yield from filter(None, [_problem(scope, row, is_over=True)])
