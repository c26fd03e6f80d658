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
MESSAGES_SHARE, EXTRAS_SHARE = 0.05, 0.05
WORTH_SCOUTING = {True: 150, False: 50}
"""Runs, by whether requests are ample. Stopping to look at the first answers takes as long as 150 requests."""
IMPORTANCE = {"peers_s": 0.6, "peers_failed": 0.3, "peers": 0.1}
"""How a week's sample is shared out: by runner time, failures and runs."""


@dataclass(frozen=True)
class Round:
    need: Need
    share: float = 1
    """Of the requests that are left when it begins."""
    key_lanes_only: bool = False
    with_follow_ups: bool = False
    scouting: Collection[str] | None = None
    """Only a few runs of each of these pipelines, to see what they are."""
    levels_weeks: bool = False
    """Every week gets its few runs before any gets more."""


def rounds(runs_lacking_details: int, requests_left: float, unknown: Mapping[str, int] | None = None) -> list[Round]:
    """`unknown` counts the runs of the pipelines of which no details are cached."""
    is_ample = requests_left > AMPLE_REQUESTS_PER_RUN * runs_lacking_details
    large = [name for name, runs in (unknown or {}).items() if runs > WORTH_SCOUTING[is_ample]]
    scouting = [Round(Need.DETAILS, with_follow_ups=is_ample, scouting=large)] if large else []
    if is_ample:
        return [*scouting, Round(Need.DETAILS, with_follow_ups=True), Round(Need.MESSAGES)]
    # Messages and extras get a share, so that they neither starve the sample nor wait for ever.
    side = [Round(Need.MESSAGES, MESSAGES_SHARE), Round(Need.EXTRAS, EXTRAS_SHARE)]
    return [Round(Need.DETAILS, key_lanes_only=True), *side, *scouting, Round(Need.DETAILS), Round(Need.MESSAGES)]


def _group(run: CachedRun) -> tuple[Any, ...]:
    return run.week, run.server, run.pipeline, run.lane, run.peers


def _importance(runs: list[CachedRun]) -> dict[tuple[Any, ...], float]:
    """Of each pipeline and sampled lane within its week."""
    groups = {_group(run): run for run in runs if not run.is_key_lane and not run.is_chore}
    totals: Counter[tuple[Any, str]] = Counter()
    for run in groups.values():
        totals.update({(run.week, name): getattr(run, name) for name in IMPORTANCE})
    return {
        key: sum(weight * getattr(run, name) / (totals[run.week, name] or 1) for name, weight in IMPORTANCE.items())
        for key, run in groups.items()
    }


def plan(tasks: list[Task], round: Round, allowance: float, first_week: date, failing: Collection[int]) -> list[Task]:
    """Any first part of the details is a stratified random sample.

    Each pipeline, lane and week first gets the few runs that an estimate needs, then a share by its importance. Within
    it, the order is blind to outcome and duration.
    """
    importance = _importance([task.run for task in tasks if isinstance(task, DetailsTask)])

    def rank(task: Task) -> tuple[float, ...]:
        if not isinstance(task, RunTask):
            return ()
        run = task.run
        if round.need is Need.STATE:
            return not run.is_key_lane, -run.created_at
        by_week = run.week.date() != first_week, -run.week.toordinal()
        if round.need is not Need.DETAILS:  # The newest failures of the key lanes are those that block a release.
            return run.run_key in failing, not run.is_key_lane, *((-run.created_at,) if run.is_key_lane else by_week)
        turn = run.place - MIN_SAMPLE if run.place <= MIN_SAMPLE else run.place / importance.get(_group(run), run.peers)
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
    taken: Counter[str] = Counter()
    few: list[Task] = []
    for task in tasks:
        if isinstance(task, RunTask) and task.run.pipeline in pipelines and taken[task.run.pipeline] < MIN_SAMPLE:
            taken[task.run.pipeline] += 1
            few.append(task)
    return few
