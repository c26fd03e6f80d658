"""The release verdict, for a person or a program."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from ciquery.core.config import check_project
from ciquery.core.records import records
from ciquery.core.text import first_few, one_line, plural, short_sha, shorten
from ciquery.history import History
from ciquery.metrics.assumptions import trunk_hint
from ciquery.model.rows import Json
from ciquery.release.readiness import Branch, asked_branches, blockers_frame, summary_frame
from ciquery.release.verdict import NOT_READY, READY, UNKNOWN, Result, job_label, worst

MAX_LINES = 8
"""Of blockers and doubts, for one branch."""


@dataclass
class Answer:
    history: History
    branches: list[Branch]
    unjudged: list[Json]
    """A row for each project of which nothing could be said."""

    @property
    def verdict(self) -> str:
        return worst([*(branch.verdict for branch in self.branches), *(UNKNOWN for _ in self.unjudged)])

    def as_json(self) -> str:
        rows = records(summary_frame([*(branch.summary for branch in self.branches), *self.unjudged]))
        blockers = [records(blockers_frame(branch.blockers)) for branch in self.branches]
        marks = {"simulated": self.history.simulated}
        return json.dumps([row | marks | {"blockers": own or []} for row, own in zip_longest(rows, blockers)], indent=2)

    def as_text(self) -> str:
        lines = ["Simulated data."] if self.history.simulated else []
        lines += [line for branch in self.branches for line in _describe(branch)]
        lines += [": ".join(filter(None, (row["project"], UNKNOWN, row["reason"]))) + "." for row in self.unjudged]
        return "\n".join(map(one_line, [*lines, f"Verdict: {self.verdict}"]))


def ask(history: History, problems: dict[str, str], project: str | None, branch: str | None, sha: str | None) -> Answer:
    """`problems` says, by project, why fresh data could not be fetched."""
    known = list(dict.fromkeys([*history.config.projects, *history.projects]))
    if project:
        check_project(project, known)
    found, unjudged = [], dict[str | None, str]()
    for name in [project] if project else known:
        found += (own := asked_branches(history.query, name, branch, sha))
        for one in own if name in problems else ():
            one.results.append(Result(UNKNOWN, problems[name]))
        if not own and (not sha or name in problems):
            listed = " (is it in `release_branches`?)" if branch else ""
            hint = "" if branch else f".{trunk_hint(history.query, name)}".removesuffix(".")
            unjudged[name] = problems.get(name) or f"the cache has no push to {branch or 'the trunk'}{listed}{hint}"
    if not found and not unjudged:
        unjudged[project] = f"the cache has no trunk or release run{f' of {sha}' if sha else ''}"
    blank: Json = {"branch": branch, "verdict": UNKNOWN, "also_red": [], "notes": []}
    return Answer(history, found, [blank | {"project": name, "reason": why} for name, why in unjudged.items()])


def _describe(branch: Branch) -> Iterator[str]:
    names, judgement, verdict = branch.names, branch.judgement, branch.verdict
    count = {READY: branch.reason, NOT_READY: plural(len(branch.blockers), "blocker")}.get(verdict)
    where = f"{names['project']} ({names['repo']}) {names['branch']} at {short_sha(names['sha'])}"
    yield f"{where}: {verdict}" + f": {count}" * bool(count)
    others = [result for result in branch.results if result.verdict not in (READY, NOT_READY)]
    if branch.blockers:  # A commit that fails lacks evidence as a matter of course.
        others = [result for result in others if result.reason != judgement.evidence.text]
    others.sort(key=lambda result: (result.verdict != UNKNOWN, bool(result.pipeline or result.job)))
    lines = [*map(_blocker, _in_turns(branch.blockers)), *(f"{one.text} {one.run.get('url') or ''}" for one in others)]
    yield from (f"- {line}" for line in lines[:MAX_LINES])
    if len(lines) > MAX_LINES:
        yield f"- and {len(lines) - MAX_LINES:,} more; `--format json` lists every blocker"
    if judgement.evidence.kind and verdict != NOT_READY:
        yield f"Evidence: {judgement.evidence.text} {judgement.evidence.run['url'] or ''}"
    earlier = [
        one.text for one in branch.results if one.verdict == READY and one.run.get("sha") not in (None, names["sha"])
    ]
    if earlier and verdict != NOT_READY:
        yield f"Not run on this commit: {first_few(earlier, '; ', 100)}"
    if red := judgement.also_red:
        since = (f"{shorten(track.names['pipeline'])} (since {track.outages[-1].since:%Y-%m-%d})" for track in red)
        yield f"Also red, but not required: {', '.join(since)}"
    if judgement.notes:
        yield ". ".join(judgement.notes)
    if branch.last_ready_sha not in (None, names["sha"]):
        yield f"Newest commit on which everything required passed: {short_sha(branch.last_ready_sha)}"


def _in_turns(blockers: list[Json]) -> list[Json]:
    """So that a pipeline with many does not crowd out another."""
    by_pipeline: dict[str, list[Json]] = {}
    for row in blockers:
        by_pipeline.setdefault(row["pipeline"], []).append(row)
    return [row for turn in zip_longest(*by_pipeline.values()) for row in turn if row]


def _blocker(row: Json) -> str:
    subject = job_label(row["pipeline"], row["job"])
    where = f" on {short_sha(row['last_bad_sha'])}" if row["last_bad_sha"] not in (None, row["sha"]) else ""
    trunk = f"; {row['trunk_text']}" if row.get("trunk_text") else ""
    since = f"{plural(row['runs'], 'run')} since {row['since']:%Y-%m-%d %H:%M} UTC"
    cause = f": {shorten(row['cause'], 160)}" if row["cause"] else ""
    return f"{subject}: failed{where}, {since}{trunk}{cause} {row['url'] or ''}"
