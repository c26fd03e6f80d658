"""Saved JSON, as people bring it."""

import gzip
import json
import os
import random
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ciquery
from ciquery.cache.parquet import to_tables
from ciquery.cache.settle import settle
from ciquery.core.errors import CiqueryError
from ciquery.providers.azure import rows as azure_rows
from ciquery.providers.files import reader as files
from ciquery.providers.github import rows as github_rows
from tests.builders import GITHUB_CONFIG, rows
from tests.payloads import HOUR, MONDAY, REPO, azure_job, build, copy_of, job, job_list, run, stamp, timeline

RUN = run(1, name="Büild")
JOBS = [job(RUN, "a"), job(RUN, "b")]
PAGES = [{"total_count": 1, "workflow_runs": [RUN]}, *({"total_count": 2, "jobs": [item]} for item in JOBS)]
PRETTY = json.dumps(PAGES, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    "content",
    [
        PRETTY.encode(),
        "".join(map(json.dumps, PAGES)).encode(),
        "\n\n".join(map(json.dumps, [RUN, job_list(JOBS)])).encode(),
        gzip.compress(PRETTY.encode()),
        PRETTY.encode("utf-8-sig"),
        PRETTY.replace("\n", "\r\n").encode("utf-16"),
        PRETTY.encode("utf-16-be"),
        PRETTY.replace('"run_id": 1,', '"run_id": 1.0,').encode(),
    ],
    ids=["slurp", "paginate", "lines", "gzip", "bom", "powershell", "no bom", "floats"],
)
def test_every_way_of_saving_gives_the_same_rows(home, content):
    home.cli("import", home.save(content, ".dat"))
    assert rows(home.stored().runs(), "pipeline has_details duration_s") == [("Büild", True, 65)]
    assert rows(home.stored().steps(), "job duration_s") == [("a", 60), ("b", 60)]


def test_half_a_job_list_is_not_details(home):
    assert rows(home.load(*PAGES[:2]).runs(), "has_details duration_s") == [(False, None)]


def test_pages_of_one_job_list_may_lie_in_several_files(home):
    home.cli("import", *map(home.save, PAGES))
    assert rows(home.stored().runs(), "has_details") == [(True,)]


def test_the_latest_attempt_alone_says_nothing_of_the_first(home):
    made = run(1, attempt=2)
    ci = home.load(made, job_list([job(made, attempt=2)]))
    assert rows(ci.runs(), "has_details first_outcome") == [(False, None)]
    ci = home.load(job_list([job(made, conclusion="failure", at=MONDAY - 500)]))
    assert rows(ci.runs(), "has_details first_outcome") == [(True, "failure")]


def test_order_and_repetition_change_nothing(home):
    first = run(1, MONDAY - 30, "failure")
    kept, failed = job(first, "kept", at=MONDAY + 5), job(first, "test", "failure")
    second = [copy_of(kept, 2, MONDAY + HOUR), job(first, "test", at=MONDAY + HOUR, attempt=2)]
    pull = {"pull_requests": [{"number": 3, "base": {"ref": "main"}}], "event": "pull_request"}
    retried = azure_job("j2", at=MONDAY + HOUR, attempt=2, previousAttempts=[{"timelineId": "j1"}])
    documents = [
        run(1, MONDAY - 30, None, **pull),
        first | {"event": "pull_request"},
        run(1, MONDAY - 30, attempt=2, started=MONDAY + HOUR, event="pull_request"),
        job_list([kept, failed]),
        job_list(second),
        kept | {"steps": [], "runner_name": None},
        failed | {"status": "in_progress", "conclusion": None, "completed_at": None},
        build(5, result="failed"),
        build(5, MONDAY + HOUR - 20),
        timeline(5, retried),
        timeline(5, azure_job("j1", result="failed"), "j1"),
    ]
    paths, results = list(map(home.save, documents)), []
    for seed in range(4):
        for path in random.Random(seed).sample(paths * 2, len(paths) * 2) if seed else paths:
            home.cli("import", path, "--data", f"cache{seed}")
        results.append(ciquery.open(f"cache{seed}"))
    assert rows(results[0].runs(), "attempt outcome first_outcome pr_number") == [
        (2, "success", "failure", 3),
        (2, "success", "failure", None),
    ]
    assert len(results[0].jobs()) == 5
    for other in results[1:]:
        for table in ("runs", "jobs", "steps"):
            pd.testing.assert_frame_equal(getattr(other, table)(), getattr(results[0], table)())


