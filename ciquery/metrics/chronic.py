"""What has been failing for so long that it is no news, and what changed within it?"""

from datetime import timedelta
from typing import NamedTuple

import pandas as pd

from ciquery.core.times import Period
from ciquery.metrics.branch_runs import BranchRun
from ciquery.metrics.common import frame_of, pick_week
from ciquery.metrics.outages import Outage, Track, decided_tracks
from ciquery.query import Query

WEEKS_BEFORE = 2
SHORTEST_HISTORY = timedelta(days=5)
"""With less history than this before the week, nothing is called chronic."""
RED_SHARE = 0.8
"""A failure is chronic if it was red for this share of the weeks before."""


def is_chronic(track: Track, outages: list[Outage], week: Period) -> bool:
    """Whether the outages fill nearly all of the two weeks before this one, or of the part that the cache holds."""
    start = max(week.shifted(-WEEKS_BEFORE).start, track.decided_runs[0].created_at)
    spans = (min(outage.until(week.start), week.start) - max(outage.since, start) for outage in outages)
    red = sum((span for span in spans if span > timedelta()), timedelta())
    failures = sum(run.created_at < week.start for outage in outages for run in outage.failures)
    return failures >= 2 and week.start - start >= SHORTEST_HISTORY and red >= RED_SHARE * (week.start - start)


def _pass_rate(runs: list[BranchRun]) -> float | None:
    """The share of these runs' jobs that passed."""
    passes, failures = sum(run.passes for run in runs), sum(len(run.failed) for run in runs)
    return passes / (passes + failures) if passes + failures else None


class _ChangedJobs(NamedTuple):
    newly_failing: list[str]
    newly_passing: list[str]


def _changed_jobs(track: Track, week: Period) -> _ChangedJobs:
    """The jobs that began to fail or to pass in the week and have stayed so. One that alternates is in neither list."""
    week_before = week.shifted(-1).start
    changed = _ChangedJobs(newly_failing=[], newly_passing=[])
    for job in sorted(filter(None, track.job_outages)):
        *earlier, last = track.job_outages[job]
        if last.is_echo:
            continue
        if not last.end and last.since >= week.start and not last.absences:
            if all(outage.until(week.end) < week_before for outage in earlier):
                changed.newly_failing.append(job)
        elif last.end and not last.was_removed and last.since < week_before and last.until(week.end) >= week.start:
            changed.newly_passing.append(job)
    return changed


def chronic_failures(query: Query, week: str | Period | None) -> pd.DataFrame:
    chosen = pick_week(query, week)
    rows = []
    for track in decided_tracks(query.where(until=chosen.end)):
        runs = [run for run in track.runs if run.created_at >= chosen.start and run.outcome != "skipped"]
        before = [run for run in track.runs if chosen.shifted(-1).start <= run.created_at < chosen.start]
        if not runs:
            continue
        was_red_before = track.is_red and track.outages[-1].since < chosen.start
        if track.cancelled_since and track.cancelled_since < chosen.start:
            row = {"state": "cancelled", "since": track.cancelled_since}
        elif was_red_before and is_chronic(track, track.outages, chosen):
            row = {"state": "red", "since": track.outages[-1].since}
        else:
            continue
        row |= {"job_pass_rate": _pass_rate(runs), "job_pass_rate_before": _pass_rate(before), "url": runs[-1].url}
        counts = {"runs": len(runs), "never_passed": all(run.outcome != "success" for run in track.runs)}
        rows.append(track.names | row | counts | _changed_jobs(track, chosen)._asdict())
    columns = """project branch lane pipeline state since never_passed runs job_pass_rate job_pass_rate_before
        newly_failing newly_passing url"""
    kinds = {"float64": "job_pass_rate job_pass_rate_before", "object": "newly_failing newly_passing"}
    frame = frame_of(rows, columns, time="since", bool="never_passed", int64="runs", **kinds)
    frame.attrs["window"] = str(chosen)
    return frame
