"""A script may print a test program's whole output on one line, as a Python list or string."""

import re

MAX_LINES = 300
MAX_BYTES = 1_500
_FOLDED = re.compile(rb"""\[ (?:RUN     | FAILED )[ ]\][^\n]{0,4000}?(?:\\n|['"], b?['"])""")
_FOLD = re.compile(rb"""(?:\\r)?(?:(?:\\n)?['"](?:, b?['"]|\]?\s*$)|\\n)|(?:^|(?<=[ :]))\[b?['"]""")
_COLOUR = re.compile(rb"\\x1b\[[0-9;]*m")
_ENDS_WELL = re.compile(rb"\[ +(?:OK|SKIPPED) +\]")


def unfolded(line: bytes) -> list[bytes]:
    """The lines that were folded into this one, without those of passed tests. An ordinary line gives none."""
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
