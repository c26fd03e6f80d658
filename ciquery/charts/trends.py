"""Lines over days or weeks. A period without data is a gap, and an unfinished one is a ring."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes

from ciquery.charts import style
from ciquery.core.errors import UsageError
from ciquery.core.labels import numbered

MAX_LINES = 8


def calendar(frame: pd.DataFrame) -> tuple[pd.Series, pd.DatetimeIndex]:
    """The frame's periods in local time, and every period of its window, with or without data."""
    if "period" not in frame:
        raise UsageError('This chart needs a frame with periods: pass freq="W" or freq="D" to the query.')
    periods = frame["period"].dt.tz_localize(None).dt.normalize()
    if periods.empty:
        return periods, pd.DatetimeIndex([])
    step, start, end = pd.Timedelta(days=1 if frame.attrs.get("freq") == "D" else 7), periods.min(), periods.max()
    if frame.attrs.get("since") and frame.attrs.get("now"):
        since, now = (pd.Timestamp(frame.attrs[key]).tz_localize(None) for key in ("since", "now"))
        start, end = min(start, start + (since - start) // step * step), max(end, now - pd.Timedelta(milliseconds=1))
    return periods, pd.date_range(start, end, freq=step)


def _trend(ax: Axes | None, frame: pd.DataFrame, value: str, weight: Any, title: str, note: str, top: int) -> Axes:
    top = min(top, MAX_LINES)
    periods, every_period = calendar(frame)
    names = [
        name
        for name in ("step", "job", "pool", "kind", "outcome", "pipeline", "branch", "project", "lane")
        if name in frame
    ]
    keys = [name for name in names if frame[name].nunique(dropna=False) > 1] or names[:1]
    known = frame.assign(period=periods, weight=weight)[frame[value].notna()]
    lines = sorted(known.groupby(keys, dropna=False), key=lambda line: -line[1]["weight"].sum())[:top]
    count = known.groupby(keys, dropna=False).ngroups
    note += f" · the top {top} of {count}" * (count > top) + " · ring: incomplete" * bool(known["partial"].any())
    ax = style.canvas(ax, known, title, note)
    names = numbered(style.joined(pd.DataFrame([key for key, _ in lines], columns=keys), 96))
    colors: dict[str, str] = {}
    for (key, rows), name, color in zip(lines, names, style.SERIES, strict=False):
        color = (style.LANES | style.OUTCOMES).get(str(key[0]), color) if keys in (["lane"], ["outcome"]) else color
        colors[name] = color
        values = rows.set_index("period")[value].reindex(every_period)
        ax.plot(values.index, values, color=color, marker="o", markersize=3.5, linewidth=1.5, clip_on=False)
        partial = rows[rows["partial"]]
        ax.scatter(partial["period"], partial[value], 22, facecolor="white", edgecolor=color, zorder=3, clip_on=False)
    if lines:
        margin = pd.Timedelta(days=3 if len(every_period) > 2 else 10)
        ax.set_xlim(every_period[0] - margin, every_period[-1] + margin)
        ax.set_ylim(0, max(rows[value].max() for _, rows in lines) * 1.12 or 0.1)
        style.date_axis(ax)
        if len(every_period) <= 30:
            ax.set_xticks(every_period[::-1][:: -(-len(every_period) // 5)])
            ax.xaxis.set_major_formatter(dates.DateFormatter("%d %b"))
        if keys != ["project"] or len(lines) > 1:
            characters = 46 if ax.figure.bbox.width < 4.5 * ax.figure.dpi else 110
            style.legend(ax, colors, columns=max(1, min(4, characters // (5 + max(map(len, colors))))))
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
    weight, note = feedback["n"] * feedback["median_s"], f"n={feedback['n'].sum():,} results"
    ax = _trend(ax, feedback, "median_s", weight, "Push to result, median", note, top)
    style.seconds_axis(ax.yaxis)
    return ax


def hours_trend(hours: pd.DataFrame, ax: Axes | None = None, top: int = MAX_LINES) -> Axes:
    """From `runner_hours(freq=...)`."""
    note = "" if {"kind", "outcome", "pool", "job"} & set(hours) else f"n={hours['with_details'].sum():,} runs"
    return _trend(ax, hours, "runner_h", hours["runner_h"], "Runner-hours", note, top)
