"""Pasted pages and workflow files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ciquery.cache.parquet import to_tables
from ciquery.cache.settle import settle
from ciquery.core.errors import CiqueryError
from ciquery.providers.files.pages import read_page
from ciquery.providers.github import workflows
from tests.builders import HEADER, PAGE, STEPS, rows
from tests.payloads import job, run

WORKFLOW = """name: Nightly
on:
  push:
jobs:
  build:
    runs-on: big
    timeout-minutes: 90
    steps:
      - uses: actions/upload-artifact@v4
        with:
          name: logs
        continue-on-error: true
      - name: clean
        timeout-minutes: 5
        run: |
          # not || true
          rm x | echo 1
      - name: piped
        run: echo all | make || exit 1
  test:
    name: Test ${{ matrix.os }}
    strategy:
      matrix:
        os: [a, b]
    timeout-minutes: 20
    steps:
      - run: pytest || true
  later:
    timeout-minutes: ${{ inputs.limit }}
    steps:
      - run: x
"""
PASTED_WORKFLOW = "Some title #8\n" + "".join(f"| {line.strip()} | |\n" for line in WORKFLOW.splitlines())


@pytest.mark.parametrize(
    "variant",
    [
        PAGE.encode("utf-8-sig"),
        PAGE.replace("\n", "\r\n").encode("utf-16"),
        PAGE.replace("\n", "  \n\n").replace(" ", "\xa0"),
        HEADER + "".join(f"{name}\n{time}\n" for name, time in STEPS),
    ],
    ids=["bom", "powershell", "spaces", "single durations"],
)
def test_a_job_page_in_any_form_is_one_undated_job(home, variant):
    home.cli("import", home.save(variant, ".txt"))
    home.cli("import", home.save(PAGE, ".txt"))
    ci = home.open()
    assert rows(ci.steps(), "step duration_s outcome error") == [
        ("Set up job", 2, "success", None),
        ("Optional", 0, "unknown", None),
        ("Big build", 3723, "success", None),
        ("Store", 0, "failure", "Exit code 1."),
        ("Tidy", 120, "success", None),
    ]
    assert rows(ci.jobs(), "outcome duration_s") == [("failure", None)]
    assert rows(ci.runs(), "title created_at outcome") == [("Fix the thing", None, "unknown")]
    assert (home.data / "steps" / "week=undated").is_dir()


def test_a_page_that_shows_its_header_names_the_job():
    (found,) = read_page("linux\nsucceeded last week in 2m 5s\nSet up job\n5s\nMake\n2m 0s", 0).runs[0].jobs
    assert (found.job, found.outcome, found.duration_s) == ("linux", "success", 125)


@pytest.mark.parametrize(
    ("page", "words"),
    [("Dear diary", "not API JSON"), ("Set up job\n1s\n2s", "no step name"), (PAGE + PAGE, "more than one job")],
    ids=["prose", "lost name", "two jobs"],
)
def test_an_ambiguous_page_is_refused(home, page, words):
    assert words in home.cli("import", home.save(page, ".txt"), expect=1).stderr


@pytest.mark.parametrize(
    ("content", "suffix"),
    [(WORKFLOW.replace(": ", ":\xa0"), ".YML"), (WORKFLOW, ".txt"), (PASTED_WORKFLOW, ".txt")],
    ids=["file", "text", "page"],
)
def test_workflows_give_timeouts_and_masked_steps(home, content, suffix):
    made = run(1, name="Nightly")
    home.load_runs((made, job(made, "Test a", steps=[("Run", 600)])))
    home.cli("import", home.save(content, suffix))
    ci = home.open()
    assert rows(ci.timeout_headroom(), "pipeline job timeout_s p90_s steps") == [
        ("Nightly", "Test a", 1200, 600, 1),
        ("Nightly", "build", 5400, None, 3),
    ]
    assert rows(ci.masked_steps(), "step mask") == [
        ("Run actions/upload-artifact@v4", "continue-on-error"),
        ("clean", "| echo 1"),
        ("Run pytest || true", "|| true"),
    ]


def test_a_deeply_nested_workflow_is_refused():
    with pytest.raises(CiqueryError, match="nested"):
        workflows.from_yaml("jobs: " + "[" * 5000)


def test_a_workflow_that_aliases_blow_up_is_refused():
    jobs = "".join(f"  job{n}: *j\n" for n in range(500))
    with pytest.raises(CiqueryError, match="20,000 steps"):
        workflows.from_yaml("s: &s {run: x}\nj: &j {steps: [" + "*s, " * 500 + "]}\njobs:\n" + jobs)


def test_a_pull_request_page_gives_requests_but_invents_no_number(home):
    page = home.save("Follow-up to #99\n/azp run A, B C\nplease /azp run X\n/AzurePipelines run D\n/azp run\n", ".txt")
    home.cli("import", page, page)
    assert rows(home.open().azp_requests(), "pr_number pipeline run_id state") == [
        (None, name, None, "unknown") for name in ("A", "B C", "D", "(all)")
    ]


NAMES = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=12).map(
    lambda name: f"Step {name}"
)


@given(st.lists(st.tuples(NAMES, st.integers(0, 20_000)), min_size=2, max_size=8), st.booleans())
def test_any_steps_survive_the_round_trip(steps, doubled):
    def written(seconds):
        parts = (f"{seconds // 3600}h", f"{seconds // 60 % 60}m", f"{seconds % 60}s")
        return " ".join(parts[0 if seconds >= 3600 else 1 if seconds >= 60 else 2 :]) + "\n"

    page = "".join(f"{name}\n{written(seconds) * (1 + doubled)}" for name, seconds in steps)
    (found,) = read_page(page, 0).runs[0].jobs
    assert [(step.step, step.duration_s) for step in found.steps] == steps


@pytest.mark.parametrize("source", [PAGE, PASTED_WORKFLOW, WORKFLOW], ids=["job", "page", "yaml"])
@given(data=st.data())
def test_a_mangled_page_gives_storable_rows_or_a_clear_error(source, data):
    lines = source.splitlines()
    for _ in range(data.draw(st.integers(1, 12))):
        at = data.draw(st.integers(0, len(lines)))
        lines[at : at + data.draw(st.integers(0, 6))] = data.draw(
            st.lists(st.sampled_from(source.splitlines()) | st.text(max_size=8), max_size=2)
        )
    try:
        batch = read_page("\n".join(lines), 0)
    except CiqueryError:
        return
    assert len(to_tables([settle(item) for item in batch.runs])["runs"]) + len(batch.meta) == 1
