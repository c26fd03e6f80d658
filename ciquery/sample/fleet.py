"""A simulated pipeline on three machines. They are too few, one is away for a day, and one always fails a job."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

from ciquery.core.times import DAY, HOUR, SECOND
from ciquery.model.rows import Job, Run, Step
from ciquery.sample import pipelines
from ciquery.sample.failures import add_log

PIPELINE = "Device tests"
POOLS_OF = {"bench-1": ("device", "driver"), "bench-2": ("device", "driver"), "bench-3": ("device", "camera")}
JOBS = {"Inference": ("device", 2400), "Drivers": ("driver", 1200), "Camera": ("camera", 300)}
"""Each job's pool and usual seconds. They all start after the build."""
BAD_JOB, BAD_MACHINE, ABSENT_MACHINE = "Drivers", "bench-2", "bench-3"
RUNS_A_DAY = 5
_FIRST_ID = 2 * 10**7
"""The ids of these runs and jobs count up from here, apart from those of the other simulated runs."""


@dataclass
class SimulatedFleet:
    start: int
    end: int
    random: Random = field(default_factory=lambda: Random(3))
    _free_at: dict[str, int] = field(default_factory=lambda: dict.fromkeys(POOLS_OF, 0))
    _last_id: int = _FIRST_ID

    @property
    def absence(self) -> tuple[int, int]:
        """When ABSENT_MACHINE is away: from Tuesday morning of the last week until Wednesday morning."""
        return self.end - 6 * DAY + 6 * HOUR, self.end - 5 * DAY + 7 * HOUR

    def runs(self) -> Iterator[Run]:
        for day in range(self.start, self.end, DAY):
            is_weekend = (day - self.start) // DAY % 7 >= 5
            if is_weekend:
                continue
            for at in sorted(day + 9 * HOUR + self.random.randrange(5400) * SECOND for _ in range(RUNS_A_DAY)):
                yield self._run(at)

    def _job(self, name: str, pool: str, usual_s: int, created_at: int) -> Job:
        def earliest_start(machine: str) -> int:
            moment = max(self._free_at[machine], created_at)
            is_away = machine == ABSENT_MACHINE and self.absence[0] <= moment < self.absence[1]
            return self.absence[1] if is_away else moment

        machines = [machine for machine, pools in POOLS_OF.items() if pool in pools]
        runner = min(self.random.sample(machines, len(machines)), key=earliest_start, default=None)
        started_at = (earliest_start(runner) if runner else created_at) + 4 * SECOND
        seconds = round(usual_s * self.random.lognormvariate(0, 0.05))
        fails = (name, runner) == (BAD_JOB, BAD_MACHINE) and created_at >= self.end - 28 * DAY
        self._last_id += 1
        job = Job(
            job_id=str(self._last_id), job=name, pool=pool, runner=runner, url=f"{pipelines.SITE}/jobs/{self._last_id}"
        )
        job.outcome = "failure" if fails else "success"
        job.created_at = created_at
        job.started_at = started_at
        job.finished_at = started_at + seconds * SECOND
        job.queue_s = (started_at - created_at) / SECOND
        job.duration_s = seconds
        step = Step(number=1, step="Run", raw_step="Run", outcome=job.outcome, duration_s=seconds)
        step.started_at, step.finished_at = job.started_at, job.finished_at
        job.steps.append(step)
        if runner:
            self._free_at[runner] = job.finished_at
        if fails:
            job.error = "The device did not answer."
            add_log(job, step.step)
        return job

    def _run(self, at: int) -> Run:
        build = self._job("Build", "ubuntu-latest", 480, at)
        jobs = [build, *(self._job(name, *plan, build.finished_at or at) for name, plan in JOBS.items())]
        number = 1000 + (self._last_id - _FIRST_ID) // len(jobs)
        sha = f"{self.random.getrandbits(160):040x}"
        return Run(
            "github",
            "simulated",
            str(self._last_id),
            source=pipelines.CONTRIB,
            repo=pipelines.CONTRIB,
            repo_url=f"{pipelines.SITE}/{pipelines.CONTRIB}",
            pipeline_id=PIPELINE,
            pipeline=PIPELINE,
            event="pull_request",
            branch="master",
            head_branch=f"change-{number}",
            sha=sha,
            pr_number=number,
            title=f"Simulated change {sha[:7]}",
            url=f"{pipelines.SITE}/runs/{self._last_id}",
            reported_outcome="failure" if any(job.error for job in jobs) else "success",
            reported_created_at=at,
            reported_started_at=at,
            updated_at=max(job.finished_at or at for job in jobs),
            listed_attempts=[1],
            jobs=jobs,
        )
