"""Makes weekly reports, and checks them against the raw JSON with code that shares nothing with ciquery.

Usage: python -m benchmarks.audit FOLDER [HISTORY:WEEK...], where FOLDER has a folder of saved runs and jobs for each
history. It exits 1 if anything is wrong.
"""

import gzip
import html
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median

from benchmarks.measure import new_facts

WEEKS = {
    "vllm-ascend": ("2026-W09", "2026-W12", "2026-W13", "2026-W16"),
    "sglang": ("2026-W06", "2026-W08", "2026-W09"),
    "tilelang-ascend": ("2026-W07", "2026-W12", "2026-W17"),
    "ozone": ("2022-W42", "2022-W51", "2023-W13"),
    "iree": ("2026-W18", "2026-W19"),
}
OF_FAILURES = ("failures", "chronic", "rate", "breakage", "machine", "flaky", "no_start", "infrastructure", "test")
FAILED = ("failure", "timed_out", "startup_failure")
Faults = Iterator[str]


def moment(stamp: str | None) -> datetime | None:
    return datetime.fromisoformat(stamp) if stamp else None


def seconds(item: dict, first: str, last: str) -> float | None:
    return (moment(item[last]) - moment(item[first])).total_seconds() if item.get(first) and item.get(last) else None


def spoken_seconds(text: str) -> float:
    return sum(
        int(count) * {"d": 86400, "h": 3600, "m": 60, "s": 1}[unit]
        for count, unit in re.findall(r"(\d+)([dhms])", text)
    )


def number(text: str) -> int:
    return int(text.replace(",", ""))


def steady(name: str) -> str:
    """Without the shas and versions that change from run to run."""
    return re.sub(r"<(sha|version)>|\b[0-9a-f]{7,40}\b|\bv\d+(\.\d+)+\w*", "#", name)


def first_sentence(text: str) -> str:
    return re.split(r"\. (?=\w)", text)[0]


def items_in(path: Path) -> Iterator[dict]:
    """The runs and jobs of a file that has one document to a line: an item, a page of them, or a list of pages."""
    for line in (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).splitlines():
        for page in content if isinstance(content := json.loads(line), list) else [content]:
            yield from page.get("workflow_runs", page.get("jobs", [page]))


class Raw:
    def __init__(self, folder: Path) -> None:
        self.runs: dict[str, dict] = {}
        jobs = {}
        for path in folder.glob("*.json*"):
            for item in items_in(path):
                if "run_id" in item:
                    jobs[item["id"]] = item
                else:
                    self.runs[str(item["id"])] = item
        self.jobs, seen = defaultdict(list), set()
        for job in sorted(jobs.values(), key=lambda job: job.get("run_attempt", 1)):
            # A re-run lists the jobs that it did not run again once more.
            if (key := (job["run_id"], job["name"], job.get("started_at"))) not in seen:
                seen.add(key)
                self.jobs[str(job["run_id"])].append(job)

    def between(self, start: datetime, end: datetime) -> list[str]:
        return [key for key, run in self.runs.items() if start <= moment(run["created_at"]) < end]

    def named(self, run_ids: list[str], names: list[str]) -> list[dict]:
        """A job may have got a prefix since, and a group of shards has no number."""
        names = [steady(name) for name in names]

        def fits(name: str) -> bool:
            return any(own == name or own.endswith(f" / {name}") for own in names)

        return [job for key in run_ids for job in self.jobs[key] if fits(steady(job["name"]))]


