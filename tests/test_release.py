"""Branch state and the release verdict."""

from datetime import UTC, datetime, timedelta

import pytest

from ciquery import CiqueryError
from tests.builders import FAIL, GITHUB_CONFIG, NOW, PASS, SKIP, TODAY, commit, rows, sha, without_jobs
from tests.payloads import DAY, HOUR, MONDAY, WEEK, azure_job, build, job, record, run, timeline


@pytest.mark.parametrize(
    ("outcomes", "state"),
    [
        ([PASS, FAIL], "red"),
        ([FAIL, "cancelled", None], "red"),
        ([FAIL, PASS, PASS], "flaky"),
        ([FAIL, PASS, PASS, PASS], "green"),
    ],
)
def test_state_follows_the_last_runs_that_passed_or_failed(home, outcomes, state):
    ci = home.load(
        *(commit(n, conclusion=outcome) for n, outcome in enumerate(outcomes, 1)),
        commit(9, conclusion=FAIL, event="pull_request"),
    )
    assert rows(ci.branch_health(), "lane state") == [("trunk", state)]


def test_a_rerun_makes_a_branch_flaky(home):
    assert rows(home.load(commit(1, attempt=2)).branch_health(), "state") == [("flaky",)]


@pytest.mark.parametrize(
    ("later", "is_red"),
    [
        ({"GPU / test (a)": SKIP}, True),
        ({"GPU": SKIP}, True),
        ({"GPU / test": SKIP}, True),
        ({"GPU / test (${{ matrix.x }})": SKIP}, True),
        ({"GPU / test (a)": PASS}, False),
        ({}, False),
    ],
)
def test_a_failed_job_stays_red_until_it_passes_or_leaves(home, later, is_red):
    ci = home.load(
        commit(1, lint=PASS), commit(2, jobs={"GPU / test (a)": FAIL}), commit(3, jobs={"lint": PASS, **later})
    )
    (health,) = ci.branch_health().itertuples()
    assert (health.state == "red", health.last_green_sha) == (is_red, sha(1 if is_red else 3))
    assert not is_red or (health.red_since.timestamp(), health.failing_jobs) == (TODAY + 1200, "GPU / test (a)")
    home.cli("check", expect=1 if is_red else 0)


def test_a_skipped_azure_phase_fixes_nothing(home):
    skipped = [record("Phase", "p", "GPU", result="skipped"), *azure_job("j", "Lint", at=MONDAY + HOUR)]
    ci = home.load(
        build(1, result="failed"),
        timeline(1, azure_job("j", "GPU", "failed")),
        build(2, MONDAY + HOUR),
        timeline(2, skipped),
    )
    assert rows(ci.branch_health(), "state failing_jobs") == [("red", "GPU")]


def test_a_pass_whose_jobs_are_unknown_is_not_enough_to_ship(home):
    ci = home.load(commit(1, test=FAIL), without_jobs(2))
    assert rows(ci.branch_health(), "state estimate") == [("flaky", True)]
    home.cli("check", expect=3)


def test_time_to_recover_leaves_out_an_outage_that_never_ended(home):
    hours = {0: FAIL, 1: FAIL, 2: PASS, 10: FAIL}
    ci = home.load(*(commit(hour + 1, at=MONDAY + hour * HOUR, test=result) for hour, result in hours.items()))
    assert rows(ci.branch_health(until="2026-03-02T20:00"), "outages time_to_recover_s") == [(2, 2 * HOUR)]
    assert rows(ci.branch_health(since="2026-03-02T09:00", until="2026-03-02T20:00"), "outages time_to_recover_s") == [
        (1, None)
    ]


def test_a_silent_pipeline_is_stale_only_if_the_branch_moved_on(home):
    ci = home.load(*(commit(n, at=MONDAY + n * HOUR, name="Old") for n in range(1, 6)))
    assert rows(ci.branch_health(), "state") == [("green",)]
    assert rows(home.load(commit(9, at=MONDAY + WEEK)).branch_health(pipeline="Old"), "state") == [("stale",)]


