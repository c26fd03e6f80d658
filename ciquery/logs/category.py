"""The one definition of a failure's category, for lines of logs and providers' messages alike."""

from collections.abc import Iterable

from ciquery.core.config import Config, FailureRule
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


def _by_log_rules(said: str, config: Config) -> str | None:
    """The category of the heaviest line that has one."""
    if not said:
        return None  # Most failures say nothing, and compiling the rules takes a moment.
    lines = rules_with(config.log_rules).tag(Line(*line) for line in enumerate(said.splitlines(), 1))
    telling = [line.rule for line in lines if line.rule.category]
    return max(telling, key=lambda rule: rule.weight).category if telling else None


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
    return (
        _first_fit(config.failure_rules, step, said)
        or headline_category
        or ("test" if has_failed_tests else None)
        or _first_fit(_VAGUE_WORDS, step, said)
        or _by_log_rules(said, config)
        or _CATEGORY_OF_KIND.get(step_kind, "other")
    )
