"""Can we ship this commit?"""

from collections import defaultdict
from datetime import timedelta

import pandas as pd

from ciquery.config import Project
from ciquery.errors import UsageError
from ciquery.metrics.common import TIME, frame_of, texts
from ciquery.metrics.coverage import blind_spots
from ciquery.metrics.outages import Track, branch_runs
from ciquery.query import Query
from ciquery.schema import Row
from ciquery.text import matches, plural, short_sha

READY, WAIVED, UNKNOWN, NOT_READY = VERDICTS = ("ready", "ready with waivers", "not enough data", "not ready")
"""From best to worst."""
MAX_COMMITS_SEARCHED = 200


def required_results(query: Query, sha: str | None = None) -> pd.DataFrame:
    """One row per branch and requirement."""
    rows = [branch.names | result for branch in _branches(query, sha) for result in branch.results]
    return frame_of(rows, **texts("project repo branch sha pipeline verdict reason result_sha url"))


def readiness(query: Query, sha: str | None = None) -> pd.DataFrame:
    """One row per branch."""
    rows = []
    for branch in _branches(query, sha):
        verdict = worst([result["verdict"] for result in branch.results])
        deciding = [result for result in branch.results if result["verdict"] == verdict]
        reasons = [": ".join(filter(None, (result.get("pipeline"), result["reason"]))) for result in deciding]
        rows.append(
            branch.names
            | {
                "verdict": verdict,
                "reason": f"{plural(len(deciding), 'required pipeline')} passed"
                if verdict == READY
                else "; ".join(reasons),
                "last_ready_sha": branch.last_ready_sha(),
                "last_run_at": branch.runs[-1]["created_at"],
                "url": deciding[0].get("url"),
            }
        )
    return frame_of(rows, **texts("project repo branch sha verdict reason last_ready_sha"), last_run_at=TIME, url="str")


def worst(verdicts: list[str]) -> str:
    return max(verdicts, key=VERDICTS.index, default=UNKNOWN)


def _branches(query: Query, sha: str | None) -> list["_Branch"]:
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
            branches.append(_Branch(query, runs, commits.pop() if sha else None))
    return branches


