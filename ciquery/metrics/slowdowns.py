"""What got slower, and with which commit?"""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import pandas as pd

from ciquery.metrics.common import HAS_JOBS, TIME, frame_of, texts, weight_sql
from ciquery.metrics.durations import TIMED_SUCCESS
from ciquery.metrics.shifts import Shift, find_shifts
from ciquery.query import Query
from ciquery.schema import KEY_LANES, LANES, Row
from ciquery.times import DAY, from_ms, to_ms

MIN_RUNS = 8
MIN_SECONDS = 10
BUSY_LANE_RUNS_PER_DAY = 30
SAME_CAUSE = timedelta(days=3)
RATE_DAYS = 28
JOBS_PER_PASS = 200_000

_COLUMNS = (
    texts("project pipeline job step")
    | {"changed_at": TIME, "before_s": "float64", "after_s": "float64"}
    | texts("last_good_sha first_bad_sha")
    | {"hours_per_week": "float64", "ended_at": TIME, "last_seen": TIME, "n_before": "int64", "n_after": "int64"}
    | {"estimate": "bool"}
    | texts("lane branch compare_url url")
    | {"cause": "int64"}
)


def slowdowns(query: Query, speedups: bool = False) -> pd.DataFrame:
    # Pull requests can number thousands a day; a fair sample of them dates a change just as well.
    runs_sql = f"""
        SELECT run_key, created_at, sha, url, repo_url, branch, job_count, weight IS DISTINCT FROM 1 AS estimate,
               weight * CASE WHEN thinned THEN count(*) OVER day / least(count(*) OVER day, {BUSY_LANE_RUNS_PER_DAY})
                             ELSE 1 END AS weight
        FROM (SELECT *, {weight_sql(HAS_JOBS)} AS weight, lane NOT IN {KEY_LANES} AS thinned FROM all_runs)
        WHERE created_at IS NOT NULL AND job_count > 0
        WINDOW day AS (PARTITION BY project, pipeline, lane, epoch_ms(created_at) // {DAY})
        QUALIFY NOT thinned OR row_number() OVER (day ORDER BY run_key) <= {BUSY_LANE_RUNS_PER_DAY}"""
    runs: dict[int, Row] = {}
    changes = []
    for names, times, seconds, keys in _series(query, runs_sql):
        if shifts := find_shifts(times / DAY, seconds, min_seconds=MIN_SECONDS):
            runs = runs or {run["run_key"]: run for run in query.rows(runs_sql)}
            series_runs = [runs.get(key, {}) for key in keys.tolist()]
            changes += [names | change for change in _describe(shifts, times, series_runs, to_ms(query.now))]
    found = _across_lanes([change for change in changes if speedups or change["after_s"] > change["before_s"]])
    found.sort(
        key=lambda change: (-abs(change["hours_per_week"] or 0), change["pipeline"], change["job"], change["step"])
    )
    _number_causes(found)
    return frame_of(found, **_COLUMNS)


def _series(query: Query, runs_sql: str) -> Iterator[tuple[Row, np.ndarray, np.ndarray, np.ndarray]]:
    """Names, times, seconds and run keys. A long history is read in several passes, to bound memory."""
    jobs = query.rows(f"SELECT coalesce(sum(job_count), 0)::BIGINT AS jobs FROM ({runs_sql})")[0]["jobs"]
    passes = math.ceil(jobs / JOBS_PER_PASS)
    for part in range(passes):
        # Each lane, pool and release branch is a series of its own, so that a change in their mix is no shift.
        table = query.table(f"""
            SELECT project, pipeline, job, step, lane,
                   list(epoch_ms(created_at)) AS times, list(duration_s) AS seconds, list(run_key) AS run_keys
            FROM steps JOIN (SELECT run_key, created_at FROM ({runs_sql})) USING (run_key)
            WHERE {TIMED_SUCCESS} AND NOT is_group AND NOT is_gate AND hash(job, step) % {passes} = {part}
            GROUP BY project, pipeline, job, step, lane, pool, occurrence,
                     CASE WHEN lane IN {KEY_LANES} THEN branch END
            HAVING count(*) >= {MIN_RUNS} AND max(duration_s) >= {MIN_SECONDS}""")
        for index, names in enumerate(table.select(range(5)).to_pylist()):
            times, seconds, keys = (table[name][index].values.to_numpy() for name in ("times", "seconds", "run_keys"))
            order = np.lexsort((seconds, keys, times))
            yield names, times[order], seconds[order], keys[order]


