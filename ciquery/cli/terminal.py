"""Results as text for a terminal or a pipe."""

import csv
import io
import json
import unicodedata
from typing import Any

import pandas as pd

from ciquery.core.records import records
from ciquery.core.text import amount, duration, one_line, plural, shorten
from ciquery.core.times import Period
from ciquery.history import History
from ciquery.metrics.sources import source_states

STATUS_WEEKS = 13
MAX_CELL_CHARS = 100


def as_csv(frame: pd.DataFrame) -> str:
    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = "\n".join(map(one_line, value.split("\n")))
        # A spreadsheet would run a cell that starts like a formula.
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    output = io.StringIO()
    rows = (frame.columns, *(row.values() for row in records(frame)))
    csv.writer(output, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return output.getvalue().removesuffix("\n")


def _width(text: str) -> int:
    """How many columns of a terminal a text takes. A wide character, as in Chinese, takes two."""
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def as_table(frame: pd.DataFrame) -> str:
    def cell(value: Any) -> str:
        if value is None:
            return ""
        return shorten(round(value, 4) if isinstance(value, float) else value, MAX_CELL_CHARS)

    rows = [list(map(cell, row)) for row in (frame.columns, *(row.values() for row in records(frame)))]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    padded = ([text + " " * (width - _width(text)) for text, width in zip(row, widths, strict=True)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in padded)


FORMATS = {"table": as_table, "csv": as_csv, "json": lambda frame: json.dumps(records(frame))}


def assumptions(frame: pd.DataFrame) -> str:
    """Lists each project's guesses, each with the line of config that overrules it."""
    lines = []
    for project, guesses in frame.groupby("project", sort=False):
        header = guesses["override"].iloc[0].partition("\n")[0]
        lines += ["", f"{project}: to overrule a guess, put its last line under {header} in ciquery.toml."]
        for row in guesses.itertuples():
            lines += ["", f"{row.kind.capitalize()}: {shorten(row.subject, MAX_CELL_CHARS)}: {row.decision}."]
            lines += [row.reason, row.override.partition("\n")[2]]
    # A line of config is already safe to print, and must keep its spaces.
    safe = (line if line.isprintable() else one_line(line) for line in lines[1:])
    return "\n".join(safe) or "ciquery has guessed nothing."


def status(history: History) -> str:
    """The text of `ciquery status`: for each source, how fresh it is and what its last weeks hold."""
    coverage = history.coverage()
    this_week = Period.containing(history.now, history.config.timezone)
    lines = [f"{'Simulated sample' if history.simulated else 'Cache'}: {history.path}"]
    for state in source_states(history.query):
        weeks = coverage[(coverage["source"] == state.source) & (coverage["provider"] == state.provider)]
        weeks = weeks[weeks["project"] == state.project]
        synced = weeks["last_good_sync"].max()
        if pd.isna(synced):
            freshness = "never fully synced"
        else:
            age = duration((history.now - synced).total_seconds())
            freshness = f"last good sync {synced:%Y-%m-%d %H:%M} UTC, {age} ago"
        counts = f"{plural(weeks['runs'].sum(), 'run')}, {amount(weeks['with_details'].sum())} with details"
        lines += ["", one_line(f"{state.project}: {state.source} ({state.provider}): {counts}; {freshness}")]
        if state.ledger.last_error:
            lines.append(one_line(f"The last sync failed: {state.ledger.last_error}"))
        if state.ledger.listed and (needed := weeks["requests_needed"].sum()):
            lines.append(f"Fetching what is missing takes about {plural(needed, 'request')}.")
        if state.entries or state.ledger.listed:
            shown = weeks.tail(STATUS_WEEKS)
            notes = [_week_notes(week, this_week) for week in shown.itertuples()]
            lines.append(as_table(shown[["week", "runs", "with_details"]].assign(notes=notes)))
        older = weeks.iloc[:-STATUS_WEEKS]
        if len(older):
            lines.append(f"and {plural(len(older), 'earlier week')}, {(older['gap_h'] > 0).sum()} with gaps")
    return "\n".join(lines)


def _week_notes(week: Any, this_week: Period) -> str:
    notes = {
        "in progress": week.week == str(this_week),
        f"gap: {duration(week.gap_h * 3600)} never listed": week.gap_h > 0,
        "listed late, runs may have been deleted": week.doubtful,
        f"{week.running} running": week.running,
        f"{week.passed_over} chores' details not needed": week.passed_over,
        f"{week.gone} deleted before their details were fetched": week.gone,
    }
    return "; ".join(note for note, applies in notes.items() if applies)
