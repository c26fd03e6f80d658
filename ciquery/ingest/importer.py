"""`ciquery import`: saved files into the cache."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from ciquery.cache import Writer, writing
from ciquery.core.errors import CiqueryError, reason
from ciquery.providers.files.reader import FileReader


@dataclass
class Imported:
    files: int = 0
    runs: set[int] = field(default_factory=set)
    workflows: int = 0
    comments: int = 0
    problems: list[str] = field(default_factory=list)


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        for file in sorted(path.rglob("*")):
            hidden = any(part.startswith(".") and part != ".github" for part in file.relative_to(path).parts)
            if not file.is_dir() and not hidden and file.name.lower() not in ("thumbs.db", "desktop.ini", "readme.md"):
                yield file


def import_files(paths: list[Path], data: Path, project: str | None = None) -> Imported:
    """A file is taken whole or not at all, and a bad one does not stop the others."""
    result, reader = Imported(), FileReader()
    writer: Writer | None = None
    with ExitStack() as stack:
        for path in _files(paths):
            try:
                batch = reader.read(path)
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
    if not result.files and not result.problems:
        result.problems.append(f"{', '.join(map(str, paths))}: no files to import.")
    return result
