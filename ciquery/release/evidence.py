"""Has anything built or tested a commit? Only a positive sign counts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ciquery.core.text import WHOLE_NAME, duration, listed, plural, short_sha, shorten
from ciquery.inference.evidence import can_prove, is_beside_the_product
from ciquery.inference.guess import quoted, setting
from ciquery.inference.work import SHORTEST_WORK_S
from ciquery.metrics.branch_runs import BranchRun
from ciquery.metrics.lineage import Landing
from ciquery.model.wants import Want
from ciquery.release.checks import Checks
from ciquery.release.conditions import FETCH, Result, details_of
from ciquery.release.required import Requirements
from ciquery.release.waivers import Waivers
from ciquery.release.witnesses import Witnesses

RECENT_COMMITS = 10
"""A run on an earlier commit counts only if its pipeline tested most of this many recent commits."""
PASSES_COMPARED = 3
"""This many other passes of a pipeline are read to learn how long a brief job usually takes."""


@dataclass
class Evidence:
    result: Result
    kind: str | None = None
    """Where the run was: commit, merge queue, pull request or earlier commit. None if there is no evidence."""
    sign: str = ""
    """Why the run is believed to build or test."""


def _newest_runs(runs: Iterable[BranchRun]) -> list[BranchRun]:
    """Each pipeline's newest run. Its nightlies may do other work, so they count apart."""
    return list({(run.pipeline, run.event == "schedule"): run for run in runs if run.is_attempt}.values())


