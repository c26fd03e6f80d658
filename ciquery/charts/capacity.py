"""Charts of where the time goes, and of what the cache covers."""

import pandas as pd
from matplotlib.axes import Axes

from ciquery.charts import style
from ciquery.core.text import amount, duration, is_missing, percent, plural

_MOMENTS = ("queued_at", "started_at", "finished_at")


def queue_times(queues: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `queue_times()`."""
    shown = style.first(queues, top, sort_by="median_s")
    main = next(name for name in ("job", "pool", "project") if name in queues)
    ax = style.canvas(ax, shown, f"Wait for a runner, by {main}", "bar: median, whisker: p90", rows=len(shown) + 1)
    colors = [style.ORANGE if starved else style.BLUE for starved in shown["starved"]]
    style.legend(ax, {"starved": style.ORANGE, "not starved, or under 5 waits": style.BLUE})
    return style.median_and_p90(ax, shown, style.row_labels(shown, main, ["project", "pipeline"]), colors)


def feedback_times(feedback: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `feedback_times()`."""
    shown = style.first(feedback, top, sort_by="median_s")
    main = "pipeline" if "pipeline" in feedback else "project"
    note = "bar: median, whisker: p90"
    ax = style.canvas(ax, shown, "From a pull request's push to its result", note, rows=len(shown) + 1)
    colors = [style.BLUE if regular else style.PALE for regular in shown["regular"]]
    style.median_and_p90(ax, shown, style.row_labels(shown, main, ["project"]), colors)
    ax.barh(range(len(shown)), shown["waiting_s"].fillna(0), 0.3, color=style.ORANGE)
    style.legend(ax, {"runs regularly": style.BLUE, "runs seldom": style.PALE, "of which waiting": style.ORANGE})
    return ax


def _in_one_unit(seconds: float) -> str:
    """A duration that is short enough for a cell of a heat map."""
    if seconds >= 90 * 60:
        return f"{seconds / 3600:.0f}h"
    if seconds >= 90:
        return f"{seconds / 60:.0f}m"
    return f"{seconds:.0f}s"


def queue_by_hour(queues: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `queue_times(by="hour")`."""
    known = queues.dropna(subset="hour")
    worst = style.first(
        known.groupby(["project", "pool"])[["median_s"]].max().sort_values("median_s", ascending=False), top
    )
    note = f"n={known['n'].sum():,} · hours in {queues.attrs.get('timezone', 'UTC')} · blank: no waits"
    note += f" · {worst.attrs['left_out']}"
    pools = worst.index
    ax = style.canvas(ax, known, "Median wait by hour of the day", note, rows=len(pools))
    if len(known):
        grid = known.pivot(index=["project", "pool"], columns="hour", values="median_s")
        grid = grid.reindex(index=pools, columns=range(24))
        hours = [str(hour) for hour in range(24)]
        longest = max(known["median_s"].max(), 60)
        style.heat_map(ax, grid, grid.map(_in_one_unit), hours, colors="Blues", top=longest, show=duration)
        style.name_rows(ax, style.row_labels(pools.to_frame(index=False), "pool", ["project"]), grid=False)
    return ax


def runner_hours(hours: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `runner_hours()`."""
    main = next(name for name in ("kind", "overhead", "outcome", "pool", "job", "pipeline", "project") if name in hours)
    shown = style.first(hours.query("runner_h > 0"), top, sort_by="runner_h")
    lacking = hours["runner_h"].isna().sum()
    shown = shown.reindex(columns=shown.columns.union(["low_h", "high_h", "cost"]))  # A saved frame may lack them.
    groups = shown.drop_duplicates([name for name in ("project", "pipeline", "lane") if name in shown])
    note = f"n={groups['with_details'].sum():,} runs" + (" · whisker: 95% range" if shown["estimate"].any() else "")
    note += f" · {lacking} left out for lack of details" if lacking else ""
    title = {"kind": "Runner-hours by kind of step", "overhead": "Runner-hours of the work, and of what surrounds it"}
    ax = style.canvas(ax, shown, title.get(main, f"Runner-hours by {main}"), note, rows=len(shown))
    positions = style.name_rows(ax, style.row_labels(shown, main, ["project", "pipeline", "lane"]))
    colors = list(shown["outcome"].map(style.OUTCOMES)) if main == "outcome" else style.BLUE
    ax.barh(positions, shown["runner_h"], style.BAR_HEIGHT, color=colors)
    ax.hlines(positions, shown["low_h"], shown["high_h"], color=style.INK, linewidth=1)
    texts = [
        f"{'about ' if row.estimate else ''}{amount(row.runner_h)} h"
        + (f" ({percent(row.share)})" if main == "overhead" else "")
        + ("" if is_missing(row.cost) else f", {amount(row.cost)} {hours.attrs.get('currency', '')}")
        for row in shown.itertuples()
    ]
    style.write_at_ends(ax, shown[["runner_h", "high_h"]].max(axis=1), texts, room=0.4)
    return ax


def timeout_headroom(headroom: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `timeout_headroom()`."""
    shown = style.first(headroom, top, sort_by="used")
    note = "bar: p90 of successes"
    ax = style.canvas(ax, shown, "Share of its timeout that a job uses", note, rows=len(shown) + 1)
    positions = style.name_rows(ax, style.row_labels(shown, "job", ["project", "pipeline"]))
    colors = [style.ORANGE if risk else style.BLUE for risk in shown["at_risk"]]
    ax.barh(positions, 1, style.BAR_HEIGHT, color=style.PALE)
    ax.barh(positions, shown["used"].fillna(0), style.BAR_HEIGHT, color=colors)
    texts = []
    for row in shown.itertuples():
        limit = duration(row.timeout_s)
        texts.append(f"{duration(row.p90_s)} of {limit} (n={row.n:,})" if row.n else f"no success, limit {limit}")
    style.write_at_ends(ax, shown["used"].fillna(0).clip(lower=1), texts, room=0.45)
    style.legend(ax, {"at risk": style.ORANGE, "not at risk": style.BLUE, "time to spare": style.PALE})
    style.percent_axis(ax.xaxis)
    return ax


def timeline(jobs: pd.DataFrame, ax: Axes | None = None, top: int = 40) -> Axes:
    """From `timeline()`. Of a large run it keeps the path, and the jobs that failed, were re-run or ended late."""
    timed = jobs.dropna(subset="finished_at").dropna(subset=["duration_s", "queued_at"], how="all")
    timed = timed[timed["outcome"] != "skipped"]
    timed = timed.assign(on_path=timed.get("on_path", False))  # A saved frame may lack it.
    was_queued_first = timed.index.isin(timed["queued_at"].dropna().sort_values().index[:1])
    ranked = timed.assign(
        is_essential=timed["ended_last"] | timed["on_path"] | was_queued_first,
        has_failed=timed["outcome"] == "failure",
        is_unusual=(timed["outcome"] != "success") | (timed["attempt"] > 1),
    )
    kept = ranked.sort_values(["is_essential", "has_failed", "is_unusual", "finished_at"]).tail(top)
    shown = timed.loc[kept.index.sort_values()]
    title = f"{style.label(jobs['pipeline'].iloc[0], 40)}, run {jobs['run_id'].iloc[0]}" if len(jobs) else "One run"
    note = f"{shown['started_at'].min():%d %b %Y, %H:%M} UTC · " if shown["started_at"].notna().any() else ""
    note += f"{len(shown)} of {plural(len(jobs), 'job')}"
    note += " · bold: the path that decided when it ended" if shown["on_path"].any() else ""
    shown.attrs = {"simulated": jobs.attrs.get("simulated")}  # One run has no window.
    ax = style.canvas(ax, shown, title, note, rows=int(len(shown) * 0.7) + 2)
    if shown.empty:
        return ax
    origin = shown[["queued_at", "started_at"]].min().min()
    queued, started, finished = ((shown[name] - origin).dt.total_seconds() for name in _MOMENTS)
    started = started.where(shown["duration_s"].notna(), finished)
    names = zip(style.labels_of(shown["job"], 48), shown["attempt"], strict=True)
    positions = style.name_rows(
        ax, [name + (f" (attempt {attempt})" if attempt > 1 else "") for name, attempt in names]
    )
    ax.barh(positions, (started - queued).fillna(0), 0.25, left=queued.fillna(0), color=style.ORANGE)
    colors = shown["outcome"].map(style.OUTCOMES)
    edges = shown["on_path"].map({True: "black", False: "none"})
    ax.barh(positions, finished - started, style.BAR_HEIGHT, left=started, color=list(colors), edgecolor=list(edges))
    for label, is_on_path in zip(ax.get_yticklabels(), shown["on_path"], strict=True):
        label.set_fontweight("bold" if is_on_path else "normal")
    texts = shown["duration_s"].map(duration).where(shown["duration_s"].notna(), "never ran")
    texts = texts.mask(shown["ended_last"], texts + ", ended last")
    style.write_at_ends(ax, finished, texts, room=0.3)
    style.seconds_axis(ax.xaxis)
    style.legend(
        ax, {"waiting": style.ORANGE} | {name: style.OUTCOMES[name] for name in shown["outcome"].unique()}, columns=5
    )
    return ax


def coverage(weeks: pd.DataFrame, ax: Axes | None = None, last: int = 13) -> Axes:
    """From `coverage()`."""
    dated = weeks[(weeks["week"] != "undated") & (weeks["runs"] > 0)]
    labels = sorted(set(weeks.loc[weeks["source"].isin(dated["source"]), "week"]) - {"undated"})[-last:]
    shown = dated[dated["week"].isin(labels)]
    note = f"n={shown['runs'].sum():,} runs in the latest {len(labels)} weeks · *: part of the week was never listed"
    ax = style.canvas(ax, shown, "Share of cached runs that have details", note, rows=shown["source"].nunique())
    if len(shown):
        shown = shown.assign(share=shown["with_details"] / shown["runs"])
        shown["text"] = shown["share"].map(percent) + shown["gap_h"].gt(0).map({True: "*", False: ""})
        grid = shown.pivot(index=["project", "provider", "source"], columns="week")
        shares, texts = (grid[name].reindex(columns=labels) for name in ("share", "text"))
        week_over_year = [f"{week[5:]}\n{week[:4]}" for week in labels]
        style.heat_map(ax, shares, texts, week_over_year, colors="Blues", top=1.3, show=percent)
        style.name_rows(ax, style.row_labels(shares.index.to_frame(index=False), "source", ["provider"]), grid=False)
    return ax
