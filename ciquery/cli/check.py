"""The release verdict, for a person or a program."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest

from ciquery.core.config import check_project
from ciquery.core.records import records
from ciquery.core.text import first_few, one_line, plural, short_sha, shorten
from ciquery.history import History
from ciquery.model.rows import Json
from ciquery.release.branch import Branch, ExplainedBlocker
from ciquery.release.conditions import (
    CONDITIONS,
    NOT_READY,
    READY,
    UNKNOWN,
    Condition,
    Result,
    all_conditions,
    job_label,
    worst,
)
from ciquery.release.project import ProjectQuestion, Unread
from ciquery.release.readiness import blockers_frame, summary_frame

MAX_LINES = 8
"""The most lines that are shown under one condition."""


@dataclass
class Answer:
    """The verdicts on everything that `ciquery check` was asked about."""

    history: History
    branches: list[Branch]
    unjudged: dict[str | None, Result]
    """For each project of which nothing could be said, why not."""
    asked_branch: str | None

    @property
    def verdict(self) -> str:
        return worst([*(branch.verdict for branch in self.branches), *(UNKNOWN for _ in self.unjudged)])

    def _as_object(self, summary: Json, blockers: list[Json], conditions: list[Condition]) -> Json:
        lists = {
            "blockers": records(blockers_frame(blockers)),
            "conditions": [condition.as_json() for condition in conditions],
        }
        return records(summary_frame([summary]))[0] | {"simulated": self.history.simulated} | lists

    def as_json(self) -> str:
        objects = [self._as_object(branch.summary, branch.blocker_rows, branch.conditions) for branch in self.branches]
        blank: Json = {"branch": self.asked_branch, "verdict": UNKNOWN, "also_red": [], "notes": []}
        for project, obstacle in self.unjudged.items():
            summary = blank | {"project": project, "reason": obstacle.text}
            objects.append(self._as_object(summary, [], all_conditions(subject_known=[obstacle])))
        return json.dumps(objects, indent=2)

    def as_text(self) -> str:
        lines = ["Simulated data."] if self.history.simulated else []
        lines += [line for branch in self.branches for line in _describe(branch)]
        lines += [": ".join(filter(None, (name, UNKNOWN, why.text))) + "." for name, why in self.unjudged.items()]
        return "\n".join(map(one_line, [*lines, f"Verdict: {self.verdict}"]))


def ask(
    history: History, unread: Mapping[str, Unread], project: str | None, branch: str | None, sha: str | None
) -> Answer:
    """Judges the asked commits of one project, or of all. `unread` says, by source, why a fetch has just failed."""
    known = list(dict.fromkeys([*history.config.projects, *history.projects]))
    if project:
        check_project(project, known)
    query = history.query.pinned()
    questions = [ProjectQuestion(query, name, branch, sha, unread) for name in ([project] if project else known)]
    judged = [judged_branch for question in questions for judged_branch in question.judged]
    unjudged: dict[str | None, Result] = {}
    for question in questions:
        if obstacle := question.obstacle:
            unjudged[question.project] = obstacle
    if not judged and not unjudged:
        reason = "the cache has no trunk or release run"
        advice = "; run sync"
        if sha or branch:
            reason += f" of {shorten(sha or branch)}"
            advice = "; check its spelling. check --fetch also finds a tag that started no run"
        unjudged[project] = Result("unknown", reason, advice)
    return Answer(history, judged, unjudged, branch)


def _describe(branch: Branch) -> Iterator[str]:
    """Yields the lines for one branch: its verdict, the conditions that are not simply met, and then remarks."""
    names = branch.names
    verdict = branch.verdict
    evidence = branch.judgement.evidence
    summary = {READY: branch.reason, NOT_READY: plural(len(branch.blockers), "blocker")}.get(verdict)
    where = f"{names['project']} ({names['repo']}) {names['branch']} at {short_sha(names['sha'])}"
    yield f"{where}: {verdict}: {summary}" if summary else f"{where}: {verdict}"
    shown: set[Result] = set()
    for condition in branch.conditions:
        if condition.verdict != READY:
            state = "met, with waivers" if condition.state == "met" else condition.state
            if condition.name == "tested" and verdict == NOT_READY:
                yield f"{CONDITIONS[condition.name]}: {state}, until the blockers are mended and the tests pass"
            else:
                yield f"{CONDITIONS[condition.name]}: {state}"
                yield from _condition_lines(condition, branch, shown)
    if evidence.kind and verdict != NOT_READY:
        yield f"Evidence: {evidence.result.reason}, and {evidence.sign} {evidence.result.link or ''}"
    passed = (result for result in branch.results if result.verdict == READY)
    earlier = [result.text for result in passed if result.sha not in (None, names["sha"])]
    if earlier and verdict != NOT_READY:
        yield f"Not run on this commit: {first_few(earlier, '; ', 100, most=MAX_LINES)}"
    if red := branch.judgement.pipelines.also_red:
        since = (f"{shorten(track.names['pipeline'])} (since {track.outages[-1].since:%Y-%m-%d})" for track in red)
        yield f"Also red, but not required: {', '.join(since)}"
    remarks = (result for condition in branch.conditions for result in condition.results if result.is_remark)
    for remark in remarks:
        if verdict != NOT_READY or remark is not branch.required.known:
            yield f"Note: {remark.reason} {remark.link or ''}"
    if notes := branch.judgement.pipelines.notes:
        yield ". ".join(notes)
    if branch.last_ready_sha not in (None, names["sha"]):
        yield f"Newest commit on which everything required passed: {short_sha(branch.last_ready_sha)}"


def _condition_lines(condition: Condition, branch: Branch, shown: set[Result]) -> Iterator[str]:
    """Yields a condition's blockers, then its doubts and waivers.

    A result that bears on two conditions is shown under the first; `shown` collects those that have been.
    """
    of_condition = [blocker for result in condition.results for blocker in result.blockers]
    blockers = [explained for explained in branch.blockers if explained.blocker in of_condition]
    others = [
        result for result in condition.results if result.verdict not in (READY, NOT_READY) and result not in shown
    ]
    shown.update(others)
    lines = [_blocker_line(explained, branch) for explained in _in_turns(blockers)]
    lines += [f"{result.text} {result.link or ''}" for result in sorted(others, key=lambda result: result.is_waived)]
    yield from (f"- {line}" for line in lines[:MAX_LINES])
    if len(lines) > MAX_LINES:
        yield f"- and {len(lines) - MAX_LINES:,} more; `--format json` lists them all"


def _in_turns(blockers: list[ExplainedBlocker]) -> list[ExplainedBlocker]:
    """Takes one blocker from each pipeline in turn, so that a pipeline with many does not crowd out another."""
    by_pipeline: dict[str, list[ExplainedBlocker]] = {}
    for explained in blockers:
        by_pipeline.setdefault(explained.blocker.pipeline, []).append(explained)
    return [explained for turn in zip_longest(*by_pipeline.values()) for explained in turn if explained]


def _blocker_line(explained: ExplainedBlocker, branch: Branch) -> str:
    blocker = explained.blocker
    where = f" on {short_sha(blocker.last_bad_sha)}" if blocker.last_bad_sha not in (None, branch.commit.sha) else ""
    if blocker.lane == "trunk" and not branch.required.is_trunk:
        where += " in the trunk's run"
    since = f"{plural(blocker.runs, 'run')} since {blocker.since:%Y-%m-%d %H:%M} UTC"
    trunk = f"; {explained.trunk.text}" if explained.trunk.text else ""
    cause = f": {shorten(explained.cause, 160)}" if explained.cause else ""
    return f"{job_label(blocker.pipeline, blocker.job)}: failed{where}, {since}{trunk}{cause} {blocker.url or ''}"
