"""Judges one commit of one branch."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

from ciquery.core.text import WHOLE_NAME, Exact, first_few, matches, plural, short_sha, shorten
from ciquery.metrics.lineage import Landing, Lineage
from ciquery.metrics.outages import Outage, Track, tracks, worth_naming
from ciquery.model.rows import Json
from ciquery.model.wants import PipelineRuns, RunDetails, Want
from ciquery.release.evidence import Evidence, Witnesses
from ciquery.release.required import Requirements

READY, WAIVED, UNKNOWN, NOT_READY = VERDICTS = ("ready", "ready with waivers", "not enough data", "not ready")
"""From best to worst."""
NEWS_LASTS = timedelta(days=14)
RUNS_WANTED_AT_ONCE = 8
MAX_NAMES_CHARS = 80
NOT_SEEN = "required, but not seen: another service reports it"
_NOTES = {
    "mended": "No longer blocking, as the next push mended the invalid workflow file",
    "left": "No longer blocking, as the job left its pipeline",
    "tolerated": "Failing, but allowed to fail",
    "not seen": "Required, but reported by another service and so not seen",
}


@dataclass
class Result:
    """Of one requirement, or of a gap in the data."""

    verdict: str
    reason: str
    pipeline: str | None = None
    job: str | None = None
    run: Json = field(default_factory=dict)
    blockers: list[Outage] = field(default_factory=list)
    wants: list[Want] = field(default_factory=list)
    advice: str = ""
    """For whoever runs ciquery, not for the readers of a report. It follows the reason as it is."""

    @property
    def text(self) -> str:
        return ": ".join(filter(None, (job_label(self.pipeline, self.job), self.reason + self.advice)))


def job_label(pipeline: str | None, job: str | None) -> str:
    return " / ".join(shorten(name, 80) for name in (pipeline, job) if name)


def worst(verdicts: list[str]) -> str:
    return max(verdicts, key=VERDICTS.index, default=UNKNOWN)


def details_of(runs: list[Json]) -> list[Want]:
    lacking = [run for run in runs if run["is_fetchable"] or run["outcome"] == "running"]
    return [RunDetails(run["repo"], run["run_key"]) for run in lacking[:RUNS_WANTED_AT_ONCE]]


@dataclass
class Judgement:
    required: Requirements
    witnesses: Witnesses
    commit: Landing

    @cached_property
    def lineage(self) -> Lineage:
        return self.required.lineage.up_to(self.commit.place)

    @cached_property
    def tracks(self) -> list[Track]:
        return tracks(self.lineage)

    @cached_property
    def _retired(self) -> dict[Track, str]:
        """Only a pipeline that would hold the release up is asked whether it has retired."""
        unsettled = (track for track in self.tracks if self.required.includes(track) and not _is_green(track))
        return {track: why for track in unsettled if (why := self.required.retirement(track))}

    @cached_property
    def required_tracks(self) -> list[Track]:
        return [track for track in self.tracks if self.required.includes(track) and track not in self._retired]

    @cached_property
    def also_red(self) -> list[Track]:
        return [track for track in self.tracks if track.is_red and track not in self.required_tracks]

    @cached_property
    def evidence(self) -> Evidence:
        return self.witnesses.evidence(self.commit, self._is_excused)

    @cached_property
    def results(self) -> list[Result]:
        repo, branch = self.lineage.names["repo"], self.lineage.names["branch"]
        results = [
            Result(UNKNOWN, "required, but has no run on this branch", name, wants=[PipelineRuns(repo, branch, name)])
            for name in self.required.absent(self.tracks)
        ]
        results += map(self._judge_pipeline, self.required_tracks)
        told = {
            (result.pipeline, result.run.get("run_key")) for result in results if result.verdict in (WAIVED, NOT_READY)
        }
        results += [
            result
            for pattern, reporter in self.required.jobs.items()
            for result in self._judge_job(pattern, reporter)
            if (result.pipeline, result.run.get("run_key")) not in told
        ]
        for result in (result for result in results if result.verdict in (UNKNOWN, NOT_READY)):
            if waiver := self._waiver(result.pipeline or "", result.job if result.verdict == UNKNOWN else None):
                result.verdict, result.reason, result.blockers = WAIVED, f"{result.reason}; {waiver}", []
                result.advice = ""
        return results + (
            [] if self.evidence.kind else [Result(UNKNOWN, self.evidence.text, advice=self.evidence.advice)]
        )

    def _where(self, run: Json) -> str:
        return "" if run["sha"] in (None, self.commit.sha) else f" on {short_sha(run['sha'])}"

    def _judge_pipeline(self, track: Track) -> Result:
        last, name = _last_try(track), track.names["pipeline"]
        where, outages = self._where(last), list(track.failing.values())
        waivers = [self._waiver(name, outage.job, outage.failed_job.get("names")) for outage in outages]
        blockers = worth_naming([outage for outage, waiver in zip(outages, waivers, strict=True) if not waiver])
        if track.is_red and not blockers and not (outages and track.outages[-1].failures[-1]["has_details"]):
            blockers = track.outages[-1:]  # What failed is not known, so no waiver of a job can cover it.
        wants = details_of([last, *track.unread])
        if not _is_green(track) and last["place"] < self.commit.place:
            wants.append(PipelineRuns(last["repo"], last["branch"], Exact(name)))
            wants += self.required.trigger_wants(last, self.commit.sha)
        if blockers:
            failure = track.outages[-1].failures[-1]
            names = sorted(outage.job for outage in blockers if outage.job)
            jobs = (
                first_few(names)
                if len(names) < 2 or len("".join(names)) <= MAX_NAMES_CHARS
                else plural(len(names), "job")
            )
            what = f"failed{self._where(failure)}" + f" ({jobs})" * bool(jobs)
            what += ", and has skipped that since" if last["outcome"] == "success" else ""
            what += ", and has gone stale" * track.is_stale
            advice = " (if it is retired, configure `required`)" * track.is_stale
            return Result(NOT_READY, what, name, None, failure, blockers, wants + details_of([failure]), advice)
        if last["outcome"] not in ("success", "failure"):
            return Result(UNKNOWN, last["outcome"] + where, name, run=last, wants=wants)
        if track.unread:
            doubt = f"passed{where}, but a job that failed before is not seen to pass"
            return Result(UNKNOWN, doubt, name, run=last, wants=details_of(track.unread))
        if outages:
            return Result(WAIVED, first_few(list(filter(None, waivers)), "; ", 200), name, run=last)
        if last["did_work"] is False:
            return Result(UNKNOWN if self.required.pipelines else READY, f"skipped its work{where}", name, run=last)
        return Result(READY, f"passed{where}", name, run=last)

    @cached_property
    def _runs_with_checks(self) -> list[Json]:
        """Most checks run only before a merge, so a commit's review and queue entry come just before it."""
        runs, place = [run for run in self.lineage.runs if run["is_key_lane"]], self.commit.place
        before_merge = [*self.witnesses.in_review(self.commit), *self.witnesses.in_queue(self.commit)]
        return [*(run for run in runs if run["place"] < place), *before_merge, *self.lineage.runs_on[place]]

    def _judge_job(self, pattern: str, reporter: str | None) -> Iterator[Result]:
        runs = self._runs_with_checks
        found, homes = list(self.required.job_results(pattern, runs)), self.required.pipelines_with(pattern)
        for row, run, outage in found:
            newer = runs[runs.index(run) + bool(run["has_details"] or row["job"] == row["pipeline"]) :]
            unread = [one for one in newer if one["pipeline"] == row["pipeline"] and not one["has_details"]]
            unread = [one for one in unread if one["did_work"] is not False]
            result = Result(READY, "passed" + self._where(run), row["pipeline"], row["job_group"], run)
            result.wants = details_of(unread[::-1])
            if outage and (waiver := self._waiver(row["pipeline"], outage.job, outage.failed_job["names"])):
                result.verdict, result.reason = WAIVED, waiver
            elif outage:
                result.verdict, result.reason = NOT_READY, "failed" + self._where(outage.failures[-1])
                result.run, result.blockers = outage.failures[-1], [outage]
            elif row["outcome"] != "success":
                # To GitHub a skipped job satisfies a required check.
                is_met = row["outcome"] == "skipped" and reporter != "config"
                result.verdict, result.reason = READY if is_met else UNKNOWN, row["outcome"] + self._where(run)
            if unread and result.verdict == READY:
                result.verdict, result.reason = UNKNOWN, "required, but its result in a newer run is not known"
            yield result
        own = [*self.witnesses.in_review(self.commit), *self.lineage.runs_on[self.commit.place]]
        skipped = [run for run in own if run["pipeline"] in homes]
        if not found and reporter != "config" and skipped and all(run["outcome"] == "skipped" for run in skipped):
            # The jobs of a run that was skipped whole are not fetched.
            yield Result(READY, "skipped" + self._where(skipped[-1]), skipped[-1]["pipeline"], pattern, skipped[-1])
        elif not found:
            newest = {(run["pipeline"], run["lane"]): run for run in runs if run["outcome"] != "skipped"}
            candidates = [run for run in newest.values() if run["pipeline"] in homes or not homes]
            wants = details_of(candidates[::-1]) or self.witnesses.review_wants(self.commit)
            may_be_ours = reporter is None and any(run["is_fetchable"] for run in candidates)
            if reporter in ("config", "ci") or homes or may_be_ours:
                yield Result(UNKNOWN, "required, but has no result for this commit", job=pattern, wants=wants)
            else:
                yield Result(READY, NOT_SEEN, job=pattern, wants=wants if reporter is None else [])

    def _waiver(self, pipeline: str, job: str | None, members: list[list[str]] | None = None) -> str | None:
        """It may name a group of shards, or each failed job by either of its names. Only `*` covers an unknown job."""
        query = self.required.query
        today = (query.now - timedelta(seconds=1)).astimezone(query.config.timezone).date()
        for waiver in self.required.project.waivers:
            fits = matches(self.lineage.names["branch"], [waiver.branch]) and matches(pipeline, [waiver.pipeline])
            names_all = members and all(any(matches(name, [waiver.job]) for name in names) for names in members)
            covers = waiver.job == "*" or (job and (names_all or matches(job, [waiver.job])))
            if fits and covers and today <= waiver.expires:
                return f"{shorten(job, WHOLE_NAME) + ' ' if job else ''}waived until {waiver.expires} ({waiver.reason})"
        return None

    def _is_excused(self, run: Json) -> bool:
        failed = run.get("members") or []
        all_waived = all(self._waiver(run["pipeline"], item["job"], item["names"]) for item in failed)
        return bool(failed and all_waived and run["outcome"] == "failure" and run["has_details"] and run["work_passed"])

    @cached_property
    def notes(self) -> list[str]:
        """What would block, but does not."""
        notes = [
            f"{shorten(track.names['pipeline'], WHOLE_NAME)} no longer blocks: {why}"
            for track, why in self._retired.items()
        ]
        ended, required = defaultdict(list), self.required_tracks
        for track in self.tracks:
            for job, (*_, outage) in track.job_outages.items():
                is_news = outage.end and outage.end["created_at"] >= self.commit.at - NEWS_LASTS
                if is_news and outage.how == "mended":
                    ended["mended"].append(track.names["pipeline"])
                elif is_news and outage.left and job and track in required:
                    ended["left"].append(job)
            is_shown = track in required and track.verdicts
            ended["tolerated"] += sorted(track.tolerated & set(track.verdicts[-1]["failed"])) if is_shown else []
        ended["not seen"] = [result.job for result in self.results if result.reason == NOT_SEEN]
        most = {"not seen": len(ended["not seen"])}
        return notes + [
            f"{text}: {first_few(ended[how], width=WHOLE_NAME, most=most.get(how, 2))}"
            for how, text in _NOTES.items()
            if ended[how]
        ]


def _last_try(track: Track) -> Json:
    tried = (run for run in reversed(track.runs) if run["did_work"] is not False and not run["is_invalid"])
    return next(tried, None) or next(
        (run for run in reversed(track.runs) if run["outcome"] != "skipped"), track.runs[-1]
    )


def _is_green(track: Track) -> bool:
    return not track.is_red and _last_try(track)["outcome"] == "success"
