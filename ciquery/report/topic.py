"""What a topic of the report is, and the wording and tables that all topics share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

import pandas as pd

from ciquery.core.text import MISSING, WHOLE_NAME, amount, is_missing, percent, shorten, spoken
from ciquery.core.times import Period
from ciquery.report.document import Block, Chart, Folded, Heading, Inline, Paragraph, Table, Text, plain_text
from ciquery.report.results import Results

TOP_ROWS, MAX_ROWS = 5, 100
NOT_KNOWN = "(not known)"
TRACK = ["project", "branch", "lane", "pipeline"]
Columns = dict[str, Callable[[Any], Inline]]


Tables = dict[str, pd.DataFrame]
Charts = Iterable[Chart]
Blocks = Iterable[Block]


@dataclass
class Topic:
    """A topic overrides what it has to say. Its tables go into the JSON, and later topics may read them."""

    definitions: ClassVar[str] = ""
    """The definitions of its words for the end of the report, one to a line."""
    looks_for: ClassVar[str] = ""
    """If its section is empty, the report says that this was not found, or could not be checked."""
    tells_of_none: ClassVar[bool] = True
    """False if an empty section does not mean that there were none."""
    results: Results

    def tables(self) -> Tables:
        raise NotImplementedError

    def obstacle(self, project: str) -> str | None:
        """Why this topic could not be checked, or None if it could."""
        has_details = self.results.sources(project).eval("with_details - implied").sum()
        return None if has_details else "no run has a complete job list"

    def figures(self, project: str, week: Period) -> dict[str, str | None]:
        """Key figures by their label; None where one is not known."""
        return {}

    def trends(self, project: str) -> Charts:
        return ()

    def section(self, project: str) -> Blocks:
        return ()

    def job(self, row: Any) -> Text:
        return name(self.results.job_label(row), getattr(row, "url", None))

    def top(
        self, title: str, frame: pd.DataFrame, columns: Columns, note: str = "", shown: int = TOP_ROWS, level: int = 3
    ) -> Blocks:
        """A table's first rows, with the rest folded. A column in which nothing is known is left out."""
        if frame.empty:
            return
        records = list(frame.head(MAX_ROWS).itertuples())
        cells = {label: list(map(cell, records)) for label, cell in columns.items()}
        cells = {label: own for label, own in cells.items() if {*map(plain_text, own)} - {"", MISSING, NOT_KNOWN}}
        rows = list(zip(*cells.values(), strict=True))
        yield Heading(level, title, anchor(frame["project"].iloc[0], title))
        yield Table(list(cells), rows[:shown])
        if len(frame) > shown:
            cut = f" (the first {MAX_ROWS - shown}; the JSON has all)" if len(frame) > MAX_ROWS else ""
            yield Folded(f"And {len(frame) - shown:,} more{cut}", Table(list(cells), rows[shown:]), False)
        if note:
            yield Paragraph(note, "note")


def among(frame: pd.DataFrame, others: pd.DataFrame, keys: list[str] = TRACK) -> Any:
    """For each row of the frame, whether one of the others has the same keys."""
    return pd.MultiIndex.from_frame(frame[keys]).isin(pd.MultiIndex.from_frame(others[keys]))


def anchor(project: str, title: str) -> str:
    return f"{project}-{title}".replace(" ", "-")


def name(value: Any, url: Any = None, width: int = WHOLE_NAME) -> Text:
    return Text(NOT_KNOWN if is_missing(value) else shorten(value, width), url)


def pipeline_name(row: Any) -> Text:
    return name(row.pipeline)


def lane_name(row: Any) -> str:
    return spoken(row.lane)


def logs_note(frame: pd.DataFrame) -> str:
    """A note for a table that rests on only some of the logs."""
    for row in frame[frame["estimate"]].head(1).itertuples():
        return f"A sample: from the logs of {amount(row.logs_read)} of {amount(row.failed_jobs)} known failed jobs."
    return ""


def rate(failed: int, passed: int, remark: str = "") -> str:
    share = failed / (failed + passed) if failed + passed else None
    return f"{percent(share)} ({amount(failed)} of {amount(failed + passed)}{remark})"


def course(values: pd.Series, show: Callable[[Any], str]) -> str:
    """A trend in words, for a chart's alt text."""
    return f"between {show(values.min())} and {show(values.max())}, last {show(values.iloc[-1])}"


def drawing(chart: str, *frames: pd.DataFrame, target: float | None = None) -> Callable[[Any], object]:
    """Draws one of `ciquery.charts` on given axes. It goes by name, so that matplotlib can load while queries run."""

    def draw(ax: Any) -> object:
        drawn = getattr(import_module("ciquery.charts"), chart)(*frames, ax)
        return import_module("ciquery.charts.style").mark_target(drawn, target)

    return draw


def trend(
    frame: pd.DataFrame, column: str, chart: str, what: str, show: Callable[[Any], str], target: float | None = None
) -> list[Chart]:
    """A chart of the column over time, if at least two of its values are known."""
    known = frame.dropna(subset=column)
    return [(drawing(chart, known, target=target), f"{what}: {course(known[column], show)}.")] if len(known) > 1 else []
