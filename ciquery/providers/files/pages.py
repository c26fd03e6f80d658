"""Pages that a user copied from GitHub in a browser: a job, a workflow file, or a pull request."""

import hashlib
import re
from collections import Counter
from itertools import pairwise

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
_NOISE = ("Error:", "This step has been truncated", "once the workflow run has completed", "Search logs", "Loading")
_OUTCOMES = {"succeeded": "success", "failed": "failure", "cancelled": "cancelled"}


def read_page(page: str, seen_at: int) -> Batch:
    if len(page) > MAX_CHARS:
        raise ShapeError("larger than 5 MB, so not a pasted page.")
    page = plain_spaces(page)
    lines = [line.strip()[:MAX_LINE_CHARS] for line in page.splitlines() if line.strip()]
    cells = [re.sub(r"^(?:\| *(?:\d+ *\| +)?)(.*?)(?: \|)?(?: \|)?$", r"\1", line).strip() for line in lines]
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
    """A page has no id, so its content stands in: pasting it twice makes no second row."""
    return "page-" + hashlib.sha256(ascii(content).encode()).hexdigest()[:12]


def _requests(commands: list[list[str]], lines: list[str]) -> dict[str, Json]:
    # Only a link is trusted for the number: a title may mention any other pull request.
    found = (re.fullmatch(r"https?://[^/]+/(\S+?/\S+?)/pull/(\d{1,9})/?", line) for line in lines)
    links = {match.groups() for match in found if match}
    source, number = links.pop() if len(links) == 1 else (PASTED, None)
    page_id = _fingerprint((commands, number))
    entry = {"source": source, "pr_number": number and int(number), "requested_at": None, "url": None}
    return {f"{page_id}:{index:04}": entry | {"pipelines": names} for index, names in enumerate(commands)}


def _seconds(line: str) -> float | None:
    match = _DURATION.fullmatch(line)
    if not match or not any(match.groups()):
        return None
    return float(sum(int(part or 0) * unit for part, unit in zip(match.groups(), (3600, 60, 1), strict=True)))


def _timed_steps(lines: list[str]) -> tuple[list[str], list[tuple[str, float]]]:
    """The lines above the first step, and each name that a duration follows (once or twice)."""
    steps: list[tuple[str, float]] = []
    starts = []
    for index in range(1, len(lines)):
        seconds, name = _seconds(lines[index]), lines[index - 1]
        if seconds is None:
            continue
        repeated = _seconds(name)
        if repeated is None:
            steps.append((name, seconds))
            starts.append(index - 1)
        elif repeated != seconds:
            raise ShapeError(f"{name!r} is followed by {lines[index]!r} with no step name between them.")
    return lines[: starts[0] if starts else 0], steps


def _job_page(all_lines: list[str]) -> Run:
    lines = [line for line in all_lines if line != "|" and not (line.startswith(_NOISE[1:3]) or line in _NOISE)]
    # A failure in the first step puts its name among the annotations too, but with no duration after it.
    starts = [
        n for n, (line, after) in enumerate(pairwise(lines)) if line == "Set up job" and _seconds(after) is not None
    ]
    if len(starts) > 1:
        raise ShapeError("holds more than one job; save each job's page in a file of its own.")
    header_end = max(starts, default=0)
    rest, timed = _timed_steps(lines[header_end:])
    header = lines[:header_end] + rest
    if not timed or (len(timed) < 2 and "Set up job" not in lines):
        raise ShapeError("not API JSON, a workflow file, or a pasted job, workflow or pull request page.")

    names = Counter(name for name, _ in timed)
    notes = header[header.index("Annotations") + 1 :] if "Annotations" in header else []
    error_count = re.search(r"(\d{1,4}) errors?", notes[0]) if notes else None
    named = [(line, after) for line, after in zip(notes, [*notes[1:], ""], strict=False) if line in names]
    # Errors are listed before warnings. A name that two steps share cannot say which of them failed.
    errors = dict(named[: int(error_count[1])]) if error_count else {}
    steps = []
    for number, (name, seconds) in enumerate(timed, 1):
        failed = name in errors and names[name] == 1
        passed = seconds > 0 and name not in errors and (errors or not error_count)
        outcome = "failure" if failed else "success" if passed else "unknown"
        error = message([errors[name]]) if failed else None
        steps.append(Step(number=number, step=name, raw_step=name, outcome=outcome, duration_s=seconds, error=error))

    title = next((match for line in header if (match := _TITLE.fullmatch(line))), None)
    run_id = _fingerprint((title and title[0].split(), timed, errors))
    job = Job(job_id=run_id, job="(pasted job)", outcome="failure" if error_count else "unknown", steps=steps)
    job.error = message(list(errors.values()))
    for before, line in pairwise(header):
        if verdict := _VERDICT.fullmatch(line):
            job.job, job.outcome, job.duration_s = before, _OUTCOMES[verdict[1]], _seconds(verdict[2])
    name = title[1] if title else ""
    return Run("github", PASTED, run_id, source=PASTED, pipeline="(pasted page)", title=name or None, jobs=[job])