@dataclass
class EvidenceSearch:
    """Looks for a passed run that built or tested the commit, and notes on the way what could not be told."""

    required: Requirements
    witnesses: Witnesses
    commit: Landing
    waivers: Waivers
    checks: Checks
    _wants: list[Want] = field(default_factory=list)
    _unread: list[BranchRun] = field(default_factory=list)
    """Runs whose details could turn a pass into evidence, and can still be fetched."""
    _without_sign: list[BranchRun] = field(default_factory=list)
    """Runs that passed, and of which we cannot tell what they did."""

    @property
    def _commit_runs(self) -> list[BranchRun]:
        return self.required.lineage.runs_on[self.commit.place]

    def _is_named_in_config(self, run: BranchRun) -> bool:
        project = self.required.project
        return self.required.names(run.pipeline, project.evidence + project.not_chores)

    def _may_test(self, run: BranchRun) -> bool:
        """Whether nothing says that the run does not test. Its failure then counts even where its pass would not."""
        if self.required.names(run.pipeline, self.required.project.not_evidence):
            return False
        is_aside = is_beside_the_product(run.pipeline) and not (run.proof and run.proof.is_test)
        return self._is_named_in_config(run) or not (run.is_chore or is_aside)

    def _sign(self, run: BranchRun) -> str | None:
        """Why this run is believed to have built or tested something. None if there is no sign of that."""
        if run.did_work is False or not self._may_test(run):
            return None
        if run.proof and can_prove(run.pipeline, run.proof.job):
            is_by_name = run.proof.is_test or run.proof.is_build
            what_it_did = "did its work" if is_by_name else "built or tested in a step"
            return f'its job "{shorten(run.proof.job)}" {what_it_did}'
        if check := self.checks.working_check_in(run):
            return f'it holds the required check "{shorten(check)}"'
        named = (pattern for pattern in self.required.pipelines if pattern != "*")
        is_named = self._is_named_in_config(run) or self.required.names(run.pipeline, named)
        idle = [job for job in run.light_passes if not job.has_worked]
        has_only_skipped = any(job.did_no_work for job in idle) and len(idle) >= run.passes
        return "the config names it" if is_named and not has_only_skipped and not run.is_fetchable else None

    def _has_passed(self, run: BranchRun) -> bool:
        return run.outcome == "success" or self.waivers.excuse(run)

    @cached_property
    def evidence(self) -> Evidence:
        """The strongest evidence there is, or else the reason why there is none."""
        if not self._commit_runs and any(other.is_push for other in self.required.lineage.commits):
            advice = "; wait for its runs to start, or start the tests by hand"
            return Evidence(Result("unknown", "nothing has run on this commit yet", advice))
        for kind, runs in self._candidates():
            passes = [run for run in runs if self._has_passed(run)]
            with_sign = [(run, sign) for run in passes if (sign := self._sign(run))]
            for run, sign in reversed(with_sign):
                to_compare = self._earlier_passes_to_read(run)
                if not to_compare:
                    return Evidence(Result("met", self._describe(kind, run), run=run, wants=self._wants), kind, sign)
                self._unread += to_compare
            unclear = [run for run in passes if not self._sign(run) and self._may_test(run)]
            self._unread += [run for run in reversed(unclear) if run.is_fetchable]
            self._without_sign += [
                run for run in unclear if kind != "earlier commit" and not self._has_skipped_work(run)
            ]
            if self._unread:
                break
        return Evidence(self._no_evidence())

    @staticmethod
    def _has_skipped_work(run: BranchRun) -> bool:
        return any(job.did_no_work or job.failed_step for job in run.light_passes)

    def _earlier_passes_to_read(self, run: BranchRun) -> list[BranchRun]:
        """The unread passes that would show whether the run's brief job ended earlier than it usually does."""
        if not run.proof or run.proof.duration_s >= SHORTEST_WORK_S:
            return []
        others = (other for other in self.required.lineage.runs if other.pipeline == run.pipeline and other is not run)
        passes = [other for other in others if other.outcome == "success"]
        return [other for other in passes[-PASSES_COMPARED:] if other.is_fetchable]

    def _candidates(self) -> Iterator[tuple[str, list[BranchRun]]]:
        """Each kind of evidence with the runs that may give it, the strongest kind first."""
        yield "commit", self._without_doubtful_nightlies(_newest_runs(self._commit_runs))
        anywhere = self._without_doubtful_nightlies(_newest_runs(self.witnesses.on_any_branch(self.commit)))
        yield "commit", [run for run in anywhere if run not in self._commit_runs]
        yield "merge queue", self._if_none_failed(_newest_runs(self.witnesses.in_queue(self.commit)))
        self._wants += self.witnesses.review_wants(self.commit)
        yield "pull request", self._if_none_failed(_newest_runs(self.witnesses.in_review(self.commit)))
        yield "earlier commit", self._from_earlier_commits() if self._commit_runs else []

    def _if_none_failed(self, runs: list[BranchRun]) -> list[BranchRun]:
        """The runs if all that may test have passed, and else none.

        Nothing else requires these runs, so the pass of one must not hide the failure of another.
        """
        return runs if all(run.outcome == "success" for run in runs if self._may_test(run)) else []

    def _without_doubtful_nightlies(self, runs: list[BranchRun]) -> list[BranchRun]:
        """Drops the nightlies that are not required, if any of these runs that may test has failed."""
        if not any(self._may_test(run) and run.outcome == "failure" for run in runs):
            return runs
        required = self.required
        return [run for run in runs if run.event != "schedule" or required.names(run.pipeline, required.pipelines)]

    def _from_earlier_commits(self) -> list[BranchRun]:
        """The newest run of each pipeline that has tested most of the branch's recent commits."""
        lineage = self.required.lineage
        place = self.commit.place
        recent = lineage.commits[max(0, place + 1 - RECENT_COMMITS) : place + 1]
        runs = [run for commit in recent if commit.dropped_at > place for run in lineage.runs_on[commit.place]]
        runs = [run for run in runs if self._may_test(run) and run.is_key_lane and run.sha]
        by_pipeline = defaultdict(list)
        for run in (run for run in runs if run.outcome in ("success", "failure") and run.did_work is not False):
            by_pipeline[run.pipeline].append(run)

        def cover_most_commits(tested: Iterable[BranchRun]) -> bool:
            return 2 * len({run.sha for run in tested}) > len({commit.sha for commit in recent})

        newest_of_each = []
        for newest in (run for run in self._without_doubtful_nightlies(_newest_runs(runs)) if run.place < place):
            decided = by_pipeline[newest.pipeline]
            if cover_most_commits(run for run in decided if run.outcome == "failure" or self._sign(run)):
                newest_of_each.append(newest)
            elif cover_most_commits(decided) and self._has_passed(newest):
                self._unread += [run for run in reversed(decided) if run.is_fetchable]
        return newest_of_each

    def _describe(self, kind: str, run: BranchRun) -> str:
        age = duration((self.required.query.now - run.created_at).total_seconds())
        places = {
            "commit": "on this commit",
            "merge queue": "on this commit in the merge queue",
            "pull request": f"on the last push of its pull request ({short_sha(run.sha)})",
            "earlier commit": f"on {short_sha(run.sha)}, {plural(self.commit.place - run.place, 'commit')} earlier "
            f"and {age} ago",
        }
        result = "passed" if run.outcome == "success" else "passed but for waived jobs"
        return f"{shorten(run.pipeline, WHOLE_NAME)} {result} {places[kind]}"

    def _no_evidence(self) -> Result:
        """The doubt that says why no evidence was found, and what would bring some."""
        if self._unread:
            reason = "no evidence yet that the runs which passed did not skip their work"
            # One is enough, and it is usually the first. After that, the rest are read together.
            has_tried = any(run.has_details and run.job_count for run in self._commit_runs)
            wanted = self._unread if has_tried else self._unread[:1]
            return Result("unknown", reason, FETCH, run=self._unread[0], wants=self._wants + details_of(wanted))
        if self._without_sign:
            return self._cannot_tell()
        ran = sorted({run.pipeline for run in self._commit_runs if run.outcome != "skipped"})
        why = "nothing that builds or tests has passed on it"
        if any(run.outcome == "success" and self._sign(run) for run in _newest_runs(self._commit_runs)):
            why = self._why_nightlies_do_not_count()
        elif steps := [job.failed_step for run in self._commit_runs for job in run.light_passes if job.failed_step]:
            why += f' (the step "{shorten(steps[0])}" failed, though its job passed)'
        elif ran:
            why += f" (only {listed(ran, 'pipeline')} ran for it on this branch)"
        advice = "; run the tests on it"
        if any(run.outcome == "running" and self._may_test(run) for run in self._commit_runs):
            advice = "; wait for its runs to finish"
        elif doubt := self.witnesses.review_doubt(self.commit):
            advice += f", or see to this: {doubt.text}"
        return Result("unknown", f"no evidence, as {why}", advice, wants=self._wants)

    def _why_nightlies_do_not_count(self) -> str:
        failed = [run for run in _newest_runs(self._commit_runs) if run.outcome == "failure" and self._may_test(run)]
        names = listed(sorted({run.pipeline for run in failed}), "pipeline")
        if all(run.event == "schedule" for run in failed):
            return f"only nightly runs have tested it, and {names} failed in those"
        return f"{names} failed on it, and only a nightly run passed"

    def _cannot_tell(self) -> Result:
        names = sorted({run.pipeline for run in self._without_sign})
        if any(unclear.has_details for unclear in self._without_sign):
            why = "no job or step that did work is named for that"
        else:
            why = "the jobs of a run that passed are not known"
        reason = f"no evidence, as we cannot tell whether {listed(names, 'pipeline')} built or tested it: {why}"
        table = f"[projects.{quoted(self.required.project.name)}]"
        advice = f"; if so, put `{setting('evidence', names[:3])}` under {table} in ciquery.toml"
        return Result("unknown", reason, advice, run=self._without_sign[0], wants=self._wants)
