"""What mending a problem would gain, as a sentence."""

import numpy as np

from ciquery.core.text import amount, plural
from ciquery.inference.guess import ENOUGH_CASES, NEARLY_ALL
from ciquery.inference.words import sounds_like
from ciquery.problems.problem import FAILING, Problem
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Tries, decided, joined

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


def _runs_around(scope: Scope, problem: Problem) -> Tries | None:
    """The period's runs that passed or failed, of the pipelines and lanes in which the problem shows."""
    lanes = [decided(scope.within(runs)) for runs in scope.runs_of(problem.project, problem.pipelines)]
    hit = [runs[~runs.never_started] for runs in lanes if np.isin(runs.run_key, list(problem.run_keys)).any()]
    return joined(hit) if hit else None


def _more_passes(scope: Scope, problem: Problem, jobs: set[str], scale: float) -> str | None:
    """How many more runs would have passed if these jobs had not failed. Each known run stands for `scale` runs."""
    failed = (set(scope.failed_jobs[run.run_key]) for run in problem.runs if run.outcome == "failure")
    hit = [failed_jobs for failed_jobs in failed if failed_jobs & jobs]
    # A run in which another job failed too would still have failed.
    at_most = scale * sum(failed_jobs <= jobs for failed_jobs in hit)
    runs = _runs_around(scope, problem)
    if not hit or runs is None:
        return None
    # The sentence before may also speak of the same pipeline's runs in another lane.
    noun = "more nightly run" if problem.filters.get("lane") == "nightly" else "more run"
    # A failure also keeps later jobs from running. Those would have failed as often as they did in the other runs.
    others = len(runs) - scale * len(hit)
    if at_most and others < ENOUGH_CASES:
        return f"up to {plural(round(at_most), noun)} could have passed"
    if expected := round(min(at_most, scale * len(hit) * (~runs.bad).sum() / max(others, 1))):
        return f"about {plural(expected, noun)} would have passed"
    return f"other jobs would {'probably ' if at_most else ''}still have failed those runs"


def _gain_of_passing(scope: Scope, problem: Problem) -> str:
    """How many more runs would have passed, and what the failures wasted."""
    with_siblings = [problem, *problem.siblings]
    jobs = {job for one in with_siblings for job in one.jobs} or set(problem.leading_jobs)
    failed = problem.runs_failed
    known = sum(bool(scope.failed_jobs[run.run_key]) for run in problem.runs if run.outcome == "failure")
    are_known = bool(problem.jobs) or known >= NEARLY_ALL * failed
    if not are_known and not are_enough_known(known, failed):
        gain = f"Up to {plural(failed, 'more run')} could have passed {scope.this_period}"
        return f"{gain}; too few job lists are known to name the job at fault."
    scale = 1 if are_known else failed / known
    sentences = []
    if more_passes := _more_passes(scope, problem, jobs, scale):
        sentences.append(f"Without {_whose_failures(scope, problem)}, {more_passes}")
    if (runner_h := scale * sum(one.runner_h or 0 for one in with_siblings)) >= 1:
        which = "The failures" if problem.jobs else f"The failed jobs of the {plural(len(problem.runs), 'run')}"
        sentences.append(f"{which} wasted {'' if are_known else 'about '}{plural(runner_h, 'runner-hour')}")
    if not sentences:
        return ""
    if more_passes and problem.filters.get("lane") == "pull_request" and all(sounds_like("aside", job) for job in jobs):
        sentences.insert(1, "Such a check usually fails for its author's own mistakes")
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
