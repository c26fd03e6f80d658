"""Charts of how long steps take."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from ciquery.charts import style
from ciquery.core.text import amount, duration, is_missing, plural

CHANGES = {"slower": style.RED, "faster": style.GREEN, "moved": style.PURPLE}


def _kind(change: Any) -> str:
    return getattr(change, "kind", "shift")  # A saved frame may lack it.


def change_color(change: Any) -> str:
    """The colour of a row of `slowdowns()`."""
    if _kind(change) == "moved":
        return CHANGES["moved"]
    return CHANGES["slower" if change.after_s > change.before_s else "faster"]


def _deepest(frame: pd.DataFrame) -> pd.Series:
    """Each row's narrowest name: its step, or else its job, or else its pipeline."""
    return frame.reindex(columns=["step", "job", "pipeline"]).astype(object).bfill(axis="columns")["step"]


def job_steps(steps: pd.DataFrame, ax: Axes | None = None, title: str = "Steps of one job") -> Axes:
    """From `steps()` of one job, in the order in which they ran."""
    note = f"{plural(len(steps), 'step')}, {duration(steps['duration_s'].sum(min_count=1))} in all"
    ax = style.canvas(ax, steps, title, note, rows=int(len(steps) * 0.55) + 1)
    texts = [duration(row.duration_s) + (", failed" if row.outcome == "failure" else "") for row in steps.itertuples()]
    colors = steps["outcome"].map(style.OUTCOMES)
    style.bars(ax, style.row_labels(steps, "step"), steps["duration_s"], colors, texts, room=0.15)
    style.legend(ax, {name: style.OUTCOMES[name] for name in steps["outcome"].unique()}, columns=6)
    style.seconds_axis(ax.xaxis)
    return ax


def _steps_across_jobs(durations: pd.DataFrame, ax: Axes | None, top: int) -> Axes:
    costs = durations.assign(hours=durations["total_h"].fillna(durations["measured_h"]))
    shown = style.first(costs.sort_values("hours", ascending=False, kind="stable"), top)
    ax = style.canvas(ax, shown, "Runner-hours of each step, across all jobs", "successes only", rows=len(shown))
    texts = [
        f"{'at least ' if is_missing(row.total_h) else ''}{amount(row.hours)} h: "
        f"{duration(row.median_s)} a time, in {plural(row.jobs, 'job')}"
        for row in shown.itertuples()
    ]
    style.bars(ax, style.row_labels(shown, "step", ["project"]), shown["hours"], style.BLUE, texts, room=0.9)
    return ax


def slowest_steps(durations: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `step_durations()` or `job_durations()`: those that take the most time in all, the slowest first."""
    if "jobs" in durations:
        return _steps_across_jobs(durations, ax, top)
    noun = "step" if "step" in durations else "job"
    cost = durations["total_h"] if durations["total_h"].notna().all() else durations["n"] * durations["median_s"]
    shown = style.first(durations.loc[cost.sort_values(ascending=False, kind="stable").index], top, sort_by="median_s")
    ax = style.canvas(
        ax, shown, f"Duration of the {noun}s that take the most runner time", "bar: median, whisker: p90", len(shown)
    )
    labels = style.row_labels(
        shown, noun, ["project", "pipeline", "job", "lane"], always=["job"] if noun == "step" else []
    )
    return style.median_and_p90(ax, shown, labels)


def _change_text(change: Any) -> str:
    text = f"{duration(change.before_s)} to {duration(change.after_s)}"
    if getattr(change, "shards", 1) > 1:
        text += f" over {change.shards} shards"
    text += f" {'since' if _kind(change) == 'drift' else 'on'} {change.changed_at:%d %b %Y}, n={change.n_after}"
    if not is_missing(change.hours_per_week) and _kind(change) != "moved":
        text += f"\n{amount(abs(change.hours_per_week))} h a week"
    if not is_missing(change.ended_at):
        text += f", ended {change.ended_at:%d %b}"
    return text


def slowdowns(changes: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `slowdowns()`."""
    shown = style.first(changes.assign(size=changes["after_s"] - changes["before_s"]), top, sort_by="size")
    checked = changes.attrs.get("checked")
    note = "median before (ring) and after (dot)" + (f" · {checked:,} series checked" if checked else "")
    ax = style.canvas(ax, shown, "The costliest lasting changes in duration", note, rows=len(shown) + 1)
    colors = list(map(change_color, shown.itertuples()))
    named = shown.assign(name=_deepest(shown), job=shown["job"].where(shown["step"].notna()))
    labels = style.row_labels(named, "name", ["project", "pipeline", "job"], always=["job"])
    style.before_and_after(ax, shown["before_s"], shown["after_s"], labels, colors)
    texts = [_change_text(row) for row in shown.itertuples()]
    style.write_at_ends(ax, shown[["before_s", "after_s"]].max(axis=1), texts, room=0.8)
    style.seconds_axis(ax.xaxis)
    style.legend(ax, {name: color for name, color in CHANGES.items() if color in colors})
    return ax


def step_history(steps: pd.DataFrame, changes: pd.DataFrame | None = None, ax: Axes | None = None) -> Axes:
    """From `steps()` or `timings()` of one series: a dot per success. Rows of `slowdowns()` add its levels."""
    shown = steps[(steps["outcome"] == "success") & steps["duration_s"].notna() & steps["started_at"].notna()]
    names = _deepest(shown)
    name = names.iloc[0] if names.nunique() == 1 else "Durations"
    jobs = shown.reindex(columns=["job", "step"]).dropna()["job"].unique()
    name = style.label(name, 44) if len(jobs) != 1 else f"{style.label(name, 26)} in {style.label(jobs[0], 28)}"
    note = f"n={len(shown):,} · dot: a success"
    if changes is not None and not changes.empty:
        note += " · line: median"
    if "shards" in shown and shown["shards"].max() > 1:
        note += f" · each the sum of up to {shown['shards'].max()} shards"
    ax = style.canvas(ax, shown, f"{name}, run by run", note)
    if shown.empty:
        return ax
    times = shown["started_at"]
    ax.scatter(times, shown["duration_s"], 9, color=style.BLUE, alpha=0.45, linewidths=0)
    marks = [] if changes is None else list(changes.sort_values("changed_at").itertuples())
    edges = [times.min(), *(mark.changed_at for mark in marks), times.max()]
    for index, mark in enumerate(marks):
        color = change_color(mark)
        if _kind(mark) == "drift":
            ax.plot([mark.changed_at, mark.drifted_until], [mark.before_s, mark.after_s], color=color)
            continue
        ax.step(edges[index : index + 3], [mark.before_s, mark.after_s, mark.after_s], where="post", color=color)
        text = f"{duration(mark.before_s)} to {duration(mark.after_s)}, {mark.changed_at:%d %b}"
        ax.annotate(
            text,
            xy=(mark.changed_at, 0),
            xytext=(-4, 6 + 12 * index),
            textcoords="offset points",
            ha="right",
            backgroundcolor="white",
            **style.text_style(),
        )
        ax.axvline(mark.changed_at, color=style.GREY, linewidth=0.7, linestyle=":")
    if times.max() - times.min() < pd.Timedelta(days=1):
        ax.set_xlim(times.min() - pd.Timedelta(days=2), times.max() + pd.Timedelta(days=2))
    ax.set_ylim(0, max(shown["duration_s"].max(), 1) * 1.08)
    style.seconds_axis(ax.yaxis)
    style.date_axis(ax)
    return ax
