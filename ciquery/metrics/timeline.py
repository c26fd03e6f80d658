"""What happened in one run, and which job kept it waiting?"""

import pandas as pd

from ciquery.errors import UsageError
from ciquery.query import Query, literal


def timeline(query: Query, run_id: str | int | None) -> pd.DataFrame:
    frame = query.frame(f"""
        WITH run AS (FROM all_runs WHERE run_id = {"NULL" if run_id is None else literal(run_id)})
        SELECT run.project, run.pipeline, run.run_id, run_key, job, jobs.attempt, jobs.outcome,
               CASE WHEN jobs.queue_s IS NOT NULL THEN jobs.started_at - to_microseconds((jobs.queue_s * 1e6)::BIGINT)
                    WHEN jobs.duration_s IS NULL THEN jobs.created_at
                    WHEN jobs.started_at = min(jobs.started_at) OVER () AND run.queue_s IS NOT NULL THEN run.created_at
               END AS queued_at,
               jobs.started_at, jobs.finished_at, jobs.queue_s, jobs.duration_s,
               coalesce(jobs.finished_at = max(jobs.finished_at)
                            FILTER (NOT is_gate AND jobs.duration_s IS NOT NULL) OVER ()
                        AND NOT is_gate AND jobs.duration_s IS NOT NULL, false) AS ended_last,
               coalesce(jobs.url, run.url) AS url
        FROM jobs JOIN run USING (run_key) ORDER BY jobs.attempt, jobs.started_at, job""")
    if frame.pop("run_key").nunique() > 1:
        raise UsageError(f"Several runs have the id {run_id}; add project= or pipeline=.")
    return frame
