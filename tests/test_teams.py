"""Targets, owners, reports of other periods, and the digest."""

import email
import email.policy
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest
from aiosmtpd.controller import Controller
from requests.adapters import HTTPAdapter

from ciquery.report import digest, weekly
from tests import hostile
from tests.builders import FAIL, GITHUB_CONFIG, PASS, Page, commit, rows, sha
from tests.payloads import DAY, HOUR, MONDAY, WEEK, job, run

OWNERS = """
[projects.widget.owners.Core]
pipelines = ["CI"]
[projects.widget.owners.Lab]
pools = ["gpu"]
"""


def two_weeks(home, config=""):
    """A push a day, with an hour's build. Its test waits 20 minutes, runs for 10, and fails on the last two days."""
    home.configure(GITHUB_CONFIG + config)
    runs = []
    for day in range(14):
        made = run(day + 1, MONDAY + day * DAY + 22 * HOUR, FAIL if day >= 12 else PASS, sha=sha(day + 1))
        test = job(made, "test", made["conclusion"], [("Test", 600)], wait=1200, labels=["gpu"], runner_name=f"g{day}")
        runs.append((made, job(made, steps=[("Compile", 3600)], runner_name=f"b{day}"), test))
    return home.load_runs(*runs)


@pytest.mark.parametrize(
    ("line", "value", "met"),
    [
        ('trunk_failure_rate = "30%"', 2 / 7, True),
        ("trunk_failure_rate = 0.25", 2 / 7, False),
        ("runner_hours = 8", 7 * 70 / 60, False),
        ('pool_wait = { "g*" = "20m" }', 1200, True),
        ('time_to_recover = "1d"', 26 * HOUR, False),
        ('time_to_recover = "3d"', 26 * HOUR, None),  # It is still red.
        ('contributor_wait = "1h"', None, None),
        ("cost = 10", None, None),
    ],
)
def test_a_target_is_met_missed_or_unknown(home, line, value, met):
    ci = two_weeks(home, f"[projects.widget.targets]\n{line}\n")
    assert rows(ci.targets("2026-W11"), "value met") == [(value and pytest.approx(value), met)]


def test_an_estimate_that_straddles_its_target_is_unknown(home):
    """Two cancelled runs without details may have timed out, which would make it 4 of 9."""
    two_weeks(home, '[projects.widget.targets]\ntrunk_failure_rate = "35%"\n')
    ci = home.load(*(run(50 + n, MONDAY + WEEK + n * DAY, "cancelled") for n in range(2)))
    assert rows(ci.targets("2026-W11"), "met") == [(None,)]
    assert (
        "| Failure rate on the trunk | **unknown** | about 29% | 35% |" in weekly(ci, "2026-W11").summary().markdown()
    )


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("targets = { trunk_failure_rate = 10 }", '"10%"'),
        ("targets = { contributor_wait = 45 }", '"45m"'),
        ("targets = { runer_hours = 4 }", "runner_hours"),
        ('owners = { Core = { job = ["x"] } }', "jobs"),
    ],
)
def test_a_bad_target_or_owner_is_named_with_a_right_one(home, lines, words):
    home.configure(GITHUB_CONFIG + lines)
    assert words in home.cli("report", expect=1).stderr


def test_problems_and_blockers_carry_their_team_and_a_report_can_be_one_teams(home):
    ci = two_weeks(home, OWNERS)
    assert rows(ci.problems("2026-W11"), "kind owner") == [("failures", "Core"), ("queue", "Lab")]
    assert rows(ci.blockers(), "job owner") == [("test", "Core")]
    home.cli("report", "--week", "2026-W11", "--team", "Lab")
    results = json.loads((home.path / "reports/2026-W11/team-Lab/report.json").read_text())
    assert [one["kind"] for one in results["findings"] + results["more_findings"]] == ["queue"]
    assert "Did you mean 'Lab'" in home.cli("report", "--team", "lab", expect=2).stderr


def test_a_month_and_the_time_between_two_tags_are_compared_with_the_one_before(home):
    home.configure(GITHUB_CONFIG + 'release_tags = ["v*"]\n')
    days = [commit(day + 1, at=MONDAY + day * DAY, test=FAIL if 40 <= day < 45 else PASS) for day in range(60)]
    tags = [
        run(100 + n, MONDAY + day * DAY - HOUR, name="Release", branch=f"v{n}") for n, day in enumerate((10, 30, 50))
    ]
    home.load(*days, *tags)
    for period in ("2026-04", "v1..v2", "2026-W12"):
        home.cli("report", "--period", period)
    month, release = ((home.path / f"reports/{name}/report.md").read_text("utf-8") for name in ("2026-04", "v1..v2"))
    assert "**17%** of 30 runs (month before: 0%)" in month and "**25%** of 20 runs (period before: 0%)" in release
    assert "recovered on 16 April, after failing 5 runs in a row since 11 April" in release
    index = Page((home.path / "reports/index.html").read_text("utf-8"))
    assert index.values("href")[1:] == ["2026-W12/report.html", "2026-04/report.html", "v1..v2/report.html"]
    assert "1 April to 30 April 2026" in index.text
    for period, words in {"v2..v1": "v1..v2", "v1..v9": "'v9'", "April": "2026-03"}.items():
        assert words in home.cli("report", "--period", period, expect=2).stderr


