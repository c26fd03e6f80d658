"""What a sync will cost, and how soon it allows a report."""

import math
from dataclasses import dataclass

from ciquery.core.text import amount, plural
from ciquery.providers.limits import Gate

SAMPLE_FOR_A_REPORT = 600
"""Runs of last week, beyond its trunk, release and nightly ones, that give its hours to within about a tenth."""


@dataclass(frozen=True)
class Forecast:
    runs_and_jobs: float
    messages: float
    for_a_report: float
    is_extrapolated: bool

    @property
    def total(self) -> int:
        return round(self.runs_and_jobs + self.messages)

    def told(self, gate: Gate) -> str:
        cost = f"About {plural(self.total, 'more request')}"
        cost += f", {amount(round(self.messages))} of them for logs and error messages" if self.messages >= 1 else ""
        cost += ", if the weeks not yet listed are like these" if self.is_extrapolated else ""
        return f"{cost}{_when(self.total, gate, ' in all', '')}. {self._report(gate)}"

    def _report(self, gate: Gate) -> str:
        if not (needed := round(self.for_a_report)):
            return "Last week's report needs none of them."
        when = _when(needed, gate, "", ", which this call can make")
        return f"Last week's report is usable after the first {amount(needed)}{when}."


def _when(requests: int, gate: Gate, suffix: str, if_now: str) -> str:
    """By whichever is slower: the quota, or calls with this budget."""
    hours = math.ceil((requests - gate.unreserved) / gate.hourly) if gate.hourly and requests > gate.unreserved else 0
    calls = math.ceil((requests - gate.budget.left) / gate.budget.limit) if gate.budget.limit else 0
    if calls > hours:
        return f" ({plural(calls, 'more call')} like this one{suffix})"
    return f" ({plural(hours, 'more hour')} of quota{suffix})" if hours else if_now
