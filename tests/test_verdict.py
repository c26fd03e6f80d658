"""What a verdict rests on, what may not hide a blocker, and how outages end."""

import json
import re
import time

import pytest

from ciquery import CiqueryWarning
from ciquery.core.titles import commit_title, pull_request_number
from ciquery.inference.evidence import work_named
from tests.builders import (
    FAIL,
    GITHUB_CONFIG,
    NOW,
    PASS,
    SKIP,
    TODAY,
    commit,
    labelled,
    reviewed,
    rows,
    sha,
    without_jobs,
)
from tests.payloads import DAY, HOUR, azure_job, build, job, job_list, record, run, timeline

STAR = 'waivers = [{ job = "*", pipeline = "Docs", reason = "moving host", expires = 2999-01-01 }]'


def verdict(ci, **filters):
    return rows(ci.readiness(**filters), "verdict evidence")[0]


def test_a_chore_is_no_evidence_and_red_pipelines_are_named_beside_the_verdict(home):
    ci = home.load(
        commit(1, run_id=11, name="Nightly", event="schedule", soak=FAIL), labelled(1), labelled(2), labelled(3)
    )
    assert rows(ci.readiness(), "verdict evidence also_red") == [("not enough data", None, ["Nightly"])]
    text = home.cli("check", expect=3).stdout
    assert "run the tests on it" in text
    assert "Also red, but not required: Nightly" in text


@pytest.mark.parametrize(
    ("name", "jobs", "status"),
    [
        ("Docs", {"build": PASS}, 3),
        ("Lint", {"ruff": PASS}, 3),
        ("CodeQL", {"Analyze": PASS}, 3),
        ("Mirror", {"push": PASS}, 3),
        ("Build and lint", {"all": PASS}, 0),
        ("Linux", {"gcc": PASS}, 0),
    ],
)
def test_only_what_builds_or_tests_is_evidence(home, name, jobs, status):
    home.load(commit(1, name=name, jobs=jobs))
    home.cli("check", expect=status)
    home.configure(GITHUB_CONFIG + f'not_chores = "{name}"')
    home.cli("check")


@pytest.mark.parametrize(
    ("name", "work"),
    [
        *((name, "test") for name in ("unit", "integration (s3)", "Run pytest --cov-report=xml", "Install and test")),
        *((name, "build") for name in ("Build and push", "Run make -j8", "Cmake build", "Run ./gradlew check")),
        *((name, None) for name in ("Build docs", "Upload tests", "Test results", "Update test badge", "Make folder")),
        *((name, None) for name in ("Build matrix", "Run echo no build needed", "Wait for tests", "Slack integration")),
    ],
)
def test_which_names_speak_of_building_or_testing(name, work):
    assert work_named(name) == work


@pytest.mark.parametrize("option", ["--branch", "--sha", "--project"])
def test_an_empty_option_is_a_mistake(home, option):
    assert f"{option} is empty" in home.cli("check", option, "", expect=2).stderr


def test_the_line_of_config_that_a_doubt_gives_settles_it(home):
    ci = home.load(without_jobs(1, name='Rack "4"'))
    (doubt,) = ci.conditions().query("state != 'met'").itertuples()
    line, table = re.search(r"put `(.*)` under (\S+) in", doubt.reason).groups()
    home.configure(f"{table}\n{line}")
    assert "cannot be read from imported" in home.cli("check").stdout


def test_without_job_lists_a_later_pass_does_not_end_a_failure(home):
    ci = home.load(without_jobs(1, name="Tests", conclusion=FAIL), without_jobs(2, name="Tests"), commit(2, run_id=9))
    assert verdict(ci) == ("not enough data", "commit")
    assert verdict(home.load(commit(2, name="Tests", windows=PASS))) == ("ready", "commit")


