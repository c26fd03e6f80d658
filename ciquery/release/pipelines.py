"""Has each required pipeline passed?"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from ciquery.core.text import WHOLE_NAME, Exact, first_few, plural, short_sha, shorten
from ciquery.metrics.branch_runs import BranchRun
from ciquery.metrics.lineage import Landing
from ciquery.metrics.outages import Track, tracks, worth_naming
from ciquery.model.wants import PipelineRuns
from ciquery.release.conditions import Blocker, Result, details_of, undecided, unread
from ciquery.release.required import Requirements
from ciquery.release.retirement import Retirement
from ciquery.release.unread import UnreadRuns
from ciquery.release.waivers import Waivers

NEWS_LASTS = timedelta(days=14)
"""A note on a failure that no longer blocks is shown for this long after the failure ended."""
MAX_NAMES_CHARS = 80
JOB_LISTS_SAMPLED = 24
"""How many job lists are read as a sample.

The required pipelines share them, for each one's newest pass and newest failures.
"""
_NOTES = {
    "mended": "No longer blocking, as the next push mended the invalid workflow file",
    "left": "No longer blocking, as the job left its pipeline",
    "tolerated": "Failing, but allowed to fail",
    "never run": "Taken never to run on this branch, so that older failed runs were not read for it",
}


def where(run: BranchRun, commit: Landing) -> str:
    """Words that name the run's commit, if it stands in for the judged one."""
    return "" if run.sha in (None, commit.sha) else f" on {short_sha(run.sha)}"


def _last_attempted_run(track: Track) -> BranchRun:
    """The newest run that was meant to do work. Failing that, the newest that was not skipped, or just the newest."""
    newest_first = track.runs[::-1]
    tried = (run for run in newest_first if run.is_attempt and not run.is_invalid)
    return next(tried, None) or next((run for run in newest_first if run.outcome != "skipped"), newest_first[0])


def _is_green(track: Track) -> bool:
    return not track.is_red and _last_attempted_run(track).outcome == "success"


