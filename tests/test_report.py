"""The weekly report: what it says, and that it is written by a real kernel."""

import hashlib
import json
import os
import re
import signal
import time

import mistune
import nbformat
import pytest

from ciquery.report import publish, weekly
from tests import hostile
from tests.builders import (
    FAIL,
    GITHUB_CONFIG,
    LAST_WEEK,
    NOW,
    PASS,
    ROOT,
    Page,
    add_build,
    add_simple,
    commit,
    days_later,
    heed_ctrl_c,
    rows,
    sha,
)
from tests.payloads import DAY, HOUR, MONDAY, WEEK, job, run


def test_the_planted_incidents_are_found_and_nothing_else(sample):
    assert set(rows(sample.slowdowns(speedups=True, level="any"), "step cause")) == {("Clone OpenVINO", 1)}
    assert rows(sample.flaky_jobs(), "job") == [("Python / Python unit tests",)]
    assert set(sample.breakages()["job"]) == {"Samples / Download and run", "Drivers"}
    assert rows(sample.chronic_failures(), "pipeline newly_failing") == [("Nightly models", ["Models (diffusion)"])]
    assert rows(sample.branch_health().query("state in ('red', 'stale')"), "branch pipeline") == [
        ("master", "Nightly models"),
        ("releases/2026/4", "Windows"),
    ]
    assert rows(sample.queue_times(freq="W").query("starved and project == 'onnxruntime'"), "pool") == [
        ("windows-gpu",)
    ]
    assert rows(sample.timeout_headroom().query("at_risk"), "job") == [("cuda-compute-sanitizer",)]
    assert not sample.rate_changes().query("lane != 'release' and pipeline != 'Device tests'")["changed"].any()
    assert set(sample.azp_requests()["state"]) == {"ran"}
    assert sample.runs().query("provider == 'azure'")["pipeline"].nunique() == 21


def test_the_samples_untidiness_is_seen_through(sample):
    linux = sample.where(pipeline="Linux")
    names = linux.sql("SELECT count(DISTINCT job), count(DISTINCT stable_job), count(DISTINCT shard_group) FROM jobs")
    assert names.to_numpy().tolist() == [[35 + 12 + 2, 35, 1]]  # With a sha for each week, and three versions.
    assert set(sample.runs().query("is_chore")["pipeline"]) == {
        "Pull Request Labeler",
        "Rerun Workflow with Known Errors",
    }
    jobs_run = linux.sql("""
        SELECT did_work, runs.outcome, count(*) FILTER (jobs.outcome <> 'skipped' AND NOT is_gate) AS jobs,
               bool_or(jobs.outcome = 'cancelled') AS cancelled, bool_or(is_gate AND jobs.outcome = 'failure') AS gate
        FROM runs JOIN jobs USING (run_key) GROUP BY run_key, did_work, runs.outcome""")
    assert list(jobs_run["did_work"]) == list(jobs_run["jobs"] > 0)
    assert {0, 10, 34} <= set(jobs_run["jobs"])
    assert set(rows(jobs_run.query("cancelled"), "outcome gate")) == {("cancelled", True), ("cancelled", False)}
    assert set(jobs_run.query("outcome == 'failure'")["gate"]) == {True, False}
    assert set(linux.runs(lane="merge_queue")["sha"]) == set(linux.runs(lane="trunk")["sha"])


def test_the_samples_report(sample_report):
    folder = sample_report
    markup, markdown = ((folder / name).read_text(encoding="utf-8") for name in ("report.html", "report.md"))
    page, results = Page(markup), json.loads((folder / "report.json").read_text())

    findings = results["findings"] + results["more_findings"]
    assert sorted((one["kind"], one["state"]) for one in findings) == [
        ("chronic", "new"),
        ("chronic", "ongoing"),
        ("failures", "new"),
        ("flaky", "ongoing"),
        ("machine", "ongoing"),
        ("queue", "new"),
        ("queue", "worse"),
        ("slowdown", "new"),
        ("timeout", "ongoing"),
    ]
    assert re.search(
        r"“Clone OpenVINO” of .* got slower on 15 December, from 3m5\ds to 5m\d\ds. The cause is most likely", page.text
    )
    assert all(finding["text"].partition(": ")[2] in page.text for finding in results["findings"])
    assert (results["schema_version"], results["simulated"]) == (1, True)
    assert re.findall(r"(?m)^## (.*)", markdown) == [
        "What changed",
        "What to fix first",
        "Notes",
        "openvino",
        "onnxruntime",
        "Side by side",
        "Coverage",
    ]
    assert "Simulated data" in markdown[:300]
    assert "releases/2026/3" not in page.text
    assert "import " not in page.text
    assert "<strong>ship</strong>" in markup
    assert "<script" not in markup
    assert all(source.startswith("data:") for source in page.values("src"))
    assert len(page.values("src")) == len([alt for alt in page.values("alt") if len(alt) > 30]) >= 6
    assert len(markup) < 2_000_000
    assert Page((folder.parent / "index.html").read_text()).values("href")[1:] == ["2026-W51/report.html"]


