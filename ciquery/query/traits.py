"""Applies the rules of inference/ and the config to all history, and gives the tables that facts.sql joins."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from functools import cache, partial

import pyarrow as pa

from ciquery.core.config import Config, Project
from ciquery.core.text import matches
from ciquery.inference import chores, evidence, roles
from ciquery.inference.guess import BRIEF_S, NEARLY_ALL, Guess
from ciquery.inference.identity import identities
from ciquery.inference.renames import JobHistory, Steps
from ciquery.inference.words import builds_or_tests, is_working_step, sounds_like, step_kind
from ciquery.inference.work import SHORTEST_WORK_S, idle_passes, work_jobs
from ciquery.model.rows import Json
from ciquery.query.declared import Declared, declaration
from ciquery.query.views import load_views

_KEY, _TEXT, _FLAG, _SECONDS = pa.int64(), pa.string(), pa.bool_(), pa.float64()
_JOB = {"pipeline_key": _KEY, "job": _TEXT}
_JOB_FLAGS = "is_brief judges_request sums_up waits admits"
_RUN_FLAGS = "skipped_work has_failed_job only_gate_failed has_unread_cancel was_refused first_refused has_refusal"
SCHEMAS = {
    "job_names": pa.schema(_JOB | {"stable_job": _TEXT, "shard_group": _TEXT, "needs_approval": _FLAG}),
    "job_roles": pa.schema(_JOB | {"shortest_work_s": _SECONDS} | dict.fromkeys(_JOB_FLAGS.split(), _FLAG)),
    "run_traits": pa.schema({"run_key": _KEY, "lone_gate": _TEXT} | dict.fromkeys(_RUN_FLAGS.split(), _FLAG)),
    "pipeline_traits": pa.schema(
        {"pipeline_key": _KEY, "is_chore": _FLAG, "too_quick_s": _SECONDS, "refusal_s": _SECONDS}
    ),
    "run_pulls": pa.schema({"run_key": _KEY, "pull_number": _KEY, "pull_base": _TEXT}),
    "pool_names": pa.schema({"source": _TEXT, "pool_id": _TEXT, "pool_name": _TEXT}),
}
"""The tables that facts.sql joins. A name or run of which there is nothing to say has no row."""
_PULL = pa.schema(
    dict.fromkeys(("source_id", "base", "head_sha", "head_branch", "head_repo_id"), _TEXT)
    | dict.fromkeys(("number", "opened_at", "closed_at"), _KEY)
)
_SQL = load_views("traits.sql", brief_s=BRIEF_S, nearly_all=NEARLY_ALL)
_BEHAVIOUR = [item.name for item in fields(roles.Behaviour)]


_IDLE_FACTOR = 10
"""A job that is this many times quicker than usual has skipped its work."""


@dataclass
class Inference:
    """Applies the rules. `select` gives it the rows of traits.sql."""

    select: Callable[..., pa.Table]
    """Runs SQL with named parameters. With `since`, in milliseconds, it reads no older weeks."""
    config: Config
    pipelines: dict[int, tuple[str, str]]
    """The project and name of each pipeline, by its key."""
    guesses: list[Json] = field(default_factory=list)
    """What the rules decided for the tables so far, each with its project."""

    def chores(self) -> set[tuple[str, str]]:
        """The project and name of each chore. This needs none of the `tables`."""
        pipelines = self._pipelines(self._by_pipeline("job_behaviour"))
        return {(pipeline["project"], pipeline["pipeline"]) for pipeline in pipelines if pipeline["is_chore"]}

    def tables(self, pulls: list[Json], declared: Declared, has_pool_ids: bool) -> Iterator[tuple[str, pa.Table]]:
        """Yields each table with its name. The caller must register it before asking for the next, which reads it."""
        if pulls:
            yield "pull_requests", pa.Table.from_pylist(pulls, _PULL)
            yield "run_pulls", self.select(_SQL["run_pulls"])
        if has_pool_ids:
            yield "pool_names", self.select(_SQL["pool_names"])
        yield "job_names", self._each("job_names", self._by_pipeline("job_histories"), partial(self._names, declared))
        jobs = self._by_pipeline("job_behaviour")
        yield "job_roles", self._each("job_roles", jobs, self._roles)
        self._note_roles(jobs)
        yield "run_traits", self.select(_SQL["run_traits"], broken=self._broken_admissions(jobs))
        yield "pipeline_traits", pa.Table.from_pylist(self._pipelines(jobs), SCHEMAS["pipeline_traits"])

    def _note(self, project: str, guess: Guess) -> None:
        self.guesses.append(guess.row(project))

    def _by_pipeline(self, name: str) -> dict[int, list[Json]]:
        """The rows of one SELECT of traits.sql, by their pipeline's key."""
        grouped = defaultdict(list)
        for row in self.select(_SQL[name]).to_pylist():
            grouped[row["pipeline_key"]].append(row)
        return grouped

    def _each(self, table: str, jobs: dict[int, list[Json]], describe: Callable[..., Iterator[Json]]) -> pa.Table:
        """Builds a table from the rows that `describe(project, pipeline, its jobs)` yields for each pipeline."""
        rows = []
        for key, its_jobs in jobs.items():
            project, pipeline = self.pipelines[key]
            rows += [row | {"pipeline_key": key} for row in describe(self.config.project(project), pipeline, its_jobs)]
        return pa.Table.from_pylist(rows, SCHEMAS[table])

    def _steps(self, examples: list[Json]) -> dict[tuple[int, str], Steps]:
        """The steps of the example runs, by the run's key and the job. Each example has a `run_key` and a time `at`."""
        steps: dict[tuple[int, str], Steps] = defaultdict(dict)
        if examples:
            keys = [example["run_key"] for example in examples]
            since = min(example["at"] for example in examples)
            for row in self.select(_SQL["example_steps"], since=since, keys=keys).to_pylist():
                steps[row["run_key"], row["job"]][row["step"]] = row["seconds"]
        return steps

    def _names(self, workflows: Declared, project: Project, pipeline: str, jobs: list[Json]) -> Iterator[Json]:
        """The rows of job_names for one pipeline, from its rows of job_histories."""
        examples = {job["job"]: job["example"] for job in jobs if job["example"]}
        steps = cache(lambda: self._steps(list(examples.values())))  # Most pipelines never need them.

        def steps_of(names: list[str]) -> Steps:
            newest = max(filter(examples.__contains__, names), key=lambda name: examples[name]["at"], default=None)
            return steps()[examples[newest]["run_key"], newest] if newest else {}

        histories = {
            job["job"]: JobHistory(set(job["lineups"]), job["passes"], job["failures"], job["passed_s"]) for job in jobs
        }
        decided = identities(project, pipeline, histories, steps_of)
        for guess in decided.guesses:
            self._note(project.name, guess)
        declared = workflows.get((project.name, pipeline), [])
        has_environments = any(item.get("environment") for item in declared)
        for job, name in decided.stable.items():
            needs_approval = has_environments and bool(declaration(declared, job, "environment").get("environment"))
            group = decided.groups.get(job)
            if group or name != job or needs_approval:
                yield {"job": job, "stable_job": name, "shard_group": group, "needs_approval": needs_approval}

    def _roles(self, project: Project, pipeline: str, jobs: list[Json]) -> Iterator[Json]:
        """The rows of job_roles for one pipeline, from its rows of job_behaviour.

        It also adds `behaviour`, `role`, `is_gate` and `admits` to each of the `jobs`, which later rules read.
        """
        for job in jobs:
            is_stated_gate, is_admission, is_ordinary = (
                any(matches(name, patterns) for name in (job["job"], *job["raw_names"]))
                for patterns in (project.gate_jobs, project.admission_jobs, project.ordinary_jobs)
            )
            job["behaviour"] = roles.Behaviour(*(job[name] for name in _BEHAVIOUR))
            is_stated = is_stated_gate or is_admission or is_ordinary
            job["role"] = None if is_stated else roles.role_of(job["job"], job["behaviour"])
            job["is_gate"] = is_stated_gate
            job["admits"] = is_admission
        # A job with a step that does real work has no special role, however it behaves.
        suspects = [job for job in jobs if job["role"] and job["example"]]
        steps = self._steps([job["example"] for job in suspects])
        for job in suspects:
            if any(map(is_working_step, steps[job["example"]["run_key"], job["example"]["job"]])):
                job["role"] = None
        for job in jobs:
            job["is_gate"] |= job["role"] in (roles.SUMS_UP, roles.WAITS)
            job["admits"] |= job["role"] == roles.ADMITS

        shortest_work_s = {
            job["job"]: min(SHORTEST_WORK_S, (job["usual_s"] or 0) / _IDLE_FACTOR)
            for job in work_jobs(pipeline, jobs, project)
        }
        for job in jobs:
            is_named_for_work = builds_or_tests(job["job"])
            role = {
                "shortest_work_s": shortest_work_s.get(job["job"]),
                "admits": job["admits"],
                "sums_up": job["is_gate"] and job["role"] != roles.WAITS,
                "waits": job["role"] == roles.WAITS,
                "is_brief": (job["usual_s"] or SHORTEST_WORK_S) < SHORTEST_WORK_S and not is_named_for_work,
                "judges_request": sounds_like("chore", job["job"]) and not is_named_for_work,
            }
            yield from (role | {"job": name} for name in job["raw_names"])

    def _broken_admissions(self, jobs: dict[int, list[Json]]) -> list[int]:
        """The runs in which an admitting job failed during its set-up or checkout. Those were not refused."""
        names = [name for its_jobs in jobs.values() for job in its_jobs if job["admits"] for name in job["raw_names"]]
        failed = self.select(_SQL["failed_steps"], jobs=names).to_pylist() if names else []
        return [row["run_key"] for row in failed if step_kind(row["step"]) in ("set-up", "checkout")]

    def _note_roles(self, jobs: dict[int, list[Json]]) -> None:
        """Notes the guessed roles. The config names a job in all pipelines at once, so namesakes are one guess."""
        namesakes = defaultdict(list)
        for key, its_jobs in jobs.items():
            for job in (job for job in its_jobs if job["role"]):
                namesakes[self.pipelines[key][0], job["job"], job["role"]].append(job["behaviour"])
        for (project, name, role), behaviours in namesakes.items():
            self._note(project, roles.explained(name, role, behaviours))

    def _pipelines(self, jobs: dict[int, list[Json]]) -> list[Json]:
        """The rows of pipeline_behaviour, with the columns of pipeline_traits added."""
        pipelines = self.select(_SQL["pipeline_behaviour"]).to_pylist()
        for row in pipelines:
            usual_s_by_job = {job["job"]: job["usual_s"] for job in jobs[row["pipeline_key"]]}
            # These fields of chores.Pipeline say what starts the pipeline.
            starts = (row[name] for name in ("starts_on_changes", "starts_on_housekeeping", "is_the_providers"))
            row["seen"] = chores.Pipeline(row["pipeline"], row["usual_s"], usual_s_by_job, *starts)
            row["chore_reason"] = chores.chore_reason(row["seen"])
        judged = (row for row in pipelines if row["chore_reason"] or row["may_be_evidence"])
        steps_by_run: dict[int, dict[str, list[str]]] = defaultdict(dict)
        for (run_key, job), job_steps in self._steps([row["example"] for row in judged if row["example"]]).items():
            steps_by_run[run_key][job] = sorted(job_steps)
        for row in pipelines:
            steps = steps_by_run[row["example"]["run_key"]] if row["example"] else {}
            has_worked = any(is_working_step(step) for job_steps in steps.values() for step in job_steps)
            project = self.config.project(row["project"])
            reason = None if has_worked else row["chore_reason"]
            row["is_chore"], guess = chores.decided(project, row["pipeline"], reason, row["runs"])
            if row["may_be_evidence"] and not row["is_chore"]:
                names = {job: list[str]() for job in row["seen"].jobs} | dict(sorted(steps.items()))
                guess = evidence.explained(project, row["pipeline"], names, row["runs"])
            if guess:
                self._note(project.name, guess)
            if row["skipped_runs"]:  # Then a run without details can be judged by its length.
                row["too_quick_s"] = min(2 * (row["skipping_s"] or 0), row["quickest_s"] or float("inf"))
                if not matches(row["pipeline"], project.work_jobs):
                    self._note(project.name, idle_passes(row["pipeline"], row["skipped_runs"]))
        return pipelines
