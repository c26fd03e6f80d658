"""Every request to Azure but the listing of builds."""

from dataclasses import replace
from typing import Any
from urllib.parse import quote

from ciquery.providers.azure import rows
from ciquery.providers.tasks import Batch, DetailsTask, RunTask, StateTask

VERSION = {"api-version": "7.1"}
GONE = (204, 404, 410)


def _get(task: RunTask, *path: str) -> Any:
    parts = "/".join(quote(part, safe="") for part in (task.run.run_id, *path))
    return task.remote.client.get(f"/_apis/build/builds/{parts}", VERSION, allow=GONE).body


class State(StateTask):
    def fetch(self) -> Batch:
        build = _get(self)
        return Batch([self.run.gone() if build is None else rows.build_row(build, self.remote.client.base_url)])


class Timeline(DetailsTask):
    def fetch(self) -> Batch:
        if (timeline := _get(self, "timeline")) is None:
            return Batch([self.run.gone()])
        run = replace(self.run.sighting(), jobs=rows.job_rows(timeline, self.run.url))
        if self.is_settling(run.jobs):
            return Batch([run])
        rows.vouch_for_jobs(run, timeline, self.run.reported_finished_at)
        waiting, fetched = rows.earlier_timelines(timeline), set()
        while waiting:
            fetched.add(timeline_id := waiting.pop())
            if (earlier := _get(self, "timeline", timeline_id)) is not None:
                run.jobs += rows.job_rows(earlier, self.run.url)
                waiting |= rows.earlier_timelines(earlier) - fetched
        is_short = len({(job.job_id, job.attempt) for job in run.jobs}) < (run.jobs_expected or 0)
        return Batch([run, self.run.gone()] if is_short else [run])
