"""GitHub's JSON to rows. Nothing here touches the network."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from ciquery.core.times import parse_ms, seconds_between
from ciquery.core.titles import commit_title
from ciquery.model.rows import Job, Json, Run, Step
from ciquery.providers.values import attempt_number, count, expecting, identifier, message, text

OUTCOMES = {
    "success": "success",
    "cancelled": "cancelled",
    **dict.fromkeys(("failure", "timed_out", "startup_failure"), "failure"),
    **dict.fromkeys(("skipped", "neutral", "stale", "action_required"), "skipped"),
}
EVENTS = {"push": "push", "merge_group": "merge_queue", "schedule": "schedule", "workflow_dispatch": "manual"}
EVENTS |= dict.fromkeys(("pull_request", "pull_request_target"), "pull_request")
SHORTEST_TIMEOUT_S = 50
"""A timeout is at least a minute, so a job that was cancelled sooner needs no look at its annotations."""
GIVES_UP_S = (600, 1800)
"""GitHub gives up on finding one of its own runners after about 15 minutes, and only the annotation says so."""
_CLI_FIELDS = {"attempt": "run_attempt", "workflowDatabaseId": "workflow_id"}
MERGE_QUEUE_BRANCH = re.compile(r"gh-readonly-queue/(.+)/pr-(\d{1,12})-\w+")
_TIMEOUT = re.compile(
    r"exceeded the maximum execution time(?! while awaiting)"
    r"(?: of (?:(\d+) minutes?|(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?))?"
)


def _outcome(item: Json) -> str:
    if item.get("status", "completed") != "completed":
        return "running"
    return OUTCOMES.get(item.get("conclusion") or "", "unknown")


def locate(item: Json, default_server: str = "github.com") -> tuple[str, str | None]:
    """The server and the owner/repo that an object's own links name."""
    for key in ("html_url", "url", "run_url", "issue_url"):
        url = urlsplit(item.get(key) or "")
        if match := re.search(r"([^/]+/[^/]+)/(?:actions|pull|issues|runs|blob)/", url.path):
            return identifier(url.hostname or default_server).removeprefix("api."), text(match[1])
    return default_server, None


def _own_pull_request(run: Json) -> Json:
    """The list can also name pull requests that other repositories opened from this branch."""
    repository_id = (run.get("repository") or {}).get("id")
    bases = [((pull.get("base") or {}).get("repo") or {}, pull) for pull in run.get("pull_requests") or ()]
    own = [pull for base, pull in bases if base.get("id", repository_id) == repository_id]
    return own[0] if len(own) == 1 else {}


def title_of(commit_message: Any) -> str | None:
    return message([commit_title(text(commit_message))])


def run_row(run: Json, default_server: str = "github.com") -> Run:
    with expecting("A GitHub run"):
        server, linked_name = locate(run, default_server)
        repository = run.get("repository") or {}
        source = text(repository.get("full_name")) or linked_name
        event = EVENTS.get(run["event"], "other") if run.get("event") else None
        branch = head_branch = text(run.get("head_branch"))
        number = None
        if event == "pull_request":
            pull = _own_pull_request(run)
            branch, number = text((pull.get("base") or {}).get("ref")), pull.get("number")
        elif event == "merge_queue":
            queued = MERGE_QUEUE_BRANCH.fullmatch(head_branch or "")
            branch, number = queued.groups() if queued else (None, None)
        elif (run.get("head_repository") or repository).get("id") != repository.get("id"):
            branch = None
        if (created_at := parse_ms(run["created_at"])) is None:
            raise ValueError("created_at is empty")
        attempt = attempt_number(run["run_attempt"]) if "run_attempt" in run else None
        return Run(
            "github",
            server,
            identifier(run["id"]),
            source=source,
            source_id=text(repository.get("id")),
            repo=source,
            repo_url=source and f"https://{server}/{source}",
            pipeline_id=text(run.get("workflow_id")),
            pipeline=text(run.get("name")),
            pipeline_path=text(run.get("path")),
            event=event,
            trigger=text(run.get("event")),
            branch=branch,
            head_branch=head_branch,
            head_repo_id=text((run.get("head_repository") or {}).get("id")) if event == "pull_request" else None,
            sha=text(run.get("head_sha")),
            pr_number=None if number is None else count(number),
            title=text(run.get("display_title")),
            commit_title=title_of((run.get("head_commit") or {}).get("message")) if event != "pull_request" else None,
            url=text(run.get("html_url")),
            reported_attempt=attempt or 1,
            reported_outcome=_outcome(run),
            conclusion=text(run.get("conclusion")),
            reported_created_at=created_at,
            reported_started_at=parse_ms(run.get("run_started_at")),
            updated_at=parse_ms(run.get("updated_at")),
            jobless=(attempt or 1) == 1 and run.get("conclusion") in ("action_required", "startup_failure"),
            never_started=run.get("conclusion") == "skipped",
        )


