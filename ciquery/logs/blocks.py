"""A stream as blocks of whole lines, job by job, so that memory does not grow with a log or a line."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from ciquery.core.errors import CiqueryError

Read = Callable[[int], bytes]
BLOCK_BYTES, MARGIN_BYTES, MAX_LINE_BYTES = 2**20, 2**16, 4_000
MAX_JOBS = 1_000
_MARK, _GAP = rb"(?:\xef\xbb\xbf)?", rb"(?:\t| {2,}| (?=Set up job|UNKNOWN STEP))"
_OWN_TIME = re.compile(_MARK + rb"\d{4}-\d\d-\d\dT")
GH_PREFIX = re.compile(
    _MARK + rb"(\S[^\t\n]{0,299}?)%b\S[^\t\n]{0,300}?[\t ](?=%b)" % (_GAP, _OWN_TIME.pattern + rb"[\d:]{8}\.\d{7}Z")
)
"""`gh run view --log` puts the job and the step before each line. A terminal turns its tabs into spaces."""
MAX_PROMPT_LINES = 3


class LogError(CiqueryError):
    """A file that cannot be read as a log."""


class NotALog(LogError):
    """What stands in a log's place, such as an error page."""


def blocks(read: Read) -> Iterator[bytes]:
    """Of a line that outgrows a block, only the start is kept."""
    rest, is_skipping, has_lines = b"", False, False
    while chunk := read(BLOCK_BYTES):
        if is_skipping and (chunk := chunk[chunk.find(b"\n") :] if b"\n" in chunk else b""):
            is_skipping = False
        end = (chunk := rest + chunk).rfind(b"\n") + 1
        if len(rest := chunk[end:]) > BLOCK_BYTES:
            rest, is_skipping = rest[:MAX_LINE_BYTES], True
        if end:
            has_lines = True
            yield chunk[:end]
    if not has_lines and rest.count(b"\r") > 1:
        raise LogError("its lines end with carriage returns alone; save it with line feeds.")
    if rest:
        yield rest + b"\n"


def _first_gh_line(block: bytes) -> re.Match[bytes] | None:
    """A copy from a terminal may begin with the prompt."""
    starts = accumulate((len(line) + 1 for line in block.split(b"\n", MAX_PROMPT_LINES)[:-1]), initial=0)
    for start in starts:
        if _OWN_TIME.match(block, start):
            return None
        if found := GH_PREFIX.match(block, start):
            return found
    return None


def by_job(whole: Iterable[bytes]) -> Iterator[tuple[str | None, bytes]]:
    """The job is None but in the output of `gh run view --log`."""
    job, other_job, jobs = None, None, 0
    for number, block in enumerate(whole):
        start = 0
        found = other_job and other_job.search(b"\n" + block)
        first = _first_gh_line(block) if not number else found and GH_PREFIX.match(block, found.start())
        while first:
            if job is not None and first.start() > start:
                yield job, block[start : first.start()]
                start = first.start()
            if (jobs := jobs + 1) > MAX_JOBS:
                raise LogError(f"the output of more than {MAX_JOBS:,} jobs.")
            job = first[1].decode(errors="replace")
            other_job = re.compile(rb"\n(?!%b%b%b)(?=%b)" % (_MARK, re.escape(first[1]), _GAP, GH_PREFIX.pattern))
            found = other_job.search(block, first.start())
            first = found and GH_PREFIX.match(block, found.end())
        yield job, block[start:]


class Window(NamedTuple):
    """`data[start:end]` is new. What lies around it gives its lines their context."""

    data: bytes
    start: int
    end: int
    is_last: bool


def windows(own: Iterable[bytes]) -> Iterator[Window]:
    data, start = b"", 0
    for block in own:
        if len(data) - start > 2 * MARGIN_BYTES and len(data) + len(block) - start > 1.5 * BLOCK_BYTES:
            end = data.index(b"\n", len(data) - MARGIN_BYTES) + 1
            yield Window(data, start, end, False)
            kept = data.index(b"\n", end - MARGIN_BYTES) + 1
            data, start = data[kept:], end - kept
        data += block
    yield Window(data, start, len(data), True)
