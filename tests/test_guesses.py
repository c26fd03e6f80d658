"""What ciquery guesses about a project that it has no config for, and how a user sees and overrules that."""

import json
import random
import tomllib
from datetime import UTC, datetime

import pytest

import ciquery
from ciquery.inference.holes import FIRST_MONDAY, find_holes
from ciquery.inference.renames import JobHistory, renamed_jobs
from ciquery.inference.roles import Behaviour, role_of
from ciquery.inference.shards import shard_groups
from ciquery.inference.step_names import StepHistory, stable_steps
from ciquery.inference.words import builds_or_tests, sounds_like
from ciquery.report import weekly
from tests.builders import FAIL, GITHUB_CONFIG, PASS, SKIP, TODAY, YESTERDAY, add_simple, commit, rows, sha
from tests.payloads import DAY, HOUR, MONDAY, REPO, WEEK, job, run, stamp


def staged(number, gate=PASS, test=PASS, *, first="pr-gate", summary=None, at=None, event="pull_request", **fields):
    """A first job of 5 s, then ten minutes of tests, and then a job of 3 s that sums up."""
    at, test = at or MONDAY + number * HOUR, test if gate == PASS else SKIP
    outcome = summary or (PASS if test == PASS else FAIL)
    ended = at + (30 if test == SKIP else 630)
    branch = "main" if event == "push" else f"topic-{number}"
    made = run(number, at, outcome, event=event, branch=branch, updated=ended + 8, **fields)
    return (
        made,
        job(made, first, gate, [("Decide", 5)]),
        job(made, "test", test, [("Run tests", 600)] * (test != SKIP), at=at + 15),
        job(made, "wrap", outcome, [("Look", 3)], at=ended),
    )


def reviews(first="pr-gate"):
    """Six pass, two fail in their tests, and the first job fails eight."""
    results = [(PASS, PASS)] * 6 + [(PASS, FAIL)] * 2 + [(FAIL, PASS)] * 8
    return [staged(number, *own, first=first) for number, own in enumerate(results, 1)]


def guesses(ci, kind):
    return dict(rows(ci.assumptions().query("kind == @kind"), "subject decision"))


def overrule(home, subject):
    (override,) = home.open().assumptions().query("subject == @subject")["override"]
    home.configure(override)
    return home.open()


def test_refused_runs_are_counted_apart_and_stay_out_of_rates_waits_and_causes(home):
    ci = home.load_runs(*reviews())
    assert guesses(ci, "role") == {"pr-gate": "admits or refuses runs", "wrap": "sums up other jobs"}
    assert rows(ci.failure_rates(), "passed failed refused failure_rate first_try_failure_rate") == [
        (6, 2, 8, 0.25, 0.25)
    ]
    assert rows(ci.failure_rates(by="job"), "job failed") == [("pr-gate", 0), ("test", 2)]
    assert rows(ci.feedback_times(), "n median_s") == [(8, 638)]
    assert rows(ci.failure_causes(), "job failures") == [("test", 2)]
    assert ci.breakages().empty and ci.queue_times()["n"].item() == 8 * 3
    assert "of 8 runs (not counted: 8 runs that a gate refused" in weekly(ci, "2026-W10").summary().markdown()
    assert rows(overrule(home, "pr-gate").failure_rates(), "failed refused") == [(10, 0)]


@pytest.mark.parametrize("name", ["licence check", "API gate", "check-file-permissions"])
def test_a_quick_failure_without_the_name_of_a_gate_counts_and_the_config_is_suggested(home, name):
    ci = home.load_runs(*reviews(name))
    assert rows(ci.failure_rates(), "failed refused") == [(10, 0)]
    assert guesses(ci, "role")[name] == "fails runs for real"
    assert rows(overrule(home, name).failure_rates(), "failed refused") == [(2, 8)]


def test_a_job_with_a_step_that_tests_has_no_role_whatever_its_name(home):
    runs = reviews("fast-gate")
    for _, gate, *_ in runs:
        gate["steps"][0]["name"] = "Run pytest tests/unit"
    assert rows(home.load_runs(*runs).failure_rates(), "failed refused") == [(10, 0)]


