"""Made-up runs whose jobs wait for each other and for machines. Times are minutes after a run's start."""

import json

from tests.payloads import MONDAY, job, job_list, run


def planned(run_id, at, plan, **fields):
    """`plan` has for each job: when it was created, began and ended, and then perhaps its result, runner and pool."""
    jobs, made = [], run(run_id, at, **fields)
    for name, (created, began, ended, *rest) in plan.items():
        result, runner, pool = (*rest, *("success", f"once-{run_id}-{name}", "linux")[len(rest) :])
        times = {"at": at + created * 60, "wait": (began - created) * 60}
        jobs.append(
            job(made, name, result, [("Work", (ended - began) * 60)], runner_name=runner, labels=[pool], **times)
        )
    has_failed = any(one["conclusion"] == "failure" for one in jobs)
    return made | {"conclusion": "failure" if has_failed else "success"}, *jobs


def busy_fleet(runs):
    """Every two hours come four runs, each with one job of 20 minutes, for two machines. Two runs wait 20 minutes."""
    for number in range(runs):
        waits = 20 * (number % 4 // 2)
        plan = {"test": (0, waits, waits + 20, "success", f"box-{number % 2}", "gpu")}
        yield planned(number + 1, MONDAY + number // 4 * 7200, plan)


def save(runs_with_jobs, path):
    path.write_text(json.dumps([item for made, *jobs in runs_with_jobs for item in (made, job_list(jobs))]))
    return path
