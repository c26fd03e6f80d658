"""The report's first screen: the verdicts, the figures, what changed, and what to fix first."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from ciquery.core.text import listed, plural, shorten
from ciquery.problems import Problem
from ciquery.problems.listing import costliest, gain_of
from ciquery.report import tiles
from ciquery.report.document import Block, Bullets, Heading, Inline, Paragraph, Text, plain_text, safe_url
from ciquery.report.problem_list import anchor_of, state_of, told
from ciquery.report.results import Results
from ciquery.report.topic import Topic
from ciquery.report.topics.coverage import Coverage
from ciquery.report.topics.verdicts import Verdicts

OneTopic = TypeVar("OneTopic", bound=Topic)
MAX_CHANGES, MAX_FIXES, MAX_WORDS = 5, 3, 250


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
        """Each with what mending it would gain."""
        return {one: gain_of(self.results.scope, one) for one in costliest(self.results.problems, MAX_FIXES)}

    @cached_property
    def _news(self) -> list[Problem]:
        """What blocks a release stands with the verdicts."""
        news = sorted(
            (one for one in self.results.problems if one.is_new and one.blocks < 2), key=lambda one: -one.blocks
        )
        bad, good = ([one for one in news if (one.state == "ended") == is_good] for is_good in (False, True))
        # Neither bad nor good news may crowd out the other.
        return list(dict.fromkeys([*bad[:2], *good[:1], *bad[2:3], *good[1:2], *bad, *good]))

    @cached_property
    def _changes(self) -> list[Problem]:
        """As many as there is room for."""
        changes = self._news[:MAX_CHANGES]
        while (
            len(changes) > 1
            and len(plain_text([[item, " "] for own in self._items(changes) for item in own]).split()) > MAX_WORDS
        ):
            changes.pop()
        return sorted(changes, key=lambda one: one.state == "ended")

    @cached_property
    def shown(self) -> list[Problem]:
        blockers = [one for one in self.results.problems if one.blocks == 2]
        return list(dict.fromkeys([*blockers, *self._changes, *self._fixes]))

    def _project_of(self, problem: Problem) -> str:
        return f"{shorten(problem.project)}: " if len(self.results.projects) > 1 else ""

    def _items(self, changes: list[Problem]) -> tuple[list[Inline], list[Inline]]:
        anchors = {one: anchor_of(self.results, one) for one in (*changes, *self._fixes)}
        changed: list[Inline] = [
            [state_of(one), " · ", self._project_of(one), told(one, anchors[one])] for one in changes
        ]
        fixes: list[Inline] = [
            [
                self._project_of(one),
                [one.link(anchors[one]), ", as above."] if one in changes else told(one, anchors[one]),
                f" {gain}",
            ]
            for one, gain in self._fixes.items()
        ]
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
            yield from (Heading(2, "What to fix first"), Bullets(fixes, numbered=True))
        if others := [one for one in self.results.problems if one not in self.shown]:
            news = sum(one.is_new for one in others)
            link = Text(plural(len(others), "smaller problem"), anchor=anchor_of(self.results, others[0]))
            yield Paragraph(
                ["Below: ", link, f", of which {news} changed {self.results.scope.this_period}." if news else "."],
                "note",
            )

    @cached_property
    def obstacles(self) -> list[str]:
        return [text for project in self.results.projects for text in self.unchecked(project, self.topics)]

    def without_news(self) -> str:
        """What to say in place of changes. Finding nothing is not the same as being unable to look."""
        results, unit = self.results, self.results.period.unit
        if any(one.is_new for one in results.problems):
            return "Nothing else changed beyond what blocks a release, as far as could be checked."
        if results.problems and not any(map(results.scope.has_past, results.projects)):
            return f"The cache has no earlier {unit} to compare this one with."
        if not results.sources().eval("with_details - implied").sum():
            return f"Little could be checked: no run of this {unit} has a complete job list."
        if self.topic(Verdicts).all_clear and not (results.problems or self.notices):
            return f"A quiet {unit}: nothing new was found."
        return "Nothing new was found in what could be checked."

    def unchecked(self, project: str, topics: list[Topic]) -> list[str]:
        by_obstacle = defaultdict(list)
        for topic in (topic for topic in topics if topic.looks_for):
            by_obstacle[topic.obstacle(project)].append(topic.looks_for)
        parts = [f"{listed(own, 'topic', 9)} ({obstacle})" for obstacle, own in by_obstacle.items() if obstacle]
        where = f" in {shorten(project)}" if len(self.results.projects) > 1 else ""
        return [f"Not checked{where}: {'; '.join(parts)}."] if parts else []

    def _record(self, problem: Problem) -> dict[str, Any]:
        names = (
            "kind",
            "project",
            "cost_h",
            "is_new",
            "subject",
            "state",
            "runner_h",
            "waited_h",
            "runs_failed",
            "owner",
        )
        moments = {"since": problem.course.since, "ended_at": problem.course.ended_at}
        is_blocker = problem.blocks == 2
        return (
            {name: getattr(problem, name) for name in names}
            | {name: moment and moment.isoformat() for name, moment in moments.items()}
            | {
                "text": self._project_of(problem) + problem.text,
                "url": safe_url(problem.url),
                "gain": self._fixes.get(problem),
            }
            | {
                "places": [
                    name
                    for name, has in (
                        ("verdict", is_blocker),
                        ("changed", problem in self._changes),
                        ("fix first", problem in self._fixes),
                    )
                    if has
                ]
            }
            | {"fix_rank": list(self._fixes).index(problem) + 1 if problem in self._fixes else None}
            | {
                "pipelines": problem.pipelines,
                "jobs": problem.jobs,
                "leading_jobs": problem.leading_jobs,
                "pools": problem.pools,
            }
            | {
                "symptom_jobs": [job for one in problem.symptoms for job in one.jobs],
                "symptoms": [one.text for one in problem.symptoms],
            }
            | {"run_ids": [run["run_id"] for run in problem.runs]}
        )

    def records(self) -> dict[str, Any]:
        others = (one for one in self.results.problems if one not in self.shown)
        return {
            "findings": list(map(self._record, self.shown)),
            "more_findings": list(map(self._record, others)),
            "without_news": None if self._changes or not self.results.has_runs() else self.without_news(),
        }
