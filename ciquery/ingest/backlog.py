"""What the cache holds of one source, for tasks to tell what it lacks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from ciquery.core.config import USUAL_TRUNKS
from ciquery.core.text import Exact, matches
from ciquery.core.times import DAY, HOUR, Span, from_ms
from ciquery.model.rows import Job, Json
from ciquery.model.wants import JobLog, RunDetails, Want
from ciquery.providers.remote import Remote
from ciquery.providers.tasks import CachedRun, UnreadLog, UnreadMessages
from ciquery.query import Query

# One row for each run of every source.
_BACKLOG = f"""
    SELECT {", ".join(CachedRun._fields)}, is_wanted, is_asked, outcome, has_details, can_get_details, uses_runners,
           is_passed_over, gone, missed_at, errors_pending, event, pr_number, branch, capped_s, source
    FROM (SELECT * REPLACE (epoch_ms(created_at) AS created_at, epoch_ms(updated_at) AS updated_at,
                            epoch_ms(reported_finished_at) AS reported_finished_at, epoch_ms(missed_at) AS missed_at),
                 list_contains($asked::BIGINT[], run_key) AS is_asked,
                 can_get_details AND (NOT is_passed_over OR is_asked) AS is_wanted,
                 peers_capped_s
                     * coalesce(($widths::DOUBLE[])[list_position($pipelines::TEXT[], pipeline)], 1) AS peers_s
          FROM placed_runs)"""
_OF_SOURCE = """
    WITH backlog AS (FROM all_sources WHERE provider = $provider AND source = $source AND server = $server) {}"""
_RUNS = f"SELECT {', '.join(CachedRun._fields)} FROM backlog WHERE {{}}"
_UNREAD_MESSAGES = """
    SELECT run_key, struct_pack(job_id, job, attempt, outcome, error_ref) AS job
    FROM jobs SEMI JOIN (FROM backlog WHERE errors_pending) USING (run_key)
    WHERE error_ref IS NOT NULL AND error_checked IS NOT true AND NOT is_gate AND NOT {} ORDER BY ALL"""
_OLDEST_UNNUMBERED = """
    SELECT min(created_at) AS at FROM backlog
    WHERE event = 'pull_request' AND pr_number IS NULL AND (created_at < {} OR created_at >= {})"""
_UNREAD_LOGS = """
    SELECT run_key, url, struct_pack(job_id, job, attempt, outcome, error, log_ref,
                                            finished_at := epoch_ms(finished_at)) AS job
    FROM jobs SEMI JOIN backlog USING (run_key) WHERE {} ORDER BY ALL"""
_UNCHECKED_FAILURE = """
    SELECT 1 FROM stored_jobs SEMI JOIN backlog USING (run_key)
    WHERE outcome = 'failure' AND log_checked IS NULL LIMIT 1"""
_FAILING_SINCE = """
    SELECT run_key, job_id, attempt, min(epoch_ms(started_at)) AS since FROM stored_steps
    WHERE outcome = 'failure' GROUP BY ALL"""
_COUNTS = """
    SELECT count(*) AS runs, count(*) FILTER (has_details) AS with_details,
           count(*) FILTER (uses_runners AND NOT is_passed_over) AS worth_details,
           count(*) FILTER (outcome = 'failure') AS failed, count(*) FILTER (outcome = 'cancelled') AS cancelled,
           count(*) FILTER (can_get_details AND misses > 0) AS missed,
           sum(hash(run_key, updated_at, has_details)) FILTER (is_key_lane)::TEXT AS fingerprint FROM backlog"""
_BRANCHES = """
    SELECT branch, max(created_at) AS newest FROM backlog
    WHERE (is_key_lane OR lane = 'merge_queue') AND branch IS NOT NULL GROUP BY 1 ORDER BY 1"""
_RELEASES = """
    SELECT branch, epoch_ms(max(created_at)) AS newest FROM all_runs WHERE lane = 'release' GROUP BY 1 ORDER BY 1"""
_PROFILE = """
    SELECT pipeline, sum(busy_s) / sum(capped_s) AS width,
           count(*) FILTER (outcome = 'failure') AS failures, count(*) FILTER (outcome = 'cancelled') AS cancels,
           coalesce(sum(failed), 0)::INT AS failed, coalesce(sum(in_doubt), 0)::INT AS in_doubt
    FROM backlog LEFT JOIN (SELECT run_key, sum(duration_s) AS busy_s, count(*) FILTER (outcome = 'failure') AS failed,
                                   count(error_ref) FILTER (outcome = 'cancelled') AS in_doubt
                            FROM stored_jobs GROUP BY ALL) USING (run_key)
    WHERE has_details AND uses_runners AND created_at >= {} GROUP BY ALL"""
IN_USE_DAYS = 36
"""A release branch counts as in use for this long after its newest run."""
USUAL_FAILED_JOBS = 1.4
"""How many jobs of a failed run usually need a request for their log or messages."""
USUAL_LATE_CANCELS = 0.6
"""How many jobs of a cancelled run usually need a request, to tell whether they timed out."""
PRIOR_RUNS = 20
"""The usual figures weigh as much as this many runs, so a source's own take over once it has more."""


