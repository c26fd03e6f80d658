"""Made-up API objects in the providers' own shapes. Times are epoch seconds."""

import itertools
import time
from datetime import UTC, datetime

REPO = "acme/widget"
MONDAY = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
"""The start of 2026-W10."""
HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
_job_ids = itertools.count(40_000_000_000)


def stamp(seconds):
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def repository(repo):
    return {"id": sum(map(ord, repo)), "full_name": repo}


def run(run_id, at=MONDAY, conclusion="success", *, repo=REPO, name="CI", event="push", branch="main", **fields):
    attempt = fields.pop("attempt", 1)
    return {
        "id": run_id,
        "name": name,
        "workflow_id": sum(map(ord, repo + name)),
        "path": f".github/workflows/{name.lower()}.yml",
        "display_title": f"Change {run_id}",
        "event": event,
        "head_branch": branch,
        "head_sha": fields.pop("sha", f"{run_id:07}".ljust(40, "a")),
        "status": "completed" if conclusion else "in_progress",
        "conclusion": conclusion,
        "run_attempt": attempt,
        "created_at": stamp(at),
        "run_started_at": stamp(fields.pop("started", at)),
        "updated_at": stamp(fields.pop("updated", at + 60 * attempt)),
        "html_url": f"https://github.com/{repo}/actions/runs/{run_id}",
        "pull_requests": [],
        "repository": repository(repo),
        "head_repository": repository(repo),
        "actor": {"login": "secret-person"},
        "head_commit": {"author": {"name": "Secret Person", "email": "secret-person@example.com"}},
    } | fields


def job(of, name="build", conclusion="success", steps=(("Compile", 60),), *, at=None, wait=5, attempt=1, **fields):
    """`steps` are (name, seconds) or (name, seconds, conclusion); by default the last ends as the job does."""
    created = int(datetime.fromisoformat(of["created_at"]).timestamp()) if at is None else at
    clock, rows, job_id = created + wait, [], next(_job_ids)
    for number, (step, seconds, *own) in enumerate(steps, 1):
        result = own[0] if own else conclusion if number == len(steps) else "success"
        times = {"started_at": stamp(clock), "completed_at": stamp(clock + seconds) if result else None}
        clock += seconds
        status = "completed" if result else "in_progress"
        rows.append({"name": step, "number": number, "status": status, "conclusion": result, **times})
    repo = of["repository"]["full_name"]
    return {
        "id": job_id,
        "run_id": of["id"],
        "run_attempt": attempt,
        "name": name,
        "workflow_name": of["name"],
        "head_branch": of["head_branch"],
        "head_sha": of["head_sha"],
        "status": "completed" if conclusion else "in_progress",
        "conclusion": conclusion,
        "created_at": stamp(created),
        "started_at": stamp(created + wait),
        "completed_at": stamp(clock) if conclusion else None,
        "html_url": f"https://github.com/{repo}/actions/runs/{of['id']}/job/{job_id}",
        "check_run_url": f"https://api.github.com/repos/{repo}/check-runs/{job_id}",
        "labels": ["linux"],
        "runner_name": "runner-1" if steps else None,
        "steps": rows,
    } | fields


def copy_of(original, attempt, at):
    """What "Re-run failed jobs" makes of a job that it does not run again."""
    return original | {"id": next(_job_ids), "run_attempt": attempt, "created_at": stamp(at)}


def job_list(jobs):
    return {"total_count": len(jobs), "jobs": jobs}


def pull(number, fork, branch, opened, closed=None, base="main", sha="0" * 40):
    times = {"created_at": stamp(opened), "closed_at": stamp(closed), "updated_at": stamp(closed or int(time.time()))}
    head = {"ref": branch, "sha": sha, "repo": fork and repository(fork), "user": {"login": "secret-person"}}
    return {"number": number, "head": head, "base": {"ref": base, "repo": repository(REPO)}, **times}


def timed(lines, at=MONDAY):
    return "".join(f"{precise(at)} {line}\n" for line in lines)