def test_a_gate_that_hangs_or_cannot_check_out_has_refused_nothing(home):
    runs = reviews()
    runs[-1][1]["steps"][0]["name"] = "Checkout"
    runs[-2][1]["completed_at"] = stamp(MONDAY + DAY)
    ci = home.load_runs(*runs)
    assert rows(ci.failure_rates(), "failed refused") == [(4, 6)]
    assert rows(ci.failure_rates(by="job"), "job failed") == [("pr-gate", 2), ("test", 2)]


def test_a_pull_request_run_whose_summing_job_only_saw_a_cancel_was_cancelled(home):
    assert rows(home.load_runs(*reviews(), staged(20, test="cancelled")).failure_rates(), "failed cancelled") == [
        (2, 1)
    ]


def test_passes_that_did_no_work_are_listed_and_can_be_counted(home):
    made, gate, test, wrap = staged(20, summary=PASS, test=SKIP)
    assert rows(home.load_runs(*reviews(), (made, gate, test, wrap)).failure_rates(), "passed skipped_work") == [(6, 1)]
    assert rows(overrule(home, "CI").failure_rates(), "passed skipped_work") == [(7, 0)]


def test_a_run_that_is_admitted_at_its_second_attempt_is_no_flake_and_no_failed_first_try(home):
    _, *refused = staged(20, FAIL)
    made, *admitted = staged(20, at=MONDAY + 21 * HOUR, attempt=2, created_at=stamp(MONDAY + 20 * HOUR))
    ci = home.load_runs(*reviews(), (made, *refused, *(one | {"run_attempt": 2} for one in admitted)))
    assert ci.flaky_jobs().empty
    assert rows(ci.failure_rates(), "passed failed first_try_passed first_try_failed") == [(7, 2, 6, 2)]
    assert ci.feedback_times()["n"].item() == 8


def test_a_quick_pipeline_does_not_answer_for_a_push_whose_tests_were_refused(home):
    lints = [
        run(100 + n, MONDAY + n * HOUR, name="Lint", event="pull_request", sha=made["head_sha"])
        for n, (made, *_) in enumerate(reviews(), 1)
    ]
    ci = home.load_runs(*reviews(), *((made, job(made, "lint")) for made in lints))
    assert rows(ci.feedback_times(), "n median_s") == [(8, 638)]
    assert rows(ci.feedback_times("pipeline"), "pipeline n") == [("CI", 8), ("Lint", 16)]


def test_a_failure_without_its_jobs_is_taken_for_a_refusal_only_if_it_was_as_quick(home):
    ci = home.load_runs(*reviews(), staged(20, FAIL)[:1], staged(21, test=FAIL)[:1])
    assert rows(ci.failure_rates(), "failed refused") == [(3, 9)]


def test_a_list_that_lacks_its_summing_job_does_not_shorten_the_wait(home):
    made, gate, *_ = staged(20, test=FAIL, at=MONDAY + WEEK)
    ci = home.load_runs(*reviews(), (made, gate), staged(21, at=MONDAY + 2 * WEEK))
    assert rows(ci.feedback_times(since="2026-W11", until="2026-W12"), "median_s waiting_s") == [(638, None)]


@pytest.mark.parametrize(
    ("results", "blockers"), [({"test": FAIL}, ["test"]), ({"summary": FAIL}, ["wrap"]), ({"gate": FAIL}, ["pr-gate"])]
)
def test_no_role_hides_a_failure_from_the_verdict_and_a_summing_job_is_named_only_alone(home, results, blockers):
    home.configure(GITHUB_CONFIG)
    ci = home.load_runs(
        *reviews(), staged(30, event="push", at=TODAY), staged(31, event="push", at=TODAY + HOUR, **results)
    )
    assert "wrap" in guesses(ci, "role")
    assert list(ci.blockers()["job"]) == list(ci.failure_causes(lane="trunk")["job"]) == blockers
    assert list(ci.failure_rates(by="job", lane="trunk").query("failed > 0")["job"]) == blockers
    home.cli("check", expect=1)


