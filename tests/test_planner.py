"""The planner alone: no server and no cache."""

import math
from collections import Counter
from datetime import date, datetime

from ciquery.ingest.planner import Round, plan, rounds
from ciquery.providers.github.tasks import Jobs
from ciquery.providers.tasks import CachedRun, Need

LAST_WEEK = date(2026, 3, 9)
DETAILS = Round(Need.DETAILS)


def group(name, size, monday="2026-03-09", is_key_lane=False):
    blank = dict.fromkeys(CachedRun._fields) | {"week": datetime.fromisoformat(monday), "is_key_lane": is_key_lane}
    blank |= {"run_id": name, "pipeline": name, "peers": size, "peers_s": size, "peers_failed": 0, "is_chore": False}
    return [Jobs(None, CachedRun(**blank | {"place": n, "run_key": ord(name) * 1000 + n})) for n in range(1, size + 1)]


def names(tasks, allowance=math.inf, round=DETAILS, failing=()):
    return "".join(task.run.run_id for task in plan(tasks, round, allowance, LAST_WEEK, failing))


def test_key_lanes_then_the_last_complete_week_then_the_newest_and_what_failed_before_last():
    tasks = (
        group("d", 1, "2026-03-02") + group("c", 1, "2026-03-16") + group("b", 1) + group("a", 1, "2026-02-02", True)
    )
    assert names(tasks) == "abcd"
    assert names(tasks, failing={tasks[-1].run.run_key}) == "bcda"
    assert names(tasks, round=Round(Need.DETAILS, key_lanes_only=True)) == "a"
    assert (names(tasks, 2), names(tasks, 0), names(tasks, -3)) == ("ab", "", "")


def test_each_group_gets_five_and_then_its_share():
    tasks = group("a", 200) + group("b", 20) + group("c", 2)
    assert Counter(names(tasks, 12)) == {"a": 5, "b": 5, "c": 2}
    assert Counter(names(tasks, 112)) == {"a": 100, "b": 10, "c": 2}


def test_only_a_tight_budget_is_split_into_shares():
    assert [item.share for item in rounds(100, 301)] == [1, 1]
    assert [(item.need, item.share) for item in rounds(100, 300) if item.share < 1] == [
        (Need.MESSAGES, 0.05),
        (Need.EXTRAS, 0.05),
    ]
