"""Azure's traps, each met through real HTTP."""

import base64
import json

import pytest

from tests.builders import AT, GITHUB_CONFIG, NOW, add_build, add_simple, rows
from tests.payloads import DAY, HOUR, REPO, azure_job, build, precise, record, stamp, timeline
from tests.server import answer


def test_follows_continuation_tokens_through_short_pages(home, azure):
    azure.azure_page = 7
    for build_id in range(1, 41):
        add_build(azure, build_id, NOW - build_id * 20 * HOUR)
    home.cli("sync")
    assert home.stored().runs()["has_details"].sum() == 40
    assert all("queryOrder" in request.query for request in azure.asked("builds$"))
    azure.log.clear()
    home.cli("sync")
    assert azure.asked("timeline") == []


def test_a_token_that_leads_back_narrows_the_window(home, azure):
    azure.azure_page = 5
    for build_id in range(1, 31):
        add_build(azure, build_id, AT - build_id * 60)

    def loop(request):
        if request.query.get("continuationToken") == "10":
            request.query["continuationToken"] = "0"

    azure.fault = loop
    home.cli("sync")
    assert len(home.stored().runs()) == 30


def test_a_rerun_of_an_old_build_is_found_and_keeps_its_week(home, azure):
    old = NOW - 25 * DAY
    first = azure_job("j1", result="failed", at=old + 20)
    add_build(azure, 1, old, "failed", first)
    home.cli("sync")
    earlier = [{"attempt": 1, "timelineId": "t1", "recordId": "j1"}]
    add_build(azure, 1, NOW - 700, records=azure_job("j2", at=NOW - 680, attempt=2, previousAttempts=earlier))
    azure.timelines[1, "t1"] = timeline(1, first, "t1")
    home.cli("sync")
    runs = home.stored().runs()
    assert rows(runs, "attempt outcome first_outcome duration_s queue_s") == [(2, "success", "failure", 600, None)]
    assert runs["created_at"].item().timestamp() == old


def test_a_rerun_that_is_first_seen_with_a_moved_date_does_not_become_the_head(home, azure):
    add_build(azure, 1, NOW - 4 * DAY)
    add_build(azure, 3, NOW - 5 * HOUR, "failed", azure_job("j3", result="failed", at=NOW - 5 * HOUR))
    earlier = [{"attempt": 1, "timelineId": "t1"}]
    add_build(azure, 2, NOW - 700, records=azure_job("j2", at=NOW - 680, attempt=2, previousAttempts=earlier))
    azure.timelines[2, "t1"] = timeline(2, azure_job("j1", result="failed", at=NOW - 4 * HOUR), "t1")
    assert "main at 0000003: not ready" in home.cli("check", "--fetch", expect=1).stdout
    assert rows(home.stored().runs(), "run_id")[-1] == ("2",)  # Its first job waited until the third build existed.
    assert home.stored().runs()["created_at"].iloc[-1].timestamp() == NOW - 4 * HOUR


def test_a_build_cached_while_running_is_completed(home, azure):
    add_build(azure, 1, NOW - 30 * DAY, None)
    home.cli("sync")
    add_build(azure, 1, NOW - 30 * DAY)
    home.cli("sync")
    assert rows(home.stored().runs(), "outcome has_details") == [("success", True)]


def test_reasons_pull_requests_and_odd_times(home, azure):
    pull = {"reason": "pullRequest", "sourceBranch": "refs/pull/42/merge"}
    target = json.dumps({"system.pullRequest.targetBranch": "refs/heads/main"})
    add_build(azure, 1, AT, reason="batchedCI", startTime=stamp(AT + 20).replace("Z", ".5Z"))
    add_build(azure, 2, AT + 1, **pull, triggerInfo={"pr.number": "42", "pr.sourceSha": "real"}, parameters=target)
    add_build(azure, 3, AT + 2, **pull, triggerInfo={}, parameters="not json")
    add_build(azure, 4, AT + 3, "partiallySucceeded", reason="schedule")
    azure.add_build(build(5, AT + 4, "canceled", reason="manual", startTime="0001-01-01T00:00:00"))
    home.cli("sync")
    runs = home.stored().runs()
    assert rows(runs, "lane branch pr_number outcome queue_s") == [
        ("trunk", "main", None, "success", 20.5),
        ("pull_request", "main", 42, "success", 20),
        ("pull_request", None, 42, "success", 20),
        ("nightly", "main", None, "success", 20),
        ("other", "main", None, "cancelled", None),
    ]
    assert rows(runs[1:3], "sha") == [("real",), (None,)]
    assert rows(runs.tail(1), "started_at duration_s") == [(None, None)]


