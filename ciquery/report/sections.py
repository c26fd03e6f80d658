"""The report's sections, in their order, and its JSON. All are views of one `Results`."""

from collections import Counter
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from ciquery import charts
from ciquery.document import (
    Block,
    Bullets,
    Figures,
    Heading,
    Inline,
    Paragraph,
    Prose,
    Section,
    Table,
    Text,
    plain_text,
    safe_url,
)
from ciquery.errors import CiqueryError
from ciquery.history import History
from ciquery.metrics.readiness import NOT_READY, READY
from ciquery.records import records
from ciquery.report.figures import key_figures, side_by_side
from ciquery.report.findings import findings
from ciquery.report.notices import PARTIAL, notices
from ciquery.report.project import name, project_blocks
from ciquery.report.results import Results, compute
from ciquery.text import amount, decode, duration, is_missing, percent, short_sha, shorten

JSON_VERSION = 1
MAX_SIDE_BY_SIDE = 4
DEFINITIONS = (
    "Ready: every required pipeline passed on the branch's newest commit, none is red, and the data are fresh.",
    "Failure rate: failed / (passed + failed), on final outcomes. A timeout is a failure; cancelled runs are counted "
    "apart. Lanes are never pooled, because a failing pull request is CI doing its job.",
    "First try: the same on each run's first attempt. The difference is what re-runs hide.",
    "Slowdown: a lasting rise of a step's median, by at least 10% and 10 s. Durations are of successes only.",
    "Flaky: the same job both failed and passed on one commit.",
    "Runner-hours: the durations of all jobs, whatever their outcome or attempt.",
    "Starved: one wait in ten for the pool took 15 minutes or more.",
    "At risk: the job timed out, or its p90 is 80% of its limit.",
    "“About” marks an estimate from the runs whose details are known; n/a means not known. "
    "A ring in a trend is an incomplete week.",
)


