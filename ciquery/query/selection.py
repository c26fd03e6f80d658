"""A cache with filters applied: what every metric starts from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ciquery.cache import Cache
from ciquery.core.config import Config, Project
from ciquery.core.errors import UsageError
from ciquery.core.text import Exact, matches, suggest
from ciquery.core.times import Moment, from_ms, parse_moment, to_ms
from ciquery.model.ledger import Ledger
from ciquery.model.rows import Json
from ciquery.query import source_names
from ciquery.query.connection import Connection, to_arrow, to_frame, to_large_arrow
from ciquery.query.declared import Declared
from ciquery.query.facts import Facts, KeptFacts, LiveFacts, Result
from ciquery.query.filters import NAME_FILTERS, Filters, filtered_views
from ciquery.query.reader import LiveReader, Reader
from ciquery.query.user_sql import run_user_sql
from ciquery.query.views import Views

if TYPE_CHECKING:
    import pandas as pd

MAX_REMEMBERED = 24
"""`Query.shared` remembers this many results. A report needs fewer."""
_PUSHES = """
    SELECT repo, sha, min(created_at) AS at FROM all_runs WHERE head_branch = $name AND sha IS NOT NULL
    AND created_at IS NOT NULL AND (event = 'push' OR trigger IN ('release', 'create'))
    GROUP BY ALL ORDER BY 3 DESC, 1"""


@dataclass(frozen=True)
class Query:
    """Runs SQL as written, against `runs`, `jobs`, `steps` and the other views of facts.sql and views.sql."""

    _reader: Reader
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The patterns of each name filter that is set, such as "pipeline"."""
    since: datetime | None = None
    until: datetime | None = None
    _pinned: Facts | None = None
    """The facts to stay with, while the cache moves on."""
    _is_restartable: bool = False
    """Set within `at_one_commit`, which starts its whole action again if a commit overtakes it."""

    @staticmethod
    def on(root: Path, config: Config) -> "Query":
        return Query(Reader(Cache(root), config))

    @staticmethod
    def live(root: Path, config: Config, applies_rules: bool = False, horizon: datetime | None = None) -> "Query":
        """For the process that writes the cache. See `LiveReader`."""
        return Query(LiveReader(Cache(root), config, applies_rules, horizon))

    def at_one_commit(self, action: Callable[["Query"], Result]) -> Result:
        """Runs an action whose queries must all see the same rows, whatever a sync commits meanwhile."""
        return self._read(lambda facts: action(replace(self, _pinned=facts, _is_restartable=True)))

    def pinned(self) -> "Query":
        """A query that stays with the present runs and jobs. It moves on only for steps or logs that are gone."""
        return replace(self, _pinned=self._facts)

    def _read(self, action: Callable[[Facts], Result]) -> Result:
        if self._pinned and self._is_restartable:
            return action(self._pinned)
        return self._reader.read(action, self._pinned)

    @property
    def _facts(self) -> Facts:
        return self._read(lambda facts: facts)

    @property
    def config(self) -> Config:
        return self._reader.config

    @property
    def cache(self) -> Cache:
        return self._reader.cache

    @property
    def catalog(self) -> list[Json]:
        """The cache's pipelines with their sources and projects. `catalog.resolve` describes the entries."""
        return self._facts.catalog

    @property
    def ledgers(self) -> dict[str, Ledger]:
        return self._facts.ledgers

    @property
    def declared(self) -> Declared:
        """The jobs that the workflow files of the selected pipelines declare."""
        return {
            (project, pipeline): jobs
            for (project, pipeline), jobs in self._facts.declared.items()
            if self.accepts("project", project) and self.accepts("pipeline", pipeline)
        }

    @property
    def has_steps(self) -> bool:
        """Whether the selected weeks hold any step. Imported history often has none."""
        return bool(self.rows("SELECT 1 FROM stored_steps LIMIT 1"))

    @property
    def has_only_jobs(self) -> bool:
        """Whether the selection has jobs, but none of them has a step."""
        query = self.without("step")
        return not query.rows("SELECT 1 FROM steps LIMIT 1") and bool(query.rows("SELECT 1 FROM jobs LIMIT 1"))

    def meta(self, name: str) -> Json:
        """The entries of one of the cache's JSON files. Do not change them."""
        return self._facts.meta(name)

    @property
    def simulated_until(self) -> int | None:
        """The end of the sample history; None for real data."""
        return (self._pinned.snapshot.header if self._pinned else self.cache.header()).get("simulated_until")

    @property
    def clock(self) -> datetime:
        """The present time. For the sample history, that is the time at which it ends."""
        end = self.simulated_until
        return datetime.now(UTC) if end is None else from_ms(end)

    @property
    def now(self) -> datetime:
        """The moment of which the selection speaks: `until` or the `clock`, whichever is earlier."""
        return min(self.clock, self.until) if self.until else self.clock

    def chores(self) -> set[tuple[str, str]]:
        """The project and name of each chore, going by the selected weeks.

        It works only on a live query, and does not need that to apply the rules.
        """
        facts = self._facts
        assert isinstance(facts, LiveFacts)
        return facts.inference(self.since).chores()

    def guesses(self) -> list[Json]:
        """What the rules decided of jobs, steps and pipelines."""
        return self._read(lambda facts: [*facts.guesses, *facts.step_names["guesses"]])

    @property
    def guessed_trunks(self) -> dict[str, str]:
        """The branch that is guessed to be the trunk, for each project that needs such a guess."""
        return {entry["project"]: entry["guessed_trunk"] for entry in self.catalog if entry["guessed_trunk"]}

    def project(self, name: str) -> Project:
        """The project's config, with the guessed trunk if there is one."""
        project = self.config.project(name)
        guessed = self.guessed_trunks.get(name)
        return project.model_copy(update={"trunk": (Exact(guessed),)}) if guessed else project

    def project_of(self, source: str) -> str:
        return source_names.project_of(source, self.config, self.catalog)

    def where(self, **filters: Any) -> "Query":
        """The same query with these filters replaced. None leaves a filter as it is."""
        names = dict(self.names)
        moments: dict[str, Any] = {}
        for key, value in filters.items():
            if key not in Filters.__annotations__:
                raise TypeError(f"Unknown filter {key!r}.{suggest(key, Filters.__annotations__)}")
            if value is not None and key in NAME_FILTERS:
                values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
                names[key] = tuple(item if isinstance(item, str) else str(item) for item in values)
            elif value is not None:
                moments[key] = replace(self, names=names)._moment(value)
        if len(moments) == 2 and moments["since"] > moments["until"]:
            raise UsageError(f"since ({filters['since']}) is after until ({filters['until']}).")
        return replace(self, names=names, **moments)

    def _moment(self, value: Moment) -> datetime:
        """The time that a value of `since` or `until` names. It may also be the name of a tag."""
        try:
            return parse_moment(value, self.clock, self.config.timezone)
        except UsageError:
            tag = self.tag(str(value))
            if tag and tag["at"]:
                return tag["at"]
            raise

    def tags(self, name: str) -> dict[str, Json]:
        """For each repository that has the tag: its `sha`, and when it was pushed (`at`) if that started a run.

        A run does not say that its ref is a tag, so a branch of that name is taken for one.
        """
        looked_up = {item["source"]: item for item in self.meta("tags").values() if item["name"] == name}
        looked_up = {repo: item for repo, item in looked_up.items() if self.accepts("project", self.project_of(repo))}
        pushed: dict[str, Json] = {}
        for row in self.unfiltered().where(project=self.names.get("project")).rows(_PUSHES, name=name):
            item = looked_up.get(row["repo"])  # A tag can be moved, before it was looked up or after.
            if not item or row["sha"] == item["sha"] or to_ms(row["at"]) > item["seen_at"]:
                pushed.setdefault(row["repo"], row)
        return pushed | {repo: item | {"at": None} for repo, item in looked_up.items() if repo not in pushed}

    def tag(self, name: str) -> Json | None:
        """The tag as `tags` gives it, in the repository where it was pushed last."""
        return next(iter(self.tags(name).values()), None)

    def with_release_tag(self, name: str) -> "Query":
        """A query whose config names this as a release tag, so that the runs which it started are judged too."""
        project_names = {*self.config.projects, *(entry["project"] for entry in self.catalog)}
        projects = {key: self.config.project(key) for key in project_names}
        selected = (project for key, project in projects.items() if self.accepts("project", key))
        if all(matches(name, project.release_tags) for project in selected):
            return self
        tagged = {
            key: project.model_copy(update={"release_tags": (*project.release_tags, name)})
            for key, project in projects.items()
        }
        reader = replace(self._reader, config=self.config.model_copy(update={"projects": tagged}))
        return replace(self, _reader=reader, _pinned=None, _is_restartable=False)

    def with_filters_of(self, other: "Query") -> "Query":
        return replace(self, names=other.names, since=other.since, until=other.until)

    def without(self, *keys: str) -> "Query":
        names = {key: value for key, value in self.names.items() if key not in keys}
        moments: dict[str, Any] = {key: None for key in keys if key in ("since", "until")}
        return replace(self, names=names, **moments)

    def unfiltered(self) -> "Query":
        return replace(self, names={}, since=None, until=None)

    def accepts(self, key: str, name: str | None) -> bool:
        """Whether the filter `key` lets this name through. This is for rows that do not come from SQL."""
        return key not in self.names or (name is not None and matches(name, self.names[key]))

    @property
    def _views(self) -> Views:
        return filtered_views(self.names, self.since, self.until)

    def _select(self, sql: str, parameters: dict[str, Any], run: Callable[[Connection, str, Json], Result]) -> Result:
        """SQL reads a parameter as `$name`, or as the table `name` if it is an Arrow table."""
        tables = {name: value for name, value in parameters.items() if isinstance(value, pa.Table)}
        values = {name: value for name, value in parameters.items() if name not in tables}

        def run_with_values(connection: Connection, statement: str) -> Result:
            return run(connection, statement, values)

        since = self._reader.first_week_read(self.since)
        return self._read(lambda facts: facts.select(sql, self._views, since, self.until, run_with_values, **tables))

    def frame(self, sql: str, **parameters: Any) -> "pd.DataFrame":
        return self._select(sql, parameters, to_frame)

    def table(self, sql: str, **parameters: Any) -> pa.Table:
        """As `fetch`, for a large result. It needs less memory, but plans the query twice."""
        return self._select(sql, parameters, to_large_arrow)

    def fetch(self, sql: str, **parameters: Any) -> pa.Table:
        return self._select(sql, parameters, to_arrow)

    def rows(self, sql: str, **parameters: Any) -> list[Json]:
        return self.fetch(sql, **parameters).to_pylist()

    def shared(self, compute: Callable[["Query"], Result], keep: bool = False) -> Result:
        """A costly result that several metrics ask for. It is worked out once for these filters. Do not change it.

        With `keep`, a result on the whole history is also kept between processes. It must then be plain JSON.
        """

        def recall(query: Query) -> Result:
            name = repr((compute.__module__, compute.__name__, self._views))
            facts = query._facts
            if name in facts.remembered:
                result = facts.remembered.pop(name)
            elif keep and not self.since and not self.until:
                result = facts.kept_result(name, partial(compute, query))
            else:
                result = compute(query)
            facts.remembered[name] = result  # It goes last, so the first is the one that was used longest ago.
            if len(facts.remembered) > MAX_REMEMBERED:
                del facts.remembered[next(iter(facts.remembered))]
            return result

        return self.at_one_commit(recall)

    def user_sql(self, sql: str) -> "pd.DataFrame":
        def run(facts: Facts) -> "pd.DataFrame":
            assert isinstance(facts, KeptFacts)
            return run_user_sql(facts, self._views, self.since, self.until, sql)

        return self._read(run)
