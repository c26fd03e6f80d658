"""Has each required check passed? A check is a single job, or another service's result."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ciquery.core.text import Exact, matches, pattern_regex
from ciquery.metrics.branch_runs import BranchRun
from ciquery.metrics.lineage import Landing
from ciquery.release.conditions import Blocker, Result, details_of, undecided, unread
from ciquery.release.pipelines import where
from ciquery.release.required import RequiredCheck, Requirements
from ciquery.release.statuses import Statuses
from ciquery.release.waivers import Waivers
from ciquery.release.witnesses import Witnesses

_NAMED = """
    WITH named AS (
        SELECT run_key, job, stable_job, job_group, false AS is_whole_run,
               arg_max(outcome, (outcome <> 'skipped', attempt, outcome = 'failure')) AS outcome,
               arg_max(url, (outcome <> 'skipped', attempt, outcome = 'failure')) AS url
        FROM jobs WHERE regexp_full_match(job, $names) OR regexp_full_match(stable_job, $names)
                     OR regexp_full_match(job_group, $names) GROUP BY run_key, job, stable_job, job_group
        UNION ALL SELECT run_key, pipeline, pipeline, pipeline, true, outcome, url FROM runs
        WHERE reports_runs_as_checks(provider) AND regexp_full_match(pipeline, $names))
    SELECT named.*, pipeline FROM named JOIN runs USING (run_key) WHERE repo = $repo"""


@dataclass(frozen=True)
class JobResult:
    run_key: int
    pipeline: str
    job: str
    stable_job: str
    job_group: str
    outcome: str
    url: str | None
    is_whole_run: bool
    """Some providers report a run as one check, under its pipeline's name."""

    def has_worked(self, run: BranchRun) -> bool:
        light = run.light_pass(self.job)
        return self.outcome == "success" and (not light or light.has_worked)


def named_jobs(required: Requirements) -> dict[RequiredCheck, list[JobResult]]:
    """For each required check, its results in all runs of the repository."""
    names = pattern_regex(check.pattern for check in required.checks)
    by_names = defaultdict(list)
    for row in required.query.rows(_NAMED, names=names, repo=required.repo) if required.checks else ():
        by_names[row["job"], row["stable_job"], row["job_group"]].append(JobResult(**row))

    def of(check: RequiredCheck) -> Iterator[JobResult]:
        for own_names, jobs in by_names.items():
            if any(matches(name, [check.pattern]) for name in own_names):
                yield from (job for job in jobs if job.is_whole_run or check.by != "other")

    return {check: list(of(check)) for check in required.checks}


