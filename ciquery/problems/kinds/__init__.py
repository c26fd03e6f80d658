"""One file for each kind of problem, or a few related ones. A kind only finds its problems in a `Scope`."""

from ciquery.problems.kinds import causes, failing, machines, slow, spells, unreliable, waiting
from ciquery.problems.kinds.headlines import unexplained

KINDS = (
    failing.blockers,
    causes.no_starts,
    machines.bad_machines,
    failing.breakages,
    causes.infrastructure,
    unreliable.timeouts,
    failing.failing_jobs,
    unreliable.flakes,
    causes.failing_tests,
    failing.failing_pipelines,
    spells.red_spells,
    waiting.shortages,
    machines.outages,
    failing.cancelled_pipelines,
    slow.changes,
)
"""A problem can only be a symptom of one that comes before it."""

__all__ = ["KINDS", "unexplained"]
