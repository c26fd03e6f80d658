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
"""Downloads and installs count as set-up."""
_CHORE = (
    r"\b(label(l?er|l?ing|s)?|stale|triage|(auto ?)?assign\w*|greet\w*|welcome|cancel|cla|dco|backport|cherry.?pick"
    r"|auto.?merge|notify|notifications?|lock (threads|closed|issues)|milestones?|dependabot|renovate|drafter"
    r"|clean.?up|(pr|pull request).(title|description|comment|size))\b"
)
_CHECK = r"\b(ci|check|verif|valid|lint|format|style|analy[sz]|scan|codeql|cover|bench|docs?\b|mypy|release|deploy)"
_ASIDE = (
    r"\b(docs?|documentation|pages|website|(\w*)lint\w*|format\w*|style|spell\w*|typos?|pre.?commit|ruff|mypy|flake8"
    r"|codeql|scan\w*|scorecards?|licen[sc]e\w*|copyright|changelog|links?|dependency (review|graph|submission))\b"
)


@functools.lru_cache(4096)
def _words(name: str) -> str:
    return re.sub(r"_|(?<=[a-z])(?=Test|Build|Label)", " ", name).lower()


def fine_kind(step: str) -> str:
    """A name's first word says what is done, and the rest to what: "Upload tests", but "Run upload tests"."""
    words = _words(step)
    leading = (kind for kind, pattern in STEP_KINDS.items() if re.match(pattern, words))
    anywhere = (kind for kind, pattern in STEP_KINDS.items() if re.search(pattern, words))
    runs_tests = re.search(r"^(run|execute) .*\btests?\b", words) and "/" not in words
    return next(leading, None) or ("test" if runs_tests else next(anywhere, "other"))


def step_kind(step: str) -> str:
    return "set-up" if (kind := fine_kind(step)) in ("download", "install") else kind


def builds_or_tests(name: str) -> bool:
    return bool(re.search(rf"{_TEST}|\b(c?make|ms?build|builds?|compile)\b", _words(name)))


def is_aside(name: str) -> bool:
    """Every part of the name is about documents, style or scans, which say nothing of whether the product works."""
    parts = re.split(r"\band\b|[&+,]", _words(name))
    return all(re.search(_ASIDE, part) and not re.search(_TEST, part) for part in parts)


def is_delivery(name: str) -> bool:
    return bool(re.search(r"\b(mirror|sync|deploy|publish|upload|bump|update)", _words(name)))


def is_main_ci(name: str) -> bool:
    return bool(re.search(r"\bci\b", _words(name)))


def may_check_code(name: str) -> bool:
    return bool(re.search(_CHECK, _words(name)))


def sounds_like_chore(name: str) -> bool:
    return bool(re.search(_CHORE, _words(name))) and not builds_or_tests(name)
