"""Rates, durations, cost and causes, on a few rows whose answers can be worked out by eye."""

import random

import pandas as pd
import pytest

from ciquery.metrics.causes import generalized
from tests.builders import GITHUB_CONFIG, many, rerun, rows
from tests.payloads import DAY, HOUR, MONDAY, WEEK, azure_job, build, job, job_list, run, timeline


def test_cancelled_runs_stay_out_of_the_rate_and_lanes_stay_apart(home):
    trunk = many({"success": 75, "failure": 10, "cancelled": 15, "skipped": 3, None: 2})
    rates = home.load(*trunk, *many({"cancelled": 1}, first_id=500, event="pull_request")).failure_rates()
    assert rows(rates, "lane passed failed cancelled unresolved failure_rate") == [
        ("pull_request", 0, 0, 1, 1, None),
        ("trunk", 75, 10, 15, 15, 10 / 85),
    ]
    z = 1.959964
    centre, spread = 10 + z * z / 2, z * (10 * 75 / 85 + z * z / 4) ** 0.5
    assert (rates["rate_low"][1], rates["rate_high"][1]) == pytest.approx(
        [(centre + s * spread) / (85 + z * z) for s in (-1, 1)]
    )


def test_first_try_shows_what_reruns_hide(home):
    ci = home.load_runs(
        rerun(1), rerun(2, first="success"), *((made, job(made, "test")) for made in many({"success": 2}, first_id=3))
    )
    columns = "failure_rate first_try_failure_rate unresolved estimate"
    assert rows(ci.failure_rates(), columns) == rows(ci.failure_rates(by="job"), columns) == [(0, 0.25, 0, False)]
    assert rows(home.load(run(9, attempt=2)).failure_rates(), columns) == [(0, 0.4, 1, True)]


def test_runs_of_unknown_outcome_do_not_tilt_the_first_try_rate(home):
    ci = home.load(run(1, event="workflow_dispatch"), job(run(2)), job(run(3), attempt=2))
    assert rows(ci.failure_rates(), "passed unknown first_try_failure_rate") == [(1, 2, 0)]


def test_job_rates_leave_out_gates_and_keep_namesakes(home):
    home.configure(GITHUB_CONFIG + 'gate_jobs = "gate*"')
    made, *tries = rerun(1)
    ci = home.load_runs((made, *tries, job(made, "test", wait=9), job(made, "gate", "failure")))
    assert rows(ci.failure_rates(by="job"), "job passed failed first_try_failure_rate") == [("test", 2, 0, 0.5)]


def test_durations_use_successes_and_interpolate(home):
    made = run(1)
    jobs = [job(made, steps=[("Build", seconds)]) for seconds in (100, 200, 300, 1200)]
    ci = home.load_runs((made, *jobs, job(made, conclusion="failure", steps=[("Build", 1)])))
    assert rows(ci.step_durations(), "n median_s p90_s total_h") == [(4, 250, pytest.approx(930), 0.5)]
    assert rows(ci.runner_hours(), "runner_h estimate") == [(pytest.approx(1801 / 3600), False)]


@pytest.mark.parametrize(
    ("zone", "first_week"), [("UTC", "2026-02-23 00:00Z"), ("Asia/Tokyo", "2026-03-02 00:00+09:00")]
)
def test_weeks_follow_the_configured_time_zone(home, zone, first_week):
    home.configure(f'timezone = "{zone}"')
    ci = home.load(run(1, MONDAY - HOUR))
    assert rows(ci.failure_rates(freq="W"), "period partial") == [(pd.Timestamp(first_week), False)]
    assert len(ci.runs(since="2026-W10")) == (zone != "UTC")


def test_a_week_cut_short_is_marked(home):
    ci = home.load(run(1), run(2, MONDAY + WEEK))
    assert list(ci.failure_rates(freq="W", until="2026-03-10")["partial"]) == [False, True]


@pytest.mark.parametrize(("known", "hours"), [(5, 20), (4, None)])
def test_totals_are_scaled_up(home, known, hours):
    runs = many({"success": 20, "action_required": 7})
    ci = home.load(*runs, *(job_list([job(made, steps=[("Compile", 3600)])]) for made in runs[:known]))
    assert rows(ci.runner_hours(), "runner_h measured_h estimate") == [(20, known, True)]
    assert rows(ci.runner_hours(by="kind"), "kind runner_h") == [("build", 20)]
    assert rows(ci.step_durations(), "n total_h estimate") == [(known, hours, True)]