def test_timelines_are_untangled(home, azure):
    records = [
        record("Task", "t2", "Skipped", "a", "skipped", AT, 0, order=3),
        record("Task", "t3", "Checkout org/repo@refs/pull/47768/merge to s", "a", at=AT, takes=9, order=2),
        *azure_job("a", "Test", at=AT, parent="pa"),
        *azure_job("b", "Test", at=AT, parent="pb"),
        *azure_job("c", "Orphan", at=AT, parent="missing"),
        *azure_job("f", "Finalize build", at=AT),
        record("Phase", "pa", "Test", "sa"),
        record("Phase", "pb", "Test", "sb"),
        record("Stage", "sa", "Linux"),
        record("Stage", "sb", "Windows"),
        *azure_job("d", "Deploy", "skipped", at=AT, parent="pd"),
        record("Phase", "pd", "Deploy", "sa", "skipped"),
        record("Checkpoint", "k", "Checkpoint", "sa"),
    ]
    for build_id in (1, 2):
        add_build(azure, build_id, records=records)
    home.cli("sync")
    ci = home.open()
    assert sorted(rows(ci.jobs(), "job pool")) == sorted(
        [(name, "Hosted") for name in ("Linux / Test", "Windows / Test", "Orphan", "Deploy")] * 2
    )
    steps = ci.steps(job="Linux / Test").head(3)
    assert rows(steps, "step duration_s") == [("Compile", 600), ("Checkout org/repo to s", 9), ("Skipped", None)]
    assert "47768" in steps["raw_step"][1]


def test_both_kinds_of_earlier_timeline_are_fetched_once(home, azure):
    def retried(record_id, name, timeline_id):
        earlier = [{"attempt": 1, "timelineId": timeline_id}]
        return azure_job(record_id, name, at=AT + HOUR, attempt=2, previousAttempts=earlier)

    untouched = azure_job("u", "Untouched", at=AT)
    add_build(
        azure,
        1,
        takes=2 * HOUR,
        records=[*untouched, *retried("a2", "A", "full"), *retried("b2", "B", "full"), *retried("c2", "C", "c1")],
    )
    failed = [*azure_job("a1", "A", "failed", AT), *azure_job("b1", "B", "failed", AT)]
    azure.timelines[1, "full"] = timeline(1, [*untouched, *failed], "full")
    azure.timelines[1, "c1"] = timeline(1, [record("Job", "c1", "C", "gone", "abandoned", None)], "c1")
    home.cli("sync")
    ci = home.open()
    expected = [("A", 1), ("A", 2), ("B", 1), ("B", 2), ("C", 1), ("C", 2), ("Untouched", 1)]
    assert sorted(rows(ci.jobs(), "job attempt")) == expected
    assert rows(ci.steps(job="A"), "attempt") == [(1,), (2,)]
    assert rows(ci.runs(), "has_details first_outcome") == [(True, "failure")]
    assert len(azure.asked("timeline")) == 3


@pytest.mark.parametrize(
    ("message", "outcome", "category"),
    [
        ("The job running on agent a-7 ran longer than the maximum time of 10 minutes.", "failure", ["timeout"]),
        ("We stopped hearing from agent a-7. Verify the agent machine.", "failure", ["infrastructure"]),
        ("The build was canceled by Secret Person.", "cancelled", []),
    ],
)
def test_messages_tell_failures_from_cancels(home, azure, message, outcome, category):
    add_build(azure, 1, result="canceled", records=azure_job("j", result="canceled", at=AT, error=message))
    home.cli("sync")
    ci = home.open()
    assert rows(ci.runs(), "outcome conclusion") == [(outcome, "canceled")]
    assert list(ci.failure_causes()["category"]) == category
    assert list(ci.timeout_headroom()["timeout_s"]) == ([600] if category == ["timeout"] else [])
    assert "Secret" not in ci.jobs()["error"].item()


def test_builds_without_a_timeline_still_count(home, azure):
    azure.add_build(build(1, AT, "failed", validationResults=[{"result": "error", "message": "Bad YAML at line 3"}]))
    azure.add_build(build(2, NOW - 20 * DAY, "failed"))
    home.cli("sync")
    home.cli("sync")
    ci = home.open()
    assert rows(ci.failure_rates(), "failed") == [(2,)]
    assert rows(ci.failure_causes(), "message") == [("Bad YAML at line <n>",)]
    assert len(azure.asked("timeline")) == 1


def test_a_fetch_asks_for_a_late_timeline_every_time_and_soon_does_without_an_earlier_one(home, azure):
    earlier = [{"attempt": 1, "timelineId": "lost"}]
    add_build(azure, 1, AT, records=azure_job("j2", at=AT, attempt=2, previousAttempts=earlier))
    withheld = azure.timelines.pop((1, None))
    for _ in range(2):
        home.cli("check", "--fetch", expect=3)
    azure.timelines[1, None] = withheld
    home.cli("check", "--fetch", expect=0)