def test_where_steps_are_not_known_a_pass_in_seconds_does_not_end_a_long_failure(home):
    def tests(number, outcome, seconds):
        made = run(number, TODAY + number * 600, outcome, sha=sha(number))
        windows = job(made, "Tests (windows)", outcome, [("Test", seconds)]) | {"steps": []}
        return made, windows, job(made, "Tests (linux)")

    assert rows(home.load_runs(tests(1, FAIL, 400), tests(2, PASS, 3)).blockers(), "job") == [("Tests (windows)",)]


def test_an_azure_job_keeps_its_name_whichever_stage_is_skipped(home):
    def staged(number, **results):
        at, records = TODAY + number * HOUR, []
        for stage, result in results.items():
            records += [
                record("Stage", stage, stage, None, result, at),
                record("Phase", f"{stage}-p", "Test", stage, result, at),
            ]
            records += [] if result == "skipped" else azure_job(f"{stage}-j", "Test", result, at, parent=f"{stage}-p")
        return [build(number, at, "failed" if "failed" in results.values() else "succeeded"), timeline(number, records)]

    ci = home.load(staged(1, Linux="failed", Windows="skipped"), staged(2, Linux="skipped", Windows="succeeded"))
    assert rows(ci.blockers(), "job") == [("Linux / Test",)]
    assert verdict(home.load(staged(3, Linux="succeeded", Windows="skipped")))[0] == "ready"


def test_a_run_that_skipped_its_work_is_no_evidence(home):
    def idle(number):
        made = run(number, TODAY + number * 600, sha=sha(number))
        return [made, job_list([job(made, "changes", steps=[("Filter", 4)]), job(made, "test", SKIP, steps=())])]

    assert verdict(home.load(commit(1, test=PASS), idle(2), idle(3))) == ("not enough data", None)


@pytest.mark.parametrize(("queued", "expected"), [(2, ("ready", "merge queue")), (7, ("not enough data", None))])
def test_a_merge_queue_run_counts_for_the_same_sha_only(home, queued, expected):
    entry = commit(queued, at=TODAY, event="merge_group", branch=f"gh-readonly-queue/main/pr-5-{sha(1)}", test=PASS)
    assert verdict(home.load(labelled(1), entry, labelled(2))) == expected


@pytest.mark.parametrize(
    ("pushes", "base", "evidence"),
    [
        ([FAIL, PASS], "main", "pull request"),
        ([PASS, FAIL], "main", None),
        ([PASS, "cancelled"], "main", None),
        ([PASS], "rel/1", None),
    ],
)
def test_the_last_push_of_the_commits_pull_request_counts(home, pushes, base, evidence):
    runs = [reviewed(50 + n, 12, base, conclusion=outcome, at=TODAY + n) for n, outcome in enumerate(pushes)]
    assert verdict(home.load(*runs, labelled(1, display_title="Fix it (#12)")))[1] == evidence


def test_a_later_push_that_lost_its_number_or_another_pipelines_failure_spoils_a_pull_requests_pass(home):
    ci = home.load(reviewed(50, 12, at=TODAY), labelled(1, display_title="Fix it (#12)"))
    home.load(commit(51, at=TODAY + 9, event="pull_request", branch="topic-12", conclusion=FAIL))
    assert verdict(ci)[1] is None
    home.load(reviewed(60, 13, at=TODAY), labelled(2, display_title="More (#13)"))
    assert verdict(ci)[1] == "pull request"
    assert verdict(home.load(reviewed(60, 13, at=TODAY, run_id=61, name="GPU tests", conclusion=FAIL)))[1] is None


@pytest.mark.parametrize(("tested", "evidence"), [((1, 2, 3), "earlier commit"), ((3,), None), ((2, 3), None)])
def test_an_earlier_pass_counts_from_a_pipeline_that_tests_most_commits(home, tested, evidence):
    ci = home.load(*map(labelled, (1, 2, 3, 4)), *(commit(number, test=PASS) for number in tested))
    assert verdict(ci) == ("ready" if evidence else "not enough data", evidence)
    assert not evidence or "CI passed on 0000003, 1 commit earlier and 11h" in ci.readiness()["reason"][0]


