"""A notebook's period, its opening, and sensible first choices of what to show."""

import warnings
from contextlib import suppress
from datetime import timedelta

import pandas as pd

from ciquery.core.config import check_project
from ciquery.core.errors import CiqueryWarning, UsageError
from ciquery.core.text import Exact, amount, listed, plural
from ciquery.core.times import HOUR, Moment, Period, parse_moment, period, to_ms
from ciquery.history import History
from ciquery.lab.display import Opening
from ciquery.metrics.common import newest_run
from ciquery.metrics.slowdowns import series_filters
from ciquery.metrics.sources import source_states
from ciquery.metrics.timeline import LONGEST_JOBS_STEPS, NOTABLE_RUN, failures_of_run
from ciquery.query import Filters
from ciquery.report.document import Block, Inline, Paragraph, Section
from ciquery.report.topics.coverage import SIMULATED


def recent(history: History, since: Moment | None = None) -> History:
    """The history from `since` on, where an age such as 4w counts back from the newest run.

    A cache that is not kept fresh is seen as of that run.
    """
    query = history.query.without("since")
    if not history.projects and (cached := History(query.unfiltered()).projects):
        for name in query.names.get("project", ()):
            check_project(name, [*cached, *history.config.projects])
    if not (newest := newest_run(query)):
        return History(query)  # Its runs, if any, have no dates.
    with suppress(UsageError):  # It may be a tag.
        since = since and parse_moment(since, newest, query.config.timezone)
    query = query.where(since=since)
    known_until = max(state.known_until or 0 for state in source_states(query))
    is_stale = known_until < to_ms(query.now) - query.config.fresh_hours * HOUR
    includes_newest = not query.since or query.since <= newest
    if is_stale and includes_newest:
        query = query.where(until=newest + timedelta(seconds=1))
    return History(query)


def period_of(history: History) -> str:
    """The history's period in words, in the configured time zone."""
    since = history.query.since
    zone = history.config.timezone
    return period(since and since.astimezone(zone), history.now.astimezone(zone))


def on_lanes(history: History, *lanes: str) -> History:
    """The history of those of these lanes in which runs passed or failed. If there is none, that of all lanes."""
    used = history.query.rows("SELECT DISTINCT lane FROM all_runs WHERE outcome IN ('success', 'failure')")
    return history.where(lane=[lane for lane in lanes if {"lane": lane} in used] or None)


def banner(history: History, answer: Inline = None) -> Section:
    """A notebook's answer, and what it rests on."""
    # The notebook's own sections say where no step is known.
    warnings.filterwarnings("ignore", "These runs have no steps", CiqueryWarning)
    coverage = history.coverage()
    zone = history.config.timezone
    runs, detailed = coverage["runs"].sum(), coverage["with_details"].sum()
    if not runs:
        advice = "The cache has no runs in this selection. Run ciquery sync, or widen the period."
        return Opening([Paragraph(advice, "alert")])
    blocks: list[Block] = [Paragraph(SIMULATED, "alert")] if history.simulated else []
    blocks += [Paragraph(answer, "answer")] if answer else []
    projects = list(coverage.query("runs > 0")["project"].unique())
    days = period_of(history)
    basis = f"{plural(runs, 'run')} of {listed(projects, 'project', most=5)}, {days}; {amount(detailed)} with details."
    past_weeks = coverage[~coverage["optional"] & (coverage["week"] != str(Period.containing(history.now, zone)))]
    lacks_details = detailed < runs - (coverage["running"] + coverage["passed_over"]).sum()
    lacks_runs = past_weeks["requests_needed"].fillna(1).any()
    if (lacks_details or lacks_runs) and not history.simulated:
        basis += " Runs or details may be missing, so figures rest on a part."
    return Opening([*blocks, Paragraph(basis, "note")])


def first_step(frame: pd.DataFrame) -> Filters:
    """Filters for the step, job or pipeline in a frame's first row."""
    return series_filters(frame)


def first_timings(history: History, changes: pd.DataFrame) -> pd.DataFrame:
    """The runs behind the first row of `slowdowns()`."""
    return history.timings(next(iter(changes["level"]), "step"), **series_filters(changes))


def steps_over_time(history: History, changes: pd.DataFrame) -> pd.DataFrame:
    """The steps of the job in the first row of `slowdowns()`, or else of all jobs, by week or month."""
    first_day = history.query.since or history.query.rows("SELECT min(created_at) AS at FROM all_runs")[0]["at"]
    freq = "M" if first_day and history.now - first_day > timedelta(weeks=26) else "W"
    of_job = series_filters(changes.assign(step=None)) if len(changes) else {}
    return history.step_durations(freq, **of_job) if history.query.has_steps else pd.DataFrame()


def series_checked(changes: pd.DataFrame) -> Section:
    """How much `slowdowns()` could look at."""
    checked, too_thin = (amount(changes.attrs[key]) for key in ("checked", "too_thin"))
    return Section([Paragraph(f"{checked} series of durations were checked, and {too_thin} had too little history.")])


def notable_run(history: History) -> str | None:
    """The id of the newest run with jobs: one that was re-run if there is any, else one that failed."""
    rows = history.query.rows(NOTABLE_RUN)
    return rows[0]["run_id"] if rows else None


def longest_job_steps(history: History, run_id: str | int | None) -> pd.DataFrame:
    steps = history.query.frame(LONGEST_JOBS_STEPS, run_id=str(run_id))
    steps.attrs["simulated"] = history.simulated
    return steps


def failed_jobs(history: History, run_id: str | int | None) -> pd.DataFrame:
    """The run's failed jobs, each with the step in which it failed and the line that says why."""
    jobs = failures_of_run(history.query, run_id)
    jobs.attrs["simulated"] = history.simulated
    return jobs


def halving_the_path(history: History, path: pd.DataFrame) -> pd.DataFrame:
    """`what_if` the job in the first row of `critical_path()` took half as long."""
    return history.what_if(durations={Exact(job): 0.5 for job in path["job"].head(1)}) if len(path) else pd.DataFrame()


def one_more_machine(history: History) -> pd.DataFrame:
    """`what_if` there were another machine like the busiest of the fleet that is waited for most."""
    machines = history.machines()
    fleet = history.shortages().query("kind == 'fleet'").head(1)["name"].rename("fleet")
    in_fleet = machines.merge(fleet)
    if not len(in_fleet):
        return pd.DataFrame()
    busiest = in_fleet.nlargest(1, "busy_h")["runner"].iloc[0]
    return history.what_if(add_runners={busiest: 1})
