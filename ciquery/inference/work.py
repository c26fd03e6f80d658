"""Which jobs are a pipeline's real work?"""

from ciquery.core.config import Project
from ciquery.core.text import matches, plural
from ciquery.inference.guess import BRIEF_S, Guess
from ciquery.inference.words import builds_or_tests
from ciquery.model.rows import Json

ALWAYS_WORK_S = 300
SHARE_OF_LONGEST = 0.2
SHORTEST_WORK_S = 30


def work_jobs(pipeline: str, jobs: list[Json], project: Project) -> list[Json]:
    """The others only prepare, filter or sum up: they are short beside the longest, and run every time."""
    if patterns := [job for name, own in project.work_jobs.items() if matches(pipeline, [name]) for job in own]:
        return [job for job in jobs if any(matches(name, patterns) for name in (job["job"], *job["raw_names"]))]
    jobs = [job for job in jobs if not job["is_gate"]]
    longest, most_runs = (max((job[key] or 0 for job in jobs), default=0) for key in ("usual_s", "runs"))
    if longest < BRIEF_S and any(not job["runs"] and builds_or_tests(job["job"]) for job in jobs):
        longest = ALWAYS_WORK_S / SHARE_OF_LONGEST  # The real work was skipped every time so far.

    def bar(job: Json) -> float:
        unnamed = BRIEF_S if job["runs"] < most_runs / 2 else ALWAYS_WORK_S
        return min(SHORTEST_WORK_S if builds_or_tests(job["job"]) else unnamed, SHARE_OF_LONGEST * longest)

    return [job for job in jobs if job["usual_s"] is None or job["usual_s"] >= bar(job)]


def idle_passes(pipeline: str, runs: int) -> Guess:
    decision = f"did no work in {plural(runs, 'passing run')}, which stay out of rates and durations"
    reason = "They skipped every job that is not short beside the longest."
    return Guess("work", pipeline, decision, reason, "work_jobs", {pipeline: "*"}, runs)
