"""`ciquery import`: saved files into the cache."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from ciquery.cache import Cache, Writer, writing
from ciquery.core.config import Config
from ciquery.core.errors import CiqueryError, reason
from ciquery.logs import Digest, looks_like_log, read_logs, rules_with
from ciquery.providers.files.reader import read_file


@dataclass
class Imported:
    files: int = 0
    runs: set[int] = field(default_factory=set)
    workflows: int = 0
    comments: int = 0
    logs: int = 0
    problems: list[str] = field(default_factory=list)


class _SavedLog(NamedTuple):
    path: Path
    name: str
    """The log's own name, which differs from the file's if that is a zip."""
    digest: Digest


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    """Yields the given files, and those in the given folders, except hidden ones and the usual clutter."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        for file in sorted(path.rglob("*")):
            hidden = any(part.startswith(".") and part != ".github" for part in file.relative_to(path).parts)
            if not file.is_dir() and not hidden and file.name.lower() not in ("thumbs.db", "desktop.ini", "readme.md"):
                yield file


def _logs_in(path: Path, file: BufferedReader, config: Config) -> list[_SavedLog]:
    """The logs that a file holds: one, several if it is a zip, or none if it is something else."""
    head = file.peek(1024)
    is_zip = head.startswith(b"PK\3\4")
    if not (is_zip or path.name.lower().endswith((".log", ".log.gz")) or looks_like_log(head)):
        return []
    logs = read_logs(path.name, file, rules_with(config.log_rules))
    if is_zip and not any(digest.first_time for _, digest in logs):
        raise CiqueryError("a zip file without logs; give import JSON, unpacked or gzipped.")
    return [_SavedLog(path, name, digest) for name, digest in logs]


def _attach(logs: list[_SavedLog], writer: Writer, config: Config, result: Imported) -> None:
    """Saves each log with its job, so call it once the jobs are saved. A passed job's log holds nothing to keep."""
    from ciquery.ingest.saved_logs import SavedLogs

    saved = SavedLogs(writer.cache.root, config)
    for path, name, digest in logs:
        try:
            writer.add([saved.attach(name, digest)] if digest.steps else [])
            result.logs += 1
        except CiqueryError as error:
            result.problems.append(f"{path.parent / name}: {error}")
    writer.commit()


def import_files(paths: list[Path], data: Path, project: str | None = None, config: Config | None = None) -> Imported:
    """Reads files and folders into the cache. A file is taken whole or not at all, and a bad one stops no other."""
    result = Imported()
    config = config or Config()
    writer: Writer | None = None
    logs: list[_SavedLog] = []
    with ExitStack() as stack:
        for path in _files(paths):
            try:
                with path.open("rb") as file:  # A pipe can be opened only once.
                    if logs_of_file := _logs_in(path, file, config):
                        logs += logs_of_file
                        result.files += 1
                        continue
                    batch = read_file(path, file)
            except (CiqueryError, OSError) as error:
                result.problems.append(f"{path}: {reason(error)}")
                continue
            for entry in (*batch.meta.get("workflows", {}).values(), *batch.meta.get("requests", {}).values()):
                entry["project"] = project
            writer = writer or stack.enter_context(writing(data))
            for run in batch.runs:
                run.project = project
                writer.add([run])
                if writer.is_full:
                    writer.commit()
            writer.note(batch.meta)
            result.files += 1
            result.runs.update(run.run_key for run in batch.runs)
            result.workflows += len(batch.meta.get("workflows", ()))
            result.comments += len(batch.meta.get("requests", ()))
        if writer:
            writer.commit()
        if logs and (writer or Cache(data).exists):
            _attach(logs, writer or stack.enter_context(writing(data)), config, result)
        elif logs:
            result.problems.append(f"{logs[0].path}: a log, but the cache has no jobs yet; sync or import them first.")
    if not result.files and not result.problems:
        result.problems.append(f"{', '.join(map(str, paths))}: no files to import.")
    return result
