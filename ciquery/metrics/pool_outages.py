"""When did a pool have no machine, while its work waited?"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from ciquery.core.text import Exact
from ciquery.core.times import HOUR, Span, from_ms, holes, length, subtract, to_ms, union
from ciquery.inference.fleets import Fleet
from ciquery.inference.guess import MOST, NOTABLE_SHARE
from ciquery.metrics.common import UNKNOWN_POOL, frame_of
from ciquery.metrics.machines import fleets
from ciquery.model.rows import Json
from ciquery.query import Query

SHORTEST_OUTAGE = 3 * HOUR
# A job that was cancelled before it got a runner has no queue time, but it did wait until then.
_SPANS = f"""
    SELECT project, pipeline, stable_job AS job, coalesce(pool, '{UNKNOWN_POOL}') AS pool, runner, run_id, run_key, url,
           epoch_ms(created_at) AS asked,
           if(ran OR runner IS NOT NULL AND outcome = 'running', epoch_ms(started_at), NULL) AS started,
           epoch_ms(coalesce(finished_at, max(greatest(created_at, finished_at)) OVER ())) AS ended,
           finished_at IS NULL AS is_unfinished
    FROM jobs WHERE outcome <> 'skipped' AND NOT is_copy IS true AND needs_approval IS NOT true
      AND coalesce(finished_at, if(outcome = 'running', created_at, NULL)) IS NOT NULL
      AND (list_contains($machines::TEXT[], runner)
           OR project = $project AND list_contains($pools::TEXT[], coalesce(pool, '{UNKNOWN_POOL}')))
    ORDER BY asked, job_id"""
_LACKING = "SELECT project, epoch_ms(created_at) AS at, lacks_details FROM all_runs WHERE uses_runners AND NOT is_chore"


class _Job(NamedTuple):
    """A row of `_SPANS`. Its times are milliseconds since the epoch."""

    project: str
    pipeline: str
    job: str
    pool: str | None
    runner: str | None
    run_id: str
    run_key: int
    url: str | None
    asked: int | None
    """When it began to wait for a runner."""
    started: int | None
    """None if it got no runner."""
    ended: int
    """For an unfinished job, the latest time that any of the jobs shows."""
    is_unfinished: bool

    @property
    def waited_until(self) -> int:
        return self.started or self.ended


def absences(busy: list[Span], waiting: list[Span]) -> list[Span]:
    """The stretches of hours in which machines did nothing at all, while work waited for them."""
    waiting = union(waiting)
    if not waiting:
        return []
    stretches = []
    for idle in holes((waiting[0][0], waiting[-1][1]), union(busy)):
        if idle[1] - idle[0] < SHORTEST_OUTAGE:
            continue
        if waited := subtract([idle], holes(idle, waiting)):
            span = waited[0][0], waited[-1][1]
            if length(waited) >= max(SHORTEST_OUTAGE, MOST * length([span])):
                stretches.append(span)
    return stretches


def _outages_of(fleet: Fleet, jobs: list[_Job]) -> dict[Span, list[str]]:
    """The fleet's outages, each with its pools. Pools that were out at nearly the same time share one outage."""
    pools_by_span = defaultdict[Span, list[str]](list)
    for pool in sorted(fleet.own_pools):
        machines = fleet.machines_of(pool)
        busy = [(job.started, job.ended) for job in jobs if job.started and job.runner in machines]
        waiting = [(job.asked, job.waited_until) for job in jobs if job.pool == pool and job.asked]
        for span in absences(busy, waiting):
            tolerance = NOTABLE_SHARE * length([span])
            alike = (other for other in pools_by_span if abs(span[0] - other[0]) + abs(span[1] - other[1]) < tolerance)
            pools_by_span[next(alike, span)].append(pool)
    return pools_by_span


def _jobs_of(query: Query, fleet: Fleet) -> list[_Job]:
    """The jobs that ran on the fleet's machines or asked for its pools. Those of other projects get no pool.

    An unfinished job is left out if later jobs of its pool were served, because its record is probably out of date.
    """
    rows = query.rows(_SPANS, project=fleet.project, pools=fleet.pools, machines=list(fleet.pools_of))
    jobs = [_Job(**row) for row in rows]
    last_served = {job.pool: job.asked for job in jobs if job.started and job.asked}
    return [
        job if job.project == fleet.project else job._replace(pool=None)
        for job in jobs
        if not job.is_unfinished or (job.asked or 0) >= last_served.get(job.pool, 0)
    ]


def _row(fleet: Fleet, pools: list[str], span: Span, jobs: list[_Job]) -> Json:
    start, end = span
    in_pools = [job for job in jobs if job.pool in pools]
    delayed = []
    waits_s = []
    waited_in_outage = 0
    for job in in_pools:
        if job.asked and job.asked < end and job.waited_until > start:
            delayed.append(job)
            waits_s.append((job.waited_until - job.asked) / 1000)
            waited_in_outage += min(job.waited_until, end) - max(job.asked, start)
    is_over = any((job.started or 0) >= end for job in in_pools)
    return {
        "project": fleet.project,
        "fleet": fleet.name,
        "pools": pools,
        "started_at": from_ms(start),
        "ended_at": from_ms(end) if is_over else None,
        "hours": (end - start) / HOUR,
        "jobs": len(delayed),
        "longest_wait_s": max(waits_s),
        "waited_h": waited_in_outage / HOUR,
        "url": delayed[int(np.argmax(waits_s))].url,
        "run_ids": list(dict.fromkeys(job.run_id for job in delayed)),
        "run_keys": {job.run_key for job in delayed},
    }


def pool_outages(query: Query) -> pd.DataFrame:
    # A machine may have been busy with any work, also of another project or from before the selection.
    all_history = query.unfiltered().where(until=query.until)
    rows: list[Json] = []
    for fleet in fleets(query):
        jobs = _jobs_of(all_history, fleet)
        outages = _outages_of(fleet, jobs)
        runs = all_history.where(project=Exact(fleet.project)).rows(_LACKING) if outages else []
        for (start, end), pools in outages.items():
            if query.since and end <= to_ms(query.since):
                continue
            lacks_details = [run["lacks_details"] for run in runs if run["at"] and start <= run["at"] < end]
            if sum(lacks_details) > NOTABLE_SHARE * len(lacks_details):
                continue  # The machines may have run the jobs that are not known.
            rows.append(_row(fleet, pools, (start, end), jobs))
    rows.sort(key=lambda row: -row["waited_h"])
    columns = "project fleet pools started_at ended_at hours jobs longest_wait_s waited_h url run_ids"
    kinds = {
        "time": "started_at ended_at",
        "float64": "hours longest_wait_s waited_h",
        "object": "pools run_ids run_keys",
    }
    return frame_of(rows, columns, int64="jobs", **kinds)
