"""The table step_names. It takes a look at every step, so it is worked out only when a query needs it."""

from collections import defaultdict

import pyarrow as pa

from ciquery.core.config import Config
from ciquery.core.text import matches
from ciquery.inference.guess import Guess, kept_history
from ciquery.inference.identity import configured
from ciquery.inference.step_names import StepHistory, stable_steps
from ciquery.model.rows import Json

SCHEMA = pa.schema({"pipeline_key": pa.int64()} | dict.fromkeys(("stable_job", "step", "stable_step"), pa.string()))
"""A step whose stable name is its own has no row."""
# Steps are grouped before their jobs' stable names are joined, because there are millions of them. A place is a
# time and a step's number in one integer.
HISTORIES = """
    WITH seen AS (
        SELECT pipeline_key, job, step,
               min(run_at * 1024 + number % 1024) AS first_place, max(run_at * 1024 + number % 1024) AS last_place,
               count(duration_s) FILTER (outcome = 'success') AS passes,
               sum(duration_s) FILTER (outcome = 'success') AS passed_s
        FROM stored_steps
        JOIN (SELECT run_key, pipeline_key, coalesce(epoch_ms(run_created_at), 0) AS run_at FROM run_names)
        USING (run_key) GROUP BY ALL)
    SELECT pipeline_key, coalesce(stable_job, job) AS job, step,
           min(first_place) // 1024 AS first_at, max(last_place) // 1024 AS last_at,
           min(first_place) % 1024 AS first_number, max(last_place) % 1024 AS last_number,
           sum(passes)::BIGINT AS passes, coalesce(sum(passed_s), 0) AS passed_s
    FROM seen LEFT JOIN job_names USING (pipeline_key, job) GROUP BY 1, 2, 3 ORDER BY 1, 2, 3"""


def step_names(histories: list[Json], pipelines: dict[int, tuple[str, str]], config: Config) -> Json:
    """The table's `rows`, and the `guesses` behind them. `histories` are the rows of HISTORIES."""
    by_pipeline = defaultdict(list)
    for row in histories:
        by_pipeline[row.pop("pipeline_key")].append(StepHistory(**row))
    rows, guesses = [], []
    for key, steps in by_pipeline.items():
        project_name, pipeline = pipelines[key]
        project = config.project(project_name)
        guessed = {} if matches(pipeline, project.keep_names) else stable_steps(steps)
        renamed = []
        for step in steps:
            guess = guessed.get((step.job, step.step), step.step)
            alias = configured(project.step_aliases, step.step, guess)
            name = alias or guess
            if name != step.step:
                rows.append({"pipeline_key": key, "stable_job": step.job, "step": step.step, "stable_step": name})
                if not alias:
                    renamed.append((step, name))
        if renamed:
            guesses.append(_explained(pipeline, renamed).row(project.name))
    return {"rows": rows, "guesses": guesses}


def _explained(pipeline: str, renamed: list[tuple[StepHistory, str]]) -> Guess:
    """The guess to show for a pipeline's renamed steps, each of which comes with its stable name."""
    example, name = max(renamed, key=lambda pair: pair[0].passes)
    runs = sum(step.passes for step, stable_name in renamed if (step.job, stable_name) == (example.job, name))
    return kept_history("step", len({stable_name for _, stable_name in renamed}), pipeline, (example.step, name), runs)
