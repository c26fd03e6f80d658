"""At most five findings, in plain sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ciquery.document import Inline, Text
from ciquery.report.results import TIMEOUT_WEEKS, Results
from ciquery.schema import KEY_LANES
from ciquery.text import amount, duration, is_missing, matches, percent, plural, short_sha, shorten

MAX_FINDINGS = 5
MAX_FAILURE_FINDINGS = 3
REPEATED = 2


@dataclass(frozen=True)
class Finding:
    kind: str
    project: str | None
    sentence: Inline
    cost_h: float | None = None
    url: Any = None


def day(results: Results, moment: pd.Timestamp) -> str:
    local = moment.tz_convert(results.week.start.tzinfo)
    if local >= results.week.start:
        return f"{local:%A}"
    return f"{local.day} {local:%b}" + ("" if local.year == results.week.start.year else f" {local.year}")


def about(estimate: bool) -> str:
    return "about " if estimate else ""


def findings(results: Results) -> list[Finding]:
    """Failing branches block a release, so they come first; the rest are ranked by the hours that they cost."""
    failures = list(_failures(results))
    if len(failures) > MAX_FAILURE_FINDINGS:
        rest = failures[MAX_FAILURE_FINDINGS - 1 :]
        folded = Finding("failures", None, [[finding.sentence, " "] for finding in rest])
        failures = [*failures[: MAX_FAILURE_FINDINGS - 1], folded]
    others = [finding for source in (_slowdowns, _flakes, _queues, _timeouts, _rates) for finding in source(results)]
    others.sort(key=lambda finding: -(finding.cost_h or 0))
    return [*failures, *others][:MAX_FINDINGS]


def _failures(results: Results) -> Iterator[Finding]:
    keys = ["project", "branch", "lane", "pipeline"]
    rates, health = results.tables["branch_rates"], results.tables["branch_health"]
    rows = rates[rates["lane"].isin(KEY_LANES)].merge(
        health[[*keys, "state", "red_since", "last_green_sha"]], on=keys, how="outer"
    )
    rows = rows.assign(is_red=rows["state"] == "red", failed=rows["failed"].fillna(0), passed=rows["passed"].fillna(0))
    rows["url"] = rows["url"].fillna(rows[keys].merge(health, how="left")["url"])
    required = [
        results.history.query.config.project(row.project).required_on(str(row.branch)) for row in rows.itertuples()
    ]
    counts = [
        row.lane == "nightly" or not names or matches(row.pipeline, names)
        for row, names in zip(rows.itertuples(), required, strict=True)
    ]
    rows = rows[pd.Series(counts, dtype=bool) & (rows["is_red"] | (rows["failed"] >= REPEATED))]
    rows = rows.sort_values(["is_red", "failed"], ascending=False, kind="stable")
    for (project, branch), group in rows.groupby(["project", "branch"], sort=False, dropna=False):
        clauses: list[Inline] = []
        for row in group.itertuples():
            name = Text(shorten(row.pipeline) + (" (nightly)" if row.lane == "nightly" else ""), row.url)
            facts = [f"failed {amount(row.failed)} of {plural(row.failed + row.passed, 'run')}"] if row.failed else []
            unproven = "at least " if is_missing(row.last_green_sha) else ""  # No earlier pass is in the cache.
            facts += [f"has been red since {unproven}{day(results, row.red_since)}"] if row.is_red else []
            clauses += ["; " if clauses else "", name, f" {' and '.join(facts)}"]
        where = "" if is_missing(branch) else f" {shorten(branch)}"
        yield Finding("failures", project, [f"On {shorten(project)}{where}, ", clauses, "."], url=group["url"].iloc[0])


def commit_range(row: Any) -> Inline:
    if is_missing(row.compare_url):
        return None
    return Text(f"{short_sha(row.last_good_sha)} and {short_sha(row.first_bad_sha)}", row.compare_url)


def _slowdowns(results: Results) -> Iterator[Finding]:
    # A change late in one week can only be told from a bad day in the next.
    for row in results.tables["slowdowns"].itertuples():
        if row.changed_at >= results.week.shifted(-1).start and is_missing(row.ended_at):
            change = f" went from {duration(row.before_s)} to {duration(row.after_s)} on {day(results, row.changed_at)}"
            commits = [", between ", commit_range(row)] if commit_range(row) else ""
            cost = None if is_missing(row.hours_per_week) else row.hours_per_week
            price = "" if cost is None else f": {about(row.estimate)}{amount(cost)} runner-hours a week"
            sentence: Inline = [
                Text(shorten(row.step), row.url),
                change,
                commits,
                f", in {plural(row.jobs, 'job')} of {shorten(row.project)}{price}.",
            ]
            yield Finding("slowdown", row.project, sentence, cost, row.url)


def _flakes(results: Results) -> Iterator[Finding]:
    for project, flakes in results.tables["flaky_jobs"].query(f"flakes >= {REPEATED}").groupby("project"):
        row = flakes.iloc[0].fillna({"wasted_h": 0, "waited_h": 0})
        where = f" ({shorten(project)}, {shorten(row['pipeline'])})"
        what = f" failed and passed on {row['flakes']} of {plural(row['commits'], 'commit')}"
        cost = f": {'at least ' if row['estimate'] else ''}{amount(row['wasted_h'])} runner-hours wasted"
        cost += f" and {amount(row['waited_h'])} hours of waiting."
        more = f" Also flaky: {plural(len(flakes) - 1, 'other job')}." if len(flakes) > 1 else ""
        sentence: Inline = [Text(shorten(row["job"]), row["url"]), where, what, cost, more]
        yield Finding("flaky", project, sentence, row["wasted_h"] + row["waited_h"], row["url"])


def _queues(results: Results) -> Iterator[Finding]:
    for row in results.tables["queue_times"].query("starved").itertuples():
        waits = f" ({shorten(row.project)}) waited a median of {duration(row.median_s)} for a runner"
        waits += f", and one in ten over {duration(row.p90_s)}"
        cost = f": {'at least ' if row.estimate else ''}{amount(row.waited_h)} hours of waiting."
        yield Finding(
            "queue",
            row.project,
            ["Work for the pool ", Text(shorten(row.pool), row.url), waits, cost],
            row.waited_h,
            row.url,
        )


def _timeouts(results: Results) -> Iterator[Finding]:
    for row in results.tables["timeouts"].itertuples():
        if row.timeouts:
            what = (
                f"hit its timeout of {duration(row.timeout_s)} {plural(row.timeouts, 'time')} in {TIMEOUT_WEEKS} weeks"
            )
        else:
            what = f"is close to timing out: its p90 is {duration(row.p90_s)}"
            what += f", {percent(row.used)} of the {duration(row.timeout_s)} allowed"
        cost = None if is_missing(row.lost_h) else row.lost_h / TIMEOUT_WEEKS
        sentence: Inline = [
            Text(shorten(row.job), row.url),
            f" ({shorten(row.project)}, {shorten(row.pipeline)}) {what}.",
        ]
        yield Finding("timeout", row.project, sentence, cost, row.url)


def _rates(results: Results) -> Iterator[Finding]:
    for row in results.tables["rate_changes"].itertuples():
        if row.change > 0 and row.lane not in KEY_LANES:  # Those lanes' failures are already told as counts.
            rise = f"failed {row.failed_after} of {plural(row.failed_after + row.passed_after, 'run')}"
            rise += f", up from {percent(row.failure_rate_before)}"
            where = f" ({shorten(row.project)}, {row.lane.replace('_', ' ')}) "
            yield Finding(
                "rate",
                row.project,
                [Text(shorten(row.pipeline), row.url), where, f"{rise} in the four weeks before."],
                url=row.url,
            )
