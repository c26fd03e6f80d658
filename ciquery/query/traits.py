"""What rules and the config say of each job name, pipeline and run. They see all history, whatever a query selects."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from ciquery.core.config import Config, Project
from ciquery.core.text import matches
from ciquery.model.rows import Json
from ciquery.query.declared import Declared, declaration
from ciquery.query.job_names import shard_groups, stable_names
from ciquery.query.kinds import builds_or_tests, fine_kind, sounds_like_chore
from ciquery.query.work import SHORTEST_WORK_S, looks_like_chore, tests_code, work_jobs

_KEY, _TEXT, _FLAG, _SECONDS = pa.int64(), pa.string(), pa.bool_(), pa.float64()
_JOB = {"pipeline_key": _KEY, "job": _TEXT}
_RUN_FLAGS = ("skipped_work", "has_failed_job", "only_gate_failed", "has_unread_cancel")
SCHEMAS = {
    "job_names": pa.schema(_JOB | {"stable_job": _TEXT, "shard_group": _TEXT, "needs_approval": _FLAG}),
    "job_roles": pa.schema(_JOB | {"shortest_work_s": _SECONDS, "is_brief": _FLAG, "judges_request": _FLAG}),
    "run_traits": pa.schema({"run_key": _KEY} | dict.fromkeys(_RUN_FLAGS, _FLAG)),
    "pipeline_traits": pa.schema(
        {"pipeline_key": _KEY, "is_chore": _FLAG, "tests_code": _FLAG, "too_quick_s": _SECONDS}
    ),
    "run_pulls": pa.schema({"run_key": _KEY, "pull_number": _KEY, "pull_base": _TEXT}),
    "pool_names": pa.schema({"source": _TEXT, "pool_id": _TEXT, "pool_name": _TEXT}),
}
"""The tables that facts.sql joins. A name or run of which there is nothing to say has no row."""

# Runs of one day with the same jobs are one line-up.
_LINEUPS = """
    WITH signed AS (SELECT run_key, attempt, sum(hash(job)) AS signature FROM stored_jobs GROUP BY ALL),
    examples AS (
        SELECT pipeline_key, min((run_key, attempt)) AS example, min(created_at) AS created_at
        FROM signed JOIN (SELECT run_key, pipeline_key, created_at FROM named_runs) USING (run_key)
        GROUP BY pipeline_key, signature, epoch_ms(created_at) // 86_400_000),
    numbered AS (
        SELECT pipeline_key, example[1] AS run_key, example[2] AS attempt,
               row_number() OVER (PARTITION BY pipeline_key ORDER BY created_at, example) AS lineup FROM examples)
    SELECT pipeline_key, job, list(lineup) AS lineups FROM stored_jobs JOIN numbered USING (run_key, attempt)
    GROUP BY ALL ORDER BY pipeline_key, job"""
_JOBS = """
    SELECT pipeline_key, coalesce(stable_job, job) AS job, list(DISTINCT job) AS raw_names,
           count(*) FILTER (outcome IN ('success', 'failure')) AS runs,
           quantile_disc(duration_s, 0.75) FILTER (outcome = 'success') AS usual_s
    FROM stored_jobs JOIN (SELECT run_key, pipeline_key FROM named_runs) USING (run_key)
    LEFT JOIN job_names USING (pipeline_key, job) GROUP BY 1, 2"""
_RUNS = """
    WITH flagged AS (
        SELECT run_key, job, attempt, outcome, is_gate(project, job) AS is_gate,
               error_ref IS NOT NULL AND error_checked IS NOT true AS is_unread, attempt = last_attempt AS is_last,
               shortest_work_s IS NOT NULL
                   AND outcome <> 'skipped' AND (is_last OR outcome = 'success') AS is_work,
               is_work AND coalesce(duration_s < shortest_work_s, false) AS is_hollow, skips_groups
        FROM stored_jobs
        JOIN (SELECT run_key, pipeline_key, project, attempt AS last_attempt, skipped_groups IS NOT NULL AS skips_groups
              FROM named_runs) USING (run_key)
        LEFT JOIN job_roles USING (pipeline_key, job)),
    summed AS (
        SELECT run_key,
               NOT bool_or(is_work AND NOT is_hollow) AND bool_or(outcome = 'skipped' OR is_hollow OR skips_groups)
                   AS skipped_work,
               bool_or(outcome = 'failure' AND is_last AND NOT is_gate) AS has_failed_job,
               NOT bool_or(outcome = 'failure' AND NOT is_gate AND is_last) AND bool_or(outcome = 'failure' AND is_last)
                   AND bool_or(outcome = 'cancelled' AND is_last) AS only_gate_failed,
               bool_or(outcome = 'cancelled' AND is_unread) AS has_unread_cancel
        FROM flagged GROUP BY run_key)
    FROM summed WHERE skipped_work OR has_failed_job OR only_gate_failed"""
_PIPELINES = """
    SELECT pipeline_key, project, pipeline,
           list(DISTINCT trigger) FILTER (trigger IS NOT NULL AND event <> 'manual') AS triggers,
           median(elapsed_s) FILTER (outcome = 'success') AS usual_s,
           arg_max(run_key, created_at) FILTER (outcome = 'success' AND job_count > 0) AS example,
           count(*) FILTER (outcome = 'success' AND has_details AND skipped_work) AS skipped_runs,
           quantile_disc(elapsed_s, 0.02) FILTER (outcome = 'success' AND has_details AND skipped_work IS NOT true)
               AS quickest_s,
           quantile_disc(elapsed_s, 0.9) FILTER (outcome = 'success' AND has_details AND skipped_work) AS skipping_s
    FROM named_runs LEFT JOIN run_traits USING (run_key) GROUP BY ALL"""
_STEPS = "SELECT DISTINCT run_key, step FROM stored_steps WHERE run_key IN (SELECT unnest($keys))"
_POOLS = """
    SELECT source, pool_id, arg_max(pool, created_at) AS pool_name
    FROM named_runs WHERE pool_id IS NOT NULL GROUP BY ALL"""
_PULL = pa.schema(
    dict.fromkeys(("source_id", "base", "head_sha", "head_branch", "head_repo_id"), _TEXT)
    | dict.fromkeys(("number", "opened_at", "closed_at"), _KEY)
)
# A pull request has only its last push's sha, so the others are known by their repository, branch and time.
# One branch can be offered to two targets at once; then the run's is not known.
_RUN_PULLS = """
    SELECT run_key, min(number) AS pull_number, min(base) AS pull_base
    FROM stored_runs run JOIN pull_requests pull USING (source_id, head_branch)
    WHERE hosts_repository(provider) AND event = 'pull_request' AND pr_number IS NULL
      AND (run.sha = pull.head_sha OR run.head_repo_id = pull.head_repo_id)
      AND epoch_ms(created_at) BETWEEN opened_at - 60_000 AND coalesce(closed_at + 300_000, epoch_ms(created_at))
    GROUP BY run_key HAVING count(*) = 1"""


@dataclass
class Inference:
    """Each table is registered as it is yielded, since the next builds on it."""

    select: Callable[..., pa.Table]
    """Runs SQL with named parameters."""
    config: Config
    pipelines: dict[int, tuple[str, str]]

    def chores(self) -> set[tuple[str, str]]:
        """It needs none of the tables."""
        found = self._pipelines(self._by_pipeline(_JOBS))
        return {(item["project"], item["pipeline"]) for item in found if item["is_chore"]}

    def tables(self, pulls: list[Json], declared: Declared) -> Iterator[tuple[str, pa.Table]]:
        if pulls:
            yield "pull_requests", pa.Table.from_pylist(pulls, _PULL)
            yield "run_pulls", self.select(_RUN_PULLS)
        yield "pool_names", self.select(_POOLS)
        yield "job_names", self._each("job_names", self._by_pipeline(_LINEUPS), partial(self._names, declared))
        jobs = self._by_pipeline(_JOBS)
        yield "job_roles", self._each("job_roles", jobs, self._roles)
        yield "run_traits", self.select(_RUNS)
        yield "pipeline_traits", pa.Table.from_pylist(self._pipelines(jobs), SCHEMAS["pipeline_traits"])

    def _by_pipeline(self, sql: str) -> dict[int, list[Json]]:
        grouped = defaultdict(list)
        for row in self.select(sql).to_pylist():
            grouped[row["pipeline_key"]].append(row)
        return grouped

    def _each(self, table: str, jobs: dict[int, list[Json]], describe: Callable[..., Iterator[Json]]) -> pa.Table:
        rows = []
        for key, own in jobs.items():
            project, pipeline = self.pipelines[key]
            rows += [row | {"pipeline_key": key} for row in describe(self.config.project(project), pipeline, own)]
        return pa.Table.from_pylist(rows, SCHEMAS[table])

    def _names(self, workflows: Declared, project: Project, pipeline: str, jobs: list[Json]) -> Iterator[Json]:
        lineups = {job["job"]: set(job["lineups"]) for job in jobs}
        guessed, stable, joined = stable_names(lineups), {}, defaultdict[str, set[int]](set)
        for job, guess in guessed.items():
            alias = _configured(project.job_aliases, job, guess)
            stable[job] = guess if alias is None else job if alias == job else guessed.get(alias, alias)
            joined[stable[job]] |= lineups[job]
        groups, declared = shard_groups(joined), workflows.get((project.name, pipeline), [])
        has_environments = any(item.get("environment") for item in declared)
        for job, name in stable.items():
            group = groups.get(name) if (own := _configured(project.shard_groups, job, name)) is None else own or None
            needs_approval = has_environments and bool(declaration(declared, job, "environment").get("environment"))
            if name != job or group or needs_approval:
                yield {"job": job, "stable_job": name, "shard_group": group, "needs_approval": needs_approval}

    def _roles(self, project: Project, pipeline: str, jobs: list[Json]) -> Iterator[Json]:
        for job in jobs:
            job["is_gate"] = any(matches(name, project.gate_jobs) for name in job["raw_names"])
        # A job that takes a fraction of its usual time has skipped its steps.
        work = {
            job["job"]: min(SHORTEST_WORK_S, (job["usual_s"] or 0) / 10) for job in work_jobs(pipeline, jobs, project)
        }
        for job in jobs:
            is_brief = (job["usual_s"] or SHORTEST_WORK_S) < SHORTEST_WORK_S and not builds_or_tests(job["job"])
            role = {"shortest_work_s": work.get(job["job"]), "is_brief": is_brief}
            role["judges_request"] = sounds_like_chore(job["job"])
            yield from (role | {"job": name} for name in job["raw_names"])

    def _pipelines(self, jobs: dict[int, list[Json]]) -> list[Json]:
        pipelines = self.select(_PIPELINES).to_pylist()
        suspects = [item for item in pipelines if looks_like_chore(item, jobs[item["pipeline_key"]])]
        examples = [item["example"] for item in suspects if item["example"]]
        steps = self.select(_STEPS, keys=examples).to_pylist() if examples else []
        # "Build owner/action@v1" only prepares an action's container.
        cleared = {
            row["run_key"] for row in steps if "@" not in row["step"] and fine_kind(row["step"]) in ("build", "test")
        }
        chores = {item["pipeline_key"] for item in suspects if item["example"] not in cleared}
        for item in pipelines:
            name, project = item["pipeline"], self.config.project(item["project"])
            is_chore = item["pipeline_key"] in chores or matches(name, project.chores)
            is_named = matches(name, project.not_chores)
            item["is_chore"] = is_chore and not is_named
            item["tests_code"] = is_named or (not is_chore and tests_code(item, jobs[item["pipeline_key"]]))
            if item["skipped_runs"]:  # Then a run without details can be judged by its length.
                item["too_quick_s"] = min(2 * (item["skipping_s"] or 0), item["quickest_s"] or float("inf"))
        return pipelines


def _configured(by_pattern: dict[str, str], *names: str) -> str | None:
    return next(
        (value for pattern, value in by_pattern.items() if any(matches(name, [pattern]) for name in names)), None
    )
