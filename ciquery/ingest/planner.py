"""Decides what a budget is spent on first. It only sorts and counts: it makes no request and reads no file."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from ciquery.model.rows import MIN_SAMPLE
from ciquery.providers.tasks import CachedRun, DetailsTask, Need, RunTask, Task

AMPLE_REQUESTS_PER_RUN = 3
"""With more requests than this for each run that lacks details, the budget is ample: everything can be fetched."""
MESSAGES_SHARE = 0.05
EXTRAS_SHARE = 0.05
# A pipeline is scouted if it has more runs than this. Stopping to look at the answers takes as long as 150 requests.
SCOUT_ABOVE_RUNS_IF_AMPLE = 150
SCOUT_ABOVE_RUNS_IF_SCARCE = 50
IMPORTANCE = {"peers_s": 0.6, "peers_failed": 0.3, "peers": 0.1}
"""How a week's sample is shared out: by runner time, failures and runs."""


@dataclass(frozen=True)
class Round:
    """One step of a sync, which spends requests on one need."""

    need: Need
    share: float = 1
    """The part that it may spend of the requests that are left when it begins."""
    key_lanes_only: bool = False
    with_follow_ups: bool = False
    scouting: Collection[str] | None = None
    """If set, the round fetches only a few runs of each of these pipelines, to see what they are."""
    levels_weeks: bool = False
    """Every week gets its few runs before any gets more."""


def rounds(runs_lacking_details: int, requests_left: float, unknown: Mapping[str, int] | None = None) -> list[Round]:
    """The rounds that fetch details and messages, in order.

    `unknown` counts the runs of each pipeline of which no details are cached.
    """
    is_ample = requests_left > AMPLE_REQUESTS_PER_RUN * runs_lacking_details
    scout_above = SCOUT_ABOVE_RUNS_IF_AMPLE if is_ample else SCOUT_ABOVE_RUNS_IF_SCARCE
    large = [name for name, runs in (unknown or {}).items() if runs > scout_above]
    scouting = [Round(Need.DETAILS, with_follow_ups=is_ample, scouting=large)] if large else []
    if is_ample:
        return [*scouting, Round(Need.DETAILS, with_follow_ups=True), Round(Need.MESSAGES)]
    # Messages and extras get a share, so that they neither starve the sample nor wait for ever.
    side = [Round(Need.MESSAGES, share=MESSAGES_SHARE), Round(Need.EXTRAS, share=EXTRAS_SHARE)]
    return [Round(Need.DETAILS, key_lanes_only=True), *side, *scouting, Round(Need.DETAILS), Round(Need.MESSAGES)]


def _peer_group(run: CachedRun) -> tuple[Any, ...]:
    """A key that a run shares with its peers."""
    return run.week, run.server, run.pipeline, run.lane, run.peers


def _importance(runs: list[CachedRun]) -> dict[tuple[Any, ...], float]:
    """The weight of each group of peers within its week. Key lanes and chores are not sampled, and have none."""
    groups = {_peer_group(run): run for run in runs if not run.is_key_lane and not run.is_chore}
    totals: Counter[tuple[Any, str]] = Counter()
    for run in groups.values():
        totals.update({(run.week, name): getattr(run, name) for name in IMPORTANCE})
    return {
        key: sum(weight * getattr(run, name) / (totals[run.week, name] or 1) for name, weight in IMPORTANCE.items())
        for key, run in groups.items()
    }


def plan(tasks: list[Task], round: Round, allowance: float, first_week: date, failing: Collection[int]) -> list[Task]:
    """Returns the tasks that a round should fetch, the most urgent first, and about `allowance` of them at most.

    `first_week` is served before other weeks. The runs in `failing` failed to be fetched before, and go last.

    Wherever the list of details is cut off, the part before is a stratified random sample. Each pipeline, lane and week
    first gets the few runs that an estimate needs, then a share by its importance. Within it, the order is blind to
    outcome and duration.
    """
    importance = _importance([task.run for task in tasks if isinstance(task, DetailsTask)])

    def rank(task: Task) -> tuple[float, ...]:
        if not isinstance(task, RunTask):
            return ()
        run = task.run
        if round.need is Need.STATE:
            return not run.is_key_lane, -run.created_at
        by_week = run.week.date() != first_week, -run.week.toordinal()
        if round.need is not Need.DETAILS:
            # The newest failures of the key lanes are those that block a release.
            by_age = (-run.created_at,) if run.is_key_lane else by_week
            return run.run_key in failing, not run.is_key_lane, *by_age
        if run.place <= MIN_SAMPLE:
            turn: float = run.place - MIN_SAMPLE  # Never above zero, so these come before all others.
        else:
            turn = run.place / importance.get(_peer_group(run), run.peers)
        order = (turn, *by_week) if round.levels_weeks else (*by_week, turn)
        return run.run_key in failing, run.is_chore, not run.is_key_lane, *order, run.run_key

    ordered = sorted(tasks, key=rank)
    if round.key_lanes_only:
        ordered = [
            task for task in ordered if isinstance(task, RunTask) and task.run.is_key_lane and not task.run.is_chore
        ]
    if round.scouting is not None:
        ordered = _first_few(ordered, round.scouting)
    return ordered[: math.ceil(max(0, min(allowance, len(ordered))))]


def _first_few(tasks: list[Task], pipelines: Collection[str]) -> list[Task]:
    """The first `MIN_SAMPLE` tasks of each of these pipelines."""
    taken: Counter[str] = Counter()
    few: list[Task] = []
    for task in tasks:
        if isinstance(task, RunTask) and task.run.pipeline in pipelines and taken[task.run.pipeline] < MIN_SAMPLE:
            taken[task.run.pipeline] += 1
            few.append(task)
    return few
