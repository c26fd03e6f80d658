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
"""Under one condition."""


@dataclass
class Answer:
    history: History
    branches: list[Branch]
    unjudged: dict[str | None, Result]
    """For each project of which nothing could be said, why not."""
    asked_branch: str | None

    @property
    def verdict(self) -> str:
        return worst([*(branch.verdict for branch in self.branches), *(UNKNOWN for _ in self.unjudged)])

    def _as_object(self, summary: Json, blockers: list[Json], conditions: list[Condition]) -> Json:
        lists = {"blockers": records(blockers_frame(blockers)), "conditions": [one.as_json() for one in conditions]}
        return records(summary_frame([summary]))[0] | {"simulated": self.history.simulated} | lists

    def as_json(self) -> str:
        objects = [self._as_object(one.summary, one.blocker_rows, one.conditions) for one in self.branches]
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
    """`unread` says, by source, why a fetch has just failed."""
    known = list(dict.fromkeys([*history.config.projects, *history.projects]))
    if project:
        check_project(project, known)
    query = history.query.pinned()
    questions = [ProjectQuestion(query, name, branch, sha, unread) for name in ([project] if project else known)]
    found = [one for question in questions for one in question.judged]
    unjudged: dict[str | None, Result] = {one.project: obstacle for one in questions if (obstacle := one.obstacle)}
    if not found and not unjudged:
        reason = "the cache has no trunk or release run" + (f" of {shorten(sha or branch)}" if sha or branch else "")
        advice = (
            "; check its spelling. check --fetch also finds a tag that started no run"
            if sha or branch
            else "; run sync"
        )
        unjudged[project] = Result("unknown", reason, advice)
    return Answer(history, found, unjudged, branch)


def _describe(branch: Branch) -> Iterator[str]:
    names, verdict, evidence = branch.names, branch.verdict, branch.judgement.evidence
    count = {READY: branch.reason, NOT_READY: plural(len(branch.blockers), "blocker")}.get(verdict)
    where = f"{names['project']} ({names['repo']}) {names['branch']} at {short_sha(names['sha'])}"
    yield f"{where}: {verdict}: {count}" if count else f"{where}: {verdict}"
    told: set[Result] = set()
    for condition in branch.conditions:
        if condition.verdict != READY:
            state = "met, with waivers" if condition.state == "met" else condition.state
            yield f"{CONDITIONS[condition.name]}: {state}"
            # A commit that fails lacks evidence as a matter of course.
            if condition.name != "tested" or verdict != NOT_READY:
                yield from _under(condition, branch, told)
    if evidence.kind and verdict != NOT_READY:
        yield f"Evidence: {evidence.result.reason}, and {evidence.sign} {evidence.result.link or ''}"
    passed = (one for one in branch.results if one.verdict == READY)
    earlier = [one.text for one in passed if one.sha not in (None, names["sha"])]
    if earlier and verdict != NOT_READY:
        yield f"Not run on this commit: {first_few(earlier, '; ', 100, most=MAX_LINES)}"
    if red := branch.judgement.pipelines.also_red:
        since = (f"{shorten(track.names['pipeline'])} (since {track.outages[-1].since:%Y-%m-%d})" for track in red)
        yield f"Also red, but not required: {', '.join(since)}"
    remarks = (result for condition in branch.conditions for result in condition.results if result.is_remark)
    for remark in (one for one in remarks if verdict != NOT_READY or one is not branch.required.known):
        yield f"Note: {remark.reason} {remark.link or ''}"
    if notes := branch.judgement.pipelines.notes:
        yield ". ".join(notes)
    if branch.last_ready_sha not in (None, names["sha"]):
        yield f"Newest commit on which everything required passed: {short_sha(branch.last_ready_sha)}"


def _under(condition: Condition, branch: Branch, told: set[Result]) -> Iterator[str]:
    """Its blockers, then its doubts and waivers. A result that bears on two conditions is told under the first."""
    own = [blocker for result in condition.results for blocker in result.blockers]
    blockers = [one for one in branch.blockers if one.blocker in own]
    others = [one for one in condition.results if one.verdict not in (READY, NOT_READY) and one not in told]
    told.update(others)
    lines = [_blocker(one, branch) for one in _in_turns(blockers)]
    lines += [f"{one.text} {one.link or ''}" for one in sorted(others, key=lambda one: one.is_waived)]
    yield from (f"- {line}" for line in lines[:MAX_LINES])
    if len(lines) > MAX_LINES:
        yield f"- and {len(lines) - MAX_LINES:,} more; `--format json` lists them all"


def _in_turns(blockers: list[ExplainedBlocker]) -> list[ExplainedBlocker]:
    """So that a pipeline with many does not crowd out another."""
    by_pipeline: dict[str, list[ExplainedBlocker]] = {}
    for one in blockers:
        by_pipeline.setdefault(one.blocker.pipeline, []).append(one)
    return [one for turn in zip_longest(*by_pipeline.values()) for one in turn if one]


def _blocker(explained: ExplainedBlocker, branch: Branch) -> str:
    blocker = explained.blocker
    where = f" on {short_sha(blocker.last_bad_sha)}" if blocker.last_bad_sha not in (None, branch.commit.sha) else ""
    if blocker.lane == "trunk" and not branch.required.is_trunk:
        where += " in the trunk's run"
    since = f"{plural(blocker.runs, 'run')} since {blocker.since:%Y-%m-%d %H:%M} UTC"
    trunk = f"; {explained.trunk.text}" if explained.trunk.text else ""
    cause = f": {shorten(explained.cause, 160)}" if explained.cause else ""
    return f"{job_label(blocker.pipeline, blocker.job)}: failed{where}, {since}{trunk}{cause} {blocker.url or ''}"
