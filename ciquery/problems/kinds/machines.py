"""Machines on which a job fails, and pools that had none."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ciquery.core.text import Exact, amount, is_missing, plural, shorten
from ciquery.core.times import DAY, to_ms
from ciquery.metrics import machines
from ciquery.metrics.pool_outages import pool_outages
from ciquery.problems.course import Course, differs
from ciquery.problems.kinds.waiting import waits_for
from ciquery.problems.problem import FAILING, WAITING, Picture, Problem, bad_hours, bad_runs, filters_of
from ciquery.problems.scope import Scope
from ciquery.problems.tries import failed_in


def bad_machines(scope: Scope) -> Iterator[Problem]:
    for pair in machines.bad_machines(scope.during):
        key: Any = pair["project"], pair["pipeline"], pair["job"]
        if not (found := [(job, own) for job, own in scope.jobs.items() if job[:3] == key]):
            continue
        failures = [one for one in pair["own_tries"] if one["failed"]]
        job, tries = found[0][0], failed_in(found[0][1], [one["run_key"] for one in failures])
        if not (shown := scope.within(tries)).bad.any():
            continue
        text = f"fails on the machine {shorten(pair['runner'])}: {pair['failures']:,} of {plural(pair['tries'], 'try')}"
        text += f" since {scope.day(failures[0]['started_at'])}, against {pair['failures_elsewhere']:,}"
        text += f" of {pair['tries_elsewhere']:,} on other runners"
        subject = scope.names.in_pipeline(job)
        course = Course(began := failures[0]["started_at"], is_start_known=to_ms(began) - tries.at[0] >= DAY)
        last = int(np.flatnonzero(tries.bad)[-1])
        first = int(np.flatnonzero(tries.bad)[0])
        if differs(tries[first : last + 1], tries[last + 1 :]):
            course.ended_at = failures[-1]["started_at"]
            text = text.replace("fails", "failed", 1) + f"; that stopped on {scope.day(course.ended_at)}"
        yield Problem(
            "machine",
            FAILING,
            job.project,
            subject,
            text,
            course,
            bad_runs(shown),
            Picture(tries, f"Tries of {subject}", f"failed on {pair['runner']}"),
            bad_hours(shown),
            pipelines=[job.pipeline],
            jobs=[job.job],
            filters=filters_of(job, "pipeline", "job"),
        )


def outages(scope: Scope) -> Iterator[Problem]:
    for row in pool_outages(scope.during).itertuples():
        when = f"had no machine for {amount(row.hours)} hours from {scope.day(row.started_at)}"
        is_over = not is_missing(row.ended_at)
        subject = f"The pool “{row.pools[0]}”" + (f" and {len(row.pools) - 1} more" if row.pools[1:] else "")
        tries = waits_for(scope, row.project, "pool", row.pools)
        yield Problem(
            "outage",
            WAITING,
            row.project,
            subject,
            f"{when}, while {plural(row.jobs, 'job')} waited" + ("; that is over" if is_over else ""),
            Course(row.started_at, row.ended_at if is_over else None),
            set(row.run_keys),
            Picture(tries, "How long each job waited"),
            waited_h=row.waited_h,
            pools=row.pools,
            filters={"project": Exact(row.project)},
            aside=f". {'One' if len(row.pools) == 1 else len(row.pools)} of the pools {when}",
        )
