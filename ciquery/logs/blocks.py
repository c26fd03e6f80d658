"""A stream as blocks of whole lines, job by job, so that memory does not grow with a log or a line."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ciquery.core.errors import CiqueryError

Read = Callable[[int], bytes]
BLOCK_BYTES, MARGIN_BYTES, MAX_LINE_BYTES = 2**20, 2**16, 4_000
MAX_JOBS = 1_000
GH_PREFIX = rb"(?:\xef\xbb\xbf)?([^\t\n]{1,300})\t[^\t\n]{1,300}\t"
"""`gh run view --log` puts the job and the step before each line."""
_GH_LINE = re.compile(GH_PREFIX + rb"(?:\xef\xbb\xbf)?\d{4}-\d\d-\d\dT")


class LogError(CiqueryError):
    """A file that cannot be read as a log."""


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


def by_job(whole: Iterable[bytes]) -> Iterator[tuple[str | None, bytes]]:
    """The job is None but in the output of `gh run view --log`."""
    job, other_job, jobs = None, None, 0
    for number, block in enumerate(whole):
        start = 0
        found = other_job and other_job.search(b"\n" + block)
        first = _GH_LINE.match(block) if not number else found and _GH_LINE.match(block, found.start())
        while first:
            if first.start() > start:
                yield job, block[start : first.start()]
            if (jobs := jobs + 1) > MAX_JOBS:
                raise LogError(f"the output of more than {MAX_JOBS:,} jobs.")
            job, start = first[1].decode(errors="replace"), first.start()
            other_job = re.compile(rb"\n(?!(?:\xef\xbb\xbf)?%b\t)(?=%b)" % (re.escape(first[1]), _GH_LINE.pattern))
            found = other_job.search(block, start)
            first = found and _GH_LINE.match(block, found.end())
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
