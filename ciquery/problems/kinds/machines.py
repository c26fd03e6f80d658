"""Machines on which a job fails, and pools that had none."""

from collections.abc import Iterator

import numpy as np

from ciquery.core.text import Exact, amount, is_missing, plural, shorten
from ciquery.core.times import DAY, to_ms
from ciquery.metrics import machines
from ciquery.metrics.pool_outages import pool_outages
from ciquery.problems.course import Course, differs
from ciquery.problems.kinds.waiting import waits_for_pools
from ciquery.problems.problem import FAILING, WAITING, Picture, Problem, bad_hours, bad_runs, filters_of
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Job, Tries, failed_in


def _has_stopped(tries: Tries) -> bool:
    """Whether so many tries have followed the last bad one that chance would not explain it."""
    bad_places = np.flatnonzero(tries.bad)
    first, stop = bad_places[0], bad_places[-1] + 1
    return differs(tries[first:stop], tries[stop:])


def bad_machines(scope: Scope) -> Iterator[Problem]:
    for pair in machines.bad_machines(scope.during):
        job = Job(pair["project"], pair["pipeline"], pair["job"], pair["job"])
        if (tries := scope.tries_of_job(job.project, job.pipeline, job.job)) is None:
            continue
        failures = [one for one in pair["tries_on_machine"] if one["failed"]]
        tries = failed_in(tries, [failure["run_key"] for failure in failures])
        shown = scope.within(tries)
        if not shown.bad.any():
            continue
        began = failures[0]["started_at"]
        ended_at = failures[-1]["started_at"] if _has_stopped(tries) else None
        course = Course(began, ended_at, is_start_known=to_ms(began) - tries.at[0] >= DAY)
        text = f"{'failed' if ended_at else 'fails'} on the machine {shorten(pair['runner'])}:"
        text += f" {pair['failures']:,} of {plural(pair['tries'], 'try')} {course.since_in_words(scope)},"
        text += f" against {pair['failures_elsewhere']:,} of {pair['tries_elsewhere']:,} on other runners"
        text += f"; that stopped on {scope.day(ended_at)}" if ended_at else ""
        subject = scope.names.in_pipeline(job)
        yield Problem(
            kind="machine",
            family=FAILING,
            project=job.project,
            subject=subject,
            predicate=text,
            course=course,
            run_keys=bad_runs(shown),
            picture=Picture(tries, f"Tries of {subject}", f"failed on {pair['runner']}"),
            runner_h=bad_hours(shown),
            pipelines=[job.pipeline],
            jobs=[job.job],
            filters=filters_of(job, "pipeline", "job"),
        )


def outages(scope: Scope) -> Iterator[Problem]:
    for row in pool_outages(scope.during).itertuples():
        had_none = f"had no machine for {amount(row.hours)} hours from {scope.day(row.started_at)}"
        is_over = not is_missing(row.ended_at)
        others = len(row.pools) - 1
        yield Problem(
            kind="outage",
            family=WAITING,
            project=row.project,
            subject=f"The pool “{row.pools[0]}”" + (f" and {others} more" if others else ""),
            predicate=f"{had_none}, while {plural(row.jobs, 'job')} waited" + ("; that is over" if is_over else ""),
            course=Course(row.started_at, row.ended_at if is_over else None),
            run_keys=set(row.run_keys),
            picture=Picture(waits_for_pools(scope, row.project, row.pools), "How long each job waited"),
            waited_h=row.waited_h,
            pools=row.pools,
            filters={"project": Exact(row.project)},
            aside=f"{len(row.pools) if others else 'One'} of the pools {had_none}",
            worsens_cause=row.started_at >= scope.period.start,
        )
