"""With which commit did a cause come, or did it come without one?"""

from dataclasses import dataclass

import numpy as np

from ciquery.core.times import from_ms
from ciquery.core.titles import commit_title
from ciquery.metrics.slowdowns.causes import Cause, Clue, chances
from ciquery.metrics.slowdowns.changes import Sighting
from ciquery.metrics.stats.shifts import run_fits
from ciquery.model.rows import Json
from ciquery.query import Query

SURENESS = 0.95
"""How often a range should hold the commit."""
OUTSIDE_FIT = 5
"""By this log likelihood a moment must fit better than any commit, for the cause to lie outside the code."""
_COMMITS = """
    SELECT repo, branch, sha, epoch_ms(min(created_at)) AS at, min(created_at) AS created_at,
           bool_or(event = 'push') AS is_push,
           min(coalesce(commit_title, if(event = 'push' AND title <> run_name, title, NULL))) AS title
    FROM all_runs WHERE is_key_lane AND sha IS NOT NULL AND created_at IS NOT NULL
    GROUP BY ALL ORDER BY created_at, sha"""


@dataclass(frozen=True)
class Dated:
    moment: int
    """Runs from this time on, or of the commits that landed from then on, are at the new level."""
    columns: Json


def _range(own: np.ndarray) -> tuple[int, int, int]:
    """The first and last place of a short range that is sure enough, and the likeliest. Of equals, that is the last."""
    first = last = likely = int(np.flatnonzero(own >= own.max() * (1 - 1e-9))[-1])
    while own[first : last + 1].sum() < SURENESS:
        if own[:first].sum() > own[last + 1 :].sum():
            first -= 1
        else:
            last += 1
    return first, likely, last


def _best_fit(places: np.ndarray, gains: np.ndarray) -> float:
    """How well it fits that all runs from one place on are at the new level."""
    order = np.argsort(-places, kind="stable")
    ends = np.append(np.diff(places[order]) != 0, True)
    return float(gains[order].cumsum()[ends].max(initial=0))


class Commits:
    """The commits of the trunk and the release branches, each at the time of its first run."""

    def __init__(self, query: Query, runs: dict[int, Json]) -> None:
        self._runs = runs
        self._of_branch: dict[tuple[str, str], list[Json]] = {}
        self._landed: dict[tuple[str, str, str], int] = {}
        for row in query.without("pipeline", "lane", "job", "step").rows(_COMMITS):
            self._of_branch.setdefault((row["repo"], row["branch"]), []).append(row)
            self._landed[row["repo"], row["branch"], row["sha"]] = row["at"]

    def landings(self, run_keys: np.ndarray) -> np.ndarray:
        """A pull request is tested together with the trunk as it is then, so its own time stands in."""
        runs = (self._runs[key] for key in run_keys.tolist())
        return np.array([self._landed.get((run["repo"], run["branch"], run["sha"]), run["at"]) for run in runs])

    def _is_outside(self, sightings: list[Sighting]) -> bool:
        """Old commits are at the new level too, or one commit has run at both."""
        starts, landings, gains = [], [], []
        for seen in (one for one in sightings if self._runs[one.series.run_keys[0]]["is_key_lane"]):
            runs = slice(seen.nearest()[0].start, seen.nearest()[1].stop)
            old, new = run_fits(seen.daily, seen.days, runs)[:, 0]
            starts.append(seen.series.starts[runs])
            landings.append(self.landings(seen.series.run_keys[runs]))
            gains.append(new - old)
        by_time, by_commit = (_best_fit(np.concatenate(own), np.concatenate(gains)) for own in (starts, landings))
        return by_time - by_commit >= OUTSIDE_FIT

    def date(self, cause: Cause) -> Dated:
        sightings = [one for change in cause.changes for one in (*change.sightings, *change.witnesses)]
        examples = [self._runs[one.series.run_keys[one.index]] for one in sightings]
        on_branch = [run for run in examples if run["is_key_lane"] and run["sha"]]
        if not on_branch:  # Unrelated branches' commits make no range.
            return self._date_by_time(cause, {})
        run = min(on_branch, key=lambda run: run["lane"] != "trunk")
        commits = self._of_branch[run["repo"], run["branch"]]
        start, end = cause.span_of_clues
        if self._is_outside(sightings):
            return self._date_by_time(cause, {"is_outside": True}, commits)
        clues = [clue._replace(times=np.maximum.accumulate(self.landings(clue.run_keys))) for clue in cause.clues]
        start = min(clue.times[0] for clue in clues)
        places = [place for place, commit in enumerate(commits) if place and start < commit["at"] <= end]
        if not places:
            return self._date_by_time(cause, {"is_outside": True}, commits)
        own = chances(self._on_branch(clues, run), np.array([commits[place]["at"] for place in places]))
        first, likely, last = (places[index] for index in _range(own))
        good, culprit, bad = commits[first - 1], commits[likely], commits[last]
        columns = {"last_good_sha": good["sha"], "last_good_at": good["created_at"]}
        columns |= {"first_bad_sha": bad["sha"], "first_bad_at": bad["created_at"]}
        columns |= {"likely_sha": culprit["sha"], "likely_title": commit_title(culprit["title"])}
        # A commit that only a schedule has seen stands for all those before it, which nobody knows.
        columns["likely_chance"] = float(own.max()) if culprit["is_push"] else None
        if run["repo_url"]:
            columns["compare_url"] = f"{run['repo_url']}/compare/{good['sha']}...{bad['sha']}"
            columns["likely_url"] = f"{run['repo_url']}/commit/{culprit['sha']}"
        return Dated(culprit["at"], columns | {"repo": run["repo"]})

    def _on_branch(self, clues: list[Clue], run: Json) -> list[Clue]:
        """Another branch may have got the same change a little later, so it says nothing of this one's commit."""
        examples = (self._runs[clue.run_keys[0]] for clue in clues)
        return [
            clue
            for clue, other in zip(clues, examples, strict=True)
            if other["repo"] == run["repo"] and (other["branch"] == run["branch"] or not other["is_key_lane"])
        ]

    def _date_by_time(self, cause: Cause, columns: Json, commits: list[Json] | None = None) -> Dated:
        moments = np.unique(np.concatenate([clue.times for clue in cause.clues]))
        first, likely, last = _range(chances(cause.clues, moments))
        for side, moment in (("last_good", moments[max(first - 1, 0)]), ("first_bad", moments[last])):
            head = next((commit["sha"] for commit in reversed(commits or ()) if commit["at"] <= moment), None)
            columns = columns | {f"{side}_at": from_ms(int(moment)), f"{side}_sha": head}
        return Dated(int(moments[likely]), columns)
