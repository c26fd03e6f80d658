"""Spark reads the same files and gets the same numbers. Needs the `spark` extra and Java."""

import re
import shutil

import pytest

from tests.builders import ROOT, make_older, rows
from tests.payloads import MONDAY, WEEK, job, run


def test_the_documented_spark_queries_agree_with_ciquery(home, sample, sample_folder):
    pytest.importorskip("pyspark", reason="needs the `spark` extra")
    example = re.search(
        r"```python\n(from pyspark.*?)```", (ROOT / "docs/tables.md").read_text(encoding="utf-8"), re.S
    )[1]
    names = {}
    exec(example.replace('"data/', f'"{sample_folder.as_posix()}/'), names)
    make_older(home.load(job(run(1))).path, "jobs", "pool")
    mixed = shutil.copytree(home.load(job(run(2, MONDAY + WEEK))).path, home.path.parent / "mixed")
    try:
        pools = {tuple(row) for row in names["spark"].read.parquet(f"{mixed}/jobs").select("run_id", "pool").collect()}
        medians, failures = ({tuple(row) for row in names[name].collect()} for name in ("medians", "failures"))
    finally:
        names["spark"].stop()
    durations, rates = sample.step_durations(lane="pull_request"), sample.failure_rates(lane="pull_request")
    # In this pipeline, names change and runs skip their work or are called off.
    medians, failures = ({row for row in found if row[0] != "Linux"} for found in (medians, failures))
    assert len(medians) > 100
    assert medians == set(rows(durations.query("pipeline != 'Linux'"), "pipeline job step median_s"))
    assert failures == set(rows(rates.query("pipeline != 'Linux'"), "pipeline failed"))
    assert pools == {("1", None), ("2", "linux")}
