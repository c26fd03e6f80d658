"""The one definition of a failure's category, for logs and providers' messages alike."""

import functools
import re

from ciquery.core.config import Config, LogRule
from ciquery.core.text import one_line
from ciquery.logs.digest import Digest
from ciquery.logs.rules import ERROR_MARK, Line, rules_with

_NOT_THE_PROJECTS_STEP = re.compile(
    r"(?i)set up (job|runner)|initialize (job|containers)|stop containers"
    r"|((post|run) )*(\S+/)?(check ?out|clone|fetch|download|upload|restore|cache)"
)
"""The runner's own steps, and those that only move files."""


@functools.lru_cache(4096)
def _category_of_message(message: str, own_rules: tuple[LogRule, ...]) -> str | None:
    """A provider's message is read as the log of a step that printed it."""
    lines = [Line(number, ERROR_MARK + text) for number, text in enumerate(message.splitlines(), 1) if text]
    return Digest([lines]).explain(rules_with(own_rules)).category if lines else None


def _blames_the_code(text: str, config: Config) -> bool:
    origins = (rules_with(config.log_rules).origin(line) for line in text.splitlines())
    return any(origin and origin.blames == "code" for origin in origins)


def failure_category(
    config: Config,
    cause: str | None,
    logged_category: str | None,
    has_failed_tests: bool,
    message: str = "",
    step: str = "",
    step_kind: str = "other",
) -> str:
    """`cause` and `logged_category` come from the log's explanation. Without a log, the provider's message counts."""
    message = "\n".join(map(one_line, message.splitlines()))
    text = "\n".join(filter(None, (cause, message)))
    for rule in config.failure_rules:
        if rule.fits(step, text):
            return rule.category
    if logged_category:
        return logged_category
    if has_failed_tests:
        return "test"
    if message and not cause:
        category = _category_of_message(message, config.log_rules)
        if category:
            return category
    if step_kind in ("build", "test"):
        return step_kind
    if _NOT_THE_PROJECTS_STEP.match(step) and not _blames_the_code(text, config):
        return "infrastructure"
    return "other"
