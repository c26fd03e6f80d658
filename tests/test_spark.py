"""Spark reads the same files and gets the same numbers. Needs the `spark` extra and Java."""

import re

import pytest

from tests.builders import ROOT, rows


def test_the_documented_spark_queries_agree_with_ciquery(sample, sample_folder):
    pytest.importorskip("pyspark", reason="needs the `spark` extra")
    example = re.search(
        r"```python\n(from pyspark.*?)```", (ROOT / "docs/tables.md").read_text(encoding="utf-8"), re.S
    )[1]
    names = {}
    exec(example.replace('"data/', f'"{sample_folder.as_posix()}/'), names)
    try:
        medians, failures = ({tuple(row) for row in names[name].collect()} for name in ("medians", "failures"))
    finally:
        names["spark"].stop()
    durations, rates = sample.step_durations(lane="pull_request"), sample.failure_rates(lane="pull_request")
    assert len(medians) > 100
    assert medians == set(rows(durations, "pipeline job step median_s"))
    assert failures == set(rows(rates, "pipeline failed"))
