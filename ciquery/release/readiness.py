"""Can we ship this commit?"""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice

import pandas as pd

from ciquery.core.errors import CiqueryWarning, UsageError
from ciquery.core.text import Exact, first_few, listed, matches, plural
from ciquery.core.times import from_ms
from ciquery.metrics.causes import known_causes
from ciquery.metrics.commits import fetched_range
from ciquery.metrics.common import frame_of
from ciquery.metrics.lineage import Landing, Lineage, lineages
from ciquery.metrics.outages import Outage, Track, tracks
from ciquery.metrics.sources import blind_spots, misdated_runs
from ciquery.model.rows import Json
from ciquery.model.wants import CommitRange, JobLog, PipelineRuns, Want
from ciquery.query import Query
from ciquery.release.evidence import COMMITS_SEARCHED, Witnesses
from ciquery.release.required import Requirements
from ciquery.release.trunk import on_trunk
from ciquery.release.verdict import NOT_READY, NOT_SEEN, READY, UNKNOWN, Judgement, Result, details_of, worst

MAX_COMMITS_JUDGED = 20
LOGS_WANTED = 4
MAX_REASONS = 3
CLOCK_BEHIND = timedelta(minutes=10)
_BLOCKER_COLUMNS = """project repo branch sha lane pipeline job since runs url last_good_sha first_bad_sha last_bad_sha
    on_trunk trunk_bad_sha trunk_fix_sha trunk_url trunk_text cause"""


def readiness(query: Query, sha: str | None) -> pd.DataFrame:
    """One row per branch."""
    return summary_frame([branch.summary for branch in branches(query, sha)])


def summary_frame(rows: list[Json]) -> pd.DataFrame:
    columns = """project repo branch sha verdict reason last_ready_sha last_run_at url evidence evidence_at also_red
        notes why"""
    return frame_of(rows, columns, time="last_run_at evidence_at", object="also_red notes")


def required_results(query: Query, sha: str | None) -> pd.DataFrame:
    """One row per branch and requirement."""
    rows = [
        branch.names
        | vars(result)
        | {"reason": result.reason + result.advice}
        | {"result_sha": result.run.get("sha"), "url": result.run.get("url")}
        for branch in branches(query, sha)
        for result in branch.results
    ]
    return frame_of(rows, "project repo branch sha pipeline verdict reason result_sha url job")


def blockers(query: Query, sha: str | None) -> pd.DataFrame:
    return blockers_frame([row for branch in branches(query, sha) for row in branch.blockers])


def blockers_frame(rows: list[Json]) -> pd.DataFrame:
    return frame_of(rows, _BLOCKER_COLUMNS, time="since", int64="runs")


def asked_branches(query: Query, project: str, branch: str | None, sha: str | None) -> list["Branch"]:
    """What `check` judges: by default the trunk, or every branch that has the commit. Never a guessed trunk."""
    chosen = branch or (None if sha else query.config.project(project).trunk)
    found = branches(query.where(project=Exact(project), branch=chosen), sha)
    guessed = query.guessed_trunks.get(project)
    return [one for one in found if one.names["branch"] != guessed or branch == guessed]


def branches(query: Query, sha: str | None) -> list["Branch"]:
    """Those that have the commit or tag `sha`; without one, all."""
    # Filters that hide a required pipeline, a failed job or an old failure would turn a red branch green.
    query = query.without("pipeline", "lane", "job", "step", "since")
    for line in misdated_runs(query):
        warnings.warn(line, CiqueryWarning, stacklevel=2)
    if not sha:
        return query.shared(_newest_commits) if query.until else _newest_commits(query)  # Else the clock moves on.
    if tag := query.tag(sha):
        query, sha = query.with_release_tag(sha) if tag["at"] else query, tag["sha"]
    elif re.fullmatch(r"(?i)[\da-f]{1,6}", sha):
        raise UsageError(f"Give a tag, or at least seven characters of the commit, not {sha!r}.")
    found = []
    for required in _requirements(query):
        commits = [own for own in required.lineage.places if own and own.startswith(str(sha).lower())]
        if len(commits) > 1:
            raise UsageError(f"Several commits start with {sha}.")
        found += [Branch(required, required.lineage.commits[required.lineage.places[own]]) for own in commits]
    return found


