"""What fails on trunk, on release branches and at night, without blocking a release."""

from typing import Any

from ciquery.metrics.health import failure_changes
from ciquery.report.document import Inline, Text
from ciquery.report.topic import TRACK, Blocks, Columns, Tables, Topic, among, name, pipeline_name

FAILURES = "New, ongoing and fixed failures"


def _status(row: Any) -> Inline:
    if row.status in ("fixed", "no longer runs"):
        return Text(row.status, tone="good" if row.status == "fixed" else "quiet")
    if row.chronic or row.status == "always cancelled":
        return Text("chronic" if row.status == "ongoing" else row.status, tone="quiet" if row.chronic else "warn")
    return [Text(row.status, tone="bad" if row.red else "warn"), ", still red" if row.red else ", passing again"]


class Failures(Topic):
    def tables(self) -> Tables:
        results = self.results
        changes = results.shown(failure_changes(results.scope.query, results.period)).merge(
            results.of("branch_health")[TRACK]
        )
        return {"failure_changes": changes, "branch_rates": results.during.failure_rates(by="branch")}

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Job": self.job,
            "Pipeline": pipeline_name,
            "Branch": lambda row: [name(row.branch), " (nightly)" if row.lane == "nightly" else ""],
            "Status": _status,
            "Failures": lambda row: (
                f"{row.failures}"
                + (f" ({self.results.period.unit} before: {row.failures_before})" if row.failures_before else "")
            ),
        }
        changes = self.results.of("failure_changes", project)
        is_blocker = among(changes, self.results.of("blockers"), [*TRACK, "job"])
        return self.top(FAILURES, changes[~is_blocker], columns)
