"""What fails on trunk, on release branches and at night."""

from dataclasses import replace
from typing import Any

import pandas as pd

from ciquery.core.text import is_missing, matches, plural, shorten
from ciquery.model.rows import KEY_LANES
from ciquery.report.document import Inline, Text
from ciquery.report.topic import Blocks, Columns, Finding, Findings, Tables, Topic, job_link, name, pipeline_name, top

MAX_FINDINGS = 3
_KEYS = ["project", "branch", "lane", "pipeline"]


def _status(row: Any) -> Inline:
    if row.status in ("fixed", "no longer runs"):
        return Text(row.status, tone="good" if row.status == "fixed" else "quiet")
    if row.chronic or row.status == "always cancelled":
        return Text("chronic" if row.status == "ongoing" else row.status, tone="quiet" if row.chronic else "warn")
    return [Text(row.status, tone="bad" if row.red else "warn"), ", still red" if row.red else ", passing again"]


class Failures(Topic):
    def tables(self) -> Tables:
        results = self.results
        changes = results.history.failure_changes(str(results.week)).merge(results.of("branch_health")[_KEYS])
        return {"failure_changes": changes, "branch_rates": results.last_weeks().failure_rates(by="branch")}

    def findings(self) -> Findings:
        found = list(self._by_branch())
        if len(found) > MAX_FINDINGS:
            rest: Inline = [[finding.sentence, " "] for finding in found[MAX_FINDINGS - 1 :]]
            found[MAX_FINDINGS - 1 :] = [replace(found[0], project=None, sentence=rest, url=None)]
        return found

    def _matters(self, row: Any) -> bool:
        required = self.results.history.config.project(row.project).required_on(str(row.branch))
        is_news = row.lane == "nightly" and not row.is_chronic
        is_watched = is_news or (matches(row.pipeline, required) if required else row.lane != "nightly")
        return row.blocks or (is_watched and (row.is_red or row.failed >= 2))

    def _by_branch(self) -> Findings:
        rates, health = self.results.of("branch_rates"), self.results.of("branch_health")
        rows = rates[rates["lane"].isin(KEY_LANES)].merge(health, on=_KEYS, how="outer", suffixes=("", "_red"))
        chronic, blockers = self.results.of("chronic_failures"), self.results.of("blockers")
        blocked = blockers.groupby(_KEYS, as_index=False).agg(
            blocked_since=("since", "min"), url_blocked=("url", "first")
        )
        rows = rows.merge(blocked, on=_KEYS, how="outer").assign(blocks=lambda own: own["blocked_since"].notna())
        links = rows["url_red"].fillna(rows["url_blocked"])
        rows = rows.fillna({"failed": 0, "passed": 0, "url": links, "red_since": rows["blocked_since"]})
        rows["is_red"] = (rows["state"] == "red") | rows["blocks"]
        rows["is_chronic"] = pd.MultiIndex.from_frame(rows[_KEYS]).isin(pd.MultiIndex.from_frame(chronic[_KEYS]))
        rows = rows.loc[list(map(self._matters, rows.itertuples()))]
        rows = rows.sort_values(["blocks", "is_red", "failed"], ascending=False, kind="stable")
        for (project, branch), group in rows.groupby(["project", "branch"], sort=False, dropna=False):
            clauses: list[Inline] = []
            for row in group.itertuples():
                pipeline = Text(shorten(row.pipeline) + (" (nightly)" if row.lane == "nightly" else ""), row.url)
                facts = [f"failed {row.failed:,.0f} of {plural(row.failed + row.passed, 'run')}"] if row.failed else []
                unproven = "at least " if is_missing(row.last_green_sha) else ""  # No earlier pass is in the cache.
                facts += [f"has been red since {unproven}{self.results.day(row.red_since)}"] if row.is_red else []
                clauses += ["; " if clauses else "", pipeline, f" {' and '.join(facts)}"]
            where = f"On {shorten(project)}{'' if is_missing(branch) else f' {shorten(branch)}'}, "
            yield Finding("failures", project, [where, clauses, "."], url=group["url"].iloc[0], blocks_release=True)

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Job": job_link,
            "Pipeline": pipeline_name,
            "Branch": lambda row: [name(row.branch), " (nightly)" if row.lane == "nightly" else ""],
            "Status": _status,
            "Failures": lambda row: (
                f"{row.failures}" + f" (week before: {row.failures_before})" * bool(row.failures_before)
            ),
        }
        changes = self.results.of("failure_changes", project)
        return top("New, ongoing and fixed failures", changes, columns, "none on trunk, release or nightly runs.")
