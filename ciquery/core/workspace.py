"""A user's working folder: its config and its own copies of the notebooks."""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from ciquery.core import config as configuration
from ciquery.core.errors import CiqueryError
from ciquery.core.sources import azure_source, github_source

EXPLORER_TEXT = "Run the notebook to explore."

USUAL_RELEASE_BRANCHES = ("release/*", "releases/*", "release-*")
USUAL_RELEASE_TAGS = ("v*.*",)


def shipped_notebooks() -> Path:
    """The folder of the notebooks: inside the package when it is installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"


def copy_notebooks(home: Path) -> Path:
    """Copies the notebooks into `home`, and returns their folder.

    One that is there already is the user's, and stays.
    """
    folder = home / "notebooks"
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in shipped_notebooks().glob("*.ipynb"):
        if not (folder / notebook.name).exists():
            shutil.copyfile(notebook, folder / notebook.name)
    return folder


def init(repository: str, azure: str | None, path: Path | None, data: Path | None) -> Path:
    """Writes a first config file and the notebooks, and returns the file's path."""
    quoted = functools.partial(json.dumps, ensure_ascii=False, default=str)
    source = github_source(repository)
    path = path or Path(configuration.FILE_NAME)
    lines = [
        f"data = {quoted(data.absolute() if data else 'data')}",
        "",
        f"[projects.{quoted(source.name.partition('/')[2].lower())}]",
        f"github = [{quoted(f'{source.url}/{source.name}' if source.url else source.name)}]",
        *([f"azure = [{quoted(azure_source(azure).url)}]"] if azure else []),
        'trunk = ["main", "master"]',
        f"release_branches = {json.dumps(USUAL_RELEASE_BRANCHES)}",
        f"release_tags = {json.dumps(USUAL_RELEASE_TAGS)}",
    ]
    if path.exists():
        raise CiqueryError(f"{path} already exists, and was left as it is. Add the project to it by hand.")
    copy_notebooks(path.absolute().parent)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def forget_explorers(model: dict[str, Any], **_: object) -> None:
    """JupyterLab calls this as it saves. A widget dies with its kernel, and would reopen as an error."""
    for cell in model["content"].get("cells", ()) if model["type"] == "notebook" else ():
        for output in cell.get("outputs", ()):
            if output.get("data", {}).get("text/plain") == EXPLORER_TEXT:
                output["data"] = {"text/plain": EXPLORER_TEXT}


def run_lab(config_path: Path | None, data: Path | None, arguments: list[str]) -> int:
    config = configuration.load(config_path)
    if data and not data.is_dir():
        raise CiqueryError(f"{data} does not exist.")
    # Kernels start in the notebooks' folder, so they are told where the cache is.
    places = {"CIQUERY_HOME": config.home, "CIQUERY_CONFIG": config.path, "CIQUERY_DATA": data and data.absolute()}
    environment = os.environ | {name: str(path) for name, path in places.items() if path}
    environment["JUPYTER_PREFER_ENV_PATH"] = "1"
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={copy_notebooks(config.home)}"]
    command += [f"--ContentsManager.pre_save_hook={__name__}.{forget_explorers.__name__}", *arguments]
    with subprocess.Popen(command, env=environment) as server:
        while True:
            try:
                return server.wait()
            except KeyboardInterrupt:
                continue  # JupyterLab got the same Ctrl-C, and asks whether to stop.
