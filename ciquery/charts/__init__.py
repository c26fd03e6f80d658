"""One call per chart. Each takes the frame that a `History` method returned, and an optional `ax`, and returns Axes."""

from ciquery.charts.capacity import (
    coverage,
    feedback_times,
    queue_by_hour,
    queue_times,
    runner_hours,
    timeline,
    timeout_headroom,
)
from ciquery.charts.durations import job_steps, slowdowns, slowest_steps, step_history
from ciquery.charts.failures import (
    azp_requests,
    branch_health,
    breakages,
    chronic_failures,
    comparison,
    failing_tests,
    failure_causes,
    failure_heatmap,
    failure_rates,
    failure_split,
    flaky_jobs,
)
from ciquery.charts.stack import step_stack
from ciquery.charts.targets import targets
from ciquery.charts.trends import duration_trend, failure_trend, feedback_trend, hours_trend, queue_trend
from ciquery.charts.waits import critical_path, machine_failures, machines, runner_load, what_if

__all__ = sorted(name for name, chart in list(globals().items()) if callable(chart))
