"""What other services have reported on a commit, as a status or as a check."""

from dataclasses import dataclass
from datetime import datetime

from ciquery.core.text import matches, short_sha
from ciquery.core.times import from_ms
from ciquery.metrics.lineage import Landing
from ciquery.model.wants import CommitStatuses, Want
from ciquery.release.conditions import FETCH, Blocker, Result
from ciquery.release.required import RequiredCheck, Requirements

OTHER_SERVICES = "Other services"
"""It stands where a blocker has its pipeline."""


@dataclass(frozen=True)
class Status:
    name: str
    outcome: str
    url: str | None
    app: int | None
    """Only a check says which service reported it."""
    at: datetime


@dataclass
class Statuses:
    required: Requirements
    commit: Landing
    last_push: str | None
    """Of the commit's pull request. Many services report only there."""

    @property
    def _shas(self) -> list[str]:
        return [sha for sha in dict.fromkeys((self.commit.sha, self.last_push)) if sha]

    @property
    def wants(self) -> list[Want]:
        """A result can change at any time, so it is always asked for again."""
        return [CommitStatuses(self.required.repo, sha) for sha in self._shas]

    @property
    def failed_names(self) -> list[str]:
        """On the commit itself, as far as they have been read."""
        entries = self.required.query.meta("statuses").values()
        own = (entry for entry in entries if (entry["source"], entry["sha"]) == (self.required.repo, self.commit.sha))
        return [item["name"] for entry in own for item in entry["results"] if item["outcome"] == "failure"]

    def results(self, check: RequiredCheck) -> list[Result]:
        """Those on the commit, or else on its pull request. It is empty if both were read and have none."""
        known = {(entry["source"], entry["sha"]): entry for entry in self.required.query.meta("statuses").values()}
        for sha in self._shas:
            entry = known.get((self.required.repo, sha))
            if not entry or from_ms(entry["seen_at"]) < self.required.fresh_since:
                reason = "required, but what other services report has not been read lately"
                return [Result("unknown", reason, FETCH, job=check.pattern, is_unread=True)]
            statuses = (Status(**item | {"at": from_ms(item["at"] or entry["seen_at"])}) for item in entry["results"])
            named = (one for one in statuses if matches(one.name, [check.pattern]))
            if found := [one for one in named if None in (check.app, one.app) or one.app == check.app]:
                return [self._result(status, sha) for status in found]
            if entry["refused"]:
                needs = " and ".join(f"`{permission}: read`" for permission in entry["refused"])
                reason = f"required, but the token may not read what other services report (it needs {needs})"
                return [
                    Result("unknown", reason, "; give it that, or waive the check", job=check.pattern, is_unread=True)
                ]
        return []

    def _result(self, status: Status, sha: str) -> Result:
        where = "" if sha == self.commit.sha else f" on {short_sha(sha)}"
        result = Result(
            "unknown",
            status.outcome + where,
            "; run it again, or waive it",
            job=status.name,
            url=status.url,
            status_sha=sha,
        )
        query = self.required.query
        if status.outcome == "running" or (query.until and status.at > query.now):
            result.reason, result.advice, result.is_unfinished = f"running{where}", "; wait for it to finish", True
        elif status.outcome == "failure":
            result.state, result.reason, result.advice = "failed", f"failed{where}", ""
            lane = "trunk" if self.required.is_trunk else "release"
            result.blockers = [Blocker(OTHER_SERVICES, status.name, lane, status.at, 1, status.url, sha, sha)]
        elif status.outcome in ("success", "skipped"):
            result.state, result.advice = "met", ""
            result.reason = ("passed" if status.outcome == "success" else "skipped") + where
        return result
