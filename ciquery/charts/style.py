"""What all charts share: colours, titles, labels that stay text, and axes that read 4m."""

import functools
import math
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from ciquery.core.labels import distinct
from ciquery.core.text import amount, duration, is_missing, one_line, shorten, spoken
from ciquery.core.times import period

# The colour-blind-safe palette of Okabe and Ito.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
GREY, PALE, DIM, INK = "#8C8C8C", "#D9D9D9", "#555555", "#333333"
GRID = "#EBEBEB"
SERIES = (BLUE, ORANGE, PURPLE, SKY, INK, GREEN, RED, GREY)
OUTCOMES = {"success": GREEN, "failure": RED, "cancelled": GREY, "skipped": PALE, "running": SKY, "unknown": PALE}
LANES = {"trunk": BLUE, "release": PURPLE, "nightly": INK, "pull_request": ORANGE, "merge_queue": SKY, "other": GREY}
TOP = 12
"""How many rows a chart shows by default."""
BAR_HEIGHT = 0.62
"""As a share of its row."""
_DAY_S = 86_400
_MOST_TICKS = 7
_FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Microsoft YaHei", "Hiragino Sans", "Malgun Gothic", "Segoe UI Symbol")
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)


@functools.cache
def _fonts() -> dict[str, Any]:
    installed = {font.name: font.fname for font in font_manager.fontManager.ttflist if font.weight == 400}
    return {name: font_manager.get_font(font_manager.findfont(name)) for name in _FONTS if name in installed}


def text_style(size: float = 9, color: str = INK) -> dict[str, Any]:
    return {"fontfamily": list(_fonts()), "fontsize": size, "color": color, "parse_math": False}


def _wideness(text: str) -> float:
    """The share of the text's characters that take about twice the usual width."""
    return sum(char in "WM@%m" or unicodedata.east_asian_width(char) in "WF" for char in text) / max(len(text), 1)


def label(value: object, width: int = 44) -> str:
    """The value as text to draw: shortened, and with a box for each character that no installed font has."""
    text = one_line(value)
    text = shorten(text, int(width / (1 + _wideness(text))))
    return "".join(char if any(font.get_char_index(ord(char)) for font in _fonts().values()) else "□" for char in text)


def labels_of(values: Iterable[object], width: int) -> list[str]:
    """A short label for each value. Values that differ get labels that differ."""
    names = ["" if is_missing(value) else str(value) for value in values]
    wide = max((_wideness(name) for name in names if len(name) > width / 2), default=0)
    short = distinct(names, int(width / (1 + wide)))
    return [label(short[name], 2 * width) for name in names]


def joined(frame: pd.DataFrame, width: int) -> list[str]:
    """Each row's names on one line of about this width. The longest columns are shortened first."""
    columns = [frame[name].map(spoken) if name == "lane" else frame[name] for name in frame]
    lengths = [max((len(str(value)) for value in column), default=0) for column in columns]
    limit = width
    while limit > 10 and sum(min(length, limit) + 3 for length in lengths) - 3 > width:
        limit -= 1
    lines = zip(*(labels_of(column, limit) for column in columns), strict=True)
    return [" · ".join(filter(None, line)) for line in lines] if columns else [""] * len(frame)


def row_labels(
    frame: pd.DataFrame, main: str, context: Sequence[str] = (), width: int = 50, always: Sequence[str] = ()
) -> list[str]:
    """A label for each row: its `main` name and, on a second line, the `context` columns that tell the rows apart.

    The context columns in `always` are shown even if all rows agree in them.
    """
    varying = [
        name
        for name in context
        if name != main and name in frame and (name in always or frame[name].nunique(dropna=False) > 1)
    ]
    if len(varying) > 3 and "project" in varying and frame.groupby("pipeline")["project"].nunique().max() == 1:
        varying.remove("project")
    names = joined(frame[[main]].astype(object).fillna("(not known)"), width)
    return [f"{name}\n{rest}".strip() for name, rest in zip(names, joined(frame[varying], 52), strict=True)]


def first(frame: pd.DataFrame, top: int, sort_by: str | None = None) -> pd.DataFrame:
    """The first `top` rows, then sorted with the largest first. The chart's second line says how many were left out."""
    shown = frame.head(top).sort_values(sort_by, ascending=False, kind="stable") if sort_by else frame.head(top)
    shown.attrs = frame.attrs | {"left_out": (f"{len(shown)} of {len(frame):,} shown" if len(frame) > top else "")}
    return shown


