"""Tells work that only moved from time that was gained or lost.

Work has moved if, at the same moment, jobs or steps beside it came, went or changed the other way by about as much.
A job that comes or goes also dates the change exactly.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ciquery.inference.guess import MOST, NOTABLE_SHARE
from ciquery.metrics.slowdowns.causes import ODDS_IF_RELATED, WINDOW, Cause, Clue
from ciquery.metrics.slowdowns.changes import Change
from ciquery.metrics.slowdowns.series import SampledRun, SampledRuns
from ciquery.model.rows import Json
from ciquery.query import Query

MIN_RUNS = 3
"""A job or step counts as having come or gone only with this many runs on each side."""
BALANCE = 2 / 3
"""Work has moved only if the opposite changes make up for at least this share of a change."""
MAX_GROWTH = 10
"""New work that is so many times as long as what was saved is no move."""
_EXCEPTION_SHARE = 0.002
"""Any run may have or lack a job with this chance, so that no likelihood is zero."""
_PARTS = """
    SELECT project, pipeline, job, step, list(run_key) AS run_keys, list(seconds) AS seconds
    FROM (SELECT project, pipeline, job_group AS job, {step} AS step, run_key,
                 coalesce(sum(duration_s) FILTER (outcome = 'success'), 'NaN') AS seconds
          FROM {table} SEMI JOIN near USING (run_key) WHERE outcome <> 'skipped' AND NOT is_gate {only} GROUP BY ALL)
    GROUP BY ALL ORDER BY ALL"""
_JOBS = _PARTS.format(table="jobs", step="NULL", only="")
_STEPS = _PARTS.format(
    table="named_steps", step="stable_step", only="AND NOT is_group AND list_contains($jobs::TEXT[], job_group)"
)
Parts = dict[str, dict[int, float]]
"""For each job of a pipeline, or each step of a job: its seconds in each run that has it, or NaN if it did not pass."""


class Flip(NamedTuple):
    """A job or step that came or went."""

    name: str
    size_s: float
    """Its usual seconds, which are negative if it went."""
    clue: Clue


def _flip(name: str, seconds: dict[int, float], runs: list[SampledRun]) -> Flip | None:
    """Tests whether a job or step came or went: most runs on one side of a moment have it, and few on the other."""
    is_there = np.array([run.run_key in seconds for run in runs])
    durations = (seconds.get(run.run_key, math.nan) for run in runs)
    passes = [duration for duration in durations if not math.isnan(duration)]
    if len(runs) < 2 * MIN_RUNS or is_there.all() or not passes:
        return None
    counts = np.array([np.arange(1, len(runs)), np.arange(len(runs) - 1, 0, -1)])  # Before and after each place.
    hits = np.array([is_there.cumsum()[:-1], is_there.sum() - is_there.cumsum()[:-1]])
    shares = (hits / counts).clip(_EXCEPTION_SHARE, 1 - _EXCEPTION_SHARE)
    best = int((hits * np.log(shares) + (counts - hits) * np.log1p(-shares)).sum(axis=0).argmax())
    share = shares[:, best : best + 1]
    if share.min() > NOTABLE_SHARE or share.max() <= MOST or counts[:, best].min() < MIN_RUNS:
        return None
    fits = (hits * np.log(share) + (counts - hits) * np.log1p(-share)).sum(axis=0)
    clue = Clue(np.array([run.at for run in runs]), np.array([run.run_key for run in runs]), fits)
    return Flip(name, float(np.sign(share[1, 0] - share[0, 0]) * np.median(passes)), clue)


def _peer_group(run: SampledRun) -> tuple[str, str, str, str | None]:
    """Runs are compared within one pipeline and lane and, in a key lane, within one branch."""
    return run.project, run.pipeline, run.lane, run.branch if run.is_key_lane else None


@dataclass
class _Surroundings:
    """The runs around each cause, with their jobs and steps."""

    runs: dict[Cause, list[SampledRun]]
    parts: dict[tuple[str, str, str | None], Parts]
    """By project, pipeline and job: that job's steps. With None for the job: the pipeline's jobs."""

    @staticmethod
    def of(query: Query, causes: list[Cause], all_runs: SampledRuns) -> "_Surroundings":
        decided = defaultdict(list)
        for run in sorted(all_runs.values(), key=lambda run: (run.at, run.run_key)):
            if run.has_details and run.outcome in ("success", "failure"):
                decided[_peer_group(run)].append(run)
        runs = {}
        for cause in causes:
            seen = _largest(cause).leader
            peers = decided[_peer_group(all_runs[seen.series.run_keys[seen.index]])]
            start = min(seen.span[0], cause.moment) - WINDOW
            end = max(seen.span[1], cause.moment) + WINDOW
            runs[cause] = [run for run in peers if start <= run.at <= end]
        run_keys = {run.run_key for around in runs.values() for run in around}
        near = pa.table({"run_key": pa.array(run_keys, pa.int64())})
        jobs = [subject.job for cause in causes for subject in cause.subjects if subject.step]
        all_jobs = query.without("job", "step")
        rows = all_jobs.rows(_JOBS, near=near)
        if jobs:
            rows += all_jobs.rows(_STEPS, near=near, jobs=jobs)
        parts: dict[tuple[str, str, str | None], Parts] = defaultdict(dict)
        for row in rows:
            parent = row["project"], row["pipeline"], row["job"] if row["step"] else None
            parts[parent][row["step"] or row["job"]] = dict(zip(row["run_keys"], row["seconds"], strict=True))
        return _Surroundings(runs, parts)

    def flips(self, cause: Cause, job: str | None) -> list[Flip]:
        """The steps of this job that came or went with the cause. Without a job, the pipeline's jobs that did."""
        subject = _largest(cause).subject
        runs_with_job = self.parts[subject.project, subject.pipeline, None].get(subject.job or "", {})
        runs = [run for run in self.runs[cause] if run.run_key in runs_with_job]
        flips = (_flip(*part, runs) for part in self.parts[subject.project, subject.pipeline, job].items())
        return [flip for flip in flips if flip and cause.odds_of_coinciding([flip.clue]) >= ODDS_IF_RELATED]

    def totals(self, cause: Cause, others: list[Cause]) -> Json:
        """The columns for the median runner time and length of the passed runs before and after the cause.

        Each side reaches only to the pipeline's next change of a similar or larger size.
        """
        subject = _largest(cause).subject
        jobs = self.parts[subject.project, subject.pipeline, None].values()
        passed = [run for run in self.runs[cause] if run.run_s is not None]
        size_s = abs(_size_in(cause, subject.pipeline))
        bounds = [other.moment for other in others if abs(_size_in(other, subject.pipeline)) >= MOST * size_s]
        start = max((moment for moment in bounds if moment < cause.moment), default=0)
        end = min((moment for moment in bounds if moment > cause.moment), default=np.inf)
        sides = {"before": (start, cause.moment), "after": (cause.moment, end)}
        totals: Json = {}
        for side, (since, until) in sides.items():
            runs = [run for run in passed if since <= run.at < until]
            if runs:
                sums = [np.nansum([job.get(run.run_key, 0) for job in jobs]) for run in runs]
                totals[f"total_{side}_s"] = float(np.median(sums))
                totals[f"run_{side}_s"] = float(np.median([run.run_s or 0 for run in runs]))
        return totals


