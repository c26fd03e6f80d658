"""Each job's runner is stored, for both providers."""

from tests.builders import add_build, add_simple, make_older, rows
from tests.payloads import HOUR, MONDAY, azure_job, build, copy_of, job, job_list, run, timeline


def test_sync_stores_the_runner_of_both_providers(home, server):
    home.configure((home.path / "ciquery.toml").read_text() + server.azure_line)
    add_simple(server, 1)
    add_build(server, 2)
    home.cli("sync")
    assert sorted(rows(home.stored().jobs(), "provider runner")) == [("azure", "agent-7"), ("github", "runner-1")]


def test_each_attempt_has_its_own_runner_and_importing_again_fills_them_in(home):
    made = run(1, attempt=2)
    lint, failed = job(made, "lint", runner_name="box-a"), job(made, "test", "failure", runner_name="box-b")
    again = job(made, "test", at=MONDAY + HOUR, attempt=2, runner_name="box-c")
    waiting = job(made, "gpu", "cancelled", (), runner_name="")
    saved = [made, job_list([lint, failed, waiting, copy_of(lint, 2, MONDAY + HOUR), again])]
    saved += [build(2), timeline(2, azure_job("j1") + azure_job("j2", "Approve", workerName=None))]
    expected = [("Approve", 1, None), ("Build", 1, "agent-7"), ("gpu", 1, None), ("lint", 1, "box-a")]
    expected += [("test", 1, "box-b"), ("test", 2, "box-c")]

    def runners(ci):
        return rows(ci.sql("FROM jobs ORDER BY job, attempt"), "job attempt runner")

    assert runners(home.load(*saved)) == expected
    make_older(home.data, "jobs", "runner")
    assert home.stored().jobs()["runner"].isna().all()
    assert runners(home.load(*saved)) == expected
    assert runners(home.load({key: value for key, value in lint.items() if key != "runner_name"})) == expected


def test_importing_again_takes_the_time_from_a_job_that_had_no_agent_and_from_its_steps(home):
    home.load(build(1), timeline(1, azure_job("j1") + azure_job("j2", "Approve")))
    make_older(home.data, "jobs", "runner", "had_runner")  # Format 1 took every job to have had an agent.
    ci = home.load(build(1), timeline(1, azure_job("j1") + azure_job("j2", "Approve", workerName=None)))
    for table in ("jobs", "steps"):
        assert rows(ci.sql(f"FROM {table} ORDER BY job"), "job duration_s") == [("Approve", None), ("Build", 600)]
