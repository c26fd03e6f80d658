"""What the synced runs leave open: the commits behind each change, and what the verdicts ask for."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from ciquery.metrics.commits import fetched_range, has_range
from ciquery.metrics.common import pick_week
from ciquery.metrics.lineage import lineages
from ciquery.metrics.outages import decided_tracks
from ciquery.metrics.slowdowns import MIN_DAYS, slowdowns
from ciquery.model.rows import KEY_LANES
from ciquery.model.wants import CommitRange, CommitStatuses, PullRequestOf, RunDetails, Trigger, Want
from ciquery.query import Query
from ciquery.release.subject import branches

RECENT_OUTAGE = timedelta(weeks=2)
"""The commits behind an outage that has ended are fetched only if it began within this time."""
ACTIVE_BRANCH = timedelta(days=36)
"""A release branch is asked about only if its newest commit is younger than this."""
MAX_RANGES = 100


def _ranges(query: Query) -> Iterator[CommitRange]:
    """Yields the commits in which each slowdown began, and then those of the open and the recent outages."""
    days = {run.created_at.date() for lineage in lineages(query) for run in lineage.runs}
    if len(days) >= MIN_DAYS:  # In a shorter history no slowdown can be found.
        for row in slowdowns(query.where(lane=KEY_LANES), speedups=False, level="any").itertuples():
            if has_range(row):
                yield CommitRange(row.repo, row.last_good_sha, row.first_bad_sha)
    outages = [of_job[-1] for track in decided_tracks(query) for of_job in track.job_outages.values()]
    for outage in sorted(outages, key=lambda outage: (bool(outage.end), -outage.since.timestamp())):
        bad = outage.failures[0]
        good = outage.last_good
        is_current = not outage.end or outage.since > query.now - RECENT_OUTAGE
        if is_current and good and good.sha and bad.sha and good.sha != bad.sha:
            yield CommitRange(bad.repo, good.sha, bad.sha)


def verdict_questions(query: Query) -> list[Want]:
    """What the verdicts on the active branches want to know.

    The weekly report judges the commit that was newest when its week ended, so that one is asked about too.
    """
    judged = branches(query, None)
    heads = [branch.names for branch in judged]
    week_end = pick_week(query, None).end
    if any(branch.commit.at >= week_end and branch.required.lineage.commits[0].at < week_end for branch in judged):
        judged += [branch for branch in branches(query.where(until=week_end), None) if branch.names not in heads]
    active = (branch for branch in judged if branch.required.is_trunk or branch.commit.at > query.now - ACTIVE_BRANCH)
    kinds = (PullRequestOf, CommitStatuses, Trigger, CommitRange, RunDetails)  # Sync has listed all runs already.
    return [want for branch in active for want in branch.wants if isinstance(want, kinds)]


def open_questions(query: Query) -> list[Want]:
    """What the verdicts want to know, and the ranges of commits that are not fetched yet."""
    ranges = (want for want in dict.fromkeys(_ranges(query)) if fetched_range(query, want.base, want.head) is None)
    return [*verdict_questions(query), *islice(ranges, MAX_RANGES)]
