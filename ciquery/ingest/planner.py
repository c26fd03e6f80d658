"""Decides what a budget is spent on first. It only sorts and counts: it makes no request and reads no file."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

from ciquery.model.rows import MIN_SAMPLE
from ciquery.providers.tasks import Need, RunTask, Task

AMPLE_REQUESTS_PER_RUN = 3
SIDE_SHARE = 0.05


@dataclass(frozen=True)
class Round:
    need: Need
    share: float = 1
    """Of the requests that are left when it begins."""
    key_lanes_only: bool = False
    with_follow_ups: bool = False


def rounds(runs_lacking_details: int, requests_left: float) -> list[Round]:
    if requests_left > AMPLE_REQUESTS_PER_RUN * runs_lacking_details:
        return [Round(Need.DETAILS, with_follow_ups=True), Round(Need.MESSAGES)]
    # Messages and extras get a share, so that they neither starve the sample nor wait for ever.
    side = [Round(Need.MESSAGES, SIDE_SHARE), Round(Need.EXTRAS, SIDE_SHARE)]
    return [Round(Need.DETAILS, key_lanes_only=True), *side, Round(Need.DETAILS), Round(Need.MESSAGES)]


def plan(tasks: list[Task], round: Round, allowance: float, first_week: date, failing: Collection[int]) -> list[Task]:
    """Any first part of the details is a stratified random sample, blind to outcome and duration.

    Each pipeline, lane and week first gets the few runs that an estimate needs, then its share of the rest.
    """

    def rank(task: Task) -> tuple[float, ...]:
        if not isinstance(task, RunTask):
            return ()
        run = task.run
        if round.need is Need.STATE:
            return not run.is_key_lane, -run.created_at
        turn = run.place - MIN_SAMPLE if run.place <= MIN_SAMPLE else run.place / run.peers
        in_week = (turn, run.run_key) if round.need is Need.DETAILS else ()
        if round.need is Need.MESSAGES and run.is_key_lane:  # The newest failures are those that block a release.
            return run.run_key in failing, False, -run.created_at
        by_week = run.week.date() != first_week, -run.week.toordinal()
        return run.run_key in failing, not run.is_key_lane, *by_week, *in_week

    if round.key_lanes_only:
        tasks = [task for task in tasks if isinstance(task, RunTask) and task.run.is_key_lane]
    return sorted(tasks, key=rank)[: math.ceil(max(0, min(allowance, len(tasks))))]
