"""Charts of what fails, how often and why."""

import textwrap
from typing import Any

import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from ciquery.charts import style
from ciquery.charts.trends import calendar
from ciquery.core.text import amount, duration, is_missing, percent, plural, spoken
from ciquery.core.times import FREQUENCIES

STATES = {"red": style.RED, "flaky": style.ORANGE, "cancelled": style.INK, "stale": style.GREY, "green": style.GREEN}
CAUSES = {"infrastructure": style.BLUE, "timeout": style.PURPLE, "build": style.ORANGE, "test": style.SKY}
CAUSES |= {"other": style.GREY}
ORIGINS = {"infrastructure": style.BLUE, "code": style.ORANGE, "unknown": style.PALE}
MAX_BRANCHES = 7
_CONTEXT = ("project", "pipeline", "branch", "lane")


def _names(frame: pd.DataFrame) -> list[str]:
    """Row labels, led by the narrowest name that the frame has."""
    main = next(name for name in ("step", "job", "pipeline", "lane") if name in frame)
    return style.row_labels(frame, main, (*_CONTEXT, "job"))


def _stacked(ax: Axes, parts: pd.DataFrame, labels: list[str], colors: dict[str, str], texts: list[str]) -> None:
    """Draws a horizontal bar for each row, with a segment for each of the columns in `colors`."""
    positions = style.name_rows(ax, labels)
    left = 0
    for name, color in colors.items():
        ax.barh(positions, parts[name], style.BAR_HEIGHT, left=left, color=color)
        left = left + parts[name]
    style.write_at_ends(ax, parts.sum(axis=1), texts, room=0.5)
    style.legend(ax, colors)


