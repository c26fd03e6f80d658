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

from ciquery.metrics.run_graphs import Node, RunGraph, jobs_of

Pool = tuple[str, str | None]
"""A project and a pool."""


@dataclass(eq=False)
class Machine:
    pools: list[Pool]
    since: float
    until: float
    """It takes no job before or after these times."""
    handover_s: float
    """How long a job waits even for an idle machine."""
    away: list[tuple[float, float]] = field(default_factory=list)
    """It takes no job in these stretches either."""

    def is_back_at(self, now: float) -> float:
        return next((end for start, end in self.away if start <= now < end), now)


@dataclass
class Replay:
    graphs: list[RunGraph]
    machines: list[Machine]
    seconds: Callable[[Node], float | None]
    """How long a job runs. None if it is gone."""
    finishes: dict[Node, float] = field(default_factory=dict)
    waits: dict[Node, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._events: list[tuple[float, int, Callable[..., None], tuple[object, ...]]] = []
        self._order = count()
        self._queues: dict[Pool, deque[tuple[float, Node]]] = {
            pool: deque() for one in self.machines for pool in one.pools
        }
        self._idle: dict[Machine, None] = {}
        self._followers: dict[Node, list[Node]] = {node: [] for graph in self.graphs for node in graph.nodes}
        self._unmet = {node: len(node.needs) for node in self._followers}
        self._pool_of = {node: (one.run["project"], node.pool) for one in self.graphs for node in one.nodes}
        for machine in self.machines:
            self._at(machine.since, self._free, machine)
        for graph, node in jobs_of(self.graphs):
            for other in node.needs:
                self._followers[other].append(node)
            if not node.needs:
                self._after(graph.begin, node)
        self._play()

    def _at(self, moment: float, action: Callable[..., None], *arguments: object) -> None:
        heapq.heappush(self._events, (moment, next(self._order), action, arguments))

    def _play(self) -> None:
        while self._events:
            moment, _, action, arguments = heapq.heappop(self._events)
            action(moment, *arguments)
            if not self._events:  # The machines of these jobs are gone for good.
                for ready, node in (queue.popleft() for queue in self._queues.values() for _ in range(len(queue))):
                    self._start(ready, ready + node.start - node.ready, node)

    def _after(self, moment: float, node: Node) -> None:
        if self.seconds(node) is None:
            self._at(moment, self._finish, node)
        else:
            self._at(moment + node.lag_s, self._ready, node)

    def _ready(self, now: float, node: Node) -> None:
        pool = self._pool_of[node]
        if pool not in self._queues or node.queue_s is None:
            self._start(now, now + node.start - node.ready, node)
            return
        self._queues[pool].append((now, node))
        if node.never_served:  # The provider gives up on it after as long as it really did.
            self._at(now + node.queue_s, self._give_up, (now, node))
        for machine in [one for one in self._idle if pool in one.pools]:
            if self._queues[pool]:
                self._free(now, machine)

    def _give_up(self, now: float, waiting: tuple[float, Node]) -> None:
        ready, node = waiting
        if node not in self.waits:
            self._queues[self._pool_of[node]].remove(waiting)
            self.waits[node] = now - ready
            self._finish(now, node)

    def _free(self, now: float, machine: Machine) -> None:
        self._idle.pop(machine, None)
        queue = min((self._queues[pool] for pool in machine.pools), key=lambda own: own[0][0] if own else math.inf)
        if (back := machine.is_back_at(now)) > now:
            self._at(back, self._free, machine)
        elif now <= machine.until and queue:
            ready, node = queue.popleft()
            self._at(self._start(ready, now + machine.handover_s, node), self._free, machine)
        elif now <= machine.until:
            self._idle[machine] = None

    def _start(self, ready: float, start: float, node: Node) -> float:
        if node.queue_s is not None:
            self.waits[node] = start - ready
        self._at(finish := start + (self.seconds(node) or 0), self._finish, node)
        return finish

    def _finish(self, now: float, node: Node) -> None:
        self.finishes[node] = now
        for follower in self._followers[node]:
            self._unmet[follower] -= 1
            if not self._unmet[follower]:
                self._after(now, follower)
