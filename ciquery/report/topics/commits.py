"""The commits with which a job turned red or something got slower."""

from typing import Any

import pandas as pd

from ciquery.core.text import amount, is_missing, short_sha, shorten
from ciquery.metrics.commits import with_trunk_ranges
from ciquery.report.document import Inline, Text
from ciquery.report.topic import Blocks, Columns, Tables, Topic, name, pipeline_name

SHOWN = 3
_RANGE = ["last_good_sha", "first_bad_sha"]


def _commits(row: Any) -> Inline:
    """The newest commits of the range, since those are nearest to the first bad run."""
    listed: list[Inline] = []
    for commit in row.commits[::-1][:SHOWN]:
        title = "" if is_missing(commit.title) else shorten(commit.title, 200)
        pull = title if is_missing(commit.pr_url) else Text(title, commit.pr_url)
        listed += ["; " if listed else "", Text(short_sha(commit.sha), commit.url), " " if title else "", pull]
    more = f"; and {amount(len(row.commits) - SHOWN)} more" if len(row.commits) > SHOWN else ""
    return [listed, more]


class Commits(Topic):
    def tables(self) -> Tables:
        results = self.results
        turned = results.of("failure_changes").query("status == 'new' and red")
        slower = with_trunk_ranges(results.history.query, results.of("slowdowns"))
        changes = {
            "turned red": pd.concat([results.of("blockers"), turned]),
            "got slower": slower[~slower["meanwhile"]],
        }
        changes["got slower on pull requests"] = slower[slower["meanwhile"]]
        found = (results.history.suspects(frame).assign(kind=kind) for kind, frame in changes.items())
        return {"suspects": pd.concat(found, ignore_index=True)}

    def _change(self, row: Any) -> Inline:
        job = None if is_missing(row.job) else self.results.jobs.of(row)
        subject = next(part for part in (row.step, job, row.pipeline) if not is_missing(part))
        return [name(subject), (f" and {amount(row.others)} more" if row.others else ""), f" {row.kind}"]

    def section(self, project: str) -> Blocks:
        suspects, rows = self.results.of("suspects", project), []
        # Bare shas tell a reader nothing.
        for _, own in suspects.groupby(["kind", *_RANGE], sort=False):
            if own["title"].isna().all():
                continue
            others = len(own.drop_duplicates(["pipeline", "job", "step"])) - 1
            rows.append(
                own.iloc[0].to_dict() | {"others": others, "commits": list(own.drop_duplicates("sha").itertuples())}
            )
        columns: Columns = {
            "Change": self._change,
            "Pipeline": pipeline_name,
            "Commits since the last good run": _commits,
        }
        note = "Commits that started no run may be missing." if suspects["estimate"].any() else ""
        return self.top("Commits to look at", pd.DataFrame(rows), columns, note)