def _scope(frame: pd.DataFrame) -> list[str]:
    """The parts of a chart's second line that the frame itself gives. Some may be empty."""
    since, until = (frame.attrs.get(key) and pd.Timestamp(frame.attrs[key]) for key in ("since", "until"))
    window = frame.attrs.get("window") or period(since, until)
    if not window and "since" in frame.attrs:
        window = "all cached runs"
    lanes = list(frame["lane"].unique()) if "lane" in frame else (frame.attrs.get("lane") or ())
    is_estimate = bool("estimate" in frame and frame["estimate"].any())
    lane = ", ".join(map(spoken, lanes)) if 0 < len(lanes) < 3 else ""
    return [window, lane, ("rests on part of the runs" if is_estimate else ""), frame.attrs.get("left_out", "")]


def canvas(ax: Axes | None, frame: pd.DataFrame, title: str, note: str = "", rows: int | None = None) -> Axes:
    """Axes with a title and a second line that gives the window, the lane and n. Empty frames get a plain message.

    `rows` sets a new figure's height, in rows of bars.
    """
    if ax is None:
        from matplotlib import pyplot

        if frame.empty:
            height = 1.6
        elif rows is None:
            height = 4.4
        else:
            height = 1.5 + 0.36 * rows
        ax = pyplot.figure(figsize=(9.5, height), layout="constrained").add_subplot()
    inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    parts = ["SIMULATED DATA" if frame.attrs.get("simulated") else "", *_scope(frame), "" if frame.empty else note]
    characters_per_inch = 15 if rows is None else 11
    width = int(inches * characters_per_inch)
    # Lines break between parts where they can; textwrap does not break at a no-break space.
    parts = [piece for part in parts for piece in part.split(" · ") if piece]
    unbroken = (label(part, 99).replace(" ", "\xa0" if len(part) < width else " ") for part in parts)
    lines = [line.replace("\xa0", " ").strip(" ·") for line in textwrap.wrap(" · ".join(unbroken), width)]
    ax.set_title(label(title, 70), x=0, ha="left", pad=8 + 11 * len(lines), **text_style(11.5, "black"))
    ax.annotate(
        "\n".join(lines),
        xy=(0, 1),
        xytext=(0, 5),
        xycoords="axes fraction",
        textcoords="offset points",
        va="bottom",
        **text_style(8.5, DIM),
    )
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(labelsize=9, color=GREY)
    ax.set_axisbelow(True)
    if frame.empty:
        ax.text(0, 0.5, "Nothing to show in this selection.", transform=ax.transAxes, **text_style(10))
        ax.set_axis_off()
    return ax


def name_rows(ax: Axes, labels: list[str], grid: bool = True) -> np.ndarray:
    """Labels the rows from the top down, and returns their positions on the y axis."""
    positions = np.arange(len(labels))
    ax.set_yticks(positions, labels, **text_style(8.5))
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    if grid:
        ax.grid(axis="x", color=GRID)
    return positions


def write_at_ends(ax: Axes, ends: Iterable[float], texts: Iterable[str], room: float = 0.25) -> None:
    """Writes a text after the end of each row, and widens the x axis by the share `room` to hold the texts."""
    ends = [0 if is_missing(end) else end for end in ends]
    for position, (end, text) in enumerate(zip(ends, texts, strict=True)):
        ax.annotate(text, (end, position), (7, 0), textcoords="offset points", va="center", **text_style(8.5))
    ax.set_xlim(0, (max(ends, default=0) or 1) * (1 + room))


def legend(ax: Axes, colors: dict[str, str], columns: int = 4, below_pt: int = 26) -> None:
    """Puts a legend of these names and colours under the chart."""
    handles = [Line2D([], [], color=color, marker="s", linestyle="") for color in colors.values()]
    below = ax.transAxes + ScaledTranslation(0, -(36 if ax.get_xlabel() else below_pt) / 72, ax.figure.dpi_scale_trans)
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (0, 0), "bbox_transform": below, "borderaxespad": 0}
    look: dict[str, Any] = {"frameon": False, "handletextpad": 0.1, "columnspacing": 1, "fontsize": 8.5}
    if ax.axison:
        for text in ax.legend(handles, list(colors), ncols=columns, **place, **look).get_texts():
            text.set(**text_style(8.5))


def _short_duration(seconds: float, _: object = None) -> str:
    text = duration(seconds)
    return text[:-3] if text.endswith(("00s", "00m", "00h")) else text


def seconds_axis(axis: Axis) -> None:
    top = max(axis.get_view_interval())
    whole_days = _DAY_S * np.ceil(top / _DAY_S / _MOST_TICKS)
    step = next((step for step in _TICK_SECONDS if top / step <= _MOST_TICKS), whole_days)
    is_log = axis.get_scale() == "log"
    axis.set_major_locator(ticker.FixedLocator(_TICK_SECONDS, nbins=10) if is_log else ticker.MultipleLocator(step))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(ticker.FuncFormatter(_short_duration))


