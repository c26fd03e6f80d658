"""What would a change gain? The real runs are replayed as they were, and then with the change."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import timedelta
from numbers import Integral, Real
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd

from ciquery.core.errors import UsageError
from ciquery.core.text import matches, percent, suggest
from ciquery.core.times import SECOND
from ciquery.inference.guess import BRIEF_S, NOTABLE_SHARE
from ciquery.metrics.common import frame_of
from ciquery.metrics.machines import fleets
from ciquery.metrics.pool_outages import absences
from ciquery.metrics.replay import Machine, Pool, Replay
from ciquery.metrics.run_graphs import Node, RunGraph, jobs_of, run_graphs
from ciquery.model.rows import Json
from ciquery.query import Query

WARM_UP = timedelta(days=1)
"""The replay begins this long before the selection, because earlier work may still occupy machines."""
STILL_THERE_S = 86_400
"""A machine that worked this close to the start or end of the history is taken to exist beyond it."""
MAX_MISS = 1 / 3
"""No prediction is made if the unchanged replay differs from reality by more than this share."""
MAX_MISSING = 0.25
"""No prediction is made if more than this share of a pipeline's runs lack their jobs."""
MAX_ADDED = 1_000
MAX_FACTOR = 1_000
_MISSING = "SELECT project, pipeline, avg(lacks_details::INT) AS share FROM runs WHERE uses_runners GROUP BY ALL"
_SELECTED = "SELECT run_key FROM runs"


def _check(name: str, given: Mapping[str, float], kind: type, most: float, example: str) -> None:
    """Raises a UsageError unless each value of the argument `name` is of this kind, and from 0 to `most`."""
    for key, value in given.items():
        if not isinstance(value, kind) or isinstance(value, bool) or not 0 <= value <= most:
            number = "whole number" if kind is Integral else "number"
            raise UsageError(f"{name} has {value!r} for {key!r}. Give a {number} from 0 to {most:,}, as in {example}.")


def _durations(graphs: list[RunGraph], factors: Mapping[str, float]) -> Callable[[Node], float | None]:
    """Returns a function that gives each job's time in a replay, or None if a factor of 0 removes the job.

    A job that never got a runner would have taken as long as it usually does.
    """
    ran = defaultdict(list)
    nodes = [node for graph in graphs for node in graph.nodes]
    for node in (node for node in nodes if node.has_run):
        ran[node.stable_job].append(node.running_s)
    names = {(node.job, node.stable_job, node.job_group) for node in nodes}
    factor_of: dict[tuple[str, str, str], float] = {}
    for pattern, factor in sorted(factors.items(), key=lambda item: "*" not in item[0]):  # An exact name wins.
        fitting = [job_names for job_names in names if any(matches(name, [pattern]) for name in job_names)]
        if not fitting:
            raise UsageError(f"No job in this selection is named {pattern!r}.{suggest(pattern, ran)}")
        factor_of |= dict.fromkeys(fitting, factor)
    usual = {job: median(seconds) for job, seconds in ran.items()}

    def seconds(node: Node) -> float | None:
        factor = factor_of.get((node.job, node.stable_job, node.job_group), 1)
        if not factor:
            return None
        running_s = usual.get(node.stable_job, 0) if node.never_served else node.running_s
        return running_s * factor

    return seconds


def _away(ran: list[Node], asking: list[Node]) -> list[tuple[float, float]]:
    """The stretches in which a machine did nothing, though jobs were `asking` for it. `ran` has its own jobs."""
    busy = [(round(node.start * SECOND), round(node.finish * SECOND)) for node in ran]
    waiting = [(round(node.ready * SECOND), round(node.start * SECOND)) for node in asking if node.queue_s]
    return [(start / SECOND, end / SECOND) for start, end in absences(busy, waiting)]


