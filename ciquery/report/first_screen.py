"""The report's first screen: verdicts, findings and headline figures."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

from ciquery.core.text import is_missing, listed, shorten
from ciquery.report import document
from ciquery.report.document import Block, Bullets, Folded, Heading, Inline, Paragraph, Table, Text
from ciquery.report.results import Results
from ciquery.report.topic import Finding, Topic
from ciquery.report.topics.coverage import Coverage
from ciquery.report.topics.verdicts import Verdicts

OneTopic = TypeVar("OneTopic", bound=Topic)
MAX_FINDINGS, MAX_STANDING = 5, 3


def _tile(figure: str | None, before: str | None, of: str) -> Inline:
    remarks = [of if figure else f"({of})", f"(week before: {before})" if before else ""]
    return [
        Text(figure or "not checked", tone="big" if figure else "quiet"),
        [Text(f" {remark}", tone="small") for remark in remarks if remark],
    ]


@dataclass
class FirstScreen:
    results: Results
    topics: list[Topic]

    @property
    def has_runs(self) -> bool:
        return bool(self.results.of("coverage", week=self.results.week)["runs"].sum())

    def topic(self, kind: type[OneTopic]) -> OneTopic:
        return next(topic for topic in self.topics if isinstance(topic, kind))

    @cached_property
    def notices(self) -> list[str]:
        return list(self.topic(Coverage).notices())

    @cached_property
    def findings(self) -> list[Finding]:
        """What blocks comes first, then what is new, then what stands as it stood; each by the hours that it cost."""
        found = [finding for topic in self.topics for finding in topic.findings()] if self.has_runs else []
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

    def blocks(self) -> list[Block]:
        results, week = self.results, self.results.week
        start, last = week.start, week.end - timedelta(days=1)
        dates = f"{start.day} {start:%B} to {last.day} {last:%B %Y}, {start.tzinfo}. "
        dates += f"Verdicts are as of {'now' if results.in_progress else 'the end of that week'}."
        blocks: list[Block] = [Paragraph(dates, "note")]
        blocks += [Paragraph(notice, "alert") for notice in self.notices]
        blocks += self.topic(Verdicts).overview()
        if not self.has_runs:
            empty = f"has no runs in {week}" if results.history.projects else "is empty: it has no runs"
            return [*blocks, Paragraph(f"The cache {empty}.")]
        return [*blocks, Heading(2, "Findings"), *self._news(), *self._headlines()]

    def _news(self) -> Iterator[Block]:
        numbered, line, folded = self._placed
        if numbered:
            yield Bullets([[self._clause(one), "."] for one in numbered], numbered=True)
        else:
            obstacles = [text for project in self.results.projects for text in self.unchecked(project, self.topics)]
            is_quiet = self.topic(Verdicts).all_clear and not (line or self.notices)
            yield Paragraph("A quiet week: nothing new was found." if is_quiet else "Nothing new was found.")
            yield from [Paragraph(" ".join(dict.fromkeys(obstacles)), "note")] * bool(obstacles)
        if line:
            clauses: list[Inline] = [part for one in line for part in ("; ", self._clause(one))]
            yield Paragraph([Text("Not new: ", tone="label"), clauses[1:], "."])
        if folded:
            yield Folded(f"And {len(folded):,} more", Bullets([[self._clause(one), "."] for one in folded]))

    def _headlines(self) -> Iterator[Block]:
        figures = {
            project: {label: figure for topic in self.topics for label, figure in topic.headlines(project).items()}
            for project in self.results.projects
        }
        names = ["Project"] * (len(figures) > 1)
        rows = [
            [*[shorten(project)] * len(names), *(_tile(*figure) for figure in own.values())]
            for project, own in figures.items()
        ]
        yield Table([*names, *figures[self.results.projects[0]]], rows, "tiles")

    def unchecked(self, project: str, topics: list[Topic]) -> list[str]:
        by_obstacle = defaultdict(list)
        for topic in (topic for topic in topics if topic.looks_for):
            by_obstacle[topic.obstacle(project)].append(topic.looks_for)
        parts = [f"{listed(own, 'topic', 9)} ({obstacle})" for obstacle, own in by_obstacle.items() if obstacle]
        where = f" in {shorten(project)}" * (len(self.results.projects) > 1)
        return [f"Not checked{where}: {'; '.join(parts)}."] if parts else []

    def _record(self, finding: Finding) -> dict[str, Any]:
        text, cost_h = document.plain_text(self._clause(finding)).strip(), finding.cost_h and float(finding.cost_h)
        facts = {"cost_h": cost_h, "url": document.safe_url(finding.url), "is_new": bool(finding.is_new)}
        return {"kind": finding.kind, "project": finding.project, "text": f"{text}."} | facts

    def records(self) -> dict[str, list[dict[str, Any]]]:
        numbered, line, folded = self._placed
        shown = [*numbered, *(one for one in line if one.kind != "chronic")]
        return {"findings": list(map(self._record, shown)), "more_findings": list(map(self._record, folded))}
