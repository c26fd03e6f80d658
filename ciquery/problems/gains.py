"""What mending a problem would gain, as a sentence."""

from ciquery.core.text import amount, plural
from ciquery.inference.guess import ENOUGH_CASES, NEARLY_ALL
from ciquery.problems.problem import FAILING, Problem
from ciquery.problems.scope import Scope


def _gain_of_passing(scope: Scope, problem: Problem) -> str:
    """How many more runs could have passed, and what the failures wasted."""
    with_siblings = [problem, *problem.siblings]
    jobs = {job for one in with_siblings for job in one.jobs} or set(problem.leading_jobs)
    failed_runs = [set(scope.failed_jobs[run.run_key]) for run in problem.runs if run.outcome == "failure"]
    known_runs = [failed_jobs for failed_jobs in failed_runs if failed_jobs]
    are_known = bool(problem.jobs) or len(known_runs) >= NEARLY_ALL * len(failed_runs)
    # A run in which another job failed too would still have failed.
    spared = sum(failed_jobs <= jobs for failed_jobs in known_runs)
    sentences = []
    if spared and (are_known or len(known_runs) >= ENOUGH_CASES):
        runs = f"up to {spared:,} more runs" if spared > 1 else "one more run"
        if not are_known:
            runs = f"an estimated {amount(round(spared / len(known_runs) * len(failed_runs)))} more runs"
        whose = f"the failures of {'that job' if len(jobs) == 1 else 'those jobs'}"
        sentences.append(f"Without {'these failures' if problem.jobs else whose}, {runs} could have passed")
    if (runner_h := sum(one.runner_h or 0 for one in with_siblings)) >= 1:
        hours = ("" if are_known else "at least ") + plural(runner_h, "runner-hour")
        sentences.append(f"{'The failures' if problem.jobs else 'The failed jobs of these runs'} wasted {hours}")
    if not sentences:
        return "" if are_known else "What a fix would gain is not known, as too few of these runs have their job lists."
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
