"""GitHub's traps, each met through real HTTP."""

import itertools
import os
import time

import pytest

from ciquery.providers import limits
from ciquery.query.source_names import under_shown_names
from tests.builders import (
    GITHUB_CONFIG,
    NOW,
    TOKEN,
    YESTERDAY,
    add_build,
    add_jobless,
    add_simple,
    days_later,
    rows,
    run_ids,
)
from tests.payloads import DAY, HOUR, REPO, copy_of, job, run, stamp
from tests.server import CUT_CONNECTION, CUT_JSON, HANG, NOT_FOUND, Providers, answer

pytestmark = pytest.mark.usefixtures("no_questions")


@pytest.mark.parametrize("every", [0.2, 20, 800])
def test_lists_past_the_silent_cap_of_1000_runs(home, server, every):
    add_jobless(server, 2700, every)
    home.cli("sync")
    assert run_ids(home) == list(range(1, 2701))
    assert len(server.asked("runs$")) <= 1.2 * 27


def test_more_runs_in_one_second_than_github_shows_are_reported_as_doubtful(home, server):
    add_jobless(server, 1100, every=0)
    home.cli("sync")
    assert home.stored().coverage()["doubtful"].any()


def test_pages_that_shift_while_they_are_read_lose_no_run(home, server):
    add_jobless(server, 350)
    home.configure("concurrency = 1\n" + GITHUB_CONFIG)

    def delete_a_run_between_pages(request):
        if "created" in request.query and request.query["page"] == "3":
            server.runs.pop(150, None)

    server.fault = delete_a_run_between_pages
    home.cli("sync")
    assert set(run_ids(home)) >= set(server.runs)


def test_a_lagging_search_index_is_caught_by_the_unfiltered_list(home, server):
    add_jobless(server, 600)
    server.unindexed = set(range(1, 331))
    home.cli("sync")
    assert run_ids(home) == list(range(1, 601))


def test_a_run_that_the_index_missed_once_is_found_by_the_next_sync(home, server):
    add_jobless(server, 400)
    server.unindexed = {333}
    home.cli("sync")
    server.unindexed = set()
    home.cli("sync")
    assert 333 in run_ids(home)


def test_an_unchanged_second_sync_asks_for_no_details_and_costs_no_quota(home, server):
    add_jobless(server, 1500, every=1500)
    add_simple(server, 9001)
    add_simple(server, 9002, NOW - 20 * DAY, None)
    server.limit(5000)
    home.cli("sync")
    tables, remaining = (
        {path: raw for path, raw in home.contents().items() if path.suffix == ".parquet"},
        server.remaining,
    )
    server.log.clear()
    home.cli("sync")
    assert {request.status for request in server.log} == {304}
    assert server.remaining == remaining
    assert len(server.log) <= 1.2 * 15
    assert tables.items() <= home.contents().items()


def test_frequent_syncs_do_not_make_listing_dearer(home, server, monkeypatch):
    for turn in range(8):
        add_jobless(server, 110, every=30, newest=NOW - (8 - turn) * HOUR, first_id=1 + 110 * turn)
        days_later(monkeypatch, (turn - 7.98) / 24)
        home.cli("sync")
    server.log.clear()
    home.cli("sync")
    assert len(run_ids(home)) == 880
    assert len(server.log) <= 13  # Nine pages, and a few to spare; two for each earlier sync would be 16.


@pytest.mark.parametrize("days_until_next_sync", [0, 20])
def test_a_rerun_of_an_old_run_is_found(home, server, monkeypatch, days_until_next_sync):
    add_jobless(server, 300, first_id=100)
    old = add_simple(server, 1, NOW - 28 * DAY, "failure")
    home.cli("sync")
    again = run(1, NOW - 28 * DAY, attempt=2, started=NOW - 600, updated=NOW - 500)
    server.add(again, [*server.jobs[1], job(old, at=NOW - 600, attempt=2)])
    days_later(monkeypatch, days_until_next_sync)
    home.cli("sync")
    first = home.stored().runs().head(1)
    assert rows(first, "attempt outcome first_outcome has_details duration_s") == [(2, "success", "failure", True, 65)]


