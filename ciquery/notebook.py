"""Small helpers for notebooks: a banner, readable tables, and sensible first choices."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import pandas as pd

from ciquery.core.text import amount, duration, first_few, is_missing, percent, plural, short_sha, shorten
from ciquery.core.times import Week
from ciquery.history import History
from ciquery.metrics.slowdowns import series_filters
from ciquery.metrics.timeline import LONGEST_JOBS_STEPS, NOTABLE_RUN
from ciquery.query import Filters
from ciquery.report.document import Inline, Paragraph, Section, Table, Text, safe_url
from ciquery.report.topics.coverage import SIMULATED

_SHARES = ("rate", "rate_low", "rate_high", "rate_before", "rate_after", "used", "share")


def banner(history: History) -> Section:
    """Says what the notebook runs on."""
    if history.simulated:
        return Section([Paragraph(SIMULATED, "alert")])
    coverage = history.coverage()
    runs, detailed = coverage["runs"].sum(), coverage["with_details"].sum()
    if not runs:
        advice = "The cache has no runs in this selection. Run `ciquery sync`, or widen `since`."
        return Section([Paragraph(advice, "alert")])
    held = Paragraph(f"{plural(runs, 'run')} of {', '.join(history.projects)}, {amount(detailed)} with details.")
    warning = Paragraph("The cache is partial, so figures rest on part of the runs. See `ciquery status`.", "alert")
    this_week = str(Week.containing(history.now, history.config.timezone))
    past_weeks = coverage[~coverage["optional"] & (coverage["week"] != this_week)]
    is_lacking = (
        detailed < runs - (coverage["running"] + coverage["passed_over"]).sum()
        or past_weeks["requests_needed"].fillna(1).any()
    )
    return Section([held, warning] if is_lacking else [held])


def _cell(column: str, value: Any) -> Inline:
    if not pd.api.types.is_scalar(value):
        return first_few(value, most=10) if isinstance(value, list) else shorten(value)
    if is_missing(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d}" if column == "period" else f"{value:%Y-%m-%d %H:%M}"
    if isinstance(value, str):
        if column.endswith("url") and safe_url(value):
            return Text("compare" if column == "compare_url" else "open", value)
        return short_sha(value) if column.endswith("sha") else shorten(value, 400 if column == "reason" else 120)
    if column.endswith(("_s", "_s_before", "_s_after")):
        return duration(value)
    if column.endswith(_SHARES):
        return percent(value)
    if column.endswith(("_h", "hours_per_week", "cost")):
        return amount(value)
    return f"{value:.3g}" if isinstance(value, float) and abs(value) < 1000 else str(value)


def table(frame: pd.DataFrame, columns: str | Sequence[str] | None = None, top: int = 10) -> Section:
    """A frame's first rows, with durations as 3m56s and links as links. `columns` may be one string of names."""
    names = list(frame.columns) if columns is None else columns.split() if isinstance(columns, str) else list(columns)
    if frame.empty:
        return Section([Paragraph("Nothing in this selection.", "note")])
    rows = [[_cell(str(name), row[name]) for name in names] for row in frame.head(top).to_dict("records")]
    note = "Simulated data. " if frame.attrs.get("simulated") else ""
    note += f"{top} of {len(frame):,} rows." if len(frame) > top else ""
    footer = [Paragraph(note.strip(), "note")] if note else []
    return Section([Table([str(name).removesuffix("_s") for name in names], rows, "grid"), *footer])


def first_step(frame: pd.DataFrame) -> Filters:
    """Filters for the step, job or pipeline in a frame's first row."""
    return series_filters(frame)


def first_timings(history: History, changes: pd.DataFrame) -> pd.DataFrame:
    """The runs behind the first row of `slowdowns()`."""
    return history.timings(next(iter(changes["level"]), "step"), **series_filters(changes))


def series_checked(changes: pd.DataFrame) -> Section:
    """How much `slowdowns()` could look at."""
    checked, too_thin = (amount(changes.attrs[key]) for key in ("checked", "too_thin"))
    return Section([Paragraph(f"{checked} series of durations were checked, and {too_thin} had too little history.")])


def notable_run(history: History) -> str | None:
    """The id of the newest run with jobs: one that was re-run if there is any, else one that failed."""
    rows = history.query.rows(NOTABLE_RUN)
    return rows[0]["run_id"] if rows else None


def longest_job_steps(history: History, run_id: str | int | None) -> pd.DataFrame:
    steps = history.query.frame(LONGEST_JOBS_STEPS, run_id=str(run_id))
    steps.attrs["simulated"] = history.simulated
    return steps
