"""The weekly report: `weekly()` computes it once, and its sections display as HTML or Markdown."""

from ciquery.report.weekly_report import Report, weekly

__all__ = ["Report", "weekly"]
