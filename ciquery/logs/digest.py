"""What is kept of a log: few enough lines to store, and enough to explain the failure by later rules too."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from ciquery.core.secrets import without_secrets
from ciquery.core.text import printable
from ciquery.logs import ranking
from ciquery.logs.blocks import Read
from ciquery.logs.origins import Trace
from ciquery.logs.rules import ERROR_MARK, Line, Rules, Tagged
from ciquery.logs.scan import MAX_TESTS, RawLine, scan
from ciquery.logs.steps import suspect_steps
from ciquery.logs.test_names import failed_tests

MAX_LINES = 200
LAST_LINES = 60
MAX_LINE_CHARS = 500
MAX_NAME_CHARS = 1_000
_FINAL_LINES = 4
_RULES_WITH_CONTEXT = 12
_MOST_ADDED_AT_ONCE = 4
"""A line is kept together with the line that opens its section, and with up to two companions."""
_JOB_NAME = ("Complete job name: ", "##[section]Starting: ")


@dataclass(frozen=True)
class Digest:
    steps: list[list[Line]] = field(default_factory=list)
    """Lines of the steps that failed."""
    tests: list[str] = field(default_factory=list)
    job: str | None = None
    """The job's name, and the log's first and last time, where it tells them."""
    first_time: str | None = None
    last_time: str | None = None
    is_surely_a_log: bool = True
    """False for text without a runner's times or marks, in which nothing passed either."""

    def explain(self, rules: Rules) -> ranking.Explanation:
        return ranking.explanation([list(rules.tag(step)) for step in self.steps])

    @property
    def errors(self) -> list[str]:
        """The messages that the runner marked."""
        return [text.removeprefix(ERROR_MARK) for _, text in chain(*self.steps) if text.startswith(ERROR_MARK)]

    def as_text(self) -> str:
        """Each line behind its number and a space, with an empty line between steps."""
        return "\n\n".join("\n".join(f"{number} {text}" for number, text in step) for step in self.steps)

    @staticmethod
    def from_text(stored: str, tests: list[str] | None = None) -> "Digest":
        steps = ([row.partition(" ") for row in step.split("\n")] for step in stored.split("\n\n") if step)
        return Digest([[Line(int(number), text) for number, _, text in step] for step in steps], tests or [])


def _safe(texts: list[str], most: int) -> list[str]:
    """The texts, masked and cut to `most` characters. Masking comes first, as half a secret may not look like one."""
    masked = without_secrets("\n".join(map(printable, texts))).split("\n") if texts else []
    return [text if len(text) <= most else f"{text[: most - most // 4 - 1]}…{text[-(most // 4) :]}" for text in masked]


def _safe_lines(lines: list[Tagged]) -> list[Line]:
    return list(map(Line, (line.number for line in lines), _safe([line.text for line in lines], MAX_LINE_CHARS)))


def _worth_keeping(steps: list[list[Tagged]], candidates: list[ranking.Candidate], trace: Trace) -> Iterator[Tagged]:
    """The lines to store, the most needed first. Lines may repeat, and the caller stops when it has enough."""

    def with_grounds(candidate: ranking.Candidate) -> list[Tagged]:
        return [candidate.tagged, *(candidate.step[index] for index in candidate.around)]

    yield from (step[-1] for step in steps)
    yield from [line for step in steps for line in step if line.rule.final][-_FINAL_LINES:]
    yield from trace.grounds
    if not candidates:
        yield from reversed(steps[0][-LAST_LINES:])
        return
    top = candidates[0]
    yield from ranking.continuation(top.step, trace.cause or top.tagged)
    leaders = ranking.best_of_each_rule(candidates)
    yield from chain.from_iterable(map(with_grounds, leaders[:_RULES_WITH_CONTEXT]))
    yield from ranking.by_interest(candidates)
    yield from reversed(top.step[-LAST_LINES:])
    for candidate in chain(leaders, candidates):
        yield from with_grounds(candidate)
        yield from ranking.with_detail(candidate)


def _has_marks_or_passes(lines: list[RawLine], rules: Rules) -> bool:
    tagged = rules.tag(Line(line.number, line.text) for line in lines)
    return any(line.rule.role == "pass" or line.text.startswith("##[") for line in tagged)


def _digest(job: str | None, lines: list[RawLine], rules: Rules, since: str) -> Digest:
    steps, tests_by_step = [], []
    for step in suspect_steps(lines, since):
        tagged = list(rules.tag(step))
        names, passed_later = failed_tests(tagged)
        tagged = [line for line in tagged if (line.number, line.text) not in passed_later]
        if tagged:
            steps.append(tagged)
            tests_by_step.append(names)
    candidates = ranking.ranked(steps)
    trace = ranking.traced(candidates) if candidates else Trace()
    kept: set[tuple[int, str]] = set()
    for line in _worth_keeping(steps, candidates, trace) if steps else ():
        if len(kept) > MAX_LINES - _MOST_ADDED_AT_ONCE:
            break
        together = (line, line.opener or line, *trace.companions.get(line.number, ()))
        kept |= {(member.number, member.text) for member in together}
    failed_steps = {id(candidate.step) for candidate in candidates}
    of_failed_steps = (names for step, names in zip(steps, tests_by_step, strict=True) if id(step) in failed_steps)
    tests = list(dict.fromkeys(chain.from_iterable(of_failed_steps)))
    named = (line.text.removeprefix(start) for line in lines for start in _JOB_NAME if line.text.startswith(start))
    job = job or next(named, None)
    times = [line.time for line in lines if line.time]
    return Digest(
        steps=[_safe_lines([line for line in step if (line.number, line.text) in kept]) for step in steps],
        tests=list(dict.fromkeys(_safe(tests[:MAX_TESTS], MAX_NAME_CHARS))),
        job=job and without_secrets(job),
        first_time=min(times, default=None),
        last_time=max(times, default=None),
        is_surely_a_log=bool(times or candidates) or _has_marks_or_passes(lines, rules),
    )


def digests(read: Read, rules: Rules, since: str = "") -> list[Digest]:
    """A digest for each job in the text: `gh run view --log` puts several together.

    `since` is when the first step began that really failed, if that is known, as an ISO time in UTC.
    """
    return [_digest(job, lines, rules, since) for job, lines in scan(read, rules)] or [Digest()]