@dataclass
class Checks:
    required: Requirements
    witnesses: Witnesses
    commit: Landing
    waivers: Waivers
    jobs: dict[RequiredCheck, list[JobResult]]

    @cached_property
    def _own(self) -> list[BranchRun]:
        return [*self.witnesses.in_queue(self.commit), *self.required.lineage.runs_on[self.commit.place]]

    @cached_property
    def _near(self) -> dict[int, BranchRun]:
        """The runs of the commit's pull request, of its queue entry and of the commit itself, in that order."""
        return {run.run_key: run for run in (*self.witnesses.in_review(self.commit), *self._own)}

    @cached_property
    def _runs(self) -> dict[int, BranchRun]:
        """The branch's earlier runs, and then the near ones."""
        earlier = self.required.lineage.up_to(self.commit.place).runs
        return {run.run_key: run for run in earlier if run.is_key_lane and run.place < self.commit.place} | self._near

    @cached_property
    def _statuses(self) -> Statuses:
        return Statuses(self.required, self.commit, self.witnesses.last_push(self.commit))

    @cached_property
    def results(self) -> list[Result]:
        results = [result for check in self.required.checks for result in self._judge(check)]
        distinct = {(result.state, result.text): result for result in results}  # The config may repeat a rule's check.
        return [self.waivers.applied_to(result) for result in distinct.values()]

    @property
    def failed_statuses(self) -> list[str]:
        return self._statuses.failed_names

    def working_check_in(self, run: BranchRun) -> str | None:
        """A required check that did work in this run."""
        own = (job for jobs in self._jobs_by_run.get(run.run_key, {}).values() for job in jobs)
        return next((job.job for job in own if job.has_worked(run)), None)

    @cached_property
    def _jobs_by_run(self) -> dict[int, dict[RequiredCheck, list[JobResult]]]:
        grouped: dict[int, dict[RequiredCheck, list[JobResult]]] = defaultdict(lambda: defaultdict(list))
        for check, jobs in self.jobs.items():
            for job in jobs:
                grouped[job.run_key][check].append(job)
        return grouped

    def _is_stub(self, job: JobResult) -> bool:
        """A merge queue waits for every required name, so a lone job that does nothing is often given a service's."""
        run = self._runs[job.run_key]
        return (
            run.event == "merge_queue" and run.job_count == 1 and job.outcome == "success" and not job.has_worked(run)
        )

    def _speaks_for_itself(self, job: JobResult) -> bool:
        """It did work or sums up other jobs, so that no other service is expected behind its name."""
        run = self._runs[job.run_key]
        light = run.light_pass(job.job)
        return job.is_whole_run or job.has_worked(run) or bool(light and light.is_gate and run.job_count != 1)

    def _judge(self, check: RequiredCheck) -> list[Result]:
        jobs = [job for job in self.jobs[check] if job.run_key in self._runs]
        jobs = [job for job in jobs if check.by is not None or not self._is_stub(job)]
        near = [job for job in jobs if job.run_key in self._near]
        may_be_outside = not jobs if check.by == "config" else check.by != "ci"
        asks_outside = self.required.host and may_be_outside and not any(map(self._speaks_for_itself, near))
        outside = self._statuses.results(check) if self.required.host and may_be_outside else []
        outside = [result for result in outside if asks_outside or result.state == "failed"]
        is_reported = any(result.status_sha for result in outside)
        if check.by != "config" and (near or is_reported):  # Then no earlier commit has to stand in.
            homes = {job.pipeline for job in near if not is_reported or job.outcome == "failure"}
            jobs = [job for job in jobs if job.pipeline in homes]
        by_job = defaultdict(list)
        for job in jobs:
            by_job[job.pipeline, job.job_group].append(job)
        results = [*outside, *(self._judge_job(check, own) for _, own in sorted(by_job.items()))]
        results += filter(None, [self._doubt(check, near, results)])
        results = results or [self._without_result(check)]
        results[0].wants += [*self.witnesses.review_wants(self.commit), *(self._statuses.wants if asks_outside else ())]
        return results

    def _doubt(self, check: RequiredCheck, near: list[JobResult], results: list[Result]) -> Result | None:
        """Where a newer result of the check may be, that has not been looked at."""
        is_reported = any(result.status_sha for result in results)
        own_keys = {run.run_key for run in self._own}
        has_own_pass = any(job.run_key in own_keys and job.outcome == "success" for job in near)
        has_own_status = any(result.status_sha == self.commit.sha for result in results if result.status_sha)
        if not has_own_pass and not has_own_status and (doubt := self.witnesses.review_doubt(self.commit)):
            doubt.job = check.pattern
            return doubt
        if check.by == "other" or is_reported:
            return None
        runs = [run for run in reversed(self._near.values()) if run.outcome != "success" or not near]
        if check.by == "config" or not near:
            runs += {(run.pipeline, run.lane): run for run in self._runs.values() if run.outcome != "skipped"}.values()
        if runs := [run for run in runs if run.is_fetchable and not any(one.run is run for one in results)]:
            return unread("required, but the runs that may hold it have not been read", runs, job=check.pattern)
        is_review_unseen = self.witnesses.last_push(self.commit) and not self.witnesses.in_review(self.commit)
        if results and not near and is_review_unseen and check.by != "config":
            return self._without_result(check)
        return None

    def _without_result(self, check: RequiredCheck) -> Result:
        homes = {job.pipeline for job in self.jobs[check]}
        runs = [run for run in self._near.values() if run.pipeline in homes]
        # The jobs of a run that was skipped whole are not fetched.
        if runs and check.by != "config" and not any(run.is_attempt or run.outcome != "skipped" for run in runs):
            return Result(
                "met", "skipped" + where(runs[-1], self.commit), "", runs[-1].pipeline, check.pattern, runs[-1]
            )
        waiting = [run for run in runs or self._near.values() if run.outcome == "running" or run.was_never_started]
        if waiting and check.by != "other":
            return undecided(waiting[-1], waiting[-1].outcome, where(waiting[-1], self.commit), check.pattern)
        advice = "; run it" if isinstance(check.pattern, Exact) else "; run it, correct `required_jobs`"
        return Result(
            "unknown", "required, but has no result for this commit", f"{advice}, or waive it", job=check.pattern
        )

    def _judge_job(self, check: RequiredCheck, jobs: list[JobResult]) -> Result:
        """Goes back through one job's pipeline, as far as the job's last pass that did its work."""
        pipeline, name = jobs[0].pipeline, jobs[0].job_group
        # Of shards, and of namesakes, the worst speaks for all.
        by_run = {job.run_key: job for job in sorted(jobs, key=lambda job: _BADNESS.get(job.outcome, 2))}
        runs = [run for run in reversed(self._runs.values()) if run.pipeline == pipeline]
        events = {"push", "pull_request", "merge_queue", *(run.event for run in runs if run.run_key in by_run)}
        said: list[tuple[JobResult, BranchRun]] = []
        silent: list[BranchRun] = []
        last_good = None
        for run in (run for run in runs if run.event in events):
            if not (job := by_run.get(run.run_key)):
                is_newest_trouble = not said and run.outcome != "success" and run.is_attempt
                is_unread = not run.has_details and run.is_attempt and (not said or run.is_fetchable)
                silent += [run] if is_newest_trouble or (is_unread and not (said and run.outcome == "success")) else []
                continue
            said.append((job, run))
            light = run.light_pass(job.job)
            if job.outcome == "success" and not (light and light.did_no_work):
                last_good = run
                break
        if failures := [(job, run) for job, run in said if job.outcome == "failure"]:
            result = self._failed(name, failures, last_good)
            result.wants = details_of(run for run in runs[: runs.index(failures[0][1])] if run.is_attempt)
            return result
        if unlisted := [run for run in silent if not run.has_details and run.outcome != "running"]:
            return unread("required, but its result in a newer run is not known", unlisted, pipeline, name)
        if silent:
            outcome = "failed before this job" if silent[0].outcome == "failure" else silent[0].outcome
            return undecided(silent[0], outcome, where(silent[0], self.commit), name)
        job, run = next(
            (pair for pair in said if pair[0].outcome not in ("skipped", "success") or pair[1] is last_good), said[0]
        )
        if run is last_good:
            return Result("met", "passed" + where(run, self.commit), "", pipeline, name, run)
        if job.outcome in ("skipped", "success") and check.by != "config":  # To GitHub, a skipped job meets its check.
            return Result("met", "skipped" + where(run, self.commit), "", pipeline, name, run)
        return undecided(
            run, "skipped its work" if job.outcome == "success" else job.outcome, where(run, self.commit), name
        )

    def _failed(self, name: str, failures: list[tuple[JobResult, BranchRun]], last_good: BranchRun | None) -> Result:
        """The newest failure comes first."""
        (job, last), (_, first) = failures[0], failures[-1]
        if waiver := self.waivers.covering(last.pipeline, name, [[job.job]]):
            return Result("met", waiver, "", last.pipeline, name, last, is_waived=True)
        shas = first.sha, last.sha, last_good.sha if last_good else None
        blocker = Blocker(last.pipeline, name, last.lane, first.created_at, len(failures), job.url, *shas, last.run_key)
        return Result("failed", "failed" + where(last, self.commit), "", last.pipeline, name, last, blockers=[blocker])


_BADNESS = {"success": 0, "skipped": 1, "failure": 3}
