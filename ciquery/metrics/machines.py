"""Which machines are there, and does a job fail on just one of them?"""

from bisect import bisect
from collections import defaultdict
from datetime import datetime, timedelta
from typing import TypedDict, cast

import numpy as np
import pandas as pd

from ciquery.inference.fleets import Fleet, fleets_of
from ciquery.inference.guess import ENOUGH_CASES
from ciquery.metrics.common import UNKNOWN_POOL, frame_of
from ciquery.metrics.stats.strata import chance_of_so_many, worst_stretch
from ciquery.model.rows import Json
from ciquery.query import Query

LOOKBACK = timedelta(weeks=2)
"""Machines are also judged on this much history before the selection."""
FALSE_ALARMS = 0.02
"""The share of histories in which a machine may be blamed by chance, though all machines are equal."""
LEAST_RATE = 0.25
"""To blame a machine, the job must fail in at least this share of its tries there."""
TIMES_AS_OFTEN = 4
"""It must also fail there this many times as often as on other runners."""
LEAST_CHANGES = 3
"""It must also fail there for this many commits or pull requests. One broken one may land there every time."""
_ON_OWN_RUNNERS = f"""
    SELECT project, runner, coalesce(pool, '{UNKNOWN_POOL}') AS pool, started_at, finished_at FROM jobs
    WHERE duration_s IS NOT NULL AND runner IS NOT NULL AND NOT is_copy IS true AND NOT is_hosted(provider, runner)"""
# A name that has two jobs at once (`overlaps`) belongs to more than one machine.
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
ON_BAD_MACHINE = "list_contains($bad_pairs::TEXT[][], [jobs.project, jobs.pipeline, jobs.stable_job, jobs.runner])"
"""The condition that a job ran on a machine on which it tends to fail. `bad_pairs` gives its parameter."""


class RunnerTry(TypedDict):
    """A try of a job that passed or failed on a known runner."""

    runner: str
    run_key: int
    run_id: str
    url: str | None
    started_at: datetime
    duration_s: float | None
    failed: bool
    change: str
    """What was tested: a commit, a pull request or a branch."""


class BadPair(TypedDict):
    """A job and a machine on which it fails far more often than elsewhere, during the machine's worst stretch."""

    project: str
    pipeline: str
    job: str
    runner: str
    failures: int
    tries: int
    failures_elsewhere: int
    tries_elsewhere: int
    tries_on_machine: list[RunnerTry]
    """The job's tries on this machine in that stretch, oldest first."""


def _fleets(query: Query) -> list[Fleet]:
    served = query.rows(_SERVED)
    if not served:
        return []
    pools = query.rows(_POOLS)
    all_fleets = []
    for project in sorted({row["project"] for row in served}):
        jobs_by_pool = {row["pool"]: row["jobs"] for row in pools if row["project"] == project}
        served_in_project = [row for row in served if row["project"] == project]
        all_fleets += fleets_of(query.config.project(project), served_in_project, jobs_by_pool)
    return all_fleets


def fleets(query: Query) -> list[Fleet]:
    """The fleets of the selected projects. They are judged on all history up to the selection's end."""
    all_fleets = query.unfiltered().where(until=query.until).shared(_fleets)
    return [fleet for fleet in all_fleets if query.accepts("project", fleet.project)]


def _bad_pair(job: Json, machine: str, allowed_chance: float) -> BadPair | None:
    """Tests whether the job, a row of `_TRIES`, fails on this machine more often than chance explains.

    A machine may go bad and be repaired, so its worst stretch is compared with the other runners at that time.
    """
    tries: list[RunnerTry] = job["tries"]
    here = [index for index, try_ in enumerate(tries) if try_["runner"] == machine]
    if len({tries[index]["change"] for index in here if tries[index]["failed"]}) < LEAST_CHANGES:
        return None
    failed_here = np.array([tries[index]["failed"] for index in here])
    stretch = here[worst_stretch(failed_here, LEAST_RATE)]
    elsewhere = [index for index, try_ in enumerate(tries) if try_["runner"] != machine]
    first, last = bisect(elsewhere, stretch[0]), bisect(elsewhere, stretch[-1])
    around = elsewhere[max(first - ENOUGH_CASES, 0) : last + ENOUGH_CASES]
    compared = [tries[index] for index in sorted(stretch + around)]
    allowed_chance /= failed_here.sum()  # The stretch could have begun with any of its failures.
    failed, is_here = np.array([(try_["failed"], try_["runner"] == machine) for try_ in compared]).T
    if is_here.all() or failed[is_here].mean() < max(LEAST_RATE, TIMES_AS_OFTEN * failed[~is_here].mean()):
        return None
    if chance_of_so_many(failed, is_here) > allowed_chance:
        return None
    evidence = {
        "runner": machine,
        "failures": failed[is_here].sum(),
        "tries": is_here.sum(),
        "failures_elsewhere": failed[~is_here].sum(),
        "tries_elsewhere": (~is_here).sum(),
        "tries_on_machine": [try_ for try_ in compared if try_["runner"] == machine],
    }
    return cast(BadPair, job | evidence)


