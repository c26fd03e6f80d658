"""Which pipelines are chores, and which jobs are a pipeline's real work?"""

from ciquery.core.config import Project
from ciquery.core.text import matches
from ciquery.model.rows import Json
from ciquery.query.kinds import (
    builds_or_tests,
    fine_kind,
    is_aside,
    is_delivery,
    is_main_ci,
    may_check_code,
    sounds_like_chore,
)

HOUSEKEEPING_TRIGGERS = """issues issue_comment pull_request_target pull_request_review pull_request_review_comment
    discussion discussion_comment label milestone project project_card watch fork delete gollum"""
LONGEST_NAMED_CHORE_S = 600
LONGEST_UNNAMED_CHORE_S = 120
ALWAYS_WORK_S = 300
SHARE_OF_LONGEST = 0.2
SHORTEST_WORK_S = 30
SHORTEST_UNNAMED_WORK_S = 60


def looks_like_chore(pipeline: Json, jobs: list[Json]) -> bool:
    """It takes a telling name or trigger, short jobs, and no word of building or testing."""
    names = [pipeline["pipeline"], *(job["job"] for job in jobs)]
    longest = max((job["usual_s"] for job in jobs if job["usual_s"] is not None), default=pipeline["usual_s"])
    if any(map(builds_or_tests, names)):
        return False
    checks_code = any(may_check_code(name) and not sounds_like_chore(name) for name in names)
    if sounds_like_chore(names[0]) or (jobs and all(map(sounds_like_chore, names[1:]))):
        return (longest or 0) < (SHORTEST_UNNAMED_WORK_S if checks_code else LONGEST_NAMED_CHORE_S)
    is_housekeeping = pipeline["triggers"] and set(pipeline["triggers"]) <= set(HOUSEKEEPING_TRIGGERS.split())
    return bool(is_housekeeping) and not checks_code and longest is not None and longest < LONGEST_UNNAMED_CHORE_S


def tests_code(pipeline: Json, jobs: list[Json]) -> bool:
    """Whether a pass is evidence for a release. Unlike with chores, the doubt counts against it."""
    name, own = pipeline["pipeline"], [job for job in jobs if not is_aside(job["job"])]
    if is_aside(name):
        return any(fine_kind(job["job"]) == "test" for job in own)
    if is_main_ci(name) or any(map(builds_or_tests, (name, *(job["job"] for job in own)))):
        return True
    seconds = [job["usual_s"] for job in own] if jobs else [pipeline["usual_s"]]
    is_long = any(usual_s is None or usual_s >= SHORTEST_UNNAMED_WORK_S for usual_s in seconds)
    return is_long and not sounds_like_chore(name) and not is_delivery(name)


def work_jobs(pipeline: str, jobs: list[Json], project: Project) -> list[Json]:
    """The others only prepare, filter or sum up: they are short beside the longest, and run every time."""
    if patterns := [job for name, own in project.work_jobs.items() if matches(pipeline, [name]) for job in own]:
        return [job for job in jobs if any(matches(name, patterns) for name in (job["job"], *job["raw_names"]))]
    jobs = [job for job in jobs if not job["is_gate"]]
    longest, most_runs = (max((job[key] or 0 for job in jobs), default=0) for key in ("usual_s", "runs"))
    if longest < SHORTEST_UNNAMED_WORK_S and any(not job["runs"] and builds_or_tests(job["job"]) for job in jobs):
        longest = ALWAYS_WORK_S / SHARE_OF_LONGEST  # The real work was skipped every time so far.

    def bar(job: Json) -> float:
        unnamed = SHORTEST_UNNAMED_WORK_S if job["runs"] < most_runs / 2 else ALWAYS_WORK_S
        return min(SHORTEST_WORK_S if builds_or_tests(job["job"]) else unnamed, SHARE_OF_LONGEST * longest)

    return [job for job in jobs if job["usual_s"] is None or job["usual_s"] >= bar(job)]
