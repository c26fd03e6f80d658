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
LOGS_WANTED = 4
MAX_REASONS = 3


@dataclass
class ExplainedBlocker:
    blocker: Blocker
    trunk: OnTrunk
    cause: str | None


@dataclass
class Branch:
    required: Requirements
    commit: Landing
    trunks: list[Requirements]
    """Those of the same repository. The trunk itself has none."""
    asked_as: str | None = None
    """The sha or tag by which the commit was asked for. None stands for the branch's newest."""
    project_results: list[Result] = field(default_factory=list)
    """Whether the project's other repositories have what is judged."""
    fetch_results: list[Result] = field(default_factory=list)
    """What a fetch has just failed to read."""

    @property
    def names(self) -> Json:
        return self.required.lineage.names | {"sha": self.commit.sha}

    @cached_property
    def judgement(self) -> Judgement:
        return Judgement(Case(self.required, self.commit.place, self.trunks), self.commit, Waivers(self.required))

    @cached_property
    def conditions(self) -> list[Condition]:
        judgement, required = self.judgement, self.judgement.required_results
        unfinished = [result for result in required if result.is_unfinished]
        return all_conditions(
            subject_known=[self._subject(), *self.project_results],
            requirements_known=[self.required.known],
            runs_known=[*self._lists(), *self.fetch_results, *unfinished],
            required_passed=required or [Result("met", "nothing is required on this branch")],
            tested=[judgement.evidence.result],
            nothing_hidden=judgement.hidden_results,
        )

    def _subject(self) -> Result:
        required, stated, sha = self.required, self.required.stated, short_sha(self.commit.sha)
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

    def _lists(self) -> list[Result]:
        cited = [result.run for result in self.judgement.required_results if result.run]
        since = min([self.commit.at, *(run.created_at for run in cited)])
        gaps = [Result("unknown", *gap) for gap in blind_spots(self.required.query, self.names, since)]
        return gaps or [Result("met", "the lists of runs are current, and have no gap in the weeks that are known")]

    @cached_property
    def results(self) -> list[Result]:
        """Those of what is required, and all others that are not plainly met."""
        others = (result for one in self.conditions for result in one.results if result.verdict != READY)
        return list(dict.fromkeys([*self.judgement.required_results, *others]))

    @property
    def verdict(self) -> str:
        return worst(condition.verdict for condition in self.conditions)

    @cached_property
    def _deciding(self) -> list[Result]:
        return [result for result in self.results if result.verdict == self.verdict]

    @property
    def reason(self) -> str:
        if self.verdict != READY:
            return first_few([result.text for result in self._deciding], "; ", 400, most=4)
        jobs = sum(bool(result.job) for result in self._deciding)
        pipelines = plural(len(self._deciding) - jobs, "required pipeline")
        return f"{pipelines} and {plural(jobs, 'required job')} passed" if jobs else f"{pipelines} passed"

    @property
    def why(self) -> str:
        """The reason for a reader who does not run ciquery: nothing is cut, and there is no advice."""
        evidence = self.judgement.evidence
        if self.verdict == NOT_READY:
            pipelines = list(dict.fromkeys(result.pipeline for result in self._deciding if result.pipeline))
            checks = list(dict.fromkeys(str(result.job) for result in self._deciding if not result.pipeline))
            named = (listed(names, f"required {noun}") for noun, names in (("pipeline", pipelines), ("check", checks)))
            return f"{' and '.join(filter(None, named))} failed"
        if self.verdict == READY:
            if not self._deciding:
                return evidence.result.reason
            return self.reason if evidence.kind == "commit" else f"{self.reason}; {evidence.result.reason}"
        subjects: dict[str, list[str]] = {}
        for result in self._deciding:
            subjects.setdefault(result.reason, []).extend(filter(None, [result.job or result.pipeline]))
        told = [f"{listed(names, 'check')}: {reason}" if names else reason for reason, names in subjects.items()]
        if len(told) > MAX_REASONS:
            told[MAX_REASONS:] = [f"and {len(told) - MAX_REASONS} more"]
        return "; ".join(told)

    @cached_property
    def summary(self) -> Json:
        """A row of `readiness()`."""
        judgement, evidence = self.judgement, self.judgement.evidence
        notes, proof = judgement.pipelines.notes, evidence.result.run if evidence.kind else None
        grounds = [] if self.verdict in (UNKNOWN, NOT_READY) else [f"evidence: {evidence.result.reason}", *notes]
        red = {track.names["pipeline"] for track in judgement.pipelines.also_red}
        red |= {run.pipeline for run in judgement.other_failures if run.sha and not run.is_chore}
        return self.names | {
            "verdict": self.verdict,
            "reason": "; ".join([self.reason, *grounds]),
            "last_ready_sha": self.last_ready_sha,
            "last_run_at": max((run.created_at for run in self.required.lineage.runs), default=None),
            "url": next((result.link for result in self._deciding if result.link), evidence.result.link),
            "evidence": evidence.kind,
            "evidence_at": proof and proof.created_at,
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
        found = (
            one for result in (*self.judgement.required_results, *self.judgement.inherited) for one in result.blockers
        )
        distinct = {(one.pipeline, one.lane, one.job): one for one in found}.values()
        ordered = sorted(distinct, key=lambda one: (-one.since.timestamp(), one.pipeline, one.job or ""))
        return [
            (one, on_trunk(self.required.query, one, [] if one.pipeline == OTHER_SERVICES else self._trunk_tracks))
            for one in ordered
        ]

    @cached_property
    def blockers(self) -> list[ExplainedBlocker]:
        told = known_causes(self.required.query, {one.run_key for one, _ in self._on_trunk if one.run_key})
        causes = {(one["run_key"], one[name]): one["cause"] for one in told for name in ("job", "stable_job")}
        return [ExplainedBlocker(one, trunk, causes.get((one.run_key, one.job))) for one, trunk in self._on_trunk]

    @property
    def blocker_rows(self) -> list[Json]:
        return [self.names | asdict(one.blocker) | one.trunk.columns | {"cause": one.cause} for one in self.blockers]

    @cached_property
    def last_ready_sha(self) -> str | None:
        """The newest commit on which everything required passed, with evidence."""
        lineage, own = self.required.lineage, self.judgement
        commits = [commit for commit in lineage.commits if commit.dropped_at >= len(lineage.commits)]
        case = own.case if self.commit is commits[-1] else Case(self.required, commits[-1].place, self.trunks)
        red = {place for track in own.pipelines.required_tracks for place, is_red in track.red_after.items() if is_red}
        hopeful = (commit for commit in commits[::-1][:COMMITS_SEARCHED] if commit.place not in red)
        judged = (own if commit is self.commit else Judgement(case, commit, own.waivers) for commit in hopeful)
        for one in islice((one for one in judged if one.evidence.kind), MAX_COMMITS_JUDGED):
            if all(result.verdict == READY for result in (self.required.known, *one.required_results, *one.inherited)):
                return one.commit.sha
        return None

    @property
    def wants(self) -> list[Want]:
        """What would make the verdict surer, or its blockers clearer."""
        repo, judgement = self.required.repo, self.judgement
        results = [*judgement.required_results, judgement.evidence.result]
        results += [result for trunk in judgement.on_trunks for result in trunk.required_results]
        wants = [want for result in results for want in result.wants]
        others = (run for run in judgement.case.witnesses.on_commit(self.commit) if run.outcome == "cancelled")
        wants += details_of(run for run in others if not run.is_chore)  # It may have timed out.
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
        """Those of the first blockers whose cause is not known."""
        unexplained = (one.blocker for one in self.blockers[:LOGS_WANTED] if not one.cause)
        return [
            JobLog(self.required.repo, one.run_key, one.url)
            for one in unexplained
            if one.run_key and one.job and one.url
        ]