def _bad_pairs(query: Query) -> list[BadPair]:
    machines = {(fleet.project, machine) for fleet in fleets(query) for machine in fleet.pools_of}
    jobs = query.rows(_TRIES, runners=[machine for _, machine in machines]) if machines else []
    return pairs_beyond_chance(jobs, machines)


def pairs_beyond_chance(jobs: list[Json], machines: set[tuple[str, str]]) -> list[BadPair]:
    """Tests each job, a row of `_TRIES`, on each machine that ran it. A machine is given as its project and name.

    The more pairs of a job and a machine there are, the more evidence each needs.
    """
    pairs = [
        (job, runner)
        for job in jobs
        for runner in sorted({try_["runner"] for try_ in job["tries"]})
        if (job["project"], runner) in machines
    ]
    tested = (_bad_pair(job, runner, allowed_chance=FALSE_ALARMS / len(pairs)) for job, runner in pairs)
    return [pair for pair in tested if pair]


def bad_machines(query: Query) -> list[BadPair]:
    """The bad pairs of the selected pipelines. They are judged on all branches, and on two earlier weeks too."""
    since = query.since and query.since - LOOKBACK
    wide = query.without("lane", "branch", "job", "step", "pipeline").where(since=since)
    return [pair for pair in wide.shared(_bad_pairs) if query.accepts("pipeline", pair["pipeline"])]


def bad_pairs(query: Query | None) -> dict[str, list[list[str]]]:
    """The SQL parameter of `ON_BAD_MACHINE`. Without a query, it names no machine."""
    pairs = bad_machines(query) if query else []
    return {"bad_pairs": [[pair["project"], pair["pipeline"], pair["job"], pair["runner"]] for pair in pairs]}


def machine_failures(query: Query) -> pd.DataFrame:
    rows: list[Json] = []
    for pair in bad_machines(query):
        failures = [try_ for try_ in pair["tries_on_machine"] if try_["failed"]]
        selected = [try_ for try_ in failures if not query.since or try_["started_at"] >= query.since]
        if selected and query.accepts("job", pair["job"]):
            rows.append(
                {
                    **pair,
                    "since": failures[0]["started_at"],
                    "last_seen": selected[-1]["started_at"],
                    "wasted_h": sum(try_["duration_s"] or 0 for try_ in selected) / 3600,
                    "url": selected[-1]["url"],
                }
            )
    counts = "failures tries failures_elsewhere tries_elsewhere"
    columns = f"project pipeline job runner {counts} since last_seen wasted_h url"
    rows.sort(key=lambda row: -row["failures"])
    return frame_of(rows, columns, int64=counts, time="since last_seen", float64="wasted_h")


def machines(query: Query) -> pd.DataFrame:
    fleet_of = {(fleet.project, machine): fleet for fleet in fleets(query) for machine in fleet.pools_of}
    bad_jobs = defaultdict(list)
    for pair in machine_failures(query).itertuples():
        bad_jobs[pair.project, pair.runner].append(pair.job)
    usage = query.rows(_MACHINES, runners=[runner for _, runner in fleet_of]) if fleet_of else []
    rows = []
    for row in usage:
        key = (row["project"], row["runner"])
        if fleet := fleet_of.get(key):
            pools = sorted(fleet.pools_of[row["runner"]])
            rows.append(row | {"fleet": fleet.name, "pools": pools, "bad_jobs": bad_jobs[key]})
    columns = "project runner fleet jobs busy_h first_seen last_seen bad_jobs pools"
    return frame_of(rows, columns, int64="jobs", float64="busy_h", time="first_seen last_seen", object="bad_jobs pools")
