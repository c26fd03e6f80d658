"""Decoding files, and writing names and numbers for people."""

import difflib
import json
import re
from collections.abc import Iterable
from typing import Any

import re2

from ciquery.core.errors import CiqueryError

MISSING = "n/a"
WHOLE_NAME = 120
"""The width, in characters, at which any reasonable name is shown whole."""
MATCHER_BYTES = 32 * 2**20
_TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_CONTROL_OR_BIDI = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")
_ODD_SPACES = str.maketrans({"\xa0": " ", "\u202f": " ", "\u2009": " ", "\u200b": "", "\ufeff": ""})


def decode(raw: bytes) -> str:
    """Read UTF-8, or the UTF-16 that Windows PowerShell writes, with or without a byte-order mark."""
    try:
        return raw.decode(json.detect_encoding(raw)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise CiqueryError(f"not UTF-8 or UTF-16 text (byte {error.start}); save it as UTF-8") from None


def linear_options(**settings: Any) -> Any:
    options = re2.Options()
    for name, value in ({"log_errors": False} | settings).items():
        setattr(options, name, value)
    return options


def linear_regex(pattern: str | bytes, **settings: Any) -> Any:
    """Compiles a pattern for untrusted text with RE2, which takes linear time whatever the pattern."""
    try:
        return re2.compile(pattern, linear_options(**settings))
    except re2.error as error:
        raise re.error(error.args[0].decode(errors="replace")) from None


def pattern_set(patterns: Iterable[str]) -> Any:
    """An RE2 set. Its `Match` tries all patterns in one pass, and returns the indexes of those found, or None."""
    matcher = re2.Set.SearchSet(linear_options(max_mem=MATCHER_BYTES, never_capture=True, never_nl=True))
    for pattern in patterns:
        matcher.Add(pattern)
    matcher.Compile()
    return matcher


def plain_spaces(text: str) -> str:
    """Undo the special spaces that copying from a browser leaves."""
    return text.translate(_ODD_SPACES)


def printable(text: str) -> str:
    """Text that cannot steer a terminal or break out of its line."""
    return _CONTROL_OR_BIDI.sub(" ", _TERMINAL_ESCAPE.sub("", text))


def one_line(value: object) -> str:
    return printable(str(value)).strip()


def shorten(value: object, width: int = 60) -> str:
    """Cut from the middle, because CI names tend to differ at their ends."""
    text = one_line(value)
    if len(text) <= width:
        return text
    tail = (width - 1) // 2
    return f"{text[: width - 1 - tail]}…{text[-tail:]}"


def first_few(names: list[Any], separator: str = ", ", width: int = 60, most: int = 3) -> str:
    """The first `most` names, each shortened to `width`, and then how many more there are."""
    more = f"{separator}and {len(names) - most:,} more" if len(names) > most else ""
    return separator.join(shorten(name, width) for name in names[:most]) + more


def listed(names: list[str], noun: str, most: int = 2) -> str:
    """Whole names if they are few and short, and else their number."""
    if len(names) > most or len("".join(names)) > WHOLE_NAME:
        return plural(len(names), noun)
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def spoken(name: object) -> str:
    """A lane or a column, in words."""
    return str(name).replace("_", " ")


def is_missing(value: Any) -> bool:
    """True for None, NaN, NaT and NA, without importing pandas."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def duration(seconds: Any) -> str:
    """236 -> 3m56s."""
    if is_missing(seconds):
        return MISSING
    minutes, rest = divmod(round(abs(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    sign = "-" if round(seconds) < 0 else ""
    if hours >= 48:
        return f"{sign}{hours // 24}d{hours % 24:02}h"
    if hours:
        return f"{sign}{hours}h{minutes:02}m"
    return f"{sign}{minutes}m{rest:02}s" if minutes else f"{sign}{rest}s"


def percent(share: Any) -> str:
    if is_missing(share):
        return MISSING
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def amount(number: Any) -> str:
    """A number for people: with one decimal if it is below 10 and not whole, and else rounded."""
    if is_missing(number):
        return MISSING
    if 0 < number < 0.05:
        return "<0.1"
    return f"{number:,.1f}" if abs(number) < 9.95 and number != int(number) else f"{number:,.0f}"


def plural(count: Any, noun: str) -> str:
    if count == 1:
        return f"{amount(count)} {noun}"
    if noun == "try":
        return f"{amount(count)} tries"
    ending = "es" if noun.endswith(("ch", "sh", "ss")) else "s"
    return f"{amount(count)} {noun}{ending}"


def short_sha(sha: Any) -> str:
    return MISSING if is_missing(sha) else one_line(sha)[:7]


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence for an error that names the nearest known name, or an empty text if none is near."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.5)
    return f" Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else ""


class Exact(str):
    """A name in which `*` is just a star."""


def pattern_regex(patterns: Iterable[str]) -> str:
    """Names match exactly, but for `*`, which matches anything. Python and DuckDB both read the result."""
    escaped = (
        re.sub(r"[\\.+?^$|()\[\]{}]", r"\\\g<0>", name).replace("*", r"\*" if isinstance(name, Exact) else ".*")
        for name in patterns
    )
    return "(?s)" + ("|".join(escaped) or r"[^\s\S]")


def matches(name: str, patterns: Iterable[str]) -> bool:
    return re.fullmatch(pattern_regex(patterns), name) is not None
