"""Connects the configured sources, and keeps one source's trouble from the others."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ciquery.config import Config, Project, Source
from ciquery.errors import CiqueryError
from ciquery.sources import azure, github
from ciquery.sources.http import AuthError, Budget, Client, Gate, OutOfRequests, RequestError
from ciquery.sources.remote import Remote
from ciquery.sources.values import ShapeError

PROVIDERS: dict[str, type[Remote]] = {"github": github.GitHub, "azure": azure.Azure}
TOKEN_HINTS = {"github": "Check GITHUB_TOKEN.", "azure": "Check AZURE_DEVOPS_EXT_PAT (scope: Build, read)."}


class Connections:
    """Sources on one host share its rate limit, and those with one base URL share connections."""

    def __init__(self, config: Config, budget: Budget, wait: bool, say: Callable[[str], None]) -> None:
        self._config, self._budget, self._wait, self._say = config, budget, wait, say
        self._gates: dict[tuple[str, str], Gate] = {}
        self._clients: dict[tuple[str, str], Client] = {}

    def client(self, source: Source) -> Client:
        url = github.api_url(source) if source.provider == "github" else str(source.url)
        host = (source.provider, urlsplit(url).netloc)
        if host not in self._gates:
            self._gates[host] = Gate(self._budget, self._wait, paced=url == github.PUBLIC_API, say=self._say)
        if (source.provider, url) not in self._clients:
            token, headers = github.credentials(url) if source.provider == "github" else azure.credentials()
            self._clients[source.provider, url] = Client(
                url, self._gates[host], headers, token, self._config.concurrency, self._config.timeout_seconds
            )
        return self._clients[source.provider, url]

    def close(self) -> None:
        for client in self._clients.values():
            client.close()


@dataclass
class Feed:
    """A source and how its sync is going."""

    remote: Remote
    error: str | None = None
    stopped: str | None = None
    """Why it ran out of requests."""
    failed: set[object] = field(default_factory=set)
    """What could not be fetched, and is not tried again in this sync."""
    failures_in_a_row: int = 0
    reads_errors: bool | None = None
    probe: threading.Lock = field(default_factory=threading.Lock)

    @property
    def name(self) -> str:
        source = self.remote.source
        return source.name if source.provider == "github" else f"{source.name} ({source.provider})"

    @property
    def is_active(self) -> bool:
        return not self.error and not self.stopped

    @property
    def is_optional(self) -> bool:
        return self.remote.source.key in self.remote.project.optional

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except OutOfRequests as reason:
            self.stopped = self.stopped or str(reason)
        except (RequestError, ShapeError) as error:
            hint = f" {TOKEN_HINTS[self.remote.source.provider]}" if isinstance(error, AuthError) else ""
            self.error = self.error or f"{error}{hint}"


def chosen_sources(config: Config, projects: list[str]) -> list[tuple[Project, Source]]:
    chosen = [
        (item, source)
        for name, item in config.projects.items()
        for source in item.sources
        if name in projects or not projects
    ]
    if not chosen:
        where = f"{config.path} names no source" if config.path else "No ciquery.toml was found"
        raise CiqueryError(f"{where}, so there is nothing to sync. `ciquery init OWNER/REPO` writes one.")
    return chosen
