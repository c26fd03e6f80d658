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
_CODE_OR_COMMENT = re.compile(
    r"(?ms)^ {0,3}(?P<fence>(?P<mark>[`~])(?P=mark){2,})[^`\n]*$.*?"
    r"(?:(?P<closed>^ {0,3}(?P=fence)(?P=mark)*[ \t]*$)|\Z)"
    r"|`[^`\n]+`|(?P<comment><!--.*?(?:-->|\Z))"
)


def tidied(source: str) -> str:
    """Without comments, and with an open code fence closed, which would swallow the rest of the report."""

    def replacement(found: re.Match[str]) -> str:
        is_open = found["fence"] and not found["closed"]
        return "" if found["comment"] else found[0] + (f"\n{found['fence']}" if is_open else "")

    return _CODE_OR_COMMENT.sub(replacement, source.strip()).strip()


class _OfflineRenderer(mistune.HTMLRenderer):
    folder: Path | None = None

    def link(self, text: str, url: str, title: str | None = None) -> str:
        return super().link(text, url, title) if safe_url(url) else text

    def image(self, text: str, url: str, title: str | None = None) -> str:
        kind = mimetypes.guess_type(url)[0] or ""
        if not self.folder or ":" in url or not kind.startswith("image/"):
            return self.link(text or "image", url, title)  # A picture would make the page fetch it.
        path = self.folder / unquote(url)
        if not path.is_file() or path.stat().st_size > MAX_PICTURE_BYTES:
            raise CiqueryError(f"The notes show {path}, which is missing or larger than 5 MB.")
        alt = mistune.util.striptags(text)
        return f'<img src="data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}" alt="{alt}">'


@dataclass(frozen=True)
class Prose:
    source: str
    folder: Path | None = None
    """Where its pictures are."""

    def html(self) -> str:
        (renderer := _OfflineRenderer()).folder = self.folder
        markup = str(mistune.create_markdown(renderer=renderer, plugins=["table", "strikethrough"])(self.markdown()))
        return markup.replace("<table>", '<div class="scrolls"><table>').replace("</table>", "</table></div>")

    def markdown(self) -> str:
        return tidied(self.source)
