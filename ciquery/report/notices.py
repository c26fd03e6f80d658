"""What the reader should doubt about the data, said at the top of the report."""

from collections.abc import Iterator
from typing import Any

from ciquery.metrics.coverage import SourceState, source_states
from ciquery.report.results import Results
from ciquery.schema import PASTED
from ciquery.text import amount, duration, plural, shorten
from ciquery.times import HOUR, SECOND, from_ms, holes, length, to_ms

SIMULATED = "Simulated data: this is ciquery's sample history, not real CI results. Do not forward it as fact."
PARTIAL = "Partial data"


def notices(results: Results) -> list[str]:
    found = [SIMULATED] if results.history.simulated else []
    if results.in_progress:
        found.append("This week is still in progress, so it is not compared with earlier ones.")
    this_week = results.tables["coverage"].query(f"week == '{results.week}'")
    rows = {(row.project, row.provider, row.source): row for row in this_week.itertuples()}
    absent = []
    for state in source_states(results.history.query):
        name = shorten(state.source) + (" (Azure)" if state.provider == "azure" else "")
        row = rows.get((state.project, state.provider, state.source))
        if not state.entries and not state.ledger.listed:
            absent += [] if state.is_optional else [name]
        elif row and (state.project in results.projects or state.ledger.listed) and state.source != PASTED:
            problems = ", and ".join(_problems(results, state, row))
            found += [f"{PARTIAL}: {name} {problems}."] if problems else []
    if absent:
        found.append(f"Not in this report, because never synced: {', '.join(absent)}.")
    return found


def _problems(results: Results, state: SourceState, week: Any) -> Iterator[str]:
    listed_until, (start, end) = state.ledger.listed_until, results.week.span
    if listed_until is None:
        yield "was imported from files, so runs may be missing"
    elif listed_until < to_ms(results.history.now) - results.history.query.config.fresh_hours * HOUR:
        yield f"is stale: it was last listed up to {from_ms(listed_until):%d %b %Y, %H:%M} UTC"
    elif gap := length(holes((start, listed_until if results.in_progress else end), state.ledger.listed)):
        yield f"was not listed for {duration(gap / SECOND)} of this week"
    elif week.doubtful:
        yield "was listed so late that runs may have been deleted"
    if week.with_details < (finished := week.runs - week.running):
        yield f"has complete job lists for {amount(week.with_details)} of {plural(finished, 'run')}"
