"""The one HTTP client: budget, rate limits, retries, redirects and the care of tokens."""

import json
import math
import random
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter

from ciquery.core.errors import CiqueryError
from ciquery.core.text import shorten
from ciquery.core.times import from_ms

TRIES = 4
BACKOFF_S = 0.25
SECONDARY_LIMIT_S = 60.0
LONGEST_UNASKED_PAUSE_S = 120
MAX_LIMIT_HITS = 5
MAX_REDIRECTS = 5


class OutOfRequests(Exception):
    """The budget or the quota has ended. What was fetched is good."""


class RequestError(CiqueryError):
    """`status` is None when no usable answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class AuthError(RequestError):
    pass


class Budget:
    """Requests that all hosts together may still make, how many at once, and the switch that stops every worker."""

    def __init__(self, limit: int | None = None, concurrency: int = 1) -> None:
        self.limit, self.used = limit, 0
        self.slots = threading.Semaphore(concurrency)
        self.stopped = threading.Event()
        self._lock = threading.Lock()

    @property
    def left(self) -> float:
        return math.inf if self.limit is None else self.limit - self.used

    def spend(self) -> None:
        with self._lock:
            if self.stopped.is_set():
                raise OutOfRequests("Interrupted.")
            if self.left <= 0:
                raise OutOfRequests(f"The budget of {self.limit:,} requests is used up.")
            self.used += 1


class Gate:
    """One host's rate limit. Every worker passes through it, so one that hits a limit pauses them all."""

    def __init__(self, budget: Budget, wait: bool, paced: bool, say: Callable[[str], None]) -> None:
        self.budget, self._wait, self._paced, self._say = budget, wait, paced, say
        self._changed = threading.Condition()
        self._in_flight = 0
        self._open_at = self._next_slot = self._reset_at = 0.0
        self._response_s = 0.0
        self.quota: int | None = None
        self.remaining = math.inf

    @property
    def left(self) -> float:
        """How many requests can still be made without giving up."""
        return min(self.budget.left, math.inf if self._wait else self.remaining)

    def enter(self) -> None:
        with self._changed:
            while not self.budget.stopped.is_set() and self.budget.left > 0:
                now = time.time()
                if self.remaining <= 0 and now >= self._reset_at:
                    self.remaining = self.quota or math.inf
                spent = self.remaining <= 0
                open_at = max(self._open_at, self._reset_at if spent else 0)
                if not self._wait and (spent or open_at - now > LONGEST_UNASKED_PAUSE_S):
                    raise OutOfRequests(f"The rate limit is used up until {from_ms(int(open_at * 1000)):%H:%M} UTC.")
                delay = max(open_at, self._next_slot) - now
                if delay <= 0 and self._in_flight < self.remaining:
                    break
                self._changed.wait(min(delay, 0.5) if delay > 0 else 0.5)
            self.budget.spend()
            self._in_flight += 1
            if self._paced:
                # A little under github.com's 900 requests and 90 s of response time a minute.
                self._next_slot = time.time() + max(60 / 850, self._response_s * 60 / 85)

    def leave(self, headers: Mapping[str, str], took_s: float, pause_s: float | None) -> None:
        with self._changed:
            self._in_flight -= 1
            self._response_s += (took_s - self._response_s) / 8
            remaining, reset = _number(headers.get("x-ratelimit-remaining")), _number(headers.get("x-ratelimit-reset"))
            was_open = self.remaining > 0 and self._open_at <= time.time()
            if remaining is not None and reset is not None and reset + 1 >= self._reset_at:
                # Answers overtake each other, so within one window the lowest count is the newest.
                self.remaining = min(self.remaining, remaining) if reset + 1 == self._reset_at else remaining
                self._reset_at = reset + 1
                self.quota = int(_number(headers.get("x-ratelimit-limit")) or 0) or None
            if pause_s is not None:
                self._open_at = max(self._open_at, time.time() + pause_s)
            until = max(self._open_at, self._reset_at if self.remaining <= 0 else 0)
            will_sleep = self._wait or (self.remaining > 0 and until - time.time() <= LONGEST_UNASKED_PAUSE_S)
            if was_open and will_sleep and until - time.time() > 5:
                self._say(f"Rate limit: pausing until {from_ms(int(until * 1000)):%H:%M:%S} UTC.")
            self._changed.notify_all()


def _number(header: str | None) -> float | None:
    try:
        return value if math.isfinite(value := float(header or "")) else None
    except ValueError:
        return None


def _pause_asked(response: requests.Response) -> float | None:
    if header := response.headers.get("retry-after"):
        try:
            seconds = _number(header)
            return parsedate_to_datetime(header).timestamp() - time.time() if seconds is None else seconds
        except ValueError:
            return SECONDARY_LIMIT_S
    if response.status_code in (403, 429) and response.headers.get("x-ratelimit-remaining") == "0":
        return 1.0  # The gate waits for the reset; this only guards against a clock that is ahead.
    if response.status_code == 429 or (response.status_code == 403 and b"secondary rate limit" in response.content):
        return SECONDARY_LIMIT_S
    return None


