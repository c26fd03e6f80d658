"""Whether each branch can ship, and what blocks it."""

from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import Any

import pandas as pd

from ciquery.core.text import Exact, first_few, is_missing, matches, plural, short_sha, shorten
from ciquery.core.workspace import USUAL_RELEASE_BRANCHES, USUAL_RELEASE_TAGS
from ciquery.history import History
from ciquery.inference.guess import ENOUGH_CASES, MOST
from ciquery.metrics.assumptions import trunk_hint
from ciquery.problems.kinds.blockers import BLOCKS, IDLE_AFTER
from ciquery.problems.names import some_of
from ciquery.problems.tries import Place, pass_rate
from ciquery.release.conditions import NOT_READY, READY, UNKNOWN, WAIVED
from ciquery.report.document import TONES, Inline, Paragraph, Table, Text, plain_text
from ciquery.report.problem_list import anchor_of
from ciquery.report.topic import Blocks, Columns, Tables, Topic, among, anchor, name, pipeline_name
from ciquery.report.topics.failures import FAILURES

BLOCKERS = "Release blockers"
MAX_NAMED = 3
_PLAIN_WORDS = ("the ", "no ", "nothing ", "it ", "a ", "some ", "its ", "we ", "only ", "everything ")
"""A reason that begins otherwise begins with a name, which keeps its case."""
_FIRST_RUN = "SELECT min(created_at) AS at FROM all_runs WHERE sha = $sha"
LASTING = timedelta(weeks=2)
_OTHER_BRANCHES = """
    SELECT branch, min(created_at) AS first, max(created_at) AS last,
           list_contains(list(sha) FILTER (outcome = 'failure' AND NOT is_chore), arg_max(sha, created_at))
               AS has_failed
    FROM runs
    WHERE event = 'push' AND lane = 'other' AND branch IS NOT NULL
    GROUP BY ALL
    HAVING avg((sha IN (SELECT sha FROM runs WHERE event = 'pull_request') IS true)::INT) < 0.5
    ORDER BY has_failed IS NOT true, count(*) DESC, branch"""
_BRANCH = ["project", "repo", "branch"]