def _largest(cause: Cause) -> Change:
    """The cause's largest change of a job or step or, if it has none, of a pipeline."""
    return max(cause.changes, key=lambda change: (change.subject.job is not None, abs(change.size_s)))


def _size_in(cause: Cause, pipeline: str) -> float:
    """How many seconds the cause adds to this pipeline's jobs and steps."""
    return sum(change.size_s for change in cause.changes if change.subject.job and change.subject.pipeline == pipeline)


def _find_move(cause: Cause, others: list[Cause], around: _Surroundings) -> list[Cause]:
    """Marks the cause if its work moved. Returns those of the others that turn out to be its other half."""
    subject = _largest(cause).subject
    size_s = _size_in(cause, subject.pipeline)
    for job in (subject.job, None) if subject.step else (None,):
        flips = around.flips(cause, job)
        if BALANCE <= -sum(flip.size_s for flip in flips) / size_s <= MAX_GROWTH:
            cause.add([], [flip.clue for flip in flips])
            cause.moved = {"moved_with": [flip.name for flip in flips if flip.size_s * size_s < 0]}
            return []
    for other in others:
        is_as_large = BALANCE <= -_size_in(other, subject.pipeline) / size_s <= 1 / BALANCE
        if is_as_large and cause.odds_of_coinciding(other.clues) >= ODDS_IF_RELATED:
            cause.moved = {
                "moved_with": [part.step if part.job == subject.job else part.job for part in other.subjects]
            }
            cause.add(other.changes, other.clues)
            return [other]
    return []


def with_moves(query: Query, causes: list[Cause], runs: SampledRuns) -> list[Cause]:
    """Marks the causes whose work only moved, and joins two causes that are the two halves of one move."""
    of_jobs = [cause for cause in causes if _largest(cause).subject.job is not None]
    if not of_jobs:
        return causes
    around = _Surroundings.of(query, of_jobs, runs)
    absorbed: list[Cause] = []

    def neighbours(cause: Cause) -> list[Cause]:
        project = cause.subjects[0].project
        return [
            other
            for other in of_jobs
            if other is not cause and other not in absorbed and other.subjects[0].project == project
        ]

    for cause in of_jobs:
        if cause not in absorbed:
            absorbed += _find_move(cause, [other for other in neighbours(cause) if not other.moved], around)
    for cause in (cause for cause in of_jobs if cause.moved):
        cause.moved |= around.totals(cause, neighbours(cause))
    return [cause for cause in causes if cause not in absorbed]
