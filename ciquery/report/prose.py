"""Markdown that the report's own author wrote."""

import base64
import mimetypes
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import mistune

from ciquery.core.errors import CiqueryError
from ciquery.report.document import safe_url

MAX_PICTURE_BYTES = 5_000_000
_PICTURE = re.compile(rb"(?s)\x89PNG|\xff\xd8\xff|GIF8|RIFF.{4}WEBP|.{0,1000}<svg\b")
_LOCAL_PICTURE = re.compile(r"(?s)(?P<code>```.*?```|`[^`\n]+`)|!\[(?P<alt>[^\]\n]*)\]\([^):\n]*\)")
_CODE_OR_COMMENT = re.compile(
    r"(?ms)^ {0,3}(?P<fence>(?P<mark>[`~])(?P=mark){2,})[^`\n]*$.*?"
    r"(?:(?P<closed>^ {0,3}(?P=fence)(?P=mark)*[ \t]*$)|\Z)"
    r"|`[^`\n]+`|(?P<comment><!--.*?(?:-->|\Z))"
)


def tidied(source: str) -> str:
    """Removes comments, and closes a code fence that was left open, which would swallow the rest of the report."""

    def replacement(found: re.Match[str]) -> str:
        is_open = found["fence"] and not found["closed"]
        return "" if found["comment"] else found[0] + (f"\n{found['fence']}" if is_open else "")

    return _CODE_OR_COMMENT.sub(replacement, source.strip()).strip()


class _OfflineRenderer(mistune.HTMLRenderer):
    folder: Path | None = None
    home: Path | None = None

    def link(self, text: str, url: str, title: str | None = None) -> str:
        return super().link(text, url, title) if safe_url(url) else text

    def inline_html(self, html: str) -> str:
        """A line break is the only way to have one in a table's cell."""
        return "<br>" if re.fullmatch(r"(?i)<br ?/?>", html) else super().inline_html(html)

    def image(self, text: str, url: str, title: str | None = None) -> str:
        kind = mimetypes.guess_type(url)[0] or ""
        if not self.folder or ":" in url or not kind.startswith("image/"):
            return self.link(text or "image", url, title)  # A picture would make the page fetch it.
        path = (self.folder / unquote(url)).resolve()
        if not any(path.is_relative_to(folder.resolve()) for folder in (self.folder, self.home or self.folder)):
            raise CiqueryError(f"The notes show {path}, which lies outside the workspace. Copy it beside the notes.")
        if not path.is_file() or path.stat().st_size > MAX_PICTURE_BYTES:
            raise CiqueryError(f"The notes show {path}, which is missing or larger than 5 MB.")
        if not _PICTURE.match(content := path.read_bytes()):
            raise CiqueryError(f"The notes show {path}, which is no PNG, JPEG, GIF, WebP or SVG picture.")
        alt = mistune.util.striptags(text)
        return f'<img src="data:{kind};base64,{base64.b64encode(content).decode()}" alt="{alt}">'


@dataclass(frozen=True)
class Prose:
    source: str
    folder: Path | None = None
    """Where its pictures are."""
    home: Path | None = None
    """The workspace. No picture is taken from outside it, or from outside that folder."""

    def html(self) -> str:
        renderer = _OfflineRenderer()
        renderer.folder, renderer.home = self.folder, self.home
        render = mistune.create_markdown(renderer=renderer, plugins=["table", "strikethrough", "url"])
        markup = str(render(tidied(self.source)))
        return markup.replace("<table>", '<div class="scrolls"><table>').replace("</table>", "</table></div>")

    def markdown(self) -> str:
        """A local picture does not travel with the Markdown, so a remark takes its place."""
        text = tidied(self.source)
        return _LOCAL_PICTURE.sub(
            lambda found: found["code"] or f"({found['alt'] or 'A picture'}: see the HTML report.)", text
        )
