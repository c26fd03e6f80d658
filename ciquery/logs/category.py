"""The one definition of a failure's category, for lines of logs and providers' messages alike."""

from collections.abc import Iterable

from ciquery.core.config import Config, FailureRule, LogRule
from ciquery.core.text import one_line
from ciquery.logs.rules import Line, rules_with

# Words that tell a category, but are too vague for a log rule to pick a headline by.
_VAGUE_WORDS = (
    FailureRule(category="timeout", message=r"maximum (execution )?time|has timed out"),
    FailureRule(
        category="infrastructure",
        message=r"lost communication|shutdown signal|deprovision|provisioning resources|not acquired by runner"
        r"|no space left|disk space|rate limit|docker (pull|create|start)",
    ),
    FailureRule(category="infrastructure", step=r"^(set up (job|runner)|initialize (job|containers)|stop containers)"),
)
_CATEGORY_OF_KIND = {"build": "build", "test": "test"}
_CATEGORY_OF_KIND |= dict.fromkeys(("checkout", "download", "upload"), "infrastructure")


def _first_fit(rules: Iterable[FailureRule], step: str, said: str) -> str | None:
    return next((rule.category for rule in rules if rule.fits(step, said)), None)


def _telling_rules(said: str, config: Config) -> list[LogRule]:
    """The log rules with a category that fit one of its lines, the heaviest first."""
    if not said:
        return []  # Most failures say nothing, and compiling the rules takes a moment.
    lines = rules_with(config.log_rules).tag(Line(*line) for line in enumerate(said.splitlines(), 1))
    return sorted((line.rule for line in lines if line.rule.category), key=lambda rule: -rule.weight)


def failure_category(
    config: Config,
    said: str,
    headline_category: str | None = None,
    has_failed_tests: bool = False,
    step: str = "",
    step_kind: str = "other",
) -> str:
    """`said` is the log's headline and the provider's messages, one to a line.

    `headline_category` is that of the rule which picked the headline. It can depend on the lines before it.
    """
    said = "\n".join(map(one_line, said.splitlines()))
    rules = [] if headline_category else _telling_rules(said, config)
    return (
        _first_fit(config.failure_rules, step, said)
        or headline_category
        or next((rule.category for rule in rules if rule in config.log_rules), None)
        or ("test" if has_failed_tests else None)
        or _first_fit(_VAGUE_WORDS, step, said)
        or next((rule.category for rule in rules), None)
        or _CATEGORY_OF_KIND.get(step_kind, "other")
    )