def test_importing_again_touches_no_file(home):
    home.load(*PAGES, build(5), timeline(5, azure_job("j")))
    before = home.contents()
    home.load(*PAGES, timeline(5, azure_job("j")))
    assert home.contents() == before


def test_a_copy_counts_until_its_original_is_known(home):
    original = job(RUN)
    ci = home.load(copy_of(original, 2, MONDAY + HOUR))
    assert rows(ci.jobs(), "attempt duration_s queue_s") == [(2, 60, None)]
    assert rows(home.load(original).jobs(), "attempt queue_s") == [(1, 5)]


def test_a_run_known_only_from_jobs_joins_its_pipeline_and_project(home):
    home.configure(
        GITHUB_CONFIG.replace(REPO, "https://github.com/Acme/Widget.git")
        + 'azure = "https://acme.visualstudio.com/widget/_build"'
    )
    ci = home.load(RUN, job(run(2, MONDAY + 9, name="Büild")), build(7), timeline(8, azure_job("j", at=MONDAY + 20)))
    assert set(rows(ci.runs(), "project source pipeline run_id outcome")) == {
        ("widget", "Acme/Widget", "Büild", "1", "success"),
        ("widget", "Acme/Widget", "Büild", "2", "unknown"),
        ("widget", "acme/widget", "Packaging", "7", "success"),
        ("widget", "acme/widget", "(unknown pipeline)", "8", "unknown"),
    }


def test_project_names_a_source_that_the_config_does_not(home):
    home.cli("import", home.save(RUN), "--project", "mine")
    assert rows(home.load(run(2)).runs(), "project") == [("mine",), ("mine",)]


def test_a_project_that_the_config_lacks_is_refused(home):
    home.configure(GITHUB_CONFIG)
    assert "Did you mean 'widget'" in home.cli("import", home.save(RUN), "--project", "wigdet", expect=2).stderr
    assert not home.data.exists()