@dataclass(frozen=True)
class Reply:
    status: int
    body: Any
    headers: Mapping[str, str]
    next_url: str | None


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


class Client:
    """Speaks to one origin, and never to another."""

    def __init__(
        self, base_url: str, gate: Gate, headers: dict[str, str], token: str | None, connections: int, timeout_s: float
    ) -> None:
        self.base_url, self.gate, self.has_token = base_url.rstrip("/"), gate, bool(token)
        self._secrets = [
            secret.encode() for secret in (token, headers.get("Authorization")) if secret and len(secret) >= 8
        ]
        self._timeout_s = timeout_s
        self._headers = {**requests.utils.default_headers(), "User-Agent": "ciquery", **headers}
        with requests.Session() as session:
            self._environment: Any = session.merge_environment_settings(base_url, {}, None, None, None)
        # The adapter alone keeps connections alive, without a session's cookies, .netrc and redirects.
        self._adapter = HTTPAdapter(pool_connections=1, pool_maxsize=connections)

    def close(self) -> None:
        self._adapter.close()

    def get(
        self,
        path: str,
        params: Mapping[str, Any] | None = None,
        *,
        etag: str | None = None,
        allow: Collection[int] = (),
        tries: int = TRIES,
    ) -> Reply:
        """JSON from a path or URL. Statuses in `allow`, and 304, come back with no body; others raise."""
        url = self.base_url + path if path.startswith("/") else path
        failures = limit_hits = redirects = 0
        while True:
            if _origin(url) != _origin(self.base_url):
                raise RequestError(f"refused to follow a link to another host ({shorten(urlsplit(url).hostname)}).", 0)
            try:
                response, limited = self._send(url, params, etag)
                if limited:
                    if (limit_hits := limit_hits + 1) > MAX_LIMIT_HITS:
                        raise OutOfRequests("The server keeps asking to slow down.")
                    continue
                if response.is_redirect and "signin" not in response.headers["location"].lower():
                    if (redirects := redirects + 1) > MAX_REDIRECTS:
                        raise RequestError("too many redirects.", response.status_code)
                    url, params = urljoin(response.url, response.headers["location"]), None
                    continue
                return self._reply(response, allow)
            except RequestError as error:
                failures += 1
                if failures >= tries or not (error.status is None or error.status >= 500 or error.status == 408):
                    raise
            time.sleep(BACKOFF_S * 2 ** (failures - 1) * random.uniform(1, 1.5))

    def _send(self, url: str, params: Mapping[str, Any] | None, etag: str | None) -> tuple[requests.Response, bool]:
        headers = self._headers | ({"If-None-Match": etag} if etag else {})
        request = requests.Request("GET", url, headers, params=params).prepare()
        with self.gate.budget.slots:
            self.gate.enter()
            started_at, pause_s = time.monotonic(), None
            reply_headers: Mapping[str, str] = {}
            try:
                response = self._adapter.send(request, timeout=self._timeout_s, **self._environment)
                response.content  # noqa: B018 - reading it here makes a cut body a failed try
                reply_headers, pause_s = response.headers, _pause_asked(response)
            except requests.RequestException as error:
                kind = "timed out" if isinstance(error, requests.Timeout) else f"failed ({type(error).__name__})"
                raise RequestError(f"the connection to {urlsplit(url).netloc} {kind}.") from None
            finally:
                self.gate.leave(reply_headers, time.monotonic() - started_at, pause_s)
        return response, pause_s is not None and response.status_code in (403, 429)

    def _reply(self, response: requests.Response, allow: Collection[int]) -> Reply:
        status, content = response.status_code, response.content
        reason = response.headers.get("x-tfs-serviceerror", "").encode()
        for secret in self._secrets:
            content, reason = content.replace(secret, b"***"), reason.replace(secret, b"***")
        if status == 304 or status in allow:
            return Reply(status, None, response.headers, None)
        try:
            body = json.loads(content)
        except (ValueError, RecursionError):
            body = None
        if status == 200:
            if body is None:
                raise RequestError("the answer was cut short or is not JSON.")
            return Reply(status, body, response.headers, response.links.get("next", {}).get("url"))
        said = reason.decode(errors="replace") or (body.get("message") if isinstance(body, dict) else None)
        detail = f"HTTP {status}" + (f": {shorten(said, 160)}" if said else "")
        if status in (203, 401) or response.is_redirect:
            problem = "the token was refused" if self.has_token else "a token is needed"
            raise AuthError(f"authentication failed, {problem} ({detail}).", status)
        meaning = {403: "permission denied", 404: "not found; the name is wrong or the project is private"}
        raise RequestError(f"{meaning.get(status, 'the server answered with an error')} ({detail}).", status)
