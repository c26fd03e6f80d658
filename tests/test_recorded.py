"""Real responses and pages, against values that were counted apart from ciquery."""

import pandas as pd
import pytest

from benchmarks import right_values
from ciquery.report import weekly
from tests.builders import rows


def test_ionic(home, recorded):
    home.cli("import", recorded / "data/github/ionic")
    ci = home.open()
    runs, jobs, steps = ci.runs(), ci.jobs(), ci.steps()
    assert dict(runs["outcome"].value_counts()) == {"unknown": 195, "success": 85, "failure": 14, "cancelled": 2}
    assert (len(jobs), len(steps), runs["has_details"].sum(), runs["pipeline"].nunique()) == (296, 1762, 0, 1)
    assert pd.read_parquet("data/jobs")["carried_over"].sum() == 32
    built = ci.steps(step="Run *build-core-stencil-prerelease").query("outcome == 'success'")
    assert (len(built), built["duration_s"].median()) == (230, 104)
    assert steps.query("job_id == '21863178446'")["started_at"].iloc[0] == pd.Timestamp("2024-02-22 13:00:17Z")
    (hours,) = ci.runner_hours(by="project").itertuples()
    assert hours.runner_h == hours.low_h == pytest.approx(jobs["duration_s"].sum() / 3600)
    assert pd.isna(hours.high_h)

    assert ci.slowdowns().empty
    (change,) = ci.slowdowns(speedups=True).itertuples()
    assert f"{change.changed_at:%Y-%m}" == "2023-11"
    assert (change.before_s, change.after_s) == pytest.approx((114, 95), abs=3)


def test_ionic_report(home, recorded):
    home.cli("import", recorded / "data/github/ionic")
    report = weekly(home.open()).to_dict()
    assert report["week"] == "2024-W07"
    (rates,) = report["tables"]["branch_rates"]
    # Five nightly runs passed, Monday's only at its second attempt. The failure of the 22nd belongs to the next week.
    assert [rates[name] for name in ("lane", "passed", "failed", "unresolved", "first_try_failure_rate")] == [
        "nightly",
        5,
        0,
        1,
        0.2,
    ]
    assert [row["state"] for row in report["tables"]["branch_health"]] == ["green"]
    assert report["findings"] == []
    assert "lacks the job lists of the 5 runs" in report["notices"][0]


def test_tenstorrent(home, recorded):
    home.cli("import", recorded / "data/github/tenstorrent")
    ci = home.open()
    assert (len(ci.runs()), len(ci.jobs()), len(ci.steps())) == (4, 35, 418)
    assert rows(ci.runs().query("run_id == '12083382635'"), "outcome has_details") == [("cancelled", True)]
    assert dict(ci.jobs().query("run_id == '12083382635'")["outcome"].value_counts()) == {
        "success": 18,
        "failure": 2,
        "cancelled": 1,
    }


def test_azure(home, recorded):
    home.cli("import", recorded / "data/azure")
    ci = home.open()
    jobs, steps = ci.jobs(), ci.steps().query("run_id == '618592'")
    assert dict(jobs["run_id"].value_counts()) == {"618592": 142, "799195": 114, "795146": 113, "16": 1}
    assert len(jobs.query("run_id == '618592' and outcome == 'failure'")) == 2
    assert len(steps) == 2464
    assert sorted(jobs.query("run_id == '618592'")["pool"].value_counts()) == [60, 82]
    assert dict(steps[steps["duration_s"].isna()]["conclusion"].value_counts()) == {"skipped": 302, "abandoned": 11}
    (pull,) = ci.runs().query("run_id == '818474'").itertuples()
    assert (pull.pr_number, pull.branch, pull.sha[:12], pull.outcome) == (47768, "master", "5144713811db", "failure")
    assert set(ci.runs()["source"]) == {"dnceng/public", "owner/repo"}


def test_pasted_pages(home, recorded):
    from ciquery.sample import openvino_job

    home.cli("import", recorded / "seeds")
    ci = home.open()
    steps = ci.steps().set_index("step")
    assert (len(steps), steps["duration_s"]["Clone OpenVINO"], steps["duration_s"]["Cmake build - OpenVINO"]) == (
        38,
        236,
        154,
    )
    assert list(steps.index[steps["outcome"] == "failure"]) == ["Prepare debian packages for storage on share"]
    assert rows(ci.steps(), "step duration_s outcome") == rows(openvino_job(), "step duration_s outcome")
    assert rows(ci.jobs(), "outcome started_at") == [("failure", None)]
    assert rows(ci.timeout_headroom(), "pipeline job pool timeout_s steps p90_s") == [
        ("Sanitizer CUDA", "cuda-compute-sanitizer", "lohika-ci", 18000, 10, None)
    ]
    assert rows(ci.masked_steps(), "step") == [("delete openvino_contrib temporary branch",)]
    assert len(ci.azp_requests()) == 5 + 9 + 7


def test_a_small_part_of_the_right_values(home, recorded):
    """The benchmark checks them all."""
    folder = recorded / "data/github"
    sglang = right_values.imported(sorted(folder.glob("sglang/2026-W08-*")), home.path / "sglang")
    tilelang = right_values.imported(sorted(folder.glob("tilelang-ascend/2026-W17-*")), home.path / "tilelang")
    checks = [*right_values.sglang_week(sglang, 8), *right_values.tilelang(tilelang)]
    assert len(checks) == 7
    assert [check for check in checks if not check[2]] == []
