"""The frame of changes, and the views of it that reports and notebooks need."""

import warnings
from collections import defaultdict
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from ciquery.core.errors import CiqueryWarning
from ciquery.core.text import Exact, is_missing
from ciquery.core.times import DAY, from_ms, to_ms
from ciquery.metrics.common import choose, frame_of
from ciquery.metrics.slowdowns.causes import causes_of
from ciquery.metrics.slowdowns.changes import Change, Sighting, changes_of, each_told_once
from ciquery.metrics.slowdowns.dating import Commits, Dated
from ciquery.metrics.slowdowns.moves import with_moves
from ciquery.metrics.slowdowns.series import LEVELS, sampled_runs, series_by_subject
from ciquery.model.rows import Json
from ciquery.query import Filters, Query

RATE_DAYS = 28
GONE_AFTER = timedelta(weeks=3)
REDATED_BY = timedelta(weeks=1)
_TOTALS = "total_before_s total_after_s run_before_s run_after_s"
_COLUMNS = f"""project pipeline job step changed_at before_s after_s last_good_sha first_bad_sha hours_per_week ended_at
    last_seen n_before n_after estimate lane branch compare_url url cause level repo last_good_at first_bad_at
    kind likely_sha likely_title likely_chance likely_url is_outside shards shard_before_s shard_after_s runs_per_week
    moved_with {_TOTALS} rate_per_month drifted_until changed_again_at"""
_KINDS = {
    "time": "changed_at ended_at last_seen last_good_at first_bad_at drifted_until changed_again_at",
    "float64": f"""before_s after_s hours_per_week likely_chance shard_before_s shard_after_s runs_per_week {_TOTALS}
        rate_per_month""",
    "int64": "n_before n_after cause shards",
    "bool": "estimate is_outside",
    "object": "moved_with run_keys points",
}


def _runs_per_week(seen: Sighting, runs: dict[int, Json]) -> float | None:
    """Over the last whole weeks, so that quiet weekends weigh what they should."""
    times, keys = seen.series.times[: seen.undone_at], seen.series.run_keys[: seen.undone_at]
    days = min(RATE_DAYS, (times[-1] - times[0]) / DAY)
    days = days // 7 * 7 or days
    weights = [runs[key]["weight"] for key in keys[times > times[-1] - days * DAY].tolist()]
    return None if not days or None in weights else float(sum(weights)) * 7 / days


def _typical_run(seen: Sighting, index: int, level_s: float) -> int:
    """The first run that is about as near to the new level as most are."""
    side = seen.nearest(index)[1]
    misses = abs(seen.series.seconds[side] - level_s)
    return int(seen.series.run_keys[side][np.argmax(misses <= np.median(misses))])


def _row(change: Change, dated: Dated | None, runs: dict[int, Json], now: int) -> Json:
    """A change that shows in several lanes has the levels of the first, and the cost of all."""
    seen, series = change.leader, change.leader.series
    index = int(np.clip(series.times.searchsorted(dated.moment), seen.lo + 1, seen.hi - 1)) if dated else seen.index
    before, after = seen.levels(index)
    if (after - before) * seen.size_s <= 0:
        index, (before, after) = seen.index, seen.levels()
    example = runs[int(series.run_keys[seen.hi - 1]) if seen.drift else _typical_run(seen, index, after)]
    all_seen = [*change.sightings, *change.witnesses]
    rates = [_runs_per_week(one, runs) for one in all_seen]
    sizes = [(after - before if one is seen else one.size_s) * one.share_left for one in all_seen]
    hours = [rate * size / 3600 for rate, size in zip(rates, sizes, strict=True) if rate is not None]
    keys = (key for one in change.sightings for key in one.series.run_keys[one.index : one.undone_at].tolist())
    row: Json = change.subject._asdict() | {
        "level": change.subject.level,
        "lane": series.lane,
        "kind": "drift" if seen.drift else "shift",
        "changed_at": from_ms(int(series.times[index])),
        "before_s": before,
        "after_s": after,
        "hours_per_week": sum(hours) if hours else None,
        "runs_per_week": sum(filter(None, rates)) if hours else None,
        "ended_at": from_ms(int(series.times[seen.undone_at])) if seen.undone_at else None,
        "changed_again_at": from_ms(int(series.times[seen.hi])) if seen.hi < len(series.times) else None,
        "last_seen": from_ms(min(int(series.times[-1]), now)),
        "n_before": index - seen.lo,
        "n_after": seen.hi - index,
        "estimate": any(runs[key]["estimate"] for key in keys) or 0 < len(hours) < len(rates),
        "is_outside": False,
        "run_keys": series.run_keys[slice(index, seen.hi) if seen.drift else seen.nearest(index)[1]].tolist(),
        "points": (series.times, series.seconds),
        "shards": int(series.shards[seen.hi - 1 if seen.drift else index]),
    }
    if row["shards"] > 1:
        counts = (
            (row["shards"],) * 2 if seen.drift else (np.median(series.shards[side]) for side in seen.nearest(index))
        )
        row["shard_before_s"], row["shard_after_s"] = (
            own / count for own, count in zip((before, after), counts, strict=True)
        )
    if seen.drift:
        row |= {"rate_per_month": seen.drift.rate, "drifted_until": from_ms(seen.span[1])}
    return row | {name: example[name] for name in ("repo", "branch", "url")} | (dated.columns if dated else {})


