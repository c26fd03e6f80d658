"""Azure Pipelines' JSON to rows. Nothing here touches the network."""

import json
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from ciquery.core.times import SECOND, parse_ms, seconds_between
from ciquery.model.rows import Job, Json, Result, Run, Step
from ciquery.providers.github.rows import MERGE_QUEUE_BRANCH
from ciquery.providers.values import ShapeError, attempt_number, count, expecting, identifier, message, text

Row = TypeVar("Row", bound=Result)
OUTCOMES = {
    **dict.fromkeys(("succeeded", "partiallySucceeded", "succeededWithIssues"), "success"),
    **dict.fromkeys(("canceled", "abandoned"), "cancelled"),
    "failed": "failure",
    "skipped": "skipped",
}
EVENTS = {"pullRequest": "pull_request", "schedule": "schedule", "scheduleForced": "schedule", "manual": "manual"}
EVENTS |= dict.fromkeys(("individualCI", "batchedCI"), "push")
FINALISING_TIME = 60 * SECOND
"""A build finishes a little after its timeline's last change. Any later, and it was re-run since."""
_TIMEOUT = re.compile(r"ran longer than the maximum time of (\d+) minutes?")
_LOST_AGENT = "stopped hearing from agent"
_CHECKOUT_REF = re.compile(r"^((?:Post-job: )?Checkout \S+?)@\S+")
_PSEUDO_JOBS = ("finalize build", "report build status")


class Location(NamedTuple):
    server: str
    """The host and the organisation."""
    organisation: str
    project: str


def locate(link: str) -> Location:
    """Reads from a link which project it belongs to."""
    url = urlsplit(identifier(link))
    host = url.hostname or ""
    *folders, project = [unquote(part) for part in url.path.split("/_")[0].split("/") if part]
    if host.endswith(".visualstudio.com"):
        host, folders = "dev.azure.com", [host.split(".")[0]]
    return Location(server="/".join([host, *folders]).lower(), organisation=folders[-1], project=project)


def _outcome(state: str | None, result: str | None) -> str:
    return OUTCOMES.get(result or "", "unknown") if state == "completed" else "running"


def _branch(ref: Any) -> str | None:
    return text(re.sub(r"^refs/(heads|tags)/", "", ref or ""))


def _parameters(build: Json) -> Json:
    try:
        return dict(json.loads(build.get("parameters") or "{}"))
    except (TypeError, ValueError):
        return {}


def build_row(build: Json, default_url: str = "") -> Run:
    """Turns a build into a run without jobs. `default_url` locates a build that has no link of its own."""
    with expecting("An Azure build"):
        link = text(((build.get("_links") or {}).get("web") or {}).get("href"))
        server, organisation, linked_project = locate(build.get("url") or link or default_url or build["url"])
        project = build.get("project") or {}
        trigger = build.get("triggerInfo") or {}
        repository = build.get("repository") or {}
        parameters = _parameters(build)
        repo = text(repository.get("id")) if repository.get("type") == "GitHub" else None
        event = EVENTS.get(build.get("reason") or "", "other")
        branch = head_branch = _branch(build.get("sourceBranch"))
        sha = text(build.get("sourceVersion"))
        pr_number = None
        pull_ref = re.fullmatch(r"refs/pull/(\d+)/\w+", head_branch or "")
        if event == "pull_request" or pull_ref:
            pr_number = trigger.get("pr.number") or (pull_ref and pull_ref[1])
            branch = _branch(parameters.get("system.pullRequest.targetBranch"))
            head_branch = _branch(trigger.get("pr.sourceBranch") or parameters.get("system.pullRequest.sourceBranch"))
            # sourceVersion is a throw-away merge commit, which must not pass for the pull request's own.
            sha = text(trigger.get("pr.sourceSha") or parameters.get("system.pullRequest.sourceCommitId"))
        if queued := MERGE_QUEUE_BRANCH.match(head_branch or ""):
            event = "merge_queue"
            branch = queued[1]
            pr_number = pr_number or queued[2]
        queued_at, started_at = parse_ms(build["queueTime"]), parse_ms(build.get("startTime"))
        outcome = _outcome(build.get("status"), build.get("result"))
        finished_at = None if outcome == "running" else parse_ms(build.get("finishTime"))
        changed_at = parse_ms(build.get("lastChangedDate"))
        validation_errors = [
            check.get("message") for check in build.get("validationResults") or () if check.get("result") == "error"
        ]
        return Run(
            "azure",
            server,
            identifier(build["id"]),
            source=f"{organisation}/{text(project.get('name')) or linked_project}",
            source_id=text(project.get("id")),
            repo=repo,
            repo_url=repo and f"https://github.com/{repo}",
            pipeline_id=identifier(build["definition"]["id"]),
            pipeline=text(build["definition"].get("name")),
            event=event,
            trigger=text(build.get("reason")),
            branch=branch,
            head_branch=head_branch,
            sha=sha,
            pr_number=count(pr_number) if pr_number else None,
            title=text(trigger.get("pr.title") or (trigger.get("ci.message") or "").partition("\n")[0]),
            url=link,
            pool=text((build.get("queue") or {}).get("name")),
            pool_id=text((build.get("queue") or {}).get("id")),
            error=message(validation_errors),
            jobless=bool(validation_errors) and outcome == "failure",
            never_started=outcome == "cancelled" and started_at is None,
            reported_outcome=outcome,
            conclusion=None if outcome == "running" else text(build.get("result")),
            reported_created_at=queued_at,
            reported_started_at=started_at,
            reported_finished_at=finished_at,
            reported_queue_s=(seconds_between(queued_at, started_at) or 0.0) if queued_at and started_at else None,
            updated_at=max(filter(None, (changed_at, finished_at, started_at)), default=None),
        )


