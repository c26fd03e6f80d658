"""SQL functions that explain a job's stored log lines by today's rules."""

from collections.abc import Callable
from dataclasses import dataclass, field

import duckdb

from ciquery.core.config import Config
from ciquery.logs import Digest, Explanation, rules_with


@dataclass
class Explainer:
    """Explains stored logs, and remembers each explanation."""

    config: Config
    _known: dict[int, Explanation] = field(default_factory=dict)

    def explain(self, log: str) -> Explanation:
        key = hash(log)
        if key not in self._known:
            self._known[key] = Digest.from_text(log).explain(rules_with(self.config.log_rules))
        return self._known[key]

    def register(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Defines log_cause, log_excerpt and log_category. DuckDB calls them only if a query needs their result."""

        def part(name: str) -> Callable[[str], str]:
            return lambda log: getattr(self.explain(log), name) or ""

        for name, attribute in {"cause": "cause", "excerpt": "excerpt_text", "category": "category"}.items():
            connection.create_function(f"{name}_or_empty", part(attribute), ["VARCHAR"], "VARCHAR")
            connection.execute(f"CREATE MACRO log_{name}(log) AS nullif({name}_or_empty(log), '')")