def test_new_ongoing_fixed_and_gone(home):
    before = commit(1, at=MONDAY - DAY, new=PASS, ongoing=FAIL, fixed=FAIL, gone=FAIL, dodged=FAIL)
    between = commit(2, at=MONDAY + HOUR, new=PASS, ongoing=SKIP, fixed=PASS, dodged=SKIP)
    after = commit(3, at=MONDAY + DAY, new=FAIL, ongoing=FAIL, fixed=PASS, dodged=SKIP)
    ci = home.load(before, between, after, commit(4, at=MONDAY + WEEK, new=PASS))
    assert dict(rows(ci.failure_changes("2026-W10"), "job status")) == {
        "new": "new",
        "ongoing": "ongoing",
        "dodged": "ongoing",
        "fixed": "fixed",
        "gone": "no longer runs",
    }


@pytest.mark.parametrize(("conclusion", "status"), [(PASS, 0), (FAIL, 1), (None, 3), ("cancelled", 3)])
def test_check_judges_the_newest_commit(home, conclusion, status):
    home.load(commit(1), commit(2, conclusion=conclusion), commit(2, run_id=20, name="Docs"))
    text = home.cli("check", expect=status).stdout
    assert "main at 0000002" in text
    assert ("passed: 0000001" in text) == (status != 0)
    home.cli("check", "--sha", sha(1)[:8])
    home.cli("check", "--sha", "fffffff", expect=3)
    home.cli("check", "--branch", "nowhere", expect=3)


@pytest.mark.parametrize(
    ("conclusion", "status", "words"),
    [(PASS, 0, "Docs: passed on 0000001"), (FAIL, 1, "Docs / build: failed on 0000001")],
)
def test_a_pipeline_that_the_commit_did_not_trigger_keeps_its_result(home, conclusion, status, words):
    home.load(commit(1, name="Docs", conclusion=conclusion), commit(2))
    assert words in home.cli("check", expect=status).stdout


def test_a_stale_cache_is_never_ready(home):
    home.load(commit(1, at=NOW - 3 * DAY))
    assert "only known up to" in home.cli("check", expect=3).stdout


def test_an_empty_cache_is_never_ready(home):
    home.cli("check", expect=3)


@pytest.mark.parametrize(
    ("required", "status"), [('["CI"]', 0), ('["CI", "Docs"]', 1), ('["CI", "Missing"]', 3), ('["Soak"]', 1)]
)
def test_config_names_the_required_pipelines(home, required, status):
    home.configure(GITHUB_CONFIG + f'required = {{ "rel/*" = {required} }}')
    on_release = {"branch": "rel/1", "conclusion": FAIL}
    home.load(
        commit(1, branch="rel/1"),
        commit(1, run_id=2, name="Docs", **on_release),
        commit(1, run_id=3, name="Soak", event="schedule", **on_release),
    )
    home.cli("check", "--branch", "rel/1", expect=status)


@pytest.mark.parametrize(
    ("days_left", "jobs", "status"), [(1, {"gpu": FAIL}, 0), (-1, {"gpu": FAIL}, 1), (1, {"gpu": FAIL, "cpu": FAIL}, 1)]
)
def test_a_waiver_covers_its_job_until_it_expires_and_changes_no_rate(home, days_left, jobs, status):
    expires = (datetime.now(UTC) + timedelta(days=days_left)).date()
    home.configure(GITHUB_CONFIG + f'waivers = [{{ job = "gp*", reason = "driver bug", expires = {expires} }}]')
    ci = home.load(commit(1, jobs={"build": PASS, **jobs}))
    assert ("ready with waivers" in home.cli("check", expect=status).stdout) == (status == 0)
    assert rows(ci.failure_rates(), "failure_rate") == [(1,)]


@pytest.mark.parametrize(("unknown_at", "status"), [(1, 0), (3, 1)])
def test_a_waiver_covers_only_failures_whose_jobs_are_known(home, unknown_at, status):
    home.configure(GITHUB_CONFIG + 'waivers = [{ job = "gpu", reason = "driver bug", expires = 2999-01-01 }]')
    home.load(without_jobs(unknown_at, conclusion=FAIL), commit(2, build=PASS, gpu=FAIL))
    home.cli("check", expect=status)