def script_step(output, exit_code=0, script="./ci.sh"):
    echo = [f"##[group]Run {script}", f"\x1b[36;1m{script}\x1b[0m", "shell: /usr/bin/bash -e {0}", "##[endgroup]"]
    return [*echo, *output.splitlines(), *[f"##[error]Process completed with exit code {exit_code}."] * bool(exit_code)]


def job_log(*steps, name="build", at=MONDAY):
    """Text stands for a step that prints it and fails. The first step's own output starts at line 7."""
    lines = [line for step in steps for line in (script_step(step, 1) if isinstance(step, str) else step)]
    tidy = ["Post job cleanup.", "fatal: not a git repository", "Error: no cache saved", "Cleaning up orphan processes"]
    return "\ufeff" + timed(["Current runner version: '2.330.0'", f"Complete job name: {name}", *lines, *tidy], at)


def azure_task(output, exit_code=0, name="Build", script="./ci.sh"):
    echo = ["Task         : Command line", "Script contents:", script, f"{'=' * 26} Starting Command Output {'=' * 27}"]
    end = [f"##[error]Bash exited with code '{exit_code}'."] * bool(exit_code)
    return [f"##[section]Starting: {name}", *echo, *output.splitlines(), *end, f"##[section]Finishing: {name}"]


AZURE_URL = "https://dev.azure.com/acme/widget"


def precise(seconds):
    return None if seconds is None else stamp(seconds).replace("Z", ".0000000Z")


def build(build_id, at=MONDAY, result="succeeded", *, name="Packaging", takes=600, wait=20, **fields):
    return {
        "id": build_id,
        "status": "completed" if result else "inProgress",
        "result": result,
        "queueTime": precise(at),
        "startTime": precise(at + wait),
        "finishTime": precise(at + wait + takes) if result else None,
        "lastChangedDate": precise(at + wait + (takes if result else 0)),
        "url": f"https://dev.azure.com/acme/1234-guid/_apis/build/Builds/{build_id}",
        "_links": {"web": {"href": f"https://dev.azure.com/acme/1234-guid/_build/results?buildId={build_id}"}},
        "definition": {"id": sum(map(ord, name)), "name": name},
        "project": {"id": "1234-guid", "name": "widget"},
        "reason": "individualCI",
        "sourceBranch": "refs/heads/main",
        "sourceVersion": f"{build_id:07}".ljust(40, "a"),
        "queue": {"name": "Hosted"},
        "repository": {"id": REPO, "type": "GitHub"},
        "requestedFor": {"displayName": "Secret Person"},
    } | fields


def record(kind, record_id, name, parent=None, result="succeeded", at=MONDAY, takes=60, error=None, **fields):
    return {
        "type": kind,
        "id": record_id,
        "parentId": parent,
        "name": name,
        "state": "completed" if result else "inProgress",
        "result": result,
        "startTime": precise(at),
        "finishTime": precise(at + takes) if result and at else None,
        "order": 1,
        "attempt": 1,
        "workerName": "agent-7",
        "issues": [{"type": "error", "message": error}] if error else [],
    } | fields


def azure_job(record_id, name="Build", result="succeeded", at=MONDAY, takes=600, parent=None, error=None, **fields):
    task = record("Task", f"{record_id}-task", "Compile", record_id, result, at, takes)
    return [task, record("Job", record_id, name, parent, result, at, takes, error, **fields)]


def timeline(build_id, records, timeline_id="main"):
    url = f"https://dev.azure.com/acme/1234-guid/_apis/build/builds/{build_id}/Timeline/{timeline_id}"
    return {"id": timeline_id, "url": url, "records": records}


def quirks():
    """Runs whose event, `has_details` or `rerun` takes more than one field to tell."""
    carried = run(2, MONDAY + 2)
    jobs = [copy_of(job(carried, "lint"), 1, MONDAY + HOUR), job(carried, "test", at=MONDAY + HOUR)]
    return [
        run(1, MONDAY + 1, "skipped"),
        carried,
        job_list(jobs),
        build(3, MONDAY + 3, "canceled", startTime=None),
        build(4, MONDAY + 4, reason="scheduleForced"),
        build(5, MONDAY + 5, sourceBranch=f"refs/heads/gh-readonly-queue/rel/1/pr-12-{'a' * 40}"),
    ]
