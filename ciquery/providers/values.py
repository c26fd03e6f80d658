"""Checked reading of single values from a provider's JSON."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ciquery.core.errors import CiqueryError
from ciquery.core.secrets import without_secrets

MAX_MESSAGE_CHARS = 2000


class ShapeError(CiqueryError):
    """The input can be read, but is not what the API sends."""


@contextmanager
def expecting(what: str) -> Iterator[None]:
    """Turns the errors of reading unexpected JSON into a `ShapeError`. `what` names the thing that is read."""
    try:
        yield
    except KeyError as error:
        raise ShapeError(f"{what} lacks the field {error}.") from None
    except (AttributeError, IndexError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise ShapeError(f"{what} has a value of the wrong kind ({str(error)[:120]}).") from None


def text(value: Any) -> str | None:
    """Reads a text or a whole number as text. An empty text gives None."""
    if isinstance(value, str):
        # JSON can carry half of a surrogate pair, which parquet cannot.
        return (value if value.isascii() else value.encode(errors="replace").decode()) or None
    if value is None:
        return None
    # Some tools write every number as a float.
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    raise TypeError(f"{value!r:.40} is not text")


def identifier(value: Any) -> str:
    """Reads an id as text, which must not be empty."""
    result = text(value)
    if result is None:
        raise ValueError("an id is empty")
    return result


def count(value: Any, default: int = 1, most: int = 2**31 - 1) -> int:
    """Reads a whole number from 0 to `most`. By default, that is what fits a 32-bit column."""
    number = default if value is None else int(value)
    if not 0 <= number <= most:
        raise ValueError(f"{value!r:.40} is out of range")
    return number


def attempt_number(value: Any) -> int:
    return count(value, most=10_000) or 1


def message(lines: list[Any]) -> str | None:
    """Error messages as one text, without the people and credentials that they name."""
    joined = "\n".join(dict.fromkeys(filter(None, map(text, lines))))
    return without_secrets(joined[: 2 * MAX_MESSAGE_CHARS])[:MAX_MESSAGE_CHARS] or None
