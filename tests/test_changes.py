"""From a duration to its commit: made-up histories in which it is known what changed, and when."""

import random

import pytest

from ciquery import answers
from ciquery.inference.words import overhead_kind
from ciquery.report.document import plain_text
from tests.builders import FAIL, PASS, SKIP, rows, sha
from tests.payloads import DAY, HOUR, MONDAY, job, job_list, run

CHANGE = 40
"""The number of the commit with which things change. There are two a day."""


def history(jobs_of, name="CI", count=70, noise=0.03, commit=lambda number: number, every=12 * HOUR, **fields):
    """`jobs_of` gives, for a run's number, each job's steps."""
    chance, found = random.Random(name), []
    for number in range(count):
        title = {"head_commit": {"message": f"Change {commit(number)}"}}
        run_id = sum(map(ord, name)) * 1000 + number
        made = run(run_id, MONDAY + number * every, name=name, sha=sha(commit(number) + 1), **title, **fields)
        timed = {
            job_name: [(step, round(seconds * chance.lognormvariate(0, noise))) for step, seconds in steps.items()]
            for job_name, steps in jobs_of(number).items()
        }
        found.append((made, *(job(made, job_name, PASS, steps) for job_name, steps in timed.items())))
    return found


def shifted(number, before, after):
    return after if number >= CHANGE else before


def told(ci, changes):
    return plain_text(answers.got_slower(ci, changes))


def test_jobs_that_slow_down_together_are_one_cause_and_date_it_better_than_each_alone(home):
    def jobs_of(number):
        slowed = {name: {"Test": shifted(number, 1000, 1300)} for name in ("linux", "macos", "windows", "arm")}
        return slowed | {"lint": {"Lint": 600 if number < CHANGE + 8 else 900}}

    ci = home.load_runs(*history(jobs_of, noise=0.08))
    changes = ci.slowdowns()
    tests, (lint,) = changes.query("step == 'Test'"), changes.query("step == 'Lint'").itertuples()
    assert set(rows(tests, "cause kind likely_sha likely_title last_good_sha first_bad_sha")) == {
        (1, "shift", sha(CHANGE + 1), f"Change {CHANGE}", sha(CHANGE), sha(CHANGE + 1))
    }
    assert (len(tests), lint.cause, lint.likely_title) == (4, 2, f"Change {CHANGE + 8}")
    (cause,) = answers.lasting(ci, changes).head(1).itertuples()
    assert cause.hours_per_week == pytest.approx(4 * 300 * 14 / 3600, rel=0.15)
    assert told(ci, changes).startswith(f"The step “Test” of {cause.job} in CI got slower")
    assert "counting 3 other jobs" in told(ci, changes) and f"most likely “Change {CHANGE}”" in told(ci, changes)


def test_a_change_without_a_new_commit_is_not_blamed_on_one(home):
    resting = history(
        lambda number: {"build": {"Compile": shifted(number, 600, 900)}},
        commit=lambda number: CHANGE - 4 if abs(number - CHANGE) <= 4 else number,
        event="schedule",
    )
    ci = home.load_runs(*resting)
    assert rows(changes := ci.slowdowns(), "is_outside likely_sha compare_url") == [(True, None, None)]
    assert "probably outside the code" in told(ci, changes)


def test_work_that_moves_to_another_job_or_step_is_no_gain(home):
    def split(number):
        return shifted(number, {"tests": {"Test": 3000}}, {"tests": {"Test": 1500}, "slow": {"Test": 1700}})

    def reordered(number):
        return {"build": shifted(number, {"Compile": 900}, {"Configure": 400, "Compile": 500})}

    def rebalanced(number):
        return {"unit": {"Test": shifted(number, 2000, 1500)}, "e2e": {"Test": shifted(number, 1000, 1500)}}

    def faster(number):
        return {
            "tests": {"Test": shifted(number, 3000, 1500)},
            **({"labels": {"Label": 90}} if number >= CHANGE else {}),
        }

    plans = {"Split": split, "Steps": reordered, "Balance": rebalanced, "Faster": faster}
    ci = home.load_runs(*(one for name, plan in plans.items() for one in history(plan, name, repo=f"acme/{name}")))
    changes = ci.slowdowns(speedups=True).sort_values(["pipeline", "job"])
    assert rows(changes, "pipeline job kind") == [
        ("Balance", "e2e", "moved"),
        ("Balance", "unit", "moved"),
        ("Faster", "tests", "shift"),
        ("Split", "tests", "moved"),
        ("Steps", "build", "moved"),
    ]
    (moved,) = changes.query("pipeline == 'Split'").itertuples()
    assert (moved.moved_with, moved.likely_sha) == (["slow"], sha(CHANGE + 1))
    assert (moved.total_before_s, moved.total_after_s) == pytest.approx((3000, 3200), rel=0.03)


