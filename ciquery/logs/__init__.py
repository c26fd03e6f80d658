"""A log's text in, an explanation out. Nothing here knows of providers or the cache."""

from ciquery.logs.blocks import LogError, NotALog
from ciquery.logs.digest import Digest, digests
from ciquery.logs.files import limited, looks_like_log, read_logs
from ciquery.logs.forms import plain_text
from ciquery.logs.ranking import Explanation
from ciquery.logs.rules import Rules, rules_with

__all__ = [
    "Digest",
    "Explanation",
    "LogError",
    "NotALog",
    "Rules",
    "digests",
    "limited",
    "looks_like_log",
    "plain_text",
    "read_logs",
    "rules_with",
]