def test_runner_hours_by_kind_of_step(home):
    names = [
        "Set up job",
        "Clone OpenVINO",
        "Install dependencies",
        "Cmake build",
        "Run unit tests",
        "Upload tests package",
        "Ponder",
    ]
    ci = home.load_runs((made := run(1), job(made, steps=[(name, 3600) for name in names])))
    assert dict(rows(ci.runner_hours(by="kind"), "kind runner_h")) == {
        "set-up": 2,
        "checkout": 1,
        "build": 1,
        "test": 1,
        "upload": 1,
        "other": 1,
    }


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ({"success": 95, "failure": 5}, {"success": 15, "failure": 10}, True),
        ({"success": 60, "failure": 40}, {"success": 25}, True),
        ({"success": 9, "failure": 1}, {"success": 1, "failure": 1}, False),
        ({"success": 1000}, {"success": 480, "failure": 20}, False),
        ({"success": 95, "failure": 5, "cancelled": 50}, {"success": 15, "failure": 10}, False),
    ],
    ids=["worse", "better", "too few", "under five points", "unresolved runs could explain it"],
)
def test_a_rate_changed_only_beyond_doubt(home, before, after, changed):
    ci = home.load(
        *many(before, MONDAY - 4 * WEEK), *many(after, first_id=5000), run(9000, MONDAY - 5 * WEEK, "failure")
    )
    assert rows(ci.rate_changes("2026-W10"), "failed_before changed") == [(before.get("failure", 0), changed)]


def test_many_tests_raise_the_bar(home):
    ci = home.load(*many({"success": 20}, MONDAY - WEEK), *many({"success": 3, "failure": 2}, first_id=100))
    assert rows(ci.rate_changes("2026-W10"), "p_value changed") == [(pytest.approx(1 / 30), True)]
    ci = home.load(run(200, MONDAY - WEEK, name="Other"), run(201, name="Other"))
    assert rows(ci.rate_changes("2026-W10", pipeline="*").head(1), "p_value changed") == [
        (pytest.approx(2 / 30), False)
    ]


def test_any_two_branches_can_be_compared(home):
    home.configure(GITHUB_CONFIG)
    ci = home.load(run(1, branch="rel/1"), run(2, conclusion="failure", branch="rel/2"), run(3))
    assert rows(ci.compare({"branch": "rel/1"}, {"branch": "rel/2"}), "lane change") == [("release", 1)]
    assert rows(ci.compare({"branch": "main"}, {"branch": "rel/*"}), "lane change") == [("trunk / release", 0.5)]


def test_a_flake_is_a_failure_and_a_pass_on_one_commit(home):
    def once(run_id, conclusion, sha, **fields):
        made = run(run_id, MONDAY + run_id * 2 * HOUR, conclusion, sha=sha, **fields)
        return made, job(made, "test", conclusion, [("Test", 1800)])

    ci = home.load_runs(
        rerun(1, sha="rerun"),
        once(2, "failure", "again"), once(3, "success", "again"),
        once(4, "failure", "broken"), once(5, "success", "fixed"),
        once(6, "failure", "night", event="schedule"), once(7, "success", "night", event="schedule"),
        once(8, "failure", "merged", event="pull_request"), once(9, "success", "merged"),
    )  # fmt: skip
    assert rows(ci.flaky_jobs(), "flakes commits flake_rate wasted_h waited_h") == [(2, 6, 2 / 6, 1, 3)]


def test_causes_group_by_step_and_masked_message(home):
    home.configure('[[failure_rules]]\ncategory = "infrastructure"\nmessage = "licence server"')
    messages = ["error in /src/a/b.c:12", "error in /src/x/y.c:907", "No space left on device", "licence server down"]
    documents = [
        (build(n, MONDAY + n * DAY, "failed"), timeline(n, azure_job("j", result="failed", error=text)))
        for n, text in enumerate(messages)
    ]
    causes = home.load(*documents).failure_causes()
    assert rows(causes, "category step message failures") == [
        ("build", "Compile", "error in <path>:<n>", 2),
        ("infrastructure", "Compile", "No space left on device", 1),
        ("infrastructure", "Compile", "licence server down", 1),
    ]
    assert (causes["last_seen"][0] - causes["first_seen"][0]).days == 1


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "Process completed with exit code 2.\nfetch 9fceb02d0ae598e9 from https://a.example/x",
            "fetch <id> from <url>",
        ),
        (r"cannot open C:\a\_work\1\x.dll", "cannot open <path>"),
        ("The self-hosted runner: aks-x-abcde lost communication", "The self-hosted runner: <name> lost communication"),
    ],
)
def test_masking(message, expected):
    assert generalized(message) == expected


