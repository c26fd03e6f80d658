"""What the cache holds of the week, and what the reader should doubt."""

from collections.abc import Iterator
from typing import Any

from ciquery.core.text import MISSING, amount, duration, is_missing, plural, shorten
from ciquery.core.times import HOUR, SECOND, Week, from_ms, holes, length, to_ms
from ciquery.metrics.sources import SourceState, misdated_runs, source_states
from ciquery.model.rows import PASTED
from ciquery.report.document import Heading, Inline, Table
from ciquery.report.topic import TREND_WEEKS, Blocks, Results, Tables, Topic, name

SIMULATED = "Simulated data: this is ciquery's sample history, not real CI results. Do not forward it as fact."
PARTIAL = "Partial data"


def may_lack_runs(results: Results, project: str, week: Week) -> bool:
    """Then a total is a lower bound. Nobody knows what imported files left out."""
    sources = results.of("coverage", project, week)
    has_gap = (sources["gap_h"] > 0) & ((sources["runs"] > 0) | ~sources["optional"])
    return week.end > results.history.now or bool(has_gap.any())


class Coverage(Topic):
    def tables(self) -> Tables:
        return {"coverage": self.results.last_weeks(TREND_WEEKS).coverage()}

    def figures(self, project: str, week: Week) -> dict[str, str | None]:
        runs = self.results.of("coverage", project, week)["runs"].sum()
        bound = f"at least {amount(runs)}" if runs else MISSING
        return {"Runs": bound if may_lack_runs(self.results, project, week) else amount(runs)}

    def notices(self) -> Iterator[str]:
        results, absent = self.results, []
        if results.history.simulated:
            yield SIMULATED
        if results.in_progress:
            yield "This week is still in progress, so it is not compared with earlier ones."
        yield from misdated_runs(results.history.query)
        before = results.of("coverage", week=results.week.shifted(-1)).query("partial and runs > 0")["source"]
        weeks = results.of("coverage", week=results.week).assign(partial_before=lambda own: own["source"].isin(before))
        rows = {(row.project, row.provider, row.source): row for row in weeks.itertuples()}
        for state in source_states(results.history.query):
            source = shorten(state.source) + (" (Azure)" if state.provider == "azure" else "")
            row = rows.get((state.project, state.provider, state.source))
            if not state.entries and not state.ledger.listed:
                absent += [] if state.is_optional else [source]
            elif row and (state.project in results.projects or state.ledger.listed) and state.source != PASTED:
                problems = ", and ".join(self._problems(state, row))
                yield from [f"{PARTIAL}: {source} {problems}."] if problems else []
        if absent:
            yield f"Not in this report, because never synced: {', '.join(absent)}."

    def _problems(self, state: SourceState, week: Any) -> Iterator[str]:
        history, listed_until, (start, end) = self.results.history, state.ledger.listed_until, self.results.week.span
        if listed_until is None:
            weeks = {"this week": (start, end), "the week before": self.results.week.shifted(-1).span}
            silent = {label: length(state.holes_in(span)) / SECOND for label, span in weeks.items()}
            pauses = " and ".join(f"{duration(seconds)} of {label}" for label, seconds in silent.items() if seconds)
            yield (
                "was imported from files, so runs may be missing"
                + f" (it has none for {pauses}, when it is usually busy)" * bool(pauses)
            )
        elif listed_until < to_ms(history.now) - history.config.fresh_hours * HOUR:
            yield f"is stale: it was last listed up to {from_ms(listed_until):%d %b %Y, %H:%M} UTC"
        elif gap := length(holes((start, listed_until if self.results.in_progress else end), state.ledger.listed)):
            yield f"was not listed for {duration(gap / SECOND)} of this week"
        elif week.doubtful:
            yield "was listed so late that runs may have been deleted"
        if state.ledger.listed and not self.results.in_progress and week.partial_before:
            yield "was not listed in full in the week before, with which this one is compared"
        listed, needed = week.with_details - week.implied, week.runs - week.running - week.implied - week.passed_over
        if listed < needed:
            aside = ", leaving aside chores and runs that were skipped" if week.passed_over or week.implied else ""
            yield f"has complete job lists for {amount(listed)} of {plural(needed, 'run')}{aside}"

    def overview(self) -> Blocks:
        rows: list[list[Inline]] = [
            [
                [name(row.source), f" ({row.provider}{', optional' if row.optional else ''})"],
                amount(row.runs) if row.runs or not row.gap_h else MISSING,
                amount(row.with_details) if row.runs else MISSING,
                duration(row.gap_h * 3600) if row.gap_h else "none",
                "never" if is_missing(row.last_good_sync) else f"{row.last_good_sync:%d %b %Y, %H:%M} UTC",
            ]
            for row in self.results.of("coverage", week=self.results.week).itertuples()
        ]
        columns = ["Source", "Runs", "With details", "Not listed", "Last good sync"]
        return [Heading(2, "Coverage"), Table(columns, rows)] if rows else []
