"""The computed sentence with which each notebook opens."""

from datetime import timedelta
from typing import Any

import pandas as pd

from ciquery.core.text import amount, duration, is_missing, listed, percent, plural, spoken
from ciquery.core.times import Stretch
from ciquery.history import History
from ciquery.inference.guess import BRIEF_S
from ciquery.lab.choices import recent
from ciquery.metrics.commits import with_trunk_ranges
from ciquery.metrics.cost import wasted_share
from ciquery.metrics.slowdowns import by_cause
from ciquery.metrics.timeline import RUN, failures_of_run
from ciquery.problems import Problem, Scope, problems_of
from ciquery.problems.figures import about
from ciquery.problems.names import JobNames, some_of
from ciquery.problems.problem import FAILING, SLOW, WAITING
from ciquery.query import Query
from ciquery.report.document import TONES, Inline, Text
from ciquery.report.topic import name
from ciquery.report.topics.verdicts import with_activity

MAX_DOUBT = 0.25
"""A total is not given if the upper end of its range is more than this share above it."""
_ENDINGS = {"success": "passed", "failure": "failed", "cancelled": "was cancelled", "skipped": "was skipped"}


def _day(history: History, moment: pd.Timestamp) -> str:
    local = pd.Timestamp(moment).tz_convert(history.config.timezone)
    return f"{local.day} {local:%B %Y}"


def _last_seven_days(query: Query) -> list[Problem]:
    end = query.now.astimezone(query.config.timezone)
    return problems_of(Scope.of(query, Stretch.between(end - timedelta(weeks=1), end)))


def _open_problems(history: History, family: str) -> list[Problem]:
    """The family's problems that have not ended, as a report of the last seven days has them, the costliest first."""
    found = recent(history).query.shared(_last_seven_days) if history.projects else []
    return sorted(
        (problem for problem in found if problem.family == family and not problem.has_ended),
        key=lambda problem: -problem.weight,
    )


def _costliest(history: History, family: str) -> Inline:
    """A sentence on the family's costliest open problem, or nothing."""
    problems = _open_problems(history, family)
    return [[" The costliest problem of the last seven days: ", problems[0].clause, "."]] if problems else []


def verdicts(history: History) -> pd.DataFrame:
    """`readiness()` with the branches in use first, and of those the worst."""
    found = with_activity(history, history.readiness()).assign(
        rank=lambda frame: frame["verdict"].map(list(TONES).index)
    )
    return found.sort_values(["is_active", "rank", "last_run_at"], ascending=[False, True, False])


def can_ship(history: History, found: pd.DataFrame) -> Inline:
    """Says which branches can ship. `found` is the result of `verdicts(history)`."""
    if (active := found.query("is_active")).empty:
        return "Whether a branch can ship was not checked: no recent run is of a trunk or release branch."
    parts: list[Inline] = []
    for verdict, branches in active.groupby("verdict", sort=False):
        names = [(f"{row.project} " if len(history.projects) > 1 else "") + row.branch for row in branches.itertuples()]
        parts += ["; ", Text(verdict, tone=TONES[verdict]), f": {listed(list(dict.fromkeys(names)), 'branch', most=4)}"]
    blockers = [[" ", problem.clause, "."] for problem in _open_problems(history, FAILING) if problem.blocks_release]
    return [f"As of {_day(history, history.now - timedelta(seconds=1))}, ", parts[1:], ".", blockers[:3]]


def slowest(history: History, durations: pd.DataFrame) -> Inline:
    """Names the job that takes the most runner time, in all lanes and with any outcome.

    `durations` is the result of `job_durations()`, and only tells whether any job's time is known.
    """
    if durations.empty:
        return "No job's duration is known."
    (row,) = history.runner_hours(by="job").nlargest(1, "runner_h").itertuples()
    text = f" takes the most runner time: {about(row.estimate)}{plural(row.runner_h, 'runner-hour')}."
    return [name(JobNames(recent(history, "1w").query).in_pipeline(row)), text]


def lasting(history: History, changes: pd.DataFrame) -> pd.DataFrame:
    """From `slowdowns()`: one row for each cause that has not ended, with the commits that may be behind it."""
    return with_trunk_ranges(
        history.query, by_cause(changes).query("ended_at.isna() and after_s > before_s and kind != 'moved'")
    )


