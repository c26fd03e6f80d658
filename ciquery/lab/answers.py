"""The computed sentence with which each notebook opens."""

from datetime import timedelta

import pandas as pd

from ciquery.core.text import amount, duration, is_missing, listed, percent, plural, spoken
from ciquery.history import History
from ciquery.lab.choices import recent
from ciquery.metrics.commits import with_trunk_ranges
from ciquery.metrics.cost import wasted_share
from ciquery.metrics.queues import pools_or_jobs
from ciquery.metrics.slowdowns import by_cause
from ciquery.metrics.timeline import RUN, failures_of_run
from ciquery.report.document import TONES, Inline, Text
from ciquery.report.results import JobNames
from ciquery.report.topic import about, name
from ciquery.report.topics.change_wording import change_clause, commits_link
from ciquery.report.topics.verdicts import with_activity

MAX_DOUBT = 0.25
_ENDINGS = {"success": "passed", "failure": "failed", "cancelled": "was cancelled", "skipped": "was skipped"}


def _day(history: History, moment: pd.Timestamp) -> str:
    local = pd.Timestamp(moment).tz_convert(history.config.timezone)
    return f"{local.day} {local:%B %Y}"


def _jobs(history: History) -> JobNames:
    """Names that were given up long ago need not be told from today's."""
    return JobNames(recent(history, "1w"))


def verdicts(history: History) -> pd.DataFrame:
    """`readiness()` with the branches in use first, and of those the worst."""
    found = with_activity(history, history.readiness()).assign(rank=lambda own: own["verdict"].map(list(TONES).index))
    return found.sort_values(["is_active", "rank", "last_run_at"], ascending=[False, True, False])


def can_ship(history: History, found: pd.DataFrame) -> Inline:
    """From `verdicts(history)`."""
    if (active := found.query("is_active")).empty:
        return "Whether a branch can ship was not checked: no recent run is of a trunk or release branch."
    parts: list[Inline] = []
    for verdict, own in active.groupby("verdict", sort=False):
        names = [f"{row.project} " * (len(history.projects) > 1) + row.branch for row in own.itertuples()]
        parts += ["; ", Text(verdict, tone=TONES[verdict]), f": {listed(list(dict.fromkeys(names)), 'branch', 4)}"]
    return [f"As of {_day(history, history.now - timedelta(seconds=1))}, ", parts[1:], "."]


def slowest(history: History, durations: pd.DataFrame) -> Inline:
    """From `job_durations()`."""
    for row in durations.assign(known_s=durations["n"] * durations["median_s"]).nlargest(1, "known_s").itertuples():
        text = f" takes the most runner time: a median of {duration(row.median_s)}, over {plural(row.n, 'pass')}."
        return [name(_jobs(history).of(row)), " in ", name(row.pipeline), text]
    return "No job's duration is known."


def lasting(history: History, changes: pd.DataFrame) -> pd.DataFrame:
    """From `slowdowns()`: one row for each cause that has not ended, with the commits that may be behind it."""
    return with_trunk_ranges(
        history.query, by_cause(changes).query("ended_at.isna() and after_s > before_s and kind != 'moved'")
    )


def got_slower(history: History, changes: pd.DataFrame) -> Inline:
    """From `slowdowns()`."""
    causes = lasting(history, changes)
    for row in causes.head(1).itertuples():
        told: list[Inline] = [change_clause(_jobs(history), row, changes, _day(history, row.changed_at)), "."]
        if link := commits_link(history, row):
            told += [" It came ", link, "."] if not row.is_outside else [" It is ", link, "."]
        return [told, f" There are {len(causes):,} lasting slowdowns in all." * (len(causes) > 1)]
    checked = changes.attrs["checked"]
    if not checked:
        return "Slowdowns were not checked: no step, job or pipeline has enough history."
    return f"Nothing is lastingly slower, of {amount(checked)} series of durations."


def what_fails(history: History, lanes: pd.DataFrame) -> Inline:
    """From `failure_rates(by="lane")`."""
    totals = lanes.groupby("lane")[["failed", "passed"]].sum().eval("runs = failed + passed").query("runs > 0")
    totals = totals.drop("other", errors="ignore") if len(totals) > 1 else totals
    if totals.empty:
        return "No run is known to have passed or failed."
    rates = [
        f"{percent(row.failed / row.runs)} of {plural(row.runs, f'{spoken(row.Index)} run')}"
        for row in totals.nlargest(3, "runs").itertuples()
    ]
    told: list[Inline] = [f"{listed(rates, 'rate', 3)} failed."]
    pipelines = history.failure_rates(lane=list(totals.index)).query("failed > 0 and not is_chore")
    for row in pipelines.nlargest(1, "failed").itertuples():
        runs = plural(row.failed + row.passed, f"{spoken(row.lane)} run")
        told += [" ", name(row.pipeline, row.url), f" failed most often: {row.failed:,} of {runs}."]
    return told


def time_spent(history: History, outcomes: pd.DataFrame) -> Inline:
    """From `runner_hours(by="outcome")`."""
    told: list[Inline] = ["No job's time is known."]
    if (wasted := wasted_share(outcomes)) is not None:
        total, measured, highest = outcomes[["runner_h", "measured_h", "high_h"]].sum()
        told = [f"CI used {about(outcomes['estimate'].any())}{amount(total)} runner-hours, "]
        told += [f"{percent(wasted)} of them in jobs that failed or were cancelled."]
        if outcomes["high_h"].isna().any() or highest > (1 + MAX_DOUBT) * total:
            told = [
                f"The jobs that are known used {amount(measured)} runner-hours; they are too few to tell the total."
            ]
    queues = pools_or_jobs(history.queue_times(), history.queue_times(by="job"))
    for row in queues.query("starved").head(1).itertuples():
        subject = _jobs(history).of(row) if "job" in queues else row.pool
        waits = f" lost most to waiting for a runner: a median of {duration(row.median_s)}, "
        waits += f"and one time in ten over {duration(row.p90_s)}."
        told += [" ", name(subject, row.url), waits]
    return told


def one_run(history: History, run_id: str | int | None) -> Inline:
    for run in history.query.without("since").frame(RUN, run_id=str(run_id)).head(1).itertuples():
        when = "" if is_missing(run.created_at) else f", of {_day(history, run.created_at)},"
        ending = _ENDINGS.get(run.outcome, "has no known result")
        ending += (
            "" if is_missing(run.duration_s) or run.outcome not in _ENDINGS else f" after {duration(run.duration_s)}"
        )
        told: list[Inline] = [name(f"Run {run.run_id}", run.url), " of ", name(run.pipeline), f"{when} {ending}."]
        failed = failures_of_run(history.query, run_id)
        for job in failed.head(1).itertuples():
            told += [
                " ",
                name(job.job, job.url, 200),
                " failed" + f" in attempt {job.attempt}" * (job.attempt < run.attempt),
            ]
            told += ["" if is_missing(job.step) else [", in the step ", name(job.step)]]
            told += ["." if is_missing(job.cause) else [": ", name(job.cause, width=400)]]
            told += [f" {plural(len(failed) - 1, 'other job')} failed too." * (len(failed) > 1)]
        return told if run.job_count else [told, " Its jobs are not known."]
    return "No run with jobs is known." if run_id is None else f"The cache has no run {run_id}."