def percent_axis(axis: Axis) -> None:
    axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(ticker.FuncFormatter(lambda share, _: f"{share * 100:g}%" if share <= 1.001 else ""))


def period_names(frame: pd.DataFrame, starts: Iterable[pd.Timestamp], separator: str = " ") -> list[str]:
    """The names of the frame's periods that start then. Days and weeks get a year only if there are several years."""
    starts = list(starts)
    freq = frame.attrs.get("freq")
    if freq == "Q":
        return [f"Q{start.quarter}{separator}{start.year}" for start in starts]
    if freq == "M":
        return [f"{start:%b}{separator}{start.year}" for start in starts]
    has_years = len({start.year for start in starts}) > 1
    return [f"{start:%d %b}{separator}{start.year}" if has_years else f"{start:%d %b}" for start in starts]


def date_axis(ax: Axes) -> None:
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    ax.grid(axis="y", color=GRID)


def heat_map(
    ax: Axes,
    values: pd.DataFrame,
    texts: pd.DataFrame,
    columns: list[str],
    colors: str,
    top: float,
    show: Callable[[float], str],
) -> None:
    """Colours a cell for each value, with the colour map `colors` from 0 to `top`. A cell without data stays blank.

    Each cell holds its entry of `texts`. If the cells are too small for that, a colour bar is drawn, whose numbers
    `show` writes.
    """
    numbers = values.to_numpy(float)
    image = ax.imshow(numbers, cmap=colors, vmin=-0.08 * top, vmax=top, aspect="auto", interpolation="nearest")
    most_labels = 24 if max(map(len, columns)) < 3 else 16
    every = math.ceil(len(columns) / most_labels)
    ax.set_xticks(range(0, len(columns), every), columns[::every], **text_style(8))
    for (row, column), number in np.ndenumerate(numbers):
        if every == 1 and not np.isnan(number):
            shade = "white" if number > 0.6 * top else INK
            ax.text(column, row, texts.iat[row, column], ha="center", va="center", **text_style(7.5, shade))
    if every > 1:  # The cells are too small to hold their values.
        ax.figure.colorbar(
            image, ax=ax, ticks=[0, top / 2, top], format=ticker.FuncFormatter(lambda value, _: show(value))
        )
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def bars(ax: Axes, labels: list[str], lengths: pd.Series, colors: Any, texts: Iterable[str], room: float) -> None:
    """Draws a labelled horizontal bar for each length, with a text at its end."""
    ax.barh(
        name_rows(ax, labels), lengths.fillna(0), BAR_HEIGHT, color=colors if isinstance(colors, str) else list(colors)
    )
    write_at_ends(ax, lengths, texts, room)


def median_and_p90(ax: Axes, frame: pd.DataFrame, labels: list[str], colors: str | list[str] = BLUE) -> Axes:
    """Draws each row's median as a bar, and its p90 as a whisker."""
    positions = name_rows(ax, labels)
    ax.barh(positions, frame["median_s"], BAR_HEIGHT, color=colors)
    ax.hlines(positions, frame["median_s"], frame["p90_s"], color=INK, linewidth=1)
    texts = [f"{duration(row.median_s)}, p90 {duration(row.p90_s)} (n={row.n:,})" for row in frame.itertuples()]
    if "total_h" in frame and frame["total_h"].notna().all():
        texts = [f"{text}\n{amount(hours)} h in all" for text, hours in zip(texts, frame["total_h"], strict=True)]
    write_at_ends(ax, frame["p90_s"], texts, room=0.55)
    seconds_axis(ax.xaxis)
    return ax


def before_and_after(ax: Axes, before: pd.Series, after: pd.Series, labels: list[str], colors: list[str]) -> None:
    """Draws a ring for each value before, and a dot for the value after."""
    positions = name_rows(ax, labels)
    ax.hlines(positions, before, after, color=PALE, linewidth=3)
    ax.scatter(before, positions, facecolor="white", edgecolor=GREY, zorder=3, clip_on=False)
    ax.scatter(after, positions, color=colors, zorder=4, clip_on=False)


def mark_target(ax: Axes, target: float | None) -> Axes:
    if target is not None:
        ax.axhline(target, color=RED, linestyle="--", linewidth=1)
        ax.set_ylim(top=max(ax.get_ylim()[1], 1.15 * target))
        ax.annotate(
            "target",
            xy=(0, target),
            xytext=(3, 3),
            xycoords=("axes fraction", "data"),
            textcoords="offset points",
            **text_style(8, RED),
        )
    return ax
