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
PASSES_COMPARED = 3


@dataclass
class Evidence:
    result: Result
    kind: str | None = None
    """Where the run was: commit, merge queue, pull request or earlier commit. None if there is no evidence."""
    sign: str = ""
    """Why the run is believed to build or test."""


def _last_words(runs: Iterable[BranchRun]) -> list[BranchRun]:
    """Each pipeline's newest run. Its nightlies may do other work, so they count apart."""
    return list({(run.pipeline, run.event == "schedule"): run for run in runs if run.is_attempt}.values())


@dataclass
class EvidenceSearch:
    required: Requirements
    witnesses: Witnesses
    commit: Landing
    waivers: Waivers
    checks: Checks
    _wants: list[Want] = field(default_factory=list)
    _unread: list[BranchRun] = field(default_factory=list)
    _unsigned: list[BranchRun] = field(default_factory=list)
    """Runs that passed, and of which we cannot tell what they did."""

    @property
    def _own(self) -> list[BranchRun]:
        return self.required.lineage.runs_on[self.commit.place]

    def _is_named_in_config(self, run: BranchRun) -> bool:
        project = self.required.project
        return self.required.names(run.pipeline, project.evidence + project.not_chores)

    def _may_test(self, run: BranchRun) -> bool:
        """Nothing speaks against it, so its failure counts even where its pass would not."""
        if self.required.names(run.pipeline, self.required.project.not_evidence):
            return False
        is_aside = is_beside_the_product(run.pipeline) and not (run.proof and run.proof.is_test)
        return self._is_named_in_config(run) or not (run.is_chore or is_aside)

    def _sign(self, run: BranchRun) -> str | None:
        """Why this run is believed to have built or tested something."""
        if run.did_work is False or not self._may_test(run):
            return None
        if run.proof and can_prove(run.pipeline, run.proof.job):
            is_by_name = run.proof.is_test or run.proof.is_build
            return f'its job "{shorten(run.proof.job)}" ' + (
                "did its work" if is_by_name else "built or tested in a step"
            )
        if check := self.checks.working_check_in(run):
            return f'it holds the required check "{shorten(check)}"'
        named = (pattern for pattern in self.required.pipelines if pattern != "*")
        is_named = self._is_named_in_config(run) or self.required.names(run.pipeline, named)
        idle = [one for one in run.light_passes if not one.has_worked]
        has_only_skipped = any(one.did_no_work for one in idle) and len(idle) >= run.passes
        return "the config names it" if is_named and not has_only_skipped and not run.is_fetchable else None

    def _has_passed(self, run: BranchRun) -> bool:
        return run.outcome == "success" or self.waivers.excuse(run)

    @cached_property
    def evidence(self) -> Evidence:
        """The strongest there is."""
        if not self._own and any(other.is_push for other in self.required.lineage.commits):
            advice = "; wait for its runs to start, or start the tests by hand"
            return Evidence(Result("unknown", "nothing has run on this commit yet", advice))
        for kind, runs in self._candidates():
            passes = [run for run in runs if self._has_passed(run)]
            signed = [(run, sign) for run in passes if (sign := self._sign(run))]
            for run, sign in reversed(signed):
                if not (to_compare := self._earlier_passes_to_read(run)):
                    return Evidence(Result("met", self._tell(kind, run), run=run, wants=self._wants), kind, sign)
                self._unread += to_compare
            unclear = [run for run in passes if not self._sign(run) and self._may_test(run)]
            self._unread += [run for run in reversed(unclear) if run.is_fetchable]
            self._unsigned += [run for run in unclear if kind != "earlier commit" and not self._has_skipped_work(run)]
            if self._unread:
                break
        return Evidence(self._lack())

    @staticmethod
    def _has_skipped_work(run: BranchRun) -> bool:
        return any(one.did_no_work or one.failed_step for one in run.light_passes)

    def _earlier_passes_to_read(self, run: BranchRun) -> list[BranchRun]:
        """A brief job may have ended early, which only its usual time shows."""
        if not run.proof or run.proof.duration_s >= SHORTEST_WORK_S:
            return []
        own = (one for one in self.required.lineage.runs if one.pipeline == run.pipeline and one.outcome == "success")
        return [one for one in [one for one in own if one is not run][-PASSES_COMPARED:] if one.is_fetchable]

    def _candidates(self) -> Iterator[tuple[str, list[BranchRun]]]:
        yield "commit", self._without_outvoted(_last_words(self._own))
        anywhere = self._without_outvoted(_last_words(self.witnesses.on_any_branch(self.commit)))
        yield "commit", [run for run in anywhere if run not in self._own]
        yield "merge queue", self._if_none_failed(_last_words(self.witnesses.in_queue(self.commit)))
        self._wants += self.witnesses.review_wants(self.commit)
        yield "pull request", self._if_none_failed(_last_words(self.witnesses.in_review(self.commit)))
        yield "earlier commit", self._from_earlier_commits() if self._own else []

    def _if_none_failed(self, runs: list[BranchRun]) -> list[BranchRun]:
        """These runs are required by nothing else, so one's pass must not cover for another's failure."""
        return runs if all(run.outcome == "success" for run in runs if self._may_test(run)) else []

    def _without_outvoted(self, runs: list[BranchRun]) -> list[BranchRun]:
        """A nightly that nobody requires does not vouch for a commit on which another run has failed."""
        if not any(self._may_test(run) and run.outcome == "failure" for run in runs):
            return runs
        required = self.required
        return [run for run in runs if run.event != "schedule" or required.names(run.pipeline, required.pipelines)]

    def _from_earlier_commits(self) -> list[BranchRun]:
        """The newest run of each pipeline that has tested most of the branch's recent commits."""
        lineage, place = self.required.lineage, self.commit.place
        recent = lineage.commits[max(0, place + 1 - RECENT_COMMITS) : place + 1]
        runs = [run for one in recent if one.dropped_at > place for run in lineage.runs_on[one.place]]
        runs = [run for run in runs if self._may_test(run) and run.is_key_lane and run.sha]
        by_pipeline = defaultdict(list)
        for run in (run for run in runs if run.outcome in ("success", "failure") and run.did_work is not False):
            by_pipeline[run.pipeline].append(run)

        def are_most(tested: Iterable[BranchRun]) -> bool:
            return 2 * len({run.sha for run in tested}) > len({one.sha for one in recent})

        found = []
        for newest in (run for run in self._without_outvoted(_last_words(runs)) if run.place < place):
            own = by_pipeline[newest.pipeline]
            if are_most(run for run in own if run.outcome == "failure" or self._sign(run)):
                found.append(newest)
            elif are_most(own) and self._has_passed(newest):
                self._unread += [run for run in reversed(own) if run.is_fetchable]
        return found

    def _tell(self, kind: str, run: BranchRun) -> str:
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

    def _lack(self) -> Result:
        if self._unread:
            reason = "no evidence yet that the runs which passed did not skip their work"
            # One is enough, and it is usually the first. After that, the rest are read together.
            has_tried = any(run.has_details and run.job_count for run in self._own)
            wanted = self._unread if has_tried else self._unread[:1]
            return Result("unknown", reason, FETCH, run=self._unread[0], wants=self._wants + details_of(wanted))
        if self._unsigned:
            return self._cannot_tell()
        ran = sorted({run.pipeline for run in self._own if run.outcome != "skipped"})
        why = "nothing that builds or tests has passed on it"
        if any(run.outcome == "success" and self._sign(run) for run in _last_words(self._own)):
            why = "some of the nightlies on it failed"
        elif steps := [one.failed_step for run in self._own for one in run.light_passes if one.failed_step]:
            why += f' (the step "{shorten(steps[0])}" failed, though its job passed)'
        elif ran:
            why += f" (only {listed(ran, 'pipeline')} ran on this branch)"
        advice = "; run the tests on it"
        if any(run.outcome == "running" and self._may_test(run) for run in self._own):
            advice = "; wait for its runs to finish"
        elif doubt := self.witnesses.review_doubt(self.commit):
            advice += f", or see to this: {doubt.text}"
        return Result("unknown", f"no evidence, as {why}", advice, wants=self._wants)

    def _cannot_tell(self) -> Result:
        names, run = sorted({run.pipeline for run in self._unsigned}), self._unsigned[0]
        if any(one.has_details for one in self._unsigned):
            why = "no job or step that did work is named for that"
        else:
            why = "the jobs are not known"
        reason = f"no evidence, as we cannot tell whether {listed(names, 'pipeline')} built or tested it: {why}"
        table = f"[projects.{quoted(self.required.project.name)}]"
        advice = f"; if so, put `{setting('evidence', names[:3])}` under {table} in ciquery.toml"
        return Result("unknown", reason, advice, run=run, wants=self._wants)
