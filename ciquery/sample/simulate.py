"""Seeded runs over thirteen weeks, with planted incidents and the untidiness of real projects.

In the last week the OpenVINO clone slows down, a release branch turns red and a GPU pool starves. Three weeks before,
a download breaks for everybody. Throughout, one test job is flaky, one nightly never passes, and the CUDA sanitizer
runs close to its timeout. Names change and time moves between shards, which should be reported as nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from random import Random

from ciquery.core.times import DAY, HOUR, MINUTE, SECOND
from ciquery.model.rows import Job, Json, Run, Step
from ciquery.sample import pipelines as known
from ciquery.sample.failures import add_log
from ciquery.sample.fleet import SimulatedFleet
from ciquery.sample.pipelines import SITE, Pipeline

WEEKS = 13
SEED = 2026
RED_BRANCH, IDLE_BRANCH = "releases/2026/4", "releases/2026/3"
SLOWER_STEP, SLOWER_BY = "Clone OpenVINO", 310 / 236
_MISHAPS = ("No space left on device", "Could not resolve host: mirror.example")
_EXIT = "Process completed with exit code 1."


@dataclass(frozen=True)
class Trigger:
    at: int
    event: str
    branch: str
    sha: str
    pr_number: int | None = None
    components: tuple[str, ...] = known.COMPONENTS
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
    _count: int = 0
    _day_luck: float = 1.0
    _has_slow_clone: bool = False

    @property
    def start(self) -> int:
        return self.end - WEEKS * 7 * DAY

    @property
    def last_week(self) -> int:
        return self.end - 7 * DAY

    def runs(self) -> Iterator[Run]:
        bots = Simulation(self.end, _count=10**7)  # With dice and ids of their own, they disturb no planted incident.
        for day in range(self.start, self.end, DAY):
            self._day_luck = self.random.gauss(1, 0.015)
            is_weekend = (day - self.start) // DAY % 7 >= 5
            for pipeline, trigger in self._day(day, is_weekend):
                yield (run := self._run(pipeline, trigger))
                if pipeline is known.LINUX and trigger.event == "merge_queue":
                    yield bots._run(known.JENKINS, trigger)
                if pipeline.source == known.OPENVINO and run.reported_outcome == "failure":
                    ended = Trigger(min(run.updated_at or trigger.at, self.end - HOUR), "other", "master", trigger.sha)
                    yield replace(bots._run(known.RERUNNER, ended), trigger="workflow_run")
        yield from SimulatedFleet(self.start, self.end).runs()

    def _triggers(self, day: int, count: int, event: str, branch: str) -> Iterator[Trigger]:
        for at in sorted(day + self.random.randrange(5 * 3600, 18 * 3600) * SECOND for _ in range(count)):
            trigger = Trigger(at, event, branch, f"{self.random.getrandbits(160):040x}")
            if event == "pull_request":
                touched = tuple(self.random.sample(known.COMPONENTS, self.random.choice((2, 4, 8))))
                number, is_draft = 20_000 + (at - self.start) // (10 * MINUTE), self.random.random() < 0.15
                trigger = replace(trigger, pr_number=number, components=touched, is_draft=is_draft)
            yield trigger

    def _day(self, day: int, is_weekend: bool) -> Iterator[tuple[Pipeline, Trigger]]:
        pushes = list(self._triggers(day, 3 if is_weekend else 6, "push", "master"))
        pulls = list(self._triggers(day, 1 if is_weekend else 8, "pull_request", "master"))
        triggers = [*pushes, *pulls]
        if not is_weekend:
            triggers += self._triggers(day, 1, "push", RED_BRANCH if day >= self.end - 49 * DAY else IDLE_BRANCH)
            yield from ((known.SANITIZER, push) for push in self._triggers(day, 1, "push", "master"))
        yield from ((pipeline, trigger) for trigger in triggers for pipeline in known.ON_PUSH)
        yield from ((known.LINUX, replace(push, at=push.at - HOUR, event="merge_queue")) for push in pushes)
        yield from ((known.LABELER, pull) for pull in pulls)
        night = Trigger(day + 21 * HOUR, "schedule", "master", pushes[-1].sha)
        yield from ((known.LINUX, night), (known.MODELS, night))

        pushes = list(self._triggers(day, 1 if is_weekend else 3, "push", "main"))
        if (day - self.start) // DAY % 7 in (1, 3):
            pushes += self._triggers(day, 1, "push", "rel-1.30.0")
        yield from ((pipeline, push) for push in pushes for pipeline in (known.LINT, *known.AZURE_ON_TRUNK))
        for pull in self._triggers(day, 0 if is_weekend else 1, "pull_request", "main"):
            yield from ((pipeline, pull) for pipeline in (known.LINT, *known.AZURE))
            for index, names in enumerate(known.AZP_COMMENTS):
                entry: Json = {"source": known.ORT, "pr_number": pull.pr_number, "requested_at": pull.at - 20 * SECOND}
                entry |= {"pipelines": names.split(","), "url": f"{SITE}/pull/{pull.pr_number}"}
                self.requests[f"{pull.pr_number}:{index}"] = entry

    def _mishaps(self, pipeline: Pipeline, trigger: Trigger) -> dict[str, tuple[str, str]]:
        """This run's lasting failures: by job, a word in the step's name and the message."""
        build, luck = pipeline.jobs[pipeline.serial - 1].name, self.random.random()
        test = self.random.choice(pipeline.jobs[pipeline.serial :] or pipeline.jobs).name
        if pipeline is known.MODELS:
            failing = [known.NEVER_PASSES, *([known.BEGINS_TO_FAIL] if trigger.at >= self.last_week + 3 * DAY else [])]
            return dict.fromkeys(failing, ("Run", "Accuracy is below the reference."))
        if pipeline is known.LINUX and 0 <= trigger.at - (self.last_week - 19 * DAY + 6 * HOUR) < 10 * HOUR:
            return {known.BROKEN_JOB: ("Download", _MISHAPS[1])}
        if trigger.branch == RED_BRANCH and pipeline is known.WINDOWS and trigger.at >= self.last_week + 2 * DAY:
            return {test: ("Run", "3 tests failed in ov_core_unit_tests.")}
        if trigger.event == "pull_request" and luck < 0.12 and pipeline is not known.LABELER:
            if luck < 0.015:
                return {build: ("", self.random.choice(_MISHAPS))}
            return {build: ("uild", _EXIT)} if luck < 0.06 and pipeline is not known.LINT else {test: ("Run", _EXIT)}
        is_history = trigger.at < self.end - 21 * DAY and trigger.branch in ("master", "main")
        return {build: ("uild", _EXIT)} if is_history and trigger.event == "push" and luck < 0.03 else {}

    def _as_of(self, plan: known.Job, at: int) -> known.Job:
        week = (at - self.start) // (7 * DAY)
        name = plan.name.format(version=f"2.{7 + week // 5}.0", sha=f"{week % 10}{Random(week).getrandbits(24):06x}")
        moved = dict(zip(known.SHARDS, (150, -150, 0), strict=True)).get(name, 0) * (week >= 8)
        steps = {step: seconds + moved * step.startswith("Run") for step, seconds in plan.steps.items()}
        return replace(plan, name=name, steps=steps)

    def _wait(self, pool: str, at: int) -> int:
        is_busy = 9 <= at % DAY // HOUR < 17
        is_starved = pool == known.GPU_POOL and at >= self.last_week
        return round(self.random.lognormvariate(0, 0.5) * (1500 if is_starved else 14) * (2 if is_busy else 1)) * SECOND

    def _job(self, plan: known.Job, pipeline: Pipeline, ready_at: int, fails: tuple[str, str] | None = None) -> Job:
        self._count += 1
        job = Job(job_id=str(self._count), job=plan.name, pool=plan.pool, url=f"{SITE}/jobs/{self._count}")
        job.outcome, clock = "success", ready_at
        if pipeline.provider == "github":
            clock += self._wait(plan.pool, ready_at)
            job.created_at, job.queue_s = ready_at, (clock - ready_at) / SECOND
        job.started_at = started_at = clock
        culprit = fails and next((name for name, usual in plan.steps.items() if fails[0] in name and usual > 10), None)
        for number, (name, usual) in enumerate(plan.steps.items(), 1):
            job.steps.append(step := Step(number=number, step=name, raw_step=name, outcome="skipped"))
            if job.outcome == "success":
                seconds = usual * self._day_luck * self.random.lognormvariate(0, 0.03 if usual > 3600 else 0.06)
                if name == SLOWER_STEP and self._has_slow_clone:
                    seconds *= SLOWER_BY
                if fails and name == culprit:
                    job.outcome, job.error, seconds = "failure", fails[1], seconds * self.random.uniform(0.3, 1)
                step.outcome, step.started_at, step.duration_s = job.outcome, clock, round(seconds)
                step.finished_at = clock = clock + round(seconds) * SECOND
        if culprit:
            add_log(job, culprit)
        job.finished_at, job.duration_s = clock, (clock - started_at) / SECOND
        return job

    def _first_attempt(self, pipeline: Pipeline, trigger: Trigger, ready_at: int) -> list[Job]:
        mishaps, jobs = self._mishaps(pipeline, trigger), list[Job]()
        is_stopped = trigger.is_draft and pipeline is known.LINUX
        for index, plan in enumerate(pipeline.jobs):
            fails, today = mishaps.get(plan.name), self._as_of(plan, trigger.at)
            if is_stopped or plan.component not in (None, *trigger.components):
                jobs.append(Job(job_id=f"skipped-{index}", job=today.name, outcome="skipped"))
                continue
            if plan.name == known.FLAKY_JOB and not mishaps and self.random.random() < 0.13:
                fails = "Run", f"test_async_infer: no result after {self.random.randrange(60, 90)} s"
            jobs.append(job := self._job(today, pipeline, ready_at, fails))
            if index < pipeline.serial:
                ready_at, is_stopped = job.finished_at or ready_at, job.outcome == "failure"
        return jobs

    def _gate(self, pipeline: Pipeline, jobs: list[Job], ready_at: int) -> Job:
        """It runs even after a cancel, which makes GitHub call the run a failure."""
        results = list({job.job: job.outcome for job in jobs}.values())[: pipeline.gated]
        gate = self._job(known.GATE, pipeline, ready_at)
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
        if flaky := any("test_async_infer" in (job.error or "") for job in ran):
            started_at = ended_at + self.random.randrange(10, 80) * MINUTE
            plan = next(plan for plan in pipeline.jobs if plan.name == known.FLAKY_JOB)
            jobs.append(replace(self._job(plan, pipeline, started_at), attempt=2))
        elif trigger.pr_number and ran and all(job.outcome == "success" for job in ran) and self.random.random() < 0.07:
            ran[-1].outcome = ran[-1].steps[-1].outcome = "cancelled"
        if pipeline.gated:
            jobs.append(self._gate(pipeline, jobs, max(ended_at, jobs[-1].finished_at or 0)))
        results = {job.job: job.outcome for job in jobs}.values()
        outcome = next((outcome for outcome in ("failure", "cancelled") if outcome in results), "success")
        self._count += 1
        repo = known.ORT if is_azure else pipeline.source
        return Run(
            pipeline.provider,
            "simulated",
            str(self._count),
            source=pipeline.source,
            repo=repo,
            repo_url=f"{SITE}/{repo}",
            pipeline_id=pipeline.name,
            pipeline=pipeline.name,
            event=trigger.event,
            trigger="pull_request_target" if pipeline is known.LABELER else None,
            branch=trigger.branch,
            head_branch=trigger.head_branch,
            sha=trigger.sha,
            pr_number=trigger.pr_number,
            title=f"Simulated change {trigger.sha[:7]}",
            url=f"{SITE}/runs/{self._count}",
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