def _machines(query: Query, graphs: list[RunGraph]) -> dict[tuple[str, str], Machine]:
    """The fleets' machines, by project and name.

    Each exists from its first job to its last. One that worked on the first or last day exists beyond it.
    """
    by_runner, by_pool = defaultdict(list), defaultdict(list)
    for graph, node in jobs_of(graphs):
        by_runner[graph.run.project, node.runner if node.has_run else None].append(node)
        by_pool[graph.run.project, node.pool].append(node)
    first = min((graph.begin for graph in graphs), default=0)
    last = max((graph.end for graph in graphs), default=0)
    machines = {}
    for fleet in fleets(query):
        asked = [node for pool in fleet.pools for node in by_pool[fleet.project, pool]]
        waits = [node.queue_s for node in asked if node.queue_s is not None]
        handover_s = min(float(np.quantile(waits, 0.1)), BRIEF_S) if waits else 0
        for name, pools in fleet.pools_of.items():
            served: list[Pool] = [(fleet.project, pool) for pool in sorted(pools & fleet.own_pools)]
            ran = by_runner[fleet.project, name]
            if ran and served:
                since, until = min(node.start for node in ran), max(node.finish for node in ran)
                machines[fleet.project, name] = Machine(
                    pools=served,
                    since=since if since > first + STILL_THERE_S else 0,
                    until=until if until < last - STILL_THERE_S else math.inf,
                    handover_s=handover_s,
                    away=_away(ran, [node for pool in served for node in by_pool[pool]]),
                )
    return machines


def _more_machines(machines: dict[tuple[str, str], Machine], wanted: Mapping[str, int]) -> list[Machine]:
    """The wanted number of copies of each named machine. The copies are available all the time."""
    added = []
    for name, number in wanted.items():
        models = [machine for (_, runner), machine in machines.items() if runner == name]
        if not models:
            hint = suggest(name, (runner for _, runner in machines)) or " machines() lists them."
            raise UsageError(f"No lasting machine in this selection is named {name!r}.{hint}")
        for model in models:
            added += [Machine(model.pools, since=0, until=math.inf, handover_s=model.handover_s) for _ in range(number)]
    return added


class _Figures(NamedTuple):
    median_s: float | None
    """The median length of the runs that passed."""
    waited_h: float | None
    """The hours that all jobs waited for a runner."""


def _figures(graphs: list[RunGraph], replay: Replay | None) -> _Figures:
    """The figures of these runs in a replay or, without one, as they really were."""
    passed = [graph for graph in graphs if graph.is_whole_run and graph.run.outcome == "success"]
    queued = [node for graph in graphs for node in graph.nodes if node.queue_s is not None]
    if replay:
        lengths = [graph.length_s({node: replay.finishes[node] for node in graph.nodes}) for graph in passed]
        waited_s = sum(replay.waits.get(node, 0) for node in queued)
    else:
        lengths = [graph.length_s() for graph in passed]
        waited_s = sum(node.queue_s or 0 for node in queued)
    return _Figures(median_s=median(lengths) if lengths else None, waited_h=waited_s / 3600 if queued else None)


def _is_off(real: float | None, replayed: float | None, harmless: float) -> bool:
    """Whether the replayed figure misses the real one by too much. A difference up to `harmless` never does."""
    return real is not None and replayed is not None and abs(replayed - real) > max(MAX_MISS * real, harmless)


def _row(graphs: list[RunGraph], unchanged: Replay, changed: Replay, obstacle: str | None) -> Json:
    """The frame's row for one pipeline. `obstacle` is a reason that rules out any prediction."""
    real, replayed, after = _figures(graphs, None), _figures(graphs, unchanged), _figures(graphs, changed)
    jobs = sum(len(graph.nodes) for graph in graphs)
    is_off = {
        "run time": _is_off(real.median_s, replayed.median_s, harmless=BRIEF_S),
        "waiting": _is_off(real.waited_h, replayed.waited_h, harmless=jobs * BRIEF_S / 3600),
    }
    missed = " and ".join(name for name, off in is_off.items() if off)
    no_prediction = obstacle
    if missed and not obstacle:
        no_prediction = f"the unchanged replay misses the real {missed} by over a third"
    return {
        "project": graphs[0].run.project,
        "pipeline": graphs[0].run.pipeline,
        "is_changed": after != replayed,
        "median_s": real.median_s,
        "replayed_s": replayed.median_s,
        "after_s": None if obstacle or is_off["run time"] else after.median_s,
        "waited_h": real.waited_h,
        "replayed_waited_h": replayed.waited_h,
        "after_waited_h": None if obstacle or is_off["waiting"] else after.waited_h,
        "runs": len({graph.run.run_key for graph in graphs}),
        "no_prediction": no_prediction,
    }


