"""Waits for runners and for results, runner time, money and timeouts."""

import pytest

from tests.builders import FAIL, GITHUB_CONFIG, NOW, PASS, SKIP, rows
from tests.payloads import DAY, HOUR, MONDAY, azure_job, build, job, record, run, stamp, timeline

MINUTE = 60


def unserved(of, seconds, at=MONDAY):
    return job(of, "train", "cancelled", [], wait=0, labels=["gpu"], completed_at=stamp(at + seconds))


def test_jobs_that_no_runner_took_are_the_longest_waits_and_cost_nothing(home, server):
    for number in range(1, 13):
        made = run(number, at := NOW - 2 * DAY - number * HOUR, "cancelled", updated=at + DAY)
        server.add(made, [waiting := unserved(made, DAY, at)])
        server.annotations[waiting["id"]] = [
            "The job has exceeded the maximum execution time while awaiting a runner for 24h0m0s"
        ]
    home.cli("sync")
    ci = home.open()
    assert rows(ci.queue_times(), "pool n p90_s starved never_served") == [("gpu", 12, DAY, True, 12)]
    assert rows(ci.runner_hours(), "runner_h") == [(0,)]
    assert ci.timeout_headroom().empty


def test_a_job_that_a_newer_push_cancelled_in_the_queue_is_no_wait(home):
    made = run(1, conclusion="cancelled")
    ci = home.load_runs((made, unserved(made, 2 * HOUR)))
    assert ci.queue_times().empty and rows(ci.runner_hours(), "runner_h") == [(0,)]


def test_jobs_without_labels_or_steps_have_waits_and_cost_their_time(home):
    made = run(1, conclusion="cancelled")
    bare = {
        "steps": [],
        "labels": [],
        "runner_name": "r",
        "wait": 30 * MINUTE,
        "completed_at": stamp(MONDAY + 2 * HOUR),
    }
    ci = home.load_runs((made, job(made, "a", **bare), job(made, "b", "cancelled", **bare)))
    assert rows(ci.queue_times(by="job"), "pipeline job median_s") == [("CI", "a", 1800), ("CI", "b", 1800)]
    assert sorted(rows(ci.runner_hours(by="outcome"), "outcome runner_h")) == [("cancelled", 1.5), (PASS, 1.5)]


def test_waiting_for_an_approval_is_not_waiting_for_a_runner(home):
    workflow = "name: CI\non: push\njobs:\n  ship: {runs-on: linux, environment: live, steps: [{run: x}]}\n"
    runs = [run(number, MONDAY + number * DAY) for number in range(6)]
    ci = home.load_runs(*((made, job(made), job(made, "ship", wait=20 * HOUR)) for made in runs))
    assert rows(ci.queue_times(), "n starved") == [(12, True)]
    home.cli("import", home.save(workflow, ".yml"))
    assert rows(ci.queue_times(), "n p90_s starved") == [(6, 5, False)]


def test_an_agentless_job_costs_no_runner_time(home):
    validation = record("Job", "v", "Approve", takes=20 * HOUR, workerName=None)
    ci = home.load(build(1), timeline(1, [*azure_job("j", takes=36 * MINUTE), validation]))
    assert ci.runner_hours()["runner_h"][0] == pytest.approx(0.6)


def test_azure_jobs_have_their_own_pools(home):
    jobs = [*azure_job("a", "A", queueId=1), *azure_job("b", "B", queueId=2), *azure_job("c", "C", queueId=3)]
    ci = home.load(
        build(1, queue={"id": 1, "name": "Hosted"}), timeline(1, jobs), build(2, queue={"id": 2, "name": "Arm"})
    )
    assert sorted(rows(ci.jobs(), "job pool")) == [("A", "Hosted"), ("B", "Arm"), ("C", "queue 3")]


def test_hours_by_job_and_pool_have_a_price_where_the_config_gives_one(home):
    home.configure('currency = "EUR"\n' + GITHUB_CONFIG + 'price_per_minute = { "gpu*" = 0.5 }')
    made = run(1)
    ci = home.load_runs(
        (
            made,
            job(made, "train", steps=[("Run", 3570)], labels=["self-hosted", "gpu-a"]),
            job(made, steps=[("Run", 1800)]),
        )
    )
    assert rows(ci.runner_hours(by="job"), "job cost") == [("train", 30), ("build", None)]  # In whole minutes.
    assert rows(ci.runner_hours(by="pool"), "pool cost")[1] == ("linux", None)
    assert rows(ci.runner_hours(by="project"), "cost unpriced_h") == [(30, 0.5)]


