"""Jobs that broke for everybody at once."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np

from ciquery.core.text import duration, is_missing, plural
from ciquery.core.times import to_ms
from ciquery.inference.guess import ENOUGH_CASES, NOTABLE_SHARE
from ciquery.problems.course import LONG_RECOVERY, Course, is_worse
from ciquery.problems.failure_wording import passed_since, so_many_of, usual_error
from ciquery.problems.problem import FAILING, Picture, Problem, bad_hours, bad_runs, filters_of
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Tries, bad_branches, failed_in, joined, marked

FEW_RUNS = 2 * ENOUGH_CASES
"""A breakage that is over, and failed fewer runs than this, is too small for the first screen."""


def _by_run(tries: Tries) -> Tries:
    """Each run once. It is bad if any shard or attempt failed."""
    firsts = np.sort(np.unique(tries.run_key, return_index=True)[1])
    return marked(tries, np.isin(tries.run_key, tries.run_key[tries.bad]))[firsts]


def _when(scope: Scope, began: datetime, ended: datetime) -> str:
    first, last = scope.day(began), scope.day(ended)
    return (
        f"within {duration((ended - began).total_seconds())} on {first}" if first == last else f"from {first} to {last}"
    )


def _is_over(before: Tries, after: Tries) -> bool:
    """It is over once the job fails no more than it used to. Late re-runs of older commits do not show that."""
    return len(after) > 0 and (after.bad.sum() < ENOUGH_CASES or not is_worse(after, before))


def _is_healthy(before: Tries, after: Tries) -> bool:
    """A few passes show little of a job that often failed anyway."""
    usual = after if len(after) >= LONG_RECOVERY else joined([before, after])
    return bool(not after.bad[-1] and usual.bad.mean() <= 2 * NOTABLE_SHARE)


def _problem(scope: Scope, row: Any, jobs: list[str], tries: Tries) -> Problem:
    """`row` is one of the breakages, and `tries` are those of its job, with all shards and variants."""
    runs = _by_run(tries)
    is_hit = np.isin(runs.run_key, list(row.run_keys))
    others = runs[~is_hit & (runs.at >= scope.before.period.span[0])]
    before, after = others[others.at < to_ms(row.started_at)], others[others.at > to_ms(row.last_seen)]
    is_over = not is_missing(row.ended_at) and _is_over(before, after)
    shown = runs[is_hit] if is_over else runs[is_hit | (runs.at >= to_ms(row.started_at))]
    is_old = not is_over and row.started_at < scope.period.start and scope.within(shown).bad.any()
    shown = scope.within(shown) if is_old else shown
    run_keys = bad_runs(shown)
    branches = f"on {plural(bad_branches(shown), 'branch')}"
    error = usual_error(scope, run_keys, jobs)
    noun = "known run" if row.estimate else "run"
    if is_over:
        text = f"failed in {plural(len(run_keys), noun)} {branches} {_when(scope, row.started_at, row.ended_at)}"
        text += error + passed_since(after, "run")
    else:
        text = f"broke on {scope.day(row.started_at)}, and failed in {so_many_of(shown, noun)}"
        text += f" {scope.this_period if is_old else 'since'}, {branches}{error}"
    return Problem(
        kind="breakage",
        family=FAILING,
        project=row.project,
        subject=row.subject,
        predicate=text,
        course=Course(row.started_at, row.ended_at if is_over else None),
        run_keys=run_keys,
        picture=Picture(runs, f"Runs of {row.subject}", "failed"),
        runner_h=bad_hours(failed_in(tries, run_keys)),
        pipelines=[row.pipeline],
        jobs=jobs,
        filters=filters_of(row, "pipeline", "job"),
        incident=row.cause,
        hits_everybody=not is_over,
        is_minor=is_over and (len(run_keys) < FEW_RUNS or not _is_healthy(before, after)),
    )


def breakages(scope: Scope) -> Iterator[Problem]:
    """Jobs that differ only in a version go by one name, so they are one problem."""
    subjects = [scope.names.in_pipeline(row) for row in scope.breakages.itertuples()]
    for _, twins in scope.breakages.assign(subject=subjects).groupby(["cause", "subject"]):
        row = next(twins.itertuples())._replace(
            started_at=twins["started_at"].min(),
            last_seen=twins["last_seen"].max(),
            ended_at=twins["ended_at"].max(skipna=False),
            run_keys=list(twins["run_keys"].explode()),
        )
        of_pipeline = (job for job in scope.jobs if (job.project, job.pipeline) == (row.project, row.pipeline))
        names = scope.names.twins(row)
        own = {job.job: scope.jobs[job] for job in of_pipeline if job.job_group in names}
        if broken := [job for job, tries in own.items() if failed_in(tries, row.run_keys).bad.any()]:
            yield _problem(scope, row, broken, joined(own.values()))