@pytest.mark.parametrize("denied", [None, "t1"])
def test_a_recent_timeline_that_was_denied_once_is_asked_for_again(home, azure, denied):
    earlier = [{"attempt": 1, "timelineId": "t1"}]
    add_build(azure, 1, AT, "failed", azure_job("j2", result="failed", at=AT, attempt=2, previousAttempts=earlier))
    azure.timelines[1, "t1"] = timeline(1, azure_job("j1", result="failed", at=AT), "t1")
    withheld = azure.timelines.pop((1, denied))
    home.cli("sync")
    azure.timelines[1, denied] = withheld
    home.cli("sync")
    assert rows(home.stored().jobs(), "job_id attempt") == [("j1", 1), ("j2", 2)]


@pytest.mark.parametrize(
    "reply",
    [
        answer(302, location="/_signin?realm=x"),
        answer(203, b"<html>Sign in</html>"),
        answer(401, x_tfs_serviceerror="The token has expired"),
    ],
)
def test_sign_in_pages_are_authentication_errors(home, azure, reply):
    azure.fault = lambda request: reply
    result = home.cli("sync", expect=1)
    assert "authentication failed" in result.stderr
    assert "AZURE_DEVOPS_EXT_PAT" in result.stderr
    assert ("expired" in result.stderr) == (reply[0] == 401)


@pytest.mark.parametrize(
    ("variable", "header"),
    [
        ("AZURE_DEVOPS_EXT_PAT", "Basic " + base64.b64encode(b":abcdefghi").decode()),
        ("SYSTEM_ACCESSTOKEN", "Bearer abcdefghi"),
    ],
)
def test_each_kind_of_token_is_sent_its_own_way(home, azure, monkeypatch, variable, header):
    monkeypatch.setenv(variable, "abcdefghi")
    home.cli("sync")
    assert {request.headers["authorization"] for request in azure.log} == {header}


@pytest.mark.parametrize("status", [200, 429])
def test_retry_after_is_honoured_even_as_a_warning(home, azure, status):
    add_build(azure, 1)
    body = {"count": 1, "value": [azure.builds[1]]}
    azure.fault = lambda request: answer(status, body, retry_after=1) if len(azure.log) == 1 else None
    home.cli("sync")
    assert azure.log[1].at - azure.log[0].at >= 1
    assert home.stored().runs()["has_details"].all()


@pytest.mark.parametrize(("is_optional", "status"), [(True, 0), (False, 1)])
def test_a_locked_source_does_not_stop_the_others(home, server, is_optional, status):
    home.configure(
        GITHUB_CONFIG + server.azure_line + (server.azure_line.replace("azure", "optional") if is_optional else "")
    )
    add_simple(server, 1, NOW - HOUR)
    server.fault = lambda request: answer(203, b"<html>") if "_apis" in request.path else None
    assert "authentication failed" in home.cli("sync", expect=status).stderr
    assert rows(home.stored().runs(), "provider has_details") == [("github", True)]
    assert "authentication failed" in home.cli("status").stdout
    home.cli("check", expect=0 if is_optional else 3)
    assert not any("authorization" in request.headers for request in server.asked("_apis"))


def test_history_listed_after_retention_is_not_taken_for_quiet(home, azure):
    add_build(azure, 1)
    home.cli("sync")
    assert list(home.stored().coverage()["doubtful"].iloc[[0, -1]]) == [True, False]


def test_azp_comments_are_matched_to_the_builds_that_followed(home, server):
    home.configure(GITHUB_CONFIG + server.azure_line)
    add_simple(server, 1)

    def comment(comment_id, at, body):
        link = f"https://github.com/{REPO}/pull/42#issuecomment-{comment_id}"
        return {"id": comment_id, "body": body, "html_url": link, "created_at": stamp(at), "updated_at": stamp(at)}

    server.comments = [comment(index, AT - DAY + index, "LGTM, try /azp run later") for index in range(10, 160)]
    server.comments += [comment(1, AT, "/azp run linux, Windows"), comment(2, NOW - 60, "/AzurePipelines run")]
    pull = {"reason": "pullRequest", "sourceBranch": "refs/pull/42/merge"}
    add_build(server, 7, AT + 30, name="Linux", **pull)
    add_build(server, 8, AT - HOUR, name="Windows", **pull)
    add_build(
        server, 9, AT + 30, name="Windows", **pull | {"sourceBranch": "refs/pull/43/merge"}, finishTime=precise(AT + 99)
    )
    home.cli("sync")
    assert rows(home.open().azp_requests(), "pr_number pipeline run_id state") == [
        (42, "linux", "7", "ran"),
        (42, "Windows", None, "missing"),
        (42, "(all)", None, "unknown"),
    ]