def check_failures(raw: Raw, finding: dict, in_period: list[str]) -> Faults:
    ids, text = finding["run_ids"], finding["text"]
    is_of_job = bool(finding["jobs"])
    for key in ids:
        jobs = raw.named([key], finding["jobs"]) if is_of_job else raw.jobs[key]
        results = {job["conclusion"] for job in jobs} | (set() if is_of_job else {raw.runs[key]["conclusion"]})
        if not results & {*FAILED, *(["cancelled"] if "passed none" in text else [])}:
            yield f"run {key} does not show it"
    if finding["runs_failed"] > sum(raw.runs[key]["conclusion"] != "success" for key in ids):
        yield "runs_failed counts runs that passed"
    own = [key for key in in_period if raw.runs[key]["name"] in finding["pipelines"]]
    if found := re.search(
        r"(?:fail(?:ed|ing) (?:all|([\d,]+) of)|failing|failed(?= [\d,]+ runs in a row)) ([\d,]+) (tries|[a-z ]*runs)",
        first_sentence(text),
    ):
        failed, total = number(found[1] or found[2]), number(found[2])
        if found[3] == "tries":
            counted = sum(job["conclusion"] in FAILED for job in raw.named(ids, finding["jobs"]))
            tries = sum(job["conclusion"] in (*FAILED, "success") for job in raw.named(own, finding["jobs"]))
        else:
            counted, tries = len(ids), min(total, len(own))
        if counted != failed or (finding["state"] != "ended" and tries != total):
            yield f"the data have {counted} of {tries}"
    if is_of_job and (found := re.search(r"eased lately, to ([\d,]+) of the last ([\d,]+)", text)):
        tried = [job for job in raw.named(own, finding["jobs"]) if job["conclusion"] in (*FAILED, "success")]
        tried.sort(key=lambda job: (raw.runs[str(job["run_id"])]["created_at"], job.get("run_attempt", 1)))
        if sum(job["conclusion"] in FAILED for job in tried[-number(found[2]) :]) != number(found[1]):
            yield "its newest tries do not show that it has eased so"
    found = re.search(r"(?:failed in|hit) (?:all )?([\d,]+)(?: of [\d,]+)? (?:known )?runs", text)
    if found and number(found[1]) != len(ids):
        yield f"it has {len(ids)} runs"
    if found := re.search(
        r"([\d,]+) (?:more runs?|of the [\d,]+ known runs) [wc]ould have passed", finding["gain"] or ""
    ):
        blamed = raw.named(ids, finding["jobs"] + finding["symptom_jobs"] + finding["leading_jobs"])
        # A blocker names a group of shards, which the data do not have.
        hit = {str(job["run_id"]) for job in blamed if job["conclusion"] != "success"} or set(ids)
        if number(found[1]) > sum(raw.runs[key]["conclusion"] in FAILED for key in hit):
            yield "its gain is more than the runs that it failed"


def wait_of(job: dict) -> float | None:
    """A job that never got a runner waited until it was given up, after a day."""
    if job["conclusion"] == "cancelled" and (whole := seconds(job, "created_at", "completed_at") or 0) >= 86_100:
        return whole
    never_ran = job["conclusion"] == "skipped" or (
        job["conclusion"] == "cancelled" and job["started_at"] in (job.get("created_at"), job["completed_at"])
    )
    return None if never_ran or (wait := seconds(job, "created_at", "started_at")) is None or wait < 0 else wait


def check_waits(raw: Raw, finding: dict, in_period: list[str]) -> Faults:
    for key in finding["run_ids"]:
        if finding["kind"] == "queue" and max((wait_of(job) or 0 for job in raw.jobs[key]), default=0) < 900:
            yield f"no job of run {key} waited long"
    own = [key for key in in_period if raw.runs[key]["name"] in finding["pipelines"]]
    pools = {frozenset(pool.lower().split(", ")) for pool in finding["pools"]}
    jobs = [job for key in own for job in raw.jobs[key] if frozenset(map(str.lower, job["labels"])) in pools]
    waits = [wait for job in jobs or raw.named(own, finding["leading_jobs"]) if (wait := wait_of(job)) is not None]
    found = re.search(r"waited a median of (\w+)", finding["text"])
    if found and (not waits or abs(median(waits) / spoken_seconds(found[1]) - 1) > 0.1):
        yield f"the median wait is {median(waits) if waits else None} s"
    found = re.search(r"waited 15 minutes or more for .* in ([\d,]+) of ([\d,]+) tries", finding["text"])
    counts = sum(wait >= 900 for wait in waits), len(waits)
    if found and any(abs(count / number(told) - 1) > 0.1 for count, told in zip(counts, found.groups(), strict=True)):
        yield "the data have {} of {}".format(*counts)


def check_duration(raw: Raw, finding: dict) -> Faults:
    if not (found := re.search(r"got (?:slower|quicker) on [^,]*, from \w+ to (\w+)", finding["text"])):
        return
    jobs = [job for job in raw.named(finding["run_ids"], finding["leading_jobs"][:1]) if job["conclusion"] == "success"]
    if step := re.match(r"The step “(.*?)”", finding["subject"]):
        jobs = [one for job in jobs for one in job["steps"] if one["name"] == step[1]]
    times = [seconds(job, "started_at", "completed_at") for job in jobs]
    if not finding["leading_jobs"]:
        ends = ((raw.runs[key], max(job["completed_at"] or "" for job in raw.jobs[key])) for key in finding["run_ids"])
        times = [seconds(run | {"end": end}, "created_at", "end") for run, end in ends]
    # One shard that stands for its group has another name in the data, and is not looked up.
    if times and abs(median(times) / spoken_seconds(found[1]) - 1) > 0.05:
        yield f"the median of its runs is {median(times)} s"


