"""False alarms on simulated machines, and the speed of the critical path and the replay.

Usage: python -m benchmarks.fleets [CACHE WEEK], where CACHE holds a real history and WEEK is one of its weeks.
"""

import sys
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import median

import ciquery
from benchmarks.measure import measure, new_facts
from ciquery.core.times import Period
from ciquery.ingest.importer import import_files
from ciquery.metrics.machines import pairs_beyond_chance
from tests.fleets import busy_fleet, save

MACHINES = [f"machine-{number}" for number in range(6)]
BOTH = """
import ciquery
week = ciquery.open({cache!r}).where(since={since!r}, until={until!r})
week.what_if(durations={{week.critical_path()["job"][0]: 0.5}})"""


def simulated_tries(seed: int, bad_rate: float | None = None) -> list[dict]:
    """Twenty jobs with 200 tries each, and spells in which one fails everywhere. Machines come and go."""
    random, jobs = Random(seed), []
    present = [random.sample(MACHINES, random.randrange(2, 6)) for _ in range(5)]
    for number in range(20):
        rate, spell, tries = random.choice((0.01, 0.05, 0.2, 0.5)), random.randrange(400), []
        for place in range(200):
            runner = random.choice(present[place // 40])
            is_bad = bad_rate and number == 0 and runner == present[2][0]
            chance = 0.95 if spell <= place < spell + 25 else bad_rate if is_bad else 0.02 if number == 0 else rate
            tries.append({"runner": runner, "failed": random.random() < chance, "change": place})
        jobs.append({"project": "p", "job": number, "tries": tries})
    return jobs


def alarms(histories: int, bad_rate: float | None = None) -> int:
    machines = {("p", machine) for machine in MACHINES}
    return sum(bool(pairs_beyond_chance(simulated_tries(seed, bad_rate), machines)) for seed in range(histories))


def seconds_for(runs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        import_files([save(busy_fleet(runs), Path(folder, "runs.json"))], Path(folder, "cache"))
        (history := ciquery.open(Path(folder, "cache"))).runs()
        start = time.perf_counter()
        history.critical_path(), history.what_if(add_runners={"box-0": 1})
        return time.perf_counter() - start


def over_the_report(cache: str, week: str) -> float:
    period = Period.parse(week)
    with tempfile.TemporaryDirectory() as out:
        report = measure("-m", "ciquery", "report", "--data", cache, "--week", week, "--out", out)
    return measure("-c", BOTH.format(cache=cache, since=week, until=str(period.shifted(1)))).seconds / report.seconds


if __name__ == "__main__":
    print(f"Simulated histories of equal machines with a bad pair: {alarms(1000)} of 1000")
    print(f"With a machine that fails one job nine times in ten: {alarms(200, 0.9)} of 200")
    with new_facts():
        print(f"Ten times the jobs: {median(seconds_for(20_000) / seconds_for(2_000) for _ in range(3)):.1f} x")
        if sys.argv[1:]:
            ratios = [over_the_report(*sys.argv[1:]) for _ in range(4)][1:]  # The first works out the facts.
            print(f"The path and a replay: {median(ratios):.2f} x the report")
