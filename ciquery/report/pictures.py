"""The small pictures of the report: a figure's trend, and the runs that show a problem."""

import html
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta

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
    """As SVG, on a scale from 0. A period that cannot be compared is a gap, and a dashed line is the target."""
    readings = [one if (one := figure.readings.get(period)) and one.is_comparable else None for period in periods]
    if sum(map(bool, readings)) < 2:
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
    """Its tries over time, with the report's period shaded. Markdown leaves it out.

    A page has dozens of these, and matplotlib would take longer for them than all the queries take. So it is SVG.
    """

    problem: Problem
    period: Period
    is_simulated: bool

    def _svg(self) -> str:
        picture, (start, end), since = self.problem.picture, self.period.span, self.problem.course.since
        tries = picture.tries[picture.tries.at >= min(2 * start - end, to_ms(since) - 7 * DAY if since else start)]
        days = (tries.at - start) / DAY
        first, last = int(np.floor(days.min(initial=0))), (end - start) / DAY

        def x(day: float) -> float:
            return round(LEFT + (day - first) / (last - first) * (RIGHT - LEFT), 1)

        title = shorten(picture.title, 75)
        show: Callable[[float], str]
        if picture.bad:
            edges = np.arange(first, last + 1)
            counts = {"#BBBBBB": np.histogram(days, edges)[0], "#D55E00": np.histogram(days[tries.bad], edges)[0]}
            top, show, title = (
                max(counts["#BBBBBB"].max(), 1),
                amount,
                f"{title}, by day. Red: {shorten(picture.bad, 35)}.",
            )
            width = 0.85 * (x(1) - x(0))
            marks = [
                _path(
                    f'stroke="{color}" stroke-width="{width:.1f}"',
                    (
                        f"M{x(day + 0.5)} {BOTTOM}V{_y(count / top)}"
                        for day, count in zip(edges, own, strict=False)
                        if count
                    ),
                )
                for color, own in counts.items()
            ]
        else:
            top, show, some = (
                max(tries.seconds.max(initial=0), 1),
                duration,
                slice(None, None, len(days) // MOST_POINTS + 1),
            )
            dots = (
                f"M{x(day)} {_y(seconds / top)}h0" for day, seconds in zip(days[some], tries.seconds[some], strict=True)
            )
            marks = [_path('stroke="#0072B2" stroke-width="3.5" stroke-linecap="round" opacity=".6"', dots)]
        labels = [_text(LEFT, 14, f"SIMULATED. {title}" if self.is_simulated else title, "start")]
        labels += [_text(LEFT - 6, _y(share) + 4, show(share * top), "end") for share in (0, 1)]
        every = 2 if last - first <= 16 else 7 * int(np.ceil((last - first) / 56))
        for day in range(first + -first % every, int(last), every):
            moment = self.period.start + timedelta(days=day)
            labels += [
                _path('stroke="#888"', [f"M{x(day)} {BOTTOM}v4"]),
                _text(x(day), BOTTOM + 17, f"{moment.day} {moment:%b}", "middle"),
            ]
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 130" font-family="sans-serif" font-size="12">'
            '<rect width="700" height="130" fill="#fff"/>'
            f'<path d="M{x(0)} {TOP}H{RIGHT}V{BOTTOM}H{x(0)}" fill="#FFF4D6"/>'
            f"{''.join(marks)}{''.join(labels)}"
            f'<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}" fill="none" stroke="#888"/></svg>'
        )

    def html(self) -> str:
        alt = f"Chart over time, with this {self.period.unit} shaded: {self.problem.picture.title}."
        return image_html(self._svg().encode(errors="replace"), alt, "strip", "svg+xml")

    def markdown(self) -> str:
        return ""


def _y(share: float) -> float:
    return round(BOTTOM - share * (BOTTOM - TOP), 1)


def _path(look: str, moves: Iterable[str]) -> str:
    return f'<path {look} d="{"".join(moves)}"/>'


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#333">{html.escape(text)}</text>'
