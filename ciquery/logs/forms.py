"""The forms in which a log comes, as plain lines, and a message for what is no log at all."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ciquery.core.text import shorten
from ciquery.logs.blocks import BLOCK_BYTES, LogError, NotALog, Read

_NOT_TEXT = {
    rb"PK\x03\x04": "a zip file where a log belongs; unpack it first.",
    rb"(?s).{257}ustar|BZh\d1AY|\xfd7zXZ|\x1f\x8b|7z\xbc": "an archive where a log belongs; unpack it first.",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|(?s:RIFF....WEBP)|%PDF-": "a picture or a PDF, not a log.",
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "UTF-32 text; save it as UTF-8.",
    rb"HTTP/[\d.]+ \d{3}|\{\s*\"message\"[^}]*\}\s*gh: ": "an API's answer, not a log.",
    rb"(?:[^\0]\0){4}|(?:\0[^\0]){4}": "probably UTF-16 without its byte order mark; save it as UTF-8.",
    rb"[^\n]{0,200}?[\0-\x06]": "binary data, not a log.",
    rb"(?i)\s*<(?:!doctype|html|head|body|\?xml|!--|h1>|title>)": "a web page or XML, not a log; save the raw log.",
}
_AZURE_JSON = re.compile(rb'\s*\{\s*"(?:count|value)"\s*:')
_ANY_JSON = re.compile(rb'\s*(?:\{\s*["}]|\[\s*[{"\]])')


def from_chunks(chunks: Iterator[bytes]) -> Read:
    return lambda _: next(chunks, b"")


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _lines_of_json(head: bytes, rest: Iterator[bytes]) -> bytes | None:
    """Azure gives a log as JSON unless it is asked for text. Returns None for a log whose lines are each JSON."""
    if _AZURE_JSON.match(head):
        lines = (_parsed(b"".join([head, *rest])) or {}).get("value")
        if not (lines and isinstance(lines, list) and all(isinstance(line, str) for line in lines)):
            raise NotALog("JSON that is cut, or holds no lines of a log.")
        return "\n".join(lines).encode(errors="replace")
    if (document := _parsed(head)) is None:
        return None
    message = document.get("message") if isinstance(document, dict) else None
    raise NotALog(f"an API's answer, not a log: {shorten(message, 120)}" if message else "JSON, not a log.")


def plain_text(read: Read) -> Read:
    """A reader of the log as UTF-8 text. It also takes Azure's JSON, and the UTF-16 that PowerShell saves."""
    chunks: Iterator[bytes] = iter(lambda: read(BLOCK_BYTES), b"")
    head = b""
    while len(head) < BLOCK_BYTES and (chunk := next(chunks, b"")):
        head += chunk
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not head.startswith(codecs.BOM_UTF32_LE):
        return plain_text(from_chunks(map(str.encode, codecs.iterdecode(chain([head], chunks), "utf-16", "replace"))))
    head = head.removeprefix(codecs.BOM_UTF8)
    if not head.strip():
        raise LogError("it is empty.")
    for start, problem in _NOT_TEXT.items():
        if re.match(start, head):
            raise NotALog(problem)
    if _ANY_JSON.match(head) and (lines := _lines_of_json(head, chunks)):
        return io.BytesIO(lines).read
    return from_chunks(chain([head], chunks))
