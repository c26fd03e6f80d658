"""Where does the runner time go?"""

import pandas as pd

from ciquery.metrics.common import choose, period_sql, weight_sql, with_period
from ciquery.metrics.kinds import step_kind
from ciquery.query import Query

_GROUPS = {"project": ["project"], "pipeline": ["project", "pipeline", "lane"], "kind": ["project", "kind"]}


def runner_hours(query: Query, by: str = "pipeline", freq: str | None = None) -> pd.DataFrame:
    choose("by", by, _GROUPS)
    scope = "project, pipeline, lane, period" if by == "pipeline" else "project, period"
    by_step = by == "kind" or "step" in query.names
    frame = query.frame(f"""
        WITH weighted AS MATERIALIZED (
            SELECT run_key, project, pipeline, lane, has_details, {period_sql(query, freq)} AS period,
                   {weight_sql()} AS weight FROM all_runs WHERE outcome <> 'running'),
        known AS (
            SELECT {scope}, count(*) AS runs, count(*) FILTER (has_details) AS with_details,
                   bool_or(weight IS NULL) AS too_few FROM weighted GROUP BY ALL),
        spent AS (
            SELECT {scope}, {"step" if by == "kind" else "''"} AS step, sum(duration_s) / 3600 AS measured_h,
                   sum(duration_s * weight) FILTER (has_details) / 3600 AS scaled_h
            FROM (SELECT * EXCLUDE (project, pipeline, lane) FROM {"steps WHERE NOT is_group" if by_step else "jobs"})
            JOIN weighted USING (run_key) GROUP BY ALL)
        SELECT known.*, step, measured_h, CASE WHEN NOT too_few THEN coalesce(scaled_h, 0) END AS runner_h,
               with_details < runs AS estimate
        FROM known {"" if by == "kind" else "LEFT"} JOIN spent
        ON {" AND ".join(f"known.{name} IS NOT DISTINCT FROM spent.{name}" for name in scope.split(", "))}""")
    keys = [*_GROUPS[by], "period"]
    if by == "kind":
        frame["kind"] = frame["step"].map(step_kind).astype("str")
        groups = frame.groupby([*keys, "runs", "with_details", "estimate"], dropna=False, as_index=False)
        frame = groups[["runner_h", "measured_h"]].sum(min_count=1)
    frame = frame[[*keys, "runner_h", "measured_h", "runs", "with_details", "estimate"]].sort_values(keys)
    if not freq:
        frame = frame.sort_values(["runner_h", "measured_h"], ascending=False, kind="stable")
    return with_period(frame.reset_index(drop=True), query, freq)