def test_slow_growth_is_a_drift_and_no_staircase(home):
    ci = home.load_runs(
        *history(lambda day: {"build": {"Compile": 1000 * 1.08 ** (day / 30.44)}}, count=150, every=DAY)
    )
    assert ci.slowdowns().empty
    (drift,) = (changes := ci.slowdowns(drifts=True)).itertuples()
    assert (drift.kind, drift.rate_per_month) == ("drift", pytest.approx(0.08, abs=0.01))
    assert "has grown by 8% a month since at least 7 May" in told(ci, changes)


def test_a_sum_of_shards_is_called_one(home):
    def sharded(number):
        return {f"tests (shard {shard}/3)": {"Test": shifted(number, 600, 900)} for shard in (1, 2, 3)}

    ci = home.load_runs(*history(sharded, noise=0))
    assert rows(changes := ci.slowdowns(), "after_s shards shard_before_s shard_after_s") == [(2700, 3, 600, 900)]
    assert "15m00s on average for each of its parallel parts" in told(ci, changes)


def test_steps_across_jobs_their_overhead_and_their_failures_by_month_and_quarter(home):
    documents = []
    for number, (day, result) in enumerate([(0, PASS), (1, FAIL), (40, PASS)], 1):
        made = run(number, MONDAY + day * DAY, result)
        steps = [("Clone", 360), ("Cache wheels", 180), ("Test", 900, result)]
        steps += [("Upload artifact", 360 if result == PASS else 0, PASS if result == PASS else SKIP)]
        documents.append((made, job(made, "linux", result, steps), job(made, "docs", PASS, [("Clone", 360)])))
    ci = home.load_runs(*documents)
    assert rows(ci.step_durations(by="step", step="Clone"), "n jobs median_s total_h") == [(6, 2, 360, 0.6)]
    shares = dict(rows(ci.runner_hours(by="overhead"), "overhead share"))
    assert shares == pytest.approx({"work": 15 / 34, "checkout": 12 / 34, "artifacts": 4 / 34, "caches": 3 / 34})
    rates = ci.failure_rates(by="step", job="linux")
    assert rows(rates, "step passed failed") == [
        ("Cache wheels", 3, 0),
        ("Clone", 3, 0),
        ("Test", 2, 1),
        ("Upload artifact", 2, 0),
    ]
    for freq, starts in {"M": ["03-01", "04-01"], "Q": ["01-01", "04-01"]}.items():
        by_period = ci.failure_rates(by="step", step="Test", freq=freq)
        assert [(f"{start:%m-%d}", rate) for start, rate in rows(by_period, "period failure_rate")] == [
            *zip(starts, (0.5, 0), strict=True)
        ]
    assert [len(ci.runs(**window)) for window in ({"until": "2026-Q2"}, {"since": "2026-04"})] == [2, 1]
    assert rows(ci.rate_changes("2026-04"), "failed_before passed_before passed_after") == [(1, 1, 1)]


@pytest.mark.parametrize(
    ("kind", "steps"),
    {
        "work": [
            "Restore and Build Product",
            "Run docker build --no-cache .",
            "Run pytest test_download.py",
            "Install and run tests",
        ],
        "set-up": ["dotnet restore", "Free disk space", "Run actions/setup-python@v5", "Install dependencies"],
        "artifacts": ["Publish Logs", "Upload test results", "Run actions/upload-artifact@v4", "Download build"],
        "caches": ["Restore build cache", "Post Run actions/cache@v4", "Cache for maven dependencies"],
        "checkout": ["Get sources", "Run actions/checkout@v4", "Clone the repository"],
    }.items(),
)
def test_a_step_that_builds_or_tests_is_no_overhead(kind, steps):
    assert {step: overhead_kind(step) for step in steps} == dict.fromkeys(steps, kind)


