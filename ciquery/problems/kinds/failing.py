"""Jobs and pipelines that fail: they block a release, broke for everybody, or fail far too often."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from ciquery.core.text import duration, is_missing, matches, percent, plural, shorten
from ciquery.core.times import DAY, from_ms, to_ms
from ciquery.inference.guess import BRIEF_S, ENOUGH_CASES, MOST, NEARLY_ALL, NOTABLE_SHARE
from ciquery.metrics.causes import is_told, masked, telling_line
from ciquery.metrics.stats.bursts import MIN_PARTIES
from ciquery.model.rows import KEY_LANES
from ciquery.problems.course import Course, follow
from ciquery.problems.names import some_of
from ciquery.problems.problem import ANY, FAILING, Picture, Problem, bad_hours, bad_runs, filters_of
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Job, Place, Tries, failed_in, joined, marked, run_tries

MANY_TRIES = 20
"""So many show that a job mostly fails, even if they are all of one pull request."""
MAX_MESSAGE = 80
IDLE_AFTER = timedelta(days=30)
BLOCKS = "blocks a release"
_RUNS_OF = {"nightly": "nightly run", "pull_request": "pull request run", "merge_queue": "merge queue run"}


def so_many_of(tries: Tries, noun: str) -> str:
    """ "3 of 7 runs", or "all 7 runs"."""
    whole = plural(len(tries), noun)
    if tries.bad.all():
        return f"all {whole}" if len(tries) > 1 else f"its only {noun}"
    return f"{tries.bad.sum():,} of {whole}"


def _history(scope: Scope, course: Course, tries: Tries) -> str:
    """How this compares with the time before."""
    before = scope.before.within(tries)
    if course.was_there_before and not course.has_grown:
        verb = "has been failing" if scope.within(tries).bad.all() else "has failed often"
        return f", and {verb} {course.since_in_words(scope)}"
    return f" ({scope.period.unit} before: {before.bad.sum():,} of {len(before):,})" if len(before) else ""


def _bad_stretch(scope: Scope, course: Course, shown: Tries, noun: str) -> str:
    assert course.since and course.ended_at
    count = (
        f"{plural(len(shown), noun)} in a row"
        if shown.bad.all()
        else f"{shown.bad.sum():,} of {plural(len(shown), noun)}"
    )
    return f"after failing {count}" + (
        "" if scope.day(course.since) == scope.day(course.ended_at) else f" {course.since_in_words(scope)}"
    )


def _recovery(scope: Scope, course: Course, shown: Tries, noun: str) -> str:
    assert course.ended_at
    return f"recovered on {scope.day(course.ended_at)}, {_bad_stretch(scope, course, shown, noun)}"


def what_it_says(scope: Scope, run_keys: set[int], jobs: list[str]) -> str:
    """The message of most of these failures, or else their step."""
    own = [row for row in scope.failures if row["run_key"] in run_keys and row["stable_job"] in jobs]
    said = [telling_line(row["headline"], row["error"]) for row in own if is_told(row)]
    for message, count in Counter(map(masked, said)).most_common(1):
        example = next(line for line in said if masked(line) == message)
        if count > MOST * len(own) and 0 < len(example) <= MAX_MESSAGE:
            return f", mostly with “{example.rstrip('.')}”"
    for step, count in Counter(row["stable_step"] for row in own).most_common(1):
        if step and count > MOST * len(own):
            return f", mostly in the step “{shorten(step)}”"
    return ""


def _decided(tries: Tries) -> Tries:
    return tries[~tries.is_cancelled]


def _jobs_that_fail_most(scope: Scope, run_keys: set[int]) -> list[tuple[str, int]]:
    return sorted(
        Counter(job for key in run_keys for job in scope.failed_jobs[key]).items(), key=lambda one: (-one[1], one[0])
    )


def _is_idle(scope: Scope, row: Any) -> bool:
    """Nobody is waiting to release from such a branch."""
    runs = (own for place, own in scope.runs.items() if (place.project, place.branch) == (row.project, row.branch))
    is_in_use = any(own.at[-1] > to_ms(scope.query.now - IDLE_AFTER) for own in runs)
    return not is_in_use and not matches(row.branch, scope.query.project(row.project).trunk)


def blockers(scope: Scope) -> Iterator[Problem]:
    for _, own in scope.blockers.groupby(["project", "repo", "branch", "pipeline"], sort=False, dropna=False):
        row: Any = next(own.sort_values("since", kind="stable").itertuples())
        filters = filters_of(row, "pipeline", "branch")
        whole = scope.query.unfiltered().where(until=scope.period.end, lane=KEY_LANES, **filters)
        course = Course(None if is_missing(row.since) else row.since, is_start_known=not is_missing(row.last_good_sha))
        is_long_ago = row.since < scope.with_lookback.since
        places = run_tries(whole.where(since=course.since)) if is_long_ago else scope.runs
        parts = [
            one
            for place, one in places.items()
            if (*place[:2], place.branch) == (row.project, row.pipeline, row.branch)
        ]
        if not parts or not course.since or _is_idle(scope, row):
            continue
        tries = joined(parts)
        since = tries[tries.at >= to_ms(course.since)]
        # A cancelled run blocks too, if a job in it had failed.
        since = marked(since, since.bad | (since.seconds > 0))
        shown = now if (now := scope.within(since)).bad.any() else since
        jobs = list(own.sort_values(["since", "job"])["job"].dropna())
        # Only the jobs that began to fail first share that date.
        oldest = sorted(own.loc[own["since"] == row.since, "job"].dropna())
        subject = some_of([scope.names.of(row, job) for job in oldest], "job") or "it"
        verb = "have" if " and " in subject and oldest[1:] else "has"
        text = f"{BLOCKS}: {subject} {verb} been failing {course.since_in_words(scope)}"
        if since.bad.sum() <= 1:
            text = f"{BLOCKS}: {subject} failed on {scope.day(course.since)}"
        if later := [scope.names.of(row, job) for job in jobs if job not in oldest]:
            text += f", and {some_of(later, 'job', most=1)} later"
        if (own["last_bad_sha"] != own["sha"]).all():
            text += "; that was on an earlier commit, and there has been no pass since"
        picture = Picture(_decided(tries), f"Runs of {row.pipeline} on {row.branch}", "failed")
        yield Problem(
            "failures",
            FAILING,
            row.project,
            f"{row.pipeline} on {row.branch}",
            text,
            course,
            bad_runs(shown),
            picture,
            bad_hours(shown),
            pipelines=[row.pipeline],
            leading_jobs=jobs,
            filters=filters,
            blocks=2,
            repo=row.repo,
        )


def _aftermath(scope: Scope, jobs: list[Job], ended_at: datetime) -> str:
    after = joined(scope.jobs[job] for job in jobs)
    after = after[after.at > to_ms(ended_at)]
    if after.bad.sum() >= ENOUGH_CASES and after.bad.mean() > 2 * NOTABLE_SHARE:
        return f". That burst is over, but {percent(after.bad.mean())} of the tries since have failed too"
    return ", and then recovered"


def breakages(scope: Scope) -> Iterator[Problem]:
    for _, own in scope.breakages.groupby("cause"):
        rows: list[Any] = list(own.itertuples())
        members = {
            job: failed_in(tries, row.run_keys)
            for row in rows
            for job, tries in scope.jobs.items()
            if (job.project, job.pipeline, job.job_group) == (row.project, row.pipeline, row.job)
        }
        if not (members := {job: tries for job, tries in members.items() if tries.bad.any()}):
            continue
        goes_on, row, tries = own["ended_at"].isna().any(), rows[0], joined(members.values())
        course = Course(began := own["started_at"].min(), None if goes_on else own["ended_at"].max())
        shown = now if goes_on and (now := scope.within(tries)).bad.any() else tries
        run_keys, jobs = bad_runs(shown), [job.job for job in members]
        subject = some_of(list(map(scope.names.in_pipeline, rows)), "job", most=1)
        hit = f"{plural(len(run_keys), 'run')} on {plural(len(set(shown.party[shown.bad])), 'branch')}"
        if course.ended_at:
            lasted_s, first, last = (
                (course.ended_at - began).total_seconds(),
                scope.day(began),
                scope.day(course.ended_at),
            )
            text = f"failed {hit} " + (
                f"on {first}, for {duration(lasted_s)}" if first == last else f"from {first} to {last}"
            )
            text += what_it_says(scope, run_keys, jobs) + _aftermath(scope, list(members), course.ended_at)
        else:
            text = f"broke on {scope.day(began)}, and failed {hit} {scope.this_period}"
            text += what_it_says(scope, run_keys, jobs)
        picture = Picture(tries, f"Tries of {subject}", "failed in this breakage")
        yield Problem(
            "breakage",
            FAILING,
            row.project,
            subject,
            text,
            course,
            run_keys,
            picture,
            bad_hours(shown),
            pipelines=list(own["pipeline"].unique()),
            jobs=jobs,
            filters=filters_of(row, "pipeline", "job"),
            blocks=int(goes_on),
        )


def _job_mostly_fails(tries: Tries) -> bool:
    """One author's attempts to mend a pull request are no problem of the job."""
    failed = tries[tries.bad]
    is_general = len(tries) >= MANY_TRIES or len(set(failed.party)) >= MIN_PARTIES or failed.is_key_lane.sum() >= 3
    # In a nightly that is always red, nothing else would show that one more job has begun to fail.
    has_just_turned = 2 <= len(failed) < len(tries) and tries.bad[-len(failed) :].all() and failed.is_nightly.all()
    return bool((tries.bad.mean() > MOST and is_general) or has_just_turned)


