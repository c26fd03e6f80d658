"""Whether each branch can ship, and what blocks it."""

from datetime import timedelta
from functools import cached_property
from typing import Any

import pandas as pd

from ciquery.core.text import is_missing, listed, matches, plural, short_sha
from ciquery.history import History
from ciquery.metrics.assumptions import trunk_hint
from ciquery.release.conditions import NOT_READY, READY, WAIVED
from ciquery.report.document import TONES, Inline, Paragraph, Table, Text
from ciquery.report.topic import (
    Blocks,
    Columns,
    Finding,
    Findings,
    Tables,
    Topic,
    among,
    anchor,
    filters_of,
    name,
    pipeline_name,
)
from ciquery.report.topics.failures import FAILURES

IDLE_AFTER = timedelta(days=30)
BLOCKERS = "Release blockers"
_BRANCH = ["project", "repo", "branch"]


def with_activity(history: History, verdicts: pd.DataFrame) -> pd.DataFrame:
    trunks = [matches(row.branch, history.query.project(row.project).trunk) for row in verdicts.itertuples()]
    is_trunk = pd.Series(trunks, verdicts.index, dtype=bool)
    return verdicts.assign(is_trunk=is_trunk, is_active=is_trunk | (verdicts["last_run_at"] > history.now - IDLE_AFTER))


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
        blockers = history.blockers().merge(shown[_BRANCH])
        return {"verdicts": shown, "idle_verdicts": idle, "blockers": blockers, "branch_health": health}

    @property
    def all_clear(self) -> bool:
        return self.results.of("idle_verdicts").empty and set(self.results.of("verdicts")["verdict"]) <= {READY}

    def findings(self) -> Findings:
        for _, blockers in self.results.of("blockers").groupby(_BRANCH, sort=False):
            oldest = next(blockers.sort_values("since", kind="stable").itertuples())
            since = "at least " * is_missing(oldest.last_good_sha) + self.results.day(oldest.since)
            began, table = blockers.groupby("pipeline")["since"].min(), anchor(oldest.project, BLOCKERS)
            new, branch = (began >= self.results.week.start).sum(), name(oldest.branch)
            clause: Inline
            if len(began) > 1:
                ages = f"{'all' if new == len(began) else new or 'none'} of them new this week"
                subject = Text(plural(len(began), "pipeline"), oldest.url, anchor=table)
                clause = [subject, " block ", branch, f", {ages}; the first has been red since {since}"]
            else:
                jobs = listed(
                    sorted({self.results.jobs.of(row) for row in blockers.dropna(subset="job").itertuples()}), "job"
                )
                runs = blockers["runs"].max()
                when = f"in {runs:,} runs since {since}" if runs > 1 else f"on {self.results.day(oldest.since)}"
                failed = f": {jobs or 'it'} failed {when}"
                clause = [name(oldest.pipeline, oldest.url), " blocks ", branch, failed]
            filters = filters_of(oldest, "branch", *["pipeline"] * (len(began) == 1))
            yield Finding("failures", oldest.project, clause, None, oldest.url, bool(new), blocks=2, filters=filters)

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Job": self.job,
            "Pipeline": pipeline_name,
            "Branch": lambda row: name(row.branch),
            "Failing": lambda row: f"{plural(row.runs, 'run')} since {self.results.day(row.since)}",
            "Cause": lambda row: name(row.cause, width=400),
            "Trunk": lambda row: "" if is_missing(row.trunk_text) else Text(row.trunk_text, row.trunk_url),
        }
        return self.top(BLOCKERS, self.results.of("blockers", project), columns, shown=20)

    def overview(self) -> Blocks:
        results = self.results
        shown = [row for project in results.projects for row in results.of("verdicts", project).itertuples()]
        if rows := [self._row(row) for row in shown if not self._is_old_tag(row)]:
            yield Table(["Branch", "Can it ship?", "Why"], rows, "verdicts")
        elif results.projects:
            hints = "".join(trunk_hint(results.history.query, project) for project in results.projects)
            yield Paragraph(
                f"Whether a branch can ship was not checked: no push is known to a trunk or release branch.{hints}"
            )
        guessed = results.history.query.guessed_trunks
        for row in (row for row in shown if row.branch == guessed.get(row.project)):
            yield Paragraph([name(self._branch(row)), " is taken for the trunk, as it is the default branch."], "note")
        idle = results.of("idle_verdicts").itertuples()
        links: list[Inline] = [part for row in idle for part in (", ", name(self._branch(row), row.url))]
        if links:
            yield Paragraph([f"Not ready, and idle for over {IDLE_AFTER.days} days: ", links[1:], "."], "note")

    def _is_old_tag(self, row: Any) -> bool:
        project = self.results.history.query.project(row.project)
        is_tag = not matches(row.branch, project.trunk + project.release_branches)
        return is_tag and row.verdict != NOT_READY and row.last_run_at < self.results.week.start

    def _branch(self, row: Any) -> str:
        repo, has_several = row.repo.rpartition("/")[2], self.results.of("verdicts", row.project)["repo"].nunique() > 1
        project = f"{row.project} " * (self.results.projects != [row.project])
        return f"{project}{row.branch}" + f" ({repo})" * (has_several and repo != row.project)

    @cached_property
    def _verdicts_before(self) -> dict[tuple[str, ...], str]:
        rows = self.results.before.history.readiness().itertuples() if self.results.has_past else ()
        return {(row.project, row.repo, row.branch): row.verdict for row in rows}

    def _row(self, row: Any) -> list[Inline]:
        before = self._verdicts_before.get((row.project, row.repo, row.branch), row.verdict)
        why: list[Inline] = [f"{short_sha(row.sha)}: " * (not is_missing(row.sha)), Text(row.why, row.url), "."]
        if row.verdict != READY and not is_missing(row.last_ready_sha) and row.last_ready_sha != row.sha:
            why.append(f" Last ready: {short_sha(row.last_ready_sha)}.")
        why += [f" {note}." for note in row.notes if row.verdict in (READY, WAIVED)]
        red = Text(listed(row.also_red, "pipeline"), anchor=anchor(row.project, FAILURES))
        why.append([" Red, but not required: ", red, "."] if row.also_red else "")
        change = Text(f" (week before: {before})", tone="small") if before != row.verdict else ""
        return [name(self._branch(row)), [Text(row.verdict, tone=TONES[row.verdict]), change], why]
