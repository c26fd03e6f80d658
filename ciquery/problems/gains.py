"""What mending a problem would gain, as a sentence."""

import numpy as np

from ciquery.core.text import amount, plural
from ciquery.inference.guess import ENOUGH_CASES, NEARLY_ALL
from ciquery.inference.words import sounds_like
from ciquery.problems.figures import about
from ciquery.problems.problem import FAILING, Problem, bad_hours
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Place, Tries, decided, joined

LEAST_KNOWN = 0.25
"""The failed runs whose jobs are known may speak for all, if they are this share of them."""


def _whose_failures(scope: Scope, problem: Problem) -> str:
    if problem.jobs:
        return "these failures"
    jobs = [job for job in scope.jobs if job.pipeline in problem.pipelines and job.job in problem.leading_jobs]
    names = {scope.names.of(job, job.job_group) for job in jobs}
    return f"the failures of {names.pop() if len(names) == 1 else 'those jobs'}"


def _lanes_around(scope: Scope, problem: Problem) -> dict[Place, Tries]:
    """The period's runs that could start and that passed or failed, wherever a fix would help.

    That is where the problem shows. A branch's pushes and nightlies go together, as they test the same code.
    """
    lanes = {
        place: decided(scope.within(runs[~runs.never_started]))
        for place, runs in scope.runs.items()
        if place.project == problem.project and place.pipeline in problem.pipelines
    }
    hit = [place for place, runs in lanes.items() if np.isin(runs.run_key, list(problem.run_keys)).any()]
    branches = {place.branch for place in hit if place.branch and not problem.jobs}
    return {place: runs for place, runs in lanes.items() if place in hit or place.branch in branches}


def _more_passes(scope: Scope, runs: Tries, failed: dict[int, set[str]], jobs: set[str], scale: float) -> str | None:
    """How many more of the runs would have passed if these jobs had not failed.

    `failed` has the failed jobs of each failed run whose jobs are known, and each of those stands for `scale` runs.
    """
    hit = {run_key for run_key, failed_jobs in failed.items() if failed_jobs & jobs}
    if not hit:
        return None
    # A run in which another job failed too would still have failed.
    alone = {run_key for run_key in hit if failed[run_key] <= jobs}
    sure, in_doubt = (scale * len(keys) for keys in (alone - scope.runs_cut_short, alone & scope.runs_cut_short))
    # Jobs that a failure kept from running would have failed as often as they did in the other runs.
    others = len(runs) - scale * len(hit)
    if in_doubt and others < ENOUGH_CASES:
        return f"up to {plural(round(sure + in_doubt), 'more run')} could have passed {scope.this_period}"
    pass_share = min((~runs.bad).sum() / max(others, 1), 1)
    if expected := round(sure + min(in_doubt, scale * len(hit & scope.runs_cut_short) * pass_share)):
        return f"about {plural(expected, 'more run')} would have passed {scope.this_period}"
    return f"those runs would {'probably ' if alone else ''}still have failed in other jobs"


def _is_authors_own(problem: Problem, runs: Tries, jobs: set[str]) -> bool:
    """Whether the jobs only check a pull request's form. What fails for everybody is nobody's own mistake."""
    check_form = problem.filters.get("lane") == "pull_request" and all(sounds_like("aside", job) for job in jobs)
    return check_form and runs.bad.mean() < NEARLY_ALL


def _waste(problem: Problem, failures: Tries, scale: float) -> list[str]:
    """A sentence on the runner time that was lost, or none if that is under an hour."""
    if problem.jobs:
        subject, hours = "The failures", sum(one.runner_h or 0 for one in (problem, *problem.siblings))
    else:
        subject = f"In the {plural(len(failures), 'failed run')}, failed and cancelled jobs"
        hours = scale * (bad_hours(failures) or 0)
    return [f"{subject} wasted {about(scale > 1)}{plural(hours, 'runner-hour')}."] if hours >= 1 else []


def _gain_of_passing(scope: Scope, problem: Problem) -> str:
    """How many more runs would have passed, and what the failures wasted."""
    if not (lanes := _lanes_around(scope, problem)):
        return ""
    runs = joined(lanes.values())
    jobs = {job for one in (problem, *problem.siblings) for job in one.jobs} or set(problem.leading_jobs)
    failures = runs[runs.bad & np.isin(runs.run_key, list(problem.run_keys))] if problem.jobs else runs[runs.bad]
    failed = {key: set(scope.failed_jobs[key]) for key in failures.run_key.tolist() if key in scope.failed_jobs}
    are_known = bool(problem.jobs) or len(failed) >= NEARLY_ALL * len(failures)
    if not are_known and len(failed) < max(ENOUGH_CASES, LEAST_KNOWN * len(failures)):
        return f"A fix could have let up to {plural(len(failures), 'more run')} pass {scope.this_period}."
    scale = 1 if are_known else len(failures) / len(failed)
    sentences = []
    if more_passes := _more_passes(scope, runs, failed, jobs, scale):
        # The sentence before may have spoken of pull requests alone, or of one branch.
        is_wider = problem.jobs and problem.asides and len({place.lane == "pull_request" for place in lanes}) > 1
        where = ", on all branches together" if is_wider else ""
        sentences.append(f"Without {_whose_failures(scope, problem)}, {more_passes}{where}.")
        if _is_authors_own(problem, runs, jobs):
            sentences.append("Such a check usually fails for its author's own mistakes.")
    return " ".join(sentences + _waste(problem, failures, scale))


def gain_of(scope: Scope, problem: Problem) -> str:
    if predicted := problem.predict_gain():
        return predicted
    sentences = [_gain_of_passing(scope, problem)] if problem.family == FAILING else []
    if problem.waited_h and problem.waited_h >= 1:
        sentences.append(
            f"A fix would have saved up to {amount(problem.waited_h)} hours of waiting {scope.this_period}."
        )
    return " ".join(filter(None, sentences))
