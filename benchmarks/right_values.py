"""What ciquery says of five real histories with no config, against values that were counted apart from it.

Usage: python -m benchmarks.right_values FOLDER [HISTORY...], where FOLDER has a folder of saved runs and jobs for each.
It exits 1 if a value is wrong.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ciquery
from benchmarks.measure import new_facts
from benchmarks.real_history import BREAKAGES, CHANGES, MEASURED_H, nearest
from ciquery.ingest.importer import import_files
from ciquery.report import weekly

Checks = Iterator[tuple[str, object, bool]]
"""What is true, what ciquery gave, and whether that is right."""

OZONE_COMMITS = (
    ("integration (ozone)", "3eb7235"),
    ("acceptance (misc)", "1c7ff7e"),
    ("integration (client)", "4454e6b"),
    ("acceptance (misc)", "9666985"),
    ("integration (scm)", "50dbf08"),
    ("integration (hdds)", "2e8f5f3"),
    ("integration (client)", "15217fe"),
    ("acceptance (secure)", "0650ad9"),
    ("build (8)", "b29efbe"),
)


def near(what: str, value: float, right: float, within: float) -> tuple[str, object, bool]:
    return f"{what} is {right}, within {within}", round(float(value), 3), abs(value - right) <= within


def same(what: str, value: object, right: object) -> tuple[str, object, bool]:
    return f"{what}: {right}", value, value == right


def week(ci: ciquery.History, number: int) -> ciquery.History:
    return ci.where(since=f"2026-W{number:02}", until=f"2026-W{number + 1:02}")


def chores(ci: ciquery.History) -> set[str]:
    return set(ci.runs().query("is_chore")["pipeline"])


def sglang_week(ci: ciquery.History, number: int) -> Checks:
    refused, rate = {7: (740, 0.36), 8: (686, 0.30)}[number]
    own = week(ci, number)
    (rates,) = own.failure_rates(by="lane", lane="pull_request").itertuples()
    yield near(f"W{number:02}'s refused runs", rates.refused, refused, 10)
    yield near("the failure rate without them", rates.failure_rate, rate, 0.015)
    # Without the runs of under five minutes the median is 133 and 112; we leave out those that did no work.
    yield near("PR Test's wait in minutes", own.feedback_times(pipeline="PR Test")["median_s"].item() / 60, 81, 15)
    gates = {"finish", "notebook-finish", "pr-test-finish", "pr-test-amd-finish", "wait-for-stage-b"}
    ranked = {*own.failure_rates(by="job").nlargest(10, "failed")["job"], *own.blockers()["job"]}
    yield same("summing jobs among the ten that fail most, or the blockers", gates & ranked, set())


def sglang(ci: ciquery.History) -> Checks:
    for number, hours in ((7, 36), (8, 37)):
        yield from sglang_week(ci, number)
        yield near("the hours covered", week(ci, number).coverage()["covered"].item() * 168, hours, 8)
    bots = {"CI Monitor", "CI Failure Monitor", "Runner Utilization Report", "Auto Format Code", "Copilot code review"}
    yield same("monitors and bots that are no chores", bots - chores(ci), set())
    summary = weekly(ci, "2026-W07").summary().markdown()
    hours_tile = next(tile for tile in summary.split("|") if "of the week that is known" in tile)
    yield same("W07's runner-hours are compared with W06's", "week before" in hours_tile, False)


def tilelang(ci: ciquery.History) -> Checks:
    yield same("the trunk", set(ci.runs(lane="trunk")["branch"]), {"ascendc_pto"})
    yield same("a pipeline that never passed is a chore", "documentation" in chores(ci), False)
    yield same("refused runs", int(ci.failure_rates()["refused"].sum()), 0)


def ozone(ci: ciquery.History) -> Checks:
    yield same("stable steps", ci.sql("SELECT count(DISTINCT stable_step) AS n FROM steps")["n"].item(), 35)
    names = set(ci.jobs()["stable_job"])
    yield same("jobs that the prefix cuts in two", {name for name in names if f"CI / {name}" in names}, set())
    changes = ci.slowdowns(speedups=True, level="job")
    for job, day in (
        ("acceptance (misc)", "2022-02-24"),
        ("integration (client)", "2022-10-12"),
        ("acceptance (secure)", "2022-12-16"),
    ):
        days = changes.loc[changes["job"] == f"CI / {job}", "changed_at"].dt.tz_localize(None) - np.datetime64(day)
        yield near(f"the days from {day} to {job}'s change", days.dt.total_seconds().abs().min() / 86400, 0, 3)
    for job, sha in OZONE_COMMITS:
        found = changes.loc[changes["job"] == f"CI / {job}", "likely_sha"].dropna().str[:7]
        yield same(f"{sha} is the likeliest commit of a change of {job}", sha in set(found), True)
    spring = ci.where(since="2023-02-23", until="2023-03-22")
    secure = spring.critical_path(job="CI / acceptance (secure)")
    yield near("the share of paths with acceptance (secure)", secure["share"].item(), 63 / 72, 0.04)
    for job, minutes in (("acceptance (secure)", 96), ("basic (unit)", 112)):
        after_s = spring.what_if({f"CI / {job}": 0.5})["after_s"].item()
        yield near(f"the run's minutes with {job} halved", after_s / 60, minutes, 0.05 * minutes)
    december = ci.what_if({"CI / acceptance (secure)": 1.3}, since="2022-11-30", until="2022-12-16")
    yield near("the minutes predicted for after 16 December", december["after_s"].item() / 60, 104, 5.2)
    yield same("machines", len(ci.machines()), 0)


def iree(ci: ciquery.History) -> Checks:
    roles = set(ci.assumptions().query("kind == 'role'")["subject"])
    yield same("summing jobs that were missed", {"ci_summary / summary", "pkgci_summary / summary"} - roles, set())
    jobs = ci.jobs(job="*sharktank_tests :: cpu_task").query(
        "runner == 'shark10-ci' and outcome in ('success', 'failure')"
    )
    yield same("cpu_task's results on one machine", jobs["outcome"].value_counts().to_dict(), {"failure": 18})
    own = week(ci, 18)
    yield same("the pools of the fleet that is waited for most", len(own.shortages()["pools"][0]), 12)
    yield near("the hours without a machine", own.pool_outages()["hours"].item(), 29, 0.5)
    yield same("machines on which a job fails", set(ci.machine_failures()["runner"]), {"shark10-ci", "shark10-ci-2"})
    hours = own.what_if(add_runners={"shark75-ci": 1}).query("is_changed").sum(numeric_only=True)
    yield near("the replay's waiting over the real", hours["replayed_waited_h"] / hours["waited_h"], 1, 0.25)
    yield near("what one more machine leaves of it", hours["after_waited_h"] / hours["replayed_waited_h"], 0.575, 0.125)


def vllm(ci: ciquery.History) -> Checks:
    changes, breakages = ci.slowdowns(speedups=True, level="any"), ci.breakages()
    for job, day, _, after in CHANGES:
        row, hours = nearest(changes, "changed_at", job, f"{day} 12:00")
        yield near(f"the days from {day} to {job}'s change", hours / 24, 0, 2)
        yield near("its new level over the right one", row.after_s / 60 / after, 1, 0.05)
    for job, moment in BREAKAGES:
        yield near(
            f"the hours from {moment} to {job}'s breakage", nearest(breakages, "started_at", job, moment)[1], 0, 5
        )
    for row in ci.runner_hours(by="outcome").itertuples():
        yield near(f"the hours of {row.outcome}", row.measured_h, MEASURED_H[row.outcome], 2)
    bots = {"Merge Conflict Labeler", "PR Create", "Issue Create/Update Labeler", "Cancel runs on PR close"}
    yield same("bots that are no chores", bots - chores(ci), set())
    chronic = set(ci.chronic_failures("2026-W12")["pipeline"])
    never_pass = {"vLLM Main Schedule Test", "Nightly-A3", "Nightly-A2", "Performance Schedule Test"}
    yield same("pipelines that never passed and are not chronic", never_pass - chronic, set())
    yield near(
        "W12's median of E2E-Full in minutes",
        week(ci, 12).run_durations(pipeline="E2E-Full")["median_s"].item() / 60,
        220,
        10,
    )


HISTORIES = {"sglang": sglang, "tilelang-ascend": tilelang, "ozone": ozone, "iree": iree, "vllm-ascend": vllm}


def imported(paths: list[Path], cache: Path) -> ciquery.History:
    import_files(paths, cache)
    (config := cache.with_suffix(".toml")).touch()  # An empty one, so that none is found nearby.
    return ciquery.open(cache, config)


if __name__ == "__main__":
    wrong = 0
    for name in sys.argv[2:] or HISTORIES:
        with tempfile.TemporaryDirectory() as scratch, new_facts():
            for what, value, is_right in HISTORIES[name](imported([Path(sys.argv[1], name)], Path(scratch, "cache"))):
                print(f"{'right' if is_right else 'WRONG'}  {name}: {what}; ciquery: {value}")
                wrong += not is_right
    sys.exit(bool(wrong))