def test_a_manual_run_of_the_tests_settles_it_and_a_manual_failure_blocks(home):
    ci = home.load(commit(1, test=PASS), *map(labelled, (1, 2, 3)))
    manual = {"event": "workflow_dispatch"}
    assert verdict(home.load(commit(3, run_id=30, test=PASS, **manual))) == ("ready", "commit")
    home.load(commit(3, run_id=31, at=NOW - HOUR, test=FAIL, **manual))
    assert verdict(ci)[0] == "not ready"


def test_a_nightly_is_evidence_unless_another_failed_on_the_same_commit(home):
    ci = home.load(labelled(1), commit(1, name="Image build", event="schedule"))
    assert verdict(ci) == ("ready", "commit")
    home.load(commit(1, run_id=2, name="Nightly tests", event="schedule", conclusion=FAIL))
    assert "only nightly runs have tested it" in home.cli("check", expect=3).stdout


def test_a_waiver_is_no_evidence(home):
    home.configure(GITHUB_CONFIG + 'waivers = [{ job = "*", reason = "all of it", expires = 2999-01-01 }]')
    assert verdict(home.load(commit(1, test=FAIL))) == ("not enough data", None)


def test_a_branch_that_was_reset_is_judged_on_the_commit_that_it_went_back_to(home):
    ci = home.load(commit(1, test=FAIL), commit(2, test=PASS), commit(1, run_id=3, at=TODAY + HOUR, test=FAIL))
    assert rows(ci.readiness(), "sha verdict last_ready_sha") == [(sha(1), "not ready", None)]
    assert verdict(ci, sha=sha(2))[0] == "ready"


def test_a_pass_on_a_dropped_commit_fixes_nothing(home):
    ci = home.load(
        *(commit(number, run_id=10 + number, name="GPU", gpu=result) for number, result in ((1, FAIL), (2, PASS))),
        *(commit(number, run_id=index, at=TODAY + index * 600) for index, number in enumerate((1, 2, 1), 1)),
    )
    assert rows(ci.blockers(), "sha pipeline job") == [(sha(1), "GPU", "gpu")]


def test_a_late_rerun_of_an_old_commit_does_not_clear_a_newer_failure(home):
    ci = home.load(commit(1, attempt=2, started=NOW - HOUR, updated=NOW - HOUR), commit(2, test=FAIL))
    assert rows(ci.readiness(), "sha verdict") == [(sha(2), "not ready")]


def test_no_filter_or_idleness_hides_a_failure(home):
    ci = home.load(commit(1, at=NOW - 10 * DAY, test=FAIL), commit(9, event="pull_request"))
    assert verdict(ci, since="1w", lane="pull_request")[0] == "not ready"


def test_a_job_that_failed_in_a_cancelled_run_blocks_until_it_passes(home):
    ci = home.load(commit(1, conclusion="cancelled", a=FAIL, b=PASS), commit(2, a=SKIP, b=PASS))
    assert rows(ci.blockers(), "job runs") == [("a", 1)]
    assert verdict(home.load(commit(3, a=PASS, b=PASS)))[0] == "ready"


def test_a_rerun_that_skips_the_failed_job_fixes_nothing(home):
    made = run(1, TODAY, attempt=2)
    again = {"attempt": 2, "at": TODAY + HOUR}
    ci = home.load_runs((made, job(made, "a", FAIL), job(made, "a", SKIP, **again), job(made, "b", **again)))
    assert rows(ci.blockers(), "job") == [("a",)]


def test_a_failure_of_unknown_jobs_is_not_cleared_by_a_pass_that_skips_some(home):
    ci = home.load(commit(1, a=PASS, b=PASS), without_jobs(2, conclusion=FAIL), commit(3, a=SKIP, b=PASS))
    assert verdict(ci)[0] == "not enough data"
    assert verdict(home.load(commit(4, a=PASS, b=SKIP)))[0] == "ready"