def test_queue_times_by_pool_and_hour(home):
    made = run(1, MONDAY + 9 * HOUR)
    slow = [job(made, wait=1000 + 100 * n, labels=["gpu"]) for n in range(11)]
    ci = home.load(made, job_list([*slow, job(made, wait=3)]), build(2, MONDAY + 14 * HOUR, wait=45))
    assert rows(ci.queue_times(), "pool n median_s p90_s starved") == [
        ("gpu", 11, 1500, 1900, True),
        ("Hosted", 1, 45, 45, False),
        ("linux", 1, 3, 3, False),
    ]
    assert rows(ci.queue_times(by="hour"), "pool hour") == [("Hosted", 14), ("gpu", 9), ("linux", 9)]


def test_timeline_marks_the_job_that_ended_last(home):
    home.configure(GITHUB_CONFIG + 'gate_jobs = "gate"')
    made, *tries = rerun(1)
    frame = home.load_runs((made, *tries, job(made, "gate", at=MONDAY + 2 * HOUR, attempt=2))).timeline(1)
    assert rows(frame, "job attempt ended_last") == [("test", 1, False), ("test", 2, True), ("gate", 2, False)]
    assert frame["queued_at"][1].timestamp() == MONDAY + HOUR


def history_of(home, seconds_of, days=35, names=("build",)):
    """Six runs a day. `seconds_of(day, slot)` gives the step's usual time and the run's and job's own fields."""
    rng, made = random.Random(1), []
    for index in range(days * 6):
        seconds, run_fields, job_fields = seconds_of(*divmod(index, 6))
        one = run(index + 1, MONDAY + index * 4 * HOUR, **run_fields)
        made.append(
            (
                one,
                *(
                    job(one, name, steps=[("Clone", round(seconds * rng.gauss(1, 0.03)))], **job_fields)
                    for name in names
                ),
            )
        )
    return home.load_runs(*made)


@pytest.mark.parametrize("jobs_per_pass", [100, 100_000])
def test_a_slowdown_comes_with_its_commits_and_its_cost(home, monkeypatch, jobs_per_pass):
    monkeypatch.setattr("ciquery.metrics.slowdowns.series.JOBS_PER_PASS", jobs_per_pass)
    ci = history_of(home, lambda day, _: (300 if day >= 25 else 200, {}, {}), names=("a", "b"))
    found = ci.slowdowns()
    assert sorted(rows(found, "job cause")) == [("a", 1), ("b", 1)]
    first = found.iloc[0]
    assert (first["last_good_sha"][:7], first["first_bad_sha"][:7]) == ("0000150", "0000151")
    assert (
        first["compare_url"]
        == f"https://github.com/acme/widget/compare/{first['last_good_sha']}...{first['first_bad_sha']}"
    )
    assert first["changed_at"].timestamp() == MONDAY + 25 * DAY
    assert first["hours_per_week"] == pytest.approx(42 * 100 / 3600, rel=0.06)


def test_a_slow_spell_is_reported_with_its_end_and_speedups_on_request(home):
    ci = history_of(home, lambda day, _: (300 if 12 <= day < 22 else 200, {}, {}))
    assert [moment.timestamp() for moment in ci.slowdowns()["ended_at"]] == [MONDAY + 22 * DAY]
    assert sorted(ci.slowdowns(speedups=True)["hours_per_week"] > 0) == [False, True]


@pytest.mark.parametrize(
    "slow_kind", [({"event": "pull_request"}, {}), ({}, {"labels": ["small"]})], ids=["lane", "pool"]
)
def test_a_change_in_the_mix_is_no_slowdown(home, slow_kind):
    ci = history_of(home, lambda day, slot: (400, *slow_kind) if slot < (5 if day >= 20 else 1) else (200, {}, {}))
    assert ci.slowdowns(speedups=True).empty
