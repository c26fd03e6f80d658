"""The one HTTP client: retries, redirects, downloads and the care of tokens."""

import json
import random
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from ciquery.core.errors import CiqueryError
from ciquery.core.text import shorten
from ciquery.providers.limits import OutOfRequests, RateLimiter, pause_asked

TRIES = 4
BACKOFF_S = 0.25
MAX_LIMIT_HITS = 5
MAX_REDIRECTS = 5
MIN_SECRET_CHARS = 8
"""A shorter token is not hidden in answers, where it could match ordinary text."""
GONE = (204, 404, 410)
Read = Callable[[int], bytes]
Result = TypeVar("Result")


class RequestError(CiqueryError):
    """A request failed. `status` is the HTTP status, None if no usable answer came, or 0 if a retry cannot help."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_worth_retrying(self) -> bool:
        return self.status is None or self.status >= 500 or self.status == 408


class AuthError(RequestError):
    """The token was refused, or one is needed."""


class DownloadError(RequestError):
    """The API answered, but what it linked to did not arrive."""


@dataclass(frozen=True)
class Reply:
    status: int
    body: Any
    headers: Mapping[str, str]
    next_url: str | None


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


def _environment(url: str) -> Any:
    """The proxy and certificates to use."""
    with requests.Session() as session:
        return session.merge_environment_settings(url, {}, None, None, None)


class Client:
    """A client for one API. It shows its credentials to that origin, and never to another."""

    def __init__(
        self,
        base_url: str,
        limiter: RateLimiter,
        headers: dict[str, str],
        token: str | None,
        connections: int,
        timeout_s: float,
    ) -> None:
        self.base_url = base_url.rstrip("/")
        self.limiter = limiter
        self.has_token = bool(token)
        self._secrets = [
            secret.encode()
            for secret in (token, headers.get("Authorization"))
            if secret and len(secret) >= MIN_SECRET_CHARS
        ]
        self._timeout_s = timeout_s
        self.warned: set[str] = set()
        """The warnings about this token that have been given, so that each is given once."""
        self._headers = {**requests.utils.default_headers(), "User-Agent": "ciquery", **headers}
        self._environment = _environment(base_url)
        # The adapter alone keeps connections alive, without a session's cookies, .netrc and redirects.
        self._adapter = HTTPAdapter(pool_connections=4, pool_maxsize=connections)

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
        """Gets JSON from a path or URL. Statuses in `allow`, and 304, come back with no body; other errors raise."""
        headers = {"If-None-Match": etag} if etag else {}
        return self._request(path, params, headers, lambda response: self._reply(response, allow), tries)

    def download(
        self,
        path: str,
        consume: Callable[[Read], Result],
        params: Mapping[str, Any] | None = None,
        linked: bool = False,
    ) -> Result | None:
        """Streams text to `consume` and returns its result, or None if the text is gone.

        With `linked`, the API answers with a signed link to the text.
        """

        def finish(response: requests.Response) -> Result | None:
            if linked and response.is_redirect:
                with self.limiter.budget.slots:
                    return self._follow_link(urljoin(response.url, response.headers["location"]), consume)
            if response.status_code == 200:
                return self._consume(response, consume)
            return self._reply(response, GONE).body

        return self._request(path, params, {} if linked else {"Accept": "text/plain"}, finish, TRIES, is_download=True)

    def hide(self, text: str) -> str:
        """Replaces this client's credentials in a text with asterisks."""
        for secret in self._secrets:
            text = text.replace(secret.decode(), "***")
        return text

    def _follow_link(self, url: str, consume: Callable[[Read], Result]) -> Result | None:
        """Downloads from a signed link, without the token.

        The link is itself a secret, so no message holds it. It soon expires, so a retry asks the API for another.
        """
        try:
            for _ in range(MAX_REDIRECTS):
                if urlsplit(url).scheme not in ("https", urlsplit(self.base_url).scheme):
                    raise DownloadError("refused a link that is not encrypted.", 0)
                request = requests.Request("GET", url, {"User-Agent": "ciquery", "Accept-Encoding": "gzip"}).prepare()
                with self._adapter.send(request, timeout=self._timeout_s, **_environment(url)) as response:
                    if not response.is_redirect:
                        if response.status_code not in (200, *GONE):
                            raise DownloadError(f"its storage answered with HTTP {response.status_code}.")
                        return self._consume(response, consume) if response.status_code == 200 else None
                    url = urljoin(url, response.headers["location"])
        except (requests.RequestException, ValueError) as error:
            raise DownloadError(f"the connection to its storage failed ({type(error).__name__}).") from None
        raise DownloadError("too many redirects.", 0)

    def _consume(self, response: requests.Response, consume: Callable[[Read], Result]) -> Result:
        def read(size: int) -> bytes:
            if self.limiter.budget.stopped.is_set():
                raise OutOfRequests("Interrupted.")
            return response.raw.read(size, decode_content=True)

        try:
            with response:
                return consume(read)
        except (urllib3.exceptions.HTTPError, OSError):
            raise DownloadError("the download was cut short.") from None

    def _request(
        self,
        path: str,
        params: Mapping[str, Any] | None,
        headers: dict[str, str],
        finish: Callable[[requests.Response], Result],
        tries: int,
        is_download: bool = False,
    ) -> Result:
        """Sends a request through redirects, rate limits and retries, and returns what `finish` makes of the answer."""
        url = self.base_url + path if path.startswith("/") else path
        failures = limit_hits = redirects = 0
        while True:
            if _origin(url) != _origin(self.base_url):
                raise RequestError(f"refused to follow a link to another host ({shorten(urlsplit(url).hostname)}).", 0)
            try:
                response, is_rate_limited = self._send(url, params, headers, is_download)
                if is_rate_limited:
                    limit_hits += 1
                    if limit_hits > MAX_LIMIT_HITS:
                        raise OutOfRequests("The server keeps asking to slow down.")
                    continue
                # A download is only followed with the token where the repository has moved.
                is_move = response.is_permanent_redirect if is_download else response.is_redirect
                if is_move and "signin" not in response.headers["location"].lower():
                    redirects += 1
                    if redirects > MAX_REDIRECTS:
                        raise RequestError("too many redirects.", response.status_code)
                    url = urljoin(response.url, response.headers["location"])
                    params = None  # The new address already holds them.
                    continue
                return finish(response)
            except RequestError as error:
                failures += 1
                if failures >= tries or not error.is_worth_retrying:
                    raise
            time.sleep(BACKOFF_S * 2 ** (failures - 1) * random.uniform(1, 1.5))

    def _send(
        self, url: str, params: Mapping[str, Any] | None, headers: dict[str, str], is_download: bool
    ) -> tuple[requests.Response, bool]:
        """Sends one request. Returns the response, and whether a rate limit refused it."""
        request = requests.Request("GET", url, self._headers | headers, params=params).prepare()
        with self.limiter.budget.slots:
            self.limiter.enter()
            started_at = time.monotonic()
            pause_s = None
            reply_headers: Mapping[str, str] = {}
            try:
                response = self._adapter.send(request, timeout=self._timeout_s, **self._environment)
                if not (is_download and response.status_code == 200):
                    response.content  # noqa: B018 - reading it here makes a cut body a failed try
                reply_headers = response.headers
                pause_s = pause_asked(response)
            except requests.RequestException as error:
                kind = "timed out" if isinstance(error, requests.Timeout) else f"failed ({type(error).__name__})"
                raise RequestError(f"the connection to {urlsplit(url).netloc} {kind}.") from None
            finally:
                self.limiter.leave(reply_headers, time.monotonic() - started_at, pause_s)
        return response, pause_s is not None and response.status_code in (403, 429)

    def _reply(self, response: requests.Response, allow: Collection[int]) -> Reply:
        """Parses a response, or raises the error that explains its status."""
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
        server_message = reason.decode(errors="replace") or (body.get("message") if isinstance(body, dict) else None)
        detail = f"HTTP {status}" + (f": {shorten(server_message, 500)}" if server_message else "")
        if status in (203, 401) or response.is_redirect:
            problem = "the token was refused" if self.has_token else "a token is needed"
            raise AuthError(f"authentication failed, {problem} ({detail}).", status)
        meaning = {403: "permission denied", 404: "not found; the name is wrong or the project is private"}
        raise RequestError(f"{meaning.get(status, 'the server answered with an error')} ({detail}).", status)
