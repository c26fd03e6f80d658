"""A pipeline that was red for a while. In a long period, that is too small a share of its runs to be told otherwise."""

from collections.abc import Iterator

import numpy as np

from ciquery.core.text import duration
from ciquery.core.times import SECOND, from_ms
from ciquery.problems.course import SIGNIFICANCE, Course
from ciquery.problems.problem import FAILING, Picture, Problem, bad_hours, bad_runs, filters_of
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Tries, decided

LEAST_RUNS = 3


def _may_be_chance(runs: Tries, start: int, stop: int) -> bool:
    """Whether the pipeline fails so often at other times that such a streak is to be expected somewhere."""
    others = np.delete(runs.bad, slice(start, stop))
    usual_rate = (others.sum() + 1) / (len(others) + 2)
    return bool(len(runs) * usual_rate ** (stop - start) > SIGNIFICANCE)


def red_spells(scope: Scope) -> Iterator[Problem]:
    for place, all_runs in scope.runs.items():
        if not place.branch or place.is_chore:
            continue
        runs = decided(all_runs)
        streaks = np.flatnonzero(np.diff(runs.bad, prepend=False, append=False)).reshape(-1, 2)
        for start, stop in streaks:
            ended_in_period = stop < len(runs) and runs.at[stop] >= scope.period.span[0]
            if stop - start < LEAST_RUNS or not ended_in_period or _may_be_chance(runs, start, stop):
                continue
            spell, subject = runs[start:stop], f"{place.pipeline} on {place.branch}"
            course = Course(from_ms(int(spell.at[0])), from_ms(int(runs.at[stop])), is_start_known=start > 0)
            failed = f"failed {len(spell):,} runs in a row"
            lasted = duration((runs.at[stop] - spell.at[0]) / SECOND)
            yield Problem(
                kind="failures",
                family=FAILING,
                project=place.project,
                subject=subject,
                predicate=f"{failed} from {scope.day(spell.at[0])}, and recovered after {lasted}",
                course=course,
                run_keys=bad_runs(spell),
                picture=Picture(runs, f"Runs of {subject}", "failed"),
                runner_h=bad_hours(spell),
                pipelines=[place.pipeline],
                filters=filters_of(place, "pipeline", "lane", "branch"),
            )
