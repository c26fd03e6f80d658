"""Tells which rule a line falls under."""

import functools
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator
from importlib.resources import files
from typing import Any, NamedTuple

from ciquery.core.config import LogRule
from ciquery.core.text import linear_regex, pattern_set

ERROR_MARK = "##[error]"
SEARCHED_WEIGHT = 50
"""A lighter cause can only win near the failure, where every line is read anyway."""
# What a wrapper puts before a tool's own words. Each part is short, so this takes constant time.
_PREFIX = re.compile(
    r"""(?:\s{0,200}+(?:
        \#\#\[error\] | \d{1,4}>(?=\S|\s\s) | │ | nox\ >
      | (?: \#\d{1,4}(?:\ \d{1,5}\.\d{1,3})? | \d{1,5}\.\d{3} | \d{1,5}:            # Docker, CTest
          | \[(?!error|warn|fatal|info|debug|notice|command)[a-z][\w:.@/-]{0,60}\]:?  # Ant, workers, ranks
          | \[[\ \d]{2}\d%\](?=\ [A-Z]{4}) | \(\w{1,40}\ pid=\d{1,9}\)
          | \[?(?:\d{4}[-/]\d\d[-/]\d\d[T\ ])?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?Z?\]?
          | [a-z][\w.-]{0,60}[-_]\d{1,2}\ {1,40}\|                                    # Compose
          | [@\w/.-]{1,60}[:\ ](?:test|build|lint|typecheck)[\w:-]{0,20}:             # monorepos
        )(?=\s|$))){0,4}\s*""",
    re.VERBOSE,
)
PLAIN = LogRule(match=("",), weight=12)


class Line(NamedTuple):
    number: int
    text: str


class Tagged(NamedTuple):
    number: int
    text: str
    rule: LogRule
    pattern: Any
    opener: "Tagged | None"
    """The line that began the section which this one is in."""

    def has(self, group: str) -> bool:
        return self.pattern is not None and f"<{group}>" in self.pattern.pattern

    def captured(self, group: str) -> str | None:
        return self.pattern.search(own_words(self.text))[group] if self.has(group) else None


def own_words(text: str) -> str:
    return _PREFIX.sub("", text, count=1)


class Rules:
    def __init__(self, rules: Collection[LogRule]) -> None:
        self._patterns = [(rule, linear_regex(pattern)) for rule in rules for pattern in rule.match]
        self._all = pattern_set(pattern for rule in rules for pattern in rule.match)
        self._matching = functools.lru_cache(50_000)(self._match)
        self.searched = [rule for rule in rules if rule.opens or _is_searched(rule)]
        """Those that are looked for all through a log."""

    def _match(self, text: str) -> list[tuple[LogRule, Any]]:
        return [self._patterns[index] for index in sorted(self._all.Match(own_words(text)) or ())]

    def tag(self, lines: Iterable[Line]) -> Iterator[Tagged]:
        opener = None
        for number, text in lines:
            section = opener and opener.rule.opens
            fitting = (pair for pair in self._matching(text) if pair[0].within in (None, section))
            rule, pattern = next(fitting, (PLAIN, None))
            yield (tagged := Tagged(number, text, rule, pattern, opener))
            if tagged.rule.opens:
                opener = tagged._replace(opener=None)


def _is_searched(rule: LogRule) -> bool:
    return rule.role != "noise" and (rule.role != "cause" or rule.weight >= SEARCHED_WEIGHT)


@functools.lru_cache(4)
def rules_with(own: tuple[LogRule, ...] = ()) -> Rules:
    """The user's rules come first."""
    built_in = tomllib.loads(files("ciquery.logs").joinpath("rules.toml").read_text(encoding="utf-8"))
    return Rules([*own, *map(LogRule.model_validate, built_in["log_rules"])])
