"""The small pictures of the report: a figure's trend, and the runs that show a problem."""

import html
import io
from dataclasses import dataclass

import numpy as np

from ciquery.core.times import DAY, Period, to_ms
from ciquery.problems import Problem
from ciquery.problems.figures import Figure
from ciquery.report.document import image_html

WIDTH, HEIGHT, MARGIN = 120, 30, 4
MOST_POINTS = 2000


def sparkline(figure: Figure, periods: list[Period], limit: float | None = None) -> str:
    """As SVG, on a scale from 0. A period that cannot be compared is a gap, and a dashed line is the target."""
    readings = [one if (one := figure.readings.get(period)) and one.is_comparable else None for period in periods]
    if sum(map(bool, readings)) < 2:
        return ""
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
    """Its tries over time, with the report's period shaded. Markdown leaves it out."""

    problem: Problem
    period: Period
    is_simulated: bool

    def _png(self) -> bytes:
        from matplotlib import ticker
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure as Canvas

        from ciquery.charts import style

        picture, (start, end), since = self.problem.picture, self.period.span, self.problem.course.since
        first = min(start - (end - start), to_ms(since) - 7 * DAY if since else start)
        tries = picture.tries[picture.tries.at >= first]
        # The layout is fixed, because working one out takes longer than the drawing.
        ax = Canvas(figsize=(7, 1.7), dpi=110).add_axes((0.08, 0.15, 0.9, 0.68))
        days, title = (tries.at - start) / DAY, style.label(picture.title, 70)
        if picture.good:
            edges = np.arange(np.floor(days.min(initial=0)), (end - start) / DAY + 1)
            ax.stairs(np.histogram(days, edges)[0], edges, fill=True, color="#BBBBBB")
            ax.stairs(np.histogram(days[tries.bad], edges)[0], edges, fill=True, color=style.RED)
            ax.yaxis.set_major_locator(ticker.MaxNLocator(3, integer=True))
            title += f", by day. Red: {style.label(picture.bad, 40)}"
        else:
            some = slice(None, None, len(days) // MOST_POINTS + 1)
            ax.plot(days[some], tries.seconds[some], ".", markersize=3, color=style.BLUE, alpha=0.6)
            ax.set_ylim(0, max(np.quantile(np.append(tries.seconds, 1), 0.995) * 1.15, 1))
            style.seconds_axis(ax.yaxis)
            ax.set_yticks(ax.get_yticks()[:-1][1::2])
        ax.axvspan(0, (end - start) / DAY, color="#FFF4D6", zorder=0)
        ax.set_xlim(left := min(days.min(initial=0), 0) - 0.5, right := (end - start) / DAY)
        ticks = np.arange(np.ceil(left / 7) * 7, right, 7 * np.ceil((right - left) / 49))
        moments = (self.period.start + np.timedelta64(int(day), "D").item() for day in ticks)
        ax.set_xticks(ticks, [f"{moment.day} {moment:%b}" for moment in moments])
        ax.tick_params(labelsize=8, color=style.GREY)
        ax.spines[["top", "right"]].set_visible(False)
        title = f"SIMULATED. {title}" if self.is_simulated else title
        ax.text(0, 1.08, title, transform=ax.transAxes, **style.text_style(8.5))
        FigureCanvasAgg(ax.figure).print_png(output := io.BytesIO(), metadata={"Software": None})  # type: ignore[arg-type]
        return output.getvalue()

    def html(self) -> str:
        return image_html(
            self._png(), f"Chart over time, with this {self.period.unit} shaded: {self.problem.picture.title}.", "strip"
        )

    def markdown(self) -> str:
        return ""
