"""What fails on trunk, on release branches and at night, without blocking a release."""

from typing import Any

import pandas as pd

from ciquery.core.text import is_missing, plural
from ciquery.metrics.cost import hours_of_failed_runs
from ciquery.metrics.rates import failure_rates
from ciquery.model.rows import KEY_LANES
from ciquery.release.required import is_required
from ciquery.report.document import Inline, Text
from ciquery.report.topic import (
    TRACK,
    Blocks,
    Columns,
    Finding,
    Findings,
    Tables,
    Topic,
    among,
    filters_of,
    name,
    pipeline_name,
)

FAILURES = "New, ongoing and fixed failures"
REPEATED = 2


def _status(row: Any) -> Inline:
    if row.status in ("fixed", "no longer runs"):
        return Text(row.status, tone="good" if row.status == "fixed" else "quiet")
    if row.chronic or row.status == "always cancelled":
        return Text("chronic" if row.status == "ongoing" else row.status, tone="quiet" if row.chronic else "warn")
    return [Text(row.status, tone="bad" if row.red else "warn"), ", still red" if row.red else ", passing again"]


class Failures(Topic):
    def tables(self) -> Tables:
        results = self.results
        changes = results.history.failure_changes(str(results.week)).merge(results.of("branch_health")[TRACK])
        return {"failure_changes": changes, "branch_rates": results.last_weeks().failure_rates(by="branch")}

    def _matters(self, row: Any) -> bool:
        project = self.results.history.config.project(row.project)
        is_watched = row.lane == "nightly" or is_required(project, str(row.branch), row.pipeline, runs_on_pushes=True)
        return is_watched and row.failed >= (1 if row.state == "red" else REPEATED)

    def _troubled(self) -> pd.DataFrame:
        results = self.results
        rates = results.of("branch_rates").loc[lambda own: own["lane"].isin(KEY_LANES)]
        rows = rates.merge(results.of("branch_health"), on=TRACK, how="left", suffixes=("", "_red"))
        rows = rows[~among(rows, results.of("blockers")) & ~among(rows, results.of("chronic_failures"))]
        if (rows := rows.loc[list(map(self._matters, rows.itertuples()))]).empty:
            return rows
        week_before = results.before.last_weeks().query.where(lane=KEY_LANES)
        before = failure_rates(week_before, "branch", finds_breakages=False) if results.has_past else rates[:0]
        is_old = among(rows, before.query("failed >= @REPEATED")) | (rows["red_since"] < results.week.start)
        has_risen = among(rows, results.of("rate_changes").query("change > 0"), ["project", "lane", "pipeline"])
        hours = hours_of_failed_runs(results.last_weeks().query.where(lane=KEY_LANES))
        return rows.assign(is_new=~is_old | has_risen).merge(hours, how="left")

    def findings(self) -> Findings:
        for row in self._troubled().itertuples():
            runs = plural(row.failed + row.passed, "nightly run" if row.lane == "nightly" else "run")
            facts = [f"failed {row.failed:,.0f} of {runs}"] if row.failed >= REPEATED else []
            if row.state == "red" and (row.is_new or not facts):
                unproven = "at least " if is_missing(row.last_green_sha) else ""  # No earlier pass is in the cache.
                facts.append(f"has been red since {unproven}{self.results.day(row.red_since)}")
            ending = ", but passes again" * (row.is_new and row.state in ("green", "flaky"))
            where: Inline = "" if is_missing(row.branch) else [" on ", name(row.branch)]
            clause: Inline = [name(row.pipeline, row.url), where, f" {' and '.join(facts)}{ending}"]
            filters = filters_of(row, "branch", "lane", "pipeline")
            yield Finding("failures", row.project, clause, row.failed_h, row.url, row.is_new, filters=filters)

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Job": self.job,
            "Pipeline": pipeline_name,
            "Branch": lambda row: [name(row.branch), " (nightly)" if row.lane == "nightly" else ""],
            "Status": _status,
            "Failures": lambda row: (
                f"{row.failures}" + f" (week before: {row.failures_before})" * bool(row.failures_before)
            ),
        }
        changes = self.results.of("failure_changes", project)
        is_told = among(changes, self.results.of("blockers"), [*TRACK, "job"])
        return self.top(FAILURES, changes[~is_told], columns)
