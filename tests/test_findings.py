"""What the report counts as news, in which order, and in which words."""

import re

from ciquery.report import weekly
from tests.builders import FAIL, GITHUB_CONFIG, PASS, Page, commit, sha
from tests.payloads import DAY, HOUR, MONDAY, WEEK, job, run


def texts(report):
    return [finding["text"] for finding in report.to_dict()["findings"]]


def test_a_change_is_news_in_the_week_in_which_it_first_shows_and_a_lasting_wait_only_once(home):
    """On the Saturday of W11, Compile triples and Package halves; gpu always waits, and arm does from W12 on."""
    home.configure(GITHUB_CONFIG)
    runs = []
    for day in range(28):
        made = run(day + 1, MONDAY + day * DAY + 23 * HOUR, sha=sha(day + 1))
        steps = [("Compile", 1800 if day >= 12 else 600), ("Package", 600 if day >= 12 else 1200)]
        arm = job(made, "cross", wait=3600 if day >= 14 else 5, labels=["arm"])
        runs.append((made, job(made, steps=steps), job(made, "test", wait=1200, labels=["gpu"]), arm))
    ci = home.load_runs(*runs)
    assert texts(report := weekly(ci, "2026-W12")) == [
        "Work for arm waited a median of 1h00m for a runner (week before: 5s), and one time in ten over 1h00m.",
        "“Compile” in build (CI) takes 30m00s since 14 March, up from 10m00s: 2.3 more runner-hours a week "
        "(most likely from “Change 13”).",
        "“Package” in build (CI) takes 10m00s since 14 March, down from 20m00s: 1.2 fewer runner-hours a week "
        "(most likely from “Change 13”).",
        "Work for gpu waited a median of 20m00s for a runner.",
    ]
    assert all(finding["url"] for finding in report.to_dict()["findings"])
    assert "Not new: Work for gpu" in Page(report.summary().html()).text
    assert [finding.is_new for finding in weekly(ci, "2026-W13").findings] == [False, False]


def test_many_blockers_are_one_sentence_that_leads_to_all_of_them(home):
    names = [
        f"Integration tests of service {number} (Ubuntu 24.04, clang, release, shared libraries)"
        for number in range(10)
    ]
    ci = home.load(
        *(
            commit(day + 1, at=MONDAY + day * DAY, run_id=100 * day + n, name=name, test=FAIL if day > n else PASS)
            for day in (0, 4, 8)
            for n, name in enumerate(names)
        )
    )
    report = weekly(ci, "2026-W11")
    assert texts(report) == ["8 pipelines block main, 4 of them new this week; the first has been red since 6 March."]
    page = Page(report.summary().html() + report.projects().html())
    assert "0000009: 8 required pipelines failed." in page.text
    assert all(name in page.text for name in names[:8])
    (anchor,) = (link for link in page.values("href") if link.startswith("#"))
    assert anchor[1:] in page.values("id")
    assert not re.search("…|`|quiet|configure|--fetch", page.text)


def test_what_does_not_fit_is_folded_and_the_costliest_comes_first(home):
    home.configure(GITHUB_CONFIG)
    runs = []
    for branch in range(1, 8):
        for n, result in enumerate((FAIL, FAIL, PASS)):
            made = run(10 * branch + n, MONDAY + n * HOUR, result, branch=f"rel/{branch}")
            runs.append((made, job(made, conclusion=result, steps=[("Test", 360 * branch)])))
    report = weekly(home.load_runs(*runs), "2026-W10")
    results = report.to_dict()
    assert [(one["text"], round(one["cost_h"], 1)) for one in results["findings"] + results["more_findings"]] == [
        (f"CI on rel/{branch} failed 2 of 3 runs, but passes again.", branch / 5) for branch in range(7, 0, -1)
    ]
    assert re.search(r"<summary>And 2 more</summary>.*rel/2.*rel/1", report.summary().html())


def test_old_blockers_come_first_and_an_idle_branch_is_only_named(home):
    home.configure(GITHUB_CONFIG)
    old = [commit(n, at=MONDAY - 9 * DAY + n * HOUR, name="GPU", gpu=FAIL if n == 5 else PASS) for n in range(1, 6)]
    new = (commit(n, at=MONDAY + (n - 10) * DAY, test=PASS) for n in range(10, 17))
    report = weekly(home.load(*old, *new, run(99, MONDAY - 5 * WEEK, FAIL, branch="rel/old")), "2026-W10")
    assert texts(report) == ["GPU blocks main: gpu failed on 21 February."]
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
    summary = weekly(ci, "2026-W11").summary().markdown()
    assert "| main | **not ready** (week before: ready) |" in summary
    assert summary.splitlines()[-1].split(" | ") == [
        "| **50%** of 6 pull request runs (week before: 17%)",
        "**1h00m** for CI (week before: 30m00s)",
        "**6.0** (week before: 3.0)",
        "**50%** in failed or cancelled jobs (week before: 17%) |",
    ]


def test_what_could_not_be_checked_is_said_and_nothing_is_called_quiet(home):
    report = weekly(home.load(run(1, MONDAY + 6 * DAY + 23 * HOUR), run(2, branch="topic")), "2026-W10")
    text = Page(report.summary().html() + report.projects().html()).text
    assert "lacks the job lists of the 2 runs" in text
    assert (
        "Not checked: breakages and flaky jobs (no run has a complete job list); slowdowns (too little history)" in text
    )
    assert "not checked (no run has a complete job list)" in text
    assert not re.search("quiet|None found|[Oo]ther|first try", text)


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
    assert f"[the commits merged meanwhile](https://github.com/acme/widget/compare/{sha(7)}...{sha(8)})" in summary
