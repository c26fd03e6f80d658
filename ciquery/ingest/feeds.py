"""Connects the configured sources, and keeps one source's trouble from the others."""

import sys
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tqdm import tqdm

from ciquery.core.config import Config
from ciquery.core.sources import Source
from ciquery.core.text import matches, one_line
from ciquery.ingest.backlog import Profile
from ciquery.providers.azure.remote import Azure
from ciquery.providers.github.remote import GitHub
from ciquery.providers.http import AuthError, Client, RequestError
from ciquery.providers.limits import Budget, OutOfRequests, RateLimiter
from ciquery.providers.remote import Remote
from ciquery.providers.tasks import Need, Task
from ciquery.providers.values import ShapeError

PROVIDERS: dict[str, type[Remote]] = {"github": GitHub, "azure": Azure}


def say(line: str) -> None:
    """Writes a line to stderr without breaking a progress bar."""
    tqdm.write(one_line(line), file=sys.stderr)


def progress(label: str, total: int | None, delay: float = 0) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 30  # A log needs few updates.
    return tqdm(desc=label, total=total, delay=delay, mininterval=interval, maxinterval=60, file=sys.stderr)


@dataclass
class Connections:
    """The clients of one sync. Sources on one host share its rate limit, and those with one base URL share a client."""

    config: Config
    budget: Budget
    wait: bool
    reserve_percent: int = 0
    _limiters: dict[tuple[str, str], RateLimiter] = field(default_factory=dict)
    _clients: dict[tuple[str, str], Client] = field(default_factory=dict)

    def client(self, source: Source) -> Client:
        provider = PROVIDERS[source.provider]
        url = provider.api_url(source)
        if (source.provider, url) not in self._clients:
            token, headers = provider.credentials(url)
            is_paced = matches(urlsplit(url).hostname or "", provider.paced_hosts)
            reserve = self.reserve_percent if token else 0
            limiter = RateLimiter(
                self.budget,
                wait=self.wait,
                paced=is_paced,
                say=say,
                reserve_percent=reserve,
                counts_requests=provider.has_request_quota,
            )
            limiter = self._limiters.setdefault((source.provider, urlsplit(url).netloc), limiter)
            client = Client(
                url, limiter, headers, token, connections=self.config.concurrency, timeout_s=self.config.timeout_seconds
            )
            self._clients[source.provider, url] = client
        return self._clients[source.provider, url]

    def close(self) -> None:
        for client in self._clients.values():
            client.close()


@dataclass
class Feed:
    """A source and how its sync is going."""

    remote: Remote
    is_for_verdict: bool = False
    """It fetches only what a verdict wants, so every request matters and none is an extra."""
    error: str | None = None
    """The error that ended this source's sync."""
    is_refused: bool = False
    """The error says that the token may not read the source."""
    last_failure: str | None = None
    """The error of the last single request that failed, after which the others went on."""
    stopped: str | None = None
    """Why it ran out of requests."""
    tried: set[Hashable] = field(default_factory=set)
    """The keys of the tasks that this sync has started."""
    cut_off: set[Hashable] = field(default_factory=set)
    """The keys of the tasks that were started when no request was left."""
    has_failures: bool = False
    failures_in_a_row: int = 0
    failed_downloads: dict[type, int] = field(default_factory=dict)
    """How many downloads have failed in a row, by the kind of task."""
    profile: Profile = field(default_factory=Profile)
    profiled: set[str] = field(default_factory=set)
    """The pipelines that were cached when the profile was made."""
    first_request_lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def name(self) -> str:
        source = self.remote.source
        return source.name if self.remote.hosts_repository else f"{source.name} ({source.provider})"

    @property
    def is_active(self) -> bool:
        return not self.error and not self.stopped

    @property
    def permitted(self) -> dict[type[Task], bool]:
        return self.remote.permitted

    @property
    def has_all_answers(self) -> bool:
        """Whether no kind of request that answers a want has been given up."""
        return all(allowed for kind, allowed in self.permitted.items() if kind.need is Need.ANSWERS)

    @property
    def limiter(self) -> RateLimiter:
        return self.remote.client.limiter

    @property
    def is_optional(self) -> bool:
        return self.remote.project.sources[self.remote.source]

    def resume(self) -> bool:
        """Makes a feed that ran out of requests active again, if there are some now. Returns whether it did."""
        if not (self.stopped and self.limiter.is_open):
            return False
        self.stopped = None
        self.tried -= self.cut_off
        self.cut_off = set()
        return True

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Notes an error in the block as this source's own, so that the other sources go on."""
        try:
            yield
        except OutOfRequests as reason:
            self.stopped = self.stopped or str(reason)
        except (RequestError, ShapeError) as error:
            hint = f" {self.remote.token_hint}" if isinstance(error, AuthError) else ""
            self.error = self.error or f"{error}{hint}"
            self.is_refused = isinstance(error, AuthError) or getattr(error, "status", None) in (403, 404)
