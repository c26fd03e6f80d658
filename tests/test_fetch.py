"""`check --fetch`, and what a sync reads for verdicts and commit ranges."""

import json

import pytest

from tests.builders import FAIL, GITHUB_CONFIG, NOW, PASS, SKIP, TODAY, add_build, commit, labelled, reviewed, rows, sha
from tests.payloads import DAY, HOUR, job, run, stamp
from tests.server import answer

ACTIONS = 15368


def serve(server, *commits, head=None):
    for made, *lists in commits:
        server.add(made, lists[0]["jobs"] if lists else [job(made, conclusion=made["conclusion"])])
        if made["event"] == "push":
            server.heads[made["head_branch"]] = head or made["head_sha"]


def fetched(home, *arguments, expect=0):
    return home.cli("check", "--fetch", *arguments, expect=expect).stdout


def add_busy_weeks(server, pipelines=12, pushes=40):
    """10,000 runs in the last week, of which most are pull requests."""
    for index in range(10_000 - pipelines * pushes):
        server.add(run(100_000 + index, NOW - 60 - index * 60, FAIL, event="pull_request", branch=f"topic-{index}"))
    for push in range(1, pushes + 1):
        at = NOW - (pushes + 1 - push) * 4 * HOUR
        serve(
            server, *(commit(push, run_id=push * 100 + n, at=at, name=f"Tests {n}", a=PASS) for n in range(pipelines))
        )


def test_a_green_verdict_from_an_empty_cache_takes_few_requests_and_is_stored(home, server):
    add_busy_weeks(server)
    server.rules["main"] = {"a": ACTIONS}
    assert "main at 0000040: ready" in fetched(home)
    assert len(server.log) <= 30
    home.cli("check")
    assert "not listed without a gap" in home.cli("check", "--sha", sha(39), expect=3).stdout


@pytest.mark.parametrize(("later", "status"), [([PASS], 0), ([SKIP], 1)])
def test_fetch_finds_what_a_rare_pipeline_did_long_before_the_newest_pushes(home, server, later, status):
    rare = enumerate([FAIL, *later], 1)
    serve(server, *(commit(n, run_id=n, at=NOW - 9 * DAY + n, name="Rare", b=PASS, gpu=result) for n, result in rare))
    serve(server, *(commit(number, at=NOW - DAY + number * 100, a=PASS) for number in range(10, 130)))
    assert ("Rare / gpu: failed on 0000001" in fetched(home, expect=status)) == (status == 1)


def test_a_head_on_which_nothing_has_run_is_not_ready(home, server):
    serve(server, *(commit(number, test=PASS) for number in (1, 2, 3)), head=sha(4))
    text = fetched(home, expect=3)
    assert "main at 0000004" in text
    assert "nothing has run on this commit yet" in text
    home.cli("check", expect=3)
    serve(server, commit(4, conclusion=None))
    assert "CI: running" in fetched(home, expect=3)
    serve(server, commit(4, test=PASS, updated=NOW))
    fetched(home)


@pytest.mark.parametrize("command", [("sync",), ("check", "--fetch")])
def test_a_branch_that_is_only_tested_in_its_merge_queue_has_a_verdict(home, server, command):
    serve(server, commit(2, event="merge_group", branch=f"gh-readonly-queue/main/pr-5-{sha(1)}", test=PASS))
    server.heads["main"] = sha(2)
    home.cli(*command)
    assert rows(home.open().readiness(), "sha verdict evidence") == [(sha(2), "ready", "merge queue")]
    server.heads["main"] = sha(3)
    home.cli(*command, expect=None)
    assert "at 0000003: not enough data" in home.cli("check", expect=3).stdout


def test_a_reset_that_started_no_run_is_seen(home, server):
    serve(server, commit(1, test=FAIL), commit(2, test=PASS), head=sha(1))
    assert "main at 0000001: not ready" in fetched(home, expect=1)


