"""A sentence in pieces, some of which are links. Each piece stays plain text until a document writes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ciquery.core.text import MISSING, is_missing, one_line


@dataclass(frozen=True)
class Text:
    """A run of text that may be a link, or carry a tone: good, warn, bad, quiet, label, big or small."""

    text: str
    url: Any = None
    tone: str | None = None
    anchor: str | None = None
    """A heading of the page. Markdown, in which it may not be one, links to `url` instead."""


Inline = str | Text | None | Sequence["Inline"]


def pieces(inline: Inline) -> list[Text]:
    """The sentence as a flat list of pieces, each on one line and safe to print."""
    if isinstance(inline, list | tuple):
        return [piece for part in inline for piece in pieces(part)]
    if isinstance(inline, Text):
        return [replace(inline, text=_clean(inline.text))]
    return [Text(_clean(inline))]


def _clean(text: Any) -> str:
    return MISSING if is_missing(text) else one_line(f".{text}.")[1:-1]  # The dots keep spaces at the ends.


def plain_text(inline: Inline) -> str:
    return "".join(piece.text for piece in pieces(inline))