def test_a_waiver_of_one_job_does_not_cover_another_that_is_only_guessed_to_sum_up(home):
    home.configure(GITHUB_CONFIG + 'waivers = [{job = "test", reason = "Known", expires = 2999-01-01}]')
    assert list(home.load_runs(*reviews(), staged(30, event="push", at=TODAY, test=FAIL)).blockers()["job"]) == ["wrap"]


@pytest.mark.parametrize(
    ("name", "changes", "role"),
    [
        ("wait-for-tests", {"echoes": 8}, "waits for other jobs"),
        ("wait-for-tests", {"echoes": 2}, None),
        ("test-async-wait", {"echoes": 10}, None),
        ("upload", {"echoes": 7, "brief_runs": 50, "runs_after_work": 50}, None),
        ("final status", {"echoes": 7, "brief_runs": 50, "runs_after_work": 50}, "sums up other jobs"),
        ("check permissions", {"brief_runs": 50, "passes_before_work": 40, "review_stops": 1}, None),
    ],
)
def test_a_role_needs_behaviour_and_clearer_behaviour_where_the_name_is_silent(name, changes, role):
    nothing = dict.fromkeys(("brief_runs", "echoes", "runs_after_work", "passes_before_work", "review_stops"), 0)
    assert (
        role_of(name, Behaviour(runs=50, runs_with_work=50, failures=10, review_failures=10, **nothing | changes))
        == role
    )


def test_chores_go_by_what_starts_them_what_they_do_and_their_names(home):
    pipelines = {
        ("Fleet Monitor", "schedule", 4000, "collect"): True,
        ("Usage report", "schedule", 130, "generate"): True,
        ("Rerun failed workflows", "workflow_run", 90, "Rerunner Tests"): True,
        ("Assistant", "dynamic", 400, "agent"): True,
        ("Auto-format", "pull_request", 200, "apply"): True,
        ("Commands", "issue_comment", 20, "dispatch"): True,
        ("Hardware", "workflow_run", 3000, "boards"): False,
        ("Nightly report", "schedule", 3000, "Build and report"): False,
        ("report-service", "push", 200, "Maven"): False,
        ("Lint report", "pull_request", 200, "collect"): False,
        ("Bench bot", "issue_comment", 900, "perf-test"): False,
    }
    runs = [run(number, name=name, event=event) for number, (name, event, *_) in enumerate(pipelines, 1)]
    ci = home.load_runs(
        *((made, job(made, key[3], steps=[("Do", key[2])])) for made, key in zip(runs, pipelines, strict=True))
    )
    assert dict(rows(ci.runs(), "pipeline is_chore")) == {key[0]: is_chore for key, is_chore in pipelines.items()}
    assert not overrule(home, "Assistant").runs(pipeline="Assistant")["is_chore"].item()


def test_runs_that_another_run_starts_do_not_test_the_sha_that_they_carry(home):
    runs = [run(n, MONDAY + n, FAIL if n == 2 else PASS, event="workflow_run", sha=sha(1)) for n in (1, 2, 3)]
    ci = home.load_runs(*((made, job(made, "test", made["conclusion"])) for made in runs))
    assert ci.flaky_jobs().empty
    assert rows(ci.runs(), "sha is_chore") == [(None, False)] * 3


def eras(before, after):
    """Ten line-ups of each. Names map to how long they take."""
    jobs = {name: JobHistory(set(range(1, 11)), 10, 0, 10 * seconds) for name, seconds in before.items()}
    for name, seconds in after.items():
        new = JobHistory(set(range(11, 21)), 10, 0, 10 * seconds)
        jobs[name] = JobHistory.joined([jobs[name], new]) if name in jobs else new
    return jobs


