"""Writes the simulated history into a folder of its own."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from ciquery.cache import Cache, Writer
from ciquery.cache.layout import FORMAT, HEADER
from ciquery.core.config import FILE_NAME, load
from ciquery.core.errors import CiqueryError
from ciquery.core.times import Period, from_ms, now_ms
from ciquery.model.ledger import Ledger
from ciquery.model.rows import Json
from ciquery.model.schema import TABLES
from ciquery.sample import pipelines
from ciquery.sample.simulate import Simulation

CONFIG = f"""# Describes the simulated sample history in this folder.
data = "."

[projects.openvino]
github = ["{pipelines.OPENVINO}", "{pipelines.CONTRIB}"]
trunk = "master"
release_branches = ["releases/*"]
gate_jobs = ["{pipelines.GATE.name}*", "{pipelines.JENKINS.jobs[0].name}"]
price_per_minute = {{ "*-16-cores" = 0.04, "*-4-cores" = 0.012, "ubuntu-latest" = 0.006 }}
targets = {{ trunk_failure_rate = "5%", contributor_wait = "45m" }}

[projects.onnxruntime]
github = ["{pipelines.ORT}"]
azure = ["https://simulated.example/{pipelines.ORT_AZURE}"]
trunk = "main"
release_branches = ["rel-*", "plugin-ep-*/rel-*"]
"""


def ensure_sample(root: Path, end: int | None = None) -> Path:
    """Writes the sample into `root` unless it is current there, and returns `root`.

    The history ends with the last complete week, so it is written anew each week.
    """
    end = end or Period.containing(from_ms(now_ms())).span[0]
    if Cache(root).simulated_until == end:
        return root
    is_foreign = any(path.name not in (".lock", "README.md") for path in root.glob("*"))
    if Cache(root).simulated_until is None and is_foreign:
        raise CiqueryError(f"{root} already holds other files, and the sample never shares a folder with real data.")
    root.mkdir(parents=True, exist_ok=True)
    # Built aside and marked last, so that a sample that was cut off is never taken for a whole one.
    with FileLock(root / ".lock"), TemporaryDirectory() as folder:
        if Cache(root).simulated_until != end:
            _write(Path(folder), end)
            _mark(root, end=1)  # Until the copy is complete, the folder is a sample that is out of date.
            for name in (*TABLES, "meta"):
                shutil.rmtree(root / name, ignore_errors=True)
                shutil.copytree(Path(folder, name), root / name)
            for name in (FILE_NAME, HEADER.name):
                shutil.copyfile(Path(folder, name), root / name)
    return root


def _mark(root: Path, end: int) -> None:
    """Writes the header that marks the folder as a sample whose history ends at `end`."""
    header = {"format": FORMAT, "tables": list(TABLES), "simulated_until": end}
    (root / HEADER).write_text(json.dumps(header), encoding="utf-8")


def _write(folder: Path, end: int) -> None:
    simulation, writer = Simulation(end), Writer(Cache(folder))
    (folder / FILE_NAME).write_text(CONFIG, encoding="utf-8")
    _mark(folder, end)
    writer.add(simulation.runs())
    files = {item.name: _workflow(item) for item in (*pipelines.ON_PUSH, pipelines.SANITIZER)}
    writer.note({"requests": simulation.requests, "workflows": files})
    ledger = asdict(Ledger(since=simulation.start, listed=[(simulation.start, end)], last_good_sync=end))
    for project in load(folder / FILE_NAME).projects.values():
        writer.meta("sync").update({source.key: ledger for source in project.sources})
    writer.commit()


def _workflow(pipeline: pipelines.Pipeline) -> Json:
    """What sync would have noted of the pipeline's workflow file."""
    jobs = []
    for job in pipeline.jobs:
        masked = [{"step": step, "mask": "| echo 1"} for step in job.steps if step == pipelines.MASKED_STEP]
        limits = {"timeout_s": job.timeout_minutes * 60.0, "steps": len(job.steps), "masked": masked}
        name = job.name.format(version="${{ matrix.version }}", sha="${{ matrix.sha }}")
        jobs.append({"job": name, "pool": job.pool, "calls": None, **limits})
    return {"name": pipeline.name, "source": pipeline.source, "jobs": jobs}
