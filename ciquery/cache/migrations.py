"""How the rows of an older format become today's. A query applies this as it reads; the next write saves it."""

from ciquery.cache.masking import masking_select

# Formats 1 and 2 left these facts to each query. The providers' `rows.py` and `settle.py` now store them.
_JOBS_3 = """
    SELECT * REPLACE (outcome <> 'skipped' AND coalesce(finished_at < created_at, false) AS is_copy) FROM {jobs}"""
_RUNS_3 = r"""
    SELECT * EXCLUDE (queued, is_unstarted) REPLACE (
        CASE WHEN queued.base <> '' THEN 'merge_queue'
             WHEN trigger = 'scheduleForced' THEN 'schedule' ELSE event END AS event,
        coalesce(nullif(queued.base, ''), branch) AS branch,
        coalesce(pr_number, try_cast(queued.number AS BIGINT)) AS pr_number,
        is_unstarted AS never_started,
        has_details OR (attempt = 1 AND is_unstarted) IS true AS has_details,
        rerun OR run_key IN (SELECT run_key FROM {jobs}
                             WHERE attempt = 1 AND outcome <> 'skipped' AND finished_at < created_at) AS rerun)
    FROM (SELECT *,
                 regexp_extract(if(provider = 'azure', head_branch, NULL), '^gh-readonly-queue/(.+)/pr-(\d+)-',
                                ['base', 'number']) AS queued,
                 if(provider = 'github', conclusion = 'skipped',
                    reported_outcome = 'cancelled' AND reported_started_at IS NULL) AS is_unstarted
          FROM {runs})"""

MIGRATIONS: dict[int, dict[str, str]] = {
    3: {"runs": _RUNS_3, "jobs": _JOBS_3},
    4: {table: masking_select(table) for table in ("runs", "jobs", "steps")},
}  # fmt: skip
"""By the format that it leads to: a SELECT for each table that changes. New columns and tables need none.

`{runs}`, `{jobs}` and `{steps}` stand for the tables before the change, with all of today's columns. A SELECT may see
only one week of them. It must do no harm to rows that it has changed already, as a cache without a header counts as
format 1.
"""


def migrated(stored: dict[str, str], stored_format: int) -> dict[str, str]:
    """Takes the SQL that reads each table as it is stored, and returns the SQL that reads it in today's format."""
    for leads_to, changes in sorted(MIGRATIONS.items()):
        if leads_to > stored_format:
            before = {table: f"({sql})" for table, sql in stored.items()}
            stored = stored | {table: sql.format(**before) for table, sql in changes.items()}
    return stored
