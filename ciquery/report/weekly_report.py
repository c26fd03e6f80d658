"""Puts the topics together as the report's sections and its JSON."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

from ciquery.core.config import check_project
from ciquery.core.errors import CiqueryError, UsageError, reason
from ciquery.core.records import records
from ciquery.core.text import MISSING, Exact, decode, is_missing, listed, shorten
from ciquery.core.times import Week
from ciquery.history import History
from ciquery.metrics.common import newest_run, pick_week
from ciquery.report import document
from ciquery.report.document import Block, Bullets, Figures, Folded, Heading, Inline, Paragraph, Section, Table, Text
from ciquery.report.prose import Prose, tidied
from ciquery.report.results import Results
from ciquery.report.topic import Finding, Topic
from ciquery.report.topics import TOPICS
from ciquery.report.topics.coverage import Coverage
from ciquery.report.topics.rates import Rates
from ciquery.report.topics.verdicts import Verdicts

OneTopic = TypeVar("OneTopic", bound=Topic)
JSON_VERSION = 1
MAX_FINDINGS = 5
MAX_SIDE_BY_SIDE = 4
MAX_STANDING = 3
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

    @property
    def has_runs(self) -> bool:
        return bool(self.results.of("coverage", week=self.results.week)["runs"].sum())

    def _topic(self, kind: type[OneTopic]) -> OneTopic:
        return next(topic for topic in self._topics if isinstance(topic, kind))

    @cached_property
    def _notices(self) -> list[str]:
        return list(self._topic(Coverage).notices())

    @cached_property
    def findings(self) -> list[Finding]:
        """What blocks comes first, then what is new, then what stands as it stood; each by the hours that it cost."""
        found = [finding for topic in self._topics for finding in topic.findings()] if self.has_runs else []
        found = [replace(one, cost_h=None if is_missing(one.cost_h) else one.cost_h) for one in found]
        return sorted(found, key=lambda one: (-one.blocks, not one.is_new, -(one.cost_h or 0)))

    @cached_property
    def _placed(self) -> tuple[list[Finding], list[Finding], list[Finding]]:
        """Those that are numbered, those that share the line of chronic trouble, and those that are folded."""
        news = [one for one in self.findings if one.blocks or one.is_new]
        standing = self.findings[len(news) :]
        # A pipeline that never passes has no cost to rank it by, and is what that line is for.
        line = [one for one in standing if one.kind == "chronic"][:MAX_STANDING]
        line = [one for one in standing if one.kind != "chronic"][: MAX_STANDING - len(line)] + line
        return news[:MAX_FINDINGS], line, news[MAX_FINDINGS:] + [one for one in standing if one not in line]

    def _clause(self, finding: Finding) -> Inline:
        return [f"{shorten(finding.project)}: " * (len(self.results.projects) > 1), finding.clause]

    def summary(self) -> Section:
        """The first screen: verdicts, findings and headline figures."""
        results, week = self.results, self.results.week
        start, last = week.start, week.end - timedelta(days=1)
        dates = f"{start.day} {start:%B} to {last.day} {last:%B %Y}, {start.tzinfo}. "
        dates += f"Verdicts are as of {'now' if results.in_progress else 'the end of that week'}."
        blocks: list[Block] = [Heading(1, self.title), Paragraph(dates, "note")]
        blocks += [Paragraph(notice, "alert") for notice in self._notices]
        blocks += self._topic(Verdicts).overview()
        if not self.has_runs:
            empty = f"has no runs in {week}" if results.history.projects else "is empty: it has no runs"
            return Section([*blocks, Paragraph(f"The cache {empty}.")])
        return Section([*blocks, Heading(2, "Findings"), *self._news(), *self._headlines()])

    def _news(self) -> Iterator[Block]:
        numbered, line, folded = self._placed
        if numbered:
            yield Bullets([[self._clause(one), "."] for one in numbered], numbered=True)
        else:
            obstacles = [text for project in self.results.projects for text in self._unchecked(project, self._topics)]
            is_quiet = self._topic(Verdicts).all_clear and not (line or self._notices)
            yield Paragraph("A quiet week: nothing new was found." if is_quiet else "Nothing new was found.")
            yield from [Paragraph(" ".join(dict.fromkeys(obstacles)), "note")] * bool(obstacles)
        if line:
            clauses: list[Inline] = [part for one in line for part in ("; ", self._clause(one))]
            yield Paragraph([Text("Not new: ", tone="label"), clauses[1:], "."])
        if folded:
            yield Folded(f"And {len(folded):,} more", Bullets([[self._clause(one), "."] for one in folded]))

    def _headlines(self) -> Iterator[Block]:
        figures = {
            project: {label: figure for topic in self._topics for label, figure in topic.headlines(project).items()}
            for project in self.results.projects
        }
        names = ["Project"] * (len(figures) > 1)
        rows = [
            [*[shorten(project)] * len(names), *(_tile(*figure) for figure in own.values())]
            for project, own in figures.items()
        ]
        yield Table([*names, *figures[self.results.projects[0]]], rows, "tiles")

    def _unchecked(self, project: str, topics: list[Topic]) -> list[str]:
        by_obstacle = defaultdict(list)
        for topic in (topic for topic in topics if topic.looks_for):
            by_obstacle[topic.obstacle(project)].append(topic.looks_for)
        parts = [f"{listed(own, 'topic', 9)} ({obstacle})" for obstacle, own in by_obstacle.items() if obstacle]
        where = f" in {shorten(project)}" * (len(self.results.projects) > 1)
        return [f"Not checked{where}: {'; '.join(parts)}."] if parts else []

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
        for remark in [f"None found: {listed(clear, 'topic', 9)}."] * bool(clear) + self._unchecked(project, silent):
            yield Paragraph(remark, "note")

    def _key_figures(self, headers: list[str], columns: list[tuple[str, Week]]) -> Table:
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
        return Section([*blocks, *self._topic(Rates).across_projects()])

    def coverage(self) -> Section:
        """Coverage, freshness and definitions."""
        definitions = [*(text for topic in self._topics for text in topic.definitions.splitlines()), MARKS]
        return Section([*self._topic(Coverage).overview(), Folded("Definitions", Bullets(definitions))])

    def _record(self, finding: Finding) -> dict[str, Any]:
        text, cost_h = document.plain_text(self._clause(finding)).strip(), finding.cost_h and float(finding.cost_h)
        facts = {"cost_h": cost_h, "url": document.safe_url(finding.url), "is_new": bool(finding.is_new)}
        return {"kind": finding.kind, "project": finding.project, "text": f"{text}."} | facts

    def to_dict(self) -> dict[str, Any]:
        """The content of report.json."""
        results, (numbered, line, folded) = self.results, self._placed
        return {
            "schema_version": JSON_VERSION,
            "week": str(results.week),
            "start": results.week.start.isoformat(),
            "end": results.week.end.isoformat(),
            "in_progress": results.in_progress,
            "simulated": results.history.simulated,
            "projects": results.projects,
            "notices": self._notices + self._topic(Coverage).caveats(),
            "findings": [self._record(one) for one in (*numbered, *(one for one in line if one.kind != "chronic"))],
            "more_findings": list(map(self._record, folded)),
            "notes": self._notes,
            "tables": {table: records(frame) for table, frame in results.tables.items()},
        }


def _tile(figure: str | None, before: str | None, of: str) -> Inline:
    remarks = [of if figure else f"({of})", f"(week before: {before})" if before else ""]
    return [
        Text(figure or "not checked", tone="big" if figure else "quiet"),
        [Text(f" {remark}", tone="small") for remark in remarks if remark],
    ]


def _default_week(history: History) -> Week:
    """The last complete one. Of imported history that ended earlier, the last that is whole, if it has runs."""
    week, newest = pick_week(history.query, None), newest_run(history.query)
    if not newest or newest >= week.start or any(ledger.listed for ledger in history.query.ledgers.values()):
        return week
    last = Week.containing(newest, history.config.timezone)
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
    Thread(target=import_module, args=["scipy.stats"]).start()  # It takes a second, which the first queries can hide.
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