@pytest.mark.parametrize(
    ("before", "after", "renamed"),
    [
        ({"a": 60, "b": 600}, {"CI / a": 60, "CI / b": 900}, {"a": "CI / a", "b": "CI / b"}),
        ({"test (x)": 60}, {"test (x) / run": 60}, {"test (x)": "test (x) / run"}),
        ({"build": 600}, {"compile": 600}, {"build": "compile"}),
        ({"linux": 600}, {"windows": 600}, {}),
        ({"Run unit tests": 600}, {"Run integration tests": 600}, {}),
        ({"build": 900}, {"docs / build": 100}, {}),
        ({"build": 60}, {"linux / build": 60, "macos / build": 60}, {}),
        ({"lint": 9, "tests": 600}, {"lint": 9, "unit tests": 620}, {"tests": "unit tests"}),
        ({"lint": 9, "tests": 600}, {"lint": 9, "unit tests": 900}, {}),
        ({"lint": 9, "tests": 600}, {"lint": 9, "package": 600}, {}),
        ({"lint": 9, "tests": 600}, {"lint": 9, "unit tests": 600, "other tests": 600}, {}),
        ({"run the test (linux)": 600}, {"run the test (macos)": 600}, {}),
    ],
)
def test_a_job_keeps_its_history_through_a_move_or_a_rename_beyond_doubt(before, after, renamed):
    assert renamed_jobs(eras(before, after)) == renamed


def step(name, days, number=2, seconds=100):
    return StepHistory("build", name, days[0], days[1], number, number, 10, 10 * seconds)


@pytest.mark.parametrize(
    ("steps", "stable"),
    [
        ([step("Get 1a2b3c4", (1, 1)), step("Get 9f8e7d6", (2, 2))], {"Get <sha>"}),
        ([step("Use Go 1.21", (1, 9)), step("Use Go 1.22", (10, 19), seconds=9)], {"Use Go <version>"}),
        ([step("Use Go 1.21", (1, 19)), step("Use Go 1.22", (1, 19), 3)], {"Use Go 1.21", "Use Go 1.22"}),
        ([step("Build", (1, 9)), step("Compile", (10, 19))], {"Compile"}),
        ([step("Build", (1, 9)), step("Compile", (10, 19), seconds=150)], {"Build", "Compile"}),
        ([step("Download data", (1, 9)), step("Run tests", (10, 19))], {"Download data", "Run tests"}),
        ([step("Build", (1, 9)), step("Compile", (10, 19), 5)], {"Build", "Compile"}),
    ],
)
def test_a_step_keeps_its_history_where_one_name_plainly_replaced_another(steps, stable):
    joined = stable_steps(steps)
    assert {joined.get(("build", one.step), one.step) for one in steps} == stable


def test_a_slowdown_is_found_across_a_new_prefix_and_a_sha_in_the_steps_name(home):
    runs = [run(day + 1, MONDAY + day * DAY) for day in range(16)]
    ci = home.load_runs(
        *(
            (made, job(made, "CI / " * (day > 7) + "build", steps=[(f"Get {sha(day)}", 900 if day > 7 else 600)]))
            for day, made in enumerate(runs)
        )
    )
    assert rows(ci.slowdowns(), "job step before_s after_s") == [("CI / build", "Get <sha>", 600, 900)]
    assert [len(ci.steps(step=name)) for name in ("Get <sha>", f"Get {sha(3)}")] == [16, 1]
    assert ci.sql("SELECT count(DISTINCT step), count(DISTINCT stable_step) FROM steps").to_numpy().tolist() == [
        [16, 1]
    ]
    home.configure(ci.assumptions().query("kind == 'step names'")["override"].item())
    assert len(home.open().step_durations()) == 16
    home.configure(f'[projects."{REPO}"]\nstep_aliases = {{ "Get *" = "Clone" }}')
    assert rows(home.open().step_durations(), "step n") == [("Clone", 16)]


def test_failures_of_a_step_with_a_sha_in_its_name_are_one_cause(home):
    runs = [run(number, MONDAY + number, FAIL) for number in (1, 2, 3)]
    ci = home.load_runs(*((made, job(made, "build", FAIL, [(f"Get {sha(made['id'])}", 9)])) for made in runs))
    assert rows(ci.failure_causes(), "step failures") == [("Get <sha>", 3)]
    assert [ci.failure_causes(step=name)["failures"].item() for name in ("Get <sha>", f"Get {sha(1)}")] == [3, 1]