def test_a_run_cached_as_running_is_revisited_however_old(home, server):
    add_jobless(server, 150, first_id=100)
    add_simple(server, 1, NOW - 34 * DAY, None)
    home.cli("sync")
    assert rows(home.stored().runs().head(1), "outcome has_details duration_s") == [("running", False, None)]
    add_simple(server, 1, NOW - 34 * DAY, updated=NOW - 60)
    home.cli("sync")
    assert rows(home.stored().runs().head(1), "outcome has_details") == [("success", True)]


def test_a_running_run_that_was_deleted_stops_counting_as_running(home, server):
    add_simple(server, 1, conclusion=None)
    home.cli("sync")
    server.runs.clear()
    home.cli("sync")
    assert rows(home.stored().runs(), "outcome") == [("unknown",)]


def test_rows_outlive_the_providers_copy(home, server):
    kept = add_simple(server, 1, conclusion="failure")
    add_simple(server, 2)
    home.cli("sync")
    del server.runs[2]
    emptied = server.jobs[1][0] | {"steps": []}
    server.add(run(1, YESTERDAY, attempt=2), [emptied, job(kept, at=NOW - 900, attempt=2)])
    home.cli("sync")
    assert sorted(rows(home.stored().steps(), "run_id attempt")) == [("1", 1), ("1", 2), ("2", 1)]


@pytest.mark.parametrize("status", [404, 410])
def test_deleted_jobs_are_asked_for_once_and_never_claimed(home, server, status):
    add_simple(server, 1, NOW - (60 if status == 404 else 1) * DAY)
    server.fault = lambda request: answer(status, {}) if request.path.endswith("/jobs") else None
    home.cli("sync", "--since", "70d")
    home.cli("sync")
    assert len(server.asked("jobs$")) == 1
    assert rows(home.stored().runs(), "outcome has_details") == [("success", False)]
    assert home.stored().coverage()["gone"].sum() == 1


def test_runs_are_grouped_by_workflow_whatever_they_call_themselves(home, server):
    for run_id, title in enumerate(["Deploy 1.2", "Deploy 1.3"], 1):
        add_simple(server, run_id, name=title, display_title=title, workflow_id=7)
    server.workflow_names[7] = "Deploy"
    home.cli("sync")
    assert rows(home.stored().runs(), "pipeline") == [("Deploy",), ("Deploy",)]


def test_duration_ends_with_the_last_job_not_with_updated_at(home, server):
    add_simple(server, 1, updated=NOW - 60, started=YESTERDAY - 1)
    home.cli("sync")
    assert rows(home.stored().runs(), "duration_s") == [(66,)]


def test_events_and_branches_land_in_the_right_lanes(home, server):
    own, other = (
        {"number": 5, "base": {"ref": "rel/1", "repo": {"id": key}}} for key in (run(1)["repository"]["id"], 9)
    )
    cases = [
        ({"event": "pull_request", "head_repository": {"id": 9}}, ("pull_request", None, None)),
        ({"event": "pull_request_target", "pull_requests": [other, own]}, ("pull_request", "rel/1", 5)),
        ({"event": "pull_request", "pull_requests": [other]}, ("pull_request", None, None)),
        ({"head_repository": None, "head_commit": None, "branch": None}, ("other", None, None)),
        ({"event": "merge_group", "branch": "gh-readonly-queue/rel/1/pr-77-abc123"}, ("merge_queue", "rel/1", 77)),
        ({"event": "schedule", "pull_requests": [own]}, ("nightly", "main", None)),
        ({"event": "workflow_dispatch"}, ("other", "main", None)),
        ({"event": "workflow_dispatch", "branch": "rel/2/x"}, ("release", "rel/2/x", None)),
        ({}, ("trunk", "main", None)),
    ]
    for index, (fields, _) in enumerate(cases):
        add_simple(server, index + 1, YESTERDAY + index, **fields)
    home.cli("sync")
    assert rows(home.stored().runs(), "lane branch pr_number") == [expected for _, expected in cases]


