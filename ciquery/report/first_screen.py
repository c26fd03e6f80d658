"""The report's first screen: the verdicts, the figures, what changed, and what to fix first."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from ciquery.core.text import listed, plural, shorten
from ciquery.problems import Problem
from ciquery.problems.choosing import costliest, news
from ciquery.problems.gains import gain_of
from ciquery.problems.problem import FAILING, SLOW, WAITING
from ciquery.report import tiles
from ciquery.report.document import Block, Bullets, Heading, Inline, Paragraph, Text, plain_text, safe_url
from ciquery.report.problem_list import anchor_of, state_of, with_owner
from ciquery.report.results import Results
from ciquery.report.topic import Topic
from ciquery.report.topics.coverage import Coverage
from ciquery.report.topics.verdicts import Verdicts

OneTopic = TypeVar("OneTopic", bound=Topic)
FIXES = "What to fix first"
MAX_CHANGES, MAX_FIXES, MAX_WORDS = 5, 3, 250
_TOLD_ABOVE = {FAILING: "the failures", WAITING: "the waits", SLOW: "the slowdown"}


@dataclass
class FirstScreen:
    results: Results
    topics: list[Topic]

    def topic(self, kind: type[OneTopic]) -> OneTopic:
        return next(topic for topic in self.topics if isinstance(topic, kind))

    @cached_property
    def notices(self) -> list[str]:
        return list(self.topic(Coverage).notices())

    @cached_property
    def _fixes(self) -> dict[Problem, str]:
        """The problems to fix first, each with what mending it would gain."""
        scope = self.results.scope
        return {one: gain_of(scope, one) for one in costliest(scope, self.results.problems, MAX_FIXES)}

    @cached_property
    def _changes(self) -> list[Problem]:
        """As much of the news as there is room for, the bad news first."""
        changes = news(self.results.scope, self.results.problems)[:MAX_CHANGES]
        while len(changes) > 1 and self._count_words(changes) > MAX_WORDS:
            changes.pop()
        return sorted(changes, key=lambda one: one.has_ended)

    def _count_words(self, changes: list[Problem]) -> int:
        changed, fixes = self._items(changes)
        words = sum(len(plain_text(item).split()) + 1 for item in (*changed, *fixes))  # A bullet counts as one.
        return words + len(FIXES.split()) + 1

    @cached_property
    def shown(self) -> list[Problem]:
        blockers = [one for one in self.results.problems if one.blocks_release]
        return list(dict.fromkeys([*blockers, *self._changes, *self._fixes]))

    def _project_of(self, problem: Problem) -> str:
        return f"{shorten(problem.project)}: " if len(self.results.projects) > 1 else ""

    def _items(self, changes: list[Problem]) -> tuple[list[Inline], list[Inline]]:
        """The items under "What changed", and those under "What to fix first"."""
        anchors = {one: anchor_of(self.results, one) for one in (*changes, *self._fixes)}
        told = {one: with_owner(one, anchor, with_cost=one not in self._fixes) for one, anchor in anchors.items()}
        changed: list[Inline] = [[state_of(one), " · ", self._project_of(one), told[one]] for one in changes]
        told |= {one: [one.link(anchors[one]), f": {_TOLD_ABOVE.get(one.family, 'as')} above."] for one in changes}
        fixes: list[Inline] = [[self._project_of(one), told[one], f" {gain}"] for one, gain in self._fixes.items()]
        return changed, fixes

    def blocks(self) -> list[Block]:
        results, period = self.results, self.results.period
        dates = f"{period.dates}, {period.start.tzinfo}. "
        dates += f"Verdicts are as of {'now' if results.scope.in_progress else f'the end of that {period.unit}'}."
        if results.team:
            dates += (
                f" The problems are those of the team {shorten(results.team)}; verdicts and figures are everybody's."
            )
        blocks: list[Block] = [Paragraph(dates, "note"), *(Paragraph(notice, "alert") for notice in self.notices)]
        blocks += self.topic(Verdicts).overview()
        if not results.has_runs():
            empty = f"has no runs in {period}" if results.history.projects else "is empty: it has no runs"
            return [*blocks, Paragraph(f"The cache {empty}.")]
        return [*blocks, tiles.headline_table(results), *tiles.target_table(results), *self._findings()]

    def _findings(self) -> Iterator[Block]:
        changed, fixes = self._items(self._changes)
        yield Heading(2, "What changed")
        yield Bullets(changed) if changed else Paragraph(self.without_news())
        if not changed and (obstacles := self.obstacles):
            yield Paragraph(" ".join(obstacles), "note")
        if fixes:
            yield from (Heading(2, FIXES), Bullets(fixes, numbered=True))
        if others := [one for one in self.results.problems if one not in self.shown]:
            link = Text(plural(len(others), "more finding"), anchor=anchor_of(self.results, others[0]))
            yield Paragraph(["Below: ", link, "."], "note")

    @cached_property
    def obstacles(self) -> list[str]:
        return [text for project in self.results.projects for text in self.unchecked(project, self.topics)]

    def without_news(self) -> str:
        """What to say in place of changes. Finding nothing is not the same as being unable to look."""
        results, unit = self.results, self.results.period.unit
        if any(one.is_new and not one.blocks_release for one in results.problems):
            return "Only small things changed. They are listed below."
        if any(one.is_new for one in results.problems):
            return "Nothing else changed beyond what blocks a release, as far as could be checked."
        if results.problems and not any(map(results.scope.has_past, results.projects)):
            return f"The cache has no earlier {unit} to compare this one with."
        if not results.sources().eval("with_details - implied").sum():
            return f"Too little could be checked this {unit} to tell."
        if self.topic(Verdicts).all_clear and not (results.problems or self.notices):
            return f"A quiet {unit}: nothing new was found."
        return "Nothing new was found in what could be checked."

    def unchecked(self, project: str, topics: list[Topic]) -> list[str]:
        """A sentence on which of these topics could not be checked, and why; or none."""
        by_obstacle = defaultdict(list)
        for topic in (topic for topic in topics if topic.looks_for):
            by_obstacle[topic.obstacle(project)].append(topic.looks_for)
        parts = [f"{listed(own, 'topic', 9)} ({obstacle})" for obstacle, own in by_obstacle.items() if obstacle]
        where = f" in {shorten(project)}" if len(self.results.projects) > 1 else ""
        return [f"Not checked{where}: {'; '.join(parts)}."] if parts else []

    def _record(self, problem: Problem) -> dict[str, Any]:
        """A finding of the report's JSON."""
        since, ended_at = problem.course.since, problem.course.ended_at
        is_in = {
            "verdict": problem.blocks_release,
            "changed": problem in self._changes,
            "fix first": problem in self._fixes,
        }
        attributes = "kind project cost_h is_new subject state runner_h waited_h runs_failed owner"
        return {
            **{name: getattr(problem, name) for name in attributes.split()},
            "since": since and since.isoformat(),
            "ended_at": ended_at and ended_at.isoformat(),
            "text": self._project_of(problem) + problem.text,
            "url": safe_url(problem.url),
            "gain": self._fixes.get(problem),
            "places": [place for place, is_there in is_in.items() if is_there],
            "fix_rank": list(self._fixes).index(problem) + 1 if problem in self._fixes else None,
            "pipelines": problem.pipelines,
            "jobs": problem.jobs,
            "leading_jobs": problem.leading_jobs,
            "pools": problem.pools,
            "symptom_jobs": [job for symptom in problem.symptoms for job in symptom.jobs],
            "symptoms": [symptom.text for symptom in problem.symptoms],
            "run_ids": [run.run_id for run in problem.runs],
        }

    def records(self) -> dict[str, Any]:
        others = (one for one in self.results.problems if one not in self.shown)
        return {
            "findings": list(map(self._record, self.shown)),
            "more_findings": list(map(self._record, others)),
            "without_news": None if self._changes or not self.results.has_runs() else self.without_news(),
        }
