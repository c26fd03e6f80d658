"""Tells which rule a line falls under."""

import functools
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from ciquery.core.config import LEVELS, LogRule
from ciquery.core.text import linear_regex, pattern_set

ERROR_MARK = "##[error]"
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
PLAIN = LogRule(match=("",), name="a step's last words", level="plain")
"""The rule of a line that no other rule matches."""
BOUNDARIES = ("pass", "retry", "start", "verdict")
"""The roles of the lines that part one test's or one try's output from the next."""


class Line(NamedTuple):
    number: int
    text: str


class Origin(NamedTuple):
    """An entry of origins.toml."""

    name: str
    blames: str
    match: Sequence[str]
    rank: int
    level: str | None = None
    overrules: bool = False

    @property
    def is_trouble(self) -> bool:
        """Whether it blames the infrastructure or a time limit, and so can explain later failures."""
        return self.blames in ("infrastructure", "timeout")


class Tagged(NamedTuple):
    """A line with the rule and the origin that it falls under."""

    number: int
    text: str
    rule: LogRule
    pattern: Any
    opener: "Tagged | None"
    """The line that began the section which this one is in."""
    origin: Origin | None
    weight: int

    @property
    def is_trouble(self) -> bool:
        return self.origin is not None and self.origin.is_trouble

    @property
    def blames(self) -> str | None:
        if self.rule.certain and not self.is_trouble:
            return "code"
        return self.origin.blames if self.origin else None

    def has(self, group: str) -> bool:
        """Whether the pattern that matched has a group of this name."""
        return self.pattern is not None and f"<{group}>" in self.pattern.pattern

    def captured(self, group: str) -> str | None:
        return self.pattern.search(own_words(self.text))[group] if self.has(group) else None


def own_words(text: str) -> str:
    """The line without the prefixes that wrappers, such as Docker or CTest, put before a tool's output."""
    return _PREFIX.sub("", text, count=1)


def _weight(text: str, rule: LogRule, origin: Origin | None) -> int:
    """How much a line tells of the failure.

    A line that the runner marks weighs at least as much as an error. So does trouble in a line that a rule matches.
    """
    is_marked = text.startswith(ERROR_MARK)
    if rule.role not in ("cause", "verdict"):
        return LEVELS["error"] if is_marked else 0
    levels = ["error"] if is_marked and rule.role == "cause" else []
    if origin and origin.level:
        levels.append(origin.level)
    elif origin and origin.is_trouble:
        levels.append("vague" if rule is PLAIN else "error")
    return max([rule.weight, *(LEVELS[level] for level in levels)])


class Rules:
    """All the rules and origins, compiled. The user's rules come first, and no origin overrules them."""

    def __init__(self, own: Collection[LogRule], built_in: list[LogRule], origins: list[Origin]) -> None:
        self._patterns = [(rule, pattern) for rule in (*own, *built_in) for pattern in rule.match]
        self._own_patterns = sum(len(rule.match) for rule in own)
        self._all = pattern_set(pattern for _, pattern in self._patterns)
        self._origins = [origin for origin in origins for _ in origin.match]
        self._all_origins = pattern_set(pattern for origin in origins for pattern in origin.match)
        self._meaning = functools.lru_cache(50_000)(self._work_out_meaning)
        trouble = tuple(pattern for origin in origins if origin.is_trouble for pattern in origin.match)
        self.searched = [rule for rule in (*own, *built_in) if rule.opens or _is_searched(rule)]
        """The rules that are looked for all through a log."""
        self.searched.append(LogRule(match=trouble))

    def _work_out_meaning(self, text: str, section: str | None) -> tuple[LogRule, Any, Origin | None, int]:
        words = own_words(text)
        places = (at for at in sorted(self._all.Match(words) or ()) if self._patterns[at][0].within in (None, section))
        place = next(places, None)
        if place is None:
            rule, pattern = PLAIN, None
        else:
            rule, source = self._patterns[place]
            pattern = _compiled(source)
        is_own = place is not None and place < self._own_patterns
        origin = None if is_own or rule.role in ("pass", "start", "progress") else self.origin(words)
        if origin and origin.is_trouble and pattern and "<test>" in pattern.pattern:  # A test may be named for trouble.
            origin = self.origin(words.replace(pattern.search(words)["test"] or "", ""))
        return rule, pattern, origin, _weight(text, rule, origin)

    def origin(self, words: str) -> Origin | None:
        found = self._all_origins.Match(words)
        return self._origins[min(found)] if found else None

    def tag(self, lines: Iterable[Line]) -> Iterator[Tagged]:
        opener = None
        for number, text in lines:
            rule, pattern, origin, weight = self._meaning(text, opener and opener.rule.opens)
            tagged = Tagged(number, text, rule, pattern, opener, origin, weight)
            yield tagged
            if rule.opens:
                opener = tagged._replace(opener=None)


_compiled = functools.cache(linear_regex)


def _is_searched(rule: LogRule) -> bool:
    """Whether to look for the rule all through a log.

    A light cause only wins near the failure, which is read anyway.
    """
    return rule.role in BOUNDARIES or (rule.role == "cause" and rule.weight > LEVELS["summary"])


def _entries(name: str) -> dict[str, Any]:
    return tomllib.loads(files("ciquery.logs").joinpath(name).read_text(encoding="utf-8"))


@functools.lru_cache(4)
def rules_with(own: tuple[LogRule, ...] = ()) -> Rules:
    """The built-in rules, with the user's own before them."""
    origins = [
        Origin(**entry | {"match": (entry["match"],) if isinstance(entry["match"], str) else entry["match"]}, rank=rank)
        for rank, entry in enumerate(_entries("origins.toml")["origins"])
    ]
    return Rules(own, [LogRule.model_validate(entry) for entry in _entries("rules.toml")["log_rules"]], origins)
