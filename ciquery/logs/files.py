"""Opens what people save logs as: plain text, gzip, or the zip of a whole run."""

import codecs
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

from ciquery.logs.blocks import LogError, Read
from ciquery.logs.digest import Digest, digests
from ciquery.logs.rules import Rules

MAX_UNPACKED_BYTES = 512 * 2**20
MAX_MEMBERS = 20_000
_OTHER_PACKING = re.compile(
    rb"(?s)(?P<zip>PK\x03\x04)|(?P<tar>.{257}ustar)|(?P<bzip2>BZh\d1AY)|(?P<xz>\xfd7zXZ)|(?P<gzip>\x1f\x8b)"
)
_TIMED = re.compile(rb"[^\t\n{\[]{0,300}?(?:\t[^\t\n]{1,300}\t.{0,3})?\d{4}-\d\d-\d\dT[\d:]{8}\.\d{7}Z ")
_NUMBERED = re.compile(r"-?(\d{1,12})_(.*)\.txt")


class TooLarge(LogError):
    def __init__(self) -> None:
        super().__init__(
            f"more than {MAX_UNPACKED_BYTES // 2**20} MB when unpacked; unpack it yourself if it is a log."
        )


def limited(read: Read) -> Read:
    left = MAX_UNPACKED_BYTES

    def read_within_limit(size: int) -> bytes:
        nonlocal left
        if (left := left - len(chunk := read(size))) < 0:
            raise TooLarge
        return chunk

    return read_within_limit


def _as_utf8(file: Any) -> Read:
    head = file.peek(512)
    if packed := _OTHER_PACKING.match(head):
        raise LogError(f"a {packed.lastgroup} file where a log belongs; unpack it first.")
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As Windows PowerShell saves it.
    return codecs.EncodedFile(file, "utf-8", "utf-16", errors="replace").read if is_utf16 else file.read


def _named(name: str, read: Read, rules: Rules) -> list[tuple[str, Digest]]:
    found = digests(read, rules)
    return [(name if len(found) == 1 else f"{name}: {digest.job}", digest) for digest in found]


def _jobs_in(archive: zipfile.ZipFile) -> dict[str, list[zipfile.ZipInfo]]:
    """A run's zip has a file for each job, or a folder with a file for each step, or both."""
    members = [
        one for one in archive.infolist() if not one.is_dir() and not re.search(r"(^|/)(\.|__MACOSX)", one.filename)
    ]
    if len(members) > MAX_MEMBERS or any(member.flag_bits & 1 for member in members):
        raise LogError(f"a zip file with a password, or with more than {MAX_MEMBERS:,} files.")
    paths = {member: PurePosixPath(member.filename) for member in members}
    numbered = {member: found for member in members if (found := _NUMBERED.fullmatch(paths[member].name))}
    whole = {paths[member].parent / found[2] for member, found in numbered.items()}
    top = min((len(paths[member].parts) for member in numbered), default=0)
    jobs: dict[str, list[zipfile.ZipInfo]] = {}
    for member in sorted(numbered, key=lambda member: int(numbered[member][1])):
        folder = paths[member].parent
        has_jobs = len(paths[member].parts) == top and (top == 1 or any(paths[one].parent in whole for one in numbered))
        if has_jobs or folder not in whole:
            jobs.setdefault(member.filename if has_jobs else str(folder), []).append(member)
    jobs = jobs or {member.filename: [member] for member in members}
    if sum(member.file_size for own in jobs.values() for member in own) > MAX_UNPACKED_BYTES:
        raise TooLarge
    return jobs


def _joined(archive: zipfile.ZipFile, members: Iterable[zipfile.ZipInfo]) -> Read:
    def chunks() -> Iterator[bytes]:
        for member in members:
            with archive.open(member) as file:
                read = _as_utf8(file)
                while chunk := read(2**20):
                    yield chunk

    remaining = chunks()
    return lambda _: next(remaining, b"")


def _read_zip(name: str, file: IO[bytes], rules: Rules) -> list[tuple[str, Digest]]:
    with tempfile.TemporaryFile() as copy:
        if not file.seekable():
            shutil.copyfileobj(file, copy)
        with zipfile.ZipFile(file if file.seekable() else copy) as archive:
            if not (jobs := _jobs_in(archive)):
                raise LogError("a zip file without logs.")
            return [log for job, own in jobs.items() for log in _named(f"{name}: {job}", _joined(archive, own), rules)]


def looks_like_log(head: bytes) -> bool:
    """A runner's, going by a file's first bytes."""
    if head.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            head = zlib.decompressobj(zlib.MAX_WBITS + 16).decompress(head, 1024)
    return bool(_TIMED.match(head.replace(b"\0", b"")))


def read_logs(name: str, stream: Any, rules: Rules) -> list[tuple[str, Digest]]:
    """Each job's log in a binary stream, with a name for it."""
    file = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
    try:
        if file.peek(4).startswith((b"PK\3\4", b"PK\5\6")):
            return _read_zip(name, file, rules)
        if file.peek(2).startswith(b"\x1f\x8b"):
            return _named(name, limited(_as_utf8(gzip.GzipFile(fileobj=file))), rules)
        return _named(name, _as_utf8(file), rules)
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, NotImplementedError):
        raise LogError("a damaged or cut archive.") from None
