"""How does a release branch's failing job fare on the trunk? That decides between a waiver and a cherry-pick."""

from dataclasses import dataclass, field
from datetime import timedelta
from itertools import pairwise
from typing import Literal

from ciquery.core.text import short_sha, shorten
from ciquery.metrics.branch_runs import BranchRun
from ciquery.metrics.commits import between
from ciquery.metrics.outages import Track
from ciquery.model.rows import Json
from ciquery.query import Query
from ciquery.release.conditions import Blocker

FIX_PRECEDES_BY = timedelta(days=14)
"""A trunk failure that ended more than this long before the branch's began is taken for an unrelated one."""
_TEXTS = {"fails": "fails on trunk too", "passes": "passes on trunk", None: "not known on trunk"}


@dataclass
class OnTrunk:
    """How a blocker's job fares on the trunk.

    If it was fixed there, the shas are those of its last failure and of the fix.
    """

    unread: list[BranchRun] = field(default_factory=list)
    """The trunk's runs whose jobs would tell more."""
    state: Literal["fails", "fixed", "passes"] | None = None
    url: str | None = None
    bad_sha: str | None = None
    fix_sha: str | None = None
    text: str | None = None

    @property
    def columns(self) -> Json:
        shas = {"trunk_bad_sha": self.bad_sha, "trunk_fix_sha": self.fix_sha}
        return shas | {"on_trunk": self.state, "trunk_url": self.url, "trunk_text": self.text}


def on_trunk(query: Query, blocker: Blocker, trunks: list[Track]) -> OnTrunk:
    result = _state(blocker, trunks)
    if result.state == "fixed":
        *others, fix = between(query, result.bad_sha or "?", result.fix_sha or "?") or [{}]
        title = f" ({shorten(fix['title'], 70)})" if fix.get("title") and not others else ""
        which = f"one of {len(others) + 1} commits up to " if others else ""
        result.text = f"fixed on trunk by {which}{short_sha(result.fix_sha)}{title}"
    elif trunks:
        result.text = _TEXTS[result.state]
    return result


def _state(blocker: Blocker, trunks: list[Track]) -> OnTrunk:
    job = blocker.job
    of_pipeline = [track for track in trunks if track.names["pipeline"] == blocker.pipeline and track.decided_runs]
    if not of_pipeline:
        return OnTrunk()
    is_nightly = blocker.lane == "nightly"
    same_lane = (track for track in of_pipeline if (track.names["lane"] == "nightly") == is_nightly)
    track = next(same_lane, of_pipeline[0])
    start = blocker.since - FIX_PRECEDES_BY
    # The job's fate shows in each recent failure, in the run after it, and in the newest run.
    failures_with_next = [
        pair for pair in pairwise([*track.decided_runs, track.decided_runs[-1]]) if pair[0].outcome == "failure"
    ]
    relevant = [run for pair in failures_with_next for run in pair if run.created_at >= start] + track.decided_runs[-1:]
    unread = [run for run in reversed(relevant) if run.is_fetchable]
    outage = next(reversed(track.job_outages.get(job, ()) if job else track.outages), None)
    if outage and not outage.end:
        return OnTrunk(unread, "fails", outage.failures[-1].url)
    if (job and None in track.failing) or (outage and outage.ending in ("left", "assumed", "tolerated")):
        return OnTrunk(unread)
    if outage and outage.end and outage.end.created_at >= start and outage.end.sha != outage.failures[-1].sha:
        return OnTrunk(unread, "fixed", outage.end.url, bad_sha=outage.failures[-1].sha, fix_sha=outage.end.sha)
    passes = (run for run in reversed(track.decided_runs) if (job in run.passed if job else run.outcome == "success"))
    passed = next(passes, None)
    return OnTrunk(unread, "passes", passed.url) if passed and not unread else OnTrunk(unread)
