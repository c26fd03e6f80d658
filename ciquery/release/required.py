"""What must pass on a branch: pipelines, single jobs and the provider's required checks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import takewhile

from ciquery.core.config import Project
from ciquery.core.text import Exact, matches, pattern_regex
from ciquery.core.times import to_ms
from ciquery.inference.guess import ENOUGH_CASES, NEARLY_ALL
from ciquery.metrics.lineage import Landing, Lineage
from ciquery.metrics.outages import Outage, Track
from ciquery.model.rows import PASTED, Json
from ciquery.model.wants import Trigger, Want
from ciquery.query import Query

PUSHES_WITHOUT, TIME_WITHOUT = 20, timedelta(days=3)
_NAMED = """
    WITH named AS (
        SELECT run_key, job, stable_job, job_group,
               arg_max(outcome, (outcome <> 'skipped', attempt, outcome = 'failure')) AS outcome,
               arg_max(url, (outcome <> 'skipped', attempt, outcome = 'failure')) AS url
        FROM jobs WHERE regexp_full_match(job, $names) OR regexp_full_match(stable_job, $names)
                     OR regexp_full_match(job_group, $names) GROUP BY run_key, job, stable_job, job_group
        UNION ALL SELECT run_key, pipeline, pipeline, pipeline, outcome, url FROM runs
        WHERE reports_runs_as_checks(provider) AND regexp_full_match(pipeline, $names))
    SELECT named.*, pipeline FROM named JOIN runs USING (run_key) WHERE repo = $repo"""
_RUNS_ELSEWHERE = "SELECT 1 FROM runs WHERE repo = $repo AND pipeline = $pipeline AND created_at > $after LIMIT 1"


def is_required(project: Project, branch: str, pipeline: str, runs_on_pushes: bool) -> bool:
    """The config names what must pass on a branch. Where it is silent, that is every pipeline that pushes start."""
    patterns = project.required_on(branch)
    return matches(pipeline, patterns) if patterns else runs_on_pushes


@dataclass
class Requirements:
    query: Query
    lineage: Lineage

    @cached_property
    def project(self) -> Project:
        return self.query.project(self.lineage.names["project"])

    @cached_property
    def pipelines(self) -> list[str]:
        """The patterns that the config requires on this branch, if any."""
        return self.project.required_on(self.lineage.names["branch"])

    @cached_property
    def protection(self) -> Json:
        """The branch's head and required checks, as the provider last gave them."""
        names = self.lineage.names
        known = self.query.meta("branches").values()
        return next(
            (item for item in known if (item["source"], item["branch"]) == (names["repo"], names["branch"])), {}
        )

    @cached_property
    def jobs(self) -> dict[str, str | None]:
        """Patterns from the config and names of checks, each with its reporter: config, ci, other, or not known."""
        checks: Json = {Exact(check["name"]): check["by"] for check in self.protection.get("checks", ())}
        return checks | dict.fromkeys(self.project.required_jobs_on(self.lineage.names["branch"]), "config")

    def includes(self, track: Track) -> bool:
        pushes = (run for run in track.runs if run["event"] == "push" and run["outcome"] != "skipped")
        # An invalid file fails on a push even if it never runs on one.
        runs_on_pushes = any(track.is_red or not run["is_invalid"] for run in pushes)
        return is_required(self.project, self.lineage.names["branch"], track.names["pipeline"], runs_on_pushes)

    def absent(self, tracks: list[Track]) -> list[str]:
        """Patterns that match no pipeline here, nor one of the project's other repositories."""
        here = {entry["pipeline"] for entry in self.query.catalog if entry["repo"] == self.lineage.names["repo"]}
        elsewhere = {entry["pipeline"] for entry in self.query.catalog if entry["project"] == self.project.name} - here
        known = {*(track.names["pipeline"] for track in tracks), *elsewhere}
        return [pattern for pattern in self.pipelines if not any(matches(name, [pattern]) for name in known)]

    def retirement(self, track: Track) -> str | None:
        """Why pushes no longer start the pipeline. Silence alone is no reason: it may wait for a path to change."""
        last, commits = track.runs[-1], track.lineage.commits
        later = [commit for commit in commits[last["place"] + 1 :] if commit.is_push]
        if self.pipelines or not later:
            return None
        files = [file for file in self._workflow_files(last) if file.get("pushes")]
        # One that was read later than the judged commit may tell of a later change.
        files = [file for file in files if file["seen_at"] > to_ms(last["created_at"]) and self._is_of(file, later)]
        if files:
            pushes = max(files, key=lambda file: file["seen_at"])["pushes"]
            is_started = matches(last["branch"], pushes["branches"]) and last["branch"] not in pushes["but"]
            return None if is_started else "its workflow file no longer runs on pushes to this branch"
        ran = {run["place"] for run in track.runs}
        before = [commit.place in ran for commit in commits[min(ran) : last["place"] + 1] if commit.is_push]
        was_usual = len(before) >= ENOUGH_CASES and sum(before) >= NEARLY_ALL * len(before)
        if was_usual and len(later) >= PUSHES_WITHOUT and later[-1].at - later[0].at >= TIME_WITHOUT:
            chosen = {"repo": last["repo"], "pipeline": last["pipeline"], "after": later[0].at}
            if self.query.rows(_RUNS_ELSEWHERE, **chosen):
                return f"it ran on nearly every push, and now runs only elsewhere (on none of the last {len(later)})"
        return None

    def _is_of(self, file: Json, commits: list[Landing]) -> bool:
        return (
            any(commit.sha == file["sha"] for commit in commits)
            if "sha" in file
            else self.lineage.commits[-1] in commits
        )

    def trigger_wants(self, run: Json, sha: str | None) -> list[Want]:
        is_known = any(file.get("sha") == sha for file in self._workflow_files(run))
        if self.pipelines or is_known or not sha or run["event"] != "push" or not run["pipeline_path"]:
            return []
        return [Trigger(run["repo"], run["branch"], run["pipeline_path"], sha)]

    def _workflow_files(self, run: Json) -> Iterator[Json]:
        """A file that was read without naming a branch is the trunk's."""
        for name in ("workflows", "triggers"):
            for file in self.query.meta(name).values():
                is_here = file["branch"] == run["branch"] if "branch" in file else run["on_trunk"]
                is_own = file["source"] in (run["repo"], PASTED) and file.get("path") == run["pipeline_path"]
                if is_here and is_own:
                    yield file

    @cached_property
    def _job_rows(self) -> dict[str, list[Json]]:
        rows = self.query.rows(_NAMED, names=pattern_regex(self.jobs), repo=self.lineage.names["repo"])
        by_names = defaultdict(list)
        for row in rows:
            by_names[row["job"], row["stable_job"], row["job_group"]].append(row)
        return {
            pattern: [
                row for names, own in by_names.items() if any(matches(n, [pattern]) for n in names) for row in own
            ]
            for pattern in self.jobs
        }

    def pipelines_with(self, pattern: str) -> set[str]:
        return {row["pipeline"] for row in self._job_rows[pattern]}

    def job_results(self, pattern: str, runs: list[Json]) -> Iterator[tuple[Json, Json, Outage | None]]:
        """For each job that the pattern names: its last word in these runs, that run, and its outage if it failed."""
        order = {run["run_key"]: index for index, run in enumerate(runs)}
        by_job = defaultdict(list)
        for row in (row for row in self._job_rows[pattern] if row["run_key"] in order):
            by_job[row["pipeline"], row["job_group"]].append(row)
        for (_, job), rows in sorted(by_job.items()):
            # Of shards, and of namesakes, the worst speaks for all.
            rows.sort(key=lambda row: (order[row["run_key"]], row["outcome"] == "failure", row["outcome"] != "success"))
            told = list({row["run_key"]: row for row in rows if row["outcome"] != "skipped"}.values()) or rows
            since_pass = list(takewhile(lambda row: row["outcome"] != "success", reversed(told)))[::-1]
            failures = [
                runs[order[row["run_key"]]] | {"members": [{"job": job, "names": [[row["job"]]], "url": row["url"]}]}
                for row in since_pass
                if row["outcome"] == "failure"
            ]
            last_good = runs[order[told[-len(since_pass) - 1]["run_key"]]] if len(since_pass) < len(told) else None
            yield told[-1], runs[order[told[-1]["run_key"]]], Outage(job, failures, last_good) if failures else None
