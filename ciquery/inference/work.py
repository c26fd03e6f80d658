"""Which jobs are a pipeline's real work?"""

from ciquery.core.config import Project
from ciquery.core.text import matches, plural
from ciquery.inference.guess import BRIEF_S, Guess
from ciquery.inference.words import builds_or_tests
from ciquery.model.rows import Json

ALWAYS_WORK_S = 300
"""A job that usually takes this long is work, however long the others take."""
SHARE_OF_LONGEST = 0.2
"""A job that takes this share of the longest job's time is work."""
SHORTEST_WORK_S = 30
"""A job that is named for building or testing is work if it takes this long."""


def work_jobs(pipeline: str, jobs: list[Json], project: Project) -> list[Json]:
    """The jobs that are the pipeline's real work, by the config or else by their times.

    The others only prepare, filter or sum up: they are short beside the longest, and run every time.
    """
    if patterns := [
        job for name, job_patterns in project.work_jobs.items() if matches(pipeline, [name]) for job in job_patterns
    ]:
        return [job for job in jobs if any(matches(name, patterns) for name in (job["job"], *job["raw_names"]))]
    jobs = [job for job in jobs if not job["is_gate"]]
    longest = max((job["usual_s"] or 0 for job in jobs), default=0)
    most_runs = max((job["runs"] or 0 for job in jobs), default=0)
    if longest < BRIEF_S and any(not job["runs"] and builds_or_tests(job["job"]) for job in jobs):
        longest = ALWAYS_WORK_S / SHARE_OF_LONGEST  # The real work was skipped every time so far.

    def least_work_s(job: Json) -> float:
        if_unnamed_s = BRIEF_S if job["runs"] < most_runs / 2 else ALWAYS_WORK_S
        return min(SHORTEST_WORK_S if builds_or_tests(job["job"]) else if_unnamed_s, SHARE_OF_LONGEST * longest)

    return [job for job in jobs if job["usual_s"] is None or job["usual_s"] >= least_work_s(job)]


def idle_passes(pipeline: str, runs: int) -> Guess:
    """The guess that this many passed runs of the pipeline did no work."""
    decision = f"did no work in {plural(runs, 'passing run')}, which stay out of rates and durations"
    reason = "They skipped every job that is not short beside the longest."
    return Guess("work", pipeline, decision, reason, key="work_jobs", value={pipeline: "*"}, runs=runs)
