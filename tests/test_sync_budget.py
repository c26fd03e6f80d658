"""Which requests a sync does without, what it leaves to others, and what it asks again."""

import itertools
import re
import signal
import threading
import time
from collections import Counter

import pytest

from ciquery.core.config import Config
from ciquery.core.sources import github_source
from ciquery.ingest.feeds import Connections
from ciquery.providers import limits
from tests.builders import (
    AT,
    FAIL,
    GITHUB_CONFIG,
    LAST_WEEK,
    NOW,
    TODAY,
    add_build,
    add_jobless,
    add_simple,
    days_later,
    heed_ctrl_c,
    rows,
)
from tests.payloads import DAY, HOUR, REPO, WEEK, build, job, job_list, job_log, pull, repository, run, stamp
from tests.server import answer


def detailed(server):
    """The pipelines of the runs whose jobs were asked for, in order."""
    return [server.runs[int(request.path.split("/")[-2])]["name"] for request in server.asked("jobs$")]


def add_runs(server, name, count, seconds, first_id, conclusion="success", job_name="build", at=LAST_WEEK, **fields):
    for run_id in range(first_id, first_id + count):
        fields = {"event": "pull_request"} | fields | {"updated": at + run_id + seconds}
        made = run(run_id, at + run_id, conclusion, name=name, **fields)
        server.add(made, [job(made, job_name, conclusion, [("Work", seconds)])])


def told_cost(result):
    return int(re.search(r"About ([\d,]+) more request", result.stderr)[1].replace(",", ""))


def test_a_run_whose_row_says_all_is_complete_without_a_request(home, server, no_questions):
    home.configure(GITHUB_CONFIG + server.azure_line)
    for run_id, conclusion in enumerate(("skipped", "action_required", "startup_failure"), 1):
        add_simple(server, run_id, conclusion=conclusion)
    add_simple(server, 4, conclusion="skipped", attempt=2, name="Rerun")
    add_build(server, 5, result="canceled", startTime=None)
    home.cli("sync")
    assert (detailed(server), server.asked("timeline")) == (["Rerun"], [])
    assert home.stored().runs()["has_details"].all() and not home.stored().coverage()["requests_needed"].sum()


def test_chores_get_a_small_sample_last_and_the_cost_is_told(home, server, no_questions):
    add_runs(server, "Labeler", 60, 10, 100, job_name="label")
    add_runs(server, "Helper", 160, 10, 500, job_name="assign reviewers")
    add_runs(server, "CI", 30, 600, 300)
    add_runs(server, "CI", 40, 0, 400, "skipped")
    result = home.cli("sync")
    assert Counter(detailed(server)) == {"CI": 30, "Labeler": 5, "Helper": 5}
    assert detailed(server).index("Labeler") > 20  # Requests overtake each other a little.
    assert told_cost(result) == 30 + 5 + 160  # Only its jobs show that Helper is a chore.
    ci = home.open()
    assert rows(ci.coverage().iloc[[-2]], "with_details passed_over requests_needed") == [(80, 210, 0)]
    assert ci.runner_hours(by="project")["runner_h"].item() == pytest.approx((220 * 10 + 30 * 600) / 3600)
    home.configure(GITHUB_CONFIG + 'not_chores = "Helper"')
    home.cli("sync")
    assert Counter(detailed(server)) == {"CI": 30, "Labeler": 5, "Helper": 160}


def test_a_required_check_is_still_known_in_a_chore_and_in_a_run_that_was_skipped_whole(home, server):
    add_runs(server, "Labeler", 30, 10, 100, job_name="label", event="push", at=TODAY)
    add_runs(server, "Docs", 1, 60, 200, job_name="docs", branch="topic", at=TODAY)
    head = {"sha": "f" * 40, "event": "push", "at": TODAY + HOUR}
    add_runs(server, "CI", 1, 600, 300, **head)
    add_runs(server, "Docs", 1, 0, 301, "skipped", **head)
    add_runs(server, "Labeler", 1, 10, 302, job_name="label", **head)
    server.heads["main"], server.protection["main"] = head["sha"], {"label": 15368, "docs": 15368}
    home.cli("sync")
    assert server.asked("/302/jobs") and detailed(server).count("Labeler") <= 12
    home.cli("check")


def test_a_small_budget_goes_to_the_hours_and_the_failures_and_the_total_stays_right(home, server, no_questions):
    add_runs(server, "Long", 100, 6000, 100)
    add_runs(server, "Short", 100, 60, 200)
    add_runs(server, "Failing", 100, 60, 300, FAIL)
    add_runs(server, "Labeler", 50, 500, 400, job_name="label")
    result = home.cli("sync", "--max-requests", 100, expect=3)
    counts = Counter(detailed(server))
    assert counts["Long"] > 1.5 * counts["Failing"] > 4 * counts["Short"] >= 20 and not counts["Labeler"]
    assert home.open().runner_hours(by="project")["runner_h"].item() == pytest.approx(100 * 6120 / 3600)
    assert "usable after the first 300 (3 more calls like this one)" in result.stderr


