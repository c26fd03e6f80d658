"""The command line."""

from ciquery.cli.commands import main

__all__ = ["main"]
