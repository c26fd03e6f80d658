"""Hides what looks like a credential or a person, before text is stored."""

import functools
import re
from typing import Any

from ciquery.core.text import linear_regex

HIDDEN = "***"
_KEY = r"(?i)(?:token|secret|passw(?:or)?d|api[_-]?key|(?:access|account|private|secret)[_-]?key|credentials?|\bpat)"
_MASKS = (
    (r"(://)[^\s/@]+@", rf"\1{HIDDEN}@"),
    (r"(?i)\?(?:\S*[&;])?[\w-]*(?:sig|signature|token|jwt|key|credential|auth)=[^\s'\"<>)]*", f"?{HIDDEN}"),
    (r"(?i)\b(authorization['\"]?[:=] *['\"]?)(?:\w+ )?[^\s'\"]+", rf"\1{HIDDEN}"),
    (r"\b([Bb]earer )[\w.~+/=-]{12,}", rf"\1{HIDDEN}"),
    (r"(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|pypi-Ag|dckr_pat_)[\w-]{12,}|\b(?:npm|hf)_[A-Za-z0-9]{30,}", HIDDEN),
    (r"\b(?:sk[-_][\w-]{24,}|AIza[\w-]{30,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w.-]{8,})", HIDDEN),
    (r"\b(?:[a-z2-7]{52}|[A-Za-z0-9]{70,}AZDO[A-Za-z0-9]*)\b|^\s*[A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6})?$", HIDDEN),
    (rf"({_KEY}=['\"]?)[^\s'\"&,;)\]]{{6,}}", rf"\1{HIDDEN}"),
    (r"(?i)(--(?:token|password|api-key) |\bpassword['\"]?: *['\"]?)[^\s'\"]{6,}", rf"\1{HIDDEN}"),
    # After a colon it may be prose, such as a parser's "unexpected token: else".
    (rf"({_KEY}['\"]?(?::| =) *['\"]?)(?:[\w+/.=-]{{16,}}|[\w+/.=-]{{5,}}\d[\w+/.=-]*)", rf"\1{HIDDEN}"),
    (r"(?i)\b(cancell?ed by) (the\b)?.*", lambda found: found[0] if found[2] else f"{found[1]} a user."),
    (r"^(\s*(?:Author|Committer|(?i:signed-off-by|co-authored-by)):).+", r"\1 <person>"),
    (
        r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}\b",
        lambda found: found[0] if re.match(r"git@|.*@\d+x\.", found[0]) else "<e-mail>",
    ),
)


@functools.cache
def _compiled() -> tuple[Any, list[tuple[Any, Any]]]:
    any_of = linear_regex("|".join(f"(?m:{pattern})" for pattern, _ in _MASKS), never_capture=True)
    return any_of, [(linear_regex(f"(?m){pattern}"), mask) for pattern, mask in _MASKS]


def without_secrets(text: str) -> str:
    any_of, masks = _compiled()
    for pattern, mask in masks if any_of.search(text) else ():
        text = pattern.sub(mask, text)
    return text