def got_slower(history: History, changes: pd.DataFrame) -> Inline:
    """Says what has become slower for good. `changes` is the result of `slowdowns()`."""
    if slow := _open_problems(history, SLOW):
        return [slow[0].clause, ".", f" There are {len(slow):,} lasting slowdowns in all." if len(slow) > 1 else ""]
    if len(cheap := lasting(history, changes)):
        return f"{plural(len(cheap), 'slowdown')} came in this period, but cost little in the last seven days."
    checked = changes.attrs["checked"]
    if not checked:
        return "Slowdowns were not checked: no step, job or pipeline has enough history."
    return f"Nothing is lastingly slower, of {amount(checked)} series of durations."


def what_fails(history: History, lanes: pd.DataFrame) -> Inline:
    """Says how often runs fail. `lanes` is the result of `failure_rates(by="lane")`."""
    totals = lanes.groupby("lane")[["failed", "passed"]].sum().eval("runs = failed + passed").query("runs > 0")
    totals = totals.drop("other", errors="ignore") if len(totals) > 1 else totals
    if totals.empty:
        return "No run is known to have passed or failed."
    rates = [
        f"{percent(row.failed / row.runs)} of {plural(row.runs, f'{spoken(row.Index)} run')}"
        for row in totals.nlargest(3, "runs").itertuples()
    ]
    return [f"{some_of(rates, 'rate', 3)} failed.", _costliest(history, FAILING)]


def time_spent(history: History, outcomes: pd.DataFrame) -> Inline:
    """Says how much runner time was used and wasted. `outcomes` is the result of `runner_hours(by="outcome")`."""
    parts: list[Inline] = ["No job's time is known."]
    if (wasted := wasted_share(outcomes)) is not None:
        total, measured, highest = outcomes[["runner_h", "measured_h", "high_h"]].sum()
        parts = [f"CI used {about(outcomes['estimate'].any())}{amount(total)} runner-hours, "]
        parts += [f"{percent(wasted)} of them in jobs that failed or were cancelled."]
        if outcomes["high_h"].isna().any() or highest > (1 + MAX_DOUBT) * total:
            parts = [
                f"The jobs that are known used {amount(measured)} runner-hours; they are too few to tell the total."
            ]
    return [parts, _costliest(history, WAITING)]


def _length(run: Any) -> str:
    """Words for the time from the run's creation to its end, with its last attempt or its wait where those matter."""
    if is_missing(run.whole_s):
        return "" if is_missing(run.duration_s) else f" after {duration(run.duration_s)}"
    text = f" after {duration(run.whole_s)}"
    if run.rerun:
        return f"{text} and {run.attempt} attempts, of which the last took {duration(run.duration_s)}"
    if run.queue_s >= BRIEF_S:
        return f"{text}: {duration(run.queue_s)} of waiting and {duration(run.duration_s)} of running"
    return text


def one_run(history: History, run_id: str | int | None) -> Inline:
    """Says how the run ended and, if a job failed, where and why."""
    run = next(history.query.without("since").frame(RUN, run_id=str(run_id)).itertuples(), None)
    if run is None:
        return "No run with jobs is known." if run_id is None else f"The cache has no run {run_id}."
    when = "" if is_missing(run.created_at) else f", of {_day(history, run.created_at)},"
    ending = _ENDINGS[run.outcome] + _length(run) if run.outcome in _ENDINGS else "has no known result"
    parts: list[Inline] = [name(f"Run {run.run_id}", run.url), " of ", name(run.pipeline), f"{when} {ending}."]
    failed = failures_of_run(history.query, run_id)
    if len(failed):
        job = next(failed.itertuples())
        attempt = f" in attempt {job.attempt}" if job.attempt < run.attempt else ""
        parts += [" ", name(job.job, job.url, width=200), f" failed{attempt}"]
        parts.append("" if is_missing(job.step) else [", in the step ", name(job.step)])
        parts.append("." if is_missing(job.cause) else [": ", name(job.cause, width=400)])
        parts.append(f" {plural(len(failed) - 1, 'other job')} failed too." if len(failed) > 1 else "")
    return parts if run.job_count else [parts, " Its jobs are not known."]
