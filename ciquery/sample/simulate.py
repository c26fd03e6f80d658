"""Seeded runs over thirteen weeks, with five planted incidents.

In the last week the OpenVINO clone slows down, a release branch turns red and a GPU pool starves.
Throughout, one test job is flaky and the CUDA sanitizer runs close to its timeout.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

from ciquery.core.times import DAY, HOUR, MINUTE, SECOND
from ciquery.model.rows import Job, Json, Run, Step
from ciquery.sample import pipelines as known
from ciquery.sample.pipelines import Pipeline

WEEKS = 13
SEED = 2026
SITE = "https://simulated.example"
RED_BRANCH, IDLE_BRANCH = "releases/2026/4", "releases/2026/3"
FLAKY_JOB = "Python unit tests"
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
        for day in range(self.start, self.end, DAY):
            self._day_luck = self.random.gauss(1, 0.015)
            is_weekend = (day - self.start) // DAY % 7 >= 5
            for pipeline, trigger in self._day(day, is_weekend):
                yield self._run(pipeline, trigger)

    def _triggers(self, day: int, count: int, event: str, branch: str) -> Iterator[Trigger]:
        for at in sorted(day + self.random.randrange(5 * 3600, 18 * 3600) * SECOND for _ in range(count)):
            number = 20_000 + (at - self.start) // (10 * MINUTE) if event == "pull_request" else None
            yield Trigger(at, event, branch, f"{self.random.getrandbits(160):040x}", number)

    def _day(self, day: int, is_weekend: bool) -> Iterator[tuple[Pipeline, Trigger]]:
        pushes = list(self._triggers(day, 3 if is_weekend else 6, "push", "master"))
        triggers = [*pushes, *self._triggers(day, 1 if is_weekend else 8, "pull_request", "master")]
        if not is_weekend:
            triggers += self._triggers(day, 1, "push", RED_BRANCH if day >= self.end - 49 * DAY else IDLE_BRANCH)
            yield from ((known.SANITIZER, push) for push in self._triggers(day, 1, "push", "master"))
        yield from ((pipeline, trigger) for trigger in triggers for pipeline in known.ON_PUSH)
        yield known.LINUX, Trigger(day + 21 * HOUR, "schedule", "master", pushes[-1].sha)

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

    def _mishap(self, pipeline: Pipeline, trigger: Trigger) -> tuple[str, str, str] | None:
        """The job, a word in the step's name and the message of this run's lasting failure, if it has one."""
        first, last, luck = pipeline.jobs[0].name, pipeline.jobs[-1].name, self.random.random()
        if trigger.branch == RED_BRANCH and pipeline is known.WINDOWS and trigger.at >= self.last_week + 2 * DAY:
            return last, "Run", "3 tests failed in ov_core_unit_tests."
        if trigger.event == "pull_request" and luck < 0.12:
            if luck < 0.015:
                return first, "", self.random.choice(_MISHAPS)
            return (first, "uild", _EXIT) if luck < 0.06 and pipeline is not known.LINT else (last, "Run", _EXIT)
        is_history = trigger.at < self.end - 21 * DAY and trigger.branch in ("master", "main")
        return (first, "uild", _EXIT) if is_history and trigger.event == "push" and luck < 0.03 else None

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
        job.finished_at, job.duration_s = clock, (clock - started_at) / SECOND
        return job

    def _run(self, pipeline: Pipeline, trigger: Trigger) -> Run:
        self._has_slow_clone = trigger.branch == "master" and trigger.at >= self.last_week + DAY + 9 * HOUR
        mishap = self._mishap(pipeline, trigger)
        is_azure = pipeline.provider == "azure"
        started_at = ready_at = trigger.at + (self._wait(pipeline.jobs[0].pool, trigger.at) if is_azure else 0)
        jobs: list[Job] = []
        flaky = None
        for plan in pipeline.jobs:
            if jobs and jobs[0].outcome == "failure":
                jobs.append(Job(job_id=f"skipped-{len(jobs)}", job=plan.name, outcome="skipped"))
                continue
            fails = mishap[1:] if mishap and mishap[0] == plan.name else None
            if plan.name == FLAKY_JOB and not mishap and self.random.random() < 0.13:
                flaky, fails = plan, ("Run", f"test_async_infer: no result after {self.random.randrange(60, 90)} s")
            jobs.append(self._job(plan, pipeline, ready_at, fails))
            ready_at = jobs[0].finished_at or ready_at
        outcome = "failure" if any(job.outcome == "failure" for job in jobs) and not flaky else "success"
        if flaky:
            started_at = (jobs[-1].finished_at or ready_at) + self.random.randrange(10, 80) * MINUTE
            jobs.append(self._job(flaky, pipeline, started_at))
            jobs[-1].attempt = 2
        elif trigger.event == "pull_request" and outcome == "success" and self.random.random() < 0.07:
            outcome = jobs[-1].outcome = jobs[-1].steps[-1].outcome = "cancelled"
        if pipeline is known.LINUX:
            result = "success" if outcome == "success" else "failure"
            jobs.append(Job(job_id="gate", job=known.GATE_JOB, attempt=jobs[-1].attempt, outcome=result))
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
            branch=trigger.branch,
            head_branch=f"change-{trigger.pr_number}" if trigger.pr_number else trigger.branch,
            sha=trigger.sha,
            pr_number=trigger.pr_number,
            title=f"Simulated change {trigger.sha[:7]}",
            url=f"{SITE}/runs/{self._count}",
            pool=pipeline.jobs[0].pool if is_azure else None,
            reported_attempt=2 if flaky else 1,
            reported_outcome=outcome,
            reported_created_at=trigger.at,
            reported_started_at=started_at,
            reported_queue_s=(started_at - trigger.at) / SECOND if is_azure else None,
            listed_attempts=[1, 2] if flaky else [1],
            jobs=jobs,
        )
