"""Limits that a workflow gives through the workflows that it calls."""

from tests.builders import TODAY, rows
from tests.payloads import job, run

LONG = "x" * 120
CALLER = """
name: CI
on: push
jobs:
  Unit: {uses: ./.github/workflows/tests.yml, with: {minutes: 40, kind: unit}}
  Plain: {uses: $/.github/workflows/tests.yml}
  Open: {uses: ./.github/workflows/tests.yml, with: {minutes: "${{ matrix.minutes }}"}}
  Deep: {uses: $/.github/workflows/outer.yml, with: {limit: 7}}
  Loop: {uses: ./.github/workflows/ci.yml}
  Wide: {timeout-minutes: 9}
"""
OUTER = 'on: workflow_call\njobs:\n  In: {uses: $/.github/workflows/tests.yml, with: {minutes: "${{ inputs.limit }}"}}'
TESTS = """
on: {workflow_call: {inputs: {minutes: {type: number, default: 20}, kind: {type: string, default: all}}}}
jobs:
  test:
    name: ${{ inputs.kind }} tests
    timeout-minutes: ${{ fromJSON(inputs.minutes) }}
    steps:
      - parallel:
          - {name: Fetch, run: fetch || true}
          - {name: Test, run: test, timeout-minutes: 2}
"""


def test_called_jobs_get_their_timeouts_and_parallel_steps_are_seen(home, server):
    names = ["Unit / unit tests", "Plain / all tests", "Open / all tests", "Deep / In / all tests"]
    names.append(f"Wide ({LONG}"[:97] + "...")
    for run_id in (1, 2, 3):
        made = run(run_id, TODAY + run_id)
        server.add(made, [job(made, name, steps=[("Test", 108)]) for name in names])
    server.files = {
        f".github/workflows/{name}.yml": text for name, text in {"ci": CALLER, "outer": OUTER, "tests": TESTS}.items()
    }
    listed = (200, {"workflows": [{"id": made["workflow_id"], "name": "CI", "path": made["path"]}]}, {})
    server.fault = lambda request: request.path.endswith("/workflows") and listed
    home.cli("sync")
    ci = home.open()
    limits = {name: seconds / 60 for name, seconds, n in rows(ci.timeout_headroom(), "job timeout_s n") if n}
    assert limits == {names[0]: 40, names[1]: 20, names[3]: 7, names[4]: 9}
    assert rows(ci.timeout_headroom("step"), "step timeout_s used at_risk") == [("Test", 120, 0.9, True)] * 4
    assert set(ci.masked_steps()["step"]) == {"Fetch"}
