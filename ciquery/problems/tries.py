"""The results of runs and jobs, in the order of time, in which each kind looks for its problems."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ciquery.metrics.causes import BRANCH_OF_RUN
from ciquery.metrics.stats.bursts import MIN_PARTIES
from ciquery.query import Query

FAILURES_AFTER_REVIEW = 3
"""So many failures show a problem on the trunk, on a release branch or at night."""
Tries = Any
"""A NumPy record array, the oldest try first. `tries.bad` is a column, and `tries[tries.bad]` a selection.

Every try has `at` (its run's creation, in milliseconds), `run_key`, `bad` (at first: it failed) and `seconds`.
Runs and jobs have `party`, a number for the branch or pull request, and `is_key_lane` (on the trunk, on a release
branch or at night). Runs also have `is_cancelled` and `never_started`, and jobs `attempt`, `is_nightly` and
`timed_out`.
"""
_RUNS = f"""
    SELECT project, pipeline, lane, if(is_key_lane, branch, NULL) AS branch, is_chore,
           list(epoch_ms(created_at)) AS at, list(run_key) AS run_key, list(outcome = 'failure') AS bad,
           list(coalesce(if(outcome = 'failure', lost_s, failed_s), 0)) AS seconds,
           list(party) AS party, list(is_key_lane) AS is_key_lane, list(outcome = 'cancelled') AS is_cancelled,
           list(outcome = 'failure' AND (jobless IS true OR conclusion IS NOT DISTINCT FROM 'startup_failure'))
               AS never_started
    FROM (SELECT *, {BRANCH_OF_RUN} AS party FROM runs)
    LEFT JOIN (SELECT run_key, sum(duration_s) FILTER (outcome = 'failure') AS failed_s, sum(duration_s) AS lost_s
               FROM jobs WHERE outcome IN ('failure', 'cancelled') GROUP BY ALL)
    USING (run_key)
    WHERE outcome IN ('success', 'failure', 'cancelled') AND did_work IS NOT false AND created_at IS NOT NULL
    GROUP BY ALL ORDER BY 1, 2, 3, 4"""
_JOBS = f"""
    SELECT project, pipeline, stable_job AS job, min(job_group) AS job_group,
           list(epoch_ms(run_created_at)) AS at, list(run_key) AS run_key, list(outcome = 'failure') AS bad,
           list(coalesce(duration_s, 0)) AS seconds, list(party) AS party, list(attempt) AS attempt,
           list(is_key_lane) AS is_key_lane, list(lane = 'nightly') AS is_nightly,
           list(timed_out IS true AND NOT never_served) AS timed_out
    FROM jobs JOIN (SELECT run_key, is_key_lane, {BRANCH_OF_RUN} AS party FROM all_runs WHERE NOT is_chore)
    USING (run_key)
    WHERE outcome IN ('success', 'failure') AND NOT is_gate AND NOT is_refusal
      AND run_created_at IS NOT NULL
    GROUP BY project, pipeline, stable_job ORDER BY 1, 2, 3"""


class Place(NamedTuple):
    """A pipeline in one lane. Only on the trunk, on release branches and at night does it have one branch."""

    project: str
    pipeline: str
    lane: str
    branch: str | None
    is_chore: bool


class Job(NamedTuple):
    """A job by its stable name. Its `job_group` is the name that it shares with its other shards."""

    project: str
    pipeline: str
    job: str
    job_group: str


def tries_of(**columns: Any) -> Tries:
    """Makes tries from columns of equal length, and puts them in order."""
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    order = np.lexsort([arrays[name] for name in ("attempt", "run_key", "at") if name in arrays])
    return np.rec.fromarrays(
        [array[order] for array in arrays.values()], [(name, array.dtype) for name, array in arrays.items()]
    )


def _grouped(query: Query, sql: str, key: Any) -> dict[Any, Tries]:
    """Each row of the query has the fields of the `key`, and a list for each column of its tries."""
    table = query.fetch(sql)
    lists = [name for name in table.column_names if name not in key._fields]
    return {
        key(**names): tries_of(**{name: table[name][row].values.to_numpy(zero_copy_only=False) for name in lists})
        for row, names in enumerate(table.select(key._fields).to_pylist())
    }


def run_tries(query: Query) -> dict[Place, Tries]:
    """Runs that did their work. `seconds` are those of the failed jobs and, in a failed run, the cancelled ones."""
    return _grouped(query, _RUNS, Place)


def job_tries(query: Query) -> dict[Job, Tries]:
    """Each attempt of each job that does real work, in all lanes."""
    return _grouped(query, _JOBS, Job)


def decided(runs: Tries) -> Tries:
    """The runs that passed or failed."""
    return runs[~runs.is_cancelled]


def pass_rate(runs: Tries) -> float:
    """Of the runs that passed or failed, the share that passed. It is 0 if there are none."""
    has_failed = decided(runs).bad
    return float((~has_failed).sum() / max(len(has_failed), 1))


def bad_branches(tries: Tries) -> int:
    """On how many branches or pull requests a try was bad."""
    return len(set(tries.party[tries.bad]))


def hits_more_than_authors(tries: Tries) -> bool:
    """A few authors' attempts to mend their own pull requests are no problem of CI."""
    return bool(bad_branches(tries) >= MIN_PARTIES or tries.is_key_lane[tries.bad].sum() >= FAILURES_AFTER_REVIEW)


def has_turned_bad(tries: Tries, least: int) -> bool:
    """Whether good tries came first, and then nothing but bad ones, at `least` so many."""
    count = int(tries.bad.sum())
    return bool(least <= count < len(tries) and tries.bad[-count:].all())


def joined(parts: Iterable[Tries]) -> Tries:
    """All these tries as one array, in order."""
    whole = np.concatenate(list(parts))
    return whole[np.lexsort((whole["run_key"], whole["at"]))].view(np.recarray)


def marked(tries: Tries, bad: Any) -> Tries:
    """The same tries, with another idea of which are bad."""
    tries = tries.copy()
    tries.bad = bad
    return tries


def failed_in(tries: Tries, run_keys: Iterable[int]) -> Tries:
    """The same tries, of which only the failures in these runs are bad."""
    return marked(tries, tries.bad & np.isin(tries.run_key, list(run_keys)))
