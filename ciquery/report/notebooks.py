"""Executes a report notebook in a kernel, and collects what it showed."""

import base64
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from ciquery.core.errors import CiqueryError, UsageError
from ciquery.report.document import PLAIN_HTML, Written, image_html
from ciquery.report.prose import Prose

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


def written_by(path: Path, parameters: dict[str, Any]) -> Written:
    executed = execute(path, parameters, _RESULTS_CELL)
    outcome = executed.cells.pop().outputs[-1]["data"]["application/json"]
    return Written(outcome["title"], list(_shown(executed)), outcome["results"])
