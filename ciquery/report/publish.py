"""`ciquery report`: writes the report as HTML, Markdown and JSON."""

import hashlib
import json
import re
import sys
import warnings
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from threading import Thread
from typing import Any

import jinja2

from ciquery.core.errors import CiqueryError
from ciquery.core.times import parse_period
from ciquery.core.workspace import shipped_notebooks
from ciquery.report import archive
from ciquery.report.document import Written

NOTEBOOK = "07-weekly-report.ipynb"
UNEDITED = "61dca941ae964faf5d5254a5394a99d35d349f5082c21f027d9c07ed8b66da7d"
"""The SHA-256 of that notebook as it ships. It shows only the standard sections, which need no kernel."""
MAX_MARKDOWN_CHARS = 60_000
"""A GitHub issue takes 65,536."""


def _standard_report(data: str | None, config: str | None, **arguments: Any) -> Written:
    from ciquery.history import open_history
    from ciquery.report.weekly_report import weekly

    loading_charts = Thread(target=import_module, args=["ciquery.charts"])
    loading_charts.start()
    with warnings.catch_warnings(action="ignore"):  # The report's notices say what a reader must know.
        report = weekly(open_history(data, config, "auto"), **arguments)
        loading_charts.join()  # matplotlib has loaded while the queries ran.
        sections = [report.summary(), report.notes(), report.projects(), report.side_by_side(), report.coverage()]
        return Written(report.title, [(section.html(), section.markdown()) for section in sections], report.to_dict())


def _written(notebook: Path, parameters: dict[str, Any]) -> Written:
    if hashlib.sha256(notebook.read_bytes().replace(b"\r\n", b"\n")).hexdigest() == UNEDITED:
        return _standard_report(**parameters)
    # jsonschema would spend over a second on this optional checker of IRIs, which notebooks do not have.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    from ciquery.report.notebooks import written_by

    return written_by(notebook, parameters)


def _page(title: str, body: str) -> str:
    template = files("ciquery.report").joinpath("page.html").read_text(encoding="utf-8")
    return jinja2.Template(template, autoescape=True).render(title=title, body=body)


def _fit(markdown: str) -> str:
    """Cuts the Markdown at a paragraph if it is too long for a GitHub issue."""
    if len(markdown.encode()) <= MAX_MARKDOWN_CHARS:
        return markdown
    kept = markdown.encode()[:MAX_MARKDOWN_CHARS].decode(errors="ignore").rpartition("\n\n")[0]
    return f"{kept}\n\nCut short to fit an issue; the HTML report has the rest."


def _write_all(contents: dict[Path, str]) -> None:
    """Every file is written before any is replaced, so that a failure leaves the previous report whole."""
    drafts = {path: path.with_name(f".{path.name}.draft") for path in contents}
    try:
        for path, text in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path].write_text(text, encoding="utf-8", errors="replace")
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()


def _team_folder(team: str) -> str:
    """Names that differ only in characters which a folder cannot have still get two folders."""
    is_plain = re.fullmatch(r"[\w-]+", team)
    return f"team-{team}" + ("" if is_plain else f"-{hashlib.sha256(team.encode()).hexdigest()[:4]}")


def publish(
    home: Path,
    week: str | None,
    project: str | None,
    out: Path | None,
    notebook: Path | None,
    team: str | None = None,
    **paths: Path | None,
) -> tuple[list[Path], list[str]]:
    """`paths` are the config, the data and the notes. Returns the files written, and the report's notices."""
    if week and ".." not in week:
        parse_period(week)
    parameters = {"week": week, "project": project, "team": team}
    parameters |= {key: str(path.absolute()) if path else None for key, path in paths.items()}
    title, shown, results = _written(notebook or shipped_notebooks() / NOTEBOOK, parameters)
    if results.get("team") != team and team:
        raise CiqueryError(f"{notebook} does not pass on the team. Call weekly(ci, week, project, notes, team) in it.")
    # The report of one project or team gets a folder of its own, so that it does not replace the full one.
    parts = filter(None, [results["week"], re.sub(r"[^\w-]", "_", project or ""), team and _team_folder(team)])
    folder = out or home.joinpath("reports", *map(archive.folder_name, parts))
    contents = {
        folder / "report.html": _page(title, "\n".join(markup for markup, _ in shown)),
        folder / "report.md": _fit("\n\n".join(filter(None, (markdown for _, markdown in shown)))) + "\n",
        folder / "report.json": json.dumps(results, indent=1) + "\n",
    }
    _write_all(contents)
    if archive.kind_of(folder):
        index = {folder.parent / "index.html": _page("CI reports", archive.index(folder.parent))}
        _write_all((index if archive.may_write_index(folder.parent) else {}) | archive.linked_pages(folder))
    return list(contents), results["notices"]