def test_a_job_that_is_allowed_to_fail_does_not_block(home):
    later = (commit(number, conclusion=PASS, test=PASS, canary=FAIL) for number in range(2, 6))
    ci = home.load(commit(1, test=FAIL, canary=FAIL), *later)
    assert (verdict(ci)[0], rows(ci.branch_health(), "state")) == ("ready", [("green",)])
    assert rows(ci.failure_rates(by="job", job="canary"), "failure_rate") == [(1,)]
    assert "allowed to fail: canary" in home.cli("check").stdout
    assert rows(home.load(commit(6, test=FAIL, canary=FAIL)).blockers(), "job") == [("test",)]
    assert rows(home.load(commit(7, test=PASS, canary=FAIL)).blockers(), "job") == [("canary",)]


def test_an_invalid_workflow_file_blocks_until_the_next_push(home):
    checks = run(90, TODAY, name="Checks", event="pull_request", branch="topic")
    broken = run(91, TODAY + 1200, FAIL, name="Checks", sha=sha(2)) | {"name": checks["path"]}
    ci = home.load(checks, commit(1), commit(2), broken)
    assert rows(ci.blockers(), "pipeline job") == [("Checks", None)]
    home.load(commit(3))
    assert rows(ci.readiness(), "verdict also_red") == [("ready", [])]
    assert "mended the invalid workflow file: Checks" in home.cli("check").stdout
    assert verdict(ci, sha=sha(2))[0] == "not ready"


@pytest.mark.parametrize(
    ("trigger", "status"),
    [
        ("pull_request", 0),
        ("{push: {tags: ['v*']}}", 0),
        ("{push: {branches: ['rel/**']}}", 0),
        ("{push: {branches-ignore: [main]}}", 0),
        ("[push]", 1),
        ("{push: {paths: ['docs/**']}}", 1),
        ("{push: {branches: ['ma+in']}}", 1),
        ("", 1),
    ],
)
def test_a_pipeline_whose_trigger_was_removed_stops_blocking(home, trigger, status):
    home.load(commit(1, run_id=11, name="Old", test=FAIL), commit(1), commit(2))
    (home.path / "old.yml").write_text(f"on: {trigger}\njobs: {{test: {{runs-on: x}}}}")
    home.cli("import", "old.yml")
    text = home.cli("check", expect=status).stdout
    assert ("Old no longer blocks" in text and "Also red, but not required: Old" in text) == (status == 0)


@pytest.mark.parametrize(("runs_elsewhere", "status"), [(True, 0), (False, 1)])
def test_without_its_file_a_pipeline_has_retired_only_if_it_left_every_push_and_runs_elsewhere(
    home, runs_elsewhere, status
):
    times = {number: NOW - (31 - number) * 6 * HOUR + HOUR for number in range(1, 31)}
    old = [commit(n, run_id=100 + n, at=times[n], name="Old", test=FAIL if n == 6 else PASS) for n in range(1, 7)]
    elsewhere = [run(200, TODAY, name="Old", event="pull_request")] * runs_elsewhere
    home.load(*(commit(number, at=at) for number, at in times.items()), *old, *elsewhere)
    home.cli("check", expect=status)


def test_only_jobs_that_fail_now_are_blockers(home):
    ci = home.load(commit(1, gone=FAIL, stays=FAIL), *(commit(number, stays=FAIL) for number in (2, 3, 4)))
    assert rows(ci.blockers(), "job runs first_bad_sha") == [("stays", 4, sha(1))]
    assert "the job left its pipeline: gone" in home.cli("check", expect=1).stdout
    assert rows(home.load(commit(5, gone=SKIP, stays=PASS)).blockers(), "job") == [("gone",)]


def test_a_job_that_is_only_created_at_times_has_not_left_when_it_is_absent(home):
    results = {1: {"gpu": PASS}, 4: {"gpu": FAIL}}
    ci = home.load(*(commit(number, test=PASS, **results.get(number, {})) for number in range(1, 7)))
    assert rows(ci.blockers(), "job") == [("gpu",)]
    assert verdict(home.load(*(commit(number, test=PASS) for number in (7, 8, 9))))[0] == "ready"


