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
"""The kinds of guesses in the order shown: from those that change figures and verdicts to those that change one row."""
SHOWN_APART = 5
"""Of the guesses that one config key reverses, this many get a row of their own."""
_WITHOUT_EVENT = "SELECT any_value(branch) AS branch FROM runs WHERE event IS NULL AND on_trunk"
_PUSHES = """
    SELECT project, branch, bool_or(on_trunk) AS on_trunk, bool_or(on_release) AS on_release, count(*) AS runs
    FROM runs WHERE event = 'push' AND branch IS NOT NULL GROUP BY ALL ORDER BY runs DESC, branch"""


def branches_instead_of_trunk(query: Query) -> dict[str, list[str]]:
    """For each project whose trunk has had no push, the branches that have, the busiest first."""
    pushes = query.unfiltered().where(project=query.names.get("project")).rows(_PUSHES)
    with_trunk = {row["project"] for row in pushes if row["on_trunk"]}
    branches = defaultdict(list)
    for row in pushes:
        if row["project"] not in with_trunk and not row["on_release"]:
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


def _trunk_guess(subject: str, decision: str, reason: str, instead: str) -> Guess:
    """A guess that the config reverses by naming the branch `instead` as the trunk."""
    return Guess(kind="trunk", subject=subject, decision=decision, reason=reason, key="trunk", value=[instead], runs=0)


def _about_sources(query: Query) -> Iterator[tuple[str, Guess]]:
    """The guesses about trunks, fleets and gaps in imports, each with its project."""
    for project, branch in query.guessed_trunks.items():
        yield project, trunk.explained(branch)
    defaults = {entry["project"]: entry["default_branch"] for entry in query.catalog if entry["default_branch"]}
    for project, branch in defaults.items():
        if query.project(project).trunk == USUAL_TRUNKS and branch not in USUAL_TRUNKS:
            reason = f"It has had a push, though the repository's default branch is {shorten(branch)}."
            yield project, _trunk_guess(" or ".join(USUAL_TRUNKS), "is the trunk", reason, instead=branch)
    for project, branches in branches_instead_of_trunk(query).items():
        subject = " or ".join(query.project(project).trunk)
        reason = f"Pushes went to {first_few(branches)}."
        yield project, _trunk_guess(subject, "is the trunk, but has no push", reason, instead=branches[0])
    for fleet in fleets(query):
        yield fleet.project, fleet.guess()
    for state in (state for state in source_states(query) if state.inner_silences):
        hours = length(state.inner_silences) / HOUR
        count = len(state.inner_silences)
        reason = f"It was imported, and has {plural(count, 'pause')} at times at which it is usually busy."
        decision = f"lacks the runs of {amount(hours)} hours"
        yield state.project, Guess("holes", state.source, decision, reason, key="complete_imports", value=True, runs=0)


def _folded(rows: list[Json]) -> list[Json]:
    """Joins all but the first few rows into one. The rows are guesses of one kind that one config key reverses."""
    shown, rest = rows[:SHOWN_APART], rows[SHOWN_APART:]
    if len(rest) < 2 or rows[0]["kind"] == "role":
        return rows
    joined = rest[0] | {"subject": ", ".join(row["subject"] for row in rest)}
    values = [row["value"] for row in rest]
    if isinstance(values[0], dict):
        joined["value"] = {name: value[name] for value in values for name in value}
    else:
        joined["value"] = [name for value in values for name in value]
    if len({row["decision"] for row in rest}) > 1:
        joined["decision"] = "likewise"
    if len({row["reason"] for row in rest}) > 1:
        joined["reason"] = f"These {len(rest)} run less often, and the same rules decided."
    return [*shown, joined]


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
