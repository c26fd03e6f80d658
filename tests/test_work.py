"""Chores, runs that skipped their work, and what both mean for rates and durations."""

import pytest

from ciquery.inference.words import step_kind
from tests.builders import FAIL, GITHUB_CONFIG, PASS, SKIP, many, rows
from tests.payloads import HOUR, MONDAY, azure_job, build, job, run, timeline

PULL = {"event": "pull_request", "branch": "fix"}


def made(run_id, conclusion=PASS, jobs=(), **fields):
    """`jobs` are (name, seconds) or (name, seconds, conclusion). One of no seconds was skipped."""
    own = run(run_id, MONDAY + run_id * HOUR, conclusion, **fields)
    return own, *(
        job(own, name, result[0] if result else PASS, [("Run", seconds)])
        if seconds
        else job(own, name, SKIP, [], wait=0)
        for name, seconds, *result in jobs
    )


@pytest.mark.parametrize(
    ("name", "event", "job_name", "seconds", "is_chore"),
    [
        ("Size labeler", "pull_request", "run", 10, True),
        ("Close stale issues", "schedule", "close", 200, True),
        ("Hello", "pull_request_target", "say", 8, True),
        ("Hello", "issues", "say", 8, True),
        ("Lint", "pull_request", "ruff", 8, False),
        ("Lint", "pull_request_target", "ruff", 8, False),
        ("Hello", "pull_request_target", "gpu", 1800, False),
        ("Hello", "push", "say", 8, False),
        ("Run tests on label", "pull_request_target", "run", 8, False),
        ("Label printer", "push", "firmware", 1800, False),
    ],
)
def test_a_chore_takes_a_telling_name_or_trigger_and_little_time(home, name, event, job_name, seconds, is_chore):
    ci = home.load_runs(made(1, jobs=[(job_name, seconds)], name=name, event=event))
    assert rows(ci.runs(), "trigger is_chore") == [(event, is_chore)]


def test_a_step_that_builds_clears_a_suspect(home):
    own = run(1, name="Labels")
    assert not home.load_runs((own, job(own, "run", steps=[("Compile", 20)]))).runs()["is_chore"][0]


def test_the_config_names_chores_and_clears_them(home):
    home.configure(GITHUB_CONFIG + 'chores = "Mirror*"\nnot_chores = "Labeler"')
    ci = home.load_runs(made(1, jobs=[("push", 900)], name="Mirror out"), made(2, jobs=[("run", 5)], name="Labeler"))
    assert list(ci.runs()["is_chore"]) == [True, False]


def test_chores_stay_out_of_pooled_rates_but_have_their_own(home):
    ci = home.load(*many({PASS: 1, FAIL: 1}, **PULL), *many({PASS: 6}, first_id=10, name="Labeler", **PULL))
    assert rows(ci.failure_rates(by="lane"), "passed failed") == [(1, 1)]
    assert rows(ci.failure_rates(), "pipeline passed is_chore") == [("CI", 1, False), ("Labeler", 6, True)]


FULL = [("changes", 20), ("cpu / test", 3000), ("gpu / test", 3600)]


def test_a_run_that_skipped_the_real_work_is_in_no_duration_and_apart_in_rates(home):
    ci = home.load_runs(
        made(1, jobs=FULL, **PULL),
        made(2, jobs=[("changes", 20), ("cpu / test", 3000), ("gpu", 0)], **PULL),
        made(3, jobs=[("changes", 20), ("cpu", 0), ("gpu", 0)], **PULL),
        made(4, jobs=[("changes", 0), ("cpu", 0), ("gpu", 0)], **PULL),
        made(5, jobs=[("changes", 20), ("cpu / test", 3), ("gpu / test", 3)], **PULL),
        made(6, FAIL, [("changes", 20, FAIL), ("cpu", 0), ("gpu", 0)], **PULL),
    )
    assert list(ci.runs()["did_work"]) == [True, True, False, False, False, True]
    assert rows(ci.run_durations(), "n median_s") == [(2, 3305)]
    assert rows(ci.failure_rates(), "passed failed skipped_work") == [(2, 1, 3)]


def test_a_run_without_details_is_judged_only_if_it_is_too_quick(home):
    home.load_runs(
        made(1, jobs=FULL, updated=MONDAY + 2 * HOUR), made(2, jobs=[("changes", 20), ("cpu", 0), ("gpu", 0)])
    )
    ci = home.load(run(3, MONDAY + 3 * HOUR), run(4, MONDAY + 4 * HOUR, updated=MONDAY + 5 * HOUR))
    assert rows(ci.runs(), "did_work") == [(True,), (False,), (False,), (None,)]


def test_an_azure_build_can_skip_its_work_too(home):
    idle = [*azure_job("a", "Detect", takes=15), *azure_job("b", "Build", "skipped", at=None)]
    busy = [*azure_job("a", "Detect", takes=15), *azure_job("b", "Build", takes=1800)]
    ci = home.load(build(1), timeline(1, busy), build(2, MONDAY + 1, takes=15), timeline(2, idle))
    assert list(ci.runs()["did_work"]) == [True, False]


def test_the_config_says_what_the_real_work_is(home):
    home.configure(GITHUB_CONFIG + 'work_jobs = { CI = "gpu*" }')
    ci = home.load_runs(made(1, jobs=FULL), made(2, jobs=[("changes", 20), ("cpu / test", 3000), ("gpu", 0)]))
    assert list(ci.runs()["did_work"]) == [True, False]


def test_a_cancelled_run_shows_that_a_job_had_failed(home):
    ci = home.load_runs(
        made(1, "cancelled", [("cpu", 60, FAIL), ("gpu", 90, "cancelled")]),
        made(2, "cancelled", [("gpu", 9, "cancelled")]),
    )
    assert rows(ci.failure_rates(), "failed cancelled cancelled_failing") == [(0, 2, 1)]


@pytest.mark.parametrize(("other", "outcome"), [(PASS, "cancelled"), (FAIL, FAIL)])
def test_a_gate_that_fails_because_jobs_were_cancelled_makes_no_failure(home, other, outcome):
    home.configure(GITHUB_CONFIG + 'gate_jobs = "all-green"')
    ci = home.load_runs(made(1, FAIL, [("cpu", 60, other), ("gpu", 90, "cancelled"), ("all-green", 3, FAIL)], **PULL))
    assert rows(ci.runs(), "outcome first_outcome conclusion") == [(outcome, outcome, FAIL)]


@pytest.mark.parametrize(
    ("name", "seconds", "flakes"), [("Require label", 5, 0), ("changelog", 5, 0), ("unit tests", 5, 1), ("gpu", 900, 1)]
)
def test_a_check_that_passes_once_someone_changed_the_pull_request_is_no_flake(home, name, seconds, flakes):
    same = PULL | {"sha": "a" * 40}
    ci = home.load_runs(made(1, FAIL, [(name, seconds, FAIL)], **same), made(2, jobs=[(name, seconds)], **same))
    assert ci.flaky_jobs()["flakes"].sum() == flakes


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        ("Build latest image", "build"),
        ("Run cache tests", "test"),
        ("Build tests", "build"),
        ("Upload test results", "upload"),
        ("Restore build cache", "set-up"),
        ("Show the linker's contest", "other"),
    ],
)
def test_a_steps_kind_goes_by_whole_words_and_the_verb_first(step, kind):
    assert step_kind(step) == kind