def _step_row(step: Json) -> Step:
    name = text(step["name"]) or "(unnamed)"
    row = Step(number=count(step["number"]), step=name, raw_step=name, is_group=name.startswith("Parallel group"))
    row.outcome, row.conclusion = _outcome(step), text(step.get("conclusion"))
    row.started_at, row.finished_at = parse_ms(step.get("started_at")), parse_ms(step.get("completed_at"))
    if row.conclusion and row.outcome not in ("skipped", "running"):
        row.duration_s = seconds_between(row.started_at, row.finished_at)
    return row


def pool_name(labels: Any) -> str | None:
    names = {name for name in map(text, labels or ()) if name and not name.startswith("JobId=")}
    return ", ".join(sorted(names)) or None


def job_row(job: Json) -> Job:
    with expecting("A GitHub job"):
        row = Job(job_id=identifier(job["id"]), job=text(job["name"]) or "(unnamed)", url=text(job.get("html_url")))
        row.outcome, row.conclusion, row.pool = _outcome(job), text(job.get("conclusion")), pool_name(job.get("labels"))
        row.attempt, row.timed_out = attempt_number(job.get("run_attempt")), row.conclusion == "timed_out" or None
        created_at, started_at, finished_at = map(parse_ms, map(job.get, ("created_at", "started_at", "completed_at")))
        row.created_at, row.started_at, row.finished_at = created_at, started_at, finished_at
        row.carried_over = bool(row.attempt > 1 and created_at and finished_at and finished_at < created_at)
        row.runner = text(name) if isinstance(name := job.get("runner_name"), str) else None
        row.steps = [_step_row(step) for step in job.get("steps") or ()]
        is_cut_off = row.outcome == "cancelled" or (row.outcome == "failure" and "runner_name" in job)
        # Some collectors drop the runner. A job that never got one starts when it is created, or when it ends.
        has_started = (
            "runner_name" not in job and bool(created_at and started_at) and started_at not in (created_at, finished_at)
        )
        is_on_runner = bool(row.steps or row.runner or job.get("runner_id")) or has_started
        is_posted_check = "runner_name" in job and job.get("labels") == []  # An action can add its own to a run.
        if row.outcome not in ("skipped", "running"):
            row.had_runner = is_on_runner or not (is_cut_off or is_posted_check)
            row.duration_s = seconds_between(started_at, finished_at) if row.had_runner else None
        if created_at and started_at and is_on_runner and row.outcome != "skipped":
            row.queue_s = (
                None if (finished_at or created_at) < created_at else seconds_between(created_at, started_at) or 0.0
            )
        check_run = re.search(r"/check-runs/(\d+)$", job.get("check_run_url") or "")
        waited_s = 0 if row.had_runner else seconds_between(created_at, finished_at) or 0
        may_be_dropped = GIVES_UP_S[0] <= waited_s <= GIVES_UP_S[1] and "self-hosted" not in (row.pool or "")
        may_have_timed_out = (row.duration_s or 0) >= SHORTEST_TIMEOUT_S
        if row.outcome == "failure" or (row.outcome == "cancelled" and (may_have_timed_out or may_be_dropped)):
            row.error_ref = check_run[1] if check_run else None
        return row


