"""Moments, periods and spans. Rows on their way into the cache hold times as epoch milliseconds."""

import functools
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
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

PERIOD_LABEL = re.compile(r"(?i)(2\d{3})(?:-?([WQ])|-)(\d{1,2})")

Moment = str | date | datetime
Span = tuple[int, int]
"""From the first millisecond up to, but without, the second."""


class Frequency(NamedTuple):
    unit: str
    length: dict[str, int]
    """The length of one period, as the arguments of pandas' DateOffset."""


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
class Period:
    """An ISO week, a month or a quarter, in a time zone."""

    start: datetime
    freq: str = "W"

    @classmethod
    def containing(cls, moment: datetime, zone: tzinfo = UTC, freq: str = "W") -> "Period":
        day = moment.astimezone(zone).date()
        months = FREQUENCIES[freq].length.get("months")
        if months:
            first = day.replace(month=day.month - (day.month - 1) % months, day=1)
        else:
            first = day - timedelta(days=day.weekday())
        return cls(datetime.combine(first, datetime.min.time(), zone), freq)

    @classmethod
    def parse(cls, label: str, zone: tzinfo = UTC) -> "Period":
        if not (match := PERIOD_LABEL.fullmatch(label.strip())):
            raise UsageError(
                f"{label!r} is not an ISO week such as 2026-W51, a month (2026-03) or a quarter (2026-Q1)."
            )
        year, freq, number = int(match[1]), (match[2] or "M").upper(), int(match[3])
        try:
            if freq == "W":
                return cls(datetime.fromisocalendar(year, number, 1).replace(tzinfo=zone))
            return cls(datetime(year, 3 * number - 2 if freq == "Q" else number, 1, tzinfo=zone), freq)
        except ValueError:
            unit = FREQUENCIES[freq].unit
            raise UsageError(
                f"{label!r} is not {'an ISO' if freq == 'W' else 'a'} {unit}: {year} has no {unit} {number}."
            ) from None

    def shifted(self, count: int) -> "Period":
        if not (months := FREQUENCIES[self.freq].length.get("months")):
            return Period(self.start + timedelta(weeks=count))
        year, month = divmod(12 * self.start.year + self.start.month - 1 + months * count, 12)
        return Period(self.start.replace(year=year, month=month + 1), self.freq)

    @property
    def unit(self) -> str:
        return FREQUENCIES[self.freq].unit

    @property
    def end(self) -> datetime:
        return self.shifted(1).start

    @property
    def span(self) -> Span:
        return to_ms(self.start), to_ms(self.end)

    @property
    def last_day(self) -> datetime:
        return self.end - timedelta(milliseconds=1)

    @property
    def dates(self) -> str:
        first, last = self.start, self.last_day
        year = "" if first.year == last.year else f" {first.year}"
        return f"{first.day} {first:%B}{year} to {last.day} {last:%B %Y}"

    def __str__(self) -> str:
        if self.freq == "Q":
            return f"{self.start.year}-Q{(self.start.month + 2) // 3}"
        return f"{self.start:%G-W%V}" if self.freq == "W" else f"{self.start:%Y-%m}"


@dataclass(frozen=True, kw_only=True)
class Stretch(Period):
    """A time that is no calendar period, such as that between two tags."""

    stop: datetime
    label: str = field(compare=False)
    previous: "Stretch | None" = field(default=None, compare=False)
    """What it is compared with. By default that is as long a time just before."""

    @staticmethod
    def between(start: datetime, stop: datetime, label: str = "", previous: "Stretch | None" = None) -> "Stretch":
        return Stretch(start, "", stop=stop, label=label or period(start, stop), previous=previous)

    def shifted(self, count: int) -> Period:
        if count == 0:
            return self
        if count < 0 and self.previous:
            return self.previous.shifted(count + 1)
        offset = count * (self.stop - self.start)
        return Stretch.between(self.start + offset, self.stop + offset)

    @property
    def unit(self) -> str:
        return "week" if self.stop - self.start == timedelta(weeks=1) else "period"

    @property
    def end(self) -> datetime:
        return self.stop

    def __str__(self) -> str:
        return self.label


def parse_period(label: str, zone: tzinfo = UTC) -> Period:
    """As `Period.parse`, for places that also accept two tags. Its error message names both forms."""
    try:
        return Period.parse(label, zone)
    except UsageError as error:
        examples = "" if "2026-Q1" in str(error) else " Periods look like 2026-W51, 2026-03 or 2026-Q1."
        raise UsageError(f"{error}{examples} Two tags are given as v1.2..v1.3.") from None


def period(since: datetime | None, until: datetime | None) -> str:
    """The time from `since` to `until` in words, with the year. `until` is exclusive."""
    last = until and until - timedelta(milliseconds=1)
    end = last and f"{last.day} {last:%b %Y}"
    if not since:
        return f"up to {end}" if end else ""
    start = f"{since.day} {since:%b}" + (f" {since.year}" if not last or last.year != since.year else "")
    return f"{start} to {end}" if end else f"since {start}"


def partition_of(created_at: int | None) -> str:
    """The cache files a run under its UTC week, whatever the configured time zone."""
    return UNDATED if created_at is None else f"{from_ms(created_at):%G-W%V}"


def parse_moment(value: Moment, now: datetime, zone: tzinfo = UTC) -> datetime:
    """A date, a timestamp, an ISO week, a month or a quarter (its start), or an age such as 14d."""
    moment: date
    if isinstance(value, date):
        moment = value
    elif PERIOD_LABEL.fullmatch(text := str(value).strip()):
        return Period.parse(text, zone).start
    elif age := re.fullmatch(r"(\d{1,4})\s*([hdw])", text.lower()):
        return now - timedelta(hours=int(age[1]) * {"h": 1, "d": 24, "w": 168}[age[2]])
    else:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            forms = "a date (2026-12-01), a timestamp, an ISO week (2026-W51), a month (2026-03), a quarter (2026-Q1)"
            forms += " or an age (14d, 8w)"
            raise UsageError(f"{value!r} is not {forms}.") from None
    if not isinstance(moment, datetime):
        return datetime.combine(moment, datetime.min.time(), zone)
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def union(spans: Iterable[Sequence[int]]) -> list[Span]:
    """The same time as these spans cover, as spans in order that neither overlap nor touch."""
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
    gaps = []
    position, window_end = window
    for start, end in union(spans):
        gaps.append((position, min(start, window_end)))
        position = max(position, end)
    return union([*gaps, (position, window_end)])


def subtract(spans: Iterable[Span], removed: Sequence[Span]) -> list[Span]:
    return [part for span in spans for part in holes(span, removed)]


def length(spans: Iterable[Span]) -> int:
    return sum(end - start for start, end in spans)
