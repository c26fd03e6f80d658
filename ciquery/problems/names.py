"""What a sentence calls a job."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ciquery.core.labels import job_names
from ciquery.core.text import plural
from ciquery.query import Query

MAX_LISTED = 90
_JOBS = "SELECT DISTINCT project, pipeline, stable_job, job_group FROM jobs WHERE outcome <> 'skipped'"


@dataclass
class JobNames:
    """The shortest names that tell the jobs of each pipeline apart."""

    query: Query

    @cached_property
    def _by_pipeline(self) -> dict[tuple[str, str], dict[str, str]]:
        jobs = defaultdict[tuple[str, str], set[str]](set)
        for row in self.query.rows(_JOBS):
            jobs[row["project"], row["pipeline"]] |= {row["stable_job"], row["job_group"]}
        return {key: job_names(own) for key, own in jobs.items()}

    def of(self, row: Any, job: str | None = None) -> str:
        """The short name of the row's job, or of another `job` of its pipeline."""
        full_name = job or row.job
        short_names = self._by_pipeline.get((row.project, row.pipeline), {})
        return short_names.get(full_name) or job_names([*short_names, full_name])[full_name]

    def in_pipeline(self, row: Any) -> str:
        name = self.of(row)
        return name if name.startswith(row.pipeline) else f"{name} in {row.pipeline}"

    def of_one_variant(self, row: Any) -> str:
        """Like `in_pipeline`, for figures that are of this job alone, though others go by the same name."""
        name = self.in_pipeline(row)
        return f"{name} (one of its {len(twins)} variants)" if len(twins := self.twins(row)) > 1 else name

    def twins(self, row: Any) -> list[str]:
        """The jobs that go by the same name, with the row's own."""
        short_names = self._by_pipeline.get((row.project, row.pipeline), {})
        own_name = self.of(row)
        return sorted({row.job, *(job for job, name in short_names.items() if name == own_name)})


def some_of(names: list[str], noun: str, most: int = 2) -> str:
    """The first names, and how many others there are: "a, b and 3 other jobs"."""
    names = list(dict.fromkeys(names))
    is_short = len(names) <= most and sum(map(len, names)) <= MAX_LISTED
    shown = names if is_short else names[: max(most - 1, 1)]
    if others := len(names) - len(shown):
        shown = [*shown, plural(others, f"other {noun}")]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))
