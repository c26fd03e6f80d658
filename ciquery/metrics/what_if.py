"""What would a change gain? The real runs are replayed as they were, and then with the change."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import timedelta
from numbers import Integral, Real
from statistics import median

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
"""The work of this time before the selection still holds machines in it."""
STILL_THERE_S = 86_400
MAX_MISS, MAX_MISSING, MAX_ADDED = 1 / 3, 0.25, 1_000
_MISSING = "SELECT project, pipeline, avg(lacks_details::INT) AS share FROM runs WHERE uses_runners GROUP BY ALL"
_SELECTED = "SELECT run_key FROM runs"


def _check(name: str, given: Mapping[str, float], kind: type, most: float, example: str) -> None:
    for key, value in given.items():
        if not isinstance(value, kind) or isinstance(value, bool) or not 0 <= value <= most:
            number = "whole number" if kind is Integral else "number"
            raise UsageError(f"{name} has {value!r} for {key!r}. Give a {number} from 0 to {most:,}, as in {example}.")


def _durations(graphs: list[RunGraph], factors: Mapping[str, float]) -> Callable[[Node], float | None]:
    """A job that never got a runner would have taken as long as it usually does."""
    ran = defaultdict(list)
    nodes = [node for graph in graphs for node in graph.nodes]
    for node in (node for node in nodes if node.has_run):
        ran[node.stable_job].append(node.running_s)
    names = {(node.job, node.stable_job, node.job_group) for node in nodes}
    factor_of: dict[tuple[str, str, str], float] = {}
    for pattern, factor in sorted(factors.items(), key=lambda item: "*" not in item[0]):  # An exact name wins.
        if not (fitting := [own for own in names if any(matches(name, [pattern]) for name in own)]):
            raise UsageError(f"No job in this selection is named {pattern!r}.{suggest(pattern, ran)}")
        factor_of |= dict.fromkeys(fitting, factor)
    usual = {job: median(seconds) for job, seconds in ran.items()}

    def seconds(node: Node) -> float | None:
        factor = factor_of.get((node.job, node.stable_job, node.job_group), 1)
        return (usual.get(node.stable_job, 0) if node.never_served else node.running_s) * factor if factor else None

    return seconds


def _away(own: list[Node], asking: list[Node]) -> list[tuple[float, float]]:
    """When a machine that ran its `own` jobs stood still, though others were `asking` for it."""
    busy = [(round(node.start * SECOND), round(node.finish * SECOND)) for node in own]
    waiting = [(round(node.ready * SECOND), round(node.start * SECOND)) for node in asking if node.queue_s]
    return [(start / SECOND, end / SECOND) for start, end in absences(busy, waiting)]


def _machines(query: Query, graphs: list[RunGraph]) -> dict[tuple[str, str], Machine]:
    """Each is there from its first job to its last. One that worked on the first or last day is there beyond it."""
    by_runner, by_pool = defaultdict(list), defaultdict(list)
    for graph, node in jobs_of(graphs):
        by_runner[graph.run["project"], node.runner if node.has_run else None].append(node)
        by_pool[graph.run["project"], node.pool].append(node)
    first, last = min((one.begin for one in graphs), default=0), max((one.end for one in graphs), default=0)
    machines = {}
    for fleet in fleets(query):
        asked = [node for pool in fleet.pools for node in by_pool[fleet.project, pool]]
        waits = [node.queue_s for node in asked if node.queue_s is not None]
        handover_s = min(float(np.quantile(waits, 0.1)), BRIEF_S) if waits else 0
        for name, pools in fleet.pools_of.items():
            served: list[Pool] = [(fleet.project, pool) for pool in sorted(pools & fleet.own_pools)]
            if (own := by_runner[fleet.project, name]) and served:
                since, until = min(node.start for node in own), max(node.finish for node in own)
                machines[fleet.project, name] = Machine(
                    served,
                    since if since > first + STILL_THERE_S else 0,
                    until if until < last - STILL_THERE_S else math.inf,
                    handover_s,
                    _away(own, [node for pool in served for node in by_pool[pool]]),
                )
    return machines


def _more_machines(machines: dict[tuple[str, str], Machine], wanted: Mapping[str, int]) -> list[Machine]:
    """They are there all the time."""
    added = []
    for name, number in wanted.items():
        if not (models := [machine for (_, own), machine in machines.items() if own == name]):
            known = suggest(name, (own for _, own in machines)) or " machines() lists them."
            raise UsageError(f"No lasting machine in this selection is named {name!r}.{known}")
        added += [Machine(model.pools, 0, math.inf, model.handover_s) for model in models for _ in range(number)]
    return added


def _figures(graphs: list[RunGraph], replay: Replay | None) -> tuple[float | None, float | None]:
    """The median length of the passed runs, and the hours that all jobs waited."""
    passed = [graph for graph in graphs if graph.is_whole_run and graph.run["outcome"] == "success"]
    lengths = [one.length_s({node: replay.finishes[node] for node in one.nodes} if replay else None) for one in passed]
    known = [node for graph in graphs for node in graph.nodes if node.queue_s is not None]
    waits = (replay.waits.get(node, 0) if replay else node.queue_s or 0 for node in known)
    return median(lengths) if lengths else None, sum(waits) / 3600 if known else None


def _is_off(real: float | None, replayed: float | None, harmless: float) -> bool:
    return real is not None and replayed is not None and abs(replayed - real) > max(MAX_MISS * real, harmless)


def _row(graphs: list[RunGraph], unchanged: Replay, changed: Replay, obstacle: str | None) -> Json:
    (real_s, real_h), (replayed_s, replayed_h), (after_s, after_h) = (
        _figures(graphs, one) for one in (None, unchanged, changed)
    )
    jobs = sum(len(graph.nodes) for graph in graphs)
    is_off = {
        "run time": _is_off(real_s, replayed_s, BRIEF_S),
        "waiting": _is_off(real_h, replayed_h, jobs * BRIEF_S / 3600),
    }
    missed = " and ".join(name for name, off in is_off.items() if off)
    return {name: graphs[0].run[name] for name in ("project", "pipeline")} | {
        "is_changed": (after_s, after_h) != (replayed_s, replayed_h),
        "median_s": real_s,
        "replayed_s": replayed_s,
        "after_s": None if obstacle or is_off["run time"] else after_s,
        "waited_h": real_h,
        "replayed_waited_h": replayed_h,
        "after_waited_h": None if obstacle or is_off["waiting"] else after_h,
        "runs": len({graph.run["run_key"] for graph in graphs}),
        "no_prediction": obstacle
        or (f"the unchanged replay misses the real {missed} by over a third" if missed else None),
    }


def _hides_a_wait(graph: RunGraph, node: Node, grown: set[Pool]) -> bool:
    """The job's wait for a machine is not known, but would change."""
    has_waited = (graph.run["queue_s"] or 0) > NOTABLE_SHARE * graph.length_s()
    return node.created is None and (has_waited or (graph.run["project"], node.pool) in grown)


