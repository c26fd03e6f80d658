"""Cuts a job's log into its steps, by the runner's marks, and tells which of them failed."""

import re
from dataclasses import dataclass, field

from ciquery.logs.rules import ERROR_MARK, Line
from ciquery.logs.scan import RawLine

MAX_FAILED_STEPS = 4
_RUN = "##[group]Run "
_ECHO_ENDS = {_RUN: "##[endgroup]", "Script contents:": "=========================="}
_CLEAN_UP = ("Post job cleanup", "Cleaning up orphan processes")
_NEXT_STEP = ("##[section]Starting: ", "##[section]Finishing: ", *_CLEAN_UP)
_STEP_STARTS = (*_ECHO_ENDS, *_NEXT_STEP)
_SETTINGS = re.compile(r"shell: |with:$|env:$")
_ACTION = re.compile(r"##\[group\]Run (?:\S+@\S+|\./\S+)$")
_EXIT = re.compile(r"(?:##\[error\]|Error: )(?:Process completed with exit code|\S{1,40} exited with code)")


@dataclass
class Step:
    lines: list[Line] = field(default_factory=list)
    header: Line | None = None
    failed_at: str | None = None
    """The time of its last error: empty if the log has no times, and None if the step has no error."""


def is_error(text: str) -> bool:
    """Whether the runner marks this line as an error, or reports an exit code in it."""
    return text.startswith(ERROR_MARK) or bool(_EXIT.match(text))


def _echo_length(lines: list[RawLine], start: int) -> int:
    """How many lines repeat a step's script and settings. A script's own group can be called "Run tests" too."""
    first = lines[start].text
    for opening, closing in _ECHO_ENDS.items():
        if first.startswith(opening):
            has_settings = bool(_ACTION.match(first)) or not first.startswith("##")
            for index in range(start + 1, len(lines)):
                if (text := lines[index].text).startswith(closing):
                    return index + 1 - start if has_settings else 0
                if text.startswith(("##[", opening)):
                    return 0
                has_settings = has_settings or bool(_SETTINGS.match(text))
            return len(lines) - start if has_settings else 0
    return 0


def split_steps(lines: list[RawLine]) -> list[Step]:
    steps = [Step()]
    index = 0
    while index < len(lines):
        line = lines[index]
        echoed = _echo_length(lines, index) if line.text.startswith(_STEP_STARTS) else 0
        if echoed or line.text.startswith(_NEXT_STEP):
            steps.append(Step(header=Line(line.number, line.text) if line.text.startswith(_RUN) else None))
        elif line.text and not line.text.startswith(("##[group]", "##[endgroup]")):
            steps[-1].lines.append(Line(line.number, line.text))
            if is_error(line.text):
                steps[-1].failed_at = line.time or ""
        index += echoed or 1
    return steps


def suspect_steps(lines: list[RawLine], since: str = "") -> list[list[Line]]:
    """The steps that failed, each up to its last error. If none did: the last, which may have been cut off.

    A step that failed before `since` was allowed to.
    """
    steps = split_steps(lines)
    failed = [step for step in steps if step.failed_at is not None]
    failed = [step for step in failed if (step.failed_at or "") >= since] or failed
    if not failed:
        is_over = any(line.text.startswith(_CLEAN_UP) for line in lines)
        return [] if is_over or not steps[-1].lines else [steps[-1].lines]
    # A matcher can mark errors in a step that passes, so those that ended with an exit code come first.
    ordered = sorted(failed, key=lambda step: not any(_EXIT.match(line.text) for line in step.lines))
    suspects = []
    first_few, rest = ordered[: MAX_FAILED_STEPS - 1], ordered[MAX_FAILED_STEPS - 1 :]
    for step in first_few + rest[-1:]:
        last = max(index for index, line in enumerate(step.lines) if is_error(line.text))
        suspects.append(step.lines[: last + 1])
    if all(len(suspect) == 1 and _EXIT.match(suspect[0].text) for suspect in suspects):
        # A silent step may be there to fail for an earlier one, whose exit code was put aside.
        earlier = steps[: next(index for index, step in enumerate(steps) if step is failed[0])]
        suspects[0] = [*filter(None, [ordered[0].header]), *suspects[0]]
        suspects += [step.lines for step in reversed(earlier) if step.lines][: MAX_FAILED_STEPS - len(suspects)]
    return suspects
