"""What the first screen tells, in which order, and in which words."""

import re

from ciquery.report import weekly
from tests.builders import FAIL, GITHUB_CONFIG, PASS, Page, commit, sha
from tests.payloads import DAY, HOUR, MONDAY, WEEK, job, run


def texts(report, place=None):
    return [one["text"] for one in report.to_dict()["findings"] if place in (None, *one["places"])]


def test_a_change_is_news_in_the_week_in_which_it_first_shows_and_stays_to_be_fixed(home):
    """On the Saturday of W11, Compile triples and Package halves; gpu always waits, and arm does from W12 on."""
    home.configure(GITHUB_CONFIG)
    runs = []
    for day in range(28):
        made = run(day + 1, MONDAY + day * DAY + 23 * HOUR, sha=sha(day + 1))
        steps = [("Compile", 1800 if day >= 12 else 600), ("Package", 600 if day >= 12 else 1200)]
        arm = job(made, "cross", wait=3600 if day >= 14 else 5, labels=["arm"], runner_name=f"a{day}")
        gpu = job(made, "test", wait=1260, labels=["gpu"], runner_name=f"b{day}")
        runs.append((made, job(made, steps=steps, runner_name=f"c{day}"), gpu, arm))
    ci = home.load_runs(*runs)
    report = weekly(ci, "2026-W12")
    assert texts(report, "changed") == [
        "Jobs for the pool “arm” waited a median of 1h00m for a runner (week before: 5s).",
        "The step “Compile” of build in CI got slower on 14 March, from 10m00s to 30m00s. The cause is most likely "
        "“Change 13”. That costs 2.3 runner-hours a week.",
        "The step “Package” of build in CI got quicker on 14 March, from 20m00s to 10m00s. The cause is most likely "
        "“Change 13”. That saves 1.2 runner-hours a week.",
    ]
    page = Page(report.summary().html() + report.projects().html())
    assert {link[1:] for link in page.values("href") if link.startswith("#")} <= set(page.values("id"))
    assert sum(source.startswith("data:image/svg") for source in page.values("src")) == 4
    later = weekly(ci, "2026-W13").to_dict()["findings"]
    assert [(one["state"], one["fix_rank"], one["gain"]) for one in later] == [
        ("ongoing", 1, "A fix could have saved up to 7 hours of waiting, added up over 7 tries."),
        ("ongoing", 2, "A fix could have saved up to 2.5 hours of waiting, added up over 7 tries."),
        ("ongoing", 3, "Going back to the old speed would save 2.3 runner-hours a week."),  # 20 of 42 minutes.
    ]


def test_blockers_are_named_beside_the_verdict_and_all_are_in_the_page(home):
    names = [f"Service {number}" for number in range(10)]
    ci = home.load(
        *(
            commit(day + 1, at=MONDAY + day * DAY, run_id=100 * day + n, name=name, test=FAIL if day > n else PASS)
            for day in (0, 4, 8)
            for n, name in enumerate(names)
        )
    )
    report = weekly(ci, "2026-W11")
    summary = Page(report.summary().html()).text
    assert "Service 0: test has been failing for pushes since 6 March." in summary
    assert "Also blocking it: Service 3, Service 4 and 3 other pipelines." in summary
    assert [one["state"] for one in report.to_dict()["findings"]] == ["ongoing"] * 4 + ["new"] * 4
    assert all(f"{name} on main blocks" in Page(report.projects().html()).text for name in names[:8])


def test_what_does_not_fit_stands_below_and_the_costliest_comes_first(home):
    runs = []
    for number in range(1, 10):
        for n, result in enumerate((PASS, PASS, FAIL, FAIL, PASS)):
            made = run(10 * number + n, MONDAY + n * DAY, result, name=f"P{number}", sha=sha(n))
            runs.append((made, job(made, conclusion=result, steps=[("Test", 360 * number)])))
    results = weekly(home.load_runs(*runs), "2026-W10").to_dict()
    assert [(one["subject"], round(one["cost_h"], 1)) for one in results["findings"] + results["more_findings"]] == [
        (f"P{number} on main", number / 5) for number in range(9, 0, -1)
    ]
    assert len(results["findings"]) == 5


