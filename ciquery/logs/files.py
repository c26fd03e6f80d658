"""Opens what people save logs as: plain text, gzip, or the zip of a whole run."""

import gzip
import io
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import IO, Any

from ciquery.logs.blocks import BLOCK_BYTES, LogError, NotALog, Read
from ciquery.logs.digest import Digest, digests
from ciquery.logs.forms import from_chunks, plain_text
from ciquery.logs.rules import Rules

MAX_UNPACKED_BYTES = 512 * 2**20
MAX_MEMBERS = 20_000
MIN_LOG_BYTES = 6
"""The file of a step that printed nothing may hold a byte order mark and a line's end."""
_TIMED = re.compile(
    rb"(?:(?:[^\n{\[].*\n){0,3}?(?:[^\n{\[].{0,600}?)?|[^{]{0,3}\{[^\[{]*\[\s*\")\d{4}-\d\d-\d\dT[\d:]{8}\.\d{7}Z "
)
_GZIP_START = b"\x1f\x8b"
_ZIP_STARTS = (b"PK\3\4", b"PK\5\6")
_ENCRYPTED_FLAG = 1
_NUMBERED = re.compile(r"-?(\d{1,12})_(.*)\.txt")
_FIRST_STEP = re.compile(r"(?i)1_(?:Set up|Initialize)")


class TooLarge(LogError):
    def __init__(self) -> None:
        super().__init__(
            f"more than {MAX_UNPACKED_BYTES // 2**20} MB when unpacked; unpack it yourself if it is a log."
        )


def limited(read: Read) -> Read:
    """A reader that raises TooLarge once it has given more than MAX_UNPACKED_BYTES."""
    left = MAX_UNPACKED_BYTES

    def read_within_limit(size: int) -> bytes:
        nonlocal left
        chunk = read(size)
        left -= len(chunk)
        if left < 0:
            raise TooLarge
        return chunk

    return read_within_limit


def _named(name: str, read: Read, rules: Rules) -> list[tuple[str, Digest]]:
    found = digests(read, rules)
    return [(name if len(found) == 1 else f"{name}: {digest.job}", digest) for digest in found]


def _jobs_in(archive: zipfile.ZipFile) -> dict[str, list[zipfile.ZipInfo]]:
    """The files of each job in a run's zip, which has a file for each job, or a folder of steps, or both."""
    members = [
        member
        for member in archive.infolist()
        if member.file_size >= MIN_LOG_BYTES and not re.search(r"(^|/)(\.|__MACOSX)", member.filename)
    ]
    if len(members) > MAX_MEMBERS or any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
        raise LogError(f"a zip file with a password, or with more than {MAX_MEMBERS:,} files.")
    paths = {member: PurePosixPath(member.filename.replace("\\", "/")) for member in members}
    numbered = {member: match for member in members if (match := _NUMBERED.fullmatch(paths[member].name))}
    jobs_with_one_file = {paths[member].parent / match[2] for member, match in numbered.items()}
    # Steps count from 1, and the first sets up the job. Any other folder is one in which the zip was packed again.
    folders_of_steps = jobs_with_one_file | {
        paths[member].parent for member in numbered if _FIRST_STEP.match(paths[member].name)
    }
    jobs: dict[str, list[zipfile.ZipInfo]] = {}
    for member in sorted(numbered, key=lambda member: int(numbered[member][1])):
        folder = paths[member].parent
        is_step = bool(folder.parts) and folder in folders_of_steps
        if not is_step or folder not in jobs_with_one_file:
            jobs.setdefault(str(folder) if is_step else member.filename, []).append(member)
    jobs = jobs or {member.filename: [member] for member in members}
    if sum(member.file_size for files in jobs.values() for member in files) > MAX_UNPACKED_BYTES:
        raise TooLarge
    return jobs


def _joined(archive: zipfile.ZipFile, members: Iterable[zipfile.ZipInfo]) -> Read:
    def chunks() -> Iterator[bytes]:
        for member in members:
            with archive.open(member) as file:
                read = plain_text(file.read)
                while chunk := read(BLOCK_BYTES):
                    yield chunk

    return from_chunks(chunks())


def _read_zip(name: str, file: IO[bytes], rules: Rules) -> list[tuple[str, Digest]]:
    with tempfile.TemporaryFile() as copy:
        if not file.seekable():
            shutil.copyfileobj(file, copy)
        with zipfile.ZipFile(file if file.seekable() else copy) as archive:
            if not (jobs := _jobs_in(archive)):
                raise LogError("a zip file without logs.")
            try:
                return [
                    log
                    for job, members in jobs.items()
                    for log in _named(f"{name}: {job}", _joined(archive, members), rules)
                ]
            except NotALog as error:
                raise NotALog(
                    f"a zip file that holds more than logs, so unpack it first. One part is {error}"
                ) from None


def looks_like_log(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a runner's log."""
    if head.startswith(_GZIP_START):
        with suppress(zlib.error):
            head = zlib.decompressobj(zlib.MAX_WBITS + 16).decompress(head, 1024)
    return bool(_TIMED.match(head.replace(b"\0", b"")))


def read_logs(name: str, stream: Any, rules: Rules) -> list[tuple[str, Digest]]:
    """Each job's log in a binary stream, with a name for it."""
    file = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
    try:
        if file.peek(4).startswith(_ZIP_STARTS):
            return _read_zip(name, file, rules)
        if file.peek(2).startswith(_GZIP_START):
            return _named(name, plain_text(limited(gzip.GzipFile(fileobj=file).read)), rules)
        return _named(name, plain_text(file.read), rules)
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, NotImplementedError):
        raise LogError("a damaged or cut archive.") from None