@dataclass
class Pipelines:
    """Judges the required pipelines on one commit."""

    required: Requirements
    commit: Landing
    waivers: Waivers

    @cached_property
    def tracks(self) -> list[Track]:
        return tracks(self.required.lineage.up_to(self.commit.place))

    @cached_property
    def _retired(self) -> dict[Track, str]:
        """The retired pipelines, each with the reason. Only those that would hold the release up are examined."""
        unsettled = (track for track in self.tracks if self.required.includes(track) and not _is_green(track))
        return {track: why for track in unsettled if (why := Retirement(self.required, track).reason())}

    @cached_property
    def required_tracks(self) -> list[Track]:
        return [track for track in self.tracks if self.required.includes(track) and track not in self._retired]

    @cached_property
    def also_red(self) -> list[Track]:
        return [track for track in self.tracks if track.is_red and track not in self.required_tracks]

    @cached_property
    def _unread(self) -> dict[Track, UnreadRuns]:
        lists_per_pipeline = JOB_LISTS_SAMPLED // max(1, len(self.required_tracks))
        allowance = max(1, lists_per_pipeline - 1)  # One list is kept for the newest pass.
        return {track: UnreadRuns(track, allowance, can_ask=bool(self.required.host)) for track in self.required_tracks}

    @cached_property
    def results(self) -> list[Result]:
        results = [*map(self._absent, self.required.absent(self.tracks)), *map(self._judge, self.required_tracks)]
        return [self.waivers.applied_to(result) for result in results]

    def _absent(self, pattern: str) -> Result:
        return Result(
            "unknown",
            "required, but has no run on this branch",
            "; run it, or correct `required`",
            pipeline=pattern,
            wants=[PipelineRuns(self.required.repo, self.required.branch, pattern)],
        )

    def _judge(self, track: Track) -> Result:
        last = _last_attempted_run(track)
        result = self._result(track)
        # A pipeline that pushes do not start is in no list that a fetch reads by itself.
        if last.place < self.commit.place and (not _is_green(track) or last.event != "push"):
            result.wants.append(PipelineRuns(last.repo, last.branch, Exact(last.pipeline)))
            result.wants += Retirement(self.required, track).wants()
        return result

    def _result(self, track: Track) -> Result:
        last = _last_attempted_run(track)
        name = track.names["pipeline"]
        outages = list(track.failing.values())
        waiver_texts = [
            self.waivers.covering(name, outage.job, outage.failed_job.names if outage.failed_job else None)
            for outage in outages
        ]
        blocking = worth_naming([outage for outage, waiver in zip(outages, waiver_texts, strict=True) if not waiver])
        if track.is_red and not blocking and not (outages and track.outages[-1].failures[-1].has_details):
            blocking = track.outages[-1:]  # What failed is not known, so no waiver of a job can cover it.
        if blocking:
            return self._failed(track, [Blocker.of(outage) for outage in blocking])
        running = [run for run in track.runs if run.outcome == "running" and run.place == self.commit.place]
        if running or last.outcome not in ("success", "failure"):
            run = running[-1] if running else last
            return undecided(run, run.outcome, where(run, self.commit))
        passed = f"passed{where(last, self.commit)}"
        if runs := self._runs_to_read(track):
            return unread(f"{passed}, but no job list shows whether an earlier failure was mended", runs, name)
        if outages:
            reason = first_few(list(filter(None, waiver_texts)), separator="; ", width=200)
            return Result("met", reason, pipeline=name, run=last, is_waived=True)
        if self.required.pipelines and last.is_fetchable:
            return unread(f"{passed}, but may have skipped its work", [last], name)
        if last.did_work is False:
            reason = f"skipped its work{where(last, self.commit)}"
            if self.required.pipelines:
                return Result("unknown", reason, "; run it in full", pipeline=name, run=last)
            return Result("met", reason, pipeline=name, run=last)
        return Result("met", passed, pipeline=name, run=last)

    def _runs_to_read(self, track: Track) -> list[BranchRun]:
        project = self.required.project
        unread_runs = self._unread[track]
        is_trusted = self.required.names(track.names["pipeline"], project.evidence + project.not_chores)
        return list(dict.fromkeys([*unread_runs.needed_first(is_trusted), *unread_runs.needed]))

    def _failed(self, track: Track, blockers: list[Blocker]) -> Result:
        failure = track.outages[-1].failures[-1]
        last = _last_attempted_run(track)
        reason = f"failed{where(failure, self.commit)}"
        if jobs := sorted(blocker.job for blocker in blockers if blocker.job):
            is_short = len(jobs) < 2 or len("".join(jobs)) <= MAX_NAMES_CHARS
            reason += f" ({first_few(jobs) if is_short else plural(len(jobs), 'job')})"
        if last.outcome == "success":
            reason += ", and has skipped that since"
        if track.is_stale:
            reason += ", and has gone stale"
        advice = " (if it is retired, configure `required`)" if track.is_stale else ""
        wants = details_of([last, failure, *self._runs_to_read(track)])
        return Result(
            "failed", reason, advice, pipeline=track.names["pipeline"], run=failure, blockers=blockers, wants=wants
        )

    @cached_property
    def notes(self) -> list[str]:
        """Sentences on the pipelines and jobs that a reader might expect to block, and why they do not."""
        notes = [
            f"{shorten(track.names['pipeline'], WHOLE_NAME)} no longer blocks: {why}"
            for track, why in self._retired.items()
        ]
        subjects: dict[str, list[str]] = defaultdict(list)
        for track in self.tracks:
            for job, outages in track.job_outages.items():
                outage = outages[-1]
                is_news = outage.end and outage.end.created_at >= self.commit.at - NEWS_LASTS
                if is_news and outage.ending == "mended":
                    subjects["mended"].append(track.names["pipeline"])
                elif is_news and outage.was_removed and job and track in self._unread:
                    subjects["left"].append(job)
        for track, unread_runs in self._unread.items():
            last_failed = track.decided_runs[-1].failed if track.decided_runs else ()
            subjects["tolerated"] += sorted(track.tolerated.intersection(last_failed))
            if unread_runs.passed_over:
                subjects["never run"] += sorted(unread_runs.never_run)
        return notes + [
            f"{text}: {first_few(list(dict.fromkeys(subjects[how])), width=WHOLE_NAME, most=2)}"
            for how, text in _NOTES.items()
            if subjects[how]
        ]