class RunCounts(NamedTuple):
    """How many runs of a source the cache holds."""

    runs: int
    with_details: int
    worth_details: int
    """Those that use runners and are not a chore's surplus, whether or not their details are cached."""
    failed: int
    cancelled: int
    missed: int
    """Those for which the provider had no job list yet."""
    fingerprint: str | None
    """It changes whenever a run of the key lanes does. None if there is no such run."""


@dataclass(frozen=True)
class Profile:
    """What the details so far show of a source's pipelines."""

    chores: list[str] = field(default_factory=list)
    widths: dict[str, float | None] = field(default_factory=dict)
    """How many runners a run of each pipeline keeps busy, on average."""
    messages_per_run: dict[str, float] = field(
        default_factory=lambda: {"failure": USUAL_FAILED_JOBS, "cancelled": USUAL_LATE_CANCELS}
    )
    """How many requests for logs and error messages a run needs, by its outcome."""


@dataclass(frozen=True)
class CacheBacklog:
    """The `Backlog` of one source within a window of time, answered by queries on the cache."""

    saved: Callable[[], Query]
    """Commits what has arrived and returns a query on it. It is therefore called only when rows are asked for."""
    remote: Remote
    window: Span
    wanted: Callable[[], list[Want]] = list
    """Returns what the metrics want to know."""
    only_wanted: bool = False
    """Whether nothing is due but what `wanted` names, as in a fetch for a verdict."""
    profile: Profile = field(default_factory=Profile)
    query_results: dict[Any, pa.Table] = field(default_factory=dict)
    """Remembered results, since a sync asks the same few things again and again. A changed row empties it."""

    @property
    def _asked_runs(self) -> list[int]:
        return [want.run_key for want in self.wanted() if isinstance(want, RunDetails)]

    def _rows(self, sql: str, since: int = 0) -> list[Json]:
        return self._table(sql, since).to_pylist()

    def _runs(self, condition: str) -> list[CachedRun]:
        """The runs that meet an SQL condition.

        There can be tens of thousands, so they are built a few at a time, and share their equal values.
        """
        shared = functools.lru_cache(1_000, typed=True)(lambda value: value)
        parts = self._table(_RUNS.format(condition)).to_batches(2_000)
        return [CachedRun(*map(shared, row)) for part in parts for row in zip(*part.to_pydict().values(), strict=True)]

    def _query(self, since: int = 0) -> Query:
        end = self.window[1]
        start = min(max(since, self.window[0], self.remote.window[0]), end)
        # Without an upper end, runs from a server whose clock is ahead count too.
        return self.saved().where(since=from_ms(start), until=None if self.remote.reaches_now else from_ms(end))

    def _table(self, sql: str, since: int = 0) -> pa.Table:
        """Runs SQL on the table `backlog`. It reads no jobs of runs from before `since`."""
        query = self._query()
        widths = self.profile.widths
        parameters: Json = {
            "chores": self.profile.chores,
            "pipelines": list(widths),
            "widths": list(widths.values()),
            "asked": self._asked_runs,
        }
        source = self.remote.source
        of_source = {
            "provider": source.provider,
            "source": source.name,
            "server": self.remote.ledger.identity.get("server"),
        }
        settings = (query.since, query.until, repr(parameters))
        key = (sql, since, settings, repr(of_source))
        results = self.query_results
        if key not in results:
            if (_BACKLOG, settings) not in results:
                # The table is large, so only the latest is kept. Sources whose settings are alike share it.
                for old_key in [old_key for old_key in results if old_key[0] == _BACKLOG]:
                    del results[old_key]
                results[_BACKLOG, settings] = query.table(_BACKLOG, **parameters)
            all_sources = results[_BACKLOG, settings]
            results[key] = self._query(since).fetch(_OF_SOURCE.format(sql), all_sources=all_sources, **of_source)
        return results[key]

    def profiled(self, since: int) -> Profile:
        """Makes a profile from the details of the runs since this time."""
        rows = self._rows(_PROFILE.format(since), since)
        chores = self.saved().where(since=from_ms(since)).chores()

        def jobs_per_run(jobs_column: str, runs_column: str, usual: float) -> float:
            jobs = sum(row[jobs_column] for row in rows) + usual * PRIOR_RUNS
            runs = sum(row[runs_column] for row in rows) + PRIOR_RUNS
            return jobs / runs

        return Profile(
            chores=[pipeline for project, pipeline in chores if project == self.remote.project.name],
            widths={row["pipeline"]: row["width"] for row in rows},
            messages_per_run={
                "failure": jobs_per_run("failed", "failures", USUAL_FAILED_JOBS),
                "cancelled": jobs_per_run("in_doubt", "cancels", USUAL_LATE_CANCELS),
            },
        )

    def _chosen_runs(self, condition: str) -> list[CachedRun]:
        """The runs that meet a condition. For a verdict, only those that it asked about."""
        if self.only_wanted:
            if not self.wants(RunDetails):
                return []
            condition = f"({condition}) AND is_asked"
        return self._runs(condition)

    def unfinished_runs(self) -> list[CachedRun]:
        return self._chosen_runs("coalesce(reported_outcome, 'running') = 'running' AND gone IS NOT true")

    def runs_without_details(self) -> list[CachedRun]:
        # After a miss the next sync asks again; after further ones, six hours later, a day later, and so on.
        # A fetch for a verdict does not wait.
        wait = f"if(misses > 1, {6 * HOUR} * 4 ** (misses - 2), 0)"
        is_due = "true" if self.only_wanted else f"coalesce(missed_at + {wait} < {self.remote.now}, true)"
        return self._chosen_runs(f"is_wanted AND {is_due} AND reported_outcome IS NOT NULL")

    def runs_without(self, column: str) -> list[CachedRun]:
        return self._chosen_runs(f"has_details AND run_key IN (SELECT run_key FROM runs WHERE {column} IS NULL)")

    def sampled_runs(self) -> list[CachedRun]:
        """The runs outside the key lanes whose details were fetched."""
        return self._chosen_runs("has_details AND uses_runners AND NOT is_key_lane")

    def oldest_run_without_pull_request(self, outside: Span) -> int | None:
        return self._rows(_OLDEST_UNNUMBERED.format(*outside))[0]["at"]

    @property
    def _lacks_log(self) -> str:
        """The condition for a job whose log is worth asking for."""
        has_link = "log_ref IS NOT NULL" if self.remote.needs_log_ref else "true"
        # What stands outside coalesce is applied while the files are read, which saves holding every job.
        return f"""(outcome = 'failure' AND log_checked IS NULL AND coalesce(ran AND NOT is_gate AND NOT is_copy
            AND epoch_ms(finished_at) > {self.remote.kept_since} AND {has_link}, false))"""

    def unread_messages(self) -> list[UnreadMessages]:
        runs = {run.run_key: run for run in self._chosen_runs("errors_pending")}
        oldest = min((run.created_at for run in runs.values()), default=None)  # Older weeks' jobs need not be read.
        comes_with_log = self._lacks_log if self.remote.reads_logs else "false"
        rows = self._rows(_UNREAD_MESSAGES.format(comes_with_log), oldest) if oldest else []
        return [UnreadMessages(runs[row["run_key"]], Job(**row["job"])) for row in rows if row["run_key"] in runs]

    def unread_logs(self) -> list[UnreadLog]:
        wanted = {(want.run_key, want.url) for want in self.wants(JobLog)}
        # The stored jobs show quickly that there is none, where working out their facts would take long.
        if (self.only_wanted and not wanted) or not self._rows(_UNCHECKED_FAILURE):
            return []
        rows = self._rows(_UNREAD_LOGS.format(self._lacks_log))
        if self.only_wanted:
            rows = [row for row in rows if (row["run_key"], row["url"]) in wanted]
        if not rows:
            return []
        keys = ", ".join({str(row["run_key"]) for row in rows})
        runs = {run.run_key: run for run in self._runs(f"run_key IN ({keys})")}
        steps = self.saved().where(since=from_ms(min(run.created_at for run in runs.values()))).rows(_FAILING_SINCE)
        failing_since = {(row["run_key"], row["job_id"], row["attempt"]): row["since"] for row in steps}
        jobs = [(runs[row["run_key"]], Job(**row["job"])) for row in rows]
        return [UnreadLog(run, job, failing_since.get((run.run_key, job.job_id, job.attempt))) for run, job in jobs]

    def branches(self) -> dict[str, int]:
        """The trunk and the release branches that are in use, each with the time of its newest run."""
        if self.only_wanted:
            return {}
        project = self.saved().project(self.remote.project.name)
        in_use_since = self.remote.now - IN_USE_DAYS * DAY
        # A release branch that has a run in another of the project's repositories may be here too, without one.
        others = self.saved().where(project=Exact(project.name)).rows(_RELEASES) if len(project.github) > 1 else []
        return {
            row["branch"]: row["newest"]
            for row in (*others, *self._rows(_BRANCHES))
            if matches(row["branch"], project.trunk)
            or (row["newest"] >= in_use_since and matches(row["branch"], project.release_branches))
        }

    def lacks_trunk(self) -> bool:
        """Whether the project has pushes, but neither the config nor a push to main or master tells its trunk."""
        project = self.remote.project
        if project.trunk != USUAL_TRUNKS or self.only_wanted:
            return False
        entries = [entry for entry in self.saved().catalog if entry["project"] == project.name]
        return any(entry["has_pushes"] for entry in entries) and not any(entry["has_usual_trunk"] for entry in entries)

    def pipeline_ids(self, pattern: str) -> list[str]:
        """The ids of the pipelines that a pattern matches, by the provider's name or by the one that queries show."""
        query = self.saved()
        source = self.remote.source
        listed = {key.rpartition(":")[2]: item for key, item in query.meta("pipelines").items()}
        provider_names = {key: item["name"] for key, item in listed.items() if item.get("source") == source.name}
        shown_names = {
            entry["pipeline_id"]: entry["pipeline"]
            for entry in query.catalog
            if (entry["provider"], entry["source"]) == (source.provider, source.name) and entry["pipeline_id"]
        }
        return [
            key
            for key in provider_names | shown_names
            if any(matches(names.get(key) or "", [pattern]) for names in (provider_names, shown_names))
        ]

    def wants(self, kind: type[Want]) -> list[Any]:
        """The wants of this kind about the source's repository. A source that is no repository may have built any."""
        wants = [want for want in self.wanted() if isinstance(want, kind)]
        if self.remote.hosts_repository:
            wants = [want for want in wants if want.repo == self.remote.source.name]
        return list(dict.fromkeys(wants))

    def run_counts(self) -> RunCounts:
        return RunCounts(**self._rows(_COUNTS)[0])