def _with_result(row: Row, record: Json) -> Row:
    """Fills in the outcome, error and times of a job or step from its timeline record, and returns it."""
    row.outcome = _outcome(record.get("state"), record.get("result"))
    row.conclusion = text(record.get("result"))
    errors = [issue.get("message") for issue in record.get("issues") or () if issue.get("type", "error") == "error"]
    row.error = message(errors) if errors else None
    row.started_at, row.finished_at = parse_ms(record.get("startTime")), parse_ms(record.get("finishTime"))
    if row.outcome not in ("skipped", "running") and row.conclusion != "abandoned":
        row.duration_s = seconds_between(row.started_at, row.finished_at)
    return row


def _step_rows(tasks: list[Json]) -> list[Step]:
    """Turns a job's task records into steps. They keep Azure's numbers if each has one of its own."""
    tasks.sort(key=lambda task: (task.get("order") or 0, task.get("startTime") or "", task["id"]))
    orders = [task.get("order") for task in tasks]
    numbers = orders if None not in orders and len(set(orders)) == len(orders) else range(1, len(tasks) + 1)
    steps = []
    for number, task in zip(numbers, tasks, strict=True):
        name = text(task["name"]) or "(unnamed)"
        steps.append(_with_result(Step(number=count(number), step=_CHECKOUT_REF.sub(r"\1", name), raw_step=name), task))
    return steps


def _job_row(record: Json, name: str, tasks: list[Json], build_url: str | None, names_agents: bool) -> Job:
    """Turns a job's record into a row. `names_agents` says whether this timeline names agents at all."""
    job = _with_result(Job(job_id=identifier(record["id"]), job=name, steps=_step_rows(tasks)), record)
    job.job_ref = text(record.get("identifier"))
    job.attempt = attempt_number(record.get("attempt"))
    job.url = build_url and f"{build_url}&view=logs&j={job.job_id}"
    # Azure files some fatal news, such as a withdrawn agent, as a warning.
    job_messages = message([issue.get("message") for issue in record.get("issues") or ()]) or ""
    timeout = _TIMEOUT.search(job_messages)
    job.timeout_s = int(timeout[1]) * 60.0 if timeout else None
    job.timed_out = job.outcome in ("cancelled", "failure") and bool(timeout or _LOST_AGENT in job_messages)
    if job.timed_out or job.outcome == "failure":
        task_error = next((step.error for step in job.steps if step.outcome == "failure"), None)
        job.outcome = "failure"
        job.error = job.error or task_error or job_messages or None
        # A task's log is much shorter than its job's.
        failed = [task for task in tasks if task.get("result") in ("failed", "canceled") and task.get("log")]
        logged = failed[0] if len(failed) == 1 else record
        job.log_ref = text((logged.get("log") or {}).get("id"))
    job.runner = text(record.get("workerName"))
    job.pool_id = text(record.get("queueId") or None)
    job.pool = job.pool_id and f"queue {job.pool_id}"
    if job.outcome not in ("skipped", "running"):
        # An agentless job, such as a manual validation, only waits.
        seems_to_have_run = job.outcome != "cancelled" or bool(tasks)
        job.had_runner = bool(job.runner) or (not names_agents and seems_to_have_run)
    return job


