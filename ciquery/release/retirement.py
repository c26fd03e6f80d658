"""Has a pipeline that pushes once started stopped being required? Silence alone is no proof of that."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from ciquery.core.text import matches
from ciquery.core.times import to_ms
from ciquery.inference.guess import ENOUGH_CASES, NEARLY_ALL
from ciquery.metrics.branch_runs import BranchRun
from ciquery.metrics.lineage import Landing
from ciquery.metrics.outages import Track
from ciquery.model.rows import PASTED, Json
from ciquery.model.wants import Trigger, Want
from ciquery.providers.conventions import conventions_of
from ciquery.release.required import Requirements

PUSHES_WITHOUT, TIME_WITHOUT = 20, timedelta(days=3)
LEFT_BEHIND_AFTER = timedelta(days=90)
_RUNS_ELSEWHERE = "SELECT 1 FROM runs WHERE repo = $repo AND pipeline = $pipeline AND created_at > $after LIMIT 1"


@dataclass
class Retirement:
    required: Requirements
    track: Track

    @property
    def _last(self) -> BranchRun:
        return self.track.runs[-1]

    @property
    def _later_pushes(self) -> list[Landing]:
        return [commit for commit in self.track.lineage.commits[self._last.place + 1 :] if commit.is_push]

    def reason(self) -> str | None:
        """Why it has retired. None if it has not, if it ran on the judged commit, or if the config requires it."""
        last, later = self._last, self._later_pushes
        if self.required.pipelines or not later:
            return None
        if self._is_disabled():
            return "its workflow is disabled"
        # A file that was read later than the judged commit may tell of a later change.
        files = [
            file for file in self._files() if file["seen_at"] > to_ms(last.created_at) and self._is_of(file, later)
        ]
        if read := [file for file in files if file.get("pushes")]:
            pushes = max(read, key=lambda file: file["seen_at"])["pushes"]
            is_started = matches(last.branch, pushes["branches"]) and last.branch not in pushes["but"]
            return None if is_started else "its workflow file no longer runs on pushes to this branch"
        if any(file.get("refused") for file in files):
            return None
        # Such a provider has no file to ask for, and lists a pipeline's last build for ever.
        if not conventions_of(last.provider).hosts_repository and later[-1].at - last.created_at > LEFT_BEHIND_AFTER:
            return f"it has not run on this branch since {last.created_at:%Y-%m-%d}"
        if self._has_left_every_push():
            return f"it ran on nearly every push, and now runs only elsewhere (on none of the last {len(later)})"
        return None

    def wants(self) -> list[Want]:
        """Its workflow file at the judged commit, unless that is known."""
        last, sha = self._last, self.track.lineage.commits[-1].sha
        is_known = any(file.get("sha") == sha and not file.get("refused") for file in self._files())
        if self.required.pipelines or is_known or not sha or last.event != "push" or not last.pipeline_path:
            return []
        return [Trigger(last.repo, last.branch, last.pipeline_path, sha)]

    def _is_disabled(self) -> bool:
        last, query = self._last, self.required.query
        own = (entry for entry in query.catalog if (entry["repo"], entry["pipeline"]) == (last.repo, last.pipeline))
        keys = [f"{entry['provider']}:{entry['server']}:{entry['pipeline_id']}" for entry in own]
        listed = [query.meta("pipelines").get(key, {}) for key in keys]
        return bool(listed) and all(
            item.get("is_disabled")
            and (item["seen_at"] or 0) > to_ms(last.created_at)
            and (item.get("changed_at") or 0) <= to_ms(query.now)
            for item in listed
        )

    def _has_left_every_push(self) -> bool:
        last, later, ran = self._last, self._later_pushes, {run.place for run in self.track.runs}
        before = [one.place in ran for one in self.track.lineage.commits[min(ran) : last.place + 1] if one.is_push]
        was_usual = len(before) >= ENOUGH_CASES and sum(before) >= NEARLY_ALL * len(before)
        if not was_usual or len(later) < PUSHES_WITHOUT or later[-1].at - later[0].at < TIME_WITHOUT:
            return False
        return bool(
            self.required.query.rows(_RUNS_ELSEWHERE, repo=last.repo, pipeline=last.pipeline, after=later[0].at)
        )

    def _is_of(self, file: Json, commits: list[Landing]) -> bool:
        """A file that was read without naming a commit is that of the branch's newest."""
        if "sha" in file:
            return any(commit.sha == file["sha"] for commit in commits)
        return self.required.lineage.commits[-1] in commits

    def _files(self) -> Iterator[Json]:
        """A file that was read without naming a branch is the trunk's."""
        last = self._last
        for name in ("workflows", "triggers"):
            for file in self.required.query.meta(name).values():
                is_here = file["branch"] == last.branch if "branch" in file else last.on_trunk
                if is_here and file["source"] in (last.repo, PASTED) and file.get("path") == last.pipeline_path:
                    yield file
