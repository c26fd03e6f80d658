"""How many requests may be made, and when."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime

import requests

from ciquery.core.times import from_ms

SECONDARY_LIMIT_S = 60.0
LONGEST_UNASKED_PAUSE_S = 120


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


def pause_asked(response: requests.Response) -> float | None:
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