def test_a_budget_that_is_always_too_small_reaches_older_weeks(home, server, no_questions):
    add_runs(server, "CI", 150, 60, 1000)
    add_jobless(server, 250, newest=LAST_WEEK - DAY, first_id=2000)
    for week in (1, 2):
        add_runs(server, "Old", 20, 60, 100 * week, at=LAST_WEEK - (week + 1) * WEEK + DAY)
    for _ in range(4):
        home.cli("sync", "--max-requests", 30, expect=3)
    weeks = home.stored().runs(pipeline="Old").groupby(lambda index: index // 20)["has_details"].sum()
    assert len(weeks) == 2 and weeks.min() >= 5 and detailed(server).count("CI") > 80


def test_the_reserve_is_left_and_a_new_window_is_used(home, server, no_questions):
    for run_id in range(1, 41):
        add_simple(server, run_id)
    server.limit(20)
    assert "but for a reserve of 10" in home.cli("sync", "--reserve", 50, expect=3).stderr
    assert server.remaining == 10
    calls = itertools.count()
    server.fault = lambda request: server.limit(100, resets_in=1800) if next(calls) == 4 else None
    home.cli("sync")


def test_a_window_that_has_ended_counts_as_full():
    limiter = limits.RateLimiter(limits.Budget(), wait=False, paced=False, say=print, reserve_percent=10)
    for reset_in, left in ((-5, 900), (500, 200), (-3600, 200)):
        limiter.enter()
        numbers = {"limit": 1000, "remaining": 300 if reset_in > 0 else 3, "reset": int(time.time()) + reset_in}
        limiter.leave({f"x-ratelimit-{name}": str(value) for name, value in numbers.items()}, 0, None)
        assert limiter.left == left


def test_secondary_limits_double_until_a_request_passes(monkeypatch):
    clock, said = [1000.0], []
    monkeypatch.setattr(limits.time, "time", lambda: clock[0])
    limiter = limits.RateLimiter(limits.Budget(), wait=True, paced=False, say=said.append)
    for pause_s, then in (
        (limits.UNKNOWN_PAUSE, 60),
        (limits.UNKNOWN_PAUSE, 120),
        (limits.UNKNOWN_PAUSE, 240),
        (None, 0),
        (limits.UNKNOWN_PAUSE, 0),
    ):
        limiter.enter()
        limiter.leave({}, 0, pause_s)
        clock[0] += then
    assert [line[-12:-5] for line in said] == ["0:17:40", "0:19:40", "0:23:40", "0:24:40"]


@pytest.mark.parametrize(
    ("url", "is_paced"), [("https://api.acme.ghe.com", True), ("https://ghe.com.example/api/v3", False)]
)
def test_githubs_own_servers_are_paced(monkeypatch, url, is_paced):
    monkeypatch.setenv("GITHUB_API_URL", url)
    monkeypatch.setenv("GITHUB_TOKEN", "made-up")
    assert Connections(Config(), limits.Budget(), False).client(github_source(REPO)).limiter.paced == is_paced


def test_azures_units_are_no_requests_and_its_queue_and_forced_schedules_have_their_lanes(home, azure):
    add_build(azure, 1, sourceBranch=f"refs/heads/gh-readonly-queue/rel/1/pr-7-{'a' * 40}")
    add_build(azure, 2, AT + 1, reason="scheduleForced")
    units = {"x-ratelimit-limit": "200", "x-ratelimit-remaining": "0", "x-ratelimit-reset": str(NOW + HOUR)}
    azure.fault = lambda request: (*(reply := azure._azure(request))[:2], reply[2] | units)
    home.cli("sync")
    runs = home.stored().runs()
    assert rows(runs, "lane branch has_details") == [("merge_queue", "rel/1", True), ("nightly", "main", True)]
    assert runs["pr_number"][0] == 7


def test_an_organisations_reason_is_passed_on_whole(home, server, no_questions):
    reason = "The 'acme' organization forbids access via a personal access token if the token's lifetime is greater "
    reason += "than 366 days. Please adjust your token's lifetime at the following URL: https://example.com/tokens/123"
    server.fault = lambda request: answer(403, {"message": reason})
    assert reason in home.cli("sync", expect=1).stderr


def test_a_token_without_checks_is_told_once_and_goes_on_with_logs(home, server, no_questions):
    home.configure(GITHUB_CONFIG.replace(f'"{REPO}"', f'"{REPO}", "acme/other"'))
    server.repos.add("acme/other")
    for run_id, repo in enumerate((REPO, "acme/other"), 1):
        made = run(run_id, TODAY, FAIL, repo=repo)
        server.add(made, [failed := job(made, conclusion=FAIL), job(made, "other", "cancelled")])
        server.add_log(failed, job_log("error: no", at=TODAY + 10))
    server.fault = lambda request: "check-runs" in request.path and answer(403, {"message": "Not accessible"})
    assert home.cli("sync").stderr.count("fine-grained") == 1
    assert list(home.stored().jobs()["cause"].dropna()) == ["error: no"] * 2


@pytest.mark.parametrize("reply", [answer(404, {}), answer(200, job_list([]))])
def test_a_recent_runs_missing_jobs_are_asked_for_again_ever_more_seldom(
    home, server, no_questions, monkeypatch, reply
):
    add_simple(server, 1, NOW - 3 * HOUR)
    server.fault = lambda request: reply if request.path.endswith("/jobs") else None
    for asked in (1, 2, 2):
        assert "1 had no job list yet" in home.cli("sync").stdout and len(detailed(server)) == asked
    server.fault = lambda request: None
    days_later(monkeypatch, 1)
    home.cli("sync")
    assert rows(home.stored().runs(), "has_details") == [(True,)]


def test_a_running_run_that_was_denied_once_gets_its_jobs_in_the_end(home, server, no_questions):
    made = add_simple(server, 1, conclusion=None)
    home.cli("sync")
    del server.runs[1]
    home.cli("sync")
    server.add(done := made | {"status": "completed", "conclusion": "success", "updated_at": stamp(NOW)}, [job(done)])
    home.cli("sync")
    assert rows(home.stored().runs(), "outcome has_details") == [("success", True)]


def test_an_odd_record_is_named_and_the_others_are_saved(home, server, no_questions):
    home.configure(GITHUB_CONFIG + server.azure_line)
    listed = [add_simple(server, run_id) for run_id in (1, 2)] + [run(31, created_at=None)]
    add_build(server, 3)
    server.add_build(build(42, AT, definition=None))
    page = answer(200, {"total_count": 3, "workflow_runs": listed})
    server.fault = lambda request: request.path.endswith("/actions/runs") and page
    said = home.cli("sync").stderr
    assert "skipped run 31" in said and "skipped run 42" in said
    assert sorted(rows(home.stored().runs(), "run_id has_details")) == [("1", True), ("2", True), ("3", True)]


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals")
def test_ctrl_c_keeps_every_answer_that_has_arrived(home, server, no_questions):
    for run_id in range(1, 46):
        add_simple(server, run_id)
    calls, released = itertools.count(), threading.Event()

    def fault(request):
        if request.path.endswith("/jobs") and not (call := next(calls)):
            released.wait(5)  # Answers are saved in order, so all others wait behind this one.
        elif request.path.endswith("/jobs") and call == 40:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    server.fault = fault
    heed_ctrl_c()
    home.cli("sync", expect=3)
    answered = sum(request.status == 200 for request in server.asked("jobs$"))
    released.set()
    assert home.stored().runs()["has_details"].sum() == answered >= 40


def test_closed_and_forked_pull_requests_get_their_numbers_and_targets(home, server, no_questions):
    forks = ["ann/widget", "ann/widget", "bobby/widget", None, "carol/widgets"]
    for run_id, fork in enumerate(forks, 1):
        made = add_simple(
            server, run_id, AT + run_id * HOUR, event="pull_request", head_repository=fork and repository(fork)
        )
    server.pull_requests = [
        pull(11, "ann/widget", "main", AT, AT + 1.5 * HOUR, "rel/1"),
        pull(12, "ann/widget", "main", AT + 1.8 * HOUR),
        pull(13, "bobby/widget", "main", AT),
        pull(14, None, "main", AT, sha=server.runs[4]["head_sha"]),
        *(
            pull(15 + n, forks[4], "main", AT, base=base, sha=made["head_sha"])
            for n, base in enumerate(("main", "rel/1"))
        ),
        *(pull(100 + n, "dan/widget", f"topic-{n}", AT - 9 * DAY, NOW - n * HOUR) for n in range(400)),
    ]
    for _ in range(2):
        home.cli("sync")
    runs = home.open().runs().fillna({"pr_number": 0, "branch": ""})
    assert rows(runs, "pr_number branch") == [(11, "rel/1"), (12, "main"), (13, "main"), (14, "main"), (0, "")]
    assert len(server.asked("/pulls$")) == 1
    assert not any(b"secret-person" in content for content in home.contents().values())
