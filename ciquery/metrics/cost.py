"""Where does the runner time go?"""

import pandas as pd

from ciquery.metrics.common import choose
from ciquery.metrics.kinds import step_kind
from ciquery.metrics.periods import by_period
from ciquery.query import Query

_SCOPES = {"project": ["project"], "pipeline": ["project", "pipeline", "lane"], "kind": ["project"]}
_HOURS = """
    WITH finished AS MATERIALIZED (
        SELECT run_key, {scope}, period_of(created_at, $freq) AS period, has_details, whole_run_weight AS weight,
               dense_rank() OVER (ORDER BY {scope}, period) AS group_id FROM sampled_runs WHERE outcome <> 'running'),
    groups AS (
        SELECT group_id, {scope}, period, count(*) AS runs, count(*) FILTER (has_details) AS with_details,
               bool_or(weight IS NULL) AS too_few FROM finished GROUP BY ALL),
    spent AS (
        SELECT group_id, step, sum(duration_s) / 3600 AS measured_h,
               sum(duration_s * weight) FILTER (has_details) / 3600 AS scaled_h
        FROM ({work}) JOIN finished USING (run_key) GROUP BY ALL)
    SELECT {scope}, step, period, CASE WHEN NOT too_few THEN coalesce(scaled_h, 0) END AS runner_h, measured_h, runs,
           with_details, with_details < runs AS estimate
    FROM groups LEFT JOIN spent USING (group_id)"""
_JOBS = "SELECT run_key, '' AS step, duration_s FROM jobs"
_STEPS = "SELECT run_key, step, duration_s FROM steps WHERE NOT is_group"


def runner_hours(query: Query, by: str, freq: str | None) -> pd.DataFrame:
    choose("by", by, _SCOPES)
    work = _STEPS if by == "kind" or "step" in query.names else _JOBS
    frame = by_period(query, _HOURS.format(scope=", ".join(_SCOPES[by]), work=work), freq)
    if by == "kind":
        frame = frame.dropna(subset="step")
        frame.insert(1, "kind", frame["step"].map(step_kind).astype("str"))
    hours, columns = ["runner_h", "measured_h"], [name for name in frame if name != "step"]
    groups = frame.groupby([name for name in columns if name not in hours], as_index=False)
    frame = groups[hours].sum(min_count=1)[columns]
    return frame if freq else frame.sort_values(hours, ascending=False, kind="stable", ignore_index=True)