class Report:
    def __init__(self, results: Results, notes: str | None) -> None:
        self.results, self._notes = results, notes
        self._notices, self._findings = notices(results), findings(results)

    @property
    def title(self) -> str:
        return f"CI report, {self.results.week}" + (" (simulated)" if self.results.history.simulated else "")

    @property
    def has_runs(self) -> bool:
        return bool(self.results.tables["coverage"].query(f"week == '{self.results.week}'")["runs"].sum())

    def summary(self) -> Section:
        """The first screen: verdicts, then findings."""
        results, week = self.results, self.results.week
        dates = f"{week.start:%d %B} to {week.end - timedelta(days=1):%d %B %Y}, {week.start.tzinfo}"
        blocks: list[Block] = [
            Heading(1, self.title),
            Paragraph(
                f"{dates}. Verdicts are as of {'now' if results.in_progress else 'the end of that week'}.", "note"
            ),
        ]
        blocks += [Paragraph(notice, "alert") for notice in self._notices]
        rows = [
            self._verdict(row) for project in results.projects for row in results.of("verdicts", project).itertuples()
        ]
        if rows:
            blocks.append(Table(["Branch", "Verdict", "Why"], rows, "verdicts"))
        elif self.has_runs:
            blocks.append(Paragraph("No verdict: the cache has no run of a trunk or release branch."))
        if not self.has_runs:
            empty = (
                f"The cache has no runs in {week}."
                if results.history.query.reader.catalog
                else "The cache is empty: it has no runs."
            )
            return Section([*blocks, Paragraph(empty)])
        blocks.append(Heading(2, "Findings"))
        if self._findings:
            blocks.append(Bullets([finding.sentence for finding in self._findings], numbered=True))
        else:
            scope = (
                " in the runs that the cache holds" if any(note.startswith(PARTIAL) for note in self._notices) else ""
            )
            blocks.append(
                Paragraph(
                    f"A quiet week{scope}: no repeated failure, new slowdown, flaky job, "
                    "starved pool or timeout at risk was found."
                )
            )
        return Section(blocks)

    def _verdict(self, row: Any) -> list[Inline]:
        verdicts, health = self.results.of("verdicts", row.project), self.results.of("branch_health", row.project)
        repo = (
            f" ({shorten(row.repo.rpartition('/')[2], 30)})"
            if verdicts["repo"].nunique() > 1 and row.repo.rpartition("/")[2] != row.project
            else ""
        )
        tone = {READY: "good", NOT_READY: "bad"}.get(row.verdict, "warn")
        why: list[Inline] = [
            f"{short_sha(row.sha)}: ",
            Text(shorten(row.reason, 200), None if row.verdict == READY else row.url),
            ".",
        ]
        if row.verdict != READY and not is_missing(row.last_ready_sha) and row.last_ready_sha != row.sha:
            why.append(f" Last ready: {short_sha(row.last_ready_sha)}.")
        nightly = health[
            (health["repo"] == row.repo) & (health["branch"] == row.branch) & (health["lane"] == "nightly")
        ]
        if states := Counter(nightly["state"]):
            why.append(
                f" Nightly: {', '.join(state if len(nightly) == 1 else f'{n} {state}' for state, n in states.items())}."
            )
        return [f"{shorten(row.project, 40)} {shorten(row.branch, 40)}{repo}", Text(row.verdict, tone=tone), why]

    def notes(self) -> Section:
        return Section([Heading(2, "Notes"), Prose(self._notes)] if self._notes else [])

    def projects(self) -> Section:
        return Section([block for project in self.results.projects for block in project_blocks(self.results, project)])

    def side_by_side(self) -> Section:
        results, projects = self.results, self.results.projects
        if len(projects) < 2 or not self.has_runs:
            return Section()
        blocks: list[Block] = [Heading(2, "Side by side")]
        for start in range(0, len(projects), MAX_SIDE_BY_SIDE):
            group = projects[start : start + MAX_SIDE_BY_SIDE]
            figures = side_by_side([key_figures(results, project, results.week) for project in group])
            blocks.append(Table(["This week", *(shorten(project, 30) for project in group)], figures, "grid"))
        trunk = results.tables["weekly_rates"].query("lane == 'trunk'").dropna(subset="failure_rate")
        if trunk["project"].nunique() > 1:
            latest = ", ".join(
                f"{shorten(project)} {percent(rows['failure_rate'].iloc[-1])}"
                for project, rows in trunk.groupby("project")
            )
            alt = f"Chart of the projects' weekly trunk failure rates. Latest: {latest}."
            blocks.append(Figures([(partial(charts.failure_trend, trunk), alt)], size=(5.2, 2.7)))
        return Section(blocks)

    def coverage(self) -> Section:
        """Coverage, freshness and definitions."""
        rows: list[list[Inline]] = [
            [
                [name(row.source), f" ({row.provider}{', optional' if row.optional else ''})"],
                amount(row.runs) if row.runs or not row.gap_h else "n/a",
                amount(row.with_details) if row.runs else "n/a",
                duration(row.gap_h * 3600) if row.gap_h else "none",
                "never" if is_missing(row.last_good_sync) else f"{row.last_good_sync:%d %b %Y, %H:%M} UTC",
            ]
            for row in self.results.tables["coverage"].query(f"week == '{self.results.week}'").itertuples()
        ]
        table: list[Block] = [
            Heading(2, "Coverage"),
            Table(["Source", "Runs", "With details", "Not listed", "Last good sync"], rows),
        ]
        return Section([*(table if rows else []), Heading(2, "Definitions"), Bullets(DEFINITIONS)])

    def to_dict(self) -> dict[str, Any]:
        """The content of report.json."""
        results = self.results
        return {
            "schema_version": JSON_VERSION,
            "week": str(results.week),
            "start": results.week.start.isoformat(),
            "end": results.week.end.isoformat(),
            "in_progress": results.in_progress,
            "simulated": results.history.simulated,
            "projects": results.projects,
            "notices": self._notices,
            "findings": [
                {"kind": item.kind, "project": item.project, "text": plain_text(item.sentence).strip()}
                | {"cost_h": None if item.cost_h is None else float(item.cost_h), "url": safe_url(item.url)}
                for item in (self._findings if self.has_runs else ())
            ],
            "notes": self._notes,
            "tables": {table: records(frame) for table, frame in results.tables.items()},
        }


def read_notes(path: Path) -> str:
    try:
        return decode(path.read_bytes()).strip()
    except OSError as error:
        raise CiqueryError(f"{path}: {error.strerror}.") from None
    except CiqueryError as error:
        raise CiqueryError(f"{path}: {error}") from None


def weekly(
    history: History, week: str | None = None, project: str | None = None, notes: str | Path | None = None
) -> Report:
    """`notes` is a Markdown file; by default notes/<week>.md beside the config, if there is one."""
    results = compute(history, week, project)
    usual = history.query.config.home / "notes" / f"{results.week}.md"
    path = Path(notes) if notes else usual if usual.is_file() else None
    return Report(results, read_notes(path) if path else None)