def test_an_old_blocker_says_that_it_is_of_an_earlier_commit_and_an_idle_branch_is_only_named(home):
    home.configure(GITHUB_CONFIG)
    old = [commit(n, at=MONDAY - 9 * DAY + n * HOUR, name="GPU", gpu=FAIL if n == 5 else PASS) for n in range(1, 6)]
    new = (commit(n, at=MONDAY + (n - 10) * DAY, test=PASS) for n in range(10, 17))
    report = weekly(home.load(*old, *new, run(99, MONDAY - 5 * WEEK, FAIL, branch="rel/old")), "2026-W10")
    assert texts(report) == [
        "GPU on main blocks a release: gpu failed on 21 February; there is no result for the newest commit."
    ]
    summary = report.summary().markdown()
    assert "Not ready, and idle for over 30 days: [rel/old]" in summary
    assert not re.search("quiet|required`", summary)


def test_the_headline_figures_and_the_verdict_stand_against_the_week_before(home):
    runs = []
    for week, (failures, seconds) in enumerate([(1, 1800), (3, 3600)]):
        for n in range(6):
            at, result = MONDAY + week * WEEK + n * DAY + 23 * HOUR, FAIL if n < failures else PASS
            made = run(10 * week + n + 1, at, result, event="pull_request", branch=f"topic-{n}")
            runs.append((made, job(made, conclusion=result, steps=[("Test", seconds)], wait=0)))
    ci = home.load_runs(*runs)
    home.load(
        *commit(50, at=MONDAY + WEEK - HOUR, name="Build", build=PASS),
        *commit(51, at=MONDAY + 2 * WEEK - HOUR, name="Build", build=FAIL),
    )
    summary = (section := weekly(ci, "2026-W11").summary()).markdown()
    assert "| main at commit 0000051 | **not ready** (week before: ready) |" in summary
    assert next(line for line in summary.splitlines() if line.startswith("| **")).split(" | ") == [
        "| **1 of 1** failed (week before: 0 of 1)",
        "**50%** of 6 runs (week before: 17%)",
        "**1h00m** median time from a push to the result of CI (week before: 30m00s)",
        "**6.0** (week before: 3.0)",
        "**50%** went to jobs that failed or were cancelled (week before: 17%) |",
    ]
    assert section.html().count('class="spark"') == 5


def test_what_could_not_be_checked_is_said_and_nothing_is_called_quiet(home):
    report = weekly(home.load(run(1, MONDAY + 6 * DAY + 23 * HOUR), run(2, branch="topic")), "2026-W10")
    text = Page(report.summary().html() + report.projects().html()).text
    assert "lacks the job lists of the 2 runs" in text and "little could be checked" in text
    assert (
        "Not checked: jobs that broke for everybody and flaky jobs (no run has a complete job list); "
        "slowdowns (too little history)" in text
    )
    assert "not known (no run has a complete job list)" in text
    assert not re.search("quiet|None found|[Oo]ther|first try|Nothing new", text)


def test_imported_history_is_reported_up_to_its_last_whole_week(home):
    ci = home.load(run(1, MONDAY + DAY), run(2, MONDAY + WEEK + DAY))
    assert weekly(ci).to_dict()["week"] == "2026-W10"


def test_a_slowdown_of_pull_requests_names_what_reached_the_trunk_meanwhile(home):
    runs = []
    for day in range(14):
        made = run(day + 1, MONDAY + day * DAY + 20 * HOUR, event="pull_request", branch=f"topic-{day}")
        runs.append((made, job(made, steps=[("Compile", 1800 if day >= 8 else 600)])))
        runs.append((run(100 + day, MONDAY + day * DAY + HOUR, name="Docs", sha=sha(day)),))
    ci = home.load(*(one[0] for one in runs if len(one) == 1))
    home.load_runs(*(one for one in runs if len(one) == 2))
    summary = weekly(ci, "2026-W11").summary().markdown()
    assert (
        f"among [the commits from 9 March to 10 March](https://github.com/acme/widget/compare/{sha(7)}...{sha(8)})"
        in summary
    )