def test_approval_is_no_try_and_runs_without_jobs_cost_no_request(home, server):
    server.add(run(2**40, YESTERDAY, "startup_failure"))
    server.add(run(2, YESTERDAY + 1, "action_required"))
    approved = run(3, YESTERDAY + 2, attempt=2)
    server.add(approved, [job(approved, attempt=2)])
    add_simple(server, 4, YESTERDAY + 3, "brand_new_word")
    add_simple(server, 5, YESTERDAY + 4, None, status="paused_in_a_new_way")
    home.cli("sync")
    assert rows(home.stored().runs(), "run_id outcome first_outcome has_details rerun") == [
        ("1099511627776", "failure", "failure", True, False),
        ("2", "skipped", "skipped", True, False),
        ("3", "success", "success", True, False),
        ("4", "unknown", "unknown", True, False),
        ("5", "running", "running", False, False),
    ]
    assert len(server.asked("jobs$")) == 2


def test_partial_rerun_counts_untouched_jobs_once(home, server):
    made = run(1, YESTERDAY, "failure", attempt=2, started=YESTERDAY + HOUR)
    untouched = [job(made, "twin"), job(made, "twin"), job(made, "docs", "failure")]
    retried = [job(made, "test", "failure"), job(made, "test", at=YESTERDAY + HOUR, attempt=2)]
    server.add(made, [*untouched, *retried, *(copy_of(item, 2, YESTERDAY + HOUR) for item in untouched)])
    home.cli("sync")
    ci = home.open()
    assert sorted(rows(ci.jobs(), "job attempt")) == [("docs", 1), ("test", 1), ("test", 2), ("twin", 1), ("twin", 1)]
    assert ci.runner_hours()["runner_h"].item() == pytest.approx(5 * 60 / 3600)
    assert len(server.asked("annotations")) == 2


def add_cancelled(server, run_id, message, seconds=1800):
    made = run(run_id, YESTERDAY + run_id, "cancelled")
    server.add(made, [cancelled := job(made, f"job {run_id}", "cancelled", [("Test", seconds)])])
    server.annotations[cancelled["id"]] = ["The operation was canceled.", message]


def test_a_timeout_is_a_failure_and_a_persons_cancel_is_not(home, server):
    add_cancelled(server, 1, "The job running on runner r1 has exceeded the maximum execution time of 30 minutes.")
    add_cancelled(server, 2, "The job has exceeded the maximum execution time of 1h30m0s", 5400)
    add_cancelled(server, 3, "The run was canceled by @secret-person.")
    add_cancelled(server, 4, "too short to have timed out", 20)
    home.cli("sync")
    ci = home.open()
    assert list(ci.runs()["outcome"]) == ["failure", "failure", "cancelled", "cancelled"]
    assert rows(ci.jobs().head(2), "outcome conclusion timeout_s") == [
        ("failure", "cancelled", 1800),
        ("failure", "cancelled", 5400),
    ]
    assert "secret-person" not in ci.jobs().to_csv() + ci.runs().to_csv()
    assert len(server.asked("annotations")) == 3


def test_annotations_that_the_token_cannot_read_only_leave_the_cause_unknown(home, server):
    for run_id in (1, 2, 3):
        add_cancelled(server, run_id, "has exceeded the maximum execution time of 30 minutes.")
    server.fault = lambda request: answer(403, {"message": "no"}) if "annotations" in request.path else None
    assert "checks: read" in home.cli("sync").stderr
    assert len(server.asked("annotations")) == 1
    assert rows(home.open().failure_rates(), "cancelled estimate") == [(3, True)]
    server.fault = lambda request: None
    home.cli("sync")
    assert rows(home.open().failure_rates(), "failed estimate") == [(3, False)]


def test_failed_jobs_get_their_message_but_gates_cost_no_request(home, server):
    home.configure(GITHUB_CONFIG + 'gate_jobs = ["gate*"]')
    made = run(1, YESTERDAY, "failure")
    server.add(made, [failed := job(made, "build", "failure"), job(made, "gate/all", "failure")])
    server.annotations[failed["id"]] = ["undefined reference to main"]
    home.cli("sync")
    assert rows(home.stored().steps(job="build"), "error") == [("undefined reference to main",)]
    assert len(server.asked("annotations")) == 1


