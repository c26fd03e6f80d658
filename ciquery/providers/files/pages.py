"""Pages that a user copied from GitHub in a browser: a job, a workflow file, or a pull request."""

import hashlib
import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from ciquery.core.text import plain_spaces
from ciquery.model.rows import PASTED, Job, Json, Run, Step
from ciquery.providers.github import workflows
from ciquery.providers.github.comments import requested_pipelines
from ciquery.providers.tasks import Batch
from ciquery.providers.values import ShapeError, message

MAX_CHARS = 5_000_000
MAX_LINE_CHARS = 4_000
_DURATION = re.compile(r"(?=\d)(?:(\d{1,4}) ?h ?)?(?:(\d{1,4}) ?m ?)?(?:(\d{1,6}) ?s)?", re.ASCII)
_TITLE = re.compile(r"(.+) #\d+")
_VERDICT = re.compile(r"(succeeded|failed|cancelled) .{0,60}? in (\d.{0,16})")
_NOISE_PREFIXES = ("This step has been truncated", "once the workflow run has completed")
_NOISE_LINES = ("|", "Error:", "Search logs", "Loading")
_TABLE_ROW = re.compile(r"^(?:\| *(?:\d+ *\| +)?)(.*?)(?: \|)?(?: \|)?$")
"""A line of a file that was copied as a table, with bars and a line number around its text."""
_OUTCOMES = {"succeeded": "success", "failed": "failure", "cancelled": "cancelled"}


class _TimedStep(NamedTuple):
    name: str
    seconds: float


def read_page(page: str, seen_at: int) -> Batch:
    """Works out which of the three kinds a pasted page is, and reads it."""
    if len(page) > MAX_CHARS:
        raise ShapeError("larger than 5 MB, so not a pasted page.")
    page = plain_spaces(page)
    lines = [line.strip()[:MAX_LINE_CHARS] for line in page.splitlines() if line.strip()]
    cells = [_TABLE_ROW.sub(r"\1", line).strip() for line in lines]
    if "jobs:" in cells:
        code = [line.rstrip() for line in page.splitlines() if line.strip() and not line.lstrip().startswith("#")]
        is_indented = any(line == "jobs:" and after[0].isspace() for line, after in pairwise(code))
        workflow = workflows.from_yaml(page) if is_indented else workflows.from_flat_lines([*filter(None, cells)])
        name = workflow["name"] or workflow["jobs"][0]["job"]
        entry = workflow | {"name": name, "source": PASTED, "seen_at": seen_at}
        return Batch(meta={"workflows": {f"{PASTED}:{name}": entry}})
    if commands := [names for line in lines if (names := requested_pipelines(line)) is not None]:
        return Batch(meta={"requests": _requests(commands, lines)})
    return Batch([_job_page(lines)])


def _fingerprint(content: object) -> str:
    """An id for a page, made from its content, so that pasting it twice makes no second row."""
    return "page-" + hashlib.sha256(ascii(content).encode()).hexdigest()[:12]


def _requests(commands: list[list[str]], lines: list[str]) -> dict[str, Json]:
    """The entries for the `/azp run` commands on a pull request's page."""
    # Only a link is trusted for the number: a title may mention any other pull request.
    matches = (re.fullmatch(r"https?://[^/]+/(\S+?/\S+?)/pull/(\d{1,9})/?", line) for line in lines)
    links = {match.groups() for match in matches if match}
    source, number = links.pop() if len(links) == 1 else (PASTED, None)
    page_id = _fingerprint((commands, number))
    entry = {"source": source, "pr_number": number and int(number), "requested_at": None, "url": None}
    return {f"{page_id}:{index:04}": entry | {"pipelines": names} for index, names in enumerate(commands)}


def _seconds(line: str) -> float | None:
    """Reads a line such as `1h 5m 3s`. Returns None if the line is not a duration."""
    match = _DURATION.fullmatch(line)
    if not match or not any(match.groups()):
        return None
    return float(sum(int(part or 0) * unit for part, unit in zip(match.groups(), (3600, 60, 1), strict=True)))


def _timed_steps(lines: list[str]) -> tuple[list[str], list[_TimedStep]]:
    """Returns the lines above the first step, and the steps. A step is a name and then its duration, once or twice."""
    steps: list[_TimedStep] = []
    starts = []
    for index in range(1, len(lines)):
        seconds = _seconds(lines[index])
        name = lines[index - 1]
        if seconds is None:
            continue
        repeated = _seconds(name)
        if repeated is None:
            steps.append(_TimedStep(name, seconds))
            starts.append(index - 1)
        elif repeated != seconds:
            raise ShapeError(f"{name!r} is followed by {lines[index]!r} with no step name between them.")
    return lines[: starts[0] if starts else 0], steps


def _job_page(all_lines: list[str]) -> Run:
    """Reads a job's page as a run with that one job."""
    lines = [line for line in all_lines if line not in _NOISE_LINES and not line.startswith(_NOISE_PREFIXES)]
    # A failure in the first step puts its name among the annotations too, but with no duration after it.
    starts = [
        n for n, (line, after) in enumerate(pairwise(lines)) if line == "Set up job" and _seconds(after) is not None
    ]
    if len(starts) > 1:
        raise ShapeError("holds more than one job; save each job's page in a file of its own.")
    header_end = max(starts, default=0)
    rest, timed_steps = _timed_steps(lines[header_end:])
    header = lines[:header_end] + rest
    if not timed_steps or (len(timed_steps) < 2 and "Set up job" not in lines):
        raise ShapeError("not API JSON, a workflow file, or a pasted job, workflow or pull request page.")

    name_counts = Counter(name for name, _ in timed_steps)
    annotations = header[header.index("Annotations") + 1 :] if "Annotations" in header else []
    error_count = re.search(r"(\d{1,4}) errors?", annotations[0]) if annotations else None
    named = [
        (line, after) for line, after in zip(annotations, [*annotations[1:], ""], strict=False) if line in name_counts
    ]
    # Errors are listed before warnings. A name that two steps share cannot say which of them failed.
    errors = dict(named[: int(error_count[1])]) if error_count else {}
    steps = []
    for number, (name, seconds) in enumerate(timed_steps, 1):
        error = None
        if name in errors and name_counts[name] == 1:
            outcome = "failure"
            error = message([errors[name]])
        elif seconds > 0 and name not in errors and (errors or not error_count):
            outcome = "success"
        else:
            outcome = "unknown"
        steps.append(Step(number=number, step=name, raw_step=name, outcome=outcome, duration_s=seconds, error=error))

    title = next((match for line in header if (match := _TITLE.fullmatch(line))), None)
    # The id is made from the printed form of these values, so the steps must go in as plain tuples.
    run_id = _fingerprint((title and title[0].split(), [tuple(step) for step in timed_steps], errors))
    job = Job(job_id=run_id, job="(pasted job)", outcome="failure" if error_count else "unknown", steps=steps)
    job.error = message(list(errors.values()))
    for before, line in pairwise(header):
        if verdict := _VERDICT.fullmatch(line):
            job.job = before
            job.outcome = _OUTCOMES[verdict[1]]
            job.duration_s = _seconds(verdict[2])
    name = title[1] if title else ""
    return Run("github", PASTED, run_id, source=PASTED, pipeline="(pasted page)", title=name or None, jobs=[job])