def twice_a_day(home, days, seconds_on, **fields):
    runs = [run(n + 1, MONDAY + n * DAY // 2, **fields) for n in range(2 * days)]
    return home.load_runs(
        *((made, job(made, steps=[("Test", round(seconds_on(n / 2)))])) for n, made in enumerate(runs))
    )


def test_a_slowdown_that_is_half_taken_back_lasts_at_half_its_cost(home):
    found = twice_a_day(home, 60, lambda day: 600 if day < 20 else 1200 if day < 40 else 900).slowdowns()
    assert rows(found, "ended_at hours_per_week") == [(None, pytest.approx(14 * 300 / 3600))]


def test_steep_smooth_growth_is_one_drift(home):
    found = twice_a_day(home, 120, lambda day: 300 * 2 ** (day / 60)).slowdowns(level="any", drifts=True)
    assert list(found["kind"]) == ["drift"]


def test_a_steps_share_of_a_job_counts_repeats_and_ignores_failures(home):
    steps = [("Checkout", 20), ("Script", 5), ("Script", 5), ("Test", 600)]
    runs = [run(n + 1, MONDAY + n, "failure" if n else "success") for n in range(4)]
    ci = home.load_runs(*((made, job(made, conclusion=made["conclusion"], steps=steps)) for made in runs))
    assert rows(ci.step_durations(), "step per_job") == [("Checkout", 1), ("Script", 2), ("Test", 1)]


def test_a_week_that_lacks_its_job_lists_does_not_lower_a_slowdowns_cost(home):
    """There are 14 runs a week. Of the fifth week, only one has its jobs."""
    runs = history(lambda number: {"build": {"Compile": shifted(number, 600, 900)}}, count=84)
    ci = home.load(*(made for made, _ in runs), *(job_list([one]) for _, one in runs[:57] + runs[70:]))
    assert rows(ci.slowdowns(), "runs_per_week hours_per_week") == [
        (pytest.approx(14, rel=0.05), pytest.approx(14 * 300 / 3600, rel=0.1))
    ]


def test_a_slowdown_that_spares_a_lane_names_its_own(home):
    nightly = history(lambda number: {"build": {"Compile": shifted(number, 600, 900)}}, event="schedule")
    pushed = history(lambda number: {"build": {"Compile": 600}})
    for made, one in pushed:
        made["id"] = one["run_id"] = made["id"] + 500
    ci = home.load_runs(*nightly, *pushed)
    assert "s in nightly runs." in (text := told(ci, ci.slowdowns())) and "costs at least 1.2 runner-hours" in text


def test_a_slowdown_that_has_lately_shrunk_gives_its_newest_level_and_costs_that(home):
    runs = history(lambda n: {"build": {"Compile": 600 if n < 30 else 1200 if n < 62 else 900}}, noise=0)
    ci = home.load_runs(*runs)
    assert "and now takes 15m00s. The cause is most likely “Change 30”. That costs 1.2 runner-hours" in told(
        ci, ci.slowdowns()
    )


def test_a_lane_with_too_few_days_to_prove_a_slowdown_still_adds_to_its_cost(home):
    """Pushes come twice a day too, but only from three days before the change until two days after it."""
    nightly, pushed = (
        history(lambda number: {"build": {"Compile": shifted(number, 600, 900)}}, event=event)
        for event in ("schedule", "push")
    )
    for made, one in pushed:
        made["id"] = one["run_id"] = made["id"] + 500
    ci = home.load_runs(*nightly, *pushed[CHANGE - 6 : CHANGE + 4])
    assert rows(ci.slowdowns(), "runs_per_week") == [(pytest.approx(28, rel=0.05),)]


def test_two_branches_that_the_config_does_not_name_are_not_compared(home):
    """Pushes move from one to the other after two weeks. On each, the job takes as long as ever."""
    runs = [run(n + 1, MONDAY + n * 12 * HOUR, branch="old" if n < 28 else "new", sha=sha(n + 1)) for n in range(56)]
    seconds = {"old": 600, "new": 1200}
    ci = home.load_runs(*((made, job(made, steps=[("Compile", seconds[made["head_branch"]])])) for made in runs))
    changes = ci.slowdowns(level="any")
    assert changes.empty and changes.attrs["checked"]
