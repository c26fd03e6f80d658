"""Is the branch green, and what is new, ongoing or fixed?"""

from statistics import median

import pandas as pd

from ciquery.core.times import Period
from ciquery.metrics.chronic import is_chronic
from ciquery.metrics.common import frame_of, pick_week
from ciquery.metrics.outages import Outage, Track, decided_tracks, worth_naming
from ciquery.model.rows import Json
from ciquery.query import Query

_STATUS_ORDER = ("new", "ongoing", "fixed", "no longer runs", "always cancelled")


def branch_health(query: Query) -> pd.DataFrame:
    rows: list[Json] = []
    for track in decided_tracks(query):
        last = (track.decided_runs or track.runs)[-1]
        outage = track.outages[-1] if track.is_red else None
        lengths = [(item.until(query.now) - item.since).total_seconds() for item in track.outages if item.end]
        failing = (item.job for item in worth_naming(list(track.failing.values())))
        rows.append(
            track.names
            | {
                "state": track.state,
                "red_since": outage and outage.since,
                "last_green_sha": track.last_green and track.last_green.sha,
                "url": (outage.failures[-1] if outage else last).url,
                "failing_jobs": ", ".join(sorted(filter(None, failing))) or None,
                "last_sha": last.sha,
                "last_run_at": last.created_at,
                "runs": len(track.decided_runs),
                "outages": len(track.outages),
                "time_to_recover_s": median(lengths) if lengths else None,
                "estimate": track.unverified,
            }
        )
    columns = """project branch lane pipeline state red_since last_green_sha url failing_jobs repo last_sha last_run_at
        runs outages time_to_recover_s estimate"""
    numbers = {"int64": "runs outages", "float64": "time_to_recover_s"}
    return frame_of(rows, columns, time="red_since last_run_at", bool="estimate", **numbers)


def failure_changes(query: Query, week: str | Period | None) -> pd.DataFrame:
    chosen = pick_week(query, week)
    rows: list[Json] = []
    for track in decided_tracks(query.where(until=chosen.end)):
        for job, outages in track.job_outages.items():
            if not outages[-1].is_echo and (change := _change(track, outages, chosen)):
                rows.append(track.names | {"job": job} | change)
        if track.cancelled_since and track.runs[-1].created_at >= chosen.start:
            streak = {"since": track.cancelled_since, "chronic": track.cancelled_since < chosen.start, "red": False}
            counts = {"failures": 0, "failures_before": 0, "url": track.runs[-1].url}
            rows.append(track.names | streak | counts | {"status": "always cancelled"})
    rows.sort(key=lambda row: (row["chronic"], _STATUS_ORDER.index(row["status"]), not row["red"], -row["failures"]))
    columns = "project branch lane pipeline job status red failures failures_before since url chronic"
    columns += " repo last_good_sha first_bad_sha"
    return frame_of(rows, columns, bool="red chronic", int64="failures failures_before", time="since")


def _change(track: Track, outages: list[Outage], week: Period) -> Json | None:
    """The columns of `failure_changes` for one job's outages, or None if there is nothing to say of it this week."""
    failures = [run for outage in outages for run in outage.failures]
    this_week = sum(run.created_at >= week.start for run in failures)
    week_before = sum(run.created_at >= week.shifted(-1).start for run in failures) - this_week
    last = outages[-1]
    spans = outages if last.job else track.outages  # Unknown jobs are no news in a pipeline that was red already.
    was_red_at_start = any(outage.since < week.start <= outage.until(week.end) for outage in spans)
    failed_lately = this_week or week_before
    lasted_into_week = was_red_at_start and last.until(week.end) >= week.start
    was_removed = last.was_removed and last.job
    # Later runs have failed in jobs that are known, and those have rows of their own.
    is_superseded = last.job is None and last.absences
    if this_week and not was_removed:
        status = "ongoing" if week_before or was_red_at_start else "new"
    elif not (failed_lately or lasted_into_week) or is_superseded:
        return None
    elif last.was_removed or (not last.end and track.is_stale):
        status = "no longer runs"
        ended_in_a_pass = last.end and last.end.outcome == "success"
        if not failed_lately and not ended_in_a_pass:
            return None
    else:
        status = "fixed" if last.end else "ongoing"
    return {
        "status": status,
        "red": track.is_red if last.was_removed and not last.job else last.end is None,
        "failures": this_week,
        "failures_before": week_before,
        "since": last.since,
        "url": failures[-1].url,
        "chronic": status == "ongoing" and is_chronic(track, spans, week),
        "last_good_sha": last.last_good and last.last_good.sha,
        "first_bad_sha": last.failures[0].sha,
    }