@pytest.mark.parametrize(("path", "status"), [("/branches/main", 500), ("/jobs", 500)])
def test_a_fetch_that_fails_is_never_ready(home, server, path, status):
    serve(server, commit(1, test=PASS))
    fetched(home)
    serve(server, commit(2, test=PASS))
    server.fault = lambda request: answer(status) if path in request.path else None
    assert "could not be read afresh" in fetched(home, expect=3)


def test_a_branch_whose_head_cannot_be_read_is_never_ready(home, server):
    serve(server, commit(1, test=PASS))
    server.heads.clear()
    assert "the token may not read it" in fetched(home, expect=3)


@pytest.mark.parametrize("command", [("sync",), ("check", "--fetch")])
@pytest.mark.parametrize(("last_push", "evidence"), [(PASS, "pull request"), (FAIL, None)])
def test_the_provider_names_the_pull_request_that_brought_a_commit(home, server, command, last_push, evidence):
    pushes = enumerate([PASS, last_push], 50)
    serve(
        server,
        *(commit(n, at=TODAY + n, event="pull_request", branch="fork", test=to) for n, to in pushes),
        labelled(1),
    )
    merged = {"number": 5, "merged_at": stamp(TODAY), "base": {"ref": "main"}, "user": {"login": "secret-person"}}
    server.pulls[sha(1)] = [merged | {"head": {"sha": sha(51), "label": "secret-person:fork"}}]
    home.cli(*command, expect=None)
    assert rows(home.open().readiness(), "verdict evidence") == [("ready" if evidence else "not enough data", evidence)]
    assert not any(b"secret-person" in content for content in home.contents().values())


@pytest.mark.parametrize(
    ("place", "checks", "status", "words"),
    [
        ("rules", {"review": ACTIONS}, 0, "1 required job passed"),
        ("rules", {"style": ACTIONS}, 1, "Checks / style: failed"),
        ("protection", {"never": ACTIONS}, 3, "never: required, but has no result"),
    ],
)
def test_required_checks_are_read_and_judged(home, server, place, checks, status, words):
    review = reviewed(50, 12, at=TODAY, name="Checks", review=PASS, style=FAIL, draft=SKIP)
    serve(server, review, commit(1, test=PASS, display_title="Fix (#12)"))
    getattr(server, place)["main"] = checks
    server.fault = lambda request: answer(404) if request.path.endswith("/pulls") else None
    home.cli("sync")
    assert words in home.cli("check", expect=status).stdout


def test_required_checks_never_loosen_the_default(home, server):
    serve(server, commit(1, test=PASS), commit(1, run_id=2, name="GPU", gpu=FAIL))
    server.protection["main"] = {"test": ACTIONS}
    assert "GPU / gpu: failed" in fetched(home, expect=1)


@pytest.mark.parametrize(
    ("files", "status"), [({}, 1), ({"ci": "push"}, 0), ({"old": "pull_request"}, 0), ({"old": "push"}, 1)]
)
def test_the_branchs_own_workflow_file_tells_whether_a_pipeline_has_retired(home, server, files, status):
    on_release = {"branch": "rel/1"}
    serve(server, commit(1, run_id=11, name="Old", test=FAIL, **on_release), commit(2, test=PASS, **on_release))
    server.files = {f".github/workflows/{name}.yml": f"on: {on}\njobs: {{a: {{}}}}" for name, on in files.items()}
    fetched(home, "--branch", "rel/1", expect=status)
    assert {request.query["ref"] for request in server.asked("/contents/")} == {sha(2)}


def test_fetch_tells_which_trunk_commit_fixed_a_release_blocker(home, server):
    server.messages = {sha(1): "Break it", sha(2): "Mend the driver (#8)"}
    serve(server, commit(1, gpu=FAIL), commit(2, gpu=PASS), commit(9, branch="rel/1", gpu=FAIL))
    for index in range(120):
        server.add(run(1000 + index, NOW - index, event="pull_request"))
    assert "fixed on trunk by 0000002 (Mend the driver (#8))" in fetched(home, "--branch", "rel/1", expect=1)