def failure_rates(rates: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `failure_rates()`: those that surely fail most."""
    surest = rates.dropna(subset="failure_rate").sort_values(
        ["rate_low", "first_try_failure_rate"], ascending=False, kind="stable"
    )
    shown = style.first(surest, top, sort_by="failure_rate")
    ax = style.canvas(ax, shown, "Failure rate", "dot: final, line: its 95% interval, ring: first try", rows=len(shown))
    positions = style.name_rows(ax, _names(shown))
    ax.hlines(positions, shown["rate_low"], shown["rate_high"], color=style.RED, alpha=0.35, linewidth=3)
    ax.scatter(shown["first_try_failure_rate"], positions, 70, facecolor="none", edgecolor=style.INK, clip_on=False)
    ax.scatter(shown["failure_rate"], positions, 25, color=style.RED, zorder=3, clip_on=False)
    texts = [
        f"{percent(row.failure_rate)}: {row.failed:,} of {row.failed + row.passed:,}" for row in shown.itertuples()
    ]
    style.write_at_ends(ax, shown[["rate_high", "first_try_failure_rate"]].max(axis=1), texts, room=0.3)
    style.percent_axis(ax.xaxis)
    return ax


def failure_heatmap(rates: pd.DataFrame, ax: Axes | None = None, top: int = 20) -> Axes:
    """From `failure_rates(freq=...)`."""
    periods, every_period = calendar(rates)
    known = rates.assign(period=periods).dropna(subset="failure_rate")
    keys = [name for name in (*_CONTEXT, "job", "step") if name in rates]
    totals = known.groupby(keys, dropna=False)[["failed", "passed"]].sum().eval("rate = failed / (failed + passed)")
    totals = style.first(totals.sort_values("failed", ascending=False, kind="stable"), top, sort_by="rate")
    worst = totals.index
    note = f"{totals.attrs['left_out']} · n={known.eval('passed + failed').sum():,} · blank: no runs"
    unit = FREQUENCIES[rates.attrs.get("freq") or "W"].unit
    ax = style.canvas(ax, known, f"Failure rate by {unit}", note, rows=len(worst))
    if len(known):
        grid = known.pivot(index=keys, columns="period", values="failure_rate").reindex(worst, columns=every_period)
        unfinished = set(known.loc[known["partial"], "period"])
        names = zip(style.period_names(rates, every_period), every_period, strict=True)
        columns = [name.replace(" ", "\n") + ("\n(part)" if day in unfinished else "") for name, day in names]
        highest = max(known["failure_rate"].max(), 0.25)
        style.heat_map(ax, grid, grid.map(percent), columns, colors="Oranges", top=highest, show=percent)
        style.name_rows(ax, _names(worst.to_frame(index=False)), grid=False)
    return ax


def _rate_change_color(row: Any) -> str:
    if not row.changed:
        return style.GREY
    return style.RED if row.change > 0 else style.GREEN


def comparison(changes: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `compare()` or `rate_changes()`."""
    known = changes.dropna(subset="change").assign(size=lambda frame: frame["change"].abs())
    shown = style.first(known.sort_values(["changed", "size"], ascending=False, kind="stable"), top, sort_by="size")
    ax = style.canvas(ax, shown, "Failure rate, before and after", "ring: before, dot: after", rows=len(shown) + 1)
    style.legend(ax, {"worse": style.RED, "better": style.GREEN, "could be chance": style.GREY})
    rows = list(shown.itertuples())
    colors = [_rate_change_color(row) for row in rows]
    style.before_and_after(ax, shown["failure_rate_before"], shown["failure_rate_after"], _names(shown), colors)
    texts = [
        f"{row.failed_before} of {row.failed_before + row.passed_before}, "
        f"then {row.failed_after} of {row.failed_after + row.passed_after}"
        for row in rows
    ]
    style.write_at_ends(ax, shown[["failure_rate_before", "failure_rate_after"]].max(axis=1), texts, room=0.5)
    style.percent_axis(ax.xaxis)
    return ax


def branch_health(health: pd.DataFrame, ax: Axes | None = None, top: int = 25) -> Axes:
    """From `branch_health()`: pipelines down and branches across, the worst first."""
    # A pipeline that went stale while red still blocks a release.
    health = health.assign(
        state=health["state"].mask(health["red_since"].notna() & (health["state"] == "stale"), "red")
    )
    ranked = health.assign(rank=health["state"].map(list(STATES).index), is_nightly=health["lane"] == "nightly")
    ranked = ranked.sort_values(["rank", "is_nightly", "last_run_at"], ascending=[True, True, False], kind="stable")
    all_columns = ranked[["branch", "lane"]].drop_duplicates()
    all_rows = ranked[["project", "pipeline"]].drop_duplicates()
    columns = all_columns.head(MAX_BRANCHES)
    rows = ranked.merge(columns)[["project", "pipeline"]].drop_duplicates().head(top)
    cells = health.merge(rows.assign(y=range(len(rows)))).merge(columns.assign(x=range(len(columns))))
    hidden = health["state"].value_counts().sub(cells["state"].value_counts(), fill_value=0)
    note = f"n={health['runs'].sum():,} runs"
    if len(cells) < len(health):
        note += f" · {len(rows)} of {len(all_rows)} pipelines, {len(columns)} of {len(all_columns)} branches and lanes"
        note += " · left out: " + ", ".join(f"{hidden[state]:.0f} {state}" for state in STATES if hidden.get(state))
    ax = style.canvas(ax, health, "State of each pipeline", note, rows=len(rows) + 1)
    for cell in cells.itertuples():
        ax.barh(cell.y, width=0.96, height=0.88, left=cell.x - 0.48, color=STATES[cell.state])
        text = f"red, {cell.red_since:%d %b}" if cell.state == "red" else cell.state
        ink = "black" if cell.state == "flaky" else "white"
        ax.text(cell.x, cell.y, text, ha="center", va="center", **style.text_style(8.5, ink))
    if len(cells):
        style.name_rows(ax, style.row_labels(rows, "pipeline", ["project"]), grid=False)
        branches = (name.replace("/", "/\n", 1) for name in style.labels_of(columns["branch"], 24))
        names = [f"{name}\n({spoken(lane)})" for name, lane in zip(branches, columns["lane"], strict=True)]
        ax.set_xticks(range(len(columns)), names, **style.text_style(8))
        ax.set_xlim(-0.5, max(len(columns), 3) - 0.5)
        ax.spines[:].set_visible(False)
    return ax


def breakages(found: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `breakages()`: for each cause, the job that failed most."""
    shown = style.first(found.drop_duplicates("cause"), top, sort_by="cause_runs")
    ax = style.canvas(
        ax, shown, "Runs that a breakage hit", plural(found["cause"].nunique(), "breakage"), rows=len(shown)
    )
    starts = shown["started_at"].dt.tz_convert(found.attrs.get("timezone", "UTC"))
    lengths = (shown["ended_at"] - shown["started_at"]).dt.total_seconds()
    texts = [
        f"{plural(runs, 'run')}, from {start:%d %b %Y %H:%M}, "
        + ("not ended" if is_missing(length) else f"for {duration(length)}")
        for runs, start, length in zip(shown["cause_runs"], starts, lengths, strict=True)
    ]
    style.bars(ax, _names(shown), shown["cause_runs"], style.RED, texts, room=0.9)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return ax


def chronic_failures(chronic: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `chronic_failures()`."""
    shown = style.first(chronic.sort_values("job_pass_rate", na_position="first"), top)
    note = "bar: this week, ring: the week before"
    ax = style.canvas(ax, shown, "Jobs that pass in pipelines that never do", note, rows=len(shown))
    texts = [
        "always cancelled"
        if row.state == "cancelled"
        else f"{percent(row.job_pass_rate)}; {len(row.newly_failing)} began to fail"
        for row in shown.itertuples()
    ]
    positions = style.name_rows(ax, _names(shown))
    ax.barh(positions, shown["job_pass_rate"].fillna(0), style.BAR_HEIGHT, color=style.GREEN)
    ax.scatter(
        shown["job_pass_rate_before"], positions, facecolor="white", edgecolor=style.INK, zorder=3, clip_on=False
    )
    style.write_at_ends(ax, shown[["job_pass_rate", "job_pass_rate_before"]].max(axis=1), texts)
    ax.set_xlim(0, 1.35)
    style.percent_axis(ax.xaxis)
    return ax


def flaky_jobs(flakes: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `flaky_jobs()`."""
    shown = style.first(flakes, top)
    ax = style.canvas(ax, shown, "Hours that flaky jobs cost", rows=len(shown) + 1)
    parts = shown[["wasted_h", "waited_h"]].fillna(0).set_axis(["runner time wasted", "waiting for the pass"], axis=1)
    texts = [f"flaky on {row.flakes} of {plural(row.commits, 'commit')}" for row in shown.itertuples()]
    _stacked(ax, parts, _names(shown), dict(zip(parts, (style.BLUE, style.ORANGE), strict=True)), texts)
    ax.xaxis.set_major_formatter("{x:g} h")
    return ax


def _logs_read(frame: pd.DataFrame) -> str:
    """A note on how many failed jobs had their logs read. It is empty if all had."""
    read, failed = frame.drop_duplicates("project").reindex(columns=["logs_read", "failed_jobs"]).sum()
    return f" · logs of {read:,} of {failed:,} failed jobs" if read < failed else ""


def failing_tests(tests: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `failing_tests()`."""
    shown = style.first(tests, top, sort_by="commits")
    note = _logs_read(tests)
    ax = style.canvas(ax, shown, "Commits on which a test failed", note, rows=len(shown) + 1)
    parts = pd.DataFrame({"failed": shown["commits"] - shown["flakes"], "failed, and passed too": shown["flakes"]})
    texts = [f"{row.commits:,}, on {plural(row.branches, 'branch')}" for row in shown.itertuples()]
    labels = style.row_labels(shown, "test", ["project"], width=52)
    _stacked(ax, parts, labels, dict(zip(parts, (style.RED, style.ORANGE), strict=True)), texts)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return ax


def failure_causes(causes: pd.DataFrame, ax: Axes | None = None, top: int = style.TOP) -> Axes:
    """From `failure_causes()`."""
    shown = style.first(causes, top, sort_by="failures")
    note = f"n={causes['failures'].sum():,} failures{_logs_read(causes)}"
    ax = style.canvas(ax, shown, "Why jobs fail", note, rows=int(len(shown) * 1.4) + 1)
    rows = shown.to_dict("records")
    messages = style.labels_of((row["example"] if row.get("from_log") else row["message"] for row in rows), 105)
    places = shown[["step", *(name for name in ("project", "lane") if shown[name].nunique() > 1)]]
    labels, texts = [], []
    for row, message, place in zip(rows, messages, style.joined(places, 56), strict=True):
        lines = [style.label(line, 64) for line in textwrap.wrap(message, 56)]
        if place:
            lines.append(place)
        labels.append("\n".join(lines) or "(not known)")
        hit = f", in {plural(row['runs'], 'run')} on {plural(row['branches'], 'branch')}" if "branches" in row else ""
        texts.append(f"{row['failures']:,}{hit}")
    style.bars(ax, labels, shown["failures"], shown["category"].map(CAUSES), texts, room=1)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    style.legend(ax, {name: color for name, color in CAUSES.items() if name in set(shown["category"])}, columns=5)
    return ax


def failure_split(split: pd.DataFrame, ax: Axes | None = None, top: int = 24) -> Axes:
    """From `failure_split()`: a bar for each lane and period, and under it a thin one for the wasted hours."""
    keys = [name for name in ("project", "lane", "period") if name in split]
    table = split.pivot(index=keys, columns="origin", values=["share", "wasted_share", "failures", "wasted_h"])
    rows = table.index.to_frame(index=False)
    if "period" in keys and len(split):
        lanes = len(rows[keys[:-1]].drop_duplicates())
        rows = rows[rows["period"].rank(method="dense", ascending=False) <= max(top // lanes, 1)]
        rows = rows.assign(period=style.period_names(split, rows["period"]))
    note = "thick: failed jobs, thin: their runner-hours"
    if len(rows) < len(table):
        note += f" · the newest {len(rows)} of {len(table)}"
    ax = style.canvas(ax, split, "Infrastructure or code?", note, rows=int(len(rows) * 0.8) + 1)
    if split.empty:
        return ax
    table = table.iloc[rows.index]
    names = [name for name in keys if name != "project" or rows["project"].nunique() > 1]
    positions = style.name_rows(ax, style.joined(rows[names], 50))
    for value, offset, height in (("share", -0.12, 0.46), ("wasted_share", 0.26, 0.18)):
        shares = table[value].reindex(columns=list(ORIGINS)).astype(float).fillna(0)
        for origin, color in ORIGINS.items():
            left = shares.cumsum(axis=1)[origin] - shares[origin]
            ax.barh(positions + offset, shares[origin], height, left=left, color=color)
    totals = zip(table["failures"].sum(axis=1), table["wasted_h"].sum(axis=1), strict=True)
    style.write_at_ends(ax, [1] * len(table), [f"{plural(count, 'job')}, {amount(hours)} h" for count, hours in totals])
    style.percent_axis(ax.xaxis)
    style.legend(ax, ORIGINS)
    return ax


def azp_requests(requests: pd.DataFrame, ax: Axes | None = None, top: int = 21) -> Axes:
    """From `azp_requests()`."""
    colors = {"ran": style.BLUE, "missing": style.ORANGE, "unknown": style.PALE}
    counts = pd.crosstab(requests["pipeline"], requests["state"]).reindex(columns=list(colors), fill_value=0)
    counts = counts.assign(asked=counts.sum(axis=1)).sort_values(["missing", "asked"], ascending=False, kind="stable")
    counts = style.first(counts, top, sort_by="asked").drop(columns="asked")
    rows = int(len(counts) * 0.7) + 1
    ax = style.canvas(
        ax, requests, "Pipelines asked for with /azp run", f"n={len(requests):,} · {counts.attrs['left_out']}", rows
    )
    texts = [", ".join(f"{count} {state}" for state, count in row.items() if count) for _, row in counts.iterrows()]
    _stacked(ax, counts, style.labels_of(counts.index, 46), colors, texts)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return ax