@pytest.fixture
def hook(monkeypatch):
    """A webhook on loopback. It refuses the path /broken, and redirects /moved."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response({"/broken": 500, "/moved": 307}.get(self.path, 200))
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(b"ok")

        def log_message(self, *_):
            pass

    pytest.importorskip("apprise", reason="needs the `send` extra")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.posts, server.place = posts, f"127.0.0.1:{server.server_port}"
        # Whatever host a service's plugin has in mind, its request ends here.
        send = HTTPAdapter.send

        def send_to_loopback(adapter, request, **options):
            request.url = f"http://{server.place}{urlsplit(request.url).path}"
            return send(adapter, request, **options | {"proxies": {}})

        monkeypatch.setattr(HTTPAdapter, "send", send_to_loopback)
        yield server
        server.shutdown()


def test_the_digest_has_the_verdict_its_blocker_a_missed_target_and_the_link(home):
    two_weeks(home, '[projects.widget.targets]\ntrunk_failure_rate = "10%"\n' + OWNERS)
    for week in ("2026-W11", "2026-W10"):
        home.cli("report", "--week", week)
    text = home.cli("send", "--dry-run", "--link", "https://ci.example/r").stdout
    assert text.startswith(
        "widget: CI report, 2026-W11\n\n9 March to 15 March 2026\n\nCan it ship?\n- main: not ready."
    )
    assert "test has been failing for pushes since 14 March. Team: Core." in text
    assert "trunk: 29%, against a target of 10%." in text and text.endswith("report: https://ci.example/r\n")


def test_each_address_gets_its_digest_whatever_happens_to_the_others(home, hook, monkeypatch):
    two_weeks(home)
    home.cli("report", "--week", "2026-W11")
    paths = ("broken", "moved", "s3cret")
    monkeypatch.setenv(
        "CIQUERY_SEND_TO", "nonsense://s3cret " + ",".join(f"json://{hook.place}/{one}" for one in paths)
    )
    result = home.cli("send", expect=1)
    assert [path for path, _ in hook.posts] == ["/broken", "/moved", "/s3cret"]
    assert "main: not ready" in hook.posts[-1][1]["message"]
    assert "JSON (address 2) refused it, with status 500" in result.stderr and "Address 1" in result.stderr
    assert "s3cret" not in result.stdout + result.stderr and hook.place not in result.stdout + result.stderr


def test_slack_and_teams_get_one_whole_message(home, hook, monkeypatch):
    (folder := home.path / "written").mkdir()
    finding = {"text": "<!channel> @here [x](https://evil.example) " + "word " * 60, "places": ["changed"]}
    results = {"week": "w", "end": "", "simulated": False, "projects": [], "notices": [], "tables": {"verdicts": []}}
    (folder / "report.json").write_text(json.dumps(results | {"findings": [finding] * 20}))
    monkeypatch.setenv("CIQUERY_SEND_TO", "slack://T1/B1/secret workflows://127.0.0.1:1/flow/signature")
    home.cli("send", folder)
    (_, slack), (_, teams) = hook.posts
    for text in (slack["attachments"][0]["text"], teams["attachments"][0]["content"]["body"][-1]["text"]):
        assert 1000 < len(text) < 3000 and text.rstrip(".\\").endswith("more in the report")
        assert not any(mark in text for mark in ("<!", "@here", "](", "://evil", "evil.example"))


def test_a_mail_carries_the_page(home, hook, monkeypatch):
    mails = []

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (server := Controller(Mailbox(), hostname="127.0.0.1", port=port, server_hostname="localhost")).start()
    two_weeks(home)
    home.cli("report", "--week", "2026-W11")
    monkeypatch.setenv("CIQUERY_SEND_TO", f"mailto://127.0.0.1:{port}?from=a@x.example&to=b@x.example&mode=insecure")
    try:
        home.cli("send")
    finally:
        server.stop()
    (page,) = mails[0].iter_attachments()
    assert page.get_payload(decode=True) == (home.path / "reports/2026-W11/report.html").read_bytes()


def test_the_sample_is_not_sent_and_nothing_is_without_an_address(home, hook, sample_report, monkeypatch):
    assert "no report" in home.cli("send", home.path, expect=2).stderr
    monkeypatch.setenv("CIQUERY_SEND_TO", f"json://{hook.place}/")
    assert "simulated" in home.cli("send", sample_report, expect=1).stderr and hook.posts == []
    assert "SIMULATED" in home.cli("send", sample_report, "--dry-run").stdout


@pytest.mark.parametrize("name", [*hostile.NAMES, "<at>Bob</at>", "www.evil.example", "a@evil.example", "#general"])
def test_a_name_from_ci_mentions_nobody_and_makes_no_link(name):
    text = digest.defused(name)
    assert not any(mark in text for mark in ("<", ">", "@s", "@e", "#g", "](", "://", ".example", "\n", "\x1b"))


def test_a_quarter_tells_a_short_outage_and_how_long_it_lasted(home):
    ci = home.load(*(commit(n + 1, at=MONDAY + n * DAY // 4, test=FAIL if 40 <= n < 48 else PASS) for n in range(120)))
    assert list(ci.problems("2026-Q1")["text"]) == [
        "CI on main failed 8 runs in a row from 12 March, and recovered after 2d00h."
    ]


def test_a_month_beyond_the_end_of_imported_history_meets_no_target_for_hours(home):
    ci = two_weeks(home, "complete_imports = true\n[projects.widget.targets]\nrunner_hours = 100\n")
    assert rows(ci.targets("2026-03"), "met") == [(None,)]


def test_a_tag_that_two_projects_have_needs_its_project(home):
    tags = [
        run(10 * n + day + 1, MONDAY + day * DAY, branch=f"v{day}", repo=f"acme/p{n}") for n in (0, 1) for day in (0, 1)
    ]
    home.load(*tags)
    assert "--project acme/p0" in home.cli("report", "--period", "v0..v1", expect=2).stderr