def test_fetch_resolves_a_tag_that_started_no_run(home, server):
    server.messages, server.tags = {sha(1): "One", sha(2): "Two"}, {"v1.0": sha(1)}
    serve(server, commit(1, test=PASS), commit(2, test=FAIL))
    assert "main at 0000001: ready" in fetched(home, "--sha", "v1.0")
    home.cli("check", "--sha", "v1.0")
    fetched(home, "--sha", "v2.0", expect=3)


def test_fetch_finds_a_required_pipeline_that_no_list_shows(home, server):
    home.configure(GITHUB_CONFIG + 'required = { "rel/*" = ["CI", "Soak"] }')
    serve(server, commit(1, run_id=9, at=NOW - 9 * DAY, name="Soak", event="workflow_dispatch", branch="rel/1", a=FAIL))
    serve(server, commit(2, branch="rel/1", test=PASS))
    for index in range(120):
        server.add(run(1000 + index, NOW - index, event="pull_request"))
    assert "Soak / a: failed" in fetched(home, "--branch", "rel/1", expect=1)


@pytest.mark.parametrize(("result", "status"), [("succeeded", 0), ("failed", 1)])
def test_fetch_reads_azure_too(home, server, result, status):
    home.configure(GITHUB_CONFIG + server.azure_line)
    serve(server, commit(1, test=PASS))
    add_build(server, 5, TODAY + 600, result, sourceVersion=sha(1))
    server.azure_page = 2
    for index in range(5):
        add_build(server, 10 + index, NOW - HOUR + index, reason="pullRequest", sourceBranch="refs/pull/1/merge")
    (verdict,) = json.loads(fetched(home, "--format", "json", expect=status))
    assert [blocker["job"] for blocker in verdict["blockers"]] == ["Build"] * status


def test_rulesets_that_were_refused_are_asked_for_again(home, server):
    serve(server, commit(1, test=PASS))
    server.rules["main"], server.statuses[sha(1)] = {"jenkins": None}, {"jenkins": "pending"}
    server.fault = lambda request: answer(403) if "/rules/" in request.path else None
    assert "`metadata: read`" in fetched(home, expect=3)
    server.fault = lambda request: None
    home.cli("sync")
    assert "jenkins: running" in home.cli("check", expect=3).stdout
    server.statuses[sha(1)] = {"jenkins": "failure"}
    home.cli("sync")
    assert rows(home.open().blockers(), "job url") == [("jenkins", "https://ci.example/1")]


@pytest.mark.parametrize(("silent_days", "status"), [(0, 3), (20, 0)])
def test_an_optional_repository_that_refuses_is_a_doubt_only_while_it_is_in_use(home, server, silent_days, status):
    home.configure('[projects.widget]\ngithub = ["acme/widget", "acme/extra"]\noptional = "acme/extra"')
    serve(server, commit(1, test=PASS))
    home.load(commit(2, at=TODAY - silent_days * DAY, repo="acme/extra", test=PASS))
    server.fault = lambda request: answer(401) if "/extra/" in request.path else None
    assert ("not judged: acme/extra" in fetched(home, expect=status)) == (status == 0)


@pytest.mark.parametrize(("age_days", "status"), [(600, 0), (20, 1)])
def test_a_build_that_azure_still_lists_blocks_only_if_it_is_recent(home, server, age_days, status):
    home.configure(GITHUB_CONFIG + server.azure_line)
    serve(server, commit(1, test=PASS))
    add_build(server, 5, NOW - age_days * DAY, "failed")
    fetched(home, expect=status)


