"""The critical path, machines and the replay, on histories whose right values can be worked out by eye."""

import pytest

import ciquery
from benchmarks.fleets import alarms
from ciquery.sample import fleet
from tests.builders import FAIL, PASS, rows
from tests.fleets import busy_fleet, planned
from tests.payloads import DAY, HOUR, MONDAY, job, run

FAN_OUT = {"build": (0, 1, 10), "slow": (10, 15, 45), "quick": (10, 11, 30), "package": (45, 45, 50)}


def ten_times(plan):
    return [planned(number + 1, MONDAY + number * HOUR, plan) for number in range(10)]


def test_the_path_gives_each_jobs_wait_and_what_it_could_gain_before_another_takes_over(home):
    ci = home.load_runs(*ten_times(FAN_OUT))
    assert rows(ci.critical_path(), "job share waiting_s running_s gain_s median_s") == [
        ("slow", 1, 300, 1800, 900, 3000),
        ("build", 1, 60, 540, 600, 3000),
        ("package", 1, 0, 300, 300, 3000),
    ]
    assert rows(ci.critical_path(by="step", job="slow"), "step running_s gain_s") == [("Work", 1800, 900)]
    assert set(ci.timeline(3).query("on_path")["job"]) == {"build", "slow", "package"}


def test_a_job_that_sums_up_hides_no_real_one(home):
    home.configure('[projects.widget]\ngithub = ["acme/widget"]\ngate_jobs = ["all"]\n')
    ci = home.load_runs(*ten_times({"test": (0, 0, 30), "lint": (0, 0, 2), "all": (0, 0, 31)}))
    assert list(ci.critical_path()["job"]) == ["test"]


def test_a_run_that_a_failure_cut_short_is_left_out(home):
    cut = [planned(20 + n, MONDAY + DAY + n * HOUR, {"build": (0, 1, 2, FAIL)}) for n in range(15)]
    assert set(rows(home.load_runs(*ten_times(FAN_OUT), *cut).critical_path(), "median_s runs")) == {(3000, 10)}


def test_without_times_of_creation_the_waiting_is_unknown(home):
    runs = [(made, *(one | {"created_at": None} for one in jobs)) for made, *jobs in ten_times(FAN_OUT)]
    assert set(rows(home.load_runs(*runs).critical_path(), "job waiting_s")) == {
        ("build", None),
        ("slow", None),
        ("package", None),
    }


def test_declared_needs_overrule_the_times(home):
    """`lint` always ends before `test` begins, but `test` does not need it."""
    workflow = (
        "name: CI\non: push\njobs:\n  build: {runs-on: x}\n  lint: {runs-on: x}\n  test: {runs-on: x, needs: build}\n"
    )
    ci = home.load_runs(*ten_times({"build": (0, 0, 10), "lint": (0, 0, 8), "test": (10, 10, 30)}))
    assert ci.critical_path(job="build")["gain_s"].item() == 120
    home.cli("import", home.save(workflow, ".yml"), "--project", ci.projects[0])
    assert home.open().critical_path(job="build")["gain_s"].item() == 600


@pytest.mark.parametrize(
    ("durations", "minutes"),
    [({"slow": 0.5}, 35), ({"slow": 0}, 35), ({"quick": 0.5}, 50), ({"quick": 3}, 73), ({"*": 0.5}, 29.5 - 1)],
)
def test_a_replay_with_other_durations(home, durations, minutes):
    result = home.load_runs(*ten_times(FAN_OUT)).what_if(durations=durations)
    assert rows(result, "median_s replayed_s after_s") == [(3000, 3000, pytest.approx(minutes * 60, abs=30))]


def test_more_machines_shorten_the_wait(home):
    ci = home.load_runs(*busy_fleet(48))
    assert rows(ci.machines(), "runner fleet jobs busy_h") == [("box-0", "gpu", 24, 8), ("box-1", "gpu", 24, 8)]
    for added, hours in ((0, 8), (1, 4), (2, 0)):
        result = ci.what_if(add_runners={"box-0": added})
        assert rows(result, "waited_h replayed_waited_h after_waited_h") == [(8, 8, hours)]
    assert rows(ci.shortages(), "kind name waited_h busy_h") == [("fleet", "gpu", 8, 16)]
    load = ci.runner_load()
    assert (load["waiting"].sum(), load["running"].sum()) == pytest.approx((8, 16))


def test_a_wait_that_the_replay_cannot_explain_gives_no_prediction(home):
    idle = ({"test": (0, 40, 50, PASS, f"box-{n % 2}", "gpu")} for n in range(40))
    ci = home.load_runs(*(planned(n + 1, MONDAY + n * HOUR, plan) for n, plan in enumerate(idle)))
    (row,) = rows(ci.what_if(add_runners={"box-0": 1}), "after_s after_waited_h no_prediction")
    assert row[:2] == (None, None) and "over a third" in row[2]