def _rows_by_cause(query: Query, changes: list[Change], runs: dict[int, Json], drifts: bool) -> list[list[Json]]:
    now = to_ms(query.now)
    found = [[_row(change, None, runs, now)] for change in changes if change.leader.drift and drifts]
    if shifts := [change for change in changes if not change.leader.drift]:
        commits = Commits(query, runs)
        for cause in with_moves(query, causes_of(shifts, runs), runs):
            dated = commits.date(cause)
            rows = [_row(change, dated, runs, now) for change in cause.changes]
            shared = {"changed_at": min(row["changed_at"] for row in rows)}
            found.append([row | shared | (cause.moved and cause.moved | {"kind": "moved"}) for row in rows])
    return found


def slowdowns(query: Query, speedups: bool, level: str, drifts: bool = False) -> pd.DataFrame:
    choose("level", level, (*LEVELS, "any"))
    runs = sampled_runs(query)
    # A filter on steps or jobs asks about those, not about what holds them.
    levels = LEVELS[: 1 if "step" in query.names else 2 if "job" in query.names else 3] if level == "any" else [level]
    changes, counts = [], defaultdict[str, list[int]](lambda: [0, 0])
    for own in (own for own in levels if own != "step" or query.has_steps):
        for all_series in series_by_subject(query, own, runs):
            changes += changes_of(all_series)
            for series in all_series:
                counts[series.subject.project][series.daily is None] += 1
    if level == "step" and not counts and query.has_only_jobs:
        advice = 'These runs have no steps. slowdowns(level="any") also looks at jobs and pipelines.'
        warnings.warn(advice, CiqueryWarning, stacklevel=2)
    found = [
        row | {"cause": cause}
        for cause, rows in enumerate(_rows_by_cause(query, each_told_once(changes), runs, drifts))
        for row in rows
        if speedups or row["after_s"] > row["before_s"]
    ]
    found.sort(key=lambda row: (-abs(row["hours_per_week"] or 0), row["pipeline"], row["job"] or "", row["step"] or ""))
    frame = frame_of(found, _COLUMNS, **_KINDS)
    # Work that no longer runs costs nothing more.
    newest = pd.Series({run["project"]: run["created_at"] for run in sorted(runs.values(), key=lambda run: run["at"])})
    if len(frame):
        is_gone = frame["ended_at"].isna() & (frame["project"].map(newest) - frame["last_seen"] > GONE_AFTER)
        frame["ended_at"] = frame["ended_at"].mask(is_gone, frame["last_seen"])
    frame["cause"] = pd.factorize(frame["cause"])[0] + 1
    frame.attrs["checked"], frame.attrs["too_thin"] = (sum(own[index] for own in counts.values()) for index in (0, 1))
    frame.attrs["by_project"] = sorted((project, *own) for project, own in counts.items())
    return frame


def by_cause(changes: pd.DataFrame) -> pd.DataFrame:
    """One row per cause: that of its costliest job which has not recovered, with the `jobs` and hours of all such.

    Where work moved, the hours are what that did to the total.
    """
    is_over = changes["ended_at"].notna()
    current = changes[~is_over | is_over.groupby(changes["cause"]).transform("all")]
    # A pipeline's hours are waited and a job's are run, so they cannot be added.
    is_whole = current["level"] == "pipeline"
    current = current[~is_whole | is_whole.groupby(current["cause"]).transform("all")]
    groups = current.groupby("cause")
    totals = pd.DataFrame({"hours_per_week": groups["hours_per_week"].sum(min_count=1)})
    totals["jobs"] = current.drop_duplicates(["cause", "pipeline", "job"]).groupby("cause").size()
    totals["estimate"] = groups["estimate"].any()
    causes = current.drop_duplicates("cause").drop(columns=["hours_per_week", "estimate"]).join(totals, on="cause")
    net_h = (causes["total_after_s"] - causes["total_before_s"]) * causes["runs_per_week"] / 3600
    causes["hours_per_week"] = causes["hours_per_week"].mask(causes["kind"] == "moved", net_h)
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
