"""What a source has read, on its way to the cache."""

from dataclasses import dataclass, field

from ciquery.schema import Row


@dataclass
class Batch:
    runs: list[Row] = field(default_factory=list)
    meta: dict[str, dict[str, Row]] = field(default_factory=dict)
    """Entries for the cache's `pipelines`, `workflows` and `requests`, by key."""

    def note(self, name: str, entries: dict[str, Row]) -> None:
        self.meta.setdefault(name, {}).update(entries)
