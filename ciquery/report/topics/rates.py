"""How often each lane fails, and which rates really changed."""

from ciquery.core.text import amount, percent, plural, shorten, spoken
from ciquery.core.times import Period
from ciquery.inference.guess import ENOUGH_CASES
from ciquery.metrics.cost import hours_of_failed_runs
from ciquery.model.rows import KEY_LANES, LANES
from ciquery.report.document import Figures, Inline
from ciquery.report.results import TREND_WEEKS
from ciquery.report.topic import (
    Blocks,
    Charts,
    Columns,
    Finding,
    Findings,
    Headlines,
    Tables,
    Topic,
    about,
    among,
    course,
    drawing,
    filters_of,
    lane_name,
    name,
    rate,
)

MIN_SHARE = 0.05
"""Of a week's runs. The rate of a lane with fewer swings too much to stand alone."""


class Rates(Topic):
    definitions = """Failure rate: failed / (passed + failed), on final outcomes. A timeout is a failure; cancelled \
runs are counted apart. Lanes are never pooled, because a failing pull request is CI doing its job. Chores, such as \
labelling bots, passes that skipped the pipeline's real work, and pull request runs that were refused before any \
work are left out.
First try: the same on each run's first attempt. The difference is what re-runs hide."""

    def tables(self) -> Tables:
        weekly = self.results.last_weeks(TREND_WEEKS).failure_rates(by="lane", freq="W")
        changes = self.results.history.rate_changes(str(self.results.week))
        return {"weekly_rates": weekly, "rate_changes": changes.query("changed")}

    def findings(self) -> Findings:
        # The key lanes' failures are already told as counts.
        risen = (
            self.results.of("rate_changes")
            .query("change > 0")
            .loc[lambda own: ~own["lane"].isin([*KEY_LANES, "other"])]
        )
        if risen.empty:
            return
        before = self.results.before
        known = before.history.rate_changes(str(before.week)).query("changed and change > 0")
        keys = ["project", "pipeline", "lane"]
        hours = hours_of_failed_runs(self.results.last_weeks().query).groupby(keys)["failed_h"].sum(min_count=1)
        for row in risen.join(hours, on=keys).assign(is_new=~among(risen, known, keys)).itertuples():
            runs = plural(row.failed_after + row.passed_after, f"{lane_name(row)} run")
            text = f" failed {percent(row.failure_rate_after)} of {runs}, "
            text += f"up from {percent(row.failure_rate_before)} in the four weeks before"
            cost, filters = row.failed_h * row.change / row.failure_rate_after, filters_of(row, "pipeline", "lane")
            clause: Inline = [name(row.pipeline, row.url), text]
            yield Finding("rate", row.project, clause, cost, row.url, row.is_new, filters=filters)

    def headlines(self, project: str) -> Headlines:
        """Of the trunk or, where little runs on it, of the busiest lane."""
        weekly = self.results.of("weekly_rates", project)
        rates = weekly.eval("decided = passed + failed").query("decided > 0")
        lanes = rates[rates["period"] == self.results.week.start].set_index("lane")["decided"]
        lanes = lanes.drop("other", errors="ignore") if len(lanes) > 1 else lanes
        refused = weekly[weekly["period"] == self.results.week.start].set_index("lane")["refused"]
        if lanes.empty:
            return {
                "Failure rate": (None, None, "every run was refused" if refused.any() else "no run passed or failed")
            }
        lane = "trunk" if lanes.get("trunk", 0) >= max(ENOUGH_CASES, MIN_SHARE * lanes.sum()) else lanes.idxmax()
        now, before = (
            row and about(row.maybe_failed or (row.refused and row.estimate)) + percent(row.failure_rate)
            for row in self.results.both_weeks(rates[rates["lane"] == lane])
        )
        runs = plural(lanes[lane], "run" if lane == "other" else f"{spoken(lane)} run")
        apart = f"; {amount(refused[lane])} more were refused before any work" if refused[lane] else ""
        return {"Failure rate": (now, before, f"of {runs}{apart}")}

    def figures(self, project: str, week: Period) -> dict[str, str | None]:
        labels = {lane: spoken(lane).capitalize() for lane in LANES}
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
        rates = self.results.of("weekly_rates", project).query("lane != 'other'").dropna(subset="failure_rate")
        usual = (rates["passed"] + rates["failed"]).groupby(rates["lane"]).transform("median")
        if (rates := rates[usual >= min(ENOUGH_CASES, usual.max())])["period"].nunique() > 1:
            lanes = (f"{spoken(lane)} {course(own, percent)}" for lane, own in rates.groupby("lane")["failure_rate"])
            yield drawing("failure_trend", rates), f"failure rate: {'; '.join(lanes)}."

    def section(self, project: str) -> Blocks:
        columns: Columns = {
            "Pipeline": lambda row: name(row.pipeline, row.url),
            "Lane": lane_name,
            "Four weeks before": lambda row: rate(row.failed_before, row.passed_before),
            "This week": lambda row: rate(row.failed_after, row.passed_after),
        }
        changes = self.results.of("rate_changes", project).query("lane != 'other'")
        note = "Some of these weeks' runs are missing." * bool((changes["partial"] | changes["partial_before"]).any())
        yield from self.top("Failure rates that really changed", changes, columns, note=note)
        lanes = self.results.of("weekly_rates", project, self.results.week)
        columns = {
            "Lane": lane_name,
            "Failures from breakages": lambda row: f"{amount(row.in_breakages)} of {amount(row.failed)}",
            "Cancelled after a job failed": lambda row: f"{amount(row.cancelled_failing)} of {amount(row.cancelled)}",
            "Passed without doing the work": lambda row: amount(row.skipped_work),
            "Refused before any work": lambda row: amount(row.refused) if row.refused else "",
        }
        hidden = lanes.query("lane != 'other' and in_breakages + cancelled_failing + skipped_work + refused > 0")
        yield from self.top("Behind the failure rates", hidden, columns, note="Only the first are in the rates.")

    def across_projects(self) -> Blocks:
        trunk = self.results.of("weekly_rates").query("lane == 'trunk'").dropna(subset="failure_rate")
        if len(latest := trunk.groupby("project")["failure_rate"].last()) > 1:
            shares = ", ".join(f"{shorten(project)} {percent(share)}" for project, share in latest.items())
            alt = f"Chart of the projects' weekly trunk failure rates. Latest: {shares}."
            yield Figures([(drawing("failure_trend", trunk), alt)])
