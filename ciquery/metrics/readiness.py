"""Can we ship this commit?"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import pandas as pd

from ciquery.core.config import Project
from ciquery.core.errors import UsageError
from ciquery.core.text import matches, plural, short_sha
from ciquery.metrics.common import frame_of
from ciquery.metrics.outages import Outage, Track, branch_runs
from ciquery.metrics.sources import blind_spots
from ciquery.model.rows import Json
from ciquery.query import Query

READY, WAIVED, UNKNOWN, NOT_READY = VERDICTS = ("ready", "ready with waivers", "not enough data", "not ready")
"""From best to worst."""
MAX_COMMITS_SEARCHED = 200


def required_results(query: Query, sha: str | None) -> pd.DataFrame:
    """One row per branch and requirement."""
    rows = [branch.names | result for branch in _branches(query, sha) for result in branch.results]
    return frame_of(rows, "project repo branch sha pipeline verdict reason result_sha url")


def readiness(query: Query, sha: str | None) -> pd.DataFrame:
    """One row per branch."""
    rows = []
    for branch in _branches(query, sha):
        verdict = worst([result["verdict"] for result in branch.results])
        deciding = [result for result in branch.results if result["verdict"] == verdict]
        reasons = [": ".join(filter(None, (result.get("pipeline"), result["reason"]))) for result in deciding]
        if verdict == READY:
            reasons = [f"{plural(len(deciding), 'required pipeline')} passed"]
        url = deciding[0].get("url")
        latest = {"last_ready_sha": branch.last_ready_sha(), "last_run_at": branch.runs[-1]["created_at"]}
        rows.append(branch.names | latest | {"verdict": verdict, "reason": "; ".join(reasons), "url": url})
    return frame_of(rows, "project repo branch sha verdict reason last_ready_sha last_run_at url", time="last_run_at")


def worst(verdicts: list[str]) -> str:
    return max(verdicts, key=VERDICTS.index, default=UNKNOWN)


def _branches(query: Query, sha: str | None) -> list["Branch"]:
    # Filters that hide a required pipeline or a failed job would turn a red branch green.
    grouped = defaultdict(list)
    for run in branch_runs(query.without("pipeline", "lane", "job", "step")):
        if run["is_shipped"]:
            grouped[run["project"], run["branch"], run["repo"]].append(run)
    if sha is not None and len(sha) < 7:
        raise UsageError(f"Give at least seven characters of the commit, not {sha!r}.")
    branches = []
    for _, runs in sorted(grouped.items()):
        commits = {run["sha"] for run in runs if sha and (run["sha"] or "").startswith(sha.lower())}
        if len(commits) > 1:
            raise UsageError(f"Several commits start with {sha}.")
        if commits or not sha:
            branches.append(Branch(query, runs, commits.pop() if sha else None))
    return branches


@dataclass
class Branch:
    query: Query
    runs: list[Json]
    asked_sha: str | None

    @cached_property
    def project(self) -> Project:
        return self.query.config.project(self.runs[0]["project"])

    @cached_property
    def commits(self) -> list[str]:
        """A commit's place is where it was pushed. A later manual run on an old commit does not move it."""
        return list(dict.fromkeys(run["sha"] for run in self.runs))

    @cached_property
    def names(self) -> Json:
        sha = self.asked_sha or self.commits[-1]
        return {key: self.runs[0][key] for key in ("project", "repo", "branch")} | {"sha": sha}

    @cached_property
    def required(self) -> list[str]:
        return self.project.required_on(self.names["branch"])

    @cached_property
    def by_pipeline(self) -> dict[str, list[Json]]:
        pushed = {run["pipeline"] for run in self.runs if run["event"] == "push" and run["outcome"] != "skipped"}
        found = defaultdict(list)
        for run in self.runs:
            is_required = matches(run["pipeline"], self.required) if self.required else run["pipeline"] in pushed
            if is_required and (run["lane"] != "nightly" or run["pipeline"] not in pushed):
                found[run["pipeline"]].append(run)
        return found

    @cached_property
    def absent(self) -> list[str]:
        """Required patterns that match no pipeline here, nor one of the project's other repositories."""
        here = {entry["pipeline"] for entry in self.query.catalog if entry["repo"] == self.names["repo"]}
        elsewhere = {entry["pipeline"] for entry in self.query.catalog if entry["project"] == self.project.name} - here
        known = (*self.by_pipeline, *elsewhere)
        return [pattern for pattern in self.required if not any(matches(name, [pattern]) for name in known)]

    @cached_property
    def results(self) -> list[Json]:
        results = self.judge(sha := self.names["sha"])
        committed_at = next(run["created_at"] for run in self.runs if run["sha"] == sha)
        since = min(committed_at, *(result.get("at") or committed_at for result in results))
        problems = blind_spots(self.query, self.project.name, self.names["repo"], since)
        return results + [{"verdict": UNKNOWN, "reason": problem} for problem in problems]

    def _track(self, runs: list[Json]) -> Track:
        return Track(runs, self.runs[-1]["created_at"]).replayed()

    def judge(self, sha: str) -> list[Json]:
        known = set(self.commits[: self.commits.index(sha) + 1])
        never = {"verdict": UNKNOWN, "reason": "required, but has no run on this branch"}
        results = [{"pipeline": name} | never for name in self.absent]
        for name, runs in sorted(self.by_pipeline.items()):
            if earlier := [run for run in runs if run["sha"] in known]:
                results.append({"pipeline": name} | self._judge_pipeline(self._track(earlier), sha))
            elif self.required:
                results.append({"pipeline": name, "verdict": UNKNOWN, "reason": "required, but had not run by then"})
        return results or [{"verdict": UNKNOWN, "reason": "no push to this branch has started a pipeline"}]

    def _judge_pipeline(self, track: Track, sha: str | None) -> Json:
        tried = [run for run in track.runs if run["outcome"] != "skipped"] or track.runs
        last = next((run for run in reversed(tried) if run["sha"] == sha), tried[-1])
        where = "" if last["sha"] == sha else f" on {short_sha(last['sha'])}"
        evidence = {"result_sha": last["sha"], "url": last["url"], "at": last["created_at"]}
        if last["outcome"] not in ("success", "failure"):
            return evidence | {"verdict": UNKNOWN, "reason": last["outcome"] + where}
        track = self._track(track.runs[: track.runs.index(last) + 1]) if last is not track.runs[-1] else track
        if not track.is_red:
            doubt = ", but a job that failed before is not seen to pass" if track.unverified else ""
            return evidence | {"verdict": UNKNOWN if doubt else READY, "reason": f"passed{where}{doubt}"}
        evidence["url"] = track.outages[-1].failures[-1]["url"]
        # A failure of unknown jobs can have no waiver, but a later run whose jobs are known supersedes it.
        failing = [job for job, outage in track.failing.items() if job or outage.failures[-1] is last]
        waivers = {job: self._waiver(track.names["pipeline"], track.failing[job]) for job in failing}
        if all(waivers.values()) and last["has_details"]:
            return evidence | {"verdict": WAIVED, "reason": "; ".join(filter(None, waivers.values()))}
        jobs = ", ".join(sorted(job for job, waiver in waivers.items() if job and not waiver))
        what = f"failed{where}" if last["outcome"] == "failure" else "skipped what failed before"
        hint = ", and has gone stale (if it is retired, configure `required`)" if track.is_stale else ""
        return evidence | {"verdict": NOT_READY, "reason": (f"{what} ({jobs})" if jobs else what) + hint}

    def _waiver(self, pipeline: str, outage: Outage) -> str | None:
        """It may name a group of shards, or each failed job by either of its names."""
        job = outage.job
        members = {item["job"]: item["names"] for item in outage.failures[-1]["members"] or ()}.get(job, [])
        today = (self.query.now - timedelta(seconds=1)).astimezone(self.query.config.timezone).date()
        for waiver in self.project.waivers:
            fits = matches(self.names["branch"], [waiver.branch]) and matches(pipeline, [waiver.pipeline])
            names_all = all(any(matches(name, [waiver.job]) for name in names) for names in members)
            if job and fits and (names_all or matches(job, [waiver.job])) and today <= waiver.expires:
                return f"{job} waived until {waiver.expires} ({waiver.reason})"
        return None

    def last_ready_sha(self) -> str | None:
        """The newest commit on which everything required passed."""
        if self.absent or not self.by_pipeline:
            return None
        spoiled = {sha for runs in self.by_pipeline.values() for sha, red in self._track(runs).red_after.items() if red}
        for sha in [sha for sha in reversed(self.commits) if sha not in spoiled][:MAX_COMMITS_SEARCHED]:
            if all(result["verdict"] == READY for result in self.judge(sha)):
                return sha
        return None
