"""What the cache still lacks of the runs that it knows, in the order in which to fetch it."""

from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa

from ciquery.query import Query, literal
from ciquery.schema import KEY_LANES, MIN_SAMPLE, Row
from ciquery.sources.remote import Remote
from ciquery.times import Span, from_ms

_LACKS_DETAILS = "NOT has_details AND gone IS NOT true AND reported_outcome <> 'running'"


@dataclass(frozen=True)
class Backlog:
    query: Query
    remotes: list[Remote]
    window: Span
    first_week: datetime

    @property
    def _runs(self) -> str:
        """The selected runs, each with the index of the remote that serves it."""
        cases = "".join(
            f"""WHEN provider = {literal(remote.source.provider)} AND source = {literal(remote.source.name)}
                 AND server = {literal(remote.ledger.identity.get("server"))}
                 AND epoch_ms(created_at) >= {remote.window[0]} THEN {index} """
            for index, remote in enumerate(self.remotes)
        )
        return f"(FROM (SELECT *, CASE WHEN false THEN 0 {cases} END AS remote FROM runs) WHERE remote IS NOT NULL)"

    def _table(self, sql: str, since: datetime | None = None) -> pa.Table:
        # Without an upper end, runs from a server whose clock is ahead count too.
        until = None if all(remote.reaches_now for remote in self.remotes) else from_ms(self.window[1])
        return self.query.where(since=since or from_ms(self.window[0]), until=until).table(sql)

    @property
    def _by_week(self) -> str:
        return f"week <> {literal(self.first_week.date())}::TIMESTAMP, week DESC"

    def unfinished(self) -> pa.Table:
        return self._table(f"""
            SELECT remote, run_key, provider, server, run_id, reported_attempt, NULL AS reported_finished_at
            FROM {self._runs} WHERE coalesce(reported_outcome, 'running') = 'running' AND gone IS NOT true
            ORDER BY lane NOT IN {KEY_LANES}, created_at DESC""")

    def details(self, key_lanes: bool | None = None) -> pa.Table:
        """Any first part of this order is a stratified random sample, blind to outcome and duration.

        Each pipeline, lane and week first gets the few runs that an estimate needs, then its share of the rest.
        """
        stubborn = [key for remote in self.remotes for key in remote.ledger.stubborn]
        return self._table(f"""
            SELECT remote, run_key, provider, server, run_id, url, attempt, reported_attempt, reported_outcome,
                   epoch_ms(updated_at) AS updated_at, epoch_ms(reported_finished_at) AS reported_finished_at
            FROM (SELECT *, row_number() OVER (stratum ORDER BY run_key) AS place, count(*) OVER stratum AS size
                  FROM {self._runs} WHERE reported_outcome <> 'running' AND jobless IS NOT true
                  WINDOW stratum AS (PARTITION BY remote, pipeline, lane, week))
            WHERE {_LACKS_DETAILS} AND {"true" if key_lanes is None else f"(lane IN {KEY_LANES}) = {key_lanes}"}
            ORDER BY list_contains({stubborn}::BIGINT[], run_key), lane NOT IN {KEY_LANES}, {self._by_week},
                     CASE WHEN place <= {MIN_SAMPLE} THEN place - {MIN_SAMPLE} ELSE place / size END, run_key""")

    def errors(self) -> pa.Table:
        oldest = self._table(f"SELECT min(created_at) AS oldest FROM {self._runs} WHERE errors_pending")["oldest"][
            0
        ].as_py()
        if oldest is None:
            return pa.table({})
        return self._table(
            f"""
            SELECT remote, run_key, provider, server, run_id, job_id, job, attempt, outcome, error_ref
            FROM jobs JOIN (SELECT remote, run_key, week FROM {self._runs} WHERE errors_pending) USING (run_key)
            WHERE error_ref IS NOT NULL AND error_checked IS NOT true AND NOT is_gate
            ORDER BY lane NOT IN {KEY_LANES}, {self._by_week}, outcome <> 'cancelled', run_key, job_id""",
            since=oldest,
        )

    def held(self) -> Row:
        return self._table(f"""
            SELECT count(*) AS runs, count(*) FILTER (has_details) AS detailed,
                   count(*) FILTER ({_LACKS_DETAILS}) AS lack_details, count(*) FILTER (errors_pending) AS lack_errors
            FROM {self._runs}""").to_pylist()[0]