def _requirements(query: Query) -> Iterator[Requirements]:
    """A verdict also reads other branches: the trunk, the merge queue and pull requests."""
    wide = query.without("branch")
    for lineage in (*lineages(wide), *_without_runs(wide)):
        project, branch = query.project(lineage.names["project"]), lineage.names["branch"]
        is_shipped = matches(branch, project.trunk + project.release_branches + project.release_tags)
        if is_shipped and query.accepts("branch", branch):
            head = _real_head(required := Requirements(wide, lineage))
            yield Requirements(wide, lineage.with_head(*head)) if head and head[0] not in lineage.places else required


def _without_runs(query: Query) -> Iterator[Lineage]:
    """Where all tests run before the merge, only the provider knows of the branch."""
    known = [lineage.names for lineage in lineages(query)]
    for head in query.meta("branches").values():
        names = {"project": query.project_of(head["source"]), "branch": head["branch"], "repo": head["source"]}
        if names not in known and query.accepts("project", names["project"]) and from_ms(head["seen_at"]) <= query.now:
            yield Lineage(names, [], []).with_head(head["sha"], from_ms(head["seen_at"]))


def _real_head(required: Requirements) -> tuple[str, datetime] | None:
    """The provider's word holds unless a commit has landed since, or the question is about an earlier time."""
    stated, newest = required.protection, required.lineage.commits[-1]
    if not stated or (seen_at := from_ms(stated["seen_at"])) > required.query.now:
        return None
    # Our clock may be behind, which must not hide a head that has no runs yet.
    slack = timedelta() if stated["sha"] in required.lineage.places else CLOCK_BEHIND
    return (stated["sha"], seen_at) if newest.at <= seen_at + slack else None


def _newest_commits(query: Query) -> list["Branch"]:
    found = []
    for required in _requirements(query):
        lineage, head = required.lineage, _real_head(required)
        found.append(Branch(required, lineage.commits[lineage.places[head[0]] if head else -1]))
    return found