def _describe(shifts: list[Shift], times: np.ndarray, runs: list[Row], now: int) -> Iterator[Row]:
    bounds = [0, *(shift.index for shift in shifts), len(times)]
    for position, shift in enumerate(shifts):
        # A change has ended when a later level is nearer the old one than the new.
        sign, midway = np.sign(shift.after - shift.before), (shift.before + shift.after) / 2
        undone = next((later for later in shifts[position + 1 :] if sign * (later.after - midway) < 0), None)
        end = undone.index if undone else len(times)
        good, bad = runs[shift.earliest - 1], runs[shift.latest]
        per_week = _runs_per_week(times[:end], runs[:end])
        has_range = good.get("sha") and bad.get("sha") and good["sha"] != bad["sha"] and bad["repo_url"]
        yield {
            "changed_at": from_ms(int(times[shift.index])),
            "before_s": shift.before,
            "after_s": shift.after,
            "last_good_sha": good.get("sha"),
            "first_bad_sha": bad.get("sha"),
            "hours_per_week": per_week and (shift.after - shift.before) * per_week / 3600,
            "ended_at": from_ms(int(times[undone.index])) if undone else None,
            "last_seen": from_ms(min(int(times[-1]), now)),
            "n_before": shift.index - bounds[position],
            "n_after": bounds[position + 2] - shift.index,
            "estimate": any(run.get("estimate") for run in runs[shift.index : end]),
            "branch": bad.get("branch"),
            "compare_url": f"{bad['repo_url']}/compare/{good['sha']}...{bad['sha']}" if has_range else None,
            "url": runs[shift.index].get("url"),
        }


def _runs_per_week(times: np.ndarray, runs: list[Row]) -> float | None:
    """Over the last whole weeks, so that quiet weekends weigh what they should."""
    days = min(RATE_DAYS, (times[-1] - times[0]) / DAY)
    days = days // 7 * 7 or days
    weights = [run.get("weight") for run, time in zip(runs, times, strict=True) if time > times[-1] - days * DAY]
    return None if not days or None in weights else float(sum(filter(None, weights))) * 7 / days


def _across_lanes(changes: list[Row]) -> list[Row]:
    """One change seen in several lanes is one row: dated by the most reliable lane, and costed over all of them."""
    kept: dict[tuple[object, ...], list[Row]] = defaultdict(list)
    for change in sorted(
        changes, key=lambda change: (LANES.index(change["lane"]), -change["n_after"], change["changed_at"])
    ):
        same = kept[
            *(change[name] for name in ("project", "pipeline", "job", "step")), change["after_s"] > change["before_s"]
        ]
        leader = next((other for other in same if abs(other["changed_at"] - change["changed_at"]) <= SAME_CAUSE), None)
        if leader is None:
            if change["lane"] not in KEY_LANES:  # Unrelated branches' commits make no range.
                change |= dict.fromkeys(("last_good_sha", "first_bad_sha", "compare_url"))
            same.append(change)
        else:
            hours = [leader["hours_per_week"], change["hours_per_week"]]
            leader["hours_per_week"] = None if hours == [None, None] else sum(filter(None, hours))
            leader["estimate"] |= change["estimate"] or None in hours
    return [change for group in kept.values() for change in group]


def _number_causes(changes: list[Row]) -> None:
    """Jobs in which the same step changed the same way at about the same time share a `cause`."""
    leaders: dict[tuple[object, ...], list[Row]] = defaultdict(list)
    count = 0
    for change in changes:
        same = leaders[
            change["project"], change["step"], change["after_s"] > change["before_s"], change["ended_at"] is None
        ]
        leader = next((other for other in same if abs(other["changed_at"] - change["changed_at"]) <= SAME_CAUSE), None)
        if leader is None:
            count += 1
            same.append(change)
        change["cause"] = leader["cause"] if leader else count


def by_cause(changes: pd.DataFrame) -> pd.DataFrame:
    """One row per cause: its costliest job that has a commit range, with the `jobs` and hours of all of them."""
    groups = changes.groupby("cause")
    totals = pd.DataFrame({"jobs": groups.size(), "hours_per_week": groups["hours_per_week"].sum(min_count=1)})
    totals["estimate"] = groups["estimate"].any()
    leaders = changes.sort_values("compare_url", key=pd.isna, kind="stable").drop_duplicates("cause")
    causes = leaders.drop(columns=["hours_per_week", "estimate"]).join(totals, on="cause")
    return causes.sort_values("hours_per_week", key=abs, ascending=False, kind="stable", ignore_index=True)
