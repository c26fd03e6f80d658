"""Each problem in full: its sentence, its picture, its symptoms and its runs."""

from collections.abc import Iterator

from ciquery.core.text import plural, shorten
from ciquery.problems import Problem
from ciquery.report.document import Block, Bullets, Folded, Heading, Inline, OnPage, Paragraph, Text
from ciquery.report.pictures import ProblemPicture
from ciquery.report.results import Results

MAX_PICTURES, MAX_RUNS = 100, 8
_TONES = {"new": "bad", "worse": "bad", "ongoing": "quiet", "ended": "good"}


def anchor_of(results: Results, problem: Problem) -> str:
    return f"problem-{results.problems.index(problem) + 1}"


def state_of(problem: Problem) -> Text:
    return Text("Better" if problem.course.is_improvement else problem.state.capitalize(), tone=_TONES[problem.state])


def with_owner(problem: Problem, anchor: str | None = None, with_cost: bool = True) -> Inline:
    """The problem's sentence, and whose it is."""
    return [problem.sentence(anchor, with_cost), ".", f" Team: {shorten(problem.owner)}." if problem.owner else ""]


def _runs(results: Results, problem: Problem) -> Inline:
    links: list[Inline] = []
    for run in problem.runs[:MAX_RUNS]:
        moment = run.created_at.astimezone(results.period.start.tzinfo)
        links += [", ", Text(f"{moment.day} {moment:%b %H:%M}", run.url)]
    opening = "Runs" if len(problem.runs) <= MAX_RUNS else f"The newest of {plural(len(problem.runs), 'run')}"
    return [f"{opening}: ", links[1:], "."]


def section(results: Results, project: str, on_first_screen: list[Problem]) -> Iterator[Block]:
    """Markdown has no pictures, and so only lists the sentences."""
    if not (own := [one for one in results.problems if one.project == project]):
        return
    yield Heading(3, "All problems")
    yield OnPage([], instead=Bullets([[state_of(one), ": ", with_owner(one)] for one in own]))
    for problem in own:
        blocks: list[Block] = [
            Paragraph([state_of(problem), ": ", with_owner(problem)], "problem", anchor_of(results, problem))
        ]
        if problem in on_first_screen or results.problems.index(problem) < MAX_PICTURES:
            blocks.append(ProblemPicture(problem, results.period, results.history.simulated))
        if problem.runs:
            blocks.append(Paragraph(_runs(results, problem), "note"))
        if problem.symptoms:
            blocks.append(
                Folded(
                    f"Seen in the same runs: {len(problem.symptoms)} more",
                    Bullets(list(map(with_owner, problem.symptoms))),
                )
            )
        yield OnPage(blocks)
