"""Reads the jobs, timeouts and masked steps of a GitHub workflow, from its file or from a pasted page.

A step is *masked* if it passes even when its command fails, as with `continue-on-error` or `|| true`.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import yaml

from ciquery.model.rows import Json
from ciquery.providers.github.rows import pool_name
from ciquery.providers.values import ShapeError, expecting

MAX_CHARS = 1_000_000
MAX_DEPTH = 100
MAX_STEPS = 20_000
MAX_INPUT_CHARS = 100
MAX_MASK_CHARS = 40
_MASK = re.compile(r"(?m)\|\|\s*(?::(?=\s|$)|exit 0\b)|\|\|?\s*(?:true\b|echo\b[^;&|\n]*$)")
_KEY = re.compile(r"(- +)?([\w-]+):(?: +(.*))?")
_JOB_KEYS = {"name", "runs-on", "needs", "if", "uses", "timeout-minutes", "continue-on-error"}
_JOB_BLOCKS = {"steps", "strategy", "permissions", "container", "services", "outputs", "defaults", "concurrency"}
_BLOCKS = _JOB_BLOCKS | {"with", "env", "secrets", "environment", "matrix", "include", "exclude", "run"}
_STEP_KEYS = {"name", "run", "uses", "id", "if", "shell", "continue-on-error", "timeout-minutes", "working-directory"}


def from_yaml(content: str) -> Json:
    """Reads a workflow file into its entry for the cache."""
    if len(content) > MAX_CHARS:
        raise ShapeError("larger than 1 MB, so not a workflow file.")
    try:
        depth = 0
        for event in yaml.parse(content, yaml.BaseLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH:
                raise ShapeError(f"nested deeper than {MAX_DEPTH} levels.")
        # BaseLoader keeps every scalar a string and builds no objects.
        return _entry(yaml.load(content, yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise ShapeError(f"not valid YAML: {' '.join(str(error).split())[:200]}") from None


def from_flat_lines(lines: list[str]) -> Json:
    """Reads a workflow that lost its indentation when it was pasted.

    The order of the keys has to say what belongs to a job and what to a step.
    """
    start = lines.index("jobs:")
    name = next((_unquote(line.removeprefix("name:")) for line in lines[:start] if line.startswith("name:")), None)
    jobs: dict[str, Json] = {}
    job: Json = {}
    target: Json = {}  # The job or step that the next key belongs to.
    in_script = False
    body = [line for line in lines[start + 1 :] if not line.startswith("#")]
    for line, following in zip(body, [*body[1:], ""], strict=False):
        match = _KEY.fullmatch(line)
        dash, key, value = match.groups() if match else (None, "", None)
        if match and not dash and not value and _starts_job(key, following, is_first=not jobs):
            target = job = jobs[key] = {}
            in_script = False
        elif key == "steps" and not value:
            job["steps"] = []
        elif key in _STEP_KEYS and "steps" in job:
            if dash:
                target = {}
                job["steps"].append(target)
            in_script = key == "run" and (value or "|")[0] in "|>"
            target.setdefault(key, "" if in_script else _unquote(value or ""))
        elif in_script:
            target["run"] += f"{line}\n"
        elif key == "environment" and "steps" not in job:
            job[key] = value
        elif key in _JOB_KEYS and value and not dash:
            job.setdefault(key, _unquote(value))
        elif key in ("with", "env") and "steps" in job:
            target.setdefault("name", None)  # A later `name` is an input, not the step's.
    for job in jobs.values():
        job.setdefault("timeout-minutes", "")  # One below the steps cannot be told from a step's.
    entry = _entry({"name": name, "jobs": jobs})
    return entry | {"jobs": [job | {"needs": None} for job in entry["jobs"]]}  # Lists are lost with the indentation.


def _starts_job(key: str, following: str, is_first: bool) -> bool:
    """Whether a key without a value is a job's id, judging by the line that follows it."""
    next_key = _KEY.fullmatch(following)
    opens_job = bool(next_key and not next_key[1] and next_key[2] in _JOB_KEYS | _JOB_BLOCKS)
    return is_first or (opens_job and key not in _BLOCKS | _JOB_KEYS)


def _unquote(value: str) -> str:
    return re.sub(r" +#.*", "", value).strip().strip("'\"")


def _scalar(value: Any) -> str | None:
    """Returns a YAML value if it is a text that is not empty, and otherwise None."""
    return value.encode(errors="replace").decode() if isinstance(value, str) and value else None


