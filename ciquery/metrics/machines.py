"""Which machines are there, and does a job fail on just one of them?"""

from bisect import bisect
from collections import defaultdict
from datetime import timedelta

import numpy as np
import pandas as pd

from ciquery.inference.fleets import Fleet, fleets_of
from ciquery.inference.guess import ENOUGH_CASES
from ciquery.metrics.common import UNKNOWN_POOL, frame_of
from ciquery.metrics.stats.strata import chance_of_so_many, worst_stretch
from ciquery.model.rows import Json
from ciquery.query import Query

LOOKBACK = timedelta(weeks=2)
FALSE_ALARMS = 0.02
"""The share of histories in which equal machines may show a bad pair."""
LEAST_RATE, TIMES_AS_OFTEN, LEAST_CHANGES = 0.25, 4, 3
_ON_OWN_RUNNERS = f"""
    SELECT project, runner, coalesce(pool, '{UNKNOWN_POOL}') AS pool, started_at, finished_at FROM jobs
    WHERE duration_s IS NOT NULL AND runner IS NOT NULL AND NOT is_copy IS true AND NOT is_hosted(provider, runner)"""
_SERVED = f"""
    SELECT project, runner, pool, count(*) AS jobs,
           count(*) FILTER (started_at < free_at - INTERVAL 1 MINUTE) AS overlaps
    FROM (SELECT *, lag(finished_at) OVER (PARTITION BY project, runner ORDER BY started_at) AS free_at,
                 count(*) OVER (PARTITION BY project, runner) AS all_jobs FROM ({_ON_OWN_RUNNERS}))
    WHERE all_jobs > 1 GROUP BY ALL ORDER BY ALL"""
_POOLS = f"SELECT project, pool, count(*) AS jobs FROM ({_ON_OWN_RUNNERS}) GROUP BY ALL"
_MACHINES = """
    SELECT project, runner, count(*) AS jobs, sum(duration_s) / 3600 AS busy_h, min(started_at) AS first_seen,
           max(finished_at) AS last_seen
    FROM jobs WHERE list_contains($runners::TEXT[], runner) AND duration_s IS NOT NULL GROUP BY ALL ORDER BY ALL"""
_TRIES = """
    SELECT project, pipeline, stable_job AS job,
           list(struct_pack(runner, run_key, run_id, url, started_at, duration_s, failed := outcome = 'failure', change)
                ORDER BY started_at, job_id) AS tries
    FROM jobs JOIN (SELECT run_key,
                           coalesce(if(is_key_lane, sha, coalesce(pr_number::TEXT, head_branch)), run_id) AS change
                    FROM all_runs) USING (run_key)
    WHERE outcome IN ('success', 'failure') AND runner IS NOT NULL AND NOT is_gate AND started_at IS NOT NULL
    GROUP BY ALL HAVING bool_or(list_contains($runners::TEXT[], runner)) AND count(DISTINCT runner) > 1 ORDER BY ALL"""
ON_BAD_MACHINE = "list_contains($bad_pairs::TEXT[][], [jobs.pipeline, jobs.stable_job, jobs.runner])"
"""The condition that a job ran on a machine on which it tends to fail. `bad_pairs` gives its parameter."""


def _fleets(query: Query) -> list[Fleet]:
    if not (served := query.rows(_SERVED)):
        return []
    pools, found = query.rows(_POOLS), []
    for project in sorted({row["project"] for row in served}):
        jobs_by_pool = {row["pool"]: row["jobs"] for row in pools if row["project"] == project}
        found += fleets_of(
            query.config.project(project), [row for row in served if row["project"] == project], jobs_by_pool
        )
    return found


def fleets(query: Query) -> list[Fleet]:
    """They are judged on all history up to the selection's end, whatever its other filters."""
    found = query.unfiltered().where(until=query.until).shared(_fleets)
    return [fleet for fleet in found if query.accepts("project", fleet.project)]


