"""`check --fetch`: reads a branch's real head and just the runs that decide it."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path

from ciquery.core.config import Config
from ciquery.core.errors import CiqueryWarning
from ciquery.core.times import now_ms
from ciquery.ingest.feeds import Feed
from ciquery.ingest.planner import Round
from ciquery.ingest.sync import Sync, chosen_sources, session
from ciquery.model.wants import CommitRuns, Want
from ciquery.providers.limits import Budget
from ciquery.providers.tasks import Need
from ciquery.release.readiness import Branch, asked_branches

MAX_REQUESTS = 300


def refresh(config: Config, data: Path, project: str | None, branch: str | None, sha: str | None) -> dict[str, str]:
    """Returns, for each project whose runs could not all be read, why not."""
    sources, now = chosen_sources(config, [project] if project else []), now_ms()
    with session(config, data, now, now, Budget(MAX_REQUESTS, config.concurrency), wait=False) as sync:
        sync.applies_rules = True
        job = Refresh(sync, branch, sha)
        # The verdict that follows gives each warning once more.
        with sync.connected(), warnings.catch_warnings(action="ignore", category=CiqueryWarning):
            for own, source in sources:
                sync.connect(own, source, None, needs_all=True)
            job.run()
        sync.save()
    problems = {own.name: f"{source.name} could not be reached" for own, source in sync.unconnected}
    for feed in (feed for feed in sync.feeds if not feed.is_optional):
        if problem := job.problem(feed):
            problems[feed.remote.project.name] = f"{feed.name} could not be read afresh: {problem}"
    return problems


@dataclass
class Refresh:
    sync: Sync
    branch: str | None
    sha: str | None
    headless: set[str] = field(default_factory=set)
    """Sources that have runs of the branch, but whose head could not be read."""

    def _branches(self, feed: Feed) -> list[Branch]:
        return asked_branches(self.sync.save(), feed.remote.project.name, self.branch, self.sha)

    def run(self) -> None:
        sync = self.sync
        for feed in sync.active:
            with feed.guard():
                feed.remote.begin()
                feed.remote.window = (0, sync.end)  # What decides a verdict can be of any age.
                if self.sha:
                    feed.remote.fetch_commit(self.sha)
        for feed in sync.active:
            with feed.guard():
                self._list_branches(feed)
        sync.ask, used = self._wants, None
        while used != sync.budget.used:
            used = sync.budget.used
            for need in (Need.ANSWERS, Need.STATE, Need.DETAILS, Need.MESSAGES):
                sync.spend(Round(need), (0, sync.end))
        for feed in (feed for feed in sync.feeds if not self.problem(feed)):
            for one in self._branches(feed):
                feed.remote.ledger.mark_fetched(one.names, sync.now)

    def _list_branches(self, feed: Feed) -> None:
        patterns = [self.branch] if self.branch else () if self.sha else feed.remote.project.trunk
        names = {name for name in patterns if "*" not in name}
        if self.sha or any("*" in name for name in patterns):
            names |= {one.names["branch"] for one in self._branches(feed)}
        listed = feed.remote.fetch_branches(sorted(names), needs_head=not self.sha)
        # One of a project's repositories may well lack a release branch.
        if any(one.names["repo"] == feed.name and one.names["branch"] not in listed for one in self._branches(feed)):
            self.headless.add(feed.name)

    def _wants(self) -> list[Want]:
        feeds = {feed.remote.project.name: feed for feed in self.sync.active}
        branches = [branch for feed in feeds.values() for branch in self._branches(feed)]
        heads = [
            CommitRuns(one.names["repo"], one.names["sha"]) for one in branches if one.names["sha"] and not self.sha
        ]
        return [*heads, *(want for branch in branches for want in branch.wants)]

    def problem(self, feed: Feed) -> str | None:
        if feed.has_failures or not feed.has_all_answers:
            return feed.error or "some requests failed"
        if feed.remote.unreadable:
            return next(iter(feed.remote.unreadable))
        no_head = "the branch is gone, or the token may not read it" if feed.name in self.headless else None
        return feed.error or feed.stopped or no_head
