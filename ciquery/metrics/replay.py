"""Plays real runs again, with other durations or more machines.

Each run starts when it really did. A job for a fleet takes the first free machine that has served its pool, first come
first served. Any other job waits as long as it really did.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from ciquery.metrics.run_graphs import Node, RunGraph, jobs_of

Pool = tuple[str, str | None]
"""A project and a pool."""


@dataclass(eq=False)
class Machine:
    """A machine as the replay sees it. Its times are seconds since the epoch."""

    pools: list[Pool]
    since: float
    until: float
    """It takes no job before `since` or after `until`."""
    handover_s: float
    """How long a job waits even for an idle machine."""
    away: list[tuple[float, float]] = field(default_factory=list)
    """It takes no job in these stretches either."""

    def available_at(self, now: float) -> float:
        """The end of the stretch for which it is away at this time, or `now` if it is not away."""
        return next((end for start, end in self.away if start <= now < end), now)


class _Waiting(NamedTuple):
    """A job in a pool's queue."""

    ready: float
    node: Node


@dataclass
class Replay:
    """A simulation of the graphs on the machines. It runs when it is created, and fills `finishes` and `waits`."""

    graphs: list[RunGraph]
    machines: list[Machine]
    seconds: Callable[[Node], float | None]
    """Gives how long a job runs, or None if the job is removed."""
    finishes: dict[Node, float] = field(default_factory=dict)
    waits: dict[Node, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._events: list[tuple[float, int, Callable[..., None], tuple[object, ...]]] = []
        self._order = count()
        self._queues: dict[Pool, deque[_Waiting]] = {
            pool: deque() for machine in self.machines for pool in machine.pools
        }
        self._idle: dict[Machine, None] = {}  # A set that keeps its order.
        self._followers: dict[Node, list[Node]] = {node: [] for graph in self.graphs for node in graph.nodes}
        self._unmet = {node: len(node.needs) for node in self._followers}
        self._pool_of = {node: (graph.run.project, node.pool) for graph, node in jobs_of(self.graphs)}
        for machine in self.machines:
            self._at(machine.since, self._free, machine)
        for graph, node in jobs_of(self.graphs):
            for other in node.needs:
                self._followers[other].append(node)
            if not node.needs:
                self._after(graph.begin, node)
        self._play()

    def _at(self, moment: float, action: Callable[..., None], *arguments: object) -> None:
        """Schedules the call `action(moment, *arguments)`."""
        heapq.heappush(self._events, (moment, next(self._order), action, arguments))

    def _play(self) -> None:
        while self._events:
            moment, _, action, arguments = heapq.heappop(self._events)
            action(moment, *arguments)
            if not self._events:
                self._start_stranded_jobs()

    def _start_stranded_jobs(self) -> None:
        """Starts the queued jobs whose machines are gone for good. Each waits as long as it really did."""
        for queue in self._queues.values():
            while queue:
                ready, node = queue.popleft()
                self._start(ready, ready + node.start - node.ready, node)

    def _after(self, moment: float, node: Node) -> None:
        """Schedules a job, once all that it needs has ended at this moment."""
        if self.seconds(node) is None:
            self._at(moment, self._finish, node)
        else:
            self._at(moment + node.lag_s, self._ready, node)

    def _ready(self, now: float, node: Node) -> None:
        """Queues a job for a machine. A job that no fleet serves waits as long as it really did."""
        pool = self._pool_of[node]
        if pool not in self._queues or node.queue_s is None:
            self._start(now, now + node.start - node.ready, node)
            return
        waiting = _Waiting(now, node)
        self._queues[pool].append(waiting)
        if node.never_served:  # The provider gives up on it after as long as it really did.
            self._at(now + node.queue_s, self._give_up, waiting)
        for machine in [idle for idle in self._idle if pool in idle.pools]:
            if self._queues[pool]:
                self._free(now, machine)

    def _give_up(self, now: float, waiting: _Waiting) -> None:
        ready, node = waiting
        if node not in self.waits:
            self._queues[self._pool_of[node]].remove(waiting)
            self.waits[node] = now - ready
            self._finish(now, node)

    def _free(self, now: float, machine: Machine) -> None:
        """Gives a free machine the job that has waited longest in its pools, or lets it idle."""
        self._idle.pop(machine, None)
        queues = (self._queues[pool] for pool in machine.pools)
        oldest_queue = min(queues, key=lambda queue: queue[0].ready if queue else math.inf)
        available_at = machine.available_at(now)
        if available_at > now:
            self._at(available_at, self._free, machine)
        elif now <= machine.until and oldest_queue:
            ready, node = oldest_queue.popleft()
            finish = self._start(ready, now + machine.handover_s, node)
            self._at(finish, self._free, machine)
        elif now <= machine.until:
            self._idle[machine] = None

    def _start(self, ready: float, start: float, node: Node) -> float:
        """Starts a job, and returns when it will end."""
        if node.queue_s is not None:
            self.waits[node] = start - ready
        finish = start + (self.seconds(node) or 0)
        self._at(finish, self._finish, node)
        return finish

    def _finish(self, now: float, node: Node) -> None:
        self.finishes[node] = now
        for follower in self._followers[node]:
            self._unmet[follower] -= 1
            if not self._unmet[follower]:
                self._after(now, follower)