@dataclass
class Branch:
    required: Requirements
    commit: Landing

    @property
    def lineage(self) -> Lineage:
        return self.required.lineage

    @property
    def names(self) -> Json:
        return self.lineage.names | {"sha": self.commit.sha}

    @cached_property
    def judgement(self) -> Judgement:
        return Judgement(self.required, Witnesses(self.required.query, self.lineage, self.commit.place), self.commit)

    @cached_property
    def results(self) -> list[Result]:
        results = self.judgement.results
        since = min([self.commit.at, *(result.run["created_at"] for result in results if result.run)])
        problems = blind_spots(self.required.query, self.names, since)
        return results + [Result(UNKNOWN, problem, advice=advice) for problem, advice in problems]

    @property
    def verdict(self) -> str:
        return worst([READY, *(result.verdict for result in self.results)])

    @cached_property
    def deciding(self) -> list[Result]:
        return [result for result in self.results if result.verdict == self.verdict]

    @property
    def reason(self) -> str:
        if self.verdict != READY:
            return first_few([result.text for result in self.deciding], "; ", 300, most=4)
        jobs = sum(bool(result.job) and result.reason != NOT_SEEN for result in self.deciding)
        pipelines = plural(sum(not result.job for result in self.deciding), "required pipeline")
        return pipelines + f" and {plural(jobs, 'required job')}" * bool(jobs) + " passed"

    @property
    def why(self) -> str:
        """The reason for a reader who does not run ciquery: nothing is cut, and there is no advice."""
        if self.verdict == NOT_READY:
            failed = dict.fromkeys(str(result.pipeline) for result in self.deciding)
            return f"{listed(list(failed), 'required pipeline')} failed"
        if self.verdict == READY:
            is_plain = self.judgement.evidence.kind == "commit" and self.deciding
            return "; ".join([self.reason] * bool(self.deciding) + [self.judgement.evidence.text] * (not is_plain))
        subjects: dict[str, list[str]] = {}
        for result in self.deciding:
            subjects.setdefault(result.reason, []).extend(filter(None, [result.job or result.pipeline]))
        told = [f"{listed(names, 'check')}: {reason}" if names else reason for reason, names in subjects.items()]
        return "; ".join(told[:MAX_REASONS] + [f"and {len(told) - MAX_REASONS} more"] * (len(told) > MAX_REASONS))

    @cached_property
    def summary(self) -> Json:
        judgement, evidence = self.judgement, self.judgement.evidence
        grounds = [] if self.verdict in (UNKNOWN, NOT_READY) else [f"evidence: {evidence.text}", *judgement.notes]
        return self.names | {
            "verdict": self.verdict,
            "reason": "; ".join([self.reason, *grounds]),
            "last_ready_sha": self.last_ready_sha,
            "last_run_at": max((run["created_at"] for run in self.lineage.runs), default=None),
            "url": next((result.run["url"] for result in self.deciding if result.run), evidence.run.get("url")),
            "evidence": evidence.kind,
            "evidence_at": evidence.run.get("created_at"),
            "also_red": sorted({track.names["pipeline"] for track in judgement.also_red}),
            "notes": judgement.notes,
            "why": self.why,
        }

    @cached_property
    def _trunks(self) -> list[Track]:
        """Of a release branch."""
        query, names = self.required.query, self.names
        others = () if matches(names["branch"], self.required.project.trunk) else lineages(query)
        trunks = (one for one in others if one.runs[0]["on_trunk"] and one.names["repo"] == names["repo"])
        return [track for trunk in trunks for track in tracks(trunk.up_to())]

    def _blocker(self, outage: Outage) -> Json:
        first, last = outage.failures[0], outage.failures[-1]
        row = {"lane": last["lane"], "pipeline": last["pipeline"], "job": outage.job, "since": outage.since}
        row |= {"runs": len(outage.failures), "url": outage.failed_job.get("url") or last["url"]}
        row |= {"last_good_sha": outage.last_good and outage.last_good["sha"], "first_bad_sha": first["sha"]}
        row |= {"last_bad_sha": last["sha"], "run_key": last["run_key"]}
        return self.names | row | on_trunk(self.required.query, outage, self._trunks)

    @cached_property
    def blockers(self) -> list[Json]:
        """The newest first."""
        outages = [outage for result in self.results for outage in result.blockers]
        rows = {(row["pipeline"], row["lane"], row["job"]): row for row in map(self._blocker, outages)}
        told = known_causes(self.required.query, {row["run_key"] for row in rows.values()})
        causes = {(one["run_key"], one[name]): one["cause"] for one in told for name in ("job", "stable_job")}
        for row in rows.values():
            row["cause"] = causes.get((row["run_key"], row["job"]))
        return sorted(rows.values(), key=lambda row: (-row["since"].timestamp(), row["pipeline"], row["job"] or ""))

    @cached_property
    def last_ready_sha(self) -> str | None:
        """The newest commit on which everything required passed, with evidence."""
        commits = [commit for commit in self.lineage.commits if commit.dropped_at >= len(self.lineage.commits)]
        witnesses = self.judgement.witnesses
        if self.commit is not commits[-1]:
            witnesses = Witnesses(self.required.query, self.lineage, commits[-1].place)
        spoiled = {place for track in self.judgement.required_tracks for place, red in track.red_after.items() if red}
        hopeful = (commit for commit in commits[::-1][:COMMITS_SEARCHED] if commit.place not in spoiled)
        for commit in islice((commit for commit in hopeful if witnesses.evidence(commit).kind), MAX_COMMITS_JUDGED):
            judgement = self.judgement if commit is self.commit else Judgement(self.required, witnesses, commit)
            if all(result.verdict == READY for result in judgement.results):
                return commit.sha
        return None

    @property
    def wants(self) -> list[Want]:
        """What would make the verdict surer, or its blockers clearer."""
        repo, branch = self.names["repo"], self.names["branch"]
        wants = [*self.judgement.evidence.wants, *(want for result in self.results for want in result.wants)]
        behind = (track for track in self.judgement.also_red if track.runs[-1]["place"] < self.commit.place)
        wants += [
            PipelineRuns(repo, branch, Exact(track.names["pipeline"])) for track in behind if track.runs[-1]["sha"]
        ]
        wants += [JobLog(repo, row["run_key"], row["job"]) for row in self.blockers[:LOGS_WANTED] if not row["cause"]]
        trunks = [name for name in self.required.project.trunk if "*" not in name]
        for row in () if matches(branch, self.required.project.trunk) else self.blockers:
            wants += [PipelineRuns(repo, trunk, Exact(row["pipeline"])) for trunk in trunks]
            wants += details_of(row.get("trunk_unread", []))
            ends = row.get("trunk_bad_sha"), row.get("trunk_fix_sha")
            if ends[0] and ends[1] and fetched_range(self.required.query, ends[0], ends[1]) is None:
                wants.append(CommitRange(repo, ends[0], ends[1]))
        return wants
