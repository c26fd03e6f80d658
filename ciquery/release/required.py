"""What must pass on a branch, and whether we know all of it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

from ciquery.core.config import Project
from ciquery.core.text import Exact, first_few, matches, plural
from ciquery.core.times import from_ms
from ciquery.metrics.lineage import Lineage
from ciquery.metrics.outages import Track
from ciquery.metrics.sources import SourceState, source_states
from ciquery.query import Query
from ciquery.release.conditions import FETCH, Result


@dataclass(frozen=True)
class RequiredCheck:
    """A job, or another service's result, that must pass."""

    pattern: str
    by: Literal["config", "ci", "other"] | None
    """Where the requirement comes from.

    `config` is our config. The others are the branch's rules, which expect the result from the provider's own CI
    (`ci`), from another service (`other`) or from anyone (None).
    """
    app: int | None = None
    """The id of the service that must report the result, if the rules name one."""


@dataclass(frozen=True)
class StatedBranch:
    """What the provider last said of a branch."""

    seen_at: datetime
    sha: str | None
    checks: list[RequiredCheck]
    refused: Literal["branch", "rules"] | None
    """The request that the token was not allowed to make. With neither this nor a `sha`, no such branch was found."""


def stated_branches(query: Query) -> dict[tuple[str, str], StatedBranch]:
    """What the provider last said of each branch, by repository and branch name."""
    return {
        (entry["source"], entry["branch"]): StatedBranch(
            seen_at=from_ms(entry["seen_at"]),
            sha=entry["sha"],
            checks=[RequiredCheck(Exact(check["name"]), check["by"], check.get("app")) for check in entry["checks"]],
            refused=entry.get("refused"),
        )
        for entry in query.meta("branches").values()
    }


def is_required(project: Project, branch: str, pipeline: str, runs_on_pushes: bool) -> bool:
    """Whether the pipeline must pass. If the config names none for this branch, all that pushes start must."""
    patterns = project.required_on(branch)
    return matches(pipeline, patterns) if patterns else runs_on_pushes


@dataclass
class Requirements:
    """One branch, with the pipelines and checks that must pass on it."""

    query: Query
    lineage: Lineage

    @property
    def repo(self) -> str:
        return self.lineage.names["repo"]

    @property
    def branch(self) -> str:
        return self.lineage.names["branch"]

    @cached_property
    def project(self) -> Project:
        return self.query.project(self.lineage.names["project"])

    @property
    def is_trunk(self) -> bool:
        return matches(self.branch, self.project.trunk)

    @property
    def is_tag(self) -> bool:
        return not self.is_trunk and matches(self.branch, self.project.release_tags)

    @cached_property
    def host(self) -> SourceState | None:
        """The source that holds the repository, if it can be asked about branches, pull requests and checks."""
        states = (state for state in source_states(self.query) if state.source == self.repo)
        synced_hosts = (state for state in states if state.conventions.hosts_repository and state.ledger.listed)
        return None if self.query.simulated_until else next(synced_hosts, None)

    @cached_property
    def stated(self) -> StatedBranch | None:
        return stated_branches(self.query).get((self.repo, self.branch))

    @cached_property
    def pipelines(self) -> list[str]:
        """The patterns that the config requires on this branch, if any."""
        return self.project.required_on(self.branch)

    @cached_property
    def checks(self) -> list[RequiredCheck]:
        configured = [RequiredCheck(pattern, "config") for pattern in self.project.required_jobs_on(self.branch)]
        return list(dict.fromkeys([*(self.stated.checks if self.stated else ()), *configured]))

    @cached_property
    def _plain_names(self) -> dict[str, set[str]]:
        """Each pipeline's names without the origin that is added where pipelines share a name.

        The config may use either form.
        """
        names = defaultdict(set)
        for entry in (entry for entry in self.query.catalog if entry["project"] == self.project.name):
            names[entry["pipeline"]].add(entry["plain_name"])
        return names

    def names(self, pipeline: str, patterns: Iterable[str]) -> bool:
        """Whether one of these patterns of the config names the pipeline."""
        patterns = list(patterns)
        return any(matches(name, patterns) for name in (pipeline, *self._plain_names.get(pipeline, ())))

    def includes(self, track: Track) -> bool:
        """Whether the track's pipeline is required on this branch."""
        if self.pipelines:
            return self.names(track.names["pipeline"], self.pipelines)
        pushes = (run for run in track.runs if run.event == "push" and (run.outcome != "skipped" or run.is_attempt))
        # An invalid file fails on a push even if it never runs on one.
        return any(track.is_red or not run.is_invalid for run in pushes)

    def absent(self, tracks: list[Track]) -> list[str]:
        """The config's patterns that no run on this branch meets, unless they name another repository's pipelines."""
        entries = [entry for entry in self.query.catalog if entry["project"] == self.project.name]
        here = {entry["pipeline"] for entry in entries if entry["repo"] == self.repo}
        elsewhere = {entry["pipeline"] for entry in entries} - here
        here |= {item["name"] for item in self.query.meta("pipelines").values() if item.get("source") == self.repo}

        def any_named(pipelines: Iterable[str], pattern: str) -> bool:
            return any(self.names(pipeline or "", [pattern]) for pipeline in pipelines)

        ran = [track.names["pipeline"] for track in tracks]
        lacking = (pattern for pattern in self.pipelines if not any_named(ran, pattern))
        return [pattern for pattern in lacking if any_named(here, pattern) or not any_named(elsewhere, pattern)]

    @property
    def fresh_since(self) -> datetime:
        """What was read from the provider before this time is too old to rely on."""
        return self.query.now - timedelta(hours=self.query.config.fresh_hours)

    @cached_property
    def known(self) -> Result:
        """Whether every source of requirements was read."""
        stated = self.stated
        is_configured = bool(self.pipelines or self.project.required_jobs_on(self.branch))
        what = first_few(self.pipelines) if self.pipelines else "every pipeline that pushes start"
        what += f", and {plural(len(self.checks), 'check')}, must pass" if self.checks else " must pass"
        if self.is_tag:
            return Result("met", f"{what}; a tag has no rules of its own")
        if self.query.simulated_until:
            return Result("met", f"{what}; simulated branches have no rules of their own")
        if not self.host:
            return Result(
                "met",
                f"{what}; the branch's own rules cannot be read from imported or Azure runs",
                is_remark=not is_configured,
            )
        if not stated or stated.seen_at < self.fresh_since:
            problem, advice = "the branch's rules have not been read lately", FETCH
        elif stated.refused == "rules":
            problem, advice = "the token may not read the branch's rulesets", "; give it `metadata: read`"
        elif stated.refused:
            problem, advice = "the token may not read the branch's protection", "; give it `contents: read`"
        elif not stated.sha:
            return Result("met", f"{what}; a branch that is gone has no rules")
        else:
            return Result("met", f"{what}; the branch's protection and rulesets were read")
        if is_configured:
            return Result("met", f"{what}, as the config says; {problem}", is_remark=True)
        return Result(
            "unknown", problem, f"{advice}, or name what must pass in `required` or `required_jobs`", is_unread=True
        )
