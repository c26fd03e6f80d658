"""What a sync spends its requests on, and what it says of the rest."""

import re

import pytest

from tests.builders import GITHUB_CONFIG, LAST_WEEK, NOW, add_build, add_jobless, add_simple, days_later, rows, run_ids
from tests.payloads import DAY, HOUR, REPO, WEEK, job, run, stamp

pytestmark = pytest.mark.usefixtures("no_questions")


def detailed(server):
    return [int(re.search(r"(\d+)/jobs", request.path)[1]) for request in server.asked("jobs$")]


def test_a_first_sync_goes_back_five_weeks_and_since_goes_further(home, server):
    for run_id, days in enumerate((1, 34, 37, 60), 1):
        add_simple(server, run_id, NOW - days * DAY)
    home.cli("sync")
    assert run_ids(home) == [1, 2]
    home.cli("sync", "--since", "50d")
    assert run_ids(home) == [1, 2, 3]


def test_since_is_inclusive_and_until_exclusive(home, server):
    add_jobless(server, 150, first_id=100)
    for run_id, at in enumerate((LAST_WEEK - 1, LAST_WEEK, LAST_WEEK + DAY - 1, LAST_WEEK + DAY), 1):
        add_simple(server, run_id, at)
    home.cli("sync", "--since", stamp(LAST_WEEK), "--until", stamp(LAST_WEEK + DAY))
    assert run_ids(home) == [2, 3]
    home.cli("sync")
    assert len(run_ids(home)) == 154


def test_key_lanes_get_their_details_first(home, server):
    for run_id in range(1, 61):
        add_simple(server, run_id, LAST_WEEK + run_id, event="push" if run_id % 6 == 0 else "pull_request")
    home.cli("sync", "--max-requests", 20, expect=3)
    assert len(server.log) == 20
    assert sorted(detailed(server)[:10]) == list(range(6, 61, 6))
    assert len(home.stored().runs()) == 60


def test_the_sample_does_not_depend_on_outcome_or_duration(home, server):
    picks = []
    for flip in (0, 1):
        for run_id in range(1, 81):
            made = run(run_id, LAST_WEEK + run_id, ("success", "cancelled")[(run_id + flip) % 2], event="pull_request")
            server.add(made, [job(made, steps=[("Build", run_id if flip else 100 - run_id)])])
        server.log.clear()
        home.cli("sync", "--max-requests", 30, "--data", f"cache-{flip}", expect=3)
        picks.append(set(detailed(server)))
    assert picks[0] == picks[1]
    assert 5 < sum(run_id <= 40 for run_id in picks[0]) < 24


def test_on_a_small_budget_last_week_gets_details_before_older_weeks_are_listed(home, server):
    for run_id in range(1, 151):
        add_simple(server, run_id, LAST_WEEK + run_id)
    add_jobless(server, 500, newest=LAST_WEEK - DAY, first_id=1000)
    home.cli("sync", "--max-requests", 50, expect=3)
    assert run_ids(home) == list(range(1, 151))
    weeks = home.stored().coverage()
    assert list(weeks["gap_h"] > 0)[:-1] == [True] * (len(weeks) - 2) + [False]
    assert "never listed" in home.cli("status").stdout


def test_small_budgets_go_on_where_the_last_stopped(home, server):
    budget = 9
    add_jobless(server, 1150, every=2000, first_id=100)
    for run_id in range(1, 13):
        add_simple(server, run_id, NOW - run_id * 2 * DAY, "failure" if run_id % 4 else "success")
    for _ in range(60 // (budget - 1)):
        before = len(server.log)
        status = home.cli("sync", "--max-requests", budget, expect=None).exit_code
        assert len(server.log) - before <= budget
        if status == 0:
            break
    assert status == 0
    assert home.stored().runs()["has_details"].sum() == 1162
    assert len(detailed(server)) == 12


def test_sources_share_a_budget(home, server):
    home.configure(GITHUB_CONFIG.replace(f'"{REPO}"', f'"{REPO}", "acme/other"') + server.azure_line)
    server.repos.add("acme/other")
    for index in range(1, 41):
        add_simple(server, index, LAST_WEEK + index)
        add_simple(server, 100 + index, LAST_WEEK + index, repo="acme/other")
        add_build(server, index, LAST_WEEK + index)
    home.cli("sync", "--max-requests", 48, expect=3)
    counts = home.stored().runs().groupby(["provider", "source"])["has_details"].sum()
    assert len(counts) == 3
    assert counts.min() >= 13


def test_sixty_anonymous_requests_give_runs_and_some_steps(home, server, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    monkeypatch.setenv("PATH", "")
    for run_id in range(1, 6501):
        add_simple(server, run_id, NOW - run_id * 60, event="pull_request" if run_id % 10 else "push")
    server.limit(60)
    assert "no token" in home.cli("sync", expect=3).stderr
    ci = home.open()
    assert len(ci.runs()) >= 3000
    assert ci.step_durations(lane="trunk")["n"].sum() >= 10


def test_requests_run_concurrently_over_kept_connections(home, server):
    home.configure("concurrency = 3\n" + GITHUB_CONFIG)
    for run_id in range(1, 41):
        add_simple(server, run_id)
    server.latency = 0.03
    result = home.cli("sync")
    assert server.most_in_flight == 3
    assert len({request.port for request in server.log}) == 3
    assert "40/40" in result.stderr


def test_status_shows_weeks_costs_and_the_last_good_sync(home, server):
    for run_id in range(1, 21):
        add_simple(server, run_id, LAST_WEEK + HOUR)
    home.cli("sync", "--max-requests", 7, expect=3)
    text = home.cli("status").stdout
    assert "20 runs, 5 with details; never fully synced" in text
    assert "about 15 requests" in text
    home.cli("sync")
    assert "last good sync" in home.cli("status").stdout
    assert rows(home.stored().coverage().iloc[[-3, -2]], "runs with_details gap_h") == [(0, 0, 0), (20, 20, 0)]


def test_warns_before_unsynced_history_expires(home, server, monkeypatch):
    home.configure(GITHUB_CONFIG + "retention_days = { github = 30 }")
    add_simple(server, 1, NOW - 5 * WEEK)
    days_later(monkeypatch, -26)
    home.cli("sync")
    assert "never listed may be deleted within 7 days" in home.cli("status").stderr
    days_later(monkeypatch, 0)
    home.cli("sync")
    assert "deleted" not in home.cli("status").stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["widgit"], "Did you mean 'widget'"),
        (["--since", "soon"], "'soon'"),
        (["--since", "1d", "--until", "2d"], "before"),
    ],
)
def test_wrong_calls_make_no_request(home, server, arguments, words):
    assert words in home.cli("sync", *arguments, expect=2).stderr
    assert server.log == []
