"""What got slower, and with which commit?"""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import pandas as pd

from ciquery.core.times import DAY, from_ms, to_ms
from ciquery.metrics.common import frame_of
from ciquery.metrics.stats.shifts import Shift, find_shifts
from ciquery.model.rows import KEY_LANES, LANES, Json
from ciquery.query import Query

MIN_SECONDS = 10
SAME_CAUSE = timedelta(days=3)
RATE_DAYS = 28
JOBS_PER_PASS = 200_000
_COLUMNS = """project pipeline job step changed_at before_s after_s last_good_sha first_bad_sha hours_per_week ended_at
    last_seen n_before n_after estimate lane branch compare_url url cause"""
_NUMBERS = {"float64": "before_s after_s hours_per_week", "int64": "n_before n_after cause"}
# Pull requests can number thousands a day; a fair sample of 30 dates a change just as well.
_RUNS = """
    SELECT run_key, created_at, sha, url, repo_url, branch, job_count, estimate, is_key_lane,
           weight * if(is_key_lane, 1, greatest(count(*) OVER day / 30, 1)) AS weight
    FROM sampled_runs WHERE created_at IS NOT NULL AND job_count > 0
    WINDOW day AS (PARTITION BY project, pipeline, lane, epoch_ms(created_at) // 86_400_000)
    QUALIFY is_key_lane OR row_number() OVER (day ORDER BY run_key) <= 30"""
# Each lane, pool and release branch is a series of its own, so that a change in their mix is no shift.
_SERIES = f"""
    SELECT project, pipeline, job, step, lane,
           list(epoch_ms(created_at)) AS times, list(duration_s) AS seconds, list(run_key) AS run_keys
    FROM steps JOIN (SELECT run_key, created_at, is_key_lane FROM ({_RUNS})) USING (run_key)
    WHERE is_timed_success(outcome, duration_s) AND NOT is_group AND NOT is_gate AND hash(job, step) % $passes = $part
    GROUP BY project, pipeline, job, step, lane, pool, occurrence, CASE WHEN is_key_lane THEN branch END
    HAVING count(*) >= 8 AND max(duration_s) >= $min_seconds"""


def slowdowns(query: Query, speedups: bool) -> pd.DataFrame:
    runs = {run["run_key"]: run for run in query.rows(_RUNS)}
    changes = []
    for names, times, seconds, keys in _series(query, sum(run["job_count"] for run in runs.values())):
        if shifts := find_shifts(times / DAY, seconds, min_seconds=MIN_SECONDS):
            series_runs = [runs.get(key, {}) for key in keys.tolist()]
            changes += [names | change for change in _describe(shifts, times, series_runs, to_ms(query.now))]
    found = _across_lanes([change for change in changes if speedups or change["is_slower"]])
    found.sort(key=lambda row: (-abs(row["hours_per_week"] or 0), row["pipeline"], row["job"], row["step"]))
    _number_causes(found)
    return frame_of(found, _COLUMNS, time="changed_at ended_at last_seen", bool="estimate", **_NUMBERS)


def _series(query: Query, jobs: int) -> Iterator[tuple[Json, np.ndarray, np.ndarray, np.ndarray]]:
    """Names, times, seconds and run keys. A long history is read in several passes, to bound memory."""
    passes = math.ceil(jobs / JOBS_PER_PASS)
    for part in range(passes):
        table = query.table(_SERIES, passes=passes, part=part, min_seconds=MIN_SECONDS)
        for index, names in enumerate(table.select(range(5)).to_pylist()):
            times, seconds, keys = (table[name][index].values.to_numpy() for name in ("times", "seconds", "run_keys"))
            order = np.lexsort((seconds, keys, times))
            yield names, times[order], seconds[order], keys[order]


def _describe(shifts: list[Shift], times: np.ndarray, runs: list[Json], now: int) -> Iterator[Json]:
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
            "is_slower": shift.after > shift.before,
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


def _runs_per_week(times: np.ndarray, runs: list[Json]) -> float | None:
    """Over the last whole weeks, so that quiet weekends weigh what they should."""
    days = min(RATE_DAYS, (times[-1] - times[0]) / DAY)
    days = days // 7 * 7 or days
    weights = [run.get("weight") for run, time in zip(runs, times, strict=True) if time > times[-1] - days * DAY]
    return None if not days or None in weights else float(sum(filter(None, weights))) * 7 / days


def _across_lanes(changes: list[Json]) -> list[Json]:
    """One change seen in several lanes is one row: dated by the most reliable lane, and costed over all of them."""
    kept: dict[tuple[object, ...], list[Json]] = defaultdict(list)
    for change in sorted(changes, key=lambda row: (LANES.index(row["lane"]), -row["n_after"], row["changed_at"])):
        same = kept[*(change[name] for name in ("project", "pipeline", "job", "step", "is_slower"))]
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


def _number_causes(changes: list[Json]) -> None:
    """Jobs in which the same step changed the same way at about the same time share a `cause`."""
    leaders: dict[tuple[object, ...], list[Json]] = defaultdict(list)
    count = 0
    for change in changes:
        same = leaders[change["project"], change["step"], change["is_slower"], change["ended_at"] is None]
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
