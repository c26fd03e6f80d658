"""Moments, ISO weeks and spans. Rows on their way into the cache hold times as epoch milliseconds."""

import functools
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple

from ciquery.core.errors import UsageError

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
UNDATED = "undated"
CLOCK_SLACK = timedelta(hours=1)
"""A run that is further ahead of our clock has a wrong date."""

Moment = str | date | datetime
Span = tuple[int, int]
"""From the first millisecond up to, but without, the second."""


class Frequency(NamedTuple):
    unit: str
    length: dict[str, int]
    """As pandas' DateOffset takes it."""


FREQUENCIES = {
    "D": Frequency("day", {"days": 1}),
    "W": Frequency("week", {"days": 7}),
    "M": Frequency("month", {"months": 1}),
    "Q": Frequency("quarter", {"months": 3}),
}


def now_ms() -> int:
    return int(time.time() * 1000)


def to_ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def from_ms(millis: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=millis)


def iso(millis: int) -> str:
    return f"{from_ms(millis):%Y-%m-%dT%H:%M:%SZ}"


@functools.lru_cache(256)  # A step starts when the one before it ends.
def parse_ms(stamp: str | None) -> int | None:
    """A provider's timestamp. Azure writes year 1 for none."""
    if not stamp:
        return None
    moment = datetime.fromisoformat(stamp)
    if not 1970 < moment.year < 2200:
        return None
    return round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000)


def seconds_between(start: int | None, finish: int | None) -> float | None:
    return None if start is None or finish is None or finish < start else (finish - start) / 1000


@dataclass(frozen=True)
class Week:
    """An ISO week in a time zone."""

    start: datetime

    @classmethod
    def containing(cls, moment: datetime, zone: tzinfo = UTC) -> "Week":
        day = moment.astimezone(zone).date()
        return cls(datetime.combine(day - timedelta(days=day.weekday()), datetime.min.time(), zone))

    @classmethod
    def parse(cls, label: str, zone: tzinfo = UTC) -> "Week":
        match = re.fullmatch(r"(2\d{3})-?W(\d{1,2})", label.strip(), re.IGNORECASE)
        if not match:
            raise UsageError(f"{label!r} is not an ISO week such as 2026-W51.")
        try:
            return cls(datetime.fromisocalendar(int(match[1]), int(match[2]), 1).replace(tzinfo=zone))
        except ValueError:
            raise UsageError(f"{label!r} is not an ISO week: {match[1]} has no week {match[2]}.") from None

    def shifted(self, weeks: int) -> "Week":
        return Week(self.start + timedelta(weeks=weeks))

    @property
    def end(self) -> datetime:
        return self.shifted(1).start

    @property
    def span(self) -> Span:
        return to_ms(self.start), to_ms(self.end)

    def __str__(self) -> str:
        return f"{self.start:%G-W%V}"


def period(since: datetime | None, until: datetime | None) -> str:
    """In words, with the year. `until` is exclusive."""
    last = until and until - timedelta(milliseconds=1)
    end = last and f"{last.day} {last:%b %Y}"
    if not since:
        return f"up to {end}" if end else ""
    start = f"{since.day} {since:%b}" + f" {since.year}" * (not last or last.year != since.year)
    return f"{start} to {end}" if end else f"since {start}"


def partition_of(created_at: int | None) -> str:
    """The cache files a run under its UTC week, whatever the configured time zone."""
    return UNDATED if created_at is None else f"{from_ms(created_at):%G-W%V}"


def parse_moment(value: Moment, now: datetime, zone: tzinfo = UTC) -> datetime:
    """A date, a timestamp, an ISO week (its start) or an age such as 14d."""
    moment: date
    if isinstance(value, date):
        moment = value
    elif re.match(r"\d{4}-?W\d+$", text := str(value).strip(), re.IGNORECASE):
        return Week.parse(text, zone).start
    elif age := re.fullmatch(r"(\d{1,4})\s*([hdw])", text.lower()):
        return now - timedelta(hours=int(age[1]) * {"h": 1, "d": 24, "w": 168}[age[2]])
    else:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            forms = "a date (2026-12-01), a timestamp, an ISO week (2026-W51) or an age (14d, 8w)"
            raise UsageError(f"{value!r} is not {forms}.") from None
    if not isinstance(moment, datetime):
        return datetime.combine(moment, datetime.min.time(), zone)
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def union(spans: Iterable[Sequence[int]]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(map(tuple, spans)):
        if start >= end:
            continue
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def holes(window: Span, spans: Iterable[Sequence[int]]) -> list[Span]:
    """The parts of the window that no span covers, oldest first."""
    found = []
    position, window_end = window
    for start, end in union(spans):
        found.append((position, min(start, window_end)))
        position = max(position, end)
    return union([*found, (position, window_end)])


def subtract(spans: Iterable[Span], removed: Sequence[Span]) -> list[Span]:
    return [part for span in spans for part in holes(span, removed)]


def length(spans: Iterable[Span]) -> int:
    return sum(end - start for start, end in spans)
