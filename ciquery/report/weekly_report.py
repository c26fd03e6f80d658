"""Puts the topics together as the report's sections and its JSON."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from ciquery.core.config import check_project
from ciquery.core.errors import CiqueryError, UsageError, reason
from ciquery.core.records import records
from ciquery.core.text import MISSING, Exact, decode, listed, shorten
from ciquery.core.times import Period
from ciquery.history import History
from ciquery.metrics.common import newest_run, pick_week
from ciquery.report.document import Block, Bullets, Figures, Folded, Heading, Paragraph, Section, Table
from ciquery.report.first_screen import FirstScreen
from ciquery.report.prose import Prose, tidied
from ciquery.report.results import Results
from ciquery.report.topic import Finding, Topic
from ciquery.report.topics import TOPICS
from ciquery.report.topics.coverage import Coverage
from ciquery.report.topics.rates import Rates

JSON_VERSION = 1
MAX_SIDE_BY_SIDE = 4
MARKS = (
    "“About” marks an estimate from the runs whose details are known; n/a means not known. "
    "“By version” and the like tell apart jobs whose names differ only in that part."
)


@dataclass
class Report:
    results: Results
    _topics: list[Topic]
    _notes: str | None
    _notes_folder: Path | None = None

    @property
    def title(self) -> str:
        project = f"{shorten(projects[0])}: " if len(projects := self.results.projects) == 1 else ""
        return f"{project}CI report, {self.results.week}" + " (simulated)" * self.results.history.simulated

    @cached_property
    def _first(self) -> FirstScreen:
        return FirstScreen(self.results, self._topics)

    @property
    def has_runs(self) -> bool:
        return self._first.has_runs

    @property
    def findings(self) -> list[Finding]:
        """All of them, in the report's order."""
        return self._first.findings

    def summary(self) -> Section:
        """The first screen: verdicts, findings and headline figures."""
        return Section([Heading(1, self.title), *self._first.blocks()])

    def notes(self) -> Section:
        """The author's own words."""
        return Section([Heading(2, "Notes"), Prose(self._notes, self._notes_folder)] if self._notes else [])

    def projects(self) -> Section:
        """Each project's key figures, trends and topics."""
        return Section([block for project in self.results.projects for block in self._project(project)])

    def _project(self, project: str) -> Iterator[Block]:
        results, week = self.results, self.results.week
        yield Heading(2, shorten(project))
        if has_runs := results.of("coverage", project, week)["runs"].sum():
            weeks = {"This week": week, "Week before": week.shifted(-1)}
            weeks = {"So far this week": week} if results.in_progress else weeks
            yield self._key_figures(["Figure", *weeks], [(project, shown) for shown in weeks.values()])
        else:
            yield Paragraph(f"The cache has no runs of this project in {week}.")
        prefix = f"{'Simulated. ' if results.history.simulated else ''}Chart of {shorten(project)}'s weekly "
        if trends := [(draw, prefix + alt) for topic in self._topics for draw, alt in topic.trends(project)]:
            yield Figures(trends)
        silent = []
        for topic in self._topics if has_runs else ():
            yield from (blocks := list(topic.section(project)))
            silent += [topic] if topic.looks_for and not blocks else []
        clear = [topic.looks_for for topic in silent if topic.tells_of_none and not topic.obstacle(project)]
        for remark in [f"None found: {listed(clear, 'topic', 9)}."] * bool(clear) + self._first.unchecked(
            project, silent
        ):
            yield Paragraph(remark, "note")

    def _key_figures(self, headers: list[str], columns: list[tuple[str, Period]]) -> Table:
        figures = [{k: v for topic in self._topics for k, v in topic.figures(*column).items()} for column in columns]
        labels = [label for label in figures[0] if any(column[label] for column in figures)]
        known = {place: own for place, own in enumerate(figures, 1) if any(own.values())}
        rows = [[label, *(own[label] or MISSING for own in known.values())] for label in labels]
        return Table([headers[0], *(headers[place] for place in known)], rows, "grid")

    def side_by_side(self) -> Section:
        """The projects' key figures in one table."""
        projects = self.results.projects
        if len(projects) < 2 or not self.has_runs:
            return Section()
        blocks: list[Block] = [Heading(2, "Side by side")]
        for group in (
            projects[start : start + MAX_SIDE_BY_SIDE] for start in range(0, len(projects), MAX_SIDE_BY_SIDE)
        ):
            headers = ["This week", *map(shorten, group)]
            blocks.append(self._key_figures(headers, [(project, self.results.week) for project in group]))
        return Section([*blocks, *self._first.topic(Rates).across_projects()])

    def coverage(self) -> Section:
        """Coverage, freshness and definitions."""
        definitions = [*(text for topic in self._topics for text in topic.definitions.splitlines()), MARKS]
        return Section([*self._first.topic(Coverage).overview(), Folded("Definitions", Bullets(definitions))])

    def to_dict(self) -> dict[str, Any]:
        """The content of report.json."""
        results = self.results
        return {
            "schema_version": JSON_VERSION,
            "week": str(results.week),
            "start": results.week.start.isoformat(),
            "end": results.week.end.isoformat(),
            "in_progress": results.in_progress,
            "simulated": results.history.simulated,
            "projects": results.projects,
            "notices": self._first.notices + self._first.topic(Coverage).caveats(),
            **self._first.records(),
            "notes": self._notes,
            "tables": {table: records(frame) for table, frame in results.tables.items()},
        }


def _default_week(history: History) -> Period:
    """The last complete one. Of imported history that ended earlier, the last that is whole, if it has runs."""
    week, newest = pick_week(history.query, None), newest_run(history.query)
    if not newest or newest >= week.start or any(ledger.listed for ledger in history.query.ledgers.values()):
        return week
    last = Period.containing(newest, history.config.timezone)
    before = newest_run(history.query.where(until=last.start))
    is_cut = (
        last.end - newest > timedelta(hours=history.config.fresh_hours) and before and before >= last.shifted(-1).start
    )
    return last.shifted(-1) if is_cut else last


def weekly(
    history: History, week: str | None = None, project: str | None = None, notes: str | Path | None = None
) -> Report:
    """The report of an ISO `week` (default: the last complete one), on one `project` or all.

    `notes` is a Markdown file; by default notes/<week>.md beside the config, if there is one.
    """
    history = History(history.query.pinned())
    if project is not None:
        check_project(project, [*history.config.projects, *history.projects])
    if (chosen := pick_week(history.query, week) if week else _default_week(history)).start > history.now:
        raise UsageError(f"{chosen} has not begun{' in the sample history' if history.simulated else ''}.")
    results = Results(chosen, History(history.query.where(project=project and Exact(project), until=chosen.end)))
    topics: list[Topic] = [topic(results) for topic in TOPICS]
    for name, frame in (item for topic in topics for item in topic.tables().items()):
        results.tables[name] = frame if name == "coverage" else frame[frame["project"].isin(results.projects)]
    path = Path(notes or history.config.home / "notes" / f"{chosen}.md")
    try:
        text = tidied(decode(path.read_bytes())) if notes or path.is_file() else None
        return Report(results, topics, text, path.parent)
    except (OSError, CiqueryError) as error:
        raise CiqueryError(f"{path}: {reason(error)}") from None
