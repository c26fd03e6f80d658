"""Breakages, chronic failures, and holes in the history."""

import random

import pytest

from ciquery.metrics.stats.bursts import find_bursts
from ciquery.report import weekly
from tests.builders import FAIL, PASS, commit, rows, sha
from tests.payloads import DAY, HOUR, MONDAY, WEEK, azure_job, build, job, run, timeline

BROKEN = range(40, 48)


def pull_requests(branch_of, count=60, failing=BROKEN):
    """One every ten minutes."""
    for index in range(count):
        result = FAIL if index in failing else PASS
        made = run(index + 1, MONDAY + index * 600, result, event="pull_request", branch=branch_of(index))
        yield made, job(made, "unit", result, wait=0), job(made, "docs", wait=0)


def test_a_job_that_suddenly_fails_on_many_branches_is_a_breakage_and_not_the_authors_fault(home):
    ci = home.load_runs(*pull_requests(lambda index: f"fix-{index}", failing=[3, *BROKEN]))
    (found,) = ci.breakages().itertuples()
    assert (found.job, found.failures, found.branches, found.runs) == ("unit", 8, 8, 8)
    assert (found.started_at.timestamp(), found.ended_at.timestamp()) == (
        MONDAY + 40 * 600 + 60,
        MONDAY + 47 * 600 + 60,
    )
    assert "/runs/41/" in found.url
    assert rows(ci.failure_rates(), "failed in_breakages") == [(9, 8)]
    assert list(ci.problems("2026-W10")["kind"]) == ["breakage"]


def test_a_breakage_that_goes_on_has_no_end(home):
    assert rows(home.load_runs(*pull_requests(str, count=48)).breakages(), "failures ended_at") == [(8, None)]


def test_one_author_who_keeps_failing_broke_nothing_for_others(home):
    assert home.load_runs(*pull_requests(lambda index: "mine" if index in BROKEN else f"fix-{index}")).breakages().empty


def test_a_job_that_always_failed_did_not_suddenly_break(home):
    assert home.load_runs(*pull_requests(str, failing=range(60))).breakages().empty


def test_azure_pull_requests_show_a_breakage_too(home):
    documents = []
    for index in range(1, 50):
        at, result = MONDAY + index * 600, "failed" if index in BROKEN else "succeeded"
        asked = build(index, at, result, reason="pullRequest", sourceBranch=f"refs/pull/{index}/merge")
        documents += [asked, timeline(index, azure_job("j", result=result, at=at))]
    assert rows(home.load(*documents).breakages(), "job failures branches") == [("Build", 8, 8)]


@pytest.mark.parametrize("rate", [0.05, 0.2, 0.4])
def test_independent_failures_make_a_burst_in_under_one_long_history_in_ten(rate):
    chance = random.Random(rate)
    series = [[chance.random() < rate for _ in range(1000)] for _ in range(30)]
    assert sum(bool(find_bursts(failed, [chance.randrange(200) for _ in failed])) for failed in series) < 3


def nights(results, days=28, **fields):
    for day in range(days):
        yield from commit(
            day + 1, at=MONDAY + day * DAY + HOUR, jobs=results(day), event="schedule", name="Night", **fields
        )


def test_a_nightly_that_never_passed_is_chronic_and_no_news(home):
    ci = home.load(*nights(lambda day: {"gpu": FAIL, "cpu": PASS, "arm": PASS, "wasm": PASS}))
    assert rows(ci.failure_changes("2026-W13"), "job status chronic") == [("gpu", "ongoing", True)]
    assert rows(ci.chronic_failures("2026-W13"), "state never_passed runs job_pass_rate") == [("red", True, 7, 0.75)]
    assert rows(ci.problems("2026-W13"), "kind subject state") == [("chronic", "gpu in Night", "ongoing")]


def test_within_a_pipeline_that_is_always_red_the_jobs_that_turned_are_news(home):
    ci = home.load(
        *nights(lambda day: {"gpu": FAIL, "cpu": FAIL if day >= 24 else PASS, "arm": PASS if day >= 23 else FAIL})
    )
    assert rows(ci.chronic_failures("2026-W13"), "newly_failing newly_passing") == [(["cpu"], ["arm"])]
    assert rows(ci.failure_changes("2026-W13").head(1), "job status chronic") == [("cpu", "new", False)]
    states = {("gpu in Night", "ongoing"), ("cpu in Night", "new"), ("arm in Night", "ended")}
    assert set(rows(ci.problems("2026-W13"), "subject state")) == states


def test_a_failure_since_last_week_is_not_yet_chronic(home):
    ci = home.load(*nights(lambda day: {"gpu": FAIL if day >= 18 else PASS}))
    assert rows(ci.failure_changes("2026-W13"), "status chronic") == [("ongoing", False)]


def test_a_pipeline_that_is_always_cancelled_is_shown(home):
    ci = home.load(*nights(lambda day: {"perf": "cancelled"}, conclusion="cancelled"))
    assert rows(ci.branch_health(), "pipeline state") == [("Night", "cancelled")]
    assert rows(ci.failure_changes("2026-W13"), "status chronic") == [("always cancelled", True)]
    assert "always cancelled since at least 2 Mar" in weekly(ci, "2026-W13").projects().markdown()


def test_a_week_with_a_hole_is_partial_and_its_comparison_says_so(home):
    hours = [hour for hour in range(0, 4 * WEEK, 2 * HOUR) if not 15 * DAY <= hour < 17 * DAY]
    ci = home.load(*(run(index + 1, MONDAY + hour) for index, hour in enumerate(hours)))
    assert list(ci.failure_rates(freq="W")["partial"]) == [False, False, True, False]
    assert "29% of the week before (49 hours)" in weekly(ci, "2026-W13").to_dict()["notices"][0]


@pytest.mark.parametrize(("other_job_fails", "causes"), [(range(42, 50), 1), (range(50, 58), 2)])
def test_breakages_that_begin_together_have_one_cause_only_if_they_hit_the_same_commits(home, other_job_fails, causes):
    runs = []
    for index in range(70):
        results = {"unit": FAIL if index in BROKEN else PASS, "docs": FAIL if index in other_job_fails else PASS}
        for place, (name, result) in enumerate(results.items()):
            fields = {"name": name, "event": "pull_request", "branch": f"fix-{index}", "sha": sha(index)}
            made = run(2 * index + place + 1, MONDAY + index * 600, result, **fields)
            runs.append((made, job(made, name, result, wait=0)))
    found = home.load_runs(*runs).breakages()
    assert (len(found), found["cause"].nunique()) == (2, causes)
