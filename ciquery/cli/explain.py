"""Why a job failed, for a person or a program."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ciquery.core.config import Config
from ciquery.core.text import one_line, plural
from ciquery.logs import Digest, Explanation, read_logs, rules_with
from ciquery.logs.category import failure_category

MAX_TESTS_SHOWN = 20
_JOB = re.compile(r"(?i)https?://.+|\d{1,20}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Answer:
    name: str
    explanation: Explanation
    category: str | None
    tests: list[str]
    message: str | None = None
    """The provider's own, where it says what no log does."""
    has_log: bool = True

    @staticmethod
    def of(name: str, digest: Digest, config: Config) -> "Answer":
        found = digest.explain(rules_with(config.log_rules))
        category = failure_category(config, found.cause or "", found.category, bool(digest.tests))
        return Answer(name, found, category if found.headline else None, digest.tests)

    def as_dict(self) -> dict[str, Any]:
        excerpt = [{"line": number, "text": text} for number, text in self.explanation.excerpt]
        headline = self.explanation.headline
        return {
            "name": self.name,
            "category": self.category,
            "tests": self.tests,
            "headline": headline and {"line": headline.number, "text": headline.text},
            "excerpt": excerpt,
        } | ({"message": self.message} if self.message or not self.has_log else {})

    def lines(self) -> Iterator[str]:
        name, headline, excerpt = one_line(self.name), self.explanation.headline, self.explanation.excerpt
        if self.message:
            yield f"{name}: {self.category}: {one_line(self.message)}"
        elif headline:
            yield f"{name}:{headline.number}: {self.category}: {self.explanation.cause}"
        else:
            yield f"{name}: {'the log shows no failure' if self.has_log else 'no log and no message'}."
        for before, line in zip([None, *excerpt], excerpt, strict=False):
            yield from ["  ..."] if before and line.number - before.number > 2 else []
            yield f"{'>' if line == headline else ' '} {line.number:>{len(str(excerpt[-1].number))}}  {line.text}"
        if self.tests:
            yield f"{plural(len(self.tests), 'failing test')}:"
            yield from (f"  {test}" for test in self.tests[:MAX_TESTS_SHOWN])
        if len(self.tests) > MAX_TESTS_SHOWN:
            yield f"  and {len(self.tests) - MAX_TESTS_SHOWN:,} more; `--format json` lists all"


def is_job(argument: str) -> bool:
    return bool(_JOB.fullmatch(argument)) and (argument.startswith("http") or not Path(argument).exists())


def from_file(argument: str, config: Config) -> list[Answer]:
    is_piped = argument == "-"
    with sys.stdin.buffer if is_piped else Path(argument).open("rb") as file:
        logs = read_logs("stdin" if is_piped else argument, file, rules_with(config.log_rules))
    return [Answer.of(name, digest, config) for name, digest in logs]


def from_cache(argument: str, history: Any) -> list[Answer]:
    from ciquery.metrics.causes import category_of
    from ciquery.metrics.job_logs import failed_jobs

    answers = []
    for job in failed_jobs(history.query, argument):
        digest = Digest.from_text(job["log"] or "", job["failed_tests"] or [])
        own = Answer.of(f"{job['pipeline']} / {job['job']}", digest, history.config)
        message = job["message"] if job["timed_out"] or not own.explanation.headline else None
        kind = category_of(job, history.config) if message or own.category else None
        answers.append(Answer(own.name, own.explanation, kind, own.tests, message, job["log"] is not None))
    return answers


def as_json(answers: list[Answer], marks: dict[str, bool]) -> str:
    return json.dumps([answer.as_dict() | marks for answer in answers], indent=2)


def as_text(answers: list[Answer]) -> str:
    """Of a whole run's logs, most are of jobs that passed."""
    clean = [one for one in answers if one.has_log and not one.category]
    is_many = len(clean) > 3
    parts = ["\n".join(one.lines()) for one in answers if not (is_many and one.has_log and not one.category)]
    return "\n\n".join([*parts, *[f"{len(clean):,} logs show no failure."] * is_many])
