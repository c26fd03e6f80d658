"""Where one job's time goes, period by period."""

import textwrap
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from ciquery.charts import style
from ciquery.charts.durations import change_color
from ciquery.charts.trends import calendar, period_axis, step_of
from ciquery.core.text import duration, is_missing, percent, short_sha, shorten
from ciquery.core.times import FREQUENCIES

MAX_MARKS = 6
LIKELY = 0.5
"""A caption names a commit only if it has at least this chance of being the cause."""
_BAR_WIDTH = 0.92
"""As a share of its period."""
_COLORS = (style.BLUE, style.ORANGE, style.SKY, style.GREEN, style.PURPLE, style.INK)
_JOB = ["project", "pipeline", "job", "lane"]


def _caption(change: Any) -> str:
    subject = "the job" if is_missing(change.step) else shorten(change.step, 30)
    levels = f"{subject}, {duration(change.before_s)} to {duration(change.after_s)}"
    if change.kind == "drift":
        return f"From {change.changed_at:%d %b %Y}: {levels}, a drift of {percent(abs(change.rate_per_month))} a month"
    text = f"{change.changed_at:%d %b %Y}: {levels}" + (", as work moved" if change.kind == "moved" else "")
    if change.is_outside:
        return f"{text}; probably not from the code"
    is_likely = change.likely_chance >= LIKELY  # False if the chance is NaN.
    if not is_likely:
        return text
    title = "" if is_missing(change.likely_title) else f" {textwrap.shorten(change.likely_title, 52, placeholder='…')}"
    return f"{text}; {short_sha(change.likely_sha)}{title}"


def _mark(ax: Axes, changes: pd.DataFrame, zone: str) -> None:
    """Each change gets a numbered line, and a caption under the chart."""
    sizes = (changes["after_s"] - changes["before_s"]).abs()
    shown = changes.loc[sizes.nlargest(MAX_MARKS).index].sort_values("changed_at")
    shown = shown.assign(changed_at=shown["changed_at"].dt.tz_convert(zone).dt.tz_localize(None))
    for number, change in enumerate(shown.itertuples(), 1):
        ax.axvline(change.changed_at, 0, 0.92, color=change_color(change), linewidth=1.3)
        ring = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": change_color(change)}
        drop = 0.07 if number % 2 == 0 else 0  # Every other number sits lower, so that close ones do not overlap.
        place = (change.changed_at, 0.96 - drop)
        ax.annotate(
            str(number),
            place,
            xycoords=("data", "axes fraction"),
            ha="center",
            va="center",
            bbox=ring,
            **style.text_style(8),
        )
    captions = [f"{number}  {style.label(_caption(row), 150)}" for number, row in enumerate(shown.itertuples(), 1)]
    if len(changes) > len(shown):
        captions.append(f"These are the {len(shown)} largest of {len(changes)} changes.")
    if legend := ax.get_legend():
        ax.annotate(
            "\n".join(captions),
            xy=(0, 0),
            xytext=(4, -4),
            xycoords=legend,
            textcoords="offset points",
            va="top",
            **style.text_style(8.5),
        )


def step_stack(
    durations: pd.DataFrame, changes: pd.DataFrame | None = None, ax: Axes | None = None, top: int = 5
) -> Axes:
    """From `step_durations(freq=...)` of one job, or else of its costliest. Rows of `slowdowns()` mark its changes."""
    periods, every_period = calendar(durations)
    steps = durations.assign(period=periods, job=durations["shard_group"].fillna(durations["job"]))
    costs = steps.assign(seconds=steps["n"] * steps["median_s"]).groupby(_JOB)["seconds"].sum()
    job = costs.nlargest(1).index.to_frame(index=False)
    steps = steps.merge(job).eval("seconds = median_s * per_job")
    steps.attrs = durations.attrs
    runs = steps.groupby("period")["n"].max()
    unit = FREQUENCIES[durations.attrs.get("freq") or "W"].unit
    title = f"Steps of {style.label(job['job'][0], 50)}, by {unit}" if len(job) else "Steps of one job"
    note = f"n={runs.sum():,} · each step's median, times how often a passed job runs it"
    note += " · summed over its shards" if steps["shard_group"].notna().any() else ""
    note += " · pale: incomplete" if steps["partial"].any() else ""
    ax = style.canvas(ax, steps, title, note, rows=11)
    if steps.empty:
        return ax
    grid = steps.pivot_table("seconds", "period", "step", "sum", fill_value=0)
    longest = grid.sum().nlargest(min(top, len(_COLORS))).index
    parts = {label: grid[step] for step, label in zip(longest, style.labels_of(longest, 40), strict=True)}
    colors = dict(zip(parts, _COLORS, strict=False))
    if others := len(grid.columns) - len(longest):
        label = "1 other step" if others == 1 else f"{others} other steps"
        parts[label] = grid.drop(columns=longest).sum(axis=1)
        colors[label] = style.GREY
    widths = (grid.index + step_of(durations) - grid.index) * _BAR_WIDTH
    bottom = 0
    is_partial = steps.groupby("period")["partial"].any()
    for label, seconds in parts.items():
        bars = ax.bar(grid.index, seconds, widths, bottom, align="edge", color=colors[label], linewidth=0)
        for bar, is_pale in zip(bars, is_partial, strict=True):
            bar.set_alpha(0.6 if is_pale else 1)
        bottom = bottom + seconds
    ax.set_xlim(every_period[0], every_period[-1] + step_of(durations))
    ax.set_ylim(0, max(grid.sum(axis=1).max(), 1) * 1.2)
    style.seconds_axis(ax.yaxis)
    period_axis(ax, durations, every_period, shift=_BAR_WIDTH / 2)
    style.legend(ax, colors, columns=3, below_pt=34)
    # A change that shows in several lanes is told for the trunk.
    places = pd.concat([job, job.assign(lane="trunk")]).drop_duplicates()
    if changes is not None:
        marked = changes.merge(places)
        if len(marked):
            _mark(ax, marked, durations.attrs.get("timezone", "UTC"))
    return ax
