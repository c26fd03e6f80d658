"""The small pictures of the report: a figure's trend, and the runs that show a problem."""

import html
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from ciquery.core.text import amount, duration, shorten
from ciquery.core.times import DAY, Period, to_ms
from ciquery.problems import Problem
from ciquery.problems.figures import Figure
from ciquery.report.document import image_html

WIDTH, HEIGHT, MARGIN = 120, 30, 4
LEFT, RIGHT, TOP, BOTTOM = 58, 690, 26, 108
MOST_POINTS = 1000


def sparkline(figure: Figure, periods: list[Period], limit: float | None = None) -> str:
    """A figure's trend as SVG, on a scale from 0. A period that cannot be compared is a gap; the target is dashed."""
    comparable = {period: reading for period, reading in figure.readings.items() if reading.is_comparable}
    readings = list(map(comparable.get, periods))
    if len(readings) - readings.count(None) < 2:
        return ""
    first = next(place for place, reading in enumerate(readings) if reading)
    readings, periods = readings[first:], periods[first:]
    values = [one.value for one in readings if one]
    top = max(*values, limit or 0) or 1

    def height_of(value: float) -> str:
        return f"{HEIGHT - MARGIN - value / top * (HEIGHT - 2 * MARGIN):.1f}"

    line, dots = "", ""
    for place, reading in enumerate(readings):
        if reading:
            x, y = f"{MARGIN + place * (WIDTH - 2 * MARGIN) / (len(periods) - 1):.1f}", height_of(reading.value)
            line += f"{'L' if place and readings[place - 1] else 'M'}{x} {y}"
            dots += f'<circle cx="{x}" cy="{y}" r="{2.8 if place == len(periods) - 1 else 1.3}" fill="#0072B2"/>'
    target = (
        "" if limit is None else f'<path d="M0 {height_of(limit)}H{WIDTH}" stroke="#D55E00" stroke-dasharray="3 2"/>'
    )
    label = f"From {periods[0]} to {periods[-1]}: between {figure.show(min(values))} and {figure.show(max(values))}"
    return (
        f'<svg class="spark" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" height="{HEIGHT}" role="img">'
        f'<title>{html.escape(label)}</title><path d="M0 {height_of(0)}H{WIDTH}" stroke="#ccc"/>{target}'
        f'<path d="{line}" fill="none" stroke="#0072B2" stroke-width="1.3"/>{dots}</svg>'
    )


@dataclass(frozen=True)
class ProblemPicture:
    """A problem's tries over time, with the report's period shaded. Markdown leaves it out.

    A page has dozens of these, and matplotlib would take longer for them than all the queries take. So it is SVG.
    """

    problem: Problem
    period: Period
    is_simulated: bool

    def _svg(self) -> str:
        picture, since = self.problem.picture, self.problem.course.since
        start, end = self.period.span
        # It shows the period before, and a week before the problem began.
        shown_from = min(start - (end - start), to_ms(since) - 7 * DAY if since else start)
        tries = picture.tries[picture.tries.at >= shown_from]
        days = (tries.at - start) / DAY
        axis = _Axis(first=int(np.floor(days.min(initial=0))), last=(end - start) / DAY)
        title = shorten(picture.title, 75)
        if picture.bad:
            marks = _bars(axis, days, tries.bad)
            title = f"{title}, by day. Red: {shorten(picture.bad, 35)}."
        else:
            marks = _dots(axis, days, tries.seconds)
        heading = _text(LEFT, 14, f"SIMULATED. {title}" if self.is_simulated else title, "start")
        return (
            '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 130" font-family="sans-serif" font-size="12">'
            '<rect width="700" height="130" fill="#fff"/>'
            f'<path d="M{axis.x(0)} {TOP}H{RIGHT}V{BOTTOM}H{axis.x(0)}" fill="#FFF4D6"/>'
            f"{marks}{heading}{_dates(axis, self.period)}"
            f'<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}" fill="none" stroke="#888"/></svg>'
        )

    def html(self) -> str:
        alt = f"Chart over time, with this {self.period.unit} shaded: {self.problem.picture.title}."
        return image_html(self._svg().encode(errors="replace"), alt, "strip", "svg+xml")

    def markdown(self) -> str:
        return ""


class _Axis(NamedTuple):
    """The time axis, in days since the start of the report's period."""

    first: int
    last: float

    def x(self, day: float) -> float:
        return round(LEFT + (day - self.first) / (self.last - self.first) * (RIGHT - LEFT), 1)


def _bars(axis: _Axis, days: np.ndarray, is_bad: np.ndarray) -> str:
    """A grey bar for each day's tries, and in front of it a red one for the bad tries."""
    edges = np.arange(axis.first, axis.last + 1)
    all_tries, bad_tries = (np.histogram(some, edges)[0] for some in (days, days[is_bad]))
    top = max(all_tries.max(), 1)
    width = 0.85 * (axis.x(1) - axis.x(0))
    markup = ""
    for color, counts in (("#BBBBBB", all_tries), ("#D55E00", bad_tries)):
        heights = zip(edges, counts, strict=False)
        bars = (f"M{axis.x(day + 0.5)} {BOTTOM}V{_y(count / top)}" for day, count in heights if count)
        markup += _path(f'stroke="{color}" stroke-width="{width:.1f}"', bars)
    return markup + _scale(top, amount)


def _dots(axis: _Axis, days: np.ndarray, seconds: np.ndarray) -> str:
    """A dot for each try's seconds. Of very many tries, evenly spaced ones are drawn."""
    top = max(seconds.max(initial=0), 1)
    step = len(days) // MOST_POINTS + 1
    dots = (f"M{axis.x(day)} {_y(value / top)}h0" for day, value in zip(days[::step], seconds[::step], strict=True))
    look = 'stroke="#0072B2" stroke-width="3.5" stroke-linecap="round" opacity=".6"'
    return _path(look, dots) + _scale(top, duration)


def _scale(top: float, show: Callable[[float], str]) -> str:
    return "".join(_text(LEFT - 6, _y(share) + 4, show(share * top), "end") for share in (0, 1))


def _dates(axis: _Axis, period: Period) -> str:
    """Ticks on every other day of a short axis, and else on up to eight days that are whole weeks apart."""
    length = axis.last - axis.first
    every = 2 if length <= 16 else 7 * int(np.ceil(length / (8 * 7)))
    markup = ""
    for day in (day for day in range(axis.first, int(axis.last)) if day % every == 0):
        moment = period.start + timedelta(days=day)
        markup += _path('stroke="#888"', [f"M{axis.x(day)} {BOTTOM}v4"])
        markup += _text(axis.x(day), BOTTOM + 17, f"{moment.day} {moment:%b}", "middle")
    return markup


def _y(share: float) -> float:
    return round(BOTTOM - share * (BOTTOM - TOP), 1)


def _path(look: str, moves: Iterable[str]) -> str:
    return f'<path {look} d="{"".join(moves)}"/>'


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#333">{html.escape(text)}</text>'
