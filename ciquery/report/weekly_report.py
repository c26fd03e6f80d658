"""Puts the topics together as the report's sections and its JSON."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ciquery.core.config import check_project
from ciquery.core.errors import CiqueryError, UsageError, reason
from ciquery.core.records import records
from ciquery.core.text import MISSING, Exact, decode, listed, shorten
from ciquery.core.times import Period
from ciquery.history import History
from ciquery.metrics.common import default_week
from ciquery.metrics.releases import period_named
from ciquery.problems import Problem, Scope
from ciquery.problems.targets import targets_frame
from ciquery.report import problem_list
from ciquery.report.archive import folder_name
from ciquery.report.document import Block, Bullets, Figures, Folded, Heading, Paragraph, Section, Table
from ciquery.report.first_screen import FirstScreen
from ciquery.report.prose import Prose, tidied
from ciquery.report.results import Results
from ciquery.report.topic import Topic
from ciquery.report.topics import TOPICS
from ciquery.report.topics.coverage import Coverage
from ciquery.report.topics.rates import Rates
from ciquery.report.topics.verdicts import Verdicts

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
        team = f" for {shorten(self.results.team)}" if self.results.team else ""
        simulated = " (simulated)" if self.results.history.simulated else ""
        return f"{project}CI report{team}, {self.results.period}{simulated}"

    @cached_property
    def _first(self) -> FirstScreen:
        return FirstScreen(self.results, self._topics)

    @property
    def has_runs(self) -> bool:
        return self.results.has_runs()

    @property
    def findings(self) -> list[Problem]:
        """All problems: those of the first screen, and then the others."""
        return list(dict.fromkeys([*self._first.shown, *self.results.problems]))

    def summary(self) -> Section:
        """The first screen: verdicts, figures, what changed, and what to fix first."""
        return Section([Heading(1, self.title), *self._first.blocks()])

    def notes(self) -> Section:
        """The author's own words."""
        return Section(
            [Heading(2, "Notes"), Prose(self._notes, self._notes_folder, self.results.history.config.home)]
            if self._notes
            else []
        )

    def projects(self) -> Section:
        """Each project's key figures, trends and topics."""
        return Section([block for project in self.results.projects for block in self._project(project)])

    def _project(self, project: str) -> Iterator[Block]:
        results, week = self.results, self.results.period
        yield Heading(2, shorten(project))
        yield from problem_list.section(results, project, self._first.shown)
        if results.team:  # The tables are everybody's.
            yield from self._first.topic(Verdicts).section(project)
            return
        if has_runs := results.has_runs(project):
            weeks = {f"This {week.unit}": week, f"{week.unit.capitalize()} before": week.shifted(-1)}
            weeks = {f"So far this {week.unit}": week} if results.scope.in_progress else weeks
            yield self._key_figures(["Figure", *weeks], [(project, shown) for shown in weeks.values()])
        else:
            yield Paragraph(f"The cache has no runs of this project in {week}.")
        prefix = f"{'Simulated. ' if results.history.simulated else ''}Chart of {shorten(project)}'s "
        topics = self._topics if week.freq else ()  # The time between two tags has no trend.
        if trends := [(draw, prefix + alt) for topic in topics for draw, alt in topic.trends(project)]:
            yield Figures(trends)
        silent = []
        for topic in self._topics if has_runs else ():
            blocks = list(topic.section(project))
            yield from blocks
            if topic.looks_for and not blocks:
                silent.append(topic)
        if clear := [topic.looks_for for topic in silent if topic.tells_of_none and not topic.obstacle(project)]:
            yield Paragraph(f"None found: {listed(clear, 'topic', 9)}.", "note")
        for remark in self._first.unchecked(project, silent):
            yield Paragraph(remark, "note")

    def _key_figures(self, headers: list[str], columns: list[tuple[str, Period]]) -> Table:
        """A table with a column for each pair of project and period. Empty rows and columns are left out."""
        figures = [{k: v for topic in self._topics for k, v in topic.figures(*column).items()} for column in columns]
        labels = [label for label in figures[0] if any(column[label] for column in figures)]
        known = {place: own for place, own in enumerate(figures, 1) if any(own.values())}
        rows = [[label, *(own[label] or MISSING for own in known.values())] for label in labels]
        return Table([headers[0], *(headers[place] for place in known)], rows, "grid")

    def side_by_side(self) -> Section:
        """The projects' key figures in one table."""
        projects = self.results.projects
        if len(projects) < 2 or not self.has_runs or self.results.team:
            return Section()
        blocks: list[Block] = [Heading(2, "Side by side")]
        for group in (
            projects[start : start + MAX_SIDE_BY_SIDE] for start in range(0, len(projects), MAX_SIDE_BY_SIDE)
        ):
            headers = [f"This {self.results.period.unit}", *map(shorten, group)]
            blocks.append(self._key_figures(headers, [(project, self.results.period) for project in group]))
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
            "week": str(results.period),
            "start": results.period.start.isoformat(),
            "end": results.period.end.isoformat(),
            "title": self.title,
            "dates": results.period.dates,
            "team": results.team,
            "is_partial": bool(results.sources().query("runs > 0")["partial"].any()),
            "has_runs": self.has_runs,
            "in_progress": results.scope.in_progress,
            "simulated": results.history.simulated,
            "projects": results.projects,
            "notices": self._first.notices + self._first.topic(Coverage).caveats(),
            **self._first.records(),
            "notes": self._notes,
            "tables": {table: records(frame) for table, frame in results.tables.items()},
        }


def weekly(
    history: History,
    week: str | None = None,
    project: str | None = None,
    notes: str | Path | None = None,
    team: str | None = None,
) -> Report:
    """The report of an ISO `week` (default: the last complete one), on one `project` or all.

    The `week` may also be a month, a quarter or "TAG..TAG". `notes` is a Markdown file; by default notes/<week>.md
    beside the config, if there is one. With a `team`, only its problems are told.
    """
    history = History(history.query.pinned())
    if project is not None:
        check_project(project, [*history.config.projects, *history.projects])
    if team is not None:
        history.config.check_team(team)
    query = history.query.where(project=Exact(project)) if project else history.query
    if (chosen := period_named(query, week) if week else default_week(history.query)).start > history.now:
        raise UsageError(f"{chosen} has not begun{' in the sample history' if history.simulated else ''}.")
    results = Results(Scope.of(query, chosen), team)
    topics: list[Topic] = [topic(results) for topic in TOPICS]
    for name, frame in (item for topic in topics for item in topic.tables().items()):
        results.tables[name] = frame if name == "coverage" else frame[frame["project"].isin(results.projects)]
    results.tables["targets"] = targets_frame(results.scope, results.targets)
    path = Path(notes or history.config.home / "notes" / f"{folder_name(str(chosen))}.md")
    try:
        text = tidied(decode(path.read_bytes())) if notes or path.is_file() else None
        return Report(results, topics, text, path.parent)
    except (OSError, CiqueryError) as error:
        raise CiqueryError(f"{path}: {reason(error)}") from None