def test_output_of_gh_run_view(home):
    link = f"https://github.com/{REPO}/actions/runs/9"
    times = {
        "status": "completed",
        "conclusion": "success",
        "startedAt": stamp(MONDAY),
        "completedAt": stamp(MONDAY + 42),
    }
    jobs = [
        {
            "databaseId": 4,
            "name": "build",
            "url": f"{link}/job/4",
            **times,
            "steps": [{"name": "Make", "number": 1, **times}],
        }
    ]
    assert rows(home.load({"jobs": jobs}).runs(), "run_id outcome has_details") == [("9", "unknown", False)]
    view = {"databaseId": 9, "url": link, "attempt": 1, "workflowName": "CI", "workflowDatabaseId": 3, "event": "push"}
    ci = home.load(view | times | {"headBranch": "main", "createdAt": stamp(MONDAY), "jobs": jobs})
    assert rows(ci.runs(), "source pipeline lane has_details duration_s") == [(REPO, "CI", "trunk", True, 42)]
    assert rows(ci.steps(), "step duration_s") == [("Make", 42)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (PRETTY[:200].encode(), "not valid JSON at line"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"message": "Bad credentials"}', "Bad credentials"),
        (b'{"name": "left-pad"}', "no run, job"),
        (b"[1, 2]", "where a run"),
        (PRETTY.encode("cp1252"), "not UTF-8"),
        (gzip.compress(PRETTY.encode())[:-20], "gzip"),
        (json.dumps([run(5), RUN | {"created_at": "yesterday"}]).encode(), "yesterday"),
        (json.dumps({"workflow_id": 1, "id": 2}).encode(), "lacks the field 'created_at'"),
        (json.dumps({"databaseId": 1, "status": "completed"}).encode(), "lacks the field 'url'"),
        (json.dumps({"records": []}).encode(), "no url"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_in_one_line_and_changes_nothing(home, content, words):
    home.load(RUN)
    before, path = home.contents(), home.save(content)
    (line,) = home.cli("import", path, expect=1).stderr.splitlines()
    assert path.name in line
    assert words in line
    assert home.contents() == before


def test_a_missing_file_creates_no_cache(home):
    assert "nowhere.json" in home.cli("import", "nowhere.json", expect=1).stderr
    assert not home.data.exists()


def test_a_small_gzip_of_a_huge_text_is_refused(home, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    assert "larger than 1 MB" in home.cli("import", home.save(gzip.compress(b" " * 2**21)), expect=1).stderr


def test_a_folder_with_one_bad_file_imports_the_rest(home):
    folder = home.path / "saved"
    (folder / "deep").mkdir(parents=True)
    (folder / "a-bad.json").write_text("{")
    (folder / ".DS_Store").write_bytes(b"\0\1")
    (folder / "deep" / "run.json").write_text(json.dumps(RUN))
    (line,) = home.cli("import", folder, expect=1).stderr.splitlines()
    assert "a-bad.json" in line
    assert len(home.stored().runs()) == 1


def test_no_person_is_stored(home):
    home.load(
        RUN, job_list(JOBS), build(5), timeline(5, azure_job("j", result="failed", error="mail secret@example.com"))
    )
    stored = "".join(pd.read_parquet(home.data / table).to_csv() for table in ("runs", "jobs", "steps"))
    assert "secret" not in stored.lower()


ODD_VALUES = st.sampled_from([None, "", "x", "\ud800", -1, 2**70, 1.5, True, [], [None], ["x"], {}, {"id": []}])


@pytest.mark.parametrize(
    ("parse", "document"),
    [
        (github_rows.run_row, RUN),
        (github_rows.run_of_job, JOBS[0]),
        (azure_rows.build_row, build(1)),
        (lambda item: azure_rows.timeline_row(timeline(1, [azure_job("j")[0], item])), azure_job("j")[1]),
    ],
)
@given(value=ODD_VALUES)
def test_any_odd_value_gives_storable_rows_or_a_clear_error(parse, document, value):
    for key in document:
        try:
            row = parse(document | {key: value})
        except CiqueryError:
            continue
        assert len(to_tables([settle(row)])["runs"]) == 1


@pytest.mark.skipif(os.name == "nt", reason="needs /dev/stdin")
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_is_imported(home, pack):
    command = [sys.executable, "-m", "ciquery", "import", "/dev/stdin"]
    subprocess.run(command, input=pack(json.dumps(job(run(1))).encode()), check=True)
    assert rows(home.stored().jobs(), "job duration_s") == [("build", 60)]


@pytest.mark.parametrize(("packing", "kind"), [("zip", "zip"), ("tar", "tar"), ("gztar", "tar"), ("xztar", "xz")])
def test_an_archive_is_called_one(home, packing, kind):
    archive = shutil.make_archive("saved", packing, base_dir=home.save(run(1)).name)
    assert f"a {kind} file" in home.cli("import", archive, expect=1).stderr


@pytest.mark.parametrize("second_page", [lambda jobs: {"total_count": 5, "jobs": jobs}, list])
@pytest.mark.parametrize("order", [1, -1])
def test_a_job_list_is_complete_once_it_has_its_count_whichever_calls_brought_it(home, second_page, order):
    made = run(1, attempt=2)
    first_try = [job(made, "a"), job(made, "b", "failure"), job(made, "c", "failure")]
    jobs = [first_try[0], copy_of(first_try[0], 2, MONDAY + 900), *first_try[1:], job(made, "b", attempt=2)]
    pages = [{"total_count": 5, "jobs": jobs[:3]}, second_page(jobs[3:])][::order]
    assert [home.load(made, page).runs()["has_details"].item() for page in pages] == [False, True]


def test_a_job_with_a_conclusion_and_an_end_is_over_whatever_its_status_says(home):
    made = run(1, conclusion="cancelled")
    ended = job(made, conclusion="cancelled") | {"status": "in_progress"}
    home.load(made, ended, job(made, "late") | {"status": "queued", "conclusion": "unknown"})
    assert sorted(home.stored().jobs()["outcome"]) == ["cancelled", "running"]