def test_only_what_ran_has_a_duration(home, server):
    made = run(1, YESTERDAY)
    offset = {"started_at": "2026-03-02T08:00:17.000-05:00", "completed_at": "2026-03-02T13:00:27Z", "number": 9}
    odd = job(made, "odd", steps=[("Parallel group", 30), ("Same", 10), ("Same", 20)], labels=["gpu", "JobId=77-1"])
    odd["steps"][2] |= offset
    del odd["created_at"], odd["workflow_name"], odd["head_branch"]
    jobs = [
        job(made, "early", wait=-2),
        job(made, "lost", "failure", [("Test", 300, None)]),
        job(made, "never started", "cancelled", [], wait=0, completed_at=stamp(YESTERDAY + 900)),
        odd,
        job(made, "skipped", "skipped", [], completed_at=stamp(YESTERDAY - 1)),
    ]
    server.add(made, jobs)
    home.cli("sync")
    ci = home.open()
    assert sorted(rows(ci.jobs(), "job duration_s queue_s pool")) == [
        ("early", 60, 0, "linux"),
        ("lost", 300, 5, "linux"),
        ("never started", None, None, "linux"),
        ("odd", 60, None, "gpu"),
        ("skipped", None, None, "linux"),
    ]
    assert rows(ci.steps(job="lost"), "outcome duration_s") == [("unknown", None)]
    assert rows(ci.steps(job="odd"), "number duration_s") == [(1, 30), (2, 10), (9, 10)]
    assert ci.step_durations(job="odd")["total_h"].sum() == pytest.approx(20 / 3600)
    assert rows(ci.runs(), "outcome first_outcome") == [("success", "success")]


def test_a_big_run_falls_back_to_small_pages(home, server):
    made = run(1, YESTERDAY)
    server.add(made, [job(made, f"job {index}") for index in range(130)])
    is_too_big = lambda request: request.path.endswith("/jobs") and request.query["per_page"] == "100"  # noqa: E731
    server.fault = lambda request: answer(502, b"<html>Unicorn</html>") if is_too_big(request) else None
    home.cli("sync")
    assert len(home.stored().jobs()) == 130


@pytest.mark.parametrize("reply", [answer(500), answer(200, {"total_count": 2, "jobs": []}), answer(200, {"jobs": 3})])
def test_a_run_that_always_fails_stops_no_other_and_claims_nothing(home, server, reply):
    for run_id in (1, 2, 3):
        add_simple(server, run_id, YESTERDAY + run_id)
    server.fault = lambda request: reply if "/2/jobs" in request.path else None
    assert "run 2" in home.cli("sync", expect=3).stderr
    assert list(home.stored().runs()["has_details"]) == [True, False, True]
    server.fault = lambda request: None
    home.cli("sync")
    assert home.stored().runs()["has_details"].all()


@pytest.mark.parametrize("fault", [answer(503), CUT_CONNECTION, CUT_JSON, answer(200, b"<html>Proxy</html>"), HANG])
def test_passing_faults_are_retried(home, server, fault):
    home.configure("timeout_seconds = 1\n" + GITHUB_CONFIG)
    add_simple(server, 1)
    server.fault = lambda request: fault if len(server.log) in (1, 3) else None
    home.cli("sync")
    assert len(home.stored().steps()) == 1


def test_an_empty_quota_stops_the_sync_without_a_refused_request(home, server):
    for run_id in range(1, 61):
        add_simple(server, run_id)
    server.limit(40)
    result = home.cli("sync", expect=3)
    assert "rate limit is used up until" in result.stderr
    assert 403 not in {request.status for request in server.log}
    detailed = home.stored().runs()["has_details"].sum()
    assert (server.remaining, detailed) == (4, 34)  # A tenth is left, and two list the runs and the workflows.
    assert f"about {60 - detailed} more requests" in result.stderr


def test_wait_sleeps_through_a_quota_reset(home, server):
    for run_id in range(1, 13):
        add_simple(server, run_id)
    server.limit(10, resets_in=2)
    home.cli("sync", "--wait")
    assert home.stored().runs()["has_details"].sum() == 12


