"""A job's log, from either provider, on its way into the cache."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

from ciquery.core.text import matches
from ciquery.core.times import MINUTE, iso
from ciquery.logs import Digest, LogError, NotALog, digests, limited, plain_text, rules_with
from ciquery.model.rows import Job
from ciquery.providers.http import DownloadError, Read
from ciquery.providers.remote import Remote
from ciquery.providers.tasks import Backlog, Batch, Need, RunTask
from ciquery.providers.values import message

MAX_ERRORS_KEPT = 10
ARRIVES_WITHIN = 10 * MINUTE
"""A log that is missing sooner after its job's end may still be on its way."""


def with_log(job: Job, digest: Digest, hide: Callable[[str], str] = str) -> Job:
    """Returns the job with what is kept of its log.

    The runner's error lines in a log are the job's messages, so those need no request of their own.
    """
    job = replace(job, log=hide(digest.as_text()), failed_tests=list(map(hide, digest.tests)), log_checked=True)
    if digest.errors and job.outcome == "failure":
        job.error = job.error or message([hide(error) for error in digest.errors[-MAX_ERRORS_KEPT:]])
        job.error_checked = True
    return job


@dataclass
class LogTask(RunTask):
    """Downloads the log of one failed job, and keeps the lines that explain the failure."""

    need = Need.MESSAGES
    if_forbidden = "the token may not read logs, so failing tests stay unknown."
    job: Job
    failing_since: int | None
    """The start of the first step that failed."""

    @classmethod
    def due(cls, remote: Remote, backlog: Backlog) -> Iterable[Self]:
        if not remote.reads_logs:
            return []
        return [cls(remote, log.run, log.job, log.failing_since) for log in backlog.unread_logs()]

    @classmethod
    def following(cls, details: RunTask, jobs: list[Job]) -> Iterable[Self]:
        """The log tasks that will surely be due once these jobs are saved."""
        remote = details.remote
        if not remote.reads_logs or details.run.created_at <= remote.kept_since:
            return
        for job in jobs:
            is_copy = (job.finished_at or 0) < (job.created_at or 0)
            if (
                job.outcome == "failure"
                and job.had_runner
                and not is_copy
                and not matches(job.job, remote.project.gate_jobs)
            ):
                starts = (step.started_at for step in job.steps if step.outcome == "failure" and step.started_at)
                yield cls(remote, details.run, replace(job, steps=[]), min(starts, default=None))

    @abstractmethod
    def download(self, consume: Callable[[Read], Digest]) -> Digest | None:
        """Streams the log to `consume` and returns its digest, or None if the provider does not have the log."""

    def _digest(self, read: Read) -> Digest:
        since = iso(self.failing_since).removesuffix("Z") if self.failing_since else ""
        return digests(plain_text(limited(read)), rules_with(self.remote.config.log_rules), since)[0]

    def fetch(self) -> Batch:
        try:
            digest = self.download(self._digest)
        except NotALog as error:  # A proxy may have answered in its place, so the next sync asks again.
            raise DownloadError(f"its storage sent something else: {error}", 0) from None
        except LogError:  # It is empty or too large, and will stay so.
            digest = None
        else:
            if digest is None and self.remote.now - (self.job.finished_at or 0) < ARRIVES_WITHIN:
                return Batch()
        job = with_log(self.job, digest, self.remote.client.hide) if digest else replace(self.job, log_checked=True)
        return Batch([replace(self.run.sighting(), jobs=[job])])
