"""Blocks of a document. Each writes itself as HTML and as Markdown, and this is the only place that escapes text."""

import base64
import html
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

from ciquery.core.inline import Inline as Inline
from ciquery.core.inline import Text as Text
from ciquery.core.inline import pieces
from ciquery.core.inline import plain_text as plain_text
from ciquery.core.text import one_line


@dataclass(frozen=True)
class Drawn(Text):
    """A small picture in a line, in markup that we wrote ourselves. Markdown leaves it out."""

    svg: str = ""


Chart = tuple[Callable[[Any], object], str]
"""A function that draws a chart on given axes, and the chart's alt text."""
PLAIN_HTML = "text/vnd.ciquery.html"
"""In a cell's output: what goes into the report, which has its own style and allows no script."""
FIGURE_INCHES = (5.2, 2.7)
JOINER = "\u2060"


TONES = {"not ready": "bad", "not enough data": "warn", "ready with waivers": "warn", "ready": "good"}
"""The colour of each verdict, the worst first. They are spelt out because importing the metrics would load pandas."""


def safe_url(url: Any) -> str | None:
    """The address, quoted, if it is a web address. Nothing else may become a link."""
    if isinstance(url, str) and re.match(r"https?://[^\s/]", url, re.IGNORECASE):
        return quote(url, safe=":/?#&=%+,;@~", errors="replace")
    return None


def to_html(inline: Inline) -> str:
    parts = []
    for piece in pieces(inline):
        # JupyterLab typesets what lies between two dollars or after a backslash, unless a tag interrupts it.
        text = re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(piece.text))
        if re.search(r"[^\s-]{26}", piece.text):  # Only such a word may be broken to narrow a column.
            text = f'<span class="long">{text}</span>'
        if piece.anchor:
            text = f'<a href="#{quote(piece.anchor, errors="replace")}">{text}</a>'
        elif url := safe_url(piece.url):
            text = f'<a href="{html.escape(url)}" rel="noreferrer" target="_blank">{text}</a>'
        parts.append(f'<span class="{piece.tone}">{text}</span>' if piece.tone else text)
        parts.append(piece.svg if isinstance(piece, Drawn) else "")
    return "".join(parts)


def to_markdown(inline: Inline) -> str:
    parts = []
    for piece in pieces(inline):
        text = re.sub(r"[\\`*_\[\]|~${}]", r"\\\g<0>", html.escape(piece.text, quote=False))
        # GitHub finds mentions, references, emoji and bare links after unescaping; an invisible joiner stops it.
        text = re.sub(r"[@#]|:(?=[a-zA-Z/+\\-])|(?i:www(?=\.)|\bgh(?=-\d))|!$", rf"\g<0>{JOINER}", text)
        if url := safe_url(piece.url):
            text = f"[{text}]({url})"
        parts.append(f"**{text}**" if piece.tone in ("good", "warn", "bad", "big") else text)
    return re.sub(r"^\s*(?:([-+=])|(\d+)([.)])(?=\s|$))", lambda m: f"{m[2] or ''}\\{m[1] or m[3]}", "".join(parts))


class Block(Protocol):
    def html(self) -> str: ...

    def markdown(self) -> str: ...


@dataclass(frozen=True)
class Heading:
    level: int
    content: Inline
    anchor: str | None = None

    def html(self) -> str:
        label = f' id="{quote(self.anchor, errors="replace")}"' if self.anchor else ""
        return f"<h{self.level}{label}>{to_html(self.content)}</h{self.level}>"

    def markdown(self) -> str:
        return f"{'#' * self.level} {to_markdown(self.content)}"


@dataclass(frozen=True)
class Paragraph:
    content: Inline
    style: str = "plain"
    """plain, note, alert, answer or problem."""
    anchor: str | None = None

    def html(self) -> str:
        label = f' id="{quote(self.anchor)}"' if self.anchor else ""
        return f'<p class="{self.style}"{label}>{to_html(self.content)}</p>'

    def markdown(self) -> str:
        return ("> " if self.style == "alert" else "") + to_markdown(self.content)


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Inline]
    numbered: bool = False

    def html(self) -> str:
        tag = "ol" if self.numbered else "ul"
        return f"<{tag}>{''.join(f'<li>{to_html(item)}</li>' for item in self.items)}</{tag}>"

    def markdown(self) -> str:
        return "\n".join(
            f"{f'{n}.' if self.numbered else '-'} {to_markdown(item)}" for n, item in enumerate(self.items, 1)
        )


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Inline]]
    style: str = "cards"
    """On a phone, `cards` turns each row into a block of labelled lines; `grid` stays a table.

    `verdicts` and `tiles` are those of the first screen.
    """

    def html(self) -> str:
        labels = [html.escape(one_line(column)) for column in self.columns]
        head = "".join(f'<th scope="col">{to_html(column)}</th>' for column in self.columns)
        body = ""
        for row in self.rows:
            cells = zip(labels, map(to_html, row), strict=True)
            body += (
                "<tr>" + "".join(f'<td data-label="{label}"><div>{cell}</div></td>' for label, cell in cells) + "</tr>"
            )
        return f'<table class="{self.style}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'

    def markdown(self) -> str:
        lines = [" | ".join(map(to_markdown, row)) for row in (self.columns, *self.rows)]
        lines.insert(1, " | ".join(["---"] * len(self.columns)))
        return "\n".join(f"| {line} |" for line in lines)


