"""Follows a cache from commit to commit, and hands each question the facts of one of them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import duckdb
import pyarrow as pa

from ciquery.cache.layout import Cache, raise_if_any
from ciquery.cache.snapshot import Overtaken, Snapshot, take_private_snapshot, take_snapshot
from ciquery.core.config import Config
from ciquery.core.errors import CiqueryError
from ciquery.query.connection import Connection, connect
from ciquery.query.explained import Explainer
from ciquery.query.facts import Facts, KeptFacts, LiveFacts, Result


@dataclass(eq=False)
class Reader:
    """Holds the facts of the cache's newest commit, and replaces them when the cache changes."""

    cache: Cache
    config: Config

    def __post_init__(self) -> None:
        self.explainer = Explainer(self.config)
        self._newest: Facts | None = None

    def _facts_of(self, snapshot: Snapshot) -> Facts:
        return KeptFacts(snapshot, self.config, self.explainer)

    def _is_current(self, snapshot: Snapshot) -> bool:
        return snapshot.is_current()

    def first_week_read(self, since: datetime | None) -> datetime | None:
        """From when on files are read, for a query with this `since`."""
        return since

    def read(self, action: Callable[[Facts], Result], pinned: Facts | None = None) -> Result:
        """Runs the action on the newest facts, or on the `pinned` ones.

        If a commit replaces a file that it reads, it runs once more on a copy of the files, so it never mixes old and
        new rows and always ends.
        """
        facts = pinned or self._newest
        if not pinned and facts and not self._is_current(facts.snapshot):
            facts = self._newest = None
        try:
            return self._run(action, facts.snapshot if facts else take_snapshot(self.cache), facts)
        except Overtaken:
            facts = self._newest
        if facts and facts.snapshot.is_private:
            return self._run(action, facts.snapshot, facts)
        return self._run(action, take_private_snapshot(self.cache), None)

    def _run(self, action: Callable[[Facts], Result], snapshot: Snapshot, facts: Facts | None) -> Result:
        try:
            if not facts:
                facts = self._newest = self._facts_of(snapshot)
            return action(facts)
        except duckdb.OutOfMemoryException:
            raise CiqueryError("That needs more memory than there is; narrow it with since or project.") from None
        except (duckdb.Error, pa.ArrowException, OSError):
            snapshot.raise_if_overtaken()
            raise_if_any(self.cache.damaged() or self.cache.damaged(thorough=True))
            raise


@dataclass(eq=False)
class LiveReader(Reader):
    """The reader for the process that writes the cache. It keeps no facts, and uses one thread."""

    applies_rules: bool = False
    """Whether to apply the rules of traits.py. Without them, no job is read until a query asks for one."""
    horizon: datetime | None = None
    """Weeks before it are read neither by rules nor by queries."""

    @cached_property
    def _connection(self) -> Connection:
        return connect(self.config, self.explainer).execute("SET threads = 1")

    def _facts_of(self, snapshot: Snapshot) -> Facts:
        facts = LiveFacts(snapshot, self.config, self._connection)
        if self.applies_rules:
            facts.apply_rules(self.horizon)
        return facts

    def _is_current(self, snapshot: Snapshot) -> bool:
        """Compares only the versions, which is quicker. The writer holds the lock, so nobody else changes the files."""
        return snapshot.version == self.cache.version()

    def first_week_read(self, since: datetime | None) -> datetime | None:
        return max(filter(None, (since, self.horizon)), default=None)
