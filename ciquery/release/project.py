"""What `check` asks of a whole project: one branch, tag or commit, in every repository that has it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from ciquery.core.sources import Source
from ciquery.core.text import Exact, matches, short_sha, shorten
from ciquery.core.times import to_ms
from ciquery.metrics.assumptions import trunk_hint
from ciquery.metrics.sources import SourceState, source_states
from ciquery.query import Query
from ciquery.release.branch import Branch
from ciquery.release.conditions import FETCH, NOT_READY, Result
from ciquery.release.required import stated_branches
from ciquery.release.subject import branches


@dataclass(frozen=True)
class Unread:
    """Why a fetch could not read all that it wanted of a source."""

    reason: str
    is_locked: bool = False
    """The source refused its very first request, so nothing is known of whether it is in use."""


@dataclass
class ProjectQuestion:
    """Asks whether a project's branch, tag or commit can ship. With none of them, it asks about the trunk."""

    whole_query: Query
    project: str
    branch: str | None
    sha: str | None
    unread: Mapping[str, Unread] = field(default_factory=dict)
    """The sources that a fetch has just failed to read, by their keys."""

    def __post_init__(self) -> None:
        self.query = self.whole_query.where(project=Exact(self.project))
        self.settings = self.query.config.project(self.project)
        if self.branch and self._is_tag(self.branch):  # A tag stands for its commit, wherever that was built.
            self.sha = self.sha or self.branch
            self.branch = None

    def _is_tag(self, name: str) -> bool:
        if "*" in name or matches(name, self.settings.trunk + self.settings.release_branches):
            return False
        is_known = any(tag["name"] == name for tag in self.query.meta("tags").values())
        return is_known or matches(name, self.settings.release_tags)

    @property
    def branch_patterns(self) -> tuple[str, ...]:
        """The branches to judge. With only a commit or a tag there are no patterns, and any branch may have it."""
        if self.branch:
            return (self.branch,)
        return () if self.sha else self.settings.trunk

    @property
    def _asked(self) -> str:
        """What was asked for, in the words of a message."""
        return shorten(self.sha or self.branch or "the trunk")

    @cached_property
    def found(self) -> list[Branch]:
        """The branches that have what was asked for. A trunk that is only guessed must be asked for by name."""
        guessed = self.query.guessed_trunks.get(self.project)
        found = branches(self.query.where(branch=self.branch_patterns or None), self.sha)
        return [branch for branch in found if branch.required.branch != guessed or self.branch == guessed]

    @cached_property
    def _sources(self) -> list[SourceState]:
        return source_states(self.query)

    @property
    def _fresh_since(self) -> datetime:
        return self.query.now - timedelta(hours=self.query.config.fresh_hours)

    def _unread(self, state: SourceState) -> Unread | None:
        return self.unread.get(Source(state.provider, state.source).key)

    def _is_silent(self, state: SourceState) -> bool:
        """Whether the source is optional and has long had no run. Such a source raises no doubt."""
        unread = self._unread(state)
        may_be_busy = unread and not unread.is_locked and not state.entries
        return not state.is_in_use(self._fresh_since) and not may_be_busy

    @cached_property
    def fetch_results(self) -> list[Result]:
        """A doubt for each source in use that a fetch has just failed to read."""
        advice = "; try again once that is mended"
        return [
            Result("unknown", f"{state.source} could not be read afresh: {unread.reason.rstrip('.')}", advice)
            for state in self._sources
            if (unread := self._unread(state)) and not self._is_silent(state)
        ]

    @cached_property
    def judged(self) -> list[Branch]:
        """The branches to report, each with the results that concern the whole project.

        A silent repository is left out, unless it is not ready or nothing else was found.
        """
        repositories = (state for state in self._sources if state.conventions.hosts_repository)
        silent = {state.source for state in repositories if self._is_silent(state)}
        kept = [branch for branch in self.found if branch.required.repo not in silent or branch.verdict == NOT_READY]
        judged = kept or self.found
        others = list(self._other_sources({branch.required.repo for branch in judged}))
        return [replace(branch, project_results=others, fetch_results=self.fetch_results) for branch in judged]

    def _other_sources(self, judged: set[str]) -> Iterator[Result]:
        """A result for each source that is not judged. It is a doubt if the source may have what was asked for."""
        tags = self.query.tags(self.sha) if self.sha else {}
        is_one_commit = self.sha and not tags  # No other repository can have that.
        for state in self._sources:
            name = state.source
            is_worth_naming = state.conventions.hosts_repository or (self._unread(state) and self._is_silent(state))
            if name in judged or not is_worth_naming:
                continue
            if self._is_silent(state):
                yield Result("met", f"not judged: {name}, which is optional and has long been silent", is_remark=True)
            elif name in tags:
                reason = (
                    f"in {name}, {self._asked} is {short_sha(tags[name]['sha'])}, which has no trunk or release run"
                )
                yield Result("unknown", reason, "; run the tests on it, or name its branch in `release_branches`")
            elif self._was_refused(name):
                yield Result("unknown", f"the token may not read the branches of {name}", "; give it `contents: read`")
            elif not is_one_commit and (state.known_until or 0) < to_ms(self._fresh_since):
                yield Result("unknown", f"{name} has not been synced lately, and may have {self._asked} too", FETCH)
            else:
                doubt = "; only check --fetch finds a tag that started no run" if tags and state.ledger.listed else ""
                yield Result("met", f"not judged: {name}, which has no run of {self._asked}{doubt}", is_remark=True)

    def _was_refused(self, repo: str) -> bool:
        """Whether the token was not allowed to read a branch of this repository that was asked for."""
        return any(
            stated_repo == repo and stated.refused == "branch" and matches(branch, self.branch_patterns)
            for (stated_repo, branch), stated in stated_branches(self.query).items()
        )

    @property
    def obstacle(self) -> Result | None:
        """Why nothing was judged. None if something was, or if a commit was asked for that another project may have."""
        if self.found:
            return None
        if self.fetch_results:
            return self.fetch_results[0]
        if self.sha:
            return None
        if refused := [state.source for state in self._sources if self._was_refused(state.source)]:
            return Result(
                "unknown", f"the token may not read the branches of {refused[0]}", "; give it `contents: read`"
            )
        if self.branch:
            return Result(
                "unknown",
                f"no trunk or release branch named {self._asked} has a push in the cache",
                " (is it in `release_branches`?)",
            )
        hint = trunk_hint(self.whole_query, self.project).removesuffix(".")
        return Result(
            "unknown", "the cache has no push to the trunk", f".{hint}" if hint else "; sync, or use check --fetch"
        )
