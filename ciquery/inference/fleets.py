"""Which runners are lasting machines, and which pools share them?"""

import re
from collections import Counter
from dataclasses import dataclass, field

from ciquery.core.config import Project
from ciquery.core.text import first_few, matches, plural
from ciquery.inference.guess import NEARLY_ALL, NOTABLE_SHARE, Guess
from ciquery.model.rows import HOSTED_POOL, Json

MANY_JOBS = 20
"""A runner that took so many is a machine, whatever the others in its pool are."""


@dataclass
class Fleet:
    """Machines that are linked by the pools which they serve."""

    project: str
    pools_of: dict[str, set[str]]
    """By machine."""
    jobs: int
    own_pools: set[str] = field(default_factory=set)
    """The pools that hardly any other runner serves."""

    @property
    def pools(self) -> list[str]:
        return sorted(set().union(*self.pools_of.values()))

    @property
    def name(self) -> str:
        return (
            self.pools[0] if len(self.pools) == 1 else first_few(sorted(self.pools_of), most=2).replace(", and", " and")
        )

    def machines_of(self, pool: str) -> list[str]:
        return sorted(machine for machine, pools in self.pools_of.items() if pool in pools)

    def guess(self) -> Guess:
        machines = sorted(self.pools_of)
        decision = f"is a fleet of {plural(len(machines), 'lasting machine')}, for {plural(len(self.pools), 'pool')}"
        reason = "Each of these runners took job after job, one at a time, and they serve the same pools."
        return Guess("fleet", self.name, decision, reason, "not_machines", machines, self.jobs)


def fleets_of(project: Project, served: list[Json], jobs_by_pool: dict[str, int]) -> list[Fleet]:
    """`served` has, for each runner that took several jobs and each of its pools: `jobs`, and how many of those
    began while it had another (`overlaps`).
    """
    jobs, overlaps, by_recurring = Counter[str](), Counter[str](), Counter[str]()
    for row in served:
        jobs[row["runner"]] += row["jobs"]
        overlaps[row["runner"]] += row["overlaps"]
        by_recurring[row["pool"]] += row["jobs"]
    fleets: list[Fleet] = []
    for row in served:
        runner, pool = row["runner"], row["pool"]
        # In a pool of runners that live for one job, a name recurs only by chance.
        is_lasting = jobs[runner] >= MANY_JOBS or by_recurring[pool] >= NEARLY_ALL * jobs_by_pool[pool]
        is_one = overlaps[runner] <= NOTABLE_SHARE * jobs[runner]
        if is_lasting and is_one and not re.fullmatch(HOSTED_POOL, pool) and not matches(runner, project.not_machines):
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