def what_if(query: Query, durations: Mapping[str, float], add_runners: Mapping[str, int]) -> pd.DataFrame:
    _check("durations", durations, Real, 1_000, '{"build": 0.5}')
    _check("add_runners", add_runners, Integral, MAX_ADDED, '{"gpu-1": 1}')
    # Machines are shared, so the project's other work takes part too.
    whole = query.without("pipeline", "lane", "branch", "job", "step").where(
        since=query.since and query.since - WARM_UP
    )
    whole = whole if fleets(query) else query.without("job", "step")
    graphs, selected = whole.shared(run_graphs), {row["run_key"] for row in query.rows(_SELECTED)}
    machines = _machines(whole, graphs)
    added = _more_machines(machines, add_runners)
    unchanged = Replay(graphs, list(machines.values()), _durations(graphs, {}))
    changed = (
        Replay(graphs, [*machines.values(), *added], _durations(graphs, durations)) if durations or added else unchanged
    )
    missing = {(row["project"], row["pipeline"]): row["share"] for row in whole.rows(_MISSING)}
    pools, grown = ({pool for one in own for pool in one.pools} for own in (machines.values(), added))
    by_pipeline: dict[tuple[str, str], list[RunGraph]] = defaultdict(list)
    on_machines, lacks_waits = set(), set()
    for graph in graphs:
        key = project, _ = graph.run["project"], graph.run["pipeline"]
        by_pipeline[key] += [graph] if graph.run["run_key"] in selected else []
        on_machines |= {key for node in graph.nodes if (project, node.pool) in pools}
        lacks_waits |= {
            key for node in graph.nodes if (project, node.pool) in pools and _hides_a_wait(graph, node, grown)
        }

    everywhere = {fleet.project: set[str]() for fleet in fleets(query.unfiltered())}
    for fleet in fleets(query.unfiltered()):
        everywhere[fleet.project] |= set(fleet.pools_of)
    partners = {one: {other for other in everywhere if everywhere[other] & own} for one, own in everywhere.items()}

    def obstacle(key: tuple[str, str]) -> str | None:
        sharing = [other for other in on_machines if other[0] == key[0]] if key in on_machines else [key]
        if (share := missing[worst := max(sharing, key=missing.__getitem__)]) > MAX_MISSING:
            return f"{percent(share)} of the runs of {worst[1]} lack their job lists"
        if key in on_machines and (others := sorted(partners[key[0]] - {key[0]})):
            return f"its machines also work for {others[0]}; put both into one project of the config"
        return "it is not known how long its jobs waited for a machine" if key in lacks_waits else None

    rows = [_row(own, unchanged, changed, obstacle(key)) for key, own in sorted(by_pipeline.items()) if own]
    numbers = "median_s replayed_s after_s waited_h replayed_waited_h after_waited_h"
    rows.sort(key=lambda row: (not row["is_changed"], -row["runs"] * (row["median_s"] or 0)))
    columns = f"project pipeline {numbers} runs is_changed no_prediction"
    frame = frame_of(rows, columns, float64=numbers, int64="runs", bool="is_changed")
    frame.attrs["changes"] = [f"{job} takes {percent(factor)} of its time" for job, factor in durations.items()]
    frame.attrs["changes"] += [f"{number} more like {runner}" for runner, number in add_runners.items()]
    return frame
