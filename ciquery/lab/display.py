"""Frames as notebooks show them: tables that can be sorted, searched and paged, and no chart without data."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar

import pandas as pd
from matplotlib.axes import Axes

from ciquery.core.text import amount, duration, first_few, is_missing, percent, short_sha, shorten, spoken
from ciquery.report.document import TONES, Folded, Inline, Paragraph, Section, Table, Text, safe_url, to_html

MAX_ROWS = 2000
NOTHING = "Nothing in this selection."
_SHARES = ("rate", "rate_low", "rate_high", "rate_before", "rate_after", "used", "share", "chance", "per_month")
_RESULTS = ("verdict", "state", "outcome")
_TONES = dict.fromkeys(("red", "failure", "missing"), "bad") | TONES
_TONES |= dict.fromkeys(("flaky", "cancelled", "stale", "running"), "warn")
_TONES |= dict.fromkeys(("green", "success"), "good")
# A cell is sorted by its value's rank, as 4m comes before 1h, and searched by its text.
_RENDER = """function (cell, purpose) {
    if (purpose === "display") return cell;
    const span = new DOMParser().parseFromString(cell, "text/html").body.firstChild;
    return purpose === "filter" ? span.textContent : Number(span.dataset.rank);
}"""


def _cell(column: str, value: Any) -> Inline:
    """The value as a table shows it. The end of the column's name tells its unit."""
    if not pd.api.types.is_scalar(value):
        return first_few(value, width=200, most=50) if isinstance(value, list) else shorten(value)
    if is_missing(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d}" if column == "period" else f"{value:%Y-%m-%d %H:%M}"
    if isinstance(value, str):
        if column.endswith("url") and safe_url(value):
            return Text("compare" if column == "compare_url" else "open", value)
        if column in _RESULTS:
            return Text(value, tone=_TONES.get(value))
        if column.endswith("sha"):
            return short_sha(value)
        return spoken(value) if column == "lane" else shorten(value, 600)
    if column.endswith(("_s", "_s_before", "_s_after")):
        return duration(value)
    if column.endswith(_SHARES):
        return percent(value)
    if column.endswith(("_h", "hours_per_week", "cost")):
        return amount(value)
    return f"{value:.3g}" if isinstance(value, float) and abs(value) < 1000 else str(value)


def _header(column: object) -> str:
    name = str(column).replace("_s_", "_").removesuffix("_s")
    return spoken(f"{name[:-2]} (hours)" if name.endswith("_h") else name)


def worst_first(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame sorted by its verdict, state or outcome. Rows that are equally bad keep their order."""
    column = next(name for name in _RESULTS if name in frame)
    order = {"bad": 0, "warn": 1, "good": 2}
    return frame.sort_values(column, key=lambda values: values.map(_TONES).map(order), kind="stable")


@dataclass
class Opening(Section):
    """A notebook's first output. It brings the script that later tables need to work without a network."""

    was_shown: ClassVar[bool] = False

    def _with_scripts(self, markup: str) -> str:
        from itables import javascript, options

        Opening.was_shown = True
        return markup + javascript.generate_init_offline_itables_html(options.dt_bundle)


def _ranks(column: pd.Series) -> pd.Series:
    """Each value's place in the sorted column, with nulls first. `Series.rank` warns with conda's pandas and Arrow."""
    places, _ = pd.factorize(column.map(str) if column.dtype == object else column, sort=True)
    return pd.Series(places)


@dataclass
class _LiveTable(Section):
    """A table that can be sorted and searched, once an `Opening` has brought the script. Until then it is plain."""

    values: pd.DataFrame = field(default_factory=pd.DataFrame)
    cells: Sequence[Sequence[Inline]] = ()
    page: int = 10
    note: str = ""

    def _with_scripts(self, markup: str) -> str:
        if not Opening.was_shown or len(self.cells) < 2:
            return markup
        import itables

        ranks = self.values.apply(_ranks)
        rows = [
            # A brace could be taken for a part of the library's own template.
            [
                f'<span data-rank="{rank}">{to_html(cell)}</span>'.replace("{", "&#123;")
                for rank, cell in zip(*row, strict=True)
            ]
            for row in zip(ranks.to_numpy(), self.cells, strict=True)
        ]
        table = itables.to_html_datatable(
            pd.DataFrame(rows, columns=[to_html(_header(name)) for name in self.values]),
            allow_html=True,
            connected=False,
            maxBytes=0,
            pageLength=self.page,
            lengthMenu=sorted({self.page, 25, 100}),
            columnDefs=[{"targets": "_all", "type": "num", "render": itables.JavascriptFunction(_RENDER)}],
            classes="display compact",
            style="width:auto;margin:0",
            display_logo_when_loading=False,
            text_in_header_can_be_selected=False,  # So that a click on it sorts.
        )
        return table + (Paragraph(self.note, "note").html() if self.note else "")


def table(frame: pd.DataFrame, columns: str | Sequence[str] | None = None, top: int = 10) -> Section:
    """A frame in pages of `top` rows, with durations as 3m56s and links as links.

    `columns` may be one string of names. Those that hold nothing are left out.
    """
    if isinstance(columns, str):
        columns = columns.split()
    names = list(frame.columns if columns is None else columns)
    if frame.empty:
        return Section([Paragraph(NOTHING, "note")])
    values = frame.head(MAX_ROWS)
    cells = {name: [_cell(str(name), value) for value in values[name].tolist()] for name in names}
    names = [name for name in names if any(cells[name])] or names
    rows = list(zip(*(cells[name] for name in names), strict=True))
    headers = [_header(name) for name in names]
    notes = ["Simulated data."] if frame.attrs.get("simulated") else []
    if len(frame) > MAX_ROWS:
        notes.append(f"The first {MAX_ROWS:,} of {len(frame):,} rows.")
    note = " ".join(notes)
    live = _LiveTable([Table(headers, rows[:top], "grid")], values=values[names], cells=rows, page=top, note=note)
    if len(rows) > top:
        live.blocks.append(Folded(f"And {len(rows) - top:,} more", Table(headers, rows[top:], "grid"), False))
    if note:
        live.blocks.append(Paragraph(note, "note"))
    return live


def png_of(ax: Axes) -> bytes | None:
    """The chart as a PNG, or None if it shows nothing. This closes its figure."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure = ax.get_figure(root=True)
    assert figure is not None
    pyplot.close(figure)  # It finds the figure by its canvas, which is about to be replaced.
    png = io.BytesIO()
    if ax.axison:
        figure.set_dpi(100)
        FigureCanvasAgg(figure).print_png(png)  # `savefig` would draw it twice.
    return png.getvalue() or None


def show(
    frame: pd.DataFrame,
    chart: Callable[..., Axes] | None = None,
    columns: str | None = None,
    if_empty: str = NOTHING,
    **options: Any,
) -> None:
    """Displays the frame's chart, drawn with the `options`, and a table of its `columns`; or else one sentence.

    The table also names the project or repository, if there are several.
    """
    from IPython.display import Image, display

    shown: list[object] = []
    if chart and len(frame):
        ax = chart(frame, **options)
        if png := png_of(ax):
            shown.append(Image(png, alt=ax.get_title()))
    if len(frame) and (columns or not chart):
        places = [name for name in ("project", "repo") if name in frame and frame[name].nunique() > 1]
        shown.append(table(frame, columns and [*places[-1:], *columns.split()]))
    display(*shown or [Section([Paragraph(if_empty, "note")])])
