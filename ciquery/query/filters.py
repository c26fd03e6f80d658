"""The filters that every method takes, and the views that apply them to the facts."""

from collections.abc import Iterable
from datetime import datetime
from typing import TypedDict

from ciquery.core.text import pattern_regex
from ciquery.core.times import Moment, to_ms
from ciquery.query.views import Views, literal

Names = str | Iterable[str] | None
RUN_FILTERS = ("project", "pipeline", "lane", "branch")
NAME_FILTERS = (*RUN_FILTERS, "job", "step")


class Filters(TypedDict, total=False):
    project: Names
    pipeline: Names
    job: Names
    step: Names
    lane: Names
    branch: Names
    since: Moment | None
    until: Moment | None


def filtered_views(names: dict[str, tuple[str, ...]], since: datetime | None, until: datetime | None) -> Views:
    """The views `all_runs`, `runs`, `jobs`, `steps` and `named_steps`, with these filters applied.

    `all_runs` ignores the job and step filters. `named_steps` is `steps` with `stable_step`, and costs more.
    """

    def fits(key: str, *columns: str) -> list[str]:
        """The condition that one of the columns matches the filter, if that is set."""
        if key not in names:
            return []
        pattern = literal(pattern_regex(names[key]))
        return [f"({' OR '.join(f'regexp_full_match({column}, {pattern})' for column in columns)})"]

    def where(conditions: list[str]) -> str:
        return f"WHERE {' AND '.join(conditions)}" if conditions else ""

    on_run = [condition for key in RUN_FILTERS for condition in fits(key, key)]
    for comparison, moment in ((">=", since), ("<", until)):
        if moment:
            on_run.append(f"run_created_at {comparison} make_timestamptz({to_ms(moment) * 1000}::BIGINT)")
    on_job = on_run + fits("job", "job", "stable_job", "shard_group")
    # A step filter also selects the jobs that have such a step, and a job or step filter the runs.
    having_step = "SEMI JOIN steps USING (run_key, job_id, attempt)" if "step" in names else ""
    having_job = "SEMI JOIN jobs USING (run_key)" if names.keys() & {"job", "step"} else ""
    return {
        "all_runs": f"FROM fact_runs {where(on_run)}",
        "named_steps": f"FROM fact_named_steps {where(on_job + fits('step', 'step', 'stable_step'))}",
        "steps": "FROM named_steps" if "step" in names else f"FROM fact_steps {where(on_job)}",
        "jobs": f"FROM fact_jobs {having_step} {where(on_job)}",
        "runs": f"FROM all_runs {having_job}",
    }
