"""Widgets that choose a project, lane and period, and drill down from pipeline to job to step to run."""

import io
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
from matplotlib import pyplot
from matplotlib.axes import Axes

from ciquery import charts
from ciquery.core.text import Exact, shorten
from ciquery.history import History
from ciquery.metrics.common import choose
from ciquery.notebook import table
from ciquery.report.document import Section, image_html, in_notebook

PERIODS = {"2 weeks": "2w", "4 weeks": "4w", "12 weeks": "12w", "a year": "52w", "all time": None}
MAX_OPTIONS = 200
_LEVELS = ("project", "lane", "pipeline", "job", "step", "run")
_TABLE_OF = {"job": "jobs", "step": "steps"}


def _durations(history: History, chosen: dict[str, Any]) -> Axes:
    if chosen["step"]:
        return charts.step_history(history.steps())
    by_job = chosen["pipeline"] and not chosen["job"]
    return charts.slowest_steps(history.job_durations() if by_job else history.step_durations())


def _failures(history: History, chosen: dict[str, Any]) -> Axes:
    if chosen["job"] or chosen["step"]:
        return charts.failure_causes(history.failure_causes())
    return charts.failure_heatmap(history.failure_rates(by="job" if chosen["pipeline"] else "pipeline", freq="W"))


VIEWS: dict[str, Callable[[History, dict[str, Any]], Axes]] = {
    "durations": _durations,
    "failures": _failures,
    "health": lambda history, _: charts.branch_health(history.branch_health()),
    "queues": lambda history, _: charts.queue_by_hour(history.queue_times(by="hour")),
}


class Explorer(widgets.VBox):
    """`view` is durations, failures, health or queues. Choosing a run shows its timeline."""

    def __init__(self, history: History, view: str = "durations") -> None:
        choose("view", view, VIEWS)
        self._history, self._view, self._busy = History(history.query.without("since")), view, False
        start = "12w" if history.query.since else None
        self.period = widgets.Dropdown(description="period", options=list(PERIODS.items()), value=start)
        self.choices = {level: widgets.Dropdown(description=level, options=[("all", "")]) for level in _LEVELS}
        self.output = widgets.HTML()
        controls = [self.period, *self.choices.values()]
        super().__init__([widgets.HBox(controls, layout={"flex_flow": "row wrap"}), self.output])
        for control in controls:
            control.observe(self._update, "value")
        self._update()

    def _options(self, history: History, level: str) -> list[tuple[str, str]]:
        if level == "run":
            runs = history.query.rows(f"FROM runs WHERE job_count > 0 ORDER BY created_at DESC LIMIT {MAX_OPTIONS}")
            titles = {run["run_id"]: f"{run['outcome']}: {run['title'] or run['pipeline']}" for run in runs}
            return [(shorten(f"{run_id} {title}"), run_id) for run_id, title in titles.items()]
        # Listing every step of every pipeline would be slow, and too long to choose from.
        if level in _TABLE_OF and not self.choices[_LEVELS[_LEVELS.index(level) - 1]].value:
            return []
        column = "stable_job" if level == "job" else level
        rows = history.query.rows(f"SELECT DISTINCT {column} AS name FROM {_TABLE_OF.get(level, 'runs')} ORDER BY name")
        return [(shorten(row["name"]), row["name"]) for row in rows]

    def _update(self, _: object = None) -> None:
        if self._busy:
            return
        self._busy = True
        try:
            history, chosen = self._history.where(since=self.period.value), {}
            for level, control in self.choices.items():
                before, options = control.value, self._options(history, level)
                control.options = [("all", ""), *options]
                control.value = chosen[level] = before if before in [value for _, value in options] else ""
                if chosen[level] and level != "run":
                    history = History(history.query.where(**{level: Exact(chosen[level])}))
            self.output.value = self._draw(history, chosen)
        finally:
            self._busy = False

    def _draw(self, history: History, chosen: dict[str, Any]) -> str:
        evidence = Section()
        if chosen["run"]:
            jobs = History(history.query.without("job", "step")).timeline(chosen["run"])
            ax, evidence = charts.timeline(jobs), table(jobs, "job attempt outcome queue_s duration_s url", top=40)
        else:
            ax = VIEWS[self._view](history, chosen)
        figure, png = ax.get_figure(root=True), io.BytesIO()
        assert figure is not None
        figure.savefig(png, format="png", dpi=110)
        pyplot.close(figure)
        return in_notebook(image_html(png.getvalue(), ax.get_title()) + evidence.html())
