"""A guess as the user sees it, and the few levels that all rules share."""

import json
from dataclasses import asdict, dataclass

from ciquery.core.text import plural
from ciquery.model.rows import Json

BRIEF_S = 60
"""A job that usually ends sooner does no real work."""
MOST = 0.5
"""Where a name points the same way, behaviour must fit in more than this share of the cases."""
NEARLY_ALL = 0.9
"""Where behaviour stands alone, it must fit in this share of the cases."""
NOTABLE_SHARE = 0.1
"""A smaller difference or gap is not worth telling."""
ENOUGH_CASES = 5
"""Behaviour that was seen less often tells nothing by itself."""


Setting = bool | list[str] | dict[str, str]


@dataclass
class Guess:
    """One decision of a rule, with its reason and the setting that reverses it."""

    kind: str
    subject: str
    decision: str
    reason: str
    key: str
    value: Setting
    """With this value of this key, a project's config reverses the decision."""
    runs: int
    """How many runs it bears on. Guesses are listed by this."""

    def row(self, project: str) -> Json:
        return {"project": project} | asdict(self)


def kept_history(noun: str, count: int, pipeline: str, example: tuple[str, str], runs: int) -> Guess:
    """The guess that `count` jobs or steps of the pipeline have had several names.

    `example` is one of those names, and its stable name.
    """
    decision = f"keeps the history of {plural(count, noun)} through a change of name"
    reason = f'Each new name took the place of an old one, so "{example[0]}" counts as "{example[1]}".'
    return Guess(f"{noun} names", pipeline, decision, reason, key="keep_names", value=[pipeline], runs=runs)


def setting(key: str, value: Setting) -> str:
    """One line of TOML."""
    if isinstance(value, dict):
        pairs = ", ".join(f"{quoted(name)} = {quoted(item)}" for name, item in value.items())
        return f"{key} = {{ {pairs} }}"
    if isinstance(value, bool):
        return f"{key} = {json.dumps(value)}"
    return f"{key} = [{', '.join(map(quoted, value))}]"


def quoted(text: str) -> str:
    """A TOML string, in which all that a terminal could act on is escaped."""
    escaped = (char if char.isprintable() and char not in '"\\' else f"\\U{ord(char):08x}" for char in text)
    return f'"{"".join(escaped)}"'
