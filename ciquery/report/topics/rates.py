"""How often each lane fails, and which rates really changed."""

from functools import partial

from ciquery import charts
from ciquery.core.text import amount, percent, plural, shorten
from ciquery.core.times import Week
from ciquery.model.rows import KEY_LANES, LANES
from ciquery.report.document import Figures
from ciquery.report.topic import (
    TREND_WEEKS,
    Blocks,
    Charts,
    Columns,
    Finding,
    Findings,
    Tables,
    Topic,
    about,
    course,
    lane_name,
    name,
    rate,
    top,
)


class Rates(Topic):
    definitions = """Failure rate: failed / (passed + failed), on final outcomes. A timeout is a failure; cancelled \
runs are counted apart. Lanes are never pooled, because a failing pull request is CI doing its job. Chores, such as \
labelling bots, and passes that skipped the pipeline's real work are left out.
First try: the same on each run's first attempt. The difference is what re-runs hide."""

    def tables(self) -> Tables:
        weekly = self.results.last_weeks(TREND_WEEKS).failure_rates(by="lane", freq="W")
        changes = self.results.history.rate_changes(str(self.results.week))
        return {"weekly_rates": weekly, "rate_changes": changes.query("changed")}

    def findings(self) -> Findings:
        for row in self.results.of("rate_changes").itertuples():
            # The key lanes' failures are already told as counts.
            if row.change > 0 and row.lane not in KEY_LANES:
                runs, before = plural(row.failed_after + row.passed_after, "run"), percent(row.failure_rate_before)
                text = f" ({shorten(row.project)}, {lane_name(row)}) failed {row.failed_after} of {runs}, "
                text += f"up from {before} in the four weeks before."
                text += " Some of those weeks' runs are missing." * bool(row.partial or row.partial_before)
                yield Finding("rate", row.project, [name(row.pipeline, row.url), text], url=row.url)

    def figures(self, project: str, week: Week) -> dict[str, str | None]:
        labels = {lane: lane.replace("_", " ").capitalize() for lane in LANES}
        figures = dict.fromkeys(label + kind for label in labels.values() for kind in (" failure rate", ", first try"))
        reported = self.results.of("weekly_rates", project, self.results.week)
        telling = {"trunk", "nightly"} & set(reported.query("first_try_failed != failed")["lane"])
        for row in self.results.of("weekly_rates", project, week).query("lane != 'other'").itertuples():
            if (decided := row.failed + row.passed) or row.cancelled:
                final = rate(row.failed, row.passed, f", {amount(row.cancelled)} cancelled" if row.cancelled else "")
                figures[f"{labels[row.lane]} failure rate"] = about(row.maybe_failed and decided) + final
            if row.lane in telling and row.first_try_failed + row.first_try_passed:
                first_try = rate(row.first_try_failed, row.first_try_passed)
                figures[f"{labels[row.lane]}, first try"] = about(row.estimate) + first_try
        return figures

    def trends(self, project: str) -> Charts:
        if len(
            rates := self.results.of("weekly_rates", project).query("lane != 'other'").dropna(subset="failure_rate")
        ):
            lanes = (
                f"{lane.replace('_', ' ')} {course(own, percent)}"
                for lane, own in rates.groupby("lane")["failure_rate"]
            )
            yield partial(charts.failure_trend, rates), f"failure rate: {'; '.join(lanes)}."

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Pipeline": lambda row: name(row.pipeline, row.url),
            "Lane": lane_name,
            "Four weeks before": lambda row: rate(row.failed_before, row.passed_before),
            "This week": lambda row: rate(row.failed_after, row.passed_after),
        }
        changes = self.results.of("rate_changes", project)
        note = "Some of these weeks' runs are missing." * bool((changes["partial"] | changes["partial_before"]).any())
        yield from top("Failure rates that really changed", changes, columns, note=note)
        lanes = self.results.of("weekly_rates", project, self.results.week)
        columns = {
            "Lane": lane_name,
            "Failures from breakages": lambda row: f"{amount(row.in_breakages)} of {amount(row.failed)}",
            "Cancelled after a job failed": lambda row: f"{amount(row.cancelled_failing)} of {amount(row.cancelled)}",
            "Passed without doing the work": lambda row: amount(row.skipped_work),
        }
        hidden = lanes.query("lane != 'other' and in_breakages + cancelled_failing + skipped_work > 0")
        yield from top("Behind the failure rates", hidden, columns, note="The last two are not in the rates.")

    def across_projects(self) -> Blocks:
        trunk = self.results.of("weekly_rates").query("lane == 'trunk'").dropna(subset="failure_rate")
        if len(latest := trunk.groupby("project")["failure_rate"].last()) > 1:
            shares = ", ".join(f"{shorten(project)} {percent(share)}" for project, share in latest.items())
            alt = f"Chart of the projects' weekly trunk failure rates. Latest: {shares}."
            yield Figures([(partial(charts.failure_trend, trunk), alt)], size=(5.2, 2.7))
