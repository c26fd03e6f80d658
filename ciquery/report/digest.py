"""A written report as one short message for a chat or a mail."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from ciquery.core.errors import CiqueryError, UsageError
from ciquery.core.text import one_line, shorten
from ciquery.model.rows import Json
from ciquery.report.archive import kind_of
from ciquery.report.document import JOINER, TONES, safe_url

MAX_CHARS = 2_800
"""A text in Slack holds 3,000."""
MAX_LINE = 400


@dataclass(frozen=True)
class Digest:
    title: str
    body: str
    is_simulated: bool
    page: Path


def defused(text: str) -> str:
    """Keeps a chat from taking the text for a mention, a link or markup, with angle quotes and invisible joiners."""
    text = shorten(text, MAX_LINE).replace(JOINER, "").replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")
    text = text.replace(">", "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}")
    return re.sub(r"[@#\]`*~]|:(?=\S)(?!\d)|\.(?=[^\W\d]{2})|(?<!\w)_", rf"\g<0>{JOINER}", text)


def _read(folder: Path) -> Json:
    try:
        results = json.loads((folder / "report.json").read_bytes())
        return results | {"end": str(results["end"])}
    except FileNotFoundError:
        raise UsageError(f"{folder} holds no report.json. Give the folder that `ciquery report` wrote.") from None
    except (ValueError, KeyError, TypeError):
        raise CiqueryError(f"{folder / 'report.json'} is not a report's JSON. Write the report again.") from None


def newest_report(reports: Path) -> Path:
    """The folder of the report whose period ends last."""
    if not (folders := [path.parent for path in reports.glob("*/report.json")]):
        for one in sorted(reports.glob("*/*/report.json"))[-1:]:
            raise UsageError(f"{reports} only has reports of one team or project. Give a folder, such as {one.parent}.")
        raise UsageError(f"{reports} holds no report. Run `ciquery report` first, or give a report's folder.")
    return max(folders, key=lambda folder: (_read(folder)["end"], (folder / "report.json").stat().st_mtime))


def link_to(folder: Path, reports_url: str | None) -> str | None:
    """The page's address, if the folder that holds all periods' reports is served at `reports_url`."""
    parts = folder.resolve().parts
    first = next((place for place in reversed(range(len(parts))) if kind_of(Path(parts[place]))), -1)
    return reports_url and "/".join([reports_url.rstrip("/"), *parts[first:], "report.html"])


def _finding(finding: Json, place: str) -> str:
    """A finding as a line under one heading. If it stands under an earlier heading too, it is only named."""
    if place == "fix first" and finding["places"][0] != place:
        return f"{finding['subject']}, as above. {finding['gain']}"
    state = "Good news" if finding.get("state") == "ended" else finding.get("state", "").capitalize()
    parts = [f"{state}:" if place == "changed" and state else "", finding["text"]]
    parts += [
        finding["gain"] if place == "fix first" else "",
        f"Team: {finding['owner']}." if finding.get("owner") else "",
    ]
    return " ".join(filter(None, parts))


def _sections(results: Json) -> dict[str, list[str]]:
    tables, has_several = results["tables"], len(results["projects"]) > 1

    def project_of(row: Json) -> str:
        return f"{row['project']} " if has_several else ""

    def findings(place: str) -> list[str]:
        # A report of an earlier release has one list of findings.
        own = [one for one in results["findings"] if place in one.get("places", ["changed"])]
        return [_finding(one, place) for one in sorted(own, key=lambda one: place == "fix first" and one["fix_rank"])]

    verdicts = sorted(tables["verdicts"], key=lambda row: list(TONES).index(row["verdict"]))
    lines = list(dict.fromkeys(f"{project_of(row)}{row['branch']}: {row['verdict']}." for row in verdicts))
    return {
        "Can it ship?": lines or ["Not checked: no push is known to a trunk or release branch."],
        "Blockers": findings("verdict"),
        "Missed targets": [
            f"{project_of(row)}{row['text']}." for row in tables.get("targets", ()) if row["met"] is False
        ],
        "What changed": findings("changed") or [results.get("without_news") or "The report has no findings."],
        "What to fix first": findings("fix first"),
        "Note": results["notices"][:2],
    }


def _body(sections: dict[str, list[str]], most: int, opening: str, link: str | None) -> str:
    """The message, with at `most` so many lines under each heading."""
    parts = [opening]
    for heading, lines in ((heading, lines) for heading, lines in sections.items() if lines):
        more = [f"And {len(lines) - most} more in the report."] if len(lines) > most else []
        parts.append("\n".join([heading, *(f"- {defused(line)}" for line in (*lines[:most], *more))]))
    return "\n\n".join(filter(None, [*parts, link and f"The whole report: {link}"]))


def digest_of(folder: Path, link: str | None) -> Digest:
    if link is not None and not (link := safe_url(link)):
        raise UsageError("The link must be a web address, such as https://ci.example/reports/2026-W51/report.html.")
    results = _read(folder)
    try:
        sections, title = _sections(results), results.get("title") or f"CI report, {results['week']}"
        opening = "SIMULATED DATA" if results["simulated"] else one_line(results.get("dates", ""))
        opening += "" if results.get("has_runs", True) else ". The cache has no runs of this time."
    except (KeyError, TypeError, ValueError, AttributeError):
        raise CiqueryError(f"{folder / 'report.json'} is not a report's JSON. Write the report again.") from None
    bodies = (_body(sections, most, opening, link) for most in (5, 4, 3, 2))
    body = next((body for body in bodies if len(body) <= MAX_CHARS), _body(sections, 1, opening, link))
    return Digest(defused(title), body, results["simulated"], folder / "report.html")
