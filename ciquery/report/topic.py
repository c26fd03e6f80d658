"""What a topic of the report is, and the wording and tables that all topics share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar

import pandas as pd

from ciquery.core.text import amount, is_missing, percent, shorten
from ciquery.core.times import Week
from ciquery.history import History
from ciquery.report.document import Block, Chart, Heading, Inline, Paragraph, Table, Text

TREND_WEEKS = 12
TOP_ROWS = 5
Columns = dict[str, Callable[[Any], Inline]]


@dataclass
class Results:
    week: Week
    history: History
    """Cut off at the week's end."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def in_progress(self) -> bool:
        return self.history.now < self.week.end

    def last_weeks(self, count: int = 1) -> History:
        return self.history.where(since=self.week.shifted(1 - count).start)

    @cached_property
    def projects(self) -> list[str]:
        """Those with runs in the weeks of the trends."""
        return [name for name in self.history.projects if self.of("coverage", name)["runs"].sum()]

    def of(self, table: str, project: str | None = None, week: Week | None = None) -> pd.DataFrame:
        frame = self.tables[table]
        if week:
            frame = frame[frame["week"] == str(week) if "week" in frame else frame["period"] == week.start]
        return frame[frame["project"] == project] if project else frame

    def day(self, moment: pd.Timestamp) -> str:
        local = moment.tz_convert(self.week.start.tzinfo)
        if local >= self.week.start:
            return f"{local:%A}"
        return f"{local.day} {local:%b}" + ("" if local.year == self.week.start.year else f" {local.year}")

    def none_found(self, project: str) -> str:
        has_details = self.of("coverage", project, self.week)["with_details"].sum()
        return "none found." if has_details else "none found, but no run has a complete job list."


@dataclass(frozen=True)
class Finding:
    kind: str
    project: str | None
    sentence: Inline
    cost_h: float | None = None
    url: Any = None
    blocks_release: bool = False
    stops_everybody: bool = False


Tables = dict[str, pd.DataFrame]
Findings = Iterable[Finding]
Charts = Iterable[Chart]
Blocks = Iterable[Block]


@dataclass
class Topic:
    """A topic overrides what it has to say. Its tables go into the JSON, and later topics may read them."""

    definitions: ClassVar[str] = ""
    """One to a line."""
    results: Results

    def tables(self) -> Tables:
        raise NotImplementedError

    def findings(self) -> Findings:
        return ()

    def figures(self, project: str, week: Week) -> dict[str, str | None]:
        """Key figures by their label; None where one is not known."""
        return {}

    def trends(self, project: str) -> Charts:
        return ()

    def section(self, project: str) -> Blocks:
        return ()


def about(estimate: bool) -> str:
    return "about " if estimate else ""


def name(value: Any, url: Any = None, width: int = 60) -> Text:
    return Text("(not known)" if is_missing(value) else shorten(value, width), url)


def pipeline_name(row: Any) -> Text:
    return name(row.pipeline)


def job_link(row: Any) -> Text:
    return name("(whole run)" if is_missing(row.job) else row.job, row.url)


def lane_name(row: Any) -> str:
    return row.lane.replace("_", " ")


def logs_note(frame: pd.DataFrame) -> str:
    for row in frame[frame["estimate"]].head(1).itertuples():
        return f"A sample: from the logs of {amount(row.logs_read)} of {amount(row.failed_jobs)} known failed jobs."
    return ""


def rate(failed: int, passed: int, remark: str = "") -> str:
    share = failed / (failed + passed) if failed + passed else None
    return f"{percent(share)} ({amount(failed)} of {amount(failed + passed)}{remark})"


def course(values: pd.Series, show: Callable[[Any], str]) -> str:
    return f"between {show(values.min())} and {show(values.max())}, last {show(values.iloc[-1])}"


def trend(frame: pd.DataFrame, column: str, chart: Any, what: str, show: Callable[[Any], str]) -> list[Chart]:
    known = frame.dropna(subset=column)
    return [(partial(chart, known), f"{what}: {course(known[column], show)}.")] if len(known) else []


def top(title: str, frame: pd.DataFrame, columns: Columns, if_empty: str = "", note: str = "") -> Blocks:
    if frame.empty:
        yield from [Paragraph([Text(f"{title}: ", tone="label"), if_empty], "note")] if if_empty else []
        return
    yield Heading(3, title)
    yield Table(list(columns), [[cell(row) for cell in columns.values()] for row in frame.head(TOP_ROWS).itertuples()])
    more = f"And {amount(len(frame) - TOP_ROWS)} more. " if len(frame) > TOP_ROWS else ""
    if more or note:
        yield Paragraph((more + note).strip(), "note")
