"""`check --fetch`: reads a branch's real head and just the runs that decide it."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ciquery.core.config import Config
from ciquery.core.errors import CiqueryWarning
from ciquery.core.times import holes, now_ms, to_ms
from ciquery.ingest.feeds import Feed
from ciquery.ingest.planner import Round
from ciquery.ingest.sync import Sync, chosen_sources, session
from ciquery.metrics.lineage import SAME_PUSH
from ciquery.model.wants import CommitRuns, Want
from ciquery.providers.limits import Budget
from ciquery.providers.tasks import Need
from ciquery.query import Query
from ciquery.release.branch import Branch
from ciquery.release.project import ProjectQuestion, Unread

MAX_REQUESTS = 300


def refresh(config: Config, data: Path, project: str | None, branch: str | None, sha: str | None) -> dict[str, Unread]:
    """Fetches what the verdict needs. Returns, for each source that could not be read in full, why not."""
    sources = chosen_sources(config, [project] if project else [])
    now = now_ms()
    with session(config, data, now=now, end=now, budget=Budget(MAX_REQUESTS, config.concurrency), wait=False) as sync:
        fetch = Refresh(sync, branch, sha)
        # The verdict that follows gives each warning once more.
        with sync.connected(), warnings.catch_warnings(action="ignore", category=CiqueryWarning):
            for its_project, source in sources:
                sync.connect(its_project, source, start=None, is_for_verdict=True)
            fetch.run()
        sync.save()
    connected = {feed.remote.source for feed in sync.feeds}
    unread = {source.key: Unread("it could not be reached", True) for _, source in sources if source not in connected}
    return unread | {feed.remote.source.key: problem for feed in sync.feeds if (problem := fetch.problem(feed))}


@dataclass
class Refresh:
    """One fetch for a verdict."""

    sync: Sync
    branch: str | None
    sha: str | None
    _begun: set[str] = field(default_factory=set)
    """The keys of the sources that have answered."""
    _listed: set[tuple[str, str]] = field(default_factory=set)
    """The branches that have been listed, each as its source's key and its name."""
    _headless: set[str] = field(default_factory=set)
    """Repositories that have runs of what is judged, but none of whose judged branches could be found."""

    @cached_property
    def _query(self) -> Query:
        """A query that keeps its facts, so that the verdict after the last round need not work them out again."""
        return Query.on(self.sync.writer.cache.root, self.sync.config)

    def _question(self, query: Query, project: str) -> ProjectQuestion:
        return ProjectQuestion(query, project, self.branch, self.sha)

    def run(self) -> None:
        sync = self.sync
        for feed in sync.active:
            with feed.guard():
                self._begin(feed)
        # Each round reads what the verdict on the last one's answers asks for.
        used = None
        judged: list[Branch] = []
        while used != sync.budget.used:
            used = sync.budget.used
            sync.save()
            projects = dict.fromkeys(feed.remote.project.name for feed in sync.active)
            query = self._query.pinned()
            judged = [branch for project in projects for branch in self._question(query, project).found]
            self._list_branches_of(judged)
            if used == sync.budget.used:
                self._fetch([want for branch in judged for want in self._wants(branch)])
        # A token that may not read a branch can get the same answer as if it were gone.
        stated = [(branch.required.repo, branch.required.stated) for branch in judged]
        asked_repos = {repo for repo, state in stated if state}
        self._headless = asked_repos - {repo for repo, state in stated if state and state.sha}
        for feed in sync.feeds:
            if self.problem(feed):
                continue
            for branch in judged:
                if branch.names["project"] == feed.remote.project.name:
                    feed.remote.ledger.mark_fetched(branch.names, sync.now)

    def _begin(self, feed: Feed) -> None:
        remote = feed.remote
        remote.begin()
        self._begun.add(remote.source.key)
        remote.window = (0, self.sync.end)  # What decides a verdict can be of any age.
        question = self._question(self._query, remote.project.name)
        if question.sha:
            remote.fetch_commit(question.sha)
        for name in question.branch_patterns:
            if "*" not in name and not question.sha:
                self._list_branch(feed, name, until=None)

    def _list_branches_of(self, judged: list[Branch]) -> None:
        """Lists the branches of the judged commits, and the trunks that release branches were cut from.

        Which branches a commit is on shows only in its runs, so these are not known at the start.
        """
        for branch in judged:
            until = to_ms(branch.commit.at + SAME_PUSH) if branch.asked_as else None
            until_by_branch = {branch.required.branch: until}
            until_by_branch |= {
                trunk.case.required.branch: to_ms(trunk.commit.at + SAME_PUSH) for trunk in branch.judgement.on_trunks
            }
            for feed in (feed for feed in self.sync.active if feed.remote.project.name == branch.names["project"]):
                if feed.remote.hosts_repository and feed.remote.source.name != branch.required.repo:
                    continue
                for name, moment in until_by_branch.items():
                    with feed.guard():
                        self._list_branch(feed, name, moment)

    def _list_branch(self, feed: Feed, name: str, until: int | None) -> None:
        key = (feed.remote.source.key, name)
        if key not in self._listed:
            self._listed.add(key)
            feed.remote.fetch_branch(name, until)

    @staticmethod
    def _wants(branch: Branch) -> list[Want]:
        commit_runs = [CommitRuns(branch.required.repo, branch.commit.sha)] if branch.commit.sha else []
        return [*commit_runs, *branch.wants, *branch.wanted_logs]

    def _fetch(self, wants: list[Want]) -> None:
        self.sync.ask = lambda: wants
        for need in (Need.ANSWERS, Need.STATE, Need.DETAILS, Need.MESSAGES):
            self.sync.spend(Round(need), (0, self.sync.end))

    def problem(self, feed: Feed) -> Unread | None:
        """Why this source could not be read in full, or None if it could."""
        remote = feed.remote
        if reason := feed.error or feed.stopped or next(iter(remote.unreadable), None):
            return Unread(reason, feed.is_refused and remote.source.key not in self._begun)
        if feed.has_failures or not feed.has_all_answers:
            return Unread(feed.last_failure or "some requests failed")
        if remote.hosts_repository and remote.source.name in self._headless:
            return Unread("the branch is gone, or the token may not read it (it needs `contents: read`)")
        patterns = (self.branch,) if self.branch else remote.project.trunk
        has_pattern = not self.sha and any("*" in name for name in patterns)
        if has_pattern and holes((self.sync.default_start, self.sync.end), remote.ledger.listed):
            return Unread("only a full sync shows every branch that a pattern names")
        return None
