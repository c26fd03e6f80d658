"""The folder of weekly reports: its index, and the links from each week to its neighbours."""

import json
import re
from pathlib import Path

from ciquery.core.text import first_few
from ciquery.model.rows import Json
from ciquery.report.document import TONES, Inline, Paragraph, Text

WEEK = re.compile(r"\d{4}-W\d\d")
MAX_VERDICTS = 6
_NAVIGATION = re.compile(r"<nav>.*?</nav>")


def weeks_in(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob("*/report.html") if WEEK.fullmatch(path.parent.name))


def _summary(results: Json) -> str:
    tables = results["tables"]
    if not any(row["runs"] for row in tables["coverage"] if row["week"] == results["week"]):
        return Paragraph("No data: the cache has no runs of this week.", "note").html()
    verdicts: list[Inline] = ["Simulated data. " * results["simulated"]]
    has_several = len({row["project"] for row in tables["verdicts"]}) > 1
    for verdict, tone in TONES.items():
        rows = (row for row in tables["verdicts"] if row["verdict"] == verdict)
        if names := list(dict.fromkeys(f"{row['project']} " * has_several + row["branch"] for row in rows)):
            verdicts += [Text(verdict, tone=tone), f": {first_few(names, most=MAX_VERDICTS)}. "]
    lead = results["findings"][0]["text"] if results["findings"] else "No findings."
    return Paragraph(verdicts).html() + Paragraph(lead).html()


def index(folder: Path) -> str:
    items = []
    for week in reversed(weeks_in(folder)):
        try:
            summary = _summary(json.loads((week / "report.json").read_bytes()))
        except (OSError, ValueError, KeyError, TypeError):
            summary = ""
        items.append(f'<li><a href="{week.name}/report.html">{week.name}</a>{summary}</li>')
    return f'<h1>CI reports</h1><ul class="weeks">{"".join(items)}</ul>'


def linked_pages(week: Path) -> dict[Path, str]:
    """The pages of a week and its neighbours, each with links to its own."""
    weeks, pages = weeks_in(week.parent), {}
    for place in range(max(0, weeks.index(week) - 1), min(len(weeks), weeks.index(week) + 2)):
        earlier, later = ([other.name for other in weeks[start : start + 1]] for start in (place - 1, place + 1))
        links = {f"← {name}": f"{name}/report.html" for name in earlier} | {"All weeks": "index.html"}
        links |= {f"{name} →": f"{name}/report.html" for name in later}
        markup = " · ".join(f'<a href="../{target}">{label}</a>' for label, target in links.items())
        page = (path := weeks[place] / "report.html").read_text(encoding="utf-8", errors="replace")
        pages[path] = _NAVIGATION.sub(f"<nav>{markup}</nav>", page, count=1) if len(weeks) > 1 else page
    return pages