@pytest.mark.parametrize(
    "reply",
    [
        answer(429, retry_after=1),
        answer(403, retry_after=1),
        answer(403, {"message": "You hit a secondary rate limit"}),
    ],
)
def test_a_limit_pauses_every_worker(home, server, monkeypatch, reply):
    monkeypatch.setattr(limits, "SECONDARY_LIMIT_S", 1)
    for run_id in range(1, 61):
        add_simple(server, run_id)
    calls = itertools.count()
    server.latency = 0.02
    server.fault = lambda request: reply if request.path.endswith("/jobs") and next(calls) == 10 else None
    home.cli("sync")
    hit = next(request for request in server.log if request.status in (403, 429))
    assert sum(hit.at < request.at < hit.at + 1 for request in server.log) <= 24  # Those already on their way.
    assert home.stored().runs()["has_details"].all()


def test_pacing_spaces_requests_out():
    limiter = limits.RateLimiter(limits.Budget(), wait=False, paced=True, say=print)
    started = time.time()
    for _ in range(4):
        limiter.enter()
        limiter.leave({}, 0, None)
    assert time.time() - started >= 3 * 60 / 900


@pytest.mark.parametrize(
    ("status", "words"), [(401, "token was refused"), (403, "permission denied"), (404, "private")]
)
def test_refusals_are_explained_and_not_retried(home, server, status, words):
    server.fault = lambda request: answer(status, {"message": f"Bad credentials {TOKEN}"})
    result = home.cli("sync", expect=1)
    assert words in result.stderr
    assert REPO in result.stderr
    assert TOKEN not in result.output
    assert len(server.log) == 1
    assert home.contents() == {}


def test_a_renamed_repository_keeps_its_project_and_its_rows(home, server):
    old = add_simple(server, 1)
    home.cli("sync")
    server.repos = {"acme/gadget"}
    for run_id in (1, 2, 3):
        add_simple(server, run_id, repository=old["repository"] | {"full_name": "acme/gadget"}, updated=NOW - 9)
    moved = lambda request: f"{server.url}{request.path.replace(REPO, 'acme/gadget')}?per_page=100"  # noqa: E731
    server.fault = lambda request: answer(301, location=moved(request)) if REPO in request.path else None
    home.cli("sync")
    assert rows(home.stored().runs(), "project source has_details") == [("widget", REPO, True)] * 3
    assert [request.status for request in server.log].count(301) == 1


def test_azures_builds_and_the_branchs_head_follow_a_repository_through_a_rename(home, server):
    """The old name is left in the builds and the ledger alone, since the runs are listed again under the new one."""
    home.configure(GITHUB_CONFIG + server.azure_line)
    old = add_simple(server, 1)
    add_build(server, 1, result="failed", sourceVersion=old["head_sha"])
    server.heads["main"] = old["head_sha"]
    home.cli("sync")
    server.repos = {"acme/gadget"}
    for run_id in (1, 2):
        new = add_simple(server, run_id, repository=old["repository"] | {"full_name": "acme/gadget"}, updated=NOW - 9)
    server.heads = {("acme/gadget", "main"): "f" * 40}
    home.configure(GITHUB_CONFIG.replace(REPO, "acme/gadget") + server.azure_line)
    home.cli("sync")
    ci = home.open()
    assert rows(ci.readiness(), "project repo sha") == [("widget", "acme/gadget", "f" * 40)]
    assert rows(ci.blockers(new["head_sha"]), "repo pipeline") == [("acme/gadget", "Packaging")]


def test_a_name_between_two_renames_is_remembered(home, server):
    home.configure(GITHUB_CONFIG + server.azure_line)
    add_build(server, 1, repository={"id": "acme/between", "type": "GitHub"})
    for turn, name in enumerate(["acme/between", REPO]):
        server.repos.add(name)
        made = add_simple(server, 1, repository={"id": 7, "full_name": name}, updated=NOW - 9 + turn)
        listing = answer(200, {"total_count": 1, "workflow_runs": [made]})
        server.fault = lambda request, listing=listing: listing if request.path.endswith("/runs") else None
        home.cli("sync")
    assert list(home.stored().runs()["repo"]) == [REPO, REPO]


def test_of_a_branchs_heads_under_several_names_the_newest_counts():
    seen = {"a/new": 1, "a/old": 2, "a/other": 0}
    notes = {f"github:{source}:main": {"source": source, "seen_at": at} for source, at in seen.items()}
    assert under_shown_names(notes, {"a/old": "a/new"}) == {
        "github:a/new:main": {"source": "a/new", "seen_at": 2},
        "github:a/other:main": {"source": "a/other", "seen_at": 0},
    }


