"""What the cache holds of the week, and what the reader should doubt."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from ciquery.core.text import MISSING, WHOLE_NAME, amount, duration, is_missing, percent, plural, shorten
from ciquery.core.times import DAY, HOUR, SECOND, Period, from_ms, holes, length, to_ms
from ciquery.inference.guess import NOTABLE_SHARE
from ciquery.metrics.sources import SourceState, misdated_runs, source_states
from ciquery.model.rows import PASTED
from ciquery.report.topic import MAX_ROWS, Blocks, Columns, Tables, Topic, name

SIMULATED = "Simulated data: this is ciquery's sample history, not real CI results. Do not forward it as fact."
PARTIAL = "Partial data"
_WITHOUT_TRIGGER = """
    SELECT project, count(*) FILTER (trigger IS NULL AND lane = 'other') AS runs FROM runs
    WHERE outcome IN ('success', 'failure') AND NOT is_chore
    GROUP BY ALL HAVING runs >= $notable_share * count(*) AND runs < count(*) ORDER BY ALL"""


def _was_synced(row: Any) -> bool:
    return not is_missing(row.last_good_sync)


def _label(state: SourceState) -> str:
    source = shorten(state.source, WHOLE_NAME)
    return source if state.conventions.hosts_repository else f"{source} ({state.conventions.title})"


class Coverage(Topic):
    def tables(self) -> Tables:
        return {"coverage": self.results.with_lookback.coverage()}

    def figures(self, project: str, week: Period) -> dict[str, str | None]:
        sources = self.results.sources(project, week)
        # Nobody knows what imported files left out.
        has_gap = ((sources["gap_h"] > 0) & ((sources["runs"] > 0) | ~sources["optional"])).any()
        runs = sources["runs"].sum()
        bound = f"at least {amount(runs)}" if runs else None
        return {"Runs": bound if has_gap or week.end > self.results.history.now else amount(runs)}

    @cached_property
    def _sources(self) -> list[tuple[str, SourceState, Any]]:
        """For each source: its name for a sentence, its state, and its row of coverage in this period."""
        results = self.results
        before = results.sources(period=results.period.shifted(-1)).query("partial and runs > 0")["source"]
        weeks = results.sources().assign(partial_before=lambda own: own["source"].isin(before))
        rows = {(row.project, row.provider, row.source): row for row in weeks.itertuples()}
        return [
            (_label(state), state, rows.get((state.project, state.provider, state.source)))
            for state in source_states(results.history.query)
        ]

    def notices(self) -> Iterator[str]:
        """What changes how the first screen should be read."""
        results, absent = self.results, []
        if results.history.simulated:
            yield SIMULATED
        if results.scope.in_progress:
            yield f"This {results.period.unit} is still in progress, so its totals are not compared with earlier ones."
        yield from misdated_runs(results.history.query)
        for row in results.scope.during.rows(_WITHOUT_TRIGGER, notable_share=NOTABLE_SHARE):
            runs = f"{plural(row['runs'], 'run')} of {shorten(row['project'], WHOLE_NAME)}"
            yield f"{PARTIAL}: it is not known what started {runs}, so the failure rates leave them out."
        for source, state, row in self._sources:
            if not state.entries and not state.ledger.listed:
                absent += [] if state.is_optional else [source]
            elif row and (state.project in results.projects or state.ledger.listed) and state.source != PASTED:
                lacks = ". It ".join(self._problems(state, row))
                if lacks:
                    yield f"{PARTIAL}: {source} {lacks}."
        if absent:
            yield f"Not in this report, because never synced: {', '.join(absent)}."

    def caveats(self) -> list[str]:
        """Smaller doubts, which stand beside the table of coverage."""
        imported = [
            source
            for source, state, row in self._sources
            if row
            and row.runs
            and not state.ledger.listed
            and not self.results.history.config.project(state.project).complete_imports
        ]
        return [f"{PARTIAL}: {source} was imported from files, so runs may be missing." for source in imported]

    def _silent_shares(self, state: SourceState) -> str:
        """How much of this period, and of the one before, an import seems to lack."""
        period = self.results.period
        parts = []
        for label, one in ((f"this {period.unit}", period), (f"the {period.unit} before", period.shifted(-1))):
            if missing := length(state.lacking_in(one.span)):
                parts.append(f"{percent(missing / length([one.span]))} of {label} ({plural(missing / HOUR, 'hour')})")
        return " and ".join(parts)

    def _problems(self, state: SourceState, week: Any) -> Iterator[str]:
        """What a source lacks, as clauses that follow its name."""
        history, listed_until = self.results.history, state.ledger.listed_until
        start, end = self.results.period.span
        unit = self.results.period.unit
        if week.decided_without_details >= max(NOTABLE_SHARE * week.decided, 1):
            share = week.decided_without_details / week.decided
            runs = f"the {plural(week.decided, 'run')} that passed or failed this {unit}"
            yield f"lacks the job lists of {runs if share == 1 else f'{percent(share)} of {runs}'}"
        if listed_until is None:
            if shares := self._silent_shares(state):
                yield f"seems to have no record of {shares}"
            if (last := state.known_until) and start < last < min(end, to_ms(history.now)) - DAY:
                yield f"has no run after {self.results.scope.day(last)}"
        elif listed_until < to_ms(history.now) - history.config.fresh_hours * HOUR:
            yield f"is stale: it was last listed up to {from_ms(listed_until):%d %b %Y, %H:%M} UTC"
        elif gap := length(
            holes((start, listed_until if self.results.scope.in_progress else end), state.ledger.listed)
        ):
            yield f"was not listed for {duration(gap / SECOND)} of this {unit}"
        elif week.doubtful:
            yield "was listed so late that runs may have been deleted"
        if state.ledger.listed and not self.results.scope.in_progress and week.partial_before:
            yield f"was not listed in full in the {unit} before, with which this one is compared"

    def overview(self) -> Blocks:
        columns: Columns = {
            "Source": lambda row: [name(row.source), f" ({row.provider}{', optional' if row.optional else ''})"],
            "Runs": lambda row: amount(row.runs) if row.runs or not row.gap_h else MISSING,
            "With details": lambda row: amount(row.with_details) if row.runs else MISSING,
            "Not listed": lambda row: duration(row.gap_h * 3600) if row.gap_h and _was_synced(row) else "",
            "Last good sync": lambda row: f"{row.last_good_sync:%d %b %Y, %H:%M} UTC" if _was_synced(row) else "",
        }
        sources = self.results.sources()
        sources = sources[sources["project"].isin([*self.results.projects, *self.results.history.config.projects])]
        return self.top("Coverage", sources, columns, " ".join(self.caveats()), shown=MAX_ROWS, level=2)