def test_too_many_missing_job_lists_give_no_prediction(home):
    home.load_runs(*ten_times(FAN_OUT))
    ci = home.load(*(run(50 + n, MONDAY + n * HOUR + 60) for n in range(10)))
    assert rows(ci.what_if({"slow": 0.5}), "after_s no_prediction") == [
        (None, "50% of the runs of CI lack their job lists")
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"durations": {"slwo": 0.5}}, "slow"),
        ({"durations": {"slow": -1}}, "from 0"),
        ({"add_runners": {"x": 1}}, "No lasting"),
    ],
)
def test_a_bad_change_is_named(home, change, message):
    with pytest.raises(ciquery.CiqueryError, match=message):
        home.load_runs(*ten_times(FAN_OUT)).what_if(**change)


@pytest.mark.parametrize("runner", ["GitHub Actions 7", None])
def test_the_providers_runners_and_those_of_one_job_are_no_machines(home, runner):
    plans = ({"test": (0, 0, 10, PASS, runner or f"pod-{n}")} for n in range(30))
    assert home.load_runs(*(planned(n + 1, MONDAY + n * HOUR, plan) for n, plan in enumerate(plans))).machines().empty


def test_the_config_can_say_that_runners_are_no_machines(home):
    (override,) = home.load_runs(*busy_fleet(48)).assumptions().query("kind == 'fleet'")["override"]
    home.configure(override)
    assert home.open().machines().empty


def test_a_machine_that_goes_bad_late_is_found_and_its_failures_are_no_flakes(home):
    """Each commit is tried on both machines, and the second fails on the last 14 of 100."""
    runs = [
        planned(2 * n + box + 1, MONDAY + n * HOUR, plan, sha=f"{n:040}")
        for n in range(100)
        for box in (0, 1)
        for plan in [{"test": (0, 0, 10, FAIL if box and n >= 86 else PASS, f"box-{box}", "gpu")}]
    ]
    ci = home.load_runs(*runs)
    assert rows(ci.machine_failures(), "job runner failures tries failures_elsewhere") == [("test", "box-1", 14, 14, 0)]
    assert ci.flaky_jobs().empty and rows(ci.machines(), "bad_jobs") == [([],), (["test"],)]
    assert rows(ci.failure_split(freq=None).query("failures > 0"), "origin failures") == [("infrastructure", 14)]


def test_equal_machines_raise_few_alarms_and_a_bad_one_is_found():
    assert alarms(40) <= 2 and alarms(10, bad_rate=0.9) >= 7


def test_the_sample_has_a_fleet_with_each_trouble(sample):
    assert set(sample.machines()["runner"]) == set(fleet.POOLS_OF)
    assert rows(sample.machine_failures(), "job runner") == [(fleet.BAD_JOB, fleet.BAD_MACHINE)]
    (outage,) = sample.pool_outages().itertuples()
    # The first job that waited was asked for between 9:08 and 10:38, and the machine came back at 7 on the next day.
    assert outage.pools == ["camera"] and 20.3 < outage.hours < 22 and outage.jobs == fleet.RUNS_A_DAY
    assert rows(sample.shortages(project="openvino"), "kind pools") == [("fleet", ["camera", "device", "driver"])]


def test_one_broken_pull_request_is_not_blamed_on_its_machine(home):
    broken = [
        planned(
            100 + n,
            MONDAY + n * 7200 + HOUR,
            {"test": (0, 0, 5, FAIL, "box-0", "gpu")},
            event="pull_request",
            branch="x",
        )
        for n in range(12)
    ]
    assert home.load_runs(*busy_fleet(48), *broken).machine_failures().empty


def test_a_machine_that_works_for_another_project_has_no_outage_and_no_prediction(home):
    runs = []
    for n in range(25):
        runs.append(planned(n + 1, MONDAY + n * DAY, {"long": (0, 0, 240, PASS, "box", "gpu")}, repo="acme/other"))
        runs.append(planned(n + 100, MONDAY + n * DAY, {"test": (0, 240, 250, PASS, "box", "gpu")}))
    ci = home.load_runs(*runs)
    assert ci.pool_outages().empty
    assert all("also work for" in reason for reason in ci.what_if({"long": 0.5})["no_prediction"])


def test_an_outage_that_goes_on_is_seen_in_the_jobs_that_still_wait(home):
    queued = [run(100 + n, MONDAY + 2 * DAY + n * HOUR, None) for n in range(20)]
    waiting = [(made, job(made, "test", None, (), wait=0, labels=["gpu"], status="queued")) for made in queued]
    assert rows(home.load_runs(*busy_fleet(48), *waiting).pool_outages(), "hours ended_at") == [(19, None)]
