"""Charts of where the wait comes from, and of what would shorten it."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from ciquery.charts import style
from ciquery.core.text import amount, duration, is_missing, percent, plural

RARE = 0.05
"""A job or step that is on a smaller share of the critical paths is left out, unless all are."""


def critical_path(path: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `critical_path()`, for its first pipeline."""
    main = "step" if "step" in path else "job"
    of_pipeline = path.merge(path[["project", "pipeline"]].head(1))
    of_pipeline.attrs = path.attrs
    frequent = int((of_pipeline["share"] >= RARE).sum())
    shown = style.first(of_pipeline, min(top, frequent or top))
    shown = shown if main == "step" else shown.sort_values("starts_at_s", kind="stable")
    title, note = "What decides when a run ends", ""
    for row in of_pipeline.head(1).itertuples():
        title = f"What decides when {style.label(row.pipeline, 30)} ends"
        note = f"n={plural(row.runs, 'run')} with a median of {duration(row.median_s)} · paler: less often on the path"
    ax = style.canvas(ax, shown, title, note, rows=len(shown) + 1)
    positions = style.name_rows(ax, style.row_labels(shown, main, ["job"]))
    ready = shown["starts_at_s"] if main == "job" else 0 * shown["starts_at_s"]
    started = ready + shown["waiting_s"].fillna(0)
    for left, width, color in ((ready, started - ready, style.ORANGE), (started, shown["running_s"], style.BLUE)):
        ax.barh(
            positions,
            width,
            style.BAR_HEIGHT,
            left,
            color=[to_rgba(color, 0.3 + 0.7 * share) for share in shown["share"]],
        )
    texts = [
        f"runs {duration(row.running_s)}, on {percent(row.share)} of paths\n"
        + (f"{duration(row.gain_s)} to gain" if row.gain_s >= 1 else "nothing to gain alone")
        for row in shown.itertuples()
    ]
    style.write_at_ends(ax, started + shown["running_s"], texts, room=0.5)
    style.seconds_axis(ax.xaxis)
    waiting = {"waiting for a runner": style.ORANGE} if shown["waiting_s"].notna().any() else {}
    style.legend(ax, waiting | {"running": style.BLUE})
    return ax


def runner_load(load: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """From `runner_load()`."""
    ax = style.canvas(ax, load, "Jobs running and waiting", " ".join(load["name"].head(1)))
    if len(load):
        heights = load["running"].fillna(0), load["waiting"]
        ax.stackplot(load["at"], *heights, colors=(style.BLUE, style.ORANGE), step="post", linewidth=0)
        ax.set_ylabel("jobs, on average", **style.text_style())
        ax.margins(x=0)
        style.date_axis(ax)
        style.legend(ax, {"running": style.BLUE, "waiting for a runner": style.ORANGE}, below_pt=34)
    return ax


def machines(found: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `machines()`."""
    shown = style.first(found.sort_values("busy_h", ascending=False), top)
    ax = style.canvas(
        ax, shown, "Hours of work, by machine", f"n={plural(found['jobs'].sum(), 'job')}", rows=len(shown) + 1
    )
    colors = [style.RED if len(jobs) else style.BLUE for jobs in shown["bad_jobs"]]
    texts = [f"{amount(row.busy_h)} h, {row.first_seen:%d %b} to {row.last_seen:%d %b}" for row in shown.itertuples()]
    style.bars(ax, style.row_labels(shown, "runner", ["fleet"]), shown["busy_h"], colors, texts, room=0.5)
    style.legend(ax, {"a job fails on it alone": style.RED, "no such job": style.BLUE})
    return ax


def machine_failures(pairs: pd.DataFrame, ax: Axes | None = None, top: int = 6) -> Axes:
    """From `machine_failures()`."""
    shown = style.first(pairs, top)
    ax = style.canvas(ax, shown, "Jobs that fail on one machine", "share of tries that failed", rows=2 * len(shown))
    labels, shares, texts = [], [], []
    for job, row in zip(style.labels_of(shown["job"], 50), shown.itertuples(), strict=True):
        labels += [f"{job}\non {style.label(row.runner)}", "on all other runners"]
        for failures, tries in ((row.failures, row.tries), (row.failures_elsewhere, row.tries_elsewhere)):
            shares.append(failures / tries)
            texts.append(f"{failures:,} of {tries:,}")
    style.bars(ax, labels, pd.Series(shares, dtype=float), [style.RED, style.GREY] * len(shown), texts, room=0.25)
    style.percent_axis(ax.xaxis)
    return ax


def what_if(results: pd.DataFrame, ax: Axes | None = None, top: int = 3) -> Axes:
    """From `what_if()`. Each bar is drawn as a share of the longest in its group."""
    shown = style.first(results.query("is_changed") if results["is_changed"].any() else results, top)
    labels, bars = [], []  # Each group has four rows: three bars and a gap.
    for pipeline, row in zip(style.labels_of(shown["pipeline"], 40), shown.itertuples(), strict=True):
        refusal = "no prediction" + ("" if is_missing(row.no_prediction) else f": {style.label(row.no_prediction, 80)}")
        for measure, values, show in (
            ("median run", (row.median_s, row.replayed_s, row.after_s), duration),
            ("all waiting", (row.waited_h, row.replayed_waited_h, row.after_waited_h), lambda h: f"{amount(h)} h"),
        ):
            if longest := pd.Series(values).fillna(0).max():
                labels += ["", f"{pipeline}\n{measure}", "", ""]
                bars += [(0, refusal) if is_missing(value) else (value / longest, show(value)) for value in values]
                bars += [(0, "")]
    note = " · ".join([*results.attrs.get("changes", ()), "each group has its own scale"])
    ax = style.canvas(ax, shown, "What the change would gain", note, rows=len(bars) // 2 + 2)
    colors = {"as it was": style.GREY, "replayed unchanged": style.SKY, "replayed with the change": style.BLUE}
    lengths = pd.Series([length for length, _ in bars], dtype=float)
    texts = [text for _, text in bars]
    style.bars(ax, labels, lengths, [*colors.values(), style.PALE] * (len(bars) // 4), texts, room=0.25)
    ax.set_xticks([])
    style.legend(ax, colors, below_pt=8)
    return ax
