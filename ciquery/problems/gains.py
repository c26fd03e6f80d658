"""What mending a problem would gain, as a sentence."""

from ciquery.core.text import amount, plural
from ciquery.inference.guess import ENOUGH_CASES, NEARLY_ALL
from ciquery.problems.problem import FAILING, Problem
from ciquery.problems.scope import Scope

LEAST_KNOWN = 0.25


def are_enough_known(known: int, failed: int) -> bool:
    """Whether the failed runs whose jobs are known may speak for all the failed runs."""
    return known >= NEARLY_ALL * failed or known >= max(ENOUGH_CASES, LEAST_KNOWN * failed)


def _whose_failures(scope: Scope, problem: Problem) -> str:
    if problem.jobs:
        return "these failures"
    jobs = [job for job in scope.jobs if job.pipeline in problem.pipelines and job.job in problem.leading_jobs]
    names = {scope.names.of(job, job.job_group) for job in jobs}
    return f"the failures of {names.pop() if len(names) == 1 else 'those jobs'}"


def _gain_of_passing(scope: Scope, problem: Problem) -> str:
    """How many more runs could have passed, and what the failures wasted."""
    with_siblings = [problem, *problem.siblings]
    jobs = {job for one in with_siblings for job in one.jobs} or set(problem.leading_jobs)
    failed_runs = [set(scope.failed_jobs[run.run_key]) for run in problem.runs if run.outcome == "failure"]
    known_runs = [failed_jobs for failed_jobs in failed_runs if failed_jobs]
    are_known = bool(problem.jobs) or len(known_runs) >= NEARLY_ALL * len(failed_runs)
    if not are_known and not are_enough_known(len(known_runs), len(failed_runs)):
        return "What a fix would gain is not known, as too few of these runs have their job lists."
    # A run in which another job failed too would still have failed.
    spared = sum(failed_jobs <= jobs for failed_jobs in known_runs)
    sentences = []
    if spared:
        runs = f"up to {spared:,} more runs" if spared > 1 else "one more run"
        if not are_known:
            runs = f"up to about {amount(round(spared / len(known_runs) * len(failed_runs)))} more runs"
        sentences.append(f"Without {_whose_failures(scope, problem)}, {runs} could have passed")
    if (runner_h := sum(one.runner_h or 0 for one in with_siblings)) >= 1:
        hours = plural(runner_h, "runner-hour")
        if not are_known:
            hours = f"about {plural(runner_h * len(failed_runs) / len(known_runs), 'runner-hour')}"
        sentences.append(f"{'The failures' if problem.jobs else 'The failed jobs of these runs'} wasted {hours}")
    if not sentences:
        return ""
    return " ".join([f"{sentences[0]} {scope.this_period}.", *(f"{sentence}." for sentence in sentences[1:])])


def gain_of(scope: Scope, problem: Problem) -> str:
    if predicted := problem.predict_gain():
        return predicted
    sentences = [_gain_of_passing(scope, problem)] if problem.family == FAILING else []
    if problem.waited_h and problem.waited_h >= 1:
        sentences.append(
            f"A fix would have saved up to {amount(problem.waited_h)} hours of waiting {scope.this_period}."
        )
    return " ".join(filter(None, sentences))
