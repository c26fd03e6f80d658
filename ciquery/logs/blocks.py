"""A stream as blocks of whole lines, job by job, so that memory does not grow with a log or a line."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from ciquery.core.errors import CiqueryError

Read = Callable[[int], bytes]
BLOCK_BYTES = 2**20
MARGIN_BYTES = 2**16
"""A window has about this much context before and after its new part."""
MAX_LINE_BYTES = 4_000
MAX_JOBS = 1_000
_BYTE_ORDER_MARK = rb"(?:\xef\xbb\xbf)?"
_GAP = rb"(?:\t| {2,}| (?=Set up job|UNKNOWN STEP))"
_STARTS_WITH_TIME = re.compile(_BYTE_ORDER_MARK + rb"\d{4}-\d\d-\d\dT")
GH_PREFIX = re.compile(
    _BYTE_ORDER_MARK
    + rb"(\S[^\t\n]{0,299}?)%b\S[^\t\n]{0,300}?[\t ](?=%b)" % (_GAP, _STARTS_WITH_TIME.pattern + rb"[\d:]{8}\.\d{7}Z")
)
"""`gh run view --log` puts the job and the step before each line. A terminal turns its tabs into spaces."""
MAX_PROMPT_LINES = 3


class LogError(CiqueryError):
    """A file that cannot be read as a log."""


class NotALog(LogError):
    """What stands in a log's place, such as an error page."""


def blocks(read: Read) -> Iterator[bytes]:
    """The stream in blocks that end with a line's end. If a line outgrows a block, only its start is kept."""
    rest = b""
    is_skipping = has_lines = False
    while chunk := read(BLOCK_BYTES):
        if is_skipping:
            line_end = chunk.find(b"\n")
            is_skipping = line_end < 0
            chunk = b"" if is_skipping else chunk[line_end:]
        chunk = rest + chunk
        end = chunk.rfind(b"\n") + 1
        rest = chunk[end:]
        if len(rest) > BLOCK_BYTES:
            rest = rest[:MAX_LINE_BYTES]
            is_skipping = True
        if end:
            has_lines = True
            yield chunk[:end]
    if not has_lines and rest.count(b"\r") > 1:
        raise LogError("its lines end with carriage returns alone; save it with line feeds.")
    if rest:
        yield rest + b"\n"


def _first_gh_line(block: bytes) -> re.Match[bytes] | None:
    """The prefix of the first line that `gh` wrote, if it wrote this.

    A copy from a terminal may begin with the prompt.
    """
    starts = accumulate((len(line) + 1 for line in block.split(b"\n", MAX_PROMPT_LINES)[:-1]), initial=0)
    for start in starts:
        if _STARTS_WITH_TIME.match(block, start):
            return None
        if found := GH_PREFIX.match(block, start):
            return found
    return None


def by_job(all_blocks: Iterable[bytes]) -> Iterator[tuple[str | None, bytes]]:
    """The blocks, cut where another job begins, each with its job's name. Only `gh run view --log` gives names."""
    job = None
    other_job = None  # It finds the next line that is not of the current job.
    jobs = 0
    for number, block in enumerate(all_blocks):
        start = 0
        if number == 0:
            prefix = _first_gh_line(block)
        else:
            found = other_job and other_job.search(b"\n" + block)
            prefix = found and GH_PREFIX.match(block, found.start())
        while prefix:
            if job is not None and prefix.start() > start:
                yield job, block[start : prefix.start()]
                start = prefix.start()
            jobs += 1
            if jobs > MAX_JOBS:
                raise LogError(f"the output of more than {MAX_JOBS:,} jobs.")
            job = prefix[1].decode(errors="replace")
            other_job = re.compile(
                rb"\n(?!%b%b%b)(?=%b)" % (_BYTE_ORDER_MARK, re.escape(prefix[1]), _GAP, GH_PREFIX.pattern)
            )
            found = other_job.search(block, prefix.start())
            prefix = found and GH_PREFIX.match(block, found.end())
        yield job, block[start:]


class Window(NamedTuple):
    """`data[start:end]` is new. What lies around it gives its lines their context."""

    data: bytes
    start: int
    end: int
    is_last: bool


def windows(job_blocks: Iterable[bytes]) -> Iterator[Window]:
    """One job's blocks as overlapping windows, so that each line is new in exactly one of them."""
    data, start = b"", 0
    for block in job_blocks:
        if len(data) - start > 2 * MARGIN_BYTES and len(data) + len(block) - start > 1.5 * BLOCK_BYTES:
            end = data.index(b"\n", len(data) - MARGIN_BYTES) + 1
            yield Window(data, start, end, is_last=False)
            kept = data.index(b"\n", end - MARGIN_BYTES) + 1
            data, start = data[kept:], end - kept
        data += block
    yield Window(data, start, len(data), is_last=True)
