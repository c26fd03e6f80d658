"""A pipeline that was red for a while. In a long period, that is too small a share of its runs to be told otherwise."""

from collections.abc import Iterator

import numpy as np

from ciquery.core.text import duration
from ciquery.core.times import SECOND, from_ms
from ciquery.problems.course import SIGNIFICANCE, Course
from ciquery.problems.problem import FAILING, Picture, Problem, bad_hours, bad_runs, filters_of
from ciquery.problems.scope import Scope

LEAST_RUNS = 3


def red_spells(scope: Scope) -> Iterator[Problem]:
    for place, runs in ((place, runs) for place, runs in scope.runs.items() if place.branch and not place.is_chore):
        runs = runs[~runs.is_cancelled]
        for start, stop in np.flatnonzero(np.diff(runs.bad, prepend=False, append=False)).reshape(-1, 2):
            spell, others = runs[start:stop], np.delete(runs.bad, slice(start, stop))
            if len(spell) < LEAST_RUNS or stop == len(runs) or runs.at[stop] < scope.period.span[0]:
                continue
            if len(runs) * ((others.sum() + 1) / (len(others) + 2)) ** len(spell) > SIGNIFICANCE:
                continue  # It fails so often that this may be chance.
            subject, lasted = f"{place.pipeline} on {place.branch}", duration((runs.at[stop] - spell.at[0]) / SECOND)
            yield Problem(
                "failures",
                FAILING,
                place.project,
                subject,
                f"was red for {lasted} from {scope.day(spell.at[0])}, failing {len(spell):,} runs in a row",
                Course(from_ms(int(spell.at[0])), from_ms(int(runs.at[stop]))),
                bad_runs(spell),
                Picture(runs, f"Runs of {subject}", "failed"),
                bad_hours(spell),
                pipelines=[place.pipeline],
                filters=filters_of(place, "pipeline", "lane", "branch"),
            )
