"""The list of problems: each one's state, dates, runs and cost, and that one cause is told once."""

import json
from datetime import datetime, timedelta

import pytest

import ciquery
from benchmarks import audit
from ciquery import answers
from ciquery.notebook import recent
from ciquery.report import weekly
from ciquery.report.document import plain_text
from tests.builders import FAIL, PASS, SKIP, rows, sha
from tests.payloads import DAY, HOUR, MONDAY, WEEK, azure_job, build, job, job_list, run, timeline


def reviews(results, days=21, a_day=6, **fields):
    """Pull requests on branches of their own. `results` gives their jobs' results, and each takes ten minutes."""
    for number in range(days * a_day):
        own = results(number // a_day, number)
        at, result = MONDAY + number * DAY // a_day, FAIL if FAIL in own.values() else PASS
        made = run(number + 1, at, result, **{"event": "pull_request", "branch": f"topic-{number}"} | fields)
        yield made, *(job(made, name, one, [("Test", 600)], runner_name=None) for name, one in own.items())


def failing_between(first, last):
    return lambda day, number: {"gpu": FAIL if first <= day < last else PASS, "cpu": PASS}


@pytest.mark.parametrize(
    ("days", "week", "state", "runs"),
    [((9, 21), 11, "new", 30), ((9, 21), 12, "ongoing", 42), ((0, 21), 10, "ongoing", 42), ((0, 17), 12, "ended", 102)],
)
def test_a_job_that_fails_for_everybody_is_one_problem_with_its_state_and_its_runs(home, days, week, state, runs):
    (found,) = home.load_runs(*reviews(failing_between(*days))).problems(f"2026-W{week}").itertuples()
    assert (found.subject, found.state, found.since.date().day) == ("gpu in CI", state, 2 + days[0])
    assert (len(found.run_ids), found.runs_failed, found.runner_h) == (runs, runs, pytest.approx(runs / 6))
    assert found.url.endswith(f"/runs/{found.run_ids[0]}")
    assert state != "ended" or found.ended_at.day == 19


def test_a_problem_that_has_ended_is_not_told_again(home):
    assert list(home.load_runs(*reviews(failing_between(0, 9))).problems("2026-W12")["kind"]) == ["figure"]


def test_a_pipeline_that_fails_more_is_worse(home):
    """No one job fails most of its tries. At first 6 runs in 10 fail, and then all."""

    def results(day, number):
        return {
            f"job-{letter}": FAIL if number % 3 == place and (day >= 14 or number % 10 < 6) else PASS
            for place, letter in enumerate("abc")
        }

    found = home.load_runs(*reviews(results, a_day=10)).problems("2026-W12").query("subject == 'CI'")
    assert rows(found, "state runs_failed") == [("worse", 70)]


def test_the_usual_failures_of_pull_requests_are_no_problem(home):
    assert home.load_runs(*reviews(lambda day, number: {"test": FAIL if number % 4 == 0 else PASS})).problems().empty


def test_ci_that_does_not_start_is_told_and_has_no_wait(home):
    ci = home.load(
        *(run(n + 1, MONDAY + n * HOUR, "startup_failure", event="pull_request", branch=f"t{n}") for n in range(12))
    )
    assert rows(ci.problems("2026-W10"), "kind text") == [
        ("no_start", "CI could not start: all 12 runs failed before any job began.")
    ]
    assert ci.feedback_times().empty


def test_one_error_of_the_infrastructure_is_one_problem_across_jobs(home):
    documents = []
    for number in range(1, 127):
        at, error = MONDAY + number * 4 * HOUR - HOUR, "No space left on device" if number in (90, 99, 110) else None
        result = "failed" if error else "succeeded"
        asked = build(number, at, result, reason="pullRequest", sourceBranch=f"refs/pull/{number}/merge")
        documents += [asked, timeline(number, azure_job("j", "abcd"[number % 4], result, at + 20, error=error))]
    ci = home.load(*documents)
    assert rows(ci.problems("2026-W12"), "kind state runs_failed") == [("infrastructure", "new", 3)]


def test_a_large_change_of_a_headline_figure_is_told_if_nothing_explains_it(home):
    """In the third week, three times as many pull requests come."""
    more = [run(1000 + n, MONDAY + 2 * WEEK + n * 7000, event="pull_request", branch=f"x{n}") for n in range(84)]
    ci = home.load_runs(
        *reviews(failing_between(0, 0)),
        *((made, job(made, "gpu", steps=[("Test", 600)]), job(made, "cpu", steps=[("Test", 600)])) for made in more),
    )
    (found,) = ci.problems("2026-W12").itertuples()
    assert found.text.startswith(
        "The use of runners rose to 42 hours, from 14 the week before, with 126 runs against 42"
    )


def test_since_and_until_give_the_period_and_the_notebook_opens_with_the_same_sentence(home):
    ci = home.load_runs(*reviews(failing_between(9, 21)))
    assert rows(ci.problems(since="2026-03-10", until="2026-03-13"), "state runs_failed") == [("new", 12)]
    with pytest.raises(ciquery.CiqueryError, match="either"):
        ci.problems("2026-W11", since="2026-03-10")
    latest = recent(ci, "12w")
    assert recent(ci, "1w").problems()["text"][0][:40] in plain_text(
        answers.what_fails(latest, latest.failure_rates(by="lane"))
    )


def test_a_misspelt_project_in_a_notebook_gets_the_nearest_name_and_no_answer(sample):
    with pytest.raises(ciquery.CiqueryError, match="Did you mean 'openvino'"), pytest.warns(ciquery.CiqueryWarning):
        recent(sample.where(project="OpenVino"))


def test_the_audit_passes_a_true_report_and_catches_a_false_one(home):
    runs = list(reviews(failing_between(0, 21)))
    (folder := home.path / "raw").mkdir()
    (folder / "all.json").write_text(
        json.dumps([{"workflow_runs": [one[0] for one in runs]}, *(job_list(one[1:]) for one in runs)])
    )
    home.load_runs(*runs)
    home.cli("report", "--week", "2026-W11", "--out", "out")
    raw, written = audit.Raw(folder), home.path / "out/report.json"
    assert audit.audit(raw, written.parent) == (1, [])
    true = written.read_text()
    for wrong in (
        true.replace("all 42 tries", "all 43 tries"),
        true.replace('"gpu"', '"cpu"'),
        true.replace("/runs/84", "/runs/1"),
    ):
        written.write_text(wrong)
        assert audit.audit(raw, written.parent)[1]


def pushes(results, days=21):
    return reviews(results, days, event="push", branch="main")


def test_a_lull_is_no_recovery(home):
    """Nine in ten fail, and from Friday on still one in three."""
    ci = home.load_runs(*reviews(lambda day, n: {"test": FAIL if (n % 10 if day < 18 else n % 3 == 0) else PASS}))
    assert list(ci.problems("2026-W12")["state"]) == ["ongoing"]


def test_a_failing_job_that_was_removed_has_ended(home):
    ci = home.load_runs(*reviews(lambda day, n: {"cpu": PASS} | ({"gpu": FAIL} if day < 17 else {})))
    assert rows(ci.problems("2026-W12"), "subject state") == [("gpu in CI", "ended")]


def test_a_blockers_date_is_only_that_of_its_oldest_job_and_its_failures_are_told_once(home):
    ci = home.load_runs(*pushes(lambda day, n: {"a": FAIL if day >= 7 else PASS, "b": FAIL if day >= 17 else PASS}))
    assert list(ci.problems("2026-W12")["text"]) == [
        "CI on main blocks a release: a has been failing for pushes since 9 March, and 1 other job blocks it too."
    ]


def test_a_shortage_that_is_over_by_wednesday_has_ended(home):
    runs = [run(n + 1, MONDAY + n * 3 * HOUR) for n in range(112)]
    ci = home.load_runs(
        *((made, job(made, wait=7200 if 56 <= n < 72 else 5, runner_name=f"r{n}")) for n, made in enumerate(runs))
    )
    assert rows(ci.problems("2026-W11"), "kind state waited_h") == [("queue", "ended", 32)]


def first_screen(ci, week, place):
    return [one for one in weekly(ci, week).to_dict()["findings"] if place in one["places"]]


def test_a_job_that_only_just_crosses_the_line_is_no_news(home):
    """It failed 3 of 6 tries a day, and in the third week one more."""
    ci = home.load_runs(*reviews(lambda day, n: {"test": FAIL if n % 2 or n == 100 else PASS}))
    assert rows(ci.problems("2026-W12"), "subject state") == [("test in CI", "ongoing")]


def test_a_week_with_few_tries_is_no_baseline(home):
    """The job always failed two tries in three. Only one run of the second week is known, and that passed."""
    history = reviews(lambda day, n: {"test": FAIL if n % 3 else PASS})
    ci = home.load_runs(*(one for n, one in enumerate(history) if not 42 < n < 84))
    assert rows(ci.problems("2026-W12"), "subject state") == [("test in CI", "ongoing")]


def test_a_job_under_a_new_name_says_so(home):
    ci = home.load_runs(*reviews(lambda day, n: {"cpu": PASS, "gpu" if day < 16 else "cuda": FAIL if n % 3 else PASS}))
    (text,) = ci.problems("2026-W12").query("subject == 'cuda in CI'")["text"]
    assert "failed 20 of 30 tries" in text and "since it first ran under this name, on 18 March" in text


def test_the_gain_counts_only_runs_in_which_nothing_else_failed(home):
    """Of the week's 42 pushes, `a` fails in every third, and `b` in every sixth. The last push passes."""
    ci = home.load_runs(*pushes(lambda day, n: {"a": PASS if n % 3 else FAIL, "b": PASS if n % 6 else FAIL}))
    (finding,) = first_screen(ci, "2026-W12", "fix first")
    assert finding["gain"] == (
        "Without the failures of a, 7 more runs would have passed. "
        "The failed runs wasted 3.5 runner-hours in jobs that failed or were cancelled."
    )


def test_no_job_is_blamed_where_many_fail_now_and_then(home):
    """Every third push fails, each time in the next of seven jobs."""

    def results(day, n):
        return {name: FAIL if n % 21 == 3 * place else PASS for place, name in enumerate("abcdefg")}

    (text,) = home.load_runs(*pushes(results)).problems("2026-W12")["text"]
    assert text.endswith("The failures are spread over 7 jobs.")


def test_a_recovery_is_no_good_news_while_the_pipeline_fails_again(home):
    """It fails on Monday, and passes for the rest of the week but for the last push."""
    ci = home.load_runs(*pushes(lambda day, n: {"gpu": FAIL if day == 14 or n == 125 else PASS}))
    assert "ended" in list(ci.problems("2026-W12")["state"])
    assert first_screen(ci, "2026-W12", "changed") == []


def test_jobs_that_never_get_a_runner_are_not_told_as_a_long_wait(home):
    runs = [run(n + 1, MONDAY + n * 12 * HOUR, "cancelled", event="pull_request", branch=f"t{n}") for n in range(10)]
    ci = home.load_runs(*((made, unserved(made)) for made in runs))
    (finding,) = first_screen(ci, "2026-W10", "fix first")
    assert "got no runner in all 10 tries, which were given up after 24h00m" in finding["text"]
    assert finding["gain"] == "Until a runner takes these jobs, they give no result."


def unserved(made):
    """GitHub gives such a job up after a day."""
    asked = made["created_at"]
    given_up = (datetime.fromisoformat(asked) + timedelta(days=1)).isoformat()
    times = {"created_at": asked, "started_at": asked, "completed_at": given_up}
    return job(made, "docs", "cancelled", [], runner_name=None) | times


def test_a_pipeline_that_fails_far_less_is_good_news_before_it_has_recovered(home):
    """Two runs in three failed, and in the third week one in four. No one job is to blame."""

    def results(day, n):
        has_failed = n % 4 == 0 if day >= 14 else n % 3 > 0
        return {name: FAIL if has_failed and n % 5 == place else PASS for place, name in enumerate("abcde")}

    (finding,) = first_screen(home.load_runs(*reviews(results, a_day=12)), "2026-W12", "changed")
    assert finding["text"] == "CI fails less often: it failed 21 of 84 pull request runs (week before: 56 of 84)."


def test_the_shards_of_a_job_are_blamed_together(home):
    """Every third push fails, each time in the next of seven shards."""

    def results(day, n):
        return {f"test ({shard})": FAIL if n % 21 == 3 * shard else PASS for shard in range(7)}

    (text,) = home.load_runs(*pushes(results)).problems("2026-W12")["text"]
    assert text.endswith("The job test failed each time.")


def test_runs_that_could_not_start_are_not_put_down_to_a_job(home):
    unstarted = [
        (run(900 + n, MONDAY + n * HOUR, "startup_failure", event="pull_request", branch=f"s{n}"),) for n in range(30)
    ]
    ci = home.load_runs(*unstarted, *reviews(lambda day, n: {"lint": FAIL}, days=7))
    (symptoms,) = ci.problems("2026-W10").query("subject == 'lint in CI'")["symptoms"]
    assert symptoms[0].startswith("CI failed all 42 pull request runs that could start, on 42 branches.")


def test_a_blocker_is_told_by_its_pushes_and_is_not_also_called_optional(home):
    """The last push fails in `a`. Of the two nightlies on its commit, one fails in `b`, and both pass `a`."""
    *passed, (last, *jobs) = pushes(lambda day, n: {"a": FAIL if n == 29 else PASS, "b": PASS}, days=5)
    nightlies = []
    for day, result in ((5, PASS), (6, FAIL)):
        made = run(100 + day, MONDAY + day * DAY, result, event="schedule", sha=last["head_sha"])
        nightlies.append((made, job(made, "a", PASS, [("Test", 600)]), job(made, "b", result, [("Test", 600)])))
    screen = weekly(home.load_runs(*passed, (last, *jobs), *nightlies), "2026-W10").summary().markdown()
    assert "a failed on 6 March. It passed in 2 of 2 later nightly runs" in screen and "Also failing" not in screen


def test_a_lasting_branch_that_the_config_does_not_name_is_said_to_be_left_out(home):
    """`topic` is short-lived, and `mine` is a pull request's own branch."""
    days = {"main": [14], "release/2": [15], "ship": [0, 16], "topic": [14, 17], "mine": [0, 18]}
    runs = [run(10 * n + day, MONDAY + day * DAY, branch=name) for n, name in enumerate(days, 1) for day in days[name]]
    for made in runs:
        made["head_sha"] = sha(made["id"])
    runs[1]["conclusion"] = FAIL
    reviews = [run(900 + n, MONDAY, event="pull_request", branch="mine", sha=sha(n)) for n in (50, 68)]
    ci = home.load(*runs, *reviews)
    screen = weekly(ci, "2026-W12").summary().markdown()
    assert "the trunk or a release: release/2 (its last push failed), ship." in screen
    assert "has no run after 20 March." in screen


def test_the_gain_is_only_a_bound_if_a_failure_kept_jobs_from_running(home):
    """Of 42 runs, `lint` stops 28. Of the other 14, `test` fails every second."""

    def results(day, n):
        return {"lint": FAIL, "test": SKIP} if n % 3 else {"lint": PASS, "test": FAIL if n % 2 else PASS}

    finding = first_screen(home.load_runs(*reviews(results, days=7)), "2026-W10", "fix first")[0]
    assert finding["gain"].startswith("Without these failures, up to 28 more runs could have passed this week.")


def test_a_problem_that_eased_late_in_the_week_says_so(home):
    """It failed nine tries in ten from Monday to Friday, and one in three at the weekend."""
    ci = home.load_runs(*reviews(lambda day, n: {"test": FAIL if (n % 10 if day < 5 else n % 3 == 2) else PASS}, 7, 12))
    (text,) = ci.problems("2026-W10")["text"]
    assert "failed 62 of 84 tries" in text and "It has eased lately, to 8 of the last 24" in text


def test_jobs_that_get_a_runner_again_are_nothing_to_fix(home):
    """The first six get none, and the next six do."""
    stranded = [run(n + 1, MONDAY + n * HOUR, "cancelled", event="pull_request", branch=f"t{n}") for n in range(6)]
    served = [run(n + 11, MONDAY + 3 * DAY + n * HOUR, event="pull_request", branch=f"u{n}") for n in range(6)]
    ci = home.load_runs(
        *((made, unserved(made)) for made in stranded),
        *((made, job(made, "docs", runner_name=None)) for made in served),
    )
    (found,) = ci.problems("2026-W10").query("kind == 'queue'").itertuples()
    assert found.state == "ended" and found.text.endswith("no runner in 6 tries on 2 March. All have got one since.")


def test_failures_at_the_end_of_the_week_are_said_to_be_in_a_row(home):
    ci = home.load(*(run(n + 1, MONDAY + n * DAY, FAIL if n > 3 else PASS, event="schedule") for n in range(7)))
    assert list(ci.problems("2026-W10")["text"]) == ["CI on main failed 3 of 7 nightly runs, the last ones in a row."]


def test_a_failing_job_that_now_gets_no_runner_has_not_left(home):
    failing = list(reviews(lambda day, n: {"cpu": PASS} | ({"docs": FAIL} if day < 2 else {}), days=7))
    ci = home.load_runs(*failing[:12], *((*one, unserved(one[0])) for one in failing[12:]))
    assert rows(ci.problems("2026-W10").query("kind == 'chronic'"), "subject state") == [("docs in CI", "ongoing")]


def test_a_fix_that_lets_no_run_pass_says_so(home):
    """`a` always fails, and with it one of six other jobs."""

    def results(day, n):
        return {"a": FAIL} | {name: FAIL if n % 6 == place else PASS for place, name in enumerate("bcdefg")}

    finding = first_screen(home.load_runs(*reviews(results, days=7)), "2026-W10", "fix first")[0]
    assert finding["gain"].startswith("Other jobs failed in the same runs, so this fix alone would let none pass.")


def test_the_recovery_of_a_shard_is_no_good_news_while_the_next_one_fails(home):
    """Shard 3 fails for 17 days, and so is kept out of its group. Then shard 2 takes over."""

    def results(day, n):
        return {f"test ({shard})": FAIL if shard == (3 if day < 17 else 2) else PASS for shard in range(4)}

    ci = home.load_runs(*reviews(results))
    assert ("test (3) in CI", "ended") in rows(ci.problems("2026-W12"), "subject state")
    assert [one["state"] for one in first_screen(ci, "2026-W12", "changed")] == ["new"]


def test_pushes_and_nightlies_are_one_problem_whose_gain_is_of_the_runs_that_it_names(home):
    """`a` fails in 14 of the week's 42 pushes, and in 3 of its 7 nightlies."""
    nightlies = []
    for day in range(7):
        result = FAIL if day % 2 else PASS
        made = run(500 + day, MONDAY + day * DAY + HOUR, result, event="schedule", sha=sha(6 * day + 1))
        nightlies.append((made, job(made, "a", result, [("Test", 600)])))
    ci = home.load_runs(*pushes(lambda day, n: {"a": PASS if n % 3 else FAIL}, days=7), *nightlies)
    (finding,) = first_screen(ci, "2026-W10", "fix first")
    assert "failed 14 of 42 runs" in finding["text"] and ", 14 more runs would have passed" in finding["gain"]
    assert finding["symptoms"][0].startswith("CI on main failed 3 of 7 nightly runs")


def test_a_second_job_is_named_if_it_fails_about_as_often(home):
    """Of 42 pushes, `a` fails 11 and `b` 10 others."""

    def results(day, n):
        return {"a": FAIL if n % 4 == 0 else PASS, "b": FAIL if n % 4 == 2 else PASS}

    (text,) = home.load_runs(*pushes(results, days=7)).problems("2026-W10")["text"]
    assert text.endswith("The job a failed in 11 of those 21, and b in 10.")


def test_a_few_known_job_lists_name_the_job_but_give_no_estimate(home):
    runs = list(reviews(lambda day, n: {"docs": FAIL, "test": PASS}, days=7))
    home.load_runs(*runs[:6])
    ci = home.load(*(made for made, *_ in runs[6:]))
    (finding,) = (one for one in first_screen(ci, "2026-W10", "fix first") if one["subject"] == "CI")
    assert "The job docs failed in all 6 whose jobs are known" in finding["text"]
    assert finding["gain"] == "While it always fails, it cannot show a new fault."


def test_long_waits_of_one_day_say_so(home):
    """They are all on Friday, and 24 tries follow."""
    runs = [run(n + 1, MONDAY + n * 2 * HOUR) for n in range(84)]
    ci = home.load_runs(
        *((made, job(made, wait=3600 if 48 <= n < 60 else 5, runner_name=f"r{n}")) for n, made in enumerate(runs))
    )
    (text,) = ci.problems("2026-W10")["text"]
    assert text.endswith("in 12 of 84 tries, most of them on 6 March.")


def test_a_job_that_still_gets_no_runner_now_and_then_has_not_recovered(home):
    """After 20 without a runner, only the 25th is without one."""
    runs = [run(n + 1, MONDAY + n * 3 * HOUR, event="pull_request", branch=f"t{n}") for n in range(34)]
    served = {n: job(made, "docs", runner_name=None) for n, made in enumerate(runs) if n >= 20 and n != 24}
    ci = home.load_runs(*((made, served.get(n) or unserved(made)) for n, made in enumerate(runs)))
    assert list(ci.problems("2026-W10").query("kind == 'queue'")["state"]) == ["ongoing"]


def test_the_one_cancelled_job_of_a_failed_run_is_to_blame(home):
    runs = list(pushes(lambda day, n: {"a": PASS, "slow": PASS if n % 3 else "cancelled"}, days=7))
    for made, *_ in runs[::3]:
        made["conclusion"] = FAIL
    (found,) = home.load_runs(*runs).problems("2026-W10").itertuples()
    assert found.text.endswith("The job slow failed each time.") and found.runner_h == pytest.approx(14 / 6)


def test_a_job_that_has_recovered_is_not_blamed(home):
    """`a` fails every second push on the first four days, and `b` every fourth all week."""

    def results(day, n):
        return {"a": FAIL if day < 4 and n % 2 else PASS, "b": FAIL if n % 4 == 0 else PASS}

    ci = home.load_runs(*reviews(results, days=7, a_day=12, event="push", branch="main"))
    (text,) = ci.problems("2026-W10").query("subject == 'CI on main'")["text"]
    assert "The job b failed in 21 of those 45" in text


def test_a_job_that_is_always_skipped_does_not_put_a_gain_in_doubt(home):
    """Of 42 runs, `test` fails 24 and `lint` 9 others. `release` never runs."""

    def results(day, n):
        return {"test": FAIL if n % 14 < 8 else PASS, "lint": FAIL if n % 14 > 10 else PASS, "release": SKIP}

    finding = first_screen(home.load_runs(*reviews(results, days=7)), "2026-W10", "fix first")[0]
    assert finding["gain"].startswith("Without these failures, 24 more runs would have passed this week.")


def test_two_authors_who_keep_failing_are_no_problem_of_the_pipeline(home):
    """Two branches fail 20 runs, in one of five jobs each. Of the other 22 runs, 4 fail."""

    def results(day, n):
        return {name: FAIL if n < 24 and n % 5 == place else PASS for place, name in enumerate("abcde")}

    runs = list(reviews(results, days=7))
    for number, (made, *_) in enumerate(runs[:20]):
        made["head_branch"] = f"stuck-{number % 2}"
    assert home.load_runs(*runs).problems("2026-W10").empty


def test_jobs_that_take_turns_are_not_said_to_lack_runners(home):
    runs = [run(n + 1, MONDAY + n * 6 * HOUR) for n in range(12)]

    def shards(made):
        return (job(made, f"test ({n})", PASS, [("Test", 1800)], wait=2 + n * 1801, labels=[]) for n in range(3))

    (finding,) = first_screen(home.load_runs(*((made, *shards(made)) for made in runs)), "2026-W10", "fix first")
    assert "waited a median of 30m03s for its turn after another job of the same run" in finding["text"]
    assert finding["gain"] == "A fix could have saved up to 18 hours of waiting, added up over 36 tries."


def test_a_figure_that_is_back_to_normal_after_a_quiet_week_is_no_news(home):
    """The fourth week has a third of the runs of the others."""
    history = reviews(failing_between(0, 0), days=35, a_day=9)
    ci = home.load_runs(*(one for n, one in enumerate(history) if n // 63 != 3 or n % 3 == 0))
    assert ci.problems("2026-W14").empty


def test_a_sentence_on_waits_has_the_figures_of_the_job_that_it_names(home):
    """No pool is known. In the same runs, `gpu` waits two hours and `arm` half an hour."""
    runs = [run(n + 1, MONDAY + n * 6 * HOUR) for n in range(12)]
    waits = {"gpu": 7200, "arm": 1800, "cpu": 5}
    ci = home.load_runs(*((made, *(job(made, name, wait=waits[name], labels=[]) for name in waits)) for made in runs))
    assert rows(ci.problems("2026-W10"), "text waited_h") == [
        ("gpu in CI waited a median of 2h00m for a runner. At least 1 other job waited long too.", 24)
    ]


def test_a_breakage_is_told_by_one_job_with_its_own_runs_and_the_passes_since(home):
    """On Wednesday `a` fails all 12 runs, and `b` the first 8 of them. 48 runs follow."""

    def results(day, n):
        return {"a": FAIL if day == 9 else PASS, "b": FAIL if 108 <= n < 116 else PASS}

    (found,) = home.load_runs(*reviews(results, days=14, a_day=12)).problems("2026-W11").itertuples()
    assert found.text.startswith("a in CI failed in 12 runs on 12 branches within 22h00m on 11 March")
    assert found.text.endswith("Since then it has passed all 48 runs.")
    assert found.symptoms[0].startswith("b in CI failed in 8 runs")


def test_a_bound_on_a_gain_says_if_the_other_runs_mostly_failed_too(home):
    """Of 42 runs, `build` stops 28. Of the other 14, `test` fails 10."""

    def results(day, n):
        return {"build": FAIL, "test": SKIP} if n % 3 else {"build": PASS, "test": FAIL if n < 30 else PASS}

    finding = first_screen(home.load_runs(*reviews(results, days=7)), "2026-W10", "fix first")[0]
    assert "up to 28 more runs could have passed this week; probably far fewer" in finding["gain"]


def test_one_authors_failures_are_listed_but_are_nothing_to_fix_first(home):
    ci = home.load_runs(*reviews(lambda day, n: {"test": FAIL}, days=4, branch="stuck"))
    (finding,) = weekly(ci, "2026-W10").to_dict()["more_findings"]
    assert finding["text"].startswith("test in CI failed all 24 tries on 1 branch")


def test_a_job_that_lost_its_runner_for_good_is_worse_than_one_that_lacked_it_at_times(home):
    """In the first week, 12 of 28 tries get none. In the second, none does from Thursday on."""
    runs = [run(n + 1, MONDAY + n * 6 * HOUR, event="pull_request", branch=f"t{n}") for n in range(56)]
    served = {n: job(made, "docs", runner_name=None) for n, made in enumerate(runs) if 12 <= n < 40}
    ci = home.load_runs(*((made, served.get(n) or unserved(made)) for n, made in enumerate(runs)))
    (found,) = ci.problems("2026-W11").query("kind == 'queue'").itertuples()
    assert found.state == "worse" and found.text.endswith("None has got one since 12 March.")


def test_runs_of_one_author_that_cannot_start_and_runs_without_a_trigger_are_no_headline(home):
    own = [run(n + 1, MONDAY + n * HOUR, "startup_failure", event="pull_request", branch="mine") for n in range(6)]
    bare = [run(n + 11, MONDAY + DAY + n * HOUR) | {"event": None} for n in range(4)]
    results = weekly(home.load(*own, *bare), "2026-W10").to_dict()
    assert results["findings"] == [] and [one["kind"] for one in results["more_findings"]] == ["no_start"]
    assert any("not known what started 4 runs" in notice for notice in results["notices"])


def test_a_nightly_that_never_passes_is_called_so_and_a_wait_for_failures_is_not_given(home):
    nightlies = [(run(500 + day, MONDAY + day * DAY, FAIL, name="Soak", event="schedule"),) for day in range(14)]
    push = run(600, MONDAY + 13 * DAY + HOUR, sha=sha(600))
    ci = home.load_runs(*nightlies, (push, job(push)), *reviews(lambda day, n: {"test": FAIL}, days=14))
    screen = weekly(ci, "2026-W11").summary().markdown()
    assert "Soak, which has not passed at night since at least 2 March." in screen
    assert "contributor's wait" not in screen


def test_a_job_that_broke_and_was_then_removed_is_nothing_to_fix(home):
    def results(day, n):
        return {"cpu": PASS} | ({"gpu": FAIL if day >= 9 else PASS} if day < 17 else {})

    (found,) = home.load_runs(*reviews(results)).problems("2026-W12").query("subject == 'gpu in CI'").itertuples()
    assert (found.kind, found.state) == ("breakage", "ended") and found.text.endswith("not run since 18 March.")


def test_runs_that_only_wait_longer_are_no_slowdown_of_their_own(home):
    runs = [run(n + 1, MONDAY + n * 6 * HOUR, sha=sha(n + 1)) for n in range(84)]
    jobs = [job(made, wait=3600 if n >= 56 else 5, runner_name=f"r{n}") for n, made in enumerate(runs)]
    early = [job(made, "lint", labels=["small"], runner_name=f"s{n}") for n, made in enumerate(runs)]
    (found,) = home.load_runs(*zip(runs, jobs, early, strict=True)).problems("2026-W12").itertuples()
    assert found.kind == "queue" and found.symptoms[0].startswith("A run of CI got slower")


def test_a_nightly_that_passes_again_after_two_weeks_has_ended(home):
    """It passes four nights, fails the next 14, and passes the last three."""
    ci = home.load(*(run(n + 1, MONDAY + n * DAY, FAIL if 4 <= n < 18 else PASS, event="schedule") for n in range(21)))
    assert list(ci.problems("2026-W12")["state"]) == ["ended"]


def test_a_pipeline_whose_runs_are_all_cancelled_from_wednesday_on_is_told(home):
    ci = home.load(*(run(n + 1, MONDAY + n * 6 * HOUR, "cancelled" if n >= 36 else PASS) for n in range(56)))
    assert rows(ci.problems("2026-W11"), "state text") == [
        ("new", "CI passed none of its last 20 runs: all were cancelled.")
    ]


def test_a_job_that_has_stopped_flaking_is_good_news(home):
    """In the first week every third run passes only at its second attempt, and in the second none needs one."""
    runs = []
    for n in range(84):
        flakes = n < 42 and n % 3 == 0
        made = run(n + 1, MONDAY + n * 4 * HOUR, sha=sha(n + 1), attempt=1 + flakes)
        first = job(made, "test", FAIL if flakes else PASS, attempt=1, runner_name=None)
        runs.append((made, first, *[job(made, "test", attempt=2, wait=900, runner_name=None)] * flakes))
    (found,) = home.load_runs(*runs).problems("2026-W11").query("kind == 'flaky'").itertuples()
    assert found.state == "ended"
    assert found.text.endswith("passed all 42 tries. The week before, it both failed and passed on 14 of 42 commits.")