def test_a_run_dated_in_the_future_makes_nothing_fresh(home):
    ci = home.load(commit(1, at=NOW - 20 * DAY), commit(77, at=NOW + 365 * DAY, event="pull_request"))
    with pytest.warns(CiqueryWarning, match="run 77 is dated in the future"):
        assert verdict(ci)[0] == "not enough data"
    assert "run 77" in home.cli("check", expect=3).stderr


def test_a_pass_dated_in_the_future_hides_no_failure(home):
    home.load(commit(1, at=NOW + 365 * DAY, test=PASS), commit(2, test=FAIL))
    home.cli("check", expect=1)


@pytest.mark.parametrize("outcome", [FAIL, "startup_failure", "cancelled"])
def test_a_waiver_of_every_job_covers_a_pipeline_without_jobs(home, outcome):
    home.configure(GITHUB_CONFIG + STAR)
    ci = home.load(commit(1), commit(1, run_id=2, name="Docs", conclusion=outcome))
    assert verdict(ci) == ("ready with waivers", "commit")
    assert verdict(home.load(commit(2, conclusion=outcome)))[0] in ("not ready", "not enough data")


@pytest.mark.parametrize(("required", "status"), [("soak", 0), ("gpu*", 1), ("arm", 3), ("missing", 3)])
def test_config_can_require_single_jobs(home, required, status):
    home.configure(GITHUB_CONFIG + f'required_jobs = {{ main = "{required}" }}')
    home.load(commit(1, run_id=11, name="Nightly", event="schedule", soak=PASS, gpus=FAIL, arm=SKIP), commit(2))
    text = home.cli("check", expect=status).stdout
    assert ("- Nightly / gpus: failed on 0000001, 1 run since" in text) == (status == 1)


def test_required_jobs_add_to_the_required_pipelines(home):
    home.configure(GITHUB_CONFIG + 'required_jobs = { main = ["a", "b"] }')
    assert rows(home.load(commit(1, a=PASS, b=FAIL, c=FAIL)).blockers(), "job") == [("b",), ("c",)]


def test_config_says_which_branch_a_schedule_really_tests(home):
    home.configure(GITHUB_CONFIG + 'tests_branch = { "Soak*" = "rel/1" }\nrequired = { "rel/*" = ["CI", "Soak 1"] }')
    ci = home.load(
        commit(1, branch="rel/1"), commit(2), commit(2, run_id=20, name="Soak 1", event="schedule", soak=FAIL)
    )
    expected = [("main", sha(2), "ready", []), ("rel/1", sha(1), "not ready", [])]
    assert rows(ci.readiness(), "branch sha verdict also_red") == expected


@pytest.mark.parametrize(
    ("trunk", "expected", "words"),
    [
        ([PASS, FAIL], ("fails", None), "fails on trunk too"),
        ([FAIL, PASS], ("fixed", sha(2)), "fixed on trunk by 0000002 (Change 2)"),
        ([FAIL, SKIP, PASS], ("fixed", sha(3)), "fixed on trunk by one of 2 commits up to 0000003"),
        ([PASS, PASS], ("passes", None), "passes on trunk"),
        ([SKIP], (None, None), "not known on trunk"),
    ],
)
def test_a_release_blocker_says_how_the_job_fares_on_trunk(home, trunk, expected, words):
    home.configure(GITHUB_CONFIG)
    on_trunk = (commit(number, build=PASS, gpu=result) for number, result in enumerate(trunk, 1))
    ci = home.load(*on_trunk, commit(9, branch="rel/1", build=PASS, gpu=FAIL))
    assert rows(ci.blockers(branch="rel/1"), "on_trunk trunk_fix_sha") == [expected]
    assert words in home.cli("check", "--branch", "rel/1", expect=1).stdout


