"""Which problems deserve the first screen: the news, and what to fix first."""

import re

from ciquery.inference.guess import ENOUGH_CASES, MOST, NOTABLE_SHARE
from ciquery.problems.problem import FAILING, SLOW, WAITING, Problem
from ciquery.problems.scope import Scope


def _job_groups(scope: Scope, problem: Problem) -> set[tuple[str, str]]:
    """The jobs that it is mainly about, each with its pipeline. Jobs that differ only in a last number count as one.

    That covers a shard which is kept out of its group because it mostly fails.
    """
    names = problem.jobs[:1] or problem.leading_jobs
    return {
        (job.pipeline, re.sub(r"[\W\d]+$", "", job.job_group))
        for job in scope.jobs
        if job.project == problem.project and job.pipeline in problem.pipelines
        if job.job in names or job.job_group in names
    }


def _is_about_the_same(scope: Scope, one: Problem, other: Problem) -> bool:
    if (one.project, one.family) != (other.project, other.family):
        return False
    if one.subject == other.subject:
        return True
    if one.family == WAITING:  # Without their pools, a pipeline's jobs may well lack the same runners.
        return not (one.pools or other.pools) and (one.pipelines == other.pipelines or one.incident == other.incident)
    return one.family == FAILING and bool(_job_groups(scope, one) & _job_groups(scope, other))


def _repeats(scope: Scope, problem: Problem, chosen: Problem) -> bool:
    """Whether whoever looks into the chosen problem would be looking into this one too."""
    if _is_about_the_same(scope, problem, chosen):
        return True
    if problem.family != FAILING or (problem.pipelines, problem.has_ended) != (chosen.pipelines, chosen.has_ended):
        return False
    known = problem.run_keys & scope.failed_jobs.keys()
    is_mostly_its_job = bool(chosen.jobs and known) and len(known - chosen.run_keys) <= MOST * len(known)
    return is_mostly_its_job or problem.share_in(chosen) > MOST


def _has_open_problem(scope: Scope, ended: Problem, problems: list[Problem]) -> bool:
    """That a job has recovered is no good news while it, or another of its shards, has a problem that goes on."""
    if ended.family == SLOW:
        return False
    others = (one for listed in problems if not listed.has_ended for one in (listed, *listed.symptoms))
    return any(
        _is_about_the_same(scope, ended, other)
        for other in others
        if not other.has_ended and (other.jobs or other.blocks_release or other.subject == ended.subject)
    )


def news(scope: Scope, problems: list[Problem]) -> list[Problem]:
    """What changed, the most important first, and each subject once. What blocks a release is left to the verdicts."""
    changed = [one for one in problems if one.is_new and not one.blocks_release and not one.is_minor]
    bad = sorted((one for one in changed if not one.has_ended), key=lambda one: not one.hits_everybody)
    good = [one for one in changed if one.has_ended and not _has_open_problem(scope, one, problems)]
    # Neither bad nor good news may crowd out the other.
    chosen: list[Problem] = []
    for problem in (*bad[:2], *good[:1], *bad[2:3], *good[1:2], *bad, *good):
        if not any(_repeats(scope, problem, other) for other in chosen):
            chosen.append(problem)
    return chosen


def _seems_mended(problem: Problem) -> bool:
    """Whether few of its newest tries were bad, though it is too soon to say that it has ended."""
    calm = problem.course.calm if problem.family == FAILING else None  # Queues empty every weekend.
    return calm is not None and len(calm) >= 2 * ENOUGH_CASES and calm.bad.mean() <= 2 * NOTABLE_SHARE


def costliest(scope: Scope, problems: list[Problem], count: int) -> list[Problem]:
    """What to fix first, however old. Among those, what blocks a release comes first."""
    chosen: list[Problem] = []
    for problem in sorted(problems, key=lambda one: -one.weight):
        is_worth_fixing = problem.is_fixable and not problem.has_ended and not problem.is_minor and problem.weight > 0
        if len(chosen) == count or not is_worth_fixing or _seems_mended(problem):
            continue
        if not any(_repeats(scope, problem, other) for other in chosen):
            chosen.append(problem)
    return sorted(chosen, key=lambda one: not one.blocks_release)
