"""Each attempt of a run as a graph: its jobs, and those for which each had to wait.

A job needs another if the workflow's file says so. Where that is not known, it needs every job that had ended before
it was created, in this run and in nearly all others. That may be more than it really needs, so a gain is rather too
small than too large. Jobs that only sum up or wait for others are left out, so that they hide no real one.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ciquery.inference.guess import NEARLY_ALL
from ciquery.query import Query
from ciquery.query.declared import needs_of

CLOCK_SLACK_S = 2
"""The provider's times may be off by this much."""
AT_ONCE_S = 5
"""A job that is created this soon after another one ended is taken to have waited for it."""
_TIMED = "duration_s IS NOT NULL OR never_served OR (outcome = 'success' AND finished_at > started_at)"
_JOBS = f"""
    SELECT run_key, attempt, job_id, job, stable_job, job_group, pool, runner, is_gate,
           duration_s IS NOT NULL AS has_run, outcome = 'success' AS has_passed, never_served,
           if(created_at <= started_at OR never_served, epoch(created_at), NULL) AS created,
           epoch(if(never_served, finished_at, started_at)) AS start, epoch(finished_at) AS finish, queue_s
    FROM jobs WHERE ({_TIMED}) AND NOT is_copy IS true AND coalesce(started_at, created_at) <= finished_at
    ORDER BY run_key, attempt, coalesce(created, start), finish, job_id"""
_RUNS = """
    SELECT run_key, run_id, project, pipeline, lane, outcome, rerun, has_details, did_work, is_refused, is_chore, url,
           created_at, epoch(if(attempt > 1 AND NOT rerun, reported_started_at, created_at)) AS begin, queue_s
    FROM runs WHERE job_count > 0"""


class GraphRun(NamedTuple):
    """The run that a graph belongs to: a row of `_RUNS`."""

    run_key: int
    run_id: str
    project: str
    pipeline: str
    lane: str
    outcome: str
    rerun: bool
    has_details: bool
    did_work: bool | None
    is_refused: bool
    is_chore: bool
    url: str | None
    created_at: datetime | None
    begin: float | None
    """When it was created or, if it had to be approved, when it started. In seconds since the epoch."""
    queue_s: float | None


@dataclass(slots=True, eq=False)
class Node:
    """One try of a job. Its times are seconds since the epoch. The fields up to `queue_s` are columns of `_JOBS`."""

    job_id: str
    job: str
    stable_job: str
    job_group: str
    pool: str | None
    runner: str | None
    is_gate: bool
    has_run: bool
    """False if it waited for a person, or for a runner that never came."""
    has_passed: bool
    never_served: bool
    created: float | None
    start: float
    finish: float
    queue_s: float | None
    needs: list["Node"] = field(default_factory=list)
    """The jobs that had to end before it could begin."""
    lag_s: float = 0
    """The time from the end of the last job that it needs, or from the run's start, until it was ready."""

    @property
    def ready(self) -> float:
        """When it began to wait for a runner. If that is not known, when it started."""
        return self.start if self.created is None else self.created

    @property
    def running_s(self) -> float:
        return self.finish - self.start


@dataclass(eq=False)
class RunGraph:
    """One attempt of a run. Its times are seconds since the epoch."""

    run: GraphRun
    attempt: int
    nodes: list[Node]
    """Its jobs, without gates. Each comes after those that it needs."""
    begin: float
    end: float

    @property
    def is_whole_run(self) -> bool:
        """Whether it is the only attempt of a run that did its work, and all its jobs are known."""
        run = self.run
        return run.has_details and not run.rerun and run.did_work is not False and not run.is_refused

    @functools.cached_property
    def last(self) -> Node:
        """The job that ended last. One that only waited for a person counts only if there is no other."""
        return max(self.nodes, key=lambda node: (node.has_run or node.never_served, node.finish))

    @functools.cached_property
    def path(self) -> list[Node]:
        """The chain of jobs that decided when it ended."""
        path = [self.last]
        while path[-1].needs:
            path.append(max(path[-1].needs, key=lambda node: node.finish))
        return path[::-1]

    def length_s(self, finishes: dict[Node, float] | None = None) -> float:
        """How long the attempt would take if its jobs ended at these times. Without them, how long it really took."""
        if not finishes:
            return self.end - self.begin
        return self.length_s() + max(finishes.values()) - max(node.finish for node in self.nodes)

    def length_without(self, job_group: str) -> float:
        """How long the attempt would take if this job, or group of shards, took no time at all."""
        finishes: dict[Node, float] = {}
        for node in self.nodes:
            ready = max(map(finishes.__getitem__, node.needs), default=self.begin)
            finishes[node] = ready if node.job_group == job_group else ready + node.lag_s + node.finish - node.ready
        return self.length_s(finishes)


