"""The verdict on one commit of one branch: its conditions, its blockers, and what would make it surer."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import islice

from ciquery.core.text import Exact, first_few, listed, plural, short_sha
from ciquery.metrics.causes import known_causes
from ciquery.metrics.commits import fetched_range
from ciquery.metrics.lineage import Landing
from ciquery.metrics.outages import Track, tracks
from ciquery.metrics.sources import blind_spots
from ciquery.model.rows import Json
from ciquery.model.wants import CommitRange, JobLog, PipelineRuns, Want
from ciquery.release.conditions import (
    FETCH,
    NOT_READY,
    READY,
    UNKNOWN,
    Blocker,
    Condition,
    Result,
    all_conditions,
    details_of,
    worst,
)
from ciquery.release.required import Requirements
from ciquery.release.statuses import OTHER_SERVICES
from ciquery.release.trunk import OnTrunk, on_trunk
from ciquery.release.verdict import Case, Judgement
from ciquery.release.waivers import Waivers
from ciquery.release.witnesses import COMMITS_SEARCHED

MAX_COMMITS_JUDGED = 20
"""The search for the last ready commit gives up after this many commits that have evidence."""
LOGS_WANTED = 4
"""A fetch reads the logs of at most this many blockers."""
MAX_REASONS = 3


@dataclass
class ExplainedBlocker:
    blocker: Blocker
    trunk: OnTrunk
    cause: str | None


@dataclass
class Branch:
    """One commit of a trunk, a release branch or a release tag, and the verdict on it."""

    required: Requirements
    commit: Landing
    trunks: list[Requirements]
    """The trunks of the same repository. The list is empty if this branch is a trunk itself."""
    asked_as: str | None = None
    """The sha or tag by which the commit was asked for. None stands for the branch's newest."""
    project_results: list[Result] = field(default_factory=list)
    """Whether the project's other repositories have what is judged."""
    fetch_results: list[Result] = field(default_factory=list)
    """What a fetch has just failed to read."""

    @property
    def names(self) -> Json:
        """The columns that identify this verdict: project, repo, branch and sha."""
        return self.required.lineage.names | {"sha": self.commit.sha}

    @cached_property
    def judgement(self) -> Judgement:
        return Judgement(Case(self.required, self.commit.place, self.trunks), self.commit, Waivers(self.required))

    @cached_property
    def conditions(self) -> list[Condition]:
        judgement = self.judgement
        required = judgement.required_results
        unfinished = [result for result in required if result.is_unfinished]
        return all_conditions(
            subject_known=[self._subject_result(), *self.project_results],
            requirements_known=[self.required.known],
            runs_known=[*self._listing_results, *self.fetch_results, *unfinished],
            required_passed=required or [Result("met", "nothing is required on this branch")],
            tested=[judgement.evidence.result],
            nothing_hidden=judgement.hidden_results,
        )

    def _subject_result(self) -> Result:
        """Whether we know which commit is meant."""
        required = self.required
        stated = required.stated
        sha = short_sha(self.commit.sha)
        if self.asked_as and required.host and self._is_known_only_from_runs(self.asked_as):
            reason = f"{self.asked_as} was {sha} when it last started a run; check --fetch sees if it has moved"
            return Result("met", reason, is_remark=True)
        if self.asked_as:
            return Result("met", f"{self.asked_as} is {sha} on {required.branch}")
        if not self.commit.sha:
            return Result("unknown", "no run on this branch names its commit", "; push to it, or give --sha")
        if not required.host or required.is_tag or (stated and stated.seen_at > required.query.now):
            return Result("met", f"{sha} is the newest commit of {required.branch} that has a run")
        if not stated or stated.seen_at < required.fresh_since:
            return Result("unknown", "the branch's head has not been read lately", FETCH)
        if stated.refused == "branch":
            return Result("unknown", "the token may not read the branch's head", "; give it `contents: read`")
        if not stated.sha:
            return Result(
                "met", f"there is no branch {required.branch} now, and {sha} had its last run", is_remark=True
            )
        return Result("met", f"{sha} is the head of {required.branch}")

    def _is_known_only_from_runs(self, tag: str) -> bool:
        query = self.required.query
        return bool(query.tags(tag)) and all(known["name"] != tag for known in query.meta("tags").values())

    @cached_property
    def _listing_results(self) -> list[Result]:
        """Whether the cache may lack runs that would decide this commit."""
        cited = [result.run for result in self.judgement.required_results if result.run]
        since = min([self.commit.at, *(run.created_at for run in cited)])
        gaps = [
            Result("unknown", reason, advice) for reason, advice in blind_spots(self.required.query, self.names, since)
        ]
        return gaps or [Result("met", "the lists of runs are current, and have no gap in the weeks that are known")]

    @cached_property
    def results(self) -> list[Result]:
        """The result of each requirement, and every other result that is failed, unknown or waived."""
        others = (result for condition in self.conditions for result in condition.results if result.verdict != READY)
        return list(dict.fromkeys([*self.judgement.required_results, *others]))

    @property
    def verdict(self) -> str:
        return worst(condition.verdict for condition in self.conditions)

    @cached_property
    def _deciding_results(self) -> list[Result]:
        """The results that are as bad as the verdict."""
        return [result for result in self.results if result.verdict == self.verdict]

    @property
    def reason(self) -> str:
        if self.verdict != READY:
            return first_few([result.text for result in self._deciding_results], separator="; ", width=400, most=4)
        jobs = sum(1 for result in self._deciding_results if result.job)
        pipelines = plural(len(self._deciding_results) - jobs, "required pipeline")
        return f"{pipelines} and {plural(jobs, 'required job')} passed" if jobs else f"{pipelines} passed"

    @property
    def why(self) -> str:
        """The reason for a reader who does not run ciquery: nothing is cut, and there is no advice."""
        evidence = self.judgement.evidence
        if self.verdict == NOT_READY:
            pipelines = list(dict.fromkeys(result.pipeline for result in self._deciding_results if result.pipeline))
            checks = list(dict.fromkeys(str(result.job) for result in self._deciding_results if not result.pipeline))
            named = [listed(pipelines, "required pipeline"), listed(checks, "required check")]
            return f"{' and '.join(filter(None, named))} failed"
        if self.verdict == READY:
            if not self._deciding_results:
                return evidence.result.reason
            names = list(dict.fromkeys(str(result.job or result.pipeline) for result in self._deciding_results))
            passed = f"everything that is required has passed: {listed(names, 'check', most=3)}"
            return passed if evidence.kind == "commit" else f"{passed}; {evidence.result.reason}"
        names_by_reason: dict[str, list[str]] = {}
        doubts = sorted(self._deciding_results, key=lambda result: result is not evidence.result)
        # A gap in the lists of runs only matters to a reader if nothing else is in doubt.
        for result in [doubt for doubt in doubts if doubt not in self._listing_results] or doubts:
            reason = result.reason.removeprefix("no evidence, as ")
            names_by_reason.setdefault(reason, []).extend(filter(None, [result.job or result.pipeline]))
        clauses = [
            f"{listed(names, 'check')}: {reason}" if names else reason for reason, names in names_by_reason.items()
        ]
        if len(clauses) > MAX_REASONS:
            clauses[MAX_REASONS:] = [f"and {len(clauses) - MAX_REASONS} more"]
        return "; ".join(clauses)

    @cached_property
    def summary(self) -> Json:
        """A row of `readiness()`."""
        judgement = self.judgement
        evidence = judgement.evidence
        notes = judgement.pipelines.notes
        evidence_run = evidence.result.run if evidence.kind else None
        grounds = [] if self.verdict in (UNKNOWN, NOT_READY) else [f"evidence: {evidence.result.reason}", *notes]
        red = {track.names["pipeline"] for track in judgement.pipelines.also_red}
        red |= {run.pipeline for run in judgement.other_failures if run.sha and not run.is_chore}
        return self.names | {
            "verdict": self.verdict,
            "reason": "; ".join([self.reason, *grounds]),
            "last_ready_sha": self.last_ready_sha,
            "last_run_at": max((run.created_at for run in self.required.lineage.runs), default=None),
            "url": next((result.link for result in self._deciding_results if result.link), evidence.result.link),
            "evidence": evidence.kind,
            "evidence_at": evidence_run.created_at if evidence_run else None,
            "also_red": sorted(red),
            "notes": notes,
            "why": self.why,
        }

    @cached_property
    def _trunk_tracks(self) -> list[Track]:
        return [track for trunk in self.trunks for track in tracks(trunk.lineage.up_to())]

    @cached_property
    def _on_trunk(self) -> list[tuple[Blocker, OnTrunk]]:
        """Each blocker once, the newest first, with how its job fares on the trunk."""
        results = (*self.judgement.required_results, *self.judgement.inherited)
        blockers = (blocker for result in results for blocker in result.blockers)
        distinct = {(blocker.pipeline, blocker.lane, blocker.job): blocker for blocker in blockers}.values()
        ordered = sorted(
            distinct, key=lambda blocker: (-blocker.since.timestamp(), blocker.pipeline, blocker.job or "")
        )
        compared = []
        for blocker in ordered:
            trunk_tracks = [] if blocker.pipeline == OTHER_SERVICES else self._trunk_tracks
            compared.append((blocker, on_trunk(self.required.query, blocker, trunk_tracks)))
        return compared

    @cached_property
    def blockers(self) -> list[ExplainedBlocker]:
        run_keys = {blocker.run_key for blocker, _ in self._on_trunk if blocker.run_key}
        rows = known_causes(self.required.query, run_keys)
        causes = {(row["run_key"], row[column]): row["cause"] for row in rows for column in ("job", "stable_job")}
        return [
            ExplainedBlocker(blocker, trunk, causes.get((blocker.run_key, blocker.job)))
            for blocker, trunk in self._on_trunk
        ]

    @property
    def blocker_rows(self) -> list[Json]:
        return [
            self.names | asdict(explained.blocker) | explained.trunk.columns | {"cause": explained.cause}
            for explained in self.blockers
        ]

    @cached_property
    def last_ready_sha(self) -> str | None:
        """The newest commit on which everything required passed, with evidence."""
        lineage = self.required.lineage
        commits = [commit for commit in lineage.commits if commit.dropped_at >= len(lineage.commits)]
        is_newest = self.commit is commits[-1]
        case = self.judgement.case if is_newest else Case(self.required, commits[-1].place, self.trunks)
        required_tracks = self.judgement.pipelines.required_tracks
        red_places = {place for track in required_tracks for place, is_red in track.red_after.items() if is_red}
        candidates = (commit for commit in commits[::-1][:COMMITS_SEARCHED] if commit.place not in red_places)
        judgements = (
            self.judgement if commit is self.commit else Judgement(case, commit, self.judgement.waivers)
            for commit in candidates
        )
        with_evidence = (judgement for judgement in judgements if judgement.evidence.kind)
        for judgement in islice(with_evidence, MAX_COMMITS_JUDGED):
            results = (self.required.known, *judgement.required_results, *judgement.inherited)
            if all(result.verdict == READY for result in results):
                return judgement.commit.sha
        return None

    @property
    def wants(self) -> list[Want]:
        """What would make the verdict surer, or its blockers clearer."""
        repo = self.required.repo
        judgement = self.judgement
        results = [*judgement.required_results, judgement.evidence.result]
        results += [result for trunk in judgement.on_trunks for result in trunk.required_results]
        wants = [want for result in results for want in result.wants]
        cancelled = (run for run in judgement.case.witnesses.on_commit(self.commit) if run.outcome == "cancelled")
        wants += details_of(run for run in cancelled if not run.is_chore)  # They may have timed out.
        behind = (track.runs[-1] for track in judgement.pipelines.also_red if track.runs[-1].place < self.commit.place)
        wants += [PipelineRuns(repo, run.branch, Exact(run.pipeline)) for run in behind if run.sha]
        trunk_names = (
            [] if self.required.is_trunk else [name for name in self.required.project.trunk if "*" not in name]
        )
        for blocker, trunk in self._on_trunk:
            wants += [PipelineRuns(repo, name, Exact(blocker.pipeline)) for name in trunk_names]
            wants += details_of(trunk.unread)
            bad, fix = trunk.bad_sha, trunk.fix_sha
            if bad and fix and fetched_range(self.required.query, bad, fix) is None:
                wants.append(CommitRange(repo, bad, fix))
        return wants

    @property
    def wanted_logs(self) -> list[Want]:
        """The logs of those of the first few blockers whose cause is not known."""
        unexplained = (explained.blocker for explained in self.blockers[:LOGS_WANTED] if not explained.cause)
        return [
            JobLog(self.required.repo, blocker.run_key, blocker.url)
            for blocker in unexplained
            if blocker.run_key and blocker.job and blocker.url
        ]
