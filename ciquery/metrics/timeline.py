"""What happened in one run, and which job kept it waiting?"""

from datetime import timedelta

import pandas as pd

from ciquery.core.errors import UsageError
from ciquery.core.text import Exact
from ciquery.metrics.causes import known_causes
from ciquery.metrics.common import frame_of
from ciquery.metrics.run_graphs import run_graphs
from ciquery.query import Query

# Azure reports only how long the build waited, which was the wait of its first job.
_TIMELINE = """
    WITH run AS (FROM all_runs WHERE run_id = $run_id)
    SELECT run.project, run.pipeline, run.run_id, run_key, job_id, job, stable_job, jobs.attempt, jobs.outcome,
           CASE WHEN never_served THEN jobs.created_at
                WHEN jobs.queue_s IS NOT NULL THEN jobs.started_at - to_microseconds((jobs.queue_s * 1e6)::BIGINT)
                WHEN jobs.duration_s IS NULL THEN jobs.created_at
                WHEN is_first AND run.queue_s IS NOT NULL THEN run.created_at
           END AS queued_at,
           jobs.started_at, jobs.finished_at,
           coalesce(jobs.queue_s, if(is_first, run.queue_s, NULL)) AS queue_s, jobs.duration_s,
           coalesce(jobs.finished_at = max(jobs.finished_at)
                        FILTER (NOT is_gate AND jobs.duration_s IS NOT NULL) OVER ()
                    AND NOT is_gate AND jobs.duration_s IS NOT NULL, false) AS ended_last,
           coalesce(jobs.url, run.url) AS url
    FROM (SELECT *, started_at = min(started_at) FILTER (duration_s IS NOT NULL) OVER (PARTITION BY run_key) AS is_first
          FROM jobs SEMI JOIN run USING (run_key)) jobs
    JOIN run USING (run_key) ORDER BY jobs.attempt, jobs.started_at, job"""
_PLACE = "SELECT project, pipeline, created_at AS at FROM all_runs WHERE run_id = $run_id"
NEIGHBOURS = timedelta(days=3)
"""The pipeline's runs within this time of a run show which of its jobs wait for which."""
NOTABLE_RUN = """
    SELECT run_id FROM (SELECT *, count(*) OVER (PARTITION BY run_id) AS namesakes FROM runs)
    WHERE job_count > 0 AND namesakes = 1 ORDER BY rerun DESC, outcome = 'failure' DESC, created_at DESC LIMIT 1"""
"""SQL for a run that makes a good example: the newest one, with re-runs and then failures preferred."""
LONGEST_JOBS_STEPS = """
    WITH longest AS (FROM jobs WHERE run_id = $run_id ORDER BY duration_s DESC, job_id LIMIT 1)
    SELECT number, step, outcome, duration_s FROM steps SEMI JOIN longest USING (run_key, job_id, attempt)
    WHERE run_id = $run_id AND NOT is_group ORDER BY number"""
"""SQL for the steps of a run's longest job."""
RUN = """
    SELECT run_id, pipeline, created_at, outcome, duration_s, attempt, job_count, url, rerun, queue_s,
           seconds(created_at, finished_at) AS whole_s
    FROM all_runs WHERE run_id = $run_id"""
_FAILURES = """
    SELECT run_key, job, attempt, is_gate, url, step FROM jobs
    LEFT JOIN (SELECT run_key, job_id, attempt, arg_min(step, number) AS step FROM steps
               WHERE run_id = $run_id AND outcome = 'failure' AND NOT is_group GROUP BY ALL)
    USING (run_key, job_id, attempt)
    WHERE run_id = $run_id AND outcome = 'failure' ORDER BY is_gate, attempt DESC, finished_at, job"""


def failures_of_run(query: Query, run_id: str | int | None) -> pd.DataFrame:
    """The failed jobs of a run, each with its failed step and cause. Later attempts come first, and gates last."""
    rows = query.without("job", "step", "since").rows(_FAILURES, run_id=str(run_id))
    causes = {
        (known["job"], known["attempt"]): known["cause"]
        for known in known_causes(query, {row["run_key"] for row in rows})
    }
    rows = [row | {"cause": causes.get((row["job"], row["attempt"]))} for row in rows]
    return frame_of(rows, "job attempt step cause url", int64="attempt")


def timeline(query: Query, run_id: str | int | None) -> pd.DataFrame:
    frame = query.frame(_TIMELINE, run_id=str(run_id))
    if frame.pop("run_key").nunique() > 1:
        raise UsageError(f"Several runs have the id {run_id}; add project= or pipeline=.")
    # The pipeline's other runs show which jobs wait for which.
    on_path = set()
    for run in query.rows(_PLACE, run_id=str(run_id)) if len(frame) else ():
        window = {"since": run["at"] - NEIGHBOURS, "until": run["at"] + NEIGHBOURS} if run["at"] else {}
        around = query.unfiltered().where(project=Exact(run["project"]), pipeline=Exact(run["pipeline"]), **window)
        graphs = (graph for graph in run_graphs(around) if graph.run.run_id == str(run_id))
        on_path = {(node.job_id, graph.attempt) for graph in graphs for node in graph.path}
    jobs = zip(frame.pop("job_id"), frame["attempt"], strict=True)
    return frame.assign(on_path=pd.Series([job in on_path for job in jobs], dtype=bool))
