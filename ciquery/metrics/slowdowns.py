"""What got slower, and with which commit?"""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from ciquery.core.errors import CiqueryWarning
from ciquery.core.text import Exact, is_missing
from ciquery.core.times import DAY, from_ms, to_ms
from ciquery.inference.guess import MOST, NOTABLE_SHARE
from ciquery.metrics.common import choose, frame_of
from ciquery.metrics.stats.shifts import Shift, find_shifts
from ciquery.model.rows import KEY_LANES, LANES, Json
from ciquery.query import Filters, Query

LEVELS = ("step", "job", "pipeline")
"""The deepest first."""
MIN_SECONDS = 10
LEVEL_DAYS, LEVEL_RUNS = 10, 60
MIN_DAYS = 8
"""With runs. The detector needs four on each side of a change."""
SAME_CAUSE = timedelta(days=3)
SAME_CAUSE_OF_OTHER_JOBS = timedelta(days=1)
EXPLAINS = {"job": MOST, "pipeline": 0.25}
"""The share of a change that a deeper one must have. Queues stretch a pipeline by more than its jobs grew."""
RATE_DAYS = 28
REDATED_BY = timedelta(weeks=1)
JOBS_PER_PASS = 200_000
_COLUMNS = """project pipeline job step changed_at before_s after_s last_good_sha first_bad_sha hours_per_week ended_at
    last_seen n_before n_after estimate lane branch compare_url url cause level repo last_good_at first_bad_at"""
_TIMES = "changed_at ended_at last_seen last_good_at first_bad_at"
_NUMBERS = {"float64": "before_s after_s hours_per_week", "int64": "n_before n_after cause"}
# Pull requests can number thousands a day; a fair sample of 50 dates a change just as well.
_RUNS = """
    SELECT run_key, created_at, sha, url, repo, repo_url, branch, job_count, estimate, is_key_lane, has_details,
           if(outcome = 'success' AND NOT rerun, duration_s, NULL) AS run_s,
           weight * if(is_key_lane, 1, greatest(count(*) OVER day / 50, 1)) AS weight
    FROM sampled_runs WHERE created_at IS NOT NULL AND job_count > 0 AND did_work IS NOT false AND NOT is_chore
    WINDOW day AS (PARTITION BY pipeline_key, lane, epoch_ms(created_at) // 86_400_000)
    QUALIFY is_key_lane OR row_number() OVER (day ORDER BY run_key) <= 50"""
# Shards are summed, in the runs in which all of them passed in the end.
_SHARDS = """
    SELECT run_key, job_id, attempt FROM (
        FROM jobs SEMI JOIN (FROM sample WHERE has_details) USING (run_key) WHERE shard_group IS NOT NULL
        QUALIFY attempt = max(attempt) OVER (PARTITION BY run_key, job))
    QUALIFY bool_and(is_timed_success(outcome, duration_s)) OVER (PARTITION BY run_key, shard_group)"""
_TIMINGS = """
    WITH timed AS NOT MATERIALIZED (
        SELECT run_key, job_id, attempt, project, pipeline, lane, job_group AS job, shard_group, pool,
               duration_s, {columns}
        FROM {table} WHERE is_timed_success(outcome, duration_s) AND NOT is_gate
          AND hash(job_group) % $passes = $part {only})
    SELECT * EXCLUDE (job_id, attempt, shard_group) FROM timed WHERE shard_group IS NULL
    UNION ALL BY NAME
    SELECT run_key, project, pipeline, lane, job, step, occurrence, max(pool) AS pool, sum(duration_s) AS duration_s
    FROM timed SEMI JOIN ({shards}) USING (run_key, job_id, attempt) WHERE shard_group IS NOT NULL GROUP BY ALL"""
_TIMINGS_OF = {
    "step": _TIMINGS.format(
        table="named_steps", columns="stable_step AS step, occurrence", only="AND NOT is_group", shards=_SHARDS
    ),
    "job": _TIMINGS.format(table="jobs", columns="NULL AS step, 1 AS occurrence", only="", shards=_SHARDS),
    "pipeline": """
        SELECT run_key, project, pipeline, lane, NULL AS job, NULL AS step, 1 AS occurrence, '' AS pool,
               run_s AS duration_s
        FROM sample JOIN runs USING (run_key) WHERE run_s IS NOT NULL AND pipeline_key % $passes = $part""",
}
# Each lane, pool and release branch is a series of its own, so that a change in their mix is no shift.
_SERIES = """
    WITH sample AS MATERIALIZED ({runs})
    SELECT project, pipeline, job, step, lane, count(DISTINCT epoch_ms(created_at) // 86_400_000) AS days,
           list(epoch_ms(created_at)) AS times, list(duration_s) AS seconds, list(run_key) AS run_keys
    FROM ({timings}) JOIN (SELECT run_key, created_at, if(is_key_lane, branch, NULL) AS branch FROM sample)
    USING (run_key)
    GROUP BY project, pipeline, job, step, lane, pool, occurrence, branch"""