def with_activity(history: History, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Adds `is_trunk`, and `is_active` for the trunk and for the branches on which something ran lately."""
    trunks = [matches(row.branch, history.query.project(row.project).trunk) for row in verdicts.itertuples()]
    is_trunk = pd.Series(trunks, verdicts.index, dtype=bool)
    return verdicts.assign(is_trunk=is_trunk, is_active=is_trunk | (verdicts["last_run_at"] > history.now - IDLE_AFTER))


def _as_sentences(reasons: str) -> str:
    """A verdict's reasons are clauses between semicolons. This makes a sentence of each."""
    clauses = reasons.split("; ")
    return ". ".join(one[:1].upper() + one[1:] if one.startswith(_PLAIN_WORDS) else one for one in clauses)


class Verdicts(Topic):
    definitions = (
        "Ready: something that builds or tests passed for the branch's newest commit, everything required has "
        "passed, and the data are complete and fresh."
    )

    def tables(self) -> Tables:
        history = self.results.history  # A branch can have been red for longer than the trends go back.
        verdicts, health = history.readiness(), history.branch_health()
        verdicts = with_activity(history, verdicts)
        is_shown = verdicts.pop("is_active")
        health = health[~among(health, verdicts[~is_shown], _BRANCH)]
        shown = verdicts[is_shown].sort_values(["is_trunk", "branch"], ascending=False, kind="stable")
        idle = verdicts[~is_shown & (verdicts["verdict"] == NOT_READY)].sort_values("last_run_at", ascending=False)
        blockers = self.results.shown(self.results.scope.blockers).merge(shown[_BRANCH])
        return {"verdicts": shown, "idle_verdicts": idle, "blockers": blockers, "branch_health": health}

    @property
    def all_clear(self) -> bool:
        return self.results.of("idle_verdicts").empty and set(self.results.of("verdicts")["verdict"]) <= {READY}

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Job": self.job,
            "Pipeline": pipeline_name,
            "Branch": lambda row: name(row.branch),
            "Failing": lambda row: f"{plural(row.runs, 'run')} since {self.results.day(row.since)}",
            "Cause": lambda row: name(row.cause, width=400),
            "Trunk": lambda row: "" if is_missing(row.trunk_text) else Text(row.trunk_text, row.trunk_url),
        }
        columns["Team"] = lambda row: "" if is_missing(row.owner) else name(row.owner)
        found = self.results.of("blockers", project)
        # A run whose jobs are not known fails as a whole. That is no further blocker, but it may be the first failure.
        tracks = found.assign(no_job=found["job"].isna()).groupby([*_BRANCH, "pipeline"], dropna=False)
        found = found.assign(
            since=found["since"].mask(tracks["no_job"].transform("any"), tracks["since"].transform("min"))
        )
        found = found[found["job"].notna() | tracks["no_job"].transform("all")]
        return self.top(
            BLOCKERS, found[found["owner"] == self.results.team] if self.results.team else found, columns, shown=20
        )

    def overview(self) -> Blocks:
        results = self.results
        shown = [row for project in results.projects for row in results.of("verdicts", project).itertuples()]
        if rows := [self._row(row) for row in shown if not self._is_old_tag(row)]:
            yield Table(["Branch", "Can it ship?", "Why"], rows, "verdicts")
        elif results.projects:
            reasons = " ".join(map(self._why_no_verdict, results.projects))
            yield Paragraph(f"Whether a branch can ship was not checked. {reasons}")
        guessed = results.history.query.guessed_trunks
        for row in (row for row in shown if row.branch == guessed.get(row.project)):
            yield Paragraph([name(self._branch(row)), " is taken for the trunk, as it is the default branch."], "note")
        for project in results.projects:
            if branches := self._unjudged_branches(project):
                text = f"Not judged, since not set up as the trunk or a release: {first_few(branches, most=4)}."
                yield Paragraph(text, "note")
        idle = results.of("idle_verdicts").itertuples()
        links: list[Inline] = [part for row in idle for part in (", ", name(self._branch(row), row.url))]
        if links:
            yield Paragraph([f"Not ready, and idle for over {IDLE_AFTER.days} days: ", links[1:], "."], "note")

    def _unjudged_branches(self, project: str) -> list[str]:
        """The lasting branches and the version tags that were pushed in the period, and have no verdict.

        A pull request's own branch is left out. It shows by its commits, since forks' branches can have any name.
        """
        rows = self.results.scope.with_lookback.where(project=Exact(project)).rows(_OTHER_BRANCHES)
        return [
            row["branch"] + (" (its last push failed)" if row["has_failed"] else "")
            for row in rows
            if row["last"] >= self.results.period.start
            if row["last"] - row["first"] >= LASTING
            or matches(row["branch"], (*USUAL_RELEASE_BRANCHES, *USUAL_RELEASE_TAGS))
        ]

    def _why_no_verdict(self, project: str) -> str:
        query = self.results.history.query
        if trunk := query.guessed_trunks.get(project):
            return f"The trunk seems to be {shorten(trunk)}, and no push to it is known to have started a run."
        return f"No push is known to a trunk or release branch.{trunk_hint(query, project)}"

    def _is_old_tag(self, row: Any) -> bool:
        """A tag from before the period is only worth a row if it is not ready."""
        project = self.results.history.query.project(row.project)
        is_tag = not matches(row.branch, project.trunk + project.release_branches)
        return is_tag and row.verdict != NOT_READY and row.last_run_at < self.results.period.start

    def _branch(self, row: Any) -> str:
        repo, has_several = row.repo.rpartition("/")[2], self.results.of("verdicts", row.project)["repo"].nunique() > 1
        project = f"{row.project} " if self.results.projects != [row.project] else ""
        return f"{project}{row.branch}" + (f" ({repo})" if has_several and repo != row.project else "")

    @cached_property
    def _verdicts_before(self) -> dict[tuple[str, ...], str]:
        scope = self.results.scope
        rows = (
            History(scope.before.query).readiness().itertuples()
            if any(map(scope.has_past, self.results.projects))
            else ()
        )
        return {(row.project, row.repo, row.branch): row.verdict for row in rows}

    def _blocked_by(self, row: Any) -> Inline:
        """A sentence for each pipeline that blocks the branch, the costliest first."""
        place = row.project, row.repo, row.branch
        own = [
            one
            for one in self.results.all_problems
            if one.blocks_release and (one.project, one.repo, one.filters.get("branch")) == place
        ]
        parts: list[Inline] = []
        for problem in own[:MAX_NAMED]:
            link = name(problem.pipelines[0], problem.url)
            link = replace(link, anchor=anchor_of(self.results, problem)) if problem in self.results.problems else link
            team = f" Team: {shorten(problem.owner)}." if problem.owner else ""
            parts += [" ", link, plain_text(problem.predicate).removeprefix(BLOCKS), ".", team]
        if others := [problem.pipelines[0] for problem in own[MAX_NAMED:]]:
            parts += [
                " Also blocking it: ",
                Text(some_of(others, "pipeline", 3), anchor=anchor(row.project, BLOCKERS)),
                ".",
            ]
        return parts[1:]

    def why(self, row: Any) -> Inline:
        why: list[Inline] = [self._blocked_by(row) or [Text(_as_sentences(row.why), row.url), "."]]
        if row.verdict == NOT_READY and not is_missing(row.last_ready_sha) and row.last_ready_sha != row.sha:
            why.append(self._last_ready(row))
        why += [f" {note}." for note in row.notes if row.verdict in (READY, WAIVED)]
        return [why, self._also_red(row)]

    def _last_ready(self, row: Any) -> str:
        (commit,) = self.results.history.query.unfiltered().rows(_FIRST_RUN, sha=row.last_ready_sha)
        day = f", of {self.results.day(commit['at'])}" if commit["at"] else ""
        return f" The last commit that could ship is {short_sha(row.last_ready_sha)}{day}."

    def _redness(self, row: Any, pipeline: str) -> tuple[bool, float]:
        """Whether the pipeline mostly failed on the branch in this period, and for how long its failed jobs ran."""
        scope, key = self.results.scope, (row.project, pipeline, row.branch)
        lanes = [scope.within(runs) for at, runs in scope.runs.items() if (at.project, at.pipeline, at.branch) == key]
        mostly_failed = any(runs.bad.any() and pass_rate(runs) < MOST for runs in lanes)
        return mostly_failed, sum(runs.seconds.sum() for runs in lanes)

    def _also_red(self, row: Any) -> Inline:
        """A pipeline may pass for pushes and fail at night, so the nightly ones are called so."""
        blockers = self.results.of("blockers", row.project)
        blocking = set(blockers.loc[blockers["branch"] == row.branch, "pipeline"])
        if not (also_red := [pipeline for pipeline in row.also_red if pipeline not in blocking]):
            return ""
        # Only the first few are named, so those come first that passed least and wasted most.
        also_red.sort(key=lambda pipeline: self._redness(row, pipeline), reverse=True)
        health = self.results.of("branch_health", row.project)
        red = health[(health["branch"] == row.branch) & (health["state"] == "red")]
        only_at_night = set(red["pipeline"]) - set(red.loc[red["lane"] != "nightly", "pipeline"])
        pipelines = Text(some_of(also_red, "pipeline", 3), anchor=anchor(row.project, FAILURES))
        # Where there is no verdict, these failures may be the very reason.
        opening = "Failing on this branch" if row.verdict == UNKNOWN else "Also failing, but not part of this verdict"
        which = "the nightly runs of " if set(also_red) <= only_at_night else ""
        return [f" {opening}: {which}", pipelines, self._never_passed(row, also_red), "."]

    def _never_passed(self, row: Any, pipelines: list[str]) -> str:
        """Words to add on those that have failed every night that was looked at, if that is more than this period."""
        scope = self.results.scope
        nights = {name: scope.runs.get(Place(row.project, name, "nightly", row.branch, False)) for name in pipelines}
        firsts = {
            name: runs.at[0]
            for name, runs in nights.items()
            if runs is not None and runs.bad.sum() >= ENOUGH_CASES and not pass_rate(runs)
            if runs.at[0] < scope.period.span[0]
        }
        if not firsts:
            return ""
        since = f"passed at night since at least {scope.day(max(firsts.values()))}"
        if len(firsts) == len(pipelines):
            return f", which {'has' if len(firsts) == 1 else 'have'} not {since}"
        which = f"{next(iter(firsts))} has" if len(firsts) == 1 else f"{len(firsts)} of them have"
        return f". {which} not {since}"

    def _row(self, row: Any) -> list[Inline]:
        before = self._verdicts_before.get((row.project, row.repo, row.branch), row.verdict)
        change = Text(f" ({self.results.period.unit} before: {before})", tone="small") if before != row.verdict else ""
        commit = "" if is_missing(row.sha) else Text(f" at commit {short_sha(row.sha)}", tone="small")
        return [[name(self._branch(row)), commit], [Text(row.verdict, tone=TONES[row.verdict]), change], self.why(row)]
