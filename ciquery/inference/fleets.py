"""Which runners are lasting machines, and which pools share them?"""

import re
from collections import Counter
from dataclasses import dataclass, field

from ciquery.core.config import Project
from ciquery.core.text import first_few, matches, plural
from ciquery.inference.guess import NEARLY_ALL, NOTABLE_SHARE, Guess
from ciquery.model.rows import HOSTED_POOL, Json

MANY_JOBS = 20
"""A runner that took this many jobs is a machine, whatever the others in its pool are."""


@dataclass
class Fleet:
    """Machines that are linked by the pools which they serve."""

    project: str
    pools_of: dict[str, set[str]]
    """The pools that each machine serves."""
    jobs: int
    own_pools: set[str] = field(default_factory=set)
    """The pools that hardly any other runner serves."""

    @property
    def pools(self) -> list[str]:
        return sorted(set().union(*self.pools_of.values()))

    @property
    def name(self) -> str:
        if len(self.pools) == 1:
            return self.pools[0]
        return first_few(sorted(self.pools_of), most=2).replace(", and", " and")

    def machines_of(self, pool: str) -> list[str]:
        return sorted(machine for machine, pools in self.pools_of.items() if pool in pools)

    def guess(self) -> Guess:
        machines = sorted(self.pools_of)
        decision = f"is a fleet of {plural(len(machines), 'lasting machine')}, for {plural(len(self.pools), 'pool')}"
        reason = "Each of these runners took job after job, one at a time, and they serve the same pools."
        return Guess("fleet", self.name, decision, reason, key="not_machines", value=machines, runs=self.jobs)


def fleets_of(project: Project, served: list[Json], jobs_by_pool: dict[str, int]) -> list[Fleet]:
    """The project's fleets, in the order of their names.

    `served` has a row for each `runner` that took several jobs and each `pool` that it served. The row gives the number
    of `jobs`, and how many of those began while the runner had another (`overlaps`).
    """
    jobs_by_runner = Counter[str]()
    overlaps_by_runner = Counter[str]()
    jobs_on_recurring_runners = Counter[str]()
    for row in served:
        jobs_by_runner[row["runner"]] += row["jobs"]
        overlaps_by_runner[row["runner"]] += row["overlaps"]
        jobs_on_recurring_runners[row["pool"]] += row["jobs"]
    fleets: list[Fleet] = []
    for row in served:
        runner, pool = row["runner"], row["pool"]
        # In a pool of runners that live for one job, a name recurs only by chance.
        do_runners_recur = jobs_on_recurring_runners[pool] >= NEARLY_ALL * jobs_by_pool[pool]
        is_lasting = jobs_by_runner[runner] >= MANY_JOBS or do_runners_recur
        takes_one_job_at_a_time = overlaps_by_runner[runner] <= NOTABLE_SHARE * jobs_by_runner[runner]
        is_ruled_out = re.fullmatch(HOSTED_POOL, pool) or matches(runner, project.not_machines)
        if is_lasting and takes_one_job_at_a_time and not is_ruled_out:
            joined = Fleet(project.name, {runner: {pool}}, row["jobs"])
            for other in [fleet for fleet in fleets if runner in fleet.pools_of or pool in fleet.pools]:
                fleets.remove(other)
                joined.jobs += other.jobs
                for machine, pools in other.pools_of.items():
                    joined.pools_of.setdefault(machine, set()).update(pools)
            fleets.append(joined)
    for fleet in fleets:
        on_machines = Counter[str]()
        for row in (row for row in served if row["pool"] in fleet.pools_of.get(row["runner"], ())):
            on_machines[row["pool"]] += row["jobs"]
        fleet.own_pools = {pool for pool, count in on_machines.items() if count >= NEARLY_ALL * jobs_by_pool[pool]}
    return sorted(fleets, key=lambda fleet: fleet.name)
