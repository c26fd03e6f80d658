"""`ciquery report`: executes the report notebook, and writes what it showed as HTML, Markdown and JSON."""

import base64
import json
import re
import subprocess
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from ciquery.core.errors import CiqueryError, UsageError
from ciquery.core.times import Week
from ciquery.core.workspace import shipped_notebooks
from ciquery.report import archive
from ciquery.report.document import PLAIN_HTML, image_html
from ciquery.report.prose import Prose

NOTEBOOK = "07-weekly-report.ipynb"
MAX_MARKDOWN_CHARS = 60_000
"""A GitHub issue takes 65,536."""
HIDDEN_TAG = "not-in-report"
_RESULTS_CELL = """import IPython.display
IPython.display.display({"application/json": {"title": report.title, "results": report.to_dict()}}, raw=True)"""


def execute(path: Path, parameters: dict[str, Any], last_cell: str = "") -> Any:
    """Runs a notebook on this very Python, with the parameters set after its first code cell."""
    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
        first = next(index for index, cell in enumerate(notebook.cells) if cell.cell_type == "code")
    except (ValueError, AttributeError, TypeError, StopIteration, nbformat.ValidationError):
        raise CiqueryError(f"{path} is not a notebook with code in it.") from None
    assignments = "\n".join(f"{name} = {value!r}" for name, value in parameters.items())
    notebook.cells.insert(first + 1, nbformat.v4.new_code_cell(assignments))
    notebook.cells.append(nbformat.v4.new_code_cell(last_cell))
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, manager, timeout=None, shutdown_kernel="immediate")
    try:
        with client.setup_kernel(cleanup_kc=True, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL):
            for index, cell in enumerate(notebook.cells):  # `client.execute` would swallow Ctrl-C.
                client.execute_cell(cell, index)
        return notebook
    except CellExecutionError as error:
        # An error in displaying a result is only named in the cell's output.
        cause = next((output for output in cell.get("outputs", ()) if output.output_type == "error"), error)
        if cause.ename in ("CiqueryError", "UsageError"):
            raise (UsageError if cause.ename == "UsageError" else CiqueryError)(cause.evalue) from None
        raise CiqueryError(f"{path} failed with {cause.ename}: {cause.evalue}") from error
    except DeadKernelError:
        raise CiqueryError(f"The kernel died while running {path}; it may have run out of memory.") from None


def _shown(notebook: Any) -> Iterator[tuple[str, str]]:
    """The HTML and Markdown of each piece of prose and each output. Code and printed text stay out."""
    for cell in notebook.cells:
        if HIDDEN_TAG in cell.metadata.get("tags", ()):
            continue
        if cell.cell_type == "markdown":
            yield Prose(cell.source).html(), cell.source
        for output in cell.get("outputs", ()):
            data = output.get("data", {})
            if "text/html" in data:
                yield data.get(PLAIN_HTML, data["text/html"]), data.get("text/markdown", "")
            elif "text/markdown" in data:
                yield Prose(data["text/markdown"]).html(), data["text/markdown"]
            elif "image/png" in data:
                alt = cell.metadata.get("alt", "A chart that the report's author added")
                yield image_html(base64.b64decode(data["image/png"]), alt), ""


def _page(title: str, body: str) -> str:
    template = files("ciquery.report").joinpath("page.html").read_text(encoding="utf-8")
    return jinja2.Template(template, autoescape=True).render(title=title, body=body)


def _fit(markdown: str) -> str:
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


def publish(
    home: Path, week: str | None, project: str | None, out: Path | None, notebook: Path | None, **paths: Path | None
) -> tuple[list[Path], list[str]]:
    """`paths` are the config, the data and the notes. Returns the files written, and the report's notices."""
    if week:
        Week.parse(week)
    parameters = {"week": week, "project": project} | {key: p and str(p.absolute()) for key, p in paths.items()}
    executed = execute(notebook or shipped_notebooks() / NOTEBOOK, parameters, _RESULTS_CELL)
    outcome = executed.cells.pop().outputs[-1]["data"]["application/json"]
    results, shown = outcome["results"], list(_shown(executed))
    # One project's report gets a folder of its own, so that it does not replace the full one.
    folder = out or home / "reports" / results["week"] / re.sub(r"[^\w-]", "_", project or "")
    contents = {
        folder / "report.html": _page(outcome["title"], "\n".join(markup for markup, _ in shown)),
        folder / "report.md": _fit("\n\n".join(filter(None, (markdown for _, markdown in shown)))) + "\n",
        folder / "report.json": json.dumps(results, indent=1) + "\n",
    }
    _write_all(contents)
    if archive.WEEK.fullmatch(folder.name):
        index = _page("CI reports", archive.index(folder.parent))
        _write_all({folder.parent / "index.html": index} | archive.linked_pages(folder))
    return list(contents), results["notices"]
