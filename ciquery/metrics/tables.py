"""Which runs, jobs and steps are there?"""

import pandas as pd

from ciquery.core.errors import CiqueryError
from ciquery.query import Query
from ciquery.query.views import PUBLIC_COLUMNS, PUBLIC_SOURCES

_ROWS = "SELECT {columns} FROM {table} ORDER BY run_created_at, run_key{order}"
_ORDER = {"runs": "", "jobs": ", attempt, started_at, job_id", "steps": ", attempt, job_id, number"}


def table_rows(query: Query, table: str, max_rows: int | None) -> pd.DataFrame:
    if max_rows is not None:
        count = query.rows(f"SELECT count(*) AS n FROM {table}")[0]["n"]
        if count > max_rows:
            raise CiqueryError(
                f"That selects {count:,} {table}, more than {max_rows:,}. Narrow it with since, project, pipeline, job "
                "or step; summarise it with step_durations() or sql(); or pass max_rows=None if you have the memory."
            )
    return query.frame(_ROWS.format(columns=PUBLIC_COLUMNS[table], table=PUBLIC_SOURCES[table], order=_ORDER[table]))
