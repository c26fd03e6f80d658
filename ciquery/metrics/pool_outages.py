"""When did a pool have no machine, while its work waited?"""

from collections import defaultdict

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


def absences(busy: list[Span], waiting: list[Span]) -> list[Span]:
    """The stretches of hours in which machines did nothing at all, while work waited for them."""
    busy, waiting, found = union(busy), union(waiting), []
    for idle in holes((waiting[0][0], waiting[-1][1]), busy) if waiting else ():
        if idle[1] - idle[0] >= SHORTEST_OUTAGE and (waited := subtract([idle], holes(idle, waiting))):
            span = waited[0][0], waited[-1][1]
            if length(waited) >= max(SHORTEST_OUTAGE, MOST * length([span])):
                found.append(span)
    return found


def _outages_of(pool: str, fleet: Fleet, jobs: list[Json]) -> list[Span]:
    machines = fleet.machines_of(pool)
    return absences(
        [(job["started"], job["ended"]) for job in jobs if job["started"] and job["runner"] in machines],
        [(job["asked"], job["started"] or job["ended"]) for job in jobs if job["pool"] == pool and job["asked"]],
    )


def _jobs_of(query: Query, fleet: Fleet) -> list[Json]:
    """Those of other projects have no pool here. One that seems to wait, though later ones were served, is stale."""
    jobs = query.rows(_SPANS, project=fleet.project, pools=fleet.pools, machines=list(fleet.pools_of))
    last_served = {job["pool"]: job["asked"] for job in jobs if job["started"] and job["asked"]}
    return [
        job if job["project"] == fleet.project else job | {"pool": None}
        for job in jobs
        if not job["is_unfinished"] or (job["asked"] or 0) >= last_served.get(job["pool"], 0)
    ]


def pool_outages(query: Query) -> pd.DataFrame:
    # A machine may have been busy with any work, also of another project or from before the selection.
    whole = query.unfiltered().where(until=query.until)
    rows: list[Json] = []
    for fleet in fleets(query):
        own = whole.where(project=Exact(fleet.project))
        jobs, together = _jobs_of(whole, fleet), defaultdict[Span, list[str]](list)
        for pool in sorted(fleet.own_pools):
            for span in _outages_of(pool, fleet, jobs):
                alike = (
                    other
                    for other in together
                    if np.abs(np.subtract(span, other)).sum() < NOTABLE_SHARE * length([span])
                )
                together[next(alike, span)].append(pool)
        runs = own.rows(_LACKING) if together else []
        for (start, end), pools in together.items():
            lacking = [run["lacks_details"] for run in runs if run["at"] and start <= run["at"] < end]
            if (query.since and end <= to_ms(query.since)) or sum(lacking) > NOTABLE_SHARE * len(lacking):
                continue  # The machines may have run the jobs that are not known.
            hit = [
                job
                for job in jobs
                if job["pool"] in pools
                and job["asked"]
                and job["asked"] < end
                and (job["started"] or job["ended"]) > start
            ]
            waits = [((job["started"] or job["ended"]) - job["asked"]) / 1000 for job in hit]
            is_over = any((job["started"] or 0) >= end for job in jobs if job["pool"] in pools)
            during = sum(min(job["started"] or job["ended"], end) - max(job["asked"], start) for job in hit)
            rows.append(
                {"project": fleet.project, "fleet": fleet.name, "pools": pools, "started_at": from_ms(start)}
                | {"ended_at": from_ms(end) if is_over else None, "hours": (end - start) / HOUR, "jobs": len(hit)}
                | {"longest_wait_s": max(waits), "waited_h": during / HOUR, "url": hit[int(np.argmax(waits))]["url"]}
                | {"run_ids": list(dict.fromkeys(job["run_id"] for job in hit))}
                | {"run_keys": {job["run_key"] for job in hit}}
            )
    rows.sort(key=lambda row: -row["waited_h"])
    columns = "project fleet pools started_at ended_at hours jobs longest_wait_s waited_h url run_ids"
    kinds = {
        "time": "started_at ended_at",
        "float64": "hours longest_wait_s waited_h",
        "object": "pools run_ids run_keys",
    }
    return frame_of(rows, columns, int64="jobs", **kinds)