def _job_records(timeline: Json) -> list[Json]:
    jobs = [record for record in timeline["records"] or () if record.get("type") == "Job"]
    return [job for job in jobs if (job.get("name") or "").lower() not in _PSEUDO_JOBS]


def _job_names(jobs: list[Json], records: dict[str, Json]) -> list[str]:
    """Returns each job's name. One that several jobs share gets its stage in front, then its phase.

    A skipped phase without a job counts as a namesake, so that a job keeps its name whichever stages are skipped.
    """
    with_jobs = {job.get("parentId") for job in jobs}
    skipped = [
        record.get("name")
        for record in records.values()
        if (record.get("type"), record.get("result")) == ("Phase", "skipped") and record["id"] not in with_jobs
    ]
    names = [text(job["name"]) or "(unnamed)" for job in jobs]
    phases = [records.get(job.get("parentId") or "", {}) for job in jobs]
    stages = [records.get(phase.get("parentId") or "", {}) for phase in phases]
    for parents in (stages, phases):
        uses = Counter([*names, *skipped])
        for index, (job, parent) in enumerate(zip(jobs, parents, strict=True)):
            if uses[names[index]] > 1 and parent.get("name") not in (None, "__default", job["name"]):
                names[index] = f"{text(parent['name'])} / {names[index]}"
    return names


def job_rows(timeline: Json, build_url: str | None) -> list[Job]:
    with expecting("An Azure timeline"):
        records = {record["id"]: record for record in timeline["records"] or ()}
        tasks = defaultdict(list)
        for record in records.values():
            if record.get("type") == "Task":
                tasks[record.get("parentId")].append(record)
        jobs = _job_records(timeline)
        names = _job_names(jobs, records)
        names_agents = any("workerName" in record for record in records.values())
        return [
            _job_row(job, name, tasks[job["id"]], build_url, names_agents)
            for job, name in zip(jobs, names, strict=True)
        ]


def earlier_timelines(timeline: Json) -> set[str]:
    """The ids of the timelines that hold the earlier attempts of this timeline's jobs."""
    with expecting("An Azure timeline"):
        attempts = (earlier for job in _job_records(timeline) for earlier in job.get("previousAttempts") or ())
        return {identifier(earlier["timelineId"]) for earlier in attempts}


def vouch_for_jobs(run: Run, timeline: Json, until: int | None) -> None:
    """Notes what a build's own timeline proves of the job list. Call it only if the jobs have all finished."""
    with expecting("An Azure timeline"):
        earlier_tries = sum(len(job.get("previousAttempts") or ()) for job in _job_records(timeline))
        # A skipped phase has no job record, and its job must not seem to have left the pipeline.
        phases = [record for record in timeline["records"] or () if record.get("type") == "Phase"]
        skipped = sorted({text(phase["name"]) or "" for phase in phases if phase.get("result") == "skipped"})
    run.listed_attempts = list(range(1, max((job.attempt for job in run.jobs), default=1) + 1))
    run.jobs_expected = len(run.jobs) + earlier_tries
    run.skipped_groups = skipped or None
    run.details_until = until


def timeline_row(timeline: Json) -> Run:
    """A saved timeline, as a run known only from its jobs."""
    with expecting("An Azure timeline"):
        records = timeline["records"] or []
        links = [timeline.get("url"), *((record.get("log") or {}).get("url") for record in records)]
        matches = (re.match(r"(.+)/_apis/build/builds/(\d+)/", text(link) or "", re.IGNORECASE) for link in links)
        match = next(filter(None, matches), None)
        if not match:
            raise ShapeError("An Azure timeline has no url, so its build is not known.")
        server, organisation, project = locate(match[1])
        url = f"{match[1]}/_build/results?buildId={match[2]}"
        run = Run("azure", server, match[2], source=f"{organisation}/{project}", source_id=project, url=url)
        run.jobs = job_rows(timeline, url)
        is_of_earlier_attempt = len(records) <= 1 or any(record["id"] == timeline.get("id") for record in records)
        if not is_of_earlier_attempt and all(record.get("state") == "completed" for record in records):
            stamps = [timeline.get("lastChangedOn"), *(record.get("finishTime") for record in records)]
            last_change = max(filter(None, map(parse_ms, stamps)), default=None)
            vouch_for_jobs(run, timeline, last_change and last_change + FINALISING_TIME)
        return run
