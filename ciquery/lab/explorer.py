"""Widgets that lead from a finding, a pool or a job to its runs, and from a run to its timeline and its cause."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import ipywidgets as widgets
from matplotlib.axes import Axes

from ciquery import charts
from ciquery.core.labels import distinct
from ciquery.core.text import Exact, duration, one_line, plural, shorten, spoken
from ciquery.core.workspace import EXPLORER_TEXT
from ciquery.history import History
from ciquery.lab import answers, browsing
from ciquery.lab.choices import failed_jobs, period_of, recent
from ciquery.lab.display import png_of, table, worst_first
from ciquery.metrics.common import choose
from ciquery.report import weekly
from ciquery.report.document import Paragraph, image_html, in_notebook

PERIODS = {"2 weeks": "2w", "4 weeks": "4w", "12 weeks": "12w", "a year": "52w", "all time": None}
MAX_OPTIONS = 1000
"""How many runs one page of the list holds."""
_NAMES = ("project", "lane", "branch", "pool", "pipeline", "job", "step")
_VIEW_OF = {
    "slowdown": "durations",
    "speedup": "durations",
    "timeout": "durations",
    "queue": "queues",
    "outage": "queues",
}
_ORDER_OF = {"durations": "newest", "failures": "failed first", "health": "failed first", "queues": "longest wait"}
Chosen = dict[str, str]
"""The name that is chosen at each level, such as pipeline or job. An empty text stands for all."""


def _durations(history: History, chosen: Chosen) -> Axes:
    if chosen["step"] or chosen["job"]:
        return charts.step_history(history.timings("step" if chosen["step"] else "job"))
    steps = [] if chosen["pipeline"] else history.step_durations()
    return charts.slowest_steps(steps if len(steps) else history.job_durations())


def _failures(history: History, chosen: Chosen) -> Axes:
    if chosen["job"] and len(causes := history.failure_causes().dropna(subset=["step", "message"], how="all")):
        return charts.failure_causes(causes)
    by_job = chosen["pipeline"] or chosen["job"]
    rates = history.failure_rates("job", "W") if by_job else []
    return charts.failure_heatmap(rates if len(rates) else history.failure_rates("pipeline", "W"))


def _health(history: History, chosen: Chosen) -> Axes:
    if chosen["job"]:
        return _failures(history, chosen)
    # The period chooses the pipelines, but their state rests on all that came before.
    health = History(history.query.without("since")).branch_health()
    if since := history.query.since:
        health = health[health["red_since"].notna() | (health["last_run_at"] >= since)]
    return charts.branch_health(health)


def _queues(history: History, chosen: Chosen) -> Axes:
    waits = history.queue_times(by="hour")
    return charts.queue_by_hour(waits[waits["pool"] == chosen["pool"]] if chosen["pool"] else waits)


VIEWS: dict[str, Callable[[History, Chosen], Axes]] = {
    "durations": _durations,
    "failures": _failures,
    "health": _health,
    "queues": _queues,
}


def _picture(ax: Axes, if_empty: str) -> str:
    png = png_of(ax)
    return image_html(png, ax.get_title()) if png else Paragraph(if_empty, "note").html()


class Explorer(widgets.VBox):
    """`view` is durations, failures, health or queues; or findings, to start from those of the weekly report."""

    def __init__(self, history: History, view: str = "durations") -> None:
        choose("view", view, [*VIEWS, "findings"])
        self._history = History(history.query.without("since"))
        self._busy = False
        self._in_period = cache(lambda age: history if age == "given" else recent(self._history, age))
        self._names = cache(lambda age: browsing.names_in_use(self._in_period(age).query))
        periods = {"as above": "given"} if history.query.since else {}
        start = "given" if periods else None
        self.period = widgets.Dropdown(description="period", options=list((periods | PERIODS).items()), value=start)
        self.view = widgets.Dropdown(
            description="chart", options=list(VIEWS), value=view if view in VIEWS else "failures"
        )
        self.order = widgets.Dropdown(
            description="runs", options=list(browsing.ORDERS), value=_ORDER_OF[self.view.value]
        )
        self.page = widgets.BoundedIntText(1, min=1, description="page")
        wide = {"width": "98%"}
        self.choices = {level: widgets.Dropdown(description=level, options=[("all", "")]) for level in _NAMES}
        for level in ("pipeline", "job", "step"):
            self.choices[level].layout.width = "604px"
        self.choices["run"] = widgets.Select(description="run", options=[("all", "")], rows=8, layout=wide)
        self.finding = widgets.Dropdown(description="finding", options=self._findings(view), layout=wide)
        self.count, self.output = widgets.HTML(), widgets.HTML()
        controls = [self.period, self.view, *(self.choices[level] for level in _NAMES), self.order, self.page]
        rows = [widgets.HBox(controls, layout={"flex_flow": "row wrap"}), self.choices["run"], self.count, self.output]
        super().__init__([self.finding, *rows] if view == "findings" else rows)
        for control in (self.finding, *controls, self.choices["run"]):
            control.observe(self._update, "value")
        self._update({"owner": None})

    def __repr__(self) -> str:
        return EXPLORER_TEXT

    def _findings(self, view: str) -> list[tuple[str, Any]]:
        if view != "findings":
            return []
        self._report = weekly(self._history)
        options = [(shorten(f"{finding.project}: {finding.text}", 240), finding) for finding in self._report.findings]
        prompt = "choose one of" if options else "there is none for"
        return [(f"{prompt} {self._report.results.period.dates}", None), *options]

    def _update(self, change: Any) -> None:
        if self._busy:  # An update sets controls, and each of those changes calls this again.
            return
        self._busy = True
        try:
            changed = change["owner"]
            if changed is not self.choices["run"]:
                self._choose(changed)
                self._list_runs(changed)
            self.output.value = in_notebook(self._draw())
        finally:
            self._busy = False

    def _wanted(self, changed: Any) -> Chosen:
        """The names to choose now that this control has changed. It also sets the controls that follow from that."""
        if changed is self.finding and (finding := self.finding.value):
            self.view.value = _VIEW_OF.get(finding.kind, "failures")
            self.period.value = "12w" if self.view.value == "durations" else "2w"
            named: Any = {**finding.filters, "pool": finding.pool}
            wanted = {level: named.get(level) or "" for level in _NAMES}
        else:
            wanted = {level: self.choices[level].value for level in _NAMES}
        if changed in (self.finding, self.view):
            self.order.value = _ORDER_OF[self.view.value]
        elif changed in (*self.choices.values(), self.period) and self.finding.options:
            self.finding.index = 0
        # Only waits are known by pool.
        self.choices["pool"].layout.display = None if self.view.value == "queues" else "none"
        return wanted if self.view.value == "queues" else wanted | {"pool": ""}

    def _choose(self, changed: Any) -> None:
        """Each control offers what those before it leave. Another period keeps what was chosen, even without runs."""
        wanted = self._wanted(changed)
        keeps_choices = changed not in self.choices.values()
        self._selected = self._in_period(self.period.value)
        names = self._names(self.period.value)
        self._chosen: Chosen = {}
        for level in _NAMES:
            if level == "step":  # Those of all jobs would be too many to choose from.
                offered = browsing.steps_in_use(self._selected.query) if self._chosen["job"] else set()
            else:
                offered = set(names[level].dropna())
            value = wanted[level] if keeps_choices or wanted[level] in offered else ""
            labels = distinct(sorted((offered | {value}) - {""}), 70)
            options = [(spoken(label) if level == "lane" else label, name) for name, label in labels.items()]
            self.choices[level].options = [("all", ""), *options]
            self.choices[level].value = self._chosen[level] = value
            if value and level != "step":
                names = names[names[level] == value]
            if value and level != "pool":
                self._selected = History(self._selected.query.where(**{level: Exact(value)}))

    def _list_runs(self, changed: Any) -> None:
        zone = self._history.config.timezone
        page = self.page.value if changed is self.page else 1
        finding = self.finding.value
        only = list(finding.run_keys) if finding else []
        # A finding's own runs may be of other jobs and pipelines than the one that is charted, and older.
        query = self._history.query if only else self._selected.query
        self._runs, total = browsing.runs(
            query, pool=self._chosen["pool"], order=self.order.value, size=MAX_OPTIONS, page=page, only=only
        )
        self.page.max = max(1, math.ceil(total / MAX_OPTIONS))
        self.page.value = page
        self.page.layout.display = None if total > MAX_OPTIONS else "none"
        self.choices["run"].options = [("all", ""), *((_label(run, zone), run.run_id) for run in self._runs)]
        self.choices["run"].index = 0
        days = f"in this selection, {period_of(self._selected)}"
        days = f"behind this finding of {self._report.results.period.dates}" if only else days
        pages = f", on {self.page.max:,} pages" if total > MAX_OPTIONS else ""
        simulated = "Simulated data. " if self._history.simulated else ""
        count = f"{simulated}{plural(total, 'run') if total else 'No runs'} {days}{pages}."
        self.count.value = in_notebook(Paragraph(count, "note").html())

    def _draw(self) -> str:
        if not self._runs:
            return Paragraph("Nothing ran in this period.", "note").html()
        if not self.choices["run"].index:
            chart = VIEWS[self.view.value](self._selected, self._chosen)
            return _picture(chart, f"These runs tell nothing of {self.view.value}.")
        run = self._runs[self.choices["run"].index - 1]
        query = self._history.query.unfiltered().where(project=Exact(run.project), pipeline=Exact(run.pipeline))
        history = History(query)
        jobs = history.timeline(run.run_id)
        failed = failed_jobs(history, run.run_id)
        parts = [Paragraph(answers.one_run(history, run.run_id)).html()]
        if len(jobs):
            worst = worst_first(jobs.sort_values("finished_at", ascending=False))
            parts.append(_picture(charts.timeline(jobs), "No job of it ran."))
            parts += [table(failed).html()] if len(failed) else []
            parts.append(table(worst, "job attempt outcome queue_s duration_s url").html())
        return "".join(parts)


def _label(run: browsing.ListedRun, zone: Any) -> str:
    when = f"{run.created_at.astimezone(zone):%Y-%m-%d %H:%M}" if run.created_at else "undated"
    times = []
    if run.duration_s:
        times.append(f"took {duration(run.duration_s)}")
    if run.queue_s:
        times.append(f"waited {duration(run.queue_s)}")
    names = dict.fromkeys(shorten(name, 100) for name in (run.pipeline, run.title) if name)
    return one_line(" · ".join([when, run.outcome, *times, *names, f"run {run.run_id}"]))
