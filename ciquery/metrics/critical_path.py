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
"""The steps of the jobs on a critical path, by the run's key and the job's id."""


@dataclass
class _Visit:
    """One job or step on one run's path."""

    starts_at_s: float
    """When the job was ready, counted from the run's start."""
    gain_s: float
    """How much sooner the run would have ended if the job or step took no time."""
    waiting_s: float | None = None
    running_s: float = 0


def _visits(graph: RunGraph, steps: Steps | None) -> dict[tuple[str, str | None], _Visit]:
    """The jobs on one run's path, or their steps if `steps` is given, by job and step. Namesakes add up."""
    visits: dict[tuple[str, str | None], _Visit] = {}
    for node in graph.path:
        gain_s = graph.length_s() - graph.length_without(node.job_group)
        starts_at_s = node.ready - graph.begin
        waiting_s = node.queue_s
        if node.created is None and node is graph.nodes[0] and graph.run.queue_s is not None:
            # The provider reports only the run's wait, which was that of its first job.
            waiting_s = graph.run.queue_s
            starts_at_s = max(starts_at_s - waiting_s, 0)
        if steps is None:
            visit = visits.setdefault((node.job_group, None), _Visit(starts_at_s, gain_s))
            visit.running_s += node.running_s
            if waiting_s is not None:
                visit.waiting_s = (visit.waiting_s or 0) + waiting_s
        else:
            for step in steps.get((graph.run.run_key, node.job_id), ()):
                visit = visits.setdefault((node.job_group, step["step"]), _Visit(starts_at_s, gain_s=0))
                visit.running_s += step["seconds"]
                visit.gain_s = min(visit.running_s, gain_s)
    return visits


def _steps_on_paths(query: Query, graphs: list[RunGraph]) -> Steps:
    rows = [(graph.run.run_key, node.job_id, graph.attempt) for graph in graphs for node in graph.path]
    schema = pa.schema([("run_key", pa.int64()), ("job_id", pa.string()), ("attempt", pa.int32())])
    on_path = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
    steps: Steps = defaultdict(list)
    for step in query.rows(_STEPS, on_path=on_path):
        steps[step["run_key"], step["job_id"]].append(step)
    return steps


def _rows(graphs: list[RunGraph], steps: Steps | None) -> list[Json]:
    """The frame's rows for the graphs of one pipeline, the largest gain first."""
    visited: dict[tuple[str, str | None], dict[RunGraph, _Visit]] = defaultdict(dict)
    for graph in graphs:
        for place, visit in _visits(graph, steps).items():
            visited[place][graph] = visit
    lengths = {graph: graph.length_s() for graph in graphs}
    usual_s = median(lengths.values())
    rows: list[Json] = []
    for (job, step), visits in visited.items():
        waits = [visit.waiting_s for visit in visits.values() if visit.waiting_s is not None]
        shortened = (
            seconds - visits[graph].gain_s if graph in visits else seconds for graph, seconds in lengths.items()
        )
        rows.append(
            {
                "project": graphs[0].run.project,
                "pipeline": graphs[0].run.pipeline,
                "job": job,
                "step": step,
                "share": len(visits) / len(graphs),
                "runs": len(graphs),
                "median_s": usual_s,
                "waiting_s": median(waits) if waits else None,
                "gain_s": usual_s - median(shortened),
                "running_s": median(visit.running_s for visit in visits.values()),
                "starts_at_s": median(visit.starts_at_s for visit in visits.values()),
                "url": max(visits, key=lambda graph: graph.begin).run.url,
            }
        )
    return sorted(rows, key=lambda row: (-row["gain_s"], -row["share"], row["job"], row["step"]))


def _typical_runs(graphs: list[RunGraph]) -> list[RunGraph]:
    """The runs of one pipeline that passed, or that no failure cut short. If there are none, all its runs."""
    usual_jobs = median([len(graph.nodes) for graph in graphs if graph.run.outcome == "success"] or [0])
    typical = [
        graph
        for graph in graphs
        if graph.run.outcome == "success" or (graph.last.has_passed and len(graph.nodes) >= usual_jobs)
    ]
    return typical or graphs


def _pipeline_order(graphs: list[RunGraph]) -> tuple[bool, float]:
    """Sorts the pipelines whose runs take the most time in all to the front, and chores to the end."""
    return graphs[0].run.is_chore, -len(graphs) * median(graph.length_s() for graph in graphs)


def critical_path(query: Query, by: str) -> pd.DataFrame:
    choose("by", by, ("job", "step"))
    by_pipeline = defaultdict(list)
    for graph in query.shared(run_graphs):
        if graph.is_whole_run and graph.run.outcome in ("success", "failure", "unknown"):
            by_pipeline[graph.run.project, graph.run.pipeline].append(graph)
    pipelines = [_typical_runs(graphs) for _, graphs in sorted(by_pipeline.items())]
    pipelines.sort(key=_pipeline_order)
    steps = _steps_on_paths(query, [graph for graphs in pipelines for graph in graphs]) if by == "step" else None
    rows = [row for graphs in pipelines for row in _rows(graphs, steps) if query.accepts("job", row["job"])]
    rows = [row for row in rows if by == "job" or query.accepts("step", row["step"])]
    numbers = "share waiting_s running_s gain_s starts_at_s median_s"
    columns = f"project pipeline job {'step' if by == 'step' else ''} {numbers} runs url"
    return frame_of(rows, columns, float64=numbers, int64="runs")
