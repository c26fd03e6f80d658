"""What mending a problem would gain, as a sentence. It is counted in the period's own runs, and never estimated."""

import numpy as np

from ciquery.core.text import plural
from ciquery.inference.guess import ENOUGH_CASES, MOST, NEARLY_ALL
from ciquery.inference.words import sounds_like
from ciquery.problems.problem import FAILING, Problem
from ciquery.problems.scope import Scope
from ciquery.problems.tries import decided, joined, pass_rate

FEW_PASSES = 0.4
LEAST_KNOWN = 0.25
"""Unless the jobs of this share of the failed runs are known, a count of those runs would say too little."""


def _leading_job(scope: Scope, problem: Problem) -> str:
    jobs = [job for job in scope.jobs if job.pipeline in problem.pipelines and job.job in problem.leading_jobs]
    names = {scope.names.of(job, job.job_group) for job in jobs}
    return names.pop() if len(names) == 1 else "those jobs"


def _doubt(scope: Scope, problem: Problem, hit: list[int]) -> str:
    """A clause for a pipeline whose other runs mostly failed too, which makes a bound on the gain a poor guide."""
    lanes = (runs for runs in scope.runs_of(problem.project, problem.pipelines) if np.isin(runs.run_key, hit).any())
    others = [decided(scope.within(runs[~np.isin(runs.run_key, hit) & ~runs.never_started])) for runs in lanes]
    if sum(map(len, others)) >= ENOUGH_CASES and pass_rate(joined(others)) < FEW_PASSES:
        return "; probably far fewer, as most other runs failed too"
    return ""


def _is_authors_own(scope: Scope, problem: Problem, jobs: set[str]) -> bool:
    """Whether the jobs only check a pull request's form. What fails for everybody is nobody's own mistake."""
    check_form = problem.filters.get("lane") == "pull_request" and all(sounds_like("aside", job) for job in jobs)
    return check_form and scope.within(problem.picture.tries).bad.mean() < NEARLY_ALL


def _more_passes(scope: Scope, problem: Problem, known: list[int], are_all_known: bool) -> str:
    """What would have become of the failed runs in which no other job failed. The jobs of the `known` ones are."""
    of_its_kind = (one for one in (problem, *problem.symptoms) if one.kind == problem.kind)
    jobs = {job for one in of_its_kind for job in one.jobs} or set(problem.leading_jobs)
    hit = [key for key in known if jobs.intersection(scope.failed_jobs[key])]
    alone = {key for key in hit if jobs.issuperset(scope.failed_jobs[key])}
    if not alone:
        mostly_failed = len(hit) > MOST * len(problem.runs)  # A job may be allowed to fail, or pass when it is re-run.
        return "Other jobs failed in the same runs, so this fix alone would let none pass." if mostly_failed else ""
    if not are_all_known and len(alone) == len(known):
        return f"Without the failures of {_leading_job(scope, problem)}, most of these runs could have passed."
    condition = "Without these failures" if problem.jobs else f"Without the failures of {_leading_job(scope, problem)}"
    if any(one.pipelines == problem.pipelines for one in problem.siblings):
        condition = "Without the failures of all these jobs"
    if _is_authors_own(scope, problem, jobs):
        condition = f"Had authors run {_leading_job(scope, problem)} before pushing"
    runs = plural(len(alone), "more run") if are_all_known else f"{len(alone):,} of the {len(known):,} known runs"
    when = f" {scope.this_period}" if problem.jobs else ""  # A job's own count may reach further back.
    if alone & scope.runs_cut_short:  # Nobody knows how the jobs would have done that did not get to their end.
        return (
            f"{condition}, up to {runs} could have passed{when}{_doubt(scope, problem, hit) if are_all_known else ''}."
        )
    return f"{condition}, {runs} would have passed{when}."


def _gain_of_passing(scope: Scope, problem: Problem) -> list[str]:
    """Sentences on how many more runs would have passed, and on what the failures wasted."""
    failed = [run.run_key for run in problem.runs if run.outcome == "failure" and run.created_at >= scope.period.start]
    known = [key for key in failed if key in scope.failed_jobs]
    are_all_known = bool(problem.jobs) or len(known) >= NEARLY_ALL * len(failed)
    if not are_all_known and len(known) < LEAST_KNOWN * len(failed):
        if scope.within(problem.picture.tries).bad.all():
            return ["While it always fails, it cannot show a new fault."]
        return ["Too few of its runs' jobs are known to tell what a fix would gain."]
    sentences = [_more_passes(scope, problem, known, are_all_known)]
    if problem.runner_h and problem.runner_h >= 1:
        hours = ("" if are_all_known else "at least ") + plural(problem.runner_h, "runner-hour")
        of_runs = f"The failed runs wasted {hours} in jobs that failed or were cancelled."
        of_job = f"Its {'flakes' if problem.kind == 'flaky' else 'failures'} wasted {hours} {scope.this_period}."
        sentences.append(of_job if problem.jobs else of_runs)
    return sentences


def gain_of(scope: Scope, problem: Problem) -> str:
    if predicted := problem.predict_gain():
        return predicted
    sentences = _gain_of_passing(scope, problem) if problem.family == FAILING else []
    if problem.waited_h and problem.waited_h >= 1:
        sentences.append(f"A fix could have saved up to {plural(problem.waited_h, 'hour')} of waiting in all.")
    return " ".join(filter(None, sentences))
