"""Where are runners short? Pools that share machines count as one, and so do jobs that wait together."""

import numpy as np
import pandas as pd

from ciquery.core.errors import UsageError
from ciquery.core.text import suggest
from ciquery.inference.guess import ENOUGH_CASES, NOTABLE_SHARE
from ciquery.metrics.common import UNKNOWN_POOL, frame_of
from ciquery.metrics.machines import fleets
from ciquery.metrics.queues import STARVED_S, WAITS
from ciquery.model.rows import Json
from ciquery.query import Query

WAIT_TOGETHER = 0.6
"""Two jobs wait together if their waits correlate this well, over the three-hour stretches that have both."""
MAX_POINTS = 400
"""`runner_load` widens its steps from one hour so that it has about this many rows at most."""
_WAITS = f"SELECT *, created_at AS run_at FROM ({WAITS}) WHERE NOT is_chore ORDER BY asked_at, url"


def is_starved(waits: pd.Series) -> bool:
    return len(waits) >= ENOUGH_CASES and waits.quantile(0.9) >= STARVED_S


def _waiting_together(waits: pd.DataFrame) -> dict[tuple[str, str], str]:
    """A name for each starved job's group. Jobs whose waits rise and fall together probably share their runners."""
    by_job = waits.groupby(["pipeline", "job"])["queue_s"]
    starved = waits[(by_job.transform("size") >= ENOUGH_CASES) & (by_job.transform("quantile", 0.9) >= STARVED_S)]
    stretches = starved.assign(stretch=starved["asked_at"].dt.floor("3h"), level=np.log(starved["queue_s"] + 60))
    levels = stretches.pivot_table("level", "stretch", ["pipeline", "job"])
    correlations = levels.corr(min_periods=ENOUGH_CASES).to_dict()
    waited_s = starved.groupby(["pipeline", "job"])["queue_s"].sum()
    # A job that often gets no runner at all does not share its runners with one that always does.
    is_stranded = starved.groupby(["pipeline", "job"])["never_served"].mean() > NOTABLE_SHARE
    # A group is named after its leader: the job in it that waited most.
    leaders: dict[tuple[str, str], tuple[str, str]] = {}
    for job in waited_s.sort_values(ascending=False, kind="stable").index:
        alike = (leader for leader in dict.fromkeys(leaders.values()) if is_stranded[leader] == is_stranded[job])
        fitting = (leader for leader in alike if correlations[job][leader] >= WAIT_TOGETHER)
        leaders[job] = next(fitting, job)
    return {job: f"{leader[0]} / {leader[1]}" for job, leader in leaders.items()}


def all_waits(query: Query) -> pd.DataFrame:
    return query.frame(_WAITS, unknown=UNKNOWN_POOL)


def grouped_waits(query: Query) -> pd.DataFrame:
    """Each wait with what it was for: the `group`, whose `kind` is fleet, pool or jobs."""
    waits = all_waits(query)
    fleet_of = {(fleet.project, pool): fleet.name for fleet in fleets(query) for pool in fleet.pools}
    names = pd.Series(map(fleet_of.get, zip(waits["project"], waits["pool"], strict=True)), waits.index, dtype="str")
    waits = waits.assign(group=names.fillna(waits["pool"]), kind=np.where(names.notna(), "fleet", "pool"))
    for _, without_pool in waits[waits["group"] == UNKNOWN_POOL].groupby("project"):
        groups = _waiting_together(without_pool)
        jobs = zip(without_pool["pipeline"], without_pool["job"], strict=True)
        waits.loc[without_pool.index, "group"] = [groups.get(job) for job in jobs]
        waits.loc[without_pool.index, "kind"] = "jobs"
    return waits.dropna(subset="group")


def shortages(query: Query) -> pd.DataFrame:
    machines = {(fleet.project, fleet.name): sorted(fleet.pools_of) for fleet in fleets(query)}
    rows: list[Json] = []
    for (project, kind, name), group in query.shared(grouped_waits).groupby(["project", "kind", "group"]):
        starved = [pool for pool, waits in group.groupby("pool")["queue_s"] if is_starved(waits)]
        if starved or is_starved(group["queue_s"]):
            jobs = group.groupby(["pipeline", "job"])["queue_s"].sum().sort_values(ascending=False, kind="stable")
            rows.append(
                {
                    "project": project,
                    "kind": kind,
                    "name": name,
                    "machines": machines.get((project, name), []),
                    "pools": sorted(set(group["pool"]) - {UNKNOWN_POOL}),
                    "jobs": [job for _, job in jobs.index],
                    "members": list(jobs.index),
                    "n": len(group),
                    "median_s": group["queue_s"].median(),
                    "p90_s": group["queue_s"].quantile(0.9),
                    "waited_h": group["queue_s"].sum() / 3600,
                    "busy_h": group["duration_s"].sum(min_count=1) / 3600,
                    "never_served": group["never_served"].sum(),
                    "estimate": group["estimate"].any(),
                    "url": group.at[group["queue_s"].idxmax(), "url"],
                }
            )
    rows.sort(key=lambda row: -row["waited_h"])
    numbers = "median_s p90_s waited_h busy_h"
    columns = f"project kind name machines pools jobs n {numbers} never_served estimate url"
    return frame_of(
        rows, columns, float64=numbers, int64="n never_served", bool="estimate", object="machines pools jobs members"
    )


def runner_load(query: Query, name: str | None) -> pd.DataFrame:
    """How many jobs waited and ran over time, in the named fleet, pool or group. By default it is the one most waited
    for.
    """
    waits = query.shared(grouped_waits)
    waited_s = waits.groupby("group")["queue_s"].sum()
    name = next(iter(waits.loc[waits["pool"] == name, "group"]), name)  # A pool stands for its fleet.
    if name is not None and name not in waited_s:
        raise UsageError(f"No fleet, pool or group of jobs is named {name!r}.{suggest(name, waited_s.index)}")
    if not name:
        name = waited_s.idxmax() if len(waited_s) else None
    group = waits[waits["group"] == name].dropna(subset="asked_at")
    if group.empty:
        return frame_of(
            [], "project name estimate at waiting running", time="at", bool="estimate", float64="waiting running"
        )
    asked = (group["asked_at"] - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    started = asked + group["queue_s"]
    ended = started + group["duration_s"].fillna(0)
    step_s = 3600 * np.ceil((ended.max() - asked.min() + 1) / 3600 / MAX_POINTS)
    edges = np.arange(asked.min() // 3600 * 3600, ended.max() + step_s + 1, step_s)

    def passed(moments: pd.Series) -> np.ndarray:
        """For each step, the mean number of these moments that have passed."""
        ordered = np.sort(moments)
        counts = ordered.searchsorted(edges)
        return np.diff(counts * (edges - edges[0]) - np.append(0, (ordered - edges[0]).cumsum())[counts]) / step_s

    names = {"project": group["project"].iloc[0], "name": group["group"].iloc[0], "estimate": group["estimate"].any()}
    loads = {"waiting": passed(asked) - passed(started), "running": passed(started) - passed(ended)}
    frame = pd.DataFrame(names | {"at": pd.to_datetime(edges[:-1], unit="s", utc=True).as_unit("us")} | loads)
    return frame.assign(running=frame["running"] if group["duration_s"].notna().any() else np.nan)