def _bad_pair(tries: list[Json], machine: str, allowed_chance: float) -> Json | None:
    """A machine may go bad and be mended, so its worst stretch is compared with the other runners at that time."""
    own = [place for place, one in enumerate(tries) if one["runner"] == machine]
    own_failed = np.array([tries[place]["failed"] for place in own])
    # One broken pull request may land on one machine every time.
    if len({tries[place]["change"] for place in own if tries[place]["failed"]}) < LEAST_CHANGES:
        return None
    places = own[worst_stretch(own_failed, LEAST_RATE)]
    others = [place for place, one in enumerate(tries) if one["runner"] != machine]
    first, last = bisect(others, places[0]), bisect(others, places[-1])
    tries = [tries[place] for place in sorted(places + others[max(first - ENOUGH_CASES, 0) : last + ENOUGH_CASES])]
    allowed_chance /= own_failed.sum()  # The stretch could have begun with any of its failures.
    failed, is_here = np.array([(one["failed"], one["runner"] == machine) for one in tries]).T
    if is_here.all() or failed[is_here].mean() < max(LEAST_RATE, TIMES_AS_OFTEN * failed[~is_here].mean()):
        return None
    if chance_of_so_many(failed, is_here) > allowed_chance:
        return None
    counts = {"failures": failed[is_here].sum(), "tries": is_here.sum()}
    counts |= {"failures_elsewhere": failed[~is_here].sum(), "tries_elsewhere": (~is_here).sum()}
    return counts | {"runner": machine, "own_tries": [one for one in tries if one["runner"] == machine]}


def _bad_pairs(query: Query) -> list[Json]:
    machines = {(fleet.project, machine) for fleet in fleets(query) for machine in fleet.pools_of}
    jobs = query.rows(_TRIES, runners=[machine for _, machine in machines]) if machines else []
    return pairs_beyond_chance(jobs, machines)


def pairs_beyond_chance(jobs: list[Json], machines: set[tuple[str, str]]) -> list[Json]:
    """The more pairs of a job and a machine there are, the more evidence each needs."""
    pairs = [
        (job, runner)
        for job in jobs
        for runner in sorted({one["runner"] for one in job["tries"]})
        if (job["project"], runner) in machines
    ]
    found = ((job, _bad_pair(job["tries"], runner, FALSE_ALARMS / len(pairs))) for job, runner in pairs)
    return [job | pair for job, pair in found if pair]


def bad_machines(query: Query) -> list[Json]:
    """Each job and machine on which it fails far more often than elsewhere, with the machine's `own_tries` of it.

    This is judged on all branches, and on two weeks before the selection too.
    """
    wide = query.without("lane", "branch", "job", "step", "pipeline").where(
        since=query.since and query.since - LOOKBACK
    )
    return [pair for pair in wide.shared(_bad_pairs) if query.accepts("pipeline", pair["pipeline"])]


def bad_pairs(query: Query | None) -> dict[str, list[list[str]]]:
    return {
        "bad_pairs": [[one["pipeline"], one["job"], one["runner"]] for one in (bad_machines(query) if query else ())]
    }


def _failures_in(query: Query, pair: Json) -> list[Json]:
    return [one for one in pair["own_tries"] if one["failed"] and (not query.since or one["started_at"] >= query.since)]


def machine_failures(query: Query) -> pd.DataFrame:
    rows = [
        pair
        | {"since": next(one["started_at"] for one in pair["own_tries"] if one["failed"])}
        | {"last_seen": failures[-1]["started_at"], "url": failures[-1]["url"]}
        | {"wasted_h": sum(one["duration_s"] or 0 for one in failures) / 3600}
        for pair in bad_machines(query)
        if query.accepts("job", pair["job"]) and (failures := _failures_in(query, pair))
    ]
    counts = "failures tries failures_elsewhere tries_elsewhere"
    columns = f"project pipeline job runner {counts} since last_seen wasted_h url"
    rows.sort(key=lambda row: -row["failures"])
    return frame_of(rows, columns, int64=counts, time="since last_seen", float64="wasted_h")


def machines(query: Query) -> pd.DataFrame:
    fleet_of = {(fleet.project, machine): fleet for fleet in fleets(query) for machine in fleet.pools_of}
    bad_jobs = defaultdict(list)
    for pair in machine_failures(query).itertuples():
        bad_jobs[pair.project, pair.runner].append(pair.job)
    rows = [
        row | {"fleet": fleet_of[key].name, "pools": sorted(fleet_of[key].pools_of[key[1]]), "bad_jobs": bad_jobs[key]}
        for row in (query.rows(_MACHINES, runners=[runner for _, runner in fleet_of]) if fleet_of else ())
        if (key := (row["project"], row["runner"])) in fleet_of
    ]
    columns = "project runner fleet jobs busy_h first_seen last_seen bad_jobs pools"
    return frame_of(rows, columns, int64="jobs", float64="busy_h", time="first_seen last_seen", object="bad_jobs pools")