@dataclass(frozen=True)
class Folded:
    """A block that opens on a click."""

    summary: str
    block: Block
    in_markdown: bool = True
    """False leaves the block out of the Markdown: a GitHub issue has no room for long tables."""

    def html(self) -> str:
        return f"<details><summary>{to_html(self.summary)}</summary>{self.block.html()}</details>"

    def markdown(self) -> str:
        if not self.in_markdown:
            return to_markdown(f"{self.summary} in the HTML report.")
        return f"<details><summary>{to_html(self.summary)}</summary>\n\n{self.block.markdown()}\n\n</details>"


@dataclass(frozen=True)
class OnPage:
    """Blocks that stay together on the page. Markdown has another block `instead`, or none."""

    blocks: Sequence[Block]
    instead: Block | None = None

    def html(self) -> str:
        return f'<div class="together">{"".join(block.html() for block in self.blocks)}</div>' if self.blocks else ""

    def markdown(self) -> str:
        return self.instead.markdown() if self.instead else ""


def render_png(draw: Callable[[Any], object], size: tuple[float, float], dpi: int = 130) -> bytes:
    """Draws a chart without pyplot, so that a notebook does not show the figure a second time."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure, output = Figure(figsize=size, dpi=dpi, layout="constrained"), io.BytesIO()
    draw(figure.add_subplot())
    FigureCanvasAgg(figure).print_png(output, metadata={"Software": None})  # `savefig` would draw it twice.
    return output.getvalue()


def image_html(content: bytes, alt: str, style: str = "wide", kind: str = "png") -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<img class="{style}" src="{source}" alt="{html.escape(one_line(alt))}">'


@dataclass(frozen=True)
class Figures:
    """Charts in a row. Markdown leaves them out."""

    charts: Sequence[Chart]

    def html(self) -> str:
        images = "".join(image_html(render_png(draw, FIGURE_INCHES), alt, "narrow") for draw, alt in self.charts)
        return f'<div class="figures">{images}</div>'

    def markdown(self) -> str:
        return ""


_NOTEBOOK_STYLE = """<style>
.ciquery { line-height: 1.4; }
.ciquery a, .ciquery summary { color: var(--jp-content-link-color, #005f96); cursor: pointer; }
.ciquery td, .ciquery th { text-align: left !important; } .ciquery .grid :is(td, th) { padding: .2em 1em .2em 0; }
.ciquery table { table-layout: auto !important; margin-left: 0 !important; }
.ciquery .alert { background: #fff4d6; color: #222; padding: .5em .8em; }
.ciquery .note, .ciquery .quiet { opacity: .75; }
.ciquery img.narrow { width: 30em; max-width: 100%; } .ciquery img.wide { max-width: 100%; width: 60em; }
.ciquery .bad { color: #b34700; font-weight: 600; } .ciquery .good { color: #007a5a; font-weight: 600; }
.ciquery .warn { color: #997000; font-weight: 600; } .ciquery .label { font-weight: 600; }
.ciquery .big { display: block; font-size: 1.4em; } .ciquery .answer { font-size: 1.2em; line-height: 1.4; }
.ciquery .spark, .ciquery .small { display: block; } .ciquery img.strip { width: 46em; max-width: 100%; }
.ciquery td { max-width: 32em !important; overflow-wrap: break-word; }
</style>"""


@dataclass
class Section:
    """Blocks that display themselves in a notebook."""

    blocks: list[Block] = field(default_factory=list)

    def html(self) -> str:
        return "\n".join(block.html() for block in self.blocks)

    def markdown(self) -> str:
        return "\n\n".join(filter(None, (block.markdown() for block in self.blocks)))

    def _with_scripts(self, markup: str) -> str:
        """What a notebook shows in place of that markup."""
        return markup

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        markup, markdown = self.html(), self.markdown()
        texts = {"text/markdown": markdown, "text/plain": markdown}
        return {"text/html": in_notebook(self._with_scripts(markup)), PLAIN_HTML: markup} | texts


class Written(NamedTuple):
    """A whole report."""

    title: str
    parts: list[tuple[str, str]]
    """Each part as HTML and as Markdown."""
    results: dict[str, Any]


def in_notebook(markup: str) -> str:
    return f'{_NOTEBOOK_STYLE}<div class="ciquery">{markup}</div>'
