"""What kind of work is a step, a job or a pipeline, going by its name?"""

import functools
import re

_TEST = r"\b(py|c|g|doc|unit|v[is]|x|nex|smoke|self)?test(s|ing|suite)?\b|\b(e2e|sanitiz|conformance)"
_BUILD = r"\b(c?make|ms?build|(re)?build|compile|configure|ninja|link|pack(age)?)\b"
STEP_KINDS = {
    "set-up": r"^(post\b|set up|complete (job|runner)|(initialize|finalize) |stop containers)",
    "checkout": r"\b(check ?out|clone|submodules?|git (fetch|pull))\b|^fetch ",
    "upload": r"\b(upload|publish|store|deploy)",
    "download": r"\b(download|restore|cache)\b",
    "install": r"^(install|set ?up|system info|use python)|\b(dependencies|setup-|pip install|npm (ci|install))",
    "test": rf"{_TEST}|\blint",
    "build": _BUILD,
}
"""The words that point to each kind of step. `step_kind` counts downloads and installs as set-up."""
_OVERHEADS = {
    "caches": r"(?<!-)\b(s?c?cache[sd]?|caching)\b",
    "checkout": rf"^get sources|^(?!run (?!git)).*({STEP_KINDS['checkout']})",
    "artifacts": r"\bartifacts?\b|^(upload|download|archive|store)\b|^publish\b.*\b(logs?|results|build|coverage)\b",
    "set-up": rf"{STEP_KINDS['set-up']}|{STEP_KINDS['install']}|^restore\b|\brestore$|^free .*\bspace\b",
}
"""The words that point to each kind of overhead. The first kind that fits a step's name counts."""
_NEUTRAL = (
    r"\b(check\w*|verify|validate|ensure|requires?d?|call|run|ci|pr|pull|request|workflow|job|pre|flight"
    r"|user|actor|author|contributor|maintainer|fork|external|draft|org|team|write|for|to|has|is|if|the)s?\b"
)
"""Words that may stand in the name of a job that admits runs, because they name no check of the code."""
_SOUNDS = {
    "chore": r"\b(label(l?er|l?ing|s)?|stale|inactive|triage|(auto ?)?assign\w*|greet\w*|welcome|cancel|cla|dco"
    r"|backport|cherry.?pick|auto.?(merge|format|fix)|notify|notifications?|remind\w*|lock (threads|closed|issues)"
    r"|milestones?|dependabot|renovate|drafter|clean.?up|(pr|pull request).(title|description|comment|size)"
    r"|bots?|(code|ai).review|re.?run\w*|retry)\b",
    "report": r"\b(monitor|reports?)\b",
    "aside": r"\b(docs?|documentation|pages|website|(\w*)lint\w*|format\w*|style|spell\w*|typos?|pre.?commit|ruff|mypy"
    r"|flake8|codeql|scan\w*|scorecards?|licen[sc]e\w*|copyright|changelog|links?"
    r"|dependency (review|graph|submission))\b",
    "message": r"\b(slack|discord|e?mail|webhook|message|payload|prompt|comments?|badges?|dashboards?)\b",
    "delivery": r"\b(mirror|sync|deploy|publish|upload|bump|update)",
    "main CI": r"\bci\b",
    "summary": r"\b(finish\w*|summary|status|results?|conclusion|success|passed|complete|done"
    r"|green|gate|required|all)\b",
    "wait": r"(^|/ )(a?wait|poll)|\bwait.for\b",
    "admission": r"\b(gate(keeper)?|permissions?|authori[sz]\w*|approv\w*|allow\w*|admi(t|ssion)|trust\w*|access"
    r"|member(ship)?|collaborator|labels?|(safe|ok).to.test)\b",
}
"""The words that point to each kind of job or pipeline."""


@functools.lru_cache(4096)
def _words(name: str) -> str:
    return re.sub(r"_|(?<=[a-z])(?=Test|Build|Label)", " ", name).lower()


def fine_kind(step: str) -> str:
    """The step's kind: a key of STEP_KINDS, or `other`.

    The name's first word counts most: "Upload tests" is an upload, but "Run upload tests" is a test.
    """
    words = _words(step)
    leading = (kind for kind, pattern in STEP_KINDS.items() if re.match(pattern, words))
    anywhere = (kind for kind, pattern in STEP_KINDS.items() if re.search(pattern, words))
    runs_tests = re.search(r"^(run|execute) .*\btests?\b", words) and "/" not in words
    if kind := next(leading, None):
        return kind
    return "test" if runs_tests else next(anywhere, "other")


def step_kind(step: str) -> str:
    """As `fine_kind`, but downloads and installs count as set-up."""
    kind = fine_kind(step)
    return "set-up" if kind in ("download", "install") else kind


def overhead_kind(step: str) -> str:
    """`set-up`, `checkout`, `caches`, `artifacts`, or `work` for all else."""
    words = _words(step)
    # "Upload test results" only moves them, but "Restore and build" builds, and a command is work whatever it is given.
    for part in re.split(r" (?:and|&+) ", words):
        if builds_or_tests(part) and re.match(rf"(?!run \S+/\S+@)(run\b|{_TEST}|{_BUILD})", part):
            return "work"
    words = re.sub(r"^run (\S+/(?=\S+@))", "", words.removeprefix("post "))
    kind = next((kind for kind, pattern in _OVERHEADS.items() if re.search(pattern, words)), None)
    return kind or ("set-up" if _words(step).startswith("post ") else "work")


def builds_or_tests(name: str) -> bool:
    return bool(re.search(rf"{_TEST}|\b(c?make|ms?build|builds?|compile)\b", _words(name)))


def sounds_like(kind: str, name: str) -> bool:
    return bool(re.search(_SOUNDS[kind], _words(name)))


def sounds_like_admission(name: str) -> bool:
    """Whether the name's last part speaks of admitting runs, and of nothing else.

    Any other word may say what is checked in the code, as in "API gate" or "file permissions".
    """
    last = _words(name).rpartition(" / ")[2]
    other_words = re.sub(f"{_SOUNDS['admission']}|{_NEUTRAL}", "", last)
    return sounds_like("admission", last) and not re.search(r"[a-z]", other_words)


def names_a_test(name: str) -> bool:
    return bool(re.search(_TEST, _words(name)))


def name_parts(name: str) -> list[str]:
    """The name in lower case, split at "and", "&", "+" and commas."""
    return re.split(r"\band\b|[&+,]", _words(name))


def works_on_code(name: str) -> bool:
    """A part of the name is about building or testing, and not about reporting or re-running that."""
    return any(
        builds_or_tests(part) and not sounds_like("chore", part) and not sounds_like("report", part)
        for part in name_parts(name)
    )


def is_working_step(step: str) -> bool:
    """It builds or tests, and does not just look at results. "Build owner/action@v1" only prepares an action."""
    is_about_results = sounds_like("summary", step) and not re.match(r"(?i)run|execute", step)
    return (
        fine_kind(step) in ("build", "test")
        and "@" not in step
        and not is_about_results
        and not sounds_like("wait", step)
    )


def may_check_code(name: str) -> bool:
    """Whether the name speaks of style, documents, delivery or CI, apart from a chore's words like "auto-format"."""
    rest = re.sub(_SOUNDS["chore"], "", _words(name))
    return any(sounds_like(kind, rest) for kind in ("aside", "delivery", "main CI"))