def test_a_thin_group_widens_the_total_instead_of_voiding_it(home):
    runs = [run(number, MONDAY + number) for number in range(1, 11)]
    home.load_runs(*((made, job(made, steps=[("Run", HOUR)])) for made in runs[:5]))
    ci = home.load(*runs[5:], *(run(number, conclusion=SKIP) for number in range(20, 60)))
    assert rows(ci.runner_hours(by="project"), "runner_h low_h high_h measured_h estimate") == [(10, 10, 10, 5, True)]
    total = home.load(run(99, name="Never seen")).runner_hours(by="project").iloc[0]
    assert total.runner_h == 11 and 5 <= total.low_h < 10 and total.high_h > 12


def test_a_hosted_runner_enforces_six_hours_whatever_the_file_says(home):
    workflow = "name: CI\non: push\njobs:\n  build: {runs-on: ubuntu-24.04, timeout-minutes: 1200, steps: [{run: x}]}\n"
    runs = [run(number) for number in (1, 2, 3)]
    home.cli("import", home.save(workflow, ".yml"))
    ci = home.load_runs(*((made, job(made, steps=[("Run", 350 * MINUTE)], labels=["ubuntu-24.04"])) for made in runs))
    assert rows(ci.timeout_headroom(), "timeout_s used at_risk") == [(6 * HOUR, 350 / 360, True)]


def test_the_conclusion_timed_out_counts_as_a_timeout(home):
    made = run(1, conclusion=FAIL)
    assert rows(home.load_runs((made, job(made, conclusion="timed_out"))).timeout_headroom(), "timeouts at_risk") == [
        (1, True)
    ]


def push(number, name, *jobs, at=None, conclusion=PASS):
    """`jobs` are the minutes after the push at which one is created, then those that it waits and runs."""
    at = at or MONDAY + number * HOUR
    end = at + MINUTE * max(map(sum, jobs))
    own = {"name": name, "event": "pull_request", "branch": f"fix-{number}", "sha": f"{number:040}", "updated": end}
    made = run(number * 1000 + len(name), at, conclusion, **own)
    return made, *(
        job(
            made,
            f"test {'abc'[index]}",
            conclusion,
            [("Run", takes * MINUTE)],
            at=at + ready * MINUTE,
            wait=waits * MINUTE,
        )
        for index, (ready, waits, takes) in enumerate(jobs)
    )


def test_feedback_runs_from_the_push_to_its_last_result_along_the_critical_path(home):
    ci = home.load_runs(push(1, "Full", (0, 2, 10), (12, 30, 60), (12, 1, 70)), push(1, "Style", (0, 1, 2)))
    columns = "n median_s waiting_s running_s"
    assert rows(ci.feedback_times(), columns) == [(1, 102 * MINUTE, 32 * MINUTE, 70 * MINUTE)]
    assert rows(ci.feedback_times(by="pipeline"), "pipeline median_s") == [
        ("Full", 102 * MINUTE),
        ("Style", 3 * MINUTE),
    ]


def test_the_slowest_regular_pipeline_comes_first(home):
    ci = home.load_runs(
        *(push(number, "Style", (0, 0, 2)) for number in range(1, 21)),
        *(push(number, "Full", (0, 0, 50)) for number in range(1, 6)),
        push(1, "Rare soak", (0, 0, 500)),
    )
    assert rows(ci.feedback_times(by="pipeline"), "pipeline regular") == [
        ("Full", True),
        ("Style", True),
        ("Rare soak", False),
    ]
    assert rows(ci.feedback_times(), "n median_s") == [(20, 2 * MINUTE)]


def test_a_superseded_push_has_no_feedback_time_and_a_late_label_adds_no_wait(home):
    ci = home.load_runs(
        push(1, "Full", (0, 0, 5), conclusion="cancelled"),
        push(2, "Style", (0, 0, 2)),
        push(2, "Full", (0, 0, 50), at=MONDAY + DAY),
    )
    assert rows(ci.feedback_times(), "n unanswered median_s") == [(1, 1, 52 * MINUTE)]


def test_an_azure_pull_request_waits_for_its_agent_too(home):
    asked = build(1, wait=300, takes=600, reason="pullRequest", sourceBranch="refs/pull/7/merge")
    ci = home.load(asked, timeline(1, azure_job("j", at=MONDAY + 300, takes=600)))
    assert rows(ci.feedback_times(), "median_s waiting_s running_s") == [(900, 300, 600)]
