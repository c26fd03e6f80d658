"""Whether each branch can ship."""

from collections import Counter
from datetime import timedelta
from typing import Any

import pandas as pd

from ciquery.core.text import is_missing, matches, plural, short_sha, shorten
from ciquery.metrics.verdict import NOT_READY, READY
from ciquery.report.document import Inline, Paragraph, Text
from ciquery.report.topic import Blocks, Columns, Tables, Topic, job_link, name, pipeline_name, top

IDLE_AFTER = timedelta(days=30)
TONES = {READY: "good", NOT_READY: "bad"}


class Verdicts(Topic):
    definitions = (
        "Ready: something that builds or tests passed for the branch's newest commit, nothing required is red or "
        "unfinished, and the data are fresh."
    )

    def tables(self) -> Tables:
        history = self.results.history  # A branch can have been red for longer than the trends go back.
        verdicts, health, keys = history.readiness(), history.branch_health(), ["project", "repo", "branch"]
        is_trunk = [matches(row.branch, history.config.project(row.project).trunk) for row in verdicts.itertuples()]
        verdicts = verdicts.assign(is_trunk=pd.Series(is_trunk, dtype=bool))
        is_shown = verdicts["is_trunk"] | (verdicts["last_run_at"] > history.now - IDLE_AFTER)
        is_idle = pd.MultiIndex.from_frame(health[keys]).isin(pd.MultiIndex.from_frame(verdicts.loc[~is_shown, keys]))
        shown = verdicts[is_shown].sort_values(["is_trunk", "branch"], ascending=False, kind="stable")
        idle = verdicts[~is_shown & (verdicts["verdict"] == NOT_READY)].sort_values("last_run_at", ascending=False)
        blockers = history.blockers().merge(shown[keys])
        return {"verdicts": shown, "idle_verdicts": idle, "blockers": blockers, "branch_health": health[~is_idle]}

    @property
    def all_clear(self) -> bool:
        return self.results.of("idle_verdicts").empty and self.results.of("blockers").empty

    def idle(self) -> Blocks:
        rows = self.results.of("idle_verdicts").itertuples()
        links: list[Inline] = [part for row in rows for part in (", ", name(f"{row.project} {row.branch}", row.url))]
        if links:
            yield Paragraph([f"Not ready, and idle for over {IDLE_AFTER.days} days: ", links[1:], "."], "note")

    def section(self, project: str) -> Blocks:
        blockers = self.results.of("blockers", project)
        columns: Columns = {
            "Job": job_link,
            "Pipeline": pipeline_name,
            "Branch": lambda row: name(row.branch),
            "Failing": lambda row: f"{plural(row.runs, 'run')} since {self.results.day(row.since)}",
        }
        if blockers["cause"].notna().any():
            columns["Cause"] = lambda row: name(row.cause, width=100)
        if blockers["trunk_text"].notna().any():
            columns["Trunk"] = lambda row: "" if is_missing(row.trunk_text) else Text(row.trunk_text, row.trunk_url)
        return top("Release blockers", blockers, columns)

    def rows(self) -> list[list[Inline]]:
        results = self.results
        return [self._row(row) for project in results.projects for row in results.of("verdicts", project).itertuples()]

    def _row(self, row: Any) -> list[Inline]:
        verdicts, health = self.results.of("verdicts", row.project), self.results.of("branch_health", row.project)
        branch, repo = f"{shorten(row.project, 40)} {shorten(row.branch, 40)}", row.repo.rpartition("/")[2]
        branch += f" ({shorten(repo, 30)})" if verdicts["repo"].nunique() > 1 and repo != row.project else ""
        reason = Text(shorten(row.reason, 400), None if row.verdict == READY else row.url)
        why: list[Inline] = [f"{short_sha(row.sha)}: ", reason, "."]
        if row.verdict != READY and not is_missing(row.last_ready_sha) and row.last_ready_sha != row.sha:
            why.append(f" Last ready: {short_sha(row.last_ready_sha)}.")
        why.append(f" Also red: {', '.join(map(shorten, row.also_red))}." if row.also_red else "")
        nightly = health.query("repo == @row.repo and branch == @row.branch and lane == 'nightly' and state != 'red'")
        if states := [f"{n} {state}" for state, n in Counter(nightly["state"]).items()]:
            why.append(f" {'Other nightlies' if row.also_red else 'Nightly'}: {', '.join(states)}.")
        return [branch, Text(row.verdict, tone=TONES.get(row.verdict, "warn")), why]
