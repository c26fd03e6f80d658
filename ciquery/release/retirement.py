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

PUSHES_WITHOUT = 20
TIME_WITHOUT = timedelta(days=3)
"""A pipeline that ran on nearly every push may have retired once it misses that many pushes, over this long."""
LEFT_BEHIND_AFTER = timedelta(days=90)
"""Where there is no workflow file to read, a pipeline has retired once pushes go on for this long without it."""
_RUNS_ELSEWHERE = "SELECT 1 FROM runs WHERE repo = $repo AND pipeline = $pipeline AND created_at > $after LIMIT 1"


@dataclass
class Retirement:
    required: Requirements
    track: Track

    @property
    def _last_run(self) -> BranchRun:
        return self.track.runs[-1]

    @property
    def _later_pushes(self) -> list[Landing]:
        return [commit for commit in self.track.lineage.commits[self._last_run.place + 1 :] if commit.is_push]

    def reason(self) -> str | None:
        """Why it has retired. None if it has not, if it ran on the judged commit, or if the config requires it."""
        last = self._last_run
        later = self._later_pushes
        if self.required.pipelines or not later:
            return None
        if self._is_disabled():
            return "its workflow is disabled"
        # A file that was read later than the judged commit may tell of a later change.
        files = [
            file
            for file in self._workflow_files()
            if file["seen_at"] > to_ms(last.created_at) and self._was_read_at_one_of(file, later)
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
        if self._now_runs_only_elsewhere():
            return f"it ran on nearly every push, and now runs only elsewhere (on none of the last {len(later)})"
        return None

    def wants(self) -> list[Want]:
        """A want for the pipeline's workflow file at the judged commit, unless that file is known or cannot matter."""
        last = self._last_run
        sha = self.track.lineage.commits[-1].sha
        is_known = any(file.get("sha") == sha and not file.get("refused") for file in self._workflow_files())
        may_retire = not self.required.pipelines and last.event == "push"
        if is_known or not may_retire or not sha or not last.pipeline_path:
            return []
        return [Trigger(last.repo, last.branch, last.pipeline_path, sha)]

    def _is_disabled(self) -> bool:
        """Whether the provider called the workflow disabled after its last run, and it was so at the judged time."""
        last = self._last_run
        query = self.required.query
        entries = (entry for entry in query.catalog if (entry["repo"], entry["pipeline"]) == (last.repo, last.pipeline))
        keys = [f"{entry['provider']}:{entry['server']}:{entry['pipeline_id']}" for entry in entries]
        listed = [query.meta("pipelines").get(key, {}) for key in keys]
        return bool(listed) and all(
            item.get("is_disabled")
            and (item["seen_at"] or 0) > to_ms(last.created_at)
            and (item.get("changed_at") or 0) <= to_ms(query.now)
            for item in listed
        )

    def _now_runs_only_elsewhere(self) -> bool:
        """Whether it ran on nearly every push here, has long stopped doing so, and still runs in the repository."""
        last = self._last_run
        later = self._later_pushes
        places = {run.place for run in self.track.runs}
        pushes = [commit for commit in self.track.lineage.commits[min(places) : last.place + 1] if commit.is_push]
        pushes_with_run = [commit for commit in pushes if commit.place in places]
        was_usual = len(pushes) >= ENOUGH_CASES and len(pushes_with_run) >= NEARLY_ALL * len(pushes)
        if not was_usual or len(later) < PUSHES_WITHOUT or later[-1].at - later[0].at < TIME_WITHOUT:
            return False
        return bool(
            self.required.query.rows(_RUNS_ELSEWHERE, repo=last.repo, pipeline=last.pipeline, after=later[0].at)
        )

    def _was_read_at_one_of(self, file: Json, commits: list[Landing]) -> bool:
        """Whether the file is that of one of these commits. One that names no commit is of the branch's newest."""
        if "sha" in file:
            return any(commit.sha == file["sha"] for commit in commits)
        return self.required.lineage.commits[-1] in commits

    def _workflow_files(self) -> Iterator[Json]:
        """The known versions of the pipeline's file on this branch. One that names no branch is the trunk's."""
        last = self._last_run
        for name in ("workflows", "triggers"):
            for file in self.required.query.meta(name).values():
                is_here = file["branch"] == last.branch if "branch" in file else last.on_trunk
                if is_here and file["source"] in (last.repo, PASTED) and file.get("path") == last.pipeline_path:
                    yield file