def _harms_nobody(scope: Scope, shown: Tries) -> bool:
    """It does no real work, and its runs pass all the same."""
    failed = (own.run_key[own.bad] for own in scope.runs.values())
    return bool(np.median(shown.seconds) < BRIEF_S) and not any(
        np.isin(keys, shown.run_key[shown.bad]).any() for keys in failed
    )


def _has_left(scope: Scope, job: Job, tries: Tries) -> bool:
    """The pipeline has gone on without it, for ten runs in which it would have been expected."""
    times = np.unique(np.concatenate([own.at for other, own in scope.jobs.items() if other[:2] == job[:2]]))
    meanwhile, later = np.diff(times.searchsorted([tries.at[0] - 1, tries.at[-1], times[-1]], "right"))
    return bool(later * len(np.unique(tries.at)) / meanwhile >= 2 * ENOUGH_CASES and times[-1] - tries.at[-1] > 2 * DAY)


def failing_jobs(scope: Scope) -> Iterator[Problem]:
    for job, tries in scope.jobs.items():
        if found := follow(scope, tries, _job_mostly_fails):
            (course, shown), subject = found, scope.names.in_pipeline(job)
            if _harms_nobody(scope, shown):
                continue
            if course.ended_at:
                text = _recovery(scope, course, shown, "try")
            elif _has_left(scope, job, tries):
                course.ended_at, shown = (
                    from_ms(int(tries.at[-1])),
                    tries[tries.at >= to_ms(course.since or scope.period.start)],
                )
                text = f"has not run since {scope.day(course.ended_at)}, {_bad_stretch(scope, course, shown, 'try')}"
            else:
                branches = len(set(shown.party[shown.bad]))
                text = f"failed {so_many_of(shown, 'try')}" + (f" on {branches} branches" if branches > 1 else "")
                text += what_it_says(scope, bad_runs(shown), [job.job]) + _history(scope, course, tries)
            picture = Picture(tries, f"Tries of {subject}", "failed")
            yield Problem(
                "chronic",
                FAILING,
                job.project,
                subject,
                text,
                course,
                bad_runs(shown),
                picture,
                bad_hours(shown),
                pipelines=[job.pipeline],
                jobs=[job.job],
                filters=filters_of(job, "pipeline", "job"),
            )


