"""Which jobs and steps decide how long a run takes, and how much could be gained from each?"""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median

import pandas as pd
import pyarrow as pa

from ciquery.metrics.common import choose, frame_of
from ciquery.metrics.run_graphs import RunGraph, run_graphs
from ciquery.model.rows import Json
from ciquery.query import Query

_STEPS = """
    SELECT run_key, job_id, stable_step AS step, sum(duration_s) AS seconds
    FROM named_steps SEMI JOIN on_path USING (run_key, job_id, attempt)
    WHERE duration_s IS NOT NULL AND NOT is_group GROUP BY ALL ORDER BY ALL"""
Steps = dict[tuple[int, str], list[Json]]


@dataclass
class _Visit:
    """One job or step on one run's path."""

    starts_at_s: float
    gain_s: float
    waiting_s: float | None = None
    running_s: float = 0


def _visits(graph: RunGraph, steps: Steps | None) -> dict[tuple[str, str | None], _Visit]:
    """Jobs of one name that follow each other add up."""
    visits: dict[tuple[str, str | None], _Visit] = {}
    for node in graph.path:
        gain_s = graph.length_s() - graph.length_without(node.job_group)
        starts_at_s, waiting_s = node.ready - graph.begin, node.queue_s
        if node.created is None and node is graph.nodes[0] and graph.run["queue_s"] is not None:
            # Only the run's wait is told, which was its first job's.
            starts_at_s, waiting_s = max(starts_at_s - graph.run["queue_s"], 0), graph.run["queue_s"]
        if steps is None:
            visit = visits.setdefault((node.job_group, None), _Visit(starts_at_s, gain_s))
            visit.running_s += node.running_s
            visit.waiting_s = visit.waiting_s if waiting_s is None else (visit.waiting_s or 0) + waiting_s
        for step in (steps or {}).get((graph.run["run_key"], node.job_id), ()):
            visit = visits.setdefault((node.job_group, step["step"]), _Visit(starts_at_s, 0))
            visit.running_s += step["seconds"]
            visit.gain_s = min(visit.running_s, gain_s)
    return visits


def _steps_on_paths(query: Query, graphs: list[RunGraph]) -> Steps:
    rows = [(graph.run["run_key"], node.job_id, graph.attempt) for graph in graphs for node in graph.path]
    schema = pa.schema([("run_key", pa.int64()), ("job_id", pa.string()), ("attempt", pa.int32())])
    on_path = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
    steps: Steps = defaultdict(list)
    for step in query.rows(_STEPS, on_path=on_path):
        steps[step["run_key"], step["job_id"]].append(step)
    return steps


def _rows(graphs: list[RunGraph], steps: Steps | None) -> list[Json]:
    """Of one pipeline."""
    visited: dict[tuple[str, str | None], dict[RunGraph, _Visit]] = defaultdict(dict)
    for graph in graphs:
        for place, visit in _visits(graph, steps).items():
            visited[place][graph] = visit
    lengths = {graph: graph.length_s() for graph in graphs}
    usual_s, rows = median(lengths.values()), []
    for (job, step), visits in visited.items():
        waits = [visit.waiting_s for visit in visits.values() if visit.waiting_s is not None]
        shortened = (
            seconds - visits[graph].gain_s if graph in visits else seconds for graph, seconds in lengths.items()
        )
        rows.append(
            {name: graphs[0].run[name] for name in ("project", "pipeline")}
            | {"job": job, "step": step, "share": len(visits) / len(graphs), "runs": len(graphs), "median_s": usual_s}
            | {"waiting_s": median(waits) if waits else None, "gain_s": usual_s - median(shortened)}
            | {"running_s": median(visit.running_s for visit in visits.values())}
            | {"starts_at_s": median(visit.starts_at_s for visit in visits.values())}
            | {"url": max(visits, key=lambda graph: graph.begin).run["url"]}
        )
    return sorted(rows, key=lambda row: (-row["gain_s"], -row["share"], row["job"], row["step"]))


def _typical_runs(graphs: list[RunGraph]) -> list[RunGraph]:
    """Of one pipeline: the runs that passed, and those that a failure did not cut short. If there are none, all."""
    usual_jobs = median([len(one.nodes) for one in graphs if one.run["outcome"] == "success"] or [0])
    typical = [
        one
        for one in graphs
        if one.run["outcome"] == "success" or (one.last.has_passed and len(one.nodes) >= usual_jobs)
    ]
    return typical or graphs


def critical_path(query: Query, by: str) -> pd.DataFrame:
    choose("by", by, ("job", "step"))
    by_pipeline = defaultdict(list)
    for graph in query.shared(run_graphs):
        if graph.is_whole_run and graph.run["outcome"] in ("success", "failure", "unknown"):
            by_pipeline[graph.run["project"], graph.run["pipeline"]].append(graph)
    pipelines = [_typical_runs(own) for _, own in sorted(by_pipeline.items())]
    pipelines.sort(key=lambda own: (own[0].run["is_chore"], -len(own) * median(one.length_s() for one in own)))
    steps = _steps_on_paths(query, [graph for own in pipelines for graph in own]) if by == "step" else None
    rows = [row for own in pipelines for row in _rows(own, steps) if query.accepts("job", row["job"])]
    rows = [row for row in rows if by == "job" or query.accepts("step", row["step"])]
    numbers = "share waiting_s running_s gain_s starts_at_s median_s"
    columns = f"project pipeline job {'step' if by == 'step' else ''} {numbers} runs url"
    return frame_of(rows, columns, float64=numbers, int64="runs")
