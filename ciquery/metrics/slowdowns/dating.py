"""With which commit did a cause come, or did it come without one?"""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from ciquery.core.times import from_ms
from ciquery.core.titles import commit_title
from ciquery.metrics.slowdowns.causes import Cause, Clue, chances
from ciquery.metrics.slowdowns.changes import Sighting
from ciquery.metrics.slowdowns.series import SampledRun, SampledRuns
from ciquery.metrics.stats.shifts import run_fits
from ciquery.model.rows import Json
from ciquery.query import Query

SURENESS = 0.95
"""A range of commits is made wide enough to hold the right one with this chance."""
OUTSIDE_FIT = 5
"""A cause lies outside the code if a moment fits better than any commit by this log likelihood."""
_COMMITS = """
    SELECT repo, branch, sha, epoch_ms(min(created_at)) AS at, min(created_at) AS created_at,
           bool_or(event = 'push') AS is_push,
           min(coalesce(commit_title, if(event = 'push' AND title <> run_name, title, NULL))) AS title
    FROM all_runs WHERE is_key_lane AND sha IS NOT NULL AND created_at IS NOT NULL
    GROUP BY ALL ORDER BY created_at, sha"""


class _Commit(NamedTuple):
    """A row of `_COMMITS`."""

    repo: str
    branch: str | None
    sha: str
    at: int
    """When its first run was created, in milliseconds since the epoch."""
    created_at: datetime
    is_push: bool
    title: str | None


@dataclass(frozen=True)
class Dated:
    moment: int
    """Runs from this time on, or of the commits that landed from then on, are at the new level."""
    columns: Json
    """What the frame's rows say of the commits and times between which it came."""


def _range(likelihoods: np.ndarray) -> tuple[int, int, int]:
    """The first, the likeliest and the last index of a short range whose chances add up to SURENESS.

    Of equally likely indexes, the last counts as the likeliest.
    """
    first = last = likely = int(np.flatnonzero(likelihoods >= likelihoods.max() * (1 - 1e-9))[-1])
    while likelihoods[first : last + 1].sum() < SURENESS:
        if likelihoods[:first].sum() > likelihoods[last + 1 :].sum():
            first -= 1
        else:
            last += 1
    return first, likely, last


def _best_fit(places: np.ndarray, gains: np.ndarray) -> float:
    """The best log likelihood of a cut that puts all runs from one place on at the new level.

    `places` orders the runs, and `gains` says how much better each run fits the new level than the old one.
    """
    order = np.argsort(-places, kind="stable")
    ends = np.append(np.diff(places[order]) != 0, True)
    return float(gains[order].cumsum()[ends].max(initial=0))


class Commits:
    """The commits of the trunk and the release branches, each at the time of its first run."""

    def __init__(self, query: Query, runs: SampledRuns) -> None:
        self._runs = runs
        self._of_branch: dict[tuple[str, str | None], list[_Commit]] = {}
        self._landed: dict[tuple[str, str | None, str | None], int] = {}
        for row in query.without("pipeline", "lane", "job", "step").rows(_COMMITS):
            commit = _Commit(**row)
            self._of_branch.setdefault((commit.repo, commit.branch), []).append(commit)
            self._landed[commit.repo, commit.branch, commit.sha] = commit.at

    def landings(self, run_keys: np.ndarray) -> np.ndarray:
        """When each run's commit landed on its branch.

        A pull request is tested together with the trunk as it is then, so the run's own time stands in.
        """
        runs = (self._runs[key] for key in run_keys.tolist())
        return np.array([self._landed.get((run.repo, run.branch, run.sha), run.at) for run in runs])

    def _is_outside(self, sightings: list[Sighting]) -> bool:
        """Whether the cause lies outside the code: old commits are at the new level too, or one has run at both."""
        starts, landings, gains = [], [], []
        for seen in sightings:
            if not self._runs[seen.series.run_keys[0]].is_key_lane:
                continue
            before, after = seen.nearest()
            runs = slice(before.start, after.stop)
            old, new = run_fits(seen.daily, seen.days, runs)[:, 0]
            starts.append(seen.series.starts[runs])
            landings.append(self.landings(seen.series.run_keys[runs]))
            gains.append(new - old)
        by_time = _best_fit(np.concatenate(starts), np.concatenate(gains))
        by_commit = _best_fit(np.concatenate(landings), np.concatenate(gains))
        return by_time - by_commit >= OUTSIDE_FIT

    def date(self, cause: Cause) -> Dated:
        """Finds the commits between which the cause came or, where no commit explains it, the times."""
        sightings = [seen for change in cause.changes for seen in (*change.sightings, *change.witnesses)]
        examples = [self._runs[seen.series.run_keys[seen.index]] for seen in sightings]
        on_branch = [run for run in examples if run.is_key_lane and run.sha]
        if not on_branch:  # Unrelated branches' commits make no range.
            return self._date_by_time(cause, {})
        run = next((run for run in on_branch if run.lane == "trunk"), on_branch[0])
        commits = self._of_branch[run.repo, run.branch]
        if self._is_outside(sightings):
            return self._date_by_time(cause, {"is_outside": True}, commits)
        clues = [clue._replace(times=np.maximum.accumulate(self.landings(clue.run_keys))) for clue in cause.clues]
        start = min(clue.times[0] for clue in clues)
        _, end = cause.span_of_clues
        places = [place for place, commit in enumerate(commits) if place > 0 and start < commit.at <= end]
        if not places:
            return self._date_by_time(cause, {"is_outside": True}, commits)
        likelihoods = chances(self._on_branch(clues, run), np.array([commits[place].at for place in places]))
        first, likely, last = (places[index] for index in _range(likelihoods))
        good, culprit, bad = commits[first - 1], commits[likely], commits[last]
        columns: Json = {
            "repo": run.repo,
            "last_good_sha": good.sha,
            "last_good_at": good.created_at,
            "first_bad_sha": bad.sha,
            "first_bad_at": bad.created_at,
            "likely_sha": culprit.sha,
            "likely_title": commit_title(culprit.title),
            # A commit that only a schedule has seen stands for all those before it, which nobody knows.
            "likely_chance": float(likelihoods.max()) if culprit.is_push else None,
        }
        if run.repo_url:
            columns["compare_url"] = f"{run.repo_url}/compare/{good.sha}...{bad.sha}"
            columns["likely_url"] = f"{run.repo_url}/commit/{culprit.sha}"
        return Dated(culprit.at, columns)

    def _on_branch(self, clues: list[Clue], run: SampledRun) -> list[Clue]:
        """Leaves out the clues of other repositories and key branches, which may have got the same change later."""
        examples = (self._runs[clue.run_keys[0]] for clue in clues)
        return [
            clue
            for clue, other in zip(clues, examples, strict=True)
            if other.repo == run.repo and (other.branch == run.branch or not other.is_key_lane)
        ]

    def _date_by_time(self, cause: Cause, columns: Json, commits: list[_Commit] | None = None) -> Dated:
        """Dates the cause between two times. With `commits`, it also names the branch's head at each of those."""
        moments = np.unique(np.concatenate([clue.times for clue in cause.clues]))
        first, likely, last = _range(chances(cause.clues, moments))
        for side, moment in (("last_good", moments[max(first - 1, 0)]), ("first_bad", moments[last])):
            head = next((commit.sha for commit in reversed(commits or ()) if commit.at <= moment), None)
            columns = columns | {f"{side}_at": from_ms(int(moment)), f"{side}_sha": head}
        return Dated(int(moments[likely]), columns)
