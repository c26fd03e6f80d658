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

FAILURES_SINCE, ACTIVE_SINCE = timedelta(weeks=2), timedelta(days=36)
MAX_RANGES = 100


def _ranges(query: Query) -> Iterator[CommitRange]:
    days = {run.created_at.date() for lineage in lineages(query) for run in lineage.runs}
    if len(days) >= MIN_DAYS:  # In a shorter history no slowdown can be found.
        for row in slowdowns(query.where(lane=KEY_LANES), False, "any").itertuples():
            if has_range(row):
                yield CommitRange(row.repo, row.last_good_sha, row.first_bad_sha)
    outages = [own[-1] for track in decided_tracks(query) for own in track.job_outages.values()]
    for outage in sorted(outages, key=lambda one: (bool(one.end), -one.since.timestamp())):
        bad, good = outage.failures[0], outage.last_good
        is_current = not outage.end or outage.since > query.now - FAILURES_SINCE
        if is_current and good and good.sha and bad.sha and good.sha != bad.sha:
            yield CommitRange(bad.repo, good.sha, bad.sha)


def verdict_questions(query: Query) -> list[Want]:
    """The weekly report judges the commit that was newest when its week ended, so that one is asked about too."""
    judged = branches(query, None)
    heads, week_end = [one.names for one in judged], pick_week(query, None).end
    if any(one.commit.at >= week_end and one.required.lineage.commits[0].at < week_end for one in judged):
        judged += [one for one in branches(query.where(until=week_end), None) if one.names not in heads]
    active = (one for one in judged if one.required.is_trunk or one.commit.at > query.now - ACTIVE_SINCE)
    kinds = (PullRequestOf, CommitStatuses, Trigger, CommitRange, RunDetails)  # Sync has listed all runs already.
    return [want for one in active for want in one.wants if isinstance(want, kinds)]


def open_questions(query: Query) -> list[Want]:
    ranges = (want for want in dict.fromkeys(_ranges(query)) if fetched_range(query, want.base, want.head) is None)
    return [*verdict_questions(query), *islice(ranges, MAX_RANGES)]
