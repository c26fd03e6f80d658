"""How many requests may be made, and when."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime

import requests

from ciquery.core.times import from_ms

SECONDARY_LIMIT_S = 60.0
"""The first pause after a rate limit that does not say how long it lasts."""
LONGEST_UNASKED_PAUSE_S = 120
"""Without --wait, sync stops rather than pause for longer than this."""
SHORTEST_ANNOUNCED_PAUSE_S = 5
STOP_CHECK_S = 0.5
"""How often a waiting worker looks whether the sync was interrupted."""
# A little under github.com's 900 requests and 90 s of response time a minute.
PACED_REQUESTS_PER_MINUTE = 850
PACED_RESPONSE_S_PER_MINUTE = 85
RESPONSES_AVERAGED = 8
UNKNOWN_PAUSE = math.inf
"""Stands for a pause whose length the server does not give. Ours then doubles each time in a row."""


class OutOfRequests(Exception):
    """The budget or the quota has ended. What was fetched is good."""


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

    @contextmanager
    def capped(self, requests: int) -> Iterator[None]:
        """Allows at most this many more requests inside the block."""
        limit, self.limit = self.limit, self.used + int(min(requests, self.left))
        try:
            yield
        finally:
            self.limit = limit

    def spend(self) -> None:
        """Counts one request, or raises if none may be made."""
        with self._lock:
            if self.stopped.is_set():
                raise OutOfRequests("Interrupted.")
            if self.left <= 0:
                raise OutOfRequests(f"The budget of {self.limit:,} requests is used up.")
            self.used += 1


@dataclass
class RateLimiter:
    """One host's rate limit. Every worker passes through it, so one that hits a limit pauses them all."""

    budget: Budget
    wait: bool
    """Whether to sleep until the quota is reset, instead of giving up."""
    paced: bool
    """Whether to space requests out, so that they stay under GitHub's limits per minute."""
    say: Callable[[str], None]
    reserve_percent: int = 0
    """The part of the quota that is left to others who share the token."""
    counts_requests: bool = True
    """Whether the rate limit headers count requests. Azure's headers of the same names count units of its own."""
    quota: int | None = None
    remaining: float = math.inf
    _changed: threading.Condition = field(default_factory=threading.Condition)
    _in_flight: int = 0
    _secondary_hits: int = 0
    _open_at: float = 0
    _next_slot: float = 0
    _reset_at: float = 0
    _mean_response_s: float = 0

    @property
    def reserve(self) -> int:
        return (self.quota or 0) * self.reserve_percent // 100

    @property
    def hourly(self) -> int | None:
        """How many requests we may make in one window of the quota, or None if no quota is known."""
        return self.quota and self.quota - self.reserve

    @property
    def unreserved(self) -> float:
        """How many requests we may still make in the quota's present window, which may have begun anew."""
        if time.time() < self._reset_at:
            return self.remaining - self.reserve
        return self.hourly or math.inf

    @property
    def left(self) -> float:
        """How many requests can still be made without giving up."""
        return min(self.budget.left, math.inf if self.wait else max(0, self.unreserved))

    @property
    def _closed_until(self) -> float:
        return max(self._open_at, self._reset_at if self.unreserved <= 0 else 0)

    @property
    def _gives_up(self) -> bool:
        return not self.wait and (self.unreserved <= 0 or self._open_at - time.time() > LONGEST_UNASKED_PAUSE_S)

    @property
    def is_open(self) -> bool:
        return self.left > 0 and not self._gives_up and not self.budget.stopped.is_set()

    def enter(self) -> None:
        """Waits until a request may be sent, and counts it. Raises `OutOfRequests` if it may not."""
        with self._changed:
            while not self.budget.stopped.is_set() and self.budget.left > 0:
                if self._gives_up:
                    kept = f", but for a reserve of {self.remaining:,.0f}" if 0 < self.remaining <= self.reserve else ""
                    until = from_ms(int(self._closed_until * 1000))
                    raise OutOfRequests(f"The rate limit is used up until {until:%H:%M} UTC{kept}.")
                delay = max(self._closed_until, self._next_slot) - time.time()
                if delay <= 0 and self._in_flight < self.unreserved:
                    break
                self._changed.wait(min(delay, STOP_CHECK_S) if delay > 0 else STOP_CHECK_S)
            self.budget.spend()
            self._in_flight += 1
            if self.paced:
                gap_s = max(60 / PACED_REQUESTS_PER_MINUTE, self._mean_response_s * 60 / PACED_RESPONSE_S_PER_MINUTE)
                self._next_slot = time.time() + gap_s

    def leave(self, headers: Mapping[str, str], took_s: float, pause_s: float | None) -> None:
        """Takes note of an answer: its rate limit headers, how long it took, and the pause that it asked for."""
        with self._changed:
            self._in_flight -= 1
            self._mean_response_s += (took_s - self._mean_response_s) / RESPONSES_AVERAGED
            was_open = self._closed_until <= time.time()
            if self.counts_requests:
                self._read_quota(headers)
            # What was sent before the last pause ended says nothing of whether that pause was enough.
            if time.time() - took_s >= self._open_at:
                self._secondary_hits = self._secondary_hits + 1 if pause_s == UNKNOWN_PAUSE else 0
            if pause_s is not None:
                doubled_s = SECONDARY_LIMIT_S * 2 ** max(self._secondary_hits - 1, 0)
                self._open_at = max(self._open_at, time.time() + (doubled_s if pause_s == UNKNOWN_PAUSE else pause_s))
            if was_open and not self._gives_up and self._closed_until - time.time() > SHORTEST_ANNOUNCED_PAUSE_S:
                self.say(f"Rate limit: pausing until {from_ms(int(self._closed_until * 1000)):%H:%M:%S} UTC.")
            self._changed.notify_all()

    def _read_quota(self, headers: Mapping[str, str]) -> None:
        remaining = _number(headers.get("x-ratelimit-remaining"))
        reset = _number(headers.get("x-ratelimit-reset"))
        quota = _number(headers.get("x-ratelimit-limit"))
        if remaining is None or reset is None:
            return
        reset_at = reset + 1  # The header gives whole seconds.
        # Answers overtake each other: one of an ended window is stale, and within a window the lowest count is newest.
        if reset_at >= min(self._reset_at, time.time()):
            self.remaining = min(self.remaining, remaining) if reset_at == self._reset_at else remaining
            self._reset_at = reset_at
            self.quota = int(quota or 0) or None


def _number(header: str | None) -> float | None:
    try:
        value = float(header or "")
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def pause_asked(response: requests.Response) -> float | None:
    """How many seconds the answer asks us to pause: `UNKNOWN_PAUSE` if it does not say, and None for no pause."""
    if header := response.headers.get("retry-after"):
        try:
            seconds = _number(header)
            return parsedate_to_datetime(header).timestamp() - time.time() if seconds is None else seconds
        except ValueError:
            return UNKNOWN_PAUSE
    if response.status_code in (403, 429) and response.headers.get("x-ratelimit-remaining") == "0":
        return 1.0  # The limiter waits for the reset; this only guards against a clock that is ahead.
    if response.status_code == 429 or (response.status_code == 403 and b"secondary rate limit" in response.content):
        return UNKNOWN_PAUSE
    return None
