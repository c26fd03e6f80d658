"""What kind of work is a step, going by its name?"""

import re

STEP_KINDS = {
    "set-up": r"^(post\b|set up|complete (job|runner)|(initialize|finalize) |stop containers)",
    "checkout": r"\b(check ?out|clone|submodules?|git (fetch|pull))\b|^fetch ",
    "upload": r"\b(upload|publish|store|deploy)",
    "download": r"\b(download|restore|cache)\b",
    "install": r"^(install|set ?up|system info|use python)|\b(dependencies|setup-|pip install|npm (ci|install))",
    "test": r"test(s|ing)?\b|\b(e2e|lint|sanitiz|conformance)",
    "build": r"\b(c?make|ms?build|build|compile|configure|ninja|link|pack(age)?)\b",
}
"""The first pattern that matches decides. Downloads and installs count as set-up."""


def fine_kind(step: str) -> str:
    words = step.replace("_", " ")
    return next((kind for kind, pattern in STEP_KINDS.items() if re.search(pattern, words, re.IGNORECASE)), "other")


def step_kind(step: str) -> str:
    return "set-up" if (kind := fine_kind(step)) in ("download", "install") else kind
