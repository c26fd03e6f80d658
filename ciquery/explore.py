"""Widgets that lead from a finding to its runs."""

from ciquery.lab.explorer import Explorer

__all__ = ["Explorer"]
