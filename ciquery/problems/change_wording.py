"""One cause of a change in duration, in words. Each function takes a row of `by_cause(changes)`."""

from datetime import timedelta
from typing import Any, NamedTuple

import pandas as pd

from ciquery.core.inline import Inline, Text
from ciquery.core.text import amount, duration, is_missing, percent, plural, short_sha, shorten
from ciquery.inference.guess import MOST
from ciquery.metrics.commits import between
from ciquery.problems.figures import about
from ciquery.problems.names import JobNames, some_of
from ciquery.query import Query

LONGEST_RANGE = timedelta(weeks=1)
"""A range of commits that spans more than this points to nothing."""
_IN_LANE = {
    "trunk": " on the trunk",
    "release": " on releases",
    "nightly": " in nightly runs",
    "pull_request": " on pull requests",
    "merge_queue": " in the merge queue",
}


def subject_of(jobs: JobNames, row: Any) -> str:
    """Many jobs have a step of the same name, so a step is named with its job."""
    if row.level == "pipeline":
        return str(row.pipeline)
    return f"“{row.step}” in {jobs.of(row)}" if row.level == "step" else jobs.of(row)


def subject_in_place(jobs: JobNames, row: Any) -> str:
    if row.level == "step":
        return f"The step “{row.step}” of {jobs.in_pipeline(row)}"
    return f"A run of {row.pipeline}" if row.level == "pipeline" else jobs.in_pipeline(row)


def commits_link(query: Query, row: Any) -> Inline:
    """What the cause is: the likely commit if there is one, and else the range."""
    if row.is_outside:
        return "probably outside the code, as older commits are affected too"
    if is_missing(row.compare_url):
        return ""
    if row.likely_chance >= MOST:
        has_title = not is_missing(row.likely_title)
        title = f"“{shorten(row.likely_title, 90)}”" if has_title else f"commit {short_sha(row.likely_sha)}"
        return ["most likely ", Text(title, row.likely_url)]
    if row.first_bad_at - row.last_good_at > LONGEST_RANGE:
        return ""
    commits = between(query, row.last_good_sha, row.first_bad_sha)
    count = f"{len(commits)} " if len(commits) > 1 and not commits[0]["estimate"] else ""
    moments = [moment.astimezone(query.config.timezone) for moment in (row.last_good_at, row.first_bad_at)]
    first, last = (f"{moment.day} {moment:%B}" for moment in moments)
    days = f"of {last}" if first == last else f"from {first} to {last}"
    return ["probably among ", Text(f"the {count}commits {days}", row.compare_url)]


def _is_told_by_lane(row: Any) -> bool:
    """Whether its figures are said to be of one lane. For a drift, nothing shows that the others were spared."""
    return bool(row.spares_a_lane and row.kind != "drift")


def _change(before: float, after: float) -> str:
    if abs(after - before) < 0.02 * before:
        return f"{duration(after)}, about as before"
    return f"{duration(after)}, {'down' if after < before else 'up'} from {duration(before)}"


class WeeklyCost(NamedTuple):
    """What a change costs a week, in words."""

    hours: str
    """Such as "about 12", without its sign."""
    unit: str
    company: str
    """A clause on the other jobs that it includes, or nothing."""


def weekly_cost(jobs: JobNames, row: Any, changes: pd.DataFrame, are_runs_missing: bool) -> WeeklyCost | None:
    """Where runs are missing, the cost rests on too few of them."""
    if row.kind == "moved" or is_missing(row.hours_per_week):
        return None
    of_cause = changes[changes["cause"] == row.cause].dropna(subset="job")
    others = len(set(map(jobs.in_pipeline, of_cause.itertuples()))) - (row.level != "pipeline")
    is_lower_bound = are_runs_missing or of_cause["hours_per_week"].isna().any() or of_cause["spares_a_lane"].any()
    return WeeklyCost(
        hours=("at least " if is_lower_bound else about(row.estimate)) + amount(abs(row.hours_per_week)),
        unit="hours of waiting" if row.level == "pipeline" else "runner-hours",
        company=f", counting {plural(others, 'other job')} that changed with it" if others else "",
    )


def _move(jobs: JobNames, row: Any, day: str) -> str:
    partners = some_of([jobs.of(row, partner) for partner in row.moved_with], "job")
    if row.after_s < row.before_s:
        text = f"got shorter on {day}, as part of its work moved to {partners}"
    else:
        text = f"got longer on {day}, as it took over work from {partners}"
    if not is_missing(row.total_before_s - row.total_after_s):
        text += f". A run takes {_change(row.run_before_s, row.run_after_s)}"
        text += f", and its jobs add up to {_change(row.total_before_s, row.total_after_s)}"
    return text


def change_predicate(jobs: JobNames, row: Any, day: str) -> str:
    """What follows the subject."""
    if row.kind == "moved":
        return _move(jobs, row, day)
    before_s, after_s = row.before_s, row.after_s
    # People know how long one shard takes, and not their sum. That only helps if their number has not changed.
    is_by_shard = row.shards > 1 and abs(row.shard_after_s / row.shard_before_s * before_s / after_s - 1) < 0.01
    before, after = map(duration, (row.shard_before_s, row.shard_after_s) if is_by_shard else (before_s, after_s))
    where = ""
    if row.shards > 1:
        where = f" {'on average for each of' if is_by_shard else 'in all, over'} its parallel parts"
    where += _IN_LANE.get(row.lane, "") if _is_told_by_lane(row) else ""
    if row.kind == "drift":
        text = f"has {'grown' if row.rate_per_month > 0 else 'shrunk'} by {percent(abs(row.rate_per_month))} a month"
        text += f" since {day}, from {before} to {after}{where}"
    else:
        text = f"got {'quicker' if after_s < before_s else 'slower'} on {day}, from {before} to {after}{where}"
        newest_s = row.newest_s * (row.shard_after_s / row.after_s if is_by_shard else 1)
        text += f", and now takes {duration(newest_s)}" if row.newest_s != row.after_s else ""
    return text
