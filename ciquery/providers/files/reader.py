"""Saved files to rows: works out what a file is, and hands it to the same code that sync uses."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ciquery.core.text import decode, plain_spaces
from ciquery.model.rows import PASTED, Run
from ciquery.providers.azure import rows as azure_rows
from ciquery.providers.files import pages
from ciquery.providers.github import rows as github_rows
from ciquery.providers.github import workflows
from ciquery.providers.github.comments import request_entries
from ciquery.providers.github.pulls import pull_entries
from ciquery.providers.tasks import Batch
from ciquery.providers.values import ShapeError, expecting

MAX_BYTES = 512 * 2**20
MAX_WRAPPING = 8
"""How many lists and envelopes may lie around a run or job."""
_GZIP_MAGIC = b"\x1f\x8b"
_LISTS = ("workflow_runs", "jobs", "workflows", "value")
"""The keys under which the APIs wrap a list of records."""
_JSON_START = re.compile(r'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[\]{"]|\d+\s*[,\]]|$))')
_PACKED = re.compile(rb"(?s)(?P<zip>PK[\3\5])|(?P<tar>.{257}ustar)|(?P<bzip2>BZh\d)|(?P<xz>\xfd7zXZ)|(?P<parquet>PAR1)")
_BLANK = re.compile(r"[\s\ufeff]*")


def _read_text(path: Path, file: IO[bytes]) -> str:
    """Reads and decodes a plain or gzipped file. A pipe has no size, so the limit is checked after reading too."""
    raw = file.read(MAX_BYTES + 1) if path.stat().st_size <= MAX_BYTES else None
    if raw and raw.startswith(_GZIP_MAGIC):
        try:
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(MAX_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise ShapeError("a damaged or cut gzip file.") from None
    if raw is None or len(raw) > MAX_BYTES:
        raise ShapeError(f"larger than {MAX_BYTES // 2**20} MB of text; split it.")
    if packed := _PACKED.match(raw):
        raise ShapeError(f"a {packed.lastgroup} file, which import does not read; give it JSON, unpacked or gzipped.")
    return decode(raw)


def _documents(content: str) -> Iterator[Any]:
    """One JSON value after another, as JSON Lines and `gh api --paginate` write them."""
    decoder, position = json.JSONDecoder(), 0
    while (blank := _BLANK.match(content, position)) and blank.end() < len(content):
        try:
            document, position = decoder.raw_decode(content, blank.end())
        except json.JSONDecodeError as error:
            raise ShapeError(f"not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}.") from None
        except RecursionError:
            raise ShapeError("JSON nested too deeply.") from None
        except ValueError:
            raise ShapeError("JSON with a number that is too long.") from None
        yield document


def read_file(path: Path, file: IO[bytes]) -> Batch:
    content = _read_text(path, file)
    seen_at = int(path.stat().st_mtime * 1000)
    if not content.strip():
        raise ShapeError("the file is empty.")
    batch = Batch()
    if _JSON_START.match(content) or {".json", ".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes)):
        with expecting("The JSON"):
            for document in _documents(content):
                _collect(document, batch, depth=0)
    elif path.suffix.lower() in (".yml", ".yaml"):
        entry = workflows.from_yaml(plain_spaces(content))
        where = {"source": PASTED, "path": f".github/workflows/{path.name}", "seen_at": seen_at}
        name = entry["name"] or path.stem
        batch.meta["workflows"] = {f"{PASTED}:{name}": entry | where | {"name": name}}
    else:
        return pages.read_page(content, seen_at)
    return batch


def _collect(item: Any, batch: Batch, depth: int) -> None:
    """Adds what a JSON value holds to the batch. The kind of a record shows in its keys."""
    if depth > MAX_WRAPPING:
        raise ShapeError("JSON nested too deeply.")
    if isinstance(item, list):
        for element in item:
            _collect(element, batch, depth + 1)
    elif not isinstance(item, dict):
        raise ShapeError(f"JSON that holds {item!r:.40} where a run, job, build or timeline belongs.")
    elif "databaseId" in item or any("databaseId" in job for job in item.get("jobs") or ()):
        batch.runs += github_rows.from_gh_cli(item)
    elif "records" in item:
        batch.runs.append(azure_rows.timeline_row(item))
    elif "definition" in item:
        batch.runs.append(azure_rows.build_row(item))
    elif "run_id" in item:
        batch.runs.append(github_rows.run_of_job(item))
    elif "workflow_id" in item:
        batch.runs.append(github_rows.run_row(item))
    elif "head" in item and "base" in item:
        batch.meta.setdefault("pull_requests", {}).update(pull_entries([item]))
    elif "issue_url" in item and "body" in item:
        batch.meta.setdefault("requests", {}).update(request_entries([item]))
    elif "path" in item and "state" in item:
        name, entry = github_rows.pipeline_entry(item, github_rows.locate(item)[0])
        batch.meta.setdefault("pipelines", {})[name] = entry
    elif key := next((key for key in _LISTS if key in item), None):
        before = len(batch.runs)
        _collect(item[key], batch, depth + 1)
        if key == "jobs" and type(item.get("total_count")) is int:
            _note_page(item["total_count"], batch.runs[before:])
    elif "message" in item:
        raise ShapeError(f"an API error, not data: {item['message']!r:.120}.")
    else:
        fields = ", ".join(item)[:120] or "none"
        raise ShapeError(f"JSON, but no run, job, build or timeline (its fields: {fields}).")


def _note_page(total: int, sightings: list[Run]) -> None:
    """Notes what a page's `total_count` proves of its run's job list.

    A list of several runs' jobs is someone's own selection, and its count says nothing of any run.
    """
    if len({run.run_key for run in sightings}) == 1:
        jobs = [job for run in sightings for job in run.jobs]
        if len({job.job_id for job in jobs}) == total:
            sightings[0].listed_attempts = github_rows.finished_attempts(jobs)
        else:
            sightings[0].list_totals = sorted({f"{job.attempt} {total}" for job in jobs})
