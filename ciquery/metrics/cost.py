"""Where does the runner time go?"""

import pandas as pd
import pyarrow as pa

from ciquery.inference.words import overhead_kind, step_kind
from ciquery.metrics.common import UNKNOWN_POOL, choose
from ciquery.metrics.periods import by_period
from ciquery.query import Query

WASTED = ("failure", "cancelled")
_SCOPES = {"pipeline": "project, pipeline, lane", "job": "project, pipeline"}
_PARTS = {
    "outcome": "outcome",
    "job": "stable_job",
    "pool": f"coalesce(pool, '{UNKNOWN_POOL}')",
    "kind": "kind",
    "overhead": "kind",
}
_WIDTH_OF_PIPELINE = 4
_WIDTH_OF_PROJECT = 5
# A run without details is taken to cost the mean of similar runs that have them. Each run belongs to five groups of
# similar runs, called circles, and the narrowest that has enough runs with details is used. By `width`, they share:
#   1. the pipeline, lane, outcome, rough length and week
#   2. the pipeline, lane, outcome and rough length
#   3. the pipeline, lane and outcome
#   4. the pipeline
#   5. the project, and whether they are chores. Here the mean is scaled by how long the run took.
_CIRCLES = """
    WITH finished AS MATERIALIZED (
        SELECT run_key, elapsed_s, has_details,
               hash(pipeline_key, lane, outcome) AS alike, floor(log2(greatest(elapsed_s, 60))) AS length,
               [hash(alike, length, week), hash(alike, length), alike,
                hash(pipeline_key), hash(project, is_chore)] AS circles
        FROM all_runs WHERE uses_runners),
    ringed AS MATERIALIZED (
        SELECT run_key, elapsed_s, has_details, unnest(circles) AS circle, generate_subscripts(circles, 1) AS width
        FROM finished),
    sizes AS (SELECT circle, count(*) AS n, avg(elapsed_s) AS usual_s FROM ringed WHERE has_details GROUP BY ALL),
    nearest AS MATERIALIZED (
        SELECT run_key, circle, width, n, if(width = 5, coalesce(elapsed_s / nullif(usual_s, 0), 1), 1) AS scale
        FROM ringed JOIN sizes USING (circle) WHERE NOT has_details AND n >= if(width = 1, min_sample(), 1)
        QUALIFY width = min(width) OVER (PARTITION BY run_key))
    SELECT *, false AS is_member FROM nearest
    UNION ALL BY NAME
    SELECT run_key, circle, true AS is_member FROM ringed SEMI JOIN nearest USING (circle) WHERE has_details"""
# `n` is the number of a circle's runs with details, and `m` the scaled number of runs that are guessed from them.
# The variance is that of a sample's total, plus a share (`doubt`) of the amount where the circle is small or wide.
_HOURS = """
    WITH finished AS MATERIALIZED (
        SELECT run_key, {scope}, period_of(created_at, $freq) AS period, has_details,
               dense_rank() OVER (ORDER BY {scope}, period) AS group_id, uses_runners AND NOT has_details AS is_missing
        FROM all_runs WHERE outcome <> 'running'),
    spent AS MATERIALIZED (
        SELECT run_key, {part} AS part, sum(duration_s) / 3600 AS hours, sum(minutes * price) AS cost,
               coalesce(sum(duration_s) FILTER (price IS NULL), 0) / 3600 AS unpriced
        FROM (SELECT *, price_per_minute(project, pool) AS price
              FROM ({work}) WHERE duration_s IS NOT NULL) GROUP BY ALL),
    missing AS MATERIALIZED (
        SELECT group_id, circle, n, count(*) AS runs, sum(scale) AS m,
               greatest([0, 0.25, 0.5, 0.75, 1][width], if(n < min_sample(), 1 / n, 0)) AS doubt
        FROM circles JOIN finished USING (run_key) WHERE NOT is_member AND width <= $widest
        GROUP BY group_id, circle, n, width),
    sums AS (
        SELECT circle, part, sum(hours) AS hours, sum(hours * hours) AS squares,
               sum(cost) AS cost, sum(unpriced) AS unpriced
        FROM circles JOIN spent USING (run_key) WHERE is_member GROUP BY ALL),
    guessed AS (
        SELECT group_id, part, sum(m * hours / n) AS hours, sum(m * cost / n) AS cost,
               sum(m * unpriced / n) AS unpriced,
               sum(greatest(squares - hours * hours / n, 0) / greatest(n - 1, 1) * (m + m * m / n)
                   + (doubt * m * hours / n) ** 2) AS variance
        FROM missing JOIN sums USING (circle) GROUP BY ALL),
    measured AS (
        SELECT group_id, part, sum(hours) AS hours, sum(hours) FILTER (NOT has_details) AS in_part,
               sum(cost) AS cost, sum(unpriced) AS unpriced
        FROM spent JOIN finished USING (run_key) GROUP BY ALL),
    parts AS (
        -- Jobs known of a run that lacks details are a part of what is guessed for it.
        SELECT group_id, part, measured.hours AS measured_h, 1.96 * sqrt(coalesce(variance, 0)) AS margin,
               coalesce(greatest(1 - coalesce(in_part, 0) / nullif(guessed.hours, 0), 0), 0) AS unseen,
               plus(measured.hours, unseen * guessed.hours) AS hours,
               plus(measured.cost, unseen * guessed.cost) AS cost,
               plus(measured.unpriced, unseen * guessed.unpriced) AS unpriced_h
        FROM measured FULL JOIN guessed USING (group_id, part)),
    groups AS (
        SELECT group_id, {scope}, period, count(*) AS runs, count(*) FILTER (has_details) AS with_details,
               count(*) FILTER (is_missing) AS lacking FROM finished GROUP BY ALL),
    covered AS (SELECT group_id, sum(runs) AS guessable FROM missing GROUP BY ALL)
    SELECT {scope}, part, period, coalesce(hours, if(lacking = coalesce(guessable, 0), 0, NULL)) AS runner_h,
           measured_h, runs, with_details, lacking > 0 AS estimate,
           CASE WHEN runner_h IS NOT NULL THEN greatest(runner_h - margin, measured_h, 0) END AS low_h,
           CASE WHEN lacking = coalesce(guessable, 0) THEN runner_h + coalesce(margin, 0) END AS high_h,
           cost, unpriced_h
    FROM groups LEFT JOIN covered USING (group_id) LEFT JOIN parts USING (group_id) ORDER BY {scope}, part, period"""
