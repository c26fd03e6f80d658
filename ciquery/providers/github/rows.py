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
# GitHub gives up on finding one of its own runners after about 15 minutes, and only the annotation says so.
MIN_GIVE_UP_S = 600
MAX_GIVE_UP_S = 1800
_CLI_FIELDS = {"attempt": "run_attempt", "workflowDatabaseId": "workflow_id"}
MERGE_QUEUE_BRANCH = re.compile(r"gh-readonly-queue/(.+)/pr-(\d{1,12})-\w+")
_TIMEOUT = re.compile(
    r"exceeded the maximum execution time(?! while awaiting)"
    r"(?: of (?:(\d+) minutes?|(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?))?"
)


def _outcome(item: Json) -> str:
    # A job can keep the status "in_progress" for good, beside its conclusion and its end.
    has_ended = text(item.get("conclusion")) in OUTCOMES and item.get("completed_at")
    if item.get("status", "completed") != "completed" and not has_ended:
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
    """The run's pull request in its own repository, or an empty dict unless there is exactly one.

    The run's list can also name pull requests that other repositories opened from this branch.
    """
    repository_id = (run.get("repository") or {}).get("id")
    bases = [((pull.get("base") or {}).get("repo") or {}, pull) for pull in run.get("pull_requests") or ()]
    pulls_into_repository = [pull for base, pull in bases if base.get("id", repository_id) == repository_id]
    return pulls_into_repository[0] if len(pulls_into_repository) == 1 else {}


def title_of(commit_message: Any) -> str | None:
    return message([commit_title(text(commit_message))])


def run_row(run: Json, default_server: str = "github.com") -> Run:
    with expecting("A GitHub run"):
        server, linked_name = locate(run, default_server)
        repository = run.get("repository") or {}
        source = text(repository.get("full_name")) or linked_name
        event = EVENTS.get(run["event"], "other") if run.get("event") else None
        branch = head_branch = text(run.get("head_branch"))
        pr_number = None
        if event == "pull_request":
            pull = _own_pull_request(run)
            branch = text((pull.get("base") or {}).get("ref"))
            pr_number = pull.get("number")
        elif event == "merge_queue":
            queued = MERGE_QUEUE_BRANCH.fullmatch(head_branch or "")
            branch, pr_number = queued.groups() if queued else (None, None)
        elif (run.get("head_repository") or repository).get("id") != repository.get("id"):
            branch = None  # It is a fork's branch.
        created_at = parse_ms(run["created_at"])
        if created_at is None:
            raise ValueError("created_at is empty")
        attempt = attempt_number(run.get("run_attempt"))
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
            pr_number=None if pr_number is None else count(pr_number),
            title=text(run.get("display_title")),
            commit_title=title_of((run.get("head_commit") or {}).get("message")) if event != "pull_request" else None,
            url=text(run.get("html_url")),
            reported_attempt=attempt,
            reported_outcome=_outcome(run),
            conclusion=text(run.get("conclusion")),
            reported_created_at=created_at,
            reported_started_at=parse_ms(run.get("run_started_at")),
            updated_at=parse_ms(run.get("updated_at")),
            jobless=attempt == 1 and run.get("conclusion") in ("action_required", "startup_failure"),
            never_started=run.get("conclusion") == "skipped",
        )


def _step_row(step: Json) -> Step:
    name = text(step["name"]) or "(unnamed)"
    row = Step(number=count(step["number"]), step=name, raw_step=name, is_group=name.startswith("Parallel group"))
    row.outcome = _outcome(step)
    row.conclusion = text(step.get("conclusion"))
    row.started_at, row.finished_at = parse_ms(step.get("started_at")), parse_ms(step.get("completed_at"))
    if row.conclusion and row.outcome not in ("skipped", "running"):
        row.duration_s = seconds_between(row.started_at, row.finished_at)
    return row


def pool_name(labels: Any) -> str | None:
    """A pool's name, from the labels that a job asks for. A label that names a single job is left out."""
    names = {name for name in map(text, labels or ()) if name and not name.startswith("JobId=")}
    return ", ".join(sorted(names)) or None


