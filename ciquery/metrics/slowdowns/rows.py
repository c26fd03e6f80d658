"""The frame of changes, and the views of it that reports and notebooks need."""

import warnings
from collections import Counter, defaultdict
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from ciquery.core.errors import CiqueryWarning
from ciquery.core.text import Exact, is_missing
from ciquery.core.times import DAY, from_ms, holes, length, to_ms
from ciquery.metrics.common import choose, frame_of
from ciquery.metrics.slowdowns.causes import causes_of
from ciquery.metrics.slowdowns.changes import Change, Sighting, changes_of, without_repeats
from ciquery.metrics.slowdowns.dating import Commits, Dated
from ciquery.metrics.slowdowns.moves import with_moves
from ciquery.metrics.slowdowns.series import (
    LEVELS,
    BlindWeeks,
    SampledRuns,
    blind_weeks_of,
    sampled_runs,
    series_by_subject,
)
from ciquery.model.rows import Json
from ciquery.query import Filters, Query

RATE_DAYS = 28
"""How often a job runs is measured over at most this many of its last days."""
GONE_AFTER = timedelta(weeks=3)
"""A change has ended if its project has gone on for this long without running its subject."""
REDATED_BY = timedelta(weeks=1)
"""More runs may move the date of a change by this much, and it is still the same change."""
_WEEK = 7 * DAY
_TOTALS = "total_before_s total_after_s run_before_s run_after_s"
_COLUMNS = f"""project pipeline job step changed_at before_s after_s last_good_sha first_bad_sha hours_per_week ended_at
    last_seen n_before n_after estimate lane branch compare_url url cause level repo last_good_at first_bad_at
    kind likely_sha likely_title likely_chance likely_url is_outside shards shard_before_s shard_after_s runs_per_week
    moved_with {_TOTALS} rate_per_month drifted_until changed_again_at newest_s"""
_KINDS = {
    "time": "changed_at ended_at last_seen last_good_at first_bad_at drifted_until changed_again_at",
    "float64": f"""before_s after_s hours_per_week likely_chance shard_before_s shard_after_s runs_per_week {_TOTALS}
        rate_per_month newest_s""",
    "int64": "n_before n_after cause shards",
    "bool": "estimate is_outside spares_a_lane",
    "object": "moved_with run_keys points",
}


