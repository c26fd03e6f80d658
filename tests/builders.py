"""What several test modules build on: clocks, small histories, and ways to read results."""

import itertools
import signal
import time
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser
from pathlib import Path

import pyarrow.parquet as pq

from ciquery.cache import commit as committing
from ciquery.cache import parquet
from ciquery.core.config import Config
from ciquery.ingest import sync
from ciquery.query import Query
from tests.payloads import DAY, HOUR, MONDAY, REPO, azure_job, build, job, job_list, run, timeline

ROOT = Path(__file__).parent.parent
NOW = int(time.time())
TOKEN = "ghp_madeUpTokenForTests0123"
GITHUB_CONFIG = f'[projects.widget]\ngithub = ["{REPO}"]\nrelease_branches = ["rel/*"]\n'
_today = datetime.fromtimestamp(NOW, UTC).replace(hour=0, minute=0, second=0)
LAST_WEEK = int((_today - timedelta(days=_today.weekday() + 7)).timestamp())
YESTERDAY = NOW - DAY
AT = NOW - 2 * DAY
PASS, FAIL, SKIP = "success", "failure", "skipped"
TODAY = NOW - 12 * HOUR
NOTICE = "Error:\nThis step has been truncated due to its large size.\nonce the workflow run has completed.\n"
STEPS = [("Set up job", "2s"), ("Optional", "0s"), ("Big build", "1h 2m 3s"), ("Store", "0s"), ("Tidy", "2m")]
HEADER = "Fix the thing #12\nAnnotations\n1 error and 1 warning\n|\nStore\nExit code 1.\n|\nTidy\nNode is old.\n|\n"
PAGE = HEADER + "".join(f"{name}\n{time}\n{time}\n{NOTICE}" for name, time in STEPS)


def add_simple(server, run_id, at=YESTERDAY, conclusion="success", **fields):
    made = run(run_id, at, conclusion, **fields)
    server.add(made, [job(made, conclusion=conclusion)])
    return made


def add_jobless(server, count, every=60, newest=NOW - HOUR, first_id=1):
    """Runs that cost nothing but their listing."""
    for index in range(count):
        server.add(run(first_id + index, int(newest - index * every), "action_required"))


def run_ids(home):
    return sorted(map(int, home.stored().runs()["run_id"]))


def days_later(monkeypatch, days):
    monkeypatch.setattr(sync, "now_ms", lambda: int((time.time() + days * DAY) * 1000))


def add_build(server, build_id, at=AT, result="succeeded", records=None, **fields):
    made = build(build_id, at, result, **fields)
    server.add_build(made, timeline(build_id, records or azure_job("j1", result=result, at=at + 20)))


def commit(number, *, at=None, conclusion="auto", **fields):
    """One run and its jobs. Keywords whose value is an outcome name the jobs; by default there is one, `build`."""
    results = fields.pop("jobs", None) or {
        name: fields.pop(name) for name in list(fields) if fields[name] in (PASS, FAIL, SKIP)
    }
    conclusion = (FAIL if FAIL in results.values() else PASS) if conclusion == "auto" else conclusion
    if not results and conclusion in (PASS, FAIL):
        results = {"build": conclusion}
    made = run(fields.pop("run_id", number), at or TODAY + number * 600, conclusion, sha=sha(number), **fields)
    return [made, job_list([job(made, name, result) for name, result in results.items()])] if results else [made]


def without_jobs(number, **fields):
    return commit(number, **fields)[:1]


def labelled(number, **fields):
    """A push on which only a bot runs."""
    made = run(900 + number, TODAY + number * 600, name="Labeler", sha=sha(number), **fields)
    return [made, job_list([job(made, "label", steps=[("Label", 3)])])]


def reviewed(number, pull_request, base="main", **fields):
    """A push to an open pull request."""
    pulls = [{"number": pull_request, "base": {"ref": base}}]
    return commit(number, event="pull_request", branch=f"topic-{pull_request}", pull_requests=pulls, **fields)


def sha(number):
    return f"{number:07}" + "c" * 33


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


def many(counts, at=MONDAY, first_id=1, **fields):
    conclusions = [conclusion for conclusion, count in counts.items() for _ in range(count)]
    return [run(first_id + index, at + index, conclusion, **fields) for index, conclusion in enumerate(conclusions)]


def rerun(run_id, at=MONDAY, first="failure", **fields):
    made = run(run_id, at, attempt=2, started=at + HOUR, **fields)
    return (
        made,
        job(made, "test", first, [("Test", 1800)]),
        job(made, "test", at=at + HOUR, attempt=2, steps=[("Test", 1800)]),
    )


def rows(frame, columns):
    """Tuples, with None for every kind of null."""
    picked = frame[columns.split()].astype(object)
    return list(picked.where(picked.notna(), None).itertuples(index=False, name=None))


def make_older(cache, table, *columns):
    """As if the cache had been written before these columns were added."""
    for path in cache.glob(f"{table}/*/*.parquet"):
        pq.write_table(pq.ParquetFile(path).read().drop_columns(list(columns)), path)


def stored_steps(folder):
    """The run and duration of each step, as a reader sees them. It spares a loop the facts of each turn."""
    sql = "SELECT run_id, duration_s FROM stored_steps ORDER BY ALL"
    return [tuple(row.values()) for row in Query.live(Path(folder), Config()).rows(sql)]


def heed_ctrl_c():
    """A test runner in the background ignores the signal, and so do its children."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


class Killed(BaseException):
    """No handler in ciquery catches it, so the files stay as `kill -9` would leave them."""


def fail_at(patch, count, error):
    """Raise at the count-th thing that is done to a file."""
    calls = itertools.count()

    def wrap(function):
        def wrapped(*arguments):
            if next(calls) >= count:
                raise error
            return function(*arguments)

        return wrapped

    for module, name in ((committing, "_replace"), (committing, "_flush"), (parquet, "write")):
        patch.setattr(module, name, wrap(getattr(module, name)))