def _most_to_blame(scope: Scope, place: Place, run_keys: set[int]) -> str:
    """The job that failed in most of these runs, as far as their jobs are known."""
    known = sum(bool(scope.failed_jobs[key]) for key in run_keys)
    for job, count in _jobs_that_fail_most(scope, run_keys)[:1]:
        name = scope.names.of(place, job)
        if count == len(run_keys):
            return f"; the job {name} failed{' each time' if count > 1 else ''}"
        if count >= 2:
            whole = "them" if known >= NEARLY_ALL * len(run_keys) else f"the {known:,} whose jobs are known"
            return f"; {name} failed in {count:,} of {whole}"
    return ""


def _pipeline_problem(scope: Scope, place: Place, tries: Tries, risen: Any) -> Problem | None:
    usual_rate = min(MOST, risen.failure_rate_before) if risen else MOST

    def fails_too_often(own: Tries) -> bool:
        """Where all code has been reviewed, little should fail. Failing pull requests are CI doing its job."""
        if place.lane in KEY_LANES:
            return bool(
                (own.bad.sum() >= 2 and own.bad.mean() >= NOTABLE_SHARE) or (place.lane == "nightly" and own.bad[-1])
            )
        limit = min(MOST, (risen.failure_rate_before + risen.failure_rate_after) / 2) if risen else MOST
        return bool(
            own.bad.mean() > limit and len(own) >= 2 * ENOUGH_CASES and len(set(own.party[own.bad])) >= MIN_PARTIES
        )

    if not (found := follow(scope, tries, fails_too_often)):
        return None
    (course, shown), noun = found, _RUNS_OF.get(place.lane, "run")
    subject = place.pipeline + (f" on {place.branch}" if place.branch else "")
    jobs = _jobs_that_fail_most(scope, bad_runs(shown))
    if course.ended_at:
        text = _recovery(scope, course, shown, noun)
    else:
        that_worked = " that did any work" if scope.idle_passes[place[:3]] > NOTABLE_SHARE * len(shown) else ""
        text = f"failed {so_many_of(shown, noun)}{that_worked}{_history(scope, course, tries)}"
        text += _most_to_blame(scope, place, bad_runs(shown))
    kind = "chronic" if course.was_there_before and shown.bad.mean() > MOST else "failures" if place.branch else "rate"
    return Problem(
        kind,
        FAILING,
        place.project,
        subject,
        text,
        course,
        bad_runs(shown),
        Picture(tries, f"{noun.capitalize()}s of {subject}", "failed"),
        bad_hours(shown),
        pipelines=[place.pipeline],
        leading_jobs=[job for job, count in jobs[:1] if count >= shown.bad.sum() / 3],
        filters=filters_of(place, "pipeline", "lane", "branch"),
        # Many failures of pull requests are their authors' own, and no fix of CI would spare them.
        other_losses=0 if place.branch else -min(round(usual_rate * len(shown)), int(shown.bad.sum())),
        remedy="A fix" if place.branch else "Finding such failures before the push",
        aside="" if course.ended_at else f". In all, {subject} failed {so_many_of(shown, noun)}",
    )


