"""How does a release branch's failing job fare on the trunk? That decides between a waiver and a cherry-pick."""

from datetime import timedelta
from itertools import pairwise

from ciquery.core.text import short_sha, shorten
from ciquery.metrics.commits import between
from ciquery.metrics.outages import Outage, Track
from ciquery.model.rows import Json
from ciquery.query import Query

FIX_PRECEDES_BY = timedelta(days=14)
"""A trunk failure that ended longer before the branch's began is taken for another."""


def on_trunk(query: Query, outage: Outage, trunks: list[Track]) -> Json:
    found = _state(outage, trunks)
    text = {"fails": "fails on trunk too", "passes": "passes on trunk", None: "not known on trunk" if trunks else None}
    if found.get("on_trunk") != "fixed":
        return found | {"trunk_text": text[found.get("on_trunk")]}
    *others, fix = between(query, found["trunk_bad_sha"] or "?", found["trunk_fix_sha"] or "?") or [{}]
    title = f" ({shorten(fix['title'], 70)})" if fix.get("title") and not others else ""
    which = f"one of {len(others) + 1} commits up to " if others else ""
    return found | {"trunk_text": f"fixed on trunk by {which}{short_sha(found['trunk_fix_sha'])}{title}"}


def _state(outage: Outage, trunks: list[Track]) -> Json:
    """`on_trunk` is fails, fixed or passes, and is left out where the trunk's runs do not tell."""
    failure, job = outage.failures[-1], outage.job
    own = [track for track in trunks if track.names["pipeline"] == failure["pipeline"] and track.verdicts]
    if not own:
        return {}
    track = min(own, key=lambda one: (one.names["lane"] == "nightly") != (failure["lane"] == "nightly"))
    start = outage.since - FIX_PRECEDES_BY
    turns = [pair for pair in pairwise([*track.verdicts, track.verdicts[-1]]) if pair[0]["outcome"] == "failure"]
    unread = [run for pair in turns for run in pair if run["created_at"] >= start] + track.verdicts[-1:]
    unread = [run for run in reversed(unread) if run["is_fetchable"]]
    last = next(reversed(track.job_outages.get(job, ()) if job else track.outages), None)
    found: Json = {"trunk_unread": unread}
    if last and not last.end:
        return found | {"on_trunk": "fails", "trunk_url": last.failures[-1]["url"]}
    if (job and None in track.failing) or (last and last.how in ("left", "assumed", "tolerated")):
        return found
    if last and last.end and last.end["created_at"] >= start and last.end["sha"] != last.failures[-1]["sha"]:
        fix = {"trunk_fix_sha": last.end["sha"], "trunk_bad_sha": last.failures[-1]["sha"]}
        return found | fix | {"on_trunk": "fixed", "trunk_url": last.end.get("url")}
    passes = (run for run in reversed(track.verdicts) if (job in run["passed"] if job else run["outcome"] == "success"))
    passed = next(passes, None)
    return found | ({"on_trunk": "passes", "trunk_url": passed["url"]} if passed and not unread else {})