def _entry(workflow: Any) -> Json:
    if not isinstance(workflow, dict) or not isinstance(workflow.get("jobs"), dict) or not workflow["jobs"]:
        raise ShapeError("not a GitHub workflow: it has no jobs.")
    with expecting("A workflow"):
        # Aliases let a small file stand for a huge one.
        steps = (step for job in workflow["jobs"].values() for step in _steps(job.get("steps")))
        if next(islice(steps, MAX_STEPS, None), None) is not None:
            raise ShapeError(f"a workflow of more than {MAX_STEPS:,} steps.")
        jobs = [_job(key, job) for key, job in workflow["jobs"].items()]
        triggers = workflow.get("on")
        called = (triggers.get("workflow_call") if isinstance(triggers, dict) else None) or {}
        defaults = {key: (item or {}).get("default", "") for key, item in (called.get("inputs") or {}).items()}
        entry = {"name": _scalar(workflow.get("name")), "jobs": jobs, "pushes": _pushes(triggers)}
        return entry | {"inputs": _inputs(defaults)}


def _steps(steps: Any) -> Iterator[Json]:
    """Yields a job's steps, with those of a parallel group in the group's place."""
    for step in steps or ():
        yield from (step["parallel"] or ()) if "parallel" in step else [step]


def _inputs(values: Any) -> dict[str, str]:
    """The inputs that may fill in a name or a time limit. Those are short, so longer ones are left out."""
    items = values.items() if isinstance(values, dict) else ()
    return {
        key.lower(): _scalar(value) or ""
        for key, value in items
        if isinstance(value, str) and len(value) <= MAX_INPUT_CHARS
    }


def _pushes(triggers: Any) -> Json | None:
    """The `branches` on whose pushes the workflow may run, and those on which it never does, as `but`.

    A pattern that we cannot match exactly allows all branches.
    """
    if not triggers:
        return None
    triggers = triggers if isinstance(triggers, dict) else dict.fromkeys(_names(triggers))
    filters = triggers.get("push") or {}
    only_tags = filters.keys() & {"tags", "tags-ignore"} and not filters.keys() & {"branches", "branches-ignore"}
    if "push" not in triggers or only_tags:
        return {"branches": [], "but": []}
    branches = [name for name in _names(filters.get("branches") or "*") if not name.startswith("!")]
    is_plain = not any(re.search(r"[?+\[\\]|\*\*/", name) for name in branches)
    return {"branches": branches if is_plain else ["*"], "but": _names(filters.get("branches-ignore"))}


def _names(value: Any) -> list[str]:
    return [name for name in map(_scalar, value if isinstance(value, list) else [value]) if name]


def _job(key: str, job: Json) -> Json:
    labels = job.get("runs-on") or []
    if isinstance(labels, dict):
        labels = labels.get("labels") or labels.get("group") or []
    steps = list(_steps(job.get("steps")))
    limits = [{"step": _step_name(step), "timeout": _scalar(step.get("timeout-minutes"))} for step in steps]
    masked = [(_step_name(step), _mask(step)) for step in steps]
    return {
        "job": _scalar(job.get("name")) or _scalar(key),
        "key": _scalar(key),
        "needs": _names(job.get("needs")),
        "pool": pool_name([_scalar(label) for label in (labels if isinstance(labels, list) else [labels])]),
        "timeout": _scalar(job.get("timeout-minutes")),
        "step_limits": [limit for limit in limits if limit["timeout"]],
        "with": _inputs(job.get("with")),
        "has_default_timeout": not job.keys() & {"timeout-minutes", "uses"},
        "environment": "environment" in job,
        "calls": _scalar(job.get("uses")),
        "steps": len(steps),
        "masked": [{"step": name, "mask": mask} for name, mask in masked if mask],
    }


def _step_name(step: Json) -> str:
    """The name that GitHub shows for a step."""
    command = _scalar(step.get("uses")) or _scalar(step.get("run")) or ""
    return _scalar(step.get("name")) or "Run " + command.strip().partition("\n")[0]


def _mask(step: Json) -> str | None:
    """The setting or the piece of script that hides a step's failure, if it has one."""
    if (_scalar(step.get("continue-on-error")) or "").lower() == "true":
        return "continue-on-error"
    script = re.sub(r"(?m)^[ \t]*#.*$", "", _scalar(step.get("run")) or "")
    match = _MASK.search(script)
    return match[0].strip()[:MAX_MASK_CHARS] if match else None