_POINTS = """
    WITH sample AS MATERIALIZED ({runs})
    SELECT project, pipeline, lane, job::TEXT AS job, step::TEXT AS step, created_at AS started_at, duration_s,
           'success' AS outcome, url
    FROM ({timings}) JOIN (SELECT run_key, created_at, url FROM sample) USING (run_key) ORDER BY ALL"""


def slowdowns(query: Query, speedups: bool, level: str) -> pd.DataFrame:
    choose("level", level, (*LEVELS, "any"))
    runs = {run["run_key"]: run for run in query.rows(_RUNS)}
    passes = math.ceil(sum(run["job_count"] for run in runs.values()) / JOBS_PER_PASS)
    # A filter on steps or jobs asks about those, not about what holds them.
    levels = LEVELS[: 1 if "step" in query.names else 2 if "job" in query.names else 3] if level == "any" else [level]
    levels = [own for own in levels if own != "step" or query.has_steps]
    changes, counts = [], defaultdict[str, list[int]](lambda: [0, 0])
    for names, times, seconds, keys in (series for own in levels for series in _series(query, own, passes)):
        counts[names["project"]][names["days"] < MIN_DAYS] += 1
        if names["days"] >= MIN_DAYS and (
            shifts := find_shifts(times / DAY, seconds, min_ratio=NOTABLE_SHARE, min_seconds=MIN_SECONDS)
        ):
            series_runs = [runs.get(key, {}) for key in keys.tolist()]
            changes += [names | change for change in _describe(shifts, times, seconds, series_runs, to_ms(query.now))]
    if level == "step" and not counts and query.has_only_jobs:
        advice = 'These runs have no steps. slowdowns(level="any") also looks at jobs and pipelines.'
        warnings.warn(advice, CiqueryWarning, stacklevel=2)
    found = _each_cause_once(_across_lanes([change for change in changes if speedups or change["is_slower"]]))
    found.sort(key=lambda row: (-abs(row["hours_per_week"] or 0), row["pipeline"], row["job"] or "", row["step"] or ""))
    _number_causes(found)
    frame = frame_of(found, _COLUMNS, time=_TIMES, bool="estimate", **_NUMBERS)
    frame.attrs["checked"], frame.attrs["too_thin"] = (sum(own[index] for own in counts.values()) for index in (0, 1))
    frame.attrs["by_project"] = sorted((project, *own) for project, own in counts.items())
    return frame


def timings(query: Query, level: str) -> pd.DataFrame:
    choose("level", level, LEVELS)
    return query.frame(_POINTS.format(runs=_RUNS, timings=_TIMINGS_OF[level]), passes=1, part=0)


def _series(query: Query, level: str, passes: int) -> Iterator[tuple[Json, np.ndarray, np.ndarray, np.ndarray]]:
    """Names, times, seconds and run keys. A long history is read in several passes, to bound memory."""
    for part in range(passes):
        table = query.table(_SERIES.format(runs=_RUNS, timings=_TIMINGS_OF[level]), passes=passes, part=part)
        for index, names in enumerate(table.select(range(6)).to_pylist()):
            times, seconds, keys = (table[name][index].values.to_numpy() for name in ("times", "seconds", "run_keys"))
            order = np.lexsort((seconds, keys, times))
            yield names | {"level": level}, times[order], seconds[order], keys[order]


def _level(days_away: np.ndarray, seconds: np.ndarray) -> float:
    """The median of the runs nearest to a change, since a long stretch may have drifted."""
    return float(np.median(seconds[: max(LEVEL_RUNS, np.count_nonzero(days_away <= LEVEL_DAYS))]))