def check_finding(raw: Raw, finding: dict, start: datetime, end: datetime) -> Faults:
    ids = finding["run_ids"]
    if not ids or any(key not in raw.runs or moment(raw.runs[key]["created_at"]) >= end for key in ids):
        yield "it has no runs, or runs that do not exist by the week's end"
        return
    if not re.search(rf"/runs/({'|'.join(ids)})\b", finding["url"] or ""):
        yield "its link leads to none of its runs"
    since, created = moment(finding["since"]), [moment(raw.runs[key]["created_at"]) for key in ids]
    if since > max(created) + timedelta(days=2) or (finding["state"] == "ongoing" and since >= end):
        yield "it begins after its runs"
    if finding["state"] == "new" and since < start - timedelta(weeks=1):
        yield "it is called new, but is old"
    told = re.search(r"(?:since(?: at least)?|(?:broke|slower) on) (\d+ [A-Z][a-z]+)", finding["text"])
    if told and finding["state"] != "ended" and told[1] != f"{since.day} {since:%B}":
        yield f"its date is not {since:%d %B}"
    if finding["kind"] in OF_FAILURES:
        yield from check_failures(raw, finding, raw.between(start, end))
    elif finding["kind"] in ("queue", "outage"):
        yield from check_waits(raw, finding, raw.between(start, end))
    elif finding["kind"] in ("slowdown", "speedup"):
        yield from check_duration(raw, finding)


def check_reasons(raw: Raw, page: str, start: datetime, end: datetime) -> Faults:
    runs = [raw.runs[key] for key in raw.between(start, end)]
    jobs = [job for run in runs for job in raw.jobs[str(run["id"])]]
    days = defaultdict(set)
    for key in raw.between(start - timedelta(weeks=11), end):
        for job in (
            job
            for job in raw.jobs[key]
            if job["conclusion"] == "success" and (seconds(job, "started_at", "completed_at") or 0) > 60
        ):
            days[raw.runs[key]["name"], raw.runs[key]["event"], job["name"]].add(raw.runs[key]["created_at"][:10])
    is_true = {
        "no run has a complete job list": not jobs,
        "too few pull request runs are known": sum(
            run["event"] == "pull_request" and run["conclusion"] in (*FAILED, "success") for run in runs
        )
        < 4,
        "no wait is known": all(wait_of(job) is None for job in jobs),
        "too little history": max(map(len, days.values()), default=0) < 8,
        "no log was read": True,  # These histories have no logs,
        "no job's limit is known": True,  # and no workflow files.
    }
    for line in re.findall(r"Not checked: ([^<]*)", page):
        yield from (f"“{why}” is not true" for why in re.findall(r"\((.*?)\)", line) if not is_true.get(why))


def check_nothing_is_missed(raw: Raw, findings: list[dict], start: datetime, end: datetime) -> Faults:
    """A job does real work if it takes over a minute and does not just wait for others."""
    tries = defaultdict(list)
    for key in raw.between(start, end):
        for job in (job for job in raw.jobs[key] if job["conclusion"] in (*FAILED, "success")):
            tries[raw.runs[key]["name"], steady(job["name"])].append(job)
    told = [steady(job) for one in findings for job in (*one["jobs"], *one["symptom_jobs"])]
    for (pipeline, name), jobs in tries.items():
        is_work = median(seconds(job, "started_at", "completed_at") or 0 for job in jobs) > 60 and "wait" not in name
        mostly_fails = len(jobs) >= 20 and sum(job["conclusion"] in FAILED for job in jobs) > len(jobs) / 2
        if is_work and mostly_fails and not any(own == name or own.endswith(f" / {name}") for own in told):
            yield f"{name} in {pipeline} failed most of {len(jobs)} tries, and is not told"


def audit(raw: Raw, folder: Path) -> tuple[int, list[str]]:
    """How many findings the report has, and its faults."""
    results = json.loads((folder / "report.json").read_bytes())
    start, end = moment(results["start"]), moment(results["end"])
    findings = results["findings"] + results["more_findings"]
    faults = [f"{one['text']} But {fault}." for one in findings for fault in check_finding(raw, one, start, end)]
    faults += check_reasons(raw, html.unescape((folder / "report.html").read_text(encoding="utf-8")), start, end)
    return len(findings), faults + list(check_nothing_is_missed(raw, findings, start, end))


def ciquery(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "ciquery", *map(str, arguments)], check=True, capture_output=True)


if __name__ == "__main__":
    chosen, wrong = defaultdict(list), 0
    for name, _, week in (argument.partition(":") for argument in sys.argv[2:]):
        chosen[name].append(week)
    for name, weeks in (chosen or WEEKS).items():
        with tempfile.TemporaryDirectory() as scratch, new_facts():
            (config := Path(scratch, "ciquery.toml")).touch()
            ciquery("import", Path(sys.argv[1], name), "--config", config)
            raw = Raw(Path(sys.argv[1], name))
            for week in weeks:
                ciquery("report", "--week", week, "--config", config)
                count, faults = audit(raw, Path(scratch, "reports", week))
                print(f"{name} {week}: {count} findings, {len(faults)} faults", *faults, sep="\n  ", flush=True)
                wrong += len(faults)
    sys.exit(bool(wrong))
