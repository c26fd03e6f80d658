"""The headline figures and the targets, each with its trend."""

from collections.abc import Iterator

from ciquery.core.text import shorten
from ciquery.problems.figures import HOURS, LABELS, WASTE, Figure, figures_of
from ciquery.report.document import Block, Drawn, Inline, Table, Text
from ciquery.report.pictures import sparkline
from ciquery.report.results import Results

_STATES = {True: Text("met", tone="good"), False: Text("missed", tone="bad"), None: Text("unknown", tone="warn")}


def _before(results: Results, figure: Figure) -> str:
    """A remark on the figure of the period before."""
    now, before = map(figure.readings.get, (results.period, results.period.shifted(-1)))
    if not now or not before or results.scope.in_progress:
        return ""
    if not (now.is_comparable and before.is_comparable):
        return f"(the {results.period.unit} before is only known in part)" if now.is_comparable else ""
    return f"({results.period.unit} before: {'; '.join(filter(None, (before.text, before.caveat)))})"


def _small(*remarks: str) -> Inline:
    return [Text(f" {remark}", tone="small") for remark in remarks if remark]


def _tile(results: Results, project: str, figure: Figure) -> Inline:
    limits = (one.limit for one in results.targets if (one.project, one.figure.label) == (project, figure.label))
    trend = Drawn("", svg=sparkline(figure, results.scope.trend_periods, next(limits, None)))
    if not (now := figure.readings.get(results.period)):
        return [Text("not known", tone="quiet"), _small(f"({figure.why_unknown})", figure.remark)]
    return [
        Text(now.text, tone="big"),
        trend,
        _small(now.of, now.caveat and f"({now.caveat})", _before(results, figure), figure.remark),
    ]


def headline_table(results: Results) -> Table:
    """A lane that no project uses is left out."""
    figures = {project: figures_of(results.scope, project) for project in results.projects}
    in_use = {one.label for own in figures.values() for one in own if one.readings or one.remark}
    labels = [label for label in LABELS if label in in_use or label in (HOURS, WASTE)]
    names = ["Project"] if len(figures) > 1 else []
    rows = [
        [*(shorten(project) for _ in names), *(_tile(results, project, one) for one in own if one.label in labels)]
        for project, own in figures.items()
    ]
    return Table([*names, *labels], rows, "tiles")


def target_table(results: Results) -> Iterator[Block]:
    rows: list[list[Inline]] = []
    for target in results.targets:
        figure, now = target.figure, target.figure.readings.get(results.period)
        value, limit = target.texts(results.period)
        project = f"{shorten(target.project)}: " if len(results.projects) > 1 else ""
        rows.append(
            [
                project + figure.label,
                _STATES[target.is_met(results.period)],
                value if now else f"{value}: {figure.why_unknown}",
                limit,
                [
                    Drawn("", svg=sparkline(figure, results.scope.trend_periods, target.limit)),
                    Text(_before(results, figure).strip("()"), tone="small"),
                ],
            ]
        )
    if rows:
        yield Table(["Target", "State", f"This {results.period.unit}", "At most", "Trend"], rows)
