"""What `check` asks of a whole project: one branch, tag or commit, in every repository that has it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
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
    whole_query: Query
    project: str
    branch: str | None
    sha: str | None
    unread: Mapping[str, Unread] = field(default_factory=dict)
    """By the key of a source."""

    def __post_init__(self) -> None:
        self.query = self.whole_query.where(project=Exact(self.project))
        self.settings = self.query.config.project(self.project)
        if self.branch and self._is_tag(self.branch):  # A tag stands for its commit, wherever that was built.
            self.branch, self.sha = None, self.sha or self.branch

    def _is_tag(self, name: str) -> bool:
        if "*" in name or matches(name, self.settings.trunk + self.settings.release_branches):
            return False
        is_known = any(tag["name"] == name for tag in self.query.meta("tags").values())
        return is_known or matches(name, self.settings.release_tags)

    @property
    def branch_patterns(self) -> tuple[str, ...]:
        """By default the trunk. With only a commit or a tag, there are none: any branch that has it is judged."""
        return (self.branch,) if self.branch else () if self.sha else self.settings.trunk

    @property
    def _asked(self) -> str:
        return shorten(self.sha or self.branch or "the trunk")

    @cached_property
    def found(self) -> list[Branch]:
        """A trunk that is only guessed is judged if it is asked for by name."""
        guessed = self.query.guessed_trunks.get(self.project)
        found = branches(self.query.where(branch=self.branch_patterns or None), self.sha)
        return [one for one in found if one.required.branch != guessed or self.branch == guessed]

    @cached_property
    def _sources(self) -> list[SourceState]:
        return source_states(self.query)

    @property
    def _fresh_since(self) -> datetime:
        return self.query.now - timedelta(hours=self.query.config.fresh_hours)

    def _unread(self, state: SourceState) -> Unread | None:
        return self.unread.get(Source(state.provider, state.source).key)

    def _is_silent(self, state: SourceState) -> bool:
        """An optional source that has long had no run raises no doubt."""
        unread = self._unread(state)
        may_be_busy = unread and not unread.is_locked and not state.entries
        return not state.is_in_use(self._fresh_since) and not may_be_busy

    @cached_property
    def fetch_results(self) -> list[Result]:
        advice = "; try again once that is mended"
        return [
            Result("unknown", f"{state.source} could not be read afresh: {unread.reason.rstrip('.')}", advice)
            for state in self._sources
            if (unread := self._unread(state)) and not self._is_silent(state)
        ]

    @cached_property
    def judged(self) -> list[Branch]:
        silent = {one.source for one in self._sources if one.conventions.hosts_repository and self._is_silent(one)}
        judged = [
            one for one in self.found if one.required.repo not in silent or one.verdict == NOT_READY
        ] or self.found
        others = list(self._other_sources({one.required.repo for one in judged}))
        return [
            Branch(one.required, one.commit, one.trunks, one.asked_as, others, self.fetch_results) for one in judged
        ]

    def _other_sources(self, judged: set[str]) -> Iterator[Result]:
        """Each source that is not judged is named. It is a doubt if it may have what was asked for."""
        tags = self.query.tags(self.sha) if self.sha else {}
        is_one_commit = self.sha and not tags  # No other repository can have that.
        for state in self._sources:
            name, is_repository = state.source, state.conventions.hosts_repository
            if name in judged or not (is_repository or (self._unread(state) and self._is_silent(state))):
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
        own = (pair for pair in stated_branches(self.query).items() if pair[0][0] == repo)
        return any(stated.refused == "branch" and matches(name, self.branch_patterns) for (_, name), stated in own)

    @property
    def obstacle(self) -> Result | None:
        """Why nothing was judged. None if something was, or if a commit was asked for that another project may have."""
        if self.found or self.fetch_results:
            return None if self.found else self.fetch_results[0]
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
