"""Puts the topics together as the report's sections and its JSON."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import Any

from ciquery.core.config import check_project
from ciquery.core.errors import CiqueryError, UsageError, reason
from ciquery.core.records import records
from ciquery.core.text import MISSING, Exact, decode, shorten
from ciquery.core.times import Week
from ciquery.history import History
from ciquery.metrics.common import pick_week
from ciquery.report import document
from ciquery.report.document import Block, Bullets, Figures, Folded, Heading, Paragraph, Section, Table
from ciquery.report.prose import Prose, tidied
from ciquery.report.topic import Finding, Results, Topic
from ciquery.report.topics import TOPICS
from ciquery.report.topics.coverage import PARTIAL, Coverage
from ciquery.report.topics.rates import Rates
from ciquery.report.topics.verdicts import Verdicts

JSON_VERSION = 1
MAX_FINDINGS = 5
MAX_SIDE_BY_SIDE = 4
QUIET = "no new repeated failure, breakage, slowdown, flaky job, starved pool or timeout at risk was found"
MARKS = (
    "“About” marks an estimate from the runs whose details are known; n/a means not known. "
    "A ring in a trend is an incomplete week."
)


@dataclass
class Report:
    results: Results
    _topics: list[Topic]
    _notes: str | None
    _notes_folder: Path | None = None

    @property
    def title(self) -> str:
        return f"CI report, {self.results.week}" + (" (simulated)" if self.results.history.simulated else "")

    @property
    def has_runs(self) -> bool:
        return bool(self.results.of("coverage", week=self.results.week)["runs"].sum())

    @cached_property
    def _notices(self) -> list[str]:
        return list(Coverage(self.results).notices())

    @property
    def _findings(self) -> list[Finding]:
        return self._all_findings[:MAX_FINDINGS]

    @cached_property
    def _all_findings(self) -> list[Finding]:
        """What blocks a release comes first, then what stopped everybody, then the rest by the hours that it cost."""
        found = [finding for topic in self._topics for finding in topic.findings()] if self.has_runs else []
        return sorted(
            found, key=lambda finding: (not finding.blocks_release, not finding.stops_everybody, -(finding.cost_h or 0))
        )

    def summary(self) -> Section:
        """The first screen: verdicts, then findings."""
        results, week = self.results, self.results.week
        days, as_of = f"{week.start:%d %B} to {week.end - timedelta(days=1):%d %B %Y}", "the end of that week"
        dates = f"{days}, {week.start.tzinfo}. Verdicts are as of {'now' if results.in_progress else as_of}."
        blocks: list[Block] = [Heading(1, self.title), Paragraph(dates, "note")]
        blocks += [Paragraph(notice, "alert") for notice in self._notices]
        if rows := Verdicts(results).rows():
            blocks.append(Table(["Branch", "Verdict", "Why"], rows, "verdicts"))
        elif self.has_runs:
            blocks.append(Paragraph("No verdict: the cache has no recent run of a trunk or release branch."))
        blocks += Verdicts(results).idle()
        if not self.has_runs:
            empty = f"has no runs in {week}" if results.history.projects else "is empty: it has no runs"
            return Section([*blocks, Paragraph(f"The cache {empty}.")])
        scope = " in the runs that the cache holds" if any(note.startswith(PARTIAL) for note in self._notices) else ""
        findings = Bullets([finding.sentence for finding in self._findings], numbered=True)
        quiet = Paragraph(f"{'A quiet week' if Verdicts(results).all_clear else 'Otherwise'}{scope}: {QUIET}.")
        rest = [finding.sentence for finding in self._all_findings[MAX_FINDINGS:]]
        more = [Folded(f"And {len(rest):,} more", Bullets(rest))] if rest else []
        return Section([*blocks, Heading(2, "Findings"), findings if self._findings else quiet, *more])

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
        yield from (block for topic in self._topics if has_runs for block in topic.section(project))

    def _key_figures(self, headers: list[str], columns: list[tuple[str, Week]]) -> Table:
        figures = [{k: v for topic in self._topics for k, v in topic.figures(*column).items()} for column in columns]
        labels = [label for label in figures[0] if any(column[label] for column in figures)]
        return Table(headers, [[label, *(column[label] or MISSING for column in figures)] for label in labels], "grid")

    def side_by_side(self) -> Section:
        """The projects' key figures in one table."""
        projects = self.results.projects
        if len(projects) < 2 or not self.has_runs:
            return Section()
        blocks: list[Block] = [Heading(2, "Side by side")]
        for group in (
            projects[start : start + MAX_SIDE_BY_SIDE] for start in range(0, len(projects), MAX_SIDE_BY_SIDE)
        ):
            headers = ["This week", *(shorten(project, 30) for project in group)]
            blocks.append(self._key_figures(headers, [(project, self.results.week) for project in group]))
        return Section([*blocks, *Rates(self.results).across_projects()])

    def coverage(self) -> Section:
        """Coverage, freshness and definitions."""
        definitions = [*(text for topic in self._topics for text in topic.definitions.splitlines()), MARKS]
        return Section([*Coverage(self.results).overview(), Heading(2, "Definitions"), Bullets(definitions)])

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
            "notices": self._notices,
            "findings": [
                {"kind": item.kind, "project": item.project, "text": document.plain_text(item.sentence).strip()}
                | {"cost_h": None if item.cost_h is None else float(item.cost_h), "url": document.safe_url(item.url)}
                for item in self._findings
            ],
            "notes": self._notes,
            "tables": {table: records(frame) for table, frame in results.tables.items()},
        }


def weekly(
    history: History, week: str | None = None, project: str | None = None, notes: str | Path | None = None
) -> Report:
    """The report of an ISO `week` (default: the last complete one), on one `project` or all.

    `notes` is a Markdown file; by default notes/<week>.md beside the config, if there is one.
    """
    Thread(target=import_module, args=["scipy.stats"]).start()  # It takes a second, which the first queries can hide.
    if project is not None:
        check_project(project, [*history.config.projects, *history.projects])
    if (chosen := pick_week(history.query, week)).start > history.now:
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
