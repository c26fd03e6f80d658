"""A loopback server that speaks both APIs, with their ugly parts. It shares no code with ciquery."""

import base64
import hashlib
import json
import re
import sys
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.payloads import REPO

CUT_CONNECTION, CUT_JSON, HANG = "cut connection", "cut JSON", "hang"
SIGNATURE = "c2lnbmVkLWxpbms"


@dataclass
class Request:
    path: str
    query: dict
    headers: dict
    port: int
    at: float = field(default_factory=time.time)
    status: int = 0


def answer(status, body=None, **headers):
    return status, body, {name.replace("_", "-"): str(value) for name, value in headers.items()}


NOT_FOUND = answer(404, {"message": "Not Found"})


class Providers:
    """Tests change the attributes freely. `fault` sees each request first, and may answer in the server's place."""

    def __init__(self):
        self.runs, self.jobs, self.annotations = {}, {}, {}
        self.workflow_names, self.files, self.comments = {}, {}, []
        self.builds, self.timelines = {}, {}
        self.pull_requests = []
        self.logs, self.storage = {}, None
        """By job id, or by Azure's build and log id. GitHub links to them on `storage`, another such server."""
        self.heads, self.protection, self.rules = {}, {}, {}
        self.tags, self.pulls, self.messages = {}, {}, {}
        """`messages` is the git history: each sha's message, oldest first."""
        self.statuses, self.check_runs, self.disabled = {}, {}, set()
        """By sha, each name's state; by sha, each name's app and conclusion; and the names of workflows."""
        self.repos, self.default_branch = {REPO}, "main"
        self.unindexed = set()
        self.quota = self.remaining = None
        self.reset_at = 0
        self.latency = 0
        self.azure_page = 1000
        self.fault = lambda request: None
        self.log = []
        self.in_flight = self.most_in_flight = 0
        self.lock = threading.RLock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.providers = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        if self.storage:
            self.storage.close()
        self._server.shutdown()
        self._server.server_close()

    def add(self, run, jobs=()):
        with self.lock:
            self.runs[run["id"]], self.jobs[run["id"]] = run, list(jobs)

    def add_build(self, build, timeline=None):
        with self.lock:
            self.builds[build["id"]] = build
            self.timelines[build["id"], None] = timeline

    def limit(self, requests, resets_in=3600):
        self.quota = self.remaining = requests
        self._window_s, self.reset_at = resets_in, int(time.time()) + resets_in

    def asked(self, pattern):
        return [request for request in self.log if re.search(pattern, request.path)]

    def add_log(self, job, text):
        self.storage = self.storage or Providers()
        self.logs[job["id"]] = self.storage.logs[job["id"]] = text if isinstance(text, bytes) else text.encode()

    def _blob(self, request):
        if "authorization" in request.headers or request.query.get("sig") != SIGNATURE:
            return answer(403, b"<Error>AuthenticationFailed</Error>")
        return answer(200, self.logs[int(request.path.removeprefix("/blob/"))])

    def respond(self, request):
        if reply := self.fault(request):
            return reply
        if request.path.startswith("/blob/"):
            return self._blob(request)
        with self.lock:
            if "/_apis/" in request.path:
                return self._azure(request)
            if self.quota and time.time() >= self.reset_at:
                self.limit(self.quota, self._window_s)
            if self.remaining == 0:
                return 403, {"message": "API rate limit exceeded"}, self._rate_headers()
            status, body, headers = self._github(request)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            etag = f'W/"{hashlib.md5(body + request.headers.get("authorization", "").encode()).hexdigest()}"'
            if status == 200 and request.headers.get("if-none-match") == etag:
                status, body = 304, b""
            if self.quota and not (status == 304 and "authorization" in request.headers):
                self.remaining -= 1
            return status, body, headers | {"etag": etag} | self._rate_headers()

    def _rate_headers(self):
        values = {"limit": self.quota, "remaining": self.remaining, "reset": self.reset_at}
        return {f"x-ratelimit-{name}": str(value) for name, value in values.items()} if self.quota else {}

    def _page(self, request, key, items, total=None):
        size, number = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
        headers = {}
        if number * size < len(items):
            headers["link"] = (
                f'<{self.url}{request.path}?{urlencode(request.query | {"page": number + 1})}>; rel="next"'
            )
        page = items[(number - 1) * size : number * size]
        return 200, {"total_count": len(items) if total is None else total, key: page} if key else page, headers

    def _github(self, request):
        if request.path.removeprefix("/repos/") in self.repos:
            return answer(200, {"default_branch": self.default_branch})
        match = re.fullmatch(r"/repos/([^/]+/[^/]+)/(.*)", request.path)
        if not match or match[1] not in self.repos:
            return NOT_FOUND
        repo, path = match.groups()
        if path == "actions/runs":
            return self._list_runs(request, repo)
        if match := re.fullmatch(r"actions/workflows/(\d+)/runs", path):
            return self._list_runs(request, repo, int(match[1]))
        if match := re.fullmatch(r"commits/(\w+)/(status|check-runs)", path):
            return self._reports(request, *match.groups())
        if found := self._git(path, repo):
            return found
        if match := re.fullmatch(r"actions/runs/(\d+)(/jobs)?", path):
            run = self.runs.get(int(match[1]))
            if not run or (match[2] and self.jobs[run["id"]] is None):
                return NOT_FOUND
            return self._list_jobs(request, run) if match[2] else answer(200, run)
        if match := re.fullmatch(r"actions/jobs/(\d+)/logs", path):
            if "authorization" not in request.headers:
                return answer(403, {"message": "Must have admin rights to Repository."})
            link = self.storage and f"{self.storage.url}/blob/{match[1]}?sig={SIGNATURE}"
            return answer(302, location=link) if int(match[1]) in self.logs else NOT_FOUND
        if path == "actions/workflows":
            own = {run["workflow_id"]: run for run in self.runs.values() if run["repository"]["full_name"] == repo}
            workflows = [
                {"id": key, "name": self.workflow_names.get(key, run["name"]), "path": run["path"]}
                | {"state": "disabled_manually" if run["name"] in self.disabled else "active"}
                for key, run in sorted(own.items())
            ]
            known = {workflow["path"] for workflow in workflows}
            workflows += [
                {"id": n, "name": path, "path": path} for n, path in enumerate(self.files) if path not in known
            ]
            return self._page(request, "workflows", workflows)
        if match := re.fullmatch(r"check-runs/(\d+)/annotations", path):
            notes = [
                {"annotation_level": "failure", "message": text} for text in self.annotations.get(int(match[1]), ())
            ]
            return answer(200, [{"annotation_level": "warning", "message": "Node 16 is deprecated"}, *notes])
        if path.removeprefix("contents/") in self.files:
            content = base64.encodebytes(self.files[path.removeprefix("contents/")].encode()).decode()
            return answer(200, {"encoding": "base64", "content": content})
        if path == "contents/.github/workflows" and self.files:
            return answer(200, [{"path": name} for name in self.files])
        if path == "pulls":
            return self._page(request, None, sorted(self.pull_requests, key=lambda pull: pull["updated_at"])[::-1])
        if path == "issues/comments":
            comments = [item for item in self.comments if item["updated_at"] >= request.query.get("since", "")]
            return self._page(request, None, sorted(comments, key=lambda item: item["updated_at"]))
        return NOT_FOUND

    def _reports(self, request, sha, kind):
        link = "https://ci.example/1"
        if kind == "status":
            own = self.statuses.get(sha, {}).items()
            return self._page(
                request, "statuses", [{"context": name, "state": to, "target_url": link} for name, to in own]
            )
        jobs = [job for listed in self.jobs.values() for job in listed or () if job["head_sha"] == sha]
        own = [*((job["name"], (15368, job["conclusion"])) for job in jobs), *self.check_runs.get(sha, {}).items()]
        checks = [
            {"name": name, "status": "completed" if to else "queued", "conclusion": to, "app": {"id": app}}
            | {"id": number, "html_url": link}
            for number, (name, (app, to)) in enumerate(own)
        ]
        return self._page(request, "check_runs", checks)

    def _git(self, path, repo):
        """In these four, another repository's entry has the key (repo, name)."""
        kind, _, name = path.removeprefix("rules/").partition("/")
        heads, protection, rules, tags = (
            {
                key[1] if type(key) is tuple else key: value
                for key, value in named.items()
                if (key[0] if type(key) is tuple else REPO) == repo
            }
            for named in (self.heads, self.protection, self.rules, self.tags)
        )
        if kind == "branches" and path.startswith("rules/"):
            checks = [{"context": context, "integration_id": app} for context, app in rules.get(name, {}).items()]
            required = {"type": "required_status_checks", "parameters": {"required_status_checks": checks}}
            return answer(200, [{"type": "deletion"}, *[required] * bool(checks)])
        if kind == "branches" and name in heads:
            checks = [{"context": context, "app_id": app} for context, app in protection.get(name, {}).items()]
            required = {"contexts": [check["context"] for check in checks], "checks": checks}
            commit = {"sha": heads[name], "author": {"login": "secret-person"}}
            return answer(200, {"name": name, "commit": commit, "protection": {"required_status_checks": required}})
        if kind == "commits" and name.endswith("/pulls"):
            return answer(200, self.pulls.get(name.removesuffix("/pulls"), []))
        if kind == "compare":
            shas, ends = list(self.messages), [tags.get(end, end) for end in name.split("...")]
            base, head = (next((n for n, sha in enumerate(shas) if sha.startswith(end)), None) for end in ends)
            if base is not None and head is not None:
                author = {"name": "Secret Person", "email": "secret-person@example.com"}
                commits = [{"sha": sha, "commit": {"message": self.messages[sha], "author": author}} for sha in shas]
                between = commits[base + 1 : head + 1]
                body = {"merge_base_commit": commits[base], "total_commits": len(between), "commits": between[-250:]}
                return answer(200, body)
        return None

    def _list_jobs(self, request, run):
        wanted = (job for job in self.jobs[run["id"]] if job["run_attempt"] == run["run_attempt"])
        return self._page(
            request, "jobs", self.jobs[run["id"]] if request.query.get("filter") == "all" else list(wanted)
        )

    def _list_runs(self, request, repo, workflow=None):
        query = request.query
        runs = [run for run in self.runs.values() if run["repository"]["full_name"] == repo]
        runs = [run for run in runs if workflow in (None, run["workflow_id"])]
        runs.sort(key=lambda run: (run["created_at"], run["id"]), reverse=True)
        if query.keys() <= {"page", "per_page"}:
            return self._page(request, "workflow_runs", runs)
        for name, key in {"branch": "head_branch", "event": "event", "head_sha": "head_sha"}.items():
            runs = [run for run in runs if run[key] == query[name]] if name in query else runs
        if "status" in query:
            runs = [run for run in runs if query["status"] in (run["status"], run["conclusion"])]
        first, last = query.get("created", "0..9").split("..")
        runs = [run for run in runs if first <= run["created_at"] <= last and run["id"] not in self.unindexed]
        if int(request.query.get("page", 1)) * int(request.query.get("per_page", 30)) > 1000:
            return answer(200, {"total_count": 0, "workflow_runs": []})
        return self._page(request, "workflow_runs", runs[:1000], "2,500+" if len(runs) > 2500 else len(runs))

    def _azure(self, request):
        if match := re.search(r"/_apis/build/builds/(\d+)/logs/(\d+)$", request.path):
            text = self.logs.get((int(match[1]), int(match[2])))
            is_plain = request.headers.get("accept") == "text/plain"
            return answer(200, text.encode() if is_plain else {"value": text.splitlines()}) if text else NOT_FOUND
        match = re.search(r"/_apis/build/builds(?:/(\d+)(/timeline)?(?:/(.+))?)?$", request.path)
        if not match or request.query.get("api-version") != "7.1":
            return NOT_FOUND
        if match[2]:
            found = self.timelines.get((int(match[1]), match[3]))
            return answer(200, found) if found else answer(204) if int(match[1]) in self.builds else NOT_FOUND
        if match[1]:
            return answer(200, self.builds[int(match[1])]) if int(match[1]) in self.builds else NOT_FOUND
        key = request.query.get("queryOrder", "finishTimeDescending").removesuffix("Descending")
        first, last = (datetime.fromisoformat(request.query[name]) for name in ("minTime", "maxTime"))
        builds = [
            item for item in self.builds.values() if item[key] and first <= datetime.fromisoformat(item[key]) <= last
        ]
        builds = [item for item in builds if request.query.get("branchName") in (None, item["sourceBranch"])]
        builds.sort(key=lambda item: (item[key], item["id"]), reverse=True)
        start = int(request.query.get("continuationToken", 0))
        end = start + min(self.azure_page, int(request.query.get("$top", 1000)))
        headers = {"x-ms-continuationtoken": str(end)} if end < len(builds) else {}
        return 200, {"count": len(builds[start:end]), "value": builds[start:end]}, headers


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        providers, url = self.server.providers, urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(unquote(url.path), dict(parse_qsl(url.query)), headers, self.client_address[1])
        with providers.lock:
            providers.log.append(request)
            providers.in_flight += 1
            providers.most_in_flight = max(providers.most_in_flight, providers.in_flight)
        reply = providers.respond(request)
        time.sleep(1.5 if reply == HANG else max(0, request.at + providers.latency - time.time()))
        with providers.lock:
            providers.in_flight -= 1
        if reply in (CUT_CONNECTION, HANG):
            self.close_connection = True
            return
        request.status, body, headers = (200, b'{"total_count": 1, "jo', {}) if reply == CUT_JSON else reply
        body = b"" if body is None else body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(request.status)
        for name, value in (headers | {"content-length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