@pytest.mark.parametrize(
    ("pattern", "steps", "are_shards"),
    [
        ("Job {}", "Own step {}", False),
        ("Job {}", "Run tests", True),
        ("test ({})", "Run part {}", True),
        ("test (numpy {})", "Run tests", False),
    ],
)
def test_shards_do_the_same_thing(pattern, steps, are_shards):
    own_steps = {pattern.format(index): {"Checkout": 10, steps.format(index): 300} for index in (1, 2, 3)}
    groups = shard_groups({name: JobHistory({1, 2}) for name in own_steps}, own_steps.get)
    assert groups.keys() == (own_steps.keys() if are_shards else set())


def test_a_shard_that_always_fails_or_does_other_work_stays_visible():
    jobs = {
        f"test ({index})": JobHistory({1, 2}, passes=9 * (index != 1), failures=9 * (index == 1)) for index in range(5)
    }
    groups = shard_groups(jobs, lambda name: {"Test": 100, "Build docs": 900} if name == "test (2)" else {"Test": 100})
    assert sorted(groups) == ["test (0)", "test (3)", "test (4)"]


def pushes(home, *results):
    return home.load(*(item for number, jobs in enumerate(results, 1) for item in commit(number, jobs=jobs)))


def test_a_failed_shard_that_is_only_created_at_times_is_not_fixed_by_the_others(home):
    both, one = {"e2e (1)": PASS, "e2e (2)": PASS}, {"e2e (1)": PASS}
    assert list(pushes(home, both, one, both, both | {"e2e (2)": FAIL}, one).blockers()["job"]) == ["e2e"]
    assert home.load(*commit(9, jobs=both)).blockers().empty
    home.configure(home.open().assumptions().query("kind == 'shards'")["override"].item())
    assert home.open().jobs()["shard_group"].isna().all()


def test_a_skipped_matrix_does_not_end_a_shards_failure(home):
    failing = {"build": PASS, "E2E 1/2": PASS, "E2E 2/2": FAIL}
    assert list(pushes(home, failing, {"build": PASS, "E2E ${{ matrix.shard }}/2": SKIP}).blockers()["job"]) == ["E2E"]


def test_what_one_shard_is_allowed_the_others_are_not(home):
    home.load(*commit(1, conclusion=PASS, jobs={"build": PASS, "test (1)": FAIL, "test (2)": PASS}))
    home.load(*commit(2, jobs={"build": FAIL, "test (1)": PASS, "test (2)": FAIL}))
    assert list(home.load(*commit(3, jobs={"build": PASS, "test": SKIP})).blockers()["job"]) == ["test"]


def test_a_failed_job_that_moves_into_a_called_workflow_and_is_skipped_there_still_blocks(home):
    ci = pushes(home, {"unit": PASS, "it": FAIL}, {"ci / unit": PASS, "ci / it": SKIP})
    assert list(ci.blockers()["job"]) == ["ci / it"]


def test_a_default_branch_that_lost_to_a_stray_push_is_listed(home):
    home.load(run(1, branch="master"), run(2, branch="develop"), run(3, branch="develop", event="schedule"))
    assert list(overrule(home, "main or master").runs(lane="trunk")["branch"]) == ["develop"]


def test_the_default_branch_is_the_trunk_where_main_has_no_pushes_but_check_never_judges_a_guess(home, server):
    server.default_branch = "develop"
    for number, branch in enumerate(("develop", "topic", "topic"), 1):
        add_simple(server, number, TODAY + number, branch=branch, sha=sha(number))
    assert "ciquery assumptions" in home.cli("sync").stdout
    assert "ciquery assumptions" not in home.cli("sync").stdout
    assert len(server.asked(f"/repos/{REPO}$")) == 1
    ci = home.open()
    assert rows(ci.runs(), "branch lane") == [("develop", "trunk"), ("topic", "other"), ("topic", "other")]
    assert guesses(ci, "trunk") == {"develop": "is the trunk"}
    assert "It seems to be develop" in home.cli("check", expect=3).stdout
    home.cli("check", "--sha", sha(1), expect=3)
    home.cli("check", "--branch", "develop")