class _Branch:
    def __init__(self, query: Query, runs: list[Row], sha: str | None) -> None:
        self.runs, self.active_at = runs, runs[-1]["created_at"]
        self.today = (query.now - timedelta(seconds=1)).astimezone(query.config.timezone).date()
        self.project: Project = query.config.project(runs[0]["project"])
        self.name: str = runs[0]["branch"]
        # A commit's place is where it was pushed. A later manual run on an old commit does not move it.
        self.commits = list(dict.fromkeys(run["sha"] for run in runs))
        sha = sha or self.commits[-1]
        self.names = {"project": self.project.name, "repo": runs[0]["repo"], "branch": self.name, "sha": sha}
        self.by_pipeline: dict[str, list[Row]] = defaultdict(list)
        patterns = self.project.required_on(self.name)
        pushed = {run["pipeline"] for run in runs if run["event"] == "push" and run["outcome"] != "skipped"}
        for run in runs:
            is_required = matches(run["pipeline"], patterns) if patterns else run["pipeline"] in pushed
            if is_required and (run["lane"] != "nightly" or run["pipeline"] not in pushed):
                self.by_pipeline[run["pipeline"]].append(run)
        elsewhere = {
            entry["pipeline"]
            for entry in query.reader.catalog
            if entry["project"] == self.project.name and entry["repo"] != runs[0]["repo"]
        } - {entry["pipeline"] for entry in query.reader.catalog if entry["repo"] == runs[0]["repo"]}
        self.absent = [
            pattern
            for pattern in patterns
            if not any(matches(name, [pattern]) for name in (*self.by_pipeline, *elsewhere))
        ]
        self.results = self.judge(sha)
        committed_at = next(run["created_at"] for run in runs if run["sha"] == sha)
        oldest_used = min((result.get("at") or committed_at for result in self.results), default=committed_at)
        fresh_until = query.now - timedelta(hours=query.config.fresh_hours)
        for problem in blind_spots(
            query, self.project.name, runs[0]["repo"], min(oldest_used, committed_at), fresh_until
        ):
            self.results.append({"verdict": UNKNOWN, "reason": problem})

    def judge(self, sha: str | None) -> list[Row]:
        known = set(self.commits[: self.commits.index(sha) + 1])
        results = [
            {"pipeline": name, "verdict": UNKNOWN, "reason": "required, but has no run on this branch"}
            for name in self.absent
        ]
        for name, runs in sorted(self.by_pipeline.items()):
            if earlier := [run for run in runs if run["sha"] in known]:
                results.append({"pipeline": name} | self._judge_pipeline(Track(earlier, self.active_at), sha))
            elif self.project.required_on(self.name):
                results.append({"pipeline": name, "verdict": UNKNOWN, "reason": "required, but had not run by then"})
        return results or [{"verdict": UNKNOWN, "reason": "no push to this branch has started a pipeline"}]

    def _judge_pipeline(self, track: Track, sha: str | None) -> Row:
        tried = [run for run in track.runs if run["outcome"] != "skipped"] or track.runs
        last = next((run for run in reversed(tried) if run["sha"] == sha), tried[-1])
        where = "" if last["sha"] == sha else f" on {short_sha(last['sha'])}"
        evidence = {"result_sha": last["sha"], "url": last["url"], "at": last["created_at"]}
        if last["outcome"] not in ("success", "failure"):
            return evidence | {"verdict": UNKNOWN, "reason": last["outcome"] + where}
        track = Track(track.runs[: track.runs.index(last) + 1], self.active_at) if last is not track.runs[-1] else track
        if not track.is_red:
            if track.unverified:
                return evidence | {
                    "verdict": UNKNOWN,
                    "reason": f"passed{where}, but a job that failed before is not seen to pass",
                }
            return evidence | {"verdict": READY, "reason": f"passed{where}"}
        evidence["url"] = track.outages[-1].failures[-1]["url"]
        # A failure of unknown jobs can have no waiver, but a later run whose jobs are known supersedes it.
        failing = [job for job, outage in track.failing.items() if job or outage.failures[-1] is last]
        waivers = {job: self._waiver(track.names["pipeline"], job) for job in failing}
        if all(waivers.values()) and last["has_details"]:
            return evidence | {"verdict": WAIVED, "reason": "; ".join(filter(None, waivers.values()))}
        jobs = ", ".join(sorted(job for job, waiver in waivers.items() if job and not waiver))
        what = f"failed{where}" if last["outcome"] == "failure" else "skipped what failed before"
        hint = ", and has gone stale (if it is retired, configure `required`)" if track.is_stale else ""
        return evidence | {"verdict": NOT_READY, "reason": (f"{what} ({jobs})" if jobs else what) + hint}

    def _waiver(self, pipeline: str, job: str | None) -> str | None:
        for waiver in self.project.waivers:
            fits = matches(self.name, [waiver.branch]) and matches(pipeline, [waiver.pipeline])
            if job and fits and matches(job, [waiver.job]) and self.today <= waiver.expires:
                return f"{job} waived until {waiver.expires} ({waiver.reason})"
        return None

    def last_ready_sha(self) -> str | None:
        """The newest commit on which everything required passed."""
        if self.absent or not self.by_pipeline:
            return None
        spoiled = {
            sha
            for runs in self.by_pipeline.values()
            for sha, red in Track(runs, self.active_at).red_after.items()
            if red
        }
        for sha in [sha for sha in reversed(self.commits) if sha not in spoiled][:MAX_COMMITS_SEARCHED]:
            if all(result["verdict"] == READY for result in self.judge(sha)):
                return sha
        return None