def jobs_of(graphs: list[RunGraph]) -> Iterator[tuple[RunGraph, Node]]:
    return ((graph, node) for graph in graphs for node in graph.nodes)


def _ended_before(nodes: list[Node]) -> np.ndarray:
    """At [i, j]: for how many seconds job j had ended when job i was ready. It is negative if it had not."""
    waits = np.subtract.outer([node.ready for node in nodes], [node.finish for node in nodes]) + CLOCK_SLACK_S
    is_earlier = np.subtract.outer([node.ready for node in nodes], [node.start for node in nodes]) > 0
    return np.where(is_earlier & np.tri(len(nodes), k=-1, dtype=bool), waits, -1)


def _link(graphs: list[RunGraph], declared_needs: Callable[[str, str], bool | None]) -> None:
    """Sets `needs` and `lag_s` of every job. The graphs must be of one pipeline."""
    names = {node.stable_job for graph in graphs for node in graph.nodes}
    index_of = {name: index for index, name in enumerate(names)}
    # At [i, j]: how many attempts had both jobs, and in how many of those job j had ended when job i was ready.
    together, before = np.zeros((2, len(names), len(names)), np.int32)
    with_gaps = [(graph, _ended_before(graph.nodes)) for graph in graphs if len(graph.nodes) > 1]
    cells = {}
    for graph, gaps in with_gaps:
        indexes = [index_of[node.stable_job] for node in graph.nodes]
        cells[graph] = np.ix_(indexes, indexes)
        together[cells[graph]] += 1
        before[cells[graph]] += gaps >= 0
    is_usual = before >= NEARLY_ALL * together
    for graph, gaps in with_gaps:
        nodes = graph.nodes
        usual = is_usual[cells[graph]]
        for later, earlier in zip(*np.nonzero(gaps >= 0), strict=True):
            node, other = nodes[later], nodes[earlier]
            is_needed = declared_needs(node.job, other.job)
            if is_needed is None:
                is_at_once = node.created is not None and gaps[later, earlier] <= AT_ONCE_S + CLOCK_SLACK_S
                is_needed = usual[later, earlier] or is_at_once
            if is_needed:
                node.needs.append(other)
    for graph, node in jobs_of(graphs):
        node.lag_s = node.ready - max((other.finish for other in node.needs), default=graph.begin)


def run_graphs(query: Query) -> list[RunGraph]:
    """A graph for each attempt of the selected runs. The job and step filters do not apply: a path needs all jobs."""
    query = query.without("job", "step")
    runs = {row["run_key"]: GraphRun(**row) for row in query.rows(_RUNS)}
    jobs = query.fetch(_JOBS)
    by_pipeline: dict[tuple[str, str], list[RunGraph]] = {}
    rows = zip(*(column.to_pylist() for column in jobs.columns), strict=True)
    for (run_key, attempt), job_rows in groupby(rows, lambda row: row[:2]):
        run = runs.get(run_key)
        nodes = [Node(*row[2:]) for row in job_rows]
        without_gates = [node for node in nodes if not node.is_gate]
        if run and without_gates:
            first = nodes[0].ready
            begin = min(first, run.begin or first) if attempt == 1 or not run.rerun else first
            graph = RunGraph(run, attempt, without_gates, begin=begin, end=max(node.finish for node in nodes))
            by_pipeline.setdefault((run.project, run.pipeline), []).append(graph)
    declared = query.declared
    for pipeline, graphs in by_pipeline.items():
        _link(graphs, needs_of(declared.get(pipeline, [])))
    return [graph for graphs in by_pipeline.values() for graph in graphs]
