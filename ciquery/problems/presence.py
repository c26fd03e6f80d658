"""Is a job new in its pipeline, or has it left?"""

import numpy as np

from ciquery.core.times import DAY, from_ms
from ciquery.inference.guess import ENOUGH_CASES
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Job


def _run_times(scope: Scope, job: Job) -> np.ndarray:
    """When the job's pipeline had runs whose jobs are known."""
    times = [
        tries.at
        for other, tries in scope.jobs.items()
        if (other.project, other.pipeline) == (job.project, job.pipeline)
    ]
    return np.unique(np.concatenate(times))


def has_new_name(scope: Scope, job: Job) -> bool:
    """Whether it first ran in this period, though its pipeline is older. It may have failed under another name."""
    return bool(_run_times(scope, job)[0] < scope.period.span[0] <= scope.jobs[job].at[0])


def has_left(scope: Scope, job: Job) -> bool:
    """Whether the pipeline has gone on without the job, for two days and ten runs in which it was to be expected."""
    times, tries = _run_times(scope, job), scope.jobs[job]
    runs_in_its_time = ((times >= tries.at[0]) & (times <= tries.at[-1])).sum()
    expected_since = (times > tries.at[-1]).sum() * len(np.unique(tries.at)) / runs_in_its_time
    if expected_since < 2 * ENOUGH_CASES or times[-1] - tries.at[-1] <= 2 * DAY:
        return False
    # A job that has waited since is still there, though it gets no runner or is cancelled.
    waits = scope.waits.query("project == @job.project and pipeline == @job.pipeline and job == @job.job")
    return not (waits["run_at"] > from_ms(int(tries.at[-1]))).any()
