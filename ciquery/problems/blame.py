"""Which job is most to blame for a pipeline's failed runs?"""

from collections import Counter, defaultdict
from typing import NamedTuple

from ciquery.core.text import plural
from ciquery.inference.guess import ENOUGH_CASES, MOST, NEARLY_ALL
from ciquery.problems.course import follow
from ciquery.problems.problem import bad_runs
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Place

LEADING_SHARE = 1 / 3
"""A job is named as the one most to blame if it failed in this share of the failed runs."""


class Blame(NamedTuple):
    """The jobs that are most to blame for some failed runs, if there are any, and a sentence to add on them."""

    jobs: list[str]
    clause: str
    is_mended: bool = False
    """Most of the runs failed in a job that has since recovered."""


def _mended_failures(scope: Scope, place: Place) -> dict[str, set[int]]:
    """By job: the runs in which it failed before it recovered. Such a job is not what to look at now."""
    mended = defaultdict[str, set[int]](set)
    for row in scope.breakages.query("pipeline == @place.pipeline and ended_at.notna()").itertuples():
        mended[scope.names.of(place, row.job)] |= set(row.run_keys)
    for job, tries in scope.jobs.items():
        if job[:2] != (place.project, place.pipeline):
            continue
        if followed := follow(scope, tries, lambda some: some.bad.any()):
            course, shown = followed
            if course.ended_at:
                mended[scope.names.of(place, job.job_group)] |= bad_runs(shown)
    return mended


def _how_often(count: int, known: int, failed: int) -> str:
    """In how many of the `failed` runs a job failed. The jobs are `known` of only so many."""
    if count == failed:
        return " each time" if count > 1 else ""
    if known >= NEARLY_ALL * failed:
        return f" in {count:,} of those {failed:,}"
    return f" in {'all' if count == known else f'{count:,} of the'} {known:,} whose jobs are known"


def blame_for(scope: Scope, place: Place, run_keys: set[int]) -> Blame:
    """The shards and the variants of a job count as that job."""
    groups = {job.job: job.job_group for job in scope.jobs if job[:2] == (place.project, place.pipeline)}
    known_runs = run_keys & scope.failed_jobs.keys()
    failed_jobs = [[job for job in scope.failed_jobs[key] if job not in scope.gates] for key in known_runs]
    name_of = {job: scope.names.of(place, groups.get(job, job)) for jobs in failed_jobs for job in jobs}
    counts = Counter(name for jobs in failed_jobs for name in {name_of[job] for job in jobs})
    known = len(known_runs)
    if not counts or known < min(ENOUGH_CASES, NEARLY_ALL * len(run_keys)):
        return Blame([], "")
    mended = Counter({name: len(run_keys & keys) for name, keys in _mended_failures(scope, place).items()})
    leader = max(sorted(counts), key=lambda name: counts[name] - mended[name])
    count = counts[leader]
    if count < known and count < max(3, LEADING_SHARE * known):
        worst = max(sorted(counts), key=counts.__getitem__)
        if mended[worst] > MOST * len(run_keys):
            how_often = _how_often(counts[worst], known, len(run_keys))
            return Blame([], f". The job {worst} failed{how_often}, and has since recovered", is_mended=True)
        spread = f". The failures are spread over {len(counts)} jobs"
        spread += (
            f", led by {worst} with {counts[worst]:,}" if counts[worst] >= max(ENOUGH_CASES, len(run_keys) / 5) else ""
        )
        return Blame([], spread if known >= ENOUGH_CASES else "")
    # Of jobs that failed equally often, only those that always failed are sure to have failed together.
    names = sorted(name for name in counts if counts[name] == count) if count == known else [leader]
    subject = f"The job {names[0]}" + (f" and {plural(len(names) - 1, 'other')}" if len(names) > 1 else "")
    how_often = _how_often(count, known, len(run_keys))
    others = (name for name, _ in sorted(counts.items(), key=lambda item: (-item[1], item[0])) if name not in names)
    second = next(others, None)
    if count < known and second and counts[second] - mended[second] >= max(ENOUGH_CASES, LEADING_SHARE * known):
        how_often += f", and {second} in {counts[second]:,}"
    jobs = sorted(job for job, name in name_of.items() if name in names)
    return Blame(jobs, f". {subject} failed{how_often}" if len(groups) > 1 else "")