def test_a_new_repository_under_an_old_name_inherits_no_synced_runs_but_keeps_imported_ones(home, server):
    home.load(run(1, YESTERDAY - 1, repository={"id": 1, "full_name": REPO}))
    for run_id, repository_id in ((2, 77), (3, 88)):
        server.runs.clear()
        add_simple(server, run_id, repository={"id": repository_id, "full_name": REPO})
        home.cli("sync")
    assert list(home.stored().runs()["project"]) == ["widget", "acme/widget (id 77)", "widget"]


def test_the_next_sync_knows_that_a_workflow_was_renamed(home, server):
    add_simple(server, 1, name="Old", workflow_id=9)
    home.cli("sync")
    add_simple(server, 2, name="New", workflow_id=9)
    home.cli("sync", "--max-requests", 2, expect=3)
    assert list(home.stored().runs()["pipeline"]) == ["New", "New"]


@pytest.mark.parametrize("way", ["redirect", "link"])
def test_the_token_never_goes_to_another_origin(home, server, way):
    other = Providers()
    made = add_simple(server, 1)
    page = answer(200, {"total_count": 2, "jobs": [job(made)]}, link=f'<{other.url}/more>; rel="next"')
    reply = page if way == "link" else answer(302, location=f"{other.url}/more")
    server.fault = lambda request: reply if request.path.endswith("/jobs") else None
    result = home.cli("sync", expect=3)
    other.close()
    assert other.log == []
    assert "another host" in result.stderr
    assert server.log[0].headers["authorization"] == f"Bearer {TOKEN}"
    assert server.log[0].headers["x-github-api-version"] == "2022-11-28"


def test_a_token_that_a_job_printed_stays_out_of_the_cache(home, server):
    add_simple(server, 1, conclusion="failure")
    server.annotations[server.jobs[1][0]["id"]] = [f"curl -H {TOKEN} failed"]
    home.cli("sync")
    assert rows(home.stored().jobs(), "error") == [("curl -H *** failed",)]


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for gh is a shell script")
def test_without_a_token_in_the_environment_gh_is_asked(home, server, monkeypatch):
    (gh := home.path / "gh").write_text('#!/bin/sh\n[ "$1 $2" = "auth token" ] && echo token-from-gh\n')
    gh.chmod(0o755)
    monkeypatch.setenv("PATH", str(home.path))
    monkeypatch.delenv("GITHUB_TOKEN")
    home.cli("sync")
    assert server.log[0].headers["authorization"] == "Bearer token-from-gh"


def test_a_malformed_token_is_named_but_not_shown(home, server, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "abc\ndef-secret")
    result = home.cli("sync", expect=1)
    assert "GITHUB_TOKEN" in result.stderr
    assert "secret" not in result.output


def test_workflow_files_give_timeouts_also_through_reusable_workflows(home, server):
    made = run(1, YESTERDAY)
    server.add(made, [job(made, "Linux / Test (x64)", steps=[("Test", 540)]), job(made, "docs")])
    server.files = {
        ".github/workflows/ci.yml": "jobs:\n  a:\n    name: Linux\n    uses: ./.github/workflows/t.yml\n  docs: {}",
        ".github/workflows/t.yml": "jobs:\n  t:\n    name: Test\n    timeout-minutes: 10\n"
        "    steps:\n    - run: x || true",
        ".github/workflows/broken.yml": "jobs: [",
    }
    home.cli("sync")
    ci = home.open()
    assert rows(ci.timeout_headroom(), "pipeline job timeout_s used") == [("CI", "Linux / Test (x64)", 600, 0.9)]
    assert rows(ci.masked_steps(), "job step mask") == [("Linux / Test", "Run x || true", "|| true")]


def test_missing_extras_do_not_fail_a_sync(home, server):
    add_simple(server, 1)
    server.fault = lambda request: NOT_FOUND if "workflows" in request.path else None
    home.cli("sync")
    assert rows(home.stored().runs(), "pipeline") == [("CI",)]