def job_row(job: Json) -> Job:
    with expecting("A GitHub job"):
        row = Job(job_id=identifier(job["id"]), job=text(job["name"]) or "(unnamed)", url=text(job.get("html_url")))
        row.outcome = _outcome(job)
        row.conclusion = text(job.get("conclusion"))
        row.pool = pool_name(job.get("labels"))
        row.attempt = attempt_number(job.get("run_attempt"))
        row.timed_out = True if row.conclusion == "timed_out" else None  # Only an annotation can rule it out.
        row.created_at = created_at = parse_ms(job.get("created_at"))
        row.started_at = started_at = parse_ms(job.get("started_at"))
        row.finished_at = finished_at = parse_ms(job.get("completed_at"))
        ended_before_creation = bool(created_at and finished_at and finished_at < created_at)
        row.carried_over = row.attempt > 1 and ended_before_creation
        runner_name = job.get("runner_name")
        row.runner = text(runner_name) if isinstance(runner_name, str) else None
        row.steps = [_step_row(step) for step in job.get("steps") or ()]

        has_runner_field = "runner_name" in job  # Some collectors drop it.
        # A job that never got a runner starts when it is created, or when it ends.
        has_own_start = bool(created_at and started_at) and started_at not in (created_at, finished_at)
        is_on_runner = bool(row.steps or row.runner or job.get("runner_id")) or (has_own_start and not has_runner_field)
        is_cut_off = row.outcome == "cancelled" or (row.outcome == "failure" and has_runner_field)
        is_posted_check = has_runner_field and job.get("labels") == []  # An action can add its own to a run.
        if row.outcome not in ("skipped", "running"):
            row.had_runner = is_on_runner or not (is_cut_off or is_posted_check)
            row.duration_s = seconds_between(started_at, finished_at)
        if created_at and started_at and is_on_runner and row.outcome != "skipped" and not ended_before_creation:
            row.queue_s = seconds_between(created_at, started_at) or 0.0

        check_run = re.search(r"/check-runs/(\d+)$", job.get("check_run_url") or "")
        if check_run and _needs_annotations(row):
            row.error_ref = check_run[1]
        return row


def _needs_annotations(job: Job) -> bool:
    """Whether the job failed, or was cancelled in a way that may hide a timeout or a runner that never came."""
    if job.outcome != "cancelled":
        return job.outcome == "failure"
    if job.had_runner:
        return (job.duration_s or 0) >= SHORTEST_TIMEOUT_S
    waited_s = seconds_between(job.created_at, job.finished_at) or 0
    return MIN_GIVE_UP_S <= waited_s <= MAX_GIVE_UP_S and "self-hosted" not in (job.pool or "")


def run_of_job(job: Json) -> Run:
    """Turns a job into a sighting of its run, with the little that the job says of that run."""
    with expecting("A GitHub job"):
        server, source = locate(job)
        run = Run("github", server, identifier(job["run_id"]), source=source, repo=source, jobs=[job_row(job)])
        run.pipeline = text(job.get("workflow_name"))
        run.head_branch = text(job.get("head_branch"))
        run.sha = text(job.get("head_sha"))
        run.repo_url = source and f"https://{server}/{source}"
        run.url = source and f"{run.repo_url}/actions/runs/{run.run_id}"
        return run


def finished_attempts(jobs: list[Job]) -> list[int]:
    """The attempts of these jobs in which none is still running."""
    return sorted({job.attempt for job in jobs} - {job.attempt for job in jobs if job.outcome == "running"})


def with_annotations(job: Job, annotations: list[Json]) -> Job:
    """The job with its error message. Only that message tells a timeout from a person's cancel."""
    with expecting("A GitHub annotation"):
        lines = [note.get("message") for note in annotations if note.get("annotation_level", "failure") == "failure"]
        lines.sort(key=lambda line: not _TIMEOUT.search(line or ""))
        job = replace(job, error=message(lines), error_checked=True, steps=[])
    if timeout := _TIMEOUT.search(job.error or ""):
        seconds = sum(int(part or 0) * unit for part, unit in zip(timeout.groups(), (60, 3600, 60, 1), strict=True))
        job.outcome = "failure"
        job.timed_out = True
        job.timeout_s = float(seconds) or None
    return job


def from_gh_cli(view: Json) -> list[Run]:
    """Reads the output of `gh run view --json` or `gh run list --json`, which renames the API's fields."""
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
    """Gives the fields of `gh`'s output the names that the API uses."""
    return {_CLI_FIELDS.get(name) or re.sub("[A-Z]", r"_\g<0>", name).lower(): value for name, value in item.items()}


def pipeline_entry(workflow: Json, server: str) -> tuple[str, Json]:
    """Returns the key and the entry under which the cache keeps a listed workflow."""
    with expecting("A GitHub workflow"):
        entry: Json = {"name": text(workflow["name"]), "path": text(workflow.get("path"))}
        entry |= dict.fromkeys(("seen_at", "changed_at"), parse_ms(workflow.get("updated_at")))
        entry["is_disabled"] = (workflow.get("state") or "active") != "active"
        return f"github:{server}:{identifier(workflow['id'])}", entry
