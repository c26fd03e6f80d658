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
_BADNESS = {"success": 0, "skipped": 1, "failure": 3}
_BADNESS_OF_OTHER_OUTCOMES = 2


@dataclass(frozen=True)
class JobResult:
    """How a job that bears a required check's name ended in one run."""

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
        """Whether the job passed and did its work."""
        light = run.light_pass(self.job)
        return self.outcome == "success" and (not light or light.has_worked)


def named_jobs(required: Requirements) -> dict[RequiredCheck, list[JobResult]]:
    """For each required check, its results in all runs of the repository."""
    names = pattern_regex(check.pattern for check in required.checks)
    by_names = defaultdict(list)
    for row in required.query.rows(_NAMED, names=names, repo=required.repo) if required.checks else ():
        by_names[row["job"], row["stable_job"], row["job_group"]].append(JobResult(**row))

    def jobs_of(check: RequiredCheck) -> Iterator[JobResult]:
        for job_names, jobs in by_names.items():
            if any(matches(name, [check.pattern]) for name in job_names):
                yield from (job for job in jobs if job.is_whole_run or check.by != "other")

    return {check: list(jobs_of(check)) for check in required.checks}


@dataclass
class Checks:
    """Judges the required checks on one commit."""

    required: Requirements
    witnesses: Witnesses
    commit: Landing
    waivers: Waivers
    jobs: dict[RequiredCheck, list[JobResult]]

    @cached_property
    def _commit_runs(self) -> list[BranchRun]:
        """The runs on the commit itself: in the merge queue, and then on the branch."""
        return [*self.witnesses.in_queue(self.commit), *self.required.lineage.runs_on[self.commit.place]]

    @cached_property
    def _near_runs(self) -> dict[int, BranchRun]:
        """By key, the runs of the commit's pull request, of its queue entry and of the commit itself, in that order."""
        return {run.run_key: run for run in (*self.witnesses.in_review(self.commit), *self._commit_runs)}

    @cached_property
    def _all_runs(self) -> dict[int, BranchRun]:
        """By key, the runs of the branch's earlier commits, and then the near runs."""
        earlier = self.required.lineage.up_to(self.commit.place).runs
        return {
            run.run_key: run for run in earlier if run.is_key_lane and run.place < self.commit.place
        } | self._near_runs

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
        """The name of a required check that passed and did its work in this run, if there is one."""
        jobs_in_run = (job for jobs in self._jobs_by_run.get(run.run_key, {}).values() for job in jobs)
        return next((job.job for job in jobs_in_run if job.has_worked(run)), None)

    @cached_property
    def _jobs_by_run(self) -> dict[int, dict[RequiredCheck, list[JobResult]]]:
        grouped: dict[int, dict[RequiredCheck, list[JobResult]]] = defaultdict(lambda: defaultdict(list))
        for check, jobs in self.jobs.items():
            for job in jobs:
                grouped[job.run_key][check].append(job)
        return grouped

    def _is_stub(self, job: JobResult) -> bool:
        """Whether the job only stands in for another service's check in the merge queue.

        A merge queue waits for every required name, so projects often give a service's name to a lone job that does
        nothing.
        """
        run = self._all_runs[job.run_key]
        return (
            run.event == "merge_queue" and run.job_count == 1 and job.outcome == "success" and not job.has_worked(run)
        )

    def _speaks_for_itself(self, job: JobResult) -> bool:
        """Whether the job did work or is a gate, so that no other service is expected to report under its name."""
        run = self._all_runs[job.run_key]
        light = run.light_pass(job.job)
        is_gate = bool(light and light.is_gate and run.job_count != 1)
        return job.is_whole_run or job.has_worked(run) or is_gate

    def _judge(self, check: RequiredCheck) -> list[Result]:
        """The results of one check, from other services and from our own jobs. There is always at least one."""
        jobs = [job for job in self.jobs[check] if job.run_key in self._all_runs]
        jobs = [job for job in jobs if check.by is not None or not self._is_stub(job)]
        near = [job for job in jobs if job.run_key in self._near_runs]
        # "Outside" is any other service than the provider's own CI.
        may_be_outside = not jobs if check.by == "config" else check.by != "ci"
        asks_outside = self.required.host and may_be_outside and not any(map(self._speaks_for_itself, near))
        outside = self._statuses.results(check) if self.required.host and may_be_outside else []
        outside = [result for result in outside if asks_outside or result.state == "failed"]
        is_reported = any(result.status_sha for result in outside)
        if check.by != "config" and (near or is_reported):  # Then no earlier commit has to stand in.
            pipelines = {job.pipeline for job in near if not is_reported or job.outcome == "failure"}
            jobs = [job for job in jobs if job.pipeline in pipelines]
        by_job = defaultdict(list)
        for job in jobs:
            by_job[job.pipeline, job.job_group].append(job)
        results = [*outside, *(self._judge_job(check, namesakes) for _, namesakes in sorted(by_job.items()))]
        if doubt := self._newer_result_doubt(check, near, results):
            results.append(doubt)
        if not results:
            results.append(self._without_result(check))
        results[0].wants += self.witnesses.review_wants(self.commit)
        if asks_outside:
            results[0].wants += self._statuses.wants
        return results

    def _newer_result_doubt(self, check: RequiredCheck, near: list[JobResult], results: list[Result]) -> Result | None:
        """A doubt, if a newer result of the check may be in a place that has not been read."""
        is_reported = any(result.status_sha for result in results)
        commit_run_keys = {run.run_key for run in self._commit_runs}
        has_pass_on_commit = any(job.run_key in commit_run_keys and job.outcome == "success" for job in near)
        has_status_on_commit = any(result.status_sha == self.commit.sha for result in results if result.status_sha)
        if not has_pass_on_commit and not has_status_on_commit:
            doubt = self.witnesses.review_doubt(self.commit)
            if doubt:
                doubt.job = check.pattern
                return doubt
        if check.by == "other" or is_reported:
            return None
        runs = [run for run in reversed(self._near_runs.values()) if run.outcome != "success" or not near]
        if check.by == "config" or not near:
            newest = {(run.pipeline, run.lane): run for run in self._all_runs.values() if run.outcome != "skipped"}
            runs += newest.values()
        to_read = [run for run in runs if run.is_fetchable and not any(result.run is run for result in results)]
        if to_read:
            return unread("required, but the runs that may hold it have not been read", to_read, job=check.pattern)
        is_review_unseen = self.witnesses.last_push(self.commit) and not self.witnesses.in_review(self.commit)
        if results and not near and is_review_unseen and check.by != "config":
            return self._without_result(check)
        return None

    def _without_result(self, check: RequiredCheck) -> Result:
        """Judges a check of which no job and no other service has a result for this commit."""
        pipelines = {job.pipeline for job in self.jobs[check]}
        runs = [run for run in self._near_runs.values() if run.pipeline in pipelines]
        # The jobs of a run that was skipped whole are not fetched.
        are_all_skipped = all(run.outcome == "skipped" and not run.is_attempt for run in runs)
        if runs and are_all_skipped and check.by != "config":
            last = runs[-1]
            return Result(
                "met", "skipped" + where(last, self.commit), pipeline=last.pipeline, job=check.pattern, run=last
            )
        waiting = [run for run in runs or self._near_runs.values() if run.outcome == "running" or run.was_never_started]
        if waiting and check.by != "other":
            return undecided(waiting[-1], waiting[-1].outcome, where(waiting[-1], self.commit), check.pattern)
        advice = "; run it" if isinstance(check.pattern, Exact) else "; run it, correct `required_jobs`"
        return Result(
            "unknown", "required, but has no result for this commit", f"{advice}, or waive it", job=check.pattern
        )

    def _judge_job(self, check: RequiredCheck, jobs: list[JobResult]) -> Result:
        """Goes back through one job's pipeline, as far as the job's last pass that did its work."""
        pipeline, name = jobs[0].pipeline, jobs[0].job_group
        # Where a run has several shards or jobs of this name, the one with the worst outcome counts.
        by_run = {
            job.run_key: job
            for job in sorted(jobs, key=lambda job: _BADNESS.get(job.outcome, _BADNESS_OF_OTHER_OUTCOMES))
        }
        runs = [run for run in reversed(self._all_runs.values()) if run.pipeline == pipeline]
        events = {"push", "pull_request", "merge_queue", *(run.event for run in runs if run.run_key in by_run)}
        with_job: list[tuple[JobResult, BranchRun]] = []
        without_job: list[BranchRun] = []
        last_good = None
        for run in (run for run in runs if run.event in events):
            if not (job := by_run.get(run.run_key)):
                is_newest_trouble = not with_job and run.outcome != "success" and run.is_attempt
                # Once a newer run has the job, an older one matters only if it did not pass and can be fetched.
                may_matter = not with_job or (run.is_fetchable and run.outcome != "success")
                is_unread = not run.has_details and run.is_attempt and may_matter
                if is_newest_trouble or is_unread:
                    without_job.append(run)
                continue
            with_job.append((job, run))
            light = run.light_pass(job.job)
            if job.outcome == "success" and not (light and light.did_no_work):
                last_good = run
                break
        if failures := [(job, run) for job, run in with_job if job.outcome == "failure"]:
            result = self._failed(name, failures, last_good)
            result.wants = details_of(run for run in runs[: runs.index(failures[0][1])] if run.is_attempt)
            return result
        if unlisted := [run for run in without_job if not run.has_details and run.outcome != "running"]:
            return unread("required, but its result in a newer run is not known", unlisted, pipeline, name)
        if without_job:
            outcome = "failed before this job" if without_job[0].outcome == "failure" else without_job[0].outcome
            return undecided(without_job[0], outcome, where(without_job[0], self.commit), name)
        not_skipped = (
            (job, run) for job, run in with_job if job.outcome not in ("skipped", "success") or run is last_good
        )
        job, run = next(not_skipped, with_job[0])
        if run is last_good:
            return Result("met", "passed" + where(run, self.commit), pipeline=pipeline, job=name, run=run)
        if job.outcome in ("skipped", "success") and check.by != "config":  # To GitHub, a skipped job meets its check.
            return Result("met", "skipped" + where(run, self.commit), pipeline=pipeline, job=name, run=run)
        outcome = "skipped its work" if job.outcome == "success" else job.outcome
        return undecided(run, outcome, where(run, self.commit), name)

    def _failed(self, name: str, failures: list[tuple[JobResult, BranchRun]], last_good: BranchRun | None) -> Result:
        """The result of a job that has failed and not passed since. `failures` has the newest first."""
        job, last = failures[0]
        _, first = failures[-1]
        if waiver := self.waivers.covering(last.pipeline, name, members=[[job.job]]):
            return Result("met", waiver, pipeline=last.pipeline, job=name, run=last, is_waived=True)
        blocker = Blocker(
            pipeline=last.pipeline,
            job=name,
            lane=last.lane,
            since=first.created_at,
            runs=len(failures),
            url=job.url,
            first_bad_sha=first.sha,
            last_bad_sha=last.sha,
            last_good_sha=last_good.sha if last_good else None,
            run_key=last.run_key,
        )
        reason = "failed" + where(last, self.commit)
        return Result("failed", reason, pipeline=last.pipeline, job=name, run=last, blockers=[blocker])
