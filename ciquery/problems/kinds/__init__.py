"""One file for each kind of problem, or a few related ones. A kind only finds its problems in a `Scope`."""

from ciquery.problems.kinds import (
    blockers,
    breakages,
    causes,
    jobs,
    machines,
    pipelines,
    slow,
    spells,
    unreliable,
    waiting,
)
from ciquery.problems.kinds.headlines import unexplained

KINDS = (
    blockers.blockers,
    causes.no_starts,
    machines.bad_machines,
    breakages.breakages,
    causes.infrastructure,
    unreliable.timeouts,
    jobs.failing_jobs,
    unreliable.flakes,
    unreliable.mended_flakes,
    causes.failing_tests,
    pipelines.failing_pipelines,
    spells.red_spells,
    waiting.shortages,
    machines.outages,
    pipelines.cancelled_pipelines,
    slow.changes,
)
"""A problem can only be a symptom of one that comes before it."""

__all__ = ["KINDS", "unexplained"]
