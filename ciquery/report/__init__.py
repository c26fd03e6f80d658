"""The weekly report: `weekly()` computes it once, and its sections display as HTML or Markdown."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ciquery.report.weekly_report import Report, weekly

__all__ = ["Report", "weekly"]


def __getattr__(name: str) -> Any:
    """An edited notebook computes in a kernel, so the command's own process should not wait for pandas."""
    if name in __all__:
        return getattr(import_module("ciquery.report.weekly_report"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
