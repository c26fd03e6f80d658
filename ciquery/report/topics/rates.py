"""How often each lane fails, and which rates really changed."""

from ciquery.core.text import amount, percent, shorten, spoken
from ciquery.core.times import Period
from ciquery.inference.guess import ENOUGH_CASES
from ciquery.model.rows import LANES
from ciquery.problems.figures import about
from ciquery.report.document import Figures
from ciquery.report.topic import Blocks, Charts, Columns, Tables, Topic, course, drawing, lane_name, name, rate


class Rates(Topic):
    definitions = """Failure rate: failed / (passed + failed), on final outcomes. A timeout is a failure; cancelled \
runs are counted apart. Lanes are never pooled, because a failing pull request is CI doing its job. Chores, such as \
labelling bots, passes that skipped the pipeline's real work, and pull request runs that were refused before any \
work are left out.
First try: the same on each run's first attempt. The difference is what re-runs hide."""

    def tables(self) -> Tables:
        results = self.results
        changes = results.scope.rate_changes.query("changed")
        return {"weekly_rates": results.shown(results.scope.lane_rates), "rate_changes": results.shown(changes)}

    def figures(self, project: str, week: Period) -> dict[str, str | None]:
        labels = {lane: spoken(lane).capitalize() for lane in LANES}
        figures = dict.fromkeys(label + kind for label in labels.values() for kind in (" failure rate", ", first try"))
        reported = self.results.of("weekly_rates", project, self.results.period)
        # The first try's rate is only shown where re-runs have changed something.
        with_reruns = {"trunk", "nightly"} & set(reported.query("first_try_failed != failed")["lane"])
        for row in self.results.of("weekly_rates", project, week).query("lane != 'other'").itertuples():
            if (decided := row.failed + row.passed) or row.cancelled:
                final = rate(row.failed, row.passed, f", {amount(row.cancelled)} cancelled" if row.cancelled else "")
                figures[f"{labels[row.lane]} failure rate"] = about(row.maybe_failed and decided) + final
            if row.lane in with_reruns and row.first_try_failed + row.first_try_passed:
                first_try = rate(row.first_try_failed, row.first_try_passed)
                figures[f"{labels[row.lane]}, first try"] = about(row.estimate) + first_try
        return figures

    def trends(self, project: str) -> Charts:
        rates = self.results.of("weekly_rates", project).query("lane != 'other'").dropna(subset="failure_rate")
        usual = (rates["passed"] + rates["failed"]).groupby(rates["lane"]).transform("median")
        rates = rates[usual >= min(ENOUGH_CASES, usual.max())]  # A lane with few runs would only be noise.
        if rates["period"].nunique() > 1:
            lanes = (f"{spoken(lane)} {course(own, percent)}" for lane, own in rates.groupby("lane")["failure_rate"])
            yield (
                drawing("failure_trend", rates, target=self.results.limit(project, "trunk_failure_rate")),
                f"failure rate: {'; '.join(lanes)}.",
            )

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Pipeline": lambda row: name(row.pipeline, row.url),
            "Lane": lane_name,
            f"Four {self.results.period.unit}s before": lambda row: rate(row.failed_before, row.passed_before),
            f"This {self.results.period.unit}": lambda row: rate(row.failed_after, row.passed_after),
        }
        changes = self.results.of("rate_changes", project).query("lane != 'other'")
        note = "Some of their runs are missing." if (changes["partial"] | changes["partial_before"]).any() else ""
        yield from self.top("Failure rates that really changed", changes, columns, note=note)
        lanes = self.results.of("weekly_rates", project, self.results.period)
        columns = {
            "Lane": lane_name,
            "Failures from breakages": lambda row: f"{amount(row.in_breakages)} of {amount(row.failed)}",
            "Cancelled after a job failed": lambda row: f"{amount(row.cancelled_failing)} of {amount(row.cancelled)}",
            "Passed without doing the work": lambda row: amount(row.skipped_work),
            "Refused before any work": lambda row: amount(row.refused) if row.refused else "",
        }
        hidden = lanes.query("lane != 'other' and in_breakages + cancelled_failing + skipped_work + refused > 0")
        yield from self.top(
            "Behind the failure rates",
            hidden,
            columns,
            note="Of these, only the failures from breakages count in the rates.",
        )

    def across_projects(self) -> Blocks:
        trunk = self.results.of("weekly_rates").query("lane == 'trunk'").dropna(subset="failure_rate")
        if self.results.period.freq and len(latest := trunk.groupby("project")["failure_rate"].last()) > 1:
            shares = ", ".join(f"{shorten(project)} {percent(share)}" for project, share in latest.items())
            alt = f"Chart of the projects' trunk failure rates. Latest: {shares}."
            yield Figures([(drawing("failure_trend", trunk), alt)])
