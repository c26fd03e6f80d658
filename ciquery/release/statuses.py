"""What other services have reported on a commit, as a status or as a check."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

from ciquery.core.text import matches, short_sha
from ciquery.core.times import from_ms
from ciquery.metrics.lineage import Landing
from ciquery.model.wants import CommitStatuses, Want
from ciquery.release.conditions import FETCH, Blocker, Result
from ciquery.release.required import RequiredCheck, Requirements

OTHER_SERVICES = "Other services"
"""The name that another service's blocker has in place of a pipeline's."""


@dataclass(frozen=True)
class Status:
    name: str
    outcome: str
    url: str | None
    app: int | None
    """The id of the service that reported it. A check has one, and a plain status does not."""
    at: datetime


@dataclass
class Statuses:
    required: Requirements
    commit: Landing
    last_push: str | None
    """The sha of the last push to the commit's pull request. Many services report only there."""

    @property
    def _shas(self) -> list[str]:
        return [sha for sha in dict.fromkeys((self.commit.sha, self.last_push)) if sha]

    @property
    def wants(self) -> list[Want]:
        """A result can change at any time, so it is always asked for again."""
        return [CommitStatuses(self.required.repo, sha) for sha in self._shas]

    @property
    def failed_names(self) -> list[str]:
        """The names of the failed results on the commit itself, as far as they have been read."""
        entries = self.required.query.meta("statuses").values()
        on_commit = (
            entry for entry in entries if (entry["source"], entry["sha"]) == (self.required.repo, self.commit.sha)
        )
        return [item["name"] for entry in on_commit for item in entry["results"] if item["outcome"] == "failure"]

    def results(self, check: RequiredCheck) -> list[Result]:
        """The check's results on the commit, or else on its pull request. Empty if both were read and have none."""
        known = {(entry["source"], entry["sha"]): entry for entry in self.required.query.meta("statuses").values()}
        for sha in self._shas:
            entry = known.get((self.required.repo, sha))
            if not entry or from_ms(entry["seen_at"]) < self.required.fresh_since:
                reason = "required, but what other services report has not been read lately"
                return [Result("unknown", reason, FETCH, job=check.pattern, is_unread=True)]
            statuses = (Status(**item | {"at": from_ms(item["at"] or entry["seen_at"])}) for item in entry["results"])
            named = (status for status in statuses if matches(status.name, [check.pattern]))
            if matching := [status for status in named if None in (check.app, status.app) or status.app == check.app]:
                return [self._result(status, sha) for status in matching]
            if entry["refused"]:
                needs = " and ".join(f"`{permission}: read`" for permission in entry["refused"])
                reason = f"required, but the token may not read what other services report (it needs {needs})"
                return [
                    Result("unknown", reason, "; give it that, or waive the check", job=check.pattern, is_unread=True)
                ]
        return []

    def _result(self, status: Status, sha: str) -> Result:
        where = "" if sha == self.commit.sha else f" on {short_sha(sha)}"
        result = partial(Result, job=status.name, url=status.url, status_sha=sha)
        query = self.required.query
        if status.outcome == "running" or (query.until and status.at > query.now):
            return result("unknown", f"running{where}", "; wait for it to finish", is_unfinished=True)
        if status.outcome == "failure":
            lane = "trunk" if self.required.is_trunk else "release"
            blocker = Blocker(
                pipeline=OTHER_SERVICES,
                job=status.name,
                lane=lane,
                since=status.at,
                runs=1,
                url=status.url,
                first_bad_sha=sha,
                last_bad_sha=sha,
            )
            return result("failed", f"failed{where}", blockers=[blocker])
        if status.outcome == "success":
            return result("met", f"passed{where}")
        if status.outcome == "skipped":
            return result("met", f"skipped{where}")
        return result("unknown", status.outcome + where, "; run it again, or waive it")
