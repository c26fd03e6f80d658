"""What the cache holds of one source, for tasks to tell what it lacks."""

from collections.abc import Callable
from dataclasses import dataclass

from ciquery.core.times import Span, from_ms
from ciquery.model.rows import Job, Json
from ciquery.providers.remote import Remote
from ciquery.providers.tasks import CachedRun
from ciquery.query import Query

_BACKLOG = """
    WITH backlog AS (
        SELECT * REPLACE (epoch_ms(created_at) AS created_at, epoch_ms(updated_at) AS updated_at,
                          epoch_ms(reported_finished_at) AS reported_finished_at),
               row_number() OVER (stratum ORDER BY run_key) AS place, count(*) OVER stratum AS peers
        FROM runs WHERE provider = $provider AND source = $source AND server = $server
        WINDOW stratum AS (PARTITION BY pipeline, lane, week, can_have_jobs))"""
_RUNS = _BACKLOG + f"SELECT {', '.join(CachedRun._fields)} FROM backlog WHERE {{}}"
_JOBS = (
    _BACKLOG
    + """
    SELECT run_key, struct_pack(job_id, job, attempt, outcome, error_ref) AS job
    FROM jobs SEMI JOIN (FROM backlog WHERE {}) USING (run_key) WHERE {} ORDER BY ALL"""
)
_HELD = _BACKLOG + "SELECT count(*) AS runs, count(*) FILTER (has_details) AS detailed FROM backlog"


@dataclass(frozen=True)
class CacheBacklog:
    saved: Callable[[], Query]
    """Commits what has arrived, so it is called only when rows are asked for."""
    remote: Remote
    window: Span

    def _rows(self, sql: str, since: int = 0) -> list[Json]:
        remote = self.remote
        start = min(max(since, self.window[0], remote.window[0]), self.window[1])
        # Without an upper end, runs from a server whose clock is ahead count too.
        query = self.saved().where(since=from_ms(start), until=None if remote.reaches_now else from_ms(self.window[1]))
        source, server = remote.source, remote.ledger.identity.get("server")
        return query.rows(sql, provider=source.provider, source=source.name, server=server)

    def runs(self, condition: str) -> list[CachedRun]:
        return [CachedRun(**row) for row in self._rows(_RUNS.format(condition))]

    def jobs(self, run_condition: str, condition: str) -> list[tuple[CachedRun, Job]]:
        runs = {run.run_key: run for run in self.runs(run_condition)}
        oldest = min((run.created_at for run in runs.values()), default=None)  # Older weeks' jobs need not be read.
        rows = self._rows(_JOBS.format(run_condition, condition), oldest) if oldest else []
        return [(runs[row["run_key"]], Job(**row["job"])) for row in rows]

    def held(self) -> Json:
        return self._rows(_HELD)[0]
