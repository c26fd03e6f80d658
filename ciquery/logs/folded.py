"""A script may print a test program's whole output on one line, as a Python list or string."""

import re

MAX_LINES, MAX_BYTES = 300, 1_500
_FOLDED = re.compile(rb"""\[ (?:RUN     | FAILED )[ ]\][^\n]{0,4000}?(?:\\n|['"], b?['"])""")
_FOLD = re.compile(rb"""(?:\\r)?(?:(?:\\n)?['"](?:, b?['"]|\]?\s*$)|\\n)|(?:^|(?<=[ :]))\[b?['"]""")
_COLOUR = re.compile(rb"\\x1b\[[0-9;]*m")
_ENDS_WELL = re.compile(rb"\[ +(?:OK|SKIPPED) +\]")


def unfolded(line: bytes) -> list[bytes]:
    """Its parts, without those of the tests that passed. There are none if it is an ordinary line."""
    if b"'" not in line or not _FOLDED.search(line):
        return []
    parts: list[bytes] = []
    started_at = 0
    for part in _FOLD.split(_COLOUR.sub(b"", line)):
        if part.startswith(b"[ RUN "):
            started_at = len(parts)
        parts.append(part[:MAX_BYTES])
        if _ENDS_WELL.match(part):
            del parts[started_at:]
    return parts[:MAX_LINES]