_JOBS = "SELECT *, if(bills_whole_minutes(provider), ceil(duration_s / 60), duration_s / 60) AS minutes FROM jobs"
_STEPS = """
    SELECT *, duration_s / 60 AS minutes FROM steps
    LEFT JOIN (SELECT unnest($steps::TEXT[]) AS step, unnest($kinds::TEXT[]) AS kind) USING (step) WHERE NOT is_group"""
_HOURS_OF_RUNS = """
    SELECT run_key, coalesce(sum(duration_s), 0) / 3600 AS hours FROM jobs
    WHERE run_key IN (SELECT unnest($keys::BIGINT[])) GROUP BY ALL"""


def _circles(query: Query) -> pa.Table:
    """The nearest circle of each run without details, and the members of those circles."""
    return query.fetch(_CIRCLES)


def runner_hours(query: Query, by: str, freq: str | None) -> pd.DataFrame:
    choose("by", by, ("pipeline", "project", *_PARTS))
    # Other pipelines have other jobs, so they cannot stand in where jobs or steps are asked about.
    of_named_jobs = by == "job" or query.names.keys() & {"job", "step"}
    parameters: dict[str, object] = {"widest": _WIDTH_OF_PIPELINE if of_named_jobs else _WIDTH_OF_PROJECT}
    of_steps = by in ("kind", "overhead") or "step" in query.names
    if of_steps:
        steps = query.fetch("SELECT DISTINCT step FROM steps")["step"].to_pylist()
        parameters |= {"steps": steps, "kinds": list(map(overhead_kind if by == "overhead" else step_kind, steps))}
    sql = _HOURS.format(scope=_SCOPES.get(by, "project"), part=_PARTS.get(by, "''"), work=_STEPS if of_steps else _JOBS)
    frame = by_period(query, sql, freq, circles=query.without("job", "step").shared(_circles), **parameters)
    # Threads add up in any order. The last digits that this changes must not decide a tie or a rounded figure.
    frame = frame.round(dict.fromkeys(frame.select_dtypes("float"), 9))
    frame = frame.dropna(subset="part").rename(columns={"part": by}) if by in _PARTS else frame.drop(columns="part")
    totals = frame.groupby(["project", "period"] if freq else "project")["runner_h"].transform("sum")
    frame["share"] = frame["runner_h"] / totals.where(totals > 0)
    if not freq:
        frame = frame.sort_values(["runner_h", "measured_h"], ascending=False, kind="stable")
    return frame.reset_index(drop=True)


def hours_of_runs(query: Query, keys: set[int]) -> dict[int, float]:
    """The runner hours of each of these runs, by its key."""
    rows = query.rows(_HOURS_OF_RUNS, keys=list(keys)) if keys else []
    return {row["run_key"]: row["hours"] for row in rows}


def wasted_share(by_outcome: pd.DataFrame) -> float | None:
    """The share of the runner hours that went into failed or cancelled jobs, from `runner_hours` by outcome."""
    total = by_outcome["runner_h"].sum()
    return by_outcome.loc[by_outcome["outcome"].isin(WASTED), "runner_h"].sum() / total if total else None
