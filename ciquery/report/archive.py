"""The folder of reports: its index, and the links from each week, month or quarter to its neighbours."""

import html
import json
import re
from pathlib import Path
from urllib.parse import quote

from ciquery.core.errors import UsageError
from ciquery.core.text import first_few
from ciquery.core.times import Period
from ciquery.model.rows import Json
from ciquery.report.document import TONES, Inline, Paragraph, Text

KINDS = {
    "Weeks": re.compile(r"\d{4}-W\d\d"),
    "Months": re.compile(r"\d{4}-\d\d"),
    "Quarters": re.compile(r"\d{4}-Q\d"),
    "Between tags": re.compile(r".+\.\..+"),
}
"""The kinds of report, each with the pattern of its folders' names."""
MAX_VERDICTS = 6
_INDEX_OPENING = "<h1>CI reports</h1>"
_NAVIGATION = re.compile(r"<nav>.*?</nav>")


def folder_name(text: str) -> str:
    """The folder for a period, a project or a team. A tag's name is text from CI, and must not lead elsewhere."""
    return re.sub(r"[^\w.-]|^\.", "_", text)


def kind_of(report: Path) -> str | None:
    return next((kind for kind, pattern in KINDS.items() if pattern.fullmatch(report.name)), None)


def reports_in(folder: Path, kind: str) -> list[Path]:
    return sorted(path.parent for path in folder.glob("*/report.html") if kind_of(path.parent) == kind)


def may_write_index(folder: Path) -> bool:
    """Only an index that we wrote is replaced, and never a page of the user's own."""
    path = folder / "index.html"
    if not path.exists():
        return True
    page = path.read_bytes()
    return _INDEX_OPENING.encode() in page and b'<ul class="weeks">' in page


def _summary(results: Json) -> str:
    """The index's lines on one report. The JSON may be an earlier release's, which has fewer keys."""
    tables = results["tables"]
    dates = results.get("dates") or Period.parse(results["week"]).dates
    if results.get("in_progress"):
        dates += " (in progress)"
    elif results.get("is_partial"):
        dates += " (partial data)"
    opening = Paragraph(dates, "note").html()
    if not results.get("has_runs", any(row["runs"] for row in tables["coverage"] if row["week"] == results["week"])):
        return opening + Paragraph("No data: the cache has no runs of this time.", "note").html()
    verdicts: list[Inline] = ["Simulated data. " if results["simulated"] else ""]
    has_several = len({row["project"] for row in tables["verdicts"]}) > 1
    for verdict, tone in TONES.items():
        rows = (row for row in tables["verdicts"] if row["verdict"] == verdict)
        names = list(
            dict.fromkeys(f"{row['project']} {row['branch']}" if has_several else row["branch"] for row in rows)
        )
        if names:
            verdicts += [Text(verdict, tone=tone), f": {first_few(names, most=MAX_VERDICTS)}. "]
    lead = results["findings"][0]["text"] if results["findings"] else results.get("without_news") or ""
    return opening + Paragraph(verdicts).html() + Paragraph(lead).html()


def _entry(report: Path) -> tuple[str, str]:
    """One report in the index: what it is sorted by, and its markup."""
    try:
        results = json.loads((report / "report.json").read_bytes())
        start, summary = str(results.get("start", report.name)), _summary(results)
    except (OSError, ValueError, KeyError, TypeError, UsageError):
        start, summary = report.name, ""
    parts = sorted(path.parent.relative_to(report) for path in report.glob("*/**/report.html"))
    links = [
        f'<a href="{quote(f"{report.name}/{one.as_posix()}")}/report.html">{html.escape(one.as_posix())}</a>'
        for one in parts
    ]
    summary += f'<p class="note">Only {", ".join(links)}</p>' if links else ""
    return start, f'<li><a href="{quote(report.name)}/report.html">{html.escape(report.name)}</a>{summary}</li>'


def index(folder: Path) -> str:
    by_kind = {kind: own for kind in KINDS if (own := sorted(map(_entry, reports_in(folder, kind)), reverse=True))}
    return _INDEX_OPENING + "".join(
        (f"<h2>{kind}</h2>" if len(by_kind) > 1 else "") + f'<ul class="weeks">{"".join(item for _, item in own)}</ul>'
        for kind, own in by_kind.items()
    )


def linked_pages(report: Path) -> dict[Path, str]:
    """The pages of a report and of its neighbours, each with links to the one before and the one after.

    A report between two tags has no neighbours, since tags' names have no order.
    """
    kind = kind_of(report) or ""
    pages = {}
    alike = [report] if kind == "Between tags" else reports_in(report.parent, kind)
    has_index = may_write_index(report.parent) and len(list(report.parent.glob("*/report.html"))) > 1
    for place in range(max(0, alike.index(report) - 1), min(len(alike), alike.index(report) + 2)):
        earlier, later = ([other.name for other in alike[start : start + 1]] for start in (place - 1, place + 1))
        links = {f"← {name}": f"{name}/report.html" for name in earlier}
        links |= {"All reports": "index.html"} if has_index else {}
        links |= {f"{name} →": f"{name}/report.html" for name in later}
        markup = " · ".join(f'<a href="../{target}">{label}</a>' for label, target in links.items())
        page = (path := alike[place] / "report.html").read_text(encoding="utf-8", errors="replace")
        pages[path] = _NAVIGATION.sub(f"<nav>{markup}</nav>", page, count=1)
    return pages
