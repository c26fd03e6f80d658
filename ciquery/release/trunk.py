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
"""A trunk failure that ended longer before the branch's began is taken for another."""
_TEXTS = {"fails": "fails on trunk too", "passes": "passes on trunk", None: "not known on trunk"}


@dataclass
class OnTrunk:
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
    found = _state(blocker, trunks)
    if found.state == "fixed":
        *others, fix = between(query, found.bad_sha or "?", found.fix_sha or "?") or [{}]
        title = f" ({shorten(fix['title'], 70)})" if fix.get("title") and not others else ""
        which = f"one of {len(others) + 1} commits up to " if others else ""
        found.text = f"fixed on trunk by {which}{short_sha(found.fix_sha)}{title}"
    elif trunks:
        found.text = _TEXTS[found.state]
    return found


def _state(blocker: Blocker, trunks: list[Track]) -> OnTrunk:
    job, own = blocker.job, [one for one in trunks if one.names["pipeline"] == blocker.pipeline and one.verdicts]
    if not own:
        return OnTrunk()
    track = min(own, key=lambda one: (one.names["lane"] == "nightly") != (blocker.lane == "nightly"))
    start = blocker.since - FIX_PRECEDES_BY
    turns = [pair for pair in pairwise([*track.verdicts, track.verdicts[-1]]) if pair[0].outcome == "failure"]
    telling = [run for pair in turns for run in pair if run.created_at >= start] + track.verdicts[-1:]
    unread = [run for run in reversed(telling) if run.is_fetchable]
    last = next(reversed(track.job_outages.get(job, ()) if job else track.outages), None)
    if last and not last.end:
        return OnTrunk(unread, "fails", last.failures[-1].url)
    if (job and None in track.failing) or (last and last.how in ("left", "assumed", "tolerated")):
        return OnTrunk(unread)
    if last and last.end and last.end.created_at >= start and last.end.sha != last.failures[-1].sha:
        return OnTrunk(unread, "fixed", last.end.url, last.failures[-1].sha, last.end.sha)
    passes = (run for run in reversed(track.verdicts) if (job in run.passed if job else run.outcome == "success"))
    passed = next(passes, None)
    return OnTrunk(unread, "passes", passed.url) if passed and not unread else OnTrunk(unread)