def test_the_golden_report(home):
    """Three weeks: a daily push whose build slows down on the 10th, and whose tests break for good on the 20th."""
    home.configure(GITHUB_CONFIG)
    for_import = []
    for day in range(21):
        made = run(day + 1, MONDAY + day * DAY + 23 * HOUR, FAIL if day >= 18 else PASS, sha=sha(day + 1))
        build = job(made, "build", steps=[("Checkout", 60), ("Compile", 1140 if day >= 8 else 540)], html_url=None)
        test = job(made, "test", made["conclusion"], [("Run tests", 600)], wait=1200, labels=["gpu"], html_url=None)
        for_import.append((made, build, test))
    home.load_runs(*for_import)
    home.cli("report", "--week", "2026-W12")
    golden = ROOT / "tests/golden-report.md"
    if os.environ.get("RENEW_GOLDEN"):  # Then read the difference, and check each number by eye.
        golden.write_bytes((home.path / "reports/2026-W12/report.md").read_bytes())
    assert (home.path / "reports/2026-W12/report.md").read_text("utf-8") == golden.read_text("utf-8")


def test_sync_then_report(home, server):
    home.configure(GITHUB_CONFIG + server.azure_line)
    for run_id, conclusion in enumerate((PASS, FAIL, FAIL, PASS), 1):
        add_simple(server, run_id, LAST_WEEK + run_id * DAY, conclusion)
    add_build(server, 1, LAST_WEEK + DAY)
    home.cli("sync")
    assert home.cli("report", "--out", "here").stderr == ""
    markdown = (home.path / "here/report.md").read_text(encoding="utf-8")
    assert "failed 2 of 4 runs" in markdown
    assert "| Trunk failure rate | 40% (2 of 5) |" in markdown
    assert "**ready**" in markdown


def test_an_empty_cache_gives_a_page_that_says_so_and_a_failure_leaves_it(home):
    (home.path / "empty").mkdir()
    home.cli("report", "--data", "empty", "--out", "out")
    before = (home.path / "out/report.html").read_text(encoding="utf-8")
    assert "The cache is empty" in before
    notebook = nbformat.read(ROOT / "notebooks/07-weekly-report.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell("1 / 0"))
    nbformat.write(notebook, "broken.ipynb")
    (line,) = home.cli(
        "report", "--data", "empty", "--out", "out", "--notebook", "broken.ipynb", expect=1
    ).stderr.splitlines()
    assert "ZeroDivisionError" in line
    assert (home.path / "out/report.html").read_text(encoding="utf-8") == before


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_while_the_notebook_runs_is_one_line_and_leaves_no_kernel(home):
    code = "import os, time; open('draft', 'w').write(str(os.getpid())); os.rename('draft', 'pid'); time.sleep(60)"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), "slow.ipynb")
    process = home.start("report", "--notebook", "slow.ipynb", preexec_fn=heed_ctrl_c)
    while not (home.path / "pid").exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=30)[1], process.returncode) == ("Interrupted.\n", 3)
    with pytest.raises(ProcessLookupError):
        os.kill(int((home.path / "pid").read_text()), 0)


def test_the_shipped_notebook_is_known_and_gives_the_page_that_is_made_without_it(home):
    content = (ROOT / "notebooks" / publish.NOTEBOOK).read_bytes().replace(b"\r\n", b"\n")
    assert hashlib.sha256(content).hexdigest() == publish.UNEDITED
    home.load_runs(*((made, job(made)) for made in (run(1), run(2, MONDAY + WEEK))))
    home.cli("report", "--out", "direct")
    home.cli("report", "--out", "executed", "--notebook", home.save(content + b"\n", ".ipynb"))
    for name in ("report.html", "report.md", "report.json"):
        assert (home.path / "direct" / name).read_bytes() == (home.path / "executed" / name).read_bytes()