def _runs_per_week(seen: Sighting, runs: SampledRuns, blind_weeks: BlindWeeks) -> float | None:
    """How often the subject runs. It is measured over whole weeks if possible, so that weekends get their due share."""
    series = seen.series
    times, keys = series.times[: seen.undone_at], series.run_keys[: seen.undone_at]
    measured = min(RATE_DAYS * DAY, int(times[-1] - times[0]))
    start = int(times[-1]) - (measured // _WEEK * _WEEK or measured)
    blind = blind_weeks.get((series.subject.project, series.subject.pipeline, series.lane), [])
    known = length(holes((start, int(times[-1])), blind))
    count = sum(runs[key].weight or 0 for key in keys[times > start].tolist())
    return float(count * _WEEK / known) if count and known >= min(measured, _WEEK) / 2 > 0 else None


def _typical_run(seen: Sighting, index: int, level_s: float) -> int:
    """The key of a run to link to: the first after the change that is as near to the new level as most are."""
    side = seen.nearest(index)[1]
    misses = abs(seen.series.seconds[side] - level_s)
    return int(seen.series.run_keys[side][np.argmax(misses <= np.median(misses))])


def _row(change: Change, dated: Dated | None, runs: SampledRuns, blind_weeks: BlindWeeks, now: int) -> Json:
    """The frame's row for a change. One that shows in several lanes has the levels of the first and the cost of all."""
    seen = change.leader
    series = seen.series
    index = int(np.clip(series.times.searchsorted(dated.moment), seen.lo + 1, seen.hi - 1)) if dated else seen.index
    before, after = seen.levels(index)
    if (after - before) * seen.size_s <= 0:  # The series does not show it at the cause's date, so it keeps its own.
        index = seen.index
        before, after = seen.levels()
    example = runs[int(series.run_keys[seen.hi - 1]) if seen.drift else _typical_run(seen, index, after)]
    all_seen = [*change.sightings, *change.echoes]
    rates = [_runs_per_week(sighting, runs, blind_weeks) for sighting in all_seen]
    sizes = [(after - before if sighting is seen else sighting.size_s) * sighting.share_left for sighting in all_seen]
    hours = [rate * size / 3600 for rate, size in zip(rates, sizes, strict=True) if rate is not None]
    keys = (
        key
        for sighting in change.sightings
        for key in sighting.series.run_keys[sighting.index : sighting.undone_at].tolist()
    )
    row: Json = change.subject._asdict() | {
        "level": change.subject.level,
        "lane": series.lane,
        "kind": "drift" if seen.drift else "shift",
        "changed_at": from_ms(int(series.times[index])),
        "before_s": before,
        "after_s": after,
        "newest_s": seen.newest_level(after),
        "hours_per_week": sum(hours) if hours else None,
        "runs_per_week": sum(filter(None, rates)) if hours else None,
        "ended_at": from_ms(int(series.times[seen.undone_at])) if seen.undone_at else None,
        "changed_again_at": from_ms(int(series.times[seen.hi])) if seen.hi < len(series.times) else None,
        "last_seen": from_ms(min(int(series.times[-1]), now)),
        "n_before": index - seen.lo,
        "n_after": seen.hi - index,
        "estimate": any(runs[key].estimate for key in keys) or 0 < len(hours) < len(rates),
        "is_outside": False,
        "spares_a_lane": change.spares_a_lane,
        "run_keys": series.run_keys[slice(index, seen.hi) if seen.drift else seen.nearest(index)[1]].tolist(),
        "points": (series.times, series.seconds),
        "shards": int(series.shards[seen.hi - 1 if seen.drift else index]),
    }
    if row["shards"] > 1:
        if seen.drift:
            shards_before = shards_after = row["shards"]
        else:
            shards_before, shards_after = (np.median(series.shards[side]) for side in seen.nearest(index))
        row |= {"shard_before_s": before / shards_before, "shard_after_s": after / shards_after}
    if seen.drift:
        row |= {"rate_per_month": seen.drift.rate, "drifted_until": from_ms(seen.span[1])}
    row |= {"repo": example.repo, "branch": example.branch, "url": example.url}
    return row | dated.columns if dated else row


def _rows_by_cause(query: Query, changes: list[Change], runs: SampledRuns, drifts: bool) -> list[list[Json]]:
    """One list of rows for each cause. Each drift is a cause of its own."""
    now = to_ms(query.now)
    blind_weeks = blind_weeks_of(query) if changes else {}
    groups = [[_row(change, None, runs, blind_weeks, now)] for change in changes if change.leader.drift and drifts]
    if shifts := [change for change in changes if not change.leader.drift]:
        commits = Commits(query, runs)
        for cause in with_moves(query, causes_of(shifts, runs), runs):
            dated = commits.date(cause)
            rows = [_row(change, dated, runs, blind_weeks, now) for change in cause.changes]
            shared = {"changed_at": min(row["changed_at"] for row in rows)}
            if cause.moved:
                shared |= cause.moved | {"kind": "moved"}
            groups.append([row | shared for row in rows])
    return groups


def _levels_to_search(query: Query, level: str) -> tuple[str, ...]:
    """A filter on steps or jobs asks about those, not about the jobs or pipelines that hold them."""
    if level != "any":
        return (level,)
    if "step" in query.names:
        return ("step",)
    return ("step", "job") if "job" in query.names else LEVELS


def slowdowns(query: Query, speedups: bool, level: str, drifts: bool = False) -> pd.DataFrame:
    choose("level", level, (*LEVELS, "any"))
    runs = sampled_runs(query)
    changes = []
    checked, too_thin = Counter[str](), Counter[str]()  # Numbers of series, by project.
    for searched in _levels_to_search(query, level):
        if searched == "step" and not query.has_steps:
            continue
        for all_series in series_by_subject(query, searched):
            changes += changes_of(all_series)
            for series in all_series:
                counts = too_thin if series.daily is None else checked
                counts[series.subject.project] += 1
    projects = sorted(checked.keys() | too_thin.keys())
    if level == "step" and not projects and query.has_only_jobs:
        advice = 'These runs have no steps. slowdowns(level="any") also looks at jobs and pipelines.'
        warnings.warn(advice, CiqueryWarning, stacklevel=2)
    all_rows = [
        row | {"cause": cause}
        for cause, rows in enumerate(_rows_by_cause(query, without_repeats(changes), runs, drifts))
        for row in rows
        if speedups or row["after_s"] > row["before_s"]
    ]
    all_rows.sort(
        key=lambda row: (-abs(row["hours_per_week"] or 0), row["pipeline"], row["job"] or "", row["step"] or "")
    )
    frame = frame_of(all_rows, _COLUMNS, **_KINDS)
    # Work that no longer runs costs nothing more.
    newest = pd.Series({run.project: run.created_at for run in sorted(runs.values(), key=lambda run: run.at)})
    if len(frame):
        is_gone = frame["ended_at"].isna() & (frame["project"].map(newest) - frame["last_seen"] > GONE_AFTER)
        frame["ended_at"] = frame["ended_at"].mask(is_gone, frame["last_seen"])
    frame["cause"] = pd.factorize(frame["cause"])[0] + 1
    frame.attrs["checked"] = checked.total()
    frame.attrs["too_thin"] = too_thin.total()
    frame.attrs["by_project"] = [(project, checked[project], too_thin[project]) for project in projects]
    return frame


def by_cause(changes: pd.DataFrame) -> pd.DataFrame:
    """One row for each cause: that of its costliest job which has not recovered.

    `jobs` and the hours cover all its jobs that have not recovered. Where work moved, the hours are the net change.
    """
    is_over = changes["ended_at"].notna()
    current = changes[~is_over | is_over.groupby(changes["cause"]).transform("all")]
    # A pipeline's hours are waited and a job's are run, so they cannot be added.
    is_pipeline = current["level"] == "pipeline"
    current = current[~is_pipeline | is_pipeline.groupby(current["cause"]).transform("all")]
    groups = current.groupby("cause")
    totals = pd.DataFrame({"hours_per_week": groups["hours_per_week"].sum(min_count=1)})
    totals["jobs"] = current.drop_duplicates(["cause", "pipeline", "job"]).groupby("cause").size()
    totals["estimate"] = groups["estimate"].any()
    causes = current.drop_duplicates("cause").drop(columns=["hours_per_week", "estimate"]).join(totals, on="cause")
    net_h = (causes["total_after_s"] - causes["total_before_s"]) * causes["runs_per_week"] / 3600
    causes["hours_per_week"] = causes["hours_per_week"].mask(causes["kind"] == "moved", net_h)
    return causes.sort_values("hours_per_week", key=abs, ascending=False, kind="stable", ignore_index=True)


def first_detectable(changes: pd.DataFrame, earlier: pd.DataFrame) -> set[int]:
    """The numbers of the causes that are new: the `earlier` frame has less than half of their changes."""

    earlier_rows = defaultdict(list)
    for row in earlier.itertuples():
        earlier_rows[row.project, row.pipeline, row.after_s > row.before_s].append(row)

    def agree(one: Any, other: Any) -> bool:
        return is_missing(one) or is_missing(other) or one == other

    def was_seen(row: Any) -> bool:
        return any(
            agree(old.job, row.job) and agree(old.step, row.step) and abs(old.changed_at - row.changed_at) <= REDATED_BY
            for old in earlier_rows[row.project, row.pipeline, row.after_s > row.before_s]
        )

    seen = pd.Series(map(was_seen, changes.itertuples()), changes.index, dtype=float).groupby(changes["cause"]).mean()
    return set(seen.index[seen < 0.5])


def series_filters(changes: pd.DataFrame) -> Filters:
    """The filters that select the series of the frame's first row. For an empty frame they select nothing."""
    first = changes[["project", "pipeline", "job", "step", "lane"]].head(1).dropna(axis="columns")
    names: Any = {key: list(map(Exact, first[key])) for key in first}
    return names
