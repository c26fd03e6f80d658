"""Seeded runs over thirteen weeks, with planted incidents and the untidiness of real projects.

In the last week the OpenVINO clone slows down, a release branch turns red and a GPU pool starves. Three weeks before,
a download breaks for everybody. Throughout, one test job is flaky, one nightly never passes, and the CUDA sanitizer
runs close to its timeout. Names change and time moves between shards, which should be reported as nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from random import Random
from typing import NamedTuple

from ciquery.core.times import DAY, HOUR, MINUTE, SECOND
from ciquery.model.rows import Job, Json, Run, Step
from ciquery.sample import pipelines
from ciquery.sample.failures import add_log
from ciquery.sample.fleet import SimulatedFleet
from ciquery.sample.pipelines import SITE, Pipeline

WEEKS = 13
SEED = 2026
RED_BRANCH, IDLE_BRANCH = "releases/2026/4", "releases/2026/3"
SLOWER_STEP = "Clone OpenVINO"
SLOWER_BY = 310 / 236
_NO_HOST = "Could not resolve host: mirror.example"
_INFRASTRUCTURE_ERRORS = ("No space left on device", _NO_HOST)
_EXIT = "Process completed with exit code 1."


class Failure(NamedTuple):
    """How a job is planned to fail."""

    step_name_part: str
    """The first step that has this in its name, and usually takes over ten seconds, fails."""
    message: str


_BUILD_FAILURE = Failure("uild", _EXIT)  # It fits both "Build" and "build".


@dataclass(frozen=True)
class Trigger:
    """An event that starts runs."""

    at: int
    event: str
    branch: str
    sha: str
    pr_number: int | None = None
    components: tuple[str, ...] = pipelines.COMPONENTS
    is_draft: bool = False

    @property
    def head_branch(self) -> str:
        if self.event == "merge_queue":
            return f"gh-readonly-queue/{self.branch}/{self.sha}"
        return f"change-{self.pr_number}" if self.pr_number else self.branch


@dataclass
class Simulation:
    end: int
    """A Monday's midnight. The history is the same whichever Monday it is."""
    random: Random = field(default_factory=lambda: Random(SEED))
    requests: dict[str, Json] = field(default_factory=dict)
    _last_id: int = 0
    _day_factor: float = 1.0
    """Every step of the current day takes this many times its usual time, before its own noise."""
    _has_slow_clone: bool = False

    @property
    def start(self) -> int:
        return self.end - WEEKS * 7 * DAY

    @property
    def last_week(self) -> int:
        return self.end - 7 * DAY

    def runs(self) -> Iterator[Run]:
        # With random numbers and ids of their own, the bots disturb no planted incident.
        bots = Simulation(self.end, _last_id=10**7)
        for day in range(self.start, self.end, DAY):
            self._day_factor = self.random.gauss(1, 0.015)
            is_weekend = (day - self.start) // DAY % 7 >= 5
            for pipeline, trigger in self._day(day, is_weekend):
                run = self._run(pipeline, trigger)
                yield run
                if pipeline is pipelines.LINUX and trigger.event == "merge_queue":
                    yield bots._run(pipelines.JENKINS, trigger)
                if pipeline.source == pipelines.OPENVINO and run.reported_outcome == "failure":
                    ended = Trigger(min(run.updated_at or trigger.at, self.end - HOUR), "other", "master", trigger.sha)
                    yield replace(bots._run(pipelines.RERUNNER, ended), trigger="workflow_run")
        yield from SimulatedFleet(self.start, self.end).runs()

    def _triggers(self, day: int, count: int, event: str, branch: str) -> Iterator[Trigger]:
        for at in sorted(day + self.random.randrange(5 * 3600, 18 * 3600) * SECOND for _ in range(count)):
            trigger = Trigger(at, event, branch, f"{self.random.getrandbits(160):040x}")
            if event == "pull_request":
                touched = tuple(self.random.sample(pipelines.COMPONENTS, self.random.choice((2, 4, 8))))
                number = 20_000 + (at - self.start) // (10 * MINUTE)
                is_draft = self.random.random() < 0.15
                trigger = replace(trigger, pr_number=number, components=touched, is_draft=is_draft)
            yield trigger

    def _day(self, day: int, is_weekend: bool) -> Iterator[tuple[Pipeline, Trigger]]:
        """The runs to start on this day: first OpenVINO's, and then ONNX Runtime's."""
        pushes = list(self._triggers(day, 3 if is_weekend else 6, "push", "master"))
        pulls = list(self._triggers(day, 1 if is_weekend else 8, "pull_request", "master"))
        triggers = [*pushes, *pulls]
        if not is_weekend:
            triggers += self._triggers(day, 1, "push", RED_BRANCH if day >= self.end - 49 * DAY else IDLE_BRANCH)
            yield from ((pipelines.SANITIZER, push) for push in self._triggers(day, 1, "push", "master"))
        yield from ((pipeline, trigger) for trigger in triggers for pipeline in pipelines.ON_PUSH)
        yield from ((pipelines.LINUX, replace(push, at=push.at - HOUR, event="merge_queue")) for push in pushes)
        yield from ((pipelines.LABELER, pull) for pull in pulls)
        night = Trigger(day + 21 * HOUR, "schedule", "master", pushes[-1].sha)
        yield from ((pipelines.LINUX, night), (pipelines.MODELS, night))

        pushes = list(self._triggers(day, 1 if is_weekend else 3, "push", "main"))
        if (day - self.start) // DAY % 7 in (1, 3):
            pushes += self._triggers(day, 1, "push", "rel-1.30.0")
        yield from ((pipeline, push) for push in pushes for pipeline in (pipelines.LINT, *pipelines.AZURE_ON_TRUNK))
        for pull in self._triggers(day, 0 if is_weekend else 1, "pull_request", "main"):
            yield from ((pipeline, pull) for pipeline in (pipelines.LINT, *pipelines.AZURE))
            for index, names in enumerate(pipelines.AZP_COMMENTS):
                entry: Json = {
                    "source": pipelines.ORT,
                    "pr_number": pull.pr_number,
                    "requested_at": pull.at - 20 * SECOND,
                }
                entry |= {"pipelines": names.split(","), "url": f"{SITE}/pull/{pull.pr_number}"}
                self.requests[f"{pull.pr_number}:{index}"] = entry

    def _planned_failures(self, pipeline: Pipeline, trigger: Trigger) -> dict[str, Failure]:
        """How this run's jobs fail, by their names. Flakes are not among these."""
        build = pipeline.jobs[pipeline.serial - 1].name
        draw = self.random.random()
        test = self.random.choice(pipeline.jobs[pipeline.serial :] or pipeline.jobs).name
        if pipeline is pipelines.MODELS:
            failing = [pipelines.NEVER_PASSES]
            if trigger.at >= self.last_week + 3 * DAY:
                failing.append(pipelines.BEGINS_TO_FAIL)
            return dict.fromkeys(failing, Failure("Run", "Accuracy is below the reference."))
        breakage_start = self.last_week - 19 * DAY + 6 * HOUR
        if pipeline is pipelines.LINUX and breakage_start <= trigger.at < breakage_start + 10 * HOUR:
            return {pipelines.BROKEN_JOB: Failure("Download", _NO_HOST)}
        if trigger.branch == RED_BRANCH and pipeline is pipelines.WINDOWS and trigger.at >= self.last_week + 2 * DAY:
            return {test: Failure("Run", "3 tests failed in ov_core_unit_tests.")}
        if trigger.event == "pull_request" and draw < 0.12 and pipeline is not pipelines.LABELER:
            if draw < 0.015:
                return {build: Failure("", self.random.choice(_INFRASTRUCTURE_ERRORS))}
            if draw < 0.06 and pipeline is not pipelines.LINT:
                return {build: _BUILD_FAILURE}
            return {test: Failure("Run", _EXIT)}
        is_old_trunk_run = trigger.at < self.end - 21 * DAY and trigger.branch in ("master", "main")
        return {build: _BUILD_FAILURE} if is_old_trunk_run and trigger.event == "push" and draw < 0.03 else {}

    def _as_of(self, plan: pipelines.Job, at: int) -> pipelines.Job:
        """The job as it is at that time: its name changes, and after eight weeks time moves between two shards."""
        week = (at - self.start) // (7 * DAY)
        name = plan.name.format(version=f"2.{7 + week // 5}.0", sha=f"{week % 10}{Random(week).getrandbits(24):06x}")
        moved_by_shard = dict(zip(pipelines.SHARDS, (150, -150, 0), strict=True))
        moved = moved_by_shard.get(name, 0) if week >= 8 else 0
        steps = {step: seconds + moved if step.startswith("Run") else seconds for step, seconds in plan.steps.items()}
        return replace(plan, name=name, steps=steps)

    def _wait(self, pool: str, at: int) -> int:
        """A random wait for a runner, in milliseconds."""
        is_busy = 9 <= at % DAY // HOUR < 17
        is_starved = pool == pipelines.GPU_POOL and at >= self.last_week
        return round(self.random.lognormvariate(0, 0.5) * (1500 if is_starved else 14) * (2 if is_busy else 1)) * SECOND

    def _job(self, plan: pipelines.Job, pipeline: Pipeline, ready_at: int, fails: Failure | None = None) -> Job:
        self._last_id += 1
        job = Job(job_id=str(self._last_id), job=plan.name, pool=plan.pool, url=f"{SITE}/jobs/{self._last_id}")
        job.outcome = "success"
        clock = ready_at
        if pipeline.provider == "github":
            clock += self._wait(plan.pool, ready_at)
            job.created_at = ready_at
            job.queue_s = (clock - ready_at) / SECOND
        job.started_at = started_at = clock
        long_steps = (name for name, usual in plan.steps.items() if usual > 10)
        failing_step = next((name for name in long_steps if fails.step_name_part in name), None) if fails else None
        for number, (name, usual) in enumerate(plan.steps.items(), 1):
            step = Step(number=number, step=name, raw_step=name, outcome="skipped")
            job.steps.append(step)
            if job.outcome == "success":
                seconds = usual * self._day_factor * self.random.lognormvariate(0, 0.03 if usual > 3600 else 0.06)
                if name == SLOWER_STEP and self._has_slow_clone:
                    seconds *= SLOWER_BY
                if fails and name == failing_step:
                    job.outcome = "failure"
                    job.error = fails.message
                    seconds *= self.random.uniform(0.3, 1)
                step.outcome = job.outcome
                step.started_at = clock
                step.duration_s = round(seconds)
                clock += round(seconds) * SECOND
                step.finished_at = clock
        if failing_step:
            add_log(job, failing_step)
        job.finished_at = clock
        job.duration_s = (clock - started_at) / SECOND
        return job

    def _first_attempt(self, pipeline: Pipeline, trigger: Trigger, ready_at: int) -> list[Job]:
        failures = self._planned_failures(pipeline, trigger)
        jobs: list[Job] = []
        is_stopped = trigger.is_draft and pipeline is pipelines.LINUX
        for index, plan in enumerate(pipeline.jobs):
            fails = failures.get(plan.name)
            today = self._as_of(plan, trigger.at)
            if is_stopped or plan.component not in (None, *trigger.components):
                jobs.append(Job(job_id=f"skipped-{index}", job=today.name, outcome="skipped"))
                continue
            if plan.name == pipelines.FLAKY_JOB and not failures and self.random.random() < 0.13:
                fails = Failure("Run", f"test_async_infer: no result after {self.random.randrange(60, 90)} s")
            job = self._job(today, pipeline, ready_at, fails)
            jobs.append(job)
            if index < pipeline.serial:
                ready_at = job.finished_at or ready_at
                is_stopped = job.outcome == "failure"
        return jobs

    def _gate(self, pipeline: Pipeline, jobs: list[Job], ready_at: int) -> Job:
        """The job that sums up the others. It runs even after a cancel, which makes GitHub call the run a failure."""
        results = list({job.job: job.outcome for job in jobs}.values())[: pipeline.gated]
        gate = self._job(pipelines.GATE, pipeline, ready_at)
        gate.attempt = jobs[-1].attempt
        gate.outcome = gate.steps[0].outcome = "failure" if {"failure", "cancelled"} & set(results) else "success"
        return gate

    def _run(self, pipeline: Pipeline, trigger: Trigger) -> Run:
        self._has_slow_clone = trigger.branch == "master" and trigger.at >= self.last_week + DAY + 9 * HOUR
        is_azure = pipeline.provider == "azure"
        started_at = trigger.at + (self._wait(pipeline.jobs[0].pool, trigger.at) if is_azure else 0)
        jobs = self._first_attempt(pipeline, trigger, started_at)
        ran = sorted((job for job in jobs if job.finished_at), key=lambda job: job.finished_at or 0)
        ended_at = max((job.finished_at or 0 for job in ran), default=trigger.at)
        flaky = any("test_async_infer" in (job.error or "") for job in ran)
        all_passed = bool(ran) and all(job.outcome == "success" for job in ran)
        if flaky:
            started_at = ended_at + self.random.randrange(10, 80) * MINUTE
            plan = next(plan for plan in pipeline.jobs if plan.name == pipelines.FLAKY_JOB)
            jobs.append(replace(self._job(plan, pipeline, started_at), attempt=2))
        elif trigger.pr_number and all_passed and self.random.random() < 0.07:
            ran[-1].outcome = ran[-1].steps[-1].outcome = "cancelled"
        if pipeline.gated:
            jobs.append(self._gate(pipeline, jobs, max(ended_at, jobs[-1].finished_at or 0)))
        results = {job.job: job.outcome for job in jobs}.values()
        outcome = next((outcome for outcome in ("failure", "cancelled") if outcome in results), "success")
        self._last_id += 1
        repo = pipelines.ORT if is_azure else pipeline.source
        return Run(
            pipeline.provider,
            "simulated",
            str(self._last_id),
            source=pipeline.source,
            repo=repo,
            repo_url=f"{SITE}/{repo}",
            pipeline_id=pipeline.name,
            pipeline=pipeline.name,
            event=trigger.event,
            trigger="pull_request_target" if pipeline is pipelines.LABELER else None,
            branch=trigger.branch,
            head_branch=trigger.head_branch,
            sha=trigger.sha,
            pr_number=trigger.pr_number,
            title=f"Simulated change {trigger.sha[:7]}",
            url=f"{SITE}/runs/{self._last_id}",
            pool=pipeline.jobs[0].pool if is_azure else None,
            reported_attempt=2 if flaky else 1,
            reported_outcome=outcome,
            reported_created_at=trigger.at,
            reported_started_at=started_at,
            updated_at=max(job.finished_at or trigger.at for job in jobs),
            reported_queue_s=(started_at - trigger.at) / SECOND if is_azure else None,
            listed_attempts=[1, 2] if flaky else [1],
            jobs=jobs,
        )
