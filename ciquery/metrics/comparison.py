"""Is it worse than usual? Compares any two selections, and tests whether a rate really changed."""

import numpy as np
import pandas as pd

from ciquery.core.times import Period
from ciquery.metrics.common import choose, pick_week
from ciquery.metrics.durations import job_durations, run_durations
from ciquery.metrics.periods import is_partial
from ciquery.metrics.rates import failure_rates
from ciquery.metrics.sources import source_states
from ciquery.metrics.stats.proportions import fisher_p
from ciquery.query import Query

SIGNIFICANCE = 0.05
MIN_CHANGE = 0.05
"""A failure rate counts as changed only if it moved by at least this much, however significant the move is."""
BASELINE_WEEKS = 4
_COUNTS = ["passed", "failed", "maybe_failed"]


def _test(row: pd.Series) -> tuple[float, float]:
    """The p-value and the size of the change, assuming that all unresolved runs speak against it."""
    if np.isnan(row["change"]):
        return np.nan, np.nan
    sides = [[int(row[f"{name}_{side}"]) for name in _COUNTS] for side in ("before", "after")]
    (low_passed, low_failed, low_maybe), (high_passed, high_failed, _) = sides if row["change"] > 0 else sides[::-1]
    low_failed += low_maybe
    gap = high_failed / (high_failed + high_passed) - low_failed / (low_failed + low_passed)
    p_value = fisher_p(low_failed, low_passed, high_failed, high_passed) if gap > 0 else 1.0
    return p_value, gap


def _holm(p_values: pd.Series) -> pd.Series:
    """Corrects the p-values for the number of tests, by Holm's method."""
    ordered = p_values.dropna().sort_values()
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)


def _side(query: Query, by: str) -> pd.DataFrame:
    """The failure rates and median durations of one of the two selections."""
    rates = failure_rates(query, by, finds_breakages=False)
    if by != "lane":
        speed = (run_durations if by == "pipeline" else job_durations)(query, None)
        rates = rates.merge(speed.filter(["project", "pipeline", "lane", "job", "median_s"]), how="left")
    wanted = ["project", "pipeline", "lane", "job", *_COUNTS, "failure_rate", "median_s", "estimate", "url"]
    return rates[[name for name in wanted if name in rates]]


def _pair_lanes(sides: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Gives two different lanes one label, so that they are compared with each other.

    That happens if each side has just one lane, or if one has the trunk and the other a release. Otherwise each lane is
    compared with itself.
    """
    lanes = [set(side["lane"]) for side in sides]
    if any(len(of_side) > 1 for of_side in lanes):
        lanes = [of_side & {"trunk", "release"} for of_side in lanes]
    if lanes[0] == lanes[1] or any(len(of_side) != 1 for of_side in lanes):
        return sides
    label = " / ".join(min(of_side) for of_side in lanes)
    return [side.replace({"lane": {min(of_side): label}}) for side, of_side in zip(sides, lanes, strict=True)]


def compare(before: Query, after: Query, by: str) -> pd.DataFrame:
    choose("by", by, ("pipeline", "job", "lane"))
    sides = [_side(before, by), _side(after, by)]
    if before.names != after.names:
        sides = _pair_lanes(sides)
    keys = [name for name in ("project", "pipeline", "lane", "job") if name in sides[0]]
    frame = sides[0].drop(columns="url").merge(sides[1], on=keys, how="outer", suffixes=("_before", "_after"))
    for name in (f"{count}_{side}" for count in _COUNTS for side in ("before", "after")):
        frame[name] = frame[name].fillna(0).astype("int64")
    frame["estimate"] = frame.pop("estimate_before").eq(True) | frame.pop("estimate_after").eq(True)
    frame["change"] = frame["failure_rate_after"] - frame["failure_rate_before"]
    tests = pd.DataFrame([_test(row) for _, row in frame.iterrows()], columns=["p_value", "gap"], dtype="float64")
    frame["p_value"] = _holm(tests["p_value"])
    frame["changed"] = (frame["p_value"] < SIGNIFICANCE) & (tests["gap"] >= MIN_CHANGE - 1e-9)
    frame["newly_failing"] = (frame["failed_after"] > 0) & (frame["failed_before"] == 0) & (frame["passed_before"] > 0)
    order = {"changed": False, "p_value": True} | dict.fromkeys(keys, True)
    return frame.sort_values(list(order), ascending=list(order.values()), ignore_index=True)


def rate_changes(query: Query, week: str | Period | None, by: str) -> pd.DataFrame:
    chosen = pick_week(query, week)
    baseline = query.where(since=chosen.shifted(-BASELINE_WEEKS).start, until=chosen.start)
    this_week = query.where(since=chosen.start, until=chosen.end)
    frame = compare(baseline, this_week, by)
    sources = source_states(query)
    days = (chosen.start, chosen.end)
    frame["partial"] = frame["project"].map(lambda name: is_partial(this_week, name, *days, sources)).astype(bool)
    earlier = (chosen.shifted(-BASELINE_WEEKS).start, chosen.start)
    frame["partial_before"] = (
        frame["project"].map(lambda name: is_partial(baseline, name, *earlier, sources)).astype(bool)
    )
    frame["changed"] &= chosen.end <= query.clock
    frame.attrs["window"] = f"{chosen} against the four {chosen.unit}s before"
    return frame
