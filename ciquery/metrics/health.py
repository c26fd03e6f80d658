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
        last, outage = (track.verdicts or track.runs)[-1], track.outages[-1] if track.is_red else None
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
                "runs": len(track.verdicts),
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
    failures = [run for outage in outages for run in outage.failures]
    now = sum(run.created_at >= week.start for run in failures)
    before = sum(run.created_at >= week.shifted(-1).start for run in failures) - now
    last = outages[-1]
    spans = outages if last.job else track.outages  # Unknown jobs are no news in a pipeline that was red already.
    was_open = any(item.since < week.start <= item.until(week.end) for item in spans)
    if now and not (last.left and last.job):
        status = "ongoing" if before or was_open else "new"
    elif not (now or before or (was_open and last.until(week.end) >= week.start)) or (
        last.job is None and last.absences
    ):
        return None
    elif last.left or (not last.end and track.is_stale):
        status = "no longer runs"
        if not (now or before) and not (last.end and last.end.outcome == "success"):
            return None
    else:
        status = "fixed" if last.end else "ongoing"
    counts: Json = {
        "failures": now,
        "failures_before": before,
        "chronic": status == "ongoing" and is_chronic(track, spans, week),
    }
    counts |= {"last_good_sha": last.last_good and last.last_good.sha, "first_bad_sha": last.failures[0].sha}
    is_red = track.is_red if last.left and not last.job else last.end is None
    return counts | {"status": status, "red": is_red, "since": last.since, "url": failures[-1].url}