def failing_pipelines(scope: Scope) -> Iterator[Problem]:
    risen = scope.rate_changes.query("changed and change > 0")
    risen_at = {(row.project, row.pipeline, row.lane): row for row in risen.itertuples()}
    for place, tries in scope.runs.items():
        if not place.is_chore and place.lane != "other":
            yield from filter(None, [_pipeline_problem(scope, place, _decided(tries), risen_at.get(place[:3]))])


def cancelled_pipelines(scope: Scope) -> Iterator[Problem]:
    """One that never gets to its end tests nothing, though it never fails."""

    def never_passes(own: Tries) -> bool:
        return bool(own.bad.all() and own.is_cancelled.mean() > MOST and len(own) >= ENOUGH_CASES)

    for project, pipeline in dict.fromkeys(place[:2] for place in scope.runs if not place.is_chore):
        tries = joined(own for place, own in scope.runs.items() if place[:2] == (project, pipeline))
        tries = marked(tries, tries.bad | tries.is_cancelled)
        if found := follow(scope, tries, never_passes):
            course, shown = found
            cancelled = f"{'all' if shown.is_cancelled.all() else f'{shown.is_cancelled.sum():,}'} were cancelled"
            text = f"passed none of its {plural(len(shown), 'run')}: {cancelled}"
            if course.ended_at:
                text = f"passes again since {scope.day(course.ended_at)}, after its runs had mostly been cancelled"
            elif course.was_there_before:
                text += f". It has been so {course.since_in_words(scope)}"
            yield Problem(
                "chronic",
                ANY,
                project,
                pipeline,
                text,
                course,
                bad_runs(shown),
                Picture(tries, f"Runs of {pipeline}", "cancelled or failed"),
                bad_hours(shown),
                pipelines=[pipeline],
                filters=filters_of(Place(project, pipeline, "", None, False), "pipeline"),
                other_losses=len(shown),
                aside=f". {pipeline} passed none of its {plural(len(shown), 'run')}",
                predict_gain=lambda: "Until that is mended, it gives no results.",
            )
