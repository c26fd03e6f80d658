"""Lines over days, weeks, months or quarters. A period without data is a gap, and an unfinished one is a ring."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ciquery.charts import style
from ciquery.core.errors import UsageError
from ciquery.core.labels import numbered
from ciquery.core.times import FREQUENCIES

MAX_LINES = 8


def calendar(frame: pd.DataFrame) -> tuple[pd.Series, pd.DatetimeIndex]:
    """The frame's periods in local time, and every period of its window, with or without data."""
    if "period" not in frame:
        raise UsageError('This chart needs a frame with periods: pass freq="W" to the query, or "D", "M" or "Q".')
    periods = frame["period"].dt.tz_localize(None).dt.normalize()
    if periods.empty:
        return periods, pd.DatetimeIndex([])
    step, start, end = step_of(frame), periods.min(), periods.max()
    if frame.attrs.get("since") and frame.attrs.get("now"):
        since, now = (pd.Timestamp(frame.attrs[key]).tz_localize(None) for key in ("since", "now"))
        end = max(end, now - pd.Timedelta(milliseconds=1))
        while start > since:
            start -= step
    return periods, pd.date_range(start, end, freq=step)


def step_of(frame: pd.DataFrame) -> pd.DateOffset:
    """The length of the frame's periods."""
    return pd.DateOffset(**FREQUENCIES[frame.attrs.get("freq") or "W"].length)


def period_axis(ax: Axes, frame: pd.DataFrame, every_period: pd.DatetimeIndex, shift: float = 0) -> None:
    """Labels a few of the periods on the x axis. `shift` moves each label into its period by that share."""
    most = 5 if ax.figure.bbox.width < 6 * ax.figure.dpi else 8
    stride = math.ceil(len(every_period) / most)
    named = every_period[::-stride][::-1]  # Counted from the end, so that the newest period has a label.
    places = [start + (start + step_of(frame) - start) * shift for start in named]
    ax.set_xticks(places, style.period_names(frame, named, "\n"))
    ax.grid(axis="y", color=style.GRID)


def _trend(ax: Axes | None, frame: pd.DataFrame, value: str, weight: Any, title: str, note: str, top: int) -> Axes:
    """Draws the column `value` over time, with a line for each of the `top` series that have the most `weight`."""
    top = min(top, MAX_LINES)
    periods, every_period = calendar(frame)
    names = [
        name
        for name in ("step", "job", "pool", "kind", "overhead", "outcome", "pipeline", "branch", "project", "lane")
        if name in frame
    ]
    keys = [name for name in names if frame[name].nunique(dropna=False) > 1] or names[:1]
    known = frame.assign(period=periods, weight=weight)[frame[value].notna()]
    lines = sorted(known.groupby(keys, dropna=False), key=lambda line: -line[1]["weight"].sum())[:top]
    count = known.groupby(keys, dropna=False).ngroups
    if count > top:
        note += f" · the top {top} of {count}"
    if known["partial"].any():
        note += " · ring: incomplete"
    ax = style.canvas(ax, known, title, note)
    names = numbered(style.joined(pd.DataFrame([key for key, _ in lines], columns=keys), 96))
    colors: dict[str, str] = {}
    for (key, rows), name, color in zip(lines, names, style.SERIES, strict=False):
        if keys in (["lane"], ["outcome"]):
            color = (style.LANES | style.OUTCOMES).get(str(key[0]), color)
        colors[name] = color
        values = rows.set_index("period")[value].reindex(every_period)
        ax.plot(values.index, values, color=color, marker="o", markersize=3.5, linewidth=1.5, clip_on=False)
        partial = rows[rows["partial"]]
        ax.scatter(partial["period"], partial[value], 22, facecolor="white", edgecolor=color, zorder=3, clip_on=False)
    if lines:
        margin = pd.Timedelta(days=3 if len(every_period) > 2 else 10)
        ax.set_xlim(every_period[0] - margin, every_period[-1] + margin)
        ax.set_ylim(0, max(rows[value].max() for _, rows in lines) * 1.12 or 0.1)
        period_axis(ax, frame, every_period)
        if keys != ["project"] or len(lines) > 1:
            characters = 46 if ax.figure.bbox.width < 4.5 * ax.figure.dpi else 110
            style.legend(ax, colors, columns=max(1, min(4, characters // (5 + max(map(len, colors))))), below_pt=34)
    return ax


def duration_trend(durations: pd.DataFrame, ax: Axes | None = None, top: int = 6) -> Axes:
    """From `step_durations(freq=...)`, or the same of jobs or runs."""
    weight = durations["n"] * durations["median_s"]
    ax = _trend(ax, durations, "median_s", weight, "Median duration", f"n={durations['n'].sum():,} successes", top)
    drawn = pd.Series([seconds for line in ax.lines for seconds in np.asarray(line.get_ydata())], dtype=float)
    if drawn.max() > 8 * drawn.min() > 0:  # One long step would flatten all the others.
        ax.set_yscale("log")
        ax.set_ylim(drawn.min() / 1.3, drawn.max() * 1.3)
        ax.set_ylabel("log scale", **style.text_style(8.5))
    style.seconds_axis(ax.yaxis)
    return ax


def failure_trend(rates: pd.DataFrame, ax: Axes | None = None, top: int = MAX_LINES) -> Axes:
    """From `failure_rates(freq=...)`."""
    decided = rates["passed"] + rates["failed"]
    ax = _trend(ax, rates, "failure_rate", rates["failed"], "Failure rate", f"n={decided.sum():,}", top)
    style.percent_axis(ax.yaxis)
    return ax


def queue_trend(queues: pd.DataFrame, ax: Axes | None = None, top: int = MAX_LINES) -> Axes:
    """From `queue_times(freq=...)`."""
    ax = _trend(ax, queues, "p90_s", queues["waited_h"], "Queue time, p90", f"n={queues['n'].sum():,}", top)
    style.seconds_axis(ax.yaxis)
    return ax


def feedback_trend(feedback: pd.DataFrame, ax: Axes | None = None, top: int = 4) -> Axes:
    """From `feedback_times(freq=...)`. A pipeline that few pushes start would set the scale, so it is left out."""
    if "regular" in feedback and feedback["regular"].any():
        feedback = feedback[feedback["regular"]]
    weight = feedback["n"] * feedback["median_s"]
    note = f"n={feedback['n'].sum():,} results"
    ax = _trend(ax, feedback, "median_s", weight, "Push to result, median", note, top)
    style.seconds_axis(ax.yaxis)
    return ax


def hours_trend(hours: pd.DataFrame, ax: Axes | None = None, top: int = MAX_LINES) -> Axes:
    """From `runner_hours(freq=...)`."""
    splits_runs = {"kind", "overhead", "outcome", "pool", "job"} & set(hours)
    note = "" if splits_runs else f"n={hours['with_details'].sum():,} runs"
    return _trend(ax, hours, "runner_h", hours["runner_h"], "Runner-hours", note, top)