def test_a_pipeline_that_pushes_always_skip_is_not_required(home):
    home.load(commit(1), commit(1, run_id=2, name="Forks only", conclusion=SKIP))
    home.cli("check")


def test_both_providers_must_pass_on_a_commit(home):
    home.configure(GITHUB_CONFIG + 'azure = "https://dev.azure.com/acme/widget"')
    home.load(commit(1), build(5, TODAY + 600, "failed", sourceVersion=sha(1)))
    assert "Packaging: failed" in home.cli("check", expect=1).stdout


@pytest.mark.parametrize(("silent_days", "status"), [(3, 3), (20, 0)])
def test_an_optional_source_holds_up_a_verdict_only_while_it_is_in_use(home, silent_days, status):
    url = '"https://dev.azure.com/acme/widget"'
    home.configure(GITHUB_CONFIG + f"azure = {url}\noptional = {url}")
    home.load(commit(1), build(5, NOW - silent_days * DAY))
    home.cli("check", expect=status)


def test_filters_cannot_hide_a_red_pipeline(home):
    ci = home.load(commit(1), commit(1, run_id=2, name="Docs", conclusion=FAIL))
    assert rows(ci.readiness(pipeline="CI"), "verdict") == [("not ready",)]


def release_history(home, config):
    """`a` fails from the fifth commit on and takes twice as long; commits 2, 4 and 6 are tagged."""
    home.configure(GITHUB_CONFIG + config)
    runs = []
    for number in range(1, 7):
        for index, branch in enumerate(["main", "rel/1" if number <= 4 else "rel/2"]):
            made = run(10 * number + index, MONDAY + number * DAY, FAIL if number == 5 else PASS, branch=branch)
            steps = [("Test", 100 if number <= 4 else 200)]
            runs.append((made, job(made, "a", made["conclusion"], steps), job(made, "b")))
    home.load(*(run(n, MONDAY + n * DAY + HOUR, name="Wheels", branch=f"v{n}.0") for n in (2, 4, 6)))
    return home.load_runs(*runs)


@pytest.mark.parametrize(
    ("config", "names", "lane", "passed_before"),
    [
        ("", (), "release", 4),
        ("", ("rel/1", "rel/2"), "release", 4),
        ("", ("v4.0", "v6.0"), "trunk", 2),
        ('release_tags = "v*"', (), "trunk", 2),
    ],
)
def test_releases_are_compared_by_their_branches_or_the_periods_before_their_tags(
    home, config, names, lane, passed_before
):
    jobs = release_history(home, config).compare_releases(*names, by="job").query(f"lane == '{lane}'")
    columns = "job passed_before failed_after failure_rate_after median_s_before median_s_after newly_failing"
    expected = [("a", passed_before, 1, 0.5, 100, 200, True), ("b", passed_before, 0, 0, 60, 60, False)]
    assert sorted(rows(jobs, columns)) == expected


def test_a_tag_pushed_together_with_the_newest_is_not_the_release_before_it(home):
    ci = release_history(home, 'release_tags = "v*"')
    home.load(run(7, MONDAY + 6 * DAY + HOUR + 9, name="Wheels", branch="v5.9"))
    assert set(rows(ci.compare_releases(), "before after")) == {("v4.0", "v5.9")}


def test_a_tag_is_a_moment_and_an_unknown_one_is_an_error(home):
    ci = release_history(home, "")
    assert list(ci.runs(since="v2.0", until="v4.0", lane="trunk")["run_id"]) == ["30", "40"]
    assert rows(ci.compare_releases("v2.0", "v6.0", lane="trunk"), "passed_before passed_after") == [(2, 3)]
    with pytest.raises(CiqueryError, match=r"Did you mean 'v\d.0'"):
        ci.compare_releases("v4.0", "v7.0")
