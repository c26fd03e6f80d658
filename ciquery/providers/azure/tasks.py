"""Every request to Azure but the listing of builds."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from ciquery.logs import Digest
from ciquery.providers.azure import rows
from ciquery.providers.http import GONE, Read
from ciquery.providers.logs import LogTask
from ciquery.providers.tasks import Batch, DetailsTask, RunTask, StateTask

VERSION = {"api-version": "7.1"}


def _path(task: RunTask, *parts: str) -> str:
    return "/_apis/build/builds/" + "/".join(quote(part, safe="") for part in (task.run.run_id, *parts))


def _get(task: RunTask, *parts: str) -> Any:
    return task.remote.client.get(_path(task, *parts), VERSION, allow=GONE).body


class State(StateTask):
    def fetch(self) -> Batch:
        build = _get(self)
        return Batch([self.run.gone() if build is None else rows.build_row(build, self.remote.client.base_url)])


class Timeline(DetailsTask):
    def fetch(self) -> Batch:
        if (timeline := _get(self, "timeline")) is None:
            return Batch([self.missing()])
        run = replace(self.run.sighting(), jobs=rows.job_rows(timeline, self.run.url))
        if self.is_settling(run.jobs):
            return Batch([run])
        rows.vouch_for_jobs(run, timeline, self.run.reported_finished_at)
        waiting = rows.earlier_timelines(timeline)
        fetched = set()
        while waiting:
            timeline_id = waiting.pop()
            fetched.add(timeline_id)
            if (earlier := _get(self, "timeline", timeline_id)) is not None:
                run.jobs += rows.job_rows(earlier, self.run.url)
                waiting |= rows.earlier_timelines(earlier) - fetched
        lacks_jobs = len({(job.job_id, job.attempt) for job in run.jobs}) < (run.jobs_expected or 0)
        if not lacks_jobs:
            return Batch([run])
        # A verdict waits for earlier attempts, so they get only one more try.
        return Batch([run, self.run.gone() if self.run.misses else self.missing()])


class Log(LogTask):
    def download(self, consume: Callable[[Read], Digest]) -> Digest | None:
        return self.remote.client.download(_path(self, "logs", self.job.log_ref or ""), consume, VERSION)