def test_json_has_the_verdict_and_its_blockers(home):
    ci = home.load(commit(1, test=PASS), commit(2, test=FAIL), commit(3, test=FAIL))
    (answer,) = json.loads(home.cli("check", "--format", "json", expect=1).stdout)
    assert set(answer) == {*ci.readiness(), "blockers", "simulated", "conditions"}
    assert (answer["verdict"], answer["last_ready_sha"], answer["evidence"]) == ("not ready", sha(1), None)
    (blocker,) = answer["blockers"]
    assert (blocker["job"], blocker["runs"], blocker["last_good_sha"]) == ("test", 2, sha(1))
    assert blocker["since"].startswith(time.strftime("%Y-%m-%dT%H:%M", time.gmtime(TODAY + 1200)))
    assert "/actions/runs/3/job/" in blocker["url"]
    (answer,) = json.loads(home.cli("check", "--format", "json", "--branch", "nowhere", expect=3).stdout)
    assert (answer["verdict"], answer["blockers"]) == ("not enough data", [])


def test_the_verdict_stays_short_when_every_run_fails_another_job(home):
    words = ["".join(chr(103 + int(digit)) for digit in str(number)) for number in range(300)]
    home.load(*(commit(n, at=TODAY + n, jobs={f"Test ({word})": FAIL}) for n, word in enumerate(words, 1)))
    assert len(text := home.cli("check", expect=1).stdout) < 1000
    assert "3 blockers" in text
    home.load(commit(400, jobs=dict.fromkeys(words, FAIL)), commit(400, run_id=401, name="Windows", msvc=FAIL))
    assert len((text := home.cli("check", expect=1).stdout).splitlines()) <= 15
    assert "Windows / msvc" in text


@pytest.mark.parametrize("config", ["", 'release_tags = "v*"'])
@pytest.mark.parametrize(("on_tag", "status"), [(PASS, 0), (FAIL, 1)])
def test_a_tag_stands_for_its_commit_and_its_own_runs_count(home, config, on_tag, status):
    home.configure(GITHUB_CONFIG + config)
    home.load(commit(1), commit(1, run_id=9, name="Wheels", branch="v1.0", build=on_tag), commit(2, test=FAIL))
    assert not config or "main at 0000001" in home.cli("check", "--branch", "v1.0", expect=status).stdout
    assert "main at 0000001: ready" in home.cli("check", "--sha", "v1.0", expect=status).stdout
    home.cli("check", "--sha", "v9", expect=3)
    home.cli("check", "--sha", "abc", expect=2)


@pytest.mark.parametrize(
    ("message", "title", "number"),
    [
        ("Fix (#1) again (#23)\n\nCo-authored-by: Secret Person", "Fix (#1) again (#23)", 23),
        ("Merge pull request #7 from secret-person/topic\n\nAdd a cache", "Add a cache (#7)", 7),
        ("Merge pull request #7 from secret-person/topic", "Pull request (#7)", 7),
        ("Merge branch 'main' of github.com:secret-person/widget", "Merge branch", None),
        ("Merged PR 88: Add a cache", "Merged PR 88: Add a cache", 88),
        ("\n", None, None),
    ],
)
def test_a_commits_title_has_its_pull_request_and_no_person(message, title, number):
    assert (commit_title(message), pull_request_number(title)) == (title, number)


def test_on_real_history_the_trunk_lacks_evidence_and_its_nightlies_are_red(home, recorded):
    folder = recorded / "data/github/vllm-ascend"
    config = 'fresh_hours = 1000000\n[projects.real]\ngithub = "vllm-project/vllm-ascend"\n'
    home.configure(config)
    home.cli("import", *(file for file in folder.iterdir() if "W18" in file.name))
    (answer,) = json.loads(home.cli("check", "--format", "json", expect=3).stdout)
    assert answer["reason"].startswith("no evidence")
    assert {"Nightly-A2", "Nightly-A3"} <= set(answer["also_red"])
    home.configure(config + 'required = { main = "Nightly-A*" }')
    assert len(home.cli("check", expect=1).stdout.splitlines()) <= 15
