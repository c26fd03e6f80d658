"""What did ciquery guess about each project, and how can the config overrule it?"""

import warnings
from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from ciquery.core.config import USUAL_TRUNKS
from ciquery.core.errors import CiqueryWarning
from ciquery.core.text import Exact, amount, first_few, plural, shorten
from ciquery.core.times import HOUR, length
from ciquery.inference import trunk
from ciquery.inference.guess import Guess, quoted, setting
from ciquery.metrics.common import frame_of
from ciquery.metrics.machines import fleets
from ciquery.metrics.sources import source_states
from ciquery.model.rows import Json
from ciquery.query import Query

_KINDS = ("trunk", "holes", "role", "work", "evidence", "chore", "fleet", "job names", "step names", "shards")
"""From those that change headline figures and verdicts to those that change single rows."""
SHOWN_APART = 5
_WITHOUT_EVENT = "SELECT any_value(branch) AS branch FROM runs WHERE event IS NULL AND on_trunk"
_PUSHES = """
    SELECT project, branch, bool_or(on_trunk) AS on_trunk, bool_or(on_release) AS on_release, count(*) AS runs
    FROM runs WHERE event = 'push' AND branch IS NOT NULL GROUP BY ALL ORDER BY runs DESC, branch"""


def branches_instead_of_trunk(query: Query) -> dict[str, list[str]]:
    """For each project whose trunk has had no push, the branches that have, the busiest first."""
    pushes = query.unfiltered().where(project=query.names.get("project")).rows(_PUSHES)
    with_trunk = {row["project"] for row in pushes if row["on_trunk"]}
    branches = defaultdict(list)
    for row in (row for row in pushes if row["project"] not in with_trunk and not row["on_release"]):
        branches[row["project"]].append(row["branch"])
    return branches


def trunk_hint(query: Query, project: str) -> str:
    """A sentence to append to "no run is of the trunk", or nothing."""
    if branch := query.unfiltered().where(project=Exact(project)).rows(_WITHOUT_EVENT)[0]["branch"]:
        return f" The runs on {shorten(branch)} do not say whether a push started them."
    if guessed := query.guessed_trunks.get(project):
        return f" It seems to be {shorten(guessed)}; name that with --branch, or as `trunk` in the config."
    branches = branches_instead_of_trunk(query).get(project)
    return f" Pushes went to {first_few(branches)}; `trunk` in the config can name one." if branches else ""


def warn_of_idle_trunks(query: Query) -> None:
    for project in branches_instead_of_trunk(query):
        warnings.warn(f"No run of {project} is of its trunk.{trunk_hint(query, project)}", CiqueryWarning, stacklevel=4)


def _about_sources(query: Query) -> Iterator[tuple[str, Guess]]:
    for project, branch in query.guessed_trunks.items():
        yield project, trunk.explained(branch)
    defaults = {entry["project"]: entry["default_branch"] for entry in query.catalog if entry["default_branch"]}
    for project, branch in defaults.items():
        if query.project(project).trunk == USUAL_TRUNKS and branch not in USUAL_TRUNKS:
            reason = f"It has had a push, though the repository's default branch is {shorten(branch)}."
            yield project, Guess("trunk", " or ".join(USUAL_TRUNKS), "is the trunk", reason, "trunk", [branch], 0)
    for project, branches in branches_instead_of_trunk(query).items():
        reason, subject = f"Pushes went to {first_few(branches)}.", " or ".join(query.project(project).trunk)
        yield (project, Guess("trunk", subject, "is the trunk, but has no push", reason, "trunk", branches[:1], 0))
    for fleet in fleets(query):
        yield fleet.project, fleet.guess()
    for state in (state for state in source_states(query) if state.inner_silences):
        hours, count = length(state.inner_silences) / HOUR, len(state.inner_silences)
        reason = f"It was imported, and has {plural(count, 'pause')} at times at which it is usually busy."
        decision = f"lacks the runs of {amount(hours)} hours"
        yield state.project, Guess("holes", state.source, decision, reason, "complete_imports", True, 0)


def _folded(rows: list[Json]) -> list[Json]:
    """Of guesses that one key reverses, the least consequential share a row."""
    shown, rest = rows[:SHOWN_APART], rows[SHOWN_APART:]
    if len(rest) < 2 or rows[0]["kind"] == "role":
        return rows
    values = [row["value"] for row in rest]
    names = [name for value in values for name in value]
    decisions, reasons = ({row[column] for row in rest} for column in ("decision", "reason"))
    last: Json = {"subject": ", ".join(row["subject"] for row in rest), "value": names}
    last |= {"value": {name: value[name] for value in values for name in value}} if isinstance(values[0], dict) else {}
    last |= {"decision": "likewise"} if len(decisions) > 1 else {}
    last |= {"reason": f"These {len(rest)} run less often, and the same rules decided."} if len(reasons) > 1 else {}
    return [*shown, rest[0] | last]


def assumptions(query: Query) -> pd.DataFrame:
    guesses = [*query.guesses(), *(guess.row(name) for name, guess in _about_sources(query))]
    alike = defaultdict(list)
    for row in sorted(guesses, key=lambda row: (_KINDS.index(row["kind"]), -row["runs"], row["subject"])):
        if query.accepts("project", row["project"]):
            alike[row["project"], row["kind"], row["key"]].append(row)
    rows = [dict(row) for key in sorted(alike, key=lambda key: key[0]) for row in _folded(alike[key])]
    for row in rows:
        row["override"] = f"[projects.{quoted(row['project'])}]\n{setting(row['key'], row['value'])}"
    return frame_of(rows, "project kind subject decision reason override")
