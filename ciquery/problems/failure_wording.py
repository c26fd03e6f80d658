"""The clauses from which the sentences on failures are made."""

from collections import Counter

from ciquery.core.text import plural, shorten
from ciquery.core.times import to_ms
from ciquery.inference.guess import MOST
from ciquery.metrics.causes import generalized, has_known_cause, most_informative_line
from ciquery.problems.course import Course, baseline_of
from ciquery.problems.scope import Scope
from ciquery.problems.tries import Tries, has_turned_bad, marked

MAX_MESSAGE = 80


def so_many_of(tries: Tries, noun: str) -> str:
    """How many are bad, as in "3 of 7 runs" or "all 7 runs"."""
    if not tries.bad.all():
        return f"{tries.bad.sum():,} of {plural(len(tries), noun)}"
    if len(tries) == 1:
        return f"its only {noun}"
    return f"both of its {plural(2, noun).removeprefix('2 ')}" if len(tries) == 2 else f"all {plural(len(tries), noun)}"


def against_earlier(scope: Scope, course: Course, tries: Tries) -> str:
    """For how long it has been so, or else how often it failed before."""
    if course.was_there_before and not course.has_grown and course.since and course.since < scope.period.start:
        always = tries.bad[tries.at >= to_ms(course.since)].all()
        return f", and has {'not passed' if always else 'failed often'} {course.since_in_words(scope, not always)}"
    before, label = baseline_of(scope, tries)
    return f" ({label}: {before.bad.sum():,} of {len(before):,})" if len(before) else ""


def last_in_a_row(tries: Tries) -> str:
    """A clause for failures that are all at the end. A share alone would hide that it has stopped passing."""
    return ", the last ones in a row" if has_turned_bad(tries, least=3) else ""


def _after_failing(scope: Scope, course: Course, bad_stretch: Tries, noun: str) -> str:
    """What went before the end of a problem."""
    assert course.since and course.ended_at
    count = f"{plural(len(bad_stretch), noun)} in a row" if bad_stretch.bad.all() else so_many_of(bad_stretch, noun)
    is_one_day = scope.day(course.since) == scope.day(course.ended_at)
    return f"after failing {count}" + ("" if is_one_day else f" {course.since_in_words(scope)}")


def passed_since(later: Tries, noun: str) -> str:
    """A sentence to add, with the evidence for a recovery."""
    return f". Since then it has passed {so_many_of(marked(later, ~later.bad), noun)}" if len(later) else ""


def recovered(scope: Scope, course: Course, tries: Tries, bad_stretch: Tries, noun: str) -> str:
    assert course.ended_at
    text = f"recovered on {scope.day(course.ended_at)}, {_after_failing(scope, course, bad_stretch, noun)}"
    return text + passed_since(tries[tries.at >= to_ms(course.ended_at)], noun)


def usual_error(scope: Scope, run_keys: set[int], jobs: list[str]) -> str:
    """The message that most of these failures share, or else the step in which most of them happened."""
    failures = [row for row in scope.failures if row["run_key"] in run_keys and row["stable_job"] in jobs]
    messages = [most_informative_line(row["headline"], row["error"]) for row in failures if has_known_cause(row)]
    for pattern, count in Counter(map(generalized, messages)).most_common(1):
        example = next(message for message in messages if generalized(message) == pattern)
        if count > MOST * len(failures) and 0 < len(example) <= MAX_MESSAGE:
            return f", mostly with “{example.rstrip('.')}”"
    for step, count in Counter(row["stable_step"] for row in failures).most_common(1):
        if step and count > MOST * len(failures):
            return f", mostly in the step “{shorten(step)}”"
    return ""