def _hides_a_wait(graph: RunGraph, node: Node, grown: set[Pool]) -> bool:
    """Whether the job's wait for a machine is not known, but would change. `grown` are the pools with more machines."""
    has_waited = (graph.run.queue_s or 0) > NOTABLE_SHARE * graph.length_s()
    return node.created is None and (has_waited or (graph.run.project, node.pool) in grown)


def _projects_sharing_machines(query: Query) -> dict[str, set[str]]:
    """For each project that has a fleet, the other projects that use one of its machines."""
    machines_of: dict[str, set[str]] = defaultdict(set)
    for fleet in fleets(query.unfiltered()):
        machines_of[fleet.project].update(fleet.pools_of)
    return {
        project: {other for other in machines_of if other != project and machines_of[other] & names}
        for project, names in machines_of.items()
    }


def what_if(query: Query, durations: Mapping[str, float], add_runners: Mapping[str, int]) -> pd.DataFrame:
    _check("durations", durations, Real, MAX_FACTOR, '{"build": 0.5}')
    _check("add_runners", add_runners, Integral, MAX_ADDED, '{"gpu-1": 1}')
    replayed_work = query.without("job", "step")
    if fleets(query):  # Machines are shared, so the project's other work takes part too.
        replayed_work = replayed_work.without("pipeline", "lane", "branch").where(
            since=query.since and query.since - WARM_UP
        )
    graphs = replayed_work.shared(run_graphs)
    selected = {row["run_key"] for row in query.rows(_SELECTED)}
    machines = _machines(replayed_work, graphs)
    added = _more_machines(machines, add_runners)
    unchanged = Replay(graphs, list(machines.values()), _durations(graphs, {}))
    changed = unchanged
    if durations or added:
        changed = Replay(graphs, [*machines.values(), *added], _durations(graphs, durations))
    missing = {(row["project"], row["pipeline"]): row["share"] for row in replayed_work.rows(_MISSING)}
    pools = {pool for machine in machines.values() for pool in machine.pools}
    grown = {pool for machine in added for pool in machine.pools}
    by_pipeline: dict[tuple[str, str], list[RunGraph]] = defaultdict(list)
    on_machines, lacks_waits = set(), set()
    for graph in graphs:
        key = (graph.run.project, graph.run.pipeline)
        if graph.run.run_key in selected:
            by_pipeline[key].append(graph)
        fleet_jobs = [node for node in graph.nodes if (graph.run.project, node.pool) in pools]
        if fleet_jobs:
            on_machines.add(key)
        if any(_hides_a_wait(graph, node, grown) for node in fleet_jobs):
            lacks_waits.add(key)
    partners = _projects_sharing_machines(query)

    def obstacle(key: tuple[str, str]) -> str | None:
        """Why nothing can be predicted for this project and pipeline, if there is a reason."""
        project = key[0]
        sharing = [other for other in on_machines if other[0] == project] if key in on_machines else [key]
        worst = max(sorted(sharing), key=missing.__getitem__)
        if missing[worst] > MAX_MISSING:
            return f"{percent(missing[worst])} of the runs of {worst[1]} lack their job lists"
        if key in on_machines and partners[project]:
            return f"its machines also work for {min(partners[project])}; put both into one project of the config"
        return "it is not known how long its jobs waited for a machine" if key in lacks_waits else None

    rows = [_row(runs, unchanged, changed, obstacle(key)) for key, runs in sorted(by_pipeline.items())]
    numbers = "median_s replayed_s after_s waited_h replayed_waited_h after_waited_h"
    rows.sort(key=lambda row: (not row["is_changed"], -row["runs"] * (row["median_s"] or 0)))
    columns = f"project pipeline {numbers} runs is_changed no_prediction"
    frame = frame_of(rows, columns, float64=numbers, int64="runs", bool="is_changed")
    frame.attrs["changes"] = [f"{job} takes {percent(factor)} of its time" for job, factor in durations.items()]
    frame.attrs["changes"] += [f"{number} more like {runner}" for runner, number in add_runners.items()]
    return frame
