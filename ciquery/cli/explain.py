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
from ciquery.logs.scan import MAX_TESTS

MAX_TESTS_SHOWN = 20
MAX_CLEAN_LOGS_SHOWN = 3
NO_SIGNS = "nothing in it tells of a failure or a pass, so it may not be a log."
_JOB = re.compile(r"(?i)https?://.+|\d{1,20}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Answer:
    """What `ciquery explain` says of one log or one cached job."""

    name: str
    explanation: Explanation
    category: str | None
    tests: list[str]
    message: str | None = None
    """Shown in place of the headline: the provider's message where it says what no log does, or `NO_SIGNS`."""
    has_log: bool = True

    @staticmethod
    def of(name: str, digest: Digest, config: Config) -> "Answer":
        explanation = digest.explain(rules_with(config.log_rules))
        category = failure_category(config, explanation.cause, explanation.category, bool(digest.tests))
        message = None if explanation.headline or digest.is_surely_a_log else NO_SIGNS
        return Answer(name, explanation, category if explanation.headline else None, digest.tests, message)

    def as_dict(self) -> dict[str, Any]:
        excerpt = [{"line": number, "text": text} for number, text in self.explanation.excerpt]
        headline, led_to = self.explanation.headline, self.explanation.led_to
        answer: dict[str, Any] = {
            "name": self.name,
            "category": self.category,
            "tests": self.tests,
            "headline": headline and {"line": headline.number, "text": headline.text, "rule": self.explanation.rule},
            "excerpt": excerpt,
        }
        if led_to:
            answer["led_to"] = {"line": led_to.number, "text": led_to.text}
        if len(self.tests) >= MAX_TESTS:
            answer["has_more_tests"] = True
        if self.message or not self.has_log:
            answer["message"] = self.message
        return answer

    def lines(self) -> Iterator[str]:
        name = one_line(self.name)
        headline = self.explanation.headline
        excerpt = self.explanation.excerpt
        if self.message:
            yield ": ".join(filter(None, (name, self.category, one_line(self.message))))
        elif headline:
            yield f"{name}:{headline.number}: {self.category}: {self.explanation.cause}"
            if led_to := self.explanation.led_to:
                yield f"It led to line {led_to.number}: {led_to.text.strip()}"
        else:
            yield f"{name}: {'the log shows no failure' if self.has_log else 'no log and no message'}."
        for before, line in zip([None, *excerpt], excerpt, strict=False):
            if before and line.number - before.number > 2:
                yield "  ..."
            mark = ">" if line == headline else " "
            number_width = len(str(excerpt[-1].number))
            yield f"{mark} {line.number:>{number_width}}  {line.text}"
        if headline and not self.message:
            yield f"Chosen by the rule: {one_line(self.explanation.rule)}"
        is_cut = len(self.tests) >= MAX_TESTS
        if self.tests:
            yield f"Over {MAX_TESTS - 1:,} failing tests:" if is_cut else f"{plural(len(self.tests), 'failing test')}:"
            yield from (f"  {test}" for test in self.tests[:MAX_TESTS_SHOWN])
        if len(self.tests) > MAX_TESTS_SHOWN:
            if is_cut:
                yield "  and many more; `--format json` lists the first"
            else:
                yield f"  and {len(self.tests) - MAX_TESTS_SHOWN:,} more; `--format json` lists all"


def is_job(argument: str) -> bool:
    """Whether an argument is the link or id of a job or run, and not a file."""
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
        from_log = Answer.of(f"{job['pipeline']} / {job['job']}", digest, history.config)
        message = job["message"] if job["timed_out"] or not from_log.explanation.headline else None
        category = category_of(job, history.config) if message or from_log.category else None
        answers.append(
            Answer(
                name=from_log.name,
                explanation=from_log.explanation,
                category=category,
                tests=from_log.tests,
                message=message,
                has_log=job["log"] is not None,
            )
        )
    return answers


def as_json(answers: list[Answer], marks: dict[str, bool]) -> str:
    return json.dumps([answer.as_dict() | marks for answer in answers], indent=2)


def as_text(answers: list[Answer]) -> str:
    """The answers as text. Most of a run's logs show no failure, so more than a few of those are only counted."""
    notable = [answer for answer in answers if answer.category or answer.message or not answer.has_log]
    clean_logs = len(answers) - len(notable)
    if clean_logs <= MAX_CLEAN_LOGS_SHOWN:
        return "\n\n".join("\n".join(answer.lines()) for answer in answers)
    return "\n\n".join([*("\n".join(answer.lines()) for answer in notable), f"{clean_logs:,} logs show no failure."])
