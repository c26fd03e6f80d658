"""What a sync will cost, and how soon it allows a report."""

import math
from dataclasses import dataclass

from ciquery.core.text import amount, plural
from ciquery.providers.limits import RateLimiter

SAMPLE_FOR_A_REPORT = 600
"""How many of last week's runs, outside the key lanes, give its hours to within about a tenth."""


@dataclass(frozen=True)
class Forecast:
    """How many more requests a source needs."""

    runs_and_jobs: float
    messages: float
    for_a_report: float
    """How many of them must be made before last week's report is usable."""
    is_extrapolated: bool
    """Whether a part of the time is not listed yet, so that its runs are guessed."""

    @property
    def total(self) -> int:
        return round(self.runs_and_jobs + self.messages)

    def describe(self, limiter: RateLimiter) -> str:
        cost = f"About {plural(self.total, 'more request')}"
        if self.messages >= 1:
            cost += f", {amount(round(self.messages))} of them for logs and error messages"
        if self.is_extrapolated:
            cost += ", if the weeks not yet listed are like these"
        if delay := _delay(self.total, limiter):
            cost += f" ({delay} in all)"
        return f"{cost}. {self._describe_report(limiter)}"

    def _describe_report(self, limiter: RateLimiter) -> str:
        needed = round(self.for_a_report)
        if not needed:
            return "Last week's report needs none of them."
        delay = _delay(needed, limiter)
        when = f" ({delay})" if delay else ", which this call can make"
        return f"Last week's report is usable after the first {amount(needed)}{when}."


def _delay(requests: int, limiter: RateLimiter) -> str | None:
    """Says how long these requests take, in hours of quota or in calls with this budget, whichever is more.

    Returns None if this call can make them all.
    """
    hours = (
        math.ceil((requests - limiter.unreserved) / limiter.hourly)
        if limiter.hourly and requests > limiter.unreserved
        else 0
    )
    calls = math.ceil((requests - limiter.budget.left) / limiter.budget.limit) if limiter.budget.limit else 0
    if calls > hours:
        return f"{plural(calls, 'more call')} like this one"
    return f"{plural(hours, 'more hour')} of quota" if hours else None
