"""What notebooks import: the period, the opening, tables and charts, and sensible first choices."""

from ciquery.lab.choices import (
    banner,
    failed_jobs,
    first_step,
    first_timings,
    halving_the_path,
    longest_job_steps,
    notable_run,
    on_lanes,
    one_more_machine,
    period_of,
    recent,
    series_checked,
    steps_over_time,
)
from ciquery.lab.display import show, table, worst_first

__all__ = [
    "banner",
    "failed_jobs",
    "first_step",
    "first_timings",
    "halving_the_path",
    "longest_job_steps",
    "notable_run",
    "on_lanes",
    "one_more_machine",
    "period_of",
    "recent",
    "series_checked",
    "show",
    "steps_over_time",
    "table",
    "worst_first",
]