def test_a_trunk_without_pushes_is_told_with_the_branches_that_have_some(home):
    ci = home.load(run(1, branch="next"), run(2, branch="next"), run(3, branch="old"))
    assert "Pushes went to next, old" in weekly(ci, "2026-W10").summary().markdown()
    assert "Pushes went to next, old" in home.cli("check", expect=3).stdout
    with pytest.warns(ciquery.CiqueryWarning, match="Pushes went to next, old"):
        assert ci.failure_rates(lane="trunk").empty
    assert len(overrule(home, "main or master").runs(lane="trunk")) == 2
    home.configure("")
    assert list(home.load(run(4, branch="old", event="schedule")).runs(lane="trunk")["branch"]) == ["old"]


def test_runs_without_an_event_have_a_rate_and_the_real_reason_for_no_verdict(home):
    text = weekly(home.load(run(1, event=None), run(2, conclusion=FAIL, event=None)), "2026-W10").summary().markdown()
    assert "**1 of 2** failed" in text and "do not say whether a push started them" in text


def holes_among(starts_at):
    """In six weeks, as pairs of hours."""
    first = (MONDAY * 1000 - FIRST_MONDAY) // 3_600_000
    counts = {first + hour: count for hour in range(6 * 168) if (count := starts_at(hour))}
    return [
        tuple((at // 1000 - MONDAY) // HOUR for at in span) for span in find_holes(list(counts), list(counts.values()))
    ]


def office(hour):
    return 8 * (hour // 24 % 7 < 5 and 9 <= hour % 24 < 17)


def test_nights_weekends_and_a_quiet_week_are_no_holes_but_a_missing_working_day_is():
    assert holes_among(office) == []
    assert (
        holes_among(lambda hour: int(hour % 24 == 10 and office(hour) > 0) if hour // 168 == 3 else office(hour)) == []
    )
    # In a week of holidays, only a schedule goes on: one start every fourth hour.
    assert holes_among(lambda hour: int(hour % 4 == 0) if hour // 168 == 3 else 2 + 5 * office(hour)) == []
    assert holes_among(lambda hour: office(hour) * (hour // 24 != 9)) == [(8 * 24 + 17, 10 * 24 + 9)]


def test_three_missing_days_are_a_hole_in_a_project_with_three_runs_a_day():
    def small(hour):
        return int(office(hour) > 0 and hour % 3 == 0)

    assert holes_among(small) == []
    assert holes_among(lambda hour: small(hour) * (not 8 <= hour // 24 <= 10)) == [(7 * 24 + 16, 11 * 24 + 9)]


def test_holes_are_found_where_every_day_has_them():
    dice = random.Random(1)
    caught = {day * 24 + start + hour for day in range(42) for start in [dice.randrange(20)] for hour in range(5)}
    missing = sum(end - start for start, end in holes_among(lambda hour: 12 * (hour in caught)))
    assert 0.95 * (6 * 168 - len(caught)) < missing <= 6 * 168 - len(caught)


def test_a_week_with_holes_says_how_much_is_covered_and_its_hours_are_not_compared(home):
    runs = [run(hour + 1, MONDAY + hour * HOUR) for hour in range(3 * 168) if not 360 <= hour < 444]
    ci = home.load_runs(*((made, job(made)) for made in runs))
    assert list(ci.coverage()["covered"]) == [1, 1, 0.5]
    text = weekly(ci, "2026-W12").summary().markdown()
    assert "no record of 50% of this week" in text and "in the 50% of the week that is known |" in text
    assert list(overrule(home, REPO).coverage()["covered"]) == [1, 1, 1]


def test_a_history_without_steps_says_where_to_look(home):
    ci = home.load_runs((made := run(1), job(made, steps=[], runner_name="a", completed_at=stamp(MONDAY + 99))))
    with pytest.warns(ciquery.CiqueryWarning, match='level="any"'):
        assert ci.slowdowns().empty
    with pytest.warns(ciquery.CiqueryWarning, match="job_durations"):
        assert ci.step_durations().empty


def test_a_posted_check_is_no_runner_time_and_a_price_for_all_pools_covers_jobs_without_labels(home):
    home.configure(GITHUB_CONFIG + 'price_per_minute = { "*" = 0.05 }')
    made = run(1)
    posted = job(made, "Results", steps=[], labels=[], completed_at=stamp(MONDAY + 58 * 60))
    ci = home.load_runs((made, job(made, steps=[("Test", HOUR)], labels=[]), posted))
    assert rows(ci.runner_hours(), "runner_h cost") == [(1, 3)]


@pytest.mark.parametrize("conclusion", [FAIL, "cancelled"])
def test_a_job_that_no_hosted_runner_took_waited_until_it_was_dropped(home, server, conclusion):
    made = run(1, YESTERDAY, conclusion, updated=YESTERDAY + 16 * 60)
    dropped = job(made, "test", "cancelled", [], wait=0, labels=["big-linux"], completed_at=made["updated_at"])
    server.add(made, [dropped])
    server.annotations[dropped["id"]] = [
        "The job was not acquired by Runner of type hosted even after multiple attempts"
    ]
    home.cli("sync")
    assert rows(home.open().queue_times(), "median_s never_served") == [(16 * 60, 1)]


def test_repositories_that_a_collector_gave_one_id_stay_apart(home):
    """The third follows the others as a new name would, but their overlap shows that the id means nothing."""
    names = ["acme/a", "acme/b", "acme/a", "acme/c"]
    runs = [run(n + 1, MONDAY + n * DAY, repository={"id": 1, "full_name": name}) for n, name in enumerate(names)]
    assert list(home.load(*runs).runs()["project"]) == names


def test_runs_known_only_from_their_jobs_follow_their_repository_through_a_rename(home):
    same_id = {key: {"id": 7, "full_name": "acme/old"} for key in ("repository", "head_repository")}
    renamed = {key: {"id": 7, "full_name": "acme/new"} for key in same_id}
    ci = home.load(job(run(1, repo="acme/old")), run(2, repo="acme/old", **same_id), run(3, MONDAY + DAY, **renamed))
    assert list(ci.runs()["project"]) == ["acme/new"] * 3


def test_assumptions_are_short_and_their_overrides_are_valid_whatever_the_names(home):
    names = [f'Stale "{letter}" \\ \x1b[31m\u202e' for letter in "abcdefghijkl"]
    ci = home.load(*(run(number, name=name, event="schedule") for number, name in enumerate(names, 1)))
    overrides = [tomllib.loads(text)["projects"][REPO] for text in ci.assumptions()["override"]]
    assert len(overrides) == 6
    assert sorted(name for own in overrides for name in own["not_chores"]) == sorted(ci.runs()["pipeline"])
    assert not {"\x1b", "\u202e"} & set(home.cli("assumptions").stdout)
    assert len(json.loads(home.cli("assumptions", "--format", "json").stdout)) == 6


def test_what_counts_as_evidence_is_listed_and_can_be_overruled(home):
    made = run(1, int(datetime.now(UTC).timestamp()) - HOUR)
    assert guesses(home.load_runs((made, job(made))), "evidence") == {"CI": "counts as evidence for a release"}
    home.cli("check")
    overrule(home, "CI")
    home.cli("check", expect=3)


def test_openvinos_real_names(recorded):
    names = json.loads((recorded / "data/openvino-names.json").read_bytes())
    assert all(sounds_like("summary", name) for name in names["gate_jobs"])
    for kind in ("chore", "admission", "wait"):
        assert [name for name in names["workflows"] + names["jobs"] if sounds_like(kind, name)] == []
    assert sum(map(builds_or_tests, names["jobs"])) > 0.7 * len(names["jobs"])
    assert shard_groups({name: JobHistory({1, 2}) for name in names["jobs"]}, lambda name: {"Test": 1}) == {}