def test_fetch_finds_the_pushes_of_a_commit_that_a_thousand_other_runs_carry(home, server):
    serve(server, commit(1, test=PASS), commit(1, run_id=2, name="GPU", gpu=FAIL))
    for index in range(1050):
        server.add(run(100 + index, NOW - HOUR, SKIP, name="Bot", event="workflow_run", sha=sha(1)))
    assert "GPU / gpu: failed" in fetched(home, "--sha", sha(1), expect=1)


def test_a_tag_is_resolved_in_each_repository(home, server):
    home.configure('[projects.widget]\ngithub = ["acme/widget", "acme/extra"]\nrelease_tags = "v*"')
    server.repos.add("acme/extra")
    serve(server, commit(2, repo="acme/extra", test=FAIL), commit(1, test=PASS))
    server.messages, server.heads["acme/extra", "main"] = {sha(1): "One", sha(2): "Two"}, sha(2)
    server.tags = {"v1.0": sha(1), ("acme/extra", "v1.0"): sha(2)}
    text = fetched(home, "--branch", "v1.0", expect=1)
    assert "(acme/widget) main at 0000001: ready" in text
    assert "(acme/extra) main at 0000002: not ready" in text


def test_a_sync_after_a_fetch_still_lists_everything(home, server):
    serve(server, *(commit(number, at=NOW - number * HOUR, event="pull_request") for number in range(2, 150)))
    serve(server, commit(1, test=PASS))
    fetched(home)
    home.cli("sync")
    assert rows(home.open().sql("SELECT count(*) AS n, bool_and(has_details) AS whole FROM runs"), "n whole") == [
        (149, True)
    ]


def test_sync_fetches_the_commits_behind_a_failure_once(home, server):
    merge = "Merge pull request #7 from secret-person/topic\n\nAdd <b>a</b> cache"
    server.messages = {sha(1): "One", sha(2): merge, sha(3): "Tidy (#9)\n\nBy Secret Person"}
    serve(server, commit(1, test=PASS), commit(3, test=FAIL))
    home.cli("sync")
    serve(server, commit(4, test=FAIL))
    home.cli("sync")
    ci, link = home.open(), "https://github.com/acme/widget/commit/"
    expected = [(sha(2), "Add <b>a</b> cache (#7)", 7, link + sha(2)), (sha(3), "Tidy (#9)", 9, link + sha(3))]
    assert rows(ci.commits(sha(1), sha(3)[:7]), "sha title pr_number url") == expected
    assert rows(ci.commits(sha(2), sha(3)), "sha estimate") == [(sha(3), False)]
    assert rows(ci.suspects(ci.blockers()), "job pr_number") == [("test", 7), ("test", 9)]
    assert len(server.asked("/compare/")) == 1
    assert not any(b"ecret" in content for content in home.contents().values())


def test_sync_fetches_the_commits_behind_a_slowdown(home, server):
    morning = NOW // DAY * DAY + 6 * HOUR  # A change in the middle of a day gets a wider range.
    for number in range(1, 41):
        made = run(number, morning - (41 - number) * 12 * HOUR, sha=sha(2 * number))
        serve(server, [made, {"jobs": [job(made, steps=[("Compile", 200 if number <= 20 else 400)])]}])
    server.messages = {sha(number): f"Change {number}" for number in range(1, 81)}
    home.cli("sync")
    ci = home.open()
    assert rows(ci.suspects(ci.slowdowns()), "step title") == [("Compile", "Change 41"), ("Compile", "Change 42")]


def test_a_range_that_cannot_be_compared_is_asked_once_and_told_from_the_runs(home, server):
    message = {"head_commit": {"message": "Real title (#3)"}, "display_title": "A run name"}
    serve(server, commit(1, test=PASS), labelled(2, **message), commit(3, test=FAIL))
    home.cli("sync")
    serve(server, commit(4, test=FAIL))
    home.cli("sync")
    expected = [("Real title (#3)", 3, True), ("Change 3", None, True)]
    assert rows(home.open().commits(sha(1), sha(3)), "title pr_number estimate") == expected
    assert len(server.asked("/compare/")) == 1
