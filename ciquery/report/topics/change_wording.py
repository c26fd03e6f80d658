"""One cause of a change in duration, in words. It takes a row of `by_cause(changes)`."""

from typing import Any

import pandas as pd

from ciquery.core.text import amount, duration, is_missing, listed, percent, plural, short_sha, shorten
from ciquery.history import History
from ciquery.inference.guess import MOST
from ciquery.metrics.commits import between
from ciquery.report.document import Inline, Text
from ciquery.report.results import JobNames
from ciquery.report.topic import about, name


def subject_of(jobs: JobNames, row: Any) -> str:
    """Many jobs have a step of the same name, so a step is named with its job."""
    if row.level == "pipeline":
        return str(row.pipeline)
    return f"“{row.step}” in {jobs.of(row)}" if row.level == "step" else jobs.of(row)


def commits_link(history: History, row: Any) -> Inline:
    """The likely commit if there is one, and else the range."""
    if row.is_outside:
        return "probably not from the code, as commits that had run before changed too"
    if is_missing(row.compare_url):
        return ""
    commits = between(history.query, row.last_good_sha, row.first_bad_sha)
    if row.likely_chance >= MOST:
        title = (
            f"commit {short_sha(row.likely_sha)}"
            if is_missing(row.likely_title)
            else f"“{shorten(row.likely_title, 90)}”"
        )
        others: Inline = [", of ", Text(plural(len(commits), "commit"), row.compare_url)] if len(commits) > 1 else ""
        return ["most likely from ", Text(title, row.likely_url), others]
    is_counted = len(commits) > 1 or (commits and not commits[0]["estimate"])
    count = plural(len(commits), "commit") if is_counted else "the commits"
    return ["from one of ", Text(count + (" merged meanwhile" if row.meanwhile else ""), row.compare_url)]


def _change(before: float, after: float) -> str:
    if abs(after - before) < 0.02 * before:
        return f"{duration(after)}, about as before"
    return f"{duration(after)}, {'down' if after < before else 'up'} from {duration(before)}"


def _cost(row: Any, company: str) -> str:
    if is_missing(row.hours_per_week):
        return f"; so {'do' if company.endswith('s') else 'does'} {company}" if company else ""
    unit = "hours of waiting" if row.level == "pipeline" else "runner-hours"
    size = f"{about(row.estimate)}{amount(abs(row.hours_per_week))} {'fewer' if row.hours_per_week < 0 else 'more'}"
    return f"; with {company}, {size} {unit} a week" if company else f": {size} {unit} a week"


def _move(jobs: JobNames, row: Any, day: str) -> str:
    partners = listed([jobs.of(row, partner) for partner in row.moved_with], "other job")
    text = f" {'gave work to' if row.after_s < row.before_s else 'took over work from'} {partners} on {day}"
    if not is_missing(row.total_before_s - row.total_after_s):
        text += f". A run takes {_change(row.run_before_s, row.run_after_s)}"
        text += f", and its jobs add up to {_change(row.total_before_s, row.total_after_s)}"
    return text


def change_clause(jobs: JobNames, row: Any, changes: pd.DataFrame, day: str) -> Inline:
    own, subject = changes[changes["cause"] == row.cause], subject_of(jobs, row)
    is_placed = row.level == "pipeline" or jobs.of(row).startswith(row.pipeline)
    opening: Inline = [name(subject, row.url, 200), "" if is_placed else [" (", name(row.pipeline), ")"]]
    if row.kind == "moved":
        return [opening, _move(jobs, row, day)]
    if row.kind == "drift":
        text = f" has {'grown' if row.rate_per_month > 0 else 'shrunk'} by {percent(abs(row.rate_per_month))} a month"
        text += f" since {day}, from {duration(row.before_s)} to {duration(row.after_s)}"
    else:
        text = f" takes {duration(row.after_s)} since {day}, {'down' if row.after_s < row.before_s else 'up'}"
        text += f" from {duration(row.before_s)}"
    if row.shards > 1:
        text += f", as the sum of {row.shards} shards of {duration(row.shard_after_s)} each"
    others = [
        one for one in own.dropna(subset="job").itertuples() if (one.pipeline, one.job) != (row.pipeline, row.job)
    ]
    names = {(one.pipeline, jobs.of(one)): jobs.of(one) for one in others}.values()
    is_plain = len(set(names)) == len(names) and own["pipeline"].nunique() == 1
    return [opening, text + _cost(row, listed(sorted(names), "other job", 2 if is_plain else 0))]