def test_a_users_own_notebook(home):
    home.load(run(1))
    notebook = nbformat.read(ROOT / "notebooks/07-weekly-report.ipynb", 4)
    notebook.cells += [
        nbformat.v4.new_markdown_cell("## Our own section"),
        nbformat.v4.new_code_cell("ci.runs()[['title']]"),
    ]
    nbformat.write(notebook, "ours.ipynb")
    home.cli("report", "--week", "2026-W10", "--notebook", "ours.ipynb")
    assert re.search(
        "Our own section.*Change 1", (home.path / "reports/2026-W10/report.html").read_text(encoding="utf-8"), re.S
    )


@pytest.mark.parametrize(
    ("option", "words"), [(("--week", "2026-W60"), "no week 60"), (("--project", "nope"), "'nope'")]
)
def test_wrong_calls(home, option, words):
    home.load(run(1))
    (line,) = home.cli("report", *option, expect=2).stderr.splitlines()
    assert words in line
    assert not (home.path / "reports").exists()


def test_quiet_and_empty_weeks_say_so(home):
    ci = home.load(commit(1, at=MONDAY + WEEK - HOUR, test=PASS))
    assert "A quiet week" in weekly(ci, "2026-W10").summary().markdown()
    empty = weekly(ci, "2026-W11").summary().markdown()
    assert "no runs in 2026-W11" in empty
    assert "quiet" not in empty


def test_a_past_week_knows_nothing_of_later_runs(home):
    ci = home.load(commit(1, at=MONDAY + 6 * DAY + HOUR, test=FAIL))
    before = weekly(ci, "2026-W10").to_dict()
    assert before["tables"]["verdicts"][0]["verdict"] == "not ready"
    assert weekly(home.load(commit(2, at=MONDAY + WEEK, test=PASS)), "2026-W10").to_dict() == before


def test_the_report_names_the_commits_with_which_a_job_turned_red(home):
    titles = {2: "Add a <b>cache</b> (#7)", 3: "Tidy up"}
    ci = home.load(
        *(
            commit(number, at=MONDAY + number * HOUR, display_title=titles.get(number), test=result)
            for number, result in enumerate((PASS, "skipped", FAIL), 1)
        )
    )
    page = Page(weekly(ci, "2026-W10").projects().html())
    assert "test turned redCI0000003 Tidy up; 0000002 Add a <b>cache</b> (#7)" in page.text.replace("\n", "")
    assert "https://github.com/acme/widget/pull/7" in page.values("href")


def test_stale_and_partial_data_are_flagged_at_the_top(home, server, monkeypatch):
    for run_id in range(1, 9):
        add_simple(server, run_id, LAST_WEEK + HOUR)
    days_later(monkeypatch, (LAST_WEEK + 2 * DAY - NOW) / DAY)
    home.cli("sync", "--max-requests", 5, expect=3)
    summary = weekly(home.open()).summary().markdown()
    assert "is stale" in summary
    assert "62% of the 8 runs" in summary
    assert "not enough data" in summary


def test_untrusted_text_stays_text(home):
    report = weekly(hostile.load(home), "2026-W10")
    sections = (report.summary(), report.projects(), report.coverage())
    markdown = "\n\n".join(section.markdown() for section in sections)
    rendered = mistune.create_markdown(escape=False, plugins=["table", "url", "math", "strikethrough"])(markdown)
    for markup in ("".join(section.html() for section in sections), rendered):
        page = Page(markup)
        assert not {tag for tag, _ in page.tags} & {"script", "i", "em", "code"}
        assert {link.split("/")[2] for link in page.values("href") if link[0] != "#"} <= {"x.example", "dev.azure.com"}
        assert all(source.startswith("data:") for source in page.values("src"))
        assert sum(tag == "h1" for tag, _ in page.tags) == 1
        assert all(name in page.text.replace("\u2060", "") for name in (*hostile.NAMES[:3], hostile.NAMES[4]))
        assert "\x1b" not in markup
    assert "@someone" not in markdown
    assert rendered.count("<table>") == markdown.count("\n| --- ")