def run_of_job(job: Json) -> Run:
    """The little that a job says of its run."""
    with expecting("A GitHub job"):
        server, source = locate(job)
        run = Run("github", server, identifier(job["run_id"]), source=source, repo=source, jobs=[job_row(job)])
        run.pipeline, run.head_branch, run.sha = map(text, map(job.get, ("workflow_name", "head_branch", "head_sha")))
        run.repo_url = source and f"https://{server}/{source}"
        run.url = source and f"{run.repo_url}/actions/runs/{run.run_id}"
        return run


def finished_attempts(jobs: list[Job]) -> list[int]:
    return sorted({job.attempt for job in jobs} - {job.attempt for job in jobs if job.outcome == "running"})


def with_annotations(job: Job, annotations: list[Json]) -> Job:
    """The job with its error message. Only that message tells a timeout from a person's cancel."""
    with expecting("A GitHub annotation"):
        lines = [note.get("message") for note in annotations if note.get("annotation_level", "failure") == "failure"]
        lines.sort(key=lambda line: not _TIMEOUT.search(line or ""))
        job = replace(job, error=message(lines), error_checked=True, steps=[])
    if timeout := _TIMEOUT.search(job.error or ""):
        seconds = sum(int(part or 0) * unit for part, unit in zip(timeout.groups(), (60, 3600, 60, 1), strict=True))
        job.outcome, job.timed_out, job.timeout_s = "failure", True, float(seconds) or None
    return job


def from_gh_cli(view: Json) -> list[Run]:
    """Output of `gh run view --json` or `gh run list --json`, which renames the API's fields."""
    with expecting("Output of `gh run`"):
        jobs = view.get("jobs") or []
        link = view.get("url") or next((job["url"] for job in jobs if job.get("url")), "")
        linked_id = re.search(r"/actions/runs/(\d+)", link)
        if not linked_id:
            raise KeyError("url")
        run = _from_cli(view) | {"run_started_at": view.get("startedAt")}
        run |= {"id": linked_id[1], "html_url": link[: linked_id.end()], "name": view.get("workflowName")}
        # gh does not say in which attempt a job ran, so without the run's attempt the first is all that can be meant.
        attempt = attempt_number(view.get("attempt"))
        rows = [run_row(run)] if {"createdAt", "status", "conclusion"} <= view.keys() else []
        shared = {"run_id": run["id"], "run_attempt": attempt, "workflow_name": run["name"], "url": link}
        for job in jobs:
            steps = [_from_cli(step) for step in job.get("steps") or ()]
            fields = {"id": job["databaseId"], "html_url": job.get("url"), "steps": steps}
            rows.append(run_of_job(_from_cli(job) | shared | fields))
        if not rows:
            raise KeyError("createdAt, status and conclusion, or jobs")
        if "attempt" in view:
            rows[0].listed_attempts = finished_attempts([job for row in rows for job in row.jobs])
        return rows


def _from_cli(item: Json) -> Json:
    return {_CLI_FIELDS.get(name) or re.sub("[A-Z]", r"_\g<0>", name).lower(): value for name, value in item.items()}


def pipeline_entry(workflow: Json, server: str) -> tuple[str, Json]:
    with expecting("A GitHub workflow"):
        entry: Json = {"name": text(workflow["name"]), "path": text(workflow.get("path"))}
        entry |= dict.fromkeys(("seen_at", "changed_at"), parse_ms(workflow.get("updated_at")))
        entry["is_disabled"] = (workflow.get("state") or "active") != "active"
        return f"github:{server}:{identifier(workflow['id'])}", entry
