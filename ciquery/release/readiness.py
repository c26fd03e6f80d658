"""The verdicts as tables."""

import pandas as pd

from ciquery.metrics.common import frame_of
from ciquery.model.rows import Json
from ciquery.query import Query
from ciquery.release.subject import branches

_BLOCKER_COLUMNS = """project repo branch sha lane pipeline job since runs url last_good_sha first_bad_sha last_bad_sha
    on_trunk trunk_bad_sha trunk_fix_sha trunk_url trunk_text cause"""


def readiness(query: Query, sha: str | None) -> pd.DataFrame:
    """One row per branch."""
    return summary_frame([branch.summary for branch in branches(query, sha)])


def summary_frame(rows: list[Json]) -> pd.DataFrame:
    columns = """project repo branch sha verdict reason last_ready_sha last_run_at url evidence evidence_at also_red
        notes why"""
    return frame_of(rows, columns, time="last_run_at evidence_at", object="also_red notes")


def conditions(query: Query, sha: str | None) -> pd.DataFrame:
    """One row per branch and condition."""
    rows = [branch.names | condition.as_json() for branch in branches(query, sha) for condition in branch.conditions]
    return frame_of(rows, "project repo branch sha name state reason url")


def required_results(query: Query, sha: str | None) -> pd.DataFrame:
    """One row per branch and requirement, and per doubt."""
    rows = [
        branch.names
        | {"pipeline": result.pipeline, "job": result.job, "verdict": result.verdict, "url": result.link}
        | {"reason": result.reason + result.advice, "result_sha": result.sha}
        for branch in branches(query, sha)
        for result in branch.results
    ]
    return frame_of(rows, "project repo branch sha pipeline verdict reason result_sha url job")


def blockers(query: Query, sha: str | None) -> pd.DataFrame:
    """One row per branch and blocker, with the team that owns the job."""
    rows = [row for branch in branches(query, sha) for row in branch.blocker_rows]
    owners = [
        query.config.project(row["project"]).team_of(jobs=[row["job"] or ""], pipelines=[row["pipeline"]])
        for row in rows
    ]
    return blockers_frame(rows).assign(owner=pd.Series(owners, dtype="str"))


def blockers_frame(rows: list[Json]) -> pd.DataFrame:
    return frame_of(rows, _BLOCKER_COLUMNS, time="since", int64="runs")