def _describe(
    shifts: list[Shift], times: np.ndarray, seconds: np.ndarray, runs: list[Json], now: int
) -> Iterator[Json]:
    bounds = [0, *(shift.index for shift in shifts), len(times)]
    for position, shift in enumerate(shifts):
        # A change has ended when a later level is nearer the old one than the new.
        sign, midway = np.sign(shift.after - shift.before), (shift.before + shift.after) / 2
        undone = next((later for later in shifts[position + 1 :] if sign * (later.after - midway) < 0), None)
        end = undone.index if undone else len(times)
        days_away = abs(times - times[shift.index]) / DAY
        sides = np.arange(bounds[position], shift.index)[::-1], np.arange(shift.index, bounds[position + 2])
        before, after = (_level(days_away[side], seconds[side]) for side in sides)
        if sign * (after - before) < max(NOTABLE_SHARE * before, MIN_SECONDS):
            continue
        good, bad = runs[shift.earliest - 1], runs[shift.latest]
        per_week = _runs_per_week(times[:end], runs[:end])
        has_range = good.get("sha") and bad.get("sha") and good["sha"] != bad["sha"] and bad["repo_url"]
        yield {
            "changed_at": from_ms(int(times[shift.index])),
            "is_slower": shift.after > shift.before,
            "before_s": before,
            "after_s": after,
            "last_good_sha": good.get("sha"),
            "first_bad_sha": bad.get("sha"),
            "last_good_at": good.get("created_at"),
            "first_bad_at": bad.get("created_at"),
            "hours_per_week": per_week and (after - before) * per_week / 3600,
            "ended_at": from_ms(int(times[undone.index])) if undone else None,
            "last_seen": from_ms(min(int(times[-1]), now)),
            "n_before": shift.index - bounds[position],
            "n_after": bounds[position + 2] - shift.index,
            "estimate": any(run.get("estimate") for run in runs[shift.index : end]),
            "repo": bad.get("repo"),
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
        same = kept[*(change[name] for name in ("project", "pipeline", "level", "job", "step", "is_slower"))]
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


def _each_cause_once(changes: list[Json]) -> list[Json]:
    """A change is told at the deepest level at which one thing explains it."""

    def size(change: Json) -> float:
        return abs(change["after_s"] - change["before_s"])

    by_pipeline = defaultdict(list)
    for change in changes:
        by_pipeline[change["project"], change["pipeline"], change["is_slower"]].append(change)
    for own in by_pipeline.values():
        for outer in (change for level in EXPLAINS for change in own if change["level"] == level):
            inner = [change for change in own if LEVELS.index(change["level"]) < LEVELS.index(outer["level"])]
            inner = [change for change in inner if outer["job"] in (None, change["job"])]
            inner = [change for change in inner if abs(change["changed_at"] - outer["changed_at"]) <= SAME_CAUSE]
            is_explained = max(map(size, inner), default=0) >= EXPLAINS[outer["level"]] * size(outer)
            for change in [outer] if is_explained else inner if outer["level"] == "job" else []:
                change["is_told"] = True
    return [change for change in changes if "is_told" not in change]


def _number_causes(changes: list[Json]) -> None:
    """A `cause` is one step in several jobs, or one pipeline's jobs, changing the same way at about the same time."""
    leaders: dict[tuple[object, ...], list[Json]] = defaultdict(list)
    count = 0
    for change in changes:
        what = change["step"] or (change["level"], change["pipeline"])
        same = leaders[change["project"], what, change["is_slower"], change["ended_at"] is None]
        within = SAME_CAUSE if change["step"] else SAME_CAUSE_OF_OTHER_JOBS
        leader = next((other for other in same if abs(other["changed_at"] - change["changed_at"]) <= within), None)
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


def first_detectable(changes: pd.DataFrame, earlier: pd.DataFrame) -> set[int]:
    """The causes of which an earlier look had seen less than half. More runs may move a change's date or level."""

    looks = defaultdict(list)
    for row in earlier.itertuples():
        looks[row.project, row.pipeline, row.after_s > row.before_s].append(row)

    def agree(one: Any, other: Any) -> bool:
        return is_missing(one) or is_missing(other) or one == other

    def was_seen(row: Any) -> bool:
        return any(
            agree(old.job, row.job) and agree(old.step, row.step) and abs(old.changed_at - row.changed_at) <= REDATED_BY
            for old in looks[row.project, row.pipeline, row.after_s > row.before_s]
        )

    seen = pd.Series(map(was_seen, changes.itertuples()), changes.index, dtype=float).groupby(changes["cause"]).mean()
    return set(seen.index[seen < 0.5])


def series_filters(changes: pd.DataFrame) -> Filters:
    """For the step, job or pipeline in a frame's first row; for an empty frame, filters that select nothing."""
    first = changes[["project", "pipeline", "job", "step", "lane"]].head(1).dropna(axis="columns")
    names: Any = {key: list(map(Exact, first[key])) for key in first}
    return names
